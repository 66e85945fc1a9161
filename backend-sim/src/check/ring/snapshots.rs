//! A C program's stores to a ring, which no call shows.
//!
//! Each slot is compared with how it looked when it was first seen published, and with
//! `--trap-stores` with how it looked before each store.

use std::sync::atomic::Ordering::SeqCst;

use doorbell::aql::Packet;

use super::{Watch, is_zeroed};
use crate::check::{Checker, Context};
use crate::machine::Queue;
use crate::observe::WorkId;
use crate::{Hazard, Severity};

impl Watch {
    /// Reports that the bytes of packet `id` changed while they were the processor's.
    pub(super) fn changed(&mut self, context: Context<'_>, id: u64, before: &Packet, now: &Packet) {
        let queue = self.queue.clone();
        let (lap, written) = (id + queue.size(), queue.write_index().load(SeqCst));
        let (hazard, message) = if written > lap {
            (
                Hazard::RingOverrun,
                format!(
                    "packet {lap} of {queue} was written over packet {id}, whose slot had not been given back"
                ),
            )
        } else if is_zeroed(before) {
            (
                Hazard::SlotHeaderZeroed,
                format!(
                    "the header of packet {id} of {queue} was zero, a vendor packet, before it was filled in"
                ),
            )
        } else if (before.body, before.completion_signal) == (now.body, now.completion_signal) {
            (
                Hazard::HeaderStoreNotAtomic,
                format!(
                    "the first 32 bits of packet {id} of {queue} changed after it was published"
                ),
            )
        } else {
            (
                Hazard::HeaderBeforeBody,
                format!(
                    "the body of packet {id} of {queue} changed after its header was published"
                ),
            )
        };
        self.break_with(context, hazard, id, message, "noticed here");
    }
}

impl Checker {
    pub(super) fn trapped(
        &mut self,
        context: Context<'_>,
        watch: &mut Watch,
        offset: u64,
        before: &Packet,
    ) {
        let queue = watch.queue.clone();
        let (written, now) = (queue.write_index().load(SeqCst), queue.packet(offset / 64));
        // The slot's newest claimed id. A producer that is ahead of a full ring has not written yet.
        let newest = |end: u64| {
            end.checked_sub(1).and_then(|last| {
                last.checked_sub(last.wrapping_sub(offset / 64) & (queue.size() - 1))
            })
        };
        let Some(id) = newest(written.min(watch.reset + queue.size())) else { return };
        let body = |packet: &Packet| (packet.body, packet.completion_signal);
        let (in_body, published) = (offset % 64 >= 4, !before.header.is_invalid());
        // An id that has been given back may be a lone producer's next, written before it is claimed.
        if id < watch.reset || watch.is_guarded(id, context.thread) {
            return;
        }
        if published && (in_body || now != *before) {
            let after =
                if in_body { Packet { body: before.body.map(|word| !word), ..now } } else { now };
            watch.changed(context, id, before, &after);
        } else if is_zeroed(&now) {
            let message = format!(
                "the slot of packet {id} of {queue} is given a header of type 0, which is a vendor packet and not an empty slot"
            );
            watch.break_with(context, Hazard::SlotHeaderZeroed, id, message, "written here");
        } else if !now.header.is_invalid() && body(&now) != body(before) {
            let message = format!(
                "the header of packet {id} of {queue} is stored together with its body, not after it"
            );
            watch.break_with(context, Hazard::HeaderBeforeBody, id, message, "written here");
        }
    }

    /// What a ring tells of the stores that a C program made before it.
    pub(super) fn compare_at_ring(
        &mut self,
        context: Context<'_>,
        queue: &Queue,
        watch: &mut Watch,
        id: u64,
    ) {
        let machine = context.machine;
        let claim = watch.claim_of(id).map(|claim| (claim.thread, claim.site));
        self.bypasses_calls |= machine.inbox.is_device_thread(machine.host);
        // Whoever moves the write index with no call can be expected to read the other with none.
        let loads_by_call = claim.is_some() && !self.bypasses_calls;
        if let Some((_, site)) = claim.filter(|it| it.0 == context.thread)
            && id >= watch.fetched
            && queue.header(id).is_invalid()
        {
            watch.unrung = Some((id, site));
        }
        if id >= watch.reset + queue.size() {
            self.check_room(context, watch, id);
        } else if loads_by_call && !self.knows_of_room(context, watch, id) {
            let message = format!(
                "packet {id} of {queue} was written to a slot that was never seen to be free of packet {}",
                id - queue.size()
            );
            if queue.known_read.load(SeqCst) > 0 {
                watch.break_with(context, Hazard::RingOverrun, id, message, "rung here");
            } else if !std::mem::replace(&mut watch.blind_warned, true) {
                let mut finding =
                    context.finding(Hazard::RingOverrun, Severity::Warning, message, "rung here");
                finding.notes.push("the read index was never loaded by a call; this is harmless if the program reads it directly".to_owned());
                context.machine.report(finding);
            }
        }
        self.compare(context, watch, id);
    }

    /// Compares the slot of a packet that was seen published with how it looked then.
    pub(in crate::check) fn compare(&mut self, context: Context<'_>, watch: &mut Watch, id: u64) {
        let queue = &*watch.queue;
        let now = queue.packet(id);
        let before = if id >= watch.reset {
            self.pending
                .get(&WorkId::Packet { queue: queue.info.id, id })
                .and_then(|pending| pending.packet)
        } else {
            // It has run, and nobody has the right to its slot yet. A valid header there is that
            // of a lone producer's next packet, written before it is claimed.
            let unclaimed =
                queue.write_index().load(SeqCst) <= id + queue.size() && now.header.is_invalid();
            watch
                .slot(id)
                .retired
                .filter(|it| it.0 == id && unclaimed)
                .map(|(_, before, _)| before.with_header(now.header))
        };
        if let Some(before) = before.filter(|before| *before != now) {
            watch.changed(context, id, &before, &now);
        }
    }
}
