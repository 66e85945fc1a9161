//! Kernels that the host has waited for, and whose writes to non-coherent memory no fence has published.

use std::sync::Arc;

use super::access::Access;
use super::work::Work;
use crate::base::{Finding, Findings};
use crate::check::clock::Clock;
use crate::check::flags::{Meeting, Part};
use crate::check::order::Order;
use crate::check::streams::Unfenced;
use crate::event::Claim;

/// Each with the record that the host waited for. Their claims on those bytes last until the fence.
#[derive(Default)]
pub(super) struct Unpublished(Vec<(Arc<Work>, Unfenced)>);

fn cached(work: &Work) -> impl Iterator<Item = (usize, &Part)> {
    work.parts.iter().enumerate().filter(|it| it.1.needs_system_fence)
}

impl Unpublished {
    /// A wait is about to tell the host of all that `learned` knows, which may be some of the `ended` work.
    pub(super) fn waited<'a>(
        &mut self,
        claims: &mut Vec<(Claim, i32)>,
        order: &Order,
        learned: &Clock,
        ended: impl Iterator<Item = &'a Arc<Work>>,
    ) {
        let record = order.streams.fences.resumed;
        let is_covered = |work: &Work| order.chains.knows(learned, work.act.epoch);
        let is_exposed = |work: &Work| {
            record.zip(work.act.operation.as_ref()).is_some_and(|it| it.0.exposes(it.1))
        };
        self.forget(claims, |work| is_covered(work) && !is_exposed(work));
        let Some(record) = record else { return };
        for work in ended.filter(|it| is_covered(it) && is_exposed(it)) {
            if !order.host_knows(work.act.epoch) && cached(work).next().is_some() {
                // A loop that never waits with a fence must not grow the list.
                self.forget(claims, |earlier| earlier.has_same_parts(work));
                claims.extend(cached(work).map(|it| (it.1.claim(), 1)));
                self.0.push((work.clone(), record));
            }
        }
    }

    pub(super) fn forget(
        &mut self,
        claims: &mut Vec<(Claim, i32)>,
        mut is_void: impl FnMut(&Arc<Work>) -> bool,
    ) {
        for (work, _) in self.0.extract_if(.., |it| is_void(&it.0)) {
            claims.extend(cached(&work).map(|it| (it.1.claim(), -1)));
        }
    }

    /// Notes the bytes of `access` that are still in a GPU's cache.
    pub(super) fn meet(&self, order: &Order, access: &mut Access) {
        // A customary wait has a fence too.
        for (work, _) in &self.0 {
            for (index, part) in cached(work) {
                if let Some(byte) = access.touch.first_byte_in(&part.ranges)
                    && !order.chains.knows(&access.customary, work.act.epoch)
                {
                    access.meetings.push((work.clone(), Meeting::Unpublished, index, byte));
                }
            }
        }
    }

    pub(super) fn name_event(&self, findings: &Findings, finding: &mut Finding, work: &Arc<Work>) {
        let record = self.0.iter().find(|it| Arc::ptr_eq(&it.0, work));
        let text = "the host waited for this record, which has no fence of system scope";
        finding.labels.extend(record.map(|it| findings.label(text, it.1.recorded_at)));
    }
}
