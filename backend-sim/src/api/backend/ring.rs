//! A simulated queue.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use doorbell::aql::{Header, Packet};
use doorbell::info::QueueInfo;
use doorbell::{Deadline, Result, Ring};
use doorbell_host::{Call, Hidden};

use super::signal::SimSignal;
use super::site::here;
use crate::base::Site;
use crate::runtime::{Machine, QueueRequest};
use crate::state::Queue;

/// A queue of a [`Sim`](crate::Sim).
#[derive(Debug)]
pub struct SimRing {
    machine: Arc<Machine>,
    queue: Arc<Queue>,
    _doorbell: Option<Arc<SimSignal>>,
    dropping: Hidden,
}

impl SimRing {
    pub(super) fn create(
        machine: &Arc<Machine>,
        request: QueueRequest,
        doorbell: Option<Arc<SimSignal>>,
        site: Site,
    ) -> Result<Self> {
        Ok(Self {
            queue: machine.queues.create(request, site)?,
            machine: machine.clone(),
            _doorbell: doorbell,
            dropping: Hidden::default(),
        })
    }
}

impl Ring for SimRing {
    fn info(&self) -> &QueueInfo {
        self.queue.info()
    }

    fn status(&self) -> Result<()> {
        here(|_| self.queue.status())
    }

    fn inactivate(&self) {
        let _call = Call::begin();
        self.machine.queues.inactivate(&self.queue, Site::caller());
    }

    fn read_index(&self, order: Ordering) -> u64 {
        let _call = Call::begin();
        self.machine.rings.read_index(&self.queue, order, Site::caller())
    }

    fn write_index(&self, order: Ordering) -> u64 {
        let _call = Call::begin();
        self.machine.rings.write_index(&self.queue, order)
    }

    fn wait_for_space(&self, id: u64, deadline: Deadline, order: Ordering) -> Result<()> {
        here(|site| self.machine.rings.wait_for_space(&self.queue, id, deadline, order, site))
    }

    fn claim(&self, first: u64, count: u64, order: Ordering) -> Result<(), u64> {
        let _call = Call::begin();
        let claim = |index: u64| (index == first).then(|| first.wrapping_add(count));
        let found =
            self.machine.rings.change_write_index(&self.queue, order, Site::caller(), claim);
        if found == first { Ok(()) } else { Err(found) }
    }

    fn add_write_index(&self, count: u64, order: Ordering) -> u64 {
        let _call = Call::begin();
        self.machine.rings.change_write_index(&self.queue, order, Site::caller(), |index| {
            Some(index.wrapping_add(count))
        })
    }

    fn store_write_index(&self, index: u64, order: Ordering) {
        let _call = Call::begin();
        self.machine.rings.store_write_index(&self.queue, index, order, Site::caller());
    }

    unsafe fn write_body(&self, id: u64, packet: &Packet) {
        let _call = Call::begin();
        self.machine.rings.write_slot(&self.queue, id, packet, false, Site::caller());
    }

    unsafe fn write_slot(&self, id: u64, packet: &Packet) {
        let _call = Call::begin();
        self.machine.rings.write_slot(&self.queue, id, packet, true, Site::caller());
    }

    unsafe fn store_header(&self, id: u64, header: Header, setup: u16, order: Ordering) {
        let _call = Call::begin();
        self.machine.rings.store_header(
            &self.queue,
            id,
            header,
            Some(setup),
            order,
            Site::caller(),
        );
    }

    unsafe fn store_header16(&self, id: u64, header: Header, order: Ordering) {
        let _call = Call::begin();
        self.machine.rings.store_header(&self.queue, id, header, None, order, Site::caller());
    }

    fn fence(&self, order: Ordering) {
        let _call = Call::begin();
        self.machine.rings.fence(order, Site::caller());
    }

    fn ring_doorbell(&self, id: u64, order: Ordering) {
        let _call = Call::begin();
        self.machine.rings.ring_doorbell(&self.queue, id, order, Site::caller());
    }

    fn load_header(&self, id: u64, order: Ordering) -> Header {
        let _call = Call::begin();
        self.machine.rings.load_header(&self.queue, id, order)
    }

    fn read_slot(&self, id: u64) -> Packet {
        let _call = Call::begin();
        self.machine.rings.read_slot(&self.queue, id, Site::caller())
    }

    fn store_read_index(&self, index: u64, order: Ordering) {
        let _call = Call::begin();
        self.machine.rings.store_read_index(&self.queue, index, order, Site::caller());
    }
}

impl Drop for SimRing {
    fn drop(&mut self) {
        self.dropping.begin();
        // It is live, so this cannot fail.
        let _ = self.machine.queues.destroy(&self.queue, Site::Unknown);
    }
}
