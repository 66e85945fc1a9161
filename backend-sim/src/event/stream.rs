//! What a HIP program asks for. `check/streams` says what each of these orders.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::base::Stream;

/// One step of a traced call. The record's site says which call that is.
#[derive(Clone, Debug)]
pub enum StreamEvent {
    /// An operation joins the end of each of these streams. The call's packets and copies are its.
    Enqueue {
        /// Only a launch on several devices has more than one.
        streams: SmallVec<[Stream; 1]>,
        /// What it does.
        task: Task,
        /// The capture that the calling thread had begun, and that this is not part of.
        escapes: Option<u64>,
    },
    /// The event now stands for all that the stream has been given.
    Record {
        /// Its handle.
        event: u64,
        /// Where it is recorded.
        stream: Stream,
    },
    /// The stream's later operations wait for what the event stands for now.
    StreamWait {
        /// The one that waits.
        stream: Stream,
        /// Its handle.
        event: u64,
    },
    /// The calling thread begins a wait or a query.
    HostWait(Target),
    /// The thread's wait or query has ended.
    HostResumed(Outcome),
    /// The callback of the call with this number could start, and may be held back for a while.
    CallbackDue(u64),
    /// HIP is about to run the callback, or a host node, of the call that has this number.
    Callback(u64),
    /// The handler in which HIP ran that callback has returned.
    CallbackEnded,
    /// A call whose meaning is not known. It is taken to wait for everything.
    UnknownCall,
    /// The stream gets no more work.
    StreamDestroyed(Stream),
    /// The event with this handle was made with flags that leave out the fence of system scope.
    UnfencedEvent(u64),
    /// The event with this handle is gone.
    EventDestroyed(u64),
}

/// What an operation does.
#[derive(Clone, Debug)]
pub enum Task {
    /// It runs a kernel of the program's.
    Kernel {
        /// With `hipExtAnyOrderLaunch`, it need not wait for the kernels just before it.
        is_any_order: bool,
    },
    /// It copies or fills memory, by means that HIP chooses.
    Transfer,
    /// It only has a place, as the allocation and the free of a pool's block do.
    Marker,
    /// It calls a function of the program's.
    Callback,
    /// It writes words and waits for words, in this order.
    Values(Vec<Value>),
    /// It runs a graph.
    Graph(Arc<Graph>),
}

/// A step of `hipStreamWriteValue64` and its kin. A word goes by the host address of its contents.
#[derive(Clone, Copy, Debug)]
pub enum Value {
    /// The word, and its new value.
    Write(u64, u64),
    /// The word, and what it must come to hold.
    Wait(u64, Comparison),
}

/// What a stream waits for.
#[derive(Clone, Copy, Debug)]
pub struct Comparison {
    /// One of HIP's `hipStreamWaitValue*` flags.
    pub flags: u32,
    /// What the word is compared with.
    pub operand: u64,
    /// The bits of the word that count.
    pub mask: u64,
}

impl Comparison {
    pub(crate) fn holds(self, word: u64) -> bool {
        let (word, operand) = (word & self.mask, self.operand);
        match self.flags {
            0 => word >= operand,
            1 => word == operand,
            2 => word & operand != 0,
            _ => !(word | operand) & self.mask != 0,
        }
    }
}

/// What the host waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// All that the stream has been given.
    Stream(Stream),
    /// What the event with this handle stands for.
    Event(u64),
    /// All streams of the GPU that HIP gives this number.
    Device(u32),
}

/// How a wait or a query ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The work is over, as HIP's documents promise.
    Promised,
    /// The call waits as a rule, but a program cannot count on that.
    Customary(Custom),
    /// The call did not return success.
    Failed,
}

/// Why a wait cannot be counted on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Custom {
    /// Every supported release waits there, and no document says that it must.
    Undocumented,
    /// HIP's header says that an upload from pageable memory is synchronous. HIP 7's is not.
    PageableUpload,
}

/// An executable graph, with the nodes of its child graphs in place of those.
#[derive(Debug, Default)]
pub struct Graph {
    /// Each comes after its dependencies.
    pub nodes: Vec<Node>,
    /// The capture that it was made from.
    pub capture: Option<u64>,
}

/// One node of a [`Graph`].
#[derive(Clone, Debug)]
pub struct Node {
    /// The indices of its dependencies.
    pub after: Vec<usize>,
    /// What it does.
    pub action: Action,
}

/// What a node does, in enough detail to know its packets and copies by.
#[derive(Clone, Debug)]
pub enum Action {
    /// Nothing that touches memory.
    Empty,
    /// It launches a kernel.
    Kernel(KernelLaunch),
    /// It copies or fills.
    Transfer(Transfer),
    /// It calls a function of the program's.
    Callback,
    /// It records the event with this handle.
    Record(u64),
    /// It waits for the event with this handle.
    Wait(u64),
    /// It does something that is not known.
    Opaque,
}

/// What tells one kernel node's dispatch from another's.
#[derive(Clone, Debug)]
pub struct KernelLaunch {
    /// Mangled.
    pub name: String,
    /// Work-groups along each axis.
    pub groups: [u32; 3],
    /// Each explicit argument's offset and bytes.
    pub arguments: Vec<(usize, Vec<u8>)>,
}

/// The ends of a copy or a fill. An end is `None` in pageable memory, an array or a variable.
#[derive(Clone, Debug, Default)]
pub struct Transfer {
    /// What it writes.
    pub to: Option<Pitched>,
    /// What it reads.
    pub from: Option<Pitched>,
    /// A fill reads nothing.
    pub is_fill: bool,
    /// How many it moves in all, or 0 if that is not known.
    pub bytes: u64,
}

/// Rows of memory, by the program's addresses.
#[derive(Clone, Debug)]
pub struct Pitched {
    /// From the first row's start to the last one's end.
    pub hull: Range<u64>,
    /// The bytes in a row.
    pub width: u64,
    /// The bytes from one row's start to the next one's. It is not 0.
    pub pitch: u64,
}

impl Pitched {
    /// Sorted and merged.
    pub(crate) fn rows(&self) -> Vec<Range<u64>> {
        if self.width >= self.pitch {
            return vec![self.hull.clone()];
        }
        self.hull
            .clone()
            .step_by(self.pitch as usize)
            .map(|start| start..start + self.width)
            .collect()
    }

    pub(crate) fn contains(&self, range: &Range<u64>) -> bool {
        let is_in_one_row = || {
            (range.start - self.hull.start) % self.pitch + (range.end - range.start) <= self.width
        };
        self.hull.start <= range.start
            && range.end <= self.hull.end
            && (self.width >= self.pitch || is_in_one_row())
    }
}
