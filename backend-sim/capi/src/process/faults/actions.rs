//! What the program wants done about SIGSEGV and SIGTRAP, while our handlers stand in front.
//!
//! Guarded pages and `--trap-stores` cannot work if the program replaces those handlers. So the
//! library exports `sigaction` and `signal` in place of libc's. For a signal that we handle, they
//! change only the action that is kept here. Every other call goes to libc, though the default
//! action of a signal that ends the process is given a handler that first lets kernels finish.

use std::ffi::{c_int, c_void};
use std::mem::{transmute, zeroed};
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, Once};

use libc::{sighandler_t, siginfo_t};

use crate::base::hidden::Hidden;
use crate::base::lock;
use crate::process::departure;

pub(super) type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);
type Action = libc::sigaction;
type SetAction = unsafe extern "C" fn(c_int, *const Action, *mut Action) -> c_int;
type SetHandler = unsafe extern "C" fn(c_int, sighandler_t) -> sighandler_t;

// libc's second names for the functions that this library replaces.
unsafe extern "C" {
    fn __sigaction(signal: c_int, action: *const Action, old: *mut Action) -> c_int;
    fn ssignal(signal: c_int, handler: sighandler_t) -> sighandler_t;
    fn sysv_signal(signal: c_int, handler: sighandler_t) -> sighandler_t;
}

static SIGACTION: Hidden = Hidden::new(c"sigaction");
static SIGNAL: Hidden = Hidden::new(c"signal");

fn real_sigaction() -> SetAction {
    // SAFETY: both functions are a `sigaction`.
    unsafe { transmute(SIGACTION.find(|| __sigaction as *mut c_void)) }
}

fn real_signal() -> SetHandler {
    // SAFETY: both functions are a `signal`.
    unsafe { transmute(SIGNAL.find(|| ssignal as *mut c_void)) }
}

/// Looks the functions up now, since a signal handler may call them and must not run `dlsym`.
pub(crate) fn find_libc() {
    let _ = (real_sigaction(), real_signal());
}

/// The process whose actions are kept here, or 0. A child of `vfork` shares this memory, and its
/// changes must not become its parent's.
static KEPT_FOR: AtomicU32 = AtomicU32::new(0);
/// The program's actions for SIGSEGV and SIGTRAP, from when our handler took each one's place.
static ACTIONS: Mutex<[Option<Action>; 2]> = Mutex::new([None; 2]);

pub(super) fn with_signals_blocked<T>(act: impl FnOnce() -> T) -> T {
    // SAFETY: the sets are valid, and the thread's mask is put back.
    unsafe {
        let (mut all, mut before) = zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let result = act();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        result
    }
}

/// Signals are blocked meanwhile, so that no handler can find the lock held by its own thread.
fn with_action<T>(signal: c_int, act: impl FnOnce(&mut Option<Action>) -> T) -> T {
    with_signals_blocked(|| act(&mut lock(&ACTIONS)[usize::from(signal == libc::SIGTRAP)]))
}

fn action(handler: sighandler_t, flags: c_int) -> Action {
    // SAFETY: all zeroes is a valid action, with an empty mask.
    Action { sa_sigaction: handler, sa_flags: flags, ..unsafe { zeroed() } }
}

/// Puts `handler` in front of the program's action, once for the life of the process.
pub(super) fn install(signal: c_int, handler: Handler, flags: c_int) {
    // The program's handler may leave by `longjmp`, and must not leave the signal blocked.
    let ours = action(handler as sighandler_t, libc::SA_SIGINFO | libc::SA_NODEFER | flags);
    with_action(signal, |kept| {
        if kept.is_none() {
            // SAFETY: both actions are valid, and the handler has the signature for `SA_SIGINFO`.
            unsafe { real_sigaction()(signal, &ours, kept.insert(action(libc::SIG_DFL, 0))) };
        }
    });
}

/// The signals of a crash, besides SIGSEGV.
pub(super) const CRASHES: [c_int; 6] =
    [libc::SIGABRT, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSYS, libc::SIGTRAP];

/// A crash reporter puts the default action back, and then raises its signal again.
fn keep_noticing(signal: c_int) {
    if CRASHES.contains(&signal) && departure::is_owner() {
        notice_crash(signal);
    }
}

/// If `signal` has its default action, has the process's kernels finished before it takes effect.
pub(super) fn notice_crash(signal: c_int) {
    extern "C" fn on_crash(signal: c_int) {
        departure::before_crash(signal);
        // SAFETY: the default action is always valid.
        unsafe {
            real_signal()(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    let ours = action(on_crash as *const () as sighandler_t, libc::SA_ONSTACK | libc::SA_NODEFER);
    let mut old = ours;
    // SAFETY: both actions are valid, and the handler has the signature for no `SA_SIGINFO`.
    unsafe {
        if real_sigaction()(signal, ptr::null(), &mut old) == 0 && old.sa_sigaction == libc::SIG_DFL
        {
            real_sigaction()(signal, &ours, ptr::null_mut());
        }
    }
}

/// From now on the program cannot replace our handlers.
pub(super) fn stay_in_front() {
    extern "C" fn adopt() {
        KEPT_FOR.store(std::process::id(), Release);
    }
    static ONCE: Once = Once::new();
    // SAFETY: `adopt` only stores to an atomic, and the library is never unmapped.
    ONCE.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(adopt)) });
    adopt();
}

fn is_kept(signal: c_int) -> bool {
    [libc::SIGSEGV, libc::SIGTRAP].contains(&signal)
        && KEPT_FOR.load(Acquire) == std::process::id()
        && with_action(signal, |kept| kept.is_some())
}

/// Gives the program's action, and replaces it if there is a `new` one.
fn exchange(signal: c_int, new: Option<Action>) -> Action {
    let old = with_action(signal, |kept| new.map_or(*kept, |new| kept.replace(new)));
    old.unwrap_or(action(libc::SIG_DFL, 0))
}

/// Does with a signal that is not ours what the kernel would have done without our handler.
pub(super) fn pass_on(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let wanted = exchange(signal, None);
    // SAFETY: the kernel gave our handler `info`. The program installed its handler for this
    // signal, with the signature that its flags say. The default action is always valid.
    unsafe {
        let is_fault = (*info).si_code > 0;
        if wanted.sa_sigaction == libc::SIG_IGN && !is_fault {
            return;
        }
        if [libc::SIG_DFL, libc::SIG_IGN].contains(&wanted.sa_sigaction) {
            departure::before_crash(signal);
            real_signal()(signal, libc::SIG_DFL);
            // A bad access comes again by itself, and so leaves a true core dump.
            if signal != libc::SIGSEGV || !is_fault {
                libc::raise(signal);
            }
            return;
        }
        if wanted.sa_flags & libc::SA_RESETHAND != 0 {
            self::signal(signal, libc::SIG_DFL);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &wanted.sa_mask, ptr::null_mut());
        if wanted.sa_flags & libc::SA_SIGINFO != 0 {
            transmute::<usize, Handler>(wanted.sa_sigaction)(signal, info, context);
        } else {
            transmute::<usize, extern "C" fn(c_int)>(wanted.sa_sigaction)(signal);
        }
    }
}

/// Stands in for libc's `sigaction`.
///
/// # Safety
/// As for libc's.
pub unsafe fn sigaction(signal: c_int, new: *const Action, old: *mut Action) -> c_int {
    // SAFETY: the caller's promise is that each pointer is null or valid.
    unsafe {
        if !is_kept(signal) {
            let status = real_sigaction()(signal, new, old);
            keep_noticing(signal);
            return status;
        }
        let before = exchange(signal, new.as_ref().copied());
        if !old.is_null() {
            old.write(before);
        }
    }
    0
}

/// Stands in for libc's `signal`.
///
/// # Safety
/// As for libc's.
pub unsafe fn signal(signal: c_int, handler: sighandler_t) -> sighandler_t {
    if is_kept(signal) && handler != libc::SIG_ERR {
        return exchange(signal, Some(action(handler, libc::SA_RESTART))).sa_sigaction;
    }
    // SAFETY: the caller's promise.
    let old = unsafe { real_signal()(signal, handler) };
    keep_noticing(signal);
    old
}

/// Stands in for `__sysv_signal`, which is what `signal` means in strict ISO C.
///
/// # Safety
/// As for libc's.
pub unsafe fn signal_once(signal: c_int, handler: sighandler_t) -> sighandler_t {
    if is_kept(signal) && handler != libc::SIG_ERR {
        let flags = libc::SA_RESETHAND | libc::SA_NODEFER;
        return exchange(signal, Some(action(handler, flags))).sa_sigaction;
    }
    // SAFETY: the caller's promise.
    let old = unsafe { sysv_signal(signal, handler) };
    keep_noticing(signal);
    old
}
