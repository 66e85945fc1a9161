//! A producer's steps: claim, wait for room, write, publish, ring.

use std::ops::Range;

use doorbell::aql::Header;
use doorbell::info::QueueType;

use super::watch::{Claim, Watch, is_zeroed};
use crate::base::{Hazard, Severity};
use crate::check::act::Context;
use crate::check::order::Order;
use crate::event::Indices;

pub(super) fn claim(context: Context<'_>, watch: &mut Watch, ids: Range<u64>, follows_hole: bool) {
    if ids.is_empty() {
        return watch.claims.retain(|claim| claim.ids.end <= ids.end);
    }
    let is_unrung = |claim: &&Claim| {
        claim.actor != context.actor && claim.ids.end > watch.fetched.max(watch.rung)
    };
    if let Some(other) = watch.claims.back().filter(|_| follows_hole).filter(is_unrung) {
        let message = format!(
            "{} was made for a single producer, and two threads submit to it at once",
            watch.queue
        );
        let mut finding = context.finding(
            Hazard::SingleQueueManyProducers,
            Severity::Error,
            message,
            "claimed here",
        );
        let text = format!(
            "another thread claimed packet {} here, and has not published it",
            other.ids.start
        );
        finding.labels.push(context.findings.label(text, other.site));
        context.findings.report(finding);
    }
    if ids.start < watch.rung {
        watch.unrung = Some((ids.start, context.site));
    }
    // A program that only ever moves the index must not fill memory.
    if watch.claims.len() as u64 <= 2 * watch.queue.size + 1024 {
        watch.claims.push_back(Claim { ids, actor: context.actor, site: context.site });
    }
}

/// One step of a producer on packet `id`.
pub(super) struct Producing<'a> {
    pub(super) context: Context<'a>,
    pub(super) order: &'a Order,
    pub(super) watch: &'a mut Watch,
    pub(super) id: u64,
    pub(super) indices: Indices,
}

impl Producing<'_> {
    /// Whether the host has grounds to think that the slot is free.
    pub(super) fn knows_of_room(&mut self) -> bool {
        let Self { context, order, id, .. } = *self;
        let queue = self.watch.queue;
        let Some(previous) = id.checked_sub(queue.size).filter(|&it| it >= queue.first_id) else {
            return true;
        };
        let completed = self.watch.slot(id).completed;
        let by_signal = completed
            .is_some_and(|(done, epoch)| done >= previous && order.knows(context.actor, epoch));
        self.indices.seen_read > Some(previous) || by_signal && self.watch.reset > previous
    }

    /// Checks a write to the slot.
    pub(super) fn check_room(&mut self) {
        let Self { context, id, .. } = *self;
        let (queue, retired) = (self.watch.queue, self.watch.slot(id).retired);
        let (why, severity) = if id >= self.watch.reset + queue.size {
            ("still holds", Severity::Error)
        } else if !self.knows_of_room() {
            ("was never seen to be free of", Severity::Error)
        } else if let Some(how) = context.unordered_with(retired.and_then(|it| it.2)) {
            (
                "this thread has seen, but never acquired, to be free of",
                context.severity_of(how, true),
            )
        } else {
            return;
        };
        let previous = id.wrapping_sub(queue.size);
        let message =
            format!("packet {id} of {queue} is written to a slot that {why} packet {previous}");
        self.watch.report(
            context,
            id,
            context.finding(Hazard::RingOverrun, severity, message, "written here"),
        );
    }

    fn is_guarded(&self) -> bool {
        self.id >= self.watch.fetched
            && self.watch.is_guarded(self.id, self.context.actor, self.indices.write)
    }

    /// The body was written, and with `first_word` the header and setup too.
    pub(super) fn write(&mut self, first_word: Option<(Header, u16)>) {
        let Self { context, id, .. } = *self;
        self.check_room();
        let slot = self.watch.slot(id);
        let was_published = slot.is_published;
        slot.written = Some((id, context.site, context.stamp()));
        slot.is_published = first_word.map_or(was_published, |it| !it.0.is_invalid());
        if !(was_published || slot.is_published || id < self.watch.fetched) || self.is_guarded() {
            return;
        } else if first_word.is_some_and(|(header, setup)| is_zeroed(header, setup)) {
            return self.watch.report_zeroed(context, id);
        }
        let message = format!(
            "the body of packet {id} of {} is written after its header, when the processor may already have read it",
            self.watch.queue
        );
        self.watch.break_with(context, Hazard::HeaderBeforeBody, id, message, "written here");
    }

    /// A valid header was stored, by a release or after a release fence if it `is_released`.
    pub(super) fn publish(&mut self, header: Header, setup: u16, is_released: bool) {
        let Self { context, id, .. } = *self;
        self.check_room();
        if id < self.watch.rung {
            self.watch.unrung = Some((id, context.site));
        }
        let slot = self.watch.slot(id);
        let has_body = slot.written.is_some_and(|written| written.0 == id);
        let was_published = std::mem::replace(&mut slot.is_published, true);
        let (hazard, flaw) = if self.is_guarded() {
            return;
        } else if is_zeroed(header, setup) {
            (
                Hazard::SlotHeaderZeroed,
                "with type 0, which is a vendor packet and not an empty slot",
            )
        } else if id < self.watch.fetched || was_published {
            (Hazard::HeaderStoreNotAtomic, "twice, so the processor may read the first")
        } else if has_body && !is_released {
            (
                Hazard::HeaderStoreNotAtomic,
                "by a relaxed store with no fence before it, so it may be seen before its body",
            )
        } else {
            return;
        };
        let message =
            format!("the header of packet {id} of {} is published {flaw}", self.watch.queue);
        self.watch.break_with(context, hazard, id, message, "published here");
    }

    pub(super) fn ring(&mut self) {
        let Self { context, id, indices: Indices { write, .. }, .. } = *self;
        let (queue, previous) =
            (self.watch.queue, self.watch.last_ring.replace((id, context.site)));
        let flag = |hazard, severity, message| {
            context.findings.report(context.finding(hazard, severity, message, "rung here"))
        };
        self.watch.unrung = None;
        // A negative value names no packet.
        let is_id = id as i64 >= 0;
        if is_id {
            self.watch.rung = self.watch.rung.max(id + 1);
        }
        let went_back =
            |it: &(u64, _)| queue.queue_type == QueueType::Single && it.0 > id && it.0 < write;
        if is_id && id >= write {
            let message = format!(
                "{queue} is rung with {id}, but its write index is {write}, so no such packet is claimed"
            );
            flag(
                Hazard::DoorbellAhead,
                if id == write { Severity::Warning } else { Severity::Error },
                message,
            );
        } else if let Some((higher, _)) = previous.filter(went_back) {
            let message =
                format!("{queue}, made for a single producer, is rung with {id} after {higher}");
            flag(Hazard::SingleQueueManyProducers, Severity::Error, message);
        }
    }
}
