//! What is known of the global memory that a dispatch has touched.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::access::Kind;
use super::company::Company;
use super::coverage::Coverage;
use super::horizons::Published;
use super::journal::{Excuse, Journal};
use super::ledger::{Ledger, Ledgers};
use super::shadow::{LINE, Line, Run};
use crate::base::lock::lock;
use crate::base::memory::Region;
use crate::base::report::Access;
use crate::instruction::transfer::{Action, Transfer};

const PAGE_LINES: usize = 16;
const PAGE: u64 = PAGE_LINES as u64 * LINE;
/// Threads seldom want the same one of this many locks.
const SHARDS: usize = 8;
/// An access of this many runs may be all over its buffer.
const SCATTERED: usize = 32;

/// The ways of touching memory that the footprint tells apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Class {
    Read,
    Write,
    Poll,
    Atomic,
}

impl Class {
    pub(crate) const ALL: [Self; 4] = [Self::Read, Self::Write, Self::Poll, Self::Atomic];

    #[inline(always)]
    pub(crate) fn of(transfer: &Transfer) -> Self {
        match (transfer.action, transfer.synchronises) {
            (Action::Load { .. }, false) => Self::Read,
            (Action::Load { .. }, true) => Self::Poll,
            (Action::Store { .. }, false) => Self::Write,
            _ => Self::Atomic,
        }
    }

    /// The kind of the accesses of this class that a journal may hold.
    #[inline(always)]
    pub(crate) fn journalled(self) -> Option<Kind> {
        match self {
            Self::Read => Some(Kind::Read),
            Self::Write => Some(Kind::Write),
            Self::Poll => None,
            Self::Atomic => Some(Kind::Update),
        }
    }

    /// The public name, and whether memory may change.
    pub(crate) fn access(self) -> (Access, bool) {
        match self {
            Self::Read => (Access::Read, false),
            Self::Write => (Access::Write, true),
            Self::Poll => (Access::Atomic, false),
            Self::Atomic => (Access::Atomic, true),
        }
    }
}

#[derive(Default)]
pub(crate) struct Page {
    pub(crate) lines: [Line; PAGE_LINES],
    /// For each class, the bytes of each line.
    pub(crate) touched: [[u64; PAGE_LINES]; 4],
}

/// Pages by region and address.
type Shard = FxHashMap<(u64, u64), Box<Page>>;

pub(crate) struct DispatchChecks {
    pub(crate) clock: AtomicU64,
    pub(crate) published: Published,
    /// A region has pages only once its ledger is closed.
    ledgers: Mutex<FxHashMap<u64, Arc<Ledger>>>,
    shards: [Mutex<Shard>; SHARDS],
}

impl DispatchChecks {
    pub(crate) fn new(groups: u64, waves: u32) -> Self {
        let (clock, ledgers, shards) = Default::default();
        Self { clock, published: Published::new(groups, waves), ledgers, shards }
    }

    /// `first` counts only if the region has not been touched.
    #[inline(never)]
    pub(crate) fn ledger(&self, region: &Region, groups: u64, first: Excuse) -> Arc<Ledger> {
        let new = || Arc::new(Ledger::new(region, groups, first));
        lock(&self.ledgers).entry(region.id).or_insert_with(new).clone()
    }

    /// Moves a ledger's accesses to pages. `own` is the calling thread's.
    #[cold]
    pub(crate) fn close(&self, ledger: &Ledger, own: &mut Ledgers) {
        own.hand_back();
        let mut runs = Vec::new();
        ledger.close(|access| {
            let is_its = |class: &Class| class.journalled() == Some(access.record.kind);
            let class = Class::ALL.iter().position(is_its).expect("it was journalled");
            access.shape.runs(&mut runs);
            self.each_line(ledger.region, &runs, |page, index, run| {
                page.touched[class][index] |= run.bytes;
                access.enter(&mut page.lines[index], run);
            });
        });
    }

    /// Whether the next tick is sure to come before the clock runs out, whatever other threads do.
    #[inline(always)]
    pub(crate) fn has_time(&self) -> bool {
        self.clock.load(Relaxed) < 1 << 31
    }

    /// Once the clock runs out, everything counts as ordered.
    #[inline(always)]
    pub(crate) fn tick(&self, company: Company) -> u32 {
        company.increment(&self.clock).min(u32::MAX.into()) as u32
    }

    /// Visits each run's page, with the index of its line there.
    #[inline(always)]
    pub(crate) fn each_line(
        &self,
        region: u64,
        runs: &[Run],
        mut visit: impl FnMut(&mut Page, usize, Run),
    ) {
        if runs.len() >= SCATTERED {
            self.warm(region, runs);
        }
        for runs in runs.chunk_by(|a, b| a.line / PAGE == b.line / PAGE) {
            let number = runs[0].line / PAGE;
            let mut shard = lock(&self.shards[number as usize % SHARDS]);
            let page = shard.entry((region, number)).or_default();
            for &run in runs {
                visit(page, (run.line / LINE) as usize % PAGE_LINES, run);
            }
        }
    }

    /// Brings the shadow of scattered runs into the cache. With no lock between them, misses overlap.
    #[inline(never)]
    pub(crate) fn warm(&self, region: u64, runs: &[Run]) {
        if runs[0].line.abs_diff(runs[runs.len() / 2].line) < SCATTERED as u64 * PAGE {
            return;
        }
        let shards = self.shards.each_ref().map(lock);
        let place = |run: &Run| {
            let (number, index) = (run.line / PAGE, (run.line / LINE) as usize % PAGE_LINES);
            let page = shards[number as usize % SHARDS].get(&(region, number))?;
            Some((&page.lines[index], &page.touched[Class::Read as usize][index]))
        };
        let places: SmallVec<[_; 64]> = runs.iter().filter_map(place).collect();
        let sum = places.iter().fold(0, |sum, (line, touched)| sum ^ line.ends() ^ **touched);
        std::hint::black_box(sum);
    }

    /// Empties the shadow, and returns the ranges touched by region and class, with these other `reads`.
    pub(crate) fn take_ranges(
        &self,
        reads: Vec<(u64, Range<u64>)>,
    ) -> FxHashMap<(u64, Class), Vec<Range<u64>>> {
        let mut pages: Vec<_> =
            self.shards.iter().flat_map(|shard| std::mem::take(&mut *lock(shard))).collect();
        pages.sort_unstable_by_key(|&(key, _)| key);
        let mut all = FxHashMap::<_, Coverage>::default();
        for ((region, number), page) in pages {
            for (class, lines) in Class::ALL.into_iter().zip(&page.touched) {
                if lines.iter().any(|&bytes| bytes != 0) {
                    all.entry((region, class)).or_default().add_lines(number * PAGE, lines);
                }
            }
        }
        for (region, ledger) in std::mem::take(&mut *lock(&self.ledgers)) {
            let journals: SmallVec<[_; 1]> = ledger.take_journals().collect();
            for class in Class::ALL {
                let is_held = |kind: &Kind| journals.iter().any(|journal| journal.holds(*kind));
                if let Some(kind) = class.journalled().filter(is_held) {
                    all.entry((region, class)).or_default().add_journals(
                        &journals,
                        kind,
                        ledger.extent(),
                    );
                }
            }
            journals.into_iter().for_each(Journal::recycle);
        }
        for (region, range) in reads {
            all.entry((region, Class::Read)).or_default().add(range);
        }
        all.into_iter().map(|(key, coverage)| (key, coverage.into_ranges())).collect()
    }
}
