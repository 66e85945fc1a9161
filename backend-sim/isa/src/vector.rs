//! A vector register, and lane masks. The loops here are shaped for the auto-vectoriser, and use
//! `while` so that unoptimised builds stay usable.

use std::ops::{Index, IndexMut};

/// One 32-bit value for each of a wave's lanes.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, align(64))]
pub(crate) struct Vector(pub(crate) [u32; 64]);

/// Runs `$body` with `$lane` bound to each lane in turn.
macro_rules! each_lane {
    ($lane:ident => $body:expr) => {{
        let mut $lane = 0;
        while $lane < 64 {
            $body;
            $lane += 1;
        }
    }};
}
pub(crate) use each_lane;

/// For each byte of a lane mask, its eight lanes as all-ones or zero.
static EXPANDED: [[u32; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut i = 0;
    while i < 256 * 8 {
        table[i / 8][i % 8] = 0u32.wrapping_sub(((i / 8) >> (i % 8)) as u32 & 1);
        i += 1;
    }
    table
};

impl Vector {
    pub(crate) const ZERO: Self = Self([0; 64]);

    #[inline(always)]
    pub(crate) fn splat(value: u32) -> Self {
        Self([value; 64])
    }

    #[inline(always)]
    pub(crate) fn from_fn(mut value: impl FnMut(usize) -> u32) -> Self {
        let mut out = Self::ZERO;
        each_lane!(lane => out.0[lane] = value(lane));
        out
    }

    /// All-ones in the lanes of `mask`, and zero elsewhere.
    #[inline(always)]
    pub(crate) fn expand(mask: u64) -> Self {
        let mut out = Self::ZERO;
        let chunks = out.0.as_chunks_mut::<8>().0;
        let mut chunk = 0;
        while chunk < 8 {
            chunks[chunk] = EXPANDED[(mask >> (8 * chunk)) as u8 as usize];
            chunk += 1;
        }
        out
    }

    /// The mask of the lanes whose top bit is set.
    #[inline(always)]
    pub(crate) fn signs(&self) -> u64 {
        mask_where(|lane| (self.0[lane] as i32) < 0)
    }

    /// Takes the lanes of `mask` from `new`.
    #[inline(always)]
    pub(crate) fn merge(&mut self, new: &Self, mask: u64) {
        if mask == !0 {
            *self = *new;
        } else {
            let take = Self::expand(mask);
            each_lane!(l => self.0[l] ^= (self.0[l] ^ new.0[l]) & take.0[l]);
        }
    }
}

impl Index<usize> for Vector {
    type Output = u32;

    #[inline(always)]
    fn index(&self, lane: usize) -> &u32 {
        &self.0[lane]
    }
}

impl IndexMut<usize> for Vector {
    #[inline(always)]
    fn index_mut(&mut self, lane: usize) -> &mut u32 {
        &mut self.0[lane]
    }
}

/// The mask of the lanes for which `test` holds.
#[inline(always)]
pub(crate) fn mask_where(test: impl Fn(usize) -> bool) -> u64 {
    let (mut low, mut high, mut lane) = (0u32, 0u32, 0);
    while lane < 32 {
        low |= (test(lane) as u32) << lane;
        high |= (test(lane + 32) as u32) << lane;
        lane += 1;
    }
    low as u64 | (high as u64) << 32
}

/// The set bits of a mask, lowest first.
#[derive(Clone, Copy)]
pub(crate) struct Lanes(pub(crate) u64);

impl Iterator for Lanes {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        if self.0 == 0 {
            return None;
        }
        let lane = first_lane(self.0);
        self.0 &= self.0 - 1;
        Some(lane)
    }
}

/// The lowest lane of a mask, or lane 0 if it is empty.
#[inline(always)]
pub(crate) fn first_lane(mask: u64) -> usize {
    mask.trailing_zeros() as usize & 63
}
