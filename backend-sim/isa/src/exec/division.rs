//! The steps of a correctly rounded division that read and write lane masks.

use super::lanes::{by_lane, inputs};
use crate::base::float::{F32, F64, Format, Rounding};
use crate::base::simd::Simd;
use crate::base::vector::{Lanes, Words};
use crate::instruction::registers::VCC;
use crate::state::op::{Op, detail};
use crate::state::wave::Wave;

/// The power of two by which division's operands are scaled, and the gap between their exponents
/// that calls for it.
fn division_scale(format: Format) -> (i32, i32) {
    if format == F32 { (64, 96) } else { (128, 768) }
}

/// `v_div_scale`: by how much to scale `value`, which is one of the other two operands, so that
/// Newton's method meets no denormal; and whether that changes the quotient.
#[inline(always)]
fn scale_for_division(format: Format, [value, denominator, numerator]: [u64; 3]) -> (i32, bool) {
    let (scale, gap) = division_scale(format);
    let (top, bottom) = (format.exponent(numerator), format.exponent(denominator));
    let only = |operand: u64, scale| if value == operand { scale } else { 0 };
    let tiny_reciprocal =
        format.magnitude(denominator) > (2 * format.bias() as u64 - 1) << format.mantissa_bits;
    let tiny_quotient = top - bottom < 2 - format.bias() || top == 0 && bottom > format.bias() / 2;
    if top - bottom >= gap {
        (only(denominator, scale), true)
    } else if bottom == 0 {
        (scale, false)
    } else if tiny_reciprocal && tiny_quotient {
        (only(denominator, -scale), true)
    } else if tiny_reciprocal {
        (-scale, false)
    } else if tiny_quotient {
        (only(numerator, scale), true)
    } else if top <= format.mantissa_bits as i32 + 1 {
        (scale, false)
    } else {
        (0, false)
    }
}

#[inline(always)]
pub(crate) fn divide_scale<const N: usize, V: Simd>(wave: &mut Wave, op: &Op, format: Format) {
    let top = u16::from(format == F64);
    let (denominators, numerators) = (wave.vector(op.src[1] + top), wave.vector(op.src[2] + top));
    let moderate = |word: u32| {
        format.exponent(u64::from(word) << (32 * top)).abs_diff(format.bias())
            < format.bias() as u32 / 3
    };
    let unchanged = wave.exec()
        & Words::<N>::mask_where::<V>(
            #[inline(always)]
            |lane| moderate(denominators[lane]) & moderate(numerators[lane]),
        );
    let words = [*wave.vector(op.src[0]), *wave.vector(op.src[0] + top)];
    scale_extremes(wave, op, format, wave.exec() & !unchanged);
    wave.vector_mut(op.dst).merge(&words[0], unchanged);
    wave.vector_mut(op.dst + top).merge(&words[1], unchanged);
}

#[inline(never)]
fn scale_extremes(wave: &mut Wave, op: &Op, format: Format, lanes: u64) {
    let function = detail!(op, Function);
    let mut rescale = 0;
    for lane in Lanes(lanes) {
        let operands = inputs(wave, op, function, lane);
        let result = if format.magnitude(operands[1]) == 0 || format.magnitude(operands[2]) == 0 {
            format.infinity() | format.quiet_bit()
        } else {
            let (scale, changes_quotient) = scale_for_division(format, operands);
            rescale |= u64::from(changes_quotient) << lane;
            match scale {
                0 => operands[0],
                _ => format.round(format.decode(operands[0]), scale, Rounding::Nearest),
            }
        };
        wave.set_lane(op.dst, lane, format == F64, result);
    }
    wave.set_mask(op.scalar_dst, rescale);
}

/// `v_div_fmas` when some lane must undo `v_div_scale`.
#[cold]
pub(crate) fn fused_and_rescaled(wave: &mut Wave, op: &Op, format: Format) {
    let function = detail!(op, Function);
    let lanes = Lanes(wave.pair(VCC) & wave.exec());
    let mut results = [0; 64];
    for lane in lanes {
        let operands = inputs(wave, op, function, lane);
        let (scale, _) = division_scale(format);
        let scale = if format.exponent(operands[2]) > format.bias() { scale } else { -scale };
        results[lane] = format.fused(operands.map(|x| format.decode(x)), scale, Rounding::Nearest);
    }
    by_lane(wave, op);
    for lane in lanes.filter(|&lane| !format.is_nan(results[lane])) {
        wave.set_lane(op.dst, lane, format == F64, results[lane]);
    }
}
