//! A barrier.

use std::fmt;
use std::sync::Arc;

use super::{Monitor, Operation};
use crate::scenario::{Access, Line};
use crate::shared::Object;

/// As [`std::sync::Barrier`].
pub struct Barrier {
    threads: usize,
    round: Monitor<Round>,
    object: Object,
}

#[derive(Default)]
struct Round {
    number: u64,
    arrivals: usize,
    /// Each round has its own, so that a slow thread learns nothing from the next.
    pasts: Option<Arc<Object>>,
}

/// As [`std::sync::BarrierWaitResult`].
#[derive(Debug)]
pub struct BarrierWaitResult {
    is_leader: bool,
}

impl BarrierWaitResult {
    /// True for one thread of each round.
    #[must_use]
    pub fn is_leader(&self) -> bool {
        self.is_leader
    }
}

impl Barrier {
    /// A barrier for `n` threads.
    #[must_use]
    pub const fn new(n: usize) -> Self {
        let round = Monitor::new(Round { number: 0, arrivals: 0, pasts: None });
        Self { threads: n, round, object: Object::new() }
    }

    /// Blocks until all the threads are here.
    #[track_caller]
    pub fn wait(&self) -> BarrierWaitResult {
        let operation = Operation::on(&self.object, "barrier", Line::caller());
        let operation = operation.as_ref().inspect(|it| it.switch_point(Access::Write));
        let mut round = self.round.lock();
        let (number, pasts) = (round.number, round.pasts.get_or_insert_default().clone());
        pasts.release();
        round.arrivals += 1;
        let is_leader = round.arrivals >= self.threads;
        if is_leader {
            *round = Round { number: number + 1, ..Round::default() };
        }
        drop(round);
        self.round.wake(operation);
        self.round.wait((operation, "waits at"), None, |round| round.number != number);
        pasts.acquire();
        operation.inspect(|it| it.tell("passes"));
        BarrierWaitResult { is_leader }
    }
}

impl fmt::Debug for Barrier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Barrier").finish_non_exhaustive()
    }
}
