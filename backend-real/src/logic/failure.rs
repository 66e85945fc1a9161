//! Which queues an error stops, and how their owners learn of it.
//!
//! Errors arrive on ROCr's one handler thread. Destroying a queue waits for that thread, so it only
//! records the error, and users' handlers run on a thread of their own.

use std::sync::Arc;

use doorbell::sync::OnceLock;
use doorbell::{Address, Error, ErrorKind, QueueErrorHandler, Result, thread};

use crate::lock::{Mutex, lock};

/// A queue as the library knows it. Dropping it destroys it.
pub(crate) trait RawQueue: Send + Sync + 'static {
    /// Rings with one address are one queue, as a GPU's cooperative rings are.
    fn address(&self) -> Address;

    /// Whether a GPU runs it. A soft queue outlives the GPUs.
    fn is_on_gpu(&self) -> bool;

    /// Stops it. This may be called more than once.
    fn inactivate(&self);
}

/// A queue, and why it has stopped if it has.
pub(crate) struct Queue<Q> {
    pub(crate) raw: Q,
    /// Every submission reads it, so it takes no lock.
    stopped: OnceLock<Error>,
    on_error: Mutex<Option<QueueErrorHandler>>,
}

/// The queues of one library.
pub(crate) struct Queues<Q>(Mutex<Registry<Q>>);

/// One lock covers both, so that a queue is either refused or seen by the fault.
struct Registry<Q> {
    open: Vec<Arc<Queue<Q>>>,
    lost: Option<Error>,
}

impl<Q: RawQueue> Queues<Q> {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(Registry { open: Vec::new(), lost: None }))
    }

    #[track_caller]
    pub(crate) fn open(
        &self,
        raw: Q,
        on_error: Option<QueueErrorHandler>,
    ) -> Result<Arc<Queue<Q>>> {
        let queue =
            Arc::new(Queue { raw, stopped: OnceLock::new(), on_error: Mutex::new(on_error) });
        let mut registry = lock(&self.0);
        if let Some(cause) = registry.lost.clone().filter(|_| queue.raw.is_on_gpu()) {
            drop(registry);
            return Err(refusal("create a queue", &cause));
        }
        registry.open.push(queue.clone());
        Ok(queue)
    }

    /// Forgets a queue that its owner is dropping.
    pub(crate) fn close(&self, queue: &Arc<Queue<Q>>) {
        lock(&self.0).open.retain(|other| !Arc::ptr_eq(other, queue));
        let handler = lock(&queue.on_error).take();
        // A callback may hold the queue a little longer, and its work must stop now.
        if Arc::strong_count(queue) > 1 {
            queue.raw.inactivate();
        }
        drop(handler);
    }

    /// Stops a queue at its owner's wish, which calls no handler.
    #[track_caller]
    pub(crate) fn inactivate(&self, queue: &Queue<Q>) {
        let error = Error::new(ErrorKind::QueueStopped, "use a queue", "it was inactivated");
        for ring in self.at(queue.raw.address()) {
            ring.stopped.get_or_init(|| error.clone());
        }
        queue.raw.inactivate();
    }

    /// Stops the queue that an error names.
    pub(crate) fn fail(&self, address: Address, error: &Error) {
        self.at(address).iter().for_each(|queue| queue.fail(error));
    }

    /// Stops every GPU's queues for good, after a page fault or a reset.
    ///
    /// ROCr reports one such event for each process. Work on another GPU might still run, but if it
    /// faulted too, its waiters would never learn of it.
    pub(crate) fn lose_gpus(&self, error: &Error) {
        let mut registry = lock(&self.0);
        registry.lost.get_or_insert_with(|| error.clone());
        let queues = registry.open.clone();
        drop(registry);
        queues.iter().filter(|queue| queue.raw.is_on_gpu()).for_each(|queue| queue.fail(error));
    }

    /// What [`Queues::lose_gpus`] was first told.
    pub(crate) fn lost(&self) -> Option<Error> {
        lock(&self.0).lost.clone()
    }

    /// Refuses new work that the GPUs would never finish.
    #[track_caller]
    pub(crate) fn check(&self, operation: &'static str) -> Result<()> {
        match self.lost() {
            Some(cause) => Err(refusal(operation, &cause)),
            None => Ok(()),
        }
    }

    fn at(&self, address: Address) -> Vec<Arc<Queue<Q>>> {
        lock(&self.0).open.iter().filter(|queue| queue.raw.address() == address).cloned().collect()
    }
}

#[track_caller]
fn refusal(operation: &'static str, cause: &Error) -> Error {
    let message = format!("this process can use no GPU any more, since {}", cause.message());
    Error::new(ErrorKind::DeviceLost, operation, message)
}

impl<Q: RawQueue> Queue<Q> {
    #[track_caller]
    #[inline]
    pub(crate) fn status(&self) -> Result<()> {
        match self.stopped.get() {
            Some(error) => Err(error.clone().here()),
            None => Ok(()),
        }
    }

    /// Records the first error, then stops the queue and tells its owner from another thread.
    fn fail(self: &Arc<Self>, error: &Error) {
        if self.stopped.set(error.clone()).is_err() {
            return;
        }
        let (queue, error) = (self.clone(), error.clone());
        let finish = move || {
            queue.raw.inactivate();
            let handler = lock(&queue.on_error).take();
            drop(queue);
            if let Some(handler) = handler {
                handler(error);
            }
        };
        if thread::Builder::new().name("doorbell-error".into()).spawn(finish.clone()).is_err() {
            finish();
        }
    }
}
