//! Vector clocks that know about fence scopes.
//!
//! Packets of one queue may overlap, so a queue is no timeline. Instead each piece of work joins a
//! *chain* whose last member it is ordered after, or starts a new one. A clock then needs one entry
//! for each chain, and there are only as many chains as the program has parallelism.

use doorbell::AgentId;
use doorbell::aql::FenceScope;
use smallvec::SmallVec;

/// Past these, unordered work shares a chain. That can hide a race and never invents one.
const MAX_CHAINS: usize = 256;
const MAX_CHAINS_OF_ONE_OWNER: usize = 16;
/// Acquires are told apart for this many GPUs. Further ones share, which can only hide a stale read.
const ACQUIRERS: usize = 2;

/// How far each GPU has acquired.
type ByGpu = [u64; ACQUIRERS];

fn acquirer(gpu: AgentId) -> usize {
    gpu.0 as usize % ACQUIRERS
}

fn furthest(ours: ByGpu, theirs: ByGpu) -> ByGpu {
    [ours[0].max(theirs[0]), ours[1].max(theirs[1])]
}

/// A piece of work's place in its chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Epoch {
    /// The host's tracked accesses are one timeline, since its locks and joins cannot be seen.
    Host(u64),
    Device {
        chain: usize,
        place: u64,
    },
}

/// How far along one chain each stage of making a write visible has come.
#[derive(Clone, Copy, Debug, Default)]
struct Mark {
    done: u64,
    /// Released at agent scope or wider.
    released: u64,
    /// Released at system scope.
    published: u64,
    /// Published, and then seen by the host.
    hosted: u64,
    /// Then acquired by the chain's own GPU.
    local: u64,
    /// Then acquired by another.
    remote: ByGpu,
}

/// Everything that happens before some point.
#[derive(Debug, Default)]
pub(super) struct Clock {
    marks: SmallVec<[Mark; 2]>,
    host: u64,
    /// The host's writes that a packet has acquired.
    host_acquired: ByGpu,
}

/// The derived one would copy the marks one at a time.
impl Clone for Clock {
    fn clone(&self) -> Self {
        Self { marks: SmallVec::from_slice(&self.marks), ..*self }
    }

    fn clone_from(&mut self, source: &Self) {
        self.marks.resize(source.marks.len(), Mark::default());
        self.marks.copy_from_slice(&source.marks);
        (self.host, self.host_acquired) = (source.host, source.host_acquired);
    }
}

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

impl Clock {
    pub(super) fn join(&mut self, other: &Self) {
        if self.marks.len() < other.marks.len() {
            self.marks.resize(other.marks.len(), Mark::default());
        }
        for (ours, theirs) in self.marks.iter_mut().zip(&other.marks) {
            *ours = Mark {
                done: ours.done.max(theirs.done),
                released: ours.released.max(theirs.released),
                published: ours.published.max(theirs.published),
                hosted: ours.hosted.max(theirs.hosted),
                local: ours.local.max(theirs.local),
                remote: furthest(ours.remote, theirs.remote),
            };
        }
        self.host = self.host.max(other.host);
        self.host_acquired = furthest(self.host_acquired, other.host_acquired);
    }

    fn mark(&self, chain: usize) -> Mark {
        self.marks.get(chain).copied().unwrap_or_default()
    }

    pub(super) fn knows(&self, epoch: Epoch) -> bool {
        match epoch {
            Epoch::Host(place) => self.host >= place,
            Epoch::Device { chain, place } => self.mark(chain).done >= place,
        }
    }

    /// Takes in the end of a piece of work. A copy's writes are `published` at once.
    pub(super) fn add(&mut self, epoch: Epoch, published: bool) {
        let (chain, place) = match epoch {
            Epoch::Host(place) => return self.host = self.host.max(place),
            Epoch::Device { chain, place } => (chain, place),
        };
        if self.marks.len() <= chain {
            self.marks.resize(chain + 1, Mark::default());
        }
        let mark = &mut self.marks[chain];
        mark.done = mark.done.max(place);
        if published {
            (mark.released, mark.published) = (mark.released.max(place), mark.published.max(place));
        }
    }

    pub(super) fn next_host_epoch(&mut self) -> Epoch {
        self.host += 1;
        Epoch::Host(self.host)
    }

    /// Notes that this is the host's own clock.
    pub(super) fn seen_by_host(&mut self) {
        self.marks.iter_mut().for_each(|mark| mark.hosted = mark.published);
    }

    /// Takes everything known as released and acquired, as when a queue is torn down.
    pub(super) fn flush(&mut self) {
        self.marks
            .iter_mut()
            .for_each(|mark| (mark.released, mark.published) = (mark.done, mark.done));
    }
}

struct Chain {
    /// `None` for copies.
    gpu: Option<AgentId>,
    last: u64,
}

#[derive(Default)]
pub(super) struct Chains(Vec<Chain>);

/// The chains that one queue or copy engine has used, the latest last.
pub(super) type Owned = SmallVec<[usize; 2]>;

impl Chains {
    /// A place for work that starts at `start`.
    pub(super) fn place(
        &mut self,
        start: &Clock,
        gpu: Option<AgentId>,
        owned: &mut Owned,
    ) -> Epoch {
        let chains = &mut self.0;
        let follows = |&chain: &usize| {
            chains[chain].gpu == gpu && start.mark(chain).done >= chains[chain].last
        };
        let free = owned.iter().copied().rfind(follows).or_else(|| (0..chains.len()).find(follows));
        let crowded = owned.len() >= MAX_CHAINS_OF_ONE_OWNER || chains.len() >= MAX_CHAINS;
        let shared =
            || owned.first().copied().or_else(|| chains.iter().position(|it| it.gpu == gpu));
        let chain = free.or_else(|| shared().filter(|_| crowded)).unwrap_or_else(|| {
            chains.push(Chain { gpu, last: 0 });
            chains.len() - 1
        });
        if owned.last() != Some(&chain) {
            owned.retain(|&mut it| it != chain);
            owned.push(chain);
        }
        chains[chain].last += 1;
        Epoch::Device { chain, place: chains[chain].last }
    }

    /// A packet's acquire fence on `gpu`.
    pub(super) fn acquire(&self, clock: &mut Clock, gpu: AgentId, scope: FenceScope) {
        if scope == FenceScope::None {
            return;
        }
        clock.host_acquired[acquirer(gpu)] = clock.host;
        for (mark, chain) in clock.marks.iter_mut().zip(&self.0) {
            if chain.gpu == Some(gpu) {
                mark.local = mark.released;
            } else {
                // After a copy that the host waited for, HIP launches with only an agent acquire.
                let remote = &mut mark.remote[acquirer(gpu)];
                *remote = (*remote).max(if scope == FenceScope::System {
                    mark.published
                } else {
                    mark.hosted
                });
            }
        }
    }

    /// A packet's release fence on `gpu`.
    pub(super) fn release(&self, clock: &mut Clock, gpu: AgentId, scope: FenceScope) {
        let ours = clock.marks.iter_mut().zip(&self.0).filter(|(_, chain)| chain.gpu == Some(gpu));
        for (mark, _) in ours.filter(|_| scope != FenceScope::None) {
            mark.released = mark.done;
            if scope == FenceScope::System {
                mark.published = mark.done;
            }
        }
    }

    /// What keeps a write at `epoch`, which `clock` knows of, from being visible to `reader`.
    pub(super) fn missing_fence(
        &self,
        clock: &Clock,
        epoch: Epoch,
        reader: Reader,
    ) -> Option<Missing> {
        let (chain, place) = match (epoch, reader) {
            (Epoch::Host(_), Reader::System) => return None,
            (Epoch::Host(place), Reader::Kernel(gpu)) => {
                return (clock.host_acquired[acquirer(gpu)] < place)
                    .then_some(Missing::Acquire(FenceScope::System));
            }
            (Epoch::Device { chain, place }, _) => (chain, place),
        };
        let mark = clock.mark(chain);
        let (scope, released, acquired) = match reader {
            Reader::Kernel(gpu) if self.0[chain].gpu == Some(gpu) => {
                (FenceScope::Agent, mark.released, mark.local)
            }
            Reader::Kernel(gpu) => (FenceScope::System, mark.published, mark.remote[acquirer(gpu)]),
            Reader::System => (FenceScope::System, mark.published, mark.published),
        };
        if released < place {
            Some(Missing::Release(scope))
        } else {
            (acquired < place).then_some(Missing::Acquire(scope))
        }
    }
}
