//! Keeps SIGSEGV deliverable, since a fault on a watched page would otherwise kill the process.
//!
//! The library stands in for the functions that block signals. They block all that was asked for but
//! SIGSEGV, and tell the program what it would have heard. A real crash still ends as it would have.

use std::cell::Cell;
use std::ffi::c_int;
use std::mem::{transmute, zeroed};
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use libc::sigset_t;

use crate::base::hidden::Hidden;

type SetMask = unsafe extern "C" fn(c_int, *const sigset_t, *mut sigset_t) -> c_int;

static PTHREAD_SIGMASK: Hidden = Hidden::new(c"pthread_sigmask");
static SIGSUSPEND: Hidden = Hidden::new(c"sigsuspend");
static WAS_CALLED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The program takes SIGSEGV to be blocked on this thread.
    pub(super) static SEEMS_BLOCKED: Cell<bool> = const { Cell::new(false) };
}

/// libc's own `pthread_sigmask`.
pub(super) fn set_mask(how: c_int, new: Option<&sigset_t>) -> sigset_t {
    // SAFETY: that is its type, and both sets are valid.
    unsafe {
        let function: SetMask = transmute(PTHREAD_SIGMASK.find_anywhere());
        let mut old = zeroed();
        function(how, new.map_or(ptr::null(), ptr::from_ref), &mut old);
        old
    }
}

pub(super) fn without_segv(mut set: sigset_t) -> sigset_t {
    // SAFETY: the set is valid, and so is the signal.
    unsafe { libc::sigdelset(&mut set, libc::SIGSEGV) };
    set
}

fn has_segv(set: &sigset_t) -> bool {
    // SAFETY: the set is valid, and so is the signal.
    unsafe { libc::sigismember(set, libc::SIGSEGV) == 1 }
}

/// A process may start with the mask of the one that ran it.
pub(crate) fn on_load() {
    SIGSUSPEND.find_anywhere();
    let inherited = set_mask(libc::SIG_BLOCK, None);
    if has_segv(&inherited) {
        SEEMS_BLOCKED.set(true);
        set_mask(libc::SIG_SETMASK, Some(&without_segv(inherited)));
    }
}

/// Whether the program's calls of libc reach this library. They do if it was preloaded, or linked first.
pub(in crate::process) fn are_stood_in_for() -> bool {
    WAS_CALLED.store(false, Relaxed);
    // SAFETY: the name is a C string, that is the function's type, and with no set it changes nothing.
    unsafe {
        let first: SetMask =
            transmute(libc::dlsym(libc::RTLD_DEFAULT, c"pthread_sigmask".as_ptr()));
        first(libc::SIG_BLOCK, ptr::null(), &mut zeroed());
    }
    WAS_CALLED.load(Relaxed)
}

/// Stands in for libc's `pthread_sigmask`.
///
/// # Safety
/// As for libc's.
pub unsafe fn pthread_sigmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int {
    WAS_CALLED.store(true, Relaxed);
    // SAFETY: the caller's promise is that each pointer is null or valid.
    let (new, old) = unsafe { (new.as_ref().copied(), old.as_mut()) };
    let was_blocked = SEEMS_BLOCKED.get();
    SEEMS_BLOCKED.set(match (how, new.as_ref().map(has_segv)) {
        (_, None) => was_blocked,
        (libc::SIG_BLOCK, Some(is_named)) => was_blocked || is_named,
        (libc::SIG_UNBLOCK, Some(is_named)) => was_blocked && !is_named,
        (libc::SIG_SETMASK, Some(is_named)) => is_named,
        _ => return libc::EINVAL,
    });
    let before = set_mask(
        how,
        new.map(|it| if how == libc::SIG_UNBLOCK { it } else { without_segv(it) }).as_ref(),
    );
    if let Some(old) = old {
        *old = before;
        if was_blocked {
            // SAFETY: the set is valid, and so is the signal.
            unsafe { libc::sigaddset(old, libc::SIGSEGV) };
        }
    }
    0
}

/// Stands in for libc's `sigprocmask`.
///
/// # Safety
/// As for libc's.
pub unsafe fn sigprocmask(how: c_int, new: *const sigset_t, old: *mut sigset_t) -> c_int {
    // SAFETY: the caller's promise, and the location is this thread's own.
    unsafe {
        let error = pthread_sigmask(how, new, old);
        if error != 0 {
            *libc::__errno_location() = error;
        }
        -c_int::from(error != 0)
    }
}

/// Stands in for libc's `sigsuspend`, whose mask the handlers that end it run under.
///
/// # Safety
/// As for libc's.
pub unsafe fn sigsuspend(mask: *const sigset_t) -> c_int {
    // SAFETY: that is its type, and the caller's promise is that the set is valid.
    unsafe {
        let function: unsafe extern "C-unwind" fn(*const sigset_t) -> c_int =
            transmute(SIGSUSPEND.find_anywhere());
        function(&without_segv(*mask))
    }
}
