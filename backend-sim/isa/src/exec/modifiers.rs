//! The ops that prepare a vector instruction's sources and finish its result.

use super::lanes::inputs;
use crate::base::float::power_of_two;
use crate::base::vector::{Lanes, Vector, Words};
use crate::instruction::registers::{A0, M0, Register, V0};
use crate::state::op::{Directed, Handlers, Op, detail, hot, plain};
use crate::state::wave::Wave;

/// Copies a scalar to every lane of a temporary.
pub(crate) const BROADCAST: Handlers = hot!(|wave, op| {
    let value = Words::<N>::splat(op.scalar[0].word(wave));
    wave.vector_mut(op.dst).set(&value)
});

/// Copies a scalar to the active lanes.
pub(crate) const FILL: Handlers =
    hot!(|wave, op| wave.write_with::<N, V>(op.dst, &Words::splat(op.scalar[0].word(wave))));

pub(crate) const COPY: Handlers = hot!(|wave, op| {
    let value = Words::<N>::of(wave.vector(op.src[0]));
    wave.write_with::<N, V>(op.dst, &value)
});

pub(crate) const RESHAPE: Handlers = hot!(|wave, op| {
    let shape = *detail!(op, Reshape);
    let (source, old) = (&wave.vector(op.src[0]).0, &wave.vector(op.dst).0);
    let out = Words::<N>::from_fn(|lane| shape.apply(source[lane], old[lane]));
    wave.write_with::<N, V>(op.dst, &out)
});

/// Turns denormals into zeros. The immediate is the exponent's mask. `src[0]` holds the exponent,
/// and the bits of `src[1]` under `scalar[0]` are the ones to clear.
pub(crate) const FLUSH: Handlers = hot!(|wave, op| {
    let (exponent, mantissa) = (op.immediate as u32, op.scalar[0].word(wave));
    let (top, word) = (&wave.vector(op.src[0]).0, &wave.vector(op.src[1]).0);
    let out =
        Words::<N>::from_fn(|l| if top[l] & exponent == 0 { word[l] & !mantissa } else { word[l] });
    wave.write_with::<N, V>(op.dst, &out)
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

/// `register` plus the ten bits of `M0` from the immediate's, if that is a vector register.
fn relative(wave: &mut Wave, register: Register, op: &Op) -> Option<Register> {
    let register = register + (wave.word(M0) >> op.immediate & 1023) as u16;
    (register < A0).then(|| {
        wave.reserve(usize::from(register) + 1);
        register
    })
}

pub(crate) const READ_RELATIVE: Handlers = plain!(|wave, op| {
    let source = relative(wave, op.src[0], op).unwrap_or(V0);
    *wave.vector_mut(op.dst) = *wave.vector(source)
});

pub(crate) const WRITE_RELATIVE: Handlers =
    plain!(|wave, op| if let Some(register) = relative(wave, op.dst, op) {
        let value = *wave.vector(op.src[0]);
        wave.write(register, &value)
    });
