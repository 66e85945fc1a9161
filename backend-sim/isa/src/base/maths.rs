//! Floating-point operations whose rules are the GPU's own.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, TAU};

use super::float::{F32, F64, Format, Rounding, frexp, ldexp};
use super::lane::Lane;

/// The lesser or greater operand, where -0 is below +0. They differ in whether a NaN wins.
macro_rules! extremes {
    ($($name:ident, $number:ident, $strict:ident: $T:ty, $format:ident, $first:tt, $join:tt;)*) => {$(
        /// A NaN always loses.
        #[inline(always)]
        pub(crate) fn $number(a: $T, b: $T) -> $T {
            if b.is_nan() { a } else if a.is_nan() { b } else { $strict(a, b) }
        }

        /// A quiet NaN loses and a signalling one wins.
        #[inline(always)]
        pub(crate) fn $name(a: $T, b: $T) -> $T {
            let signals = |x: $T| x.is_nan() & (x.bits() & $format.quiet_bit() == 0);
            if signals(a) | signals(b) { <$T>::NAN } else { $number(a, b) }
        }

        /// A NaN always wins.
        #[inline(always)]
        pub(crate) fn $strict(a: $T, b: $T) -> $T {
            // The two choices differ only for zeros of both signs.
            let (one, other) = (if a $first b { a } else { b }, if b $first a { b } else { a });
            if a.is_nan() | b.is_nan() { <$T>::NAN } else { <$T>::from_bits(one.to_bits() $join other.to_bits()) }
        }
    )*};
}

extremes! {
    min32, min_number32, minimum32: f32, F32, <, |;
    max32, max_number32, maximum32: f32, F32, >, &;
    min64, min_number64, minimum64: f64, F64, <, |;
    max64, max_number64, maximum64: f64, F64, >, &;
}

#[inline(always)]
pub(crate) fn median_number(a: f32, b: f32, c: f32) -> f32 {
    if a.is_nan() || b.is_nan() || c.is_nan() {
        min_number32(min_number32(a, b), c)
    } else {
        median(a, b, c)
    }
}

#[inline(always)]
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

/// Rust's casts, which saturate and turn a NaN into 0, in a form that vectorises.
macro_rules! truncations {
    ($($name:ident: $F:ty => $I:ty;)*) => {$(
        #[inline(always)]
        pub(crate) fn $name(value: $F) -> $I {
            let (low, high) = (<$I>::MIN as $F, <$I>::MAX as $F);
            let inside = if (value > low) & (value < high) { value } else { 0.0 };
            // SAFETY: it is finite and within the integer's range, since `high` is at most one past it.
            let whole = unsafe { inside.to_int_unchecked() };
            if value >= high { <$I>::MAX } else if value <= low { <$I>::MIN } else { whole }
        }
    )*};
}

truncations! {
    single_to_u32: f32 => u32;
    single_to_i32: f32 => i32;
    double_to_u32: f64 => u32;
    double_to_i32: f64 => i32;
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

/// Rounds to a narrow format, by adding random bits below those kept and truncating.
pub(crate) fn stochastic(format: Format, value: f64, random: u32) -> u64 {
    if !value.is_finite() {
        return format.encode(value);
    }
    let exponent = (F64.exponent(value.to_bits()) - 1023).max(1 - format.bias());
    let dropped = 23 - format.mantissa_bits;
    let noise = ldexp((random & ((1 << dropped) - 1)).into(), exponent - 23);
    let noisy = value + noise.copysign(value);
    // What passes the largest value's last place overflows, as in rounding to nearest.
    let overflows =
        noisy.abs() >= 2.0 * format.decode(format.largest()) - format.decode(format.largest() - 1);
    format.round(noisy, 0, if overflows { Rounding::Nearest } else { Rounding::Zero })
}

/// The step of `v_prng_b32`, which also takes a stochastic conversion from one value to the next.
pub(crate) fn next_random(state: u32) -> u32 {
    (state << 1) ^ ((state >> 31) * 197)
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
