//! Blocking, time and polling loops.
//!
//! A blocked thread leaves its condition behind, and whoever changes anything tries the conditions
//! of all. Time passes when no thread can run, straight to the nearest deadline.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::{Cause, Choice, Execution, Line, Parked, Wait};
use crate::panic_text;

/// Looks at one thing, with nothing changed between them, that count as a polling loop.
const FREE_POLLS: u32 = 2;
/// Up to here a loop may have a limit of its own, so it costs no time to speak of.
const BRIEF_POLLS: u32 = 100;
/// Past here, in any search, it is taken to have none.
const ENDLESS_POLLS: u64 = 20_000;
/// A loop that also takes a lock may be doing work under it, unseen.
const FREE_POLLS_WITH_LOCK: u32 = 4;
/// How many waits of a thread in a row may time out while others could still run.
const RACED_TIME_OUTS: u32 = 3;

pub(super) struct Blocked {
    pub(super) wait: Option<Wait>,
    /// It lives on the blocked thread's stack.
    ready: *const dyn Fn() -> bool,
    deadline: Option<Instant>,
    is_parked: bool,
}

/// What a thread has looked at since it last saw or made a change.
#[derive(Default)]
pub(super) struct Polls {
    /// Each object's count of changes, its value at the last look, and the number of looks.
    loads: Vec<(Rc<Cell<u64>>, u64, u32)>,
    yields: u32,
    time_outs: u32,
    has_locked: bool,
}

pub(super) struct VirtualClock {
    now: Cell<Instant>,
    /// Readings since any thread last did something else.
    readings: Cell<u32>,
}

impl VirtualClock {
    pub(super) fn new() -> Self {
        Self { now: Cell::new(Instant::now()), readings: Cell::new(0) }
    }

    pub(super) fn note_operation(&self) {
        self.readings.set(0);
    }

    fn advance_to(&self, time: Instant) {
        self.now.set(self.now.get().max(time));
    }
}

impl Execution {
    /// The time. Each reading moves it on, ever faster, so that a loop which only reads it ends.
    pub(crate) fn now(&self) -> Instant {
        let readings = self.clock.readings.replace(self.clock.readings.get().saturating_add(1));
        let step = Duration::from_nanos(1 << (readings / 8).min(30));
        self.clock.now.replace(self.clock.now.get() + step)
    }

    /// When `span` from now will be. `None` is never.
    pub(crate) fn deadline(&self, span: Option<Duration>) -> Option<Instant> {
        self.clock.now.get().checked_add(span?)
    }

    pub(crate) fn races_time_outs(&self) -> bool {
        self.rules.racing_time_outs
    }

    /// Blocks until `ready` (true) or the deadline (false). Another thread may run first, so after
    /// a switch point the caller must look again. `ready` must only read.
    pub(crate) fn block(
        &self,
        wait: Option<Wait>,
        deadline: Option<Instant>,
        ready: &dyn Fn() -> bool,
    ) -> bool {
        if deadline.is_none() || !self.rules.racing_time_outs {
            return self.block_or_race(wait, deadline, false, ready);
        }
        // A loop that tries again after each time-out must end, even in a search with no bound.
        let in_a_row = self.thread().polls.time_outs;
        let is_ready = self.block_or_race(wait, deadline, in_a_row < RACED_TIME_OUTS, ready);
        self.thread().polls.time_outs = if is_ready { 0 } else { in_a_row + 1 };
        is_ready
    }

    /// A sleep promises nothing of other threads, so it may always end before they run.
    pub(crate) fn sleep(&self, span: Duration, line: Line) {
        let wait = Wait { verb: "sleeps", subject: None, line };
        self.count_operation();
        let repeats = self.count_yield();
        let deadline = self.deadline(Some(span.max(poll_interval(repeats))));
        self.block_or_race(Some(wait), deadline, repeats <= FREE_POLLS, &|| false);
    }

    fn block_or_race(
        &self,
        wait: Option<Wait>,
        deadline: Option<Instant>,
        may_race: bool,
        ready: &dyn Fn() -> bool,
    ) -> bool {
        while !ready() {
            if let Some(deadline) = deadline
                && (deadline <= self.clock.now.get()
                    || may_race && self.choose(Choice::TimeOut, 2) == 1)
            {
                self.clock.advance_to(deadline);
                return false;
            }
            if std::thread::panicking() {
                // Other threads would see this one's panic as their own.
                self.fail_by_panic(String::new());
            }
            // SAFETY: only the lifetime changes. The pointer is dropped before `suspend` returns,
            // and no thread of a failed execution runs again.
            let ready = unsafe {
                std::mem::transmute::<&dyn Fn() -> bool, *const (dyn Fn() -> bool + 'static)>(ready)
            };
            self.suspend(Blocked { wait, ready, deadline, is_parked: false });
        }
        true
    }

    fn suspend(&self, blocked: Blocked) {
        let (me, has_time_out) = (self.me(), blocked.deadline.is_some());
        self.threads.borrow_mut()[me].blocked = Some(blocked);
        self.go_on_without_caller();
        let set_parked = |is_parked| {
            let mut threads = self.threads.borrow_mut();
            threads[me].blocked.as_mut().map(|it| it.is_parked = is_parked).is_some()
        };
        while set_parked(true) {
            // Loom tells of a deadlock by a panic, which must not unwind the scenario.
            let parked = catch_unwind(AssertUnwindSafe(|| self.engine.park(has_time_out)));
            let parked = parked.unwrap_or_else(|panic| self.fail_by_panic(panic_text(&*panic)));
            if set_parked(false) && parked == Parked::NothingElseCanRun && !self.pass_time() {
                self.fail(Cause::Deadlock);
            }
        }
        self.latest.set(me);
    }

    /// The caller has blocked or ended. If it was the last that could run, time passes.
    pub(super) fn go_on_without_caller(&self) {
        self.wake_ready();
        let is_still = self.threads.borrow().iter().all(|it| it.has_ended || it.blocked.is_some());
        if is_still && !self.pass_time() {
            self.engine.review();
        }
    }

    /// Wakes each thread whose condition now holds.
    pub(crate) fn wake_ready(&self) {
        if std::thread::panicking() {
            return;
        }
        let count = self.threads.borrow().len();
        for thread in 0..count {
            let ready = self.threads.borrow()[thread].blocked.as_ref().map(|it| it.ready);
            // SAFETY: the thread is inside `suspend`, so its condition is alive.
            if ready.is_some_and(|ready| unsafe { (*ready)() }) {
                self.wake(thread);
            }
        }
    }

    fn wake(&self, thread: usize) {
        let blocked = self.threads.borrow_mut()[thread].blocked.take();
        if blocked.is_some_and(|it| it.is_parked) {
            self.engine.unpark(thread);
        }
    }

    /// Moves to the nearest deadline and wakes its thread. False if there is none.
    fn pass_time(&self) -> bool {
        let threads = self.threads.borrow();
        let deadlines = threads.iter().map(|it| it.blocked.as_ref()?.deadline).zip(0..);
        let nearest = deadlines.filter_map(|(time, thread)| Some((time?, thread))).min();
        drop(threads);
        let Some((time, thread)) = nearest else { return false };
        self.clock.advance_to(time);
        self.wake(thread);
        true
    }

    /// Comes before a load of the object that has made `changes`. In a polling loop another turn
    /// would see the same and the search would never end, so this blocks until it would not.
    pub(super) fn pace_load(&self, changes: &Rc<Cell<u64>>, wait: Option<Wait>) {
        let mut thread = self.thread();
        let loads = &mut thread.polls.loads;
        if loads.iter().any(|(changes, seen, _)| changes.get() != *seen) {
            loads.clear();
        }
        let index = loads.iter().position(|it| Rc::ptr_eq(&it.0, changes)).unwrap_or_else(|| {
            loads.push((changes.clone(), changes.get(), 0));
            loads.len() - 1
        });
        loads[index].2 += 1;
        let (repeats, has_locked) = (loads[index].2, std::mem::take(&mut thread.polls.has_locked));
        drop(thread);
        if repeats > if has_locked { FREE_POLLS_WITH_LOCK } else { FREE_POLLS } {
            // A loop that does nothing but load is at last taken to go on for ever.
            let is_endless = !has_locked
                && u64::from(repeats) > ENDLESS_POLLS.min(self.rules.max_operations / 10);
            self.pause(wait, (!is_endless).then(|| poll_interval(repeats)));
        }
    }

    /// Lets the others run, if the caller keeps asking to.
    pub(crate) fn yield_now(&self, line: Line) {
        self.count_operation();
        let repeats = self.count_yield();
        if repeats > FREE_POLLS {
            let wait = Wait { verb: "yields in a loop", subject: None, line };
            self.pause(Some(wait), Some(poll_interval(repeats)));
        }
    }

    fn count_yield(&self) -> u32 {
        let polls = &mut self.thread().polls;
        polls.yields += 1;
        polls.yields
    }

    /// Blocks until something that the caller has loaded changes, or for `span`.
    fn pause(&self, wait: Option<Wait>, span: Option<Duration>) {
        if !std::thread::panicking() {
            let loads = self.thread().polls.loads.clone();
            let changed = || loads.iter().any(|(changes, seen, _)| changes.get() != *seen);
            self.block_or_race(wait, self.deadline(span), false, &changed);
        }
    }

    /// The caller has changed a value, so it is not only polling.
    pub(crate) fn note_change(&self) {
        let polls = &mut self.thread().polls;
        *polls = Polls { time_outs: polls.time_outs, ..Polls::default() };
    }

    /// The caller has taken a lock, and may change what that guards.
    pub(crate) fn note_lock(&self) {
        self.thread().polls.has_locked = true;
    }
}

/// A long loop backs off, so that sleepers get their turn and deadlines come.
fn poll_interval(repeats: u32) -> Duration {
    Duration::from_nanos(1 << repeats.saturating_sub(BRIEF_POLLS).min(40))
}
