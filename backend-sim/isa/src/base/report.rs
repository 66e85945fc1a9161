//! What a dispatch reports when it is over.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// Everything that a dispatch did, apart from its effect on memory.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// What stopped the dispatch early, if anything did.
    pub fault: Option<Fault>,
    /// What the in-kernel checks found. Empty with checks off.
    pub findings: Vec<Finding>,
    /// The global memory touched, sorted by region and access. Empty with checks off.
    pub footprint: Vec<Touched>,
    /// Wave-instructions executed.
    pub instructions: u64,
}

/// One lane at one instruction.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Site {
    /// The instruction's device address.
    pub pc: u64,
    /// The work-group's id.
    pub group: [u32; 3],
    /// The work-item's id within its work-group.
    pub item: [u32; 3],
    /// The wave's index within its work-group.
    pub wave: u32,
    /// The lane within the wave.
    pub lane: u32,
    /// Return addresses, innermost first. Empty for the earlier side of a race.
    pub callers: Vec<u64>,
}

/// How memory was touched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Access {
    /// A plain load.
    Read,
    /// A plain store.
    Write,
    /// A read-modify-write, or a load or store that bypasses the caches.
    Atomic,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Atomic => "atomic access",
        })
    }
}

/// An event that stops the whole dispatch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{kind} at pc {:#x}", site.pc)]
pub struct Fault {
    /// What happened.
    pub kind: FaultKind,
    /// Where.
    pub site: Site,
}

/// The cause of a [`Fault`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FaultKind {
    /// An access outside every region, past a region's exact end, or a write to a read-only one.
    #[error("{access} of {size} bytes at {address:#x}, {}",
        if *read_only { "which is read-only" } else { "outside the memory this GPU may touch" })]
    Memory {
        /// The first byte.
        address: u64,
        /// The number of bytes.
        size: u32,
        /// The kind of access.
        access: Access,
        /// The bytes are mapped, but not for writing.
        read_only: bool,
    },
    /// An address that is not canonical and lies in no aperture that the instruction can reach.
    #[error("address {address:#x} is beyond the largest legal address")]
    Aperture {
        /// The address.
        address: u64,
    },
    /// An atomic on an address that is no multiple of its size.
    #[error("atomic access of {size} bytes at misaligned address {address:#x}")]
    MisalignedAtomic {
        /// The address.
        address: u64,
        /// The operand's size in bytes.
        size: u32,
    },
    /// `s_trap`. A failed assertion and `abort` use id 2.
    #[error("the kernel trapped (s_trap {id})")]
    Trap {
        /// The trap id.
        id: u32,
    },
    /// Bytes that are no instruction of this target.
    #[error("illegal instruction {word:#010x}")]
    IllegalInstruction {
        /// The first word.
        word: u32,
    },
    /// Valid code that the emulator cannot run.
    #[error("{what} is not supported")]
    Unsupported {
        /// The mnemonic or feature.
        what: String,
    },
    /// A jump out of the loaded code, or to an odd address.
    #[error("the program counter left the loaded code")]
    BadProgramCounter,
    /// A scratch access past the private segment.
    #[error("scratch access at offset {offset} passes the private segment of {size} bytes")]
    PrivateOverflow {
        /// The offset within the work-item's private segment.
        offset: u32,
        /// The private segment's size.
        size: u32,
    },
    /// One work-group needs more vector registers than a compute unit has.
    #[error("the work-group needs more vector registers than a compute unit has")]
    TooManyRegisters,
    /// The private segment is larger than a wave can have.
    #[error("the private segment is larger than a wave can have")]
    ScratchTooLarge,
    /// The kernel descriptor makes no sense for this target.
    #[error("the kernel descriptor is not valid for this target")]
    BadDescriptor,
    /// The grid, work-group or group segment is outside what the hardware can launch.
    #[error("{why}")]
    BadLaunch {
        /// The limit that was broken.
        why: &'static str,
    },
}

/// The bytes of one region that a dispatch touched in one way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Touched {
    /// The region's [`id`](crate::Region::id).
    pub region: u64,
    /// How they were touched.
    pub access: Access,
    /// Whether any of these accesses could change memory. False for reads and for polling loads.
    pub modifies: bool,
    /// Device addresses: sorted, merged and exact to the byte.
    pub ranges: Vec<Range<u64>>,
    /// One for each instruction.
    pub hulls: Vec<Hull>,
}

impl Touched {
    /// Stands for LDS as a region. It has hulls of offsets and no ranges, and is listed only for a
    /// program that [has source](crate::Landmarks::has_source).
    pub const LDS: u64 = u64::MAX;
    /// Likewise for scratch, where a register gives the address.
    pub const SCRATCH: u64 = u64::MAX - 1;
}

/// The wave's group, unless no release followed its first run of the instruction, and the hull of its runs.
pub type WaveHull = (Option<u32>, Range<u64>);

/// What one instruction did to one stretch of memory, over a whole dispatch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hull {
    /// From the lowest byte that it touched to the highest.
    pub range: Range<u64>,
    /// The same for each wave, if the region asks for that and the dispatch has a release.
    pub by_wave: Option<Arc<[WaveHull]>>,
    /// The first lane to run it.
    pub site: Site,
    /// The bytes that one lane touches at once.
    pub width: u8,
    /// Whether other calls led to it too, besides the site's.
    pub has_other_callers: bool,
    /// Whether a release fence and then a write followed it, as they do when data is handed over.
    pub is_released: bool,
    /// Whether it is itself a write that releases, by its first run.
    pub release: Release,
    /// Whether it only ever wrote one lane's word, and left that as it was. Nobody can tell that it ran.
    pub is_silent: bool,
    /// The most that any wave had heard from others before it.
    pub heard: Heard,
    /// Whether it is an atomic that gives its lanes what memory held, and so may tell them of others' work.
    pub observes: bool,
    /// Whether it is a plain load that only supplies the first guess of a compare-and-swap loop.
    pub is_guess: bool,
    /// When it first and last ran, by the dispatch's count of accesses.
    pub times: [u32; 2],
    /// When the first slice of work that ran it began, and the last one ended, by the process's count of slices.
    pub slices: [u64; 2],
    /// Whether it is a poll that saw one value again and again, and then another.
    pub was_answered: bool,
    /// The dispatch's fences.
    pub fences: Fences,
    /// Whether it is a write whose words could be flags, by its first run.
    pub may_be_flag: bool,
    /// Its latest runs, if it may be a flag or its wave had looked at one.
    pub rounds: Vec<Round>,
    /// No run after this time is missing from those.
    pub unlisted_until: u32,
    /// Its first run, its last, and one before which its wave had made no look.
    pub samples: [Option<Sample>; 3],
}

/// One run of an instruction, which shows how its wave differs from the others in a hand-off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    /// The lowest byte that it touched.
    pub byte: u64,
    /// Whether its wave, or its group through a barrier, had made an atomic or volatile read.
    pub follows_look: bool,
    /// Whether a later write of its wave or group could have handed it over.
    pub is_released: bool,
}

/// One run of an instruction. A *look* is an atomic or volatile read, and all dispatches number theirs together.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Round {
    /// The bytes that it touched, unless there were gaps between them.
    pub range: Option<Range<u64>>,
    /// When it ran, by the dispatch's count of accesses.
    pub time: u32,
    /// The latest look by anyone. Only later ones can have seen this run.
    pub unseen_by: u64,
    /// No later look can have told its work-group anything.
    pub informed_by: u64,
}

/// An instruction keeps at least this many of its latest runs.
const ROUNDS: usize = 48;

impl Hull {
    /// The instruction that is likeliest to have touched a byte.
    pub fn narrowest(hulls: &[Self], address: u64) -> Option<&Self> {
        let holders = hulls.iter().filter(|hull| hull.range.contains(&address));
        holders.min_by_key(|hull| hull.range.end - hull.range.start)
    }

    /// Stands for the bytes that a copy writes, which it releases as it ends.
    pub fn of_copy(range: Range<u64>) -> Self {
        let new = Self::new(range, (Site::default(), Release::Absent), 0);
        Self { is_released: true, is_silent: false, times: [0; 2], slices: [0; 2], ..new }
    }

    /// Of an instruction's first run.
    pub fn new(range: Range<u64>, (site, release): (Site, Release), width: u8) -> Self {
        Self {
            release,
            range,
            site,
            width,
            has_other_callers: false,
            is_silent: true,
            by_wave: None,
            is_released: false,
            heard: Heard::Nothing,
            observes: false,
            is_guess: false,
            times: [u32::MAX, 0],
            slices: [u64::MAX, 0],
            was_answered: false,
            fences: Fences::default(),
            may_be_flag: false,
            rounds: Vec::new(),
            unlisted_until: 0,
            samples: [None; 3],
        }
    }

    pub(crate) fn list(&mut self, round: Round) {
        if self.rounds.len() == 2 * ROUNDS {
            let dropped = self.rounds.drain(..ROUNDS);
            self.unlisted_until = dropped.fold(self.unlisted_until, |most, it| most.max(it.time));
        }
        self.rounds.push(round);
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, range: Range<u64>, heard: Heard) {
        self.range = self.range.start.min(range.start)..self.range.end.max(range.end);
        self.heard = self.heard.max(heard);
    }

    #[inline(never)]
    pub(crate) fn add_callers<'a>(&mut self, callers: impl Iterator<Item = &'a u64>) {
        self.has_other_callers = self.has_other_callers || !callers.eq(&self.site.callers);
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.add(other.range.clone(), other.heard);
        self.add_callers(other.site.callers.iter());
        self.has_other_callers |= other.has_other_callers;
        self.is_silent &= other.is_silent;
        self.times = [self.times[0].min(other.times[0]), self.times[1].max(other.times[1])];
        self.slices = [self.slices[0].min(other.slices[0]), self.slices[1].max(other.slices[1])];
        self.may_be_flag |= other.may_be_flag;
        self.unlisted_until = self.unlisted_until.max(other.unlisted_until);
        other.rounds.iter().for_each(|it| self.list(it.clone()));
    }
}

/// Whether a write releases a word to the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Release {
    /// It does not.
    Absent,
    /// It is volatile, or the target would encode a release in the same way.
    Possible,
    /// A release fence comes just before it.
    Shown,
}

/// The fences that any of a dispatch's waves ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fences {
    /// There was an acquire of agent scope or wider.
    pub has_acquire: bool,
    /// There was a release of system scope, or any fence if the target does not encode that scope.
    pub may_publish: bool,
    /// The target encodes system scope, and no release had it.
    pub is_release_narrow: bool,
    /// Likewise for acquires.
    pub is_acquire_narrow: bool,
}

/// How far a wave has gone in receiving a hand-off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Heard {
    /// It has made no atomic or volatile read.
    #[default]
    Nothing,
    /// It has made one, with no acquire fence.
    Polled,
    /// Its only acquire fence came before the read.
    AfterInvalidating,
    /// An acquire fence followed the read.
    Acquired,
}

/// How grave a [`Finding`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Level {
    /// Not worth telling, unless its [`Doubt`] is settled against it.
    Quiet,
    /// Often deliberate, or unlikely to do harm.
    Warning,
    /// Wrong.
    Error,
}

/// Says that a race is none if some accesses that look plain are atomics in the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Doubt {
    /// Which of the finding's site and its other side would have to be atomic.
    pub sides: [bool; 2],
    /// The finding's level if one of them is known not to be.
    pub if_plain: Level,
    /// Each could be an exchange whose result is unused, which some compilers make a store.
    pub may_be_exchange: bool,
}

/// A mistake that hardware would let pass. Repeats at the same instructions are folded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// The kind of mistake.
    pub kind: FindingKind,
    /// How grave it is, going by the machine code alone.
    pub level: Level,
    /// What happened, in one sentence.
    pub message: String,
    /// What to do about it, if there is more to say than its kind does.
    pub advice: Option<&'static str>,
    /// Where it was noticed.
    pub site: Site,
    /// The other side: the earlier access, the load or the other barrier.
    pub other: Option<Site>,
    /// The global address or LDS offset concerned.
    pub address: Option<u64>,
    /// What only the source can settle.
    pub doubt: Option<Doubt>,
    /// Whether it is about a read of an accumulation register.
    pub reads_accumulator: bool,
    /// How often it happened.
    pub count: u64,
}

/// The kinds of [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FindingKind {
    /// Two waves, or two lanes of a store, touch one LDS byte with nothing to order them.
    LdsRace,
    /// Two waves, or two lanes of a store, touch one byte of global memory with nothing to order them.
    GlobalRace,
    /// A load's result is used before an `s_waitcnt` guarantees it.
    MissingWaitcnt,
    /// An instruction follows too soon on one that the hardware does not wait for, which is the other side.
    MissingWaitStates,
    /// The waves of a work-group do not meet at the same barrier.
    DivergentBarrier,
    /// A value from never-written memory or an idle lane decides an address or a branch, or reaches a result.
    UninitialisedRead,
    /// Something computed from such a value is stored to device memory, where it stays junk.
    JunkStored {
        /// The start of the region that it went to.
        region: u64,
    },
    /// Never-written global memory is copied to where nothing records what was written. It is always
    /// [`Level::Quiet`], since only the caller knows whether that is a download.
    UninitialisedCopy,
    /// An LDS access passes the packet's group segment: reads give 0 and writes are dropped.
    GroupSegmentTooSmall,
    /// A load leaves its region but not the region's pages. The bytes outside read as 0.
    Overread {
        /// The number of bytes.
        size: u8,
    },
    /// A buffer load's word lies partly outside its descriptor's range, so all of it reads as 0.
    Straddle,
    /// An access lies just outside a block from the device heap. The other side is its `malloc`.
    HeapOverrun,
    /// A block from the device heap is used or freed after its `free`, which is the other side.
    HeapUseAfterFree,
    /// A wave spins on memory that nothing able to run will write.
    IntraWaveSpin,
}
