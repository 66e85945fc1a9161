//! What a process has once: the current runtime, the monitor, and fault handlers.

pub(crate) mod current;
pub mod driver_files;
pub(crate) mod faults;
pub(crate) mod fork;
pub(crate) mod heap;
pub(crate) mod lifecycle;
mod monitor;
