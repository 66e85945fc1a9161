//! A C program's plain accesses to watched pages, and its system calls on them.
//!
//! Nothing here allocates, or takes a lock that the caller could be holding.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use doorbell_host::Host;

use crate::base::Actor;
use crate::device::{Alarm, Link, is_device_thread};
use crate::event::{HostTouch, TouchKind};
use crate::state::{Admission, HostPages, Stack, Toucher};

/// The simulator's side of the fault handler. It keeps none of the machine's memory alive.
#[derive(Clone)]
pub struct HostFaults {
    /// The pages.
    pub pages: Arc<HostPages>,
    alarm: Arc<Alarm>,
    host: Host,
}

/// What a fault's page is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Faulted {
    /// Not watched. It may have been when the fault came, if this number has changed since.
    Foreign(u64),
    /// Open now, so the instruction can run again.
    Opened,
    /// Unfinished work may be using it, so the access must be logged, and stepped or given up.
    Closed,
}

impl HostFaults {
    pub(super) fn new(link: &Link) -> Self {
        let (pages, alarm) = (link.state.memory.host_pages.clone(), link.alarm.clone());
        Self { pages, alarm, host: link.state.host.clone() }
    }

    fn actor(&self) -> Actor {
        self.host.thread().into()
    }

    fn catch_up(&self) {
        // A fault in the scheduler's own code is no place to switch threads.
        if !self.host.is_process() || doorbell_host::process::is_in_program() {
            self.alarm.await_device(self.actor() == Actor::Handler);
        }
    }

    /// Opens the page of a fault if it can be. Signals must be blocked.
    ///
    /// A callback that starts counts as a wait. So if catching up may start one, `log` is called first.
    pub fn fault(&self, address: u64, is_write: bool, log: &mut dyn FnMut()) -> Faulted {
        let mut has_caught_up = false;
        loop {
            let may_be_held = self.alarm.catch_up.expects_callback.load(SeqCst);
            match self.pages.admit(address, is_write, has_caught_up, may_be_held) {
                Admission::Foreign(removals) => return Faulted::Foreign(removals),
                Admission::Opened => return Faulted::Opened,
                Admission::Refused => return Faulted::Closed,
                Admission::Unsettled if may_be_held => log(),
                Admission::Unsettled | Admission::Unanswered => {}
            }
            self.catch_up();
            has_caught_up = true;
        }
    }

    /// Tells the checks of an access, whose stack `unwind` gives. False if it must not be stepped.
    pub fn log(&self, touch: HostTouch, toucher: Toucher, unwind: &dyn Fn() -> Stack) -> bool {
        is_device_thread() || self.pages.log(touch, (self.actor(), toucher), unwind)
    }

    /// What to add to the addresses of `range` to touch them now, unless they are not all watched
    /// alike. Take one from the counter once the access is made. Signals must be blocked.
    pub fn begin_step(&self, range: &Range<u64>) -> Option<(u64, &AtomicU32)> {
        Some((self.pages.begin_step(range)?, &self.pages.steps_under_way))
    }

    /// Opens the page of `address`. The checks count what that hides. Signals must be blocked.
    pub fn give_up(&self, address: u64) {
        self.pages.give_up(address, self.actor());
    }

    /// Keeps `range` open for a call that cannot take a fault. Tells whether any of it is watched, and
    /// then [`HostFaults::end_loan`] must follow.
    pub fn lend(&self, range: &Range<u64>) -> bool {
        self.pages.lend(range, true)
    }

    /// Leaves the page of `address` open for as long as it is watched, and tells whether it is.
    pub fn keep_open(&self, address: u64) -> bool {
        self.pages.keep_open(address, self.actor())
    }

    /// Ends a loan.
    pub fn end_loan(&self, range: &Range<u64>) {
        self.pages.lend(range, false);
    }

    /// Tells the checks of an access that a call made during a loan, if it could be a mistake.
    pub fn log_call(&self, touch: HostTouch, toucher: Toucher, unwind: &dyn Fn() -> Stack) {
        let contest = || self.pages.is_contested(&touch.hull(), touch.kind != TouchKind::Load);
        let (is_contested, is_unknown) = contest();
        let may_be_held = is_contested && self.alarm.catch_up.expects_callback.load(SeqCst);
        let is_unanswered = is_contested && self.pages.take_stored_word();
        if !may_be_held && is_unknown || is_unanswered || self.pages.is_log_nearly_full() {
            self.catch_up();
        }
        if is_contested && contest().0 {
            self.log(touch, toucher, unwind);
        }
        if may_be_held {
            self.catch_up();
        }
    }
}
