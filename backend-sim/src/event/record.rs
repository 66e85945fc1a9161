//! The events themselves.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use doorbell::AgentId;
use doorbell::aql::{Header, Packet};
use doorbell_host::Moment;
use smallvec::SmallVec;

use super::call::CallEvent;
use super::facts::{Awaited, KernelFacts, QueueFacts, Region, SignalName, Submission};
use super::stream::StreamEvent;
use super::thread::ThreadEvent;
use super::touch::{HostTouch, Touch};
use crate::base::{Actor, Finding, Site, WorkId};

/// An event, with who caused it.
#[derive(Debug)]
pub(crate) struct Record {
    pub(crate) actor: Actor,
    pub(crate) site: Site,
    /// Its place among a scenario's steps.
    pub(crate) step: u64,
    /// For an access to memory or to a slot: what happens before it, if threads are told apart.
    pub(crate) moment: Option<Box<Moment>>,
    pub(crate) event: Event,
}

/// Something that the host or the device did.
#[derive(Debug)]
pub(crate) enum Event {
    QueueCreated(QueueFacts),
    Ring(RingEvent),
    /// Inactivated by the host.
    QueueStopped {
        queue: u64,
        gpu: AgentId,
    },
    /// It `is_explained` if a finding names the cause.
    QueueFailed {
        queue: u64,
        gpu: AgentId,
        is_explained: bool,
    },
    /// `hole` is the first packet that was claimed and not published.
    QueueDestroyed {
        queue: u64,
        was_running: bool,
        hole: Option<u64>,
    },
    Fenced(Ordering),

    /// A packet may be told of twice, and then the first counts.
    Submitted(Arc<Submission>),
    /// `kernargs` are as the kernel finds them, if anything needs them.
    Launched {
        work: WorkId,
        packet: Packet,
        kernel: Option<Arc<KernelFacts>>,
        kernargs: Vec<u8>,
    },
    CopyStarted {
        work: WorkId,
        agent: AgentId,
        bytes: usize,
    },
    DependencyMet {
        work: WorkId,
        signal: SignalName,
        value: i64,
    },
    KernelSignalled {
        work: WorkId,
        signal: SignalName,
    },
    /// A kernel that is still running has released words among these addresses of the program's.
    KernelReleased {
        work: WorkId,
        words: Vec<Range<u64>>,
    },
    KernelFaulted {
        work: WorkId,
        end: Box<KernelEnd>,
    },
    Completed(Completion),
    /// The device found something wrong with `work`. If the packet `is_refused`, the cause may be
    /// a mistake with its ring that is known already.
    Found {
        work: WorkId,
        finding: Box<Finding>,
        is_refused: bool,
    },
    /// The memory that a check asked for, as it is now. There are no bytes if it is gone.
    Sampled(Vec<u8>),

    SignalRead {
        signal: SignalName,
        value: i64,
        order: Ordering,
        is_stale: bool,
    },
    SignalChanged {
        signal: SignalName,
        old: i64,
        new: i64,
        is_store: bool,
    },
    SignalDestroyed {
        signal: SignalName,
        made_at: Site,
    },
    Stream(StreamEvent),
    Thread(ThreadEvent),
    Call(CallEvent),
    /// The call that is ending, or this node of its graph, has moved host memory, and HIP may have
    /// done that on the calling thread.
    MovedOnHost {
        node: Option<usize>,
        touches: Vec<Touch>,
    },
    /// The device has done all that it can without the host. A callback may be blocked, and holding work back.
    CaughtUp {
        has_blocked_callback: bool,
    },
    /// A wait was woken early, and the program did not look at its result.
    WaitIgnored(SignalName),
    WaitBegan(Awaited),
    WaitEnded {
        is_met: bool,
    },

    HostAccess {
        region: Region,
        offsets: Range<u64>,
        write: bool,
    },
    /// With the allocation and where it was freed, if it is gone.
    HostTouched(HostTouch, Option<Box<(Region, Site)>>),
    /// `agents` has a bit for each that lost its access.
    Revoked {
        region: Region,
        agents: u64,
    },
    /// The contents of a mapping, or of one of several locks, live on.
    Freed {
        region: Region,
        contents_live_on: bool,
    },
    /// The program freed the memory under a lock, and left the lock.
    FreedWhileLocked(Region),
    /// The program asked HIP to end a lock.
    Unregistered(Region),
    /// A sub-allocator handed out these bytes.
    BlockDeclared {
        region: Region,
        offsets: Range<u64>,
    },
    BlockReleased {
        region: Region,
        offset: u64,
    },
    /// The host addresses of a virtual-memory backing that is gone.
    BackingReleased(Range<u64>),
    ExecutableDestroyed(u64),
    ShutDown,
}

/// A step of the queue protocol.
#[derive(Debug)]
pub(crate) struct RingEvent {
    pub(crate) queue: u64,
    pub(crate) step: RingStep,
}

/// A queue's indices, as a producer's step found them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Indices {
    pub(crate) write: u64,
    /// The highest read index that the host has loaded, if it ever has.
    pub(crate) seen_read: Option<u64>,
}

#[derive(Debug)]
pub(crate) enum RingStep {
    /// Told only for the story.
    ReadIndexLoaded {
        index: u64,
        order: Ordering,
    },
    /// It `follows_hole` if the packet before is unpublished, on a queue for a single producer.
    Claimed {
        ids: Range<u64>,
        follows_hole: bool,
    },
    /// The body was written, and with `header` the first word too, as a plain store.
    Written {
        id: u64,
        header: Option<(Header, u16)>,
        indices: Indices,
    },
    HeaderStored {
        id: u64,
        header: Header,
        setup: u16,
        order: Ordering,
        indices: Indices,
    },
    /// One instruction of a C program wrote at `offset` in the ring.
    StoreTrapped {
        offset: u64,
        slot: Box<[Packet; 2]>,
        read_index: u64,
        indices: Indices,
    },
    /// `slot` is the packet's, if the program stores to it directly.
    Rung {
        id: u64,
        order: Ordering,
        slot: Option<Packet>,
        indices: Indices,
    },
    /// A packet that the idle processor had seen published is now different.
    Changed {
        id: u64,
        slot: Box<[Packet; 2]>,
        indices: Indices,
    },
    Fetched {
        id: u64,
        packet: Packet,
        write_index: u64,
    },
    /// Copied by the consumer of a soft queue.
    Read {
        id: u64,
    },
    /// `slot` is as it was before, if the program stores to it directly.
    Reset {
        id: u64,
        slot: Option<(Packet, u64)>,
    },
    ReadIndexMoved {
        index: u64,
    },
}

/// What a kernel did with its arguments.
#[derive(Debug)]
pub(crate) struct KernelEnd {
    /// As they are now. There are fewer than it declares if their allocation ends first.
    pub(crate) kernargs: Option<Vec<u8>>,
    /// The offsets in them that its instructions read, or `None` for a kernel that runs on the host.
    pub(crate) read: Option<SmallVec<[Range<u64>; 2]>>,
    /// Whether it read its grid's size from its packet, for each axis.
    pub(crate) read_grid: [bool; 3],
}

#[derive(Debug)]
pub(crate) struct Completion {
    pub(crate) work: WorkId,
    pub(crate) touches: Vec<Touch>,
    pub(crate) kernel: Option<Box<KernelEnd>>,
    pub(crate) signal: Option<SignalName>,
    /// The program reads that signal by pointer, so it learns of this with no call.
    pub(crate) is_exposed: bool,
}

impl Event {
    /// Whether it only adds work or order, so that it can show the program nothing.
    pub(crate) fn is_submission(&self) -> bool {
        use StreamEvent::{Enqueue, HostWait, Record, StreamWait};
        matches!(
            self,
            Self::Ring(_)
                | Self::Submitted(_)
                | Self::SignalChanged { .. }
                | Self::SignalRead { .. }
                | Self::Stream(Enqueue { .. } | Record { .. } | StreamWait { .. } | HostWait(_))
                | Self::Thread(_)
        )
    }

    /// Whether it needs [`Record::moment`].
    pub(crate) fn is_access(&self) -> bool {
        use RingStep::{Fetched, HeaderStored, Read, Reset, Written};
        matches!(
            self,
            Self::HostAccess { .. }
                | Self::Ring(RingEvent {
                    step: Written { .. }
                        | HeaderStored { .. }
                        | Fetched { .. }
                        | Read { .. }
                        | Reset { .. },
                    ..
                })
        )
    }
}
