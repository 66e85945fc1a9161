//! Sends a process that looks for the GPU driver's files to those that `doorbell run` has written.
//!
//! The library exports libc's functions that take a path. Each passes any other path on unchanged.
//! They may be called from a signal handler or an allocator, so they take no lock and no memory.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use crate::base::hidden::Hidden;
use crate::base::is_behind_driver;

/// Names the folder that stands for the root of the file system.
pub const VARIABLE: &CStr = c"DOORBELL_DRIVER_FILES";
/// The simulated GPUs have a PCI domain to themselves, so that they hide no real device.
pub const PCI_DOMAIN: u32 = 0xd0;

/// How the driver's paths start.
const PREFIXES: [&[u8]; 8] = [
    b"/dev/kfd",
    b"/sys/class/kfd",
    b"/sys/class/drm",
    b"/sys/module/amdgpu",
    b"/sys/devices/virtual/kfd",
    b"/sys/devices/pci00d0:",
    b"/sys/class/pci_bus/00d0:",
    b"/sys/bus/pci/devices/00d0:",
];

/// The render nodes, which only a real ROCr opens. Otherwise the machine's own stay in view.
const RENDER_PREFIXES: [&[u8]; 2] = [b"/dev/dri", b"/sys/dev/char/226:"];

/// Calls `act` with the path that stands for `path`.
///
/// # Safety
/// `path` must be null or a C string.
#[inline(always)]
unsafe fn redirected<T>(path: *const c_char, act: impl FnOnce(*const c_char) -> T) -> T {
    // SAFETY: the caller's promise.
    let given = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) });
    let prefixes = || PREFIXES.iter().chain(RENDER_PREFIXES.iter().filter(|_| is_behind_driver()));
    match given.filter(|it| prefixes().any(|prefix| it.to_bytes().starts_with(prefix))) {
        Some(given) => in_folder(given, act),
        None => act(path),
    }
}

#[cold]
#[inline(never)]
fn in_folder<T>(path: &CStr, act: impl FnOnce(*const c_char) -> T) -> T {
    // SAFETY: the name is a C string, and so is any value.
    let folder = unsafe { libc::getenv(VARIABLE.as_ptr()).as_ref().map(|it| CStr::from_ptr(it)) };
    let (folder, rest) = (folder.unwrap_or_default().to_bytes(), path.to_bytes_with_nul());
    let mut whole = [0_u8; libc::PATH_MAX as usize];
    let Some(room) = whole.get_mut(..folder.len() + rest.len()) else { return act(path.as_ptr()) };
    room[..folder.len()].copy_from_slice(folder);
    room[folder.len()..].copy_from_slice(rest);
    act(whole.as_ptr().cast())
}

/// Calls the given macro with each function that is replaced. Linux passes the optional `mode` of
/// `open` where it would a fixed argument.
#[macro_export]
macro_rules! for_each_path_function {
    ($callback:ident) => {
        $callback! {
            open([] path, flags: c_int, mode: c_uint) -> c_int;
            open64([] path, flags: c_int, mode: c_uint) -> c_int;
            __open_2([] path, flags: c_int) -> c_int;
            __open64_2([] path, flags: c_int) -> c_int;
            openat([folder: c_int,] path, flags: c_int, mode: c_uint) -> c_int;
            openat64([folder: c_int,] path, flags: c_int, mode: c_uint) -> c_int;
            fopen([] path, mode: *const c_char) -> *mut c_void;
            fopen64([] path, mode: *const c_char) -> *mut c_void;
            opendir([] path) -> *mut c_void;
            scandir([] path, names: *mut c_void, filter: *mut c_void, order: *mut c_void) -> c_int;
            access([] path, mode: c_int) -> c_int;
            faccessat([folder: c_int,] path, mode: c_int, flags: c_int) -> c_int;
            stat([] path, answer: *mut c_void) -> c_int;
            stat64([] path, answer: *mut c_void) -> c_int;
            lstat([] path, answer: *mut c_void) -> c_int;
            lstat64([] path, answer: *mut c_void) -> c_int;
            fstatat([folder: c_int,] path, answer: *mut c_void, flags: c_int) -> c_int;
            fstatat64([folder: c_int,] path, answer: *mut c_void, flags: c_int) -> c_int;
            statx([folder: c_int,] path, flags: c_int, mask: c_uint, answer: *mut c_void) -> c_int;
            readlink([] path, answer: *mut c_char, size: usize) -> isize;
            __realpath_chk([] path, answer: *mut c_char, size: usize) -> *mut c_char;
        }
    };
}

macro_rules! define {
    ($($name:ident([$($before:ident: $early:ty,)?] $path:ident $(, $after:ident: $late:ty)*) -> $output:ty;)*) => {
        #[allow(non_upper_case_globals, reason = "the names are libc's")]
        mod hidden {
            use super::{CStr, Hidden};
            $(pub(super) static $name: Hidden = Hidden::new(match CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                Ok(name) => name,
                Err(_) => unreachable!(),
            });)*
        }

        /// Looks the functions up now, since a signal handler may call them and must not run `dlsym`.
        pub(crate) fn find_libc() {
            $(hidden::$name.find_anywhere();)*
        }

        $(
            /// Stands in for libc's function. A thread may be cancelled inside it, which unwinds.
            ///
            /// # Safety
            /// As for libc's.
            pub unsafe fn $name($($before: $early,)? $path: *const c_char $(, $after: $late)*) -> $output {
                type Function = unsafe extern "C-unwind" fn($($early,)? *const c_char $(, $late)*) -> $output;
                // SAFETY: that is the type of libc's function, and the caller makes its promises.
                unsafe {
                    let function: Function = std::mem::transmute(hidden::$name.find_anywhere());
                    redirected($path, |$path| {
                        let call = || function($($before,)? $path $(, $after)*) as isize;
                        super::io::again_if_faulted(&[$path as usize $(, $after as usize)*], call) as $output
                    })
                }
            }
        )*
    };
}

for_each_path_function!(define);

/// Stands in for libc's `realpath`, of which `dlsym` may find an old version that wants a buffer.
///
/// # Safety
/// As for libc's.
pub unsafe fn realpath(path: *const c_char, answer: *mut c_char) -> *mut c_char {
    // SAFETY: the caller's promise.
    unsafe { __realpath_chk(path, answer, libc::PATH_MAX as usize) }
}

/// What `stat` was before glibc 2.33. Later releases hide it from `dlsym`.
///
/// # Safety
/// As for libc's `__xstat`.
pub unsafe fn old_stat(_version: c_int, path: *const c_char, answer: *mut c_void) -> c_int {
    // SAFETY: the caller's promise. On 64-bit Linux, libc's structure is the kernel's.
    unsafe {
        redirected(path, |path| {
            libc::syscall(libc::SYS_newfstatat, libc::AT_FDCWD, path, answer, 0) as c_int
        })
    }
}
