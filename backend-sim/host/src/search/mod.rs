//! Running a scenario many times, as loom or shuttle schedules it.

#[cfg(feature = "loom")]
mod exhaustive;
#[cfg(feature = "loom")]
mod loom_engine;
#[cfg(feature = "loom")]
mod loom_text;
mod runner;
#[cfg(feature = "shuttle")]
mod seeded;

#[cfg(feature = "loom")]
pub use exhaustive::Exhaustive;
pub use runner::{Outcome, Scenario, fail};
#[cfg(feature = "shuttle")]
pub use seeded::{Seeded, Strategy};

pub use crate::scenario::{Cause, Failed, Hold, LiveThread, Step, Wait};
