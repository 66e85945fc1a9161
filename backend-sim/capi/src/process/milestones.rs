//! Which waits each thread comes after, as its pthread and futex calls show.
//!
//! Each wait that ends is a [`Milestone`]. A thread, and each lock, condition or futex, has a vector
//! clock of those, and the library exports libc's functions to pass them on. They may be called from
//! an allocator or a signal handler, so they take no lock and no memory. Objects whose addresses
//! hash alike share a clock, which adds order and hides no error.
//!
//! A thread whose start was not seen is a *stranger*, and its other calls cannot be seen either. It
//! comes after every milestone, and every thread comes after those that it reaches.

use std::cell::Cell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64, AtomicUsize};

use doorbell_sim::internal::stream::Milestone;

/// So many milestones can be mutually unordered.
const CHAINS: usize = 64;
const OBJECTS: usize = 1 << 13;
/// Further threads that are alive at once are strangers.
const SLOTS: usize = 1024;

type Clock = [AtomicU64; CHAINS];

const fn clock() -> Clock {
    [const { AtomicU64::new(0) }; CHAINS]
}

/// The last count of each chain, and how many chains have one.
static LAST: Clock = clock();
pub(super) static CHAINS_USED: AtomicUsize = AtomicUsize::new(0);
static OF_OBJECTS: [Clock; OBJECTS] = [const { clock() }; OBJECTS];
static OF_STRANGERS: Clock = clock();
static THREADS: [Slot; SLOTS] = [const { Slot::new() }; SLOTS];
static SLOTS_USED: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static KNOWN: Clock = const { clock() };
    /// What the checks have been told of that.
    static TOLD: Clock = const { clock() };
    static SLOT: Cell<Option<&'static Slot>> = const { Cell::new(None) };
    static HAS_LOOKED_FOR_SLOT: Cell<bool> = const { Cell::new(false) };
}

/// A thread of the program's.
pub(super) struct Slot {
    /// The system's number for it, 0 if the slot is free, or [`Slot::STARTING`].
    pub(super) id: AtomicI32,
    /// A wait of its own is being held back.
    pub(super) is_held: AtomicBool,
    /// A hold has lasted out a sleep of its.
    pub(super) was_waited_for: AtomicBool,
    /// Its function, that one's argument, and what its creator knew.
    pub(super) start: ([AtomicUsize; 2], Clock),
}

impl Slot {
    pub(super) const STARTING: i32 = -1;

    const fn new() -> Self {
        let start = ([const { AtomicUsize::new(0) }; 2], clock());
        Self {
            id: AtomicI32::new(0),
            is_held: AtomicBool::new(false),
            was_waited_for: AtomicBool::new(false),
            start,
        }
    }

    pub(super) fn claim() -> Option<&'static Self> {
        let claims = |it: &Self| it.id.compare_exchange(0, Self::STARTING, AcqRel, Relaxed).is_ok();
        let index = THREADS.iter().position(claims)?;
        SLOTS_USED.fetch_max(index + 1, AcqRel);
        THREADS[index].was_waited_for.store(false, Relaxed);
        Some(&THREADS[index])
    }

    /// Makes it the slot of a thread that is running already.
    pub(super) fn enter(&'static self) {
        HAS_LOOKED_FOR_SLOT.set(true);
        SLOT.set(Some(self));
        self.id.store(thread_id(), Release);
    }

    /// The calling thread's. A new thread takes over what its creator knew as it first asks.
    #[inline]
    pub(super) fn own() -> Option<&'static Self> {
        if !HAS_LOOKED_FOR_SLOT.replace(true) {
            let (id, mut used) = (thread_id(), THREADS[..SLOTS_USED.load(Acquire)].iter());
            SLOT.set(used.find(|it| it.id.load(Acquire) == id));
            SLOT.get().inspect(|it| KNOWN.with(|known| join(known, &it.start.1)));
        }
        SLOT.get()
    }

    pub(super) fn vacate(&self) {
        self.id.store(0, Release);
    }

    /// The calling thread is no longer the program's.
    pub(super) fn leave(&self) {
        SLOT.set(None);
        self.vacate();
    }

    /// Those of the program's other threads.
    pub(super) fn others() -> impl Iterator<Item = &'static Self> {
        let is_ours = |it: &Self| Self::own().is_some_and(|ours| std::ptr::eq(ours, it));
        let used = THREADS[..SLOTS_USED.load(Acquire)].iter();
        used.filter(move |it| it.id.load(Acquire) != 0 && !is_ours(it))
    }
}

pub(super) fn thread_id() -> i32 {
    rustix::thread::gettid().as_raw_nonzero().get()
}

#[inline]
pub(super) fn with_known<T>(act: impl FnOnce(&Clock) -> T) -> T {
    Slot::own();
    KNOWN.with(act)
}

pub(super) fn join(to: &Clock, from: &Clock) {
    for (to, from) in to.iter().zip(from).take(CHAINS_USED.load(Acquire)) {
        let count = from.load(Acquire);
        if to.load(Relaxed) < count {
            to.fetch_max(count, Release);
        }
    }
}

fn of_object(address: usize) -> &'static Clock {
    let hash = (address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    &OF_OBJECTS[(hash >> (64 - OBJECTS.ilog2())) as usize]
}

pub(super) fn acquire(address: usize) {
    with_known(|known| join(known, of_object(address)));
}

pub(super) fn release(address: usize) {
    with_known(|known| join(of_object(address), known));
}

/// Makes a call that sends or receives. Which sockets are connected is not known, so all share a clock.
#[inline]
pub(super) fn through_socket<T>(sends: bool, call: impl FnOnce() -> T) -> T {
    const SOCKETS: usize = 0;
    if sends && CHAINS_USED.load(Acquire) > 0 {
        release(SOCKETS);
    }
    let result = call();
    if !sends && CHAINS_USED.load(Acquire) > 0 {
        acquire(SOCKETS);
    }
    result
}

pub(super) fn is_stranger() -> bool {
    Slot::own().is_none()
}

/// Gives each milestone that this thread has come after since it last asked.
#[inline]
pub(super) fn take_news(mut tell: impl FnMut(Milestone)) {
    with_known(|known| {
        join(known, if is_stranger() { &LAST } else { &OF_STRANGERS });
        for (chain, count) in known.iter().enumerate().take(CHAINS_USED.load(Acquire)) {
            let count = count.load(Relaxed);
            if TOLD.with(|told| told[chain].load(Relaxed)) != count {
                TOLD.with(|told| told[chain].store(count, Relaxed));
                tell(Milestone { chain: chain as u8, count });
            }
        }
    });
}

/// Names the point that this thread has reached. Says whether that had to share a chain.
pub(super) fn reach(tell: impl FnOnce(Milestone)) -> bool {
    with_known(|known| {
        let extend = |chain: usize| {
            let last = known[chain].load(Relaxed);
            let is_extended = LAST[chain].compare_exchange(last, last + 1, AcqRel, Relaxed).is_ok();
            is_extended.then_some((chain, last + 1))
        };
        let own = (0..CHAINS).find_map(extend);
        let (chain, count) = own.unwrap_or_else(|| (0, LAST[0].fetch_add(1, AcqRel) + 1));
        tell(Milestone { chain: chain as u8, count });
        if CHAINS_USED.load(Relaxed) <= chain {
            CHAINS_USED.fetch_max(chain + 1, AcqRel);
        }
        known[chain].store(count, Relaxed);
        TOLD.with(|told| told[chain].store(count, Relaxed));
        if is_stranger() {
            join(&OF_STRANGERS, known);
        }
        own.is_none()
    })
}
