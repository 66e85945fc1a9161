//! The pages in which a C program's plain loads and stores are seen.
//!
//! Each *area* of them has two views. The program's is protected, and the simulator uses the other.
//! Work *claims* pages as it is submitted: a copy those of its ends, and a kernel every page, since
//! nobody knows what it will touch. Once work has run, the checks narrow its claim to what it did
//! touch, and they end the claim when the host has waited for it.
//!
//! Pages close at once. They open when the host has waited, or when it runs into one that need not be
//! closed. An access to a page that must stay closed is logged, and *stepped*: made through the other view.
//!
//! The table's lock is held only with signals blocked, and by code that neither allocates nor touches
//! the program's view. So the fault handler may take it.

mod adopted;
mod area;
mod faults;
mod log;

use std::ops::{Deref, DerefMut, Range};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard};

use doorbell_host::lock;

pub use self::adopted::{Forking, Sharing};
use self::area::{Area, Page, Source};
pub(crate) use self::faults::Admission;
use self::faults::Budget;
use self::log::Log;
pub(crate) use self::log::Logged;
pub use self::log::{Stack, Toucher};
use crate::base::pages::Pages;
use crate::base::{clip, overlap, split};
use crate::event::Claim;

/// Each takes at least two of the 65,530 mappings that a process may have.
const MAX_AREAS: usize = 8192;

/// Which of the program's pages are closed, and why.
#[derive(Default)]
pub struct HostPages {
    table: Mutex<Table>,
    /// Held while pages are adopted, so that two threads do not take the same.
    adopting: Mutex<()>,
    has_areas: AtomicBool,
    has_log: AtomicBool,
    /// The unfinished kernels that may touch any area.
    kernels: AtomicU64,
    /// Set by whoever may open a page, before it reads `kernels`. A launch counts itself before it reads
    /// this, so it needs the lock only if there is something to close.
    may_have_open_pages: AtomicBool,
    /// The unfinished waits of [`Claim::Gate`].
    gates: AtomicU64,
    /// Counts the changes of claims.
    changes: AtomicU64,
    /// Accesses that were given an alias and have not been made yet.
    pub(crate) steps_under_way: AtomicU32,
}

#[derive(Default)]
struct Table {
    /// In order of address. This and `released` have room for all there can be.
    areas: Vec<Area>,
    released: Vec<Area>,
    /// Counts the areas that have gone.
    removals: u64,
    log: Log,
    budget: Budget,
}

/// The table, with the signal mask to put back.
struct Locked<'a> {
    table: Option<MutexGuard<'a, Table>>,
    mask: Option<u64>,
}

/// A way for the simulator to touch some of the program's addresses, for as long as this lives.
pub(crate) struct Reach {
    pub(crate) address: u64,
    _alias: Option<Arc<Pages>>,
    loan: Option<(Arc<HostPages>, Range<u64>)>,
}

fn set_signal_mask(mask: u64) -> u64 {
    let mut before = 0_u64;
    // SAFETY: both sets have the size that is given.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, libc::SIG_SETMASK, &mask, &mut before, 8) };
    before
}

impl Table {
    /// The areas that have any of these addresses.
    fn within(&mut self, range: &Range<u64>) -> &mut [Area] {
        let start = self.areas.partition_point(|it| it.addresses.end <= range.start);
        let count =
            self.areas[start..].iter().take_while(|it| overlap(&it.addresses, range)).count();
        &mut self.areas[start..start + count]
    }

    fn at(&mut self, address: u64) -> Option<&mut Area> {
        self.within(&(address..address.saturating_add(1))).first_mut()
    }
}

impl HostPages {
    /// The default one watches nothing, and costs nothing to make.
    pub(super) fn with_room() -> Self {
        let [areas, released] = [(); 2].map(|()| Vec::with_capacity(MAX_AREAS));
        let table = Table { areas, released, log: Log::new(), ..Table::default() };
        Self { table: Mutex::new(table), ..Self::default() }
    }

    fn lock(&self) -> Locked<'_> {
        let mask = Some(set_signal_mask(u64::MAX));
        Locked { table: Some(lock(&self.table)), mask }
    }

    /// Whether some unfinished kernel may touch any area. Call it with the table locked.
    fn is_unknown(&self) -> bool {
        self.may_have_open_pages.store(true, SeqCst);
        self.kernels.load(SeqCst) > 0
    }

    /// Adds an area if there is room, and if it `is_made` with the table locked.
    fn insert(&self, mut area: Area, is_made: impl FnOnce() -> bool) {
        self.drop_released();
        let mut table = self.lock();
        if table.areas.len() + table.released.len() < table.areas.capacity() && is_made() {
            self.has_areas.store(true, SeqCst);
            if self.is_unknown() || matches!(area.source, Source::Bar) {
                area.close();
            }
            let index = table.areas.partition_point(|it| it.addresses.end <= area.addresses.start);
            table.areas.insert(index, area);
        }
    }

    fn drop_released(&self) {
        let take = || self.lock().released.pop();
        while take().is_some() {}
    }

    /// # Safety
    /// As for [`Area::new`], until [`HostPages::forget_chunk`].
    pub(super) unsafe fn watch_chunk(&self, addresses: Range<u64>, alias: u64, is_device: bool) {
        let source = if is_device { Source::Bar } else { Source::Arena };
        // SAFETY: the caller's promise.
        self.insert(unsafe { Area::new(addresses, alias, source) }, || true);
    }

    pub(super) fn forget_chunk(&self, address: u64) {
        let mut table = self.lock();
        let index = table.areas.iter().position(|it| it.addresses.start == address);
        let _freed_once_unlocked = index.map(|index| table.areas.remove(index));
        drop(table);
    }

    /// Opens every page for good.
    pub(crate) fn stop(&self) {
        self.release(0..u64::MAX);
        if self.has_areas.swap(false, SeqCst) {
            let mut table = self.lock();
            table.areas.iter_mut().for_each(Area::open_for_good);
            let removals = table.removals + 1;
            let _freed_once_unlocked =
                std::mem::replace(&mut *table, Table { removals, ..Table::default() });
            drop(table);
        }
    }

    /// The addresses of the first area that has any of these.
    pub(crate) fn area_in(&self, range: Range<u64>) -> Option<Range<u64>> {
        let find = || Some(self.lock().within(&range).first()?.addresses.clone());
        self.has_areas.load(SeqCst).then(find)?
    }

    /// The parts of these sorted ranges in which the host's accesses cannot be seen.
    pub(crate) fn gaps(&self, ranges: &[Range<u64>]) -> Vec<Range<u64>> {
        self.outside(ranges, |area, range| area.watched_in(range))
    }

    /// The parts of these sorted ranges that are in no `part` of an area.
    fn outside(
        &self,
        ranges: &[Range<u64>],
        part: impl Fn(&Area, &Range<u64>) -> Option<Range<u64>>,
    ) -> Vec<Range<u64>> {
        let (Some(first), Some(last)) = (ranges.first(), ranges.last()) else { return Vec::new() };
        let first_from = |start: u64| {
            let rest = Some(start..last.end).filter(|it| !it.is_empty() && self.has_areas())?;
            self.lock().within(&rest).iter().find_map(|it| part(it, &rest))
        };
        let parts = std::iter::successors(first_from(first.start), |it| first_from(it.end));
        split(ranges, &Vec::from_iter(parts)).1
    }

    /// Narrows `range` to the part around `address` that is all in one area, or in none. Tells which.
    pub(crate) fn narrow(&self, range: &mut Range<u64>, address: u64) -> bool {
        let Some(mut table) = self.has_areas.load(SeqCst).then(|| self.lock()) else {
            return false;
        };
        if let Some(area) = table.at(address) {
            *range = area.addresses.clone();
            return true;
        }
        let others = table.within(&range.clone());
        others.iter().for_each(|it| clip(range, address, it.addresses.clone()));
        false
    }

    /// Where the simulator can touch `range`. If that is only partly in an area, its pages are opened.
    pub(super) fn reach(self: &Arc<Self>, range: Range<u64>) -> Reach {
        let mut reach = Reach { address: range.start, _alias: None, loan: None };
        let Some(mut table) = self.has_areas.load(SeqCst).then(|| self.lock()) else {
            return reach;
        };
        match table.within(&range) {
            [] => {}
            [area] if area.addresses.start <= range.start && range.end <= area.addresses.end => {
                reach.address = area.alias + (range.start - area.addresses.start);
                if let Source::Program { alias, .. } = &area.source {
                    reach._alias = Some(alias.clone());
                }
            }
            areas => {
                areas.iter_mut().for_each(|it| it.lend(&range, true, self.is_unknown()));
                reach.loan = Some((self.clone(), range));
            }
        }
        reach
    }

    /// Where `range` is in the other view, if it all lies in one arena of the host's.
    pub fn alias_in_arena(&self, range: &Range<u64>) -> Option<u64> {
        let mut table = self.lock();
        let area = table.at(range.start).filter(|it| range.end <= it.addresses.end)?;
        matches!(area.source, Source::Arena)
            .then(|| area.alias + (range.start - area.addresses.start))
    }

    /// Keeps the pages of `range` open, or ends that. Tells whether any is watched.
    pub(crate) fn lend(&self, range: &Range<u64>, is_lent: bool) -> bool {
        self.has_areas.load(SeqCst) && {
            let mut table = self.lock();
            let areas = table.within(range);
            areas.iter_mut().for_each(|it| it.lend(range, is_lent, self.is_unknown()));
            !areas.is_empty()
        }
    }

    /// Has the host's accesses to these pages logged as accesses to freed memory, or ends that.
    pub(super) fn set_freed(&self, pages: Range<u64>, is_freed: bool) {
        let mut table = self.lock();
        let Some(area) = table.at(pages.start) else { return };
        let is_unknown = self.is_unknown();
        area.count(&[pages], is_unknown, |page| page.is_freed = is_freed);
        if !is_freed && !is_unknown {
            area.open_stale();
        }
    }

    /// Makes a claim, or with a `change` of -1 ends one.
    pub(crate) fn claim(&self, claim: &Claim, change: i32) {
        self.changes.fetch_add(1, SeqCst);
        let add = |count: &mut u32| *count = count.saturating_add_signed(change);
        let count = |ranges: &[Range<u64>], change: &dyn Fn(&mut Page)| {
            let (Some(first), Some(last)) = (ranges.first(), ranges.last()) else { return };
            for area in self.lock().within(&(first.start..last.end)) {
                area.count(ranges, self.is_unknown(), change);
            }
        };
        match claim {
            Claim::Anything => {
                self.kernels.fetch_add(i64::from(change) as u64, SeqCst);
                if change > 0 && self.may_have_open_pages.load(SeqCst) {
                    let mut table = self.lock();
                    table.areas.iter_mut().for_each(Area::close);
                    self.may_have_open_pages.store(false, SeqCst);
                }
            }
            &Claim::Around(address) => {
                if let Some(area) = self.lock().at(address) {
                    add(&mut area.kernels);
                    if change > 0 {
                        area.close();
                    }
                }
            }
            Claim::Gate => _ = self.gates.fetch_add(i64::from(change) as u64, SeqCst),
            Claim::Reads(ranges) => count(ranges, &|page| add(&mut page.readers)),
            Claim::Writes(ranges) => count(ranges, &|page| add(&mut page.writers)),
        }
    }

    /// Opens the pages that nothing claims. The host may give them to system calls that are not seen.
    pub(crate) fn open_unclaimed(&self) {
        if self.has_areas.load(SeqCst) && self.kernels.load(SeqCst) == 0 {
            let mut table = self.lock();
            if !self.is_unknown() {
                table.areas.iter_mut().for_each(Area::open_stale);
            }
        }
    }

    /// Whether any page is watched.
    #[inline]
    pub fn has_areas(&self) -> bool {
        self.has_areas.load(SeqCst)
    }

    pub(crate) fn is_log_nearly_full(&self) -> bool {
        self.has_log() && self.lock().log.is_nearly_full()
    }

    #[inline]
    pub(crate) fn has_log(&self) -> bool {
        self.has_log.load(SeqCst)
    }

    /// The accesses that have been logged, oldest first.
    pub(crate) fn take_log(&self) -> Vec<Logged> {
        let mut taken = Vec::with_capacity(4);
        loop {
            let mut table = self.lock();
            let count = table.log.0.len();
            if count <= taken.capacity() {
                taken.append(&mut table.log.0);
                self.has_log.store(false, SeqCst);
                return taken;
            }
            drop(table);
            taken.reserve(2 * count);
        }
    }
}

impl Deref for Locked<'_> {
    type Target = Table;

    fn deref(&self) -> &Table {
        self.table.as_ref().expect("it is taken only on drop")
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut Table {
        self.table.as_mut().expect("it is taken only on drop")
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.table = None;
        self.mask.map(set_signal_mask);
    }
}

impl Reach {
    /// Whether the host's accesses go unseen meanwhile.
    pub(crate) fn is_loan(&self) -> bool {
        self.loan.is_some()
    }
}

impl Drop for Reach {
    fn drop(&mut self) {
        self.loan.iter().for_each(|(pages, range)| _ = pages.lend(range, false));
    }
}
