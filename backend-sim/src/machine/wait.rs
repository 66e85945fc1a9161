//! Blocking the host, and noticing when it would block for ever.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use doorbell::{Condition, Deadline, Error, ErrorKind, Result, SignalHandle};

use super::{Machine, Site};
use crate::Finding;
use crate::host::{Bell, lock};
use crate::observe::Event;

/// A wait on OS threads is put on record, and the watchdog looks in, after each of these.
const SLICE: Duration = Duration::from_millis(20);
/// Longer than a busy host keeps a thread from running.
const SECOND_LOOK: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Awaited {
    Signal { signal: SignalHandle, condition: Condition, operand: i64 },
    Space { queue: u64, id: u64 },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Waiter {
    pub(crate) thread: u32,
    pub(crate) awaited: Awaited,
    pub(crate) site: Site,
    pub(crate) unbounded: bool,
}

impl Machine {
    /// Blocks until `ready` (true) or the deadline (false).
    pub(super) fn wait(
        &self,
        bell: &Bell,
        deadline: Deadline,
        awaited: Awaited,
        site: Site,
        ready: &mut dyn FnMut() -> bool,
    ) -> Result<bool> {
        self.expect_results();
        if deadline.span() == Some(Duration::ZERO) {
            return Ok(ready());
        }
        if self.config.tells_waits {
            self.emit(site, Event::WaitBegan(awaited));
        }
        let mut ready_or_stopped = || ready() || self.stopping.load(SeqCst);
        let slice = || Deadline::after(deadline.remaining().map_or(SLICE, |left| left.min(SLICE)));
        let model = self.host.is_model();
        let mut outcome = Ok(true);
        if model || !self.host.block(bell, slice(), &mut ready_or_stopped) {
            let thread = self.host.thread();
            lock(&self.waiters).push(Waiter {
                thread,
                awaited,
                site,
                unbounded: deadline == Deadline::NEVER,
            });
            self.waiting.fetch_add(1, SeqCst);
            outcome = match self.config.hang_timeout {
                Some(patience) if !model && deadline == Deadline::NEVER => {
                    self.watch_over(bell, patience, &mut ready_or_stopped)
                }
                _ => Ok(self.host.block(bell, deadline, &mut ready_or_stopped)),
            };
            self.waiting.fetch_sub(1, SeqCst);
            lock(&self.waiters).retain(|waiter| waiter.thread != thread);
        }
        if self.config.tells_waits {
            self.emit(site, Event::WaitEnded { met: matches!(outcome, Ok(true)) });
        }
        if self.stopping.load(SeqCst) && !ready() {
            return Err(Error::new(ErrorKind::Hang, "wait", "the simulator has ended"));
        }
        outcome
    }

    fn watch_over(
        &self,
        bell: &Bell,
        patience: Duration,
        ready: &mut dyn FnMut() -> bool,
    ) -> Result<bool> {
        let mut last = (self.progress.load(Relaxed), Instant::now());
        while !self.host.block(bell, Deadline::after((patience / 8).max(SLICE)), ready) {
            let progress = self.progress.load(Relaxed);
            if progress != last.0 || !self.is_idle() {
                last = (progress, Instant::now());
            } else if last.1.elapsed() >= patience {
                let causes = self.diagnose(true);
                let cause = causes
                    .first()
                    .map_or(String::new(), |it| format!(": {}: {}", it.hazard, it.message));
                let message = format!("nothing has made progress for {patience:?}{cause}");
                return Err(Error::new(ErrorKind::Hang, "wait", message));
            }
        }
        Ok(true)
    }

    pub(super) fn has_waiters(&self) -> bool {
        self.waiting.load(Relaxed) > 0
    }

    /// How many threads have been in a wait with no time-out for some milliseconds.
    pub fn blocked_threads(&self) -> usize {
        lock(&self.waiters).iter().filter(|waiter| waiter.unbounded).count()
    }

    /// Whether the device has nothing that it can do, or only kernels that spin, and no handler runs.
    pub fn is_idle(&self) -> bool {
        self.inbox.is_idle() && !self.handlers.is_busy()
    }

    /// A number that changes whenever the device does something or an awaited signal changes.
    pub fn progress(&self) -> u64 {
        self.progress.load(Relaxed)
    }

    /// Reports why the program is stuck, and returns the findings that say so.
    ///
    /// Unless it is `proven` that no thread can go on, a wait whose only fault is that nobody has
    /// ended it yet is a warning, and only what lasts is told: a program that is merely slow is
    /// often between two steps of a submission.
    pub fn diagnose(&self, proven: bool) -> Vec<Finding> {
        let look = || {
            let mut waiters = lock(&self.waiters).clone();
            waiters.sort_by_key(|waiter| (!waiter.unbounded, waiter.thread));
            self.with_observers(|it| it.diagnose(self, &waiters, proven)).unwrap_or_default()
        };
        let mut stalls = look();
        if !proven && !stalls.is_empty() {
            std::thread::sleep(SECOND_LOOK);
            let later = look();
            stalls.retain(|it| later.iter().any(|again| again.message == it.message));
        }
        stalls.iter().for_each(|finding| self.report(finding.clone()));
        stalls
    }
}
