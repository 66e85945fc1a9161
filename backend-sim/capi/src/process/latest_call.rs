//! Notes each call of HIP or HSA in the process's vitals, so that a crash can be placed.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::current::Process;
use crate::base::sites::Call;
use crate::session::vitals::CallMark;

/// Once HIP's calls are noted, those that libraries make of HSA would only hide them.
static HAS_HIP_CALLS: AtomicBool = AtomicBool::new(false);

thread_local!(static OF_THREAD: Cell<CallMark> = const { Cell::new(CallMark::NONE) });

#[inline]
fn set(mark: CallMark) {
    OF_THREAD.set(mark);
    Process::vitals().inspect(|(_, vitals)| vitals.set_call(mark));
}

#[inline]
fn mark(function: &str) -> CallMark {
    Process::vitals().map_or(CallMark::NONE, |(table, _)| table.mark(function))
}

#[inline(always)]
pub(crate) fn around_hsa<T>(call: Call, act: impl FnOnce() -> T) -> T {
    let is_noted = !(HAS_HIP_CALLS.load(Relaxed) && call.is_from_library());
    let begun = if is_noted { mark(call.function) } else { CallMark::NONE };
    if begun != CallMark::NONE {
        set(begun);
    }
    let result = act();
    if begun != CallMark::NONE {
        set(begun.returned());
    }
    result
}

/// The process had no vitals when its first call began.
pub(super) fn note_init() {
    if !HAS_HIP_CALLS.load(Relaxed) {
        set(mark("hsa_init").returned());
    }
}

pub(crate) fn enter_hip(function: &str) {
    if !HAS_HIP_CALLS.load(Relaxed) {
        HAS_HIP_CALLS.store(true, Relaxed);
    }
    set(mark(function));
}

pub(crate) fn exit_hip() {
    set(OF_THREAD.get().returned());
}

/// The latest call of this thread, for one that is crashing while others may still make calls.
pub(super) fn of_this_thread() -> Option<CallMark> {
    Some(OF_THREAD.get()).filter(|&mark| mark != CallMark::NONE)
}
