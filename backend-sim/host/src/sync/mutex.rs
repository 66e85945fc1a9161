//! A mutex.

use std::cell::UnsafeCell;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{LockResult, TryLockError, TryLockResult};

use super::Operation;
use super::lock_state::{LockState, attempt_fails};
use crate::scenario::{Access, Line};

/// As [`std::sync::Mutex`].
#[derive(Default)]
pub struct Mutex<T: ?Sized> {
    real: std::sync::Mutex<()>,
    pub(super) state: LockState,
    data: UnsafeCell<T>,
}

// SAFETY: one thread at a time reaches the data, so it is only ever sent.
unsafe impl<T: ?Sized + Send> Sync for Mutex<T> {}
impl<T: ?Sized> UnwindSafe for Mutex<T> {}
impl<T: ?Sized> RefUnwindSafe for Mutex<T> {}

/// As [`std::sync::MutexGuard`].
#[must_use = "if unused the Mutex will immediately unlock"]
#[clippy::has_significant_drop]
pub struct MutexGuard<'a, T: ?Sized + 'a> {
    pub(super) mutex: &'a Mutex<T>,
    /// `None` in a scenario.
    pub(super) real: Option<std::sync::MutexGuard<'a, ()>>,
    ticket: u64,
    was_panicking: bool,
}

// SAFETY: a shared guard gives only `&T`.
unsafe impl<T: ?Sized + Sync> Sync for MutexGuard<'_, T> {}

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub const fn new(value: T) -> Self {
        Self {
            real: std::sync::Mutex::new(()),
            state: LockState::new(),
            data: UnsafeCell::new(value),
        }
    }

    /// The data.
    pub fn into_inner(self) -> LockResult<T> {
        // Whoever owns it comes after every unlock, if only through an `Arc`, which is not seen.
        self.state.object.acquire();
        self.state.result(self.data.into_inner())
    }
}

impl<T: ?Sized> Mutex<T> {
    /// Blocks until the caller has the lock.
    #[inline]
    #[track_caller]
    pub fn lock(&self) -> LockResult<MutexGuard<'_, T>> {
        self.state.result(self.lock_at(Line::caller()))
    }

    #[inline]
    pub(super) fn lock_at(&self, line: Line) -> MutexGuard<'_, T> {
        let Some(operation) = Operation::on(&self.state.object, "mutex", line) else {
            return self.guard(Some(self.state.take(|| self.real.lock())));
        };
        wait_for_turn(&operation, "waits to lock");
        self.enter(&operation)
    }

    /// Takes the lock if it is free.
    #[track_caller]
    pub fn try_lock(&self) -> TryLockResult<MutexGuard<'_, T>> {
        let guard = match Operation::on(&self.state.object, "mutex", Line::caller()) {
            None => self.state.try_take(self.real.try_lock()).map(|real| self.guard(Some(real))),
            Some(operation) => {
                operation.switch_point(Access::Write);
                let is_free = operation.state.holders.get().0 == 0 && !self.state.is_abandoned();
                if attempt_fails(&operation, is_free, &[&self.state.object]) {
                    return Err(TryLockError::WouldBlock);
                }
                Some(self.enter(&operation))
            }
        };
        Ok(self.state.result(guard.ok_or(TryLockError::WouldBlock)?)?)
    }

    fn enter(&self, operation: &Operation) -> MutexGuard<'_, T> {
        self.state.enter(operation, true, || self.real.lock());
        operation.tell("locks");
        self.guard(None)
    }

    #[inline]
    fn guard<'a>(&'a self, real: Option<std::sync::MutexGuard<'a, ()>>) -> MutexGuard<'a, T> {
        self.state.object.acquire();
        let ticket = self.state.ticket(real.is_some());
        MutexGuard { mutex: self, real, ticket, was_panicking: std::thread::panicking() }
    }

    /// Whether a thread has panicked while it had the lock.
    #[track_caller]
    pub fn is_poisoned(&self) -> bool {
        self.let_others_run(Line::caller());
        self.state.is_poisoned()
    }

    /// Forgets that a thread has panicked.
    #[track_caller]
    pub fn clear_poison(&self) {
        self.let_others_run(Line::caller());
        self.state.clear_poison();
    }

    fn let_others_run(&self, line: Line) {
        Operation::on(&self.state.object, "mutex", line)
            .inspect(|it| it.switch_point(Access::Write));
    }

    /// The data, with no need to lock.
    pub fn get_mut(&mut self) -> LockResult<&mut T> {
        self.state.object.acquire();
        self.state.result(self.data.get_mut())
    }
}

/// Returns when no thread of the scenario holds the lock. An attempt that must block has no
/// effect, so only one that may succeed has a place in the schedule.
pub(super) fn wait_for_turn(operation: &Operation, verb: &'static str) {
    let is_free = || operation.state.holders.get().0 == 0;
    loop {
        operation.block(verb, None, &is_free);
        operation.switch_point(Access::Write);
        if is_free() {
            return;
        }
    }
}

impl<T> From<T> for Mutex<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Mutex");
        match self.try_lock() {
            Ok(guard) => fields.field("data", &&*guard),
            Err(TryLockError::Poisoned(error)) => fields.field("data", &&**error.get_ref()),
            Err(TryLockError::WouldBlock) => fields.field("data", &"<locked>"),
        };
        fields.field("poisoned", &self.state.is_poisoned()).finish_non_exhaustive()
    }
}

impl<'a, T: ?Sized> MutexGuard<'a, T> {
    /// Gives up the lock, but for std's own, which a condition variable needs.
    pub(super) fn into_real(mut self) -> Option<std::sync::MutexGuard<'a, ()>> {
        let real = self.real.take()?;
        self.mutex.state.object.release();
        std::mem::forget(self);
        Some(real)
    }

    /// Undoes [`MutexGuard::into_real`].
    pub(super) fn from_real(
        mutex: &'a Mutex<T>,
        real: std::sync::MutexGuard<'a, ()>,
        line: Line,
    ) -> Self {
        if mutex.state.is_held_by_scenario() {
            drop(real);
            return mutex.lock_at(line);
        }
        mutex.guard(Some(real))
    }
}

impl<T: ?Sized> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.mutex.state.lend(self.ticket);
        // SAFETY: the guard has the lock.
        unsafe { &*self.mutex.data.get() }
    }
}

impl<T: ?Sized> DerefMut for MutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.mutex.state.lend_mut(self.ticket, &self.mutex.data);
        // SAFETY: the guard has the lock, and is borrowed exclusively.
        unsafe { &mut *self.mutex.data.get() }
    }
}

impl<T: ?Sized> Drop for MutexGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        let state = &self.mutex.state;
        state.poison_on_panic(self.was_panicking);
        state.object.release();
        if self.real.is_none() {
            state.leave(self.ticket, "unlocks");
        }
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for MutexGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl<T: ?Sized + fmt::Display> fmt::Display for MutexGuard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
