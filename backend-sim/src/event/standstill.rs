//! A picture of a simulator in which nothing moves, from which the cause is worked out.

use doorbell::SignalHandle;
use doorbell::aql::Packet;
use rustc_hash::FxHashMap;

use super::facts::{SignalName, Waiter};
use crate::base::{Finding, Label, Site, WorkId};

#[derive(Debug)]
pub(crate) struct Standstill {
    /// No thread can go on, so this is more than a slow moment.
    pub(crate) is_proven: bool,
    pub(crate) is_device_idle: bool,
    /// Those with no time-out first.
    pub(crate) waiters: Vec<Waiter>,
    /// The live queues, in order of creation.
    pub(crate) rings: Vec<RingSnapshot>,
    /// The live signals.
    pub(crate) signals: FxHashMap<SignalHandle, SignalSnapshot>,
    pub(crate) kernels: FxHashMap<WorkId, StuckKernel>,
}

#[derive(Debug)]
pub(crate) struct RingSnapshot {
    pub(crate) queue: u64,
    pub(crate) write_index: u64,
    pub(crate) read_index: u64,
    /// Why it has stopped, if it has.
    pub(crate) failure: Option<String>,
    /// The slots that were ever claimed, from that of `first_id` on.
    pub(crate) slots: Vec<Packet>,
    pub(crate) first_id: u64,
    pub(crate) size: u64,
}

impl RingSnapshot {
    /// What is in the slot of a claimed id.
    pub(crate) fn packet(&self, id: u64) -> Option<&Packet> {
        self.slots.get((id.wrapping_sub(self.first_id) & (self.size - 1)) as usize)
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct SignalSnapshot {
    pub(crate) name: SignalName,
    pub(crate) value: i64,
    pub(crate) made_at: Site,
}

/// A compiled kernel that has started and not ended.
#[derive(Debug)]
pub(crate) struct StuckKernel {
    /// Why it can never end, if the emulator knows.
    pub(crate) cause: Option<Finding>,
    /// Where its first waves are.
    pub(crate) waves: Vec<Label>,
}
