//! The [`Journal`]s of one region of global memory, for all of a dispatch's threads.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};
use std::sync::{Mutex, MutexGuard, OnceLock};

use smallvec::SmallVec;

use super::access::Kind;
use super::journal::{Access, Excuse, Journal};
use super::shape::{Cell, Shape};
use crate::base::lock::lock;
use crate::base::memory::Region;

/// Past this many, threads share journals.
const MOST_JOURNALS: u64 = 16;
/// Journals may grow by this much beyond twice the region's size. Memory that is read again and
/// again takes less room by line.
const SPARE_BYTES: usize = 4 << 20;
/// The claims of a larger region would take too long to set up.
const LARGEST_REGION: u64 = 1 << 38;

/// It has cache lines to itself, so that threads do not slow each other.
#[derive(Default)]
#[repr(align(128))]
struct Own(Mutex<Journal>);

pub(crate) struct Ledger {
    pub(crate) region: u64,
    start: u64,
    len: u64,
    /// It changes only while every journal is locked.
    excuse: AtomicU8,
    journals: Box<[Own]>,
    claims: OnceLock<Claims>,
}

impl Ledger {
    /// `first` is the excuse of the first access.
    pub(crate) fn new(region: &Region, groups: u64, first: Excuse) -> Self {
        let fits = region.len <= LARGEST_REGION && region.start + region.len <= Journal::END;
        let (excuse, count) = match first {
            Excuse::None => (first, 0),
            _ if !fits => (Excuse::None, 0),
            _ => (first, groups.min(MOST_JOURNALS).next_power_of_two()),
        };
        Self {
            region: region.id,
            start: region.start,
            len: region.len,
            excuse: AtomicU8::new(excuse as u8),
            journals: (0..count).map(|_| Own::default()).collect(),
            claims: OnceLock::new(),
        }
    }

    #[inline(always)]
    fn excuse(&self) -> Excuse {
        [Excuse::AllReads, Excuse::AllUpdates, Excuse::Claimed, Excuse::None]
            [usize::from(self.excuse.load(Acquire) % 4)]
    }

    /// Whether accesses still go here.
    #[inline(always)]
    pub(crate) fn is_open(&self) -> bool {
        self.excuse() != Excuse::None
    }

    /// Takes an access that cannot race with any before it, nor overlap itself if it is a store.
    /// If it returns false, [`close`](Self::close) must follow.
    #[inline(always)]
    pub(crate) fn admit(&self, thread: usize, region: &Region, access: &Access<'_>) -> bool {
        let kind = access.record.kind;
        if (region.start, region.len) != (self.start, self.len) {
            return false;
        } else if kind == Kind::Write && self.excuse() == Excuse::AllReads {
            self.begin_claims();
        }
        let mut journal = lock(&self.journals[thread & (self.journals.len() - 1)].0);
        let is_excused = match (self.excuse(), kind) {
            (Excuse::AllReads, Kind::Read) | (Excuse::AllUpdates, Kind::Update) => true,
            (Excuse::Claimed, Kind::Read) => self.claims().read(self.start, &access.shape),
            (Excuse::Claimed, Kind::Write) => {
                self.claims().write(self.start, &access.shape, journal.has_just_read(access))
            }
            _ => false,
        };
        let is_taken = is_excused && journal.bytes() < SPARE_BYTES + 2 * self.len as usize;
        if is_taken {
            journal.push(access);
        }
        is_taken
    }

    #[inline(always)]
    fn claims(&self) -> &Claims {
        self.claims.get_or_init(|| Claims::new(self.len))
    }

    fn lock_all(&self) -> SmallVec<[MutexGuard<'_, Journal>; MOST_JOURNALS as usize]> {
        self.journals.iter().map(|own| lock(&own.0)).collect()
    }

    #[cold]
    fn begin_claims(&self) {
        let journals = self.lock_all();
        if self.excuse() == Excuse::AllReads {
            for (_, _, shape) in journals.iter().flat_map(|journal| journal.shapes()) {
                self.claims().read(self.start, &shape);
            }
            self.excuse.store(Excuse::Claimed as u8, Release);
        }
    }

    /// Gives up every access, in the order of their times, and takes no more.
    #[cold]
    pub(crate) fn close(&self, mut replay: impl FnMut(&Access<'_>)) {
        let mut journals = self.lock_all();
        let used = journals.iter().filter(|journal| !journal.is_empty());
        let mut lists: Vec<_> = used.map(|journal| journal.accesses().peekable()).collect();
        let next_time = |access: Option<&Access<'_>>| access.map(|it| it.record.time);
        while let Some((_, list)) = (lists.iter_mut())
            .filter_map(|list| Some((next_time(list.peek())?, list)))
            .min_by_key(|&(time, _)| time)
        {
            list.next().iter().for_each(&mut replay);
        }
        drop(lists);
        journals.iter_mut().for_each(|journal| **journal = Journal::default());
        self.excuse.store(Excuse::None as u8, Release);
    }

    /// Empties the journals, when the dispatch has ended.
    pub(crate) fn take_journals(&self) -> impl Iterator<Item = Journal> + '_ {
        let all = self.journals.iter().map(|own| std::mem::take(&mut *lock(&own.0)));
        all.filter(|journal| !journal.is_empty())
    }
}

/// Two bits for each word of a region, in cells of 32 words: the low half of a cell says that a word
/// was read, and the high half that nobody may write it.
///
/// | Low | High | |
/// |---|---|---|
/// | 1 | 0 | Read once |
/// | 1 | 1 | Read more than once |
/// | 0 | 1 | Written |
struct Claims {
    /// Each is made when it is first needed, and holds two to the power of `shift` cells.
    chunks: Box<[OnceLock<Box<[AtomicU64]>>]>,
    shift: u32,
}

impl Claims {
    fn new(len: u64) -> Self {
        // The table and one chunk are about as large, which is the least for a small dispatch to clear.
        let cells = len.div_ceil(4 * 32).max(1);
        let shift = cells.ilog2() / 2 + 2;
        Self { chunks: (0..=cells >> shift).map(|_| OnceLock::new()).collect(), shift }
    }

    /// Changes each cell that a shape falls in, until `change` refuses. It is given the cell's halves
    /// and the shape's part of it.
    #[inline(always)]
    fn update(
        &self,
        start: u64,
        shape: &Shape<'_>,
        change: impl Fn([u32; 2], Cell) -> Option<[u32; 2]>,
    ) -> bool {
        shape.all_cells::<4, 32>(
            start,
            #[inline(always)]
            |part @ Cell { index, .. }| {
                let new = || (0..1 << self.shift).map(|_| AtomicU64::new(0)).collect();
                let chunk = self.chunks[index >> self.shift].get_or_init(new);
                let cell = &chunk[index & ((1 << self.shift) - 1)];
                let mut old = cell.load(Relaxed);
                loop {
                    let Some([low, high]) = change([old as u32, (old >> 32) as u32], part) else {
                        return false;
                    };
                    let new = u64::from(low) | u64::from(high) << 32;
                    if new == old {
                        return true;
                    }
                    match cell.compare_exchange(old, new, Relaxed, Relaxed) {
                        Ok(_) => return true,
                        Err(now) => old = now,
                    }
                }
            },
        )
    }

    #[inline(always)]
    fn read(&self, start: u64, shape: &Shape<'_>) -> bool {
        self.update(start, shape, |[read, barred], part| {
            let words = part.bits as u32;
            (barred & !read & words == 0).then_some([read | words, barred | read & words])
        })
    }

    /// `was_reader` says that the same wave has read these words.
    #[inline(always)]
    fn write(&self, start: u64, shape: &Shape<'_>, was_reader: bool) -> bool {
        self.update(start, shape, |[read, barred], part| {
            let words = part.bits as u32;
            let is_free =
                !part.is_repeated && barred & words == 0 && (was_reader || read & words == 0);
            is_free.then_some([read & !words, barred | words])
        })
    }
}
