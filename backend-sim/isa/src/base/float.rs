//! Floating-point formats that the host lacks, and rounding that it cannot be asked for safely.

/// A binary floating-point format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Format {
    exponent_bits: u32,
    pub(crate) mantissa_bits: u32,
    specials: Specials,
}

/// Which bit patterns are not numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Specials {
    Ieee,
    /// gfx942's 8-bit style: the bias is one higher, there is no infinity, and -0 is the one NaN.
    NegativeZero,
    /// There is no infinity, and the largest magnitude is a NaN.
    LargestMagnitude,
    /// Every pattern is a number, and anything too large becomes the largest.
    None,
}

const fn format(exponent_bits: u32, mantissa_bits: u32, specials: Specials) -> Format {
    Format { exponent_bits, mantissa_bits, specials }
}

pub(crate) const F64: Format = format(11, 52, Specials::Ieee);
pub(crate) const F32: Format = format(8, 23, Specials::Ieee);
pub(crate) const F16: Format = format(5, 10, Specials::Ieee);
pub(crate) const BF16: Format = format(8, 7, Specials::Ieee);
pub(crate) const FP8: Format = format(4, 3, Specials::NegativeZero);
pub(crate) const BF8: Format = format(5, 2, Specials::NegativeZero);
// The Open Compute Project's formats, which gfx950 and gfx12 use.
pub(crate) const E4M3: Format = format(4, 3, Specials::LargestMagnitude);
pub(crate) const E5M2: Format = format(5, 2, Specials::Ieee);
pub(crate) const E2M3: Format = format(2, 3, Specials::None);
pub(crate) const E3M2: Format = format(3, 2, Specials::None);
pub(crate) const E2M1: Format = format(2, 1, Specials::None);

/// In the order of the `MODE` register's field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rounding {
    Nearest,
    Up,
    Down,
    Zero,
}

impl Rounding {
    pub(crate) fn from_field(field: u32) -> Self {
        [Self::Nearest, Self::Up, Self::Down, Self::Zero][field as usize & 3]
    }
}

impl Format {
    pub(crate) const fn bits(self) -> usize {
        (1 + self.exponent_bits + self.mantissa_bits) as usize
    }

    const fn has_negative_zero(self) -> bool {
        !matches!(self.specials, Specials::NegativeZero)
    }

    /// What stands in for an infinity or a NaN in a format that has no infinity.
    fn out_of_range(self, sign: u64) -> u64 {
        if self.has_negative_zero() { sign | (self.sign() - 1) } else { self.sign() }
    }

    pub(crate) const fn sign(self) -> u64 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    pub(crate) const fn infinity(self) -> u64 {
        self.sign() - (1 << self.mantissa_bits)
    }

    pub(crate) const fn quiet_bit(self) -> u64 {
        1 << (self.mantissa_bits - 1)
    }

    pub(crate) const fn largest(self) -> u64 {
        match self.specials {
            Specials::Ieee => self.infinity() - 1,
            Specials::LargestMagnitude => self.sign() - 2,
            Specials::NegativeZero | Specials::None => self.sign() - 1,
        }
    }

    pub(crate) const fn bias(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1 + !self.has_negative_zero() as i32
    }

    #[inline(always)]
    pub(crate) fn magnitude(self, bits: u64) -> u64 {
        bits & (self.sign() - 1)
    }

    /// The biased exponent.
    #[inline(always)]
    pub(crate) fn exponent(self, bits: u64) -> i32 {
        (self.magnitude(bits) >> self.mantissa_bits) as i32
    }

    #[inline(always)]
    pub(crate) fn is_nan(self, bits: u64) -> bool {
        match self.specials {
            Specials::Ieee => self.magnitude(bits) > self.infinity(),
            Specials::NegativeZero => bits & (2 * self.sign() - 1) == self.sign(),
            Specials::LargestMagnitude => self.magnitude(bits) > self.largest(),
            Specials::None => false,
        }
    }

    /// The bit of `v_cmp_class` that a value has.
    #[inline(always)]
    pub(crate) fn class(self, bits: u64) -> u32 {
        let magnitude = self.magnitude(bits);
        let rank = u32::from(magnitude != 0)
            + u32::from(self.exponent(bits) != 0)
            + u32::from(magnitude == self.infinity());
        let number = if bits & self.sign() != 0 { 5 - rank } else { 6 + rank };
        if self.is_nan(bits) { u32::from(bits & self.quiet_bit() != 0) } else { number }
    }

    /// The exact value. NaNs keep their sign and payload. Bits above the format's are ignored.
    #[inline(always)]
    pub(crate) fn decode(self, bits: u64) -> f64 {
        if self.mantissa_bits == F64.mantissa_bits {
            return f64::from_bits(bits);
        }
        if self.specials != Specials::Ieee && self.is_nan(bits) {
            return f64::NAN;
        }
        let magnitude = self.magnitude(bits);
        let aligned = magnitude << (52 - self.mantissa_bits);
        let value = if self.specials == Specials::Ieee && magnitude >= self.infinity() {
            aligned | F64.infinity()
        } else if self.exponent(bits) == 0 {
            let unit = power_of_two(1 - self.bias() - self.mantissa_bits as i32);
            (magnitude as i32 as f64 * unit).to_bits()
        } else {
            aligned + (((1023 - self.bias()) as u64) << 52)
        };
        f64::from_bits(value | u64::from(bits & self.sign() != 0) << 63)
    }

    /// The nearest value of this format.
    #[inline]
    pub(crate) fn encode(self, value: f64) -> u64 {
        self.round(value, 0, Rounding::Nearest)
    }

    /// `value` times two to the `scale`, rounded once.
    #[inline]
    pub(crate) fn round(self, value: f64, scale: i32, rounding: Rounding) -> u64 {
        if value.is_finite() {
            let (significand, exponent) = split(value);
            let exponent = exponent + scale.clamp(-4096, 4096);
            return self.pack(value.is_sign_negative(), significand, exponent, rounding);
        }
        let sign = if value.is_sign_negative() { self.sign() } else { 0 };
        if self.specials != Specials::Ieee {
            return self.out_of_range(sign);
        }
        let payload = (value.to_bits() & ((1 << 52) - 1)) >> (52 - self.mantissa_bits);
        sign | self.infinity() | if value.is_nan() { payload | self.quiet_bit() } else { 0 }
    }

    /// `a * b + c`, times two to the `scale`, rounded once.
    pub(crate) fn fused(self, [a, b, c]: [f64; 3], scale: i32, rounding: Rounding) -> u64 {
        if !(a.is_finite() && b.is_finite() && c.is_finite()) {
            return self.encode(a.mul_add(b, c));
        }
        let ((ma, ea), (mb, eb), (mc, ec)) = (split(a), split(b), split(c));
        // Each term is moved up to bit 125, which leaves room for a carry and for guard bits.
        let term = |negative, significand: u128, exponent: i32| match significand {
            0 => (i32::MIN / 2, 0, negative),
            _ => {
                let shift = significand.leading_zeros() - 2;
                (exponent - shift as i32, significand << shift, negative)
            }
        };
        let negative = a.is_sign_negative() != b.is_sign_negative();
        let product = term(negative, u128::from(ma) * u128::from(mb), ea + eb);
        let addend = term(c.is_sign_negative(), mc.into(), ec);
        let (large, small) = (product.max(addend), product.min(addend));
        let aligned = shift_sticky(small.1, (large.0 - small.0) as u32);
        let same_sign = large.2 == small.2;
        let sum = if same_sign { large.1 + aligned } else { large.1 - aligned };
        if sum == 0 {
            let negative = if same_sign { large.2 } else { rounding == Rounding::Down };
            return self.pack(negative, 0, 0, rounding);
        }
        let excess = 66u32.saturating_sub(sum.leading_zeros());
        let exponent = large.0 + excess as i32 + scale;
        self.pack(large.2, shift_sticky(sum, excess) as u64, exponent, rounding)
    }

    /// Rounds `significand` (below 2^62) times two to the `exponent`.
    #[inline]
    fn pack(self, negative: bool, significand: u64, exponent: i32, rounding: Rounding) -> u64 {
        let sign = if negative { self.sign() } else { 0 };
        if significand == 0 {
            return if self.has_negative_zero() { sign } else { 0 };
        }
        let spare = significand.leading_zeros() - 2;
        let (significand, top) = (significand << spare, exponent - spare as i32 + 61);
        let biased = (top + self.bias()).clamp(1, 1 << self.exponent_bits);
        let underflow = (1 - self.bias() - top).max(0) as u32;
        let dropped = (61 - self.mantissa_bits + underflow).min(63);
        let (kept, rest) = (significand >> dropped, significand & ((1 << dropped) - 1));
        let away = rounding == if negative { Rounding::Down } else { Rounding::Up };
        let up = match rounding {
            Rounding::Nearest => rest + (kept & 1) > 1 << (dropped - 1),
            _ => away && rest != 0,
        };
        // The hidden bit adds one to the exponent, and so does a carry out of the mantissa.
        let magnitude = ((biased as u64 - 1) << self.mantissa_bits) + kept + u64::from(up);
        match magnitude {
            0 if !self.has_negative_zero() => 0,
            _ if magnitude <= self.largest() => sign | magnitude,
            _ if self.specials != Specials::Ieee => self.out_of_range(sign),
            _ if away || rounding == Rounding::Nearest => sign | self.infinity(),
            _ => sign | self.largest(),
        }
    }
}

/// A finite value's magnitude, as an integer and a power of two.
#[inline(always)]
fn split(value: f64) -> (u64, i32) {
    let mantissa = value.to_bits() & ((1 << 52) - 1);
    match F64.exponent(value.to_bits()) {
        0 => (mantissa, -1074),
        exponent => (mantissa | 1 << 52, exponent - 1075),
    }
}

/// Shifts right, and sets the lowest bit if any set bit was lost.
fn shift_sticky(value: u128, shift: u32) -> u128 {
    let shift = shift.min(127);
    value >> shift | u128::from(value & ((1 << shift) - 1) != 0)
}

/// Two to a power within the normal range.
#[inline(always)]
pub(crate) fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((1023 + exponent) as u64) << 52)
}

/// A fraction in [0.5, 1) and an exponent. Zeros, infinities and NaNs give themselves and 0.
#[inline(always)]
pub(crate) fn frexp(value: f64) -> (f64, i32) {
    let boost = if value.abs() < f64::MIN_POSITIVE { 64 } else { 0 };
    let bits = (value * power_of_two(boost)).to_bits();
    let fraction = f64::from_bits(bits & !F64.infinity() | 0.5f64.to_bits());
    let ordinary = (value != 0.0) & (value.abs() < f64::INFINITY);
    if ordinary { (fraction, F64.exponent(bits) - 1022 - boost) } else { (value, 0) }
}

/// What must be added to a half's exponent field, in place, to make a single's.
const REBIAS: u32 = (127 - 15) << 23;

/// `F16.decode`, in a form that vectorises.
#[inline(always)]
pub(crate) fn half_to_single(bits: u64) -> f32 {
    let (sign, magnitude) = ((bits as u32 & 0x8000) << 16, bits as u32 & 0x7FFF);
    let denormal = (magnitude as i32 as f32 / (1 << 24) as f32).to_bits();
    let normal = (magnitude << 13) + if magnitude < 0x7C00 { REBIAS } else { 2 * REBIAS };
    f32::from_bits(sign | if magnitude < 0x400 { denormal } else { normal })
}

/// `F16.encode`, in a form that vectorises.
#[inline(always)]
pub(crate) fn single_to_half(value: f32) -> u64 {
    let (sign, magnitude) = (value.to_bits() >> 16 & 0x8000, value.abs().to_bits());
    // The last place of 0.5 is that of a denormal half, so this sum does the rounding.
    let denormal = (value.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let normal = (magnitude + 0xFFF + (magnitude >> 13 & 1)).wrapping_sub(REBIAS) >> 13;
    let finite = if magnitude < REBIAS + (1 << 23) { denormal } else { normal.min(0x7C00) };
    (sign | if value.is_nan() { 0x7E00 | magnitude >> 13 & 0x3FF } else { finite }) as u64
}

pub(crate) fn ldexp(value: f64, exponent: i32) -> f64 {
    f64::from_bits(F64.round(value, exponent, Rounding::Nearest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrow_formats_survive_a_round_trip() {
        for format in [F16, BF16, FP8, BF8, E4M3, E5M2, E2M3, E3M2, E2M1] {
            for bits in (0..2 * format.sign()).filter(|&bits| !format.is_nan(bits)) {
                assert_eq!(format.encode(format.decode(bits)), bits, "{format:?}");
            }
        }
        assert_eq!((FP8.decode(0x7F), BF8.decode(0x7F)), (240.0, 57344.0));
        let largest = [E4M3, E5M2, E2M3, E3M2, E2M1].map(|format| format.decode(format.largest()));
        assert_eq!(largest, [448.0, 57344.0, 7.5, 28.0, 6.0]);
        assert_eq!([E4M3, E5M2, E2M1].map(|format| format.encode(-1e6)), [0xFF, 0xFC, 0xF]);
        assert_eq!((F16.encode(65519.9), F16.encode(65520.0)), (0x7BFF, 0x7C00));
    }

    #[test]
    fn the_fast_half_conversions_match_the_general_ones() {
        for bits in 0..1 << 16 {
            let single = half_to_single(bits);
            assert!(f64::from(single) == F16.decode(bits) || single.is_nan() && F16.is_nan(bits));
            for step in [0, 1, 0xFFF, 0x1000, 0x1001, 0x20_0000, 0x40_0000] {
                let near = f32::from_bits(single.to_bits().wrapping_add(step));
                assert_eq!(single_to_half(near), F16.encode(F32.decode(near.to_bits().into())));
            }
        }
    }

    #[test]
    fn fused_agrees_with_the_host_and_directed_modes_bracket_it() {
        let mut state = 1u64;
        let mut random = |mask: u64| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            f64::from_bits((state ^ state >> 29) & mask)
        };
        for round in 0..200_000 {
            let mask = [!0, !(1 << 62), 0xBFFF_F000_0000_0003][round % 3];
            let (a, b) = (random(mask), random(mask));
            let c = if round % 2 == 0 { random(mask) } else { -a * b };
            let want = a.mul_add(b, c);
            if want.is_nan() {
                continue;
            }
            let got = |rounding| f64::from_bits(F64.fused([a, b, c], 0, rounding));
            assert_eq!(got(Rounding::Nearest).to_bits(), want.to_bits(), "{a:e} {b:e} {c:e}");
            let (down, up) = (got(Rounding::Down), got(Rounding::Up));
            assert!(down <= want && want <= up && up <= down.next_up());
            assert_eq!(F32.encode(want), u64::from((want as f32).to_bits()));
        }
    }
}
