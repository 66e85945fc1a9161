//! Queues: their memory, laid out as `amd_queue_t`, and their life from creation to destruction.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::atomic::Ordering::{self, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use bytemuck::Zeroable;
use crossbeam_utils::CachePadded;
use doorbell::aql::{Header, Packet};
use doorbell::info::{QueueInfo, QueueType};
use doorbell::{
    Address, AgentId, Capability, Deadline, Error, ErrorKind, QueueConfig, QueueErrorHandler,
    Result, SignalHandle, Status,
};
use doorbell_isa::{GROUP_APERTURE, PRIVATE_APERTURE};

use super::glimpse::Glimpse;
use super::raw::{Bytes, PAGE, Pages};
use super::topology::CPU;
use super::{Allocation, Machine, Site, invalid, out_of_resources, read, write};
use crate::FaultPoint;
use crate::check::explain;
use crate::host::{Bell, lock, word};
use crate::observe::Event;

// Offsets in `amd_queue_t`.
const FEATURES: u64 = 4;
const RING_ADDRESS: u64 = 8;
const DOORBELL: u64 = 16;
const SIZE: u64 = 24;
const ID: u64 = 32;
const WRITE_INDEX: u64 = 56;
const APERTURES: u64 = 64;
const MAX_IDS: u64 = 72;
const READ_INDEX: u64 = 128;
const READ_INDEX_OFFSET: u64 = 136;
const PROPERTIES: u64 = 180;
const POINTERS_ARE_64_BIT: u32 = 1 << 1;
const PROFILING: u32 = 1 << 3;
// The rest of the page is ours.
const REGISTER: u64 = 2048;
const SPARE_SLOTS: u64 = 3072;

/// What the doorbell register holds until something stores to it.
const SILENT: u64 = u64::MAX;
/// The most packets of one queue that are in progress at once.
pub(crate) const WINDOW: usize = 16;
const COOPERATIVE_SIZE: u32 = 16_384;
const MAX_SOFT_SIZE: u32 = 1 << 24;
/// Destroyed queues stay mapped, so that a late use is explained, up to so many and so many slots.
const QUARANTINE: (usize, u64) = (64, 1 << 18);

/// What to create a queue with.
#[derive(Debug)]
pub enum QueueRequest {
    /// A queue that this GPU's packet processor serves.
    Hardware(AgentId, QueueConfig),
    /// A queue that the program serves itself.
    Soft {
        /// The number of slots.
        size: u32,
        /// Kept as given.
        queue_type: QueueType,
        /// Kept as given.
        features: u32,
        /// An ordinary signal.
        doorbell: SignalHandle,
    },
}

/// A queue. Its `info().address` is the `hsa_queue_t *` that clients hold.
#[repr(align(128))]
pub struct Queue {
    pub(crate) info: QueueInfo,
    pub(crate) queue_type: QueueType,
    pub(crate) doorbell: SignalHandle,
    pub(crate) made_at: Site,
    /// Where both indices start.
    pub(crate) first_id: u64,
    header: Arc<Pages>,
    slots: Arc<Pages>,
    /// Where clients see the slots. It is a read-only alias when stores are trapped.
    pub(super) client_slots: u64,
    _alias: Option<Pages>,
    mapped: [Arc<Allocation>; 2],
    pub(crate) rung: CachePadded<Rung>,
    /// One past the highest read index that the host has loaded, or 0 if it never has.
    pub(crate) known_read: CachePadded<AtomicU64>,
    /// The write index when the host last loaded the read index.
    pub(super) polled_at: CachePadded<AtomicU64>,
    pub(super) glimpse: Glimpse,
    pub(crate) space_bell: CachePadded<Bell>,
    pub(crate) stop_requested: AtomicBool,
    /// The processor has let go of it.
    pub(crate) stopped: AtomicBool,
    pub(crate) failure: OnceLock<Error>,
    pub(crate) on_error: Mutex<Option<QueueErrorHandler>>,
    pub(crate) destroyed_at: OnceLock<Site>,
    /// A cooperative queue is shared, and counted.
    owners: AtomicU32,
}

#[derive(Debug, Default)]
pub(crate) struct Rung {
    /// One past the highest id rung.
    pub(crate) end: AtomicU64,
    pub(crate) count: AtomicU64,
}

impl Queue {
    /// What is fixed at creation.
    pub fn info(&self) -> &QueueInfo {
        &self.info
    }

    /// Turns timestamps for its packets on or off.
    pub fn set_profiling(&self, on: bool) {
        let properties = POINTERS_ARE_64_BIT | if on { PROFILING } else { 0 };
        self.header.bytes().u32_at(PROPERTIES).store(properties, SeqCst);
    }

    pub(crate) fn is_profiling(&self) -> bool {
        self.header.bytes().u32_at(PROPERTIES).load(Relaxed) & PROFILING != 0
    }

    /// The error that stopped it, if one did.
    pub fn status(&self) -> Result<()> {
        match self.failure.get() {
            Some(error) => Err(error.clone()),
            None if !self.stop_requested.load(SeqCst) => Ok(()),
            None => Err(Error::new(
                ErrorKind::QueueStopped,
                "use a queue",
                format!("{self} was inactivated"),
            )),
        }
    }

    #[inline]
    pub(crate) fn size(&self) -> u64 {
        self.info.size.into()
    }

    #[inline]
    pub(crate) fn write_index(&self) -> &AtomicU64 {
        self.header.bytes().u64_at(WRITE_INDEX)
    }

    #[inline]
    pub(crate) fn read_index(&self) -> &AtomicU64 {
        self.header.bytes().u64_at(READ_INDEX)
    }

    #[inline]
    pub(crate) fn slot(&self, id: u64) -> Bytes<'_> {
        self.slots.bytes().slice((id & (self.size() - 1)) * 64, 64)
    }

    /// The first 32 bits of the slot for `id`.
    #[inline]
    pub(crate) fn first_word(&self, id: u64) -> &AtomicU32 {
        self.slot(id).u32_at(0)
    }

    pub(crate) fn header(&self, id: u64) -> Header {
        Header(self.first_word(id).load(SeqCst) as u16)
    }

    /// A copy of a slot, whose body is no older than its header.
    #[inline]
    pub(crate) fn packet(&self, id: u64) -> Packet {
        let first = self.first_word(id).load(SeqCst);
        let mut packet = Packet::zeroed();
        self.slot(id).read(0, bytemuck::bytes_of_mut(&mut packet));
        (packet.header, packet.setup) = (Header(first as u16), (first >> 16) as u16);
        packet
    }

    /// Keeps a packet where its kernel can read it after the slot is given back.
    pub(crate) fn set_aside(&self, id: u64, packet: &Packet) -> u64 {
        let spare = self.header.bytes().slice(SPARE_SLOTS + id % WINDOW as u64 * 64, 64);
        spare.write(0, bytemuck::bytes_of(packet));
        spare.address()
    }

    pub(crate) fn register_is_set(&self) -> bool {
        self.header.bytes().u64_at(REGISTER).load(SeqCst) != SILENT
    }

    /// What a kernel or client stored through the doorbell's pointer.
    pub(crate) fn take_register(&self) -> Option<u64> {
        self.register_is_set().then(|| self.header.bytes().u64_at(REGISTER).swap(SILENT, SeqCst))
    }
}

impl fmt::Display for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "queue {}", self.info.id)
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.info.fmt(f)
    }
}

#[derive(Default)]
pub(super) struct Queues {
    /// By address, quarantined ones included.
    all: BTreeMap<u64, Arc<Queue>>,
    destroyed: VecDeque<Arc<Queue>>,
    created: u64,
}

const CREATE: &str = "create a queue";

impl Machine {
    /// Creates a queue, or shares the GPU's cooperative one.
    pub fn create_queue(&self, request: QueueRequest, site: Site) -> Result<Arc<Queue>> {
        let (QueueRequest::Hardware(_, QueueConfig { size, queue_type, .. })
        | QueueRequest::Soft { size, queue_type, .. }) = request;
        if !size.is_power_of_two() {
            return Err(Error::new(
                ErrorKind::InvalidQueueSize,
                CREATE,
                format!("the size {size} is not a power of two"),
            ));
        }
        let mut info = QueueInfo::default();
        (info.group_aperture, info.private_aperture) =
            ((GROUP_APERTURE >> 32) as u32, (PRIVATE_APERTURE >> 32) as u32);
        let (features, doorbell, on_error) = match request {
            QueueRequest::Soft { .. } if size > MAX_SOFT_SIZE => {
                return Err(too_large(size, MAX_SOFT_SIZE));
            }
            QueueRequest::Soft { features, doorbell, .. } => {
                info.size = size;
                (features, doorbell, None)
            }
            QueueRequest::Hardware(gpu, config) => {
                (info.agent, info.size) =
                    (Some(gpu), self.hardware_queue_size(gpu, size, queue_type)?);
                let shared = |it: &Arc<Queue>| {
                    it.info.agent == Some(gpu) && it.queue_type == QueueType::Cooperative
                };
                if queue_type == QueueType::Cooperative
                    && let Some(queue) = self.live_queues().into_iter().find(shared)
                {
                    queue.owners.fetch_add(1, SeqCst);
                    return Ok(queue);
                }
                (1, SignalHandle::NULL, config.on_error)
            }
        };
        let queue = self.build_queue(info, queue_type, features, doorbell, site)?;
        *lock(&queue.on_error) = on_error;
        self.emit(site, Event::QueueCreated(&queue));
        if queue.info.agent.is_some() {
            self.send_queue(queue.clone());
        }
        Ok(queue)
    }

    fn hardware_queue_size(&self, gpu: AgentId, size: u32, queue_type: QueueType) -> Result<u32> {
        self.check_alive(gpu, CREATE)?;
        let (profile, least) = (self.profile(), self.queue_min_size());
        if gpu == CPU {
            return Err(Error::new(ErrorKind::NoGpu, CREATE, "a CPU has no packet processor")
                .with_status(Status::ERROR));
        } else if queue_type == QueueType::Cooperative {
            let able = self.require(gpu, Capability::CooperativeQueues);
            return able
                .map(|()| COOPERATIVE_SIZE)
                .map_err(|it| it.with_status(Status::INVALID_QUEUE_CREATION));
        } else if size > profile.queue_max_size {
            return Err(too_large(size, profile.queue_max_size));
        } else if size < least && !profile.round_up_small_queues {
            return Err(Error::new(
                ErrorKind::InvalidQueueSize,
                CREATE,
                format!("the size {size} is below the least, {least}"),
            ));
        }
        let refuse = |why| Err(Error::new(ErrorKind::OutOfResources, CREATE, why));
        if self.injector.strikes(FaultPoint::Queue) {
            return refuse("the driver refused (injected)".to_owned());
        }
        if self.live_queues().iter().filter(|it| it.info.agent == Some(gpu)).count()
            >= profile.queues_max as usize
        {
            return refuse(format!("{gpu} already has its limit of {} queues", profile.queues_max));
        }
        Ok(size.max(least))
    }

    fn build_queue(
        &self,
        mut info: QueueInfo,
        queue_type: QueueType,
        features: u32,
        mut doorbell: SignalHandle,
        site: Site,
    ) -> Result<Arc<Queue>> {
        let ring_bytes = (u64::from(info.size) * 64).next_multiple_of(PAGE);
        let trapped =
            info.agent.is_some() && self.config.hooks.as_ref().is_some_and(|it| it.trap_stores());
        let map = || -> std::io::Result<_> {
            let header = Arc::new(Pages::zeroed(PAGE)?);
            if !trapped {
                return Ok((header, Arc::new(Pages::zeroed(ring_bytes)?), None));
            }
            let file = Pages::file(ring_bytes)?;
            Ok((
                header,
                Arc::new(Pages::of_file(&file, ring_bytes, true)?),
                Some(Pages::of_file(&file, ring_bytes, false)?),
            ))
        };
        let (header, slots, alias) = map().map_err(|error| out_of_resources(CREATE, &error))?;
        let bell = match info.agent {
            Some(_) => Some(
                self.signals
                    .create(0, false, site)
                    .ok_or_else(|| out_of_resources(CREATE, &"no signal is left"))?,
            ),
            None => None,
        };
        doorbell = bell.map_or(doorbell, |bell| bell.handle());
        let mapped =
            [self.map_runtime_memory(header.clone()), self.map_runtime_memory(slots.clone())];
        let mut queues = write(&self.queues);
        (info.id, info.address) = (queues.created, Address(header.address()));
        queues.created += 1;
        let queue = Arc::new(Queue {
            client_slots: alias.as_ref().unwrap_or(&slots).address(),
            info,
            queue_type,
            doorbell,
            made_at: site,
            first_id: self.config.first_packet_id,
            header,
            slots,
            _alias: alias,
            mapped,
            rung: CachePadded::default(),
            known_read: CachePadded::default(),
            polled_at: CachePadded::default(),
            glimpse: Glimpse::default(),
            space_bell: CachePadded::default(),
            stop_requested: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
            failure: OnceLock::new(),
            on_error: Mutex::new(None),
            destroyed_at: OnceLock::new(),
            owners: AtomicU32::new(1),
        });
        self.lay_out(&queue, features);
        if let Some(bell) = bell {
            bell.make_doorbell(&queue, queue.info.address.0 + REGISTER);
        }
        queues.all.insert(queue.info.address.0, queue.clone());
        Ok(queue)
    }

    fn lay_out(&self, queue: &Queue, features: u32) {
        let (bytes, info, profile) = (queue.header.bytes(), &queue.info, self.profile());
        let queue_type = match queue.queue_type {
            // ROCr reads back MULTI for a hardware queue that was asked for as SINGLE.
            QueueType::Single if info.agent.is_none() => 1,
            QueueType::Cooperative => 2,
            _ => 0,
        };
        for (offset, value) in [
            (0, queue_type),
            (FEATURES, features),
            (SIZE, info.size),
            (APERTURES, info.group_aperture),
            (APERTURES + 4, info.private_aperture),
            (MAX_IDS, profile.compute_units - 1),
            (MAX_IDS + 4, profile.waves_per_cu - 1),
            (READ_INDEX_OFFSET, READ_INDEX as u32),
            (PROPERTIES, POINTERS_ARE_64_BIT),
        ] {
            bytes.u32_at(offset).store(value, Relaxed);
        }
        let first = queue.first_id;
        for (offset, value) in [
            (RING_ADDRESS, queue.client_slots),
            (DOORBELL, queue.doorbell.0),
            (ID, info.id),
            (WRITE_INDEX, first),
            (READ_INDEX, first),
            (REGISTER, SILENT),
        ] {
            bytes.u64_at(offset).store(value, Relaxed);
        }
        queue.rung.end.store(first, Relaxed);
        (0..queue.size())
            .for_each(|id| queue.first_word(id).store(Header::INVALID.0.into(), Relaxed));
    }

    /// The queue at this address, which may be a destroyed one. Keep it, and call [`Machine::check_queue`] at each use.
    pub fn find_queue(&self, address: Address) -> Option<Arc<Queue>> {
        read(&self.queues).all.get(&address.0).cloned()
    }

    /// Fails, with a finding, if the queue has been destroyed.
    #[inline]
    pub fn check_queue(&self, queue: &Queue, site: Site) -> Result<()> {
        let Some(&destroyed_at) = queue.destroyed_at.get() else { return Ok(()) };
        self.report_if_checking(|| explain::stale_queue(self, queue, destroyed_at, site));
        Err(invalid("use a queue", format!("{queue} was destroyed"))
            .with_status(Status::INVALID_QUEUE))
    }

    /// In order of creation.
    pub(crate) fn live_queues(&self) -> Vec<Arc<Queue>> {
        let queues = read(&self.queues);
        let mut live: Vec<_> =
            queues.all.values().filter(|it| it.destroyed_at.get().is_none()).cloned().collect();
        live.sort_by_key(|queue| queue.info.id);
        live
    }

    /// Stops a hardware queue, and returns once none of its packets can complete.
    pub fn inactivate_queue(&self, queue: &Queue, site: Site) {
        if queue.info.agent.is_none() {
            return;
        }
        self.host.touch(word(&queue.rung.end), Ordering::Release);
        queue.stop_requested.store(true, SeqCst);
        self.kick();
        // The device thread is between steps whenever it runs a handler.
        if !self.inbox.is_device_thread(self.host) {
            let mut stopped = || queue.stopped.load(SeqCst) || self.stopping.load(SeqCst);
            self.host.block(&queue.space_bell, Deadline::NEVER, &mut stopped);
            self.host.touch(word(queue.read_index()), Ordering::Acquire);
        }
        self.emit(site, Event::QueueStopped(queue));
    }

    /// Destroys a queue without draining it.
    pub fn destroy_queue(&self, queue: &Arc<Queue>, site: Site) -> Result<()> {
        self.check_queue(queue, site)?;
        if queue.owners.fetch_sub(1, SeqCst) != 1 {
            return Ok(());
        }
        let was_running = !queue.stop_requested.load(SeqCst);
        self.inactivate_queue(queue, site);
        self.emit(site, Event::QueueDestroyed { queue, was_running });
        queue.destroyed_at.get_or_init(|| site);
        drop(lock(&queue.on_error).take());
        queue.mapped.iter().for_each(|memory| _ = self.remove(memory, site));
        if let (Some(_), Some(doorbell)) = (queue.info.agent, self.signals.get(queue.doorbell)) {
            self.signals.destroy(doorbell, site);
        }
        let mut queues = write(&self.queues);
        queues.destroyed.push_back(queue.clone());
        let slots = |queues: &Queues| queues.destroyed.iter().map(|it| it.size()).sum::<u64>();
        while (queues.destroyed.len() > QUARANTINE.0 || slots(&queues) > QUARANTINE.1)
            && let Some(oldest) = queues.destroyed.pop_front()
        {
            queues.all.remove(&oldest.info.address.0);
        }
        Ok(())
    }
}

fn too_large(size: u32, most: u32) -> Error {
    Error::new(
        ErrorKind::InvalidQueueSize,
        CREATE,
        format!("the size {size} is above the most, {most}"),
    )
    .with_status(Status::OUT_OF_RESOURCES)
}
