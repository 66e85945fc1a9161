//! The program's own pages, while they are watched.
//!
//! The device needs a second view of them, and only shared memory can have one. So private pages are
//! moved to shared memory, and back before anything could tell: a release, or a fork.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use doorbell::Permission;
use doorbell_host::lock;

use super::area::{Area, Source};
use super::{HostPages, Locked};
use crate::base::overlap;
use crate::base::pages::{self, Bytes, Pages};

/// A step is one instruction, unless a signal's handler interrupts it and never returns.
const LONGEST_STEP: Duration = Duration::from_secs(1);

/// How the program mapped some pages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharing {
    /// For itself.
    Private,
    /// With `MAP_SHARED`.
    Shared,
}

/// What a child will need in place of the pages that it would share. No page changes state meanwhile.
pub struct Forking<'a> {
    table: Locked<'a>,
    copies: Vec<(u64, Pages)>,
}

fn private_copy(area: &Area) -> Option<Pages> {
    let Source::Program { alias, was_private: true } = &area.source else { return None };
    let copy = Pages::zeroed(alias.size()).ok()?;
    copy.bytes().copy_to_zeroed(alias.bytes());
    Some(copy)
}

impl HostPages {
    /// Watches those of these pages that are not watched yet, if `sharing` knows how they are mapped.
    ///
    /// # Safety
    /// Such pages must be readable and writable, and stay mapped until [`HostPages::release`].
    pub(crate) unsafe fn adopt(
        &self,
        pages: Range<u64>,
        sharing: &dyn Fn(Range<u64>) -> Option<Sharing>,
    ) {
        let _turn = lock(&self.adopting);
        for gap in self.outside(&[pages], |area, _| Some(area.addresses.clone())) {
            let (size, sharing) = (gap.end - gap.start, sharing(gap.clone()));
            let views = match sharing {
                Some(Sharing::Private) => Pages::with_window(size).map(|it| (it.0, Some(it.1))),
                Some(Sharing::Shared) => {
                    // SAFETY: the caller's promise.
                    unsafe { Pages::view_of(gap.clone()) }.map(|it| (it, None))
                }
                None => continue,
            };
            let Ok((alias, window)) = views else { continue };
            let alias = Arc::new(alias);
            let source = Source::Program { alias: alias.clone(), was_private: window.is_some() };
            // SAFETY: the area is used only once the window is in its place.
            let area = unsafe { Area::new(gap.clone(), alias.address(), source) };
            // SAFETY: the caller's promise. A thread that stores meanwhile waits for the table's lock.
            self.insert(area, || unsafe {
                let Some(window) = window else { return true };
                let is_moved = pages::protect(gap.clone(), Permission::Read).is_ok() && {
                    alias.bytes().copy_to_zeroed(Bytes::new(gap.start, size));
                    window.replace(gap.start).is_ok()
                };
                _ = pages::protect(gap.clone(), Permission::ReadWrite);
                is_moved
            });
        }
    }

    /// Stops watching the program's pages that hold any of `range`, and all that were adopted with
    /// them. It neither allocates nor frees, so an allocator may be the caller.
    pub fn release(&self, range: Range<u64>) {
        if !self.has_areas.load(SeqCst) {
            return;
        }
        let (mut table, began) = (self.lock(), Instant::now());
        let is_due = |it: &Area| {
            matches!(it.source, Source::Program { .. }) && overlap(&it.addresses, &range)
        };
        while let Some(index) = table.areas.iter().position(is_due) {
            // A store through the other view would be lost. Whoever makes one may need the lock first.
            if self.steps_under_way.load(SeqCst) > 0 && began.elapsed() < LONGEST_STEP {
                drop(table);
                std::thread::yield_now();
                table = self.lock();
                continue;
            }
            let mut area = table.areas.remove(index);
            // SAFETY: the pages are the area's, and a thread that stores meanwhile waits for the lock.
            unsafe {
                _ = pages::protect(area.addresses.clone(), Permission::Read);
                private_copy(&area).map(|copy| copy.replace(area.addresses.start));
            }
            area.open_for_good();
            table.removals += 1;
            table.released.push(area);
        }
    }

    /// As [`HostPages::release`], but for the pages that some other range `is_needed` for.
    pub(crate) fn release_unless(&self, range: Range<u64>, is_needed: impl Fn(Range<u64>) -> bool) {
        let mut next = range.start;
        while let Some(area) = self.area_in(next..range.end) {
            next = area.end;
            if !is_needed(area.clone()) {
                self.release(area);
            }
        }
        self.drop_released();
    }

    /// Call this just before a fork. The parent then drops the result.
    pub fn prepare_fork(&self) -> Forking<'_> {
        let mut copies = Vec::with_capacity(super::MAX_AREAS);
        let table = self.lock();
        copies.extend(
            table.areas.iter().filter_map(|it| Some((it.addresses.start, private_copy(it)?))),
        );
        Forking { table, copies }
    }
}

impl Forking<'_> {
    /// Gives the child its own pages, and opens all the others.
    pub fn finish_in_child(mut self) {
        for (address, copy) in self.copies {
            // SAFETY: the copy has the contents of the pages there, and the child has only this thread.
            _ = unsafe { copy.replace(address) };
        }
        self.table.areas.iter_mut().for_each(Area::open_for_good);
    }
}
