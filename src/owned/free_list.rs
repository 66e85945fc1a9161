//! The free ranges of an arena, each with the work that may still be using it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;

use smallvec::SmallVec;

use super::allocation::Allocation;
use super::event::{Event, QueueNumber};
use crate::Runtime;

pub(super) type PendingWork<R> = SmallVec<[Event<R>; 2]>;

/// A range of one allocation.
pub(super) struct Span<R: Runtime> {
    pub(super) allocation: Arc<Allocation<R>>,
    pub(super) address: u64,
    pub(super) size: usize,
    pub(super) pending: PendingWork<R>,
}

/// Who can use a range with no wait.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Taker {
    Anyone,
    Queue(QueueNumber),
    Nobody,
}

pub(super) struct FreeList<R: Runtime> {
    /// Neighbours are joined only if they have one taker, so that neither holds up the other.
    by_address: BTreeMap<u64, (Span<R>, Taker)>,
    by_size: BTreeSet<(Taker, usize, u64)>,
    /// The bytes in all of them.
    pub(super) total: usize,
}

impl<R: Runtime> Span<R> {
    fn taker(&self) -> Taker {
        let queues = |event: &Event<R>| [event.queue(), event.awaited_by];
        let Some(first) = self.pending.first() else { return Taker::Anyone };
        let follows_all = |queue: &_| self.pending.iter().all(|it| queues(it).contains(queue));
        queues(first)
            .into_iter()
            .filter(follows_all)
            .flatten()
            .next()
            .map_or(Taker::Nobody, Taker::Queue)
    }

    fn is_followed_by(&self, next: &Self) -> bool {
        self.address + self.size as u64 == next.address
            && Arc::ptr_eq(&self.allocation, &next.allocation)
    }

    fn join(mut self, next: Self) -> Self {
        next.pending.iter().for_each(|event| event.add_to(&mut self.pending));
        Self { size: self.size + next.size, ..self }
    }
}

impl<R: Runtime> FreeList<R> {
    pub(super) fn new() -> Self {
        Self { by_address: BTreeMap::new(), by_size: BTreeSet::new(), total: 0 }
    }

    pub(super) fn insert(&mut self, mut span: Span<R>) {
        span.pending.retain(|event| !event.is_settled());
        let taker = span.taker();
        let joins = |other: Taker| other == taker && taker != Taker::Nobody;
        if let Some((&address, (before, theirs))) =
            self.by_address.range(..span.address).next_back()
            && before.is_followed_by(&span)
            && joins(*theirs)
        {
            span = self.remove(address).join(span);
        }
        if let Some((&address, (after, theirs))) = self.by_address.range(span.address..).next()
            && span.is_followed_by(after)
            && joins(*theirs)
        {
            span = span.join(self.remove(address));
        }
        self.total += span.size;
        self.by_size.insert((taker, span.size, span.address));
        self.by_address.insert(span.address, (span, taker));
    }

    /// Takes `size` bytes from the smallest of a taker's ranges that has them.
    pub(super) fn take(&mut self, size: usize, taker: Taker) -> Option<Span<R>> {
        let mut large_enough = self.by_size.range((taker, size, 0)..=(taker, usize::MAX, u64::MAX));
        let &(.., address) = large_enough.next()?;
        Some(self.take_front(address, size))
    }

    /// As [`FreeList::take`], from neighbours of any takers that are `allowed`. This looks at
    /// every range.
    pub(super) fn take_across(
        &mut self,
        size: usize,
        allowed: impl Fn(Taker) -> bool,
    ) -> Option<Span<R>> {
        let (mut start, mut last) = (0, None::<&Span<R>>);
        self.by_address.values().filter(|it| allowed(it.1)).find(|(span, _)| {
            if !last.replace(span).is_some_and(|last| last.is_followed_by(span)) {
                start = span.address;
            }
            (span.address - start) as usize + span.size >= size
        })?;
        let mut taken = self.take_front(start, size);
        while taken.size < size {
            let next = self.take_front(start + taken.size as u64, size - taken.size);
            taken = taken.join(next);
        }
        Some(taken)
    }

    /// The work that some range waits for.
    pub(super) fn pending(&self) -> impl Iterator<Item = &Event<R>> {
        self.busy().flat_map(|address| &self.by_address[&address].0.pending)
    }

    /// Hands to a new taker each range of which some work has been seen to end.
    pub(super) fn forget_settled(&mut self) {
        let has_news = |it: &u64| self.by_address[it].0.pending.iter().any(Event::is_settled);
        let addresses: SmallVec<[_; 4]> = self.busy().filter(has_news).collect();
        let spans: SmallVec<[_; 4]> = addresses.into_iter().map(|it| self.remove(it)).collect();
        spans.into_iter().for_each(|span| self.insert(span));
    }

    /// Removes each allocation that is all free.
    pub(super) fn take_whole(&mut self) -> Vec<Span<R>> {
        let spans: Vec<_> = self.by_address.values().map(|(span, _)| span).collect();
        let whole = spans.chunk_by(|span, next| span.is_followed_by(next)).filter(|run| {
            run.iter().map(|span| span.size).sum::<usize>() == run[0].allocation.size
        });
        let addresses: Vec<_> = whole.flatten().map(|span| span.address).collect();
        addresses.into_iter().map(|address| self.remove(address)).collect()
    }

    fn busy(&self) -> impl Iterator<Item = u64> {
        let last_idle = (Taker::Anyone, usize::MAX, u64::MAX);
        self.by_size.range((Excluded(last_idle), Unbounded)).map(|&(.., address)| address)
    }

    /// Takes up to `size` bytes of the range at `address`.
    fn take_front(&mut self, address: u64, size: usize) -> Span<R> {
        let span = self.remove(address);
        if span.size > size {
            let (allocation, pending) = (span.allocation.clone(), span.pending.clone());
            let (address, size) = (address + size as u64, span.size - size);
            self.insert(Span { allocation, address, size, pending });
        }
        Span { size: size.min(span.size), ..span }
    }

    fn remove(&mut self, address: u64) -> Span<R> {
        let (span, taker) = self.by_address.remove(&address).expect("both indices agree");
        self.by_size.remove(&(taker, span.size, address));
        self.total -= span.size;
        span
    }
}
