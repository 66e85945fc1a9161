//! Which work uses which addresses of a block, and so what new work must come after.

use std::ops::Range;

use smallvec::SmallVec;

use super::event::{Event, QueueNumber};
use super::lock::{Mutex, lock, unshared};
use crate::Runtime;

/// How work uses memory.
// Public only for the sealed `Argument` trait.
#[allow(unreachable_pub)]
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Access {
    Read,
    Write,
    /// A kernel's use of its module's variables. Kernels may share them, as on HIP's streams.
    Shared,
    /// A use whose results no longer matter: it has been overwritten, or a pool has handed the
    /// memory out again.
    Earlier,
}

impl Access {
    fn conflicts_with(self, other: Self) -> bool {
        self != other || self == Self::Write
    }

    /// Whether the contents are in doubt if the work fails.
    pub(super) fn changes_contents(self) -> bool {
        matches!(self, Self::Write | Self::Shared)
    }
}

pub(super) struct Use<R: Runtime> {
    pub(super) access: Access,
    pub(super) event: Event<R>,
    /// A queue that has been made to wait for it.
    pub(super) behind: Option<QueueNumber>,
}

pub(super) struct Uses<R: Runtime>(Mutex<Map<R>>);

/// The block, cut wherever a use starts or ends, so that a view pays only for its own range.
struct Map<R: Runtime> {
    /// In order. Each reaches to the next, and the last to `end`.
    segments: SmallVec<[Segment<R>; 1]>,
    end: u64,
    /// How many segments and uses there are. At `limit`, finished work is taken out.
    size: usize,
    limit: usize,
}

struct Segment<R: Runtime> {
    start: u64,
    /// A write that failed stays until the host overwrites it, so that each later user learns of it.
    uses: SmallVec<[Use<R>; 2]>,
}

const LEAST_LIMIT: usize = 8;

impl<R: Runtime> Uses<R> {
    /// The uses of a block, all of which `earlier` work may still be touching.
    pub(super) fn new(block: Range<u64>, earlier: impl IntoIterator<Item = Event<R>>) -> Self {
        let earlier = earlier.into_iter();
        let uses = earlier.map(|event| Use { access: Access::Earlier, event, behind: None });
        let all = Segment { start: block.start, uses: uses.collect() };
        let (size, segments) = (all.size(), [all].into());
        Self(Mutex::new(Map { segments, end: block.end, size, limit: LEAST_LIMIT }))
    }

    /// Visits the work that a new use must come after. It may visit one piece of work twice.
    pub(super) fn conflicts(&self, range: &Range<u64>, access: Access, visit: impl FnMut(&Use<R>)) {
        if range.is_empty() {
            return;
        }
        let map = lock(&self.0);
        let segments = map.segments[map.index_of(range.start)..].iter();
        let uses = segments.take_while(|it| it.start < range.end).flat_map(|it| &it.uses);
        uses.filter(|old| access.conflicts_with(old.access)).for_each(visit);
    }

    /// Notes work that has just been submitted after its [`Uses::conflicts`].
    pub(super) fn record(&self, range: &Range<u64>, access: Access, event: &Event<R>) {
        if range.is_empty() {
            return;
        }
        let mut map = lock(&self.0);
        let indices = map.isolate(range, access == Access::Write);
        let Map { segments, size, limit, .. } = &mut *map;
        for segment in &mut segments[indices] {
            *size -= segment.size();
            segment.add(access, event);
            *size += segment.size();
        }
        if size >= limit {
            let uses = segments.iter().flat_map(|segment| &segment.uses);
            let events: SmallVec<[_; LEAST_LIMIT]> = uses.map(|it| it.event.clone()).collect();
            drop(map);
            events.iter().for_each(Event::refresh);
            lock(&self.0).remove_finished();
        }
    }

    /// Forgets the uses of a range that have ended. Another owner of a global may have added more.
    pub(super) fn forget(&self, range: &Range<u64>) {
        if range.is_empty() {
            return;
        }
        let mut map = lock(&self.0);
        let index = map.isolate(range, true).start;
        let Map { segments, size, .. } = &mut *map;
        *size -= segments[index].size();
        segments[index].uses.retain(|old| !old.event.is_settled());
        *size += segments[index].size();
    }

    /// Gives each use's event, for a block that is being freed.
    pub(super) fn take(&mut self) -> impl Iterator<Item = Event<R>> {
        let uses = unshared(&mut self.0).segments.drain(..).flat_map(|segment| segment.uses);
        uses.map(|Use { mut event, behind, .. }| {
            event.awaited_by = behind.or(event.awaited_by);
            event
        })
    }
}

impl<R: Runtime> Map<R> {
    fn index_of(&self, address: u64) -> usize {
        self.segments.partition_point(|segment| segment.start <= address) - 1
    }

    /// Returns the segments that make up just `range`. If they are `joined` there is only one.
    fn isolate(&mut self, range: &Range<u64>, joined: bool) -> Range<usize> {
        let (first, end) = (self.cut(range.start), self.cut(range.end));
        if !joined || end == first + 1 {
            return first..end;
        }
        let (head, rest) = self.segments[first..end].split_first_mut().expect("it is not empty");
        head.uses.extend(rest.iter_mut().flat_map(|segment| segment.uses.drain(..)));
        self.size -= self.segments.drain(first + 1..end).count();
        first..first + 1
    }

    /// Makes a segment start at `address`, and returns its index.
    fn cut(&mut self, address: u64) -> usize {
        if address == self.end {
            return self.segments.len();
        }
        let index = self.index_of(address);
        if self.segments[index].start == address {
            return index;
        }
        let uses = self.segments[index].uses.iter();
        let uses = uses.map(|it| Use { event: it.event.clone(), ..*it }).collect();
        let rest = Segment { start: address, uses };
        self.size += rest.size();
        self.segments.insert(index + 1, rest);
        index + 1
    }

    fn remove_finished(&mut self) {
        self.segments.iter_mut().for_each(Segment::remove_finished);
        self.segments.dedup_by(|next, last| next.uses.is_empty() && last.uses.is_empty());
        self.size = self.segments.iter().map(Segment::size).sum();
        self.limit = LEAST_LIMIT.max(2 * self.size);
    }
}

impl<R: Runtime> Segment<R> {
    fn size(&self) -> usize {
        1 + self.uses.len()
    }

    fn add(&mut self, access: Access, event: &Event<R>) {
        let queue = event.queue();
        self.uses.retain(|old| {
            if access != Access::Write {
                return old.access != access || !old.event.precedes(event);
            }
            // A write stands for all that it came after, unless it is a packet: that ends early if
            // its queue is stopped, while the work of other queues goes on.
            (old.access, old.behind) = (Access::Earlier, queue);
            queue.is_some() && old.event.queue() != queue && !old.event.is_settled()
        });
        self.uses.push(Use { access, event: event.clone(), behind: None });
    }

    fn remove_finished(&mut self) {
        // One failure is enough to put the contents in doubt, for each kind of later use.
        let mut failed = SmallVec::<[Access; 2]>::new();
        self.uses.retain(|old| {
            if !old.event.is_settled() {
                return true;
            }
            let is_news = old.access.changes_contents()
                && !failed.contains(&old.access)
                && old.event.error().is_some();
            failed.extend(is_news.then_some(old.access));
            is_news
        });
    }
}
