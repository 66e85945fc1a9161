//! Vector clocks that know about fence scopes, and that do not grow with the number of queues.
//!
//! Packets of one queue may overlap, so a queue is no timeline. Instead each piece of work joins a
//! *chain* whose last member it is ordered after, and a clock has a mark for a chain.
//!
//! Most of what a packet knows, it knows because the host knew it at submission. A clock does not
//! copy that. It holds the *version* of the host's knowledge, which `chains` can look up, and marks
//! only for the chains that it has met by itself.

use doorbell::AgentId;
use smallvec::SmallVec;

/// Acquires are told apart for this many GPUs. Further ones share, which can only hide a stale read.
pub(super) const ACQUIRERS: usize = 8;

/// How far each GPU has acquired.
pub(super) type ByGpu = [u64; ACQUIRERS];

pub(super) fn acquirer(gpu: AgentId) -> usize {
    gpu.0 as usize % ACQUIRERS
}

fn furthest(ours: ByGpu, theirs: ByGpu) -> ByGpu {
    std::array::from_fn(|gpu| ours[gpu].max(theirs[gpu]))
}

/// A piece of work's place in its chain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Epoch {
    /// Here the host is one timeline. Where its threads can be told apart, their stamps do that.
    Host(u64),
    Device {
        chain: u32,
        place: u64,
    },
}

/// What a mark is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Track {
    /// A chain. The mark counts its places.
    Chain(u32),
    /// All the work on this GPU that the host knew to be done. The mark counts versions.
    KnownToHost(AgentId),
}

/// How far along one track each stage of making a write visible has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Mark {
    pub(super) done: u64,
    /// It has begun, and what it released by a flag is done.
    pub(super) sent: u64,
    /// Released at agent scope or wider.
    pub(super) released: u64,
    /// Released at system scope.
    pub(super) published: u64,
    /// Published, and then seen by the host.
    pub(super) hosted: u64,
    /// Then acquired by the track's own GPU.
    pub(super) local: u64,
    /// Then acquired by another.
    pub(super) remote: ByGpu,
}

impl Mark {
    #[must_use]
    pub(super) fn max(self, other: &Self) -> Self {
        Self {
            done: self.done.max(other.done),
            sent: self.sent.max(other.sent),
            released: self.released.max(other.released),
            published: self.published.max(other.published),
            hosted: self.hosted.max(other.hosted),
            local: self.local.max(other.local),
            remote: furthest(self.remote, other.remote),
        }
    }
}

/// A count of the host's, and how far each GPU has acquired it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct FromHost {
    pub(super) known: u64,
    pub(super) acquired: ByGpu,
}

impl FromHost {
    fn join(&mut self, other: Self) {
        self.known = self.known.max(other.known);
        self.acquired = furthest(self.acquired, other.acquired);
    }
}

/// Everything that happens before some point.
#[derive(Debug, Default)]
pub(super) struct Clock {
    /// Sorted by track.
    pub(super) marks: SmallVec<[(Track, Mark); 2]>,
    /// The host's own accesses.
    pub(super) accesses: FromHost,
    /// The version of what the host knows of the device.
    pub(super) version: FromHost,
    /// Under HIP: the version that some thread had reached when the latest of this was enqueued. That
    /// may have been passed on by atomics, which are not seen.
    pub(super) rumoured: u64,
    /// Outside HIP: the version that the threads which submitted this had reached by themselves, or by
    /// hand-overs that were seen. The marks are as sure as that.
    pub(super) certain: u64,
}

/// The derived one would copy the marks one at a time.
impl Clone for Clock {
    fn clone(&self) -> Self {
        Self { marks: SmallVec::from_slice(&self.marks), ..*self }
    }
}

impl Clock {
    /// What any thread had waited for by this version.
    pub(super) fn at(version: u64) -> Self {
        Self { version: FromHost { known: version, ..FromHost::default() }, ..Self::default() }
    }

    pub(super) fn join(&mut self, other: &Self) {
        other.marks.iter().for_each(|(track, mark)| self.raise(*track, mark));
        self.join_host_counts(other);
    }

    pub(super) fn join_host_counts(&mut self, other: &Self) {
        self.accesses.join(other.accesses);
        self.version.join(other.version);
        self.rumoured = self.rumoured.max(other.rumoured);
        self.certain = self.certain.max(other.certain);
    }

    /// Without what only other threads had waited for.
    pub(super) fn for_certain(&self) -> Self {
        Self { version: FromHost { known: self.certain, ..self.version }, ..self.clone() }
    }

    pub(super) fn raise(&mut self, track: Track, mark: &Mark) {
        match self.marks.binary_search_by_key(&track, |it| it.0) {
            Ok(index) => self.marks[index].1 = self.marks[index].1.max(mark),
            Err(index) => self.marks.insert(index, (track, *mark)),
        }
    }

    /// Its own mark, without what it knows through the host.
    pub(super) fn own_mark(&self, track: Track) -> Mark {
        let index = self.marks.binary_search_by_key(&track, |it| it.0);
        index.map(|index| self.marks[index].1).unwrap_or_default()
    }

    /// Takes in the end of a piece of work. A copy's writes are `published` at once.
    pub(super) fn add(&mut self, epoch: Epoch, published: bool) {
        match epoch {
            Epoch::Host(place) => self.accesses.known = self.accesses.known.max(place),
            Epoch::Device { chain, place } => {
                let out = if published { place } else { 0 };
                let mark = Mark { done: place, released: out, published: out, ..Mark::default() };
                self.raise(Track::Chain(chain), &mark);
            }
        }
    }

    /// Takes in the part of a kernel that came before a flag which it set.
    pub(super) fn add_released_part(&mut self, epoch: Epoch) {
        if let Epoch::Device { chain, place } = epoch {
            self.raise(Track::Chain(chain), &Mark { sent: place, ..Mark::default() });
        }
    }

    /// Notes that this is the host's own clock.
    pub(super) fn seen_by_host(&mut self) {
        self.marks.iter_mut().for_each(|(_, mark)| mark.hosted = mark.published);
    }
}
