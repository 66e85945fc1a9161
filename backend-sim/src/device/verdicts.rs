//! Turns what the emulator found inside a kernel into findings, with the help of its source.

use std::sync::{Arc, Mutex};

use doorbell::Address;
use doorbell_host::lock;
use doorbell_isa::{self as isa, FindingKind, Level};
use rustc_hash::FxHashMap;

use super::attempt::Attempt;
use super::expression::Atomicity;
use crate::base::Finding;
use crate::event::KernelFacts;
use crate::state::Allocation;

/// Remembers what the source says, since a kernel raises the same doubts at every dispatch.
#[derive(Default)]
pub(super) struct Verdicts {
    /// By the number of the code's allocation, the instruction, and whether it may be an exchange.
    atomicity: Mutex<FxHashMap<(u64, u64, bool), Atomicity>>,
}

impl Verdicts {
    fn atomicity(&self, kernel: &KernelFacts, pc: u64, may_be_exchange: bool) -> Atomicity {
        let Some((_, region)) = &kernel.code else { return Atomicity::Unknown };
        let judge = || Atomicity::of(kernel, pc, may_be_exchange);
        *lock(&self.atomicity).entry((region.number, pc, may_be_exchange)).or_insert_with(judge)
    }

    /// A finding's level once the source has had its say, and a note if it could not settle it.
    fn settle(&self, kernel: &KernelFacts, inner: &isa::Finding) -> (Level, Option<&'static str>) {
        let Some(doubt) = inner.doubt else { return (inner.level, None) };
        let sites = [Some(&inner.site), inner.other.as_ref()].into_iter().zip(doubt.sides);
        let doubted = sites.filter_map(|(site, is_doubted)| site.filter(|_| is_doubted));
        let sides: Vec<_> =
            doubted.map(|site| self.atomicity(kernel, site.pc, doubt.may_be_exchange)).collect();
        let note = "an atomic store or an unused atomic exchange can look like a plain store, and is no race; \
            with -g and the source at hand, doorbell can usually tell";
        if sides.contains(&Atomicity::Plain) {
            (doubt.if_plain, None)
        } else if sides.iter().all(|&it| it == Atomicity::Atomic) {
            (Level::Quiet, None)
        } else if sides.contains(&Atomicity::MaybeExchange) {
            (inner.level.min(Level::Warning), Some(note))
        } else {
            (inner.level, doubt.may_be_exchange.then_some(note))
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
        let is_global =
            matches!(inner.kind, FindingKind::GlobalRace | FindingKind::UninitialisedRead);
        if let Some(address) = inner.address.filter(|_| is_global)
            && let Some(allocation) = attempt.link.state.memory.find(Address(address))
        {
            // The host may have written it while the kernel ran.
            let offset = address - allocation.address.0;
            if inner.kind == FindingKind::UninitialisedRead && allocation.host_has_touched(offset) {
                return;
            }
            name_memory(attempt, &mut finding, inner.kind, &allocation, address);
        }
        finding.notes.extend(note.map(str::to_owned));
        attempt.link.sink.blame(attempt.work, finding, false);
    }
}

fn name_memory(
    attempt: &Attempt<'_>,
    finding: &mut Finding,
    kind: FindingKind,
    allocation: &Arc<Allocation>,
    address: u64,
) {
    let findings = &attempt.link.state.findings;
    let byte = allocation.byte(findings, (address - allocation.address.0) as i64);
    match kind {
        FindingKind::UninitialisedRead => finding.message += &format!("; it came from {byte}"),
        _ => finding.notes.push(format!("that is {byte}")),
    }
    finding.labels.push(allocation.origin(findings));
}
