//! The little that a model checker has to do.

use std::sync::atomic::Ordering;

pub(crate) type Task = Box<dyn FnOnce() + Send>;

/// How an operation conflicts with others on its object. Only orders of conflicting operations
/// need to be searched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    /// It commutes with other reads.
    Read,
    Write,
}

/// Where in the schedule an operation ran. Only the engine knows what the numbers mean.
#[derive(Clone, Copy, Debug, Default)]
#[cfg_attr(not(feature = "loom"), allow(dead_code, reason = "seeds never go back"))]
pub(crate) struct Point {
    /// Just before it, if its thread can be preempted there.
    pub(crate) operation: Option<u32>,
    /// Where its thread last began to run.
    pub(crate) turn: Option<u32>,
    /// A larger bound would have let its thread be preempted.
    pub(crate) is_past_bound: bool,
}

/// Something that could go more than one way, other than which thread runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    /// A load returns an older value.
    StaleLoad,
    /// An operation fails or wakes spuriously, or a notification goes to another waiter than the first.
    Spurious,
    /// A wait times out, a sleep ends or a loop spins on, although other threads could still run.
    TimeOut,
    /// The device takes things in another order.
    Device,
    /// An operation fails.
    Fault,
}

/// Why [`Engine::park`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Parked {
    Woken,
    NothingElseCanRun,
}

/// Whether a thread waits for all the others as it comes back from the simulator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pause {
    Now,
    /// Not in this execution, but [`Engine::try_pause`] takes this place.
    Possible(u32),
    Never,
}

/// What runs an execution's threads, one at a time. Threads are numbered from 0.
pub(crate) trait Engine {
    fn current(&self) -> usize;

    /// Starts a thread, unless there is no room for it. An `optional` one can be done without.
    fn spawn(&self, task: Task, optional: bool) -> Option<usize>;

    /// Makes room for a thread that the caller starts. That must first call the task, which returns
    /// at its first turn. Only an engine that [has its own threads](Engine::has_own_threads) can.
    fn adopt(&self) -> Option<(usize, Task)> {
        None
    }

    /// Ends the execution, and leaves its threads as they are. Only such an engine can.
    fn abandon(&self) {}

    /// Whether each thread is one of the OS's. Otherwise they are coroutines of a checker's, which
    /// share their thread-locals.
    fn has_own_threads(&self) -> bool {
        false
    }

    /// Whether a thread other than the running one is runnable. Only such an engine can tell.
    fn can_switch(&self) -> bool {
        false
    }

    /// Whether the baton was taken from a thread that has not come back.
    fn has_absent_threads(&self) -> bool {
        false
    }

    /// Whether the process has threads that the engine does not run, other than doorbell's helpers.
    fn has_strangers(&self) -> bool {
        false
    }

    /// Undoes [`Engine::adopt`], for a thread that could not be started.
    fn disown(&self, _thread: usize) {}

    /// Lets other threads run before an operation on `object`. Objects are numbered from 0.
    fn switch_point(&self, object: usize, order: Ordering) -> Point;

    /// Has the search also run the caller before the operation at `point`. It must not switch.
    fn try_before(&self, _point: Point) {}

    /// The caller is coming back from the simulator. `None` if the engine cannot pause it there.
    fn offer_pause(&self) -> Option<Pause> {
        None
    }

    /// Has the search also try a pause at `place`. It must not switch.
    fn try_pause(&self, _place: u32) {}

    /// The caller is a new thread, about to run its task.
    fn begin_thread(&self) {}

    /// The caller has done something that may let another thread go on.
    fn note_effect(&self) {}

    /// Stops running the caller, which `has_time_out` or not, until it is unparked.
    fn park(&self, has_time_out: bool) -> Parked;

    /// It must not switch threads.
    fn unpark(&self, thread: usize);

    /// A number below `count`, of which 0 is the usual outcome. It must not switch threads.
    fn choose(&self, kind: Choice, count: usize) -> usize;

    /// The execution is about to end or to stall, so this is the last chance to use the checker.
    fn review(&self) {}

    // The rest lets a scenario synchronise through the checker's own types, whose ordering only
    // the checker knows.

    fn fence(&self, _order: Ordering) {}

    /// Tells the checker that the caller acquires or releases `object`. It must not switch threads.
    fn order_through(&self, _object: usize, _order: Ordering) {}

    /// Names the caller's present, if such types may be in use. It may repeat the last name.
    fn mark(&self) -> Option<u64> {
        None
    }

    /// Whether the checker orders the caller after that mark of that thread.
    fn is_after(&self, _thread: usize, _mark: u64) -> bool {
        false
    }

    /// Whether the checker's ordering includes ours, so that it need not be asked at every step.
    fn knows_our_order(&self) -> bool {
        false
    }
}
