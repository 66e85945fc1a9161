//! A producer's steps: claim, wait for room, write, publish, ring.

use std::ops::Range;
use std::sync::atomic::Ordering::{self, SeqCst};

use doorbell::aql::{Header, Packet};
use doorbell::info::QueueType;

use super::{Claim, Watch, is_zeroed};
use crate::check::{Checker, Context};
use crate::host::releases;
use crate::machine::Queue;
use crate::{Hazard, Severity};

pub(super) fn claim(context: Context<'_>, queue: &Queue, watch: &mut Watch, ids: Range<u64>) {
    if ids.is_empty() {
        return watch.claims.retain(|claim| claim.ids.end <= ids.end);
    }
    let unrung = |claim: &&Claim| {
        claim.thread != context.thread
            && claim.ids.end > watch.fetched.max(queue.rung.end.load(SeqCst))
            && queue.header(claim.ids.end - 1).is_invalid()
    };
    if let Some(other) =
        watch.claims.back().filter(|_| queue.queue_type == QueueType::Single).filter(unrung)
    {
        let message =
            format!("{queue} was made for a single producer, and two threads submit to it at once");
        let mut finding = context.finding(
            Hazard::SingleQueueManyProducers,
            Severity::Error,
            message,
            "claimed here",
        );
        finding.labels.push(context.machine.label(
            format!(
                "another thread claimed packet {} here, and has not published it",
                other.ids.start
            ),
            other.site,
        ));
        context.machine.report(finding);
    }
    if ids.start < queue.rung.end.load(SeqCst) && !context.machine.sees_everything() {
        watch.unrung = Some((ids.start, context.site));
    }
    // A program that only ever moves the index must not fill memory.
    if watch.claims.len() as u64 <= 2 * queue.size() + 1024 {
        watch.claims.push_back(Claim { ids, thread: context.thread, site: context.site });
    }
}

impl Checker {
    /// Whether the host has grounds to think that the slot for `id` is free.
    pub(super) fn knows_of_room(&self, context: Context<'_>, watch: &mut Watch, id: u64) -> bool {
        let Some(previous) =
            id.checked_sub(watch.queue.size()).filter(|&it| it >= watch.queue.first_id)
        else {
            return true;
        };
        let by_signal = watch
            .slot(id)
            .completed
            .is_some_and(|(done, epoch)| done >= previous && self.knows(context, epoch));
        watch.queue.known_read.load(SeqCst) > previous + 1 || by_signal && watch.reset > previous
    }

    /// Checks the first write to the slot for `id` that the Rust API or a trap shows.
    pub(super) fn check_room(&self, context: Context<'_>, watch: &mut Watch, id: u64) {
        let queue = watch.queue.clone();
        let previous = id.wrapping_sub(queue.size());
        let why = if id >= watch.reset + queue.size() {
            "still holds"
        } else if context.machine.sees_everything() && !self.knows_of_room(context, watch, id) {
            "was never seen to be free of"
        } else if watch
            .slot(id)
            .retired
            .is_some_and(|(.., stamp)| !context.machine.host.is_past(stamp))
        {
            "this thread has seen, but never acquired, to be free of"
        } else {
            return;
        };
        let message =
            format!("packet {id} of {queue} is written to a slot that {why} packet {previous}");
        watch.break_with(context, Hazard::RingOverrun, id, message, "written here");
    }

    pub(super) fn write(
        &mut self,
        context: Context<'_>,
        watch: &mut Watch,
        id: u64,
        whole: Option<&Packet>,
    ) {
        let queue = watch.queue.clone();
        self.fenced.remove(&context.thread);
        self.check_room(context, watch, id);
        watch.slot(id).written = Some((id, context.site, context.machine.host.stamp()));
        let exposed = id < watch.fetched
            || !queue.header(id).is_invalid()
            || whole.is_some_and(|it| !it.header.is_invalid());
        if !exposed || id >= watch.fetched && watch.is_guarded(id, context.thread) {
            return;
        }
        let (hazard, message) = match whole {
            Some(packet) if is_zeroed(packet) => (
                Hazard::SlotHeaderZeroed,
                format!(
                    "the slot of packet {id} of {queue} is given a header of type 0, which is a vendor packet and not an empty slot"
                ),
            ),
            _ => (
                Hazard::HeaderBeforeBody,
                format!(
                    "the body of packet {id} of {queue} is written after its header, when the processor may already have read it"
                ),
            ),
        };
        watch.break_with(context, hazard, id, message, "written here");
    }

    pub(super) fn store_header(
        &mut self,
        context: Context<'_>,
        watch: &mut Watch,
        id: u64,
        header: Header,
        setup: Option<u16>,
        order: Ordering,
    ) {
        let queue = watch.queue.clone();
        let now = queue.packet(id);
        if header.is_invalid() {
            // Only the consumer of a soft queue turns a valid header back.
            if queue.info.agent.is_none() && !now.header.is_invalid() {
                watch.fetched = watch.fetched.max(id + 1);
                self.reset(context, watch, id);
            }
            return;
        }
        self.check_room(context, watch, id);
        if id < queue.rung.end.load(SeqCst) {
            watch.unrung = Some((id, context.site));
        }
        let has_body = watch.slot(id).written.is_some_and(|written| written.0 == id);
        let (hazard, flaw) = if id >= watch.fetched && watch.is_guarded(id, context.thread) {
            return;
        } else if is_zeroed(&Packet { header, setup: setup.unwrap_or(now.setup), ..now }) {
            (
                Hazard::SlotHeaderZeroed,
                "with type 0, which is a vendor packet and not an empty slot",
            )
        } else if id < watch.fetched || !now.header.is_invalid() {
            (Hazard::HeaderStoreNotAtomic, "twice, so the processor may read the first")
        } else if has_body && !releases(order) && !self.fenced.contains(&context.thread) {
            (
                Hazard::HeaderStoreNotAtomic,
                "by a relaxed store with no fence before it, so it may be seen before its body",
            )
        } else {
            return;
        };
        watch.break_with(
            context,
            hazard,
            id,
            format!("the header of packet {id} of {queue} is published {flaw}"),
            "published here",
        );
    }

    pub(super) fn ring(&mut self, context: Context<'_>, queue: &Queue, watch: &mut Watch, id: u64) {
        let (written, previous) =
            (queue.write_index().load(SeqCst), watch.last_ring.replace((id, context.site)));
        watch.unrung = None;
        let flag = |hazard, severity, message| {
            context.machine.report(context.finding(hazard, severity, message, "rung here"))
        };
        if id as i64 >= 0 && id >= written {
            let severity = if id == written { Severity::Warning } else { Severity::Error };
            flag(
                Hazard::DoorbellAhead,
                severity,
                format!(
                    "{queue} is rung with {id}, but its write index is {written}, so no such packet is claimed"
                ),
            );
        } else if let Some((higher, _)) = previous
            .filter(|it| queue.queue_type == QueueType::Single && it.0 > id && it.0 < written)
        {
            flag(
                Hazard::SingleQueueManyProducers,
                Severity::Error,
                format!("{queue}, made for a single producer, is rung with {id} after {higher}"),
            );
        }
        if id < written && !context.machine.sees_everything() {
            self.compare_at_ring(context, queue, watch, id);
        }
        let end = queue
            .rung
            .end
            .load(SeqCst)
            .max(id.saturating_add(1))
            .min(written)
            .min(watch.reset + queue.size());
        while watch.scanned < end && self.find_published(context, watch, watch.scanned) {
            watch.scanned += 1;
        }
        if (watch.scanned..end).contains(&id) {
            self.find_published(context, watch, id);
        }
    }
}
