//! What the locks have in common: poisoning, and how a scenario holds one.
//!
//! A thread on the OS holds a lock of std's. A scenario cannot, since a failed execution never
//! drops its guards, and a static lock would stay taken for the rest of the process. So a scenario
//! takes std's lock only to leave its id there.
//!
//! An execution may end with the lock still held, by failing or by leaking a guard. If no guard of
//! its has been dereferenced, the lock is free again. Otherwise a reference to the data may have
//! escaped, so the lock is *abandoned*: nobody gets it again.

use std::cell::UnsafeCell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{LockResult, PoisonError, TryLockError, TryLockResult};
use std::thread::panicking;
use std::time::Duration;

use super::Operation;
use crate::scenario::{Execution, Hold};
use crate::shared::Object;

/// Beside an execution's id: one of its guards has been dereferenced.
const LENT: u64 = 1 << 63;

const ABANDONED: &str = "an execution of a model checker ended while it held this lock, by failing or \
    by leaking a guard. Its data may still be borrowed, so it stays locked. Look at the first \
    failure in this process, or make the lock inside the scenario";

#[derive(PartialEq)]
enum Holder {
    None,
    Scenario,
    Abandoned,
}

#[derive(Debug, Default)]
pub(super) struct LockState {
    pub(super) object: Object,
    /// The execution whose threads hold the lock, or 0. It is set under std's lock, and [`LENT`]
    /// is added later.
    execution: AtomicU64,
    is_poisoned: AtomicBool,
}

impl LockState {
    pub(super) const fn new() -> Self {
        Self {
            object: Object::new(),
            execution: AtomicU64::new(0),
            is_poisoned: AtomicBool::new(false),
        }
    }

    /// Ask only while holding std's lock.
    #[inline]
    pub(super) fn is_held_by_scenario(&self) -> bool {
        self.holder() != Holder::None
    }

    #[inline]
    fn holder(&self) -> Holder {
        loop {
            let held = self.execution.load(Acquire);
            if held == 0 {
                return Holder::None;
            } else if Execution::is_running(held & !LENT) {
                return Holder::Scenario;
            } else if held & LENT == 0 {
                _ = self.execution.compare_exchange(held, 0, AcqRel, Acquire);
            } else if self.execution.load(Acquire) == held {
                // It did not unlock just before it ended.
                return Holder::Abandoned;
            }
        }
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.holder() == Holder::Abandoned
    }

    /// What a new guard must keep: its execution's id, or 0 if it `is_real` and holds std's lock.
    #[inline]
    pub(super) fn ticket(&self, is_real: bool) -> u64 {
        if is_real { 0 } else { self.execution.load(Relaxed) & !LENT }
    }

    /// A guard must call this before it makes a reference to the data.
    #[inline]
    pub(super) fn lend(&self, ticket: u64) {
        if ticket != 0 {
            let found = self.execution.compare_exchange(ticket, ticket | LENT, AcqRel, Acquire);
            let is_held = found.is_ok() || found == Err(ticket | LENT);
            assert!(is_held, "this guard has outlived the execution that locked it");
        }
    }

    /// The same, for a reference through which `data` may change.
    #[inline]
    pub(super) fn lend_mut<T: ?Sized>(&self, ticket: u64, data: &UnsafeCell<T>) {
        self.lend(ticket);
        if size_of_val(data) > 0 {
            self.object.note_change_by(ticket);
        }
    }

    /// Takes std's lock, at a time when no scenario holds this one.
    #[inline]
    pub(super) fn take<G>(&self, lock: impl Fn() -> LockResult<G>) -> G {
        loop {
            let guard = lock().unwrap_or_else(PoisonError::into_inner);
            match self.holder() {
                Holder::None => return guard,
                Holder::Scenario => drop(guard),
                Holder::Abandoned => panic!("{ABANDONED}"),
            }
            std::thread::sleep(Duration::from_micros(50));
        }
    }

    /// As [`LockState::take`], with the result of a `try_lock`.
    #[inline]
    pub(super) fn try_take<G>(&self, tried: TryLockResult<G>) -> Option<G> {
        let guard = match tried {
            Ok(guard) => guard,
            Err(TryLockError::Poisoned(error)) => error.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        (!self.is_held_by_scenario()).then_some(guard)
    }

    /// Adds the caller to the scenario's holders. `lock` must take std's lock exclusively.
    pub(super) fn enter<G>(
        &self,
        operation: &Operation,
        writes: bool,
        lock: impl Fn() -> LockResult<G>,
    ) {
        let Operation { execution, state, subject, line } = operation;
        let (holders, _) = state.holders.get();
        if holders == 0 {
            let _guard = self.take(lock);
            self.execution.store(execution.id, Relaxed);
        }
        state.holders.set((holders + 1, writes));
        execution.story.hold(Hold {
            thread: execution.thread_number(),
            subject: *subject,
            line: *line,
        });
        execution.note_lock();
    }

    /// Undoes [`LockState::enter`].
    pub(super) fn leave(&self, ticket: u64, verb: &'static str) {
        // A guard that was kept from an earlier execution holds nothing in this one.
        let Some(execution) = Execution::current().filter(|it| it.id == ticket) else { return };
        let state = self.object.state_in(&execution);
        let holders = state.holders.get().0 - 1;
        state.holders.set((holders, false));
        if holders == 0 {
            self.execution.store(0, Release);
        }
        // A destructor has no line of its own, so this tells the one that locked.
        let (thread, subject) = (execution.thread_number(), state.subject.get());
        if let Some(line) = subject.and_then(|subject| execution.story.let_go(thread, subject)) {
            execution.tell(verb, subject, (None, ""), line);
        }
        execution.note_unlock(&state);
    }

    #[inline]
    pub(super) fn is_poisoned(&self) -> bool {
        self.is_poisoned.load(Relaxed)
    }

    pub(super) fn clear_poison(&self) {
        self.is_poisoned.store(false, Relaxed);
    }

    /// For a guard that is being dropped, and that was made when the thread `was_panicking` or not.
    #[inline]
    pub(super) fn poison_on_panic(&self, was_panicking: bool) {
        if !was_panicking && panicking() {
            self.is_poisoned.store(true, Relaxed);
        }
    }

    #[inline]
    pub(super) fn result<T>(&self, value: T) -> LockResult<T> {
        if self.is_poisoned() { Err(PoisonError::new(value)) } else { Ok(value) }
    }
}

/// Whether a `try_lock` fails, for a lock that `is_free` or not.
///
/// Threads do not switch before an unlock, so no schedule puts the attempt there. But it may come
/// before any unlock that is not ordered before it, and these were released into `unlocks`.
pub(super) fn attempt_fails(operation: &Operation, is_free: bool, unlocks: &[&Object]) -> bool {
    let Operation { execution, state, .. } = operation;
    let is_too_soon = || {
        unlocks.iter().any(|it| !execution.is_after_releases(&it.state_in(execution)))
            && execution.is_spurious(state, 2)
    };
    if !is_free {
        execution.note_refusal(state);
    } else if !is_too_soon() {
        return false;
    }
    operation.tell("fails to lock");
    operation.pace_poll();
    true
}
