//! Who last touched each byte. It is keyed by host address, so aliases of one memory agree.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use doorbell_host::Stamp;
use doorbell_isa::{Access, Hull};
use smallvec::SmallVec;

use super::act::Act;
use super::bytes::Bytes;
use super::clock::Clock;
use super::party::Party;

/// An access of more ranges than this is kept once, over its hull, with a mask.
const FEW_RANGES: usize = 16;
/// Past this many accesses of a byte, those that can no longer race are forgotten.
const FEW_ACCESSES: usize = 16;
/// Past this many, the oldest is forgotten in any case.
const MAX_ACCESSES: usize = 1024;

/// What one act did, in one way, to one allocation.
pub(super) struct Accessed {
    pub(super) act: Act,
    pub(super) access: Access,
    pub(super) modifies: bool,
    /// Host addresses.
    pub(super) ranges: Bytes,
    pub(super) hulls: Vec<Hull>,
    /// The host addresses of the dispatch's own arguments, if they are in this allocation.
    pub(super) kernargs: Range<u64>,
    /// For what may be an atomic access, what came before it: it may pass a flag.
    pub(super) before: Option<Box<Clock>>,
    /// For work that may take part in a hand-off.
    pub(super) party: Option<Arc<Party>>,
    /// It is in memory that the device heap may have given out.
    pub(super) is_in_heap: bool,
    /// `None` if threads are not told apart.
    pub(super) stamp: Option<Stamp>,
    /// See [`Use::generation`](super::race::Use::generation).
    pub(super) generation: u64,
}

impl Accessed {
    fn is_masked(&self) -> bool {
        self.ranges.ranges().nth(FEW_RANGES).is_some()
    }

    fn spans(&self) -> SmallVec<[Range<u64>; 1]> {
        if self.is_masked() {
            smallvec::smallvec![self.ranges.hull()]
        } else {
            self.ranges.ranges().collect()
        }
    }
}

#[derive(Clone)]
struct Segment {
    end: u64,
    /// Oldest first.
    accesses: SmallVec<[Arc<Accessed>; 2]>,
}

#[derive(Default)]
pub(super) struct History(BTreeMap<u64, Segment>);

impl History {
    /// Calls `visit` with each access that shares a byte with `range`, and the first such byte.
    pub(super) fn within(&self, range: Range<u64>, mut visit: impl FnMut(&Accessed, u64)) {
        for (&start, segment) in
            self.0.range(..range.end).rev().take_while(|it| it.1.end > range.start)
        {
            let (start, end) = (start.max(range.start), segment.end.min(range.end));
            for old in &segment.accesses {
                old.ranges.first_in(start..end).inspect(|&byte| visit(old, byte));
            }
        }
    }

    /// Calls `meet` with each earlier access that `matters` and shares a byte with `new`, and the byte.
    pub(super) fn meet(
        &self,
        new: &Accessed,
        matters: impl Fn(&Accessed) -> bool,
        mut meet: impl FnMut(&Arc<Accessed>, u64),
    ) {
        for span in new.spans() {
            let overlapping =
                self.0.range(..span.end).rev().take_while(|(_, segment)| segment.end > span.start);
            for (&start, segment) in overlapping {
                let within = start.max(span.start)..segment.end.min(span.end);
                for old in segment.accesses.iter().filter(|old| matters(old)) {
                    if let Some(byte) = new.ranges.first_shared(&old.ranges, within.clone()) {
                        meet(old, byte);
                    }
                }
            }
        }
    }

    /// The accesses that changed the byte at `address`.
    pub(super) fn writers(&self, address: u64) -> impl Iterator<Item = &Accessed> {
        let segment = self.0.range(..=address).next_back().filter(|it| it.1.end > address);
        segment.into_iter().flat_map(|it| &it.1.accesses).filter(|it| it.modifies).map(|it| &**it)
    }

    /// Adds an access, and drops those that it makes redundant by coming after them. Tells whether
    /// it also had to drop one that could still race.
    pub(super) fn insert(
        &mut self,
        new: Accessed,
        comes_after: impl Fn(&Accessed) -> bool,
        is_settled: impl Fn(&Accessed) -> bool,
    ) -> bool {
        let mut has_overflowed = false;
        let (spans, masked) = (new.spans(), new.is_masked());
        let new = Arc::new(new);
        let redundant = |old: &Accessed| {
            let covered = !masked || old.ranges == new.ranges;
            let stronger = new.access == Access::Write
                || (old.access, old.modifies) == (new.access, new.modifies);
            covered && stronger && (old.act.epoch == new.act.epoch || comes_after(old))
        };
        for span in spans {
            // Most accesses repeat an earlier one's range.
            let exact = self.0.get(&span.start).is_some_and(|segment| segment.end == span.end);
            if !exact && !masked && new.access == Access::Write {
                self.remove(span.clone());
            } else if !exact {
                self.split(span.start);
                self.split(span.end);
            }
            let mut at = span.start;
            while at < span.end {
                let next = self.0.range(at..span.end).next().map_or(span.end, |(&start, _)| start);
                let segment =
                    self.0.entry(at).or_insert(Segment { end: next, accesses: SmallVec::new() });
                segment.accesses.retain(|old| !redundant(old));
                if segment.accesses.len() >= FEW_ACCESSES {
                    segment.accesses.retain(|old| !is_settled(old));
                }
                if segment.accesses.len() == MAX_ACCESSES {
                    has_overflowed = true;
                    let oldest_read = segment.accesses.iter().position(|old| !old.modifies);
                    segment.accesses.remove(oldest_read.unwrap_or(0));
                }
                segment.accesses.push(new.clone());
                at = segment.end;
            }
        }
        has_overflowed
    }

    fn split(&mut self, at: u64) {
        if let Some((_, segment)) =
            self.0.range_mut(..at).next_back().filter(|(_, segment)| segment.end > at)
        {
            let upper = segment.clone();
            segment.end = at;
            self.0.insert(at, upper);
        }
    }

    pub(super) fn remove(&mut self, range: Range<u64>) {
        self.split(range.start);
        self.split(range.end);
        while let Some((&start, _)) = self.0.range(range.clone()).next() {
            self.0.remove(&start);
        }
    }
}

/// The least that `rate` gives an instruction which touched `byte`.
///
/// An instruction is known only by its lowest and highest address. Where there are gaps between those,
/// it may have passed over the byte, so then the best of the candidates counts.
pub(super) fn worst<T: Ord>(access: &Accessed, byte: u64, rate: impl Fn(&Hull) -> T) -> Option<T> {
    let holders = || access.hulls.iter().filter(|hull| hull.range.contains(&byte));
    let run = access.ranges.range_from(byte)?;
    let is_solid = |hull: &&Hull| run.start <= hull.range.start && hull.range.end <= run.end;
    holders().filter(is_solid).map(&rate).min().or_else(|| holders().map(&rate).max())
}
