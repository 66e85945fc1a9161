//! Turns what the emulator found inside a kernel into findings, with the help of its source.

use std::sync::{Arc, Mutex};

use doorbell::Address;
use doorbell_host::lock;
use doorbell_isa::{self as isa, FindingKind, Level};
use rustc_hash::FxHashMap;

use super::atomicity::{Atomicity, Evidence};
use super::attempt::Attempt;
use crate::base::Finding;
use crate::event::KernelFacts;
use crate::state::Allocation;

/// Remembers what the source says, since a kernel raises the same doubts at every dispatch.
#[derive(Default)]
pub(super) struct Verdicts {
    /// By the number of the code's allocation, the instruction, and whether it may be an exchange.
    evidence: Mutex<FxHashMap<(u64, u64, bool), Evidence>>,
}

impl Verdicts {
    fn evidence(&self, kernel: &KernelFacts, pc: u64, may_be_exchange: bool) -> Evidence {
        let key = (kernel.code.as_ref().map_or(0, |it| it.1.number), pc, may_be_exchange);
        *lock(&self.evidence)
            .entry(key)
            .or_insert_with(|| Evidence::of(kernel, pc, may_be_exchange))
    }

    /// A finding's level once debug information and the source have had their say, and a note.
    fn settle(&self, kernel: &KernelFacts, inner: &isa::Finding) -> (Level, Option<&'static str>) {
        if inner.kind == FindingKind::MissingWaitStates
            && kernel.code.as_ref().is_some_and(|it| it.0.is_from_gcc())
        {
            return (
                Level::Warning,
                Some("GCC compiled this, and leaves out some wait states by itself"),
            );
        }
        let Some(doubt) = inner.doubt else { return (inner.level, None) };
        let sites = [Some(&inner.site), inner.other.as_ref()].into_iter().zip(doubt.sides);
        let doubted = sites.filter_map(|(site, is_doubted)| site.filter(|_| is_doubted));
        let evidence = doubted.map(|site| self.evidence(kernel, site.pc, doubt.may_be_exchange));
        let open = Vec::from_iter(evidence.filter(|it| it.in_binary != Atomicity::Atomic));
        let is_named = open.iter().all(|it| it.in_text == Atomicity::Atomic);
        let may_be_exchanges = open.iter().all(|it| it.in_binary == Atomicity::MaybeExchange);
        if inner.level == Level::Error && !may_be_exchanges {
            let note = "the source names an atomic builtin here, which this target encodes as a plain access; \
                if both sides are atomic, suppress this finding, or use a scope wider than the work-group's";
            (Level::Error, is_named.then_some(note))
        } else if is_named {
            (Level::Quiet, None)
        } else if open.iter().any(|it| it.in_text == Atomicity::Plain) {
            let note = "this is a race, and only a warning since the binary alone does not show it: this target encodes an atomic in the same way";
            (doubt.if_plain.min(Level::Warning), (doubt.if_plain == Level::Error).then_some(note))
        } else {
            let note = "an atomic store or an unused atomic exchange can look like a plain store, and is no race; \
                with -g and the source at hand, doorbell can usually tell";
            (inner.level.min(Level::Warning), doubt.may_be_exchange.then_some(note))
        }
    }

    pub(super) fn report(&self, attempt: &Attempt<'_>, inner: &isa::Finding) {
        if let (FindingKind::Overread { size }, Some(address)) = (inner.kind, inner.address) {
            return attempt.overread(address, size.into(), inner);
        }
        let (level, note) = self.settle(attempt.kernel, inner);
        if level == Level::Quiet {
            return;
        }
        let mut finding = attempt.kernel.translate(&isa::Finding { level, ..inner.clone() });
        let memory = &attempt.link.state.memory;
        let is_junk =
            matches!(inner.kind, FindingKind::UninitialisedRead | FindingKind::JunkStored { .. });
        let mut first_computed = Vec::new();
        if let Some(address) =
            inner.address.filter(|_| is_junk || inner.kind == FindingKind::GlobalRace)
            && let Some(allocation) = memory.find(Address(address))
        {
            // The host may have written it while the kernel ran.
            let offset = address - allocation.address.0;
            if is_junk && allocation.host_has_touched(offset) {
                return;
            } else if is_junk
                && allocation
                    .written
                    .as_ref()
                    .is_some_and(|it| it.first_result(offset..offset + 1).is_some())
            {
                first_computed.clone_from(&lock(&allocation.junk_from));
            }
            name_memory(attempt, &mut finding, is_junk, &allocation, address);
        }
        if let FindingKind::JunkStored { region } = inner.kind {
            // Junk that was a result already has had its warning.
            let is_news = first_computed.is_empty();
            if is_news {
                first_computed.clone_from(&finding.labels);
                first_computed[0] = attempt.kernel.label("first computed on here", &inner.site);
            }
            memory.find(Address(region)).inspect(|it| *lock(&it.junk_from) = first_computed);
            if !is_news {
                return;
            }
            finding.notes.push("this is harmless unless that result reaches the host, or decides an address or a branch, which is an error".into());
        } else {
            finding.labels.extend(first_computed);
        }
        finding.notes.extend(note.map(str::to_owned));
        attempt.link.sink.blame(attempt.work, finding, false);
    }
}

fn name_memory(
    attempt: &Attempt<'_>,
    finding: &mut Finding,
    is_junk: bool,
    allocation: &Arc<Allocation>,
    address: u64,
) {
    let findings = &attempt.link.state.findings;
    let byte = allocation.byte(findings, (address - allocation.address.0) as i64);
    match is_junk {
        true => finding.message += &format!("; it came from {byte}"),
        false => finding.notes.push(format!("that is {byte}")),
    }
    finding.labels.push(allocation.origin(findings));
}
