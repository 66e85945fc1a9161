//! What Rust programs hold. It adds no behaviour of its own to the layers below.

pub mod backend;
mod builder;
pub mod explain;
mod host;
#[cfg(any(feature = "loom", feature = "shuttle"))]
pub mod model;
mod sim;
#[cfg(feature = "proptest")]
pub mod strategy;
mod sweep;

pub use builder::{Builder, start_machine};
#[cfg(feature = "loom")]
pub use host::Loom;
#[cfg(feature = "shuttle")]
pub use host::Shuttle;
pub use host::{Host, JoinHandle, Threads};
pub use sim::Sim;
pub use sweep::{Sweep, SweepFailure};
