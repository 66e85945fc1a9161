//! The in-kernel checks.
//!
//! # Order
//!
//! Each access takes a time from a clock: the dispatch's for global memory, the work-group's for
//! LDS. A wave knows a *horizon*, and every access up to that time is ordered before it. Barriers
//! raise horizons, and so does reading with an atomic or polling load what another wave wrote.
//!
//! A horizon stands in for a vector clock. It costs the same for any grid and never invents a race,
//! but one hand-off also hides unrelated races that happened to come before it.

pub(crate) mod barrier;
pub(crate) mod global;
pub(crate) mod lds;
pub(crate) mod runs;
pub(crate) mod scratch;
pub(crate) mod taint;
pub(crate) mod taint_rules;
pub(crate) mod unused;
pub(crate) mod waitcnt;
