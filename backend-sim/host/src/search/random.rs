//! How a seed decides a schedule.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::baton::Picker;
use crate::scenario::{Choice, Pause, Point};

/// How many of a thread's uses of an object may be gates.
const GATED_USES: usize = 4;

/// How a seed picks the thread to run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Strategy {
    /// Each of the others, in turns.
    #[default]
    Mixed,
    /// Any thread, at every step, and in half of the seeds threads wait for each other at some
    /// steps. They stay close together, which suits races between neighbouring lines.
    Random,
    /// The thread of highest priority, whose priority now and then drops to the lowest. One thread
    /// can fall far behind, which suits bugs that need a ring to wrap or a pool to drain.
    Priority,
}

/// How one seed picks threads.
#[derive(Clone, Copy)]
pub(super) enum Style {
    Random,
    /// Any of the threads that have passed the fewest gates, which are some of the first uses of
    /// each object. Threads that run the same code then meet there, however long each took.
    Gates {
        salt: u64,
    },
    /// The running thread's priority drops once in about this many steps.
    Priority {
        drop_every: usize,
    },
    /// The same, but drops favour a thread's first uses of an object. A long loop then adds next to
    /// nothing to the chance of a drop, and does not hide the steps around it.
    FirstUses {
        drop_every: usize,
    },
}

/// The decisions of one execution.
pub(super) struct State {
    pub(super) random: ChaCha8Rng,
    pub(super) style: Style,
    /// How often each thread has used each object.
    uses: FxHashMap<(usize, usize), usize>,
    lowest_priority: u64,
    priorities: Vec<u64>,
    /// How many pauses have been offered, which one to take, and those that are wanted.
    offers: u32,
    pause: Option<u32>,
    pub(super) wanted_pauses: Vec<u32>,
    /// Only on shuttle's threads.
    #[cfg_attr(not(feature = "shuttle"), allow(dead_code))]
    pub(super) parked: Vec<usize>,
    /// Shuttle offers a switch inside a spawn, before the new thread is on record.
    #[cfg_attr(not(feature = "shuttle"), allow(dead_code))]
    pub(super) is_spawning: bool,
}

impl State {
    pub(super) fn new(seed: u64, strategy: Strategy, pause: Option<u32>) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let by_priority = match strategy {
            Strategy::Mixed => random.next_u32().is_multiple_of(2),
            chosen => chosen == Strategy::Priority,
        };
        // How long the execution is cannot be known, so seeds try every order of magnitude.
        let style = match (by_priority, random.next_u32().is_multiple_of(2)) {
            (false, false) => Style::Random,
            (false, true) => Style::Gates { salt: random.next_u64() },
            (true, false) => Style::Priority { drop_every: 8 << (random.next_u32() % 8) },
            (true, true) => Style::FirstUses { drop_every: 4 << (random.next_u32() % 4) },
        };
        let (uses, priorities, offers, wanted_pauses, parked, is_spawning) = Default::default();
        let lowest_priority = u32::MAX.into();
        Self {
            random,
            style,
            uses,
            lowest_priority,
            priorities,
            offers,
            pause,
            wanted_pauses,
            parked,
            is_spawning,
        }
    }

    fn below(&mut self, count: usize) -> usize {
        self.random.next_u32() as usize % count
    }

    fn priority(&mut self, thread: usize) -> &mut u64 {
        while self.priorities.len() <= thread {
            let is_gated = matches!(self.style, Style::Gates { .. });
            self.priorities.push(if is_gated {
                u64::MAX
            } else {
                self.random.next_u64() | 1 << 32
            });
        }
        &mut self.priorities[thread]
    }

    /// Gives `thread` the lowest priority, once in so many calls.
    pub(super) fn may_drop(&mut self, thread: usize, one_in: usize) {
        if self.below(one_in) == 0 {
            self.lowest_priority -= 1;
            *self.priority(thread) = self.lowest_priority;
        }
    }
}

impl Picker for State {
    fn at_operation(&mut self, me: usize, object: usize, runnable: &[usize]) -> (usize, Point) {
        let uses = *self.uses.entry((me, object)).and_modify(|it| *it += 1).or_insert(1);
        match self.style {
            Style::Random => {}
            Style::Gates { salt } => {
                let is_gate =
                    uses <= GATED_USES && salt >> ((object * GATED_USES + uses) % 64) & 1 == 1;
                *self.priority(me) -= u64::from(is_gate);
            }
            Style::Priority { drop_every } => self.may_drop(me, drop_every),
            Style::FirstUses { drop_every } => self.may_drop(me, drop_every * uses * uses),
        }
        (self.after_stop(runnable), Point::default())
    }

    fn after_stop(&mut self, runnable: &[usize]) -> usize {
        let mut best = SmallVec::<[usize; 8]>::from_slice(runnable);
        if !matches!(self.style, Style::Random) {
            let highest = runnable.iter().map(|&it| *self.priority(it)).max();
            best.retain(|it| Some(self.priorities[*it]) == highest);
        }
        best[self.below(best.len())]
    }

    fn choose(&mut self, kind: Choice, count: usize) -> usize {
        // An execution that gives up at its first wait or allocation would show little.
        let one_in = match kind {
            Choice::StaleLoad | Choice::Spurious | Choice::Device => return self.below(count),
            Choice::TimeOut => 8,
            Choice::Fault => 32,
        };
        if self.below(one_in) == 0 { 1 + self.below(count - 1) } else { 0 }
    }

    fn offer_pause(&mut self) -> Pause {
        self.offers += 1;
        match self.pause {
            Some(place) if place == self.offers => Pause::Now,
            Some(_) => Pause::Never,
            None => Pause::Possible(self.offers),
        }
    }

    fn try_pause(&mut self, place: u32) {
        if !self.wanted_pauses.contains(&place) {
            self.wanted_pauses.push(place);
        }
    }
}
