//! The happens-before graph: submission, signals, barrier bits and fences.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::{self, SeqCst};

use doorbell::aql::{Decoded, FenceScope, Packet};
use doorbell::{AgentId, SignalHandle};
use smallvec::SmallVec;

use super::clock::{Clock, Epoch, Owned};
use super::kernarg::Snapshot;
use super::lifetime::Resource;
use super::{Act, Checker, Context, dispatch};
use crate::engine::Job;
use crate::host::{Stamp, acquires};
use crate::machine::{Copy, Queue, SignalCell, Site};
use crate::observe::{Event, Touch, WorkId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum LaneId {
    Queue(u64),
    /// The copies of one agent, on a named engine or on any.
    Copies(AgentId, Option<u32>),
}

/// What a queue or copy engine passes from one piece of work to the next.
#[derive(Default)]
pub(super) struct Lane {
    /// What every later packet starts after.
    floor: Clock,
    /// What a later packet with the barrier bit starts after.
    all: Clock,
    chains: Owned,
    /// The latest packets that lacked the barrier bit, by id.
    pub(super) unbarriered: VecDeque<(u64, Epoch)>,
    /// The latest dispatches or copies to complete, but for those that a later one came after.
    pub(super) last: Vec<Act>,
}

pub(super) struct Pending {
    pub(super) act: Act,
    lane: LaneId,
    /// As it was published. A copy has none.
    pub(super) packet: Option<Packet>,
    pub(super) completion: SignalHandle,
    /// The signals that it has yet to see met.
    pub(super) unmet: SmallVec<[SignalHandle; 2]>,
    pub(super) uses: SmallVec<[Resource; 4]>,
    pub(super) kernargs: Option<Snapshot>,
    pub(super) job: Option<Arc<Job>>,
    clock: Clock,
}

impl Pending {
    pub(super) fn has_started(&self) -> bool {
        self.act.epoch != Act::UNSTARTED
    }
}

impl Checker {
    /// What the caller has seen complete.
    pub(super) fn known(&self, context: Context<'_>) -> Clock {
        let mut known = self.seen.clone();
        if context.on_handler() {
            known.join(&self.handler);
        }
        known
    }

    pub(super) fn knows(&self, context: Context<'_>, epoch: Epoch) -> bool {
        self.seen.knows(epoch) || context.on_handler() && self.handler.knows(epoch)
    }

    pub(super) fn watch_order(&mut self, context: Context<'_>, event: &Event<'_>) {
        match *event {
            Event::CopySubmitted(copy) => self.submit_copy(context, copy),
            Event::CopyStarted(copy) => self.start(WorkId::Copy(copy.number), None),
            Event::Launched { work, packet, kernel } => {
                self.start(work, Some(packet));
                if let (Some(kernel), Decoded::KernelDispatch(packet)) = (kernel, packet.decode()) {
                    self.verify_kernargs_at_launch(context, work);
                    if let Some(pending) = self.pending.get(&work) {
                        dispatch::check(context.machine, &pending.act, kernel, &packet);
                    }
                }
            }
            Event::Lingering { work, job } => {
                _ = self.pending.get_mut(&work).map(|it| it.job = Some(job.clone()))
            }
            Event::DependencyMet { work, signal } => {
                let Some(pending) = self.pending.get_mut(&work) else { return };
                pending.unmet.retain(|it| *it != signal.handle());
                let released = self.signals.get(&signal.handle());
                released.inspect(|clock| pending.clock.join(clock));
                // Nothing that was seen brought it to 0, so the host stored to it directly.
                let unexplained = released.is_none() || self.armed.contains(&signal.handle());
                if unexplained && signal.peek() == 0 && !context.machine.sees_everything() {
                    pending.clock.join(&self.seen);
                }
            }
            // A kernel's fences cannot be seen from here, so its store releases all that it does.
            Event::KernelSignalled { work, signal } => {
                let Some(pending) = self.pending.get(&work) else { return };
                let clock = self.signals.entry(signal.handle()).or_default();
                clock.join(&pending.clock);
                clock.add(pending.act.epoch, true);
                self.armed.remove(&signal.handle());
                signal.has_news().store(true, SeqCst);
            }
            Event::Completed { work, touches, signal, stamp } => {
                self.complete(context, work, touches, signal, stamp)
            }
            Event::SignalRead { signal, order, .. } => self.read_signal(context, signal, order),
            Event::SignalChanged { signal, new, .. } => {
                if !context.machine.sees_everything() {
                    match new {
                        0 => self.armed.remove(&signal.handle()),
                        _ => self.armed.insert(signal.handle()),
                    };
                }
                let known = self.known(context);
                self.signals.entry(signal.handle()).or_default().join(&known);
            }
            Event::SignalDestroyed(signal) => {
                self.signals.remove(&signal.handle());
                self.armed.remove(&signal.handle());
            }
            Event::Fenced(order) if acquires(order) => self.acquired.join(&self.seen),
            Event::HostAccess { allocation, ref offsets, write } => {
                self.host_access(context, allocation, offsets.clone(), write)
            }
            Event::QueueStopped(queue) | Event::QueueFailed { queue, .. } => self.abandon(queue),
            _ => {}
        }
    }

    fn read_signal(&mut self, context: Context<'_>, signal: SignalCell<'_>, order: Ordering) {
        // A C program's fences cannot be seen, so its relaxed loads count as acquires.
        let acquiring = acquires(order) || !context.machine.sees_everything();
        if acquiring && !context.on_handler() {
            signal.has_news().store(false, SeqCst);
        }
        let Some(clock) = self.signals.get(&signal.handle()) else { return };
        let learner = if context.on_handler() { &mut self.handler } else { &mut self.seen };
        learner.join(clock);
        learner.seen_by_host();
        if acquiring && !context.on_handler() {
            self.acquired.join(clock);
        }
        self.verify_learned_kernargs(context);
    }

    /// Takes in a packet that has been found published.
    pub(super) fn publish(
        &mut self,
        context: Context<'_>,
        queue: &Queue,
        id: u64,
        packet: Packet,
        site: Site,
    ) {
        let work = WorkId::Packet { queue: queue.info.id, id };
        let mut pending = self.new_pending(
            context,
            work,
            LaneId::Queue(queue.info.id),
            queue.info.agent.unwrap_or_default(),
            site,
        );
        (pending.packet, pending.completion) = (Some(packet), packet.completion_signal);
        match packet.decode() {
            Decoded::KernelDispatch(dispatch) => {
                pending.act.kernel = context.machine.kernel(dispatch.kernel_object);
                self.note_kernargs(context, &mut pending, &dispatch);
            }
            Decoded::BarrierAnd(barrier) | Decoded::BarrierOr(barrier) => {
                pending.unmet.extend(barrier.dependencies.into_iter().filter(|it| !it.is_null()));
                pending.uses.extend(pending.unmet.iter().map(|&it| Resource::Dependency(it)));
            }
            Decoded::BarrierValue(barrier) if !barrier.signal.is_null() => {
                pending.unmet.push(barrier.signal);
                pending.uses.push(Resource::Watched(barrier.signal));
            }
            _ => {}
        }
        self.begin_uses(context, &mut pending);
        self.pending.insert(work, pending);
    }

    fn submit_copy(&mut self, context: Context<'_>, copy: &Copy) {
        let (work, request) = (WorkId::Copy(copy.number), &copy.request);
        let mut pending = self.new_pending(
            context,
            work,
            LaneId::Copies(copy.agent, request.engine),
            copy.agent,
            copy.site,
        );
        pending.completion = request.completion;
        pending.unmet.extend(request.dependencies.iter().copied());
        pending.uses.extend(request.dependencies.iter().map(|&it| Resource::Dependency(it)));
        for end in [request.transfer.source, request.transfer.destination] {
            let allocation = context.machine.piece(end, 1).and_then(|piece| piece.allocation);
            pending.uses.extend(allocation.map(|it| Resource::Memory(it.number)));
        }
        self.begin_uses(context, &mut pending);
        self.pending.insert(work, pending);
    }

    fn new_pending(
        &self,
        context: Context<'_>,
        work: WorkId,
        lane: LaneId,
        agent: AgentId,
        site: Site,
    ) -> Box<Pending> {
        let act = Act { work: Some(work), site, kernel: None, agent, epoch: Act::UNSTARTED };
        let (completion, unmet, uses) = Default::default();
        Box::new(Pending {
            act,
            lane,
            packet: None,
            completion,
            unmet,
            uses,
            kernargs: None,
            job: None,
            clock: self.known(context),
        })
    }

    fn start(&mut self, work: WorkId, packet: Option<&Packet>) {
        let Some(pending) = self.pending.get_mut(&work) else { return };
        let (lane, gpu) = (self.lanes.entry(pending.lane).or_default(), pending.act.agent);
        let Some(packet) = packet else {
            if matches!(pending.lane, LaneId::Copies(_, Some(_))) {
                pending.clock.join(&lane.all);
            }
            return pending.act.epoch = self.chains.place(&pending.clock, None, &mut lane.chains);
        };
        pending.clock.join(&lane.floor);
        if packet.header.barrier() {
            pending.clock.join(&lane.all);
        }
        self.chains.acquire(
            &mut pending.clock,
            gpu,
            packet.header.acquire().unwrap_or(FenceScope::None),
        );
        lane.floor.clone_from(&pending.clock);
        pending.act.epoch = self.chains.place(&pending.clock, Some(gpu), &mut lane.chains);
        if let (false, WorkId::Packet { id, .. }) = (packet.header.barrier(), work) {
            lane.unbarriered.truncate(7);
            lane.unbarriered.push_front((id, pending.act.epoch));
        }
    }

    fn complete(
        &mut self,
        context: Context<'_>,
        work: WorkId,
        touches: &[Touch],
        signal: Option<SignalCell<'_>>,
        stamp: Stamp,
    ) {
        let Some(mut pending) = self.pending.remove(&work) else { return };
        let mut clock = std::mem::take(&mut pending.clock);
        self.device_access(context, &pending, &mut clock, touches, stamp);
        self.end_uses(context, &pending, touches);
        self.verify_kernargs_at_end(context, &mut pending, touches);

        let gpu = pending.act.agent;
        let is_barrier = pending.packet.is_some() && pending.act.kernel.is_none();
        clock.add(pending.act.epoch, pending.packet.is_none());
        if let Some(Packet { header, .. }) = pending.packet {
            // A barrier packet acquires once its dependencies are met.
            if is_barrier {
                self.chains.acquire(&mut clock, gpu, header.acquire().unwrap_or(FenceScope::None));
            }
            self.chains.release(&mut clock, gpu, header.release().unwrap_or(FenceScope::None));
        }
        let lane = self.lanes.entry(pending.lane).or_default();
        lane.all.join(&clock);
        if is_barrier {
            lane.floor.join(&clock);
        } else {
            lane.last.retain(|old| !clock.knows(old.epoch) && !self.seen.knows(old.epoch));
            lane.last.truncate(7);
            lane.last.push(pending.act);
        }
        if let Some(signal) = signal {
            self.signals.entry(signal.handle()).or_default().join(&clock);
            self.armed.remove(&signal.handle());
            if signal.is_exposed() || self.bypasses_calls {
                self.read_signal(context, signal, Ordering::Acquire);
            }
        }
    }

    /// A stopped queue does nothing more, so all that it did is ordered before what follows.
    fn abandon(&mut self, queue: &Queue) {
        let id = LaneId::Queue(queue.info.id);
        let Lane { mut all, floor, .. } = self.lanes.remove(&id).unwrap_or_default();
        all.join(&floor);
        let dropped: Vec<_> =
            self.pending.extract_if(|_, pending| pending.lane == id).map(|it| it.1).collect();
        for pending in &dropped {
            if pending.has_started() {
                all.add(pending.act.epoch, false);
            }
            self.drop_uses(pending);
        }
        all.flush();
        self.unverified.retain(|(act, _)| !all.knows(act.epoch));
        for clock in [&mut self.seen, &mut self.acquired] {
            clock.join(&all);
            clock.seen_by_host();
        }
    }
}
