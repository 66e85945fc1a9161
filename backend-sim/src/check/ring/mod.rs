//! The queue protocol: claim, wait for room, write, publish, ring.
//!
//! The Rust API shows each step. A C program shows only its index calls and rings.

mod consumer;
mod producer;
mod snapshots;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use doorbell::aql::{Decoded, Packet, PacketType};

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
        let holds = |claim: &&Claim| claim.ids.contains(&id);
        let search = || self.claims.get(self.claims.partition_point(|claim| claim.ids.end <= id));
        self.claims.back().filter(holds).or_else(|| search().filter(holds))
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
            Event::Claimed { ref ids, .. } => {
                producer::claim(context, queue, &mut watch, ids.clone())
            }
            Event::SlotWriting { id, packet, whole, .. } => {
                self.write(context, &mut watch, id, whole.then_some(packet))
            }
            Event::HeaderStoring { id, header, setup, order, .. } => {
                self.store_header(context, &mut watch, id, header, setup, order)
            }
            Event::StoreTrapped { offset, before, read_index, .. } => {
                // While the thread was being stepped, its packet may have run and the slot been reused.
                let ahead = (offset / 64).wrapping_sub(read_index) & (queue.size() - 1);
                if watch.reset <= read_index + ahead {
                    self.trapped(context, &mut watch, offset, before)
                }
            }
            Event::Rung { id, .. } => self.ring(context, queue, &mut watch, id),
            Event::Fetched { id, packet, .. } => self.fetch(context, &mut watch, id, packet),
            Event::SlotRead { id, .. } => consumer::read_as_consumer(context, &mut watch, id),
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
