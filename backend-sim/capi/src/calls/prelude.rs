//! What nearly every call needs.

pub(super) use doorbell::{Address, AgentId};
pub(super) use hsa_sys::*;

pub(super) use crate::base::abi::*;
pub(super) use crate::base::handles::{CPU, Handles, Kind, agent_handle, pool_handle};
use crate::base::say;
pub(super) use crate::base::sites::Call;
use crate::process::current::reporter;
pub(super) use crate::process::current::started;
pub(super) use crate::runtime::Runtime;

/// A status cannot say which symbol or instruction is at fault, so the reason is printed.
pub(super) fn explained(error: doorbell::Error) -> Refusal {
    say(format_args!("cannot {}: {}", error.operation(), error.message()));
    error.into()
}

/// Refuses an attribute of `owner` that is not known, and says so if a newer ROCr could have it.
pub(super) fn unknown_attribute(owner: &str, attribute: u32) -> Refusal {
    // Every attribute so far has 16 bits. Tests of error handling pass numbers such as -1.
    if attribute <= u16::MAX.into() {
        reporter().refused(&format!("attribute {attribute:#x} of {owner}"));
    }
    INVALID_ARGUMENT
}

/// Defines one function for each memory ordering of an operation, from `$generic`, which takes the
/// ordering as its last argument. Names without `sc` are the spellings of HSA 1.0.
macro_rules! ordered {
    ($generic:ident $parameters:tt -> $output:ty { $($order:ident: $($name:ident),+;)+ }) => {
        $($(ordered!(@one $name $order $generic $parameters $output);)+)+
    };
    (@one $name:ident $order:ident $generic:ident ($($argument:ident: $type:ty),*) $output:ty) => {
        #[inline(always)]
        pub(crate) fn $name(call: Call, $($argument: $type),*) -> $output {
            $generic(call, $($argument,)* std::sync::atomic::Ordering::$order)
        }
    };
}
pub(super) use ordered;

/// Defines an extension's table of C functions, each of which calls the given Rust function.
/// One that takes a [`Call`] has it in brackets.
macro_rules! function_table {
    (
        $visibility:vis $name:ident: $table:ident;
        $($field:ident: $function:ident $([$call:expr])? ($($argument:ident: $type:ty),*);)*
    ) => {
        $visibility const $name: $table = $table {$(
            $field: {
                unsafe extern "C" fn enter($($argument: $type),*) -> hsa_status_t {
                    // SAFETY: these are the arguments of an HSA call.
                    catch_panic(|| $function($($call,)? $(unsafe { FromC::from_c($argument) }),*))
                }
                Some(enter)
            },
        )*};
    };
}
pub(super) use function_table;
