//! What exists: agents, memory, signals, rings and code. Nothing here judges, blocks or emits.
//!
//! # The order of locks
//!
//! A thread takes locks only from left to right, and holds none across an operation on a shared
//! word, except that on OS threads it may hold the event log.
//!
//! checks → event log → virtual memory → queues → code → address map → arenas, blocks, signals → host pages, findings

mod allocation;
mod arena;
mod code;
pub(crate) mod explain;
mod faults;
mod host_pages;
mod memory;
mod pageable;
pub mod queue_layout;
mod ring;
mod ring_table;
mod signals;
mod topology;
mod virtual_memory;
mod whole;

pub use allocation::{Allocation, Backing};
pub(crate) use allocation::{Piece, Storage};
pub(crate) use code::{Body, LoadedKernel};
pub use code::{Executable, Image, Symbol};

pub(crate) use host_pages::{Admission, Logged, Reach};
pub use host_pages::{Forking, HostPages, Sharing, Stack, Toucher};
pub(crate) use memory::AddressMap;
pub(crate) use pageable::{Mapped, process_map};
pub(crate) use queue_layout::DESCRIPTOR_SIZE;
pub use ring::Queue;
pub(crate) use ring::{QueueShape, Stop, WINDOW};
pub use signals::SignalCell;
pub(crate) use virtual_memory::{Counted, Reservation};
pub use whole::State;
