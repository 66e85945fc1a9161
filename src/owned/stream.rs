//! A ring whose packets complete in order, the work that it holds, and how it stops.

use std::sync::atomic::{AtomicU64, Ordering};

use smallvec::SmallVec;

use super::context::Context;
use super::event::{Dependent, Event, Events, Position, QueueNumber};
use super::in_flight::InFlight;
use super::lock::{Mutex, lock, one_step};
use super::region::Region;
use super::uses::Access;
use crate::aql::{BarrierPacket, Packet};
use crate::info::QueueType;
use crate::sync::{Arc, OnceLock, Weak};
use crate::{Error, ErrorKind, QueueConfig, Result, Ring, Runtime, launch};

/// Only uniqueness matters, so it needs no ordering, and a model checker need not see it.
static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);

/// Dropping it waits for its work, or abandons that.
pub(super) struct Stream<R: Runtime> {
    shared: Arc<Shared<R>>,
    pub(super) number: QueueNumber,
    pub(super) timed: bool,
    /// Held from a claim to its doorbell. AMD reports that some hosts misread packets which are
    /// published out of order.
    producer: Arc<Mutex<()>>,
    pub(super) context: Context<R>,
}

/// What a failure must reach.
struct Shared<R: Runtime> {
    // First, so that the ring is gone before what its packets name.
    ring: R::Ring,
    in_flight: InFlight<R>,
}

impl<R: Runtime> Stream<R> {
    /// `explain` may add to an error from the device.
    #[track_caller]
    pub(super) fn new(
        context: &Context<R>,
        mut config: QueueConfig,
        explain: impl FnOnce(Error) -> Error + Send + 'static,
    ) -> Result<Self> {
        let target = Arc::new(OnceLock::<Weak<Shared<R>>>::new());
        let (timed, users_handler) = (config.timed, config.on_error.take());
        let producer = match config.queue_type {
            QueueType::Cooperative => context.cooperative_producer.clone(),
            _ => Arc::default(),
        };
        let config = config.on_error({
            let target = target.clone();
            move |error| {
                let error = explain(error);
                if let Some(shared) = target.get().and_then(Weak::upgrade) {
                    shared.stop(&error);
                }
                if let Some(handler) = users_handler {
                    handler(error);
                }
            }
        });
        let ring = context.runtime.create_ring(context.agent(), config)?;
        let shared = Arc::new(Shared { ring, in_flight: InFlight::new() });
        target.get_or_init(|| Arc::downgrade(&shared));
        let number = QueueNumber::MIN.saturating_add(NEXT_NUMBER.fetch_add(1, Ordering::Relaxed));
        Ok(Self { shared, number, timed, producer, context: context.clone() })
    }

    pub(super) fn ring(&self) -> &R::Ring {
        &self.shared.ring
    }

    /// An event for the next submission.
    #[track_caller]
    pub(super) fn arm(&self) -> Result<Event<R>> {
        let mut event = self.context.arm()?;
        if self.timed {
            event.draft().timed_on = Some(self.context.agent());
        }
        Ok(event)
    }

    /// Makes later packets wait for other work that conflicts with `uses`.
    #[track_caller]
    pub(super) fn order<'a>(
        &self,
        uses: impl Iterator<Item = (&'a Region<R>, Access)>,
    ) -> Result<()> {
        let mut conflicts = Events::new();
        uses.for_each(|(region, access)| {
            region.conflicts(access, Some(self.number), &mut conflicts)
        });
        self.wait_for(&conflicts).map(drop)
    }

    /// Makes later packets wait for `events`. Returns the last barrier, if one was needed.
    #[track_caller]
    pub(super) fn wait_for<'a>(
        &self,
        events: impl IntoIterator<Item = &'a Event<R>>,
    ) -> Result<Option<Event<R>>> {
        let mut foreign = SmallVec::<[&Event<R>; 5]>::new();
        // Every packet has the barrier bit, which orders it after this queue's earlier ones.
        for event in events.into_iter().filter(|event| event.queue() != Some(self.number)) {
            if let Err(error) = self.context.owns("wait for an event", "it", event.runtime())
                && !event.is_settled()
            {
                return Err(error);
            }
            if !event.is_complete()? {
                event.add_dependent(Arc::<Shared<R>>::downgrade(&self.shared))?;
                foreign.push(event);
            }
        }
        let mut last = None;
        for five in foreign.chunks(5) {
            last = Some(self.barrier(five)?);
        }
        Ok(last)
    }

    #[track_caller]
    pub(super) fn barrier(&self, dependencies: &[&Event<R>]) -> Result<Event<R>> {
        let mut event = self.arm()?;
        let mut packet = BarrierPacket::and([], Default::default());
        for (slot, dependency) in packet.dependencies.iter_mut().zip(dependencies) {
            *slot = dependency.admit(self.ring())?;
        }
        event.draft().held.dependencies.extend(dependencies.iter().copied().cloned());
        // SAFETY: the packet names only signals, which the ring has admitted and the event holds.
        unsafe { self.submit(&mut [packet.into()], event) }
    }

    /// On a timed queue, a marker for work of several steps to be [timed from](Event::timed_from).
    #[track_caller]
    pub(super) fn start_timing(&self) -> Result<Option<Event<R>>> {
        if self.timed { self.barrier(&[]).map(Some) } else { Ok(None) }
    }

    /// Submits packets, of which the last completes `event`. It must be fresh from [`Stream::arm`].
    ///
    /// # Safety
    /// As for [`launch::submit`], given that `event` is kept until the packets complete.
    #[track_caller]
    pub(super) unsafe fn submit(
        &self,
        packets: &mut [Packet],
        mut event: Event<R>,
    ) -> Result<Event<R>> {
        let Shared { ring, in_flight } = &*self.shared;
        let last = packets.len() - 1;
        packets[last].completion_signal = event.admit(ring)?;
        let (deadline, producer) = (self.context.timeout.into(), || lock(&self.producer));
        // SAFETY: the event goes into `in_flight`, which keeps it until it is complete or the
        // ring has stopped. The rest is the caller's promise.
        let id = match unsafe { launch::submit_locked(ring, packets, deadline, producer) } {
            Ok(first) => first + last as u64,
            Err(error) => {
                if ring.status().is_err() {
                    // Part of a long batch may be published, and must not outlive the event.
                    ring.inactivate();
                }
                // A ring that `stop` inactivated does not know why.
                return Err(in_flight.failure().unwrap_or(error).here());
            }
        };
        event.position = Some(Position { queue: self.number, id });
        if let Some(span) = &event.draft().held.span {
            span.record("packet", id);
        }
        // A failure that came just before the push did not see this event.
        if let Some(error) = in_flight.push(event.clone()) {
            self.shared.stop(&error);
        }
        Ok(event)
    }

    /// Lets go of what finished work holds.
    pub(super) fn retire(&self) {
        self.shared.in_flight.retire();
    }

    #[track_caller]
    pub(super) fn abandon(&self) {
        let message = "its queue was abandoned first";
        self.shared.stop(&Error::new(ErrorKind::QueueStopped, "finish the work", message));
    }
}

impl<R: Runtime> Shared<R> {
    #[track_caller]
    fn stop(&self, error: &Error) {
        let (error, events) = self.in_flight.fail(error);
        // First, so that no packet completes, or starts on bad data, behind the cancellations.
        self.ring.inactivate();
        events.iter().filter(|event| !event.has_ended()).for_each(|event| event.cancel(&error));
    }
}

impl<R: Runtime> Dependent for Shared<R> {
    fn dependency_failed(&self, error: &Error) -> SmallVec<[Weak<dyn Dependent>; 1]> {
        self.stop(error);
        SmallVec::new()
    }
}

impl<R: Runtime> Drop for Stream<R> {
    fn drop(&mut self) {
        let _step = one_step();
        if !self.shared.in_flight.drain().is_empty() {
            let message = match std::thread::panicking() {
                true => "its queue was dropped by a panic",
                false => {
                    "a wait for its queue's work timed out, so dropping the queue abandoned it"
                }
            };
            self.shared.stop(&Error::new(ErrorKind::QueueStopped, "finish the work", message));
        }
    }
}
