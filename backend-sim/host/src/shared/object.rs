//! The ordering that one atomic, lock or message carries, inside or outside a scenario.

use std::rc::Rc;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{self, Relaxed};

use super::os;
use crate::lock;
use crate::order::{History, Knowledge};
use crate::scenario::{Access, Execution, Goal, Loaded, ObjectState, Subject};

/// It sits beside the real atomic or lock, and moves with it.
#[derive(Debug, Default)]
pub(crate) struct Object(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    /// An execution's id, and the index of this object's state there. A static meets many.
    in_scenario: Option<(u64, usize)>,
    on_threads: Option<Box<(History, Knowledge)>>,
}

impl Object {
    pub(crate) const fn new() -> Self {
        Self(Mutex::new(State { in_scenario: None, on_threads: None }))
    }

    fn state_in(&self, execution: &Execution) -> Rc<ObjectState> {
        let known = &mut lock(&self.0).in_scenario;
        let index = known.filter(|it| it.0 == execution.id).map(|it| it.1);
        let (index, state) = execution.object(index);
        *known = Some((execution.id, index));
        state
    }

    /// Its name in the story of `execution`.
    pub(crate) fn subject(&self, execution: &Execution, kind: &'static str) -> Subject {
        let state = self.state_in(execution);
        let subject = state.subject.get().unwrap_or_else(|| execution.new_subject(kind));
        state.subject.set(Some(subject));
        subject
    }

    /// Lets other threads run, before the caller looks at or changes what this object stands for.
    pub(crate) fn switch_point(&self, execution: &Execution, access: Access) {
        execution.switch_point(&self.state_in(execution), access, Relaxed);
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
            let mut state = timeline.is_some().then(|| lock(&self.0));
            let value = Some(peek()).filter(|&value| goal.is_met_by(value))?;
            if let Some((timeline, state)) = timeline.zip(state.as_mut()) {
                let history = &mut state.on_threads.get_or_insert_default().0;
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
            let mut state = lock(&self.0);
            let (history, (old, new)) = (&mut state.on_threads.get_or_insert_default().0, change());
            history.observe(old);
            history.modify(new, timeline, (order, is_flag), failure);
            (old, new)
        })
    }

    /// Orders the caller after all that was released into this object. Threads do not switch.
    #[inline]
    pub(crate) fn acquire(&self) {
        if let Some(execution) = Execution::current() {
            return execution.acquire(&self.state_in(&execution));
        }
        os::with_timeline(|timeline| {
            let known = &mut timeline?.known;
            lock(&self.0).on_threads.as_ref().map(|it| known.join(&it.1))
        });
    }

    /// Releases the caller's past into this object. In a scenario it also wakes whoever can now go
    /// on, so change their condition first. Threads do not switch.
    #[inline]
    pub(crate) fn release(&self) {
        if let Some(execution) = Execution::current() {
            return execution.release(&self.state_in(&execution));
        }
        os::with_timeline(|timeline| {
            timeline.map(|it| lock(&self.0).on_threads.get_or_insert_default().1.join(&it.known))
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
