//! The simulator as `libhsa-runtime64.so.1`. `build.rs` links this target as a shared library.
//!
//! Keep code out of it: it is compiled as an executable, whose thread-local variables would not
//! work in a library.
#![no_main]

#[macro_use]
mod common;

use libc::{c_char, c_int, c_void};

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = doorbell_capi::on_load;

replace! {
    pthread_sigmask(how: c_int, new: *const libc::sigset_t, old: *mut libc::sigset_t) -> c_int = pthread_sigmask;
    sigprocmask(how: c_int, new: *const libc::sigset_t, old: *mut libc::sigset_t) -> c_int = sigprocmask;
}

/// None of these takes more than six integers, and each ignores the registers that it does not.
macro_rules! replace_io {
    ($($name:ident: $shape:ident $details:tt),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) -> isize {
            // SAFETY: the caller makes the promises that libc's function asks for.
            unsafe { doorbell_capi::io::$name([a, b, c, d, e, f]) }
        }
    )*};
}

doorbell_capi::for_each_io_function!(replace_io);

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn sigsuspend(mask: *const libc::sigset_t) -> c_int {
    // SAFETY: the caller makes the promises that libc's function asks for.
    unsafe { doorbell_capi::sigsuspend(mask) }
}

#[global_allocator]
static ALLOCATOR: doorbell_capi::OwnAllocator = doorbell_capi::OwnAllocator;

/// The program may have an allocator of its own, which this library must then use too. So each of
/// these is a bare jump, which no optimiser can bind the library's own calls to.
macro_rules! replace_heap {
    ($($name:ident)*) => {$(
        // SAFETY: the jump leaves the arguments and the stack as they are, for a function of the same signature.
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!("jmp qword ptr [rip + {}]", sym doorbell_capi::heap_routes::$name);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!(
                "adrp x16, {0}; ldr x16, [x16, :lo12:{0}]; br x16",
                sym doorbell_capi::heap_routes::$name,
            );
        }
    )*};
}

doorbell_capi::for_each_heap_function!(replace_heap);

/// libc's function searches by its caller, so this ends in a jump and not in a call.
// SAFETY: at the jump, the stack and the flags are as the caller left them, and the name is a C string.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!("push rsi; call {}; pop rsi; mov rdi, rax; jmp rdx", sym doorbell_capi::before_dlopen);
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        "stp x1, x30, [sp, #-16]!; bl {}; mov x16, x1; ldp x1, x30, [sp], #16; br x16",
        sym doorbell_capi::before_dlopen,
    );
}

/// Exports each function by which threads hand over, as a jump with its number and the return address.
macro_rules! replace_thread_functions {
    ($($role:ident: $($name:ident)*;)*) => {$($(
        // SAFETY: the jump changes only scratch registers, which hold none of these functions' arguments.
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!(
                "mov r11d, {}; movq xmm1, r11; movq xmm0, qword ptr [rsp]; jmp {}",
                const doorbell_capi::ThreadFunction::$name as u32,
                sym doorbell_capi::intercept,
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!(
                "mov x9, {}; fmov d1, x9; fmov d0, x30; b {}",
                const doorbell_capi::ThreadFunction::$name as u32,
                sym doorbell_capi::intercept,
            );
        }
    )*)*};
}

doorbell_capi::for_each_thread_function!(replace_thread_functions);
