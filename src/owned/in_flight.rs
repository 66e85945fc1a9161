//! The list that keeps submitted work alive until it is seen to be complete.

use std::collections::VecDeque;

use super::event::Event;
use super::lock::{Mutex, lock};
use crate::{Error, Runtime};

/// Submitted work, and why no more of it will complete. One lock covers both, so that an event is
/// either seen by [`InFlight::fail`] or told of the failure by [`InFlight::push`].
pub(super) struct InFlight<R: Runtime>(Mutex<State<R>>);

struct State<R: Runtime> {
    /// Roughly oldest first.
    events: VecDeque<Event<R>>,
    failure: Option<Error>,
}

impl<R: Runtime> State<R> {
    /// Removes those before it.
    fn oldest_unsettled(&mut self) -> Option<Event<R>> {
        while self.events.front()?.is_settled() {
            self.events.pop_front();
        }
        self.events.front().cloned()
    }
}

impl<R: Runtime> InFlight<R> {
    pub(super) fn new() -> Self {
        Self(Mutex::new(State { events: VecDeque::new(), failure: None }))
    }

    /// Adds work that has just been submitted, and lets go of finished work while the device starts
    /// on it. Returns the failure, if there has been one.
    pub(super) fn push(&self, event: Event<R>) -> Option<Error> {
        let mut state = lock(&self.0);
        let (oldest, failure) = (state.oldest_unsettled(), state.failure.clone());
        state.events.push_back(event);
        drop(state);
        if oldest.is_some_and(|event| !event.is_running()) {
            self.retire();
        }
        failure
    }

    /// Lets go of finished work at the front.
    pub(super) fn retire(&self) {
        // Settling takes other locks, and may come back here.
        let oldest = || lock(&self.0).oldest_unsettled();
        while oldest().is_some_and(|event| !event.is_running()) {}
    }

    pub(super) fn failure(&self) -> Option<Error> {
        lock(&self.0).failure.clone()
    }

    /// Records a failure. Returns the first one, and the work so far.
    pub(super) fn fail(&self, error: &Error) -> (Error, Vec<Event<R>>) {
        let mut state = lock(&self.0);
        let first = state.failure.get_or_insert_with(|| error.clone()).clone();
        (first, state.events.iter().cloned().collect())
    }

    /// Waits for each piece of work, and returns those that it gave up on. It does not wait again
    /// for work that has timed out before, or while a panic unwinds.
    pub(super) fn drain(&self) -> Vec<Event<R>> {
        let mut unfinished: Vec<_> = lock(&self.0).events.iter().cloned().collect();
        unfinished.retain(Event::is_running);
        let mut patient = !std::thread::panicking() && !unfinished.iter().any(Event::is_overdue);
        unfinished.retain(|event| {
            // A failure has its own waiters to tell; only whether the work has ended matters here.
            let stuck = (!patient || event.wait().is_err()) && event.is_running();
            patient &= !stuck;
            stuck
        });
        unfinished
    }
}
