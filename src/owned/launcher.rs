//! Turns a kernel, a grid and arguments into the packets and kernargs of one queue.

use std::sync::Arc;

use super::allocation::Allocation;
use super::argument::Arguments;
use super::context::{Context, invalid};
use super::event::Event;
use super::module::Kernel;
use super::region::Region;
use super::services::{Cooperation, GridBarrier, Output, Services};
use super::stream::Stream;
use super::uses::Access;
use crate::aql::{BarrierPacket, KernelDispatchPacket, Packet};
use crate::info::QueueType;
use crate::{
    Address, Condition, Grid, Memory, QueueConfig, Result, Ring, Runtime, Signal, SignalHandle,
    launch,
};

const LAUNCH: &str = "launch a kernel";

/// The inside of a [`Queue`](crate::Queue), which its command lists share.
pub(super) struct Launcher<R: Runtime> {
    // First, so that no kernel is running when the rest goes.
    pub(super) stream: Stream<R>,
    pub(super) services: Services<R>,
    cooperation: Option<Cooperation<R>>,
}

/// A launch that has been checked, and lacks only a place for its kernargs.
#[derive(Clone, Copy)]
pub(super) struct Launch {
    packet: KernelDispatchPacket,
    pub(super) alignment: usize,
    barrier: Option<GridBarrier>,
    /// Whether it may leave text in a buffer, for the host to print.
    pub(super) prints: bool,
}

/// All that a launch uses, its module's variables included.
pub(super) fn uses<'a, R: Runtime>(
    kernel: &'a Kernel<R>,
    arguments: &'a impl Arguments<R>,
) -> impl Iterator<Item = (&'a Region<R>, Access)> + Clone {
    [(&kernel.module.code, Access::Shared)].into_iter().chain(arguments.regions())
}

impl<R: Runtime> Launcher<R> {
    #[track_caller]
    pub(super) fn new(context: &Context<R>, config: QueueConfig) -> Result<Self> {
        let cooperation = match config.queue_type {
            QueueType::Cooperative => Some(Cooperation::new(context)?),
            QueueType::Multi => None,
            QueueType::Single => {
                let message = "threads may share a `Queue`, so it cannot be single-producer";
                return Err(invalid("create a queue", message));
            }
        };
        let output = Arc::new(Output::new());
        let services = Services::new(output.clone());
        let stream = Stream::new(context, config, move |error| output.explain(error))?;
        Ok(Self { stream, services, cooperation })
    }

    /// Does all that can fail for the launch's own sake, and puts its kernargs in `bytes`.
    #[track_caller]
    pub(super) fn prepare(
        &self,
        kernel: &Kernel<R>,
        grid: Grid,
        arguments: &impl Arguments<R>,
        bytes: &mut Vec<u8>,
    ) -> Result<Launch> {
        let (context, symbol) = (&self.stream.context, kernel.symbol());
        let home = kernel.module.code.context();
        context.owns(LAUNCH, "it", home.runtime.identity())?;
        if home.agent() != context.agent() {
            let (name, owner, gpu) = (&symbol.name, home.agent(), context.agent());
            let message = format!("`{name}` is loaded on {owner}, and the queue is on {gpu}");
            return Err(invalid(LAUNCH, message));
        }
        let (values, queue) = (arguments.kernargs(), self.stream.ring().info());
        let packet = launch::prepare(symbol, grid, values.as_ref(), &context.limits, queue, bytes)?;
        for (region, _) in arguments.regions() {
            region.admit(context, LAUNCH)?;
        }
        let prints = self.services.fill_in(context, symbol, bytes)?;
        let barrier = match &self.cooperation {
            Some(cooperation) => Some(cooperation.prepare(context, symbol, &packet, bytes)?),
            None => None,
        };
        Ok(Launch { packet, alignment: symbol.kernarg_alignment.max(16) as usize, barrier, prints })
    }

    /// How many packets to submit at a time. It is even on a cooperative queue, where each launch
    /// may follow a packet that sets up its barrier.
    pub(super) fn batch_size(&self) -> usize {
        (self.stream.ring().size() as usize / 2).max(1 + usize::from(self.cooperation.is_some()))
    }

    /// Submits the packets of some launches. If one `prints`, `event` also waits for the host to.
    ///
    /// # Safety
    /// As for [`Stream::submit`].
    #[track_caller]
    pub(super) unsafe fn submit(
        &self,
        packets: &mut [Packet],
        mut event: Event<R>,
        prints: bool,
    ) -> Result<Event<R>> {
        if !prints {
            // SAFETY: the caller's promise.
            return unsafe { self.stream.submit(packets, event) };
        }
        // These signals are never reused, since the handler stays if the queue stops first.
        let (runtime, ring) = (&self.stream.context.runtime, self.stream.ring());
        let (ended, printed) = (runtime.create_signal(1)?, Arc::new(runtime.create_signal(1)?));
        let (flush, resume) = (self.services.flusher(), Event::new(runtime, printed, None));
        let barrier = BarrierPacket::and([resume.admit(ring)?], SignalHandle::NULL);
        event.draft().held.dependencies.push(resume.clone());
        let handler = move |_| {
            flush();
            resume.complete();
            false
        };
        ended.watch(Condition::Less, 1, Box::new(handler))?;
        let ended = Event::new(runtime, Arc::new(ended), None);
        let mut packets = packets.to_vec();
        packets.last_mut().expect("a launch has a packet").completion_signal = ended.admit(ring)?;
        packets.push(barrier.into());
        event.draft().held.dependencies.push(ended);
        let start = self.stream.start_timing()?;
        // SAFETY: the event holds both signals, and the rest is the caller's promise.
        Ok(unsafe { self.stream.submit(&mut packets, event)? }.timed_from(start))
    }

    /// Copies kernargs into `memory`, which grows to fit. `place` is first told their address.
    #[track_caller]
    pub(super) fn store(
        &self,
        memory: &mut Option<Arc<Allocation<R>>>,
        (bytes, alignment): (&mut [u8], usize),
        place: impl FnOnce(Address, &mut [u8]),
    ) -> Result<()> {
        if bytes.is_empty() {
            place(Address::NULL, bytes);
            return Ok(());
        }
        let (context, needed) = (&self.stream.context, bytes.len() + alignment);
        let memory = match memory {
            Some(memory) if memory.size >= needed => memory,
            _ => memory
                .insert(context.allocate(context.kernarg_memory, needed.next_multiple_of(4096))?),
        };
        let start = Address(memory.address.0.next_multiple_of(alignment as u64));
        place(start, bytes);
        memory.on_host().expect("kernargs are on the host").write(memory.offset_of(start), bytes)
    }
}

impl Launch {
    /// Adds the packets, for kernargs that will be copied from `bytes` to `address`.
    pub(super) fn emit(&self, address: Address, bytes: &mut [u8], to: &mut impl Extend<Packet>) {
        to.extend(self.barrier.and_then(|barrier| barrier.place(address, bytes)));
        let kernarg_address = if bytes.is_empty() { Address::NULL } else { address };
        to.extend([KernelDispatchPacket { kernarg_address, ..self.packet }.into()]);
    }
}
