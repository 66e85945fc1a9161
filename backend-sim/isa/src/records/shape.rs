//! Where one instruction's bytes lie.

use std::ops::Range;

use super::shadow::{LINE, Run, Spacing, each_run_of_range};
use crate::base::vector::{Lanes, first_lane};
use crate::base::written::low_bits;

/// One unbroken range, or pieces of one length that is at most a line.
#[derive(Clone, Copy)]
pub(crate) struct Shape<'a> {
    pub(crate) origin: u64,
    /// Where each piece starts, from `origin`. There is at least one.
    pub(crate) starts: &'a [u32],
    /// The first lane of each piece.
    pub(crate) lanes: u64,
    pub(crate) len: u16,
    /// As in [`Spacing`].
    pub(crate) stride: i8,
}

impl Shape<'_> {
    #[inline(always)]
    pub(crate) fn unbroken(start: u64, len: u16, lane: usize, stride: i8) -> Self {
        Self { origin: start, starts: &[0], lanes: 1 << lane, len, stride }
    }

    #[inline(always)]
    pub(crate) fn pieces(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        let starts = self.starts.iter().map(|&start| self.origin + u64::from(start));
        starts.map(|start| start..start + u64::from(self.len))
    }

    #[inline(always)]
    pub(crate) fn hull(&self) -> Range<u64> {
        let (least, most) = match self.starts {
            &[only] => (only, only),
            starts => starts.iter().fold((!0, 0), |ends, &it| (it.min(ends.0), it.max(ends.1))),
        };
        self.origin + u64::from(least)..self.origin + u64::from(most) + u64::from(self.len)
    }

    /// Whether each piece ends before the next starts.
    #[inline(always)]
    pub(crate) fn is_ascending(&self) -> bool {
        let pairs = self.starts.iter().zip(&self.starts[1..]);
        pairs.fold(true, |all, (&first, &next)| all & (first + u32::from(self.len) <= next))
    }

    /// Whether `test` holds wherever it falls in a bitmap that starts at the address `base`, has a
    /// bit for each `UNIT` bytes and `WIDTH` bits in a cell. A cell may come more than once, or with no bits.
    #[inline(always)]
    pub(crate) fn all_cells<const UNIT: u64, const WIDTH: u64>(
        &self,
        base: u64,
        mut test: impl FnMut(Cell) -> bool,
    ) -> bool {
        let origin = self.origin.wrapping_sub(base);
        let all = low_bits(WIDTH);
        // The first bit of a piece, and its last.
        let ends = |start: u32| {
            let start = origin.wrapping_add(start.into());
            (start / UNIT, (start + u64::from(self.len) - 1) / UNIT)
        };
        let (first, last) = ends(self.starts[0]);
        let mut cell = Cell { index: (first / WIDTH) as usize, bits: 0, is_repeated: false };
        if self.starts.len() == 1 {
            cell.bits = all << (first % WIDTH) & all;
            while cell.index < (last / WIDTH) as usize {
                if !test(cell) {
                    return false;
                }
                (cell.index, cell.bits) = (cell.index + 1, all);
            }
            return test(Cell { bits: cell.bits & all >> (WIDTH - 1 - last % WIDTH), ..cell });
        }
        // A piece is at most a line, so it falls in one cell or in two.
        const { assert!(UNIT * WIDTH >= LINE) };
        let mut starts = self.starts;
        // Pieces that lie far apart seldom share a cell, so joining them is not worth trying.
        if u64::from(starts[0].abs_diff(starts[1])) >= UNIT * WIDTH {
            while let [start, rest @ ..] = starts
                && let (first, last) = ends(*start)
                && first / WIDTH == last / WIDTH
            {
                let (index, bits) =
                    ((first / WIDTH) as usize, !0 >> (63 - (last - first)) << (first % WIDTH));
                if !test(Cell { index, bits, is_repeated: false }) {
                    return false;
                }
                starts = rest;
            }
        }
        for &start in starts {
            let (first, last) = ends(start);
            let (index, ones) = ((first / WIDTH) as usize, !0 >> (63 - (last - first)));
            if index != cell.index {
                if !test(cell) {
                    return false;
                }
                cell = Cell { index, bits: 0, is_repeated: false };
            }
            let bits = ones << (first % WIDTH) & all;
            cell.is_repeated |= cell.bits & bits != 0;
            cell.bits |= bits;
            if last / WIDTH != first / WIDTH {
                if !test(cell) {
                    return false;
                }
                cell = Cell {
                    index: index + 1,
                    bits: all >> (WIDTH - 1 - last % WIDTH),
                    is_repeated: false,
                };
            }
        }
        test(cell)
    }

    #[inline(always)]
    pub(crate) fn each_cell<const UNIT: u64, const WIDTH: u64>(
        &self,
        base: u64,
        mut visit: impl FnMut(Cell),
    ) {
        self.all_cells::<UNIT, WIDTH>(
            base,
            #[inline(always)]
            |cell| {
                visit(cell);
                true
            },
        );
    }

    /// Splits it by line.
    #[inline(always)]
    pub(crate) fn runs(&self, out: &mut Vec<Run>) {
        out.clear();
        let (stride, size) = (self.stride, u64::from(self.len));
        let (first, address) = (first_lane(self.lanes), self.origin + u64::from(self.starts[0]));
        if self.starts.len() == 1 {
            return each_run_of_range(address, size, first, stride as u8, |run| out.push(run));
        }
        let start = |lane: usize, address: u64| {
            let lanes = Spacing { first: lane as u8, origin: (address % LINE) as u8, stride };
            Run { line: address & !(LINE - 1), bytes: 0, lanes }
        };
        let (mut run, ones) = (start(first, address), low_bits(size));
        for (lane, Range { start: address, .. }) in Lanes(self.lanes).zip(self.pieces()) {
            let (line, offset) = (address & !(LINE - 1), address % LINE);
            if line != run.line {
                out.push(std::mem::replace(&mut run, start(lane, address)));
            }
            run.bytes |= ones << offset;
            if offset + size > LINE {
                let rest = Run { bytes: ones >> (LINE - offset), ..start(lane, line + LINE) };
                out.push(std::mem::replace(&mut run, rest));
            }
        }
        out.push(run);
    }
}

/// Part of a bitmap: the index of a word of it, and bits there.
#[derive(Clone, Copy)]
pub(crate) struct Cell {
    pub(crate) index: usize,
    pub(crate) bits: u64,
    /// More than one piece has some of these bits.
    pub(crate) is_repeated: bool,
}
