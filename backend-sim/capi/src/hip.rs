//! What a HIP program asked for, which HSA's calls alone do not show.
//!
//! HIP tells a tracer as each of its calls begins and ends, however the program reached it. One table
//! gives each call its meaning, and the rest of this layer turns meanings into the simulator's
//! events. It judges nothing, gives HIP no work of its own, and asks it only questions.

mod calls;
mod context;
mod errors;
mod executables;
mod frees;
mod graphs;
mod handles;
mod leaks;
mod library;
mod meaning;
mod objects;
mod order;
mod overruns;
mod per_thread;
mod plan;
mod pools;
mod table;
mod threads;
mod tracer;
mod transfers;
mod work;

pub(crate) use frees::asked_at;
pub(crate) use tracer::{attach, is_stuck, run_handler};
