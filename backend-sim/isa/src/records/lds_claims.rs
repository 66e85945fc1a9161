//! Which words of LDS have been touched since the last barrier, and by one wave or by more.

use super::shape::Shape;

/// 64 words. Each pair of masks is the words touched, and the words written.
#[derive(Clone, Copy, Default)]
struct Cell {
    /// Cells of an earlier round are empty.
    round: u64,
    /// The last wave to come here, and what it has done since it came.
    wave: u32,
    own: [u64; 2],
    others: [u64; 2],
}

#[derive(Default)]
pub(crate) struct LdsClaims {
    cells: Vec<Cell>,
    round: u64,
}

impl LdsClaims {
    pub(crate) fn reserve(&mut self, bytes: usize) {
        self.cells.resize(self.cells.len().max(bytes.div_ceil(4 * 64)), Cell::default());
    }

    #[inline(always)]
    pub(crate) fn clear(&mut self) {
        self.round += 1;
    }

    /// Claims a plain access's words. It returns false if the access may race with another wave's.
    #[inline(always)]
    pub(crate) fn claim(&mut self, wave: u32, shape: &Shape<'_>, writes: bool) -> bool {
        shape.all_cells::<4, 64>(
            0,
            #[inline(always)]
            |part| {
                let (cell, words) = (&mut self.cells[part.index], part.bits);
                if cell.round != self.round {
                    *cell = Cell { round: self.round, wave, ..Cell::default() };
                } else if cell.wave != wave {
                    let others = [cell.others[0] | cell.own[0], cell.others[1] | cell.own[1]];
                    (cell.wave, cell.own, cell.others) = (wave, [0; 2], others);
                }
                cell.own[0] |= words;
                cell.own[1] |= if writes { words } else { 0 };
                cell.others[usize::from(!writes)] & words == 0
            },
        )
    }
}
