//! The handlers that watch one signal, and how they end when it is dropped.
//!
//! ROCr cannot cancel a watch, and keeps a watched signal in its handler loop even once it is
//! destroyed. So a dropped signal is given, one after another, a value that fires each watch.

use doorbell::{Condition, SignalHandler};

use crate::lock::{Mutex, lock};

pub(crate) struct Watches {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// From then on, the signal holds the first watch's trigger.
    closed: bool,
    added: u64,
    pending: Vec<Watch>,
}

struct Watch {
    id: u64,
    /// A value that meets its condition.
    trigger: i64,
    /// `None` while it runs, and once the signal is dropped.
    handler: Option<SignalHandler>,
}

impl Watches {
    pub(crate) fn new() -> Self {
        Self { state: Mutex::new(State::default()) }
    }

    /// The new watch's id, or `None` for a condition that no value meets.
    pub(crate) fn add(
        &self,
        condition: Condition,
        operand: i64,
        handler: SignalHandler,
    ) -> Option<u64> {
        let candidates = [operand, operand.wrapping_sub(1)];
        let trigger = candidates.into_iter().find(|&value| condition.holds(value, operand))?;
        let mut state = lock(&self.state);
        state.added += 1;
        let id = state.added;
        state.pending.push(Watch { id, trigger, handler: Some(handler) });
        Some(id)
    }

    /// Gives a watch's handler to `run`, and returns whether the watch goes on. `store` sets the
    /// signal.
    pub(crate) fn fire(
        &self,
        id: u64,
        run: impl FnOnce(&mut SignalHandler) -> bool,
        store: impl Fn(i64),
    ) -> bool {
        let place = |state: &State| {
            state.pending.iter().position(|watch| watch.id == id).expect("a watch ends only once")
        };
        let mut state = lock(&self.state);
        let index = place(&state);
        let mut handler = state.pending[index].handler.take();
        drop(state);
        let keep = handler.as_mut().is_some_and(run);
        let mut state = lock(&self.state);
        let index = place(&state);
        if keep && !state.closed {
            state.pending[index].handler = handler;
            return true;
        }
        state.pending.remove(index);
        state.pending.first().filter(|_| state.closed).inspect(|next| store(next.trigger));
        // The handler is dropped after the lock, since it may own this signal.
        drop(state);
        false
    }

    /// Drops the handlers, and starts ending their watches.
    pub(crate) fn close(&self, store: impl Fn(i64)) {
        let mut state = lock(&self.state);
        state.closed = true;
        let handlers: Vec<_> = state.pending.iter_mut().map(|it| it.handler.take()).collect();
        state.pending.first().inspect(|first| store(first.trigger));
        drop(state);
        drop(handlers);
    }
}
