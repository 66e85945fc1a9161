//! Runs a dispatch, and lists what code holds.

pub(crate) mod dispatch;
pub(crate) mod encoded;
pub(crate) mod group;
pub(crate) mod opcodes;
pub(crate) mod program;
pub(crate) mod stall;
pub(crate) mod wait_states;
