//! The steps that producers and consumers take on a ring.

use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Relaxed};

use doorbell::aql::{Header, Packet};
use doorbell::info::QueueType;
use doorbell::{Address, Deadline, Error, ErrorKind, Result};

use super::signals::{SignalChange, Signals};
use super::waits::Waits;
use crate::base::{Fault, Site};
use crate::device::Link;
use crate::event::{Awaited, Event, RingEvent, RingStep};
use crate::sink::Origin;
use crate::state::{Queue, Stop};

/// A client's store to a trapped ring, between its fault and its single step.
#[derive(Debug)]
pub struct RingStore {
    queue: Arc<Queue>,
    offset: u64,
    before: Packet,
    read_index: u64,
    site: Site,
}

/// Takes the steps of the queue protocol for the program.
pub struct Rings {
    pub(super) link: Arc<Link>,
    pub(super) signals: Arc<Signals>,
    pub(super) waits: Arc<Waits>,
}

/// The device starts late to show mistakes with a ring, which a HIP program cannot make. So it starts
/// once HIP has queued this many packets, which are enough to be handled without most cache misses.
const HIPS_BATCH: u64 = 64;

fn event(queue: &Queue, step: RingStep) -> Event {
    Event::Ring(RingEvent { queue: queue.info.id, step })
}

fn first_word(header: Header, setup: u16) -> u64 {
    u64::from(setup) << 16 | u64::from(header.0)
}

impl Rings {
    /// Loads the read index.
    #[inline]
    pub fn read_index(&self, queue: &Queue, order: Ordering, site: Site) -> u64 {
        let (index, written) = (queue.read_index().load(order), queue.write_index().peek());
        self.note_read_index(queue, index, order, site);
        // Producers load it for every packet. Only a filling ring, or a second look, is a wait.
        let batch = if site.is_in_hip() { HIPS_BATCH } else { u64::MAX };
        if written.wrapping_sub(index) >= batch.min(queue.size() / 2) {
            self.link.alarm.expect_results();
        } else if queue.is_polled_again(written) {
            self.link.alarm.poll_results();
        }
        index
    }

    #[inline]
    fn note_read_index(&self, queue: &Queue, index: u64, order: Ordering, site: Site) {
        let sink = &self.link.sink;
        if sink.is_watched() {
            queue.note_read(index);
        }
        if sink.tells_everything() {
            sink.emit(Origin::Call(site), || {
                event(queue, RingStep::ReadIndexLoaded { index, order })
            });
        }
    }

    /// Loads the write index.
    #[inline]
    pub fn write_index(&self, queue: &Queue, order: Ordering) -> u64 {
        queue.write_index().load(order)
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
        self.claiming(queue, site, || queue.write_index().update(order, change))
    }

    /// Stores the write index.
    #[inline]
    pub fn store_write_index(&self, queue: &Queue, index: u64, order: Ordering, site: Site) {
        self.claiming(queue, site, || (queue.write_index().store(index, order), Some(index)));
    }

    #[inline]
    fn claiming(
        &self,
        queue: &Queue,
        site: Site,
        change: impl FnOnce() -> (u64, Option<u64>),
    ) -> u64 {
        let mut batch = self.link.sink.begin(Origin::Call(site));
        let (first, end) = change();
        if let Some(end) = end {
            self.link.state.excuse_unseen_locks(|| Some(queue.write_index()));
            let is_single = queue.facts.queue_type == QueueType::Single;
            let follows_hole = is_single && queue.header(first.wrapping_sub(1)).is_invalid();
            batch.push(|| event(queue, RingStep::Claimed { ids: first..end, follows_hole }));
            drop(batch);
            self.wake_eager_device();
        }
        first
    }

    #[inline]
    fn wake_eager_device(&self) {
        if self.link.state.config.injects(Fault::EagerPickup) {
            self.link.alarm.wake();
        }
    }

    /// Moves a soft queue's read index. A hardware queue ignores it.
    pub fn store_read_index(&self, queue: &Queue, index: u64, order: Ordering, site: Site) {
        if queue.info.agent.is_none() {
            let mut batch = self.link.sink.begin(Origin::Call(site));
            queue.read_index().store(index, order);
            batch.push(|| event(queue, RingStep::ReadIndexMoved { index }));
            drop(batch);
            self.link.state.host.wake(&queue.waiters);
        }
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
        let ready =
            || fits(queue.read_index().peek()) || queue.stop().peek() != Stop::Running as u64;
        let awaited = Awaited::Space { queue: queue.info.id, id };
        let read_index = queue.read_index().awaited_for(deadline.span());
        let index = loop {
            queue.status()?;
            if let Some(index) = read_index.load_once_reached(order, fits) {
                break index;
            } else if !self.waits.block(&queue.waiters, deadline, awaited, site, &ready)? {
                // Giving up depends on the schedule, so a checker must see this last look.
                break queue.read_index().load(order);
            }
        };
        self.note_read_index(queue, index, order, site);
        let full = || {
            Error::new(
                ErrorKind::TimedOut,
                "wait for space",
                format!("all {} slots of {queue} stayed full", queue.size()),
            )
        };
        fits(index).then_some(()).ok_or_else(full)
    }

    /// Writes the body of a slot, and if it `is_whole` first its header.
    pub(crate) fn write_slot(
        &self,
        queue: &Queue,
        id: u64,
        packet: &Packet,
        is_whole: bool,
        site: Site,
    ) {
        let mut batch = self.link.sink.begin(Origin::Call(site));
        if is_whole {
            queue.first_word(id).store(first_word(packet.header, packet.setup), Relaxed);
        }
        queue.write_body(id, packet);
        let state = &self.link.state;
        state.excuse_unseen_locks(|| {
            Some(state.signals.get(packet.completion_signal)?.word(&state.host))
        });
        let header = is_whole.then_some((packet.header, packet.setup));
        batch.push(|| event(queue, RingStep::Written { id, header, indices: queue.indices() }));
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
        let setup_in = |old: u64| setup.unwrap_or((old >> 16) as u16);
        let mut batch = self.link.sink.begin(Origin::Call(site));
        let setup = setup_in(
            queue.first_word(id).store_part(order, |old| first_word(header, setup_in(old))),
        );
        batch.push(|| {
            event(
                queue,
                RingStep::HeaderStored { id, header, setup, order, indices: queue.indices() },
            )
        });
        drop(batch);
        self.wake_eager_device();
    }

    pub(crate) fn load_header(&self, queue: &Queue, id: u64, order: Ordering) -> Header {
        Header(queue.first_word(id).load(order) as u16)
    }

    pub(crate) fn read_slot(&self, queue: &Queue, id: u64, site: Site) -> Packet {
        self.link.sink.emit(Origin::Call(site), || event(queue, RingStep::Read { id }));
        queue.packet(id)
    }

    pub(crate) fn fence(&self, order: Ordering, site: Site) {
        self.link.state.host.fence(order);
        self.link.sink.emit(Origin::Call(site), || Event::Fenced(order));
    }

    /// Rings a queue's doorbell.
    #[inline]
    pub fn ring_doorbell(&self, queue: &Queue, id: u64, order: Ordering, site: Site) {
        if queue.info.agent.is_none() {
            if let Ok(doorbell) = self.signals.get(queue.doorbell, site) {
                self.signals.change(doorbell, SignalChange::Store(id as i64), order, site);
            }
        } else if queue.check_live(&self.link.state.findings, site).is_ok() {
            self.link.ring(queue, id, order, Origin::Call(site));
        }
    }

    /// Begins a store that faulted at `address`, if that is in a trapped ring. Let the one
    /// instruction run, then call [`Rings::end_store`].
    pub fn begin_store(&self, address: Address, site: Site) -> Option<RingStore> {
        let offset_in = |queue: &Queue| address.0.wrapping_sub(queue.client_slots());
        let queue = self
            .link
            .state
            .rings
            .live()
            .into_iter()
            .find(|queue| offset_in(queue) < queue.size() * 64)?;
        let (offset, read_index) = (offset_in(&queue), queue.read_index().peek());
        Some(RingStore { before: queue.packet(offset / 64), read_index, queue, offset, site })
    }

    /// Judges a trapped store that has now happened.
    pub fn end_store(&self, RingStore { queue, offset, before, read_index, site }: RingStore) {
        self.link.sink.emit(Origin::Call(site), || {
            let slot = Box::new([before, queue.packet(offset / 64)]);
            event(
                &queue,
                RingStep::StoreTrapped { offset, slot, read_index, indices: queue.indices() },
            )
        });
    }
}
