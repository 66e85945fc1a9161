//! What each HSA operation does, and what it refuses. Each file is one family of operations.
//!
//! Nothing here knows its caller's language. What differs comes in as a value.

mod allocations;
mod blocks;
mod buffers;
mod copies;
mod host_access;
mod host_faults;
mod lifetime;
mod loader;
mod machine;
mod queues;
mod results;
mod rings;
mod signals;
mod streams;
mod target_tasks;
mod virtual_memory;
mod waits;

pub use allocations::Allocations;
pub use blocks::Blocks;
pub use buffers::{Buffer, Buffers, Grain, Place};
pub use copies::Copies;
pub use host_access::HostAccess;
pub use host_faults::{Faulted, HostFaults};
pub use loader::Loader;
pub(crate) use loader::unreadable;
pub use machine::Machine;
pub use queues::{QueueRequest, Queues};
pub use results::{Resource, ResourceKind, Results, Summary};
pub use rings::{RingStore, Rings};
pub use signals::{SignalChange, Signals};
pub use streams::Streams;
pub use virtual_memory::Mappings;
pub use waits::Waits;
