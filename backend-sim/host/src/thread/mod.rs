//! Stand-ins for [`std::thread`]'s functions. In a scenario they start and block the checker's
//! threads. Outside one they use the OS's, whose ordering is then kept too.

mod handle;
mod scope;
mod spawn;

use std::io;
use std::num::NonZero;
pub use std::thread::{Result, panicking};
use std::time::Duration;

pub use handle::{Thread, ThreadId, current, park, park_timeout};
pub use scope::{Scope, ScopedJoinHandle, scope};
pub use spawn::{Builder, JoinHandle, spawn};

use crate::scenario::{Execution, Line};

/// As [`std::thread::sleep`]. In a scenario it takes no real time, and other threads may or may
/// not run meanwhile.
#[track_caller]
pub fn sleep(dur: Duration) {
    let Some(execution) = Execution::current() else { return std::thread::sleep(dur) };
    execution.sleep(dur, Line::caller());
}

/// As [`std::thread::yield_now`].
#[track_caller]
pub fn yield_now() {
    match Execution::current() {
        Some(execution) => execution.yield_now(Line::caller()),
        None => std::thread::yield_now(),
    }
}

/// As [`std::thread::available_parallelism`]. In a scenario it is 2, so that a search is the same
/// on every machine, and a pool of that size fits in it.
pub fn available_parallelism() -> io::Result<NonZero<usize>> {
    match Execution::current() {
        Some(_) => Ok(const { NonZero::new(2).unwrap() }),
        None => std::thread::available_parallelism(),
    }
}
