//! One schedule of an exhaustive search, and the others that its races call for.
//!
//! A *place* is where an execution could go more than one way: before an operation, after a thread
//! has stopped, or at a choice. A schedule is the list of places where it leaves the usual way,
//! which is to go on with the same thread, or else the first that can run.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::baton::Picker;
use crate::scenario::{Choice, Pause, Point};

/// A step off the usual way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Deviation {
    /// Places count from 0, in the order in which they are reached.
    pub(super) place: u32,
    /// A thread, or the outcome of a choice.
    option: u32,
    /// A hash of all the places up to here, which tells whether the scenario repeats itself.
    history: u64,
}

impl Deviation {
    /// For a process of its own.
    pub(super) fn to_numbers(self) -> [u64; 3] {
        [self.place.into(), self.option.into(), self.history]
    }

    pub(super) fn from_numbers(numbers: &[u64]) -> Vec<Self> {
        let read = |&[place, option, history]: &[u64; 3]| Self {
            place: place as u32,
            option: option as u32,
            history,
        };
        numbers.as_chunks().0.iter().map(read).collect()
    }
}

/// What an execution has shown of the tree of schedules.
#[derive(Debug, Default)]
pub(super) struct Branches {
    /// Each is to be tried after the deviations that come before its place.
    pub(super) wanted: Vec<Deviation>,
    /// A larger budget would have given more.
    pub(super) is_cut: bool,
    /// The scenario did not reach the places that it had reached before.
    pub(super) has_strayed: bool,
}

struct Place {
    /// The threads that could run, as a part of [`Path::runnable`].
    runnable: Range<usize>,
    usual: usize,
    history: u64,
}

/// Follows a list of deviations.
#[derive(Default)]
pub(super) struct Path {
    /// Those that are yet to come, last first.
    ahead: Vec<Deviation>,
    places: Vec<Place>,
    runnable: Vec<usize>,
    /// Where the running thread's turn began.
    turn: Option<u32>,
    /// Until it has, to preempt it is no different from never having switched to it.
    has_had_effect: bool,
    /// How many more preemptions and unusual choices there may be.
    budget: usize,
    /// How many more stale loads. They count apart, since one often shows only after preemptions.
    stale_budget: usize,
    is_bounded: bool,
    has_paused: bool,
    branches: Branches,
    known: FxHashSet<Deviation>,
}

impl Path {
    /// A `budget` of `usize::MAX` is no bound.
    pub(super) fn new(deviations: &[Deviation], budget: usize) -> Self {
        let ahead = deviations.iter().rev().copied().collect();
        let is_bounded = budget < usize::MAX;
        Self { ahead, budget, stale_budget: budget, is_bounded, ..Self::default() }
    }

    pub(super) fn finish(&mut self) -> Branches {
        self.branches.has_strayed |= !self.ahead.is_empty();
        std::mem::take(&mut self.branches)
    }

    /// Adds a place, and returns its number and the way to go. `shape` is anything else about it.
    fn reach(&mut self, runnable: &[usize], usual: usize, shape: usize) -> (u32, usize) {
        let before = self.places.last().map_or(0, |it| it.history);
        let mix = |hash: u64, &it: &usize| {
            (hash.rotate_left(5) ^ (it as u64 + 1)).wrapping_mul(0x517c_c1b7_2722_0a95)
        };
        let history = runnable.iter().chain([&usual, &shape]).fold(before, mix);
        let (place, start) = (self.places.len() as u32, self.runnable.len());
        self.runnable.extend(runnable);
        self.places.push(Place { runnable: start..self.runnable.len(), usual, history });
        match self.ahead.pop_if(|it| it.place == place) {
            Some(deviation) if deviation.history == history => (place, deviation.option as usize),
            strayed => {
                self.branches.has_strayed |= strayed.is_some();
                (place, usual)
            }
        }
    }

    fn want(&mut self, place: u32, option: usize) {
        let Place { usual, history, .. } = self.places[place as usize];
        let deviation = Deviation { place, option: option as u32, history };
        // Up to its last deviation, an execution only repeats an earlier one.
        if option != usual && self.ahead.is_empty() && self.known.insert(deviation) {
            self.branches.wanted.push(deviation);
        }
    }

    fn begin_turn(&mut self, place: u32) {
        (self.turn, self.has_had_effect) = (Some(place), false);
    }
}

impl Picker for Path {
    fn at_operation(&mut self, me: usize, _object: usize, runnable: &[usize]) -> (usize, Point) {
        let point = Point { turn: self.turn, ..Point::default() };
        if !self.has_had_effect || self.budget == 0 {
            return (me, Point { is_past_bound: self.has_had_effect, ..point });
        }
        let (place, next) = self.reach(runnable, me, 0);
        if next != me {
            self.budget -= 1;
            self.begin_turn(place);
        }
        (next, Point { operation: Some(place), ..point })
    }

    fn after_stop(&mut self, runnable: &[usize]) -> usize {
        let (place, next) = self.reach(runnable, runnable[0], 1);
        self.begin_turn(place);
        next
    }

    fn after_preemption(&mut self) -> Point {
        Point { turn: self.turn, ..Point::default() }
    }

    fn note_effect(&mut self) {
        self.has_had_effect = true;
    }

    fn try_before(&mut self, Point { operation, turn, is_past_bound }: Point, thread: usize) {
        self.branches.is_cut |= is_past_bound;
        // To run before the whole turn takes no preemption, which may leave one for later.
        let turn = turn.filter(|_| self.is_bounded || operation.is_none());
        for place in turn.into_iter().chain(operation) {
            let runnable = self.places[place as usize].runnable.clone();
            if self.runnable[runnable.clone()].contains(&thread) {
                self.want(place, thread);
            } else {
                // Any of the others may be what lets it run.
                runnable.for_each(|index| self.want(place, self.runnable[index]));
            }
        }
    }

    fn choose(&mut self, kind: Choice, count: usize) -> usize {
        let is_stale = kind == Choice::StaleLoad;
        if if is_stale { self.stale_budget } else { self.budget } == 0 {
            self.branches.is_cut = true;
            return 0;
        }
        let (place, chosen) = self.reach(&[], 0, count);
        (1..count).for_each(|option| self.want(place, option));
        *if is_stale { &mut self.stale_budget } else { &mut self.budget } -=
            usize::from(chosen > 0);
        chosen
    }

    // A pause is outside the budget, or a race at the bound could never be confirmed.
    fn offer_pause(&mut self) -> Pause {
        if self.has_paused {
            return Pause::Never;
        }
        let (place, chosen) = self.reach(&[], 0, 0);
        self.has_paused = chosen == 1;
        if self.has_paused { Pause::Now } else { Pause::Possible(place) }
    }

    fn try_pause(&mut self, place: u32) {
        if !self.has_paused {
            self.want(place, 1);
        }
    }
}
