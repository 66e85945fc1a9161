//! Operations on shared objects under a checker: where threads switch, and what locks order.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, Relaxed};

use super::conflicts::{Conflicts, Past};
use super::polls::Changes;
use super::{Access, Caller, Choice, Execution, Line, Point, Subject};
use crate::order::{History, Knowledge};

/// What an execution keeps for a word, a lock or any other shared object.
#[derive(Debug, Default)]
pub(crate) struct ObjectState {
    /// Objects count from 1, in order of first use.
    number: usize,
    pub(super) conflicts: RefCell<Conflicts>,
    pub(super) history: RefCell<History>,
    pub(super) changes: Changes,
    /// For a lock: all that was released into it, and what those releases depend on.
    released: RefCell<(Knowledge, Past)>,
    pub(crate) subject: Cell<Option<Subject>>,
    /// For a lock: how many threads have it, and whether that is to write.
    pub(crate) holders: Cell<(usize, bool)>,
    /// The threads that wait for a notification, or to write.
    pub(crate) waiting: RefCell<Vec<usize>>,
    /// For a lock: each thread's last attempt that found it held, since the last unlock.
    refused: RefCell<Vec<(usize, Point)>>,
    /// The thread of each operation that has failed or woken for no reason.
    spurious: RefCell<Vec<usize>>,
}

impl ObjectState {
    /// How often it has been announced.
    pub(crate) fn changes(&self) -> u64 {
        self.changes.get()
    }

    pub(crate) fn forget_older_stores(&self) {
        self.history.borrow_mut().forget_older();
    }
}

impl Execution {
    /// The state of the object with this key.
    pub(crate) fn object(&self, key: u64) -> Rc<ObjectState> {
        self.states.borrow_mut().entry(key).or_insert_with(|| self.new_object()).clone()
    }

    pub(super) fn new_object(&self) -> Rc<ObjectState> {
        self.objects.set(self.objects.get() + 1);
        Rc::new(ObjectState { number: self.objects.get(), ..ObjectState::default() })
    }

    /// Lets other threads run before an operation on `object`, which the caller must then record.
    pub(super) fn switch(&self, object: &ObjectState, order: Ordering, line: Line) {
        if self.thread().polls.is_spinning_at(line) {
            return;
        }
        self.thread().polls.end_spin();
        self.count_operation();
        if !std::thread::panicking() {
            // A lock may have been dropped while a panic unwound, when nobody could be woken.
            self.wake_ready();
            if !self.continues_step() {
                self.keep_pace();
                self.pace_locks();
                let point = self.engine.switch_point(object.number, order);
                self.thread().point = point;
            }
            self.learn_from_checker(false);
        }
    }

    /// Has the search also try the caller's operation before each one that it races with.
    pub(super) fn reverse_races(&self, object: &ObjectState, access: Access) {
        let races = object.conflicts.borrow().races(&self.thread().past, access);
        races.into_iter().for_each(|point| self.engine.try_before(point));
    }

    /// Records the operation that followed the caller's last switch. A word held `found` before it.
    pub(super) fn record(&self, object: &ObjectState, access: Access, found: u64) {
        let (me, mut thread) = (self.me(), self.thread());
        object.conflicts.borrow_mut().add((me, thread.point, &mut thread.past), access, found);
    }

    /// Lets other threads run before an operation on `object`.
    pub(crate) fn switch_point(&self, object: &ObjectState, access: Access, line: Line) {
        self.switch(object, Relaxed, line);
        self.reverse_races(object, access);
        self.record(object, access, 0);
    }

    /// Wakes whoever polls `object`, or can now go on.
    pub(crate) fn announce(&self, object: &ObjectState) {
        object.changes.set(object.changes.get() + 1);
        self.wake_others();
    }

    /// The caller has looked at `object` in vain, and may be doing so in a loop.
    pub(crate) fn pace_poll(&self, object: &ObjectState, caller: Caller) {
        self.pace_look(&object.changes, caller);
    }

    /// Whether an operation fails or wakes for no reason. That happens to a thread at `most` so
    /// many times for each object, so that its loop ends.
    pub(crate) fn is_spurious(&self, object: &ObjectState, most: usize) -> bool {
        let me = self.me();
        let count = object.spurious.borrow().iter().filter(|&&it| it == me).count();
        // A runtime's own waits are not the program's to put right, and those that are not instrumented may be one's.
        let is_programs = !self.is_process()
            || !self.is_in_whole_call()
                && (self.sees_all_order() || self.process.wakes_spuriously.get());
        let is_spurious = count < most && is_programs && self.choose(Choice::Spurious, 2) == 1;
        object.spurious.borrow_mut().extend(is_spurious.then_some(me));
        is_spurious
    }

    /// The caller has tried for `lock` while it was held.
    pub(crate) fn note_refusal(&self, lock: &ObjectState) {
        let (me, mut refused) = (self.me(), lock.refused.borrow_mut());
        refused.retain(|it| it.0 != me);
        refused.push((me, self.thread().point));
    }

    /// An unlock is no switch point, but it does race with attempts that came too soon.
    pub(crate) fn note_unlock(&self, lock: &ObjectState) {
        self.count_unlock();
        let (me, refused) = (self.me(), lock.refused.take());
        refused.into_iter().filter(|it| it.0 != me).for_each(|it| self.engine.try_before(it.1));
        self.announce(lock);
    }

    /// Whether every release into `lock` happens before the caller's present.
    pub(crate) fn is_after_releases(&self, lock: &ObjectState) -> bool {
        self.learn_from_checker(true);
        self.thread().timeline.known.includes(&lock.released.borrow().0)
    }

    /// Orders the caller after all that was released into `lock`.
    pub(crate) fn acquire(&self, lock: &ObjectState) {
        self.order_through_checker(lock, Ordering::Acquire);
        let (mut thread, (known, past)) = (self.thread(), &*lock.released.borrow());
        thread.timeline.known.join(known);
        thread.past.join(past);
        drop(thread);
        self.mark_for_checker();
    }

    /// Releases the caller's past into `lock`.
    pub(crate) fn release(&self, lock: &ObjectState) {
        self.learn_from_checker(false);
        self.thread().timeline.tick();
        self.mark_for_checker();
        self.order_through_checker(lock, Ordering::Release);
        let (thread, (known, past)) = (self.thread(), &mut *lock.released.borrow_mut());
        known.join(&thread.timeline.known);
        past.join(&thread.past);
    }

    fn order_through_checker(&self, lock: &ObjectState, order: Ordering) {
        if self.engine.knows_our_order() && !std::thread::panicking() {
            self.engine.order_through(lock.number, order);
        }
    }
}
