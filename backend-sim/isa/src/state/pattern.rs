//! How the offsets of one instruction's lanes lie, and whether any is out of bounds.

use crate::base::vector::{Vector, Words, mask_where};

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

/// A word whose top bit is set if any offset passes `last`, which is below 2^31.
#[inline(always)]
pub(super) fn strays<const N: usize>(offsets: &Words<N>, last: u32) -> u32 {
    Words::<N>::from_fn(
        #[inline(always)]
        |l| offsets.0[l] | last.wrapping_sub(offsets.0[l]),
    )
    .union()
}

/// The pattern of `N` active lanes, and their [`strays`].
#[inline(always)]
pub(super) fn classify<const N: usize>(offsets: &Words<N>, size: u32, last: u32) -> (Pattern, u32) {
    // The first two lanes tell which kind of row to look for.
    let step = if offsets.0[1] == offsets.0[0] { 0 } else { size };
    let firsts = Words::<N>::from_rows(|row| [offsets.0[ROW * row]; ROW]);
    let steps = Words::<N>::from_rows(|_| std::array::from_fn(|column| column as u32 * step));
    let gaps = Words::<N>::from_fn(
        #[inline(always)]
        |l| offsets.0[l] ^ firsts.0[l].wrapping_add(steps.0[l]),
    );
    let follows =
        |row: usize| offsets.0[ROW * row] == offsets.0[0].wrapping_add((ROW * row) as u32 * size);
    let pattern = match (gaps.union(), step) {
        (1.., _) => Pattern::Scattered,
        (_, 0) => Pattern::Broadcasts,
        _ if (1..N / ROW).all(follows) => Pattern::Dense,
        _ => Pattern::Rows,
    };
    (pattern, strays(offsets, last))
}

/// Takes out the lanes whose bytes pass `len`.
#[inline(never)]
pub(super) fn drop_strays(offsets: &mut Vector, lanes: u64, size: u32, len: u32) -> u64 {
    let Some(last) = len.checked_sub(size) else { return 0 };
    let lanes = lanes & mask_where(|lane| offsets.0[lane] <= last);
    offsets.merge(&Vector::ZERO, !lanes);
    lanes
}
