//! Loads, stores and fences under a checker, and which values a load is tried with.

use std::sync::atomic::Ordering::{self, Relaxed, SeqCst};

use smallvec::SmallVec;

use super::{Access, Caller, Choice, Execution, Line, ObjectState};
use crate::order::{acquires, releases};

/// One operation on a word.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(crate) order: Ordering,
    /// Whether a program may be passing news by the word.
    pub(crate) is_flag: bool,
    pub(crate) caller: Caller,
}

/// What a load is looking for.
#[derive(Clone, Copy)]
pub(crate) enum Goal<'a> {
    /// Any value. The program may be repeating the load in a loop.
    Any,
    /// The same, of a word that goes from 0 to one other value and stays there.
    AnyOfLatch,
    /// The newest value, as a read-modify-write gets.
    Newest,
    Awaited(Awaited<'a>),
}

/// A value that passes a test. A look that finds none loads nothing.
#[derive(Clone, Copy)]
pub(crate) struct Awaited<'a> {
    pub(crate) test: &'a dyn Fn(u64) -> bool,
    /// Once a value has passed, all later ones do.
    pub(crate) is_for_good: bool,
    /// After a look in vain the caller does nothing but block until a value passes.
    pub(crate) is_patient: bool,
}

impl Goal<'_> {
    pub(crate) fn is_met_by(self, value: u64) -> bool {
        match self {
            Self::Any | Self::AnyOfLatch | Self::Newest => true,
            Self::Awaited(awaited) => (awaited.test)(value),
        }
    }
}

/// How a read-modify-write can fail, which makes it a load.
#[derive(Clone, Copy)]
pub(crate) struct Failure<'a> {
    pub(crate) order: Ordering,
    pub(crate) is_caused_by: &'a dyn Fn(u64) -> bool,
}

/// What an operation found in a word.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Found {
    pub(crate) value: u64,
    /// A newer value had been stored.
    pub(crate) is_stale: bool,
}

/// The index and value of each store that a load may return, oldest first.
type Readable = SmallVec<[(usize, u64); 8]>;

impl Execution {
    fn readable(&self, word: &ObjectState, order: Ordering, newest: u64) -> Readable {
        let mut history = word.history.borrow_mut();
        history.observe(newest);
        let oldest = history.oldest_readable(&self.thread().timeline, order, &self.fences.borrow());
        (oldest..=history.newest()).map(|index| (index, history.value(index))).collect()
    }

    /// The newest store, or else a stale one that `is_wanted`.
    fn pick(
        &self,
        word: &ObjectState,
        (order, newest): (Ordering, u64),
        is_wanted: &dyn Fn(u64) -> bool,
    ) -> (usize, Found) {
        let mut stores = self.readable(word, order, newest);
        if stores.len() > 1 || self.engine.knows_our_order() {
            self.learn_from_checker(true);
            stores = self.readable(word, order, newest);
        }
        // Running this load sooner gives it most older values too, and the search tries that. But it
        // cannot go before a store that it depends on, and going sooner must hide nothing from others.
        let (history, thread) = (word.history.borrow(), self.thread());
        let depended_on = history.newest_by(word.conflicts.borrow().last_write_in(&thread.past));
        let needs_choice =
            |index| index < depended_on || order == SeqCst && history.is_new_to_seq_cst(index);
        let (newest, may_be_stale) =
            (history.newest(), self.sees_all_order() && history.may_be_stale_for(&thread.timeline));
        stores.retain(|&mut (index, value)| {
            index == newest || may_be_stale && needs_choice(index) && is_wanted(value)
        });
        drop((history, thread));
        let (index, value) =
            stores[stores.len() - 1 - self.choose(Choice::StaleLoad, stores.len())];
        (index, Found { value, is_stale: index != newest })
    }

    fn read(&self, word: &ObjectState, index: usize, Request { order, is_flag, .. }: Request) {
        word.history.borrow_mut().load(index, &mut self.thread().timeline, order, is_flag);
        self.mark_for_checker();
    }

    /// Loads a word whose real value `peek` gives. `None` if no readable value meets the goal.
    pub(crate) fn load(
        &self,
        word: &ObjectState,
        request: Request,
        goal: Goal<'_>,
        peek: &dyn Fn() -> u64,
    ) -> Option<Found> {
        let (order, before) = (request.order, peek());
        let stores = self.readable(word, order, before);
        let (oldest, value) = stores[0];
        let (is_certain, has_paused) = match goal {
            Goal::AnyOfLatch if value != 0 => (true, false),
            Goal::Any | Goal::AnyOfLatch => (false, self.pace_look(&word.changes, request.caller)),
            Goal::Newest => (false, false),
            Goal::Awaited(Awaited { test, is_for_good, .. }) => {
                // A look that could not have succeeded has no effect, and no place in the schedule.
                if !stores.iter().any(|it| test(it.1))
                    && word.conflicts.borrow().race_of_wait(&self.thread().past, test).is_none()
                {
                    return None;
                }
                (is_for_good && test(value) && self.was_sure_to_pass(word, test), false)
            }
        };
        // Nor has one that could not have failed. The oldest value orders the least.
        if is_certain && !self.engine.knows_our_order() {
            self.count_operation();
            self.read(word, oldest, request);
            return Some(Found { value, is_stale: false });
        }

        self.switch(
            word,
            if acquires(order) { Ordering::Acquire } else { Relaxed },
            request.caller.line,
        );
        let is_wanted = |value| !matches!(goal, Goal::Newest) && goal.is_met_by(value);
        let (index, found) = self.pick(word, (order, peek()), &is_wanted);
        // The first `SeqCst` load of a store hides older ones from the others.
        let hides = order == SeqCst && word.history.borrow().is_new_to_seq_cst(index);
        let access = if hides { Access::Write } else { Access::Read };
        let is_news = |value| value != before;
        let (test, is_patient): (Option<&dyn Fn(u64) -> bool>, _) = match goal {
            Goal::Awaited(Awaited { test, is_patient, .. }) => {
                let stores = self.readable(word, order, peek());
                (Some(test), is_patient && !stores.iter().rev().skip(1).any(|it| test(it.1)))
            }
            _ => (has_paused.then_some(&is_news), has_paused && is_news(peek())),
        };
        // A thread that waits cannot go before the store that lets it go on.
        if let Some(test) = test {
            let race = word.conflicts.borrow().race_of_wait(&self.thread().past, test);
            race.into_iter().for_each(|point| self.engine.try_before(point));
        }
        if !is_patient || hides {
            self.reverse_races(word, access);
        }
        let found = Some(found).filter(|it| goal.is_met_by(it.value));
        found.inspect(|_| self.read(word, index, request));
        self.record_access(word, (access, order), peek());
        found
    }

    /// The kernel has found `value` in a futex for the caller, which can load nothing older now.
    pub(crate) fn see_newest(&self, word: &ObjectState, value: u64) {
        word.history.borrow_mut().observe(value);
        self.show_newest_to(self.me(), word);
    }

    /// The same for a thread that has called that before, and is now being woken.
    pub(crate) fn show_newest_to(&self, thread: usize, word: &ObjectState) {
        let mut history = word.history.borrow_mut();
        if !history.is_empty() {
            let newest = history.newest();
            history.load(newest, &mut self.threads.borrow_mut()[thread].timeline, Relaxed, false);
        }
    }

    /// Whether no schedule could have put the caller's look before a value that passes `test`.
    fn was_sure_to_pass(&self, word: &ObjectState, test: &dyn Fn(u64) -> bool) -> bool {
        word.conflicts.borrow().race_of_wait(&self.thread().past, &|it| !test(it)).is_none()
    }

    /// Stores to a word, or if it has a way of `failure` reads and modifies it. `change` does that
    /// to the real word, and returns its old value and any new one.
    pub(crate) fn change(
        &self,
        word: &ObjectState,
        (request, failure): (Request, Option<Failure<'_>>),
        peek: &dyn Fn() -> u64,
        change: impl FnOnce() -> (u64, Option<u64>),
    ) -> (Found, Option<u64>) {
        let Request { order, is_flag, caller } = request;
        let told = match failure {
            Some(_) => order,
            None if releases(order) => Ordering::Release,
            None => Relaxed,
        };
        self.switch(word, told, caller.line);
        self.reverse_races(word, Access::Write);
        if let Some(Failure { order, is_caused_by }) = failure
            && let (index, found) = self.pick(word, (order, peek()), is_caused_by)
            && found.is_stale
        {
            self.read(word, index, Request { order, ..request });
            self.record_access(word, (Access::Write, order), peek());
            return (found, None);
        }
        let (value, new) = change();
        let (mut history, failure) = (word.history.borrow_mut(), failure.map(|it| it.order));
        history.observe(value);
        history.modify(new, &mut self.thread().timeline, (order, is_flag), failure);
        drop(history);
        self.mark_for_checker();
        let order = failure.filter(|_| new.is_none()).unwrap_or(order);
        self.record_access(word, (Access::Write, order), value);
        if new.is_some_and(|new| new != value) {
            self.note_change();
            self.announce(word);
        }
        (Found { value, is_stale: false }, new)
    }

    fn record_access(&self, word: &ObjectState, (access, order): (Access, Ordering), found: u64) {
        // What a `SeqCst` access hides or sees depends on the `SeqCst` fences before it.
        if order == SeqCst {
            self.reverse_races(&self.total_order, Access::Read);
            self.record(&self.total_order, Access::Read, 0);
        }
        self.record(word, access, found);
    }

    pub(crate) fn fence(&self, order: Ordering, line: Line) {
        if order == SeqCst {
            self.switch_point(&self.total_order, Access::Write, line);
        }
        if order != Relaxed && !std::thread::panicking() {
            self.engine.fence(order);
        }
        self.learn_from_checker(true);
        self.thread().timeline.fence(order, Some(&mut self.fences.borrow_mut()));
        self.mark_for_checker();
    }
}
