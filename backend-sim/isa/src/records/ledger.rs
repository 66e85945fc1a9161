//! The [`Journal`]s of one region of global memory, for all of a dispatch's threads.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use smallvec::SmallVec;

use super::access::Kind;
use super::company::Company;
use super::journal::{Access, Excuse, Journal, Listed};
use super::shape::{Cell, Shape};
use crate::base::lock::lock;
use crate::base::memory::Region;

/// Past this many, threads share journals.
const MOST_JOURNALS: u64 = 16;
/// A region's journals may together grow by this much beyond twice its size. Memory that is read again
/// and again takes less room by line, though far more time.
const SPARE_BYTES: usize = 32 << 20;
/// They are granted that room this much at a time.
const GRANT: usize = 256 << 10;
/// The claims of a larger region would take too long to set up.
const LARGEST_REGION: u64 = 1 << 38;

/// How many ledgers a thread keeps at hand.
const KEPT_LEDGERS: usize = 32;

/// The padding keeps threads off each other's cache lines. Alignment would too, but makes `malloc` slow.
#[derive(Default)]
#[repr(C)]
struct Own(Mutex<Journal>, [u64; 16]);

pub(crate) struct Ledger {
    pub(crate) region: u64,
    start: u64,
    len: u64,
    /// It changes only while every journal is locked.
    excuse: AtomicU8,
    journals: Box<[Own]>,
    /// The bytes that they have been granted.
    granted: AtomicUsize,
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
            granted: AtomicUsize::new(0),
            claims: OnceLock::new(),
        }
    }

    #[inline(always)]
    fn excuse(&self) -> Excuse {
        match self.excuse.load(Acquire) {
            0 => Excuse::AllReads,
            1 => Excuse::AllUpdates,
            2 => Excuse::Claimed,
            _ => Excuse::None,
        }
    }

    /// Whether accesses still go here.
    #[inline(always)]
    fn is_open(&self) -> bool {
        self.excuse() != Excuse::None
    }

    pub(crate) fn extent(&self) -> Range<u64> {
        self.start..self.start + self.len
    }

    fn journal(&self, thread: usize) -> MutexGuard<'_, Journal> {
        lock(&self.journals[thread & (self.journals.len() - 1)].0)
    }

    /// Adds an access to the thread's journal, which it holds, if the access has an excuse.
    #[inline(always)]
    fn admit(&self, journal: &mut Journal, company: Company, access: &Access<'_>) -> bool {
        let excuse = self.excuse();
        let is_excused = match (excuse, access.record.kind) {
            (Excuse::AllReads, Kind::Read) | (Excuse::AllUpdates, Kind::Update) => true,
            (Excuse::Claimed, Kind::Read) => self.claims().read(company, self.start, &access.shape),
            (Excuse::Claimed, Kind::Write) => {
                let (known, journal) = (std::cell::Cell::new(false), &*journal);
                let (agent, shape) = (access.record.agent, access.shape);
                let was_reader = || {
                    known.set(known.get() || journal.has_just_read(agent, shape));
                    known.get()
                };
                self.claims().write(company, self.start, &shape, was_reader)
            }
            _ => false,
        };
        let is_taken = is_excused && (journal.bytes() < journal.allowance || self.grant(journal));
        if is_taken {
            journal.push(access, excuse == Excuse::AllReads);
        }
        is_taken
    }

    /// Lets a journal grow, if there is room.
    #[cold]
    fn grant(&self, journal: &mut Journal) -> bool {
        let has_room = self.granted.fetch_add(GRANT, Relaxed) < SPARE_BYTES + 2 * self.len as usize;
        journal.allowance += if has_room { GRANT } else { 0 };
        has_room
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
            for shape in
                journals.iter().flat_map(|journal| journal.listed()).flat_map(Listed::shapes)
            {
                self.claims().read(Company::Shared, self.start, &shape);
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
        journals.iter_mut().for_each(|journal| std::mem::take(&mut **journal).recycle());
        self.excuse.store(Excuse::None as u8, Release);
    }

    /// Empties the journals, when the dispatch has ended.
    pub(crate) fn take_journals(&self) -> impl Iterator<Item = Journal> + '_ {
        let all = self.journals.iter().map(|own| std::mem::take(&mut *lock(&own.0)));
        all.filter(|journal| !journal.is_empty())
    }
}

/// What became of an access that was offered to a ledger.
pub(crate) enum Admission {
    Taken,
    /// The access may race. The ledger must be closed before it is recorded by line.
    Refused(Arc<Ledger>),
    Closed,
}

/// The ledgers that one thread has used lately.
#[derive(Default)]
pub(crate) struct Ledgers {
    kept: Vec<Kept>,
    /// Which of their journals is this thread's.
    pub(crate) thread: usize,
}

struct Kept {
    region: u64,
    ledger: Arc<Ledger>,
    /// A thread that is alone takes its journal out of the ledger, to save locking it each time.
    borrowed: Option<Journal>,
}

impl Ledgers {
    /// Offers an access to its region's ledger, which `find` gives if it was not used lately. The
    /// ledger takes one that `is_simple`, cannot race with any before it, and does not overlap itself
    /// if it is a store.
    #[inline(always)]
    pub(crate) fn offer(
        &mut self,
        company: Company,
        region: &Region,
        (access, is_simple): (&Access<'_>, bool),
        find: impl FnOnce() -> Arc<Ledger>,
    ) -> Admission {
        let position = self.kept.iter().position(|it| it.region == region.id);
        let (index, thread) = (position.unwrap_or_else(|| self.keep(find())), self.thread);
        let kept = &mut self.kept[index];
        if !kept.ledger.is_open() {
            return Admission::Closed;
        } else if !is_simple || (region.start, region.len) != (kept.ledger.start, kept.ledger.len) {
            return Admission::Refused(kept.ledger.clone());
        } else if access.record.kind == Kind::Write && kept.ledger.excuse() == Excuse::AllReads {
            kept.hand_back(thread);
            kept.ledger.begin_claims();
        }
        let (ledger, mut guard) = (&kept.ledger, None);
        let journal = match company {
            Company::Alone => {
                kept.borrowed.get_or_insert_with(|| std::mem::take(&mut ledger.journal(thread)))
            }
            Company::Shared => &mut **guard.insert(ledger.journal(thread)),
        };
        if ledger.admit(journal, company, access) {
            Admission::Taken
        } else {
            Admission::Refused(ledger.clone())
        }
    }

    /// A quicker [`offer`](Self::offer) of a simple access, to a ledger that was used lately. If it
    /// returns false, the access must be offered in full.
    #[inline(always)]
    pub(crate) fn offer_again(
        &mut self,
        company: Company,
        region: &Region,
        access: &Access<'_>,
    ) -> bool {
        let Some(Kept { ledger, borrowed, .. }) =
            self.kept.iter_mut().find(|it| it.region == region.id)
        else {
            return false;
        };
        (region.start, region.len) == (ledger.start, ledger.len)
            && match (company, borrowed) {
                (Company::Alone, Some(journal)) => ledger.admit(journal, Company::Alone, access),
                (Company::Alone, None) => false,
                (Company::Shared, _) => {
                    ledger.is_open()
                        && ledger.admit(&mut ledger.journal(self.thread), company, access)
                }
            }
    }

    #[cold]
    fn keep(&mut self, ledger: Arc<Ledger>) -> usize {
        if self.kept.len() == KEPT_LEDGERS {
            self.clear();
        }
        self.kept.push(Kept { region: ledger.region, ledger, borrowed: None });
        self.kept.len() - 1
    }

    /// Puts the borrowed journals back in their ledgers.
    pub(crate) fn hand_back(&mut self) {
        self.kept.iter_mut().for_each(|kept| kept.hand_back(self.thread));
    }

    pub(crate) fn clear(&mut self) {
        self.hand_back();
        self.kept.clear();
    }
}

impl Kept {
    fn hand_back(&mut self, thread: usize) {
        if let Some(journal) = self.borrowed.take() {
            *self.ledger.journal(thread) = journal;
        }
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
        company: Company,
        start: u64,
        shape: &Shape<'_>,
        change: impl Fn([u32; 2], Cell) -> Option<[u32; 2]>,
    ) -> bool {
        let (chunks, shift) = (&self.chunks[..], self.shift);
        shape.all_cells::<4, 32>(
            start,
            #[inline(always)]
            |part @ Cell { index, .. }| {
                let new = move || (0..1 << shift).map(|_| AtomicU64::new(0)).collect();
                let chunk = chunks[index >> shift].get_or_init(new);
                let cell = &chunk[index & ((1 << shift) - 1)];
                company.update(
                    cell,
                    #[inline(always)]
                    |old| {
                        let [low, high] = change([old as u32, (old >> 32) as u32], part)?;
                        Some(u64::from(low) | u64::from(high) << 32)
                    },
                )
            },
        )
    }

    #[inline(always)]
    fn read(&self, company: Company, start: u64, shape: &Shape<'_>) -> bool {
        self.update(
            company,
            start,
            shape,
            #[inline(always)]
            |[read, barred], part| {
                let words = part.bits as u32;
                (barred & !read & words == 0).then_some([read | words, barred | read & words])
            },
        )
    }

    /// `was_reader` says whether the same wave has read these words.
    #[inline(always)]
    fn write(
        &self,
        company: Company,
        start: u64,
        shape: &Shape<'_>,
        was_reader: impl Fn() -> bool,
    ) -> bool {
        self.update(
            company,
            start,
            shape,
            #[inline(always)]
            |[read, barred], part| {
                let words = part.bits as u32;
                let is_free =
                    !part.is_repeated && barred & words == 0 && (read & words == 0 || was_reader());
                is_free.then_some([read & !words, barred | words])
            },
        )
    }
}
