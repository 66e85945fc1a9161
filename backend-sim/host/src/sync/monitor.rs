//! State that threads wait on. It orders nothing, and no checker sees it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::Operation;
use crate::lock;

#[derive(Debug, Default)]
pub(crate) struct Monitor<S> {
    state: Mutex<S>,
    changed: Condvar,
    /// Spares a system call when there are none. It changes only under the lock.
    sleepers: AtomicUsize,
}

impl<S> Monitor<S> {
    pub(crate) const fn new(state: S) -> Self {
        Self { state: Mutex::new(state), changed: Condvar::new(), sleepers: AtomicUsize::new(0) }
    }

    /// The guard must be dropped before threads can switch or be woken.
    pub(crate) fn lock(&self) -> MutexGuard<'_, S> {
        lock(&self.state)
    }

    /// Has waiters look again, after a change.
    pub(crate) fn wake(&self, operation: Option<&Operation>) {
        if self.sleepers.load(Relaxed) > 0 {
            self.changed.notify_all();
        }
        operation.inspect(|it| it.announce_change());
    }

    /// Blocks until `ready` (true) or the deadline (false).
    pub(crate) fn wait(
        &self,
        (operation, verb): (Option<&Operation>, &'static str),
        deadline: Option<Instant>,
        ready: impl Fn(&S) -> bool,
    ) -> bool {
        if let Some(operation) = operation {
            return operation.block(verb, deadline, &|| ready(&self.lock()));
        }
        let (state, is_waiting) = (self.lock(), |state: &mut S| !ready(state));
        self.sleepers.fetch_add(1, Relaxed);
        let state = match deadline.map(|end| end.saturating_duration_since(Instant::now())) {
            None => {
                self.changed.wait_while(state, is_waiting).unwrap_or_else(PoisonError::into_inner)
            }
            Some(span) => {
                let result = self.changed.wait_timeout_while(state, span, is_waiting);
                result.unwrap_or_else(PoisonError::into_inner).0
            }
        };
        self.sleepers.fetch_sub(1, Relaxed);
        ready(&state)
    }
}
