//! Computes the values that `lower::defer` has put off.

use crate::base::simd::{Portable, Simd};
use crate::base::vector::{Vector, Words};
use crate::instruction::registers::Register;
use crate::state::op::{Handlers, High, Scalar, Sum, hot};
use crate::state::wave::Wave;

/// What a register should hold in the active lanes, though no op has put it there.
#[derive(Clone, Copy)]
pub(crate) enum Deferred {
    Uniform(Register, Scalar),
    /// One word of a sum.
    Low(Register, Sum),
    High(Register, Sum),
    /// The lane mask, in scalar registers, of the carries out of a sum's low word.
    Carry(u8, Sum),
}

/// The low and the high word of each lane's sum, and its low word before the base is added.
#[inline(always)]
fn evaluate<const N: usize>(wave: &Wave, sum: &Sum) -> [Words<N>; 3] {
    let or_zero = |register: Option<Register>| register.map_or(&Vector::ZERO, |it| wave.vector(it));
    let (low, high, upper) =
        (wave.vector(sum.low), or_zero(sum.high.register()), or_zero(sum.upper));
    let (base, shift) = (sum.base.map(|it| it.word(wave)), u32::from(sum.shift) % 32);
    let sign = if sum.high == High::Sign { !0 } else { 0 };
    let (shifted, bottom) = Words::<N>::pair_from_fn(
        #[inline(always)]
        |l| (low.0[l] << shift, (low.0[l] << shift).wrapping_add(base[0])),
    );
    let top = Words::<N>::from_fn(
        #[inline(always)]
        |l| {
            let high = high.0[l] | (low.0[l] as i32 >> 31) as u32 & sign;
            (high << shift | low.0[l] >> 1 >> (31 - shift))
                .wrapping_add(upper.0[l])
                .wrapping_add(base[1])
                .wrapping_add((bottom.0[l] < shifted.0[l]).into())
        },
    );
    [bottom, top, shifted]
}

#[inline(always)]
fn carries<const N: usize, V: Simd>(wave: &Wave, sum: &Sum) -> u64 {
    let [bottom, _, shifted] = evaluate::<N>(wave, sum);
    wave.exec() & Words::<N>::mask_where::<V>(|lane| bottom.0[lane] < shifted.0[lane])
}

/// Writes a sum's low and high words to the active lanes of two registers.
#[inline(always)]
pub(super) fn expand<const N: usize, V: Simd>(wave: &mut Wave, sum: &Sum, dst: [Register; 2]) {
    let [low, high, _] = evaluate::<N>(wave, sum);
    wave.write_with::<N, V>(dst[0], &low);
    wave.write_with::<N, V>(dst[1], &high);
}

/// The low word goes to `dst`, and the high one to `src[0]`.
pub(crate) const EXPAND: Handlers =
    hot!(|wave, op| expand::<N, V>(wave, &op.sum, [op.dst, op.src[0]]));

pub(crate) const EXPAND_CARRY: Handlers =
    hot!(|wave, op| wave.set_mask(op.scalar_dst, carries::<N, V>(wave, &op.sum)));

/// Brings the registers up to date, for a wave that leaves its block half way.
#[cold]
pub(crate) fn recover(wave: &mut Wave, values: &[Deferred]) {
    // One value may be computed from the register that another is bound for.
    let (mut vectors, mut masks) = (Vec::new(), Vec::new());
    for value in values {
        match value {
            Deferred::Uniform(dst, it) => vectors.push((*dst, Vector::splat(it.word(wave)))),
            Deferred::Low(dst, sum) => vectors.push((*dst, evaluate(wave, sum)[0])),
            Deferred::High(dst, sum) => vectors.push((*dst, evaluate(wave, sum)[1])),
            Deferred::Carry(dst, sum) => masks.push((*dst, carries::<64, Portable>(wave, sum))),
        }
    }
    vectors.iter().for_each(|(dst, value)| wave.write(*dst, value));
    masks.iter().for_each(|&(dst, mask)| wave.set_mask(dst, mask));
}
