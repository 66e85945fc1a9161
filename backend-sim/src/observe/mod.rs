//! Events, and who watches them: the checks, the story of a model's execution, the timeline and
//! the record of dispatches.

mod journal;
mod record;
mod timeline;

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use doorbell::Result;
use doorbell::aql::{Header, Packet};
use doorbell_isa::Access;

pub use journal::Step;
pub(crate) use journal::awaited;
pub use record::Dispatched;

use crate::builder::Config;
use crate::check::{Checker, Context};
use crate::engine::Job;
use crate::host::Stamp;
use crate::machine::{
    Allocation, Awaited, Copy, Executable, LoadedKernel, Machine, Queue, SignalCell, Site, Waiter,
};
use crate::{Checks, Finding};

/// A packet or an asynchronous copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum WorkId {
    Packet { queue: u64, id: u64 },
    Copy(u64),
}

impl fmt::Display for WorkId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Packet { queue, id } => write!(f, "packet {id} of queue {queue}"),
            Self::Copy(number) => write!(f, "copy {number}"),
        }
    }
}

/// The bytes of one allocation that a kernel or copy touched in one way.
pub(crate) struct Touch {
    pub(crate) allocation: Arc<Allocation>,
    pub(crate) access: Access,
    pub(crate) modifies: bool,
    /// Device addresses, sorted and merged.
    pub(crate) ranges: Vec<Range<u64>>,
    /// For each instruction, the hull of what it touched and the first lane to run it.
    pub(crate) sites: Vec<(Range<u64>, doorbell_isa::Site)>,
}

impl Touch {
    /// Adds a plain access. [`Touch::tidy`] must follow the last.
    pub(crate) fn add(
        touches: &mut Vec<Self>,
        allocation: &Arc<Allocation>,
        access: Access,
        range: Range<u64>,
    ) {
        let same = |it: &&mut Self| it.access == access && Arc::ptr_eq(&it.allocation, allocation);
        let Some(touch) = touches.iter_mut().find(same) else {
            let (allocation, modifies) = (allocation.clone(), access != Access::Read);
            return touches.push(Self {
                allocation,
                access,
                modifies,
                ranges: vec![range],
                sites: Vec::new(),
            });
        };
        match touch.ranges.last_mut() {
            Some(last) if (last.start..=last.end).contains(&range.start) => {
                last.end = last.end.max(range.end)
            }
            _ => touch.ranges.push(range),
        }
    }

    pub(crate) fn tidy(&mut self) {
        self.ranges.sort_unstable_by_key(|range| range.start);
        self.ranges.dedup_by(|next, kept| {
            let joins = next.start <= kept.end;
            if joins {
                kept.end = kept.end.max(next.end);
            }
            joins
        });
    }

    pub(crate) fn overlaps(&self, range: &Range<u64>) -> bool {
        let first = self.ranges.partition_point(|ours| ours.end <= range.start);
        self.ranges.get(first).is_some_and(|ours| ours.start < range.end)
    }
}

/// Something that the host or the device did. A name in `-ing` comes just before its effect.
pub(crate) enum Event<'a> {
    QueueCreated(&'a Arc<Queue>),
    /// Inactivated by the host.
    QueueStopped(&'a Queue),
    QueueFailed {
        queue: &'a Queue,
        explained: bool,
    },
    QueueDestroyed {
        queue: &'a Queue,
        was_running: bool,
    },

    /// Only while narrating. The checks read `Queue::known_read`.
    ReadIndexLoaded {
        queue: &'a Queue,
        index: u64,
        order: Ordering,
    },
    Claimed {
        queue: &'a Queue,
        ids: Range<u64>,
    },
    SlotWriting {
        queue: &'a Queue,
        id: u64,
        packet: &'a Packet,
        whole: bool,
    },
    HeaderStoring {
        queue: &'a Queue,
        id: u64,
        header: Header,
        setup: Option<u16>,
        order: Ordering,
    },
    /// One instruction of a C program wrote at `offset` in the ring.
    StoreTrapped {
        queue: &'a Queue,
        offset: u64,
        before: &'a Packet,
        /// As it was before the instruction.
        read_index: u64,
    },
    Fenced(Ordering),
    Rung {
        queue: &'a Queue,
        id: u64,
        order: Ordering,
    },

    Fetched {
        queue: &'a Queue,
        id: u64,
        packet: &'a Packet,
    },
    /// By the consumer of a soft queue.
    SlotRead {
        queue: &'a Queue,
        id: u64,
    },
    Launched {
        work: WorkId,
        packet: &'a Packet,
        kernel: Option<&'a Arc<LoadedKernel>>,
    },
    /// A kernel outlasted its first slice.
    Lingering {
        work: WorkId,
        job: &'a Arc<Job>,
    },
    DependencyMet {
        work: WorkId,
        signal: SignalCell<'a>,
    },
    KernelSignalled {
        work: WorkId,
        signal: SignalCell<'a>,
    },
    Completed {
        work: WorkId,
        touches: &'a [Touch],
        signal: Option<SignalCell<'a>>,
        stamp: Stamp,
    },
    SlotReset {
        queue: &'a Queue,
        id: u64,
    },
    ReadIndexMoved {
        queue: &'a Queue,
        index: u64,
    },

    CopySubmitted(&'a Arc<Copy>),
    CopyStarted(&'a Copy),

    SignalRead {
        signal: SignalCell<'a>,
        value: i64,
        order: Ordering,
    },
    SignalChanged {
        signal: SignalCell<'a>,
        old: i64,
        new: i64,
        is_store: bool,
    },
    SignalDestroyed(SignalCell<'a>),
    WaitBegan(Awaited),
    WaitEnded {
        met: bool,
    },

    HostAccess {
        allocation: &'a Arc<Allocation>,
        offsets: Range<u64>,
        write: bool,
    },
    /// `agents` has a bit for each that lost its access.
    Revoked {
        allocation: &'a Allocation,
        agents: u64,
    },
    Freed(&'a Allocation),
    /// The host addresses of a virtual-memory backing that is gone.
    BackingReleased(Range<u64>),
    ExecutableDestroyed(&'a Executable),
    ShutDown,
}

pub(crate) struct Observers {
    pub(crate) checker: Option<Checker>,
    pub(crate) journal: Option<journal::Journal>,
    pub(crate) record: Option<record::Record>,
    timeline: Option<timeline::Timeline>,
}

impl Observers {
    pub(crate) fn new(config: &Config) -> Result<Option<Self>> {
        let checking = config.checks != Checks::Off;
        let observers = Self {
            checker: checking.then(Checker::default),
            journal: config.narrate.then(journal::Journal::default),
            record: (checking && config.hooks.is_none()).then(record::Record::default),
            timeline: config.trace.as_deref().map(timeline::Timeline::create).transpose()?,
        };
        Ok(Some(observers).filter(|it| checking || it.journal.is_some() || it.timeline.is_some()))
    }

    pub(crate) fn notice(&mut self, machine: &Machine, site: Site, event: &Event<'_>) {
        if machine.is_wrecked() {
            return;
        }
        let context = Context { machine, site, thread: machine.host.thread() };
        if let Some(journal) = &mut self.journal {
            journal.notice(context, event);
        }
        if let Some(timeline) = &mut self.timeline {
            timeline.notice(context, event);
        }
        if let Some(record) = &mut self.record {
            record.notice(machine, event);
        }
        if let Some(checker) = &mut self.checker {
            checker.notice(context, event);
        }
    }

    pub(crate) fn diagnose(
        &mut self,
        machine: &Machine,
        waiters: &[Waiter],
        proven: bool,
    ) -> Vec<Finding> {
        self.checker
            .as_mut()
            .map(|checker| checker.diagnose(machine, waiters, proven))
            .unwrap_or_default()
    }
}
