//! The owned API's views, copies, pool, lists, events and kernel services, on the simulator.
//!
//! `cli/tests/owned.rs` runs the same scenarios on the real backend, over the drop-in library.

#[path = "../toolbox/simulator.rs"]
mod backend;
#[path = "../toolbox/setup.rs"]
mod setup;

mod scenarios;
