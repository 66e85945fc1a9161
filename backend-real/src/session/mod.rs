//! One started HSA library: how to call it, what it has, what it reports, and how it starts.

mod agents;
mod calls;
pub(crate) mod events;
mod start;

pub(crate) use calls::{Session, check_allocation, invalid};
