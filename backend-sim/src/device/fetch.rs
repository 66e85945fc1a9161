//! The front of a packet processor: it answers the doorbell, and reads packets in order.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::time::Instant;

use doorbell::aql::{Header, Packet};
use doorbell_host::lock;

use super::link::Link;
use super::step::Step;
use crate::base::Fault;
use crate::event::{Event, RingEvent, RingStep};
use crate::sink::{Origin, announce};
use crate::state::{Queue, State};

pub(super) struct Fetcher {
    /// The next id to fetch.
    pub(super) next: u64,
    /// As last read: how often the doorbell was rung, and one past the highest id.
    rings: u64,
    rung_end: u64,
    write_index: u64,
    /// It met an INVALID header, and sleeps until the next ring.
    is_stalled: bool,
    /// It may read a published packet that has not been rung.
    is_eager: bool,
    /// When it first left the doorbell unanswered.
    gathering_since: Option<Instant>,
    /// What the next slot held before the device's last nap.
    seen_waiting: Option<(u64, Packet)>,
}

impl Fetcher {
    pub(super) fn new(state: &State, queue: &Queue) -> Self {
        let [next, rung_end, write_index] = [queue.facts.first_id; 3];
        let is_eager = state.config.injects(Fault::EagerPickup);
        Self {
            next,
            rings: 0,
            rung_end,
            write_index,
            is_stalled: false,
            is_eager,
            gathering_since: None,
            seen_waiting: None,
        }
    }

    fn is_published(&self, queue: &Queue) -> bool {
        self.next < queue.write_index().peek() && !queue.header(self.next).is_invalid()
    }

    fn needs_ring(&self, queue: &Queue) -> bool {
        (self.is_stalled || self.next >= self.rung_end)
            && !(self.is_eager && self.is_published(queue))
    }

    /// Whether [`Fetcher::fetch`] has anything to do.
    pub(super) fn has_work(&self, queue: &Queue) -> bool {
        !self.needs_ring(queue) || queue.rings().peek() != self.rings
    }

    /// Only a hint: an empty slot counts as having the bit.
    pub(super) fn next_has_barrier(&self, queue: &Queue) -> bool {
        self.next >= self.rung_end || queue.header(self.next).barrier()
    }

    /// Reads the next packet, or says why not.
    pub(super) fn fetch(&mut self, link: &Link, queue: &Queue) -> Result<(u64, Packet), Step> {
        let id = self.next;
        if self.needs_ring(queue) {
            // Any ring wakes it, and it runs up to the highest id rung. Trusting the last value
            // would strand correct producers, and polling headers would hide a missing ring.
            if queue.rings().peek() == self.rings {
                return Err(Step::Idle);
            } else if let Some(delay) = link.alarm.start_delay()
                && self.gathering_since.get_or_insert_with(Instant::now).elapsed() < delay
            {
                return Err(Step::Gathering);
            }
            self.rings = queue.rings().load_newest(Acquire);
            (self.rung_end, self.is_stalled, self.gathering_since) =
                (queue.rung_end(), false, None);
            if id >= self.rung_end {
                return Err(Step::Worked);
            }
        }
        if id >= self.write_index {
            self.write_index = queue.write_index().peek();
            // A ring covers the claims before it. Without one, the schedule decides what is seen.
            if id >= self.write_index || id >= self.rung_end {
                self.write_index = queue.write_index().load_newest(Acquire);
            }
        }
        // Acquire pairs with the producer's release of the header, and makes the body visible.
        if id >= self.write_index || Header(queue.first_word(id).load(Acquire) as u16).is_invalid()
        {
            // A ring since the last look at the doorbell may have been for this slot.
            self.is_stalled = true;
            return Err(Step::Worked);
        }
        if id + 2 < self.rung_end {
            queue.slot(id + 2).prefetch();
        }
        let mut batch = link.sink.begin(Origin::Device);
        let packet = queue.packet(id);
        if link.sink.is_watched() && !queue.is_adopted() && id >= queue.announced.load(Relaxed) {
            announce(&link.state, &mut batch, queue, id, packet);
        }
        let step = || RingStep::Fetched { id, packet, write_index: queue.write_index().peek() };
        batch.push(|| Event::Ring(RingEvent { queue: queue.info.id, step: step() }));
        self.next += 1;
        Ok((id, packet))
    }

    pub(super) fn has_unnoted_packet(&self, queue: &Queue) -> bool {
        queue.waiting.0.load(SeqCst) != self.next + 1 && self.is_published(queue)
    }

    /// Remembers a published packet that has stood unrung through a whole nap, so that a change to
    /// it is seen. True if there is one that needs a second look.
    pub(super) fn note_waiting_packet(&mut self, queue: &Queue) -> bool {
        if !self.has_unnoted_packet(queue) {
            return false;
        }
        let now = (self.next, queue.packet(self.next));
        let has_lasted = self.seen_waiting.replace(now) == Some(now);
        if has_lasted {
            *lock(&queue.waiting.1) = Some(now.1);
            queue.waiting.0.store(self.next + 1, SeqCst);
        }
        !has_lasted
    }
}
