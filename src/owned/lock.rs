//! The owned API's mutex, and where a model checker lets other threads run.

use crate::sync::PoisonError;
pub(super) use crate::sync::{Mutex, MutexGuard};

/// Held for a public call, which a user's search then takes as one step.
#[cfg(feature = "checked-sync")]
#[inline]
pub(super) fn one_step() -> impl Sized {
    doorbell_host::WholeCall::begin()
}

#[cfg(not(feature = "checked-sync"))]
#[inline]
pub(super) fn one_step() -> impl Sized {}

/// No state here is left half-changed by a panic, so poisoning means nothing.
#[track_caller]
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// As [`lock`], for a mutex that no other thread can reach.
pub(super) fn unshared<T>(mutex: &mut Mutex<T>) -> &mut T {
    mutex.get_mut().unwrap_or_else(PoisonError::into_inner)
}
