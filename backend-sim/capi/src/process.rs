//! What a process has once: the current runtime, the monitor, fault handlers, and its end.

pub(crate) mod current;
pub(crate) mod departure;
pub mod driver_files;
pub(crate) mod faults;
pub(crate) mod fork;
pub(crate) mod heap;
pub(crate) mod host_pages;
pub mod io;
pub(crate) mod latest_call;
pub(crate) mod lifecycle;
mod milestones;
mod monitor;
pub(crate) mod quarantine;
pub(crate) mod schedule;
pub(crate) mod teardown;
pub(crate) mod threads;
