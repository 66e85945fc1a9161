//! What is known of one ring, from its events alone.

use std::collections::VecDeque;
use std::ops::Range;

use bytemuck::Zeroable;
use doorbell::aql::{Decoded, Header, Packet, PacketType};
use doorbell_host::Stamp;

use crate::base::{Actor, Finding, Hazard, Severity, Site};
use crate::check::act::Context;
use crate::check::clock::Epoch;
use crate::event::QueueFacts;

#[derive(Clone)]
pub(in crate::check) struct Claim {
    pub(super) ids: Range<u64>,
    pub(super) actor: Actor,
    pub(in crate::check) site: Site,
}

/// What is known of one slot.
#[derive(Clone, Default)]
pub(super) struct Slot {
    /// Whether the last store to its header that was seen made it valid.
    pub(super) is_published: bool,
    /// The id last written here through the Rust API, where and when.
    pub(super) written: Option<(u64, Site, Option<Stamp>)>,
    /// The last packet given back from here: its id, its bytes if they were kept, and when.
    pub(super) retired: Option<(u64, Option<Packet>, Option<Stamp>)>,
    /// The last packet that completed from here.
    pub(super) completed: Option<(u64, Epoch)>,
}

pub(in crate::check) struct Watch {
    pub(in crate::check) queue: QueueFacts,
    /// By id, those that are not yet given back.
    pub(super) claims: VecDeque<Claim>,
    /// Grown as far as it is used.
    slots: Vec<Slot>,
    /// Ids below these have been rung, fetched, reset, and passed by a soft queue's read index.
    pub(in crate::check) rung: u64,
    pub(in crate::check) fetched: u64,
    pub(super) reset: u64,
    pub(super) read_index: u64,
    pub(in crate::check) last_ring: Option<(u64, Site)>,
    /// A packet that was published after the last ring, which covered it.
    pub(in crate::check) unrung: Option<(u64, Site)>,
    /// It holds garbage or has failed, for a reason that has been reported.
    pub(in crate::check) is_broken: bool,
    /// It ignores what is written to it.
    pub(super) has_stopped: bool,
    pub(super) has_warned: bool,
}

impl Watch {
    pub(super) fn new(queue: QueueFacts) -> Self {
        let [rung, fetched, reset, read_index] = [queue.first_id; 4];
        let (claims, slots, last_ring, unrung, [is_broken, has_stopped, has_warned]) =
            Default::default();
        Self {
            queue,
            claims,
            slots,
            rung,
            fetched,
            reset,
            read_index,
            last_ring,
            unrung,
            is_broken,
            has_stopped,
            has_warned,
        }
    }

    fn index(&self, id: u64) -> usize {
        (id.wrapping_sub(self.queue.first_id) & (self.queue.size - 1)) as usize
    }

    pub(super) fn slot(&mut self, id: u64) -> &mut Slot {
        let index = self.index(id);
        if self.slots.len() <= index {
            self.slots.resize(index + 1, Slot::default());
        }
        &mut self.slots[index]
    }

    pub(in crate::check) fn claim_of(&self, id: u64) -> Option<&Claim> {
        let holds = |claim: &&Claim| claim.ids.contains(&id);
        let search = || self.claims.get(self.claims.partition_point(|claim| claim.ids.end <= id));
        self.claims.back().filter(holds).or_else(|| search().filter(holds))
    }

    /// Whether the processor cannot reach `id` yet, because of something that `actor` holds back:
    /// the write index, or the header of an earlier packet.
    pub(super) fn is_guarded(&self, id: u64, actor: Actor, write_index: u64) -> bool {
        let ours = self.claims.iter().filter(|claim| claim.actor == actor && claim.ids.start < id);
        let mut earlier =
            ours.flat_map(|claim| claim.ids.start.max(self.fetched)..claim.ids.end.min(id));
        let is_unpublished = |id| self.slots.get(self.index(id)).is_none_or(|it| !it.is_published);
        id >= write_index || earlier.any(is_unpublished)
    }

    /// Reports a mistake after which the ring cannot be trusted. Only the first is told.
    pub(super) fn break_with(
        &mut self,
        context: Context<'_>,
        hazard: Hazard,
        id: u64,
        message: String,
        here: &str,
    ) {
        self.report(context, id, context.finding(hazard, Severity::Error, message, here));
    }

    /// Reports the ring's first error, or its first warning.
    pub(super) fn report(&mut self, context: Context<'_>, id: u64, mut finding: Finding) {
        let told = if finding.severity == Severity::Error {
            &mut self.is_broken
        } else {
            &mut self.has_warned
        };
        if !std::mem::replace(told, true) {
            let claim = self.claim_of(id).filter(|claim| claim.site != context.site);
            let label = |claim: &Claim| {
                context.findings.label(format!("packet {id} was claimed here"), claim.site)
            };
            finding.labels.extend(claim.map(label));
            context.findings.report(finding);
        }
    }

    pub(super) fn report_zeroed(&mut self, context: Context<'_>, id: u64) {
        let message = format!(
            "the slot of packet {id} of {} is given a header of type 0, which is a vendor packet and not an empty slot",
            self.queue
        );
        self.break_with(context, Hazard::SlotHeaderZeroed, id, message, "written here");
    }

    pub(in crate::check) fn never_published(&self, context: Context<'_>, id: u64) -> Finding {
        let claim = self.claim_of(id);
        let by = claim.map(|claim| format!(" by {}", claim.actor)).unwrap_or_default();
        let message = format!(
            "packet {id} of {} was claimed{by} and never published, so nothing behind it can run",
            self.queue
        );
        Context { site: claim.map_or(Site::Unknown, |claim| claim.site), ..context }.finding(
            Hazard::SlotNeverPublished,
            Severity::Error,
            message,
            "claimed here",
        )
    }

    pub(in crate::check) fn published_after_ring(&self, context: Context<'_>) -> Finding {
        let (id, site) = self.unrung.unwrap_or((self.fetched, Site::Unknown));
        let message = format!(
            "packet {id} of {} was published after the ring that covered it, and no ring followed",
            self.queue
        );
        let mut finding = Context { site, ..context }.finding(
            Hazard::DoorbellAhead,
            Severity::Error,
            message,
            "published here",
        );
        finding.labels.extend(self.last_ring.map(|(value, site)| {
            context.findings.label(format!("last rung here, with {value}"), site)
        }));
        finding
    }
}

/// Whether a slot that starts so was zeroed, in the belief that this empties it.
pub(super) fn is_zeroed(header: Header, setup: u16) -> bool {
    header.packet_type() == Some(PacketType::Vendor)
        && Packet { header, setup, ..Packet::zeroed() }.decode() == Decoded::Unknown
        && setup as u8 != 1
}
