//! The host's accesses to the variables of OpenMP's `nowait` constructs.
//!
//! Such a construct is a task, and its copies may happen at any time until that has been waited for. So
//! the thread that made it may not load a byte that is to be copied back, store to a byte that is to be
//! copied either way, or free one.
//!
//! # Deviations
//!
//! Each can hide a mistake, and never invents one.
//!
//! - Only the loads and stores of the thread that made the task are judged.
//! - That thread has waited for all its tasks of the innermost parallel region as soon as it comes to a
//!   `taskwait` or a barrier, makes a host task with dependences, or switches to another task.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::act::Context;
use crate::base::{Actor, Hazard, Severity, Site, Unchecked};
use crate::event::{CallEvent, Event, HostTouch, TaskCopies, TouchKind};

#[derive(Default)]
pub(super) struct TargetTasks {
    /// Each with the thread that made it, and where.
    unfinished: Vec<(Actor, Site, Arc<TaskCopies>)>,
}

impl TargetTasks {
    pub(super) fn notice(&mut self, context: Context<'_>, event: &Event) {
        let Context { findings, actor, site, .. } = context;
        match *event {
            Event::Call(CallEvent::TaskMade(ref copies)) => {
                self.unfinished.push((actor, site, copies.clone()))
            }
            Event::Call(CallEvent::TasksAwaited(ref tasks)) => {
                let awaited = FxHashSet::from_iter(tasks.iter().map(Arc::as_ptr));
                self.unfinished.retain(|it| !awaited.contains(&Arc::as_ptr(&it.2)))
            }
            Event::Call(CallEvent::HeapFreed(address)) => {
                let holds = |ranges: &[Range<u64>]| ranges.iter().any(|it| it.contains(&address));
                let uses = |_, copies: &TaskCopies| holds(&copies.read) || holds(&copies.written);
                let message =
                    "the host frees a variable that a nowait construct may still be copying";
                self.report(context, uses, Hazard::MemoryFreedInFlight, [message, "freed here"]);
            }
            Event::HostTouched(touch, None) if !self.unfinished.is_empty() => {
                let conflicts = |maker, copies: &TaskCopies| {
                    let meets = |ranges| touch.first_byte_in(ranges).is_some();
                    let is_store = touch.kind != TouchKind::Load;
                    (maker == actor || touch.kind == TouchKind::Unseen)
                        && (meets(&copies.written) || is_store && meets(&copies.read))
                };
                let words = match touch.kind {
                    TouchKind::Unseen => {
                        if self.unfinished.iter().any(|it| conflicts(it.0, &it.2)) {
                            findings.give_up(Unchecked::TargetTask);
                        }
                        return;
                    }
                    // The bytes that conflict may be those that the code throws away.
                    TouchKind::Load if touch.may_be_unused => {
                        let first = HostTouch::new(touch.start..touch.start + 1, touch.kind);
                        return self.notice(context, &Event::HostTouched(first, None));
                    }
                    TouchKind::Load => [
                        "the host reads a variable that a nowait construct may not have copied back yet",
                        "read here",
                    ],
                    _ => [
                        "the host writes a variable that a nowait construct may still be copying",
                        "written here",
                    ],
                };
                self.report(context, conflicts, Hazard::HostAccessInFlight, words);
            }
            _ => {}
        }
    }

    /// Reports the latest task that `conflicts`. One finding about a task is enough.
    fn report(
        &mut self,
        context: Context<'_>,
        conflicts: impl Fn(Actor, &TaskCopies) -> bool,
        hazard: Hazard,
        [message, here]: [&str; 2],
    ) {
        let Some(index) = self.unfinished.iter().rposition(|it| conflicts(it.0, &it.2)) else {
            return;
        };
        let (_, made_at, _) = self.unfinished.remove(index);
        let mut finding = context.finding(hazard, Severity::Error, message.to_owned(), here);
        finding.labels.push(context.findings.label("the construct is here", made_at));
        finding.advice = Some(
            "Put a taskwait before this, or move it into a task that depends on the construct."
                .to_owned(),
        );
        context.findings.report(finding);
    }
}
