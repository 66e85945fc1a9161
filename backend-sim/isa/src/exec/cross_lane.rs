//! Instructions whose lanes are not independent.

use crate::base::vector::{Lanes, Vector, Words, first_lane, mask_where};
use crate::instruction::permutation::RowPermutation;
use crate::instruction::registers::{EXEC, Register, SAVED_EXEC};
use crate::state::op::{Handlers, Op, detail, hot, plain};
use crate::state::wave::Wave;

pub(crate) const SELECT: Handlers = hot!(|wave, op| {
    let take = Words::<N>::expand::<V>(op.scalar[0].pair(wave));
    let (a, b) = (&wave.vector(op.src[0]).0, &wave.vector(op.src[1]).0);
    let out = Words::<N>::from_fn(|l| a[l] ^ (a[l] ^ b[l]) & take.0[l]);
    wave.write_with::<N, V>(op.dst, &out)
});

pub(crate) const SWAP: Handlers = plain!(|wave, op| {
    let (source, old) = (*wave.vector(op.src[0]), *wave.vector(op.dst));
    wave.write(op.dst, &source);
    wave.write(op.src[0], &old)
});

/// Bits 0 and 3 of the immediate choose the source's and the destination's half.
pub(crate) const SWAP_HALVES: Handlers = plain!(|wave, op| for lane in Lanes(wave.exec()) {
    let places = [(op.src[0], 16 * (op.immediate & 1)), (op.dst, 16 * (op.immediate >> 3 & 1))];
    let halves = places.map(|(register, shift)| wave.vector(register)[lane] >> shift & 0xFFFF);
    for ((register, shift), half) in places.into_iter().rev().zip(halves) {
        let word = &mut wave.vector_mut(register)[lane];
        *word = *word & !(0xFFFF << shift) | half << shift;
    }
});

/// Gives `lanes` of `dst` the value in the lane that `from` names. Bit 0 of the immediate lets
/// inactive lanes be read. Failing that, bit 1 makes them give 0, and otherwise `dst` is left alone.
fn fetch(
    wave: &mut Wave,
    op: &Op,
    dst: Register,
    lanes: u64,
    values: &Vector,
    from: impl Fn(usize) -> usize,
) {
    let exec = wave.exec();
    for lane in Lanes(exec & lanes) {
        if exec >> from(lane) & 1 != 0 || op.immediate & 1 != 0 {
            wave.vector_mut(dst)[lane] = values[from(lane)];
        } else if op.immediate & 2 != 0 {
            wave.vector_mut(dst)[lane] = 0;
        }
    }
}

/// `v_permlane16` and its kin: see [`RowPermutation`].
pub(crate) fn permute_rows(wave: &mut Wave, op: &Op, across: bool, by_lane: bool) {
    let [values, low, high] = op.src.map(|register| *wave.vector(register));
    let rows = RowPermutation { across, by_lane };
    fetch(wave, op, op.dst, !0, &values, |lane| rows.source(lane, [low[lane], high[lane]]));
}

/// Swaps the destination's odd runs of `width` lanes with the source's even ones.
pub(crate) fn swap_rows(wave: &mut Wave, op: &Op, width: usize) {
    let (source, old) = (*wave.vector(op.src[0]), *wave.vector(op.dst));
    let odd = mask_where(|lane| lane & width != 0);
    fetch(wave, op, op.dst, odd, &source, |lane| lane ^ width);
    fetch(wave, op, op.src[0], !odd, &old, |lane| lane ^ width);
}

/// `v_permlane64_b32`, which does nothing in a wave of 32.
pub(crate) const SWAP_WAVE_HALVES: Handlers = plain!(|wave, op| if wave.lane_count() == 64 {
    let source = *wave.vector(op.src[0]);
    wave.write(op.dst, &Vector::from_fn(|lane| source[lane ^ 32]))
});

pub(crate) const READ_FIRST: Handlers = plain!(|wave, op| {
    wave.set_word(op.scalar_dst, wave.vector(op.src[0])[first_lane(wave.exec())])
});

pub(crate) const READ_LANE: Handlers = plain!(|wave, op| {
    let lane = op.scalar[1].word(wave) as usize % wave.lane_count();
    wave.set_word(op.scalar_dst, wave.vector(op.src[0])[lane])
});

pub(crate) const WRITE_LANE: Handlers = plain!(|wave, op| {
    let lane = op.scalar[1].word(wave) as usize % wave.lane_count();
    wave.vector_mut(op.dst)[lane] = op.scalar[0].word(wave)
});

/// Adds to the second source the number of the first's bits that stand for lower lanes.
macro_rules! count_below {
    ($half:literal) => {
        hot!(|wave, op| {
            let (a, b) = (&wave.vector(op.src[0]).0, &wave.vector(op.src[1]).0);
            let below = |lane: usize| (((1u64 << lane) - 1) >> $half) as u32;
            let out = Words::<N>::from_fn(|l| (a[l] & below(l)).count_ones().wrapping_add(b[l]));
            wave.write_with::<N, V>(op.dst, &out)
        })
    };
}
pub(crate) const COUNT_BELOW_LOW: Handlers = count_below!(0);
pub(crate) const COUNT_BELOW_HIGH: Handlers = count_below!(32);

/// Permutes the immediate's number of registers, then narrows `EXEC` to the lanes to be written.
pub(crate) const PERMUTE: Handlers = hot!(|wave, op| {
    let pattern = detail!(op, Permutation);
    let exec = wave.exec();
    let from = |lane: usize| pattern.from[lane] as usize % 64;
    let active = if exec == Words::<N>::ALL || pattern.fetches_inactive {
        !0
    } else {
        Words::<N>::mask_where::<V>(|lane| exec >> from(lane) & 1 != 0)
    };
    let valid = pattern.sourced & active;
    let keep = Words::<N>::expand::<V>(valid);
    for word in 0..op.immediate as u16 {
        let source = &wave.vector(op.src[0] + word).0;
        let out = Words::<N>::from_fn(|lane| source[from(lane)] & keep.0[lane]);
        wave.write_with::<N, V>(op.dst + word, &out);
    }
    wave.set_pair(SAVED_EXEC, exec);
    wave.set_pair(EXEC, exec & pattern.enabled & if pattern.zero_fills { !0 } else { valid })
});

/// `ds_bpermute_b32`: each lane reads from the lane it names. `scalar[1]` has the lanes that can be
/// read though they are inactive.
pub(crate) const PULL: Handlers = hot!(|wave, op| {
    let mut source = Vector::ZERO;
    source.merge(wave.vector(op.src[1]), wave.exec() | op.scalar[1].constant);
    let addresses = &wave.vector(op.src[0]).0;
    let out = Words::<N>::from_fn(|lane| source.0[op.addressed_lane(lane, addresses[lane])]);
    wave.write_with::<N, V>(op.dst, &out)
});

/// `ds_permute_b32`: each lane writes to the lane it names.
pub(crate) const PUSH: Handlers = plain!(|wave, op| {
    let mut out = Vector::ZERO;
    for lane in Lanes(wave.exec()) {
        out[op.addressed_lane(lane, wave.vector(op.src[0])[lane])] = wave.vector(op.src[1])[lane];
    }
    wave.write(op.dst, &out)
});
