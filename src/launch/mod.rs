//! The launch path of every backend: [`prepare`] a packet, then [`submit`] it.
//!
//! ```
//! use std::sync::atomic::Ordering;
//! use doorbell::aql::BarrierPacket;
//! use doorbell::{Condition, Deadline, Runtime, Signal, discovery, launch};
//!
//! let runtime = doorbell_sim::Sim::new();
//! let ring = runtime.create_ring(discovery::first_gpu(&runtime)?.id, 64)?;
//! let done = runtime.create_signal(1)?;
//! let marker = BarrierPacket::and([], done.handle());
//! // SAFETY: the packet names only `done`, which outlives the wait.
//! unsafe { launch::submit(&ring, &[marker.into()], Deadline::NEVER)? };
//! done.wait(Condition::Equal, 0, Deadline::NEVER, Ordering::Acquire)?;
//! # Ok::<(), doorbell::Error>(())
//! ```

mod grid;
mod hidden;
mod kernarg;
mod limits;
mod prepare;
mod submit;

pub use grid::Grid;
pub use hidden::HiddenArguments;
pub(crate) use kernarg::KernargList;
pub use kernarg::{ByValue, GroupMemory, Kernarg, ToKernarg};
pub use limits::Limits;
pub(crate) use prepare::occupancy;
pub use prepare::prepare;
pub use submit::submit;
pub(crate) use submit::submit_locked;
