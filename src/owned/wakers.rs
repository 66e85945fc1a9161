//! The tasks that await one signal.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use super::lock::{Mutex, lock};

/// One handler of the signal serves them all. If it is left from the signal's last use and fires
/// early, the tasks only poll again.
#[derive(Default)]
pub(super) struct Wakers(Mutex<State>);

#[derive(Default)]
struct State {
    by_slot: BTreeMap<u64, Waker>,
    slots: u64,
    has_handler: bool,
}

/// One future's place among the wakers. Dropping it lets go of the waker.
pub(super) struct Slot {
    wakers: Arc<Wakers>,
    number: u64,
}

// A waker may run any code when it is cloned, woken or dropped, so none of that is done under the lock.
impl Wakers {
    pub(super) fn slot(self: Arc<Self>) -> Slot {
        let mut state = lock(&self.0);
        state.slots += 1;
        let number = state.slots;
        drop(state);
        Slot { wakers: self, number }
    }

    /// The handler's one act.
    pub(super) fn wake_all(&self) {
        let mut state = lock(&self.0);
        state.has_handler = false;
        let waiting = std::mem::take(&mut state.by_slot);
        drop(state);
        waiting.into_values().for_each(Waker::wake);
    }
}

impl Slot {
    /// Replaces its waker, and returns whether the caller must start the handler.
    #[must_use]
    pub(super) fn set(&self, waker: Waker) -> bool {
        let mut state = lock(&self.wakers.0);
        let replaced = state.by_slot.insert(self.number, waker);
        let had_handler = std::mem::replace(&mut state.has_handler, true);
        drop((state, replaced));
        !had_handler
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let waker = lock(&self.wakers.0).by_slot.remove(&self.number);
        drop(waker);
    }
}
