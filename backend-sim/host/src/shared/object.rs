//! The ordering that one atomic, lock or message carries, inside or outside a scenario.

use std::rc::Rc;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{self, Relaxed};

use super::os;
use crate::lock;
use crate::order::{History, Knowledge, TimelineState};
use crate::scenario::{
    Cause, Execution, Failure, Found, Goal, Line, ObjectState, Request, blame_caller,
    is_any_search_running,
};

/// It sits beside the real atomic or lock, and moves with it.
#[derive(Debug, Default)]
pub(crate) struct Object {
    /// What executions keep its state under, or 0 until one does. A static meets many, even at once.
    key: AtomicU64,
    /// The last execution to change it, or 0 if it is as the program left it outside any.
    changed_by: AtomicU64,
    /// For an atomic that an execution has changed: its value before.
    original: AtomicU64,
    on_threads: Mutex<Option<Box<(History, Knowledge)>>>,
}

impl Object {
    pub(crate) const fn new() -> Self {
        let (key, changed_by, original) = (AtomicU64::new(0), AtomicU64::new(0), AtomicU64::new(0));
        Self { key, changed_by, original, on_threads: Mutex::new(None) }
    }

    /// The execution with this id has changed what the object holds. With 0, the program has.
    #[inline]
    pub(crate) fn note_change_by(&self, execution: u64) {
        self.changed_by.store(execution, Relaxed);
    }

    /// The same for an atomic, which may also be put back as it was.
    #[inline]
    pub(crate) fn note_new_value(&self, execution: u64, old: u64, new: u64) {
        if self.changed_by.load(Relaxed) == 0 {
            self.original.store(old, Relaxed);
        }
        self.note_change_by(if new == self.original.load(Relaxed) { 0 } else { execution });
    }

    /// The caller is about to replace the whole value, so it does not matter who left that.
    #[inline]
    pub(crate) fn take_over(&self) {
        if self.changed_by.load(Relaxed) != 0 {
            self.note_change_by(Execution::current().map_or(0, |it| it.id));
        }
    }

    /// Fails the caller's execution if another has changed this `kind` of object.
    #[inline]
    pub(crate) fn require_fresh(&self, kind: &str, line: Line) {
        #[cold]
        fn refuse_unless_by(id: u64, kind: &str, line: Line) {
            if let Some(execution) = Execution::current().filter(|it| it.id != id) {
                execution.fail(Cause::Misuse(format!(
                    "the {kind} that is used at {line} outlives an execution, as a static does, and \
                     an earlier execution changed it. The search would miss every bug in its first \
                     use. Make it inside the scenario, or set it up before the search and only read \
                     it. To carry results out of a search, use `std::sync`. Under `doorbell instrument`, every execution starts from fresh statics"
                )));
            }
        }
        match self.changed_by.load(Relaxed) {
            0 => {}
            id => refuse_unless_by(id, kind, line),
        }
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
        request: Request,
        goal: Goal<'_>,
        peek: &dyn Fn() -> u64,
    ) -> Option<Found> {
        if let Some(execution) = Execution::current() {
            return execution.load(&self.state_in(&execution), request, goal, peek);
        }
        on_os(|timeline| {
            let mut state = timeline.is_some().then(|| lock(&self.on_threads));
            let value = Some(peek()).filter(|&value| goal.is_met_by(value))?;
            if let Some((timeline, state)) = timeline.zip(state.as_mut()) {
                let history = &mut state.get_or_insert_default().0;
                history.observe(value);
                history.load(history.newest(), timeline, request.order, request.is_flag);
            }
            Some(Found { value, is_stale: false })
        })
    }

    /// Stores to an atomic, or if it has a way of `failure` reads and modifies it. `change` does
    /// that to the real one, and returns its old value and any new one.
    #[inline]
    pub(crate) fn change(
        &self,
        (request, failure): (Request, Option<Failure<'_>>),
        peek: &dyn Fn() -> u64,
        change: impl FnOnce() -> (u64, Option<u64>),
    ) -> (Found, Option<u64>) {
        if let Some(execution) = Execution::current() {
            return execution.change(&self.state_in(&execution), (request, failure), peek, change);
        }
        let (value, new) = on_os(|timeline| {
            let Some(timeline) = timeline else { return change() };
            let mut state = lock(&self.on_threads);
            let (history, (old, new)) = (&mut state.get_or_insert_default().0, change());
            history.observe(old);
            history.modify(
                new,
                timeline,
                (request.order, request.is_flag),
                failure.map(|it| it.order),
            );
            (old, new)
        });
        (Found { value, is_stale: false }, new)
    }

    /// The caller has the atomic to itself, so every later load comes after all its stores.
    pub(crate) fn forget_older_stores(&mut self) {
        Execution::current().inspect(|it| self.state_in(it).forget_older_stores());
    }

    /// Orders the caller after all that was released into this object. Threads do not switch.
    #[inline]
    pub(crate) fn acquire(&self) {
        if is_ordering_kept() {
            self.note_acquire();
        }
    }

    #[cold]
    fn note_acquire(&self) {
        if let Some(execution) = Execution::current() {
            return execution.acquire(&self.state_in(&execution));
        }
        on_os(|timeline| {
            let known = &mut timeline?.known;
            lock(&self.on_threads).as_ref().map(|it| known.join(&it.1))
        });
    }

    /// Releases the caller's past into this object. Threads do not switch.
    #[inline]
    pub(crate) fn release(&self) {
        if is_ordering_kept() {
            self.note_release();
        }
    }

    #[cold]
    fn note_release(&self) {
        if let Some(execution) = Execution::current() {
            return execution.release(&self.state_in(&execution));
        }
        on_os(|timeline| {
            timeline.map(|it| lock(&self.on_threads).get_or_insert_default().1.join(&it.known))
        });
    }
}

/// Whether any thread of the process has a timeline.
#[inline]
fn is_ordering_kept() -> bool {
    os::is_any_tracked() || is_any_search_running()
}

/// Runs an operation of a thread that no checker runs, with its timeline if it has one.
#[inline]
fn on_os<T>(operation: impl FnOnce(Option<&mut TimelineState>) -> T) -> T {
    blame_caller(|| "used a lock, channel or atomic of `doorbell::sync`".to_owned());
    os::with_timeline(operation)
}

/// A fence, for the processor and for the model. `Relaxed` does nothing.
#[track_caller]
pub(crate) fn fence(order: Ordering) {
    if order != Relaxed {
        std::sync::atomic::fence(order);
    }
    match Execution::current() {
        Some(execution) => execution.fence(order, Line::caller()),
        None => _ = os::with_timeline(|timeline| timeline.map(|it| it.fence(order, None))),
    }
}
