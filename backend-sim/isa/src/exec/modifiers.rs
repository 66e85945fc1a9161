//! The ops that prepare a vector instruction's sources and finish its result.

use super::lanes::{Function, Type, inputs};
use crate::float::{Format, Rounding, power_of_two};
use crate::op::{Handlers, detail, hot, plain};
use crate::vector::{Lanes, Vector};
use crate::wave::{A0, M0, Register, V0, Wave};

/// Copies a scalar to every lane of a temporary.
pub(crate) const BROADCAST: Handlers =
    hot!(|wave, op| *wave.vector_mut(op.dst) = Vector::splat(op.scalar[0].word(wave)));

/// Copies a scalar to the active lanes.
pub(crate) const FILL: Handlers =
    hot!(|wave, op| wave.write(op.dst, &Vector::splat(op.scalar[0].word(wave))));

pub(crate) const COPY: Handlers = hot!(|wave, op| {
    let value = *wave.vector(op.src[0]);
    wave.write(op.dst, &value)
});

/// Moves a field within a word. This one form covers SDWA and `op_sel` on sources and results, and
/// `abs` and `neg`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Reshape {
    /// Shifts the field to the top, down again with its sign, and up to its new place.
    shifts: [u8; 3],
    and: u32,
    xor: u32,
    /// The destination's bits that survive.
    keep: u32,
}

impl Reshape {
    pub(crate) const IDENTITY: Self = Self { shifts: [0; 3], and: !0, xor: 0, keep: 0 };

    /// Takes `width` bits from `offset`.
    pub(crate) fn extract(offset: u8, width: u8, signed: bool) -> Self {
        let and = if signed { !0 } else { !0 >> (32 - width) };
        Self { shifts: [32 - width - offset, 32 - width, 0], and, ..Self::IDENTITY }
    }

    /// Puts the low `width` bits at `offset`. Zeros go below, and zeros or the sign above.
    pub(crate) fn place(offset: u8, width: u8, signed: bool) -> Self {
        let and = if signed { !0 } else { !0 >> (32 - width) << offset };
        Self { shifts: [32 - width, 32 - width, offset], and, ..Self::IDENTITY }
    }

    /// Puts the low `width` bits at `offset`, and leaves the destination's other bits.
    pub(crate) fn insert(offset: u8, width: u8) -> Self {
        let placed = Self::place(offset, width, false);
        Self { keep: !placed.and, ..placed }
    }

    /// Then puts the low half of what was extracted in one half of the destination.
    pub(crate) fn into_half(self, high: bool, keeps_other: bool) -> Self {
        let up = 16 * u8::from(high);
        Self {
            shifts: [self.shifts[0], self.shifts[1], up],
            and: (self.and & 0xFFFF) << up,
            xor: 0,
            keep: if keeps_other { !(0xFFFF << up) } else { 0 },
        }
    }

    /// Then clears some bits and flips some.
    pub(crate) fn with_signs(self, clear: u32, flip: u32) -> Self {
        Self { and: self.and & !clear, xor: flip, ..self }
    }

    #[inline(always)]
    pub(crate) fn apply(self, value: u32, old: u32) -> u32 {
        let field = (value << (self.shifts[0] & 31)) as i32 >> (self.shifts[1] & 31);
        ((field as u32) << (self.shifts[2] & 31) & self.and ^ self.xor) | old & self.keep
    }
}

pub(crate) const RESHAPE: Handlers = hot!(|wave, op| {
    let shape = *detail!(op, Reshape);
    let (source, old) = (&wave.vector(op.src[0]).0, &wave.vector(op.dst).0);
    let out = Vector::from_fn(|lane| shape.apply(source[lane], old[lane]));
    wave.write(op.dst, &out)
});

/// Turns denormals into zeros. The immediate is the exponent's mask. `src[0]` holds the exponent,
/// and the bits of `src[1]` under `scalar[0]` are the ones to clear.
pub(crate) const FLUSH: Handlers = hot!(|wave, op| {
    let (exponent, mantissa) = (op.immediate as u32, op.scalar[0].word(wave));
    let (top, word) = (&wave.vector(op.src[0]).0, &wave.vector(op.src[1]).0);
    let out =
        Vector::from_fn(|l| if top[l] & exponent == 0 { word[l] & !mantissa } else { word[l] });
    wave.write(op.dst, &out)
});

/// Turns denormals into zeros in both halves of a register.
pub(crate) const FLUSH_HALVES: Handlers = hot!(|wave, op| {
    let kept = |word: u32, shift: u32| {
        if word >> shift & 0x7C00 == 0 { 0x8000 << shift } else { 0xFFFF << shift }
    };
    let words = &wave.vector(op.src[0]).0;
    let out = Vector::from_fn(|l| words[l] & (kept(words[l], 0) | kept(words[l], 16)));
    wave.write(op.dst, &out)
});

/// Floating-point modifiers that need the value itself.
#[derive(Clone, Copy)]
pub(crate) struct Polish {
    pub(crate) kind: Type,
    /// A power of two to multiply by.
    pub(crate) scale: i8,
    /// Holds the value within 0 and 1.
    pub(crate) clamp: bool,
    /// A NaN becomes 0; otherwise it is quieted.
    pub(crate) zero_nan: bool,
}

pub(crate) const POLISH: Handlers = plain!(|wave, op| {
    let polish = detail!(op, Polish);
    let wide = polish.kind.is_wide();
    for (lane, format) in Lanes(wave.exec()).zip(polish.kind.format().into_iter().cycle()) {
        let bits = wave.lane(op.src[0], lane, wide);
        let value = format.decode(bits) * power_of_two(polish.scale.into());
        let result = match value {
            _ if value.is_nan() && polish.zero_nan => 0,
            _ if value.is_nan() => bits | format.quiet_bit(),
            _ if polish.clamp && value <= 0.0 || polish.scale != 0 && value == 0.0 => 0,
            _ if polish.clamp => format.encode(value.min(1.0)),
            _ => format.encode(value),
        };
        wave.set_lane(op.dst, lane, wide, result);
    }
});

/// An operation under a mode that the host does not share.
pub(crate) struct Directed {
    pub(crate) function: &'static Function,
    pub(crate) format: Format,
    /// Turns the operands' values into the `a`, `b` and `c` of `a * b + c`.
    pub(crate) terms: fn([f64; 3]) -> [f64; 3],
    pub(crate) rounding: Rounding,
    /// Overflow gives the largest finite value.
    pub(crate) saturates: bool,
}

pub(crate) const DIRECTED: Handlers = plain!(|wave, op| {
    let Directed { function, format, terms, rounding, saturates } = **detail!(op, Directed);
    for lane in Lanes(wave.exec()) {
        let bits = inputs(wave, op, function, lane);
        let values = [0, 1, 2].map(|i| match function.sources[i].format() {
            Some(format) => format.decode(bits[i]),
            None => f64::from(bits[i] as u32),
        });
        let terms = terms(values);
        let mut result = format.fused(terms, 0, rounding);
        if format.is_nan(result) {
            result = format.infinity() | format.quiet_bit();
        } else if saturates && terms.iter().all(|term| term.is_finite()) {
            result = result & format.sign() | format.magnitude(result).min(format.largest());
        }
        wave.set_lane(op.dst, lane, function.result.is_wide(), result);
    }
});

/// In indexing mode, `register` plus `M0`'s index if `M0` enables the operand in the immediate.
fn indexed(wave: &mut Wave, register: Register, operand: u64) -> Option<Register> {
    let m0 = wave.word(M0);
    let register = register + if m0 >> (12 + operand) & 1 != 0 { m0 as u16 & 255 } else { 0 };
    (register < A0).then(|| {
        wave.reserve(usize::from(register) + 1);
        register
    })
}

pub(crate) const READ_INDEXED: Handlers = plain!(|wave, op| {
    let source = indexed(wave, op.src[0], op.immediate).unwrap_or(V0);
    *wave.vector_mut(op.dst) = *wave.vector(source)
});

pub(crate) const WRITE_INDEXED: Handlers =
    plain!(|wave, op| if let Some(register) = indexed(wave, op.dst, op.immediate) {
        *wave.vector_mut(register) = *wave.vector(op.src[0])
    });
