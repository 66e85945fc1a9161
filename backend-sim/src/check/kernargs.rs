//! Kernel arguments that a program stores to directly, and changes too soon.
//!
//! They must be as they were published at launch, at completion, and when the host learns of the
//! completion. The Rust API needs no such comparing, since its writes are events.

use std::collections::VecDeque;
use std::sync::Arc;

use doorbell::Address;
use doorbell::code_object::ArgumentKind;
use rustc_hash::FxHashSet;

use super::act::Act;
use super::order::{Order, Pending};
use super::race::Races;
use crate::base::{Actor, Finding, Findings, Hazard, Severity, Unchecked, WorkId};
use crate::event::{Completion, Event, Kernargs, Submission};

/// Older snapshots are compared one last time and dropped.
const MAX_UNVERIFIED: usize = 256;

struct Snapshot {
    act: Act,
    submission: Arc<Submission>,
    /// Hidden arguments count only once the kernel is seen to read them: a launcher may put
    /// something else in the place of those that it does not.
    compared: usize,
}

impl Snapshot {
    fn of(Pending { act, submission, .. }: &Pending) -> Option<Self> {
        // HIP reuses its own arguments when it has seen that it may.
        let size = Some(submission.kernargs.as_ref()?.bytes.len())
            .filter(|&size| size > 0 && !act.site.is_in_hip())?;
        let compared = submission.kernel.as_ref()?.symbol.arguments.as_ref().map_or(size, |all| {
            let explicit = all.iter().filter(|it| !matches!(it.kind, ArgumentKind::Hidden(_)));
            explicit.map(|it| it.offset as usize + it.size as usize).max().unwrap_or(0)
        });
        Some(Self { act: act.clone(), submission: submission.clone(), compared })
    }

    /// False if they have changed or are gone. A change is reported if the host must have made it.
    fn holds(&self, findings: &Findings, races: &Races, now: &[u8]) -> bool {
        let Some(Kernargs { region, address, bytes, .. }) = &self.submission.kernargs else {
            return false;
        };
        let compared = self.compared.min(bytes.len()).min(now.len());
        if now[..compared] == bytes[..compared] {
            return !now.is_empty();
        }
        let byte = now.iter().zip(bytes).position(|(now, then)| now != then).unwrap_or(0);
        // A kernel or copy may write them, and the graph judges whether that is ordered.
        if !races.has_writer(region.on_host(&(address.0..address.0)).start + byte as u64) {
            let message = format!(
                "byte {byte} of the arguments of {} changed before its completion was waited for",
                self.act
            );
            let finding = Finding::new(Hazard::KernargReusedInFlight, Severity::Error, message);
            self.act.blame(findings, finding, Some(region.origin(findings)));
        }
        false
    }
}

#[derive(Default)]
pub(super) struct KernargSnapshots {
    /// Dispatches whose arguments had changed already at launch.
    changed: FxHashSet<WorkId>,
    /// Those of complete dispatches whose completion the host has yet to learn of.
    unverified: VecDeque<Snapshot>,
    /// Those that wait for their last comparison.
    due: VecDeque<Snapshot>,
}

impl KernargSnapshots {
    /// Where the next arguments that should be read now are, and their size.
    pub(super) fn wanted(&self) -> Option<(Address, u64)> {
        let Snapshot { submission, compared, .. } = self.due.front()?;
        Some((submission.kernargs.as_ref()?.address, *compared as u64))
    }

    pub(super) fn completed(
        &mut self,
        findings: &Findings,
        races: &Races,
        pending: &Pending,
        completion: &Completion,
    ) {
        let (Some(mut snapshot), Some(end)) = (Snapshot::of(pending), &completion.kernel) else {
            return;
        };
        let read = end.read.iter().flatten().map(|range| range.end as usize);
        snapshot.compared = read.fold(snapshot.compared, usize::max);
        if !self.changed.remove(&completion.work)
            && snapshot.holds(findings, races, end.kernargs.as_deref().unwrap_or_default())
        {
            self.unverified.push_back(snapshot);
        }
        if self.unverified.len() > MAX_UNVERIFIED {
            self.due.extend(self.unverified.pop_front());
            findings.give_up(Unchecked::Kernargs);
        }
    }

    /// The host has learned of completions at a moment that no call marks, so it is too late to look.
    pub(super) fn forget_known(&mut self, order: &Order) {
        self.unverified.retain(|it| !order.host_knows(it.act.epoch));
        self.due.retain(|it| !order.host_knows(it.act.epoch));
    }

    /// The graph has taken `event` in already.
    pub(super) fn notice(
        &mut self,
        findings: &Findings,
        actor: Actor,
        event: &Event,
        order: &Order,
        races: &Races,
    ) {
        match event {
            Event::Launched { work, kernargs, .. } => {
                let snapshot = order.pending.get(work).and_then(|it| Snapshot::of(it));
                if snapshot.is_some_and(|it| !it.holds(findings, races, kernargs)) {
                    self.changed.insert(*work);
                }
            }
            Event::SignalRead { .. } => {
                for _ in 0..self.unverified.len() {
                    let Some(snapshot) = self.unverified.pop_front() else { break };
                    let is_due = order.knows(actor, snapshot.act.epoch);
                    if is_due { &mut self.due } else { &mut self.unverified }.push_back(snapshot);
                }
            }
            Event::Sampled(bytes) => {
                _ = self.due.pop_front().map(|it| it.holds(findings, races, bytes))
            }
            Event::QueueStopped { .. } | Event::QueueFailed { .. } => self.forget_known(order),
            _ => {}
        }
    }
}

/// Arguments in device memory may still be on their way over the bus when the doorbell arrives.
pub(super) fn check_flushed(findings: &Findings, Pending { act, submission, .. }: &Pending) {
    if let Some(Kernargs { region, are_unflushed: true, .. }) = &submission.kernargs {
        let message = format!(
            "{act} is rung with arguments in {region}, which the host wrote and has not read back"
        );
        let finding = Finding::new(Hazard::DeviceKernargNotFlushed, Severity::Error, message);
        act.blame(findings, finding, Some(region.origin(findings)));
    }
}
