//! What a HIP program's calls do that has no bearing on order. `check/calls` judges these.

use std::ops::Range;
use std::sync::Arc;

use crate::base::{Site, Stream};

/// Something about the call at the record's site.
#[derive(Clone, Debug)]
pub enum CallEvent {
    /// The call has made an object. Objects are told of only if leaks are to be found.
    Made {
        /// Such as `hipMalloc`.
        function: &'static str,
        /// What sort it is.
        object: Object,
        /// Its handle or address.
        handle: u64,
    },
    /// The call gives up the object with this handle or address.
    Released(u64),
    /// The call gives up every object.
    Reset,
    /// The call has failed, and the caller's code throws its result away.
    ResultIgnored {
        /// Such as `hipMemcpy`.
        function: &'static str,
        /// What it was to do.
        attempt: Attempt,
        /// Such as `hipErrorInvalidValue`.
        error: String,
        /// The stack without HIP's own frames.
        caller: Site,
    },
    /// The call has given its thread an error that an earlier call left.
    ErrorRead,
    /// The call has freed memory again. HIP took that, since it had put the first free off.
    FreedAgain {
        /// Such as `hipFree`.
        function: &'static str,
        /// The first free.
        freed_at: Site,
    },
    /// The host has touched managed memory that HIP had unmapped.
    TouchedFreed {
        /// The byte.
        offset: u64,
        /// The bytes of the allocation.
        size: u64,
        /// Whether it was a store.
        is_write: bool,
        /// The call that freed it.
        freed_at: Site,
    },
    /// The call is given the handle of something that was destroyed.
    Dangling {
        /// Such as `hipEventRecord`.
        function: &'static str,
        /// `None` for an event.
        stream: Option<Stream>,
        /// The call that destroyed it.
        destroyed_at: Site,
    },
    /// The call puts a copy into a graph, which has this end in the heap or in a mapping.
    CopyAdded(CopyEnd),
    /// The call launches a graph that has a copy with this end.
    CopyLaunched(CopyEnd, Fate),
    /// The program has freed the block of the heap that held this address.
    HeapFreed(u64),
    /// An OpenMP runtime keeps mapped variables in an allocation.
    Mapped {
        /// Where it starts.
        address: u64,
        /// Whether all of it is one variable.
        is_one_variable: bool,
    },
    /// It has done with the allocation at this address.
    Unmapped(u64),
    /// The thread has made the task of a `nowait` construct.
    TaskMade(Arc<TaskCopies>),
    /// The thread may have waited for these of the tasks that it has made.
    TasksAwaited(Vec<Arc<TaskCopies>>),
    /// A test is over, and no later one is to be blamed for its errors.
    TestEnded,
    /// The program will make no more calls.
    ProgramEnded,
}

/// The host's addresses that a construct copies from, and to. Both are sorted and merged.
#[derive(Debug)]
pub struct TaskCopies {
    pub(crate) read: Arc<[Range<u64>]>,
    pub(crate) written: Arc<[Range<u64>]>,
}

impl TaskCopies {
    /// All of them.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.read.iter().chain(self.written.iter()).cloned()
    }
}

/// The sorts of thing that a program can leak.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "these are HIP's own names")]
pub enum Object {
    Memory,
    Stream,
    Event,
    ExecutableGraph,
    Module,
    Pool,
}

/// What a call that failed was to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attempt {
    /// Launch a kernel or a graph.
    Launch,
    /// Copy, fill or free memory.
    Memory,
    /// Anything else.
    Other,
}

/// An end of a graph's copy that is in the program's ordinary memory.
#[derive(Clone, Copy, Debug)]
pub struct CopyEnd {
    /// Counts up, so it tells which of two was put into a graph first.
    pub number: u64,
    /// The first byte.
    pub address: u64,
    /// Whether it is the destination.
    pub is_written: bool,
    /// The call that put the copy into the graph.
    pub added_at: Site,
}

/// What the process shows of the memory at a [`CopyEnd`].
#[derive(Clone, Copy, Debug)]
pub enum Fate {
    /// It is mapped, and in no frame that has returned.
    Present,
    /// Its page is gone.
    Unmapped,
    /// It was in a frame that has returned. The site is in that frame's function.
    Returned(Site),
}
