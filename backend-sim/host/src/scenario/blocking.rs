//! Blocking and time-outs.
//!
//! A blocked thread leaves its condition behind, and whoever changes anything tries the conditions
//! of all. Time passes when no thread can run, straight to the nearest deadline.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use super::{Cause, Choice, Execution, Parked, Wait};
use crate::{IS_INSTRUMENTED, panic_text};

/// How many waits of a thread in a row may time out while others could still run.
const RACED_TIME_OUTS: u32 = 3;

pub(super) struct Blocked {
    pub(super) wait: Option<Wait>,
    /// It lives on the blocked thread's stack.
    ready: *const dyn Fn() -> bool,
    deadline: Option<Instant>,
    is_parked: bool,
}

impl Blocked {
    pub(super) fn wait_for_ever(&self) -> Option<Wait> {
        self.wait.filter(|_| self.deadline.is_none())
    }
}

impl Execution {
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
            let is_ready = self.block_or_race(wait, deadline, false, ready);
            self.time_outs.set(self.time_outs.get() + u64::from(!is_ready));
            return is_ready;
        }
        // A loop that tries again after each time-out must end, even in a search with no bound.
        let in_a_row = self.thread().time_outs;
        let is_ready = self.block_or_race(wait, deadline, in_a_row < RACED_TIME_OUTS, ready);
        self.thread().time_outs = if is_ready { 0 } else { in_a_row + 1 };
        is_ready
    }

    pub(super) fn block_or_race(
        &self,
        wait: Option<Wait>,
        deadline: Option<Instant>,
        may_race: bool,
        ready: &dyn Fn() -> bool,
    ) -> bool {
        while !ready() {
            if let Some(deadline) = deadline
                && (self.clock.has_reached(deadline)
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
        self.thread().polls.end_spin();
        self.thread().calls.has_begun_step = false;
        self.thread().blocked = Some(blocked);
        self.go_on_without_caller();
        if self.is_process() && self.closes_lock_cycle() {
            self.fail(Cause::Deadlock);
        }
        let set_parked = |is_parked| {
            let mut threads = self.threads.borrow_mut();
            threads[me].blocked.as_mut().map(|it| it.is_parked = is_parked).is_some()
        };
        while set_parked(true) {
            // Loom tells of a deadlock by a panic, which must not unwind the scenario.
            let parked = catch_unwind(AssertUnwindSafe(|| self.engine.park(has_time_out)));
            let parked = parked.unwrap_or_else(|panic| self.fail_by_panic(panic_text(&*panic)));
            if set_parked(false)
                && parked == Parked::NothingElseCanRun
                && !self.outlast_standstill()
            {
                self.fail(Cause::Deadlock);
            }
        }
        self.latest.set(me);
    }

    /// The caller has blocked or ended. If it was the last that could run, time passes.
    pub(super) fn go_on_without_caller(&self) {
        self.wake_ready();
        if self.is_process() {
            return;
        }
        let is_still = self.threads.borrow().iter().all(|it| it.has_ended || it.blocked.is_some());
        let is_over = || {
            let threads = self.threads.borrow();
            threads[0].has_ended && threads.iter().all(|it| it.has_ended || it.number.is_some())
        };
        if is_still && IS_INSTRUMENTED && is_over() {
            // A static may own a thread that waits for good, as it would until the process exits.
            self.engine.abandon();
        } else if is_still && !self.pass_time() {
            self.engine.review();
        }
    }

    /// The caller has changed something that others may be waiting for, now or later.
    pub(crate) fn wake_others(&self) {
        self.engine.note_effect();
        self.wake_ready();
    }

    /// Wakes each thread whose condition now holds.
    pub(super) fn wake_ready(&self) {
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

    /// No thread can run. False if that will never change.
    fn outlast_standstill(&self) -> bool {
        self.is_process() && self.wait_for_outside(self.nearest_deadline().map(|it| it.0))
            || self.pass_time()
    }

    /// With its thread.
    pub(super) fn nearest_deadline(&self) -> Option<(Instant, usize)> {
        let threads = self.threads.borrow();
        let deadlines = threads.iter().map(|it| it.blocked.as_ref()?.deadline).zip(0..);
        deadlines.filter_map(|(time, thread)| Some((time?, thread))).min()
    }

    /// Moves to the nearest deadline and wakes its thread. False if there is none.
    pub(super) fn pass_time(&self) -> bool {
        let Some((time, thread)) = self.nearest_deadline() else { return false };
        self.clock.advance_to(time);
        self.wake(thread);
        true
    }
}
