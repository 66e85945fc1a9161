//! The packet processor of one queue: fetch, launch, run, complete, give the slot back.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Relaxed, SeqCst};
use std::time::Instant;

use doorbell::aql::{Decoded, Header, Packet};
use doorbell::{Condition, Error, ErrorKind, SignalHandle};

use super::job::{Failure, Run, Turn};
use super::{Device, Step, refusal};
use crate::host::{lock, word};
use crate::machine::{LoadedKernel, Machine, Queue, Site, WINDOW};
use crate::observe::{Event, Touch, WorkId};
use crate::{Fault, FaultPoint};

/// With [`Fault::BatchedReadIndex`], a busy processor gives back this many slots at a time.
const BATCH: u64 = 8;

pub(super) struct Processor {
    queue: Arc<Queue>,
    /// The next id to fetch.
    next: u64,
    /// The read index.
    released: u64,
    /// The doorbell as last read: one past the highest id rung, and the number of rings.
    rung: (u64, u64),
    write_index: u64,
    /// It met an INVALID header, and sleeps until the next ring.
    stalled: bool,
    /// When it first held back the work that is now waiting.
    holding: Option<Instant>,
    /// Fetched, and waiting for earlier packets.
    fetched: Option<(u64, Packet)>,
    /// Launched and not yet complete, oldest first.
    active: VecDeque<Active>,
    /// The last kernel launched, which is likely the next.
    recent: Option<Arc<LoadedKernel>>,
    stopped: bool,
}

struct Active {
    id: u64,
    packet: Packet,
    started: Option<u64>,
    /// Its slot may be given back before it completes.
    early: bool,
    state: State,
}

enum State {
    /// One bit for each dependency that is still unmet.
    Barrier(u8),
    Kernel(Run),
}

impl Active {
    /// Each dependency that it still waits on, with its index and what would meet it.
    fn unmet(
        &self,
    ) -> impl Iterator<Item = (usize, SignalHandle, impl Fn(i64) -> bool + use<>)> + use<> {
        let (mut signals, mut test) = ([SignalHandle::NULL; 5], (Condition::Equal, 0, -1));
        match self.packet.decode() {
            Decoded::BarrierAnd(barrier) | Decoded::BarrierOr(barrier) => {
                signals = barrier.dependencies
            }
            Decoded::BarrierValue(barrier) => {
                signals[0] = barrier.signal;
                test = (
                    Condition::from_raw(barrier.condition).unwrap_or(test.0),
                    barrier.value,
                    barrier.mask,
                );
            }
            _ => {}
        }
        let unmet = if let State::Barrier(unmet) = self.state { unmet } else { 0 };
        let waiting = signals
            .into_iter()
            .enumerate()
            .filter(move |(n, it)| unmet >> n & 1 != 0 && !it.is_null());
        waiting
            .map(move |(n, signal)| (n, signal, move |value| test.0.holds(value & test.2, test.1)))
    }
}

impl Processor {
    pub(super) fn new(queue: Arc<Queue>) -> Self {
        let first = queue.first_id;
        Self {
            queue,
            next: first,
            released: first,
            rung: (first, 0),
            write_index: first,
            stalled: false,
            holding: None,
            fetched: None,
            active: VecDeque::new(),
            recent: None,
            stopped: false,
        }
    }

    pub(super) fn has_stopped(&self) -> bool {
        self.stopped
    }

    /// Whether something was stored with no call that lets it go on.
    pub(super) fn has_news(&self, machine: &Machine) -> bool {
        if machine.starts_late() && self.can_fetch() {
            self.queue.glimpse(self.next);
        }
        let met = |active: &Active| {
            active
                .unmet()
                .any(|(_, it, holds)| machine.signals.get(it).is_some_and(|it| holds(it.peek())))
        };
        let eager = || machine.config.eager && self.can_fetch() && self.is_published(self.next);
        self.queue.register_is_set() || self.active.back().is_some_and(met) || eager()
    }

    fn is_published(&self, id: u64) -> bool {
        id < self.queue.write_index().load(SeqCst) && !self.queue.header(id).is_invalid()
    }

    fn work(&self, id: u64) -> WorkId {
        WorkId::Packet { queue: self.queue.info.id, id }
    }

    pub(super) fn step(&mut self, device: &mut Device, machine: &Arc<Machine>) -> Step {
        if self.queue.stop_requested.load(SeqCst) {
            machine.host.touch(word(&self.queue.rung.end), Ordering::Acquire);
            self.halt(device, machine);
            return Step::Worked;
        }
        if let Some(id) = self.queue.take_register() {
            machine.ring_doorbell(&self.queue, id, Ordering::Release, Site::Unknown);
        }
        self.advance(device, machine).unwrap_or_else(|failure| {
            self.fail(device, machine, *failure);
            Step::Worked
        })
    }

    fn advance(
        &mut self,
        device: &mut Device,
        machine: &Arc<Machine>,
    ) -> Result<Step, Box<Failure>> {
        if let Some(gpu) = self.queue.info.agent.filter(|&gpu| machine.topology.is_dead(gpu)) {
            return Err(Failure::of(Error::new(
                ErrorKind::DeviceLost,
                "run a queue",
                format!("{gpu} was lost (injected)"),
            )));
        }
        let mut step = Step::Idle;
        // Launch goes in order. A barrier packet holds back what follows, with or without its bit.
        loop {
            if self.fetched.is_none() {
                step = step.max(self.fetch(machine));
            }
            let Some((id, packet)) = self.fetched else { break };
            let behind_barrier =
                self.active.back().is_some_and(|it| matches!(it.state, State::Barrier(_)));
            let window_full =
                self.active.front().is_some_and(|oldest| id - oldest.id >= WINDOW as u64);
            if behind_barrier || window_full || packet.header.barrier() && !self.active.is_empty() {
                break;
            }
            self.fetched = None;
            self.launch(device, machine, id, packet)?;
            step = Step::Worked;
            // What follows is fetched once this has run, unless the two may overlap.
            if packet.header.barrier() && self.next_has_barrier() {
                break;
            }
        }
        self.release(machine, false);

        // Active packets overlap, so any may be the one to run.
        let count = self.active.len();
        let first = device.choose(count);
        for index in (0..count).map(|offset| (first + offset) % count) {
            match self.run(device, machine, index)? {
                Turn::Ended(touches) => {
                    self.complete(machine, index, touches);
                    return Ok(Step::Worked);
                }
                Turn::Paused(Step::Worked) => return Ok(Step::Worked),
                Turn::Paused(paused) => step = step.max(paused),
            }
        }
        if step != Step::Worked {
            self.release(machine, true);
        }
        Ok(step)
    }

    /// Only a hint: an empty slot counts as having the bit.
    fn next_has_barrier(&self) -> bool {
        self.next >= self.rung.0 || self.queue.header(self.next).barrier()
    }

    fn can_fetch(&self) -> bool {
        self.fetched.is_none() && self.next - self.released < self.queue.size()
    }

    fn fetch(&mut self, machine: &Machine) -> Step {
        let (queue, id) = (&*self.queue, self.next);
        if !self.can_fetch() {
            return Step::Idle;
        }
        let eager = machine.config.eager && self.is_published(id);
        if !eager && (self.stalled || id >= self.rung.0) {
            // Any ring wakes it, and it runs up to the highest id rung. Trusting the last value
            // would strand correct producers, and polling headers would hide a missing ring.
            if queue.rung.count.load(SeqCst) == self.rung.1 {
                return Step::Idle;
            }
            if let Some(hold) = machine.hold()
                && self.holding.get_or_insert_with(Instant::now).elapsed() < hold
            {
                if machine.starts_late() {
                    queue.glimpse(id);
                }
                return Step::Holding;
            }
            machine.host.touch(word(&queue.rung.end), Ordering::Acquire);
            let count = queue.rung.count.load(SeqCst);
            (self.rung, self.stalled, self.holding) =
                ((queue.rung.end.load(SeqCst), count), false, None);
            if id >= self.rung.0 {
                return Step::Worked;
            }
        }
        // Acquire pairs with the producer's release of the header, and makes the body visible.
        machine.host.touch(word(queue.first_word(id)), Ordering::Acquire);
        if id >= self.write_index {
            self.write_index = queue.write_index().load(SeqCst);
        }
        if id >= self.write_index || queue.header(id).is_invalid() {
            // A ring since the last look at the doorbell may have been for this slot.
            self.stalled = true;
            return Step::Worked;
        }
        if id + 2 < self.rung.0 {
            queue.slot(id + 2).prefetch();
        }
        let packet = machine.atomically(Site::Unknown, |emit| {
            let packet = queue.packet(id);
            emit(Event::Fetched { queue, id, packet: &packet });
            packet
        });
        (self.fetched, self.next) = (Some((id, packet)), id + 1);
        Step::Worked
    }

    fn launch(
        &mut self,
        device: &mut Device,
        machine: &Arc<Machine>,
        id: u64,
        packet: Packet,
    ) -> Result<(), Box<Failure>> {
        let (queue, work) = (&*self.queue, self.work(id));
        if machine.injector.strikes(FaultPoint::KillQueue) {
            let error = Error::new(
                ErrorKind::QueueStopped,
                "run a queue",
                format!("{queue} was killed at packet {id} (injected)"),
            );
            return Err(Failure::of(error));
        }
        if let Some(gpu) =
            queue.info.agent.filter(|_| machine.injector.strikes(FaultPoint::LoseDevice))
        {
            machine.topology.lose(gpu);
            return Err(Failure::of(Error::new(
                ErrorKind::DeviceLost,
                "run a queue",
                format!("{gpu} was lost (injected)"),
            )));
        }
        refusal::check(machine, queue, work, &packet, &mut self.recent)?;
        let early =
            machine.config.early_release || machine.config.seeded_release && device.choose(2) == 0;
        let started = queue.is_profiling().then(Machine::timestamp);
        let (state, kernel) = match (packet.decode(), &self.recent) {
            (Decoded::KernelDispatch(dispatch), Some(kernel)) => {
                machine.count_dispatch(kernel);
                let address =
                    if early { queue.set_aside(id, &packet) } else { queue.slot(id).address() };
                (State::Kernel(Run::new(machine, kernel.clone(), dispatch, address)), Some(kernel))
            }
            _ => (State::Barrier(0b11111), None),
        };
        machine.emit(Site::Unknown, Event::Launched { work, packet: &packet, kernel });
        self.active.push_back(Active { id, packet, started, early, state });
        Ok(())
    }

    fn run(
        &mut self,
        device: &mut Device,
        machine: &Arc<Machine>,
        index: usize,
    ) -> Result<Turn, Box<Failure>> {
        let work = self.work(self.active[index].id);
        let active = &mut self.active[index];
        if let State::Kernel(run) = &mut active.state {
            return run.take_turn(device, machine, &self.queue, active.id);
        }
        let any_will_do = matches!(active.packet.decode(), Decoded::BarrierOr(_));
        let mut unmet = 0;
        for (bit, signal, holds) in active.unmet() {
            if !machine.dependency_met(work, signal, holds) {
                unmet |= 1 << bit;
            } else if any_will_do {
                return Ok(Turn::Ended(Vec::new()));
            }
        }
        active.state = State::Barrier(unmet);
        Ok(if unmet == 0 && !any_will_do {
            Turn::Ended(Vec::new())
        } else {
            Turn::Paused(Step::Idle)
        })
    }

    fn complete(&mut self, machine: &Machine, index: usize, touches: Vec<Touch>) {
        let Some(Active { id, packet, started, .. }) = self.active.remove(index) else { return };
        // The slot goes back first, so that a completion proves that there is room.
        self.release(machine, false);
        machine.complete(self.work(id), touches, packet.completion_signal, started, false);
    }

    /// Gives back, in order, the slots that nothing needs. At `rest` it leaves none for later.
    fn release(&mut self, machine: &Machine, rest: bool) {
        let needed = self.active.iter().find(|active| !active.early).map(|active| active.id);
        let end = needed.or(self.fetched.map(|(id, _)| id)).unwrap_or(self.next);
        let batching = !rest && machine.config.faults.contains(&Fault::BatchedReadIndex);
        if end == self.released || batching && end - self.released < BATCH.min(self.queue.size()) {
            return;
        }
        let queue = &*self.queue;
        #[cfg(test)]
        if machine.config.hasty_processor {
            machine.move_read_index(queue, end, Ordering::Release, Site::Unknown);
        }
        for id in self.released..end {
            machine.atomically(Site::Unknown, |emit| {
                emit(Event::SlotReset { queue, id });
                queue.slot(id).u32_at(0).store(
                    queue.first_word(id).load(Relaxed) & !0xffff | u32::from(Header::INVALID.0),
                    Relaxed,
                );
            });
        }
        // Release pairs with the producer's acquire: the slot is copied and reset before it is reused.
        machine.move_read_index(queue, end, Ordering::Release, Site::Unknown);
        self.released = end;
    }

    /// Drops all work, and lets go of the queue.
    pub(super) fn halt(&mut self, device: &Device, machine: &Machine) {
        for active in self.active.drain(..) {
            if let State::Kernel(run) = active.state {
                run.cancel(device);
            }
        }
        // Release pairs with the acquire of whoever inactivates the queue.
        machine.host.touch(word(self.queue.read_index()), Ordering::Release);
        self.stopped = true;
        self.queue.stop_requested.store(true, SeqCst);
        self.queue.stopped.store(true, SeqCst);
        machine.host.wake(&self.queue.space_bell);
        machine.host.changed();
    }

    /// Stops the queue for good. The bad packet's completion signal stays as it is.
    fn fail(&mut self, device: &Device, machine: &Arc<Machine>, failure: Failure) {
        let queue = self.queue.clone();
        queue.failure.get_or_init(|| failure.error.clone());
        machine.emit(
            Site::Unknown,
            Event::QueueFailed { queue: &queue, explained: failure.explained },
        );
        self.halt(device, machine);
        machine.announce_page_fault(failure.page_fault);
        machine.run_on_handler_thread(Box::new(move || {
            let handler = lock(&queue.on_error).take();
            handler.into_iter().for_each(|handler| handler(failure.error.clone()));
        }));
    }
}

#[cfg(all(test, feature = "loom"))]
mod tests {
    use doorbell::Device;

    use crate::model::Model;
    use crate::{Hazard, Sim};

    #[test]
    fn a_read_index_moved_before_the_slot_is_reset_is_an_overrun() {
        let search = |hasty| {
            let mut builder = Sim::builder();
            builder.config.hasty_processor = hasty;
            Model::new().sim(builder).run(|sim| {
                let queue = Device::first(sim)?.queue(2)?;
                (0..3).try_for_each(|_| queue.marker().map(drop))
            })
        };
        assert!(search(false).passed());
        assert_eq!(search(true).failure.unwrap().hazard(), Some(Hazard::RingOverrun));
    }
}
