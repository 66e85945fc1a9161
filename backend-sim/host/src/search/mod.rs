//! Running a scenario many times, as loom or a seed schedules it.
//!
//! An execution runs on real threads (`baton`). A scenario that uses loom's or shuttle's own types
//! needs that checker's coroutines, so at its first such use the search starts again on those.

mod aborts;
mod baton;
mod executor;
#[cfg(feature = "loom")]
mod exhaustive;
#[cfg(feature = "loom")]
mod loom_engine;
#[cfg(feature = "loom")]
mod loom_text;
#[cfg(feature = "loom")]
mod path;
mod runner;
#[cfg(feature = "shuttle")]
mod seeded;
#[cfg(feature = "loom")]
mod walk;

pub use executor::Courier;
#[cfg(feature = "loom")]
pub use exhaustive::Exhaustive;
pub use runner::{Outcome, Scenario, Unseen, after_thread_locals, fail};
#[cfg(feature = "shuttle")]
pub use seeded::{Seeded, Strategy};

pub use crate::scenario::{Cause, Failed, Hold, LiveThread, Side, Step, Wait};
