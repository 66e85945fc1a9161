//! The door for a real ROCr: stand-ins for libc's calls on the GPU driver's device files.
//!
//! Those are plain files in the folder of `doorbell run`, and are known by their inodes. A call on any
//! other file goes to libc unchanged.

use std::ffi::{c_int, c_ulong, c_void};
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use doorbell_kfd::{Driver, Errno, HostMapping, Node};

use crate::base::hidden::Hidden;
use crate::process::{current, driver_files, lifecycle};

/// DRM's major device number, and the minor one of its first render node.
const DRM: u32 = 226;
const FIRST_RENDER_NODE: u32 = 128;
/// Linux gives KFD whichever is free.
const KFD: u32 = 235;

/// Each device file, with its file system and inode.
static NODES: OnceLock<Vec<(Node, (u64, u64))>> = OnceLock::new();
static IOCTL: Hidden = Hidden::new(c"ioctl");

/// What the library does when it is loaded.
pub extern "C" fn on_load() {
    lifecycle::on_load_behind_driver();
    IOCTL.find_anywhere();
    let variable = driver_files::VARIABLE.to_str().unwrap_or_default();
    let Some(root) = std::env::var_os(variable).map(PathBuf::from) else { return };
    let render =
        |index| (Node::Render(index), format!("dev/dri/renderD{}", FIRST_RENDER_NODE + index));
    let files = [(Node::Kfd, "dev/kfd".into())].into_iter().chain((0..).map(render));
    let found = files.map_while(|(node, path)| {
        root.join(path).metadata().ok().map(|it| (node, (it.dev(), it.ino())))
    });
    NODES.get_or_init(|| found.collect());
}

fn node_with(status: &libc::stat) -> Option<Node> {
    NODES.get()?.iter().find(|it| it.1 == (status.st_dev, status.st_ino)).map(|it| it.0)
}

fn node_of(file: c_int) -> Option<Node> {
    // SAFETY: all zeros is a valid `stat`, which is the kernel's own structure on 64-bit Linux.
    unsafe {
        let mut status: libc::stat = std::mem::zeroed();
        (libc::syscall(libc::SYS_fstat, file, &raw mut status) == 0).then(|| node_with(&status))?
    }
}

/// The simulator starts with a process's first call, and lasts until its end.
fn driver() -> Result<Arc<Driver>, Errno> {
    let started = || current::with_runtime(|it| it.driver.clone());
    started().or_else(|| lifecycle::init().ok().and_then(|()| started())).ok_or(Errno::NODEV)
}

/// Gives the result as libc does: -1 with `errno` set for an error.
fn serve(act: impl FnOnce(&Driver) -> Result<u64, Errno>) -> i64 {
    let outcome = catch_unwind(AssertUnwindSafe(|| act(&*driver()?))).unwrap_or(Err(Errno::IO));
    outcome.map(|it| it as i64).unwrap_or_else(|error| {
        // SAFETY: it is this thread's `errno`.
        unsafe { *libc::__errno_location() = error.raw_os_error() };
        -1
    })
}

/// Stands in for libc's `ioctl`.
///
/// # Safety
/// As for libc's.
pub unsafe fn ioctl(file: c_int, request: c_ulong, argument: *mut c_void) -> c_int {
    type Function = unsafe extern "C" fn(c_int, c_ulong, ...) -> c_int;
    // SAFETY: that is the type of libc's function, and the caller makes the promises of either.
    unsafe {
        match matches!((request >> 8) as u8, b'K' | b'd').then(|| node_of(file)).flatten() {
            Some(node) => {
                serve(|it| it.ioctl(node, request as u32, argument as u64).map(|()| 0)) as c_int
            }
            None => std::mem::transmute::<*mut c_void, Function>(IOCTL.find_anywhere())(
                file, request, argument,
            ),
        }
    }
}

/// Stands in for libc's `mmap`.
///
/// # Safety
/// As for libc's.
pub unsafe fn mmap(
    address: *mut c_void,
    size: usize,
    protection: c_int,
    flags: c_int,
    file: c_int,
    offset: i64,
) -> *mut c_void {
    // SAFETY: the caller's promise. Allocators call this before `dlsym` can run, so the system call is made here.
    unsafe {
        if flags & libc::MAP_ANONYMOUS != 0 || node_of(file).is_none() {
            let [protection, flags, file] = [protection, flags, file].map(i64::from);
            return libc::syscall(libc::SYS_mmap, address, size, protection, flags, file, offset)
                as _;
        }
        let (address, size, offset) = (address as u64, size as u64, offset as u64);
        serve(|it| it.map(HostMapping { address, size, protection, flags, offset })) as _
    }
}

/// Stands in for libc's `fstat`, since libdrm accepts only a character device.
///
/// # Safety
/// As for libc's.
pub unsafe fn fstat(file: c_int, answer: *mut libc::stat) -> c_int {
    // SAFETY: the caller's promise. If the kernel has written there, the pointer is valid.
    let status = unsafe {
        match libc::syscall(libc::SYS_fstat, file, answer) {
            0 => &mut *answer,
            error => return error as c_int,
        }
    };
    if let Some(node) = node_with(status) {
        status.st_mode = libc::S_IFCHR | 0o666;
        status.st_rdev = match node {
            Node::Kfd => libc::makedev(KFD, 0),
            Node::Render(index) => libc::makedev(DRM, FIRST_RENDER_NODE + index),
        };
    }
    0
}

/// What `fstat` was before glibc 2.33.
///
/// # Safety
/// As for libc's `__fxstat`.
pub unsafe fn old_fstat(_version: c_int, file: c_int, answer: *mut libc::stat) -> c_int {
    // SAFETY: the caller's promise.
    unsafe { fstat(file, answer) }
}
