//! An atomic in the simulator's own memory, such as a signal's value or a packet's header.

use std::sync::Arc;
use std::sync::atomic::Ordering::{self, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use super::{Host, Object};
use crate::scenario::{Awaited, Caller, Execution, Failure, Goal, Line, Request};

/// The widths of a [`Word`]. The real operations are all `SeqCst`, which waking relies on.
pub trait Atomic {
    fn get(&self) -> u64;
    fn replace(&self, value: u64) -> u64;
    fn try_change(&self, change: impl Fn(u64) -> Option<u64>) -> (u64, Option<u64>);
}

macro_rules! atomics {
    ($($atomic:ty),*) => {$(
        impl Atomic for $atomic {
            #[inline]
            fn get(&self) -> u64 {
                self.load(SeqCst).into()
            }

            #[inline]
            fn replace(&self, value: u64) -> u64 {
                self.swap(value as _, SeqCst).into()
            }

            #[inline]
            fn try_change(&self, change: impl Fn(u64) -> Option<u64>) -> (u64, Option<u64>) {
                let mut new = None;
                let (Ok(old) | Err(old)) = self.fetch_update(SeqCst, SeqCst, |old| {
                    new = change(old.into());
                    new.map(|new| new as _)
                });
                (old.into(), new)
            }
        }
    )*};
}

atomics!(AtomicU32, AtomicU64);

/// A word that threads share. Every operation but [`Word::peek`] follows the memory model, and in
/// a scenario other threads may run first.
///
/// No ordering panics: a load ignores the release half of its own, and a store the acquire half.
#[derive(Debug)]
pub struct Word<'a, A = AtomicU64> {
    host: &'a Host,
    atomic: &'a A,
    /// Whether a program may be passing news by it.
    is_flag: bool,
    /// See [`Word::awaited_for`].
    is_awaited: bool,
}

impl Host {
    /// `atomic` as a word that this host's threads share.
    #[inline]
    pub fn word<'a, A>(&'a self, atomic: &'a A) -> Word<'a, A> {
        Word { host: self, atomic, is_flag: true, is_awaited: false }
    }

    /// A word whose value only hands out numbers, so that nobody expects ordering of it.
    #[inline]
    pub fn counter<'a>(&'a self, atomic: &'a AtomicU64) -> Word<'a> {
        Word { host: self, atomic, is_flag: false, is_awaited: false }
    }
}

impl<A: Atomic> Word<'_, A> {
    /// The newest value, with no ordering and unknown to a checker. It is for the condition of a
    /// wait, for hints, and for describing a state; what a thread acts on, it must load.
    #[inline]
    pub fn peek(&self) -> u64 {
        self.atomic.get()
    }

    /// Promises that after a look in vain, the caller only blocks on this one word, for `span`. The
    /// search then need not try the look before the store that ends the wait.
    #[inline]
    #[must_use]
    pub fn awaited_for(self, span: Option<Duration>) -> Self {
        let may_give_up = span.is_some_and(|span| span.is_zero() || self.host.races_time_outs());
        Self { is_awaited: !may_give_up, ..self }
    }

    /// A load by the program. In a scenario it may be stale, and blocks if it keeps seeing the same.
    #[inline]
    #[track_caller]
    pub fn load(&self, order: Ordering) -> u64 {
        self.load_for(order, Goal::Any).unwrap_or_default()
    }

    /// The newest value, as a read-modify-write would find it.
    #[inline]
    #[track_caller]
    pub fn load_newest(&self, order: Ordering) -> u64 {
        self.load_for(order, Goal::Newest).unwrap_or_default()
    }

    /// One look of a wait: loads a value that passes `test`, or else does nothing.
    #[inline]
    #[track_caller]
    pub fn load_if(&self, order: Ordering, test: impl Fn(u64) -> bool) -> Option<u64> {
        self.load_for(order, self.awaited(&test, false))
    }

    /// As [`Word::load_if`], for a test that passes for good once it does. That spares the search
    /// every schedule that differs only in how far past it the word was.
    #[inline]
    #[track_caller]
    pub fn load_once_reached(&self, order: Ordering, test: impl Fn(u64) -> bool) -> Option<u64> {
        self.load_for(order, self.awaited(&test, true))
    }

    fn awaited<'a>(&self, test: &'a dyn Fn(u64) -> bool, is_for_good: bool) -> Goal<'a> {
        Goal::Awaited(Awaited { test, is_for_good, is_patient: self.is_awaited })
    }

    fn object(&self) -> Arc<Object> {
        self.host.object_at(std::ptr::from_ref(self.atomic).addr())
    }

    #[track_caller]
    fn request(&self, order: Ordering) -> Request {
        let caller = Caller { line: Line::caller(), subject: None };
        Request { order, is_flag: self.is_flag, caller }
    }

    #[inline]
    #[track_caller]
    fn load_for(&self, order: Ordering, goal: Goal<'_>) -> Option<u64> {
        if !self.host.is_tracking() {
            return Some(self.peek()).filter(|&value| goal.is_met_by(value));
        }
        self.object().load(self.request(order), goal, &|| self.peek()).map(|it| it.value)
    }

    /// If the caller may be using std's locks, which cannot be seen, takes it that they order every
    /// later load after the newest store.
    pub fn assume_handed_over(&self) {
        let Some(execution) = Execution::current().filter(|_| self.host.is_scenario()) else {
            return;
        };
        if execution.may_hide_ordering() {
            self.object().state_in(&execution).forget_older_stores();
        }
    }

    /// Stores, and returns the old value for the record: the program has not loaded it.
    #[inline]
    #[track_caller]
    pub fn store(&self, value: u64, order: Ordering) -> u64 {
        self.change(order, None, || (self.atomic.replace(value), Some(value))).0
    }

    /// Stores what `merge` makes of the old value, as a store to a part of the word does.
    #[inline]
    #[track_caller]
    pub fn store_part(&self, order: Ordering, merge: impl Fn(u64) -> u64) -> u64 {
        self.change(order, None, || self.atomic.try_change(|old| Some(merge(old)))).0
    }

    /// A read-modify-write, which is only a load if `change` gives `None`. It returns the old
    /// value and any new one. `change` may be tried on several values.
    #[inline]
    #[track_caller]
    pub fn update(
        &self,
        order: Ordering,
        change: impl Fn(u64) -> Option<u64>,
    ) -> (u64, Option<u64>) {
        let failure = Failure { order, is_caused_by: &|value| change(value).is_none() };
        self.change(order, Some(failure), || self.atomic.try_change(&change))
    }

    #[inline]
    #[track_caller]
    fn change(
        &self,
        order: Ordering,
        failure: Option<Failure<'_>>,
        change: impl FnOnce() -> (u64, Option<u64>),
    ) -> (u64, Option<u64>) {
        if !self.host.is_tracking() {
            return change();
        }
        let (object, request) = (self.object(), self.request(order));
        let (found, new) = object.change((request, failure), &|| self.peek(), change);
        // A spin lock polls by a read-modify-write that changes nothing.
        if failure.is_some() && new.is_none_or(|new| new == found.value) {
            Execution::current().inspect(|it| it.pace_poll(&object.state_in(it), request.caller));
        }
        (found.value, new)
    }
}
