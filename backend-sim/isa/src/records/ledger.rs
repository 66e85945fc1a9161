//! The [`Journal`]s of one region of global memory, for all of a dispatch's threads.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use smallvec::SmallVec;

use super::access::Kind;
use super::claims::{Cells, Claims};
use super::company::Company;
use super::journal::{Access, Excuse, Journal, Listed};
use super::shadow::Record;
use super::shape::Shape;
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
    /// In the dispatch.
    groups: u64,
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
            groups,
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
        let (excuse, Record { kind, agent, .. }) = (self.excuse(), access.record);
        let is_excused = match (excuse, kind) {
            (Excuse::AllReads, Kind::Read) | (Excuse::AllUpdates, Kind::Update) => true,
            (Excuse::Claimed, Kind::Read | Kind::Write) => {
                let claims = self.claims();
                let cells = Cells { start: self.start, at: |index| claims.cell(index), company };
                cells.claim(journal, (kind, agent), &access.shape)
            }
            _ => false,
        };
        let is_taken = is_excused && (journal.bytes() < journal.allowance || self.grant(journal));
        if is_taken {
            journal.make_room();
            journal.push(access, excuse == Excuse::AllReads);
        }
        is_taken
    }

    /// [`admit`](Self::admit), for a plain access, where that needs no new memory.
    #[inline(always)]
    fn admit_again<'a>(
        &self,
        journal: &mut Journal,
        company: Company,
        (kind, agent, shape, hull): Outline<'_>,
        describe: impl FnOnce() -> Access<'a>,
    ) -> Option<Record> {
        if journal.bytes() >= journal.allowance || !journal.has_room() {
            return None;
        }
        let excuse = self.excuse();
        let may_repeat = (excuse, kind) == (Excuse::AllReads, Kind::Read);
        if !may_repeat {
            let claims = self.claims.get().filter(|_| excuse == Excuse::Claimed)?;
            let (offset, chunk) =
                claims.chunk_of(hull.start - self.start..hull.end - self.start)?;
            let cells = Cells { start: self.start + offset, at: |index| &chunk[index], company };
            cells.claim(journal, (kind, agent), shape).then_some(())?;
        }
        let access = describe();
        journal.push(&access, may_repeat);
        Some(access.record)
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
        self.claims.get_or_init(|| Claims::new(self.len, self.groups))
    }

    fn lock_all(&self) -> SmallVec<[MutexGuard<'_, Journal>; MOST_JOURNALS as usize]> {
        self.journals.iter().map(|own| lock(&own.0)).collect()
    }

    #[cold]
    fn begin_claims(&self) {
        let journals = self.lock_all();
        if self.excuse() == Excuse::AllReads {
            let claims = self.claims();
            let at = |index| claims.cell(index);
            let cells = Cells { start: self.start, at, company: Company::Shared };
            let listed = journals.iter().flat_map(|journal| journal.listed());
            listed.flat_map(Listed::shapes).for_each(|shape| _ = cells.read(&shape));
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

/// An access's kind, agent, shape and hull.
type Outline<'a> = (Kind, u32, &'a Shape<'a>, &'a Range<u64>);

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

    /// A quicker [`offer`](Self::offer) of a plain access, to a ledger that was used lately. The
    /// access is described only if it is taken. If it is not, it must be offered in full.
    #[inline(always)]
    pub(crate) fn offer_again<'a>(
        &mut self,
        company: Company,
        region: &Region,
        outline: Outline<'_>,
        describe: impl FnOnce() -> Access<'a>,
    ) -> Option<Record> {
        let Kept { ledger, borrowed, .. } =
            self.kept.iter_mut().find(|it| it.region == region.id)?;
        if (region.start, region.len) != (ledger.start, ledger.len) {
            return None;
        }
        match company {
            Company::Alone => ledger.admit_again(borrowed.as_mut()?, company, outline, describe),
            Company::Shared if ledger.is_open() => {
                ledger.admit_again(&mut ledger.journal(self.thread), company, outline, describe)
            }
            Company::Shared => None,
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
