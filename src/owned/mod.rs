//! The owned API: launches that order themselves and keep alive what they use.
//!
//! Each buffer remembers the events of the work that last used it, and each event holds what its
//! work needs until that work is seen to be complete. Nothing rests on a destructor running, so
//! `mem::forget` can only leak.
//!
//! The mutexes here are never held across a signal or ring operation. A model checker switches
//! threads at those, and would deadlock on a lock that it cannot see.

mod argument;
mod buffer;
mod device;
mod event;
mod in_flight;
mod module;
mod queue;

use crate::sync::{Mutex, MutexGuard, PoisonError};

pub use argument::{Argument, Arguments};
pub use buffer::Buffer;
pub use device::Device;
pub use event::{Event, Pending};
pub use module::{Kernel, Module};
pub use queue::Queue;

/// No state here is left half-changed by a panic, so poisoning means nothing.
#[track_caller]
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
