//! The simulator as `libhsa-runtime64.so.1`. `build.rs` links this target as a shared library.
//!
//! Keep code out of it: it is compiled as an executable, whose thread-local variables would not
//! work in a library.
#![no_main]

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = doorbell_capi::on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = doorbell_capi::on_exit;

/// `pthread_atfork` needs this, and the start files that would define it are left out.
#[unsafe(no_mangle)]
#[allow(non_upper_case_globals)]
static __dso_handle: usize = 0;
