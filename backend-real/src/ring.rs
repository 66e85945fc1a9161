//! Queues: the indices and the doorbell go through ROCr, and slots are written in place.

use std::sync::atomic::{AtomicU16, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;
use std::{fmt, ptr, thread};

use doorbell::aql::{Header, Packet};
use doorbell::info::{QueueInfo, QueueType};
use doorbell::{
    Address, AgentId, Deadline, Error, ErrorKind, QueueConfig, QueueErrorHandler, Result, Ring,
    Status,
};
use hsa_sys::*;

use crate::session::Session;
use crate::signal::{by_order, for_load, for_store};
use crate::{RocrSignal, failure, lock};

const CREATE: &str = "create a queue";
/// Tells ROCr that the kernels' segment sizes are not known yet.
const NO_HINT: u32 = u32::MAX;

/// A [`Ring`] of ROCr's.
pub struct RocrRing(Arc<Queue>);

/// The part of a ring that ROCr's callbacks share. The queue is destroyed with it.
pub(crate) struct Queue {
    session: &'static Session,
    pub(crate) info: QueueInfo,
    slots: Address,
    doorbell: hsa_signal_t,
    stopped: OnceLock<Error>,
    on_error: Mutex<Option<QueueErrorHandler>>,
    _soft_doorbell: Option<Arc<RocrSignal>>,
}

impl RocrRing {
    #[track_caller]
    pub(crate) fn new(
        session: &'static Session,
        agent: AgentId,
        config: QueueConfig,
    ) -> Result<Self> {
        let (gpu, size) = (session.gpu(CREATE, agent)?, config.size);
        check_size(size)?;
        session.failures.check(CREATE, agent)?;
        let kind = match config.queue_type {
            QueueType::Single => HSA_QUEUE_TYPE_SINGLE,
            QueueType::Cooperative => HSA_QUEUE_TYPE_COOPERATIVE,
            _ => HSA_QUEUE_TYPE_MULTI,
        };
        let mut raw = ptr::null_mut();
        // SAFETY: the callback expects a session, and `raw` is writable.
        let status = unsafe {
            (session.hsa.hsa_queue_create)(
                gpu,
                size,
                kind,
                Some(failure::on_queue_error),
                session.as_data(),
                NO_HINT,
                NO_HINT,
                &mut raw,
            )
        };
        if status != HSA_STATUS_SUCCESS {
            let least: u32 = session.agent_attribute(gpu, HSA_AGENT_INFO_QUEUE_MIN_SIZE)?;
            let most = session.agent_attribute(gpu, HSA_AGENT_INFO_QUEUE_MAX_SIZE)?;
            if !(least..=most).contains(&size) {
                let message = format!("{agent} takes {least} to {most} slots, not {size}");
                return Err(Error::new(ErrorKind::InvalidQueueSize, CREATE, message)
                    .with_status(Status(status)));
            }
        }
        session.check(CREATE, status)?;
        // SAFETY: ROCr has just made this queue for us.
        Ok(unsafe { Self::adopt(session, raw, Some(agent), config.on_error, None) })
    }

    #[track_caller]
    pub(crate) fn soft(
        session: &'static Session,
        size: u32,
        doorbell: Arc<RocrSignal>,
    ) -> Result<Self> {
        check_size(size)?;
        session.owns(CREATE, doorbell.session)?;
        let region = host_region(session)?;
        let features = HSA_QUEUE_FEATURE_AGENT_DISPATCH;
        let mut raw = ptr::null_mut();
        // SAFETY: the queue keeps the doorbell alive, and `raw` is writable.
        let status = unsafe {
            (session.hsa.hsa_soft_queue_create)(
                region,
                size,
                HSA_QUEUE_TYPE_MULTI,
                features,
                doorbell.raw,
                &mut raw,
            )
        };
        session.check(CREATE, status)?;
        // SAFETY: ROCr has just made this queue for us.
        Ok(unsafe { Self::adopt(session, raw, None, None, Some(doorbell)) })
    }

    /// # Safety
    /// `raw` must be a live queue of the session's that is ours to destroy.
    unsafe fn adopt(
        session: &'static Session,
        raw: *mut hsa_queue_t,
        agent: Option<AgentId>,
        on_error: Option<QueueErrorHandler>,
        soft_doorbell: Option<Arc<RocrSignal>>,
    ) -> Self {
        // SAFETY: the public part never changes.
        let public = unsafe { *raw };
        let mut info = QueueInfo::default();
        (info.id, info.size, info.agent) = (public.id, public.size, agent);
        info.address = Address(raw as u64);
        if agent.is_some() {
            let full = raw.cast::<amd_queue_t>();
            // SAFETY: a GPU's queue starts an `amd_queue_t`, and these fields never change.
            unsafe {
                info.group_aperture = (*full).group_segment_aperture_base_hi;
                info.private_aperture = (*full).private_segment_aperture_base_hi;
            }
        }
        let queue = Arc::new(Queue {
            session,
            info,
            slots: Address(public.base_address as u64),
            doorbell: public.doorbell_signal,
            stopped: OnceLock::new(),
            on_error: Mutex::new(on_error),
            _soft_doorbell: soft_doorbell,
        });
        session.failures.add_queue(&queue);
        Self(queue)
    }

    fn hsa(&self) -> &Functions {
        &self.0.session.hsa
    }

    /// Relaxed accesses to these words are plain loads and stores that cannot race.
    fn slot(&self, id: u64) -> &[AtomicU32; 16] {
        let address = self.0.slots.offset(id % self.size() * size_of::<Packet>() as u64);
        // SAFETY: the ring holds `size` aligned slots for as long as the queue lives.
        unsafe { &*(address.0 as *const [AtomicU32; 16]) }
    }

    fn write_words(&self, id: u64, packet: &Packet, first: usize) {
        let words: [u32; 16] = bytemuck::cast(*packet);
        for (place, word) in self.slot(id).iter().zip(words).skip(first) {
            place.store(word, Ordering::Relaxed);
        }
    }
}

#[track_caller]
fn check_size(size: u32) -> Result<()> {
    if !size.is_power_of_two() {
        return Err(Error::new(
            ErrorKind::InvalidQueueSize,
            CREATE,
            format!("{size} is not a power of two"),
        ));
    }
    Ok(())
}

/// Fine-grained host memory, in the form that soft queues ask for.
#[track_caller]
fn host_region(session: &Session) -> Result<hsa_region_t> {
    let hsa = &session.hsa;
    for cpu in session.agents.iter().filter(|agent| agent.is_cpu()) {
        // SAFETY: `list` provides a matching callback and data.
        for region in session.list(CREATE, |visit, data| unsafe {
            (hsa.hsa_agent_iterate_regions)(cpu.raw, visit, data)
        })? {
            // SAFETY: regions live as long as the session, and `value` has room.
            let flags: u32 = session.attribute(CREATE, |value| unsafe {
                (hsa.hsa_region_get_info)(region, HSA_REGION_INFO_GLOBAL_FLAGS, value)
            })?;
            if flags & HSA_REGION_GLOBAL_FLAG_FINE_GRAINED != 0 {
                return Ok(region);
            }
        }
    }
    Err(Error::new(ErrorKind::Unsupported, CREATE, "no CPU has fine-grained memory"))
}

impl Queue {
    pub(crate) fn raw(&self) -> *mut hsa_queue_t {
        self.info.address.0 as *mut hsa_queue_t
    }

    /// Records the first error, then stops the queue and tells its owner from another thread.
    pub(crate) fn fail(self: &Arc<Self>, error: &Error) {
        if self.stopped.set(error.clone()).is_err() {
            return;
        }
        let (queue, error) = (self.clone(), error.clone());
        let finish = move || {
            queue.inactivate();
            let handler = lock(&queue.on_error).take();
            drop(queue);
            if let Some(handler) = handler {
                handler(error);
            }
        };
        if thread::Builder::new().name("doorbell-error".into()).spawn(finish.clone()).is_err() {
            finish();
        }
    }

    fn inactivate(&self) {
        // SAFETY: the queue lives until drop, and may be inactivated more than once.
        unsafe { (self.session.hsa.hsa_queue_inactivate)(self.raw()) };
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        let (session, address) = (self.session, self.info.address);
        // SAFETY: the queue is ours, and this is the last use of it.
        let destroy = move || unsafe { (session.hsa.hsa_queue_destroy)(address.0 as *mut _) };
        if failure::in_callback() && self.info.agent.is_some() {
            // Destroying waits for the thread that we are on. With no other to be had, leak.
            self.inactivate();
            drop(thread::Builder::new().name("doorbell-destroy".into()).spawn(destroy));
        } else {
            destroy();
        }
    }
}

impl Drop for RocrRing {
    fn drop(&mut self) {
        self.0.session.failures.remove_queue(&self.0);
        let handler = lock(&self.0.on_error).take();
        // A callback may hold the queue a little longer, and its work must stop now.
        if Arc::strong_count(&self.0) > 1 {
            self.0.inactivate();
        }
        drop(handler);
    }
}

impl Ring for RocrRing {
    fn info(&self) -> &QueueInfo {
        &self.0.info
    }

    fn status(&self) -> Result<()> {
        match self.0.stopped.get() {
            Some(error) => Err(error.clone().here()),
            None => Ok(()),
        }
    }

    fn inactivate(&self) {
        let error = Error::new(ErrorKind::QueueStopped, "use a queue", "it was inactivated");
        // A GPU has one cooperative queue, which every ring of that type shares.
        for queue in self.0.session.failures.queues(|queue| queue.raw() == self.0.raw()) {
            queue.stopped.get_or_init(|| error.clone());
        }
        self.0.inactivate();
    }

    fn read_index(&self, order: Ordering) -> u64 {
        let hsa = self.hsa();
        let load = for_load(
            order,
            hsa.hsa_queue_load_read_index_relaxed,
            hsa.hsa_queue_load_read_index_scacquire,
        );
        // SAFETY: the queue lives as long as the ring.
        unsafe { load(self.0.raw()) }
    }

    fn write_index(&self, order: Ordering) -> u64 {
        let hsa = self.hsa();
        let load = for_load(
            order,
            hsa.hsa_queue_load_write_index_relaxed,
            hsa.hsa_queue_load_write_index_scacquire,
        );
        // SAFETY: the queue lives as long as the ring.
        unsafe { load(self.0.raw()) }
    }

    fn wait_for_space(&self, id: u64, deadline: Deadline, order: Ordering) -> Result<()> {
        // The read index raises no interrupt, so this polls: eagerly at first, then less and less.
        let mut polls = 0_u64;
        loop {
            self.status()?;
            let read = self.read_index(order);
            if id < read.saturating_add(self.size()) {
                return Ok(());
            }
            let remaining = deadline.remaining().unwrap_or(Duration::MAX);
            if remaining.is_zero() {
                let span = deadline.span().unwrap_or_default();
                let message = format!(
                    "the queue is still full after {span:?}, with packet {read} the oldest"
                );
                return Err(Error::new(ErrorKind::TimedOut, "wait for space in a queue", message));
            }
            polls += 1;
            match polls {
                ..64 => std::hint::spin_loop(),
                64..128 => thread::yield_now(),
                _ => {
                    thread::sleep(remaining.min(Duration::from_micros((polls - 127).min(100) * 10)))
                }
            }
        }
    }

    fn claim(&self, first: u64, count: u64, order: Ordering) -> Result<(), u64> {
        let hsa = self.hsa();
        let functions = [
            hsa.hsa_queue_cas_write_index_relaxed,
            hsa.hsa_queue_cas_write_index_scacquire,
            hsa.hsa_queue_cas_write_index_screlease,
            hsa.hsa_queue_cas_write_index_scacq_screl,
        ];
        // SAFETY: the queue lives as long as the ring.
        let found =
            unsafe { by_order(order, functions)(self.0.raw(), first, first.wrapping_add(count)) };
        if found == first { Ok(()) } else { Err(found) }
    }

    fn add_write_index(&self, count: u64, order: Ordering) -> u64 {
        let hsa = self.hsa();
        let functions = [
            hsa.hsa_queue_add_write_index_relaxed,
            hsa.hsa_queue_add_write_index_scacquire,
            hsa.hsa_queue_add_write_index_screlease,
            hsa.hsa_queue_add_write_index_scacq_screl,
        ];
        // SAFETY: the queue lives as long as the ring.
        unsafe { by_order(order, functions)(self.0.raw(), count) }
    }

    fn store_write_index(&self, index: u64, order: Ordering) {
        let hsa = self.hsa();
        let store = for_store(
            order,
            hsa.hsa_queue_store_write_index_relaxed,
            hsa.hsa_queue_store_write_index_screlease,
        );
        // SAFETY: the queue lives as long as the ring.
        unsafe { store(self.0.raw(), index) }
    }

    unsafe fn write_body(&self, id: u64, packet: &Packet) {
        self.write_words(id, packet, 1);
    }

    unsafe fn write_slot(&self, id: u64, packet: &Packet) {
        self.write_words(id, packet, 0);
    }

    unsafe fn store_header(&self, id: u64, header: Header, setup: u16, order: Ordering) {
        let word = u32::from(header.0) | u32::from(setup) << 16;
        self.slot(id)[0].store(word, store_ordering(order));
    }

    unsafe fn store_header16(&self, id: u64, header: Header, order: Ordering) {
        // SAFETY: these are the slot's first two bytes, and the caller is its only writer.
        let place = unsafe { AtomicU16::from_ptr(self.slot(id)[0].as_ptr().cast()) };
        place.store(header.0, store_ordering(order));
    }

    fn fence(&self, order: Ordering) {
        if order != Ordering::Relaxed {
            std::sync::atomic::fence(order);
        }
    }

    fn ring_doorbell(&self, id: u64, order: Ordering) {
        let hsa = self.hsa();
        let store = for_store(order, hsa.hsa_signal_store_relaxed, hsa.hsa_signal_store_screlease);
        // SAFETY: the doorbell lives as long as the queue.
        unsafe { store(self.0.doorbell, id as i64) }
    }

    fn load_header(&self, id: u64, order: Ordering) -> Header {
        let order = if order == Ordering::SeqCst {
            order
        } else {
            for_load(order, Ordering::Relaxed, Ordering::Acquire)
        };
        Header(self.slot(id)[0].load(order) as u16)
    }

    fn read_slot(&self, id: u64) -> Packet {
        bytemuck::cast(self.slot(id).each_ref().map(|word| word.load(Ordering::Relaxed)))
    }

    fn store_read_index(&self, index: u64, order: Ordering) {
        // ROCr asserts if this is done to a GPU's queue.
        if self.0.info.agent.is_none() {
            let hsa = self.hsa();
            let store = for_store(
                order,
                hsa.hsa_queue_store_read_index_relaxed,
                hsa.hsa_queue_store_read_index_screlease,
            );
            // SAFETY: the queue lives as long as the ring.
            unsafe { store(self.0.raw(), index) }
        }
    }
}

fn store_ordering(order: Ordering) -> Ordering {
    if order == Ordering::SeqCst {
        order
    } else {
        for_store(order, Ordering::Relaxed, Ordering::Release)
    }
}

impl fmt::Debug for RocrRing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RocrRing").field(self.info()).finish()
    }
}
