//! Running something once.

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{self, Acquire, Release};

use super::lock_state::LockState;
use super::mutex::wait_for_turn;
use super::{Monitor, Operation};
use crate::scenario::{Awaited, Caller, Goal, Line, Request, Subject};
use crate::shared::Object;

const KIND: &str = "initialiser";

/// As [`std::sync::Once`].
pub struct Once {
    is_complete: AtomicBool,
    /// Carries the ordering of `is_complete`.
    completion: Object,
    /// Held while the closure runs. Only a run that panics releases into it.
    real: std::sync::Mutex<()>,
    state: LockState,
    waiters: Monitor<()>,
}

/// As [`std::sync::OnceState`].
pub struct OnceState {
    is_poisoned: bool,
}

impl OnceState {
    /// Whether an earlier closure has panicked.
    pub fn is_poisoned(&self) -> bool {
        self.is_poisoned
    }
}

/// A thread's turn to run its closure.
struct Turn<'a> {
    once: &'a Once,
    operation: Option<Operation>,
    _real: Option<std::sync::MutexGuard<'a, ()>>,
}

impl Once {
    /// One that has not run.
    #[must_use]
    #[expect(clippy::new_without_default, reason = "std's has none")]
    pub const fn new() -> Self {
        Self {
            is_complete: AtomicBool::new(false),
            completion: Object::new(),
            real: std::sync::Mutex::new(()),
            state: LockState::new(),
            waiters: Monitor::new(()),
        }
    }

    #[inline]
    fn operation(&self, line: Line) -> Option<Operation> {
        Operation::on(&self.state.object, KIND, line)
    }

    #[inline]
    fn peek(&self) -> u64 {
        self.is_complete.load(Acquire).into()
    }

    /// Orders the caller after the closure, if that has run.
    #[inline]
    fn follow_completion(&self, is_patient: bool) -> bool {
        let goal = Goal::Awaited(Awaited { test: &|it| it != 0, is_for_good: true, is_patient });
        self.completion.load(request(Acquire, None), goal, &|| self.peek()).is_some()
    }

    /// Whether a closure has run to its end.
    #[inline]
    #[track_caller]
    pub fn is_completed(&self) -> bool {
        let operation = self.operation(Line::caller());
        let request = request(Acquire, operation.as_ref().map(|it| it.subject));
        let found = self.completion.load(request, Goal::AnyOfLatch, &|| self.peek());
        let is_completed = found.is_some_and(|it| it.value != 0);
        operation.filter(|_| !is_completed).inspect(|it| it.tell("finds no result of"));
        is_completed
    }

    /// Runs `f`, unless a closure has run. It blocks while another is running.
    #[inline]
    #[track_caller]
    pub fn call_once<F: FnOnce()>(&self, f: F) {
        if let Some(turn) = self.take_turn(Line::caller()) {
            self.refuse_poison();
            f();
            turn.complete();
        }
    }

    /// As [`Once::call_once`], even after a closure has panicked.
    #[inline]
    #[track_caller]
    pub fn call_once_force<F: FnOnce(&OnceState)>(&self, f: F) {
        if let Some(turn) = self.take_turn(Line::caller()) {
            f(&OnceState { is_poisoned: self.state.is_poisoned() });
            turn.complete();
        }
    }

    fn take_turn(&self, line: Line) -> Option<Turn<'_>> {
        self.state.object.require_fresh(KIND, line);
        if self.follow_completion(false) {
            return None;
        }
        let operation = self.operation(line);
        operation.as_ref().inspect(|it| wait_for_turn(it, "waits for"));
        let real = operation.is_none().then(|| self.state.take(|| self.real.lock()));
        if self.follow_completion(false) {
            return None;
        }
        if let Some(operation) = &operation {
            self.state.enter(operation, true, || self.real.lock());
            operation.tell("runs");
        }
        self.state.object.acquire();
        // Another search of the process may have had its turn while this one waited to enter.
        Some(Turn { once: self, operation, _real: real }).filter(|_| !self.follow_completion(false))
    }

    /// Blocks until a closure has run to its end, and panics if one has panicked.
    #[track_caller]
    pub fn wait(&self) {
        if !self.wait_until(Line::caller(), || self.state.is_poisoned()) {
            self.refuse_poison();
        }
    }

    /// Blocks until a closure has run to its end.
    #[track_caller]
    pub fn wait_force(&self) {
        self.wait_until(Line::caller(), || false);
    }

    fn wait_until(&self, line: Line, gives_up: impl Fn() -> bool) -> bool {
        let is_over = |(): &()| self.is_complete.load(Acquire) || gives_up();
        self.waiters.wait((self.operation(line).as_ref(), "waits for"), None, is_over);
        self.follow_completion(true)
    }

    #[track_caller]
    fn refuse_poison(&self) {
        assert!(!self.state.is_poisoned(), "Once instance has previously been poisoned");
    }
}

#[inline]
#[track_caller]
fn request(order: Ordering, subject: Option<Subject>) -> Request {
    Request { order, is_flag: false, caller: Caller { line: Line::caller(), subject } }
}

impl Turn<'_> {
    fn complete(self) {
        let Once { is_complete, completion, state, .. } = self.once;
        self.operation.as_ref().inspect(|it| state.object.note_change_by(it.execution.id));
        let complete = || (is_complete.swap(true, Release).into(), Some(1));
        completion.change((request(Release, None), None), &|| self.once.peek(), complete);
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let Once { is_complete, state, waiters, .. } = self.once;
        if !is_complete.load(Acquire) {
            state.poison_on_panic(false);
            state.object.release();
        }
        if let Some(operation) = &self.operation {
            state.leave(operation.execution.id, "ends");
        }
        drop(waiters.lock());
        waiters.wake(self.operation.as_ref());
    }
}

impl fmt::Debug for Once {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Once").finish_non_exhaustive()
    }
}

impl fmt::Debug for OnceState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OnceState").field("poisoned", &self.is_poisoned).finish()
    }
}
