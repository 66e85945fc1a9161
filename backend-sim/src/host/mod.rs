//! What the simulator runs on: OS threads, loom or shuttle.
//!
//! Every shared word is a real atomic in real memory, on every host. A model checker sees the
//! simulator through [`Scheduler::touch`], which comes before each operation on such a word and
//! repeats it, with its ordering, on an atomic of the checker's own. All other bookkeeping sits
//! behind std mutexes, which add no ordering that a checker could see. **None may be held across
//! `touch`, `fence`, `block` or `wake`**, since the checker switches threads there.

#[cfg(feature = "loom")]
mod loom;
#[cfg(any(feature = "loom", feature = "shuttle"))]
pub(crate) mod model;
#[cfg(feature = "shuttle")]
mod shuttle;
mod threads;

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use doorbell::Deadline;

#[cfg(feature = "loom")]
pub use self::loom::Loom;
#[cfg(feature = "shuttle")]
pub use self::shuttle::Shuttle;
pub(crate) use threads::Bell;
pub use threads::Threads;

/// Who schedules a [`Sim`](crate::Sim)'s threads. The trait is sealed.
pub trait Host: sealed::Sealed + Send + Sync + 'static {}

pub(crate) mod sealed {
    pub trait Sealed {
        #[allow(private_interfaces)]
        const SCHEDULER: super::Dyn;
    }
}

pub(crate) type Dyn = &'static dyn Scheduler;
pub(crate) type Task = Box<dyn FnOnce() + Send>;

/// A moment in one thread's past, which only loom can compare with the present.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stamp(#[cfg_attr(not(feature = "loom"), allow(dead_code))] u32);

pub(crate) trait Scheduler: Sync {
    /// Whether a model checker runs one thread at a time, with no clock.
    fn is_model(&self) -> bool;

    /// A small number for the calling thread.
    fn thread(&self) -> u32;

    /// Starts a thread, and returns what joins it.
    fn spawn(&self, name: &str, task: Task) -> std::io::Result<Task>;

    /// Blocks until `ready`, which must not `touch`. False means that the deadline came first.
    fn block(&self, bell: &Bell, deadline: Deadline, ready: &mut dyn FnMut() -> bool) -> bool;

    /// Has whoever blocks on `bell` look again.
    fn wake(&self, bell: &Bell);

    /// The caller is about to load or change the atomic at `word`.
    fn touch(&self, _word: usize, _order: Ordering) {}

    /// Like `touch`, for a load that the program may be repeating in a loop.
    fn poll(&self, _word: usize, _order: Ordering) {}

    /// A word has changed, so loops that poll may end.
    fn changed(&self) {}

    fn fence(&self, order: Ordering);

    /// Marks the present, for `is_past`.
    fn stamp(&self) -> Stamp {
        Stamp::default()
    }

    /// False if the checker proves that `stamp` does not happen before the caller's present.
    fn is_past(&self, _stamp: Stamp) -> bool {
        true
    }
}

/// The address by which a [`Scheduler`] knows an atomic.
pub(crate) fn word<T>(atomic: &T) -> usize {
    std::ptr::from_ref(atomic).addr()
}

/// The half of `order` that a load can have.
pub(crate) fn for_load(order: Ordering) -> Ordering {
    if acquires(order) { Ordering::Acquire } else { Ordering::Relaxed }
}

/// The half of `order` that a store can have.
pub(crate) fn for_store(order: Ordering) -> Ordering {
    if releases(order) { Ordering::Release } else { Ordering::Relaxed }
}

pub(crate) fn acquires(order: Ordering) -> bool {
    !matches!(order, Ordering::Relaxed | Ordering::Release)
}

pub(crate) fn releases(order: Ordering) -> bool {
    !matches!(order, Ordering::Relaxed | Ordering::Acquire)
}

/// Locks, poisoned or not: the state must stay readable to explain a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Locks what the host and the device both take several times for each packet.
///
/// Staying away for a while lets the holder take its next steps with the data still in its cache,
/// and costs far less than sleeping.
pub(crate) fn lock_busy<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    for _ in 0..24 {
        if let Ok(guard) = mutex.try_lock() {
            return guard;
        }
        (0..64).for_each(|_| std::hint::spin_loop());
    }
    lock(mutex)
}

/// A thread started by [`Sim::spawn`](crate::Sim::spawn).
pub struct JoinHandle<T> {
    join: Task,
    result: Arc<Mutex<Option<std::thread::Result<T>>>>,
}

impl<T: Send + 'static> JoinHandle<T> {
    pub(crate) fn spawn(host: Dyn, task: impl FnOnce() -> T + Send + 'static) -> Self {
        let result = Arc::new(Mutex::new(None));
        let slot = result.clone();
        let run = move || {
            // A model checker must see the panic itself, to end the execution.
            let value = if host.is_model() {
                Ok(task())
            } else {
                std::panic::catch_unwind(std::panic::AssertUnwindSafe(task))
            };
            *lock(&slot) = Some(value);
        };
        Self { join: host.spawn("producer", Box::new(run)).expect("a thread starts"), result }
    }

    /// Waits for the thread and returns its result.
    ///
    /// # Panics
    /// If the thread did.
    pub fn join(self) -> T {
        (self.join)();
        let result = lock(&self.result).take().expect("a joined thread has ended");
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl<T> std::fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("JoinHandle").finish_non_exhaustive()
    }
}
