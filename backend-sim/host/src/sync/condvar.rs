//! A condition variable.

use std::fmt;
use std::sync::{LockResult, PoisonError};
use std::time::Duration;

use super::{MutexGuard, Operation};
use crate::scenario::{Access, Choice, Line};
use crate::shared::Object;
use crate::time::Instant;

const KIND: &str = "condition variable";

/// As [`std::sync::Condvar`]. It orders nothing: its mutex does.
#[derive(Default)]
pub struct Condvar {
    real: std::sync::Condvar,
    object: Object,
}

/// As [`std::sync::WaitTimeoutResult`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WaitTimeoutResult(bool);

impl WaitTimeoutResult {
    /// Whether the wait is known to have timed out.
    #[must_use]
    pub fn timed_out(&self) -> bool {
        self.0
    }
}

impl Condvar {
    /// One that nobody waits on.
    #[must_use]
    pub const fn new() -> Self {
        Self { real: std::sync::Condvar::new(), object: Object::new() }
    }

    #[track_caller]
    fn operation(&self) -> Option<Operation> {
        let operation = Operation::on(&self.object, KIND, Line::caller())?;
        operation.switch_point(Access::Write);
        Some(operation)
    }

    /// Unlocks, blocks until notified or for no reason, and locks again.
    #[track_caller]
    pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> LockResult<MutexGuard<'a, T>> {
        let (guard, _) = self.wait_for(guard, None);
        guard.mutex.state.result(guard)
    }

    /// Waits for as long as `condition` holds.
    #[track_caller]
    pub fn wait_while<'a, T, F>(
        &self,
        mut guard: MutexGuard<'a, T>,
        mut condition: F,
    ) -> LockResult<MutexGuard<'a, T>>
    where
        F: FnMut(&mut T) -> bool,
    {
        while condition(&mut guard) {
            guard = self.wait(guard)?;
        }
        Ok(guard)
    }

    /// As [`Condvar::wait`], for at most `dur`.
    #[track_caller]
    pub fn wait_timeout<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        dur: Duration,
    ) -> LockResult<(MutexGuard<'a, T>, WaitTimeoutResult)> {
        let (guard, timed_out) = self.wait_for(guard, Some(dur));
        guard.mutex.state.result((guard, WaitTimeoutResult(timed_out)))
    }

    /// As [`Condvar::wait_while`], for at most `dur`.
    #[track_caller]
    pub fn wait_timeout_while<'a, T, F>(
        &self,
        mut guard: MutexGuard<'a, T>,
        dur: Duration,
        mut condition: F,
    ) -> LockResult<(MutexGuard<'a, T>, WaitTimeoutResult)>
    where
        F: FnMut(&mut T) -> bool,
    {
        let (start, mut last) = (Instant::now(), WaitTimeoutResult(false));
        while condition(&mut guard) {
            let Some(left) = dur.checked_sub(start.elapsed()) else {
                let operation = Operation::on(&self.object, KIND, Line::caller());
                operation.filter(|_| !last.timed_out()).inspect(|it| it.tell("times out on"));
                return Ok((guard, WaitTimeoutResult(true)));
            };
            (guard, last) = self.wait_timeout(guard, left)?;
        }
        Ok((guard, WaitTimeoutResult(false)))
    }

    /// Also returns whether it timed out.
    #[track_caller]
    fn wait_for<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        span: Option<Duration>,
    ) -> (MutexGuard<'a, T>, bool) {
        let (mutex, line) = (guard.mutex, Line::caller());
        let Some(operation) = self.operation() else {
            let real = guard.into_real().expect("a guard stays in the scenario that made it");
            let (real, timed_out) = match span {
                None => (self.real.wait(real).unwrap_or_else(PoisonError::into_inner), false),
                Some(span) => {
                    let result = self.real.wait_timeout(real, span);
                    let (real, result) = result.unwrap_or_else(PoisonError::into_inner);
                    (real, result.timed_out())
                }
            };
            return (MutexGuard::from_real(mutex, real, line), timed_out);
        };
        let Operation { execution, state, .. } = &operation;
        drop(guard);
        // To wake later is to wake now and be slow to lock, which the search tries anyway.
        if execution.is_spurious(state, 1) {
            operation.tell("wakes spuriously from");
            return (mutex.lock_at(line), false);
        }
        let me = execution.me();
        state.waiting.borrow_mut().push(me);
        let is_notified = || !state.waiting.borrow().contains(&me);
        let timed_out = !operation.block("waits on", execution.clock.deadline(span), &is_notified);
        if timed_out {
            state.waiting.borrow_mut().retain(|&it| it != me);
            operation.tell("times out on");
        }
        (mutex.lock_at(line), timed_out)
    }

    /// Wakes any one waiter.
    #[track_caller]
    pub fn notify_one(&self) {
        match self.operation() {
            Some(operation) => notify(&operation, false),
            None => self.real.notify_one(),
        }
    }

    /// Wakes every waiter.
    #[track_caller]
    pub fn notify_all(&self) {
        match self.operation() {
            Some(operation) => notify(&operation, true),
            None => self.real.notify_all(),
        }
    }
}

fn notify(operation: &Operation, wakes_all: bool) {
    let count = operation.state.waiting.borrow().len();
    if count == 0 {
        operation.execution.note_change();
        return operation.tell_with("notifies", None, "nobody is waiting");
    }
    operation.tell("notifies");
    let first = if wakes_all { 0 } else { operation.execution.choose(Choice::Spurious, count) };
    let woken = if wakes_all { 0..count } else { first..first + 1 };
    operation
        .state
        .waiting
        .borrow_mut()
        .drain(woken)
        .for_each(|it| operation.execution.let_go_on(it));
    operation.announce_change();
}

impl fmt::Debug for Condvar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Condvar").finish_non_exhaustive()
    }
}
