//! The list that keeps submitted work alive until it is seen to be complete.

use std::collections::VecDeque;

use super::{Event, lock};
use crate::Runtime;
use crate::sync::Mutex;

/// Submitted work, roughly oldest first.
pub(super) struct InFlight<R: Runtime>(Mutex<VecDeque<Event<R>>>);

impl<R: Runtime> InFlight<R> {
    pub(super) fn new() -> Self {
        Self(Mutex::default())
    }

    pub(super) fn push(&self, event: Event<R>) {
        lock(&self.0).push_back(event);
    }

    /// Lets go of finished work at the front.
    #[track_caller]
    pub(super) fn retire(&self) {
        loop {
            let Some(oldest) = lock(&self.0).front().cloned() else { return };
            if matches!(oldest.is_complete(), Ok(false)) {
                return;
            }
            let mut list = lock(&self.0);
            if list.front().is_some_and(|front| front.is(&oldest)) {
                list.pop_front();
            }
        }
    }

    pub(super) fn snapshot(&self) -> Vec<Event<R>> {
        lock(&self.0).iter().cloned().collect()
    }

    /// Waits for each piece of work, and returns those that it gave up on. It does not wait again
    /// for work that has timed out before, or while a panic unwinds.
    pub(super) fn drain(&self) -> Vec<Event<R>> {
        let mut unfinished = self.snapshot();
        let running = |event: &Event<R>| matches!(event.is_complete(), Ok(false));
        unfinished.retain(running);
        let mut patient =
            !std::thread::panicking() && !unfinished.iter().any(|it| it.state().overdue);
        unfinished.retain(|event| {
            // A failure has its own waiters to tell; only whether the work has ended matters here.
            let stuck = (!patient || event.wait().is_err()) && running(event);
            patient &= !stuck;
            stuck
        });
        unfinished
    }
}
