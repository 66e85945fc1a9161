//! Stands in for libc's functions by which one thread hands over to another.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::mem::transmute;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};

use crate::base::hidden::Hidden;
use crate::base::hip_call;
use crate::base::module::Module;
use crate::base::sanitizer::Sanitizer;
use crate::process::io;
use crate::process::milestones::{
    CHAINS_USED, Slot, acquire, join, release, thread_id, with_known,
};

/// Has `$each!` declare those functions, each with what it does to its first argument.
#[macro_export]
macro_rules! for_each_thread_function {
    ($each:ident) => {
        $each! {
            Acquire: pthread_mutex_lock pthread_mutex_trylock pthread_mutex_timedlock pthread_mutex_clocklock
                pthread_spin_lock pthread_spin_trylock sem_wait sem_trywait sem_timedwait sem_clockwait
                pthread_rwlock_rdlock pthread_rwlock_tryrdlock pthread_rwlock_timedrdlock pthread_rwlock_clockrdlock
                pthread_rwlock_wrlock pthread_rwlock_trywrlock pthread_rwlock_timedwrlock pthread_rwlock_clockwrlock
                pthread_join pthread_tryjoin_np pthread_timedjoin_np pthread_clockjoin_np;
            Release: pthread_mutex_unlock pthread_spin_unlock pthread_rwlock_unlock sem_post;
            Notify: pthread_cond_signal pthread_cond_broadcast;
            Await: pthread_cond_wait pthread_cond_timedwait pthread_cond_clockwait;
            Barrier: pthread_barrier_wait;
            Once: pthread_once;
            Create: pthread_create;
            Exit: pthread_exit;
            SystemCall: syscall;
        }
    };
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// If it succeeds.
    Acquire,
    Release,
    Notify,
    /// It also gives up the mutex in its second argument, and takes that again.
    Await,
    Barrier,
    Once,
    Create,
    Exit,
    SystemCall,
}

macro_rules! describe {
    ($($role:ident: $($name:ident)*;)*) => {
        /// One of those functions.
        #[allow(non_camel_case_types, missing_docs, reason = "these are libc's names")]
        pub enum Function { $($($name,)*)* }

        static FUNCTIONS: [(Role, Hidden); [$($(Function::$name,)*)*].len()] = [$($((
            Role::$role,
            Hidden::new(match CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                Ok(name) => name,
                Err(_) => unreachable!(),
            }),
        ),)*)*];
    };
}
for_each_thread_function!(describe);

static OURS: OnceLock<&Module> = OnceLock::new();
static IS_ON: AtomicBool = AtomicBool::new(false);

/// Whether the program's calls come here. They do not if libc was loaded ahead of this library.
pub(super) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

pub(super) fn turn_on() {
    IS_ON.store(true, Relaxed);
}

/// Looks libc's functions up now, since their callers must not run `dlsym`.
pub(crate) fn on_load() {
    FUNCTIONS.iter().for_each(|function| _ = in_libc(function));
    OURS.get_or_init(Module::ours);
    Slot::claim().inspect(|it| it.enter());
}

#[inline]
fn in_libc((role, hidden): &(Role, Hidden)) -> *mut c_void {
    match role {
        Role::Notify | Role::Await => hidden.find_condition_function(),
        _ => hidden.find_anywhere(),
    }
}

/// Makes the call of a [`Function`]. Its number and the caller's return address come in floating-point
/// registers, which none of these functions uses.
///
/// # Safety
/// The first arguments must be those of that function.
#[allow(clippy::too_many_arguments, reason = "`syscall` takes seven")]
pub unsafe extern "C-unwind" fn intercept(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    g: usize,
    return_address: f64,
    function: f64,
) -> usize {
    type Any =
        unsafe extern "C-unwind" fn(usize, usize, usize, usize, usize, usize, usize) -> usize;
    let (function, caller) = (&FUNCTIONS[function.to_bits() as usize], return_address.to_bits());
    let next = in_libc(function);
    // SAFETY: each takes and gives only integers and pointers, and ignores those that it does not need.
    let call = |a, b, c, d| unsafe {
        match function.0 {
            // Its buffers may be in watched pages.
            Role::SystemCall => io::syscall(a as _, [b, c, d, e, f, g]) as usize,
            _ => transmute::<*mut c_void, Any>(next)(a, b, c, d, e, f, g),
        }
    };
    let is_foreign = OURS.get().is_some_and(|it| !it.addresses.contains(&caller));
    if is_foreign && !is_on() {
        turn_on();
    }
    let matters = CHAINS_USED.load(Relaxed) > 0
        || matches!(function.0, Role::Create | Role::Exit | Role::Once);
    let is_programs = || is_foreign && hip_call::traced(caller).is_none();
    let futex = (a as i64 == libc::SYS_futex).then_some(c as c_int & libc::FUTEX_CMD_MASK);
    match function.0 {
        _ if !(matters && is_programs()) => {}
        Role::Release | Role::Notify | Role::Barrier => release(a),
        Role::Await => release(b),
        Role::SystemCall if matches!(futex, Some(libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET)) => {
            release(b)
        }
        Role::Exit => end_thread(),
        Role::Once => {
            ONCE.set((a, b));
            let result = call(a, run_once as *const () as usize, 0, 0);
            acquire(a);
            return result;
        }
        // ThreadSanitizer's own thread only ever sleeps, so no hold may wait for it. Every other thread
        // that passes through the sanitizer has been given attributes and an argument.
        Role::Create if (b, d) == (0, 0) && Sanitizer::holds(caller) => {}
        Role::Create => {
            let Some(slot) = Slot::claim() else { return call(a, b, c, d) };
            let ([routine, argument], known) = &slot.start;
            routine.store(c, Relaxed);
            argument.store(d, Relaxed);
            known.iter().for_each(|it| it.store(0, Relaxed));
            with_known(|ours| join(known, ours));
            let result = call(a, b, run_thread as *const () as usize, &raw const *slot as usize);
            if result as c_int != 0 {
                slot.vacate();
            }
            return result;
        }
        Role::Acquire | Role::SystemCall => {}
    }
    let result = call(a, b, c, d);
    match function.0 {
        _ if CHAINS_USED.load(Relaxed) == 0 || !is_programs() => {}
        Role::Acquire if [0, libc::EOWNERDEAD].contains(&(result as c_int)) => acquire(a),
        Role::Barrier => acquire(a),
        Role::Await => [a, b].into_iter().for_each(acquire),
        Role::SystemCall if matches!(futex, Some(libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET)) => {
            acquire(b)
        }
        _ => {}
    }
    result
}

thread_local! {
    /// The arguments of the thread's latest `pthread_once`.
    static ONCE: Cell<(usize, usize)> = const { Cell::new((0, 0)) };
}

/// Releases before `pthread_once` lets the other callers go on.
extern "C-unwind" fn run_once() {
    let (control, routine) = ONCE.get();
    // SAFETY: `intercept` has just stored the program's function, which has this type.
    unsafe { transmute::<usize, extern "C-unwind" fn()>(routine)() };
    release(control);
}

/// It uses neither libc nor a thread-local first. A sanitizer intercepts both, and its function, which
/// comes next, is what sets the thread up.
extern "C-unwind" fn run_thread(slot: &'static Slot) -> usize {
    let (routine, argument) = (slot.start.0[0].load(Relaxed), slot.start.0[1].load(Relaxed));
    slot.id.store(thread_id(), Release);
    // SAFETY: `intercept` stored the program's function, which has this type, and its argument.
    let result =
        unsafe { transmute::<usize, extern "C-unwind" fn(usize) -> usize>(routine)(argument) };
    end_thread();
    result
}

/// Its destructors are still to run, so it stays no stranger.
fn end_thread() {
    // SAFETY: it has no preconditions.
    release(unsafe { libc::pthread_self() } as usize);
    Slot::own().filter(|it| it.id.load(Relaxed) == thread_id()).inspect(|it| it.vacate());
}
