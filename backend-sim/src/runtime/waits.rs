//! Blocking the host, and noticing when it would block for ever.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use doorbell::{Deadline, Error, ErrorKind, Result};
use doorbell_host::{WaitList, lock};

use crate::base::{Finding, Hazard, Site};
use crate::device::{Handlers, Jobs, Link};
use crate::event::{Awaited, Event, SignalSnapshot, Standstill, Waiter};
use crate::sink::Origin;

/// The watchdog looks in no more often than this.
const SHORTEST_WATCH: Duration = Duration::from_millis(20);
/// Longer than a busy host keeps a thread from running.
const SECOND_LOOK: Duration = Duration::from_millis(500);

/// The threads that are in one of HSA's waits.
pub struct Waits {
    link: Arc<Link>,
    handlers: Arc<Handlers>,
    jobs: Arc<Jobs>,
    waiters: Mutex<Vec<Waiter>>,
    /// The length of `waiters`, for those who cannot afford the lock.
    count: AtomicUsize,
    time_outs: AtomicU64,
}

impl Waits {
    pub(super) fn new(link: &Arc<Link>, handlers: &Arc<Handlers>, jobs: &Arc<Jobs>) -> Self {
        let (link, handlers, jobs) = (link.clone(), handlers.clone(), jobs.clone());
        Self {
            link,
            handlers,
            jobs,
            waiters: Mutex::default(),
            count: 0.into(),
            time_outs: 0.into(),
        }
    }

    /// Blocks until `ready` (true) or the deadline (false). It orders nothing: the caller loads
    /// afterwards what it acts on.
    pub(super) fn block(
        &self,
        list: &WaitList,
        deadline: Deadline,
        awaited: Awaited,
        site: Site,
        ready: &dyn Fn() -> bool,
    ) -> Result<bool> {
        let Link { state, sink, alarm, .. } = &*self.link;
        alarm.expect_results();
        if deadline.span() == Some(Duration::ZERO) {
            return Ok(ready());
        }
        let tell =
            |event: Event| sink.tells_everything().then(|| sink.emit(Origin::Call(site), || event));
        tell(Event::WaitBegan(awaited));
        // A deadline made outside a scenario may have passed, and must not cut one execution short.
        let left = || deadline.remaining().map(|left| left.max(Duration::from_nanos(1)));
        let (is_over, briefly) =
            (|| ready() || alarm.is_stopping(), state.config.pacing.record_waits_after);
        let mut outcome = Ok(true);
        if !state.host.block(list, Some(left().map_or(briefly, |left| left.min(briefly))), &is_over)
        {
            let (actor, has_time_out) = (state.host.thread().into(), deadline != Deadline::NEVER);
            self.change_waiters(|all| all.push(Waiter { actor, awaited, site, has_time_out }));
            outcome = match state.config.hang_timeout {
                Some(patience) if !has_time_out => self.watch_over(list, patience, &is_over),
                _ => Ok(state.host.block(list, left(), &is_over)),
            };
            self.time_outs.fetch_add(matches!(outcome, Ok(false)).into(), Relaxed);
            self.change_waiters(|all| all.retain(|waiter| waiter.actor != actor));
        }
        tell(Event::WaitEnded { is_met: matches!(outcome, Ok(true)) });
        if alarm.is_stopping() && !ready() {
            return Err(Error::new(ErrorKind::Hang, "wait", "the simulator has ended"));
        }
        outcome
    }

    fn change_waiters(&self, change: impl FnOnce(&mut Vec<Waiter>)) {
        let mut waiters = lock(&self.waiters);
        change(&mut waiters);
        self.count.store(waiters.len(), Relaxed);
    }

    fn watch_over(
        &self,
        list: &WaitList,
        patience: Duration,
        ready: &dyn Fn() -> bool,
    ) -> Result<bool> {
        let mut last = (self.progress(), Instant::now());
        while !self.link.state.host.block(list, Some((patience / 8).max(SHORTEST_WATCH)), ready) {
            let progress = self.progress();
            if progress != last.0 || !self.is_device_idle() {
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
        self.count.load(Relaxed) > 0
    }

    /// How many waits have reached their deadline.
    pub(crate) fn time_outs(&self) -> u64 {
        self.time_outs.load(Relaxed)
    }

    /// Those with no time-out first.
    pub(crate) fn waiters(&self) -> Vec<Waiter> {
        let mut waiters = lock(&self.waiters).clone();
        waiters.sort_by_key(|waiter| (waiter.has_time_out, waiter.actor));
        waiters
    }

    /// How many threads have been in a wait with no time-out for some milliseconds.
    pub fn blocked_threads(&self) -> usize {
        lock(&self.waiters).iter().filter(|waiter| !waiter.has_time_out).count()
    }

    /// Whether the device has nothing that it can do, or only kernels that spin, and no handler runs.
    pub fn is_device_idle(&self) -> bool {
        self.link.alarm.is_idle() && !self.handlers.is_busy()
    }

    /// Whether the caller is a thread of the program's, and not the one that runs handlers.
    pub fn is_programs_thread(&self) -> bool {
        self.link.state.host.thread().is_some()
    }

    /// Whether a handler is running, while the device has nothing that it can do.
    pub fn is_only_handler_busy(&self) -> bool {
        self.link.alarm.is_idle() && self.handlers.is_busy()
    }

    /// Whether a handler is due or running.
    pub fn has_handlers_to_run(&self) -> bool {
        // In this order, since one counts as running before it stops being due.
        self.handlers.has_work() || self.handlers.is_busy()
    }

    /// A number that changes whenever the device does something or an awaited signal changes.
    pub fn progress(&self) -> u64 {
        self.link.alarm.progress()
    }

    /// As [`Waits::progress`], and it also changes when a kernel calls the host and then waits.
    pub fn activity(&self) -> u64 {
        self.link.activity()
    }

    /// Why the program is stuck. Nothing is reported.
    pub(crate) fn stalls(&self, is_proven: bool) -> Vec<Finding> {
        // Asking the emulator takes its locks, under which a kernel may add to the event log.
        let (state, kernels) = (&self.link.state, self.jobs.stuck());
        let signals = || {
            let snapshots = state.signals.live().map(|it| SignalSnapshot {
                name: it.name(),
                value: it.peek(),
                made_at: it.made_at(),
            });
            snapshots.map(|it| (it.name.handle, it)).collect()
        };
        self.link.sink.diagnose(|| Standstill {
            is_proven,
            is_device_idle: self.link.alarm.is_idle(),
            waiters: self.waiters(),
            rings: state.rings.live().iter().map(|queue| queue.snapshot()).collect(),
            signals: signals(),
            kernels,
        })
    }

    /// Reports why the program is stuck, and returns the findings that say so.
    ///
    /// Unless it `is_proven` that no thread can go on, a wait whose only fault is that nobody has
    /// ended it yet is a warning, and only what lasts is told: a program that is merely slow is
    /// often between two steps of a submission. While a kernel computes, it may yet end any wait.
    pub fn diagnose(&self, is_proven: bool) -> Vec<Finding> {
        let mut stalls = self.stalls(is_proven);
        if !is_proven && !stalls.is_empty() {
            let before = self.link.slices_run();
            std::thread::sleep(SECOND_LOOK);
            if self.link.slices_run() != before {
                stalls.retain(|it| it.hazard != Hazard::WaitNeverSatisfied || it.is_error());
            }
            let later = self.stalls(is_proven);
            stalls.retain(|it| later.iter().any(|again| again.message == it.message));
        }
        stalls.iter().for_each(|finding| self.link.state.findings.report(finding.clone()));
        stalls
    }
}
