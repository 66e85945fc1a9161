//! The happens-before graph: submission, signals, barrier bits and fences.
//!
//! Work that HIP submits has none of those edges, and takes its order from `streams` alone.
//!
//! It finds no mistake itself. The other checks ask it what is ordered, and what is unfinished.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;

use doorbell::aql::{FenceScope, Packet};
use doorbell::{AgentId, SignalHandle};
use doorbell_host::acquires;
use doorbell_isa::Access;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::act::{Act, Context, Doer};
use super::chains::{Chains, Owned};
use super::clock::{Clock, Epoch};
use super::streams::{Operation, Streams, Wait};
use crate::base::{Actor, Allowances, CPU, Finding, Findings, Severity, Site, Unchecked, WorkId};
use crate::event::{
    Completion, Event, RingEvent, RingStep, SignalName, StreamEvent, Submission, Touch,
};

/// How many packets of a lane are remembered, to give a finding its best name.
const RECENT: usize = 8;

pub(super) const UNSEEN_HAND_OVER: &str = "another thread, or a callback, had waited for the first of them. This is harmless if it told this thread so by an atomic, which cannot be seen";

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
    /// Whether its doorbell was stored with no call: the last time, and ever.
    is_rung_directly: bool,
    pub(super) was_rung_directly: bool,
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
    pub(super) has_started: bool,
    /// Its doorbell was stored with no call, so its signal may well be read with none.
    is_rung_directly: bool,
    /// The version of the host's knowledge at its submission.
    version: u64,
}

impl Pending {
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
    handler: Clock,
    signals: FxHashMap<SignalHandle, Clock>,
    pub(super) streams: Streams,
    /// How many allocations have been freed.
    pub(super) frees: u64,
    /// Signals that a call left above 0, with no completion since.
    armed: FxHashSet<SignalHandle>,
    /// Completions that are taken as seen, and that no call has confirmed: the latest of each chain.
    assumed: Vec<Epoch>,
    /// What the latest flags gave the host, with [`Streams::sequence`] then. An operation from before that
    /// may have yet to submit its work.
    latest_flags: (u64, Clock),
    /// The latest wait whose result was thrown away.
    ignored_wait: Option<(SignalName, Site)>,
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

    /// Whether the work at `epoch` is ordered before what `actor` does now.
    pub(super) fn knows(&self, actor: Actor, epoch: Epoch) -> bool {
        self.host_knows(epoch) || actor == Actor::Handler && self.chains.knows(&self.handler, epoch)
    }

    /// What `actor` has acquired, and so may read.
    pub(super) fn acquired_by(&self, actor: Actor) -> Cow<'_, Clock> {
        let mut clock = Cow::Borrowed(&self.acquired);
        if actor == Actor::Handler {
            clock.to_mut().join(&self.handler);
        }
        clock
    }

    /// All that [`Order::knows`] holds of, for this actor.
    pub(super) fn known_to(&self, actor: Actor) -> Clock {
        let mut known = self.chains.host().clone();
        if actor == Actor::Handler {
            known.join(&self.handler);
        }
        known
    }

    /// What the work that `actor` submits now comes after, outside HIP.
    fn present(&mut self, actor: Actor) -> Clock {
        let mut clock = self.chains.host().clone();
        if let Some(own) = self.streams.threads.behind(&self.chains, actor) {
            clock.join(own);
            clock.certain = own.version.known;
        }
        clock
    }

    /// Whether the host has waited for `epoch`, if only by custom.
    pub(super) fn host_has_waited(&self, epoch: Epoch) -> bool {
        self.host_knows(epoch) || self.streams.is_covered_by_custom(&self.chains, epoch, None)
    }

    /// Whether work at `epoch` is ordered before an operation that may not have been reached yet.
    pub(super) fn is_before(
        &self,
        findings: &Findings,
        epoch: Epoch,
        operation: &Operation,
    ) -> bool {
        self.chains.knows(&operation.clock, epoch)
            || self.streams.comes_before(&self.chains, epoch, operation).unwrap_or_else(|| {
                findings.give_up(Unchecked::FreeBehindWait);
                true
            })
    }

    /// Whether HIP has run a graph's node before some of the work that its `clock` knows.
    pub(super) fn is_overtaking(&self, node: &Operation, clock: &Clock) -> bool {
        let is_before = |it: &Act| it.operation.is_some() && self.chains.knows(clock, it.epoch);
        let is_early = || self.pending.values().any(|it| is_before(&it.act));
        self.streams.is_overtaking(&self.chains, node, is_early)
    }

    /// A number that changes whenever [`Order::host_has_waited`] does.
    pub(super) fn waits(&self) -> u64 {
        self.chains.host().version.known + self.streams.customs
    }

    /// Completes a finding about `work` and the host, which has not waited for it.
    pub(super) fn qualify_for_host(&self, findings: &Findings, finding: &mut Finding, work: &Act) {
        self.qualify(findings, finding, work.operation.as_deref(), None);
        let is_for_it = |(signal, _): &(SignalName, _)| {
            let pending = work.work().and_then(|it| self.pending.get(&it));
            pending.is_some_and(|it| it.submission.completion == Some(*signal))
                || self
                    .signals
                    .get(&signal.handle)
                    .is_some_and(|it| self.chains.knows(it, work.epoch))
        };
        if let Some((_, site)) = self.ignored_wait.filter(is_for_it) {
            finding.labels.push(findings.label("the result of this wait is thrown away", site));
            finding.notes.push(
                "a wait may return before its condition holds: repeat it until the value is right"
                    .into(),
            );
        }
    }

    /// Completes a finding about `earlier` and an operation, or the host, that it is not ordered
    /// before. The finding gets its likely cause, and is a warning if a customary wait covers it.
    pub(super) fn qualify(
        &self,
        findings: &Findings,
        finding: &mut Finding,
        earlier: Option<&Operation>,
        later: Option<&Operation>,
    ) {
        let Some(earlier) = earlier else { return };
        if self.streams.is_covered_by_custom(&self.chains, earlier.epoch, later) {
            finding.severity = Severity::Warning;
        }
        let is_rumoured =
            |one: &Operation, other| self.streams.is_rumoured(&self.chains, one.epoch, other);
        if later.is_some_and(|later| is_rumoured(earlier, later) || is_rumoured(later, earlier)) {
            finding.severity = Severity::Warning;
            finding.notes.push(UNSEEN_HAND_OVER.into());
        }
        let gated = |earlier: &Operation, later| {
            self.streams.gates.cover(&self.chains, earlier.epoch, later)
        };
        if later.is_some_and(|later| gated(earlier, later) || gated(later, earlier)) {
            finding.severity = Severity::Warning;
            finding.notes.push("this is harmless if a callback, or a kernel that polls, held one of them back until the host had waited for the other".into());
        }
        self.streams.causes.explain((findings, &self.chains), finding, earlier, later);
    }

    /// The host has seen and acquired all that `clock` knows.
    pub(super) fn teach_host(&mut self, clock: &Clock) {
        self.chains.learn(clock);
        self.streams.threads.tell_all(clock);
        self.acquired.join(clock);
    }

    /// Gives an access of `actor`'s its place, after the `flags` that it may have seen. Also gives what
    /// that thread knows, if another knows more.
    pub(super) fn host_access(&mut self, actor: Actor, flags: &Clock) -> (Epoch, Option<Clock>) {
        let epoch = self.chains.next_host_epoch();
        self.acquired.add(epoch, false);
        self.teach_host(flags);
        (epoch, self.streams.threads.behind(&self.chains, actor).cloned())
    }

    /// Work from [`Order::take`] has acquired a flag that the host set when it knew `told`.
    pub(super) fn follow_host_flag(&mut self, pending: &mut Pending, told: &Clock) {
        let mut clock = pending.clock.clone();
        clock.join(told);
        self.chains.acquire(&mut clock, pending.act.agent, FenceScope::System);
        self.hand_over(pending, &(pending.act.epoch, clock));
    }

    /// Takes in what a receiver of a flag comes after. `pending` has just ended, and is it or its sender.
    pub(super) fn hand_over(&mut self, pending: &mut Pending, (receiver, clock): &(Epoch, Clock)) {
        if *receiver == pending.act.epoch {
            pending.clock.join(clock);
        }
        if pending.act.operation.is_some() {
            self.streams.late().add(*receiver, clock.clone());
        }
    }

    /// The host's access of this number has acquired a flag, which follows all that `clock` knows. That
    /// may be found out only after the host has submitted more.
    pub(super) fn acquire_flag(&mut self, access: u64, clock: &Clock) {
        self.teach_host(clock);
        if self.latest_flags.0 != self.streams.sequence {
            self.latest_flags = (self.streams.sequence, Clock::default());
        }
        self.latest_flags.1.join(clock);
        let later = self.pending.values_mut().filter(|it| it.clock.accesses.known >= access);
        later.for_each(|it| {
            clock.marks.iter().for_each(|(track, mark)| it.clock.raise(*track, mark))
        });
    }

    /// `context.site` is where it was submitted, and `operation` what it is part of under HIP.
    pub(super) fn submit(
        &mut self,
        context: Context<'_>,
        submission: &Arc<Submission>,
        operation: Option<Arc<Operation>>,
    ) -> &Pending {
        let (Context { findings, actor, site, .. }, Submission { work, agent, .. }) =
            (context, &**submission);

        let (mut clock, epoch) = match (&operation, site) {
            // HIP itself may have touched the program's memory since the call began.
            (Some(operation), _) => {
                let mut clock = operation.clock.clone();
                if operation.sequence <= self.latest_flags.0 {
                    self.latest_flags
                        .1
                        .marks
                        .iter()
                        .for_each(|(track, mark)| clock.raise(*track, mark));
                }
                clock.accesses = self.chains.host().accesses;
                (clock, operation.epoch)
            }
            (None, Site::Hip(traced)) => {
                if traced.call == 0 && submission.is_programs_kernel() {
                    findings.give_up(Unchecked::WorkOutsideCalls);
                }
                (self.chains.host().clone(), Act::HIPS_OWN)
            }
            (None, _) => (self.present(actor), Act::UNSTARTED),
        };
        if actor == Actor::Handler {
            clock.join(&self.handler);
        }
        let is_rung_directly = matches!(*work, WorkId::Packet { queue, .. }
            if self.lanes.get(&LaneId::Queue(queue)).is_some_and(|it| it.is_rung_directly));
        let (doer, kernel, name) =
            (Doer::Work(*work), submission.kernel.clone(), findings.work_name(site));
        let version = if operation.is_some() { clock.rumoured } else { clock.version.known };
        self.chains.hold(version);
        self.pending.entry(*work).or_insert(Box::new(Pending {
            act: Act { doer, site, kernel, name, operation, agent: *agent, epoch },
            unmet: submission.dependencies.clone(),
            submission: submission.clone(),
            clock,
            has_signalled: false,
            frees_before: self.frees,
            has_started: false,
            is_rung_directly,
            version,
        }))
    }

    /// Takes work that has ended out of `pending`, with its final place and clock. `writers` gives
    /// what comes before the stores on record to a word. A kernel that polls is a gate, unless the host
    /// was seen to set its word.
    pub(super) fn take(
        &mut self,
        findings: &Findings,
        work: WorkId,
        (touches, is_set_seen): (&[Touch], bool),
        writers: impl Fn(u64) -> Clock,
    ) -> Option<Box<Pending>> {
        let mut pending = self.pending.remove(&work)?;
        let Some(operation) = &pending.act.operation else {
            if let (Some(call), true) = (pending.act.site.call(), pending.has_started) {
                self.streams.late().note_end(call, self.chains.host().accesses);
            }
            return Some(pending);
        };
        // Work that no GPU did was given its node at once.
        let node = if pending.has_started {
            self.streams.node_of(operation, &pending.submission, touches)
        } else {
            Ok(None)
        };
        match node {
            Ok(Some(node)) => {
                let of_launch = std::mem::replace(&mut pending.clock, node.clock.clone());
                pending.clock.accesses = of_launch.accesses;
                pending.act.epoch = node.epoch;
                pending.act.operation = Some(node);
            }
            Ok(None) => {}
            Err(_) => findings.give_up(Unchecked::GraphNode),
        }
        let polls_host = |it: &Touch| {
            it.access == Access::Atomic
                && !it.modifies
                && it.region.owner == CPU
                && !it.region.is_hips_buffer()
        };
        if pending.submission.is_programs_kernel() && !is_set_seen && touches.iter().any(polls_host)
        {
            self.streams.gates.pass(&self.chains, pending.act.epoch, pending.version);
        }
        pending.clock = self.with_late_edges(std::mem::take(&mut pending.clock), writers);
        Some(pending)
    }

    /// All that comes before the end of the operation which is being carried out at `site`.
    pub(super) fn before_call(&self, site: Site) -> Option<Clock> {
        self.streams.operation_at(site).map(|it| self.streams.foreseen(&self.chains, it.end()).0)
    }

    /// The whole clock of something that has happened.
    fn with_late_edges(&mut self, mut clock: Clock, writers: impl Fn(u64) -> Clock) -> Clock {
        // The host, work that has ended, or a kernel that is still running may have set the word.
        let setters = |wait: &Wait| {
            if self.pending.values().any(|it| it.act.site.call() == wait.operation.site.call()) {
                return None;
            }
            let mut setters = self.chains.host().clone();
            setters.accesses = wait.accesses_at_end.unwrap_or(setters.accesses);
            setters.join(&writers(wait.word));
            for running in self
                .pending
                .values()
                .filter(|it| it.has_started && it.submission.is_programs_kernel())
            {
                setters.join(&running.clock);
                setters.add(running.act.epoch, true);
            }
            Some(setters)
        };
        self.streams.late().complete(&self.chains, &mut clock, setters);
        clock
    }

    /// Takes in a step of a call to HIP, and gives what its thread is about to learn by it.
    ///
    /// `writers` is as for [`Order::take`].
    pub(super) fn notice_call(
        &mut self,
        Context { actor, site, .. }: Context<'_>,
        event: &StreamEvent,
        writers: impl Fn(u64) -> Clock,
    ) -> Option<Clock> {
        let Site::Hip(traced) = site else { return None };
        let learned = self.streams.notice(&mut self.chains, (actor, traced), event)?;
        Some(self.with_late_edges(learned, writers))
    }

    pub(super) fn learn(&mut self, actor: Actor, learned: &Clock) {
        self.streams.threads.learn(&mut self.chains, actor, learned);
        self.acquired.join(learned);
        self.streams.forget_settled(&self.chains);
    }

    pub(super) fn notice(&mut self, context: Context<'_>, event: &Event) {
        let Context { findings, actor, site, .. } = context;
        match *event {
            Event::Thread(event) => self.streams.threads.notice(&self.chains, (actor, site), event),
            Event::SignalChanged { .. } if actor == Actor::Handler && site.is_in_hip() => {
                self.streams.gates.end_callback(&self.chains)
            }
            Event::SignalRead { .. } | Event::SignalChanged { .. } if site.is_in_hip() => {}
            Event::CopyStarted { work, .. } => self.start(findings, work, None),
            Event::Launched { work, ref packet, .. } => self.start(findings, work, Some(packet)),
            Event::DependencyMet { work, signal, value } => {
                let Some(pending) = self.pending.get_mut(&work) else { return };
                pending.unmet.retain(|it| *it != signal);
                if pending.act.site.is_in_hip() {
                    return;
                }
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

            Event::SignalChanged { signal, new, .. } => {
                if new != 0 && self.allowances.direct_stores {
                    self.armed.insert(signal.handle);
                } else {
                    self.armed.remove(&signal.handle);
                }
                let is_behind = self.streams.threads.behind(&self.chains, actor).is_some();
                let present = is_behind.then(|| self.present(actor));
                let clock = self.signals.entry(signal.handle).or_default();
                if actor == Actor::Handler {
                    clock.join(&self.handler);
                }
                match present {
                    Some(present) => clock.join(&present),
                    None => self.chains.join_host(clock),
                }
            }
            Event::SignalDestroyed { signal, .. } => {
                self.signals.remove(&signal.handle);

                self.armed.remove(&signal.handle);
            }
            Event::WaitIgnored(signal) => self.ignored_wait = Some((signal, site)),
            Event::Freed { .. } => self.frees += 1,
            Event::Fenced(order) if acquires(order) => self.chains.join_host(&mut self.acquired),
            Event::Ring(RingEvent { queue, step: RingStep::Rung { .. } })
                if self.allowances.direct_stores =>
            {
                let lane = self.lanes.entry(LaneId::Queue(queue)).or_default();
                lane.is_rung_directly = actor == Actor::Device;
                lane.was_rung_directly |= lane.is_rung_directly;
            }
            Event::QueueStopped { queue, gpu } | Event::QueueFailed { queue, gpu, .. } => {
                self.abandon(queue, gpu)
            }
            _ => {}
        }
        let ends_a_life = matches!(
            event,
            Event::Freed { .. }
                | Event::SignalDestroyed { .. }
                | Event::ExecutableDestroyed(_)
                | Event::ShutDown
        );
        if ends_a_life && !std::mem::take(&mut self.assumed).is_empty() {
            findings.give_up(Unchecked::DirectDoorbell);
        }
    }

    fn read_signal(&mut self, actor: Actor, signal: SignalName, is_acquire: bool) {
        let Some(clock) = self.signals.get(&signal.handle) else { return };
        if actor != Actor::Device {
            self.assumed.retain(|&epoch| !self.chains.knows(clock, epoch));
        }
        if actor == Actor::Handler && !self.allowances.hand_offs {
            self.handler.join(clock);
            return self.handler.seen_by_host();
        }
        self.streams.threads.read(&mut self.chains, actor, clock);
        if is_acquire {
            self.acquired.join(clock);
        }
    }

    fn start(&mut self, findings: &Findings, work: WorkId, packet: Option<&Packet>) {
        let Some(pending) = self.pending.get_mut(&work) else { return };
        pending.has_started = true;
        if pending.act.site.is_in_hip() {
            return;
        }
        let counted = |(epoch, is_shared)| {
            if is_shared {
                findings.give_up(Unchecked::UnorderedWork);
            }
            epoch
        };
        let (lane, gpu) = (self.lanes.entry(pending.lane()).or_default(), pending.act.agent);
        let Some(Packet { header, .. }) = packet else {
            if pending.submission.engine.is_some() {
                pending.clock.join(&lane.all);
            }
            return pending.act.epoch =
                counted(self.chains.place(&pending.clock, None, &mut lane.chains));
        };
        pending.clock.join(&lane.floor);
        if header.barrier() {
            pending.clock.join(&lane.all);
        }
        self.chains.acquire(&mut pending.clock, gpu, header.acquire().unwrap_or(FenceScope::None));
        lane.floor.clone_from(&pending.clock);
        pending.act.epoch = counted(self.chains.place(&pending.clock, Some(gpu), &mut lane.chains));
        if gpu.0 as usize > super::clock::ACQUIRERS {
            findings.give_up(Unchecked::FencesOfManyGpus);
        }
        if let (false, WorkId::Packet { id, .. }) = (header.barrier(), work) {
            lane.unbarriered.truncate(RECENT - 1);
            lane.unbarriered.push_front((id, pending.act.epoch));
        }
    }

    /// Takes in the end of work from [`Order::take`]. Tells whether the host learns of it with no call.
    pub(super) fn complete(&mut self, pending: Pending, completion: &Completion) -> bool {
        self.chains.let_go(pending.version);
        if pending.act.site.is_in_hip() {
            return false;
        }
        let (lane, packet) =
            (self.lanes.entry(pending.lane()).or_default(), pending.submission.packet);
        let Pending { act, mut clock, is_rung_directly, .. } = pending;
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
        let Some(signal) = completion.signal else { return false };
        self.signals.entry(signal.handle).or_default().join(&clock);
        self.armed.remove(&signal.handle);
        if is_rung_directly && !completion.is_exposed {
            self.assumed.retain(|&old| !self.chains.knows(&clock, old));
            self.assumed.push(epoch);
        }
        let is_seen = completion.is_exposed || is_rung_directly;
        if is_seen {
            self.read_signal(Actor::Device, signal, true);
        }
        is_seen
    }

    /// A stopped queue does nothing more, so all that it did is ordered before what follows.
    fn abandon(&mut self, queue: u64, gpu: AgentId) {
        let id = LaneId::Queue(queue);
        let Lane { mut all, floor, .. } = self.lanes.remove(&id).unwrap_or_default();
        all.join(&floor);
        for (_, pending) in self.pending.extract_if(|_, pending| pending.lane() == id) {
            self.chains.let_go(pending.version);
            if pending.has_started && !pending.act.site.is_in_hip() {
                all.add(pending.act.epoch, false);
            }
        }
        self.chains.release(&mut all, gpu, FenceScope::System);
        self.teach_host(&all);
    }
}
