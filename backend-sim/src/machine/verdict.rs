//! What a run came to: its findings, what ran, and what is still alive.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use doorbell_isa::{Accuracy, OpcodeSet};

use super::{AllocationKind, LoadedKernel, Machine, Site};
use crate::host::lock;
use crate::observe::Event;
use crate::report::Instructions;
use crate::{Checks, Finding, Hazard, Label, Resource, ResourceKind, Severity};

/// Distinct findings past this many are counted on the last of their kind.
const MAX_FINDINGS: usize = 1000;

#[derive(Default)]
pub(super) struct Verdict {
    findings: Vec<Finding>,
    suppressed: u64,
    /// Of kernels that have been unloaded and forgotten.
    dispatches: BTreeMap<String, u64>,
    opcodes: OpcodeSet,
}

/// What has run so far.
#[derive(Clone, Debug)]
pub struct Summary {
    /// Dispatches by demangled kernel name.
    pub dispatches: BTreeMap<String, u64>,
    /// Asynchronous copies.
    pub copies: u64,
    /// The instructions that kernels executed.
    pub opcodes: OpcodeSet,
    /// Findings that a suppression matched.
    pub suppressed: u64,
}

impl Summary {
    /// The executed instructions, as a report lists them.
    pub fn instructions(&self) -> Instructions {
        let mut instructions = Instructions::default();
        for opcode in self.opcodes.iter() {
            match opcode.accuracy {
                Accuracy::Approximate => instructions.approximate.insert(opcode.mnemonic.into()),
                _ => instructions.exact.insert(opcode.mnemonic.into()),
            };
        }
        instructions
    }
}

impl Machine {
    /// Records a finding, unless it is suppressed, and folds it into an earlier one like it.
    pub fn report(&self, finding: Finding) {
        if self.is_wrecked() {
            return;
        }
        let mut verdict = lock(&self.verdict);
        if self.config.suppressions.matches(&finding) {
            verdict.suppressed += finding.count;
            return;
        }
        let full = verdict.findings.len() >= MAX_FINDINGS;
        let kind = |it: &Finding| (it.hazard, it.severity);
        let like = |old: &Finding| old.same_as(&finding) || full && kind(old) == kind(&finding);
        let news = match verdict.findings.iter().rposition(like) {
            Some(index) => {
                let old = &mut verdict.findings[index];
                let before = old.count;
                old.count = before.saturating_add(finding.count);
                Some(&*old).filter(|new| new.count.checked_ilog2() > before.checked_ilog2())
            }
            None => {
                tracing::warn!(hazard = %finding.hazard, "{}", finding.message);
                verdict.findings.push(finding);
                verdict.findings.last()
            }
        };
        if let (Some(finding), Some(hooks)) = (news, &self.config.hooks) {
            hooks.finding(finding);
        }
    }

    pub(crate) fn report_if_checking(&self, finding: impl FnOnce() -> Finding) {
        if self.config.checks != Checks::Off {
            self.report(finding());
        }
    }

    /// The findings so far, oldest first, with their exact counts.
    pub fn findings(&self) -> Vec<Finding> {
        lock(&self.verdict).findings.clone()
    }

    pub(crate) fn take_findings(&self) -> Vec<Finding> {
        std::mem::take(&mut lock(&self.verdict).findings)
    }

    pub(crate) fn label(&self, text: impl Into<String>, site: Site) -> Label {
        Label::new(text.into(), self.frames(site))
    }

    pub(crate) fn count_opcodes(&self, opcodes: &OpcodeSet) {
        lock(&self.verdict).opcodes.union(opcodes);
    }

    /// Only the device thread calls this, so it needs no read-modify-write.
    #[inline]
    pub(crate) fn count_dispatch(&self, kernel: &LoadedKernel) {
        let before = kernel.dispatches.load(Relaxed);
        kernel.dispatches.store(before + 1, Relaxed);
        if let (0, Some(hooks)) = (before, &self.config.hooks) {
            hooks.first_dispatch(&kernel.name());
        }
    }

    pub(super) fn count_dispatches(&self, kernel: &LoadedKernel) {
        tally(&mut lock(&self.verdict).dispatches, kernel);
    }

    /// What has run so far.
    pub fn summary(&self) -> Summary {
        let kernels = self.kernels();
        let verdict = lock(&self.verdict);
        let mut dispatches = verdict.dispatches.clone();
        kernels.iter().for_each(|kernel| tally(&mut dispatches, kernel));
        let (opcodes, suppressed) = (verdict.opcodes.clone(), verdict.suppressed);
        Summary { dispatches, copies: self.copies.load(SeqCst), opcodes, suppressed }
    }

    pub(crate) fn live_resources(&self) -> Vec<Resource> {
        let mut live = Vec::new();
        let mut add = |kind, name: String, site| {
            live.push(Resource { kind, name, created: self.frames(site) })
        };
        self.live_queues()
            .iter()
            .for_each(|it| add(ResourceKind::Queue, it.to_string(), it.made_at));
        self.signals.live().for_each(|it| add(ResourceKind::Signal, it.to_string(), it.made_at()));
        let users = |kind| !matches!(kind, AllocationKind::Runtime | AllocationKind::Code);
        for allocation in self.live_allocations().iter().filter(|it| users(it.kind)) {
            add(ResourceKind::Memory, allocation.to_string(), allocation.made_at);
        }
        self.live_virtual_memory()
            .into_iter()
            .for_each(|(name, site)| add(ResourceKind::Memory, name, site));
        self.executables()
            .iter()
            .for_each(|it| add(ResourceKind::Executable, format!("{it:?}"), it.made_at));
        live
    }

    /// Reports work that is unfinished as the runtime shuts down.
    pub fn check_teardown(&self, site: Site) {
        self.emit(site, Event::ShutDown);
    }

    /// Reports each queue, signal, allocation and executable that is still alive.
    pub fn check_leaks(&self) {
        for resource in self.live_resources() {
            self.report_if_checking(|| {
                let mut finding = Finding::new(
                    Hazard::Leak,
                    Severity::Error,
                    format!("{} is still alive at the end", resource.name),
                );
                finding.labels.push(Label::new("created here".to_owned(), resource.created));
                finding
            });
        }
    }
}

fn tally(dispatches: &mut BTreeMap<String, u64>, kernel: &LoadedKernel) {
    let count = kernel.dispatches.load(Relaxed);
    if count > 0 {
        *dispatches.entry(kernel.name()).or_default() += count;
    }
}
