//! The simulator as `libhsa-runtime64.so.1`. `build.rs` links this target as a shared library.
//!
//! Keep code out of it: it is compiled as an executable, whose thread-local variables would not
//! work in a library.
#![no_main]

use libc::{c_char, c_int, c_uint, c_void, sighandler_t};

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = doorbell_capi::on_load;

#[used]
#[unsafe(link_section = ".fini_array")]
static ON_EXIT: extern "C" fn() = doorbell_capi::on_exit;

/// Exports a function in place of libc's.
macro_rules! replace {
    ($($name:ident($($argument:ident: $type:ty),*) -> $output:ty = $($function:ident)::+;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $output {
            // SAFETY: the caller makes the promises that libc's function asks for.
            unsafe { doorbell_capi$(::$function)+($($argument),*) }
        }
    )*};
}

replace! {
    sigaction(number: c_int, new: *const libc::sigaction, old: *mut libc::sigaction) -> c_int = sigaction;
    signal(number: c_int, handler: sighandler_t) -> sighandler_t = signal;
    __sysv_signal(number: c_int, handler: sighandler_t) -> sighandler_t = signal_once;
    realpath(path: *const c_char, answer: *mut c_char) -> *mut c_char = driver_files::realpath;
    __xstat(version: c_int, path: *const c_char, answer: *mut c_void) -> c_int = driver_files::old_stat;
    __xstat64(version: c_int, path: *const c_char, answer: *mut c_void) -> c_int = driver_files::old_stat;
}

macro_rules! replace_with_path {
    ($($name:ident([$($before:ident: $early:ty,)?] $path:ident $(, $after:ident: $late:ty)*) -> $output:ty;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($before: $early,)? $path: *const c_char $(, $after: $late)*) -> $output {
            // SAFETY: the caller makes the promises that libc's function asks for.
            unsafe { doorbell_capi::driver_files::$name($($before,)? $path $(, $after)*) }
        }
    )*};
}

doorbell_capi::for_each_path_function!(replace_with_path);

/// The program may have an allocator of its own, which this library must then use too. So this is a
/// bare jump, which no optimiser can bind the library's own calls to.
// SAFETY: the jump leaves the argument and the stack as they are, for a function of this signature.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn free(block: *mut c_void) {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("jmp {}", sym doorbell_capi::free);
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!("b {}", sym doorbell_capi::free);
}

/// `pthread_atfork` needs this, and the start files that would define it are left out.
#[unsafe(no_mangle)]
#[allow(non_upper_case_globals)]
static __dso_handle: usize = 0;

/// Where a curious user who runs the file ends up. No loader has run, so it makes bare system
/// calls: `write(2, NOTICE)`, then `exit(126)`.
#[cfg(target_arch = "x86_64")]
// SAFETY: the code is a whole program, and never returns.
#[unsafe(naked)]
#[unsafe(no_mangle)]
extern "C" fn _start() -> ! {
    static NOTICE: [u8; 61] = *b"This is a shared library, not a program. Use `doorbell run`.\n";
    std::arch::naked_asm!(
        "mov eax, 1; mov edi, 2; lea rsi, [rip + {notice}]; mov edx, {length}; syscall",
        "mov eax, 60; mov edi, 126; syscall",
        notice = sym NOTICE,
        length = const NOTICE.len(),
    )
}
