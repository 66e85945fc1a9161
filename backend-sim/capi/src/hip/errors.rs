//! Launches, copies and frees that fail, with an error that the program never looks at.
//!
//! An error is unread if the caller's code throws the result away, and no later call asks for it.

use std::cell::Cell;
use std::ffi::c_int;

use doorbell_sim::{Finding, Hazard, Label, Severity};

use super::library::Hip;
use crate::base::hip_call::HipCall;
use crate::base::host_code::ignores_result;
use crate::base::sites::{self, Call};
use crate::runtime::Runtime;
use crate::runtime::hip_tables::UnreadError;

/// More than this many are not kept.
const MAX_UNREAD: usize = 256;
/// `hipErrorDeinitialized`, which destructors get as the process ends, and `hipErrorNotReady`.
const HARMLESS: [c_int; 2] = [4, 600];

thread_local!(static BEFORE: Cell<c_int> = const { Cell::new(0) });

fn is_watched(call: HipCall) -> bool {
    call.is_launch()
        || call.moves_memory()
        || ["hipFree", "hipFreeAsync", "hipHostFree"].contains(&call.function)
}

pub(super) fn enter(runtime: &Runtime, hip: &Hip, call: HipCall) {
    if is_watched(call) || runtime.settings.leaks {
        BEFORE.set(hip.last_error());
    }
    if call.function.ends_with("LastError") && hip.last_error() != 0 {
        // Whichever error it is given, the program knows that something failed.
        runtime.hip_tables().unread_errors.retain(|it| it.thread != rustix::thread::gettid());
    }
}

/// The error of the call that is ending. HIP 7 keeps an error until it is read, so only a change is this call's.
pub(super) fn new_error(hip: &Hip) -> Option<c_int> {
    Some(hip.last_error()).filter(|&error| error != 0 && error != BEFORE.get())
}

pub(super) fn exit(runtime: &Runtime, hip: &Hip, call: HipCall) {
    let Some(error) =
        is_watched(call).then(|| new_error(hip)).flatten().filter(|it| !HARMLESS.contains(it))
    else {
        return;
    };
    let stack = Call::from_outside(call.function).return_addresses();
    let inside_hip =
        stack.iter().take_while(|address| hip.module.addresses.contains(address)).count();
    if !ignores_result(&stack[inside_hip..])
        || runtime.hip_tables().unread_errors.len() >= MAX_UNREAD
    {
        return;
    }
    let (name, loss) =
        (hip.error_name(error), if call.is_launch() { ", so the kernel did not run" } else { "" });
    let message = format!(
        "{} failed with {name}{loss}, and the program never looked at the error",
        call.function
    );
    let mut finding = Finding::new(Hazard::UnreadError, Severity::Error, message);
    finding.labels.push(Label::new("called here", sites::frames_at(&stack[inside_hip..])));
    runtime
        .hip_tables()
        .unread_errors
        .push(UnreadError { thread: rustix::thread::gettid(), finding });
}
