//! Edges that are known only after the operation that they lead to was enqueued.
//!
//! A stream may be told to wait for a value before anyone is told to write it, and a kernel may
//! acquire a flag from another. Clocks that were made earlier lack such an edge, so each clock
//! follows the late edges before it is used.
//!
//! A wait for a value comes after the first write by a stream that satisfies it, and that it is not
//! after already. Failing that, the last write before it may satisfy it. If neither does, the word was
//! set in another way, and the caller says how.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Operation;
use crate::check::chains::Chains;
use crate::check::clock::{Clock, Epoch, FromHost, Mark, Track};
use crate::event::{Comparison, Value};

/// A thread that has not waited for an edge still needs it. Of those that some thread has waited for, this
/// many are kept apart on each chain, and the older ones count from the earliest. That hides no error.
const SETTLED_KEPT: usize = 16;

/// An operation that waits for a word.
pub(in crate::check) struct Wait {
    pub(in crate::check) operation: Arc<Operation>,
    pub(in crate::check) word: u64,
    comparison: Comparison,
    /// The host's own accesses when its last packet ended.
    pub(in crate::check) accesses_at_end: Option<FromHost>,
}

#[derive(Default)]
pub(in crate::check) struct LateEdges {
    /// By chain, sorted by place: what comes before that place, and before the earlier ones.
    edges: FxHashMap<u32, Vec<(u64, Clock)>>,
    /// Those that have no edge yet, oldest first.
    waits: Vec<Wait>,
    /// By word, oldest first: the values written that the host has not waited for.
    writes: FxHashMap<u64, Vec<(Arc<Operation>, u64)>>,
}

impl LateEdges {
    /// Tells whether any of them is a wait.
    pub(super) fn note_values(
        &mut self,
        chains: &Chains,
        operation: &Arc<Operation>,
        values: &[Value],
    ) -> bool {
        for &value in values {
            let (Value::Write(word, _) | Value::Wait(word, _)) = value;
            let writes = self.writes.entry(word).or_default();
            // The host may have reset the word since those that it has waited for.
            let known = writes.iter().take_while(|it| chains.knows(chains.host(), it.0.epoch));
            let count = if self.waits.iter().any(|it| it.word == word) { 0 } else { known.count() };
            writes.drain(..count);
            match value {
                Value::Wait(_, comparison) => self.waits.push(Wait {
                    operation: operation.clone(),
                    word,
                    comparison,
                    accesses_at_end: None,
                }),
                Value::Write(_, value) => writes.push((operation.clone(), value)),
            }
        }
        values.iter().any(|it| matches!(it, Value::Wait(..)))
    }

    /// A packet that HIP submitted for the call with this number has ended.
    pub(in crate::check) fn note_end(&mut self, call: u64, accesses: FromHost) {
        let its = self.waits.iter_mut().filter(|it| it.operation.site.call() == Some(call));
        its.for_each(|it| it.accesses_at_end = Some(accesses));
    }

    /// Puts all that `clock` knows before `epoch`.
    pub(in crate::check) fn add(&mut self, epoch: Epoch, mut clock: Clock) {
        let Epoch::Device { chain, place } = epoch else { return };
        let edges = self.edges.entry(chain).or_default();
        let index = edges.partition_point(|it| it.0 <= place);
        edges[index..].iter_mut().for_each(|later| later.1.join(&clock));
        edges[..index].last().inspect(|earlier| clock.join(&earlier.1));
        edges.insert(index, (place, clock));
    }

    /// Adds to `clock` all that late edges lead to it.
    pub(in crate::check) fn follow(&self, chains: &Chains, clock: &mut Clock) {
        let mut taken = SmallVec::<[usize; 8]>::from_elem(0, self.edges.len());
        let mut is_growing = !taken.is_empty();
        while std::mem::take(&mut is_growing) {
            for ((&chain, edges), taken) in self.edges.iter().zip(&mut taken) {
                let known = edges.partition_point(|it| {
                    chains.knows_released_part(clock, Epoch::Device { chain, place: it.0 })
                });
                if known > std::mem::replace(taken, known) {
                    clock.join(&edges[known - 1].1);
                    is_growing = true;
                }
            }
        }
    }

    /// Adds to `clock` the late edges that can be told already. Tells whether those are all.
    pub(super) fn foresee(&self, chains: &Chains, clock: &mut Clock) -> bool {
        let mut waits = Vec::from_iter(&self.waits);
        self.follow(chains, clock);
        while let Some(index) = waits.iter().position(|it| chains.knows(clock, it.operation.epoch))
        {
            let Some(write) = self.write_for(chains, waits.remove(index)) else { return false };
            clock.join(&write);
            self.follow(chains, clock);
        }
        true
    }

    /// The end of the write that satisfies a wait.
    fn write_for(
        &self,
        chains: &Chains,
        Wait { operation: wait, word, comparison, .. }: &Wait,
    ) -> Option<Clock> {
        let mut before = wait.end();
        self.follow(chains, &mut before);
        let writes =
            self.writes.get(word)?.iter().filter(|it| !chains.knows(&it.0.clock, wait.epoch));
        let is_before = |it: &&(Arc<Operation>, u64)| chains.knows(&before, it.0.epoch);
        let (mut unordered, last) =
            (writes.clone().filter(|it| !is_before(it)), writes.clone().rfind(is_before));
        let satisfies = |it: &&(_, u64)| comparison.holds(it.1);
        unordered.find(satisfies).or(last.filter(satisfies)).map(|it| it.0.end())
    }

    /// Completes the clock of something that has happened. `setters` gives what comes before a word's
    /// value if no stream wrote it as a value, or `None` if HIP has gone on before that wait's end.
    pub(in crate::check) fn complete(
        &mut self,
        chains: &Chains,
        clock: &mut Clock,
        setters: impl Fn(&Wait) -> Option<Clock>,
    ) {
        self.follow(chains, clock);
        while let Some((index, write)) = self.waits.iter().enumerate().find_map(|(index, wait)| {
            let write = || self.write_for(chains, wait).or_else(|| setters(wait));
            Some((index, chains.knows(clock, wait.operation.epoch).then(write)??))
        }) {
            let wait = self.waits.remove(index);
            self.add(wait.operation.epoch, write);
            self.follow(chains, clock);
        }
    }

    pub(in crate::check) fn is_empty(&self) -> bool {
        self.edges.is_empty()
    }

    /// Forgets the edges that lead only from work which is settled.
    pub(in crate::check) fn forget_spent(&mut self, chains: &Chains) {
        let is_settled = |&(track, mark): &(Track, Mark)| match track {
            Track::Chain(chain) => {
                chains.is_settled(Epoch::Device { chain, place: mark.done.max(mark.sent) })
            }
            Track::KnownToHost(_) => true,
        };
        self.edges.retain(|&chain, edges| {
            edges.drain(
                ..edges.partition_point(|(place, clock)| {
                    chains.is_settled(Epoch::Device { chain, place: *place })
                        && clock.marks.iter().all(is_settled)
                }),
            );
            !edges.is_empty()
        });
    }

    pub(super) fn forget_settled(&mut self, chains: &Chains) {
        for (&chain, edges) in self.edges.iter_mut().filter(|it| it.1.len() > SETTLED_KEPT) {
            let settled =
                edges.partition_point(|it| chains.is_settled(Epoch::Device { chain, place: it.0 }));
            let (first, surplus) = (edges[0].0, settled.saturating_sub(SETTLED_KEPT));
            edges.drain(..surplus);
            edges[0].0 = first;
        }
        self.writes.retain(|&word, writes| {
            !writes.iter().rev().all(|it| chains.is_settled(it.0.epoch))
                || self.waits.iter().any(|it| it.word == word)
        });
    }
}
