//! What ROCm's device libraries expect of a launcher: `printf`, `assert`, `malloc` and grid barriers.
//!
//! A kernel finds each service through a hidden argument. A queue sets one up when it first
//! launches a kernel that declares the argument.

mod cooperative;
mod format;
mod heap;
mod hostcall;
mod output;
mod print_buffer;
mod provider;

pub(super) use cooperative::{Cooperation, GridBarrier};
pub(super) use output::Output;
pub use output::Printed;
pub(super) use provider::Services;
