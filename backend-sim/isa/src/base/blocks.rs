//! The blocks that device code has taken from one allocation with `malloc`.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, MutexGuard};

use super::lock::lock;
use super::report::Site;

/// The blocks of the device heap that lie in one allocation. The emulator fills it in.
#[derive(Default)]
pub struct HeapBlocks {
    is_used: AtomicBool,
    blocks: Mutex<Blocks>,
}

/// By address. A freed block stays until another takes some of its bytes.
#[derive(Default)]
pub(crate) struct Blocks(BTreeMap<u64, Block>);

pub(crate) struct Block {
    pub(crate) range: Range<u64>,
    /// Where it was allocated or, once it is freed, where that was done.
    pub(crate) site: Site,
    pub(crate) is_freed: bool,
}

impl HeapBlocks {
    #[inline(always)]
    pub(crate) fn is_used(&self) -> bool {
        self.is_used.load(Acquire)
    }

    /// `None` if it has never held a block.
    #[inline(always)]
    pub(crate) fn used(&self) -> Option<MutexGuard<'_, Blocks>> {
        self.is_used().then(|| lock(&self.blocks))
    }

    pub(crate) fn add(&self, new: Block) {
        let Blocks(blocks) = &mut *lock(&self.blocks);
        while let Some((&start, old)) = blocks.range(..new.range.end).next_back()
            && old.range.end > new.range.start
        {
            blocks.remove(&start);
        }
        blocks.insert(new.range.start, new);
        self.is_used.store(true, Release);
    }
}

impl Blocks {
    /// The last block that starts at or below `address`, and the first above it.
    pub(crate) fn around(&self, address: u64) -> [Option<&Block>; 2] {
        let below = self.0.range(..=address).next_back();
        [below, self.0.range(address.saturating_add(1)..).next()].map(|it| Some(it?.1))
    }

    pub(crate) fn starting_at(&mut self, address: u64) -> Option<&mut Block> {
        self.0.get_mut(&address)
    }
}

impl fmt::Debug for HeapBlocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HeapBlocks").finish_non_exhaustive()
    }
}
