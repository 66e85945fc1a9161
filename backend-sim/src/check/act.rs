//! Who did what, as findings name them.

use std::fmt;
use std::sync::Arc;

use doorbell::AgentId;
use doorbell_host::{Moment, Stamp, Unordered};

use super::clock::Epoch;
use super::streams::Operation;
use crate::base::{
    Actor, Finding, Findings, Hazard, Label, Severity, Site, ThreadRaces, Unchecked, WorkId,
    WorkName, is_runtime_kernel, target_region,
};
use crate::event::KernelFacts;

/// Who caused an event, and where its findings go.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub(super) findings: &'a Findings,
    pub(super) thread_races: ThreadRaces,
    pub(super) actor: Actor,
    pub(super) site: Site,
    pub(super) moment: Option<&'a Moment>,
}

impl Context<'_> {
    /// A finding whose first label is this call.
    pub(super) fn finding(
        &self,
        hazard: Hazard,
        severity: Severity,
        message: String,
        here: &str,
    ) -> Finding {
        let mut finding = Finding::new(hazard, severity, message);
        if self.site != Site::Unknown {
            finding.labels.push(self.findings.label(here, self.site));
        }
        finding
    }

    pub(super) fn stamp(&self) -> Option<Stamp> {
        self.moment.map(Moment::stamp)
    }

    /// `None` unless threads are told apart, and `earlier` does not happen before this event.
    pub(super) fn unordered_with(&self, earlier: Option<Stamp>) -> Option<Unordered> {
        let (moment, earlier) = self.moment.zip(earlier)?;
        if moment.has_forgotten(earlier) {
            self.findings.give_up(Unchecked::ManyTimelines);
        }
        moment.unordered_with(earlier)
    }

    /// How grave that is, if one side `is_device`'s or if both are threads.
    pub(super) fn severity_of(&self, unordered: Unordered, is_device: bool) -> Severity {
        let severity = match is_device {
            _ if unordered.is_certain => Severity::Error,
            true if unordered.by_weak_flag => Severity::Error,
            true => self.thread_races.with_device,
            false => self.thread_races.with_thread,
        };
        let is_doubtful = severity == Severity::Error && !doorbell_host::confirm(unordered);
        if is_doubtful { Severity::Warning } else { severity }
    }
}

/// A packet, a copy or an access by the host.
#[derive(Clone)]
pub(super) struct Act {
    pub(super) doer: Doer,
    /// Where it was submitted, or done.
    pub(super) site: Site,
    pub(super) kernel: Option<Arc<KernelFacts>>,
    /// What the program calls it, if not a packet or a copy.
    pub(super) name: Option<WorkName>,
    /// Its place in a stream or a graph, if it is work that the program asked HIP for.
    pub(super) operation: Option<Arc<Operation>>,
    pub(super) agent: AgentId,
    /// [`Act::UNSTARTED`] until it starts.
    pub(super) epoch: Epoch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Doer {
    Work(WorkId),
    Host(Actor),
}

impl Act {
    pub(super) const UNSTARTED: Epoch = Epoch::Host(u64::MAX);
    /// The epoch of HIP's own work. No program can order that, so it comes before everything.
    pub(super) const HIPS_OWN: Epoch = Epoch::Host(0);

    /// `None` for the host.
    pub(super) fn work(&self) -> Option<WorkId> {
        if let Doer::Work(work) = self.doer { Some(work) } else { None }
    }

    pub(super) fn submitted(&self, findings: &Findings) -> Label {
        findings.label(format!("{self} was submitted here"), self.site)
    }

    /// Reports a finding about this work, with its kernel, where it was submitted, and `more`.
    pub(super) fn blame(&self, findings: &Findings, mut finding: Finding, more: Option<Label>) {
        finding.kernel = finding.kernel.or_else(|| self.kernel.as_ref().map(|it| it.name()));
        finding.labels.extend([self.submitted(findings)].into_iter().chain(more));
        findings.report(finding);
    }
}

impl fmt::Display for Act {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.work(), &self.kernel, self.name) {
            (None, ..) => f.write_str("the host"),
            (_, Some(kernel), Some(name)) if is_runtime_kernel(&kernel.symbol.name) => {
                f.write_str(&name.describe("a copy or fill"))
            }
            (_, Some(kernel), Some(name)) => f.write_str(&name.describe(kernel)),
            (Some(WorkId::Copy(_)), _, Some(name)) => f.write_str(&name.describe("a copy")),
            (_, None, Some(name)) => f.write_str(&name.describe("a wait")),
            // An OpenMP program knows nothing of packets.
            (_, Some(kernel), None) if target_region(&kernel.name()).is_some() => kernel.fmt(f),
            (Some(work), Some(kernel), None) => write!(f, "{kernel} ({work})"),
            (Some(work), None, None) => work.fmt(f),
        }
    }
}

/// The same finding, for work that was submitted after the free. No wait would have helped.
pub(super) fn use_after_free(mut finding: Finding) -> Finding {
    finding.message.insert_str(0, "use after free: ");
    finding.advice = Some("Free the memory only after the last work that uses it has been submitted, and drop every copy of the pointer, those in graphs and arguments too.".to_owned());
    finding
}

/// The finding for the host's access to `byte`, of memory that was freed at `freed_at`.
pub(super) fn host_use_after_free(
    context: Context<'_>,
    is_write: bool,
    byte: &str,
    freed_at: Site,
) -> Finding {
    let (does, done) = if is_write { ("writes", "written here") } else { ("reads", "read here") };
    let message = format!("the host {does} {byte}, which was freed");
    let mut finding = use_after_free(context.finding(
        Hazard::MemoryFreedInFlight,
        Severity::Error,
        message,
        done,
    ));
    finding.advice = Some("Free the memory only after the host's last use of it.".to_owned());
    finding.labels.push(context.findings.label("freed here", freed_at));
    finding
}
