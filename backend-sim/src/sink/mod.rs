//! The way from the state to those who watch it: events are made here, and passed on.

mod describe;
mod log;
mod touches;

pub(crate) use describe::{announce, describe_copy};
pub(crate) use log::{Origin, Sink};
