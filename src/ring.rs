//! The raw steps of a queue. The protocol that puts them in order is in [`crate::launch`].

use std::any::Any;
use std::fmt;
use std::sync::atomic::Ordering;

use crate::aql::{Header, Packet};
use crate::info::{QueueInfo, QueueType};
use crate::{Deadline, Error, Result, SignalHandle};

/// Told once, on a thread of the runtime's, why a queue stopped. It may call the runtime, and may
/// drop any ring.
pub type QueueErrorHandler = Box<dyn FnOnce(Error) + Send>;

/// Which queues a GPU favours when they compete for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Priority {
    /// After the others.
    Low,
    /// The default.
    #[default]
    Normal,
    /// Before the others.
    High,
}

/// What to create a queue with. A bare size converts into one.
#[non_exhaustive]
pub struct QueueConfig {
    /// The number of slots, a power of two.
    pub size: u32,
    /// Who may submit.
    pub queue_type: QueueType,
    /// Called when an error stops the queue, and not when it is inactivated or dropped.
    pub on_error: Option<QueueErrorHandler>,
    /// A hint to the GPU's scheduler. It orders nothing, so the simulator takes no notice of it.
    pub priority: Priority,
    /// Whether packets record their [times](crate::Signal::times) in their completion signals.
    pub timed: bool,
}

impl QueueConfig {
    /// A queue of `size` slots for many producers.
    pub fn new(size: u32) -> Self {
        Self {
            size,
            queue_type: QueueType::Multi,
            on_error: None,
            priority: Priority::Normal,
            timed: false,
        }
    }

    /// Sets [`Self::queue_type`].
    #[must_use]
    pub fn queue_type(self, queue_type: QueueType) -> Self {
        Self { queue_type, ..self }
    }

    /// Sets [`Self::priority`].
    #[must_use]
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// Turns [`Self::timed`] on.
    #[must_use]
    pub fn timed(self) -> Self {
        Self { timed: true, ..self }
    }

    /// Sets [`Self::on_error`].
    #[must_use]
    pub fn on_error(self, handler: impl FnOnce(Error) + Send + 'static) -> Self {
        Self { on_error: Some(Box::new(handler)), ..self }
    }
}

impl From<u32> for QueueConfig {
    fn from(size: u32) -> Self {
        Self::new(size)
    }
}

impl fmt::Debug for QueueConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueueConfig")
            .field("size", &self.size)
            .field("queue_type", &self.queue_type)
            .field("priority", &self.priority)
            .field("timed", &self.timed)
            .finish_non_exhaustive()
    }
}

/// An HSA queue as a ring of 64-byte slots. Dropping it abandons the work that it holds.
///
/// Packet ids only grow, and id `n` lives in slot `n % size`. The steps are offered one by one,
/// right and wrong alike, so that any launcher can be written here and checked on the simulator.
/// [`launch::submit`](crate::launch::submit) is the one to use or to start from.
///
/// Orderings follow the rule on [`Signal`](crate::Signal).
///
/// # Safety of the writing steps
/// A packet can make the GPU write anywhere that it may reach. Whoever writes a slot must have
/// claimed its id and seen it free, and everything that the packet names must stay alive, and free
/// of conflicting use, until the packet completes. The safe steps can spoil a claim, by moving
/// the write index back, so whoever writes must also trust every other user of the ring.
///
/// The simulator reports most breaches of these rules, and keeps a packet away from memory that it
/// did not allocate or lock. It does not make a breach sound: work that races with the host is a
/// data race in this process.
pub trait Ring: Send + Sync + 'static {
    /// What is fixed at creation.
    fn info(&self) -> &QueueInfo;

    /// The number of slots.
    fn size(&self) -> u64 {
        self.info().size.into()
    }

    /// The error that stopped the queue, if one did.
    #[track_caller]
    fn status(&self) -> Result<()>;

    /// Stops the queue for good and drops its pending work. No packet completes after this returns.
    #[track_caller]
    fn inactivate(&self);

    /// Checks that packets of this ring may name `handle`, which `signal` gave as its own.
    ///
    /// The owned API submits barriers from safe code, so it asks this first: any type can implement
    /// [`Signal`](crate::Signal) and give any handle. A ring that a wrong handle could make
    /// unsound refuses it, or keeps the signal behind it alive. By default all are accepted.
    #[track_caller]
    fn admit(&self, signal: &dyn Any, handle: SignalHandle) -> Result<()> {
        let _ = (signal, handle);
        Ok(())
    }

    /// The id of the oldest slot not yet given back. It does not mean that a packet is complete.
    #[track_caller]
    fn read_index(&self, order: Ordering) -> u64;

    /// The next id to be claimed.
    #[track_caller]
    fn write_index(&self, order: Ordering) -> u64;

    /// Blocks until the slot for `id` is free: `id < read_index + size`, loaded with `order`.
    ///
    /// # Errors
    /// [`TimedOut`](crate::ErrorKind::TimedOut), or [`Ring::status`] if the queue has stopped.
    #[track_caller]
    fn wait_for_space(&self, id: u64, deadline: Deadline, order: Ordering) -> Result<()>;

    /// Claims `count` ids from `first` by compare-and-swap, or returns the write index found.
    #[track_caller]
    fn claim(&self, first: u64, count: u64, order: Ordering) -> Result<(), u64>;

    /// Claims `count` ids by `fetch_add`, with no regard for space, and returns the first.
    #[track_caller]
    fn add_write_index(&self, count: u64, order: Ordering) -> u64;

    /// Sets the write index, as a lone producer may.
    ///
    /// # Panics
    /// ROCr shares one cooperative queue among all its users. There, this and the two steps above
    /// panic if they would move the index back, or on by more than the ring's size.
    #[track_caller]
    fn store_write_index(&self, index: u64, order: Ordering);

    /// Writes bytes 4 to 63 of `packet`, with plain stores.
    ///
    /// # Safety
    /// See [the trait](Ring#safety-of-the-writing-steps).
    #[track_caller]
    unsafe fn write_body(&self, id: u64, packet: &Packet);

    /// Writes all 64 bytes, front to back, with plain stores.
    ///
    /// # Safety
    /// See [the trait](Ring#safety-of-the-writing-steps).
    #[track_caller]
    unsafe fn write_slot(&self, id: u64, packet: &Packet);

    /// Stores header and setup as one atomic 32-bit word.
    ///
    /// # Safety
    /// See [the trait](Ring#safety-of-the-writing-steps).
    #[track_caller]
    unsafe fn store_header(&self, id: u64, header: Header, setup: u16, order: Ordering);

    /// Stores the 16-bit header alone, and leaves setup as it is.
    ///
    /// # Safety
    /// See [the trait](Ring#safety-of-the-writing-steps). No other thread may read the slot
    /// meanwhile, since Rust does not define atomics of two sizes that race.
    #[track_caller]
    unsafe fn store_header16(&self, id: u64, header: Header, order: Ordering);

    /// A memory fence that the simulator can see. `Relaxed` does nothing.
    #[track_caller]
    fn fence(&self, order: Ordering);

    /// Tells the packet processor that packets up to and including `id` are ready.
    #[track_caller]
    fn ring_doorbell(&self, id: u64, order: Ordering);

    /// Loads the header of the slot for `id`, as the consumer of a soft queue does.
    #[track_caller]
    fn load_header(&self, id: u64, order: Ordering) -> Header;

    /// Copies the slot for `id`, with plain loads.
    #[track_caller]
    fn read_slot(&self, id: u64) -> Packet;

    /// Gives slots back, as the consumer of a soft queue does. A hardware queue ignores it.
    #[track_caller]
    fn store_read_index(&self, index: u64, order: Ordering);
}
