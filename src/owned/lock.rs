//! The owned API's mutex. Under a model checker, taking it lets other threads run.

use crate::sync::PoisonError;
pub(super) use crate::sync::{Mutex, MutexGuard};

/// No state here is left half-changed by a panic, so poisoning means nothing.
#[track_caller]
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// As [`lock`], for a mutex that no other thread can reach.
pub(super) fn unshared<T>(mutex: &mut Mutex<T>) -> &mut T {
    mutex.get_mut().unwrap_or_else(PoisonError::into_inner)
}
