//! What an OpenMP program asked for, which HSA's calls alone do not show.
//!
//! Both runtimes copy small variables through buffers of their own, and neither tells HSA which memory
//! holds a mapped variable. LLVM's has a tool interface that says both. For GCC's, the library stands in
//! for the calls that the compiler makes of each construct.

pub(crate) mod gcc;
pub(crate) mod llvm;
mod tasks;
pub(crate) mod tool;

use doorbell_sim::Checks;

use crate::process::current;
use crate::runtime::Runtime;

/// The runtime, if there is one and it checks.
fn checking() -> Option<std::sync::Arc<Runtime>> {
    current::runtime().filter(|it| it.settings.checks != Checks::Off)
}
