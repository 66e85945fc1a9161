//! Which words of a region of global memory have been read or written, and by one access or by more.
//!
//! There are two bits for each word, in cells of 32 words: the low half of a cell says that a word
//! was read, and the high half that nobody may write it.
//!
//! | Low | High | |
//! |---|---|---|
//! | 1 | 0 | Read once |
//! | 1 | 1 | Read more than once |
//! | 0 | 1 | Written |

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::access::Kind;
use super::company::Company;
use super::journal::Journal;
use super::shape::{Cell, Shape};

/// The bytes that a cell stands for.
const CELL: u64 = 4 * 32;
/// A chunk may have this many cells for each work-group, which take less time to clear than it takes to start.
const CELLS_PER_GROUP: u64 = 16;
/// But no more than this many on that account.
const MOST_CELLS: u64 = 1 << 18;

pub(super) struct Claims {
    /// Each is made when it is first needed, and holds two to the power of `shift` cells.
    chunks: Box<[OnceLock<Box<[AtomicU64]>>]>,
    shift: u32,
}

impl Claims {
    /// For a region of `len` bytes, in a dispatch of this many groups.
    pub(super) fn new(len: u64, groups: u64) -> Self {
        // The table and one chunk are about as large, which is the least for a small dispatch to clear.
        let cells = len.div_ceil(CELL).max(1);
        let ample = groups.saturating_mul(CELLS_PER_GROUP).min(cells).min(MOST_CELLS);
        let shift = (cells.ilog2() / 2 + 2).max(ample.next_power_of_two().ilog2());
        Self { chunks: (0..=cells >> shift).map(|_| OnceLock::new()).collect(), shift }
    }

    #[inline(always)]
    pub(super) fn cell(&self, index: usize) -> &AtomicU64 {
        let shift = self.shift;
        let new = move || (0..1 << shift).map(|_| AtomicU64::new(0)).collect();
        &self.chunks[index >> shift].get_or_init(new)[index & ((1 << shift) - 1)]
    }

    /// The chunk that has all of these offsets, if one does yet, and the offset at which it starts.
    #[inline(always)]
    pub(super) fn chunk_of(&self, offsets: Range<u64>) -> Option<(u64, &[AtomicU64])> {
        let shift = self.shift + CELL.ilog2();
        let index = Some(offsets.start >> shift).filter(|&it| it == (offsets.end - 1) >> shift)?;
        Some((index << shift, self.chunks.get(index as usize)?.get()?))
    }
}

/// The cells from the address `start` on, which `at` finds by their index.
pub(super) struct Cells<F> {
    pub(super) start: u64,
    pub(super) at: F,
    pub(super) company: Company,
}

impl<'a, F: Fn(usize) -> &'a AtomicU64> Cells<F> {
    /// Claims the words of a plain access, whose thread has this journal. It returns false if the
    /// access may race, and may by then have claimed some.
    #[inline(always)]
    pub(super) fn claim(
        &self,
        journal: &Journal,
        (kind, agent): (Kind, u32),
        shape: &Shape<'_>,
    ) -> bool {
        if kind == Kind::Read {
            return self.read(shape);
        }
        // A wave may write what only it has read. If it has, the first word shows a read.
        let word = (shape.origin + u64::from(shape.starts[0]) - self.start) / 4;
        let was_reader = (self.at)(word as usize / 32).load(Relaxed) >> (word % 32) & 1 != 0
            && journal.has_just_read(agent, *shape);
        let foreign = if was_reader { 0 } else { !0 };
        self.update(
            shape,
            #[inline(always)]
            |[read, barred], part| {
                let words = part.bits as u32;
                (!part.is_repeated && (barred | read & foreign) & words == 0)
                    .then_some([read & !words, barred | words])
            },
        )
    }

    #[inline(always)]
    pub(super) fn read(&self, shape: &Shape<'_>) -> bool {
        self.update(
            shape,
            #[inline(always)]
            |[read, barred], part| {
                let words = part.bits as u32;
                (barred & !read & words == 0).then_some([read | words, barred | read & words])
            },
        )
    }

    /// Changes each cell that a shape falls in, until `change` refuses. It is given the cell's halves
    /// and the shape's part of it.
    #[inline(always)]
    fn update(
        &self,
        shape: &Shape<'_>,
        change: impl Fn([u32; 2], Cell) -> Option<[u32; 2]>,
    ) -> bool {
        shape.all_cells::<4, 32>(
            self.start,
            #[inline(always)]
            |part| {
                self.company.update(
                    (self.at)(part.index),
                    #[inline(always)]
                    |old| {
                        let [low, high] = change([old as u32, (old >> 32) as u32], part)?;
                        Some(u64::from(low) | u64::from(high) << 32)
                    },
                )
            },
        )
    }
}
