//! The order that HIP promises.
//!
//! The model is the one in HIP's reference (`hip_runtime_api.h`) and its guide to asynchronous
//! execution. A call that gives work to a stream makes an *operation*, and every packet and copy
//! that HIP submits during that call is part of it. An operation comes after:
//!
//! 1. the earlier operations of its stream. A kernel that may run in any order comes only after
//!    what the kernel before it does;
//! 2. on the null stream, the earlier operations of its device's blocking and per-thread streams,
//!    and on one of those, the earlier operations of the null stream;
//! 3. what an event stood for when the stream was told to wait for it. A record is an operation,
//!    and the event stands for the latest one;
//! 4. the write that satisfied an earlier wait of its stream for a value (see `late`);
//! 5. in a graph, its node's dependencies, and all that the launch comes after (see `graph`);
//! 6. all that the calling thread had waited for, and all that another had waited for before it
//!    handed over to this one by a lock, a condition, a futex, a start or a join (see `threads`). A
//!    callback is such a thread, which has waited for all that came before it.
//!
//! Nothing else orders HIP's work: not its signals, its barrier packets, the queues that it puts
//! streams on, or the waits that it makes for its own reasons. So a verdict is the same on every
//! release, however the run was timed. `capi/src/hip/table.rs` gives each call its meaning.
//!
//! A *customary* wait is one that the releases make, and that a program cannot count on. It orders
//! nothing, but a mistake that it covers is only a warning. The same goes for `gates`, and for the
//! wait of a thread that is not seen to hand over, since plain atomics cannot be seen.
//!
//! # Deviations
//!
//! Each of these adds order, so it can hide a mistake and never invents one.
//!
//! - For the host's own accesses and frees, a wait by any thread or callback counts for all. It is held
//!   back until the others have blocked, and where that fails their accesses are counted as unchecked.
//! - After 1,024 later waits for the same stream, a wait may count for every thread. That hides no error.
//! - A free or a reset counts as a wait from its start, since it then frees memory itself.
//! - A call that the table lacks counts as a wait for everything. It is reported as unchecked.

mod causes;
mod fences;
mod gates;
mod graph;
mod late;
#[cfg(test)]
mod tests;
mod threads;

use std::sync::Arc;

use rustc_hash::FxHashMap;

pub(super) use self::causes::Causes;
use self::causes::Suspect;
use self::fences::Fences;
pub(super) use self::fences::Unfenced;
use self::gates::Gates;
use self::graph::Launch;
pub(super) use self::late::{LateEdges, Wait};
use self::threads::Threads;
use super::chains::{Chains, Owned};
use super::clock::{Clock, Epoch};
use crate::base::{Actor, Site, Stream, StreamKind, Traced};
use crate::event::{Outcome, StreamEvent, Submission, Target, Task, Touch};

/// A place in a stream or a graph.
pub(super) struct Operation {
    /// What comes before it.
    pub(super) clock: Clock,
    pub(super) epoch: Epoch,
    pub(super) site: Site,
    pub(super) stream: Stream,
    /// Counts the stream events, so it tells which of two calls was made first.
    pub(super) sequence: u64,
    /// What customary waits had covered when it was enqueued.
    customary: Arc<Clock>,
    /// The capture that it should perhaps have been part of.
    pub(super) escapes: Option<u64>,
    /// The capture that its graph was made from.
    pub(super) replays: Option<u64>,
}

impl Operation {
    /// What comes before anything that comes after it.
    pub(super) fn end(&self) -> Clock {
        let mut clock = self.clock.clone();
        clock.add(self.epoch, true);
        clock
    }
}

/// Which of a call's packets and copies are the program's. The rest are HIP's own business.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Owns {
    ProgramsKernels,
    Everything,
    /// Everything, and it has had some.
    Submitted,
    /// Everything, though the word that a stream polls is no access.
    Waits,
}

#[derive(Default)]
struct Timeline {
    /// What the next operation comes after, by rules 1 and 3.
    clock: Clock,
    /// The latest operation, if it is a kernel and no wait or record has followed.
    last_kernel: Option<Arc<Operation>>,
    chains: Owned,
}

#[derive(Default)]
struct Device {
    /// The ends of the null stream, of all blocking streams, and of all streams.
    null: Clock,
    blocking: Clock,
    all: Clock,
}

struct Recorded {
    clock: Clock,
    site: Site,
    /// What the record before this one stood for.
    replaced: Option<Clock>,
}

#[derive(Default)]
pub(super) struct Streams {
    timelines: FxHashMap<Stream, Timeline>,
    devices: FxHashMap<u32, Device>,
    events: FxHashMap<u64, Recorded>,
    /// By the thread's number: the operation that it enqueued last, and what it is waiting for.
    calls: FxHashMap<u32, (Arc<Operation>, Owns)>,
    waits: FxHashMap<u32, (Target, Clock)>,
    /// By the call's number: callbacks that have not started, and graphs that are running.
    callbacks: FxHashMap<u64, Arc<Operation>>,
    launches: FxHashMap<u64, Launch>,
    late: LateEdges,
    /// What customary waits have covered.
    pub(super) customary: Arc<Clock>,
    /// How many customary waits there have been.
    pub(super) customs: u64,
    pub(super) causes: Causes,
    pub(super) gates: Gates,
    pub(super) fences: Fences,
    pub(super) threads: Threads,
    /// Counts the events.
    pub(super) sequence: u64,
}

impl Streams {
    /// Takes in an event, and gives what it tells its thread.
    pub(super) fn notice(
        &mut self,
        chains: &mut Chains,
        (thread, traced): (Actor, Traced),
        event: &StreamEvent,
    ) -> Option<Clock> {
        let site = Site::Hip(traced);
        self.sequence += 1;
        self.fences.notice(self.sequence, traced, event);
        match *event {
            StreamEvent::Enqueue { ref streams, ref task, escapes } => {
                self.enqueue(chains, (thread, traced), streams, task, escapes)
            }
            StreamEvent::Record { event, stream } => {
                let clock = self.start(chains, thread, stream, false);
                self.advance(chains, thread, stream, &clock);
                self.record(event, clock, site);
            }
            StreamEvent::StreamWait { stream, event } => {
                let mut clock = self.awaited(Target::Event(event), site);
                let recorded_at = self.events.get(&event).map(|it| it.site);
                let suspect = Suspect::StreamWait { stream, recorded_at };
                self.causes.note(self.sequence, site, suspect, &clock);
                self.threads.join_into(chains, thread, &mut clock);
                self.advance(chains, thread, stream, &clock);
            }
            StreamEvent::HostWait(target) => {
                let clock = self.awaited(target, site);
                self.waits.insert(traced.thread(), (target, clock));
            }
            StreamEvent::HostResumed(outcome) => return self.resume(chains, traced, outcome),
            StreamEvent::CallbackDue(call) => {
                self.callbacks.get(&call).inspect(|it| self.gates.begin_callback(it.epoch));
            }
            StreamEvent::Callback(call) => {
                let mut before = Clock::default();
                self.callbacks_of(chains, call).for_each(|it| before.join(&it.clock));
                self.callbacks.remove(&call);
                return Some(before);
            }
            StreamEvent::CallbackEnded => self.gates.end_callback(chains),
            StreamEvent::UnknownCall => {
                let mut everything = Clock::default();
                self.devices.values().for_each(|device| everything.join(&device.all));
                self.threads.tell_all(&everything);
                return Some(everything);
            }
            StreamEvent::StreamDestroyed(stream) => _ = self.timelines.remove(&stream),
            StreamEvent::UnfencedEvent(_) => {}
            StreamEvent::EventDestroyed(event) => _ = self.events.remove(&event),
        }
        None
    }

    /// What a new operation of `stream` would come after.
    fn start(
        &mut self,
        chains: &Chains,
        thread: Actor,
        stream: Stream,
        is_any_order: bool,
    ) -> Clock {
        let own = self.timelines.get(&stream).map(|it| match &it.last_kernel {
            Some(kernel) if is_any_order => &kernel.clock,
            _ => &it.clock,
        });
        let mut clock = own.cloned().unwrap_or_default();
        match (stream.kind, self.devices.get(&stream.device)) {
            (StreamKind::NonBlocking, _) | (_, None) => {}
            (StreamKind::Null, Some(device)) => clock.join(&device.blocking),
            (_, Some(device)) => clock.join(&device.null),
        }
        self.threads.join_into(chains, thread, &mut clock);
        clock
    }

    /// Puts all that `clock` knows before the later operations of `stream`.
    fn advance(&mut self, chains: &Chains, thread: Actor, stream: Stream, clock: &Clock) {
        let timeline = self.timelines.entry(stream).or_default();
        timeline.last_kernel = None;
        timeline.clock.join(clock);
        self.threads.join_into(chains, thread, &mut timeline.clock);
        let device = self.devices.entry(stream.device).or_default();
        device.all.join(clock);
        match stream.kind {
            StreamKind::Null => device.null.join(clock),
            StreamKind::PerThread | StreamKind::Blocking => device.blocking.join(clock),
            StreamKind::NonBlocking => {}
        }
    }

    fn operation(
        &mut self,
        chains: &mut Chains,
        clock: Clock,
        site: Site,
        stream: Stream,
    ) -> Operation {
        let owned = &mut self.timelines.entry(stream).or_default().chains;
        Operation {
            epoch: chains.place_operation(&clock, owned),
            clock,
            site,
            stream,
            sequence: self.sequence,
            customary: self.customary.clone(),
            escapes: None,
            replays: None,
        }
    }

    fn enqueue(
        &mut self,
        chains: &mut Chains,
        (thread, traced): (Actor, Traced),
        streams: &[Stream],
        task: &Task,
        escapes: Option<u64>,
    ) {
        let Some((&first, others)) = streams.split_first() else { return };
        let is_any_order = matches!(task, Task::Kernel { is_any_order: true });
        let (site, mut clock) =
            (Site::Hip(traced), self.start(chains, thread, first, is_any_order));
        others.iter().for_each(|&other| clock.join(&self.start(chains, thread, other, false)));
        let mut replays = None;
        if let Task::Graph(graph) = task {
            replays = graph.capture;
            if !graph::is_one_sequence(graph) {
                let launch = self.launch(chains, graph, &mut clock, site, first);
                self.launches.insert(traced.call, launch);
            }
        }
        let operation =
            Operation { escapes, replays, ..self.operation(chains, clock, site, first) };
        let (end, operation) = (operation.end(), Arc::new(operation));
        streams.iter().for_each(|&stream| self.advance(chains, thread, stream, &end));
        let owns = match task {
            Task::Kernel { .. } => {
                self.timelines.entry(first).or_default().last_kernel = Some(operation.clone());
                Owns::ProgramsKernels
            }
            Task::Values(values) if self.late.note_values(chains, &operation, values) => {
                Owns::Waits
            }
            _ => Owns::Everything,
        };
        if let Task::Callback = task {
            self.callbacks.insert(traced.call, operation.clone());
        }
        self.calls.insert(traced.thread(), (operation, owns));
    }

    fn record(&mut self, event: u64, clock: Clock, site: Site) {
        let replaced = self.events.remove(&event).map(|it| it.clock);
        self.events.insert(event, Recorded { clock, site, replaced });
    }

    /// What a wait for `target` that begins now is for.
    fn awaited(&mut self, target: Target, site: Site) -> Clock {
        let clock = match target {
            Target::Stream(stream) => {
                let mut clock =
                    self.timelines.get(&stream).map(|it| it.clock.clone()).unwrap_or_default();
                let device =
                    self.devices.get(&stream.device).filter(|_| stream.kind == StreamKind::Null);
                device.inspect(|it| clock.join(&it.blocking));
                return clock;
            }
            Target::Device(device) => self.devices.get(&device).map(|it| &it.all),
            Target::Event(event) => self.events.get(&event).map(|recorded| {
                if let Some(replaced) = &recorded.replaced {
                    let suspect = Suspect::RecordedAgain(recorded.site);
                    self.causes.note(self.sequence, site, suspect, replaced);
                }
                &recorded.clock
            }),
        };
        clock.cloned().unwrap_or_default()
    }

    fn resume(&mut self, chains: &Chains, traced: Traced, outcome: Outcome) -> Option<Clock> {
        let (target, mut clock) = self.waits.remove(&traced.thread())?;
        let suspect = match outcome {
            Outcome::Promised => Suspect::HostWait(target),
            Outcome::Customary(custom) => Suspect::Customary(custom),
            Outcome::Failed => Suspect::Failed,
        };
        self.causes.note(self.sequence, Site::Hip(traced), suspect, &clock);
        if let Outcome::Customary(_) = outcome {
            self.late.foresee(chains, &mut clock);
            clock.join(&self.customary);
            chains.join_host(&mut clock);
            self.customary = Arc::new(clock);
            self.customs += 1;
            return None;
        }
        (outcome == Outcome::Promised).then_some(clock).inspect(|_| self.gates.note_wait())
    }

    /// The operation of the call that is being made at `site`.
    pub(super) fn operation_at(&self, site: Site) -> Option<&Arc<Operation>> {
        self.call_at(site).map(|it| it.0)
    }

    fn call_at(&self, site: Site) -> Option<(&Arc<Operation>, Owns)> {
        let Site::Hip(traced) = site else { return None };
        let (operation, owns) = self.calls.get(&traced.thread())?;
        matches!(operation.site, Site::Hip(its) if its.call == traced.call)
            .then_some((operation, *owns))
    }

    /// The operation whose accesses `work` makes, or `None` if it is HIP's own or makes none.
    pub(super) fn operation_of(&mut self, site: Site, work: &Submission) -> Option<Arc<Operation>> {
        let (operation, owns) = self.call_at(site)?;
        let is_owned = match owns {
            Owns::ProgramsKernels => work.is_programs_kernel(),
            Owns::Everything | Owns::Submitted => !work.is_barrier(),
            Owns::Waits => false,
        };
        let operation = is_owned.then(|| operation.clone())?;
        if let (Owns::Everything, Site::Hip(traced)) = (owns, site) {
            self.calls.insert(traced.thread(), (operation.clone(), Owns::Submitted));
        }
        Some(operation)
    }

    /// The operation of the call at `site`, or of a node of its graph, unless a GPU has done its work.
    pub(super) fn operation_on_host(
        &self,
        site: Site,
        node: Option<usize>,
    ) -> Option<Arc<Operation>> {
        let (Site::Hip(Traced { call, .. }), (operation, owns)) = (site, self.call_at(site)?)
        else {
            return None;
        };
        match (node, self.launches.get(&call)) {
            (Some(node), Some(launch)) => launch.unfinished(node).cloned(),
            (Some(_), None) => Some(operation.clone()),
            (None, _) => (owns == Owns::Everything).then(|| operation.clone()),
        }
    }

    /// The node that some finished work of `launch` was for. `Err` if that cannot be told.
    pub(super) fn node_of(
        &mut self,
        launch: &Operation,
        work: &Submission,
        touches: &[Touch],
    ) -> Result<Option<Arc<Operation>>, graph::Unidentified> {
        let Site::Hip(Traced { call, .. }) = launch.site else { return Ok(None) };
        let Some(running) = self.launches.get_mut(&call) else { return Ok(None) };
        let node = running.identify(work, touches);
        if running.is_over() {
            self.launches.remove(&call);
        }
        node
    }

    /// Whether HIP has run a graph's node before one that it depends on, as 5.7 does after a child graph,
    /// or before the launch's turn, which `is_early` tells.
    pub(super) fn is_overtaking(
        &self,
        chains: &Chains,
        node: &Operation,
        is_early: impl FnOnce() -> bool,
    ) -> bool {
        let launch = node.site.call().and_then(|it| self.launches.get(&it));
        launch.is_some_and(|it| it.is_overtaking(chains, node, is_early))
    }

    pub(super) fn late(&mut self) -> &mut LateEdges {
        &mut self.late
    }

    /// Those callbacks of the call with this number that may be starting. HIP does not say which of
    /// a graph's it runs.
    pub(super) fn callbacks_of(
        &self,
        chains: &Chains,
        call: u64,
    ) -> impl Iterator<Item = &Arc<Operation>> {
        let of_graph = self.launches.get(&call).into_iter().flat_map(|it| it.due_callbacks(chains));
        self.callbacks.get(&call).into_iter().chain(of_graph)
    }

    /// Whether a thread had waited for `epoch` before `operation`, or something before that, was enqueued.
    pub(super) fn is_rumoured(&self, chains: &Chains, epoch: Epoch, operation: &Operation) -> bool {
        let (clock, _) = self.foreseen(chains, operation.clock.clone());
        chains.knows(&Clock::at(clock.rumoured), epoch)
    }

    /// A clock with the late edges that can be told already, and whether those are all.
    pub(super) fn foreseen(&self, chains: &Chains, mut clock: Clock) -> (Clock, bool) {
        let is_whole = self.late.foresee(chains, &mut clock);
        (clock, is_whole)
    }

    /// Whether late edges put `epoch` before `operation`. `None` if they may yet.
    pub(super) fn comes_before(
        &self,
        chains: &Chains,
        epoch: Epoch,
        operation: &Operation,
    ) -> Option<bool> {
        let (clock, is_whole) = self.foreseen(chains, operation.clock.clone());
        Some(chains.knows(&clock, epoch)).filter(|&is_known| is_known || is_whole)
    }

    /// Whether a customary wait has covered `epoch`: before `operation` was enqueued, or by now.
    pub(super) fn is_covered_by_custom(
        &self,
        chains: &Chains,
        epoch: Epoch,
        operation: Option<&Operation>,
    ) -> bool {
        self.customs > 0
            && chains.knows(operation.map_or(&self.customary, |it| &it.customary), epoch)
    }

    /// Forgets what can no longer bear on a verdict.
    pub(super) fn forget_settled(&mut self, chains: &Chains) {
        self.late.forget_settled(chains);
        self.gates.forget_settled(chains);
        self.launches.retain(|_, launch| !launch.is_settled(chains));
        self.callbacks.retain(|_, operation| !chains.is_settled(operation.epoch));
    }
}
