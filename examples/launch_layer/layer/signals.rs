//! A fixed number of completion signals, since the driver has few.

use doorbell::sync::atomic::Ordering::Relaxed;
use doorbell::sync::{Condvar, Mutex};
use doorbell::{Deadline, Result, Runtime, Signal};

use super::wait_until;

pub(super) struct SignalPool<R: Runtime> {
    /// No packet names these.
    idle: Mutex<Vec<R::Signal>>,
    given: Condvar,
}

impl<R: Runtime> SignalPool<R> {
    pub(super) fn new(runtime: &R, count: usize) -> Result<Self> {
        let idle = (0..count).map(|_| runtime.create_signal(0)).collect::<Result<_>>()?;
        Ok(Self { idle: Mutex::new(idle), given: Condvar::new() })
    }

    /// Signals that are at 1. They come all at once, or two takers could each wait with half.
    pub(super) fn take(&self, count: usize, deadline: Deadline) -> Result<Vec<R::Signal>> {
        let idle = self.idle.lock().unwrap();
        let mut idle = wait_until(&self.given, idle, deadline, |idle| idle.len() >= count)?;
        let taken = Vec::from_iter(idle.drain(..count));
        drop(idle);
        // Publishing a packet releases this store.
        taken.iter().for_each(|signal| signal.silent_store(1, Relaxed));
        Ok(taken)
    }

    pub(super) fn give(&self, signals: Vec<R::Signal>) {
        self.idle.lock().unwrap().extend(signals);
        self.given.notify_all();
    }
}
