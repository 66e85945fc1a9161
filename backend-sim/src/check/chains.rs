//! The chains of work, what the host has learned of each, and what fences do to a clock.

use std::collections::{BTreeMap, VecDeque};

use doorbell::AgentId;
use doorbell::aql::FenceScope;
use smallvec::SmallVec;

use super::clock::{Clock, Epoch, Mark, Track, acquirer};
use crate::base::{Findings, Unchecked};

/// Past these, unordered packets and copies share a chain. That can hide a race and never invents one.
const MAX_CHAINS: usize = 256;

const MAX_CHAINS_OF_ONE_OWNER: usize = 16;

/// Of the versions of a chain that no unfinished work needs, this many are kept. A clock that is
/// further behind gets the oldest of them.
const VERSIONS_KEPT: usize = 1024;

/// Who reads memory.
#[derive(Clone, Copy, Debug)]
pub(super) enum Reader {
    Kernel(AgentId),
    /// The host or a copy engine, which always acquire at system scope.
    System,
}

/// The fence that is missing between a write and a read that is ordered after it.
#[derive(Clone, Copy, Debug)]
pub(super) enum Missing {
    Release(FenceScope),
    Acquire(FenceScope),
}

struct Chain {
    /// `None` for copies.
    gpu: Option<AgentId>,
    last: u64,
    /// The host's mark, from each version at which that changed.
    learned: VecDeque<(u64, Mark)>,
    has_forgotten: bool,
}

impl Chain {
    /// As [`Chain::learned_by`], but nothing for a version that has been forgotten.
    fn remembered_by(&self, version: u64) -> Mark {
        let is_kept = self.learned.front().is_some_and(|it| it.0 <= version);
        if is_kept { self.learned_by(version) } else { Mark::default() }
    }

    fn learned_by(&self, version: u64) -> Mark {
        let count = match self.learned.back() {
            Some(newest) if newest.0 <= version => return newest.1,
            _ if version == 0 => return Mark::default(),
            _ => self.learned.partition_point(|it| it.0 <= version),
        };

        let index = count.checked_sub(1).or(self.has_forgotten.then_some(0));
        index.map(|index| self.learned[index].1).unwrap_or_default()
    }
}

#[derive(Default)]
pub(super) struct Chains {
    chains: Vec<Chain>,
    /// What any host thread has seen complete, by a load of any ordering. Its chains' marks are
    /// in `chains`.
    host: Clock,
    /// The versions at which unfinished work was submitted, and how much at each.
    held: BTreeMap<u64, u32>,
}

/// The chains that one queue or copy engine has used, the latest last.
pub(super) type Owned = SmallVec<[u32; 2]>;

impl Chains {
    pub(super) fn host(&self) -> &Clock {
        &self.host
    }

    pub(super) fn next_host_epoch(&mut self) -> Epoch {
        self.host.accesses.known += 1;
        Epoch::Host(self.host.accesses.known)
    }

    /// Notes unfinished work whose clock has this version.
    pub(super) fn hold(&mut self, version: u64) {
        *self.held.entry(version).or_default() += 1;
    }

    pub(super) fn let_go(&mut self, version: u64) {
        if let std::collections::btree_map::Entry::Occupied(mut held) = self.held.entry(version) {
            *held.get_mut() -= 1;
            if *held.get() == 0 {
                held.remove();
            }
        }
    }

    fn oldest_held(&self) -> u64 {
        self.held.first_key_value().map_or(self.host.version.known, |it| *it.0)
    }

    /// Whether `epoch` comes before all work that is unfinished, and all that is yet to be submitted.
    pub(super) fn is_settled(&self, epoch: Epoch) -> bool {
        matches!(epoch, Epoch::Device { chain, place }
            if self.chains[chain as usize].learned_by(self.oldest_held()).done >= place)
    }

    /// The host has seen all that `clock` knows.
    pub(super) fn learn(&mut self, clock: &Clock) {
        self.host.join_host_counts(clock);
        let (version, oldest) = (self.host.version.known + 1, self.oldest_held());
        for &(track, mark) in &clock.marks {
            let mark = Mark { hosted: mark.published, ..mark };
            let Track::Chain(chain) = track else {
                self.host.raise(track, &mark);
                continue;
            };
            let Chain { learned, has_forgotten, .. } = &mut self.chains[chain as usize];
            let before = learned.back().map(|it| it.1).unwrap_or_default();
            if before.max(&mark) != before {
                while learned.len() >= VERSIONS_KEPT && learned[1].0 <= oldest {
                    learned.pop_front();
                    *has_forgotten = true;
                }
                learned.push_back((version, before.max(&mark)));
                (self.host.version.known, self.host.certain) = (version, version);
            }
        }
    }

    /// Adds to `clock` all that the host knows, and drops the marks that this makes redundant.
    pub(super) fn join_host(&self, clock: &mut Clock) {
        clock.marks.retain(|(track, mark)| {
            let Track::Chain(chain) = *track else { return true };
            let hosts = self.chains[chain as usize].learned_by(u64::MAX);
            hosts.max(mark) != hosts
        });
        clock.join(&self.host);
    }

    pub(super) fn knows(&self, clock: &Clock, epoch: Epoch) -> bool {
        match epoch {
            Epoch::Host(place) => clock.accesses.known >= place,
            Epoch::Device { chain, place } => {
                self.chains[chain as usize].learned_by(clock.version.known).done >= place
                    || clock.own_mark(Track::Chain(chain)).done >= place
            }
        }
    }

    /// Whether `clock` knows all that the host has learned.
    pub(super) fn is_all_known(&self, clock: &Clock) -> bool {
        self.chains.iter().zip(0..).all(|(it, chain)| {
            self.knows(clock, Epoch::Device { chain, place: it.learned_by(u64::MAX).done })
        })
    }

    /// Whether `clock` comes after what the kernel at `epoch` released by a flag, if not after all of it.
    pub(super) fn knows_released_part(&self, clock: &Clock, epoch: Epoch) -> bool {
        let Epoch::Device { chain, place } = epoch else { return self.knows(clock, epoch) };
        let learned = self.chains[chain as usize].learned_by(clock.version.known);
        [learned, clock.own_mark(Track::Chain(chain))]
            .iter()
            .any(|it| it.done.max(it.sent) >= place)
    }

    /// A place for a packet or a copy that starts at `start`, and whether it had to share a chain.
    pub(super) fn place(
        &mut self,
        start: &Clock,
        gpu: Option<AgentId>,
        owned: &mut Owned,
    ) -> (Epoch, bool) {
        let is_crowded = owned.len() >= MAX_CHAINS_OF_ONE_OWNER || self.chains.len() >= MAX_CHAINS;
        // While there is room, another thread's wait does not put the work in a chain.
        let certain =
            (!is_crowded && start.certain < start.version.known).then(|| start.for_certain());
        self.find_place(certain.as_ref().unwrap_or(start), gpu, owned, is_crowded)
    }

    /// A place for an operation of a stream, whose writes are published as a copy's are.
    pub(super) fn place_operation(&mut self, start: &Clock, owned: &mut Owned) -> Epoch {
        self.find_place(start, None, owned, false).0
    }

    fn find_place(
        &mut self,
        start: &Clock,
        gpu: Option<AgentId>,
        owned: &mut Owned,
        crowded: bool,
    ) -> (Epoch, bool) {
        let all = || 0..self.chains.len() as u32;
        let is_ours = |&chain: &u32| self.chains[chain as usize].gpu == gpu;
        let follows = |&chain: &u32| {
            let place = self.chains[chain as usize].last;
            is_ours(&chain) && self.knows(start, Epoch::Device { chain, place })
        };
        let free = owned.iter().copied().rfind(follows).or_else(|| all().find(follows));
        let shared = || owned.first().copied().or_else(|| all().find(is_ours));
        let shared = (free.is_none() && crowded).then(shared).flatten();
        let chain = free.or(shared).unwrap_or_else(|| {
            self.chains.push(Chain {
                gpu,
                last: 0,
                learned: VecDeque::new(),
                has_forgotten: false,
            });
            self.chains.len() as u32 - 1
        });
        if owned.last() != Some(&chain) {
            owned.retain(|&mut it| it != chain);
            owned.push(chain);
        }
        let last = &mut self.chains[chain as usize].last;
        *last += 1;
        (Epoch::Device { chain, place: *last }, shared.is_some())
    }

    fn gpu_of(&self, track: Track) -> Option<AgentId> {
        match track {
            Track::Chain(chain) => self.chains[chain as usize].gpu,
            Track::KnownToHost(gpu) => Some(gpu),
        }
    }

    /// A packet's acquire fence on `gpu`.
    pub(super) fn acquire(&self, clock: &mut Clock, gpu: AgentId, scope: FenceScope) {
        if scope == FenceScope::None {
            return;
        }
        for count in [&mut clock.accesses, &mut clock.version] {
            count.acquired[acquirer(gpu)] = count.known;
        }
        for (track, mark) in &mut clock.marks {
            if self.gpu_of(*track) == Some(gpu) {
                mark.local = mark.released;
            } else {
                // After a copy that the host waited for, ROCm's OpenCL launches with only an agent acquire.
                let seen = if scope == FenceScope::System { mark.published } else { mark.hosted };
                mark.remote[acquirer(gpu)] = mark.remote[acquirer(gpu)].max(seen);
            }
        }
    }

    /// A packet's release fence on `gpu`.
    pub(super) fn release(&self, clock: &mut Clock, gpu: AgentId, scope: FenceScope) {
        if scope == FenceScope::None {
            return;
        }
        clock
            .raise(Track::KnownToHost(gpu), &Mark { done: clock.version.known, ..Mark::default() });
        for (_, mark) in clock.marks.iter_mut().filter(|it| self.gpu_of(it.0) == Some(gpu)) {
            mark.released = mark.done;
            if scope == FenceScope::System {
                mark.published = mark.done;
            }
        }
    }

    /// What keeps a write at `epoch`, which `clock` knows of, from being visible to `reader`.
    pub(super) fn missing_fence(
        &self,
        findings: &Findings,
        clock: &Clock,
        epoch: Epoch,
        reader: Reader,
    ) -> Option<Missing> {
        self.missing_fence_by(Chain::remembered_by, clock, epoch, reader)?;
        let missing = self.missing_fence_by(Chain::learned_by, clock, epoch, reader);
        if missing.is_none() {
            findings.give_up(Unchecked::OldFence);
        }
        missing
    }

    fn missing_fence_by(
        &self,
        learned_by: impl Fn(&Chain, u64) -> Mark,
        clock: &Clock,
        epoch: Epoch,
        reader: Reader,
    ) -> Option<Missing> {
        let (index, place) = match (epoch, reader) {
            (Epoch::Host(_), Reader::System) => return None,
            (Epoch::Host(place), Reader::Kernel(gpu)) => {
                let is_missing = clock.accesses.acquired[acquirer(gpu)] < place;
                return is_missing.then_some(Missing::Acquire(FenceScope::System));
            }
            (Epoch::Device { chain, place }, _) => (chain, place),
        };
        let chain = &self.chains[index as usize];
        let mark = clock.own_mark(Track::Chain(index)).max(&learned_by(chain, clock.version.known));
        let versions =
            chain.gpu.map(|gpu| clock.own_mark(Track::KnownToHost(gpu))).unwrap_or_default();
        // The write reached a stage by itself, or as part of all that the host knew to be done.
        let has_reached = |stage: &dyn Fn(&Mark) -> u64| {
            stage(&mark) >= place || learned_by(chain, stage(&versions)).done >= place
        };
        let when_acquired = |gpu| learned_by(chain, clock.version.acquired[acquirer(gpu)]);
        let (scope, is_released, is_acquired) = match reader {
            Reader::Kernel(gpu) if chain.gpu == Some(gpu) => (
                FenceScope::Agent,
                has_reached(&|it| it.released),
                has_reached(&|it| it.local) || when_acquired(gpu).released >= place,
            ),
            Reader::Kernel(gpu) => (
                FenceScope::System,
                has_reached(&|it| it.published),
                has_reached(&|it| it.remote[acquirer(gpu)])
                    || when_acquired(gpu).published >= place,
            ),
            Reader::System => (FenceScope::System, has_reached(&|it| it.published), true),
        };
        match (is_released, is_acquired) {
            (false, _) => Some(Missing::Release(scope)),
            (true, false) => Some(Missing::Acquire(scope)),
            (true, true) => None,
        }
    }
}
