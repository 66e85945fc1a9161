//! A C program's stores to a ring, which no call shows.
//!
//! Each slot is compared with how it looked when it was first seen published, and with
//! `--trap-stores` with how it looked before each store.

use doorbell::aql::Packet;

use super::producer::Producing;
use super::watch::{Watch, is_zeroed};
use crate::base::{Actor, Hazard, Severity, WorkId};
use crate::check::act::Context;
use crate::check::order::{LaneId, Order};

/// Reports that the bytes of packet `id` changed while they were the processor's.
pub(super) fn changed(
    context: Context<'_>,
    watch: &mut Watch,
    id: u64,
    [before, now]: &[Packet; 2],
    written: u64,
) {
    let (queue, lap) = (watch.queue, id + watch.queue.size);
    let (hazard, message) = if written > lap {
        (
            Hazard::RingOverrun,
            format!(
                "packet {lap} of {queue} was written over packet {id}, whose slot had not been given back"
            ),
        )
    } else if is_zeroed(before.header, before.setup) {
        (
            Hazard::SlotHeaderZeroed,
            format!(
                "the header of packet {id} of {queue} was zero, a vendor packet, before it was filled in"
            ),
        )
    } else if (before.body, before.completion_signal) == (now.body, now.completion_signal) {
        (
            Hazard::HeaderStoreNotAtomic,
            format!("the first 32 bits of packet {id} of {queue} changed after it was published"),
        )
    } else {
        (
            Hazard::HeaderBeforeBody,
            format!("the body of packet {id} of {queue} changed after its header was published"),
        )
    };
    watch.break_with(context, hazard, id, message, "noticed here");
}

/// Judges one instruction's store at `offset`, given the slot before and after it.
pub(super) fn trapped(
    context: Context<'_>,
    watch: &mut Watch,
    offset: u64,
    [before, now]: &[Packet; 2],
    [read, written]: [u64; 2],
) {
    let (queue, index) = (watch.queue, offset / 64);
    watch.slot(index).is_published = !now.header.is_invalid();
    // While the thread was being stepped, its packet may have run and the slot been reused.
    if watch.reset > read + (index.wrapping_sub(read) & (queue.size - 1)) {
        return;
    }
    // The slot's newest claimed id. A producer that is ahead of a full ring has not written yet.
    let last = written.min(watch.reset + queue.size).checked_sub(1);
    let newest =
        last.and_then(|last| last.checked_sub(last.wrapping_sub(index) & (queue.size - 1)));
    // An id that has been given back may be a lone producer's next, written before it is claimed.
    let Some(id) =
        newest.filter(|&id| id >= watch.reset && !watch.is_guarded(id, context.actor, written))
    else {
        return;
    };
    let body = |packet: &Packet| (packet.body, packet.completion_signal);
    let (in_body, was_published) = (offset % 64 >= 4, !before.header.is_invalid());
    if was_published && (in_body || now != before) {
        let after =
            if in_body { Packet { body: before.body.map(|word| !word), ..*now } } else { *now };
        changed(context, watch, id, &[*before, after], written);
    } else if is_zeroed(now.header, now.setup) {
        watch.report_zeroed(context, id);
    } else if !now.header.is_invalid() && body(now) != body(before) {
        let message = format!(
            "the header of packet {id} of {queue} is stored together with its body, not after it"
        );
        watch.break_with(context, Hazard::HeaderBeforeBody, id, message, "written here");
    }
}

/// What a ring tells of the stores before it, which left `now` in the slot that it names.
pub(super) fn judge_ring(step: &mut Producing<'_>, now: &Packet) {
    let Producing { context, order, id, indices, .. } = *step;
    let (queue, claim) = (step.watch.queue, step.watch.claim_of(id).map(|it| (it.actor, it.site)));
    // Whoever moves the write index with no call can be expected to read the other with none.
    let loads_by_call = claim.is_some()
        && !order.lanes.get(&LaneId::Queue(queue.id)).is_some_and(|it| it.was_rung_directly)
        && context.actor != Actor::Device;
    if let Some((_, site)) = claim.filter(|it| it.0 == context.actor)
        && id >= step.watch.fetched
        && now.header.is_invalid()
    {
        step.watch.unrung = Some((id, site));
    }
    if id >= step.watch.reset + queue.size {
        step.check_room();
    } else if loads_by_call && !step.knows_of_room() {
        let previous = id - queue.size;
        let message = format!(
            "packet {id} of {queue} was written to a slot that was never seen to be free of packet {previous}"
        );
        let mut finding =
            context.finding(Hazard::RingOverrun, Severity::Error, message, "rung here");
        if indices.seen_read.is_none() {
            finding.severity = Severity::Warning;
            finding.notes.push("the read index was never loaded by a call; this is harmless if the program reads it directly".to_owned());
        }
        step.watch.report(context, id, finding);
    }
    compare(context, order, step.watch, id, now, indices.write);
}

/// Compares the slot of a packet that was seen published with how it looked then.
pub(super) fn compare(
    context: Context<'_>,
    order: &Order,
    watch: &mut Watch,
    id: u64,
    now: &Packet,
    written: u64,
) {
    let before = if id >= watch.reset {
        let pending = order.pending.get(&WorkId::Packet { queue: watch.queue.id, id });
        pending.and_then(|pending| pending.submission.packet)
    } else {
        // It has run, and nobody has the right to its slot yet. A valid header there is that
        // of a lone producer's next packet, written before it is claimed.
        let is_unclaimed = written <= id + watch.queue.size && now.header.is_invalid();
        let retired = watch.slot(id).retired.filter(|it| it.0 == id && is_unclaimed);
        retired.and_then(|it| it.1).map(|before| before.with_header(now.header))
    };
    if let Some(before) = before.filter(|before| before != now) {
        changed(context, watch, id, &[before, *now], written);
    }
}
