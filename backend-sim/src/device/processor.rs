//! The packet processor of one queue: launch, run, complete, give the slot back.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use doorbell::aql::{Decoded, Header, Packet};
use doorbell::{AgentId, Error, ErrorKind};
use doorbell_host::lock;

use super::active::Active;
use super::choices::Choices;
use super::completion::complete;
use super::fetch::Fetcher;
use super::handlers::Handlers;
use super::link::Link;
use super::refusal;
use super::run::{ComputeUnits, Phase, Run};
use super::step::{Ended, Failure, Step, Turn};
use crate::base::{Checks, Fault, FaultPoint, ROCR_KERNEL, WorkId, timestamp};
use crate::event::{Event, RingEvent, RingStep};
use crate::sink::{Origin, announce};
use crate::state::{LoadedKernel, Queue, State, Stop, WINDOW};

/// With [`Fault::BatchedReadIndex`], a busy processor gives back this many slots at a time.
const BATCH: u64 = 8;
/// How much is recorded of the arguments of a kernel with no metadata.
const UNSTATED_KERNARG_SIZE: u64 = 256;

/// What all the processors share, on the device thread.
pub(super) struct Shared {
    pub(super) link: Arc<Link>,
    pub(super) handlers: Arc<Handlers>,
    pub(super) choices: Choices,
    pub(super) compute: ComputeUnits,
}

pub(super) struct Processor {
    queue: Arc<Queue>,
    gpu: AgentId,
    fetcher: Fetcher,
    /// The read index.
    released: u64,
    /// Fetched, and waiting for earlier packets.
    fetched: Option<(u64, Packet)>,
    /// Oldest first.
    active: VecDeque<Active>,
    /// The last kernel launched, which is likely the next.
    recent: Option<Arc<LoadedKernel>>,
    pub(super) has_stopped: bool,
}

impl Processor {
    pub(super) fn new(state: &State, queue: Arc<Queue>) -> Self {
        let (gpu, released) = (queue.info.agent.unwrap_or_default(), queue.facts.first_id);
        let (fetcher, (fetched, active, recent)) =
            (Fetcher::new(state, &queue), Default::default());
        Self { queue, gpu, fetcher, released, fetched, active, recent, has_stopped: false }
    }

    fn work(&self, id: u64) -> WorkId {
        WorkId::Packet { queue: self.queue.info.id, id }
    }

    fn can_fetch(&self) -> bool {
        self.fetched.is_none() && self.fetcher.next - self.released < self.queue.size()
    }

    /// Whether a step could do anything. It only peeks, so an idle queue costs a checker nothing.
    pub(super) fn may_step(&self, link: &Link) -> bool {
        self.released != self.fetcher.next
            || !self.active.is_empty()
            || self.has_news(link)
            || self.queue.stop().peek() != Stop::Running as u64
            || link.state.topology.is_dead(self.gpu)
    }

    /// Whether something was stored that lets it go on, perhaps with no call.
    pub(super) fn has_news(&self, link: &Link) -> bool {
        self.can_fetch() && self.fetcher.has_work(&self.queue)
            || self.queue.register_is_set()
            || self.active.back().is_some_and(|it| it.has_news(link))
    }

    pub(super) fn has_unnoted_packet(&self) -> bool {
        self.can_fetch() && self.fetcher.has_unnoted_packet(&self.queue)
    }

    /// See [`Fetcher::note_waiting_packet`].
    pub(super) fn note_waiting_packet(&mut self) -> bool {
        self.can_fetch() && self.fetcher.note_waiting_packet(&self.queue)
    }

    pub(super) fn step(&mut self, shared: &mut Shared) -> Step {
        // Acquire pairs with the release of whoever inactivates the queue.
        if self.queue.stop().load_newest(Acquire) != Stop::Running as u64 {
            self.halt(shared);
            return Step::Worked;
        }
        if let Some(id) = self.queue.take_register() {
            // Of two stores between looks, the later may have the lower id. With a real ROCr that is
            // common, so then every claim counts as rung.
            let claimed =
                self.queue.is_adopted().then(|| self.queue.write_index().peek().wrapping_sub(1));
            let id = claimed.unwrap_or(id);
            shared.link.ring(&self.queue, id, Release, Origin::Device);
        }
        self.advance(shared).unwrap_or_else(|failure| {
            self.fail(shared, *failure);
            Step::Worked
        })
    }

    fn lost(&self) -> Box<Failure> {
        Failure::of(Error::new(
            ErrorKind::DeviceLost,
            "run a queue",
            format!("{} was lost (injected)", self.gpu),
        ))
    }

    fn advance(&mut self, shared: &mut Shared) -> Result<Step, Box<Failure>> {
        if shared.link.state.topology.is_dead(self.gpu) {
            return Err(self.lost());
        }
        let mut step = self.launch_all(shared)?;
        self.release(&shared.link, false);

        // Active packets overlap, so any may be the one to run.
        let count = self.active.len();
        let first = shared.choices.below(count);
        for index in (0..count).map(|offset| (first + offset) % count) {
            let ended = match self.take_turn(shared, index)? {
                Turn::Ended(ended) => ended,
                Turn::Paused(Step::Worked) => return Ok(Step::Worked),
                Turn::Paused(paused) => {
                    step = step.max(paused);
                    continue;
                }
            };
            if let Some(Active { id, packet, started, run, .. }) = self.active.remove(index) {
                run.into_iter().for_each(|it| it.kernel.note_run(ended.footprint.has_watched()));
                // The slot goes back first, so that a completion proves that there is room.
                self.release(&shared.link, false);
                if self.active.is_empty() && self.fetcher.next >= self.queue.rung_end() {
                    shared.link.review_pending_kernels();
                }
                complete(
                    &shared.link,
                    self.work(id),
                    ended,
                    packet.completion_signal,
                    started,
                    false,
                );
            }
            return Ok(Step::Worked);
        }
        if step != Step::Worked {
            self.release(&shared.link, true);
        }
        Ok(step)
    }

    /// Launch goes in order. A barrier packet holds back what follows, with or without its bit.
    fn launch_all(&mut self, shared: &mut Shared) -> Result<Step, Box<Failure>> {
        let mut step = Step::Idle;
        loop {
            if self.can_fetch() {
                let fetched = self.fetcher.fetch(&shared.link, &self.queue);
                step = step.max(fetched.err().unwrap_or(Step::Worked));
                self.fetched = fetched.ok();
            }
            let Some((id, packet)) = self.fetched else { return Ok(step) };
            let is_behind_barrier = self.active.back().is_some_and(|it| it.run.is_none());
            let is_window_full =
                self.active.front().is_some_and(|oldest| id - oldest.id >= WINDOW as u64);
            if is_behind_barrier
                || is_window_full
                || packet.header.barrier() && !self.active.is_empty()
            {
                return Ok(step);
            }
            if self.queue.is_adopted() && !self.admit(&shared.link, id, packet)? {
                return Ok(step.max(Step::Spinning));
            }
            (self.fetched, step) = (None, Step::Worked);
            self.launch(shared, id, packet)?;
            // What follows is fetched once this has run, unless the two may overlap.
            if packet.header.barrier() && self.fetcher.next_has_barrier(&self.queue) {
                return Ok(step);
            }
        }
    }

    /// Behind the driver a packet is told of only now, since its kernel may not have been known before.
    fn admit(&mut self, link: &Link, id: u64, packet: Packet) -> Result<bool, Box<Failure>> {
        let Some(firmware) = link.firmware() else { return Ok(false) };
        // ROCr finds the packet that needs scratch by the read index.
        self.release(link, true);
        let is_admitted =
            firmware.admit(&self.queue, &packet, self.active.is_empty()).map_err(Failure::of)?;
        if is_admitted && link.sink.is_watched() {
            announce(&link.state, &mut link.sink.begin(Origin::Device), &self.queue, id, packet);
        }
        Ok(is_admitted)
    }

    fn launch(
        &mut self,
        Shared { link, choices, .. }: &mut Shared,
        id: u64,
        packet: Packet,
    ) -> Result<(), Box<Failure>> {
        let (state, queue, work) = (&*link.state, &*self.queue, self.work(id));
        let can_fail = !queue.is_adopted() || is_programs_dispatch(state, &packet);
        if can_fail && state.faults.strikes(FaultPoint::KillQueue) {
            let message = format!("{queue} was killed at packet {id} (injected)");
            return Err(Failure::of(Error::new(ErrorKind::QueueStopped, "run a queue", message)));
        } else if can_fail && state.faults.strikes(FaultPoint::LoseDevice) {
            state.topology.lose(self.gpu);
            return Err(self.lost());
        }
        refusal::check(link, queue, work, &packet, &mut self.recent)?;
        let dispatch = match (packet.decode(), &self.recent) {
            (Decoded::KernelDispatch(dispatch), Some(kernel)) => Some((dispatch, kernel.clone())),
            _ => None,
        };
        let frees_slot_early = choices.frees_slot_early(dispatch.is_some());
        let started = queue.is_profiling().then(timestamp);
        let run = dispatch.map(|(dispatch, kernel)| {
            count_dispatch(state, &kernel);
            let packet_address = if frees_slot_early {
                queue.set_aside(id, &packet)
            } else {
                queue.slot(id).address()
            };
            Run {
                kernel,
                packet: dispatch,
                packet_address,
                id,
                seed: choices.kernel_seed(),
                phase: if can_fail { Phase::first(link) } else { Phase::Ready },
            }
        });
        if link.sink.is_watched() {
            let kernel = run.as_ref().map(|it| it.kernel.facts.clone());
            let kernargs = run.as_ref().map(|it| kernargs_at_launch(state, it)).unwrap_or_default();
            link.sink.emit(Origin::Device, || Event::Launched { work, packet, kernel, kernargs });
        }
        let is_slow = choices.is_slow();
        self.active.push_back(Active {
            id,
            packet,
            started,
            frees_slot_early,
            is_slow,
            run,
            met: 0,
        });
        Ok(())
    }

    fn take_turn(&mut self, shared: &mut Shared, index: usize) -> Result<Turn, Box<Failure>> {
        let (work, active) = (self.work(self.active[index].id), &mut self.active[index]);
        active.is_slow &= !shared.choices.is_catching_up;
        if active.is_slow {
            Ok(Turn::Paused(Step::Slow))
        } else if let Some(run) = &mut active.run {
            match shared.compute.take_turn(run, &self.queue) {
                Err(failure) if failure.is_survived(&shared.link.state.config) => {
                    Ok(Turn::Ended(Ended::default()))
                }
                turn => turn,
            }
        } else if active.is_barrier_open(&shared.link, work) {
            Ok(Turn::Ended(Ended::default()))
        } else {
            Ok(Turn::Paused(Step::Idle))
        }
    }

    /// Gives back, in order, the slots that nothing needs. If it `is_resting`, it leaves none for later.
    fn release(&mut self, link: &Link, is_resting: bool) {
        let (State { host, config, .. }, queue) = (&*link.state, &*self.queue);
        let needed = self.active.iter().find(|it| !it.frees_slot_early).map(|it| it.id);
        let end = needed.or(self.fetched.map(|(id, _)| id)).unwrap_or(self.fetcher.next);
        let is_batching = !is_resting && config.injects(Fault::BatchedReadIndex);
        if end == self.released || is_batching && end - self.released < BATCH.min(queue.size()) {
            return;
        }
        let (mut batch, event) = (link.sink.begin(Origin::Device), |step| {
            Event::Ring(RingEvent { queue: queue.info.id, step })
        });
        for id in self.released..end {
            let is_compared = config.allowances.direct_stores && link.sink.is_watched();
            let slot = is_compared.then(|| (queue.packet(id), queue.write_index().peek()));
            queue
                .first_word(id)
                .store_part(Relaxed, |word| word & !0xffff | u64::from(Header::INVALID.0));
            batch.push(|| event(RingStep::Reset { id, slot }));
        }
        // Release pairs with the producer's acquire: the slot is copied and reset before it is reused.
        queue.read_index().store(end, Release);
        if link.sink.tells_everything() {
            batch.push(|| event(RingStep::ReadIndexMoved { index: end }));
        }
        drop(batch);
        self.released = end;
        // One free slot is not worth waking a crowd for.
        host.wake_if(&queue.waiters, || queue.rung_end().saturating_sub(end) <= queue.size() / 2);
    }

    /// Drops all work, and lets go of the queue.
    pub(super) fn halt(&mut self, shared: &Shared) {
        let runs = self.active.drain(..).filter_map(|it| it.run);
        runs.for_each(|run| shared.compute.cancel(run, &self.queue));
        self.has_stopped = true;
        // Release pairs with the acquire of whoever inactivates the queue, or asks for its status.
        self.queue.stop().store(Stop::Done as u64, Release);
        shared.link.state.host.wake(&self.queue.waiters);
    }

    /// Stops the queue for good. The bad packet's completion signal stays as it is.
    fn fail(&mut self, shared: &Shared, Failure { error, page_fault, is_explained }: Failure) {
        let (queue, sink) = (self.queue.clone(), &shared.link.sink);
        queue.failure.get_or_init(|| error.clone());
        sink.emit(Origin::Device, || Event::QueueFailed {
            queue: queue.info.id,
            gpu: self.gpu,
            is_explained,
        });
        sink.flush();
        self.halt(shared);
        if let Some(firmware) = shared.link.firmware() {
            return firmware.fail(self.gpu, &queue, &error, page_fault.as_ref());
        }
        shared.handlers.announce_page_fault(page_fault);
        if lock(&queue.on_error).is_some() {
            shared.handlers.run_once(Box::new(move || {
                let handler = lock(&queue.on_error).take();
                handler.into_iter().for_each(|handler| handler(error.clone()));
            }));
        }
    }
}

/// Only the device thread counts, so this needs no read-modify-write.
fn count_dispatch(state: &State, kernel: &LoadedKernel) {
    let before = kernel.dispatches.load(Relaxed);
    kernel.dispatches.store(before + 1, Relaxed);
    if let (0, Some(client)) = (before, &state.config.client) {
        client.first_dispatch(&kernel.facts.name());
    }
}

/// A real ROCr aborts or hangs if its own work fails, and only a packet's kernel tells that from the program's.
/// So behind the driver, faults that stop a queue are injected only into such dispatches.
fn is_programs_dispatch(state: &State, packet: &Packet) -> bool {
    let Decoded::KernelDispatch(dispatch) = packet.decode() else { return false };
    state.code.kernel(dispatch.kernel_object).is_some_and(|it| it.facts.symbol.name != ROCR_KERNEL)
}

fn kernargs_at_launch(State { config, memory, .. }: &State, run: &Run) -> Vec<u8> {
    let (symbol, mut bytes) = (&run.kernel.facts.symbol, Vec::new());
    if config.checks != Checks::Off
        && (config.allowances.direct_stores || config.records_dispatches)
    {
        let size = u64::from(symbol.kernarg_size);
        let size = if symbol.arguments.is_some() { size } else { size.max(UNSTATED_KERNARG_SIZE) };
        memory.read_into(run.packet.kernarg_address, size, &mut bytes);
    }
    bytes
}
