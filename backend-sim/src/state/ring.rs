//! One queue: its memory, laid out as `amd_queue_t`, and the words that its two sides share.

use std::fmt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};

use crossbeam_utils::CachePadded;
use doorbell::aql::{Header, Packet};
use doorbell::info::{QueueInfo, QueueType};
use doorbell::{
    Address, AgentId, Error, ErrorKind, QueueErrorHandler, Result, SignalHandle, Status,
};
use doorbell_host::{Host, WaitList, Word};
use doorbell_isa::{GROUP_APERTURE, PRIVATE_APERTURE};

use super::allocation::Allocation;
use super::queue_layout::*;
use crate::base::pages::{Bytes, PAGE, Pages, Window};
use crate::base::{Config, Finding, Findings, Hazard, Severity, Site, invalid};
use crate::event::{Indices, QueueFacts, RingSnapshot};

const POINTERS_ARE_64_BIT: u32 = 1 << 1;
const PROFILING: u32 = 1 << 3;
const COOPERATIVE: u32 = 2;
// The rest of the page is ours.
const REGISTER: u64 = 2048;
const SPARE_SLOTS: u64 = 3072;

/// What the doorbell register holds until something stores to it.
const SILENT: u64 = u64::MAX;
/// The most packets of one queue that are in progress at once.
pub(crate) const WINDOW: usize = 16;

/// The values of [`Queue::stop`].
#[derive(Clone, Copy, Debug)]
pub(crate) enum Stop {
    Running,
    Requested,
    /// The processor has let go of the queue.
    Done,
}

/// What is decided about a queue before it is made.
#[derive(Clone, Copy, Debug)]
pub(crate) struct QueueShape {
    pub(crate) gpu: Option<AgentId>,
    pub(crate) size: u32,
    pub(crate) queue_type: QueueType,
    pub(crate) features: u32,
}

/// A queue. Its `info().address` is the `hsa_queue_t *` that clients hold.
#[repr(align(128))]
pub struct Queue {
    host: Host,
    pub(crate) info: QueueInfo,
    pub(crate) facts: QueueFacts,
    pub(crate) doorbell: SignalHandle,
    pub(crate) made_at: Site,
    pub(crate) descriptor: Arc<Pages>,
    pub(crate) slots: Arc<Pages>,
    /// The page with the spare slots. It is the descriptor's, unless the queue was adopted.
    pub(crate) spare: Arc<Pages>,
    /// The word to which a store rings the doorbell.
    register: Pages,
    /// If a real ROCr laid it out: what keeps that memory mapped.
    holders: Option<[Arc<Allocation>; 2]>,
    /// Where clients see the slots, if that is a read-only view whose stores are trapped.
    view: Option<Window>,
    rung: CachePadded<Rung>,
    seen: CachePadded<Seen>,
    /// Packets below this id have been told of. It changes only while the event log is held.
    pub(crate) announced: CachePadded<AtomicU64>,
    /// A published packet that the idle processor saw waiting for its doorbell: one past its id.
    pub(crate) waiting: (AtomicU64, Mutex<Option<Packet>>),
    /// Those who wait for room, or for the queue to stop.
    pub(crate) waiters: CachePadded<WaitList>,
    stop: AtomicU64,
    pub(crate) failure: OnceLock<Error>,
    pub(crate) on_error: Mutex<Option<QueueErrorHandler>>,
    pub(crate) destroyed_at: OnceLock<Site>,
    /// A cooperative queue is shared, and counted.
    pub(crate) owners: AtomicU32,
}

#[derive(Debug, Default)]
struct Rung {
    /// One past the highest id rung.
    end: AtomicU64,
    count: AtomicU64,
}

/// What the host has loaded of the read index.
#[derive(Debug, Default)]
struct Seen {
    /// One past the highest value, or 0 if it never has.
    read_end: AtomicU64,
    /// The write index at the latest load.
    polled_at: AtomicU64,
}

impl Queue {
    pub(crate) fn new(
        (config, host): (&Config, &Host),
        id: u64,
        shape: QueueShape,
        doorbell: SignalHandle,
        made_at: Site,
    ) -> std::io::Result<Self> {
        let QueueShape { gpu, size, .. } = shape;
        let bytes = (u64::from(size) * 64).next_multiple_of(PAGE);
        let (slots, view) =
            if gpu.is_some() && config.client.as_ref().is_some_and(|it| it.trap_stores()) {
                let (slots, file) = Pages::in_file(bytes)?;
                (slots, Some(Window::read_only(&file, bytes)?))
            } else {
                (Pages::zeroed(bytes)?, None)
            };
        let descriptor = Arc::new(Pages::zeroed(PAGE)?);
        // SAFETY: the queue holds that page.
        let register = unsafe { Pages::borrowed(descriptor.address() + REGISTER, 8) };
        let (address, first_id) = (Address(descriptor.address()), config.first_packet_id);
        let memory = ([descriptor.clone(), slots.into(), descriptor], register);
        let queue = Self {
            doorbell,
            made_at,
            view,
            ..Self::over(host, (id, first_id), shape, address, memory)
        };
        queue.lay_out(config, shape.features);
        Ok(queue)
    }

    /// A queue that a real ROCr has laid out. `places` are its `amd_queue_t` and its slots, each as an
    /// allocation that holds all of it, and its address.
    ///
    /// # Safety
    /// Both must stay mapped, and so must the word at `register`, until the queue has been stopped.
    pub(crate) unsafe fn adopt(
        host: &Host,
        (id, shape): (u64, QueueShape),
        places: [(Arc<Allocation>, Address); 2],
        register: u64,
    ) -> std::io::Result<Self> {
        let borrow = |index: usize, size| {
            let (holder, Address(start)) = &places[index];
            // SAFETY: the caller's promise.
            Arc::new(unsafe { Pages::borrowed(holder.on_host(&(*start..*start)).start, size) })
        };
        let (descriptor, slots) =
            (borrow(0, DESCRIPTOR_SIZE), borrow(1, u64::from(shape.size) * 64));
        let first_id = descriptor.bytes().u64_at(READ_INDEX).load(SeqCst) & u64::MAX >> 2;
        // SAFETY: the caller's promise.
        let register = unsafe { Pages::borrowed(register, 8) };
        register.bytes().u64_at(0).store(SILENT, SeqCst);
        let memory = ([descriptor, slots, Pages::zeroed(PAGE)?.into()], register);
        let queue = Self::over(host, (id, first_id), shape, places[0].1, memory);
        Ok(Self { holders: Some(places.map(|it| it.0)), ..queue })
    }

    fn over(
        host: &Host,
        (id, first_id): (u64, u64),
        QueueShape { gpu, size, queue_type, .. }: QueueShape,
        address: Address,
        ([descriptor, slots, spare], register): ([Arc<Pages>; 3], Pages),
    ) -> Self {
        let mut info = QueueInfo::default();
        (info.id, info.address, info.agent, info.size) = (id, address, gpu, size);
        (info.group_aperture, info.private_aperture) =
            ((GROUP_APERTURE >> 32) as u32, (PRIVATE_APERTURE >> 32) as u32);
        for pages in [&descriptor, &slots] {
            host.forget_words(pages.address()..pages.address() + pages.size());
        }
        Self {
            host: host.clone(),
            info,
            facts: QueueFacts { id, size: size.into(), first_id, queue_type, gpu },
            doorbell: SignalHandle::NULL,
            made_at: Site::Unknown,
            descriptor,
            slots,
            spare,
            register,
            holders: None,
            view: None,
            rung: CachePadded::new(Rung { end: first_id.into(), count: 0.into() }),
            seen: CachePadded::default(),
            announced: CachePadded::new(first_id.into()),
            waiting: Default::default(),
            waiters: CachePadded::default(),
            stop: AtomicU64::new(Stop::Running as u64),
            failure: OnceLock::new(),
            on_error: Mutex::new(None),
            destroyed_at: OnceLock::new(),
            owners: AtomicU32::new(1),
        }
    }

    fn lay_out(&self, config: &Config, features: u32) {
        let (bytes, info, profile) = (self.descriptor.bytes(), &self.info, &config.profile);
        let queue_type = match self.facts.queue_type {
            // ROCr reads back MULTI for a hardware queue that was asked for as SINGLE.
            QueueType::Single if info.agent.is_none() => 1,
            QueueType::Cooperative => COOPERATIVE,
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
        let first = self.facts.first_id;
        for (offset, value) in [
            (RING_ADDRESS, self.client_slots()),
            (DOORBELL, self.doorbell.0),
            (ID, info.id),
            (WRITE_INDEX, first),
            (READ_INDEX, first),
            (REGISTER, SILENT),
        ] {
            bytes.u64_at(offset).store(value, Relaxed);
        }

        (0..self.size())
            .for_each(|id| self.slot(id).u32_at(0).store(Header::INVALID.0.into(), Relaxed));
    }

    /// What is fixed at creation.
    pub fn info(&self) -> &QueueInfo {
        &self.info
    }

    #[inline]
    pub(crate) fn is_adopted(&self) -> bool {
        self.holders.is_some()
    }

    /// ROCr makes a queue cooperative after the driver has created it.
    pub(crate) fn is_cooperative(&self) -> bool {
        match self.is_adopted() {
            true => self.descriptor.bytes().u32_at(0).load(Relaxed) == COOPERATIVE,
            false => self.facts.queue_type == QueueType::Cooperative,
        }
    }

    /// Turns timestamps for its packets on or off.
    pub fn set_profiling(&self, on: bool) {
        let properties = POINTERS_ARE_64_BIT | if on { PROFILING } else { 0 };
        self.descriptor.bytes().u32_at(PROPERTIES).store(properties, SeqCst);
    }

    pub(crate) fn is_profiling(&self) -> bool {
        self.descriptor.bytes().u32_at(PROPERTIES).load(Relaxed) & PROFILING != 0
    }

    /// The error that stopped it, if one did.
    #[inline]
    pub fn status(&self) -> Result<()> {
        // Acquire pairs with the processor's release, so all that the queue did is past.
        self.status_at(self.stop().load_newest(Acquire))
    }

    /// Fails, with a finding, if it has been destroyed.
    #[inline]
    pub fn check_live(&self, findings: &Findings, site: Site) -> Result<()> {
        self.destroyed_at
            .get()
            .map_or(Ok(()), |&destroyed_at| Err(self.used_late(findings, [site, destroyed_at])))
    }

    #[cold]
    fn used_late(&self, findings: &Findings, [site, destroyed_at]: [Site; 2]) -> Error {
        findings.report_if_checking(|| {
            let message = format!("{self} is used after its destruction");
            let mut finding = Finding::new(Hazard::TeardownInFlight, Severity::Error, message);
            finding.labels = vec![
                findings.label("used here", site),
                findings.label("destroyed here", destroyed_at),
            ];
            finding
        });
        invalid("use a queue", format!("{self} was destroyed")).with_status(Status::INVALID_QUEUE)
    }

    fn status_at(&self, stop: u64) -> Result<()> {
        let inactivated = || {
            Error::new(ErrorKind::QueueStopped, "use a queue", format!("{self} was inactivated"))
        };
        match stop == Stop::Running as u64 {
            true => Ok(()),
            false => Err(self.failure.get().cloned().unwrap_or_else(inactivated)),
        }
    }

    #[inline]
    pub(crate) fn size(&self) -> u64 {
        self.info.size.into()
    }

    #[inline]
    pub(crate) fn write_index(&self) -> Word<'_> {
        self.host.counter(self.descriptor.bytes().u64_at(WRITE_INDEX))
    }

    #[inline]
    pub(crate) fn read_index(&self) -> Word<'_> {
        self.host.word(self.descriptor.bytes().u64_at(READ_INDEX))
    }

    /// The first 32 bits of the slot for `id`.
    #[inline]
    pub(crate) fn first_word(&self, id: u64) -> Word<'_, AtomicU32> {
        self.host.word(self.slot(id).u32_at(0))
    }

    /// How often the doorbell has been rung.
    #[inline]
    pub(crate) fn rings(&self) -> Word<'_> {
        self.host.counter(&self.rung.count)
    }

    /// Holds a [`Stop`].
    #[inline]
    pub(crate) fn stop(&self) -> Word<'_> {
        self.host.counter(&self.stop)
    }

    /// One past the highest id rung. Load [`Queue::rings`] first.
    #[inline]
    pub(crate) fn rung_end(&self) -> u64 {
        self.rung.end.load(SeqCst)
    }

    /// Rings the doorbell. ROCr fences that store, so it releases whatever ordering was asked for.
    #[inline]
    pub(crate) fn ring(&self, id: u64) {
        self.rings().update(Release, |count| {
            // A negative value names no packet.
            if id as i64 >= 0 {
                self.rung.end.fetch_max(id + 1, SeqCst);
            }
            Some(count + 1)
        });
    }

    /// Notes that the host has loaded this read index.
    #[inline]
    pub(crate) fn note_read(&self, index: u64) {
        if self.seen.read_end.load(Relaxed) <= index {
            self.seen.read_end.fetch_max(index.saturating_add(1), SeqCst);
        }
    }

    /// Whether the host already loaded the read index with the write index where it is.
    #[inline]
    pub(crate) fn is_polled_again(&self, write_index: u64) -> bool {
        let is_again = self.seen.polled_at.load(Relaxed) == write_index;
        self.seen.polled_at.store(write_index, Relaxed);
        is_again
    }

    #[inline]
    pub(crate) fn indices(&self) -> Indices {
        let seen_read = self.seen.read_end.load(SeqCst).checked_sub(1);
        Indices { write: self.write_index().peek(), seen_read }
    }

    #[inline]
    pub(crate) fn slot(&self, id: u64) -> Bytes<'_> {
        self.slots.bytes().slice((id & (self.size() - 1)) * 64, 64)
    }

    /// The newest header of a slot, as a hint or for a report.
    #[inline]
    pub(crate) fn header(&self, id: u64) -> Header {
        Header(self.first_word(id).peek() as u16)
    }

    /// A copy of a slot, whose body is no older than its header.
    #[inline]
    pub(crate) fn packet(&self, id: u64) -> Packet {
        let mut words = [self.first_word(id).peek() as u32; 16];
        self.slot(id).load_words(4, &mut words[1..]);
        bytemuck::cast(words)
    }

    #[inline]
    pub(crate) fn write_body(&self, id: u64, packet: &Packet) {
        self.slot(id).store_words(4, &bytemuck::cast_ref::<_, [u32; 16]>(packet)[1..]);
    }

    /// Keeps a packet where its kernel can read it after the slot is given back.
    pub(crate) fn set_aside(&self, id: u64, packet: &Packet) -> u64 {
        let spare = self.spare.bytes().slice(SPARE_SLOTS + id % WINDOW as u64 * 64, 64);
        spare.write(0, bytemuck::bytes_of(packet));
        spare.address()
    }

    /// The ids that are claimed, have a slot, and have not been told of.
    pub(crate) fn unannounced(&self) -> std::ops::Range<u64> {
        let end =
            self.write_index().peek().min(self.read_index().peek().saturating_add(self.size()));
        self.announced.load(Relaxed)..end
    }

    /// Where the program's pointer to the slots leads.
    pub(crate) fn client_slots(&self) -> u64 {
        self.view.as_ref().map_or(self.slots.address(), Window::address)
    }

    /// Kernels and some clients ring by storing here.
    pub fn register_address(&self) -> u64 {
        self.register.address()
    }

    pub(crate) fn register_is_set(&self) -> bool {
        self.register.bytes().u64_at(0).load(SeqCst) != SILENT
    }

    /// What a kernel or client stored through the doorbell's pointer.
    pub(crate) fn take_register(&self) -> Option<u64> {
        self.register_is_set().then(|| self.register.bytes().u64_at(0).swap(SILENT, SeqCst))
    }

    pub(crate) fn snapshot(&self) -> RingSnapshot {
        let QueueFacts { id: queue, size, first_id, .. } = self.facts;
        let (write_index, read_index) = (self.write_index().peek(), self.read_index().peek());
        let failure = self.status_at(self.stop().peek()).err().map(|it| it.message().to_owned());
        let slots =
            (first_id..write_index.min(first_id + size)).map(|id| self.packet(id)).collect();
        RingSnapshot { queue, write_index, read_index, failure, slots, first_id, size }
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
