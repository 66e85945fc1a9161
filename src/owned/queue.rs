//! A queue that runs its packets in order and keeps alive what they use.

use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use smallvec::SmallVec;

use super::event::{Dependent, Kernargs};
use super::in_flight::InFlight;
use super::{Arguments, Device, Event, Kernel, Pending};
use crate::aql::{BarrierPacket, Packet};
use crate::info::QueueInfo;
use crate::{Address, Error, ErrorKind, Grid, Memory, QueueConfig, Result, Ring, Runtime, launch};

static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);

/// A queue whose work runs in order. Any number of threads may share it.
///
/// An error on the device stops the queue for good and fails its unfinished work, along with any
/// queue that is waiting for that work. Other queues carry on.
///
/// Dropping a queue waits for its work. It abandons the work instead if a wait for it has already
/// timed out, so that a hung kernel cannot hang the error path too.
pub struct Queue<R: Runtime> {
    shared: Arc<Shared<R>>,
    device: Device<R>,
}

struct Shared<R: Runtime> {
    // First, so that the ring is gone before what its packets name.
    ring: R::Ring,
    /// Unique in the process, where the ring's id is unique only in its runtime.
    number: u64,
    in_flight: InFlight<R>,
    /// Why the ring has stopped, or is about to.
    failure: OnceLock<Error>,
}

impl<R: Runtime> Queue<R> {
    #[track_caller]
    pub(super) fn new(device: &Device<R>, size: u32) -> Result<Self> {
        let target = Arc::new(OnceLock::<Weak<Shared<R>>>::new());
        let config = QueueConfig::new(size).on_error({
            let target = target.clone();
            move |error| {
                if let Some(shared) = target.get().and_then(Weak::upgrade) {
                    shared.stop(&error);
                }
            }
        });
        let ring = device.runtime().create_ring(device.agent(), config)?;
        let shared = Arc::new(Shared {
            ring,
            number: NEXT_NUMBER.fetch_add(1, Ordering::Relaxed),
            in_flight: InFlight::new(),
            failure: OnceLock::new(),
        });
        target.get_or_init(|| Arc::downgrade(&shared));
        Ok(Self { shared, device: device.clone() })
    }

    /// Its id and size.
    pub fn info(&self) -> &QueueInfo {
        self.shared.ring.info()
    }

    /// Submits a kernel, to run after this queue's earlier work and after conflicting work on its
    /// buffers. It blocks only while the queue is full.
    ///
    /// # Errors
    /// A grid or arguments that the kernel does not accept, a stopped queue, a buffer whose last
    /// writer failed, or the device's time-out on a full queue. The kernel is then not submitted.
    ///
    /// # Safety
    /// With this grid and these arguments, the kernel must stay inside its buffers and must not
    /// write one that is passed by shared reference. Memory that it reaches in another way, such as
    /// by an [`Address`], must stay alive and free of conflicting use until it completes.
    #[track_caller]
    pub unsafe fn dispatch<A: Arguments<R>>(
        &self,
        kernel: &Kernel<R>,
        grid: Grid,
        arguments: A,
    ) -> Result<Pending<R, A>> {
        let (gpu, symbol) = (self.device.agent(), kernel.symbol());
        self.device.owns("launch a kernel", "it", kernel.module.device.runtime().identity())?;
        for (buffer, _) in arguments.buffers() {
            self.device.owns("launch a kernel", "a buffer", buffer.runtime)?;
        }
        if kernel.module.device.agent() != gpu {
            let owner = kernel.module.device.agent();
            let message =
                format!("`{}` is loaded on {owner}, and the queue is on {gpu}", symbol.name);
            return Err(Error::new(ErrorKind::InvalidArgument, "launch a kernel", message));
        }
        let event = self.arm()?;
        let mut state = event.state();
        let kernargs = state.kernargs.take();
        state.held.executable = Some(kernel.module.executable.clone());
        state.held.memory.extend(arguments.buffers().map(|(buffer, _)| buffer.memory.clone()));
        let span = tracing::debug_span!(
            "dispatch",
            kernel = symbol.name,
            queue = self.info().id,
            packet = tracing::field::Empty
        );
        state.held.span = (!span.is_disabled()).then_some(span);
        drop(state);

        let mut kernargs = kernargs.unwrap_or(Kernargs { memory: None, bytes: Vec::new() });
        let mut packet = launch::prepare(
            symbol,
            grid,
            arguments.kernargs().as_ref(),
            &self.device.0.limits,
            self.info(),
            &mut kernargs.bytes,
        )?;
        packet.kernarg_address = self.place(&mut kernargs, symbol.kernarg_alignment)?;
        packet.completion_signal = event.admit(&self.shared.ring)?;
        event.state().kernargs = Some(kernargs);

        let mut conflicts = SmallVec::new();
        for (buffer, writes) in arguments.buffers() {
            buffer.grant(gpu)?;
            buffer.conflicts(writes, &mut conflicts);
        }
        self.wait_for(conflicts.iter())?;
        // SAFETY: the event holds the kernargs, buffers and executable. Conflicting work comes
        // first, the buffers make later work wait, and the caller vouches for the kernel.
        unsafe { self.submit(packet.into(), &event)? };
        for (buffer, writes) in arguments.buffers() {
            buffer.record(writes, &event);
        }
        Ok(Pending { event, arguments })
    }

    /// Makes this queue's later work wait, on the device, for `events`. Buffers do this by
    /// themselves; it is for work that is linked in some other way.
    #[track_caller]
    pub fn wait_for<'a>(&self, events: impl IntoIterator<Item = &'a Event<R>>) -> Result<()> {
        let mut foreign = SmallVec::<[&Event<R>; 5]>::new();
        for event in events {
            // Every packet has the barrier bit, which orders it after this queue's earlier ones.
            let ours = event.position().is_some_and(|(queue, _)| queue == self.shared.number);
            if !event.state().settled {
                self.device.owns("wait for an event", "it", event.runtime())?;
            }
            if !ours && !event.is_complete()? {
                event.add_dependent(Arc::<Shared<R>>::downgrade(&self.shared))?;
                foreign.push(event);
            }
        }
        for five in foreign.chunks(5) {
            self.barrier(five)?;
        }
        Ok(())
    }

    /// An event that completes once all work submitted so far has.
    #[track_caller]
    pub fn marker(&self) -> Result<Event<R>> {
        self.barrier(&[])
    }

    /// Blocks until all work submitted so far is complete.
    #[track_caller]
    pub fn synchronize(&self) -> Result<()> {
        self.marker()?.wait()?;
        self.shared.in_flight.retire();
        Ok(())
    }

    /// Stops the queue now. Its unfinished work fails with [`ErrorKind::QueueStopped`].
    #[track_caller]
    pub fn abandon(&self) {
        let message = "its queue was abandoned first";
        self.shared.stop(&Error::new(ErrorKind::QueueStopped, "finish the work", message));
    }

    #[track_caller]
    fn barrier(&self, dependencies: &[&Event<R>]) -> Result<Event<R>> {
        let event = self.arm()?;
        let mut packet = BarrierPacket::and([], event.admit(&self.shared.ring)?);
        for (slot, dependency) in packet.dependencies.iter_mut().zip(dependencies) {
            *slot = dependency.admit(&self.shared.ring)?;
        }
        event.state().held.dependencies.extend(dependencies.iter().copied().cloned());
        // SAFETY: the packet names only signals, all of which the event holds.
        unsafe { self.submit(packet.into(), &event)? };
        Ok(event)
    }

    #[track_caller]
    fn arm(&self) -> Result<Event<R>> {
        if let Some(error) = self.shared.failure.get() {
            return Err(error.clone().here());
        }
        self.shared.in_flight.retire();
        self.device.arm()
    }

    /// Copies the arguments to memory that the GPU reads, which grows to fit.
    #[track_caller]
    fn place(&self, kernargs: &mut Kernargs<R>, alignment: u32) -> Result<Address> {
        if kernargs.bytes.is_empty() {
            return Ok(Address::NULL);
        }
        let needed = kernargs.bytes.len() + alignment as usize;
        let memory = match &mut kernargs.memory {
            Some(memory) if memory.size() >= needed => memory,
            place => {
                let (runtime, pool) = (self.device.runtime(), self.device.0.kernarg_pool);
                let memory = runtime.allocate(pool, needed.next_multiple_of(4096))?;
                memory.allow_access(&[self.device.agent()])?;
                place.insert(memory)
            }
        };
        let start = memory.address().0.next_multiple_of(alignment.max(16).into());
        memory.write((start - memory.address().0) as usize, &kernargs.bytes)?;
        Ok(Address(start))
    }

    /// # Safety
    /// As for [`launch::submit`], given that `event` is kept until the packet completes.
    #[track_caller]
    unsafe fn submit(&self, packet: Packet, event: &Event<R>) -> Result<()> {
        let deadline = self.device.0.timeout.into();
        // SAFETY: the event goes into `in_flight`, which keeps it until it is complete or the
        // ring has stopped. The rest is the caller's promise.
        let submitted = unsafe { launch::submit(&self.shared.ring, &[packet], deadline) };
        // A ring that `stop` inactivated does not know why.
        let id = match (submitted, self.shared.failure.get()) {
            (Err(_), Some(cause)) => return Err(cause.clone().here()),
            (submitted, _) => submitted?,
        };
        event.submitted(self.shared.number, id);
        self.shared.in_flight.push(event.clone());
        // A failure that came just before the push did not see this event.
        if let Some(error) = self.shared.failure.get() {
            self.shared.stop(error);
        }
        Ok(())
    }
}

impl<R: Runtime> Shared<R> {
    #[track_caller]
    fn stop(&self, error: &Error) {
        let error = self.failure.get_or_init(|| error.clone());
        // First, so that no packet completes, or starts on bad data, behind the cancellations.
        self.ring.inactivate();
        for event in self.in_flight.snapshot() {
            if matches!(event.is_complete(), Ok(false)) {
                event.cancel(error);
            }
        }
    }
}

impl<R: Runtime> Dependent for Shared<R> {
    fn dependency_failed(&self, error: &Error) {
        self.stop(error);
    }
}

impl<R: Runtime> Drop for Queue<R> {
    fn drop(&mut self) {
        if !self.shared.in_flight.drain().is_empty() {
            self.abandon();
        }
    }
}

impl<R: Runtime> fmt::Debug for Queue<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Queue").field(self.info()).finish()
    }
}
