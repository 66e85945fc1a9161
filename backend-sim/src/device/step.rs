//! What one step of an engine comes to.

use doorbell::{Error, ErrorKind};

use super::footprint::Footprint;
use crate::base::{Config, PageFault};
use crate::event::KernelEnd;

/// The greatest of all the engines' decides whether the device sleeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Step {
    /// Nothing can happen until the device is woken.
    Idle,
    /// A kernel is waiting for memory to change.
    Spinning,
    /// A checker has made some work slow, so it waits until nothing else can happen.
    Slow,
    /// There is work, which is being started late.
    Gathering,
    Worked,
}

/// What a packet or copy leaves when it ends.
#[derive(Default)]
pub(super) struct Ended {
    pub(super) footprint: Footprint,
    pub(super) kernel: Option<Box<KernelEnd>>,
}

/// What a launched packet did with its turn.
pub(super) enum Turn {
    Ended(Ended),
    Paused(Step),
}

/// Why a queue or copy stops.
pub(super) struct Failure {
    pub(super) error: Error,
    pub(super) page_fault: Option<PageFault>,
    /// A finding names the cause, so the stall that follows needs none.
    pub(super) is_explained: bool,
}

impl Failure {
    /// Whether the work is to count as complete, since the program asked to go on after a bad access.
    pub(super) fn is_survived(&self, config: &Config) -> bool {
        self.is_explained
            && self.error.kind() == ErrorKind::MemoryFault
            && config.client.as_ref().is_some_and(|it| it.survives_faults())
    }

    pub(super) fn of(error: Error) -> Box<Self> {
        Box::new(Self { error, page_fault: None, is_explained: false })
    }
}
