//! A vector register, and lane masks. The loops here are shaped for the auto-vectoriser, and use
//! `while` so that unoptimised builds stay usable.

use std::mem::{MaybeUninit, transmute};
use std::ops::{Index, IndexMut};

/// One 32-bit value for each of a wave's lanes.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C, align(64))]
pub(crate) struct Vector(pub(crate) [u32; 64]);

type Unwritten = [MaybeUninit<u32>; 64];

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
        Self::pair_from_fn(
            #[inline(always)]
            |lane| (value(lane), 0),
        )
        .0
    }

    /// Fills two vectors in one pass. The optimiser does not always remove a first pass of zeros.
    #[inline(always)]
    pub(crate) fn pair_from_fn(mut values: impl FnMut(usize) -> (u32, u32)) -> (Self, Self) {
        let (mut first, mut second) = ([MaybeUninit::uninit(); 64], [MaybeUninit::uninit(); 64]);
        each_lane!(lane => {
            let pair = values(lane);
            (first[lane], second[lane]) = (MaybeUninit::new(pair.0), MaybeUninit::new(pair.1));
        });
        // SAFETY: every element was written, and a vector is just its 64 words.
        unsafe { (transmute::<Unwritten, Self>(first), transmute::<Unwritten, Self>(second)) }
    }

    /// Fills eight lanes at a time.
    #[inline(always)]
    pub(crate) fn from_rows(row: impl Fn(usize) -> [u32; 8]) -> Self {
        let rows = [row(0), row(1), row(2), row(3), row(4), row(5), row(6), row(7)];
        // SAFETY: both are 64 words.
        unsafe { transmute::<[[u32; 8]; 8], Self>(rows) }
    }

    /// All-ones in the lanes of `mask`, and zero elsewhere.
    #[inline(always)]
    pub(crate) fn expand(mask: u64) -> Self {
        Self::from_rows(
            #[inline(always)]
            |row| EXPANDED[(mask >> (8 * row)) as u8 as usize],
        )
    }

    /// The mask of the lanes whose top bit is set. The optimiser does not find this form itself.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub(crate) fn signs(&self) -> u64 {
        use std::arch::x86_64::{__m128i, _mm_movemask_epi8, _mm_packs_epi16, _mm_packs_epi32};
        // SAFETY: both are 256 bytes of plain integers.
        let quarters = unsafe { transmute::<Self, [[__m128i; 4]; 4]>(*self) };
        // SAFETY: every x86-64 processor has SSE2.
        let signs = |[a, b, c, d]: [__m128i; 4]| unsafe {
            _mm_movemask_epi8(_mm_packs_epi16(_mm_packs_epi32(a, b), _mm_packs_epi32(c, d))) as u64
        };
        signs(quarters[0])
            | signs(quarters[1]) << 16
            | signs(quarters[2]) << 32
            | signs(quarters[3]) << 48
    }

    /// The mask of the lanes whose top bit is set.
    #[cfg(not(target_arch = "x86_64"))]
    #[inline(always)]
    pub(crate) fn signs(&self) -> u64 {
        let mut mask = 0;
        each_lane!(lane => mask |= ((self.0[lane] >> 31) as u64) << lane);
        mask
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

impl Default for Vector {
    fn default() -> Self {
        Self::ZERO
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
    Vector::from_fn(
        #[inline(always)]
        |lane| (test(lane) as u32).wrapping_neg(),
    )
    .signs()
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
