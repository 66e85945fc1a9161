//! The host of ordinary tests and of the C library.

use std::sync::atomic::Ordering::{self, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Condvar, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use doorbell::Deadline;

use super::{Dyn, Host, Scheduler, Task, lock, sealed};

/// Longer than waking a sleeper takes, or two threads that answer each other would both sleep on
/// every round. With one core, spinning only delays the other thread.
static SPIN: LazyLock<Duration> = LazyLock::new(|| match std::thread::available_parallelism() {
    Ok(cores) if cores.get() > 1 => Duration::from_micros(120),
    _ => Duration::ZERO,
});

/// Clients and kernels may store to a word with no call, so sleepers look again at these times.
const FIRST_NAP: Duration = Duration::from_millis(1);
const LONGEST_NAP: Duration = Duration::from_millis(16);

/// The host whose threads are the operating system's.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Threads;

impl Host for Threads {}

impl sealed::Sealed for Threads {
    #[allow(private_interfaces)]
    const SCHEDULER: Dyn = &Threads;
}

/// Where threads wait for one thing to change. A model checker uses only its address.
#[derive(Debug, Default)]
pub(crate) struct Bell {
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

impl Bell {
    pub(crate) fn has_sleepers(&self) -> bool {
        self.asleep.load(SeqCst)
    }

    fn spin(&self, deadline: Deadline, ready: &mut dyn FnMut() -> bool) -> bool {
        // Most waits for an idle device end within this, which touches nothing of the bell's.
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
        let end = Instant::now() + deadline.remaining().map_or(*SPIN, |left| left.min(*SPIN));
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

    fn sleep(&self, deadline: Deadline, ready: &mut dyn FnMut() -> bool) -> bool {
        let mut nap = FIRST_NAP;
        let mut guard = lock(&self.mutex);
        loop {
            self.asleep.store(true, SeqCst);
            if ready() {
                return true;
            }
            let span = match deadline.remaining() {
                Some(Duration::ZERO) => return false,
                left => left.map_or(nap, |left| left.min(nap)),
            };
            guard =
                self.condvar.wait_timeout(guard, span).unwrap_or_else(PoisonError::into_inner).0;
            nap = (nap * 2).min(LONGEST_NAP);
        }
    }
}

impl Scheduler for Threads {
    fn is_model(&self) -> bool {
        false
    }

    fn thread(&self) -> u32 {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        thread_local!(static NUMBER: u32 = NEXT.fetch_add(1, Relaxed));
        NUMBER.with(|number| *number)
    }

    fn spawn(&self, name: &str, task: Task) -> std::io::Result<Task> {
        // If the new thread worked this out, a child forked meanwhile would wait for it for ever.
        LazyLock::force(&SPIN);
        let thread = std::thread::Builder::new().name(format!("doorbell-{name}")).spawn(task)?;
        Ok(Box::new(move || {
            // A handler may drop the last handle, and a thread cannot join itself. A panic has
            // been printed already, and has no other place to go.
            if thread.thread().id() != std::thread::current().id() {
                let _ = thread.join();
            }
        }))
    }

    fn block(&self, bell: &Bell, deadline: Deadline, ready: &mut dyn FnMut() -> bool) -> bool {
        if deadline.span() == Some(Duration::ZERO) {
            return ready();
        }
        bell.spin(deadline, ready) || bell.sleep(deadline, ready)
    }

    fn wake(&self, bell: &Bell) {
        if bell.asleep.load(SeqCst) && bell.asleep.swap(false, SeqCst) {
            drop(lock(&bell.mutex));
            bell.condvar.notify_all();
        }
    }

    fn fence(&self, order: Ordering) {
        if order != Relaxed {
            std::sync::atomic::fence(order);
        }
    }
}
