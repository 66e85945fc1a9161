//! Addresses for allocations, with a gap after each so that an overrun hits no neighbour.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, Weak};

use doorbell_host::lock;

use super::host_pages::HostPages;
use crate::base::pages::{Bytes, PAGE, Pages, Window};
use crate::base::{Checks, Config};

/// Blocks up to this size are cut from shared chunks: a process has only so many mappings.
const LARGEST_SHARED: u64 = 2 << 20;
const LARGEST_CHUNK: u64 = 256 << 20;

/// Large blocks start on a huge page, as the driver's do. Device `malloc` relies on it.
const HUGE_PAGE: u64 = 2 << 20;

/// What the host finds at an arena's addresses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum HostView {
    /// Nothing, so that it faults on them.
    Hidden,
    /// The very mapping that the device uses.
    Contents,
    /// A second mapping of the contents, whose page tables show what the host has touched.
    Twin,
}

impl HostView {
    pub(super) fn of_device(config: &Config) -> Self {
        match (config.profile.large_bar, config.checks) {
            (false, _) => Self::Hidden,
            (true, Checks::All) => Self::Twin,
            (true, _) => Self::Contents,
        }
    }
}

/// Hands out blocks whose sizes are powers of two.
pub(super) struct Arena {
    view: HostView,
    /// Who watches the host's view, which is then a twin, and whether it is of device memory.
    watcher: Option<(Arc<HostPages>, bool)>,
    state: Mutex<State>,
    chunks: Mutex<Vec<Weak<Chunk>>>,
}

#[derive(Default)]
struct State {
    /// The newest chunk, its size, and how much of it is taken.
    current: Option<(Arc<Chunk>, u64, u64)>,
    /// Returned blocks, by the logarithm of their size.
    free: [Vec<(Arc<Chunk>, u64)>; LARGEST_SHARED.ilog2() as usize + 1],
}

struct Chunk {
    watcher: Option<Arc<HostPages>>,
    contents: Pages,
    addresses: Option<Window>,
    view: HostView,
}

impl Chunk {
    /// The first of the addresses that it hands out.
    fn address(&self) -> u64 {
        self.addresses.as_ref().map_or(self.contents.address(), Window::address)
    }
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.watcher.iter().for_each(|it| it.forget_chunk(self.address()));
    }
}

pub(crate) struct Block {
    chunk: Arc<Chunk>,
    offset: u64,
    size: u64,
    arena: Option<Arc<Arena>>,
}

impl Arena {
    pub(super) fn new(view: HostView) -> Arc<Self> {
        Arc::new(Self { view, watcher: None, state: Mutex::default(), chunks: Mutex::default() })
    }

    pub(super) fn watched(pages: &Arc<HostPages>, is_device: bool) -> Arc<Self> {
        let (watcher, (state, chunks)) = (Some((pages.clone(), is_device)), Default::default());
        Arc::new(Self { view: HostView::Twin, watcher, state, chunks })
    }

    fn chunk(&self, size: u64, huge: bool) -> io::Result<Arc<Chunk>> {
        let (contents, addresses) = match self.view {
            HostView::Hidden => (Pages::zeroed(size)?, Some(Window::inaccessible(0, size)?)),
            HostView::Contents => (Pages::zeroed(size)?, None),
            HostView::Twin => Pages::with_window(size).map(|(ours, hosts)| (ours, Some(hosts)))?,
        };
        let (contents, watcher) = (contents.huge(huge), self.watcher.clone().map(|it| it.0));
        let chunk = Arc::new(Chunk { watcher, contents, addresses, view: self.view });
        if let Some((pages, is_device)) = &self.watcher {
            let addresses = chunk.address()..chunk.address() + size;
            // SAFETY: the two views are twins, and the chunk is forgotten before they are unmapped.
            unsafe { pages.watch_chunk(addresses, chunk.contents.address(), *is_device) };
        }
        let mut chunks = lock(&self.chunks);
        if chunks.len() == chunks.capacity() {
            chunks.retain(|chunk| chunk.strong_count() > 0);
        }
        chunks.push(Arc::downgrade(&chunk));
        Ok(chunk)
    }

    /// Whether `address` is in a block or a gap, and so is not ordinary host memory.
    pub(super) fn contains(&self, address: u64) -> bool {
        self.extents().iter().any(|extent| extent.contains(&address))
    }

    /// The addresses that it hands out.
    pub(super) fn extents(&self) -> Vec<Range<u64>> {
        let extent = |chunk: Arc<Chunk>| chunk.address()..chunk.address() + chunk.contents.size();
        lock(&self.chunks).iter().filter_map(Weak::upgrade).map(extent).collect()
    }

    /// A page-aligned block with at least a page to spare after `size` bytes.
    pub(super) fn take(self: &Arc<Self>, size: u64) -> io::Result<Block> {
        let padded = size.next_multiple_of(PAGE) + PAGE;
        if padded > LARGEST_SHARED {
            let size = padded + LARGEST_SHARED;
            let chunk = self.chunk(size + HUGE_PAGE, true)?;
            let start = chunk.address();
            let offset = start.next_multiple_of(HUGE_PAGE) - start;
            return Ok(Block { chunk, offset, size, arena: None });
        }
        let size = padded.next_power_of_two();
        let mut state = lock(&self.state);
        let (chunk, offset) = match (state.free[size.ilog2() as usize].pop(), &mut state.current) {
            (Some(returned), _) => returned,
            (None, Some((chunk, capacity, used))) if *used + size <= *capacity => {
                *used += size;
                (chunk.clone(), *used - size)
            }
            (None, current) => {
                let last = current.as_ref().map_or(0, |current| current.1);
                let capacity = (last * 2).clamp(LARGEST_SHARED, LARGEST_CHUNK);
                (current.insert((self.chunk(capacity, false)?, capacity, size)).0.clone(), 0)
            }
        };
        Ok(Block { chunk, offset, size, arena: Some(self.clone()) })
    }
}

impl Block {
    pub(super) fn address(&self) -> u64 {
        self.chunk.address() + self.offset
    }

    pub(crate) fn contents(&self) -> Bytes<'_> {
        self.chunk.contents.bytes().slice(self.offset, self.size)
    }

    fn set_freed(&self, is_freed: bool) {
        let addresses = self.address()..self.address() + self.size;
        self.chunk.watcher.iter().for_each(|it| it.set_freed(addresses.clone(), is_freed));
    }

    /// Gives its pages back to the system. They read as zeros, and count as untouched.
    pub(crate) fn discard(&self) {
        self.set_freed(true);
        match self.chunk.view {
            HostView::Twin => self.contents().discard_shared(),
            _ => self.contents().discard(),
        }
    }

    /// Calls `visit` with the offsets of each page in `offsets` that the host may have touched.
    ///
    /// The system maps a page into the host's view at the first touch, even one by a system call.
    /// If it will not say which are mapped, they all count.
    pub(super) fn each_touched(&self, offsets: Range<u64>, mut visit: impl FnMut(Range<u64>)) {
        /// An entry's bits for a page that is present, and one that is swapped out.
        const IN_USE: u64 = 3 << 62;
        let Ok(table) = File::open("/proc/self/pagemap") else { return visit(offsets) };
        let (mut entries, page) = ([0_u64; 1024], rustix::param::page_size() as u64);
        let pages =
            (self.address() + offsets.start) / page..(self.address() + offsets.end).div_ceil(page);
        for first in pages.clone().step_by(entries.len()) {
            let entries = &mut entries[..(pages.end - first).min(1024) as usize];
            if table.read_exact_at(bytemuck::cast_slice_mut(entries), first * 8).is_err() {
                entries.fill(IN_USE);
            }
            for (number, _) in (first..).zip(entries).filter(|it| *it.1 & IN_USE != 0) {
                let offset = |number: u64| (number * page).saturating_sub(self.address());
                visit(offset(number)..offset(number + 1));
            }
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some(arena) = &self.arena {
            self.set_freed(false);
            lock(&arena.state).free[self.size.ilog2() as usize]
                .push((self.chunk.clone(), self.offset));
        }
    }
}
