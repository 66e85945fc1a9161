//! Applies a function with its modifiers and modes.
//!
//! Every handler takes plain vector registers. A source that is scalar or has a modifier is first
//! staged in a temporary, and a result's modifiers follow as ops of their own.

use super::builder::Builder;
use super::operand::{Operand, RESULT, STAGED};
use crate::base::float::Rounding;
use crate::base::lane::Type;
use crate::exec::cross_lane::PERMUTE;
use crate::exec::lanes::SATURATING;
use crate::exec::modifiers::{
    BROADCAST, COPY, DIRECTED, FILL, FLUSH, FLUSH_HALVES, POLISH, RESHAPE,
};
use crate::exec::scalar::COPY_PAIR;
use crate::instruction::operands::{Input, Output};
use crate::instruction::permutation::Permutation;
use crate::instruction::registers::{EXEC, Register, SAVED_EXEC, ZERO};
use crate::instruction::reshape::Reshape;
use crate::state::op::{Detail, Directed, Op, Polish, Scalar};
use crate::state::wave::mode;
use crate::table::operation::{Denormals, VectorAlu};

impl Builder {
    pub(super) fn permute(
        &mut self,
        permutation: Permutation,
        source: Register,
        dst: Register,
        words: u16,
    ) {
        let op = self.emit(PERMUTE);
        (op.dst, op.src[0], op.immediate) = (dst, source, words.into());
        op.detail = Detail::Permutation(Box::new(permutation));
    }

    /// Applies DPP, if there is any, to a source. That narrows `EXEC` until [`Self::end_dpp`].
    pub(super) fn begin_dpp(
        &mut self,
        permutation: Option<Permutation>,
        source: Operand,
        temporary: Register,
        words: u16,
    ) -> Operand {
        let (Some(permutation), Operand::Vector(register)) = (permutation, source) else {
            return source;
        };
        self.effects.permutes = true;
        self.permute(permutation, register, temporary, words);
        Operand::Vector(temporary)
    }

    pub(super) fn end_dpp(&mut self) {
        if self.effects.permutes {
            self.restore_exec();
        }
    }

    pub(super) fn restore_exec(&mut self) {
        let op = self.emit(COPY_PAIR);
        (op.scalar[0], op.scalar_dst) = (Scalar::register(SAVED_EXEC), EXEC);
    }

    /// Copies one word to the active lanes.
    pub(super) fn copy(&mut self, source: Operand, dst: Register) {
        let op = self.emit(if let Operand::Scalar(_) = source { FILL } else { COPY });
        op.dst = dst;
        match source {
            Operand::Scalar(scalar) => op.scalar[0] = scalar,
            Operand::Vector(register) => op.src[0] = register,
        }
    }

    pub(super) fn reshape(&mut self, shape: Reshape, source: Register, dst: Register) {
        let op = self.emit(RESHAPE);
        (op.dst, op.src[0], op.detail) = (dst, source, Detail::Reshape(shape));
    }

    /// Puts a source, with its modifiers applied, in vector registers.
    pub(super) fn stage(
        &mut self,
        operand: Operand,
        kind: Type,
        input: Input,
        temporary: Register,
    ) -> Register {
        let sign = match kind {
            Type::F16x2 | Type::Bf16x2 => 1 << 31 | 1 << 15,
            _ if kind.is_half() => 1 << 15,
            _ => 1 << 31,
        };
        let signs = |shape: Reshape| {
            shape.with_signs(sign * u32::from(input.absolute), sign * u32::from(input.negate))
        };
        let shapes = match kind.words() {
            0 => return temporary,
            1 => [signs(input.select), Reshape::IDENTITY],
            _ => [Reshape::IDENTITY, signs(Reshape::IDENTITY)],
        };
        if let (Operand::Vector(register), true) = (operand, shapes == [Reshape::IDENTITY; 2]) {
            return register;
        }
        let mut word = operand;
        for (dst, mut shape) in
            (temporary..temporary + kind.words()).zip(shapes.into_iter().cycle())
        {
            let source = match word {
                Operand::Vector(register) => register,
                Operand::Scalar(mut scalar) => {
                    if scalar.register == ZERO {
                        scalar = Scalar::constant(shape.apply(scalar.constant as u32, 0).into());
                        shape = Reshape::IDENTITY;
                    }
                    let op = self.emit(BROADCAST);
                    (op.dst, op.scalar[0], op.detail) = (dst, scalar, Detail::Splat);
                    dst
                }
            };
            if source != dst || shape != Reshape::IDENTITY {
                self.reshape(shape, source, dst);
            }
            word = word.high();
        }
        temporary
    }

    fn flush(&mut self, kind: Type, source: Register, dst: Register) {
        let Some(format) = kind.format() else { return };
        let top = kind.words() - 1;
        for word in 0..=top {
            let op = self.emit(FLUSH);
            (op.dst, op.src[0], op.src[1]) = (dst + word, source + top, source + word);
            op.immediate = format.infinity() >> (32 * top);
            op.scalar[0] = Scalar::constant(((1 << format.mantissa_bits) - 1) >> (32 * word));
        }
    }

    fn polish(&mut self, polish: Polish, source: Register, dst: Register) {
        let op = self.emit(POLISH);
        (op.dst, op.src[0], op.detail) = (dst, source, Detail::Polish(polish));
    }

    /// Stages the sources, applies the function and finishes the result. Returns the function's op.
    pub(super) fn compute(
        &mut self,
        alu: &'static VectorAlu,
        operands: [Operand; 3],
        inputs: [Input; 3],
        dst: Register,
        output: Output,
    ) -> &mut Op {
        const KEEPS_INPUTS: u32 = 1;
        const KEEPS_RESULTS: u32 = 2;
        let function = &alu.function;
        let always = alu.denormals == Denormals::Flushed
            || function.sources[0] == Type::F16x2 && self.target.arch.half_products_flush;
        let flushes = |builder: &Self, kind: Type, bit: u32| {
            kind.format().is_some()
                && alu.denormals != Denormals::Kept
                && (always || builder.mode_field(kind, 4) & bit == 0)
        };
        let mut src = [0; 3];
        for (n, kind) in function.sources.into_iter().enumerate() {
            src[n] = self.stage(operands[n], kind, inputs[n], STAGED[n]);
            if flushes(self, kind, KEEPS_INPUTS) {
                self.flush(kind, src[n], STAGED[n]);
                src[n] = STAGED[n];
            }
            if kind == Type::F16x2 && self.target.arch.half_products_flush {
                let op = self.emit(FLUSH_HALVES);
                (op.dst, op.src[0]) = (STAGED[n], src[n]);
                src[n] = STAGED[n];
            }
            // Outside IEEE mode, min and max treat a signalling NaN as a quiet one.
            if kind.format().is_some() && !self.variant.has(mode::IEEE) && function.quiets {
                self.polish(
                    Polish { kind, scale: 0, clamp: false, zero_nan: false },
                    src[n],
                    STAGED[n],
                );
                src[n] = STAGED[n];
            }
        }

        let kind = function.result;
        let result = if output.place.is_some() { RESULT } else { dst };
        let overflow_clamps = self.variant.has(mode::HALF_OVERFLOW);
        let saturates = output.clamp || overflow_clamps && alu.saturates_by_mode;
        let rounding = Rounding::from_field(self.mode_field(kind, 0));
        let limited = overflow_clamps && kind == Type::F16;
        let directed =
            (rounding != Rounding::Nearest || limited).then(|| kind.format().zip(function.terms));
        let index = self.ops.len();
        let (handlers, detail) = match directed.flatten() {
            Some((format, terms)) => {
                let directed = Directed { function, format, terms, rounding, saturates: limited };
                (DIRECTED, Detail::Directed(Box::new(directed)))
            }
            None if saturates && function.saturating.is_some() => {
                (SATURATING, Detail::Function(function))
            }
            None => (function.handlers, Detail::Function(function)),
        };
        let op = self.emit(handlers);
        (op.dst, op.src, op.detail) = (result, src, detail);

        // Hardware ignores `omod` in IEEE mode and where denormal results are kept.
        let scales = !self.variant.has(mode::IEEE) && self.mode_field(kind, 4) & KEEPS_RESULTS == 0;
        let scale = if scales { [0, 1, 2, -1][output.scale as usize & 3] } else { 0 };
        if kind.format().is_some() && (output.clamp || scale != 0) {
            let zero_nan = output.clamp
                && (self.variant.has(mode::DX10_CLAMP) || !self.target.arch.has_ieee_mode);
            self.polish(Polish { kind, scale, clamp: output.clamp, zero_nan }, result, result);
        }
        if flushes(self, kind, KEEPS_RESULTS) {
            self.flush(kind, result, result);
        }
        if let Some(place) = output.place {
            self.reshape(place, result, dst);
        }
        &mut self.ops[index]
    }
}
