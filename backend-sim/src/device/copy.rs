//! The copy engines. Copies are ordered only by their signals, or by naming one engine.
//!
//! As in ROCr, a copy that waits for a signal also holds up the later copies on its ring. ROCr does
//! not promise which copies share a ring, so that orders nothing: once they are ready, copies of one
//! ring may run in any order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use doorbell::{Address, AgentId, Error, ErrorKind, SignalHandle, Transfer};
use doorbell_host::Timeline;
use doorbell_isa::Access;
use rustc_hash::FxHashSet;

use super::choices::Choices;
use super::completion::{complete, dependency_met};
use super::download;
use super::footprint::Footprint;
use super::handlers::Handlers;
use super::link::Link;
use super::step::{Ended, Failure, Step};
use crate::base::{CPU, PageFault, Site, WorkId, timestamp};
use crate::event::{CopyRing, Event};
use crate::sink::Origin;
use crate::state::{Piece, State, explain};

/// Of the copies that are ready, the seed picks among this many of the oldest.
const CHOICE: usize = 4;

/// The rows and planes of a rectangular copy. Each row is the transfer's `size` long.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rows {
    /// How many rows, and how many planes of them.
    pub count: [u32; 2],
    /// The source's bytes from row to row, and from plane to plane.
    pub source_pitch: [u64; 2],
    /// The same for the destination.
    pub destination_pitch: [u64; 2],
}

/// An asynchronous copy.
#[derive(Clone, Debug)]
pub struct CopyRequest {
    /// Its ends.
    pub transfer: Transfer,
    /// `None` for a linear copy.
    pub rows: Option<Rows>,
    /// Linear copies that complete with it, on the same GPU.
    pub further: Vec<Transfer>,
    /// Copies that name one engine of one GPU run in order.
    pub engine: Option<u32>,
    /// Signals that must be seen at 0 first.
    pub dependencies: Vec<SignalHandle>,
    /// Decremented at the end.
    pub completion: SignalHandle,
}

impl CopyRequest {
    /// Each end's address, the bytes from there to its last, and whether it is written.
    pub(crate) fn ends(&self) -> impl Iterator<Item = (Address, u64, bool)> {
        let ends = |it: &Transfer, rows: Option<Rows>| {
            let reach = |pitch: fn(Rows) -> [u64; 2]| {
                let steps = rows.into_iter().flat_map(|it| it.count.into_iter().zip(pitch(it)));
                let spans = steps
                    .map(|(count, pitch)| pitch.saturating_mul(count.saturating_sub(1).into()));
                spans.fold(it.size as u64, u64::saturating_add)
            };
            [
                (it.source, reach(|it| it.source_pitch), false),
                (it.destination, reach(|it| it.destination_pitch), true),
            ]
        };
        ends(&self.transfer, self.rows)
            .into_iter()
            .chain(self.further.iter().flat_map(move |it| ends(it, None)))
    }

    /// The ring that ROCr's `GpuAgent::GetBlitObject` picks, on a GPU with no xGMI engines.
    pub(crate) fn ring(&self) -> Option<CopyRing> {
        /// ROCr's default for `HSA_FORCE_SDMA_SIZE`: a smaller copy within a GPU goes to an engine.
        const LEAST_FOR_KERNEL: usize = 1 << 20;
        let Transfer { source_agent: from, destination_agent: to, size, .. } = self.transfer;
        // A copy between CPUs has a thread of its own, and a migration is run by a handler.
        if [from, to] == [CPU; 2] || size == 0 {
            return None;
        }
        Some(match self.engine {
            Some(_) if from == to => CopyRing::Kernel,
            Some(engine) => CopyRing::Engine(engine),
            None if from == CPU => CopyRing::Engine(0),
            None if from == to && self.rows.is_none() && size >= LEAST_FOR_KERNEL => {
                CopyRing::Kernel
            }
            None => CopyRing::Engine(1),
        })
    }
}

pub(crate) struct AcceptedCopy {
    pub(crate) work: WorkId,
    /// The GPU that does it, or the CPU.
    pub(crate) agent: AgentId,
    /// Its dependencies are taken out as they are met.
    pub(crate) request: CopyRequest,
    /// Whoever asked vouches for ends that the runtime does not know.
    pub(crate) allows_plain_memory: bool,
    pub(crate) site: Site,
}

impl AcceptedCopy {
    /// Moves its bytes on the calling thread, whatever it depends on, and completes no signal.
    pub(crate) fn run_now(&self, link: &Link) -> Option<PageFault> {
        let (work, agent, bytes) = (self.work, self.agent, self.request.transfer.size);
        link.sink.emit(Origin::Device, || Event::CopyStarted { work, agent, bytes });
        let failure = run(link, self, &mut Footprint::default()).err();
        complete(link, work, Ended::default(), SignalHandle::NULL, None, false);
        failure.filter(|it| !it.is_survived(&link.state.config))?.page_fault
    }

    /// The source, destination and size of each row.
    fn rows(&self) -> impl Iterator<Item = (Address, Address, usize)> {
        let Transfer { source, destination, size, .. } = self.request.transfer;
        let rows = self.request.rows.unwrap_or(Rows {
            count: [1, 1],
            source_pitch: [0; 2],
            destination_pitch: [0; 2],
        });
        let cells = (0..rows.count[1].into())
            .flat_map(move |z: u64| (0..rows.count[0].into()).map(move |y: u64| (y, z)));
        let rows = cells.map(move |(y, z)| {
            let step =
                |pitch: [u64; 2]| y.wrapping_mul(pitch[0]).wrapping_add(z.wrapping_mul(pitch[1]));
            (
                source.offset(step(rows.source_pitch)),
                destination.offset(step(rows.destination_pitch)),
                size,
            )
        });
        rows.chain(self.request.further.iter().map(|it| (it.source, it.destination, it.size)))
    }
}

struct Waiting {
    copy: AcceptedCopy,
    timeline: Timeline,
    is_slow: bool,
}

#[derive(Default)]
pub(super) struct CopyEngines {
    /// Oldest first.
    waiting: VecDeque<Waiting>,
}

impl CopyEngines {
    pub(super) fn accept(&mut self, copy: AcceptedCopy, timeline: Timeline, choices: &Choices) {
        self.waiting.push_back(Waiting { copy, timeline, is_slow: choices.is_slow() });
    }

    /// Whether a dependency was met by a store with no call.
    pub(super) fn has_news(&self, state: &State) -> bool {
        let unmet = self.waiting.iter().flat_map(|it| it.copy.request.dependencies.first());
        unmet.filter_map(|&signal| state.signals.get(signal)).any(|signal| signal.peek() == 0)
    }

    pub(super) fn step(
        &mut self,
        link: &Link,
        handlers: &Arc<Handlers>,
        choices: &mut Choices,
    ) -> Step {
        let (host, mut step) = (&link.state.host, Step::Idle);
        let (mut ready, mut taken_engines) = (Vec::new(), FxHashSet::default());
        let mut blocked_rings = FxHashSet::default();
        for (index, Waiting { copy, timeline, is_slow }) in self.waiting.iter_mut().enumerate() {
            // Stopping soon after the first that is ready keeps a long chain linear.
            if ready.first().is_some_and(|first| index >= first + CHOICE) {
                break;
            }
            let ring = copy.request.ring().map(|ring| (copy.agent, ring));
            let (work, unmet) = (copy.work, &mut copy.request.dependencies);
            let its_turn =
                copy.request.engine.is_none_or(|engine| taken_engines.insert((copy.agent, engine)));
            *is_slow &= !choices.is_catching_up;
            if *is_slow {
                step = Step::Slow;
                continue;
            }
            host.acting_for(timeline, || {
                unmet.retain(|&signal| !dependency_met(link, work, signal, |value| value == 0))
            });
            let is_blocked =
                !unmet.is_empty() || ring.is_some_and(|it| blocked_rings.contains(&it));
            blocked_rings.extend(ring.filter(|_| is_blocked));
            if !is_blocked && its_turn || link.state.topology.is_dead(copy.agent) {
                ready.push(index);
            }
        }
        let chosen =
            ready.get(choices.below(ready.len())).and_then(|&index| self.waiting.remove(index));
        let Some(Waiting { copy, mut timeline, .. }) = chosen else { return step };
        host.acting_for(&mut timeline, || {
            let (work, agent, bytes) = (copy.work, copy.agent, copy.request.transfer.size);
            link.sink.emit(Origin::Device, || Event::CopyStarted { work, agent, bytes });
            let (started, mut ended) = (timestamp(), Ended::default());
            let failure = run(link, &copy, &mut ended.footprint).err();
            link.pending_copies.fetch_sub(1, SeqCst);
            let failure = failure.filter(|it| !it.is_survived(&link.state.config));
            let has_failed = failure.is_some();
            handlers.announce_page_fault(failure.and_then(|failure| failure.page_fault));
            complete(link, work, ended, copy.request.completion, Some(started), has_failed);
        });
        Step::Worked
    }
}

fn run(link: &Link, copy: &AcceptedCopy, footprint: &mut Footprint) -> Result<(), Box<Failure>> {
    if link.state.topology.is_dead(copy.agent) {
        return Err(Failure::of(Error::new(ErrorKind::DeviceLost, "copy", "the GPU was lost")));
    }
    for (source, destination, size) in copy.rows() {
        let (mut done, size) = (0, size as u64);
        while done < size {
            let from = reach(link, copy, source.offset(done), size - done, false)?;
            let to = reach(link, copy, destination.offset(done), from.size(), true)?;
            if let Some(finding) = download::check_copy(&link.state.findings, &from, &to) {
                link.sink.blame(copy.work, finding, false);
            }
            to.copy_on_threads(&from, to.size(), link.state.config.threads);
            done += to.size();
            for (piece, access) in [(&from, Access::Read), (&to, Access::Write)] {
                if let Some(allocation) = piece.allocation().filter(|_| link.sink.is_watched()) {
                    let start = allocation.address.0 + piece.offset();
                    footprint.add(allocation, access, start..start + to.size());
                }
            }
        }
    }
    Ok(())
}

fn reach(
    link: &Link,
    copy: &AcceptedCopy,
    address: Address,
    size: u64,
    write: bool,
) -> Result<Piece, Box<Failure>> {
    let (state, agent) = (&*link.state, copy.agent);
    let piece = if copy.allows_plain_memory {
        // SAFETY: only `Copies::start` allows plain memory, and its caller vouches for the rows.
        unsafe { state.host_piece(address, size) }
    } else {
        state.memory.piece(address, size).or_else(|| {
            let end = state.memory.shared_around(agent, address.0)?.end;
            state.memory.pageable_piece(address, size.min(end - address.0), write)
        })
    };
    let allowed = |piece: &Piece| piece.allocation().is_none_or(|it| it.allows(agent, write));
    piece.filter(allowed).ok_or_else(|| {
        let name = state.findings.work_name(copy.site);
        let who = name.map_or_else(|| copy.work.to_string(), |it| it.describe("a copy"));
        let mut finding = explain::bad_copy(state, &who, agent, address.0, write, copy.site);
        let transfer = &copy.request.transfer;
        let (end, named) = if write {
            ("destination", transfer.destination_agent)
        } else {
            ("source", transfer.source_agent)
        };
        if let Some(it) = state
            .memory
            .find(address)
            .filter(|it| it.owner != CPU && it.owner != named && !it.allows(agent, false))
            && name.is_none()
        {
            let [named, owner] = [named, it.owner].map(|it| state.findings.agent(it));
            finding.message += &format!(
                ": the {end}'s agent is given as {named}, but that memory belongs to {owner}"
            );
            finding.advice = Some(format!("Pass {owner} as the {end}'s agent."));
        }
        let error = Error::new(ErrorKind::MemoryFault, "copy", finding.message.clone());
        link.sink.flush();
        state.findings.report(finding);
        let read_only = state.memory.find(address).is_some_and(|it| it.allows(agent, false));
        let page_fault = Some(PageFault { agent, address, read_only, error: error.clone() });
        Box::new(Failure { error, page_fault, is_explained: true })
    })
}
