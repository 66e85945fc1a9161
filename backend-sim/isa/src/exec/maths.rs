//! Floating-point operations whose rules are the GPU's own.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, TAU};

use super::lanes::{Lane, by_lane, inputs};
use crate::float::{F32, F64, Format, Rounding, frexp, ldexp};
use crate::op::{Op, detail};
use crate::vector::{Lanes, mask_where};
use crate::wave::{VCC, Wave};

/// The lesser or greater operand. -0 is below +0, a quiet NaN loses and a signalling one wins.
macro_rules! extremes {
    ($($name:ident: $T:ty, $Signed:ty, $format:ident, $first:tt;)*) => {$(
        #[inline(always)]
        pub(crate) fn $name(a: $T, b: $T) -> $T {
            let signals = |x: $T| x.is_nan() & (x.bits() & $format.quiet_bit() == 0);
            let tie = (a == b) & ((a.to_bits() as $Signed) $first (b.to_bits() as $Signed));
            let chosen = if (a $first b) | tie | b.is_nan() { a } else { b };
            if signals(a) | signals(b) { <$T>::NAN } else { chosen }
        }
    )*};
}

extremes! {
    min32: f32, i32, F32, <;
    max32: f32, i32, F32, >;
    min64: f64, i64, F64, <;
    max64: f64, i64, F64, >;
}

pub(crate) fn median(a: f32, b: f32, c: f32) -> f32 {
    if a.is_nan() || b.is_nan() || c.is_nan() {
        return min32(min32(a, b), c);
    }
    max32(min32(a, b), min32(max32(a, b), c))
}

#[inline(always)]
pub(crate) fn flush(value: f32) -> f32 {
    if value.abs() < f32::MIN_POSITIVE { 0f32.copysign(value) } else { value }
}

/// A sum rounded to odd, which can be rounded again to a narrower format with no further error.
#[inline(always)]
pub(crate) fn sticky_sum(a: f32, b: f32) -> f32 {
    let sum = a + b;
    let part = sum - a;
    let error = (a - (sum - part)) + (b - part);
    let overshot = (error.to_bits() ^ sum.to_bits()) >> 31;
    if error.abs() > 0.0 { f32::from_bits(sum.to_bits().wrapping_sub(overshot) | 1) } else { sum }
}

/// Two to a power. Like [`log2`], it vectorises and is the same on every host.
#[inline(always)]
pub(crate) fn exp2(power: f32) -> f32 {
    // Adding this leaves the nearest integer in the low bits.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    let power = f64::from(power.clamp(-200.0, 200.0));
    let shifted = power + ROUNDER;
    let rest = (power - (shifted - ROUNDER)) * LN_2;
    let (mut sum, mut term) = (1.0, 10);
    while term > 0 {
        sum = 1.0 + sum * rest * (1.0 / f64::from(term));
        term -= 1;
    }
    (sum * f64::from_bits(shifted.to_bits().wrapping_add(1023) << 52)) as f32
}

#[inline(always)]
pub(crate) fn log2(value: f32) -> f32 {
    let (fraction, exponent) = frexp(value.into());
    let low = fraction < FRAC_1_SQRT_2;
    let near_one = if low { 2.0 * fraction } else { fraction };
    // The logarithm is twice the inverse hyperbolic tangent of this.
    let ratio = (near_one - 1.0) / (near_one + 1.0);
    let (mut sum, mut term) = (0.0, 15);
    while term > 0 {
        sum = 1.0 / f64::from(term) + sum * ratio * ratio;
        term -= 2;
    }
    let finite = (f64::from(exponent - i32::from(low)) + 2.0 / LN_2 * ratio * sum) as f32;
    let special = if value == 0.0 {
        f32::NEG_INFINITY
    } else if value > 0.0 {
        value
    } else {
        f32::NAN
    };
    if (value > 0.0) & (value < f32::INFINITY) { finite } else { special }
}

/// A product in which zero times anything is zero.
pub(crate) fn legacy_product(a: f32, b: f32) -> f32 {
    if a == 0.0 || b == 0.0 { 0.0 } else { a * b }
}

/// The fractional part, which stays below 1 in `format`.
pub(crate) fn fraction(value: f64, format: Format) -> f64 {
    let below_one = format.decode(format.encode(1.0) - 1);
    let fraction = value - value.floor();
    if fraction > below_one { below_one } else { fraction }
}

/// The sine of an angle in turns, exactly zero at each half turn.
pub(crate) fn sine(turns: f64) -> f64 {
    let angle = if turns.abs() <= 0.5 { turns } else { turns - turns.round() };
    let folded = if angle.abs() > 0.25 { 0.5f64.copysign(angle) - angle } else { angle };
    (folded * TAU).sin()
}

pub(crate) fn cosine(turns: f64) -> f64 {
    sine(0.25 - (turns - turns.round()).abs())
}

/// Scales to a 16-bit integer whose largest value stands for 1.
pub(crate) fn normalised(value: f64, signed: bool) -> u32 {
    let (low, scale) = if signed { (-1.0, 32767.0) } else { (0.0, 65535.0) };
    (value.clamp(low, 1.0) * scale).round_ties_even() as i32 as u32 & 0xFFFF
}

/// The face, the two coordinates and twice the major axis of a cube-map direction.
pub(crate) fn cube(x: f32, y: f32, z: f32) -> [f32; 4] {
    if z.abs() >= x.abs() && z.abs() >= y.abs() {
        if z < 0.0 { [5.0, -x, -y, 2.0 * z] } else { [4.0, x, -y, 2.0 * z] }
    } else if y.abs() >= x.abs() {
        if y < 0.0 { [3.0, x, -z, 2.0 * y] } else { [2.0, x, z, 2.0 * y] }
    } else if x < 0.0 {
        [1.0, z, -y, 2.0 * x]
    } else {
        [0.0, -z, -y, 2.0 * x]
    }
}

/// Rounds to an 8-bit format, by adding random bits below those kept and truncating.
pub(crate) fn stochastic(format: Format, value: f32, random: u32) -> u64 {
    let largest = format.decode(format.largest());
    let exponent = F32.exponent(value.bits()).max(128 - format.bias()) - 127;
    let dropped = 23 - format.mantissa_bits;
    let noise = ldexp((random & ((1 << dropped) - 1)).into(), exponent - 23);
    let noisy = f64::from(value) + noise.copysign(value.into());
    format.round(if value.is_finite() { noisy } else { largest * 2.0 }, 0, Rounding::Zero)
}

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
pub(crate) fn divide_scale(wave: &mut Wave, op: &Op, format: Format) {
    let top = u16::from(format == F64);
    let (denominators, numerators) = (wave.vector(op.src[1] + top), wave.vector(op.src[2] + top));
    let moderate = |word: u32| {
        format.exponent(u64::from(word) << (32 * top)).abs_diff(format.bias())
            < format.bias() as u32 / 3
    };
    let unchanged = wave.exec()
        & mask_where(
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
    wave.set_pair(op.scalar_dst, rescale);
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

/// `v_div_fixup`: the quotient's special cases and sign.
#[inline(always)]
pub(crate) fn fix_quotient(format: Format, quotient: u64, denominator: u64, numerator: u64) -> u64 {
    let (top, bottom) = (format.magnitude(numerator), format.magnitude(denominator));
    let infinity = format.infinity();
    let gap = format.exponent(numerator) - format.exponent(denominator);
    let magnitude = if top > infinity
        || bottom > infinity
        || top == bottom && (top == 0 || top == infinity)
    {
        infinity | format.quiet_bit()
    } else if bottom == 0 || top == infinity {
        infinity
    } else if bottom == infinity || top == 0 || gap < -format.bias() - format.mantissa_bits as i32 {
        0
    } else {
        // Newton's method gives a NaN when the quotient overflows by far.
        format.magnitude(quotient).min(infinity)
    };
    magnitude | (denominator ^ numerator) & format.sign()
}

/// The first 1201 bits of the fraction of 2/π.
#[rustfmt::skip]
const TWO_OVER_PI: [u64; 19] = [
    0xA2F9836E4E441529, 0xFC2757D1F534DDC0, 0xDB6295993C439041, 0xFE5163ABDEBBC561,
    0xB7246E3A424DD2E0, 0x06492EEA09D1921C, 0xFE1DEB1CB129A73E, 0xE88235F52EBB4484,
    0xE99C7026B45F7E41, 0x3991D639835339F4, 0x9C845F8BBDF9283B, 0x1FF897FFDE05980F,
    0xEF2F118B5A0A6D1F, 0x6D367ECF27CB09B7, 0x4F463F669E5FEA2D, 0x7527BAC7EBE5F17B,
    0x3D0739F78A5292EA, 0x6BFB5FB11F8D5D08, 0x56033046FC7B0000,
];

/// `v_trig_preop_f64`: 53 bits of 2/π, from the part that matters for reducing `angle`.
pub(crate) fn two_over_pi_segment(angle: f64, segment: u32) -> f64 {
    let exponent = F64.exponent(angle.to_bits());
    let skip = (segment & 31) as i32 * 53 + (exponent - 1077).max(0);
    let word = |index: i32| u128::from(TWO_OVER_PI.get(index as usize).copied().unwrap_or(0));
    let bits = (word(skip / 64) << 64 | word(skip / 64 + 1)) << (skip % 64) >> (128 - 53);
    let scale = -53 - skip + if exponent >= 1968 { 128 } else { 0 };
    f64::from_bits(F64.round(bits as u64 as f64, scale, Rounding::Zero))
}
