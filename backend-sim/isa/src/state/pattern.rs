//! How the offsets of one instruction's lanes lie, and whether any is out of bounds.

use crate::base::simd::Simd;
use crate::base::vector::{Vector, Words, each_lane, first_lane, mask_where};

/// Rows of tiles are nearly always a multiple of this many lanes wide.
pub(crate) const ROW: usize = 8;

/// How the lanes' addresses lie.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pattern {
    /// Each active lane's bytes follow those of the lane before it, idle or not.
    Dense,
    /// Every lane of the wave is active, and each [`ROW`] of lanes is dense.
    Rows,
    /// Every lane is active, and each [`ROW`] of lanes shares one address.
    Broadcasts,
    Scattered,
}

/// The most bytes that a lane moves.
const WIDEST: usize = 16;

/// For waves of 32 and of 64 lanes, and for each size, the offsets of lanes that follow one another.
static STEPS: [[Vector; WIDEST + 1]; 2] = {
    let mut table = [[Vector::ZERO; WIDEST + 1]; 2];
    each_lane!(wide in 2 => each_lane!(size in WIDEST + 1 => each_lane!(lane in 32 << wide => {
        table[wide][size].0[lane] = (lane * size) as u32
    })));
    table
};

/// The offsets of `N` dense lanes from the first. Further lanes have 0.
#[inline(always)]
pub(super) fn steps<const N: usize>(size: u32) -> &'static Vector {
    &STEPS[N / 64][size as usize]
}

/// Whether each of `N` indices is `step` more than the one before it, with no regard to overflow.
#[inline(always)]
pub(crate) fn follow<const N: usize, V: Simd>(indices: &Vector, step: u32) -> bool {
    let (first, steps) = (indices.0[0], steps::<N>(step));
    first.wrapping_add((N as u32 - 1) * step) == indices.0[N - 1]
        && !Words::<N>::from_fn(
            #[inline(always)]
            |l| indices.0[l].wrapping_sub(steps.0[l]) ^ first,
        )
        .has_any::<V>(!0)
}

/// Whether any offset passes `last`, which is below 2^31.
#[inline(always)]
pub(super) fn has_strays<const N: usize, V: Simd>(offsets: &Words<N>, last: u32) -> bool {
    Words::<N>::from_fn(
        #[inline(always)]
        |l| offsets.0[l] | last.wrapping_sub(offsets.0[l]),
    )
    .has_any::<V>(1 << 31)
}

/// The pattern of some lanes, and their offsets with 0 for the rest.
#[inline(always)]
pub(super) fn classify<const N: usize, V: Simd>(
    offsets: &Words<N>,
    lanes: u64,
    size: u32,
) -> (Pattern, Words<N>) {
    if lanes == Words::<N>::ALL {
        return (classify_all::<N, V>(offsets, size), *offsets);
    }
    let (first, active) = (first_lane(lanes) % N, Words::<N>::expand::<V>(lanes));
    let steps = steps::<N>(size);
    let start = offsets.0[first].wrapping_sub(steps.0[first]);
    let (kept, gaps) = Words::<N>::pair_from_fn(
        #[inline(always)]
        |l| {
            (
                offsets.0[l] & active.0[l],
                (offsets.0[l] ^ start.wrapping_add(steps.0[l])) & active.0[l],
            )
        },
    );
    (if gaps.has_any::<V>(!0) { Pattern::Scattered } else { Pattern::Dense }, kept)
}

/// The pattern of `N` active lanes.
#[inline(always)]
fn classify_all<const N: usize, V: Simd>(offsets: &Words<N>, size: u32) -> Pattern {
    // The first two lanes tell which kind of row to look for.
    let is_shared = offsets.0[1] == offsets.0[0];
    let steps = steps::<N>(if is_shared { 0 } else { size });
    // Where lane 0 would be, going by each lane.
    let origins = Words::<N>::from_fn(
        #[inline(always)]
        |l| offsets.0[l].wrapping_sub(steps.0[l]),
    );
    let by_row = Words::<N>::from_rows(
        #[inline(always)]
        |row| [origins.0[ROW * row]; ROW],
    );
    if origins.differs_from::<V>(&by_row) {
        Pattern::Scattered
    } else if is_shared {
        Pattern::Broadcasts
    } else if origins.differs_from::<V>(&Words::splat(offsets.0[0])) {
        Pattern::Rows
    } else {
        Pattern::Dense
    }
}

/// Takes out the lanes whose bytes pass `len`.
#[inline(never)]
pub(super) fn drop_strays(offsets: &mut Vector, lanes: u64, size: u32, len: u32) -> u64 {
    let Some(last) = len.checked_sub(size) else { return 0 };
    let lanes = lanes & mask_where(|lane| offsets.0[lane] <= last);
    offsets.merge(&Vector::ZERO, !lanes);
    lanes
}
