//! Holds a wait or a callback back, so that a race between threads shows in this run.
//!
//! A thread that enqueues conflicting work meanwhile cannot have been told of the wait in any way, so
//! the race is certain. [`Holds`] has the time limits. For the host's own accesses, those decide whether
//! the run says that they were not checked.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};

use doorbell_host::{Holds, Peer, process as scheduler};

use crate::process::milestones::Slot;
use crate::runtime::Runtime;

/// How many callbacks have been enqueued and have not ended.
static CALLBACKS: AtomicU32 = AtomicU32::new(0);
static IS_CALLING_BACK: AtomicBool = AtomicBool::new(false);
/// Whether the callback that is due or running was held.
static HAS_HELD_CALLBACK: AtomicBool = AtomicBool::new(false);

static HOLDS: LazyLock<Holds> = LazyLock::new(Holds::default);

fn may_hold(stack: u64) -> bool {
    scheduler::has_caller() || HOLDS.allow(stack)
}

pub(crate) fn expect_callback() {
    CALLBACKS.fetch_add(1, Relaxed);
}

/// Runs a callback that was enqueued from `stack`, once the other threads have had their turn. It is told
/// whether they all came to block.
pub(crate) fn callback<T>(runtime: Option<&Runtime>, stack: u64, run: impl FnOnce(bool) -> T) -> T {
    IS_CALLING_BACK.store(true, SeqCst);
    let is_confirmed = match runtime.filter(|_| Slot::own().is_some() && may_hold(stack)) {
        Some(runtime) => {
            HAS_HELD_CALLBACK.store(true, SeqCst);
            hold(runtime, stack)
        }
        None => false,
    };
    let result = run(is_confirmed);
    HAS_HELD_CALLBACK.store(false, SeqCst);
    IS_CALLING_BACK.store(false, SeqCst);
    _ = CALLBACKS.fetch_update(Relaxed, Relaxed, |it| it.checked_sub(1));
    result
}

/// Holds the end of a wait that was made from `stack`, and says whether every other thread came to block, if
/// there is any. That also lets a callback end or block first, which shows whether it is a gate that this thread opens.
pub(crate) fn wait(runtime: &Runtime, stack: u64) -> Option<bool> {
    let is_alone = || Slot::others().next().is_none();
    let has_company = || CALLBACKS.load(Relaxed) > 0 || !is_alone();
    let is_wanted = HAS_HELD_CALLBACK.load(SeqCst) || has_company() && may_hold(stack);
    let Some(slot) = Slot::own().filter(|_| is_wanted) else {
        return (!is_alone()).then_some(false);
    };
    slot.is_held.store(true, Release);
    let is_confirmed = hold(runtime, stack);
    slot.is_held.store(false, Release);
    Some(is_confirmed)
}

fn hold(runtime: &Runtime, stack: u64) -> bool {
    // A hold rules out the schedules in which the thread goes on at once, so odd seeds leave some holds out.
    if scheduler::has_caller() {
        scheduler::may_let_others_run(runtime.settings.seed.is_multiple_of(2));
        return true;
    }
    let waits = &runtime.machine.waits;
    let is_quiet = || {
        (waits.is_device_idle() || waits.is_only_handler_busy())
            && (IS_CALLING_BACK.load(SeqCst) || !waits.has_handlers_to_run())
    };
    HOLDS.hold(stack, is_quiet, |look| {
        for Slot { id, is_held, was_waited_for, .. } in Slot::others() {
            let id = Some(id.load(Acquire)).filter(|&it| it != Slot::STARTING);
            look(Peer { id, is_held, was_waited_for });
        }
    })
}
