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
//! This crate owns all simulated behaviour, and knows nothing of the C ABI. Its folders are layers,
//! each of which uses only those before it: `base`, `event`, `state`, `check` and `trace`, `sink`,
//! `device`, `runtime`, `hsail`, `api`. Threads, time and the memory model are in `doorbell-host`.

mod api;
mod base;
mod check;
mod device;
mod event;
mod hsail;
mod runtime;
mod sink;
mod state;
mod trace;

#[cfg(feature = "loom")]
pub use api::Loom;
#[cfg(feature = "shuttle")]
pub use api::Shuttle;
#[cfg(any(feature = "loom", feature = "shuttle"))]
pub use api::model;
#[cfg(feature = "proptest")]
pub use api::strategy;
pub use api::{Builder, Host, JoinHandle, Sim, Sweep, SweepFailure, Threads, backend};
pub use base::{
    Checks, Chip, Fault, FaultPoint, Finding, Frame, Hazard, Label, Profile, Severity,
    Suppressions, report,
};
pub use device::Invocation;
pub use runtime::{Resource, ResourceKind};
pub use trace::{Dispatched, Step};

/// What doorbell's own C library and command need. It is internal: any version may change it.
#[doc(hidden)]
pub mod internal {
    pub use crate::api::{explain, start_machine};
    pub use crate::base::pages::{PAGE, is_all_mapped};
    pub use crate::base::{
        Baseline, CPU, Client, Detail, DetectorNews, Findings, PageFault, Purpose, ROCR_KERNEL,
        Ran, RangeAttributes, Site, Stream, StreamKind, Traced, Unchecked, WorkKind, WorkName,
        is_repeat, is_runtime_kernel, printable, source_lines, target_region, timestamp,
    };
    pub use crate::device::{CopyRequest, Firmware, PM4_FORMAT, Rows};
    pub use crate::event::{AllocationKind, HostTouch, Region, TouchKind};
    pub use crate::runtime::{
        Allocations, Blocks, Buffer, Buffers, Copies, Faulted, Grain, HostAccess, HostFaults,
        Loader, Machine, Mappings, Place, QueueRequest, Queues, Results, RingStore, Rings,
        SignalChange, Signals, Streams, Summary, Waits,
    };
    pub use crate::state::{
        Allocation, Backing, Executable, Forking, HostPages, Image, Queue, Sharing, SignalCell,
        Stack, State, Symbol, Toucher, queue_layout,
    };

    /// What a HIP program asks of its streams.
    pub mod stream {
        pub use crate::event::{
            Action, Attempt, CallEvent, Comparison, CopyEnd, Custom, Fate, Graph, KernelLaunch,
            Milestone, Node, Object, Outcome, Pitched, StreamEvent, Target, Task, TaskCopies,
            ThreadEvent, Transfer, Value,
        };
    }

    /// HSAIL programs, and their finalized form.
    pub mod hsail {
        pub use crate::hsail::{Code, Program, malformed};
    }
}
