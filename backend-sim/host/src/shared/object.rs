//! The ordering that one atomic, lock or message carries, inside or outside a scenario.

use std::rc::Rc;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{self, Relaxed};

use super::os;
use crate::lock;
use crate::order::{History, Knowledge};
use crate::scenario::{Execution, Goal, Loaded, ObjectState};

/// It sits beside the real atomic or lock, and moves with it.
#[derive(Debug, Default)]
pub(crate) struct Object {
    /// What executions keep its state under, or 0 until one does. A static meets many, even at once.
    key: AtomicU64,
    on_threads: Mutex<Option<Box<(History, Knowledge)>>>,
}

impl Object {
    pub(crate) const fn new() -> Self {
        Self { key: AtomicU64::new(0), on_threads: Mutex::new(None) }
    }

    pub(crate) fn state_in(&self, execution: &Execution) -> Rc<ObjectState> {
        static LAST_KEY: AtomicU64 = AtomicU64::new(0);
        if self.key.load(Relaxed) == 0 {
            _ = self.key.compare_exchange(0, LAST_KEY.fetch_add(1, Relaxed) + 1, Relaxed, Relaxed);
        }
        execution.object(self.key.load(Relaxed))
    }

    /// Loads an atomic whose real value `peek` gives. `None` if no value meets the goal.
    #[inline]
    pub(crate) fn load(
        &self,
        (order, is_flag): (Ordering, bool),
        goal: Goal<'_>,
        peek: &dyn Fn() -> u64,
    ) -> Option<Loaded> {
        if let Some(execution) = Execution::current() {
            return execution.load(&self.state_in(&execution), (order, is_flag), goal, peek);
        }
        os::with_timeline(|timeline| {
            let mut state = timeline.is_some().then(|| lock(&self.on_threads));
            let value = Some(peek()).filter(|&value| goal.is_met_by(value))?;
            if let Some((timeline, state)) = timeline.zip(state.as_mut()) {
                let history = &mut state.get_or_insert_default().0;
                history.observe(value);
                history.load(history.newest(), timeline, order, is_flag);
            }
            Some(Loaded { value, is_stale: false })
        })
    }

    /// Stores to an atomic, or with a `failure` ordering reads and modifies it. `change` does that
    /// to the real one, and returns its old value and any new one.
    #[inline]
    pub(crate) fn change(
        &self,
        (order, is_flag): (Ordering, bool),
        failure: Option<Ordering>,
        change: impl FnOnce() -> (u64, Option<u64>),
    ) -> (u64, Option<u64>) {
        if let Some(execution) = Execution::current() {
            return execution.change(&self.state_in(&execution), (order, is_flag), failure, change);
        }
        os::with_timeline(|timeline| {
            let Some(timeline) = timeline else { return change() };
            let mut state = lock(&self.on_threads);
            let (history, (old, new)) = (&mut state.get_or_insert_default().0, change());
            history.observe(old);
            history.modify(new, timeline, (order, is_flag), failure);
            (old, new)
        })
    }

    /// The caller has the atomic to itself, so every later load comes after all its stores.
    pub(crate) fn forget_older_stores(&mut self) {
        Execution::current().inspect(|it| self.state_in(it).forget_older_stores());
    }

    /// Orders the caller after all that was released into this object. Threads do not switch.
    #[inline]
    pub(crate) fn acquire(&self) {
        if let Some(execution) = Execution::current() {
            return execution.acquire(&self.state_in(&execution));
        }
        os::with_timeline(|timeline| {
            let known = &mut timeline?.known;
            lock(&self.on_threads).as_ref().map(|it| known.join(&it.1))
        });
    }

    /// Releases the caller's past into this object. Threads do not switch.
    #[inline]
    pub(crate) fn release(&self) {
        if let Some(execution) = Execution::current() {
            return execution.release(&self.state_in(&execution));
        }
        os::with_timeline(|timeline| {
            timeline.map(|it| lock(&self.on_threads).get_or_insert_default().1.join(&it.known))
        });
    }
}

/// A fence, for the processor and for the model. `Relaxed` does nothing.
pub(crate) fn fence(order: Ordering) {
    if order != Relaxed {
        std::sync::atomic::fence(order);
    }
    match Execution::current() {
        Some(execution) => execution.fence(order),
        None => _ = os::with_timeline(|timeline| timeline.map(|it| it.fence(order, None))),
    }
}
