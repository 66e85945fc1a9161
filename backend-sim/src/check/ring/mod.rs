//! The queue protocol: claim, wait for room, write, publish, ring.
//!
//! The Rust API shows each step. A C program shows only its index calls and its rings, so its
//! slots are compared with snapshots.

mod all;
mod consumer;
mod producer;
mod snapshots;
mod watch;

pub(super) use all::Rings;
