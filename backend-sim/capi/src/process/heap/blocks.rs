//! Shadow memory that finds the live heap block around any address, with no lock or allocation.
//!
//! The address space is cut into chunks, and a chunk's shadow is mapped when a block first starts in
//! it. Noting a block or forgetting it takes constant time, since it is kept in one place only:
//!
//! - A small block has its size in the shadow bytes of its first two granules.
//! - A larger one is in the level whose unit is the largest that it is not smaller than, in the slot
//!   of the unit that it starts in. No other block of that level can start in the same unit.
//!
//! A look-up then searches back from the address, by no more than a block of each level is long.
//! Only a block's owner writes its entry, and the program orders that before any use of the block.

use std::ops::Range;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU8, AtomicU32, AtomicU64};

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

const ADDRESS_BITS: u32 = 48;
const CHUNK_BITS: u32 = 28;
const GRANULE: u64 = 16;
/// The size of each level's unit, as a power of two. Blocks below the first are small.
const LEVELS: [u32; 5] = [12, 16, 20, 24, CHUNK_BITS];
pub(super) const UNIT: u64 = 1 << LEVELS[0];
const UNITS: usize = 1 << (CHUNK_BITS - LEVELS[0]);

/// In a granule's byte: a block starts here, and the low six bits are those of its size.
const STARTS: u8 = 0x80;
/// The next granule's byte has the rest of the size, and never has [`STARTS`] set.
const CONTINUES: u8 = 0x40;
/// In a slot's size.
const OWNS_ITS_PAGES: u64 = 1 << 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Block {
    pub(super) start: u64,
    pub(super) size: u64,
    /// Whether its first and last pages hold no other data of the program's.
    pub(super) owns_its_pages: bool,
}

impl Block {
    pub(super) fn end(self) -> u64 {
        self.start + self.size
    }

    pub(super) fn bytes(self) -> Range<u64> {
        self.start..self.end()
    }
}

/// All zeroes is an empty one.
#[repr(C)]
struct Shadow {
    /// The levels, each half as far from the start as the one below, so the small ones share a page.
    slots: [Slot; 2 * UNITS],
    /// How many watched ranges touch each unit.
    watchers: [AtomicU32; UNITS],
    /// The one to spare is for a block that starts in the last granule.
    granules: [AtomicU8; (1 << CHUNK_BITS) / GRANULE as usize + 1],
}

struct Slot {
    /// Zero if the slot is empty.
    start: AtomicU64,
    size: AtomicU64,
}

static SHADOWS: [AtomicPtr<Shadow>; 1 << (ADDRESS_BITS - CHUNK_BITS)] =
    [const { AtomicPtr::new(null_mut()) }; _];
/// The size of the largest block so far in each level, which bounds a search.
static LARGEST: [AtomicU64; LEVELS.len()] = [const { AtomicU64::new(0) }; _];

/// Maps zeroes that cost nothing until they are touched. It leaves `errno` and the heap alone.
pub(super) fn map_lazily<T>() -> Option<*mut T> {
    let (access, flags) =
        (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
    // SAFETY: the mapping is new, and the advice changes no contents.
    unsafe {
        let memory = mm::mmap_anonymous(null_mut(), size_of::<T>(), access, flags).ok()?;
        let _ = mm::madvise(memory, size_of::<T>(), Advice::LinuxNoHugepage);
        Some(memory.cast())
    }
}

impl Shadow {
    #[inline(always)]
    fn of(address: u64) -> Option<&'static Self> {
        // SAFETY: the pointer is null, or to a shadow that is never unmapped.
        unsafe { SHADOWS.get((address >> CHUNK_BITS) as usize)?.load(Acquire).as_ref() }
    }

    #[cold]
    fn create(address: u64) -> Option<&'static Self> {
        let entry = SHADOWS.get((address >> CHUNK_BITS) as usize)?;
        let new = map_lazily::<Self>()?;
        if entry.compare_exchange(null_mut(), new, AcqRel, Acquire).is_err() {
            // SAFETY: no other thread has seen it.
            let _ = unsafe { mm::munmap(new.cast(), size_of::<Self>()) };
        }
        Self::of(address)
    }

    #[inline(always)]
    fn slot(&self, bits: u32, address: u64) -> &Slot {
        &self.slots[(1 << (CHUNK_BITS - bits)) + index(address, bits)]
    }

    #[inline(always)]
    fn small_at(&self, start: u64) -> Option<Block> {
        let granule = index(start, GRANULE.ilog2());
        let first = self.granules[granule].load(Relaxed);
        if first & STARTS == 0 {
            return None;
        }
        let rest =
            if first & CONTINUES == 0 { 0 } else { self.granules[granule + 1].load(Relaxed) };
        let size = u64::from(first & 63) | u64::from(rest & 63) << 6;
        Some(Block { start, size, owns_its_pages: false })
    }

    fn large_at(&self, start: u64) -> Option<(&Slot, Block)> {
        LEVELS.iter().find_map(|&bits| {
            let slot = self.slot(bits, start);
            Some((slot, slot.block().filter(|it| it.start == start)?))
        })
    }
}

impl Slot {
    fn block(&self) -> Option<Block> {
        let (start, size) = (self.start.load(Acquire), self.size.load(Acquire));
        let (owns_its_pages, size) = (size & OWNS_ITS_PAGES != 0, size & !OWNS_ITS_PAGES);
        // The size of a block that has taken the slot meanwhile must not be paired with this start.
        (start != 0 && self.start.load(Relaxed) == start).then_some(Block {
            start,
            size,
            owns_its_pages,
        })
    }
}

/// Which piece of `1 << bits` bytes, within its chunk, holds `address`.
#[inline(always)]
fn index(address: u64, bits: u32) -> usize {
    (address as usize & ((1 << CHUNK_BITS) - 1)) >> bits
}

/// A block that shares its first granule with another is left out. Some allocators pack those of 8 bytes so.
#[inline(always)]
pub(super) fn note(Block { start, size, owns_its_pages }: Block) {
    if start == 0 || start & (GRANULE - 1) != 0 {
        return;
    }
    let Some(shadow) = Shadow::of(start).or_else(|| Shadow::create(start)) else { return };
    if size < UNIT {
        let (granule, mut first) = (index(start, GRANULE.ilog2()), STARTS | size as u8 & 63);
        if size > 63 {
            shadow.granules[granule + 1].store((size >> 6) as u8, Relaxed);
            first |= CONTINUES;
        }
        return shadow.granules[granule].store(first, Relaxed);
    }
    let level = LEVELS.partition_point(|bits| size >> bits != 0) - 1;
    if LARGEST[level].load(Relaxed) < size {
        LARGEST[level].fetch_max(size, Relaxed);
    }
    let slot = shadow.slot(LEVELS[level], start);
    slot.size.store(if owns_its_pages { size | OWNS_ITS_PAGES } else { size }, Release);
    slot.start.store(start, Release);
}

/// Gives the block that started at `start`, if one was known.
#[inline(always)]
pub(super) fn forget(start: u64) -> Option<Block> {
    let shadow = Shadow::of(start).filter(|_| start & (GRANULE - 1) == 0)?;
    if let Some(block) = shadow.small_at(start) {
        shadow.granules[index(start, GRANULE.ilog2())].store(0, Relaxed);
        return Some(block);
    }
    let (slot, block) = shadow.large_at(start)?;
    slot.start.store(0, Relaxed);
    Some(block)
}

pub(super) fn starting_at(start: u64) -> Option<Block> {
    let shadow = Shadow::of(start).filter(|_| start & (GRANULE - 1) == 0)?;
    shadow.small_at(start).or_else(|| Some(shadow.large_at(start)?.1))
}

/// The block that `address` is in.
///
/// A block that was freed behind this library's back, as by `__libc_free`, leaves its entry. Of
/// several candidates the one that ends last is taken, so such an entry never cuts a live block short.
pub(super) fn holding(address: u64) -> Option<Block> {
    let back = |length: u64, bits: u32| {
        (address.saturating_sub(length) >> bits..=address >> bits).map(move |it| it << bits)
    };
    let small = back(UNIT, GRANULE.ilog2()).filter_map(|it| Shadow::of(it)?.small_at(it));
    let large = LEVELS.iter().zip(&LARGEST).flat_map(|(&bits, largest)| {
        back(largest.load(Relaxed), bits)
            .filter_map(move |it| Shadow::of(it)?.slot(bits, it).block())
    });
    small.chain(large).filter(|it| it.bytes().contains(&address)).max_by_key(|it| it.end())
}

fn units(range: &Range<u64>) -> impl Iterator<Item = u64> {
    (range.start / UNIT..range.end.div_ceil(UNIT)).map(|it| it * UNIT)
}

/// Counts one more watched range, or one fewer. Returns false if there is no shadow for some of it.
pub(super) fn count_watcher(range: &Range<u64>, change: i32) -> bool {
    let count = |unit| {
        let shadow = Shadow::of(unit).or_else(|| Shadow::create(unit))?;
        Some(shadow.watchers[index(unit, LEVELS[0])].fetch_add(change as u32, Relaxed))
    };
    units(range).all(|unit| count(unit).is_some())
}

/// False only if no watched range overlaps `range`.
#[inline]
pub(super) fn may_be_watched(range: &Range<u64>) -> bool {
    units(range).any(|unit| {
        Shadow::of(unit).is_some_and(|it| it.watchers[index(unit, LEVELS[0])].load(Relaxed) != 0)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Blocks of every level, packed across the edges of chunks, against a plain list.
    #[test]
    fn every_address_finds_the_block_that_a_list_does() {
        let mut state = 1_u64;
        let mut random = |below: u64| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 24) % below
        };
        for round in 0..40 {
            let (mut next, mut live) = ((1 << 40) - 16 * random(4), Vec::new());
            for _ in 0..60 {
                let bits = random(if round % 2 == 0 { 14 } else { 31 });
                let size = [1 << bits, (1 << bits) - 1, random(1 << bits)][random(3) as usize];
                let owns_its_pages = size >= UNIT && random(2) == 0;
                live.push(Block { start: next, size, owns_its_pages });
                next += size.max(1).next_multiple_of(16) + 16 * random(2);
            }
            live.iter().copied().for_each(note);
            let all = live.clone();
            live.retain(|it| random(3) != 0 || forget(it.start) != Some(*it));
            for Block { start, size, .. } in all {
                for at in
                    [start - 1, start, start + random(size + 1), start + size - 1, start + size]
                {
                    assert_eq!(
                        holding(at),
                        live.iter().copied().find(|it| it.bytes().contains(&at))
                    );
                    assert_eq!(starting_at(at), live.iter().copied().find(|it| it.start == at));
                }
            }
            live.iter().for_each(|it| assert_eq!(forget(it.start), Some(*it)));
        }
    }

    #[test]
    fn an_entry_that_was_left_behind_does_not_cut_a_block_short() {
        let block = |start, size| Block { start, size, owns_its_pages: false };
        note(block((1 << 44) + 64, 16));
        note(block(1 << 44, 1000));
        assert_eq!(holding((1 << 44) + 70), Some(block(1 << 44, 1000)));
    }
}
