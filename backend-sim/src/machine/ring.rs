//! The steps that producers and consumers take on a ring.

use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Relaxed, SeqCst};

use doorbell::aql::{Header, Packet};
use doorbell::{Address, Deadline, Error, ErrorKind, Result};

use super::{Awaited, Machine, Queue, SignalChange, Site};
use crate::host::{for_load, for_store, word};
use crate::observe::Event;

/// A client's store to a trapped ring, between its fault and its single step.
#[derive(Debug)]
pub struct RingStore {
    queue: Arc<Queue>,
    offset: u64,
    before: Packet,
    read_index: u64,
    site: Site,
}

impl Machine {
    /// Loads the read index.
    #[inline]
    pub fn read_index(&self, queue: &Queue, order: Ordering, site: Site) -> u64 {
        self.host.poll(word(queue.read_index()), for_load(order));
        let (index, written) =
            (self.observe_read_index(queue, order, site), queue.write_index().load(Relaxed));
        // Producers load it for every packet. Only a filling ring, or a second look, is a wait.
        if written.wrapping_sub(index) >= queue.size() / 2 {
            self.expect_results();
        } else if queue.polled_at.load(Relaxed) == written {
            self.glance_at_results();
        } else {
            queue.polled_at.store(written, Relaxed);
        }
        index
    }

    #[inline]
    fn observe_read_index(&self, queue: &Queue, order: Ordering, site: Site) -> u64 {
        let index = queue.read_index().load(SeqCst);
        if self.is_observed() && queue.known_read.load(Relaxed) <= index {
            queue.known_read.fetch_max(index.saturating_add(1), SeqCst);
        }
        if self.config.narrate {
            self.emit(site, Event::ReadIndexLoaded { queue, index, order });
        }
        index
    }

    /// Loads the write index.
    #[inline]
    pub fn write_index(&self, queue: &Queue, order: Ordering) -> u64 {
        self.host.poll(word(queue.write_index()), for_load(order));
        queue.write_index().load(SeqCst)
    }

    /// Replaces the write index with what `change` makes of it, if anything, and returns the old one.
    #[inline]
    pub fn change_write_index(
        &self,
        queue: &Queue,
        order: Ordering,
        site: Site,
        change: impl Fn(u64) -> Option<u64>,
    ) -> u64 {
        self.host.touch(word(queue.write_index()), order);
        let changed = self.atomically(site, |emit| {
            let changed = queue.write_index().fetch_update(SeqCst, SeqCst, &change);
            if let Ok(first) = changed {
                emit(Event::Claimed { queue, ids: first..change(first).unwrap_or(first) });
            }
            changed
        });
        changed.inspect(|_| self.host.changed()).unwrap_or_else(|unchanged| unchanged)
    }

    /// Moves a soft queue's read index. A hardware queue ignores it.
    pub fn store_read_index(&self, queue: &Queue, index: u64, order: Ordering, site: Site) {
        if queue.info.agent.is_none() {
            self.move_read_index(queue, index, order, site);
        }
    }

    #[inline]
    pub(crate) fn move_read_index(&self, queue: &Queue, index: u64, order: Ordering, site: Site) {
        self.host.touch(word(queue.read_index()), for_store(order));
        if self.sees_everything() {
            self.emit(site, Event::ReadIndexMoved { queue, index });
        }
        queue.read_index().store(index, SeqCst);
        // One free slot is not worth waking a crowd for. Sleeping threads also look by themselves.
        let is_roomy = || queue.rung.end.load(SeqCst).saturating_sub(index) <= queue.size() / 2;
        if self.host.is_model() || queue.space_bell.has_sleepers() && is_roomy() {
            self.host.wake(&queue.space_bell);
        }
        self.host.changed();
    }

    pub(crate) fn wait_for_space(
        &self,
        queue: &Queue,
        id: u64,
        deadline: Deadline,
        order: Ordering,
        site: Site,
    ) -> Result<()> {
        let fits = |read: u64| id < read.saturating_add(queue.size());
        self.host.poll(word(queue.read_index()), for_load(order));
        loop {
            queue.status()?;
            if fits(self.observe_read_index(queue, order, site)) {
                return Ok(());
            }
            let mut ready =
                || fits(queue.read_index().load(SeqCst)) || queue.stop_requested.load(SeqCst);
            let awaited = Awaited::Space { queue: queue.info.id, id };
            if !self.wait(&queue.space_bell, deadline, awaited, site, &mut ready)? {
                let message = format!("all {} slots of {queue} stayed full", queue.size());
                return Err(Error::new(ErrorKind::TimedOut, "wait for space", message));
            }
            self.host.touch(word(queue.read_index()), for_load(order));
        }
    }

    /// Writes the body of a slot, or with `whole` its header too.
    pub(crate) fn write_slot(
        &self,
        queue: &Queue,
        id: u64,
        packet: &Packet,
        whole: bool,
        site: Site,
    ) {
        if whole {
            self.host.touch(word(queue.first_word(id)), Relaxed);
        }
        self.atomically(site, |emit| {
            emit(Event::SlotWriting { queue, id, packet, whole });
            let bytes = bytemuck::bytes_of(packet);
            if whole {
                queue.first_word(id).store(bytemuck::pod_read_unaligned(&bytes[..4]), SeqCst);
            }
            queue.slot(id).write(4, &bytes[4..]);
        });
    }

    /// Stores a header, and in the same word `setup` if there is one.
    pub(crate) fn store_header(
        &self,
        queue: &Queue,
        id: u64,
        header: Header,
        setup: Option<u16>,
        order: Ordering,
        site: Site,
    ) {
        self.host.touch(word(queue.first_word(id)), for_store(order));
        self.atomically(site, |emit| {
            emit(Event::HeaderStoring { queue, id, header, setup, order });
            let setup = setup.unwrap_or_else(|| (queue.first_word(id).load(SeqCst) >> 16) as u16);
            queue
                .first_word(id)
                .store(u32::from(setup) << 16 | u32::from(header.0), Ordering::Release);
        });
        self.host.changed();
        if self.config.eager {
            self.kick();
        }
    }

    pub(crate) fn load_header(&self, queue: &Queue, id: u64, order: Ordering) -> Header {
        self.host.poll(word(queue.first_word(id)), for_load(order));
        queue.header(id)
    }

    pub(crate) fn read_slot(&self, queue: &Queue, id: u64, site: Site) -> Packet {
        self.emit(site, Event::SlotRead { queue, id });
        queue.packet(id)
    }

    pub(crate) fn fence(&self, order: Ordering, site: Site) {
        self.host.fence(order);
        self.emit(site, Event::Fenced(order));
    }

    /// Rings a queue's doorbell.
    #[inline]
    pub fn ring_doorbell(&self, queue: &Queue, id: u64, order: Ordering, site: Site) {
        if queue.info.agent.is_none() {
            if let Ok(doorbell) = self.signal(queue.doorbell, site) {
                self.change_signal(doorbell, SignalChange::Store(id as i64), order, site);
            }
        } else if self.check_queue(queue, site).is_ok() {
            self.host.touch(word(&queue.rung.end), for_store(order));
            self.atomically(site, |emit| {
                emit(Event::Rung { queue, id, order });
                // A negative value names no packet.
                if id as i64 >= 0 {
                    queue.rung.end.fetch_max(id + 1, SeqCst);
                }
                queue.rung.count.fetch_add(1, SeqCst);
            });
            self.kick();
        }
    }

    /// Begins a store that faulted at `address`, if that is in a trapped ring. Let the one
    /// instruction run, then call [`Machine::ring_stored`].
    pub fn ring_store(&self, address: Address, site: Site) -> Option<RingStore> {
        let offset_in = |queue: &Queue| address.0.wrapping_sub(queue.client_slots);
        let queue =
            self.live_queues().into_iter().find(|queue| offset_in(queue) < queue.size() * 64)?;
        let offset = offset_in(&queue);
        let read_index = queue.read_index().load(SeqCst);
        Some(RingStore { before: queue.packet(offset / 64), read_index, queue, offset, site })
    }

    /// Judges a trapped store that has now happened.
    pub fn ring_stored(&self, store: RingStore) {
        let RingStore { ref queue, offset, ref before, read_index, site } = store;
        self.emit(site, Event::StoreTrapped { queue, offset, before, read_index });
    }
}
