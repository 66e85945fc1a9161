//! Write AMD GPU (HSA) launch code once: model-check it, test it on a simulated GPU, and ship it
//! unchanged on ROCm.
//!
//! ```
//! use doorbell::{Device, Grid, Runtime};
//!
//! fn double<R: Runtime>(runtime: &R, code: &[u8]) -> doorbell::Result<Vec<f32>> {
//!     let gpu = Device::first(runtime)?;
//!     let queue = gpu.queue(64)?;
//!     let scale = gpu.load(code)?.kernel("scale")?;
//!     let x = gpu.upload(&[1.0_f32, 2.0, 3.0])?;
//!     // SAFETY: `scale` touches only the first three elements of `x`.
//!     let pending = unsafe { queue.dispatch(&scale, Grid::linear(3), (x, 2.0_f32, 3_u32))? };
//!     let (x, ..) = pending.wait()?;
//!     x.to_vec()
//! }
//!
//! let code = include_bytes!("../tests/kernels/basic.gfx90a.hsaco");
//! assert_eq!(double(&doorbell_sim::Sim::new(), code)?, [2.0, 4.0, 6.0]);
//! # Ok::<(), doorbell::Error>(())
//! ```
//!
//! This crate owns the vocabulary and the queue protocol, and knows no backend. `doorbell-real`
//! implements [`Runtime`] over ROCr, and `doorbell-sim` on a simulated GPU.
//!
//! | Layer | For | Start at |
//! |---|---|---|
//! | Owned | most programs: it orders work and keeps alive what work uses | [`Device`] |
//! | Raw | writing and checking launch logic of your own | [`Runtime`], [`Ring`], [`launch`] |
//!
//! A backend offers the steps of a submission and never the protocol. That is written once, in
//! [`launch::submit`], so the code that loom checks is the code that ships.

pub mod aql;
mod capability;
mod deadline;
pub mod discovery;
mod error;
mod handle;
mod hsail;
pub mod info;
mod kernel;
pub mod launch;
mod owned;
#[cfg(feature = "hsa-sys")]
mod raw;
mod ring;
mod rows;
mod runtime;
mod signal;
mod status;
pub mod sync;
pub mod task;
pub mod thread;
pub mod time;

pub use capability::Capability;
#[doc(hidden)]
pub use capability::announce_skip;
pub use deadline::Deadline;
pub use doorbell_code_object as code_object;
pub use error::{Error, ErrorKind, Result};
pub use handle::{Address, AgentId, KernelObject, PoolId, SignalHandle};
pub use hsail::Hsail;
pub use kernel::{KernelSymbol, Variable};
pub use launch::{ByValue, Grid, GroupMemory};
pub use owned::{
    Argument, ArgumentList, Arguments, Buffer, BufferPool, CommandList, Destination, Device, Event,
    Finished, Kernel, Module, Pending, Printed, Queue, View, ViewMut,
};
pub use ring::{Priority, QueueConfig, QueueErrorHandler, Ring};
pub use rows::Rows;
pub use runtime::{Backend, Executable, Memory, Permission, Reservation, Runtime, Transfer};
pub use signal::{Condition, Signal, SignalHandler, SignalOp};
pub use status::Status;
