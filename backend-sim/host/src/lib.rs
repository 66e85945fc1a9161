//! Threads, shared memory and time for doorbell's simulator: on the operating system, under loom,
//! or under shuttle. This crate knows nothing of HSA.
//!
//! Its Rust interface is internal to doorbell, and may change in any version. Programs reach
//! [`sync`], [`thread`] and [`time`] through the `doorbell` crate.
//!
//! | Layer, lowest first | Owns |
//! |---|---|
//! | `order` | The memory model: what happens before what, and which values a load may return |
//! | `scenario` | One execution under a checker: its threads, blocking, time and choices |
//! | `shared` | Objects, words and waits that act rightly both inside and outside a scenario |
//! | `time`, `sync`, `thread` | Stand-ins for std's modules, which `doorbell` re-exports in tests |
//! | `posix`, `hooks` | What C's locks and instrumented code call in place of those |
//! | `search` | Many executions, as loom or a seed picks them |
//! | `process` | A whole process as one execution |
//!
//! A checker only decides which thread runs next. Ordering, values, blocking and time are kept
//! here, so they mean the same under both.

#![cfg_attr(
    not(any(feature = "loom", feature = "shuttle")),
    allow(dead_code, unreachable_pub, unused_imports)
)]

mod hooks;
mod order;
mod posix;
pub mod process;
mod scenario;
pub mod search;
mod shared;
pub mod sync;
pub mod thread;
pub mod time;

use std::any::Any;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use order::{Moment, Stamp, Unordered, acquires, releases};
pub use scenario::{Choice, Frame, Line, Subject, ThreadNumber};
pub use shared::{
    Call, Callback, Hidden, Holds, Host, Join, OsThreadLock, Peer, Timeline, WaitList, WholeCall,
    Word, as_program, confirm,
};

/// Whether this is a build by `doorbell instrument`.
pub const IS_INSTRUMENTED: bool = cfg!(doorbell_instrumented);

/// Locks, poisoned or not: the state must stay readable to explain a panic.
///
/// A checker cannot see this lock. It must not be held across an operation on a [`Word`] or a
/// wait, since threads switch there.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The message of a caught panic.
pub fn panic_text(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<&str>().copied();
    let text = text.or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    text.unwrap_or("a panic with no message").to_owned()
}
