//! One run of watched pages, and the protection that each of them needs.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Zeroable;
use doorbell::Permission;

use crate::base::pages::{self, PAGE, Pages};

/// Past this many runs at once, the rest stay closed until the host touches them.
const MAX_RUNS: usize = 64;
/// A process has only so many mappings. After this many changes to parts of it, an area is closed as
/// a whole, which makes it one mapping again.
const MAX_FRAGMENTS: u32 = 512;

/// Why the host may not touch a page freely, or must be able to.
#[derive(Clone, Copy, Zeroable)]
pub(super) struct Page {
    pub(super) readers: u32,
    pub(super) writers: u32,
    /// The system calls that are using it.
    pub(super) loans: u16,
    /// One of those loans has no end, since libc has a lock there.
    pub(super) is_kept_open: bool,
    pub(super) is_freed: bool,
}

/// Whose the pages are.
pub(super) enum Source {
    /// The host's view of an arena's chunk.
    Arena,
    /// The same for device memory, which the host seldom touches. It stays closed until the host does.
    Bar,
    /// The program's, with a second view. Pages that were private have been moved to shared memory.
    Program { alias: Arc<Pages>, was_private: bool },
}

pub(super) struct Area {
    pub(super) addresses: Range<u64>,
    /// Where the same contents can always be touched.
    pub(super) alias: u64,
    pub(super) source: Source,
    pub(super) pages: Vec<Page>,
    /// Unfinished kernels that may touch any of it, besides those that may touch any area.
    pub(super) kernels: u32,
    pub(super) has_kept_open: bool,
    /// Every page that has ever had a count lies in this.
    counted: Range<usize>,
    loans: u32,
    /// Every page that is closed for a reason that has gone lies in this.
    stale: Range<usize>,
    is_closed: bool,
    /// Some page is open that should not be.
    is_leaky: bool,
    /// The pages that were opened last, for want of steps.
    given_up: Range<usize>,
    fragments: u32,
    closings: u64,
}

fn hull(one: &Range<usize>, other: &Range<usize>) -> Range<usize> {
    match (one.is_empty(), other.is_empty()) {
        (true, _) => other.clone(),
        (_, true) => one.clone(),
        _ => one.start.min(other.start)..one.end.max(other.end),
    }
}

impl Page {
    fn permission(self, is_unknown: bool) -> Permission {
        match self {
            Self { loans: 1.., .. } => Permission::ReadWrite,
            _ if is_unknown || self.is_freed || self.writers > 0 => Permission::None,
            Self { readers: 1.., .. } => Permission::Read,
            _ => Permission::ReadWrite,
        }
    }

    /// Whether no unfinished work could conflict with such an access.
    pub(super) fn allows(self, is_write: bool) -> bool {
        !self.is_freed && self.writers == 0 && (self.readers == 0 || !is_write)
    }
}

/// In each method, `is_unknown` says whether some unfinished kernel may touch any area.
impl Area {
    /// # Safety
    /// `addresses` must be whole pages of a shared mapping that is readable and writable, and `alias`
    /// the start of a second one. Both must last as long as the area. Faults in it must be handled.
    pub(super) unsafe fn new(addresses: Range<u64>, alias: u64, source: Source) -> Self {
        let pages = bytemuck::zeroed_vec(((addresses.end - addresses.start) / PAGE) as usize);
        let [counted, stale, given_up] = Default::default();
        Self {
            addresses,
            alias,
            source,
            pages,
            kernels: 0,
            has_kept_open: false,
            counted,
            loans: 0,
            stale,
            is_closed: false,
            is_leaky: false,
            given_up,
            fragments: 0,
            closings: 0,
        }
    }

    /// The pages that hold any of these addresses.
    pub(super) fn indices(&self, range: &Range<u64>) -> Range<usize> {
        let Range { start, end } = self.addresses;
        let offset = |address: u64| address.clamp(start, end) - start;
        (offset(range.start) / PAGE) as usize..offset(range.end).div_ceil(PAGE) as usize
    }

    fn addresses_of(&self, pages: &Range<usize>) -> Range<u64> {
        let address = |index: usize| self.addresses.start + index as u64 * PAGE;
        address(pages.start)..address(pages.end)
    }

    /// The first run of pages among these addresses that are watched.
    pub(super) fn watched_in(&self, range: &Range<u64>) -> Option<Range<u64>> {
        let Range { mut start, mut end } = self.indices(range);
        if self.has_kept_open {
            start = (start..end).find(|&it| !self.pages[it].is_kept_open)?;
            end = (start..end).find(|&it| self.pages[it].is_kept_open).unwrap_or(end);
        }
        Some(self.addresses_of(&(start..end)))
    }

    fn protect(&mut self, pages: Range<usize>, permission: Permission) -> bool {
        let is_whole = pages.len() == self.pages.len();
        self.fragments = if is_whole { 0 } else { self.fragments + 1 };
        self.is_closed = permission == Permission::None && (is_whole || self.is_closed);
        // SAFETY: the simulator touches these pages by their alias, or while it has them on loan.
        unsafe { pages::protect(self.addresses_of(&pages), permission) }.is_ok()
    }

    /// The first page from `start` on that needs another permission, or `end`.
    fn end_of_run(&self, Range { start, end }: Range<usize>, is_unknown: bool) -> usize {
        let permission = self.pages[start].permission(is_unknown);
        let is_usual = permission == Page::zeroed().permission(is_unknown);
        let searched = match is_usual {
            true if is_unknown && self.loans == 0 => 0..0,
            true => start.max(self.counted.start)..end.min(self.counted.end),
            false => start..end,
        };
        searched
            .into_iter()
            .find(|&it| self.pages[it].permission(is_unknown) != permission)
            .unwrap_or(end)
    }

    /// Gives these pages the protection that they need.
    fn apply(&mut self, mut pages: Range<usize>, is_unknown: bool) {
        let is_unknown = is_unknown || self.kernels > 0;
        for run in 0.. {
            if pages.is_empty() {
                return;
            }
            let is_rest = (run >= MAX_RUNS || self.fragments >= MAX_FRAGMENTS) && self.loans == 0;
            let (end, permission) = match is_rest {
                true => (pages.end, Permission::None),
                false => (
                    self.end_of_run(pages.clone(), is_unknown),
                    self.pages[pages.start].permission(is_unknown),
                ),
            };
            if is_rest || is_unknown {
                self.stale = hull(&self.stale, &pages);
            }
            if !self.protect(pages.start..end, permission) {
                return self.close_or_open_all();
            }
            pages.start = end;
        }
    }

    /// Makes one mapping of it, which the system has no cause to refuse.
    fn close_or_open_all(&mut self) {
        let (all, is_lent) = (0..self.pages.len(), self.loans > 0);
        self.protect(all.clone(), if is_lent { Permission::ReadWrite } else { Permission::None });
        (self.stale, self.is_leaky) = (all, is_lent);
    }

    /// Closes every page that is not on loan.
    pub(super) fn close(&mut self) {
        if self.is_closed {
            return;
        }
        (self.is_leaky, self.fragments, self.closings) = (false, 0, self.closings + 1);
        // A change of protection costs by the pages that are mapped in. So those are dropped, ever more
        // seldom, and only the ones that the host still uses come back.
        if self.closings >= 16
            && self.closings.is_power_of_two()
            && !matches!(self.source, Source::Bar)
        {
            // SAFETY: the mapping is shared, so its contents stay.
            unsafe { pages::unmap_shared_contents(self.addresses.clone()) };
        }
        self.apply(0..self.pages.len(), true);
    }

    /// Changes the counts of the pages that hold these addresses. Pages close at once, and open later.
    pub(super) fn count(
        &mut self,
        ranges: &[Range<u64>],
        is_unknown: bool,
        change: impl Fn(&mut Page),
    ) {
        let mut closing = 0..0;
        for range in ranges {
            let (pages, mut has_changed) = (self.indices(range), [false; 2]);
            for page in &mut self.pages[pages.clone()] {
                let rank = |page: &Page| page.permission(false) as u8;
                let before = rank(page);
                change(page);
                has_changed[0] |= rank(page) < before;
                has_changed[1] |= rank(page) > before;
            }
            self.counted = hull(&self.counted, &pages);
            if has_changed[0] || self.is_leaky {
                closing = hull(&closing, &pages);
            }
            if has_changed[1] {
                self.stale = hull(&self.stale, &pages);
            }
        }
        if !self.is_closed {
            self.apply(closing, is_unknown);
        }
    }

    /// Keeps the pages of `range` open, or ends that.
    pub(super) fn lend(&mut self, range: &Range<u64>, is_lent: bool, is_unknown: bool) {
        let pages = self.indices(range);
        let is_needless = !self.is_closed
            && !is_unknown
            && self.kernels == 0
            && !crate::base::overlap(&self.stale, &pages)
            && self.pages[pages.clone()].iter().all(|it| it.allows(true));
        let change = if is_lent { 1 } else { -1 };
        self.pages[pages.clone()]
            .iter_mut()
            .for_each(|it| it.loans = it.loans.saturating_add_signed(change));
        self.loans = self.loans.saturating_add_signed(change.into());
        self.counted = hull(&self.counted, &pages);
        if !is_needless {
            self.apply(pages, is_unknown);
        }
    }

    /// Opens the pages that need not be closed any more.
    pub(super) fn open_stale(&mut self) {
        if self.kernels == 0 && !matches!(self.source, Source::Bar) {
            let stale = std::mem::take(&mut self.stale);
            self.apply(stale, false);
        }
    }

    /// Opens a page that the host has touched, with the neighbours that need the same.
    pub(super) fn open_around(&mut self, index: usize) {
        let permission = self.pages[index].permission(false);
        let is_usual = permission == Permission::ReadWrite;
        let below =
            if is_usual { self.counted.start..index.min(self.counted.end) } else { 0..index };
        let before = below.rev().find(|&it| self.pages[it].permission(false) != permission);
        let run = before.map_or(0, |it| it + 1)..self.end_of_run(index..self.pages.len(), false);
        if run.len() == self.pages.len() {
            self.stale = 0..0;
        }
        self.open(run, permission);
    }

    /// Opens a page though work may be using it. If the host is moving through memory, it opens as
    /// many again as it has so far. Gives their addresses.
    pub(super) fn give_up(&mut self, index: usize) -> Range<u64> {
        if index != self.given_up.end || !self.is_leaky {
            self.given_up = index..index;
        }
        let pages = index..(index + self.given_up.len().max(1)).min(self.pages.len());
        self.open(pages.clone(), Permission::ReadWrite);
        (self.given_up.end, self.is_leaky) = (pages.end, true);
        self.addresses_of(&pages)
    }

    fn open(&mut self, pages: Range<usize>, permission: Permission) {
        if self.fragments >= MAX_FRAGMENTS && self.loans == 0 {
            self.close_or_open_all();
        }
        if !self.protect(pages, permission) {
            self.open_for_good();
        }
    }

    /// Lets the host touch all of it.
    pub(super) fn open_for_good(&mut self) {
        self.protect(0..self.pages.len(), Permission::ReadWrite);
        self.is_leaky = true;
    }
}
