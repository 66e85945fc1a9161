//! Each HSA function under its C name. Where ROCr and the specification differ, they follow ROCr.
#![allow(clippy::too_many_arguments, reason = "the signatures are HSA's")]

mod absent;
mod agent;
mod code_object;
mod copy;
mod executable;
mod finalizer;
mod image;
mod image_copy;
mod ipc;
mod isa;
mod loader;
mod memory;
mod newer;
mod pool;
mod prelude;
mod queue;
mod signal;
mod svm;
mod system;
mod virtual_memory;

pub(crate) use self::absent::*;
pub(crate) use self::agent::*;
pub(crate) use self::code_object::*;
pub(crate) use self::copy::*;
pub(crate) use self::executable::*;
pub(crate) use self::finalizer::*;
pub(crate) use self::image::*;
pub(crate) use self::image_copy::*;
pub(crate) use self::ipc::*;
pub(crate) use self::isa::*;
pub(crate) use self::memory::*;
pub(crate) use self::newer::*;
pub(crate) use self::pool::*;
pub(crate) use self::queue::*;
pub(crate) use self::signal::*;
pub(crate) use self::svm::*;
pub(crate) use self::system::*;
pub(crate) use self::virtual_memory::*;
