//! How the device thread sleeps, and how it is woken. None of this orders anything.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use doorbell_host::{Host, WaitList};

use super::catch_up::CatchUp;
use crate::base::Pacing;

pub(crate) struct Alarm {
    host: Host,
    pacing: Pacing,
    list: CachePadded<WaitList>,
    /// Those who wait for the device to fall asleep.
    idle_waiters: WaitList,
    /// Set by the device before its last look for work, and cleared by whoever brings some.
    is_set: CachePadded<AtomicBool>,
    /// The host has waited for a result since the device last slept.
    is_expected: CachePadded<AtomicBool>,
    is_asleep: CachePadded<AtomicBool>,
    /// It sleeps with a kernel that waits for memory to change.
    is_spinning: AtomicBool,
    is_stopping: AtomicBool,
    /// Other threads that are running a kernel which makes progress.
    busy_workers: AtomicU64,
    /// Counts the device's steps and the host's stores, for the watchdog.
    progress: CachePadded<AtomicU64>,
    pub(crate) catch_up: CachePadded<CatchUp>,
}

/// The host's side.
impl Alarm {
    pub(super) fn new(host: &Host, pacing: Pacing) -> Self {
        let (list, [is_set, is_expected, is_asleep], [is_spinning, is_stopping]) =
            Default::default();
        let (busy_workers, progress, host) = (0.into(), CachePadded::default(), host.clone());
        Self {
            host,
            pacing,
            list,
            idle_waiters: WaitList::default(),
            is_set,
            is_expected,
            is_asleep,
            is_spinning,
            is_stopping,
            busy_workers,
            progress,
            catch_up: CachePadded::default(),
        }
    }

    /// Has the device look for work.
    #[inline]
    pub(crate) fn wake(&self) {
        if self.is_set.load(SeqCst) && self.is_set.swap(false, SeqCst) {
            self.host.wake(&self.list);
        }
    }

    /// Memory has changed, which a kernel may be waiting for.
    #[inline]
    pub(crate) fn wake_spinning_kernels(&self) {
        if self.is_spinning.load(Relaxed) {
            self.wake();
        }
    }

    /// The host is about to wait, so work starts at once.
    #[inline]
    pub(crate) fn expect_results(&self) {
        if self.start_delay().is_some() {
            self.is_expected.store(true, SeqCst);
            self.host.wake(&self.list);
        }
    }

    /// The host looks for a result and may not come back, so only a long delay is worth ending.
    #[inline]
    pub(crate) fn poll_results(&self) {
        if self.pacing.polls_end_delay {
            self.expect_results();
        }
    }

    /// Has the device and the checks catch up with what has been submitted. It takes no lock.
    pub(crate) fn await_device(&self, is_handler: bool) {
        let interrupt = || {
            self.is_expected.store(true, SeqCst);
            self.is_set.store(false, SeqCst);
            self.list.interrupt();
        };
        if self.is_stopping() {
        } else if self.host.is_process() {
            let is_answered = self.catch_up.ask(is_handler);
            self.wake();
            self.host.block(&self.list, None, &|| is_answered() || self.is_stopping());
        } else {
            self.catch_up.wait(is_handler, interrupt, || self.progress());
        }
    }

    /// Returns once the device can do no more, or `has_waited_enough`.
    pub(super) fn wait_until_idle(&self, has_waited_enough: impl Fn() -> bool) {
        self.expect_results();
        let is_over = || self.is_idle() || has_waited_enough() || self.is_stopping();
        self.host.block(&self.idle_waiters, None, &is_over);
    }

    pub(crate) fn stop(&self) {
        self.is_stopping.store(true, SeqCst);
        self.wake();
    }

    #[inline]
    pub(crate) fn is_stopping(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }

    /// Whether the device has nothing that it can do, or only kernels that spin.
    pub(crate) fn is_idle(&self) -> bool {
        self.is_asleep.load(SeqCst)
            && self.is_set.load(SeqCst)
            && self.busy_workers.load(SeqCst) == 0
    }

    /// A lost increment does the watchdog no harm.
    pub(crate) fn note_progress(&self) {
        self.progress.store(self.progress().wrapping_add(1), Relaxed);
    }

    pub(crate) fn progress(&self) -> u64 {
        self.progress.load(Relaxed)
    }
}

/// The device's side.
impl Alarm {
    /// How long a doorbell may go unanswered now.
    #[inline]
    pub(super) fn start_delay(&self) -> Option<Duration> {
        self.pacing.start_delay.filter(|_| !self.is_expected.load(SeqCst))
    }

    /// Waits out a part of the start delay. The alarm is off, so further rings cost nothing.
    pub(super) fn gather(&self) {
        let span = self.start_delay().unwrap_or_default();
        let span = self.pacing.look_every.map_or(span, |most| span.min(most));
        self.host.block(&self.list, Some(span), &|| self.is_expected.load(SeqCst));
    }

    /// Work that comes after this is seen by the next look, or wakes the device.
    pub(super) fn set(&self) {
        self.is_set.store(true, SeqCst);
    }

    pub(super) fn clear(&self) {
        self.is_set.store(false, Relaxed);
    }

    /// Sleeps until woken or it `has_news` (true), or until `next_nap` gives `None` (false). That is asked before each
    /// nap, and a nap of `Duration::MAX` has no end.
    pub(super) fn sleep(
        &self,
        is_spinning: bool,
        has_news: &dyn Fn() -> bool,
        mut next_nap: impl FnMut() -> Option<Duration>,
    ) -> bool {
        if self.is_set.load(SeqCst) && self.is_expected.load(Relaxed) {
            self.is_expected.store(false, SeqCst);
        }
        self.is_spinning.store(is_spinning, Relaxed);
        self.is_asleep.store(true, SeqCst);
        self.host.wake(&self.idle_waiters);
        let is_woken = || !self.is_set.load(SeqCst) || self.is_stopping() || has_news();
        let woken = std::iter::from_fn(&mut next_nap)
            .any(|nap| self.host.block(&self.list, Some(nap), &is_woken));
        self.is_asleep.store(false, Relaxed);
        woken
    }

    pub(super) fn has_busy_workers(&self) -> bool {
        self.busy_workers.load(SeqCst) > 0
    }

    /// Counts a thread other than the device's in, before it runs a kernel.
    pub(super) fn worker_began(&self) {
        self.busy_workers.fetch_add(1, SeqCst);
    }

    pub(super) fn worker_ended(&self) {
        self.note_progress();
        self.wake();
        self.busy_workers.fetch_sub(1, SeqCst);
    }
}
