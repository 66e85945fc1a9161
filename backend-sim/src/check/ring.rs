//! The queue protocol: claim, wait for room, write, publish, ring.
//!
//! The Rust API shows each step. A C program shows only its index calls and rings, so there each
//! slot is compared with how it looked when it was first seen published.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{self, SeqCst};

use doorbell::aql::{Decoded, Header, Packet, PacketType};
use doorbell::info::QueueType;

use super::clock::Epoch;
use super::{Checker, Context};
use crate::host::{Stamp, releases};
use crate::machine::{Queue, Site};
use crate::observe::{Event, WorkId};
use crate::{Finding, Hazard, Severity};

#[derive(Clone)]
pub(super) struct Claim {
    pub(super) ids: Range<u64>,
    pub(super) thread: u32,
    pub(super) site: Site,
}

/// What is known of one slot.
#[derive(Clone, Default)]
pub(super) struct Slot {
    /// The id last written here through the Rust API, by whom and when.
    pub(super) written: Option<(u64, Site, Stamp)>,
    /// The last packet given back from here: its id, its bytes then, and when.
    retired: Option<(u64, Packet, Stamp)>,
    /// The last packet that completed from here.
    completed: Option<(u64, Epoch)>,
}

pub(super) struct Watch {
    pub(super) queue: Arc<Queue>,
    /// By id, those that are not yet fetched.
    pub(super) claims: VecDeque<Claim>,
    /// Grown as far as it is used.
    slots: Vec<Slot>,
    /// Ids below these have been seen published, fetched, and given back.
    scanned: u64,
    pub(super) fetched: u64,
    reset: u64,
    pub(super) last_ring: Option<(u64, Site)>,
    /// A packet that was published after the last ring, which covered it.
    pub(super) unrung: Option<(u64, Site)>,
    /// It holds garbage or has failed, for a reason that has been reported.
    pub(super) broken: bool,
    blind_warned: bool,
}

impl Watch {
    pub(super) fn slot(&mut self, id: u64) -> &mut Slot {
        let index = (id.wrapping_sub(self.queue.first_id) & (self.queue.size() - 1)) as usize;
        if self.slots.len() <= index {
            self.slots.resize(index + 1, Slot::default());
        }
        &mut self.slots[index]
    }

    pub(super) fn claim_of(&self, id: u64) -> Option<&Claim> {
        self.claims
            .get(self.claims.partition_point(|claim| claim.ids.end <= id))
            .filter(|claim| claim.ids.contains(&id))
    }

    /// Whether the processor cannot reach `id` yet, because of something that this thread holds
    /// back: the write index, or the header of an earlier packet.
    fn is_guarded(&self, id: u64, thread: u32) -> bool {
        let queue = &self.queue;
        let ours =
            self.claims.iter().filter(|claim| claim.thread == thread && claim.ids.start < id);
        let mut earlier =
            ours.flat_map(|claim| claim.ids.start.max(self.fetched)..claim.ids.end.min(id));
        id >= queue.write_index().load(SeqCst) || earlier.any(|id| queue.header(id).is_invalid())
    }

    /// Reports a mistake after which the ring cannot be trusted. Only the first is told.
    fn break_with(
        &mut self,
        context: Context<'_>,
        hazard: Hazard,
        id: u64,
        message: String,
        here: &str,
    ) {
        if !std::mem::replace(&mut self.broken, true) {
            let mut finding = context.finding(hazard, Severity::Error, message, here);
            let claim = self.claim_of(id).filter(|claim| claim.site != context.site);
            finding.labels.extend(claim.map(|claim| {
                context.machine.label(format!("packet {id} was claimed here"), claim.site)
            }));
            context.machine.report(finding);
        }
    }

    /// Reports that the bytes of packet `id` changed while they were the processor's.
    fn changed(&mut self, context: Context<'_>, id: u64, before: &Packet, now: &Packet) {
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

fn is_zeroed(packet: &Packet) -> bool {
    packet.header.packet_type() == Some(PacketType::Vendor)
        && packet.decode() == Decoded::Unknown
        && packet.setup as u8 != 1
}

impl Checker {
    pub(super) fn watch_ring(&mut self, context: Context<'_>, event: &Event<'_>) {
        let queue = match *event {
            // A C program's soft queues show nothing but their indices.
            Event::QueueCreated(queue)
                if queue.info.agent.is_some() || context.machine.sees_everything() =>
            {
                let (first, (claims, slots)) = (queue.first_id, Default::default());
                let (queue, id) = (queue.clone(), queue.info.id);
                let watch = Watch {
                    queue,
                    claims,
                    slots,
                    scanned: first,
                    fetched: first,
                    reset: first,
                    last_ring: None,
                    unrung: None,
                    broken: false,
                    blind_warned: false,
                };
                self.rings.insert(id, Box::new(watch));
                return;
            }
            Event::ShutDown if !context.machine.sees_everything() => {
                let ran_by_luck = |it: &Watch| it.unrung.is_some_and(|(id, _)| id < it.fetched);
                for watch in self.rings.values().filter(|it| !it.broken && ran_by_luck(it)) {
                    context.machine.report(published_after_ring(context, watch));
                }
                return;
            }
            Event::Fenced(order) if releases(order) => {
                self.fenced.insert(context.thread);
                return;
            }
            Event::Completed { work: work @ WorkId::Packet { queue, id }, .. } => {
                if let (Some(watch), Some(pending)) =
                    (self.rings.get_mut(&queue), self.pending.get(&work))
                {
                    watch.slot(id).completed = Some((id, pending.act.epoch));
                }
                return;
            }
            Event::Claimed { queue, .. }
            | Event::SlotWriting { queue, .. }
            | Event::HeaderStoring { queue, .. }
            | Event::StoreTrapped { queue, .. }
            | Event::Rung { queue, .. }
            | Event::Fetched { queue, .. }
            | Event::SlotRead { queue, .. }
            | Event::SlotReset { queue, .. }
            | Event::ReadIndexMoved { queue, .. }
            | Event::QueueFailed { queue, .. }
            | Event::QueueDestroyed { queue, .. } => queue,
            _ => return,
        };
        // Taken out, so that the rest of the checker can be borrowed beside it.
        let Some(mut watch) = self.rings.remove(&queue.info.id) else { return };
        match *event {
            Event::QueueDestroyed { was_running, .. } => {
                return self.destroy_ring(context, &mut watch, was_running);
            }
            Event::QueueFailed { explained, .. } => watch.broken |= explained,
            // A stopped queue ignores what is written to it.
            _ if queue.stopped.load(SeqCst) => {}
            Event::Claimed { ref ids, .. } => claim(context, &mut watch, ids.clone()),
            Event::SlotWriting { id, packet, whole, .. } => {
                self.write(context, &mut watch, id, whole.then_some(packet))
            }
            Event::HeaderStoring { id, header, setup, order, .. } => {
                self.store_header(context, &mut watch, id, header, setup, order)
            }
            Event::StoreTrapped { offset, before, .. } => {
                self.trapped(context, &mut watch, offset, before)
            }
            Event::Rung { id, .. } => self.ring(context, &mut watch, id),
            Event::Fetched { id, packet, .. } => self.fetch(context, &mut watch, id, packet),
            Event::SlotRead { id, .. } => read_as_consumer(context, &mut watch, id),
            Event::SlotReset { id, .. } => self.reset(context, &mut watch, id),
            Event::ReadIndexMoved { index, .. } if index > watch.reset => {
                let message = format!(
                    "the read index of {queue} passes packet {}, whose slot is not yet reset to INVALID",
                    watch.reset
                );
                watch.break_with(context, Hazard::RingOverrun, index, message, "moved here");
            }
            _ => {}
        }
        self.rings.insert(queue.info.id, watch);
    }

    /// Whether the host has grounds to think that the slot for `id` is free.
    fn knows_of_room(&self, context: Context<'_>, watch: &mut Watch, id: u64) -> bool {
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
    fn check_room(&self, context: Context<'_>, watch: &mut Watch, id: u64) {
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

    fn write(&mut self, context: Context<'_>, watch: &mut Watch, id: u64, whole: Option<&Packet>) {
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

    fn store_header(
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

    fn trapped(&mut self, context: Context<'_>, watch: &mut Watch, offset: u64, before: &Packet) {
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

    fn ring(&mut self, context: Context<'_>, watch: &mut Watch, id: u64) {
        let queue = watch.queue.clone();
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
            self.compare_at_ring(context, watch, id);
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

    /// What a ring tells of the stores that a C program made before it.
    fn compare_at_ring(&mut self, context: Context<'_>, watch: &mut Watch, id: u64) {
        let (queue, machine) = (watch.queue.clone(), context.machine);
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
    pub(super) fn compare(&mut self, context: Context<'_>, watch: &mut Watch, id: u64) {
        let queue = watch.queue.clone();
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

    /// Takes in packet `id` if it is published, and says whether it is.
    fn find_published(&mut self, context: Context<'_>, watch: &mut Watch, id: u64) -> bool {
        if id < watch.fetched
            || self.pending.contains_key(&WorkId::Packet { queue: watch.queue.info.id, id })
        {
            return true;
        }
        let packet = watch.queue.packet(id);
        if !packet.header.is_invalid() {
            self.take_in(context, watch, id, packet);
        }
        !packet.header.is_invalid()
    }

    fn take_in(&mut self, context: Context<'_>, watch: &mut Watch, id: u64, packet: Packet) {
        if let Some(before) = watch.queue.glimpsed(id).filter(|before| *before != packet) {
            watch.changed(context, id, &before, &packet);
        }
        let written =
            watch.slot(id).written.filter(|written| written.0 == id).map(|written| written.1);
        let claim = watch.claim_of(id);
        // A ring by the claimer is nearer to the launch than the claim, in a C program's call stack.
        let ours = claim.is_none_or(|claim| claim.thread == context.thread).then_some(context.site);
        let site = written.or(ours).or(claim.map(|claim| claim.site)).unwrap_or_default();
        self.publish(context, &watch.queue, id, packet, site);
    }

    fn fetch(&mut self, context: Context<'_>, watch: &mut Watch, id: u64, packet: &Packet) {
        match self
            .pending
            .get(&WorkId::Packet { queue: watch.queue.info.id, id })
            .and_then(|it| it.packet)
        {
            None => self.take_in(context, watch, id, *packet),
            Some(before) if before != *packet => watch.changed(context, id, &before, packet),
            Some(_) => {}
        }
        check_body_is_visible(context, watch, id);
        watch.fetched = id + 1;
        watch.scanned = watch.scanned.max(id + 1);
    }

    fn reset(&mut self, context: Context<'_>, watch: &mut Watch, id: u64) {
        if !context.machine.sees_everything() {
            self.compare(context, watch, id);
        }
        watch.slot(id).retired = Some((id, watch.queue.packet(id), context.machine.host.stamp()));
        watch.reset = watch.reset.max(id + 1);
        while watch.claims.front().is_some_and(|claim| claim.ids.end <= watch.reset) {
            watch.claims.pop_front();
        }
    }

    fn destroy_ring(&mut self, context: Context<'_>, watch: &mut Watch, was_running: bool) {
        if !was_running || watch.broken || watch.queue.info.agent.is_none() {
            return;
        }
        let queue = watch.queue.clone();
        let claimed =
            watch.fetched..queue.write_index().load(SeqCst).min(watch.reset + queue.size());
        let finding = match claimed.into_iter().find(|&id| queue.header(id).is_invalid()) {
            Some(hole) => Some(never_published(context, watch, hole)),
            None => watch.unrung.map(|_| published_after_ring(context, watch)),
        };
        finding.into_iter().for_each(|finding| context.machine.report(finding));
    }
}

fn claim(context: Context<'_>, watch: &mut Watch, ids: Range<u64>) {
    let queue = watch.queue.clone();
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
    // A program that only ever moves the index must not fill memory.
    if watch.claims.len() as u64 <= 2 * queue.size() + 1024 {
        watch.claims.push_back(Claim { ids, thread: context.thread, site: context.site });
    }
}

fn check_body_is_visible(context: Context<'_>, watch: &mut Watch, id: u64) {
    if let Some((_, site, _)) =
        watch.slot(id).written.filter(|it| it.0 == id && !context.machine.host.is_past(it.2))
    {
        let message = format!(
            "packet {id} of {} is read with nothing to order that after the writing of its body",
            watch.queue
        );
        watch.break_with(
            Context { site, ..context },
            Hazard::HeaderStoreNotAtomic,
            id,
            message,
            "written here",
        );
    }
}

fn read_as_consumer(context: Context<'_>, watch: &mut Watch, id: u64) {
    if watch.queue.info.agent.is_some() {
        return;
    }
    if id < watch.queue.read_index().load(SeqCst) {
        let message =
            format!("packet {id} of {} is read after its slot was given back", watch.queue);
        watch.break_with(context, Hazard::RingOverrun, id, message, "read here");
    } else {
        check_body_is_visible(context, watch, id);
    }
}

pub(super) fn never_published(context: Context<'_>, watch: &Watch, id: u64) -> Finding {
    let claim = watch.claim_of(id);
    let by = claim.map(|claim| format!(" by thread {}", claim.thread)).unwrap_or_default();
    let message = format!(
        "packet {id} of {} was claimed{by} and never published, so nothing behind it can run",
        watch.queue
    );
    Context { site: claim.map_or(Site::Unknown, |claim| claim.site), ..context }.finding(
        Hazard::SlotNeverPublished,
        Severity::Error,
        message,
        "claimed here",
    )
}

pub(super) fn published_after_ring(context: Context<'_>, watch: &Watch) -> Finding {
    let (id, site) = watch.unrung.unwrap_or((watch.fetched, Site::Unknown));
    let message = format!(
        "packet {id} of {} was published after the ring that covered it, and no ring followed",
        watch.queue
    );
    let mut finding = Context { site, ..context }.finding(
        Hazard::DoorbellAhead,
        Severity::Error,
        message,
        "published here",
    );
    finding.labels.extend(
        watch.last_ring.map(|(value, site)| {
            context.machine.label(format!("last rung here, with {value}"), site)
        }),
    );
    finding
}
