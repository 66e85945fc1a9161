//! The backend's mutex, which a model checker can schedule.

pub(crate) use doorbell::sync::Mutex;
use doorbell::sync::{MutexGuard, PoisonError};

/// No lock here is held across a user's code, so a poisoned one still guards sound data.
#[track_caller]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
