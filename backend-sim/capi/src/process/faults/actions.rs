//! What the program wants done about SIGSEGV and SIGTRAP, while our handlers stand in front.
//!
//! Watched pages and `--trap-stores` cannot work if the program replaces those handlers. So the
//! library exports `sigaction` and `signal` in place of libc's. For a signal that we handle, they
//! change only the action that is kept here. Every other call goes to libc, though the action for
//! the signal of a crash is given a stand-in, which notes the crash and lets kernels finish.

use std::ffi::{c_int, c_void};
use std::mem::{transmute, zeroed};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::sync::{Mutex, Once};

use libc::{sighandler_t, siginfo_t};

use super::masks::{SEEMS_BLOCKED, set_mask, without_segv};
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

fn all_signals() -> libc::sigset_t {
    // SAFETY: the set is valid.
    unsafe {
        let mut all = zeroed();
        libc::sigfillset(&mut all);
        all
    }
}

fn with_signals_blocked<T>(act: impl FnOnce() -> T) -> T {
    let before = set_mask(libc::SIG_SETMASK, Some(&all_signals()));
    let result = act();
    set_mask(libc::SIG_SETMASK, Some(&before));
    result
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
    let mut ours = action(handler as sighandler_t, libc::SA_SIGINFO | libc::SA_NODEFER | flags);
    // No other handler may interrupt ours, which takes locks and may be on the alternate stack.
    ours.sa_mask = without_segv(all_signals());
    with_action(signal, |kept| {
        if kept.is_none() {
            // SAFETY: both actions are valid, and the handler has the signature for `SA_SIGINFO`.
            unsafe { real_sigaction()(signal, &ours, kept.insert(action(libc::SIG_DFL, 0))) };
        }
    });
}

/// The signals of a crash, besides SIGSEGV.
const CRASHES: [c_int; 6] =
    [libc::SIGABRT, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSYS, libc::SIGTRAP];
/// The program's handler for each of those, while one of ours stands in for it.
static CRASH_HANDLERS: [AtomicUsize; CRASHES.len()] = [const { AtomicUsize::new(0) }; _];

fn crash_handler(signal: c_int) -> Option<&'static AtomicUsize> {
    CRASHES.iter().position(|&it| it == signal).map(|index| &CRASH_HANDLERS[index])
}

/// Stands in for the default action, and has the process's kernels finished before it takes effect.
extern "C" fn on_crash(signal: c_int) {
    departure::before_crash(signal);
    // SAFETY: the default action is always valid.
    unsafe {
        real_signal()(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

extern "C" fn on_handled_crash(signal: c_int) {
    // SAFETY: this stands in only for a handler that was installed without `SA_SIGINFO`.
    around_handler(signal, |it| unsafe { transmute::<usize, extern "C" fn(c_int)>(it)(signal) });
}

extern "C" fn on_handled_crash_with_info(signal: c_int, info: *mut siginfo_t, at: *mut c_void) {
    // SAFETY: this stands in only for a handler that was installed with `SA_SIGINFO`.
    around_handler(signal, |it| unsafe { transmute::<usize, Handler>(it)(signal, info, at) });
}

/// `SA_RESETHAND` and `abort` both put the default action back with no call that we could see.
fn around_handler(signal: c_int, call: impl FnOnce(sighandler_t)) {
    let Some(handler) = crash_handler(signal).map(|it| it.load(Acquire)) else { return };
    if is_default(signal) {
        keep_noticing(signal);
    }
    call(handler);
    if signal == libc::SIGABRT {
        departure::expect_abort();
    }
}

fn current_action(signal: c_int) -> Action {
    let mut current = action(libc::SIG_IGN, 0);
    // SAFETY: there is room for the action, and none is set.
    unsafe { real_sigaction()(signal, ptr::null(), &mut current) };
    current
}

fn is_default(signal: c_int) -> bool {
    current_action(signal).sa_sigaction == libc::SIG_DFL
}

/// What the program takes the handler to be. It may call that one from its next, or test for `SIG_DFL`.
fn as_program_set(signal: c_int, handler: sighandler_t) -> sighandler_t {
    let stand_ins = [on_handled_crash as *const (), on_handled_crash_with_info as *const ()];
    match crash_handler(signal) {
        Some(_) if handler == on_crash as *const () as sighandler_t => libc::SIG_DFL,
        Some(kept) if stand_ins.contains(&(handler as *const ())) => kept.load(Acquire),
        _ => handler,
    }
}

/// Stands in for the action that the program has just set, if `signal` is that of a crash.
fn keep_noticing(signal: c_int) {
    let Some(kept) = crash_handler(signal).filter(|_| departure::is_owner()) else { return };
    let mut ours = current_action(signal);
    let theirs = ours.sa_sigaction;
    let is_stepping = signal == libc::SIGTRAP && with_action(signal, |it| it.is_some());
    if theirs == libc::SIG_DFL {
        ours = action(on_crash as *const () as sighandler_t, libc::SA_ONSTACK | libc::SA_NODEFER);
    } else if theirs == libc::SIG_IGN || theirs != as_program_set(signal, theirs) || is_stepping {
        return;
    } else {
        kept.store(theirs, Release);
        ours.sa_sigaction = match ours.sa_flags & libc::SA_SIGINFO {
            0 => on_handled_crash as *const () as sighandler_t,
            _ => on_handled_crash_with_info as *const () as sighandler_t,
        };
    }
    // SAFETY: the action is valid, and its handler has the signature that its flags say.
    unsafe { real_sigaction()(signal, &ours, ptr::null_mut()) };
}

/// Stands in for the actions that were set before the runtime started.
pub(super) fn notice_crashes() {
    // A handler that came by a call which we did not see may call our stand-in. Standing in for
    // that handler too would make a circle.
    let is_free = |&signal: &c_int| {
        is_default(signal) || crash_handler(signal).is_some_and(|it| it.load(Acquire) == 0)
    };
    CRASHES.into_iter().filter(is_free).for_each(keep_noticing);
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
    // SAFETY: the kernel gave our handler the interrupted context.
    set_mask(libc::SIG_SETMASK, Some(unsafe { &(*context.cast::<libc::ucontext_t>()).uc_sigmask }));
    // SAFETY: the kernel gave our handler `info`. The program installed its handler for this
    // signal, with the signature that its flags say. The default action is always valid.
    unsafe {
        let is_fault = (*info).si_code > 0;
        if wanted.sa_sigaction == libc::SIG_IGN && !is_fault {
            return;
        }
        let is_fatal = signal == libc::SIGSEGV && is_fault && SEEMS_BLOCKED.get();
        if is_fatal || [libc::SIG_DFL, libc::SIG_IGN].contains(&wanted.sa_sigaction) {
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
        set_mask(libc::SIG_BLOCK, Some(&without_segv(wanted.sa_mask)));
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
            // Its handler may touch a watched page.
            let ours = new.as_ref().map(|it| Action { sa_mask: without_segv(it.sa_mask), ..*it });
            let status =
                real_sigaction()(signal, ours.as_ref().map_or(ptr::null(), ptr::from_ref), old);
            if let Some(old) = old.as_mut().filter(|_| status == 0) {
                old.sa_sigaction = as_program_set(signal, old.sa_sigaction);
            }
            if !new.is_null() {
                keep_noticing(signal);
            }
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
    let old = as_program_set(signal, unsafe { real_signal()(signal, handler) });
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
    let old = as_program_set(signal, unsafe { sysv_signal(signal, handler) });
    keep_noticing(signal);
    old
}
