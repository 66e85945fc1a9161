//! The in-kernel checks.
//!
//! Each access takes a time from a clock: the dispatch's for global memory, the work-group's for
//! LDS. A wave knows *horizons*, and accesses up to those times are ordered before it. Barriers
//! raise them, and so does reading with an atomic or polling load what another wave wrote.
//! `order` says which fences that takes in global memory.

pub(crate) mod barrier;
mod conflict;
pub(crate) mod global;
pub(crate) mod heap;
mod host_flag;
mod lanes;
pub(crate) mod lds;
pub(crate) mod order;
pub(crate) mod runs;
pub(crate) mod scratch;
pub(crate) mod taint;
pub(crate) mod unused;
pub(crate) mod wait_states;
pub(crate) mod waitcnt;
