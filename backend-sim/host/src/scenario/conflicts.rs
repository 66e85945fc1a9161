//! Which operations could have run in the other order, with another result.
//!
//! Two operations on one object conflict unless both only read. They race unless the later one's
//! thread already depends on the earlier, and a search needs to reverse only races. This has
//! nothing to do with happens-before: a relaxed load depends on the store that it reads.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::engine::{Access, Point};
use crate::order::clock::next_number;

/// A wait looks this far back for a value that would have ended it.
const WRITES_KEPT: usize = 16;

/// For each thread, the time of its latest operation that something depends on.
#[derive(Clone, Debug, Default)]
pub(super) struct Past(SmallVec<[u64; 6]>);

impl Past {
    pub(super) fn join(&mut self, other: &Self) {
        self.make_room(other.0.len());
        self.0.iter_mut().zip(&other.0).for_each(|(ours, &theirs)| *ours = theirs.max(*ours));
    }

    fn make_room(&mut self, threads: usize) {
        self.0.resize(self.0.len().max(threads), 0);
    }

    fn includes(&self, done: &Done) -> bool {
        self.0.get(done.thread).is_some_and(|&time| done.time <= time)
    }
}

#[derive(Clone, Copy, Debug)]
struct Done {
    thread: usize,
    time: u64,
    point: Point,
    /// A word's value before it.
    found: u64,
}

/// The operations on one object that a later one may race with.
#[derive(Debug, Default)]
pub(super) struct Conflicts {
    /// Oldest first. Each depends on the one before.
    writes: VecDeque<Done>,
    /// Each thread's last read since then.
    reads: SmallVec<[Done; 2]>,
    past_of_writes: Past,
    past_of_reads: Past,
}

impl Conflicts {
    /// Where the operations are that a thread with this past would race with, oldest first.
    pub(super) fn races(&self, past: &Past, access: Access) -> SmallVec<[Point; 4]> {
        let reads = self.reads.iter().filter(|_| access == Access::Write);
        let all = self.writes.back().into_iter().chain(reads);
        all.filter(|it| !past.includes(it)).map(|it| it.point).collect()
    }

    /// The last write that a wait for a value that passes `test` could have gone before.
    pub(super) fn race_of_wait(&self, past: &Past, test: &dyn Fn(u64) -> bool) -> Option<Point> {
        let mut unknown = self.writes.iter().rev().take_while(|it| !past.includes(it));
        unknown.find(|it| test(it.found)).map(|it| it.point)
    }

    /// The time of the last write that `past` depends on, or 0.
    pub(super) fn last_write_in(&self, past: &Past) -> u64 {
        self.writes.iter().rfind(|it| past.includes(it)).map_or(0, |it| it.time)
    }

    /// Adds an operation that `thread` made at `point`, and adds to its past what that depends on.
    pub(super) fn add(
        &mut self,
        (thread, point, past): (usize, Point, &mut Past),
        access: Access,
        found: u64,
    ) {
        let done = Done { thread, time: next_number(), point, found };
        past.make_room(thread + 1);
        past.0[thread] = done.time;
        past.join(&self.past_of_writes);
        if access == Access::Read {
            self.reads.retain(|it| it.thread != thread);
            self.reads.push(done);
            return self.past_of_reads.join(past);
        }
        past.join(&self.past_of_reads);
        self.past_of_writes.clone_from(past);
        self.reads.clear();
        if self.writes.len() == WRITES_KEPT {
            self.writes.pop_front();
        }
        self.writes.push_back(done);
    }
}
