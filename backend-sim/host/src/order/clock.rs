//! Vector clocks with an entry only for the timelines that they have heard of.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

/// Threads come and go, and each copy has a timeline, so a long run must forget some.
pub(crate) const TIMELINES_KEPT: usize = 128;

/// A number that no earlier call has returned, and that is above all of theirs.
pub(crate) fn next_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    match IN_SCENARIO.get() {
        0 => NEXT.fetch_add(1, Relaxed),
        number => IN_SCENARIO.replace(number + 1),
    }
}

thread_local! {
    /// An execution counts by itself, so that parallel tests do not fight over one cache line.
    static IN_SCENARIO: Cell<u64> = const { Cell::new(0) };
}

/// Goes on with an execution's numbers on this thread. A new execution starts from 1.
pub(crate) fn resume_numbers(next: u64) {
    IN_SCENARIO.set(next);
}

/// What the next thread of the execution must resume from.
pub(crate) fn pause_numbers() -> u64 {
    IN_SCENARIO.get()
}

/// One point on one timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tick {
    pub(crate) timeline: u64,
    /// From [`next_number`], so ticks of different timelines compare in the order that they ran.
    pub(crate) time: u64,
}

/// A set of ticks that holds, with each one, all earlier ticks of its timeline.
#[derive(Debug, Default)]
pub(crate) struct Clock {
    /// Sorted by timeline.
    latest: SmallVec<[Tick; 6]>,
    /// Every tick up to this time counts as known.
    floor: u64,
}

/// The derived one would copy the ticks one at a time.
impl Clone for Clock {
    fn clone(&self) -> Self {
        Self { latest: SmallVec::from_slice(&self.latest), floor: self.floor }
    }
}

impl Clock {
    pub(crate) fn knows(&self, tick: Tick) -> bool {
        tick.time <= self.floor
            || self.find(tick.timeline).is_ok_and(|index| tick.time <= self.latest[index].time)
    }

    /// Whether it knows `tick` only by its floor.
    pub(crate) fn assumes(&self, tick: Tick) -> bool {
        tick.time <= self.floor && self.find(tick.timeline).is_err()
    }

    pub(crate) fn includes(&self, other: &Self) -> bool {
        other.latest.iter().all(|&tick| self.knows(tick))
    }

    pub(crate) fn add(&mut self, tick: Tick) {
        match self.find(tick.timeline) {
            Ok(index) => self.latest[index].time = self.latest[index].time.max(tick.time),
            Err(_) if tick.time <= self.floor => {}
            Err(index) => {
                self.latest.insert(index, tick);
                if self.latest.len() > TIMELINES_KEPT {
                    self.floor = self.latest.iter().map(|it| it.time).min().unwrap_or(self.floor);
                    self.latest.retain(|it| it.time > self.floor);
                }
            }
        }
    }

    pub(crate) fn join(&mut self, other: &Self) {
        if other.floor > self.floor {
            self.floor = other.floor;
            self.latest.retain(|it| it.time > other.floor);
        }
        other.latest.iter().for_each(|&tick| self.add(tick));
    }

    fn find(&self, timeline: u64) -> Result<usize, usize> {
        self.latest.binary_search_by_key(&timeline, |it| it.timeline)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_clock_forgets_only_by_taking_its_oldest_ticks_as_known() {
        let (mut clock, count) = (Clock::default(), TIMELINES_KEPT as u64 + 10);
        let tick = |n: u64| Tick { timeline: n, time: 10 * n };
        (1..=count).for_each(|n| clock.add(tick(n)));
        assert_eq!(clock.latest.len(), TIMELINES_KEPT);
        assert!((1..=count).all(|n| clock.knows(tick(n))));
        assert!(clock.assumes(tick(10)) && !clock.assumes(tick(11)));
        assert!(!clock.knows(Tick { timeline: 11, time: 111 }));
    }
}
