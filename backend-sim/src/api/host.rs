//! What a simulator's threads run on: the operating system, loom or shuttle.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Mutex};

use doorbell_host::{Hidden, Join, Line, as_program, lock};

/// Who schedules a [`Sim`](crate::Sim)'s threads. The trait is sealed.
pub trait Host: sealed::Sealed + Send + Sync + 'static {}

mod sealed {
    pub trait Sealed {}
}

/// The host whose threads are the operating system's.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Threads;

/// The host of [`Model`](crate::model::Model), which explores interleavings with loom.
#[cfg(feature = "loom")]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Loom;

/// The host of [`Seeds`](crate::model::Seeds), which schedules threads by a seed with shuttle.
#[cfg(feature = "shuttle")]
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Shuttle;

impl sealed::Sealed for Threads {}
#[cfg(feature = "loom")]
impl sealed::Sealed for Loom {}
#[cfg(feature = "shuttle")]
impl sealed::Sealed for Shuttle {}
impl<H: sealed::Sealed + Send + Sync + 'static> Host for H {}

/// A thread started by [`Sim::spawn`](crate::Sim::spawn).
pub struct JoinHandle<T> {
    thread: Join,
    result: Arc<Mutex<Option<std::thread::Result<T>>>>,
}

impl<T: Send + 'static> JoinHandle<T> {
    pub(super) fn spawn(
        host: &doorbell_host::Host,
        task: impl FnOnce() -> T + Send + 'static,
    ) -> Self {
        let result = Arc::new(Mutex::new(None));
        let (slot, is_scenario) = (result.clone(), host.is_scenario());
        let run = move || {
            // A checker must see the panic itself, to end the execution.
            let value = if is_scenario {
                Ok(as_program(task))
            } else {
                catch_unwind(AssertUnwindSafe(task))
            };
            *lock(&slot) = Some(value);
        };
        Self { thread: host.spawn_for_program(Box::new(run)).expect("a thread starts"), result }
    }

    /// Waits for the thread and returns its result.
    ///
    /// # Panics
    /// If the thread did.
    #[track_caller]
    pub fn join(self) -> T {
        let _hidden = Hidden::now();
        self.thread.join(Some(Line::caller()));
        let result = lock(&self.result).take().expect("a joined thread has ended");
        result.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl<T> std::fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("JoinHandle").finish_non_exhaustive()
    }
}
