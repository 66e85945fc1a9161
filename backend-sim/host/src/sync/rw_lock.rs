//! A lock for many readers or one writer.

use std::cell::UnsafeCell;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::NonNull;
use std::sync::{LockResult, TryLockError, TryLockResult};

use super::Operation;
use super::lock_state::{LockState, attempt_fails};
use crate::scenario::{Access, Line};
use crate::shared::Object;

/// As [`std::sync::RwLock`]. As on Linux, new readers wait behind a writer that is waiting.
#[derive(Default)]
pub struct RwLock<T: ?Sized> {
    raw: RawLock,
    data: UnsafeCell<T>,
}

#[derive(Default)]
struct RawLock {
    real: std::sync::RwLock<()>,
    /// Writers release into its object.
    state: LockState,
    /// Readers release into this, which only writers acquire.
    readers: Object,
}

// SAFETY: readers share the data, and a writer has it alone.
unsafe impl<T: ?Sized + Send + Sync> Sync for RwLock<T> {}
impl<T: ?Sized> UnwindSafe for RwLock<T> {}
impl<T: ?Sized> RefUnwindSafe for RwLock<T> {}

/// As [`std::sync::RwLockReadGuard`].
#[must_use = "if unused the RwLock will immediately unlock"]
#[clippy::has_significant_drop]
pub struct RwLockReadGuard<'a, T: ?Sized + 'a> {
    raw: &'a RawLock,
    /// A pointer, so that the guard is covariant as std's is.
    data: NonNull<T>,
    /// `None` in a scenario.
    real: Option<std::sync::RwLockReadGuard<'a, ()>>,
    ticket: u64,
}

/// As [`std::sync::RwLockWriteGuard`].
#[must_use = "if unused the RwLock will immediately unlock"]
#[clippy::has_significant_drop]
pub struct RwLockWriteGuard<'a, T: ?Sized + 'a> {
    lock: &'a RwLock<T>,
    /// `None` in a scenario.
    real: Option<std::sync::RwLockWriteGuard<'a, ()>>,
    ticket: u64,
    was_panicking: bool,
}

// SAFETY: a shared guard gives only `&T`.
unsafe impl<T: ?Sized + Sync> Sync for RwLockReadGuard<'_, T> {}
// SAFETY: a shared guard gives only `&T`.
unsafe impl<T: ?Sized + Sync> Sync for RwLockWriteGuard<'_, T> {}

impl RawLock {
    #[inline]
    #[track_caller]
    fn operation(&self) -> Option<Operation> {
        Operation::on(&self.state.object, "read-write lock", Line::caller())
    }

    /// Takes the lock in a scenario, unless it is not free and the caller may not wait.
    fn enter(&self, operation: &Operation, writes: bool, may_wait: bool) -> bool {
        let (state, me) = (&operation.state, operation.execution.me());
        let is_free = || match state.holders.get() {
            (holders, _) if writes => holders == 0,
            (_, is_written) => !is_written && state.waiting.borrow().is_empty(),
        };
        let (access, waits, locks) = match writes {
            true => (Access::Write, "waits to write-lock", "write-locks"),
            false => (Access::Read, "waits to read-lock", "read-locks"),
        };
        operation.switch_point(access);
        let unlocks = &[&self.state.object, &self.readers][..=usize::from(writes)];
        if !may_wait && attempt_fails(operation, is_free() && !self.state.is_abandoned(), unlocks) {
            return false;
        }
        state.waiting.borrow_mut().extend(writes.then_some(me));
        while !is_free() {
            operation.block(waits, None, &is_free);
            operation.switch_point(access);
        }
        state.waiting.borrow_mut().retain(|&it| it != me);
        self.state.enter(operation, writes, || self.real.write());
        operation.tell(locks);
        true
    }

    #[inline]
    fn acquire_all(&self) {
        self.state.object.acquire();
        self.readers.acquire();
    }
}

impl<T> RwLock<T> {
    /// An unlocked lock.
    pub const fn new(value: T) -> Self {
        let raw = RawLock {
            real: std::sync::RwLock::new(()),
            state: LockState::new(),
            readers: Object::new(),
        };
        Self { raw, data: UnsafeCell::new(value) }
    }

    /// The data.
    pub fn into_inner(self) -> LockResult<T> {
        self.raw.acquire_all();
        self.raw.state.result(self.data.into_inner())
    }
}

impl<T: ?Sized> RwLock<T> {
    /// Blocks until the caller may read.
    #[inline]
    #[track_caller]
    pub fn read(&self) -> LockResult<RwLockReadGuard<'_, T>> {
        let raw = &self.raw;
        let Some(operation) = raw.operation() else {
            return self.read_guard(Some(raw.state.take(|| raw.real.read())));
        };
        raw.enter(&operation, false, true);
        self.read_guard(None)
    }

    /// Takes the lock to read, if that needs no wait.
    #[track_caller]
    pub fn try_read(&self) -> TryLockResult<RwLockReadGuard<'_, T>> {
        let real = match self.raw.operation() {
            Some(operation) => self.raw.enter(&operation, false, false).then_some(None),
            None => self.raw.state.try_take(self.raw.real.try_read()).map(Some),
        };
        Ok(self.read_guard(real.ok_or(TryLockError::WouldBlock)?)?)
    }

    /// Blocks until the caller may write.
    #[inline]
    #[track_caller]
    pub fn write(&self) -> LockResult<RwLockWriteGuard<'_, T>> {
        let raw = &self.raw;
        let Some(operation) = raw.operation() else {
            return self.write_guard(Some(raw.state.take(|| raw.real.write())));
        };
        raw.enter(&operation, true, true);
        self.write_guard(None)
    }

    /// Takes the lock to write, if that needs no wait.
    #[track_caller]
    pub fn try_write(&self) -> TryLockResult<RwLockWriteGuard<'_, T>> {
        let real = match self.raw.operation() {
            Some(operation) => self.raw.enter(&operation, true, false).then_some(None),
            None => self.raw.state.try_take(self.raw.real.try_write()).map(Some),
        };
        Ok(self.write_guard(real.ok_or(TryLockError::WouldBlock)?)?)
    }

    #[inline]
    fn read_guard<'a>(
        &'a self,
        real: Option<std::sync::RwLockReadGuard<'a, ()>>,
    ) -> LockResult<RwLockReadGuard<'a, T>> {
        self.raw.state.object.acquire();
        let data = NonNull::new(self.data.get()).expect("a field's address is not null");
        let ticket = self.raw.state.ticket(real.is_some());
        self.raw.state.result(RwLockReadGuard { raw: &self.raw, data, real, ticket })
    }

    #[inline]
    fn write_guard<'a>(
        &'a self,
        real: Option<std::sync::RwLockWriteGuard<'a, ()>>,
    ) -> LockResult<RwLockWriteGuard<'a, T>> {
        self.raw.acquire_all();
        let was_panicking = std::thread::panicking();
        let ticket = self.raw.state.ticket(real.is_some());
        self.raw.state.result(RwLockWriteGuard { lock: self, real, ticket, was_panicking })
    }

    /// Whether a thread has panicked while it had the lock to write.
    #[track_caller]
    pub fn is_poisoned(&self) -> bool {
        self.raw.operation().inspect(|it| it.switch_point(Access::Read));
        self.raw.state.is_poisoned()
    }

    /// Forgets that a thread has panicked.
    #[track_caller]
    pub fn clear_poison(&self) {
        self.raw.operation().inspect(|it| it.switch_point(Access::Write));
        self.raw.state.clear_poison();
    }

    /// The data, with no need to lock.
    pub fn get_mut(&mut self) -> LockResult<&mut T> {
        self.raw.acquire_all();
        self.raw.state.result(self.data.get_mut())
    }
}

impl<T> From<T> for RwLock<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for RwLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("RwLock");
        match self.try_read() {
            Ok(guard) => fields.field("data", &&*guard),
            Err(TryLockError::Poisoned(error)) => fields.field("data", &&**error.get_ref()),
            Err(TryLockError::WouldBlock) => fields.field("data", &format_args!("<locked>")),
        };
        fields.field("poisoned", &self.raw.state.is_poisoned()).finish_non_exhaustive()
    }
}

impl<T: ?Sized> Deref for RwLockReadGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.raw.state.lend(self.ticket);
        // SAFETY: the guard borrows the lock, and keeps writers out.
        unsafe { self.data.as_ref() }
    }
}

impl<T: ?Sized> Deref for RwLockWriteGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.lock.raw.state.lend(self.ticket);
        // SAFETY: the guard has the lock alone.
        unsafe { &*self.lock.data.get() }
    }
}

impl<T: ?Sized> DerefMut for RwLockWriteGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        self.lock.raw.state.lend_mut(self.ticket, &self.lock.data);
        // SAFETY: the guard has the lock alone, and is borrowed exclusively.
        unsafe { &mut *self.lock.data.get() }
    }
}

impl<T: ?Sized> Drop for RwLockReadGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.raw.readers.release();
        if self.real.is_none() {
            self.raw.state.leave(self.ticket, "unlocks");
        }
    }
}

impl<T: ?Sized> Drop for RwLockWriteGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        let state = &self.lock.raw.state;
        state.poison_on_panic(self.was_panicking);
        state.object.release();
        if self.real.is_none() {
            state.leave(self.ticket, "unlocks");
        }
    }
}

macro_rules! format_as_data {
    ($($guard:ident: $format:ident),*) => {$(
        impl<T: ?Sized + fmt::$format> fmt::$format for $guard<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                (**self).fmt(f)
            }
        }
    )*};
}

format_as_data!(RwLockReadGuard: Debug, RwLockReadGuard: Display);
format_as_data!(RwLockWriteGuard: Debug, RwLockWriteGuard: Display);
