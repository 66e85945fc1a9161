//! A simulated AMD GPU for [`doorbell`], which checks launch logic as it runs it.
//!
//! [`Sim`] is a [`doorbell::Runtime`]. A mistake that would hang or corrupt real hardware becomes
//! a [`Finding`], which fails the test. The `model` module (features `loom` and `shuttle`) runs a
//! scenario under many schedules, and [`Sweep`] under each fault.
//!
//! ```
//! use doorbell::{Device, Grid};
//!
//! let sim = doorbell_sim::Sim::new();
//! sim.stand_in("stray", |call| {
//!     let x = call.argument()?;
//!     call.store(x, 4, 0_u32)
//! });
//! let gpu = Device::first(&sim)?;
//! let (stray, x) = (gpu.load(&[])?.kernel("stray")?, gpu.buffer::<u32>(4)?);
//! // SAFETY: none; on the simulator that is a finding, not undefined behaviour.
//! let pending = unsafe { gpu.queue(64)?.dispatch(&stray, Grid::linear(1), (x,))? };
//!
//! assert_eq!(pending.wait().unwrap_err().kind(), doorbell::ErrorKind::MemoryFault);
//! assert_eq!(sim.take_findings()[0].hazard, doorbell_sim::Hazard::KernelOutOfBounds);
//! # Ok::<(), doorbell::Error>(())
//! ```
//!
//! This crate owns all simulated behaviour, and knows nothing of the C ABI. A packet's way reads
//! in one direction: `backend` takes the call, `machine` holds the state, `engine` is the device,
//! and both emit events to `observe`, which feeds `check`. `host` is what they all block on.

pub mod backend;
mod builder;
mod check;
mod engine;
mod fault;
mod finding;
mod hazard;
mod host;
#[doc(hidden)]
pub mod hsail;
#[doc(hidden)]
pub mod machine;
#[cfg(any(feature = "loom", feature = "shuttle"))]
pub mod model;
mod observe;
mod profile;
pub mod report;
mod settings;
mod sim;
mod stand_in;
#[cfg(feature = "proptest")]
pub mod strategy;
mod suppress;
mod sweep;

pub use builder::{Builder, Checks};
pub use fault::{Fault, FaultPoint};
#[doc(hidden)]
pub use finding::printable;
pub use finding::{Finding, Frame, Label, Severity};
pub use hazard::Hazard;
#[cfg(feature = "loom")]
pub use host::Loom;
#[cfg(feature = "shuttle")]
pub use host::Shuttle;
pub use host::{Host, JoinHandle, Threads};
pub use observe::{Dispatched, Step};
pub use profile::{Chip, Profile};
pub use sim::{Resource, ResourceKind, Sim};
pub use stand_in::Invocation;
pub use suppress::Suppressions;
pub use sweep::{Sweep, SweepFailure};
