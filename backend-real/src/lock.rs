//! The backend's mutex.

pub(crate) use std::sync::Mutex;
use std::sync::{MutexGuard, PoisonError};

/// No lock here is held across a user's code, so a poisoned one still guards sound data.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
