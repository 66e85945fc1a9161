//! An atomic in the simulator's own memory, such as a signal's value or a packet's header.

use std::sync::atomic::Ordering::{self, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::Host;
use crate::scenario::{Execution, Goal};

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
}

impl Host {
    /// `atomic` as a word that this host's threads share.
    #[inline]
    pub fn word<'a, A>(&'a self, atomic: &'a A) -> Word<'a, A> {
        Word { host: self, atomic, is_flag: true }
    }

    /// A word whose value only hands out numbers, so that nobody expects ordering of it.
    #[inline]
    pub fn counter<'a>(&'a self, atomic: &'a AtomicU64) -> Word<'a> {
        Word { host: self, atomic, is_flag: false }
    }
}

impl<A: Atomic> Word<'_, A> {
    /// The newest value, with no ordering and unknown to a checker. It is for the condition of a
    /// wait, for hints, and for describing a state; what a thread acts on, it must load.
    #[inline]
    pub fn peek(&self) -> u64 {
        self.atomic.get()
    }

    /// A load by the program. In a scenario it may be stale, and blocks if it keeps seeing the same.
    #[inline]
    pub fn load(&self, order: Ordering) -> u64 {
        self.load_for(order, Goal::Any(None)).unwrap_or_default()
    }

    /// The newest value, as a read-modify-write would find it.
    #[inline]
    pub fn load_newest(&self, order: Ordering) -> u64 {
        self.load_for(order, Goal::Newest).unwrap_or_default()
    }

    /// One look of a wait: loads a value that passes `test`, or else does nothing.
    #[inline]
    pub fn load_if(&self, order: Ordering, test: impl Fn(u64) -> bool) -> Option<u64> {
        self.load_for(order, Goal::Passing(&test))
    }

    /// As [`Word::load_if`], for a test that passes for good once it does. That spares the search
    /// every schedule that differs only in how far past it the word was.
    #[inline]
    pub fn load_once_reached(&self, order: Ordering, test: impl Fn(u64) -> bool) -> Option<u64> {
        self.load_for(order, Goal::Reaching(&test))
    }

    #[inline]
    fn load_for(&self, order: Ordering, goal: Goal<'_>) -> Option<u64> {
        if !self.host.is_tracking() {
            return Some(self.peek()).filter(|&value| goal.is_met_by(value));
        }
        let object = self.host.object_at(std::ptr::from_ref(self.atomic).addr());
        object.load((order, self.is_flag), goal, &|| self.peek()).map(|it| it.value)
    }

    /// If the caller may be using std's locks, which cannot be seen, takes it that they order every
    /// later load after the newest store.
    pub fn assume_handed_over(&self) {
        let Some(execution) = Execution::current().filter(|_| self.host.is_scenario()) else {
            return;
        };
        if execution.may_hide_ordering() {
            let object = self.host.object_at(std::ptr::from_ref(self.atomic).addr());
            object.state_in(&execution).forget_older_stores();
        }
    }

    /// Stores, and returns the old value for the record: the program has not loaded it.
    #[inline]
    pub fn store(&self, value: u64, order: Ordering) -> u64 {
        self.change(order, None, || (self.atomic.replace(value), Some(value))).0
    }

    /// Stores what `merge` makes of the old value, as a store to a part of the word does.
    #[inline]
    pub fn store_part(&self, order: Ordering, merge: impl Fn(u64) -> u64) -> u64 {
        self.change(order, None, || self.atomic.try_change(|old| Some(merge(old)))).0
    }

    /// A read-modify-write, which is only a load if `change` gives `None`. It returns the old
    /// value and any new one.
    #[inline]
    pub fn update(
        &self,
        order: Ordering,
        change: impl Fn(u64) -> Option<u64>,
    ) -> (u64, Option<u64>) {
        self.change(order, Some(order), || self.atomic.try_change(change))
    }

    #[inline]
    fn change(
        &self,
        order: Ordering,
        failure: Option<Ordering>,
        change: impl FnOnce() -> (u64, Option<u64>),
    ) -> (u64, Option<u64>) {
        if !self.host.is_tracking() {
            return change();
        }
        let object = self.host.object_at(std::ptr::from_ref(self.atomic).addr());
        object.change((order, self.is_flag), failure, change)
    }
}
