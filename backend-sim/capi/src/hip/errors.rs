//! Tells of the calls whose failure the caller's code throws away, and of those that read an error.

use std::cell::Cell;
use std::ffi::c_int;

use doorbell_sim::internal::WorkKind;
use doorbell_sim::internal::stream::{Attempt, CallEvent};

use super::context::Context;
use super::library::NOT_READY;
use super::meaning::{Meaning, Work};
use crate::base::host_code::ignores_result;
use crate::base::sites;

/// `hipErrorDeinitialized`, which destructors get as the process ends.
const DEINITIALIZED: c_int = 4;

thread_local!(static HAS_IGNORED: Cell<bool> = const { Cell::new(false) });

pub(super) fn note_read(context: Context<'_>) {
    if HAS_IGNORED.get() && context.hip.last_error() != 0 {
        HAS_IGNORED.set(false);
        context.tell_call(CallEvent::ErrorRead);
    }
}

pub(super) fn note_failure(context: Context<'_>, error: c_int) {
    if [DEINITIALIZED, NOT_READY].contains(&error) {
        return;
    }
    let Context { hip, call, meaning, .. } = context;
    let mut stack = sites::return_addresses(context.site());
    stack.drain(..stack.iter().take_while(|it| hip.module.addresses.contains(it)).count());
    if !ignores_result(&stack) {
        return;
    }
    HAS_IGNORED.set(true);
    context.tell_call(CallEvent::ResultIgnored {
        function: call.name.function,
        attempt: match meaning {
            _ if call.name.kind != WorkKind::Call => Attempt::Launch,
            Meaning::Enqueue(_, Work::Transfer(..) | Work::Free(_)) | Meaning::Free(_) => {
                Attempt::Memory
            }
            _ => Attempt::Other,
        },
        error: hip.error_name(error),
        caller: sites::of_stack(stack),
    });
}
