//! A scenario's time, which passes only when its threads wait for it.

use std::cell::Cell;
use std::time::{Duration, Instant};

pub(crate) struct VirtualClock {
    start: Instant,
    now: Cell<Instant>,
    /// Readings since any thread last did something else.
    readings: Cell<u32>,
    /// Whether readings move it on ever faster.
    is_hasty: bool,
}

impl VirtualClock {
    pub(super) fn new(is_hasty: bool) -> Self {
        let start = Instant::now();
        Self { start, now: Cell::new(start), readings: Cell::new(0), is_hasty }
    }

    pub(crate) fn start(&self) -> Instant {
        self.start
    }

    /// The time. Each reading moves it on, ever faster, so that a loop which only reads it ends.
    pub(crate) fn read(&self) -> Instant {
        let readings = self.readings.replace(self.readings.get().saturating_add(1));
        let step =
            Duration::from_nanos(1 << (readings / 8).min(if self.is_hasty { 30 } else { 0 }));
        self.now.replace(self.now.get() + step)
    }

    /// The time, which this leaves as it is.
    pub(super) fn peek(&self) -> Instant {
        self.now.get()
    }

    /// When `span` from now will be. `None` is never.
    pub(crate) fn deadline(&self, span: Option<Duration>) -> Option<Instant> {
        self.now.get().checked_add(span?)
    }

    pub(super) fn has_reached(&self, time: Instant) -> bool {
        time <= self.now.get()
    }

    pub(super) fn note_operation(&self) {
        self.readings.set(0);
    }

    pub(crate) fn advance_to(&self, time: Instant) {
        self.now.set(self.now.get().max(time));
    }
}
