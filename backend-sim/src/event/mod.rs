//! What happened, told so that it can be understood later and on any thread.
//!
//! An event holds copies and unchanging facts, and never points at live state.

mod call;
mod facts;
mod instructions;
mod record;
mod standstill;
mod stream;
mod thread;
mod touch;

pub use call::{Attempt, CallEvent, CopyEnd, Fate, Object, TaskCopies};
pub use facts::{AllocationKind, Region};
pub(crate) use facts::{
    Awaited, Claim, CopyRing, Kernargs, KernelFacts, QueueFacts, SignalName, Submission, Waiter,
};
pub(crate) use record::{Completion, Event, Indices, KernelEnd, Record, RingEvent, RingStep};
pub(crate) use standstill::{RingSnapshot, SignalSnapshot, Standstill, StuckKernel};
pub use stream::{
    Action, Comparison, Custom, Graph, KernelLaunch, Node, Outcome, Pitched, StreamEvent, Target,
    Task, Transfer, Value,
};
pub use thread::{Milestone, ThreadEvent};
pub(crate) use touch::{Contents, Touch};
pub use touch::{HostTouch, TouchKind};
