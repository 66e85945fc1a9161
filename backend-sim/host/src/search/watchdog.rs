//! Takes the baton from a thread of a scheduled process that spins or blocks where nothing is seen.
//!
//! That thread runs on, *absent*, and waits for the baton again at its next call. When either happens
//! depends on real time, so from the first such time on a seed no longer names one schedule.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use rustix::process::Pid;

use super::baton::place::{ABSENT, BACK, IN_DOORBELL, IN_PROGRAM, INSPECTED};
use super::baton::{Relay, Seat, State};
use super::thread_state::state_of;
use crate::ThreadNumber;
use crate::order::clock::{pause_numbers, resume_numbers};
use crate::scenario::Execution;
use crate::shared::border::{self, Border};

const LOOK_EVERY: Duration = Duration::from_millis(10);
/// A loaded machine keeps a thread asleep on a lock of libc's, or on a pipe, for far less than this.
const ASLEEP_TOO_LONG: Duration = Duration::from_millis(200);
/// Processor time. Spinning cannot be told from computing, and a runtime's start computes for long.
const BUSY_TOO_LONG: Duration = Duration::from_secs(1);
/// Once the schedule is inexact, there is nothing to gain by patience.
const ONCE_INEXACT: Duration = Duration::from_micros(500);
/// Doorbell's own code never sleeps this long with the baton, unless it needs a lock of another thread's.
const STUCK: Duration = Duration::from_secs(10);

/// The way of one thread into its process's execution.
struct Gate {
    relay: &'static Relay,
    seat: &'static Seat,
    number: Option<ThreadNumber>,
}

/// Lets the caller, which has the baton, cross between the program and doorbell.
pub(super) fn admit(relay: &'static Relay, seat: &'static Seat) {
    let number = relay.execution().thread_number();
    border::set_own(Some(Box::leak(Box::new(Gate { relay, seat, number }))));
}

impl Border for Gate {
    fn enter(&self) {
        let place = &self.seat.place;
        while let Err(found) = place.compare_exchange(IN_PROGRAM, IN_DOORBELL, Acquire, Acquire) {
            if found == ABSENT {
                place.store(BACK, Release);
                self.seat.take();
                resume_numbers(self.relay.number.get());
                break;
            }
            std::thread::yield_now();
        }
        // SAFETY: the execution of a process is never freed, and the caller has the baton.
        unsafe { Execution::enter(self.relay.execution.get()) };
    }

    fn leave(&self) {
        drop(Execution::leave());
        self.relay.number.set(pause_numbers());
        self.seat.place.store(IN_PROGRAM, Release);
    }

    fn number(&self) -> Option<ThreadNumber> {
        self.number
    }
}

impl Relay {
    /// Passes the baton on for the thread of `seat`, if that is in the program and another could use it.
    fn take_over(&self, seat: &Seat) -> bool {
        if seat.place.compare_exchange(IN_PROGRAM, INSPECTED, Acquire, Relaxed).is_err() {
            return false;
        }
        // The thread may have stored anything. If nobody cares, the look must leave no trace.
        border::set_program_runs(border::program_runs() + 1);
        if !self.execution().has_use_for_baton() {
            border::set_program_runs(border::program_runs() - 1);
            seat.place.store(IN_PROGRAM, Release);
            return false;
        }
        resume_numbers(self.number.get());
        self.absent.set(self.absent.get() + 1);
        self.record.is_inexact.store(true, Relaxed);
        seat.place.store(ABSENT, Release);
        self.pass_on(State::Absent);
        true
    }
}

/// What watches a process's execution, from a thread that is no part of it.
pub(crate) struct Watchdog {
    relay: &'static Relay,
    progress: u64,
    asleep_for: Duration,
    busy_since: Option<Duration>,
}

// SAFETY: it touches only the relay's atomics, unless it has taken the baton.
unsafe impl Send for Watchdog {}

impl Watchdog {
    pub(super) fn new(relay: &'static Relay) -> Self {
        Self { relay, progress: 0, asleep_for: Duration::ZERO, busy_since: None }
    }

    /// How long to wait before the next look.
    pub(crate) fn interval(&self) -> Duration {
        if self.relay.record.is_inexact.load(Relaxed) { ONCE_INEXACT } else { LOOK_EVERY }
    }

    /// False if the execution is stuck inside doorbell, where the baton cannot be taken.
    pub(crate) fn look(&mut self) -> bool {
        let record = &self.relay.record;
        let progress = record.progress.load(Relaxed);
        if std::mem::replace(&mut self.progress, progress) != progress {
            (self.asleep_for, self.busy_since) = (Duration::ZERO, None);
            return true;
        }
        // SAFETY: the seats of a process are never freed.
        let Some(seat) = (unsafe { self.relay.holder.load(Acquire).as_ref() }) else { return true };
        let (is_asleep, used) = state_of(Pid::from_raw(seat.id.load(Relaxed))).unwrap_or_default();
        self.asleep_for =
            if is_asleep { self.asleep_for + self.interval() } else { Duration::ZERO };
        let busy_for = used.saturating_sub(*self.busy_since.get_or_insert(used));
        let is_overdue = self.asleep_for >= ASLEEP_TOO_LONG || busy_for >= BUSY_TOO_LONG;
        if (is_overdue || record.is_inexact.load(Relaxed)) && self.relay.take_over(seat) {
            record.note_progress();
        } else if seat.place.load(Relaxed) != IN_DOORBELL {
            self.asleep_for = self.asleep_for.min(ASLEEP_TOO_LONG);
        }
        self.asleep_for < STUCK
    }
}
