//! Passes order and accesses between the scheduler, which follows an instrumented program, and the simulator's checks.

use std::ffi::c_int;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::atomic::Ordering::Relaxed;

use doorbell_host::process;
use doorbell_sim::internal::Traced;

use super::{HAS_HOOKS, SEES_ALL_ORDER};
use crate::base::sites;
use crate::process::{current, milestones};
use crate::runtime::Runtime;

/// What orders the program's threads by means that no hook sees.
#[derive(Hash)]
enum Channel {
    /// A callback comes after the call of HIP's with this number, which enqueued it.
    ToCallback(u64),
    /// A wait of HIP's is taken to come after all the callbacks that have ended.
    FromCallbacks,
    /// A read comes after the writes to the pipe or file with this inode.
    File(u64),
    /// The two ends of a connection have nothing in common that tells them from others.
    Sockets,
}

/// The `call` is enqueueing a callback.
pub(crate) fn expect_callback(call: Traced) {
    if process::has_caller() {
        process::release(Channel::ToCallback(call.call));
    }
}

/// Runs a callback that `call` enqueued.
pub(crate) fn call_back<T>(call: Traced, run: impl FnOnce() -> T) -> T {
    if !process::has_caller() {
        return run();
    }
    process::acquire(Channel::ToCallback(call.call));
    let result = run();
    process::release(Channel::FromCallbacks);
    result
}

/// A call of HIP's has waited for some work.
#[inline]
pub(crate) fn end_hips_wait() {
    if process::has_caller() {
        process::acquire(Channel::FromCallbacks);
    }
}

/// Makes a call that `writes` to a `file`, or reads from it.
#[inline]
pub(crate) fn through_file(file: c_int, writes: bool, call: impl FnOnce() -> isize) -> isize {
    if !(HAS_HOOKS.load(Relaxed) && process::is_in_program()) {
        return call();
    }
    // SAFETY: the borrow is only for a call that refuses a bad descriptor.
    let status =
        (file >= 0).then(|| rustix::fs::fstat(unsafe { BorrowedFd::borrow_raw(file) }).ok());
    let is_socket = |it: &rustix::fs::Stat| it.st_mode & libc::S_IFMT == libc::S_IFSOCK;
    let channel = status
        .flatten()
        .filter(|it| !is_socket(it))
        .map_or(Channel::Sockets, |it| Channel::File(it.st_ino));
    if writes {
        process::release(&channel);
    }
    let result = call();
    if !writes && result >= 0 {
        process::acquire(&channel);
    }
    result
}

/// If all order is seen, the simulator's checks judge accesses to its memory, as they do a Rust program's.
/// Otherwise that memory is watched for the device's sake, and only races between threads are left.
pub(super) fn access(bytes: Range<usize>, writes: bool, stack: &dyn Fn() -> Vec<u64>) -> bool {
    let site = || sites::of_stack(stack().into_iter().take(sites::MAX_DEPTH).collect());
    let bytes = bytes.start as u64..bytes.end as u64;
    let note = |it: &Runtime| Some(it.machine.host_access.note(bytes.clone(), writes, &site));
    SEES_ALL_ORDER.load(Relaxed) && current::with_runtime(note) == Some(true)
}

/// An instrumented atomic hands the waits of one thread to another, as a lock does.
pub(super) fn atomic(address: usize, acquires: bool, releases: bool) {
    if acquires {
        milestones::acquire(address);
    }
    if releases {
        milestones::release(address);
    }
}

/// The simulator has given these `bytes` out, so no access to what was there before can race with the next.
pub(crate) fn note_allocation(bytes: Range<u64>) {
    if process::has_caller() {
        process::forget_memory(bytes.start as usize..bytes.end as usize);
    }
}
