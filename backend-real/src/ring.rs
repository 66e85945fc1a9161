//! Queues: the indices and the doorbell go through ROCr, and slots are written in place.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicU32, Ordering};
use std::{fmt, ptr};

use doorbell::aql::{Header, Packet};
use doorbell::info::{QueueInfo, QueueType};
use doorbell::{
    Address, AgentId, Deadline, Error, ErrorKind, Priority, QueueConfig, Result, Ring,
    SignalHandle, Status,
};
use hsa_sys::*;

use crate::handles::{OwnedQueue, OwnedSignal};
use crate::lock::{Mutex, lock};
use crate::logic::failure::Queue;
use crate::logic::wait;
use crate::ordering;
use crate::session::{Session, events, invalid};
use crate::signal::RocrSignal;

const CREATE: &str = "create a queue";
/// Tells ROCr that the kernels' segment sizes are not known yet.
const NO_HINT: u32 = u32::MAX;
const STORES: [Ordering; 2] = [Ordering::Relaxed, Ordering::Release];

/// A [`Ring`] of ROCr's.
pub struct RocrRing {
    /// Shared with ROCr's callbacks. It is first, so that it stops before the signals below go.
    queue: Arc<Queue<OwnedQueue>>,
    session: &'static Session,
    info: QueueInfo,
    slots: Address,
    doorbell: hsa_signal_t,
    /// ROCr gives everyone in the process the same cooperative queue.
    is_shared: bool,
    /// Signals that were [admitted](Ring::admit) behind a type which is not ours.
    admitted: Mutex<HashMap<SignalHandle, Arc<OwnedSignal>>>,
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
        session.queues.check(CREATE)?;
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
                Some(events::on_queue_error),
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
        let (priority, timed) = (config.priority, config.timed);
        // SAFETY: ROCr has just made this queue for us.
        let ring = unsafe { Self::adopt(session, raw, Some(agent), config, None)? };
        let priority = match priority {
            Priority::Low => Some(HSA_AMD_QUEUE_PRIORITY_LOW),
            Priority::High => Some(HSA_AMD_QUEUE_PRIORITY_HIGH),
            _ => None,
        };
        if let Some(priority) = priority {
            // SAFETY: the queue lives as long as the ring.
            session.check(CREATE, unsafe {
                (session.hsa.hsa_amd_queue_set_priority)(raw, priority)
            })?;
        }
        if timed {
            // SAFETY: as above.
            session.check(CREATE, unsafe {
                (session.hsa.hsa_amd_profiling_set_profiler_enabled)(raw, 1)
            })?;
        }
        Ok(ring)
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
        unsafe { Self::adopt(session, raw, None, size.into(), Some(doorbell)) }
    }

    /// # Safety
    /// `raw` must be a live queue of the session's that is ours to destroy.
    #[track_caller]
    unsafe fn adopt(
        session: &'static Session,
        raw: *mut hsa_queue_t,
        agent: Option<AgentId>,
        config: QueueConfig,
        soft_doorbell: Option<Arc<RocrSignal>>,
    ) -> Result<Self> {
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
        let owned =
            OwnedQueue { hsa: session.hsa.clone(), address: info.address, on_gpu: agent.is_some() };
        Ok(Self {
            queue: session.queues.open(owned, config.on_error)?,
            session,
            info,
            slots: Address(public.base_address as u64),
            doorbell: public.doorbell_signal,
            is_shared: config.queue_type == QueueType::Cooperative,
            admitted: Mutex::default(),
            _soft_doorbell: soft_doorbell,
        })
    }

    #[inline]
    fn hsa(&self) -> &Functions {
        &self.session.hsa
    }

    #[inline]
    fn raw(&self) -> *mut hsa_queue_t {
        self.queue.raw.pointer()
    }

    /// Moving a shared write index back, or so far on that it wraps, would have other producers
    /// overwrite each other's packets.
    #[track_caller]
    #[inline]
    fn check_step(&self, count: u64) {
        assert!(
            !self.is_shared || count <= self.size(),
            "a cooperative queue is shared, so its write index may only advance, by its size at most"
        );
    }

    /// Relaxed accesses to these words are plain loads and stores that cannot race.
    #[inline]
    fn slot(&self, id: u64) -> &[AtomicU32; 16] {
        // The size is a power of two.
        let address = self.slots.offset((id & (self.size() - 1)) * size_of::<Packet>() as u64);
        // SAFETY: the ring holds `size` aligned slots for as long as the queue lives.
        unsafe { &*(address.0 as *const [AtomicU32; 16]) }
    }

    #[inline]
    fn write_words(&self, id: u64, packet: &Packet, first: usize) {
        let words: [u32; 16] = bytemuck::cast(*packet);
        for (place, &word) in self.slot(id)[first..].iter().zip(&words[first..]) {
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

impl Drop for RocrRing {
    fn drop(&mut self) {
        self.session.queues.close(&self.queue);
    }
}

impl Ring for RocrRing {
    #[inline]
    fn info(&self) -> &QueueInfo {
        &self.info
    }

    #[inline]
    fn status(&self) -> Result<()> {
        self.queue.status()
    }

    fn inactivate(&self) {
        self.session.queues.inactivate(&self.queue);
    }

    fn admit(&self, signal: &dyn Any, handle: SignalHandle) -> Result<()> {
        const ADMIT: &str = "use a signal";
        if let Some(signal) = signal.downcast_ref::<RocrSignal>() {
            return self.session.owns(ADMIT, signal.session);
        }
        let Some(signal) = self.session.signal(handle) else {
            return Err(invalid(ADMIT, format!("{handle} is not a live signal of this runtime")));
        };
        lock(&self.admitted).insert(handle, signal);
        Ok(())
    }

    #[inline]
    fn read_index(&self, order: Ordering) -> u64 {
        let hsa = self.hsa();
        let functions =
            [hsa.hsa_queue_load_read_index_relaxed, hsa.hsa_queue_load_read_index_scacquire];
        let (load, _fences) = ordering::load(order, functions);
        // SAFETY: the queue lives as long as the ring.
        unsafe { load(self.raw()) }
    }

    #[inline]
    fn write_index(&self, order: Ordering) -> u64 {
        let hsa = self.hsa();
        let functions =
            [hsa.hsa_queue_load_write_index_relaxed, hsa.hsa_queue_load_write_index_scacquire];
        let (load, _fences) = ordering::load(order, functions);
        // SAFETY: the queue lives as long as the ring.
        unsafe { load(self.raw()) }
    }

    // A ring seldom is full, so a submission should not pay for a call.
    #[inline(always)]
    fn wait_for_space(&self, id: u64, deadline: Deadline, order: Ordering) -> Result<()> {
        let wanted = id.saturating_sub(self.size() - 1);
        let read_index = || self.status().map(|()| self.read_index(order));
        if read_index()? >= wanted {
            return Ok(());
        }
        wait::for_read_index(wanted, deadline, read_index)
    }

    #[inline]
    fn claim(&self, first: u64, count: u64, order: Ordering) -> Result<(), u64> {
        self.check_step(count);
        let hsa = self.hsa();
        let functions = [
            hsa.hsa_queue_cas_write_index_relaxed,
            hsa.hsa_queue_cas_write_index_scacquire,
            hsa.hsa_queue_cas_write_index_screlease,
            hsa.hsa_queue_cas_write_index_scacq_screl,
        ];
        let next = first.wrapping_add(count);
        let (cas, _fences) = ordering::update(order, functions);
        // SAFETY: the queue lives as long as the ring.
        let found = unsafe { cas(self.raw(), first, next) };
        if found == first { Ok(()) } else { Err(found) }
    }

    #[inline]
    fn add_write_index(&self, count: u64, order: Ordering) -> u64 {
        self.check_step(count);
        let hsa = self.hsa();
        let functions = [
            hsa.hsa_queue_add_write_index_relaxed,
            hsa.hsa_queue_add_write_index_scacquire,
            hsa.hsa_queue_add_write_index_screlease,
            hsa.hsa_queue_add_write_index_scacq_screl,
        ];
        let (add, _fences) = ordering::update(order, functions);
        // SAFETY: the queue lives as long as the ring.
        unsafe { add(self.raw(), count) }
    }

    fn store_write_index(&self, index: u64, order: Ordering) {
        if self.is_shared {
            let mut current = self.write_index(Ordering::Relaxed);
            while let Err(found) = self.claim(current, index.wrapping_sub(current), order) {
                current = found;
            }
            return;
        }
        let hsa = self.hsa();
        let functions =
            [hsa.hsa_queue_store_write_index_relaxed, hsa.hsa_queue_store_write_index_screlease];
        let (store, _fences) = ordering::store(order, functions);
        // SAFETY: the queue lives as long as the ring.
        unsafe { store(self.raw(), index) };
    }

    #[inline]
    unsafe fn write_body(&self, id: u64, packet: &Packet) {
        self.write_words(id, packet, 1);
    }

    unsafe fn write_slot(&self, id: u64, packet: &Packet) {
        self.write_words(id, packet, 0);
    }

    #[inline]
    unsafe fn store_header(&self, id: u64, header: Header, setup: u16, order: Ordering) {
        let word = u32::from(header.0) | u32::from(setup) << 16;
        let (order, _fences) = ordering::store(order, STORES);
        self.slot(id)[0].store(word, order);
    }

    unsafe fn store_header16(&self, id: u64, header: Header, order: Ordering) {
        // SAFETY: these are the slot's first two bytes, and the caller keeps other threads from them.
        let place = unsafe { AtomicU16::from_ptr(self.slot(id)[0].as_ptr().cast()) };
        let (order, _fences) = ordering::store(order, STORES);
        place.store(header.0, order);
    }

    fn fence(&self, order: Ordering) {
        if order != Ordering::Relaxed {
            std::sync::atomic::fence(order);
        }
    }

    #[inline]
    fn ring_doorbell(&self, id: u64, order: Ordering) {
        let hsa = self.hsa();
        let functions = [hsa.hsa_signal_store_relaxed, hsa.hsa_signal_store_screlease];
        let (store, _fences) = ordering::store(order, functions);
        // SAFETY: the doorbell lives as long as the queue.
        unsafe { store(self.doorbell, id as i64) };
    }

    fn load_header(&self, id: u64, order: Ordering) -> Header {
        let orders = [Ordering::Relaxed, Ordering::Acquire];
        let (order, _fences) = ordering::load(order, orders);
        Header(self.slot(id)[0].load(order) as u16)
    }

    fn read_slot(&self, id: u64) -> Packet {
        bytemuck::cast(self.slot(id).each_ref().map(|word| word.load(Ordering::Relaxed)))
    }

    fn store_read_index(&self, index: u64, order: Ordering) {
        // ROCr asserts if this is done to a GPU's queue.
        if self.info.agent.is_none() {
            let hsa = self.hsa();
            let functions =
                [hsa.hsa_queue_store_read_index_relaxed, hsa.hsa_queue_store_read_index_screlease];
            let (store, _fences) = ordering::store(order, functions);
            // SAFETY: the queue lives as long as the ring.
            unsafe { store(self.raw(), index) };
        }
    }
}

impl fmt::Debug for RocrRing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RocrRing").field(self.info()).finish()
    }
}
