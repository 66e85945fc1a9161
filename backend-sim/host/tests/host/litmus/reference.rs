//! C++20's axioms, by brute force. It shares nothing with the model that it checks: it tries every
//! order of stores and every source for each load, and keeps the graphs that are consistent.

use std::ops::{BitOr, Mul, Range};
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Release, SeqCst};

use super::program::{Action, Outcome, Outcomes, Program, on_failure};

const MAX_EVENTS: usize = 12;

/// One bit for each pair of events. `|` is union, and `*` is composition.
#[derive(Clone, Copy, Default, PartialEq)]
struct Relation([u16; MAX_EVENTS]);

impl Relation {
    fn has(self, from: usize, to: usize) -> bool {
        self.0[from] >> to & 1 == 1
    }

    fn transitive(self) -> Self {
        let longer = self | (self * self);
        if longer == self { self } else { longer.transitive() }
    }

    fn is_irreflexive(self) -> bool {
        (0..MAX_EVENTS).all(|event| !self.has(event, event))
    }

    fn is_acyclic(self) -> bool {
        self.transitive().is_irreflexive()
    }
}

impl BitOr for Relation {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(std::array::from_fn(|from| self.0[from] | other.0[from]))
    }
}

impl Mul for Relation {
    type Output = Self;

    fn mul(mut self, other: Self) -> Self {
        for row in &mut self.0 {
            let mut through = std::mem::take(row);
            while through != 0 {
                *row |= other.0[through.trailing_zeros() as usize];
                through &= through - 1;
            }
        }
        self
    }
}

/// Places count along a word's stores, from 0 for its first value.
#[derive(Clone, Copy)]
struct Event {
    thread: usize,
    word: usize,
    action: Action,
    order: Ordering,
    reads: Option<usize>,
    writes: Option<usize>,
}

/// The outcomes of one program.
pub(crate) struct Verdicts<'a> {
    program: &'a Program,
    /// By the standard.
    pub(crate) allowed: Outcomes,
    /// Those that the listed deviations leave: the events can run one at a time, with each load
    /// after its store, and with stores and `SeqCst` operations in their order.
    pub(crate) required: Outcomes,
}

impl<'a> Verdicts<'a> {
    pub(crate) fn of(program: &'a Program) -> Self {
        let mut events = Vec::new();
        for (thread, operations) in program.threads.iter().enumerate() {
            events.extend(operations.iter().map(|it| {
                let (word, action, order) = (it.word, it.action, it.order);
                Event { thread, word, action, order, reads: None, writes: None }
            }));
        }
        let mut verdicts = Self { program, allowed: Outcomes::new(), required: Outcomes::new() };
        verdicts.order_stores(&mut events, 0, &mut [vec![0], vec![0]]);
        verdicts
    }

    /// Tries each event as the next store to `word`, and also stopping there.
    fn order_stores(&mut self, events: &mut [Event], word: usize, values: &mut [Vec<u64>; 2]) {
        if word == values.len() {
            return self.pick_sources(events, 0, values);
        }
        let (place, mut is_whole) = (values[word].len(), true);
        for index in 0..events.len() {
            let event = events[index];
            let (reads, value) = match event.action {
                _ if event.word != word || event.writes.is_some() => continue,
                Action::Store(value) => (None, value),
                Action::Swap(value) => (Some(place - 1), value),
                Action::CompareAndSwap { expected, value }
                    if values[word][place - 1] == expected =>
                {
                    (Some(place - 1), value)
                }
                _ => continue,
            };
            is_whole &= matches!(event.action, Action::CompareAndSwap { .. });
            events[index] = Event { reads, writes: Some(place), ..event };
            values[word].push(value);
            self.order_stores(events, word, values);
            values[word].pop();
            events[index] = event;
        }
        if is_whole {
            self.order_stores(events, word + 1, values);
        }
    }

    /// Tries every store as the source of each load, and of each compare-and-swap that has failed.
    fn pick_sources(&mut self, events: &mut [Event], index: usize, values: &[Vec<u64>; 2]) {
        let Some(&event) = events.get(index) else { return self.judge(events, values) };
        let (order, refused) = match event.action {
            Action::Load => (event.order, None),
            Action::CompareAndSwap { expected, .. } if event.writes.is_none() => {
                (on_failure(event.order), Some(expected))
            }
            _ => return self.pick_sources(events, index + 1, values),
        };
        for (place, &value) in values[event.word].iter().enumerate() {
            if Some(value) != refused {
                events[index] = Event { reads: Some(place), order, ..event };
                self.pick_sources(events, index + 1, values);
            }
        }
        events[index] = event;
    }

    fn judge(&mut self, events: &[Event], values: &[Vec<u64>; 2]) {
        let by_index = |test: &dyn Fn(usize, usize) -> bool| {
            let mut relation = Relation::default();
            for from in 0..events.len() {
                (0..events.len())
                    .for_each(|to| relation.0[from] |= u16::from(test(from, to)) << to);
            }
            relation
        };
        let those = |test: fn(Event) -> bool| by_index(&|a, b| a == b && test(events[a]));
        let on_word = |test: fn(Event, Event) -> Option<bool>| {
            let is_same_word = |a: usize, b: usize| a != b && events[a].word == events[b].word;
            by_index(&|a, b| is_same_word(a, b) && test(events[a], events[b]) == Some(true))
        };
        let (same, fences) = (those(|_| true), those(|it| it.action == Action::Fence));
        let sequenced = by_index(&|a, b| a < b && events[a].thread == events[b].thread);
        let reads_from = on_word(|a, b| Some(a.writes? == b.reads?));
        let stores = on_word(|a, b| Some(a.writes? < b.writes?));
        let overwritten = on_word(|a, b| Some(a.reads? < b.writes?));
        let coherence = (reads_from | stores | overwritten).transitive();

        // [intro.races] and [atomics.fences]. A chain of reads passes only through updates, which
        // is just what a release sequence does.
        let release = those(|it| matches!(it.order, Release | AcqRel | SeqCst));
        let acquire = those(|it| matches!(it.order, Acquire | AcqRel | SeqCst));
        let (before, after) = (same | (fences * sequenced), same | (sequenced * fences));
        let synchronises = release * before * reads_from.transitive() * after * acquire;
        let happens = (sequenced | synchronises).transitive();
        if !(happens * (same | coherence)).is_irreflexive() {
            return;
        }

        // [atomics.order]: what the single total order must respect.
        let seq_cst = those(|it| it.order == SeqCst);
        let strongly =
            sequenced | (seq_cst * synchronises * seq_cst) | (sequenced * happens * sequenced);
        let fenced = (same | (fences * happens)) * coherence * (same | (happens * fences));
        let total = seq_cst * (strongly.transitive() | fenced) * seq_cst;
        if !total.is_acyclic() {
            return;
        }

        let is_ordered = |from, to| {
            let of = |thread| (0..events.len()).filter(move |&it| events[it].thread == thread);
            of(from).any(|a| of(to).any(|b| happens.has(a, b)))
        };
        let outcome = Outcome {
            loaded: events.iter().filter_map(|it| Some(values[it.word][it.reads?])).collect(),
            last: values.each_ref().map(|it| it[it.len() - 1]),
            ordered: self.program.pairs(is_ordered),
        };
        if (sequenced | reads_from | stores | total).is_acyclic() {
            self.required.insert(outcome.clone());
        }
        self.allowed.insert(outcome);
    }

    #[track_caller]
    pub(crate) fn assert_allowed(&self, seen: &Outcomes) {
        let forbidden = Vec::from_iter(seen.difference(&self.allowed));
        assert!(forbidden.is_empty(), "{} gave the forbidden {forbidden:?}", self.program.text);
    }

    #[track_caller]
    pub(crate) fn assert_complete(&self, seen: &Outcomes) {
        self.assert_allowed(seen);
        let missed = Vec::from_iter(self.required.difference(seen));
        assert!(missed.is_empty(), "{} never gave {missed:?}", self.program.text);
    }

    /// Runs ranges of seeds until they have shown every outcome.
    #[track_caller]
    pub(crate) fn assert_sampled(&self, run: impl Fn(Range<u64>) -> Outcomes) {
        let (mut seen, mut end) = (run(0..50), 50);
        while !self.required.is_subset(&seen) && end < 20_000 {
            seen.extend(run(end..2 * end));
            end *= 2;
        }
        self.assert_complete(&seen);
    }
}
