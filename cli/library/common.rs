//! What both libraries export: the driver's paths, and the ways in which a process ends.

use libc::{c_char, c_int, c_uint, c_void, sighandler_t};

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

/// Exports each function that ends a process's program, as a jump to [`depart`] with its index.
macro_rules! replace_departures {
    ($($index:literal: $name:ident),*) => {$(
        // SAFETY: the jump changes only a scratch register, which holds no argument.
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!("mov r11d, {}", "jmp {}", const $index, sym depart);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!("mov x9, {}", "b {}", const $index, sym depart);
        }
    )*};
}

doorbell_capi::for_each_departure!(replace_departures);

/// Lets the kernels finish, and goes on to libc's function. Some of those take any number of
/// arguments, which Rust cannot pass on.
// SAFETY: the stack and the registers of integer arguments are as the caller left them at the jump.
// None of these functions takes any other kind.
#[unsafe(naked)]
unsafe extern "C" fn depart() {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        "push rdi; push rsi; push rdx; push rcx; push r8; push r9; push rax",
        "mov rdi, r11; call {}; mov r11, rax",
        "pop rax; pop r9; pop r8; pop rcx; pop rdx; pop rsi; pop rdi",
        "jmp r11",
        sym doorbell_capi::before_departure,
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        "stp x29, x30, [sp, #-80]!",
        "stp x0, x1, [sp, #16]; stp x2, x3, [sp, #32]; stp x4, x5, [sp, #48]; stp x6, x7, [sp, #64]",
        "mov x0, x9; bl {}; mov x16, x0",
        "ldp x0, x1, [sp, #16]; ldp x2, x3, [sp, #32]; ldp x4, x5, [sp, #48]; ldp x6, x7, [sp, #64]",
        "ldp x29, x30, [sp], #80",
        "br x16",
        sym doorbell_capi::before_departure,
    );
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
