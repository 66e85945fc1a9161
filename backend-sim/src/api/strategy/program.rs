//! A program over several queues, as data.

use std::ops::Range;

use doorbell::aql::{Header, PacketType};

use crate::base::overlap;

/// What one host thread submits to several queues and the copy engines, all on one buffer.
///
/// Every packet and copy has a completion signal of its own, and waits only for earlier ones, so
/// a program cannot deadlock.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Program {
    /// The size of the buffer in 32-bit words. At first each word holds its own index.
    pub words: usize,
    /// The queues.
    pub queues: Vec<QueueShape>,
    /// What the host does, in order.
    pub operations: Vec<Operation>,
}

/// One queue of a [`Program`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueShape {
    /// Its place among the runtime's GPUs, from 0.
    pub gpu: usize,
    /// Its number of slots. A GPU with a larger minimum gets that.
    pub size: u32,
}

/// One step of a [`Program`]. Ranges count words, and operations are named by their index.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// Dispatches the kernel `fill`.
    FillKernel {
        /// An index into [`Program::queues`].
        queue: usize,
        /// The packet's barrier bit and fences.
        header: Header,
        /// What it writes.
        to: Range<usize>,
        /// What each word becomes.
        value: u32,
    },
    /// Dispatches the kernel `copy`.
    CopyKernel {
        /// An index into [`Program::queues`].
        queue: usize,
        /// The packet's barrier bit and fences.
        header: Header,
        /// What it reads.
        from: Range<usize>,
        /// What it writes: as many words, and none of the same.
        to: Range<usize>,
    },
    /// Submits a barrier packet.
    Barrier {
        /// An index into [`Program::queues`].
        queue: usize,
        /// Whether it is an AND or an OR, and its barrier bit and fences.
        header: Header,
        /// Up to five earlier packets or copies. An OR has at least one.
        after: Vec<usize>,
    },
    /// Starts an asynchronous copy.
    Copy {
        /// What it reads.
        from: Range<usize>,
        /// What it writes: as many words, and none of the same.
        to: Range<usize>,
        /// The earlier packets or copies that it waits for.
        after: Vec<usize>,
    },
    /// The host waits for an earlier packet or copy.
    Wait(usize),
    /// The host reads these words.
    HostRead(Range<usize>),
    /// The host sets these words to this value.
    HostWrite(Range<usize>, u32),
}

impl Operation {
    /// The words that it reads, which may be none.
    pub fn reads(&self) -> Range<usize> {
        match self {
            Self::CopyKernel { from, .. } | Self::Copy { from, .. } | Self::HostRead(from) => {
                from.clone()
            }
            _ => 0..0,
        }
    }

    /// The words that it writes, which may be none.
    pub fn writes(&self) -> Range<usize> {
        match self {
            Self::FillKernel { to, .. }
            | Self::CopyKernel { to, .. }
            | Self::Copy { to, .. }
            | Self::HostWrite(to, _) => to.clone(),
            _ => 0..0,
        }
    }

    /// Its queue and header, if it is a packet.
    pub fn packet(&self) -> Option<(usize, Header)> {
        match *self {
            Self::FillKernel { queue, header, .. }
            | Self::CopyKernel { queue, header, .. }
            | Self::Barrier { queue, header, .. } => Some((queue, header)),
            _ => None,
        }
    }

    /// The operations whose signals it names.
    pub fn dependencies(&self) -> &[usize] {
        match self {
            Self::Barrier { after, .. } | Self::Copy { after, .. } => after,
            Self::Wait(work) => std::slice::from_ref(work),
            _ => &[],
        }
    }

    /// Whether it is a packet or a copy, and so has a completion signal.
    pub fn has_signal(&self) -> bool {
        self.packet().is_some() || matches!(self, Self::Copy { .. })
    }
}

impl Program {
    /// Why the operation at `index` cannot be run, as it may be in a program edited by hand.
    pub(super) fn flaw(&self, index: usize) -> Option<&'static str> {
        let operation = &self.operations[index];
        let (from, to, after) = (operation.reads(), operation.writes(), operation.dependencies());
        let is_earlier_work = |&it: &usize| it < index && self.operations[it].has_signal();
        let copies = matches!(operation, Operation::Copy { .. } | Operation::CopyKernel { .. });
        let fits_header = match (operation, operation.packet().map(|it| it.1.packet_type())) {
            (Operation::Barrier { .. }, Some(Some(PacketType::BarrierAnd))) => after.len() <= 5,
            (Operation::Barrier { .. }, Some(Some(PacketType::BarrierOr))) => {
                (1..=5).contains(&after.len())
            }
            (Operation::Barrier { .. }, _) => false,
            (_, packet_type) => packet_type.is_none_or(|it| it == Some(PacketType::KernelDispatch)),
        };
        if [&from, &to].iter().any(|it| it.start > it.end || it.end > self.words) {
            Some("reaches outside the buffer")
        } else if copies && (to.is_empty() || from.len() != to.len() || overlap(&from, &to)) {
            Some("copies between ranges that are empty, unequal or overlapping")
        } else if operation.packet().is_some_and(|(queue, _)| queue >= self.queues.len()) {
            Some("names no queue")
        } else if !after.iter().all(is_earlier_work) {
            Some("waits for something that is no earlier packet or copy")
        } else if !fits_header {
            Some("has a header of the wrong type, or a wrong number of dependencies for it")
        } else {
            None
        }
    }
}
