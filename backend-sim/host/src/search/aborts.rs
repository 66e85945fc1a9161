//! Ends an execution, and not the process, when a destructor meets a checker's type while the
//! panic from another such type unwinds.
//!
//! Rust aborts there. The thread cannot be stopped in the panic hook: it would hold the hook's lock
//! for ever, and the test harness takes that lock before it exits. So it is stopped in `abort`.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use crate::scenario::{Cause, Execution};

static PREVIOUS: OnceLock<libc::sigaction> = OnceLock::new();

/// Takes `SIGABRT` from now on.
pub(super) fn catch() {
    PREVIOUS.get_or_init(|| {
        // SAFETY: zero is a valid `sigaction`, and the handler has the type that no flags ask for.
        unsafe {
            let [mut ours, mut previous]: [libc::sigaction; 2] = std::mem::zeroed();
            ours.sa_sigaction = on_abort as *const () as usize;
            libc::sigaction(libc::SIGABRT, &ours, &mut previous);
            previous
        }
    });
}

extern "C" fn on_abort(signal: libc::c_int) {
    if std::thread::panicking()
        && let Some(execution) = Execution::current()
        && execution.has_own_threads()
        && execution.record.needs_checkers_threads.load(Relaxed)
    {
        execution.fail(Cause::Panic("a destructor panicked".to_owned()));
    }
    // SAFETY: the action is one that the system gave out. It runs once this handler returns.
    unsafe {
        libc::sigaction(signal, PREVIOUS.wait(), std::ptr::null_mut());
        libc::raise(signal);
    }
}
