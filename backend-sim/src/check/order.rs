//! The happens-before graph: submission, signals, barrier bits and fences.
//!
//! It finds no mistake itself. The other checks ask it what is ordered, and what is unfinished.

use std::collections::VecDeque;
use std::sync::Arc;

use doorbell::aql::{FenceScope, Packet};
use doorbell::{AgentId, SignalHandle};
use doorbell_host::acquires;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::act::{Act, Doer};
use super::chains::{Chains, Owned};
use super::clock::{Clock, Epoch};
use crate::base::{Actor, Allowances, Site, WorkId, WorkName};
use crate::event::{Completion, Event, RingEvent, RingStep, SignalName, Submission};

/// How many packets of a lane are remembered, to give a finding its best name.
const RECENT: usize = 8;

/// A runtime that never sees a completion makes ever more signals, so old ones are not held back.
const RECENT_COMPLETIONS: u64 = 4096;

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

/// Work that is submitted and not yet complete.
pub(super) struct Pending {
    pub(super) act: Act,
    pub(super) submission: Arc<Submission>,
    /// The signals that it has yet to see met.
    pub(super) unmet: SmallVec<[SignalName; 2]>,
    pub(super) clock: Clock,
    /// It has changed a signal from inside, so others may act on its results before it completes.
    pub(super) has_signalled: bool,
    /// What [`Order::frees`] was at its submission.
    pub(super) frees_before: u64,
}

impl Pending {
    pub(super) fn has_started(&self) -> bool {
        self.act.epoch != Act::UNSTARTED
    }

    pub(super) fn lane(&self) -> LaneId {
        match self.submission.work {
            WorkId::Packet { queue, .. } => LaneId::Queue(queue),
            WorkId::Copy(_) => LaneId::Copies(self.act.agent, self.submission.engine),
        }
    }
}

#[derive(Default)]
pub(super) struct Order {
    allowances: Allowances,
    pub(super) chains: Chains,
    /// What the host has acquired, and so may read.
    pub(super) acquired: Clock,
    /// What only the handler thread has seen.
    pub(super) handler: Clock,
    signals: FxHashMap<SignalHandle, Clock>,
    /// The work that last changed each signal, and how many completions came before it.
    completed_by: FxHashMap<SignalHandle, (Epoch, u64)>,
    completions: u64,
    /// How many allocations have been freed.
    pub(super) frees: u64,
    /// Signals that a call left above 0, with no completion since.
    armed: FxHashSet<SignalHandle>,
    /// A doorbell was rung with no call, so signals and indices are likely read with none too.
    pub(super) bypasses_calls: bool,
    pub(super) lanes: FxHashMap<LaneId, Lane>,
    pub(super) pending: FxHashMap<WorkId, Box<Pending>>,
}

impl Order {
    pub(super) fn new(allowances: Allowances) -> Self {
        Self { allowances, ..Self::default() }
    }

    /// Whether any thread but the handlers' has seen `epoch` complete.
    pub(super) fn host_knows(&self, epoch: Epoch) -> bool {
        self.chains.knows(self.chains.host(), epoch)
    }

    pub(super) fn handler_knows(&self, epoch: Epoch) -> bool {
        self.chains.knows(&self.handler, epoch)
    }

    pub(super) fn knows(&self, actor: Actor, epoch: Epoch) -> bool {
        self.host_knows(epoch) || actor == Actor::Handler && self.handler_knows(epoch)
    }

    /// Whether recent work left `signal` as it is, and no thread or handler has seen that work end.
    pub(super) fn is_unseen(&self, signal: SignalHandle) -> bool {
        self.completed_by.get(&signal).is_some_and(|&(epoch, number)| {
            self.completions - number <= RECENT_COMPLETIONS && !self.knows(Actor::Handler, epoch)
        })
    }

    /// The host has seen and acquired all that `clock` knows.
    pub(super) fn teach_host(&mut self, clock: &Clock) {
        self.chains.learn(clock);
        self.acquired.join(clock);
    }

    pub(super) fn submit(
        &mut self,
        submission: &Arc<Submission>,
        actor: Actor,
        site: Site,
        name: Option<Arc<WorkName>>,
    ) -> &Pending {
        let Submission { work, agent, .. } = **submission;
        let mut clock = self.chains.host().clone();
        if actor == Actor::Handler {
            clock.join(&self.handler);
        }
        let (doer, kernel) = (Doer::Work(work), submission.kernel.clone());
        self.pending.entry(work).or_insert(Box::new(Pending {
            act: Act { doer, site, kernel, name, agent, epoch: Act::UNSTARTED },
            unmet: submission.dependencies.clone(),
            submission: submission.clone(),
            clock,
            has_signalled: false,
            frees_before: self.frees,
        }))
    }

    pub(super) fn notice(&mut self, actor: Actor, event: &Event) {
        match *event {
            Event::CopyStarted { work, .. } => self.start(work, None),
            Event::Launched { work, ref packet, .. } => self.start(work, Some(packet)),
            Event::DependencyMet { work, signal, value } => {
                let Some(pending) = self.pending.get_mut(&work) else { return };
                pending.unmet.retain(|it| *it != signal);
                let released = self.signals.get(&signal.handle);
                released.inspect(|clock| pending.clock.join(clock));
                // Nothing that was seen brought it to 0, so the host stored to it directly.
                let is_unexplained = released.is_none() || self.armed.contains(&signal.handle);
                if is_unexplained && value == 0 && self.allowances.direct_stores {
                    pending.clock.join(self.chains.host());
                }
            }
            // A kernel's fences cannot be seen from here, so its store releases all that it does.
            Event::KernelSignalled { work, signal } => {
                let Some(pending) = self.pending.get_mut(&work) else { return };
                pending.has_signalled = true;
                let clock = self.signals.entry(signal.handle).or_default();
                clock.join(&pending.clock);
                clock.add(pending.act.epoch, true);
                self.armed.remove(&signal.handle);
            }
            Event::SignalRead { signal, order, .. } => {
                self.read_signal(actor, signal, acquires(order) || self.allowances.own_fences)
            }
            Event::HandlersTrusted => self.teach_host(&self.handler.clone()),
            Event::SignalChanged { signal, new, .. } => {
                self.completed_by.remove(&signal.handle);
                if new != 0 && self.allowances.direct_stores {
                    self.armed.insert(signal.handle);
                } else {
                    self.armed.remove(&signal.handle);
                }
                let clock = self.signals.entry(signal.handle).or_default();
                if actor == Actor::Handler {
                    clock.join(&self.handler);
                }
                self.chains.join_host(clock);
            }
            Event::SignalDestroyed { signal, .. } => {
                self.signals.remove(&signal.handle);
                self.completed_by.remove(&signal.handle);
                self.armed.remove(&signal.handle);
            }
            Event::Freed { .. } => self.frees += 1,
            Event::Fenced(order) if acquires(order) => self.chains.join_host(&mut self.acquired),
            Event::Ring(RingEvent { step: RingStep::Rung { .. }, .. }) => {
                self.bypasses_calls |= actor == Actor::Device && self.allowances.direct_stores;
            }
            Event::QueueStopped { queue, gpu } | Event::QueueFailed { queue, gpu, .. } => {
                self.abandon(queue, gpu)
            }
            _ => {}
        }
    }

    fn read_signal(&mut self, actor: Actor, signal: SignalName, is_acquire: bool) {
        let Some(clock) = self.signals.get(&signal.handle) else { return };
        if actor == Actor::Handler {
            self.handler.join(clock);
            return self.handler.seen_by_host();
        }
        self.chains.learn(clock);
        if is_acquire {
            self.acquired.join(clock);
        }
    }

    fn start(&mut self, work: WorkId, packet: Option<&Packet>) {
        let Some(pending) = self.pending.get_mut(&work) else { return };
        let (lane, gpu) = (self.lanes.entry(pending.lane()).or_default(), pending.act.agent);
        let Some(Packet { header, .. }) = packet else {
            if pending.submission.engine.is_some() {
                pending.clock.join(&lane.all);
            }
            return pending.act.epoch = self.chains.place(&pending.clock, None, &mut lane.chains);
        };
        pending.clock.join(&lane.floor);
        if header.barrier() {
            pending.clock.join(&lane.all);
        }
        self.chains.acquire(&mut pending.clock, gpu, header.acquire().unwrap_or(FenceScope::None));
        lane.floor.clone_from(&pending.clock);
        pending.act.epoch = self.chains.place(&pending.clock, Some(gpu), &mut lane.chains);
        if let (false, WorkId::Packet { id, .. }) = (header.barrier(), work) {
            lane.unbarriered.truncate(RECENT - 1);
            lane.unbarriered.push_front((id, pending.act.epoch));
        }
    }

    /// Whether the host learns of this completion with no call.
    pub(super) fn is_seen_at_once(&self, completion: &Completion) -> bool {
        completion.signal.is_some() && (completion.is_exposed || self.bypasses_calls)
    }

    /// Takes in the end of work that has been taken out of `pending`.
    pub(super) fn complete(&mut self, pending: Pending, completion: &Completion) {
        let (lane, packet) =
            (self.lanes.entry(pending.lane()).or_default(), pending.submission.packet);
        let Pending { act, mut clock, .. } = pending;
        let epoch = act.epoch;
        let is_barrier = packet.is_some() && act.kernel.is_none();
        clock.add(act.epoch, packet.is_none());
        if let Some(Packet { header, .. }) = packet {
            // A barrier packet acquires once its dependencies are met.
            if is_barrier {
                self.chains.acquire(
                    &mut clock,
                    act.agent,
                    header.acquire().unwrap_or(FenceScope::None),
                );
            }
            self.chains.release(
                &mut clock,
                act.agent,
                header.release().unwrap_or(FenceScope::None),
            );
        }
        lane.all.join(&clock);
        if is_barrier {
            lane.floor.join(&clock);
        } else {
            let chains = &self.chains;
            lane.last.retain(|old| {
                !chains.knows(&clock, old.epoch) && !chains.knows(chains.host(), old.epoch)
            });
            lane.last.truncate(RECENT - 1);
            lane.last.push(act);
        }
        if let Some(signal) = completion.signal {
            self.signals.entry(signal.handle).or_default().join(&clock);
            self.armed.remove(&signal.handle);
            if self.allowances.hand_offs {
                self.completions += 1;
                self.completed_by.insert(signal.handle, (epoch, self.completions));
            }
            if self.is_seen_at_once(completion) {
                self.read_signal(Actor::Device, signal, true);
            }
        }
    }

    /// A stopped queue does nothing more, so all that it did is ordered before what follows.
    fn abandon(&mut self, queue: u64, gpu: AgentId) {
        let id = LaneId::Queue(queue);
        let Lane { mut all, floor, .. } = self.lanes.remove(&id).unwrap_or_default();
        all.join(&floor);
        for (_, pending) in self.pending.extract_if(|_, pending| pending.lane() == id) {
            if pending.has_started() {
                all.add(pending.act.epoch, false);
            }
        }
        self.chains.release(&mut all, gpu, FenceScope::System);
        self.teach_host(&all);
    }
}
