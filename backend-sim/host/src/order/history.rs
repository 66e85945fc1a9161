//! The stores to one word, and the rules for reading and adding to them.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{self, SeqCst};

use smallvec::SmallVec;

use super::clock::{Clock, Tick, next_number};
use super::timeline::{Knowledge, TimelineState};
use super::{acquires, releases};

/// How many stores of a word are kept for stale loads.
pub(crate) const STORES_KEPT: usize = 8;

/// How many of a thread's loads may be stale before a word's next store. A loop must get on.
pub(crate) const STALE_LOADS: usize = 2;

#[derive(Debug)]
struct Store {
    value: u64,
    /// `None` for a value that every thread knows of: the first, or one that was stored unseen.
    made: Option<Tick>,
    /// Each timeline's first load of it. Whoever comes after one may read nothing older.
    loads: SmallVec<[Tick; 2]>,
    /// The timeline of each stale load, while this was the newest store.
    missed_by: SmallVec<[u64; 2]>,
    /// When a `SeqCst` access first stored or loaded it.
    seq_cst_at: Option<u64>,
    /// What an acquire of it learns: the releases that head its sequences.
    released: Knowledge,
    /// What an acquire would learn if every ordering had been strong enough.
    flagged: Clock,
}

impl Store {
    fn is_known_to(&self, clock: &Clock) -> bool {
        self.made.is_none_or(|tick| clock.knows(tick))
            || self.loads.iter().any(|&tick| clock.knows(tick))
    }
}

/// The `SeqCst` fences so far, in their total order.
#[derive(Debug, Default)]
pub(crate) struct Fences {
    /// When each ran, and all that happens before it or an earlier one.
    passed: Vec<(u64, Clock)>,
}

impl TimelineState {
    /// A fence. Where loads are never stale, the `SeqCst` ones need not be kept in `fences`.
    pub(crate) fn fence(&mut self, order: Ordering, fences: Option<&mut Fences>) {
        if acquires(order) {
            self.known.join(&self.unacquired);
        }
        if let Some(Fences { passed }) = fences.filter(|_| order == SeqCst) {
            let mut clock = passed.last().map(|it| it.1.clone()).unwrap_or_default();
            clock.join(&self.known.clock);
            passed.push((next_number(), clock));
            self.known.fences = passed.len();
        }
        if releases(order) {
            self.fenced = Some(self.known.clone());
        }
    }
}

/// The latest stores to a word, oldest first. It is empty only before [`History::observe`].
#[derive(Debug, Default)]
pub(crate) struct History(VecDeque<Store>);

impl History {
    /// Takes in the word's real value. If that is news, a kernel or `get_mut` stored it unseen.
    pub(crate) fn observe(&mut self, value: u64) {
        if self.0.back().is_none_or(|newest| newest.value != value) {
            let (released, flagged) =
                self.0.pop_back().map(|it| (it.released, it.flagged)).unwrap_or_default();
            self.0.clear();
            let (made, loads, missed_by, seq_cst_at) = Default::default();
            self.0.push_back(Store {
                value,
                made,
                loads,
                missed_by,
                seq_cst_at,
                released,
                flagged,
            });
        }
    }

    /// Leaves only the newest store to be read.
    pub(crate) fn forget_older(&mut self) {
        self.0.drain(..self.0.len().saturating_sub(1));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn newest(&self) -> usize {
        self.0.len() - 1
    }

    pub(crate) fn value(&self, index: usize) -> u64 {
        self.0[index].value
    }

    /// The newest store that had been made at `time`.
    pub(crate) fn newest_by(&self, time: u64) -> usize {
        self.0.iter().rposition(|store| store.made.is_none_or(|it| it.time <= time)).unwrap_or(0)
    }

    /// Whether a `SeqCst` load of this store would be the first to hide an older one.
    pub(crate) fn is_new_to_seq_cst(&self, index: usize) -> bool {
        index > 0 && self.0.range(index..).all(|store| store.seq_cst_at.is_none())
    }

    /// The oldest store that a load by `reader` may return.
    pub(crate) fn oldest_readable(
        &self,
        reader: &TimelineState,
        order: Ordering,
        fences: &Fences,
    ) -> usize {
        let past = if order == SeqCst { fences.passed.len() } else { reader.known.fences };
        let fence = past.checked_sub(1).map(|index| &fences.passed[index]);
        let hides_older = |store: &Store| {
            store.is_known_to(&reader.known.clock)
                || order == SeqCst && store.seq_cst_at.is_some()
                || fence.is_some_and(|(time, before)| {
                    store.is_known_to(before) || store.seq_cst_at.is_some_and(|at| at < *time)
                })
        };
        self.0.iter().rposition(hides_older).unwrap_or(0)
    }

    pub(crate) fn may_be_stale_for(&self, reader: &TimelineState) -> bool {
        self.0[self.newest()].missed_by.iter().filter(|&&it| it == reader.id).count() < STALE_LOADS
    }

    /// Loads the store at `index`. A word that `is_flag` may be how a program passes news.
    pub(crate) fn load(
        &mut self,
        index: usize,
        reader: &mut TimelineState,
        order: Ordering,
        is_flag: bool,
    ) {
        let newest = self.newest();
        self.0[newest].missed_by.extend((index != newest).then_some(reader.id));
        let (store, tick) = (&mut self.0[index], reader.tick());
        if store.loads.iter().all(|load| load.timeline != tick.timeline) {
            store.loads.push(tick);
        }
        if order == SeqCst {
            store.seq_cst_at.get_or_insert(tick.time);
        }
        if acquires(order) { &mut reader.known } else { &mut reader.unacquired }
            .join(&store.released);
        if is_flag {
            reader.known.flagged.join(&store.flagged);
        }
    }

    /// Stores `new`. With a `failure` ordering it is a read-modify-write, which fails on `None`.
    pub(crate) fn modify(
        &mut self,
        new: Option<u64>,
        writer: &mut TimelineState,
        (order, is_flag): (Ordering, bool),
        failure: Option<Ordering>,
    ) {
        if let Some(failure) = failure {
            self.load(self.newest(), writer, if new.is_some() { order } else { failure }, is_flag);
        }
        if let Some(new) = new {
            self.store(new, writer, order, failure.is_some());
        }
    }

    /// Adds a store, which continues the release sequences before it only if it `is_update`.
    fn store(&mut self, value: u64, writer: &mut TimelineState, order: Ordering, is_update: bool) {
        let tick = writer.tick();
        let before = self.0.back().filter(|_| is_update);
        let mut released = before.map(|it| it.released.clone()).unwrap_or_default();
        if let Some(known) =
            if releases(order) { Some(&writer.known) } else { writer.fenced.as_ref() }
        {
            released.join(known);
        }
        let mut flagged = writer.known.clock.clone();
        flagged.join(&writer.known.flagged);
        if let Some(before) = self.0.back() {
            flagged.join(&before.flagged);
        }
        if self.0.len() == STORES_KEPT {
            self.0.pop_front();
        }
        let (made, seq_cst_at) = (Some(tick), (order == SeqCst).then_some(tick.time));
        let (loads, missed_by) = Default::default();
        self.0.push_back(Store { value, made, loads, missed_by, seq_cst_at, released, flagged });
    }
}
