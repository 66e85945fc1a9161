//! What a HIP program asked for, which HSA's calls alone do not show.
//!
//! HIP tells a tracer as each of its calls begins and ends, however the program reached it. That
//! gives names for findings, tells HIP's own polls from the program's, and shows errors, pools,
//! graphs and leaks.

mod calls;
mod errors;
mod frees;
mod graphs;
mod leaks;
mod library;
pub(crate) mod polls;
mod pools;
mod streams;
mod teardown;
mod tracer;
mod work;

pub(crate) use tracer::attach;
