//! Operations on shared objects under a checker: where threads switch, and what a load returns.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, Relaxed, SeqCst};

use smallvec::SmallVec;

use super::{Access, Cause, Choice, Execution, Subject, Wait};
use crate::lock;
use crate::order::{Clock, History, Knowledge, acquires, releases};

/// An object as the checker knows it, and what the operations on it so far depend on.
#[derive(Debug, Default)]
pub(crate) struct Conflicts {
    number: Option<usize>,
    writes: Clock,
    reads: Clock,
}

/// What an execution keeps for a word, a lock or any other shared object.
#[derive(Debug, Default)]
pub(crate) struct ObjectState {
    conflicts: RefCell<Conflicts>,
    history: RefCell<History>,
    /// How often its value has changed.
    changes: Rc<Cell<u64>>,
    /// For a lock: all that was released into it.
    released: RefCell<Knowledge>,
    pub(crate) subject: Cell<Option<Subject>>,
    /// For a lock: how many threads have it, and whether that is to write.
    pub(crate) holders: Cell<(usize, bool)>,
    /// The threads that wait for a notification, or to write.
    pub(crate) waiting: RefCell<Vec<usize>>,
    /// The thread of each operation that has failed or woken for no reason.
    spurious: RefCell<Vec<usize>>,
}

impl ObjectState {
    pub(crate) fn forget_older_stores(&self) {
        self.history.borrow_mut().forget_older();
    }
}

/// What a load is looking for.
#[derive(Clone, Copy)]
pub(crate) enum Goal<'a> {
    /// Any value. The program may be repeating the load in a loop, at this wait.
    Any(Option<Wait>),
    /// The same, of a word that goes from 0 to one other value and stays there.
    AnyOfLatch(Option<Wait>),
    /// The newest value, as a read-modify-write gets.
    Newest,
    /// A value that passes the test. The caller will block if there is none.
    Passing(&'a dyn Fn(u64) -> bool),
    /// The same, of a word that passes for good once it does.
    Reaching(&'a dyn Fn(u64) -> bool),
}

impl Goal<'_> {
    pub(crate) fn is_met_by(self, value: u64) -> bool {
        match self {
            Self::Any(_) | Self::AnyOfLatch(_) | Self::Newest => true,
            Self::Passing(test) | Self::Reaching(test) => test(value),
        }
    }
}

impl Execution {
    /// The state of the object with this key.
    pub(crate) fn object(&self, key: u64) -> Rc<ObjectState> {
        self.states.borrow_mut().entry(key).or_default().clone()
    }

    pub(crate) fn count_operation(&self) {
        self.clock.note_operation();
        self.record.progress.store(self.record.progress.load(Relaxed) + 1, Relaxed);
        let (count, most) = (self.operations.get() + 1, self.rules.max_operations);
        self.operations.set(count);
        if count > most {
            self.fail(Cause::Misuse(format!(
                "the execution has not ended after {most} operations. Either a thread polls for \
                 something that never comes, or its loop needs a `doorbell::thread::yield_now` so \
                 that others get a turn, or the scenario is too large for this search"
            )));
        }
    }

    /// Fails the execution if a thread outside it has done something wrong.
    pub(crate) fn check_outsiders(&self) {
        let complaint = lock(&self.record.outsider).clone();
        if let Some(complaint) = complaint {
            self.fail(Cause::Misuse(complaint));
        }
    }

    fn switch(&self, number: usize, access: Access, order: Ordering) {
        self.count_operation();
        if !std::thread::panicking() {
            // A lock may have been dropped while a panic unwound, when nobody could be woken.
            self.wake_ready();
            self.engine.switch_point(number, access, order);
            self.learn_from_checker(false);
        }
    }

    fn number(&self, conflicts: &mut Conflicts) -> usize {
        *conflicts.number.get_or_insert_with(|| self.objects.replace(self.objects.get() + 1))
    }

    fn depend_on(&self, conflicts: &mut Conflicts, access: Access) {
        let mut thread = self.thread();
        let tick = thread.timeline.tick();
        thread.depends_on.add(tick);
        thread.depends_on.join(&conflicts.writes);
        if access == Access::Read {
            conflicts.reads.join(&thread.depends_on);
        } else {
            thread.depends_on.join(&conflicts.reads);
            conflicts.writes.clone_from(&thread.depends_on);
        }
    }

    /// Lets other threads run before an operation on `object`.
    pub(crate) fn switch_point(&self, object: &ObjectState, access: Access, order: Ordering) {
        let number = self.number(&mut object.conflicts.borrow_mut());
        self.switch(number, access, order);
        self.depend_on(&mut object.conflicts.borrow_mut(), access);
    }

    /// Loads a word whose real value `peek` gives. `None` if no readable value meets the goal.
    pub(crate) fn load(
        &self,
        word: &ObjectState,
        (order, is_flag): (Ordering, bool),
        goal: Goal<'_>,
        peek: &dyn Fn() -> u64,
    ) -> Option<Loaded> {
        let readable = || {
            let mut history = word.history.borrow_mut();
            history.observe(peek());
            let oldest =
                history.oldest_readable(&self.thread().timeline, order, &self.fences.borrow().0);
            (oldest..=history.newest()).map(|index| history.value(index)).zip(oldest..).collect()
        };
        let mut stores: SmallVec<[(u64, usize); 8]> = readable();
        let finish = |index, is_stale| {
            let mut history = word.history.borrow_mut();
            let value = history.load(index, &mut self.thread().timeline, order, is_flag);
            self.mark_for_checker();
            Some(Loaded { value, is_stale })
        };
        match goal {
            Goal::AnyOfLatch(_) if stores[0].0 != 0 => {
                return self.load(word, (order, is_flag), Goal::Reaching(&|it| it != 0), peek);
            }
            Goal::Any(wait) | Goal::AnyOfLatch(wait) => self.pace_load(&word.changes, wait),
            // A look that cannot succeed has no effect, so its place in the schedule is no matter.
            Goal::Passing(test) | Goal::Reaching(test) if !stores.iter().any(|it| test(it.0)) => {
                return None;
            }
            // Nor has one that cannot fail. The oldest value orders the least.
            Goal::Reaching(test) if test(stores[0].0) && !self.engine.knows_our_order() => {
                self.count_operation();
                return finish(stores[0].1, false);
            }
            _ => {}
        }
        let number = self.number(&mut word.conflicts.borrow_mut());
        self.switch(number, Access::Read, for_load(order));
        if stores.len() > 1 || self.engine.knows_our_order() {
            self.learn_from_checker(true);
        }
        stores = readable();

        // Running this load sooner gives it most older values too, and the checker tries that. It
        // cannot go before a store that it depends on, so only those are worth reading past.
        let history = word.history.borrow();
        let mut thread = self.thread();
        let is_repeat = history.was_polled_by(thread.timeline.tick());
        let (newest, depended_on) = (history.newest(), history.newest_known_to(&thread.depends_on));
        drop((history, thread));
        stores.retain(|&mut (value, index)| match goal {
            _ if index == newest => true,
            _ if index >= depended_on || is_repeat => false,
            Goal::Any(_) | Goal::AnyOfLatch(_) => true,
            Goal::Newest => false,
            Goal::Passing(test) | Goal::Reaching(test) => test(value),
        });
        let (value, index) =
            stores[stores.len() - 1 - self.choose(Choice::WeakMemory, stores.len())];
        self.depend_on(&mut word.conflicts.borrow_mut(), Access::Read);
        if goal.is_met_by(value) { finish(index, index != newest) } else { None }
    }

    /// Stores to a word, or with a `failure` ordering reads and modifies it. `change` does that to
    /// the real word, and returns its old value and any new one.
    pub(crate) fn change(
        &self,
        word: &ObjectState,
        (order, is_flag): (Ordering, bool),
        failure: Option<Ordering>,
        change: impl FnOnce() -> (u64, Option<u64>),
    ) -> (u64, Option<u64>) {
        let told = if failure.is_some() { order } else { for_store(order) };
        self.switch_point(word, Access::Write, told);
        let (old, new) = change();
        let (mut history, mut thread) = (word.history.borrow_mut(), self.thread());
        history.observe(old);
        history.modify(new, &mut thread.timeline, (order, is_flag), failure);
        let tick = thread.timeline.tick();
        thread.depends_on.add(tick);
        word.conflicts.borrow_mut().writes.add(tick);
        drop((history, thread));
        self.mark_for_checker();
        if new.is_some_and(|new| new != old) {
            self.note_change();
            self.announce(word);
        } else if failure.is_some() {
            // A spin lock polls by a read-modify-write that changes nothing.
            self.pace_load(&word.changes, None);
        }
        (old, new)
    }

    /// Wakes whoever polls `object`, or can now go on.
    pub(crate) fn announce(&self, object: &ObjectState) {
        object.changes.set(object.changes.get() + 1);
        self.wake_ready();
    }

    /// The caller has looked at `object` in vain, and may be doing so in a loop.
    pub(crate) fn pace_poll(&self, object: &ObjectState, wait: Wait) {
        self.pace_load(&object.changes, Some(wait));
    }

    /// Whether an operation fails or wakes for no reason. That happens to a thread at `most` so
    /// many times for each object, so that its loop ends.
    pub(crate) fn is_spurious(&self, object: &ObjectState, most: usize) -> bool {
        let me = self.me();
        let count = object.spurious.borrow().iter().filter(|&&it| it == me).count();
        let is_spurious = count < most && self.choose(Choice::WeakMemory, 2) == 1;
        object.spurious.borrow_mut().extend(is_spurious.then_some(me));
        is_spurious
    }

    /// Whether every release into `lock` happens before the caller's present.
    pub(crate) fn is_after_releases(&self, lock: &ObjectState) -> bool {
        self.learn_from_checker(true);
        self.thread().timeline.known.includes(&lock.released.borrow())
    }

    pub(crate) fn fence(&self, order: Ordering) {
        if order == SeqCst {
            let number = self.number(&mut self.fences.borrow_mut().1);
            self.switch(number, Access::Exclusive, Relaxed);
            self.depend_on(&mut self.fences.borrow_mut().1, Access::Exclusive);
        }
        if order != Relaxed && !std::thread::panicking() {
            self.engine.fence(order);
        }
        self.learn_from_checker(true);
        self.thread().timeline.fence(order, Some(&mut self.fences.borrow_mut().0));
        self.mark_for_checker();
    }

    /// Orders the caller after all that was released into `lock`.
    pub(crate) fn acquire(&self, lock: &ObjectState) {
        self.order_through_checker(lock, Ordering::Acquire);
        let mut thread = self.thread();
        thread.timeline.known.join(&lock.released.borrow());
        thread.depends_on.join(&lock.conflicts.borrow().writes);
        drop(thread);
        self.mark_for_checker();
    }

    /// Releases the caller's past into `lock`.
    pub(crate) fn release(&self, lock: &ObjectState) {
        self.learn_from_checker(false);
        self.thread().timeline.tick();
        self.mark_for_checker();
        self.order_through_checker(lock, Ordering::Release);
        let thread = self.thread();
        lock.released.borrow_mut().join(&thread.timeline.known);
        lock.conflicts.borrow_mut().writes.join(&thread.depends_on);
    }

    fn order_through_checker(&self, lock: &ObjectState, order: Ordering) {
        if self.engine.knows_our_order() && !std::thread::panicking() {
            self.engine.order_through(self.number(&mut lock.conflicts.borrow_mut()), order);
        }
    }
}

/// What a load returned.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Loaded {
    pub(crate) value: u64,
    /// A newer value had been stored.
    pub(crate) is_stale: bool,
}

fn for_load(order: Ordering) -> Ordering {
    if acquires(order) { Ordering::Acquire } else { Relaxed }
}

fn for_store(order: Ordering) -> Ordering {
    if releases(order) { Ordering::Release } else { Relaxed }
}
