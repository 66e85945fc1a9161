//! Stands in for libc's functions by which one thread hands over to another.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};

use doorbell_host::process as scheduler;

use super::functions::{FUNCTIONS, Function, Role};
use super::{c11, scheduled};
use crate::base::hidden::Hidden;
use crate::base::hip_call::{self, HipCall};
use crate::base::module::Module;
use crate::base::sanitizer::Sanitizer;
use crate::process::milestones::{
    CHAINS_USED, Slot, acquire, join, release, thread_id, with_known,
};
use crate::process::{io, schedule};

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
fn in_libc((role, hidden, function): &(Role, Hidden, Function)) -> *mut c_void {
    match (role, function) {
        (Role::Notify | Role::Await, _) | (_, Function::pthread_cond_destroy) => {
            hidden.find_condition_function()
        }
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
    if function.0 == Role::C11 {
        // SAFETY: the caller's promise, and `c11` gives each function its arguments.
        return unsafe {
            c11::call(function.2, [a, b, c], |function, [a, b, c, d]| {
                intercept(a, b, c, d, 0, 0, 0, return_address, f64::from_bits(function as u64))
            })
        };
    }
    let next = in_libc(function);
    let is_foreign = OURS.get().is_some_and(|it| !it.addresses.contains(&caller));
    let is_programs = || is_foreign && hip_call::traced(caller).is_none();
    // SAFETY: each takes and gives only integers and pointers, and ignores those that it does not need.
    let real = |arguments @ [a, b, c, d, e, f, g]: [usize; 7]| unsafe {
        let next = transmute::<*mut c_void, Any>(next);
        match function.0 {
            // Its buffers may be in watched pages.
            Role::SystemCall => io::syscall(a as _, [b, c, d, e, f, g]) as usize,
            Role::Poll => {
                io::again_if_faulted(&arguments, || next(a, b, c, d, e, f, g) as c_int as isize)
                    as usize
            }
            // Set last, since the unwinder that the scheduler uses calls `pthread_once` too.
            Role::Once if is_programs() => {
                ONCE.set((a, b));
                next(a, run_once as *const () as usize, c, d, e, f, g)
            }
            _ => next(a, b, c, d, e, f, g),
        }
    };
    let futex = (a as i64 == libc::SYS_futex).then_some(c as c_int & libc::FUTEX_CMD_MASK);
    if function.0 == Role::Create && is_foreign {
        schedule::begin(caller);
    }
    // A callback's last call may be a tail call, which returns to this library.
    let may_be_programs = is_foreign || matches!(function.0, Role::Release | Role::Notify);
    let is_scheduled = scheduler::is_scheduled() && may_be_programs && !schedule::is_exempt(caller);
    let call = |a, b, c, d| {
        let arguments = [a, b, c, d, e, f, g];
        if is_scheduled && scheduler::is_in_program() {
            // SAFETY: the caller's promise.
            let result = unsafe { scheduled::call(function.2, arguments, caller, &real) };
            return result.unwrap_or_else(|| real(arguments));
        }
        let result = real(arguments);
        let may_wake = matches!(function.0, Role::Release | Role::Notify)
            || function.0 == Role::SystemCall && futex.is_some();
        if is_scheduled && may_wake && !scheduler::has_caller() {
            scheduler::note_stranger();
        }
        result
    };
    if matches!(function.0, Role::Unordered | Role::Poll) {
        return call(a, b, c, d);
    }
    if is_foreign && !is_on() {
        turn_on();
    }
    let matters = CHAINS_USED.load(Relaxed) > 0 || matches!(function.0, Role::Create | Role::Exit);
    match function.0 {
        // A callback's last unlock may be a tail call, which returns to HIP.
        Role::Release if matters && is_foreign && HipCall::current().is_none() => release(a),
        _ if !(matters && is_programs()) => {}
        Role::Release | Role::Notify | Role::Barrier => release(a),
        Role::Await => release(b),
        Role::SystemCall if matches!(futex, Some(libc::FUTEX_WAKE | libc::FUTEX_WAKE_BITSET)) => {
            release(b)
        }
        Role::Exit => end_thread(),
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
        _ => {}
    }
    let result = call(a, b, c, d);
    match function.0 {
        _ if CHAINS_USED.load(Relaxed) == 0 || !is_programs() => {}
        Role::Acquire if [0, libc::EOWNERDEAD].contains(&(result as c_int)) => acquire(a),
        Role::Barrier | Role::Once => acquire(a),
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
