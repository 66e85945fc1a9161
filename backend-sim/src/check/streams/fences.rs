//! Which of the host's waits come without a fence of system scope.
//!
//! A kernel ends with a fence for its own GPU. What it wrote to non-coherent host memory may stay in that
//! GPU's cache until a fence of system scope follows. Every wait brings one, but a wait for an event that has
//! the flag `hipEventDisableSystemFence` or `hipEventReleaseToDevice`.
//!
//! # Deviation
//!
//! Any other event's record or use, and any operation but a kernel, counts as a fence for all the kernels that
//! were launched before it, on any stream. That can hide a mistake, and never invents one.

use rustc_hash::FxHashMap;

use super::Operation;
use crate::base::{Site, Traced};
use crate::event::{StreamEvent, Target, Task};

/// A record of an event that has no fence.
#[derive(Clone, Copy)]
pub(in crate::check) struct Unfenced {
    pub(in crate::check) recorded_at: Site,
    /// The sequence number of the last fence before it.
    last_fence: u64,
}

impl Unfenced {
    /// Whether no fence lies between the record and an operation before it.
    pub(in crate::check) fn exposes(self, operation: &Operation) -> bool {
        operation.sequence > self.last_fence
    }
}

#[derive(Default)]
pub(in crate::check) struct Fences {
    last_fence: u64,
    /// The events that have no fence, each with its latest record.
    events: FxHashMap<u64, Option<Unfenced>>,
    /// By the thread's number: the record that it is waiting for.
    waits: FxHashMap<u32, Unfenced>,
    /// Set if the latest stream event ended a wait for such a record.
    pub(in crate::check) resumed: Option<Unfenced>,
}

impl Fences {
    pub(super) fn notice(&mut self, sequence: u64, traced: Traced, event: &StreamEvent) {
        self.resumed = None;
        match *event {
            StreamEvent::UnfencedEvent(event) => _ = self.events.insert(event, None),
            StreamEvent::EventDestroyed(event) => _ = self.events.remove(&event),
            StreamEvent::Record { event, .. } => match self.events.get_mut(&event) {
                Some(record) => {
                    let (recorded_at, last_fence) = (Site::Hip(traced), self.last_fence);
                    *record = Some(Unfenced { recorded_at, last_fence })
                }
                None => self.last_fence = sequence,
            },
            StreamEvent::StreamWait { event, .. } if self.events.contains_key(&event) => {}
            StreamEvent::Enqueue { task: Task::Kernel { .. }, .. } => {}
            StreamEvent::Enqueue { ref task, .. } => {
                self.last_fence = sequence;
                // A graph's node may record any of them again.
                if let Task::Graph(_) = task {
                    self.events.values_mut().for_each(|record| *record = None);
                }
            }
            StreamEvent::StreamWait { .. } => self.last_fence = sequence,
            StreamEvent::HostWait(Target::Event(event)) => {
                let record = self.events.get(&event).copied().flatten();
                self.waits.extend(record.map(|it| (traced.thread(), it)));
            }
            StreamEvent::HostResumed(_) => self.resumed = self.waits.remove(&traced.thread()),
            _ => {}
        }
    }
}
