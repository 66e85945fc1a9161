//! Storage for signals. A handle is the address of an `amd_signal_t`, which kernels use directly.

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use doorbell::SignalHandle;
use doorbell_host::{Host, ThreadNumber, WaitList, Word, lock};

use super::ring::Queue;
use crate::base::pages::{Bytes, Pages};
use crate::base::{Findings, Site};
use crate::event::SignalName;

const CAPACITY: usize = 1 << 20;
const CHUNK: usize = 32;
const PAGE_OF_CHUNKS: usize = 128;
/// A destroyed handle is not reused until this many more have been destroyed.
const QUARANTINE: usize = 4096;

// Offsets in `amd_signal_t`.
const SIZE: u64 = 64;
const KIND: u64 = 0;
const VALUE: u64 = 8;
const START_TIME: u64 = 32;
const END_TIME: u64 = 40;
const QUEUE: u64 = 48;

const NEVER_USED: u8 = 0;
const LIVE: u8 = 1;
const DOORBELL: u8 = 2;
const DESTROYED: u8 = 3;

/// The values of [`Side::acquired_by`] that are no thread's number.
const ALL: u32 = u32::MAX;
const NOBODY: u32 = u32::MAX - 1;

/// What the simulator keeps beside each `amd_signal_t`.
#[derive(Default)]
#[repr(align(64))]
struct Side {
    state: AtomicU8,
    interrupts: AtomicBool,
    /// A packet, copy or handler has waited on it, so a change must wake them.
    watched: AtomicBool,
    /// Who has acquired its latest value. A load by any other is an event.
    acquired_by: AtomicU32,
    /// The program reads it by pointer, unseen.
    exposed: AtomicBool,
    waiters: WaitList,
    number: AtomicU64,
    details: Mutex<Details>,
}

#[derive(Default)]
struct Details {
    made_at: Site,
    destroyed_at: Site,
    queue: Weak<Queue>,
}

type Lazy<T> = OnceLock<Box<[T]>>;

pub(crate) struct SignalTable {
    pages: Arc<Pages>,
    /// Two levels that fill on demand, so that a look-up takes no lock and a new table is cheap.
    sides: Box<[Lazy<Lazy<Side>>]>,
    free: Mutex<Free>,
}

#[derive(Default)]
struct Free {
    used: usize,
    created: u64,
    destroyed: VecDeque<usize>,
}

/// One signal, live or destroyed.
#[derive(Clone, Copy)]
pub struct SignalCell<'a> {
    bytes: Bytes<'a>,
    side: &'a Side,
}

fn lazily<T: Default>(count: usize) -> Box<[T]> {
    std::iter::repeat_with(T::default).take(count).collect()
}

impl SignalTable {
    pub(super) fn new() -> std::io::Result<Self> {
        let pages = Arc::new(Pages::zeroed(CAPACITY as u64 * SIZE)?.huge(false));
        Ok(Self { pages, sides: lazily(CAPACITY / CHUNK / PAGE_OF_CHUNKS), free: Mutex::default() })
    }

    pub(super) fn pages(&self) -> &Arc<Pages> {
        &self.pages
    }

    /// The signal with this handle, unless there never was one.
    #[inline]
    pub(crate) fn get(&self, handle: SignalHandle) -> Option<SignalCell<'_>> {
        let offset = handle.0.wrapping_sub(self.pages.address());
        let index = (offset / SIZE) as usize;
        let chunks = self.sides.get(index / CHUNK / PAGE_OF_CHUNKS)?.get()?;
        let side = &chunks[index / CHUNK % PAGE_OF_CHUNKS].get()?[index % CHUNK];
        (offset.is_multiple_of(SIZE) && side.state.load(SeqCst) != NEVER_USED)
            .then(|| SignalCell { bytes: self.pages.bytes().slice(offset, SIZE), side })
    }

    /// The signal whose value is at `address`.
    pub(crate) fn with_value_at(&self, address: u64) -> Option<SignalCell<'_>> {
        self.get(SignalHandle((address & !7).wrapping_sub(VALUE)))
    }

    /// `None` if the table is full.
    pub(crate) fn create(
        &self,
        findings: &Findings,
        value: i64,
        interrupts: bool,
        site: Site,
    ) -> Option<SignalCell<'_>> {
        let mut free = lock(&self.free);
        let index = if free.destroyed.len() > QUARANTINE || free.used == CAPACITY {
            free.destroyed.pop_front()?
        } else {
            free.used += 1;
            free.used - 1
        };
        let chunks =
            self.sides[index / CHUNK / PAGE_OF_CHUNKS].get_or_init(|| lazily(PAGE_OF_CHUNKS));
        let side =
            &chunks[index / CHUNK % PAGE_OF_CHUNKS].get_or_init(|| lazily(CHUNK))[index % CHUNK];
        if side.state.load(SeqCst) == DESTROYED {
            findings.end_quarantine("a signal", lock(&side.details).made_at.is_in_hip());
        }
        let bytes = self.pages.bytes().slice(index as u64 * SIZE, SIZE);
        (0..SIZE).step_by(8).for_each(|offset| bytes.u64_at(offset).store(0, Relaxed));
        bytes.u64_at(KIND).store(1, Relaxed);
        bytes.u64_at(VALUE).store(value as u64, Relaxed);
        free.created += 1;
        side.number.store(free.created, Relaxed);
        side.interrupts.store(interrupts, Relaxed);
        [&side.watched, &side.exposed].iter().for_each(|flag| flag.store(false, Relaxed));
        side.acquired_by.store(ALL, Relaxed);
        *lock(&side.details) = Details { made_at: site, ..Details::default() };
        side.state.store(LIVE, SeqCst);
        Some(SignalCell { bytes, side })
    }

    /// False if it was destroyed already.
    pub(crate) fn destroy(&self, signal: SignalCell<'_>, site: Site) -> bool {
        let mut free = lock(&self.free);
        if signal.side.state.swap(DESTROYED, SeqCst) == DESTROYED {
            return false;
        }
        signal.bytes.u64_at(KIND).store(0, Relaxed);
        lock(&signal.side.details).destroyed_at = site;
        free.destroyed.push_back(((signal.handle().0 - self.pages.address()) / SIZE) as usize);
        true
    }

    pub(crate) fn live(&self) -> impl Iterator<Item = SignalCell<'_>> {
        let handles =
            (0..lock(&self.free).used as u64).map(|index| self.pages.address() + index * SIZE);
        handles.filter_map(|handle| self.get(SignalHandle(handle))).filter(|it| it.is_live())
    }
}

impl<'a> SignalCell<'a> {
    /// Its handle.
    pub fn handle(self) -> SignalHandle {
        SignalHandle(self.bytes.address())
    }

    /// Whether it is an ordinary signal that has not been destroyed.
    pub fn is_live(self) -> bool {
        self.side.state.load(SeqCst) == LIVE
    }

    /// Whether it was created to wake sleepers, which handlers need.
    pub fn interrupts(self) -> bool {
        self.side.interrupts.load(Relaxed)
    }

    /// The address of its value. The checks then take its completions as seen by the host at once.
    pub fn expose_value(self) -> u64 {
        self.side.exposed.store(true, SeqCst);
        self.bytes.address() + VALUE
    }

    /// When the last profiled packet or copy that completed it began and ended.
    pub fn times(self) -> (u64, u64) {
        (self.bytes.u64_at(START_TIME).load(SeqCst), self.bytes.u64_at(END_TIME).load(SeqCst))
    }

    pub(crate) fn set_times(self, start: u64, end: u64) {
        self.bytes.u64_at(START_TIME).store(start, Relaxed);
        self.bytes.u64_at(END_TIME).store(end, Relaxed);
    }

    /// The hardware queue whose doorbell this is.
    #[inline]
    pub fn doorbell_of(self) -> Option<Arc<Queue>> {
        if self.side.state.load(SeqCst) == LIVE {
            None
        } else {
            lock(&self.side.details).queue.upgrade()
        }
    }

    /// Kernels ring by storing through the pointer that takes the value's place.
    pub(crate) fn make_doorbell(self, queue: &Arc<Queue>) {
        self.bytes.u64_at(KIND).store(-1_i64 as u64, Relaxed);
        self.bytes.u64_at(VALUE).store(queue.register_address(), Relaxed);
        self.bytes.u64_at(QUEUE).store(queue.info.address.0, Relaxed);
        lock(&self.side.details).queue = Arc::downgrade(queue);
        self.side.state.store(DOORBELL, SeqCst);
    }

    #[inline]
    pub(crate) fn word(self, host: &'a Host) -> Word<'a> {
        host.word(self.bytes.u64_at(VALUE))
    }

    /// The newest value, for the condition of a wait or for a report.
    #[inline]
    pub(crate) fn peek(self) -> i64 {
        self.bytes.u64_at(VALUE).load(SeqCst) as i64
    }

    #[inline]
    pub(crate) fn name(self) -> SignalName {
        SignalName { handle: self.handle(), number: self.side.number.load(Relaxed) }
    }

    /// The addresses of its `amd_signal_t`.
    pub(crate) fn addresses(self) -> std::ops::Range<u64> {
        self.bytes.address()..self.bytes.address() + SIZE
    }

    #[inline]
    pub(crate) fn is_unacquired(self) -> bool {
        self.side.acquired_by.load(SeqCst) == NOBODY
    }

    /// Whether a load could tell the calling thread something.
    #[inline]
    pub(crate) fn is_news(self, host: &Host) -> bool {
        let reader = self.side.acquired_by.load(SeqCst);
        reader == NOBODY || reader != ALL && host.thread().is_none_or(|it| it.0 != reader)
    }

    /// This thread has acquired it, and no other is taken to have.
    pub(crate) fn set_acquired_by(self, thread: ThreadNumber) {
        self.side.acquired_by.store(thread.0, Relaxed);
    }

    /// Set it before the value changes, so that a new value is never taken for an old one.
    #[inline]
    pub(crate) fn set_unacquired(self, is_unacquired: bool) {
        self.side.acquired_by.store(if is_unacquired { NOBODY } else { ALL }, Relaxed);
    }

    pub(crate) fn waiters(self) -> &'a WaitList {
        &self.side.waiters
    }

    pub(crate) fn is_destroyed(self) -> bool {
        self.side.state.load(SeqCst) == DESTROYED
    }

    pub(crate) fn watch(self) {
        if !self.is_watched() {
            self.side.watched.store(true, SeqCst);
        }
    }

    pub(crate) fn is_watched(self) -> bool {
        self.side.watched.load(SeqCst)
    }

    pub(crate) fn is_exposed(self) -> bool {
        self.side.exposed.load(SeqCst)
    }

    pub(crate) fn made_at(self) -> Site {
        lock(&self.side.details).made_at
    }

    pub(crate) fn destroyed_at(self) -> Site {
        lock(&self.side.details).destroyed_at
    }
}

impl fmt::Display for SignalCell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.name(), f)
    }
}

impl fmt::Debug for SignalCell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} at {}", self.handle())
    }
}
