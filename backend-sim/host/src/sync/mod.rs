//! Stand-ins for [`std::sync`]'s types. They act as std's do, and also keep the ordering that they
//! give. In a scenario the checker schedules their operations.
//!
//! The size of a search is exponential in the operations that conflict, so an operation whose
//! outcome no schedule can change, such as an unlock, lets no other thread run.

pub mod atomic;
mod barrier;
mod channel;
mod condvar;
mod lock_state;
mod monitor;
pub mod mpsc;
mod mutex;
mod once;
mod once_lock;
mod operation;
mod rw_lock;

pub use std::sync::{Arc, LockResult, PoisonError, TryLockError, TryLockResult, Weak};

pub use barrier::{Barrier, BarrierWaitResult};
pub use condvar::{Condvar, WaitTimeoutResult};
pub(crate) use monitor::Monitor;
pub use mutex::{Mutex, MutexGuard};
pub use once::{Once, OnceState};
pub use once_lock::{LazyLock, OnceLock};
pub(crate) use operation::Operation;
pub use rw_lock::{RwLock, RwLockReadGuard, RwLockWriteGuard};
