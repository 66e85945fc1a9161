//! Fixed patterns in which lanes read other lanes.

use crate::arch::Family;
use crate::base::vector::mask_where;

/// A fixed pattern of lanes, from DPP or `ds_swizzle_b32`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Permutation {
    pub(crate) from: [u8; 64],
    /// The lanes that have a source.
    pub(crate) sourced: u64,
    /// The lanes that may be written.
    pub(crate) enabled: u64,
    /// A lane whose source is missing or inactive reads 0; otherwise it is not written.
    pub(crate) zero_fills: bool,
    /// Inactive lanes count as sources.
    pub(crate) fetches_inactive: bool,
}

impl Permutation {
    pub(crate) fn new(
        source: impl Fn(usize) -> Option<usize>,
        enabled: u64,
        zero_fills: bool,
    ) -> Self {
        let from = std::array::from_fn(|lane| source(lane).unwrap_or(0) as u8);
        Self {
            from,
            sourced: mask_where(|lane| source(lane).is_some()),
            enabled,
            zero_fills,
            fetches_inactive: false,
        }
    }

    /// The lane that `lane` reads, unless it gets 0 or is not written.
    pub(crate) fn source(&self, lane: usize, exec: u64) -> Option<usize> {
        let from = usize::from(self.from[lane]) % 64;
        let is_readable = self.fetches_inactive || exec >> from & 1 != 0;
        (self.sourced >> lane & 1 != 0 && is_readable).then_some(from)
    }

    /// The lanes that are written.
    pub(crate) fn written(&self, exec: u64) -> u64 {
        exec & self.enabled
            & mask_where(|lane| self.zero_fills || self.source(lane, exec).is_some())
    }

    pub(crate) fn dpp(
        family: Family,
        control: u32,
        rows: u32,
        banks: u32,
        zero_fills: bool,
    ) -> Option<Self> {
        let (control, n) = (control as usize, control as usize & 15);
        let source = |lane: usize| {
            let (row, column) = (lane & !15, lane & 15);
            Some(match control {
                0x000..=0x0FF => Some(lane & !3 | control >> (2 * (lane & 3)) & 3),
                0x101..=0x10F => (column + n < 16).then_some(lane + n),
                0x111..=0x11F => column.checked_sub(n).map(|column| row + column),
                0x121..=0x12F => Some(row + (column + 16 - n) % 16),
                0x130..=0x13F | 0x142 | 0x143 if family != Family::Gfx9 => return None,
                0x160..=0x16F if family != Family::Gfx9 => Some(lane ^ n),
                0x130 => (lane < 63).then_some(lane + 1),
                0x134 => Some((lane + 1) % 64),
                0x138 => lane.checked_sub(1),
                0x13C => Some((lane + 63) % 64),
                0x140 => Some(lane ^ 15),
                0x141 => Some(lane ^ 7),
                0x142 => row.checked_sub(1),
                0x143 => (lane >= 32).then_some(31),
                0x150..=0x15F => Some(row + n),
                _ => return None,
            })
        };
        source(0)?;
        let enabled = mask_where(|lane| rows >> (lane / 16) & banks >> (lane / 4 % 4) & 1 != 0);
        Some(Self::new(|lane| source(lane).flatten(), enabled, zero_fills))
    }

    /// Each lane of every eight has three bits of `selects` that name its source.
    pub(crate) fn dpp8(selects: u32) -> Self {
        Self::new(|lane| Some(lane & !7 | selects as usize >> (3 * (lane & 7)) & 7), !0, true)
    }

    pub(crate) fn swizzle(pattern: u32) -> Self {
        let pattern = pattern as usize;
        let (low, middle, high) = (pattern & 31, pattern >> 5 & 31, pattern >> 10 & 31);
        let source = |lane: usize| match pattern {
            // The FFT pattern: a bit reversal.
            0xE000.. => {
                let reversed = usize::from((lane as u8 & 31).reverse_bits() >> 3);
                reversed >> low.count_ones() | lane & (low | 32)
            }
            0xC000.. => {
                let step = if high & 1 != 0 { 32 - middle } else { middle };
                lane & (low | 32) | (lane + step) & !low & 31
            }
            0x8000.. => lane & !3 | pattern >> (2 * (lane & 3)) & 3,
            _ => lane & 32 | (lane & low | middle) ^ high,
        };
        Self::new(|lane| Some(source(lane)), !0, true)
    }
}

/// Each lane reads within its own row of 16, or with `across` its neighbour. The selects are four
/// bits for each column or, if `by_lane`, each lane's own.
#[derive(Clone, Copy)]
pub(crate) struct RowPermutation {
    pub(crate) across: bool,
    pub(crate) by_lane: bool,
}

impl RowPermutation {
    pub(crate) fn source(self, lane: usize, selects: [u32; 2]) -> usize {
        let column =
            if self.by_lane { selects[0] } else { selects[lane / 8 % 2] >> (4 * (lane % 8)) };
        (lane & !15 ^ usize::from(self.across) << 4) | column as usize & 15
    }
}
