//! Addresses for allocations, with a gap after each so that an overrun hits no neighbour.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use doorbell_host::lock;

use crate::base::pages::{Bytes, PAGE, Pages, Window};

/// Blocks up to this size are cut from shared chunks: a process has only so many mappings.
const LARGEST_SHARED: u64 = 2 << 20;
const LARGEST_CHUNK: u64 = 256 << 20;

/// Large blocks start on a huge page, as the driver's do. Device `malloc` relies on it.
const HUGE_PAGE: u64 = 2 << 20;

/// Hands out blocks whose sizes are powers of two.
#[derive(Debug)]
pub(super) struct Arena {
    /// Whether addresses are apart from contents, so that the host faults on them.
    hidden: bool,
    state: Mutex<State>,
    chunks: Mutex<Vec<Weak<Chunk>>>,
}

#[derive(Debug, Default)]
struct State {
    /// The newest chunk, its size, and how much of it is taken.
    current: Option<(Arc<Chunk>, u64, u64)>,
    /// Returned blocks, by the logarithm of their size.
    free: [Vec<(Arc<Chunk>, u64)>; LARGEST_SHARED.ilog2() as usize + 1],
}

#[derive(Debug)]
struct Chunk {
    contents: Pages,
    addresses: Option<Window>,
}

impl Chunk {
    /// The first of the addresses that it hands out.
    fn address(&self) -> u64 {
        self.addresses.as_ref().map_or(self.contents.address(), Window::address)
    }
}

#[derive(Debug)]
pub(crate) struct Block {
    chunk: Arc<Chunk>,
    offset: u64,
    size: u64,
    arena: Option<Arc<Arena>>,
}

impl Arena {
    pub(super) fn new(hidden: bool) -> Arc<Self> {
        Arc::new(Self { hidden, state: Mutex::default(), chunks: Mutex::default() })
    }

    fn chunk(&self, size: u64, huge: bool) -> io::Result<Arc<Chunk>> {
        let addresses = self.hidden.then(|| Window::inaccessible(0, size)).transpose()?;
        let chunk = Arc::new(Chunk { contents: Pages::zeroed(size)?.huge(huge), addresses });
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
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some(arena) = &self.arena {
            lock(&arena.state).free[self.size.ilog2() as usize]
                .push((self.chunk.clone(), self.offset));
        }
    }
}
