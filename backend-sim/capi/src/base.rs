//! C's pointers, handles and call sites, and the few things that every layer needs.

pub(crate) mod abi;
pub(crate) mod handles;
pub(crate) mod hidden;
pub(crate) mod hip_call;
pub(crate) mod host_code;
pub(crate) mod host_memory;
pub(crate) mod module;
pub(crate) mod sanitizer;
pub(crate) mod sites;
pub(crate) mod unwind;

use std::fmt::Display;
use std::io::{self, Write};
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

use doorbell_sim::internal::printable;

/// The status of `doorbell run` for a failure of its own.
pub(crate) const OWN_FAILURE: i32 = 125;

/// A panic has been reported by the time a lock is poisoned, and the data is still sound.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Prints a line of the library's own on the program's stderr.
pub(crate) fn say(line: impl Display) {
    print(format!("doorbell: {}\n", printable(&line.to_string())));
}

pub(crate) fn print(text: String) {
    // There is nowhere left to complain of a closed stderr.
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Ends the process without its exit handlers, which would call the runtime that is stuck.
pub(crate) fn exit_now(status: i32) -> ! {
    // This library replaces `_exit` with one that waits for kernels, so it makes the system call.
    // SAFETY: a null stream means every stream, and the call takes only a number.
    unsafe {
        libc::fflush(ptr::null_mut());
        libc::syscall(libc::SYS_exit_group, status);
    }
    unreachable!("`exit_group` does not return")
}

/// Set as it loads by the library that stands in for the kernel driver, and not for ROCr.
pub(crate) static IS_BEHIND_DRIVER: AtomicBool = AtomicBool::new(false);

pub(crate) fn is_behind_driver() -> bool {
    IS_BEHIND_DRIVER.load(Relaxed)
}
