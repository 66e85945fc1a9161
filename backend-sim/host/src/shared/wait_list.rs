//! Blocking on the operating system's threads: a short spin, and then sleep.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Condvar, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::lock;

/// Longer than waking a sleeper takes, or two threads that answer each other would both sleep on
/// every round. With one core, spinning only delays the other thread.
static SPIN: LazyLock<Duration> = LazyLock::new(|| match std::thread::available_parallelism() {
    Ok(cores) if cores.get() > 1 => Duration::from_micros(120),
    _ => Duration::ZERO,
});

/// Clients and kernels may store to a word with no call, so sleepers look again at these times.
const FIRST_NAP: Duration = Duration::from_millis(1);
const LONGEST_NAP: Duration = Duration::from_millis(16);

/// Where threads wait for one thing to change. A scenario has no use for it.
#[derive(Debug, Default)]
pub struct WaitList {
    /// Set by a sleeper before its last look, and cleared by the one who then wakes it. With both
    /// sides sequentially consistent, the look sees the change or the waker sees this.
    asleep: AtomicBool,
    /// One spinner is enough; more would take the core that the awaited thread needs.
    spinning: AtomicBool,
    /// How many spins in a row ended in sleep, as they do when the cores are all taken.
    misses: AtomicU32,
    mutex: Mutex<()>,
    condvar: Condvar,
}

/// If a new thread worked the spin time out, a child forked meanwhile would wait for it for ever.
pub(super) fn prepare_for_threads() {
    LazyLock::force(&SPIN);
}

impl WaitList {
    /// Wakes sleepers with no lock, as a signal handler must. One that is just falling asleep misses
    /// it, and looks again after its first nap.
    pub fn interrupt(&self) {
        if self.has_sleepers() {
            self.condvar.notify_all();
        }
    }

    pub(super) fn block(&self, end: Option<Instant>, ready: &dyn Fn() -> bool) -> bool {
        self.spin(end, ready) || self.sleep(end, ready)
    }

    #[inline]
    pub(super) fn has_sleepers(&self) -> bool {
        self.asleep.load(SeqCst)
    }

    #[inline]
    pub(super) fn wake(&self) {
        if self.has_sleepers() && self.asleep.swap(false, SeqCst) {
            drop(lock(&self.mutex));
            self.condvar.notify_all();
        }
    }

    fn spin(&self, deadline: Option<Instant>, ready: &dyn Fn() -> bool) -> bool {
        // Most waits for an idle device end within this, which touches nothing of the list's.
        for _ in 0..48 {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        let misses = self.misses.load(Relaxed);
        // Trying a few times in a row now and then lets two sleepers find each other again.
        if misses >= 8 && misses % 32 >= 2 || self.spinning.swap(true, Relaxed) {
            self.misses.store(misses.wrapping_add(1), Relaxed);
            return false;
        }
        let end = Instant::now() + remaining(deadline).map_or(*SPIN, |left| left.min(*SPIN));
        let mut met = false;
        while !met && Instant::now() < end {
            met = (0..16).any(|_| {
                std::hint::spin_loop();
                ready()
            });
        }
        self.misses.store(if met { 0 } else { misses.wrapping_add(1) }, Relaxed);
        self.spinning.store(false, Relaxed);
        met
    }

    fn sleep(&self, deadline: Option<Instant>, ready: &dyn Fn() -> bool) -> bool {
        let mut nap = FIRST_NAP;
        let mut guard = lock(&self.mutex);
        loop {
            self.asleep.store(true, SeqCst);
            if ready() {
                return true;
            }
            let span = match remaining(deadline) {
                Some(Duration::ZERO) => return false,
                left => left.map_or(nap, |left| left.min(nap)),
            };
            guard =
                self.condvar.wait_timeout(guard, span).unwrap_or_else(PoisonError::into_inner).0;
            nap = (nap * 2).min(LONGEST_NAP);
        }
    }
}

fn remaining(deadline: Option<Instant>) -> Option<Duration> {
    deadline.map(|end| end.saturating_duration_since(Instant::now()))
}
