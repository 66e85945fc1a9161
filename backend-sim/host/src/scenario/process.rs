//! What differs when an execution is the whole life of a process, and not a scenario that keeps to rules.
//!
//! Such a program may poll what cannot be seen, run for ever, and wait for things outside itself.

use std::cell::Cell;
use std::time::{Duration, Instant};

use rustix::process::{WaitId, WaitIdOptions, waitid};

use super::{Choice, Execution, Side};

/// A thread makes at most so many operations in one [`TICK`] of virtual time. So one that never blocks
/// starves no other, and sleepers wake.
const OPERATIONS_PER_TICK: usize = 1000;
const TICK: Duration = Duration::from_millis(1);
/// Time passes only when no thread can run. The simulator's own such waits are shorter, and so end first.
const UNTIL_ALL_ARE_BLOCKED: Duration = Duration::from_nanos(100);

type OnRace = fn(Side, Side);

#[derive(Default)]
pub(crate) struct ProcessState {
    pub(crate) on_race: Cell<Option<OnRace>>,
    /// Whether the program's atomics are seen, and so all that orders its threads.
    pub(crate) sees_all_order: Cell<bool>,
    /// Whether waits may end for no reason even if not.
    pub(crate) wakes_spuriously: Cell<bool>,
    /// Counts the real waits for something outside, after each of which waiters try again.
    pub(crate) naps: Cell<u64>,
    /// How many threads wait on something that another process may change.
    pub(crate) shared_waits: Cell<u32>,
    /// The same for what a signal's handler may change.
    pub(crate) interruptible_waits: Cell<u32>,
}

/// When a thread's present tick began, and how many more operations it may make in it.
#[derive(Clone, Copy, Default)]
pub(super) struct Pace(Option<(Instant, usize)>);

impl Execution {
    pub(crate) fn is_process(&self) -> bool {
        self.rules.is_process
    }

    /// Whether a missing happens-before is the program's, so that races are real and loads may be stale.
    pub(crate) fn sees_all_order(&self) -> bool {
        !self.is_process() || self.process.sees_all_order.get()
    }

    /// Counts an operation of the caller's, and blocks if that is one too many for this tick.
    pub(crate) fn keep_pace(&self) {
        if !self.is_process() {
            return;
        }
        let (now, pace) = (self.clock.peek(), self.thread().pace);
        // Readings move the clock too, and may have taken it past a deadline.
        if self.nearest_deadline().is_some_and(|it| it.0 + TICK <= now) {
            self.pass_time();
        }
        // With a fixed number, a loop might be stopped at the same place each time, holding a lock that another needs.
        let fresh =
            || OPERATIONS_PER_TICK - self.engine.choose(Choice::Spurious, OPERATIONS_PER_TICK / 2);
        let (start, left) = pace.0.filter(|it| now < it.0 + TICK).unwrap_or_else(|| (now, fresh()));
        self.thread().pace = Pace(Some((start, left.saturating_sub(1))));
        if left == 0 {
            self.block_or_race(None, Some(start + TICK), false, &|| false);
        }
    }

    pub(crate) fn pause_for(&self, span: Duration) {
        self.block_or_race(None, self.clock.deadline(Some(span)), false, &|| false);
    }

    /// Pauses for `span`, and then until no other thread can run, or for a tick if one keeps busy.
    pub(crate) fn pause_until_all_block(&self, span: Duration) {
        let mut end = self.clock.peek() + span + UNTIL_ALL_ARE_BLOCKED;
        let latest = end + TICK;
        loop {
            self.thread().calls.is_held = true;
            self.block_or_race(None, Some(end), false, &|| false);
            self.thread().calls.is_held = false;
            // If others' readings took the clock past the end, this wait ran out ahead of their shorter ones.
            let now = self.clock.peek();
            if now == end || now >= latest {
                return;
            }
            end = now + UNTIL_ALL_ARE_BLOCKED;
        }
    }

    /// What is left of the next wait to run out, if that is a sleep which is over by `end`. Each thread
    /// gives one, or a loop of sleeps would take the clock to the program's own deadlines. HIP's own brief waits
    /// count too, since the thread would soon go on from one.
    pub(crate) fn sleep_to_wait_for(&self, end: Option<Instant>) -> Option<Duration> {
        let (time, thread) = self.nearest_deadline().filter(|it| Some(it.0) <= end)?;
        let thread = &mut self.threads.borrow_mut()[thread];
        let is_asleep = thread.blocked.as_ref()?.wait.is_some_and(|it| it.verb == "sleeps");
        (thread.calls.is_in_runtime()
            || is_asleep && !std::mem::replace(&mut thread.was_waited_for, true))
        .then(|| time.saturating_duration_since(self.clock.peek()))
    }

    /// No thread can run. If something outside may yet change that, this waits a moment for it, and
    /// time passes no faster than it really does. False if nothing can.
    pub(super) fn wait_for_outside(&self, deadline: Option<Instant>) -> bool {
        let left = deadline.map(|it| it.saturating_duration_since(self.clock.peek()));
        let may_be_woken = self.engine.has_absent_threads()
            || self.process.shared_waits.get() > 0
            || left.is_none() && self.process.interruptible_waits.get() > 0 && catches_signals()
            || left.is_none_or(|it| it >= TICK) && self.has_strangers();
        // A child or an alarm ends no wait that is modelled, but a time-out may be meant for it.
        if !(may_be_woken || left.is_some() && (has_children() || has_alarm())) {
            return false;
        }
        let span = left.map_or(TICK, |it| it.min(TICK));
        self.record.note_progress();
        // Shorter sleeps than this last as long, and those of the scheduler's own would add up.
        if span >= Duration::from_micros(1) {
            std::thread::sleep(span);
        }
        self.process.naps.set(self.process.naps.get() + u64::from(may_be_woken && span == TICK));
        self.clock.advance_to(self.clock.peek() + span);
        if left == Some(span) {
            self.pass_time();
        }
        self.wake_ready();
        true
    }

    /// Whether the caller, which has just blocked, closes a ring of threads that wait for each other's locks.
    /// Others may still run for ever, such as one that sleeps in a loop.
    pub(super) fn closes_lock_cycle(&self) -> bool {
        let (me, threads) = (self.me(), self.threads.borrow());
        let holder_for = |&thread: &usize| {
            let wait = threads[thread]
                .blocked
                .as_ref()?
                .wait_for_ever()
                .filter(|it| it.verb == "waits to lock")?;
            let holder = self.story.holder_of(wait.subject?)?;
            threads.iter().position(|it| it.number == Some(holder)).filter(|&it| it != thread)
        };
        std::iter::successors(holder_for(&me), holder_for).take(threads.len()).any(|it| it == me)
    }

    /// Whether any thread but the running one could go on, now or at a deadline.
    pub(crate) fn has_use_for_baton(&self) -> bool {
        self.wake_ready();
        self.nearest_deadline().is_some() || self.engine.can_switch()
    }

    /// Whether threads that are not scheduled may yet do something.
    pub(crate) fn has_strangers(&self) -> bool {
        self.record.has_free_simulator.load(std::sync::atomic::Ordering::Relaxed)
            || self.engine.has_strangers()
    }

    /// Whether the caller is the program's only thread that has not ended.
    pub(crate) fn is_last_of_program(&self) -> bool {
        let (me, threads) = (self.me(), self.threads.borrow());
        let is_live = |it: &usize| threads[*it].number.is_some() && !threads[*it].has_ended;
        (0..threads.len()).filter(is_live).eq([me])
    }
}

fn has_children() -> bool {
    waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT)
        .is_ok()
}

fn has_alarm() -> bool {
    // SAFETY: all zeros is a timer, and the call writes only to that.
    unsafe {
        let mut timer: libc::itimerval = std::mem::zeroed();
        libc::syscall(libc::SYS_getitimer, libc::ITIMER_REAL, &raw mut timer);
        (timer.it_value.tv_sec, timer.it_value.tv_usec) != (0, 0)
    }
}

/// Whether the process has a handler for a signal that a timer or another process sends.
fn catches_signals() -> bool {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    // glibc keeps the last two for itself.
    let own = [SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGSYS, 32, 33];
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let caught = status
        .lines()
        .find_map(|it| u64::from_str_radix(it.strip_prefix("SigCgt:")?.trim(), 16).ok());
    caught.is_none_or(|mask| own.iter().fold(mask, |mask, it| mask & !(1 << (it - 1))) != 0)
}
