//! What a run could not check. A run with any of these does not end in "no findings".

use std::fmt;

/// A bound that was passed, or a check that could not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unchecked {
    /// The program runs on a real ROCr, whose signals and small allocations cannot be seen.
    BehindDriver,
    /// Behind the driver, a kernel ran whose code object could no longer be read.
    UnknownCode,
    /// The program made a call of HIP's whose meaning is not known.
    HipCall(&'static str),
    /// HIP submitted work outside any call of the program's.
    WorkOutsideCalls,
    /// The tracer could not attach to this HIP.
    HipRelease,
    /// Work of a graph's launch could not be matched with a node.
    GraphNode,
    /// A pool's block was freed behind a wait for a value that no stream had been told to write.
    FreeBehindWait,
    /// A thread that uses the GPU was not started through this library, so its hand-overs are not seen.
    UnseenThread,
    /// More of the threads' waits were mutually unordered than are told apart.
    UnorderedThreads,
    /// A wait opened the host's pages before every other thread had blocked.
    RunningThreads,
    /// A thread's clock had heard of more threads, queues and copies than it tells apart.
    ManyTimelines,
    /// A fence was taken to be there, since the waits around it are no longer remembered.
    OldFence,
    /// The address or handle of something that was destroyed may now be another's.
    Reused(&'static str),
    /// There were more distinct findings than are kept apart.
    ManyFindings,
    /// A completion was taken as seen, since its doorbell was stored with no call.
    DirectDoorbell,
    /// More work was mutually unordered than the order graph tells apart.
    UnorderedWork,
    /// A byte had more unordered accesses than are remembered.
    AccessesOfOneByte,
    /// There are more GPUs than have their acquire fences told apart.
    FencesOfManyGpus,
    /// A page that unfinished work used was opened, since the host's accesses could not be stepped.
    HostPages,
    /// No page is protected, since the program's calls of libc do not reach the library.
    NotPreloaded,
    /// A kernel that had long kept off the host's memory touched it, by a pointer that was no argument.
    UnforeseenPointer,
    /// Work wrote host memory whose pages cannot be protected.
    HostLoads,
    /// The host touched memory of work that a blocked callback was holding back.
    BlockedCallback,
    /// Work used more memory that cannot be protected than is compared.
    HostSnapshots,
    /// More dispatches were unfinished than have their arguments compared.
    Kernargs,
    /// There was more work than ThreadSanitizer is told of.
    Sanitizer,
    /// More errors of HIP's were unread at once than are remembered.
    UnreadErrors,
    /// More heap blocks were in use by the GPU than have their frees watched.
    HeapBlocks,
    /// More kernels ended while another ran on than have their flags remembered.
    HandOffs,
    /// GCC compiled a kernel, and its runtime puts a region's variables in one allocation.
    PackedVariables,
    /// The program's allocator can be neither stood in for nor listened to.
    Allocator,
    /// LLVM's OpenMP runtime has another tool, or tells tools nothing of its devices.
    OpenMp,
    /// The variables of a `nowait` construct could not all be watched until it was waited for.
    TargetTask,
    /// A seed was given, and the process's threads cannot be scheduled.
    NotScheduled,
    /// Real time decided some of a seed's schedule.
    InexactSchedule,
}

impl fmt::Display for Unchecked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::HipCall(function) => return write!(f, "the order of work around {function}"),
            Self::BehindDriver => "the order of work, the host's accesses, lifetimes, the queue protocol and exact bounds, which a driver cannot see",
            Self::UnknownCode => "the arguments and launch sizes of kernels whose code object was gone",
            Self::WorkOutsideCalls => "the order of work that HIP submitted outside any call",
            Self::HipRelease => "HIP's calls, since this release cannot be traced",
            Self::GraphNode => "the order of a graph's node that could not be identified",
            Self::FreeBehindWait => "the order of a block's free behind a wait for a value",
            Self::UnseenThread => "races between threads, for one whose start was not seen",
            Self::UnorderedThreads => "races between some of very many threads that wait at once",
            Self::RunningThreads => "the loads and stores of threads that were still running when another's wait ended",
            Self::ManyTimelines => "races with the oldest of over 128 threads, queues and copies",
            Self::OldFence => "the fences of some writes from over 1,024 waits ago",
            Self::Reused(what) => return write!(f, "uses of {what} long after its release"),
            Self::ManyFindings => "which findings past the first 1,000 are distinct",
            Self::DirectDoorbell => "waits for packets whose doorbell was stored with no call",
            Self::UnorderedWork => {
                "waits for single packets or copies among very many unordered ones"
            }
            Self::AccessesOfOneByte => {
                "races with the oldest of over 1,024 unordered accesses to a byte"
            }
            Self::FencesOfManyGpus => "the acquire fences of GPUs beyond the eighth",
            Self::HostPages => "the host's accesses to pages that it shared with unfinished work, where stepping gave up",
            Self::NotPreloaded => "the host's loads and stores, since the library was not preloaded",
            Self::UnforeseenPointer => "the host's accesses during the first launch in which a kernel reached its memory by a stored pointer",
            Self::HostLoads => "the host's early loads of results in memory whose pages hold other data too",
            Self::BlockedCallback => "whether the host let a blocked callback go on only after it had touched the later work's memory",
            Self::HostSnapshots => {
                "the host's stores to some parts of pages that unfinished work used"
            }
            Self::Kernargs => "late changes to the arguments of some unfinished dispatches",
            Self::Sanitizer => "some of the GPU's accesses, of which ThreadSanitizer was not told",
            Self::UnreadErrors => "whether the program read each of very many errors",
            Self::HandOffs => {
                "hand-offs with the oldest of over 1,024 kernels that ran beside another"
            }
            Self::PackedVariables => "overruns from one of GCC's mapped variables into the next",
            Self::HeapBlocks => "frees of some heap blocks that the GPU uses",
            Self::Allocator => {
                "frees and overruns of heap blocks, since the program's allocator cannot be followed"
            }
            Self::OpenMp => "OpenMP's transfers and tasks, since doorbell is not the runtime's tool",
            Self::NotScheduled => "other schedules of the threads, which a seed cannot decide under ThreadSanitizer, with an allocator that is linked in, or if the library was not preloaded",
            Self::InexactSchedule => "that the seed repeats this schedule, since a thread blocked, spun or computed for long where doorbell cannot see, or was not started by pthread_create",
            Self::TargetTask => "the host's accesses to some variables of nowait constructs",
        })
    }
}
