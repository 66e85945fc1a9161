//! Launches, copies and frees that fail, with an error that the program never looks at.
//!
//! An error is unread if the caller's code throws the result away, and no later call asks for it.

use std::ffi::c_int;

use doorbell_sim::internal::{Unchecked, WorkKind};
use doorbell_sim::{Finding, Hazard, Label, Severity};

use super::context::Context;
use super::library::{Hip, NOT_READY};
use super::meaning::{Meaning, Work};
use crate::base::host_code::ignores_result;
use crate::base::sites;
use crate::runtime::Runtime;
use crate::runtime::hip_tables::UnreadError;

/// More than this many are not kept.
const MAX_UNREAD: usize = 256;
/// `hipErrorDeinitialized`, which destructors get as the process ends.
const DEINITIALIZED: c_int = 4;

/// Whichever error the program is given, it knows that something failed.
pub(super) fn note_read(runtime: &Runtime, hip: &Hip) {
    let has_any = !runtime.hip_tables().unread_errors.is_empty();
    if has_any && hip.last_error() != 0 {
        runtime.hip_tables().unread_errors.retain(|it| it.thread != rustix::thread::gettid());
    }
}

pub(super) fn note_failure(context: Context<'_>, error: c_int) {
    let Context { runtime, hip, call, meaning, .. } = context;
    let is_launch = call.name.kind != WorkKind::Call;
    let is_watched = is_launch
        || matches!(
            meaning,
            Meaning::Enqueue(_, Work::Transfer(..) | Work::Free(_)) | Meaning::Free(_)
        );
    if !is_watched || [DEINITIALIZED, NOT_READY].contains(&error) {
        return;
    }
    let stack = sites::return_addresses(context.site());
    let inside_hip =
        stack.iter().take_while(|address| hip.module.addresses.contains(address)).count();
    if !ignores_result(&stack[inside_hip..]) {
        return;
    } else if runtime.hip_tables().unread_errors.len() >= MAX_UNREAD {
        return runtime.machine.state.findings.give_up(Unchecked::UnreadErrors);
    }
    let (name, loss) =
        (hip.error_name(error), if is_launch { ", so the kernel did not run" } else { "" });
    let message = format!(
        "{} failed with {name}{loss}, and the program never looked at the error",
        call.name.function
    );
    let mut finding = Finding::new(Hazard::UnreadError, Severity::Error, message);
    finding.labels.push(Label::new("called here", sites::frames_at(&stack[inside_hip..])));
    runtime
        .hip_tables()
        .unread_errors
        .push(UnreadError { thread: rustix::thread::gettid(), finding });
}
