//! Each HSA function under its C name. Where ROCr and the specification differ, they follow ROCr.
#![allow(clippy::too_many_arguments, reason = "the signatures are HSA's")]

mod absent;
mod agent;
mod code_object;
mod copy;
mod executable;
mod isa;
mod loader;
mod memory;
mod pool;
mod queue;
mod signal;
mod system;
mod virtual_memory;

pub(crate) use self::absent::*;
pub(crate) use self::agent::*;
pub(crate) use self::code_object::*;
pub(crate) use self::copy::*;
pub(crate) use self::executable::*;
pub(crate) use self::isa::*;
pub(crate) use self::memory::*;
pub(crate) use self::pool::*;
pub(crate) use self::queue::*;
pub(crate) use self::signal::*;
pub(crate) use self::system::*;
pub(crate) use self::virtual_memory::*;
pub(crate) use crate::finalizer::*;

/// What nearly every call needs.
pub(crate) mod prelude {
    pub(crate) use doorbell::{Address, AgentId};
    pub(crate) use hsa_sys::*;

    pub(crate) use crate::abi::*;
    pub(crate) use crate::handles::{Kind, Mint, agent_handle, pool_handle};
    pub(crate) use crate::process::started;
    pub(crate) use crate::runtime::{CPU, Runtime};
    pub(crate) use crate::sites::Call;
}

/// Defines one function for each memory ordering of an operation, from `$generic`, which takes the
/// ordering as its last argument. Names without `sc` are the spellings of HSA 1.0.
macro_rules! ordered {
    ($generic:ident $parameters:tt -> $output:ty { $($order:ident: $($name:ident),+;)+ }) => {
        $($(crate::calls::ordered!(@one $name $order $generic $parameters $output);)+)+
    };
    (@one $name:ident $order:ident $generic:ident ($($argument:ident: $type:ty),*) $output:ty) => {
        #[inline(always)]
        pub(crate) fn $name(call: Call, $($argument: $type),*) -> $output {
            $generic(call, $($argument,)* std::sync::atomic::Ordering::$order)
        }
    };
}
use ordered;
