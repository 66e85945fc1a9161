//! Running a scenario many times, as loom or a seed schedules it.
//!
//! An execution runs on real threads (`baton`). A scenario that uses loom's or shuttle's own types
//! needs that checker's coroutines, so at its first such use the search starts again on those.

#[cfg(any(feature = "loom", feature = "shuttle"))]
mod aborts;
mod baton;
#[cfg(any(feature = "loom", feature = "shuttle"))]
mod executor;
#[cfg(feature = "loom")]
mod exhaustive;
#[cfg(any(feature = "loom", feature = "shuttle"))]
mod jobs;
#[cfg(feature = "loom")]
mod loom_engine;
#[cfg(feature = "loom")]
mod loom_text;
#[cfg(feature = "loom")]
mod path;
mod random;
#[cfg(any(feature = "loom", feature = "shuttle"))]
mod runner;
#[cfg(feature = "shuttle")]
mod seeded;
mod thread_state;
#[cfg(feature = "loom")]
mod walk;
mod watchdog;

#[cfg(any(feature = "loom", feature = "shuttle"))]
pub use executor::Courier;
#[cfg(feature = "loom")]
pub use exhaustive::Exhaustive;
#[cfg(any(feature = "loom", feature = "shuttle"))]
pub use jobs::usual_jobs;
pub use random::Strategy;
#[cfg(any(feature = "loom", feature = "shuttle"))]
pub use runner::{Outcome, Scenario, Unseen, after_thread_locals, fail, job};
#[cfg(feature = "shuttle")]
pub use seeded::Seeded;

pub use crate::scenario::{Cause, Failed, Hold, LiveThread, Side, Step, Wait};
use crate::scenario::{Record, Rules};

/// Makes the caller the first thread of an execution that lasts as long as the process.
pub(crate) fn begin_process(
    seed: u64,
    rules: Rules,
    record: &std::sync::Arc<Record>,
) -> watchdog::Watchdog {
    let picker = random::State::new(seed, Strategy::Mixed, None);
    watchdog::Watchdog::new(baton::run_process(picker, rules, record, watchdog::admit))
}
