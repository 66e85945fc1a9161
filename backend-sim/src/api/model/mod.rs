//! Running a scenario under many schedules: all of them with [`Model`] (feature `loom`), or one
//! for each seed with [`Seeds`] (feature `shuttle`).
//!
//! A scenario starts its threads with [`doorbell::thread`] or [`Sim::spawn`](crate::Sim::spawn), and
//! must do the same thing whenever it gets the same schedule. It fails if it panics, returns an
//! error, hangs or leaves an error finding.

mod execution;
#[cfg(feature = "loom")]
mod exhaustive;
mod parcel;
mod report;
#[cfg(feature = "shuttle")]
mod seeded;

#[cfg(feature = "shuttle")]
pub use doorbell_host::search::Strategy;
#[cfg(feature = "loom")]
pub use exhaustive::{Model, check};
pub use report::{Failure, Replay, Search};
#[cfg(feature = "shuttle")]
pub use seeded::Seeds;
