//! Where a thread of a [scheduled process](crate::process) is: in the program's code, or in doorbell's.
//!
//! It can lose the baton while it runs the program's, so it reaches the execution only from doorbell's.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, compiler_fence};

use crate::ThreadNumber;

/// One thread's way in and out of its execution.
pub(crate) trait Border {
    /// Returns with the baton, and in the execution.
    fn enter(&self);
    fn leave(&self);
    fn number(&self) -> Option<ThreadNumber>;
}

static IS_SCHEDULED: AtomicBool = AtomicBool::new(false);
/// Counts the times that the program's own code has run. Only the holder of the baton changes it.
static PROGRAM_RUNS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static BORDER: Cell<Option<&'static dyn Border>> = const { Cell::new(None) };
    static IS_IN_PROGRAM: Cell<bool> = const { Cell::new(false) };
}

/// Whether this process is one execution.
#[inline]
pub fn is_scheduled() -> bool {
    IS_SCHEDULED.load(Relaxed)
}

pub(crate) fn set_scheduled(is_scheduled: bool) {
    IS_SCHEDULED.store(is_scheduled, Relaxed);
}

/// Whether the caller is a thread of that execution, and is running the program's code.
#[inline]
pub fn is_in_program() -> bool {
    is_scheduled() && IS_IN_PROGRAM.get()
}

pub(crate) fn program_runs() -> u64 {
    PROGRAM_RUNS.load(Relaxed)
}

pub(crate) fn set_program_runs(count: u64) {
    PROGRAM_RUNS.store(count, Relaxed);
}

pub(crate) fn own() -> Option<&'static dyn Border> {
    is_scheduled().then(|| BORDER.get()).flatten()
}

/// The caller is in doorbell's code.
pub(crate) fn set_own(border: Option<&'static dyn Border>) {
    IS_IN_PROGRAM.set(false);
    BORDER.set(border);
}

/// Returns whether the caller was in the program's code. To a signal's handler, a thread that is
/// crossing is in doorbell's.
pub(super) fn cross(to_program: bool) -> bool {
    let (Some(border), was_in_program) = (own(), IS_IN_PROGRAM.get()) else { return false };
    if was_in_program && !to_program {
        IS_IN_PROGRAM.set(false);
        compiler_fence(SeqCst);
        border.enter();
        set_program_runs(program_runs() + 1);
    } else if to_program && !was_in_program {
        border.leave();
        compiler_fence(SeqCst);
        IS_IN_PROGRAM.set(true);
    }
    was_in_program
}
