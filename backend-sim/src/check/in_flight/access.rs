//! One access of the host's: the work that it meets, and its finding.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::work::Work;
use crate::base::{Finding, Findings, Hazard, Severity, Site};
use crate::check::act::{Context, host_use_after_free};
use crate::check::clock::{Clock, Epoch};
use crate::check::fences::WIDEN;
use crate::check::flags::{Meeting, Part, Role};
use crate::check::order::Order;
use crate::event::{HostTouch, Region, TouchKind};

/// An access that has not been judged.
pub(super) struct Access {
    pub(super) touch: HostTouch,
    /// Its place on the host's timeline.
    pub(super) number: u64,
    pub(super) site: Site,
    /// All that comes before it, but for what flags will add.
    pub(super) known: Clock,
    /// What customary waits had covered.
    pub(super) customary: Arc<Clock>,
    /// The callback that made the access (true), or that was blocked meanwhile.
    pub(super) callback: Option<(Callback, bool)>,
    pub(super) meetings: Vec<Met>,
}

/// Some work that an access meets, and how, with the part and the first byte.
pub(super) type Met = (Arc<Work>, Meeting, usize, u64);

/// The places that a callback may have. If none is known, it is taken to precede all unfinished work.
#[derive(Clone)]
pub(super) struct Callback(pub(super) SmallVec<[Epoch; 1]>);

impl Callback {
    pub(super) fn is_known_to_precede(&self, order: &Order, work: &Work) -> bool {
        self.0.iter().any(|&it| order.chains.knows(&work.before, it))
    }
}

impl Access {
    /// Notes the gravest way in which it meets each part of `work`.
    pub(super) fn meet(&mut self, work: &Arc<Work>, is_waiting: bool) {
        let (touch, first) = (self.touch, self.meetings.len());
        for (index, part) in work.parts.iter().enumerate() {
            let meeting = part.role.meet(&touch, is_waiting);
            if meeting != Meeting::Harmless
                && let Some(byte) = touch.first_byte_in(&part.ranges)
            {
                self.meetings.push((work.clone(), meeting, index, byte));
            }
        }
        // A word that work waits on is the host's to set, whatever else the work does with it. An update
        // of one that the work also releases, such as the top of a shared stack, acquires as well.
        let ours = &mut self.meetings[first..];
        let set = ours.iter().find(|it| it.1 == Meeting::Sets).map(|it| it.3);
        let others = ours.iter_mut().filter(|it| Some(it.3) == set && it.1 != Meeting::Acquires);
        others.for_each(|it| it.1 = Meeting::Sets);
    }

    pub(super) fn loads_flag(&self, words: &[Range<u64>]) -> bool {
        Role::Flag.meet(&self.touch, true).acquires() && self.touch.first_byte_in(words).is_some()
    }

    pub(super) fn finding(
        &self,
        findings: &Findings,
        order: &Order,
        Work { act, parts, is_acquired, .. }: &Work,
        meeting: Meeting,
        (part, byte): (usize, u64),
    ) -> Finding {
        let Part { role, region, fault, .. } = &parts[part];
        // With no flag between them, the mistake is the missing wait.
        let fault = fault.filter(|_| is_acquired.load(Relaxed));
        let (does, done) = match self.touch.kind {
            TouchKind::Load => ("reads", "read here"),
            _ => ("writes", "written here"),
        };
        let doing = if role.writes() { "writing" } else { "reading" };
        let place =
            region.byte(findings, (byte - region.in_program(&(region.address.0..0)).start) as i64);
        let (hazard, why) = match (meeting, fault) {
            (Meeting::Unpublished, _) => (
                Hazard::FenceScopeTooWeak,
                format!(
                    "which is non-coherent, and what {act} wrote there may still be in the GPU's cache"
                ),
            ),
            (_, Some(hazard @ Hazard::WrongMemoryGrain)) => (
                hazard,
                format!("which {act} hands over while it runs, but that memory is coarse-grained"),
            ),
            (_, Some(hazard)) => {
                (hazard, format!("which {act} hands over with less than system scope"))
            }
            _ => (Hazard::HostAccessInFlight, format!("which {act} may still be {doing}")),
        };
        let doubt = match meeting {
            Meeting::Peeks => Some(
                "this is harmless if the host is only looking at a counter; a flag needs a release of system scope",
            ),
            Meeting::MayAcquire => Some(
                "this is harmless if the host is polling a flag that the kernel sets, but no release of system scope shows in the kernel's code",
            ),
            _ if self.touch.may_be_unused && byte != self.touch.start => Some(
                "this is harmless if the host's code loads a whole vector and drops these bytes of it",
            ),
            _ => None,
        };
        let severity = if doubt.is_some() { Severity::Warning } else { Severity::Error };
        let mut finding = Finding::new(hazard, severity, format!("the host {does} {place}, {why}"));
        finding.notes.extend(doubt.map(str::to_owned));
        if meeting == Meeting::Intrudes {
            finding.notes.push(
                "the host has set a word that the kernel polls, and has not seen its answer yet"
                    .into(),
            );
        }
        finding.kernel = act.kernel.as_ref().map(|it| it.name());
        finding.labels =
            vec![findings.label(done, self.site), act.submitted(findings), region.origin(findings)];
        if meeting == Meeting::Unpublished {
            finding.advice = Some("Create the event without hipEventDisableSystemFence and hipEventReleaseToDevice, or synchronize the stream.".into());
            return finding;
        }
        if fault.is_some() {
            finding.advice = (hazard == Hazard::FenceScopeTooWeak).then(|| WIDEN.into());
            return finding;
        }
        order.qualify_for_host(findings, &mut finding, act);
        // A customary wait that came after the access does not soften it.
        if !order.chains.knows(&self.customary, act.epoch) {
            finding.severity = severity;
        }
        finding
    }
}

/// Reports an access to an allocation that was freed at `freed_at`.
pub(in crate::check) fn report_after_free(
    context: Context<'_>,
    touch: HostTouch,
    region: &Region,
    freed_at: Site,
) {
    let byte = region.byte(context.findings, touch.start.wrapping_sub(region.address.0) as i64);
    let mut finding = host_use_after_free(context, touch.kind != TouchKind::Load, &byte, freed_at);
    finding.labels.push(region.origin(context.findings));
    context.findings.report(finding);
}
