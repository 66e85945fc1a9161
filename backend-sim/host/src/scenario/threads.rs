//! A scenario's threads: starting, ending and joining them.

use std::any::Any;
use std::cell::RefMut;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::blocking::Blocked;
use super::conflicts::Past;
use super::marks::Marks;
use super::polls::Polls;
use super::process::Pace;
use super::steps::Calls;
use super::{Cause, Execution, LiveThread, Point, Subject, Task, ThreadNumber, Wait};
use crate::order::{Knowledge, Moment, Owner, TimelineState};
use crate::panic_text;

/// Who a new thread is for.
#[derive(Clone, Debug)]
pub(crate) enum Role {
    /// The program's, with its name if it has one.
    Program(Owner, Option<String>),
    Simulator,
    /// The simulator's, which can do without it.
    Optional,
}

pub(super) struct Thread {
    pub(super) number: Option<ThreadNumber>,
    name: Option<String>,
    pub(super) timeline: TimelineState,
    /// What it depends on through any conflict, ordering or not. No other schedule with the same
    /// values lets it run before these.
    pub(super) past: Past,
    /// Where its latest operation ran.
    pub(super) point: Point,
    pub(super) blocked: Option<Blocked>,
    pub(super) polls: Polls,
    /// How many of its waits in a row have timed out.
    pub(super) time_outs: u32,
    pub(super) has_ended: bool,
    /// What `doorbell::thread::current` returns.
    handle: Option<Box<dyn Any>>,
    pub(super) marks: Marks,
    pub(super) calls: Calls,
    pub(super) pace: Pace,
    /// A hold has lasted out a sleep of its.
    pub(super) was_waited_for: bool,
    /// It has been cancelled, and no wait of its has ended for that yet.
    is_cancelled: bool,
}

impl Thread {
    pub(super) fn new(number: Option<ThreadNumber>, timeline: TimelineState) -> Self {
        let (name, past, point, blocked, polls) = Default::default();
        let (time_outs, has_ended, handle, marks, calls, pace, is_cancelled) = Default::default();
        Self {
            number,
            name,
            timeline,
            past,
            point,
            blocked,
            polls,
            time_outs,
            has_ended,
            handle,
            marks,
            calls,
            pace,
            was_waited_for: false,
            is_cancelled,
        }
    }

    /// A slot for a thread that the checker has numbered and that is not running yet.
    fn vacant() -> Self {
        Self { has_ended: true, ..Self::new(None, TimelineState::first()) }
    }

    pub(super) fn if_live(&self) -> Option<LiveThread> {
        (!self.has_ended).then(|| LiveThread {
            number: self.number,
            name: self.name.clone(),
            is_blocked: self.blocked.is_some(),
            wait: self.blocked.as_ref().and_then(|blocked| blocked.wait),
        })
    }
}

impl Execution {
    /// The caller's index. A thread that the scenario started through the checker is added here.
    pub(crate) fn me(&self) -> usize {
        if std::thread::panicking() {
            return self.latest.get();
        }
        let me = self.engine.current();
        if self.threads.borrow().get(me).is_none_or(|it| it.has_ended && it.number.is_none()) {
            // It learns what came before its start from the checker, as it does any such ordering.
            let known = self.threads.borrow()[0].timeline.known.nothing_but_family();
            self.add_thread(me, &Role::Program(Owner::AnyThread, None), known);
        }
        self.latest.set(me);
        me
    }

    pub(crate) fn may_hide_ordering(&self) -> bool {
        self.thread().timeline.may_hide_ordering()
    }

    pub(super) fn thread(&self) -> RefMut<'_, Thread> {
        let me = self.me();
        RefMut::map(self.threads.borrow_mut(), |threads| &mut threads[me])
    }

    pub(crate) fn thread_number(&self) -> Option<ThreadNumber> {
        self.thread().number
    }

    pub(crate) fn number_of(&self, thread: usize) -> Option<ThreadNumber> {
        self.threads.borrow()[thread].number
    }

    pub(crate) fn subject_of(&self, thread: usize) -> Option<Subject> {
        self.number_of(thread).map(|it| Subject { kind: "thread", number: it.0 })
    }

    pub(crate) fn is_cancelled(&self, thread: usize) -> bool {
        self.threads.borrow()[thread].is_cancelled
    }

    pub(crate) fn set_cancelled(&self, thread: usize, is_cancelled: bool) {
        self.threads.borrow_mut()[thread].is_cancelled = is_cancelled;
    }

    /// The handle of `thread`, which `make` supplies the first time.
    pub(crate) fn handle<T: Any + Clone>(&self, thread: usize, make: impl FnOnce() -> T) -> T {
        let mut threads = self.threads.borrow_mut();
        let handle = threads[thread].handle.get_or_insert_with(|| Box::new(make()));
        handle.downcast_ref::<T>().expect("handles have one type").clone()
    }

    fn add_thread(&self, index: usize, role: &Role, known: Knowledge) {
        let mut threads = self.threads.borrow_mut();
        let next = ThreadNumber(threads.iter().filter(|it| it.number.is_some()).count() as u32);
        let (number, owner, name) = match role {
            Role::Program(owner, name) => (Some(next), *owner, name.clone()),
            Role::Simulator | Role::Optional => (None, Owner::Device, None),
        };
        let count = threads.len().max(index + 1);
        threads.resize_with(count, Thread::vacant);
        threads[index] = Thread { name, ..Thread::new(number, TimelineState::new(owner, known)) };
    }

    /// Starts a thread and returns its index, or `None` if an optional one finds no room.
    pub(crate) fn spawn(&self, role: &Role, task: Task) -> Option<usize> {
        self.add_child(role, || self.engine.spawn(task, matches!(role, Role::Optional)))
    }

    /// See [`Engine::adopt`](super::Engine::adopt).
    pub(crate) fn adopt(&self, role: &Role) -> (usize, Task) {
        let (index, entrance) = self.engine.adopt().expect("instrumented code has its own threads");
        self.add_child(role, || Some(index));
        (index, entrance)
    }

    /// Undoes that, for a thread that could not be started.
    pub(crate) fn disown(&self, thread: usize) {
        self.threads.borrow_mut()[thread].has_ended = true;
        self.engine.disown(thread);
    }

    fn add_child(&self, role: &Role, start: impl FnOnce() -> Option<usize>) -> Option<usize> {
        if std::thread::panicking() {
            self.fail_by_panic(String::new());
        }
        self.learn_from_checker(true);
        if matches!(role, Role::Program(..)) {
            self.share_memory();
        }
        let mut parent = self.thread();
        if matches!(role, Role::Program(Owner::CheckedThread, _)) {
            parent.timeline.become_checked();
        }
        let (known, past) = (parent.timeline.known.clone(), parent.past.clone());
        drop(parent);
        let Some(index) = start() else {
            let advice = if self.has_own_threads() {
                "the scenario starts more threads than the operating system will"
            } else {
                "a scenario that uses loom's own types runs on loom's threads, and there are four, \
                 its own included, counting those that have ended. With `doorbell::sync` in their \
                 place there is no such limit"
            };
            return match role {
                Role::Optional => None,
                _ => self.fail(Cause::Misuse(advice.to_owned())),
            };
        };
        self.engine.note_effect();
        self.add_thread(index, role, known);
        self.threads.borrow_mut()[index].past = past;
        Some(index)
    }

    /// Runs the whole life of the caller, which is a coroutine.
    pub(crate) fn run_thread(task: impl FnOnce()) {
        let execution = Self::current().expect("its thread is in the scenario");
        execution.run_task(task);
        execution.end_thread();
    }

    pub(crate) fn run_task(&self, task: impl FnOnce()) {
        self.engine.begin_thread();
        self.me();
        if let Err(panic) = catch_unwind(AssertUnwindSafe(task)) {
            self.fail_by_panic(panic_text(&*panic));
        }
    }

    /// The caller's last act.
    pub(crate) fn end_thread(&self) {
        self.learn_from_checker(true);
        self.thread().has_ended = true;
        self.go_on_without_caller();
    }

    pub(crate) fn has_ended(&self, thread: usize) -> bool {
        self.threads.borrow()[thread].has_ended
    }

    /// Blocks until `thread` has ended, and comes after all that it did.
    pub(crate) fn join(&self, thread: usize, wait: Option<Wait>) {
        self.block(wait, None, &|| self.has_ended(thread));
        let (me, mut threads) = (self.me(), self.threads.borrow_mut());
        if let Ok([ours, theirs]) = threads.get_disjoint_mut([me, thread]) {
            ours.timeline.known.join(&theirs.timeline.known);
            ours.past.join(&theirs.past);
        }
        drop(threads);
        self.mark_for_checker();
    }

    /// Tells the search that `thread` could not have gone on before the caller's present.
    pub(crate) fn let_go_on(&self, thread: usize) {
        let past = self.thread().past.clone();
        self.threads.borrow_mut()[thread].past.join(&past);
    }

    pub(crate) fn moment(&self) -> Moment {
        self.learn_from_checker(true);
        let moment = self.thread().timeline.moment();
        self.mark_for_checker();
        moment
    }

    /// Lets the caller act for a queue or copy, or for itself again.
    pub(crate) fn swap_timeline(&self, timeline: &mut TimelineState) {
        std::mem::swap(&mut self.thread().timeline, timeline);
    }
}
