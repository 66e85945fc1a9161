//! Lowers VOP1, VOP2, VOPC and VOP3, with their SDWA and DPP forms.
//!
//! Every handler takes plain vector registers. A source that is scalar or has a modifier is first
//! staged in a temporary, and a result's modifiers follow as ops of their own.

use super::operand::{Operand, RESULT, SPARE, STAGED, VECTOR};
use super::{Builder, Lowered, Place};
use crate::decode::{DPP, Instruction, LITERAL, SDWA};
use crate::exec::cross_lane::{PERMUTE, Permutation};
use crate::exec::lanes::{SATURATING, SETS_EXEC, Type};
use crate::exec::modifiers::*;
use crate::exec::scalar::COPY_PAIR;
use crate::float::Rounding;
use crate::op::{Detail, Op, Scalar};
use crate::table::{Encoding, Form, VectorAlu};
use crate::wave::{A0, DISCARD, EXEC, Register, SAVED_EXEC, VCC, ZERO, mode};

/// What to do to a source before it is used.
#[derive(Clone, Copy)]
pub(super) struct Input {
    pub(super) select: Reshape,
    pub(super) absolute: bool,
    pub(super) negate: bool,
}

impl Input {
    pub(super) const PLAIN: Self =
        Self { select: Reshape::IDENTITY, absolute: false, negate: false };

    pub(super) fn half(high: bool) -> Reshape {
        if high { Reshape::extract(16, 16, false) } else { Reshape::IDENTITY }
    }
}

/// What to do to a result before it is written.
#[derive(Clone, Copy, Default)]
pub(super) struct Output {
    pub(super) clamp: bool,
    /// The `omod` field.
    pub(super) scale: u32,
    pub(super) place: Option<Reshape>,
}

/// An instruction's fields, whichever encoding they came in.
struct Fields {
    sources: [u32; 3],
    inputs: [Input; 3],
    dst: u32,
    output: Output,
    mask_in: u32,
    mask_out: u32,
    permutation: Option<Permutation>,
}

/// The offset and width that an SDWA select names.
fn selected(select: u32) -> Option<(u8, u8)> {
    [(0, 8), (8, 8), (16, 8), (24, 8), (0, 16), (16, 16), (0, 32)].get(select as usize).copied()
}

fn short_fields(i: &Instruction, alu: &VectorAlu) -> Option<Fields> {
    let mut fields = Fields {
        sources: [i.field(0, 9), VECTOR + i.field(9, 8), LITERAL],
        inputs: [Input::PLAIN; 3],
        dst: i.field(17, 8),
        output: Output {
            place: alu.keeps_half.then(|| Reshape::insert(0, 16)),
            ..Output::default()
        },
        mask_in: VCC.into(),
        mask_out: VCC.into(),
        permutation: None,
    };
    let extended = matches!(fields.sources[0], SDWA | DPP);
    if extended && alu.short_only() && alu.form != Form::PackedAccumulate {
        return None;
    }
    match fields.sources[0] {
        SDWA => {
            fields.sources[..2].copy_from_slice(&[i.field(32, 8), i.field(9, 8)]);
            for (n, at) in [(0, 48), (1, 56)] {
                let (offset, width) = selected(i.field(at, 3))?;
                let select = Reshape::extract(offset, width, i.flag(at + 3));
                fields.inputs[n] =
                    Input { select, negate: i.flag(at + 4), absolute: i.flag(at + 5) };
                fields.sources[n] += if i.flag(at + 7) { 0 } else { VECTOR };
            }
            if i.encoding == Encoding::Vopc {
                fields.mask_out = if i.flag(47) { i.field(40, 7) } else { VCC.into() };
            } else if !alu.function.result.is_wide() {
                let (offset, width) = selected(i.field(40, 3))?;
                let place = (width != 32).then(|| match i.field(43, 2) {
                    2 => Reshape::insert(offset, width),
                    unused => Reshape::place(offset, width, unused == 1),
                });
                fields.output = Output { clamp: i.flag(45), scale: i.field(46, 2), place };
            }
        }
        DPP if i.encoding == Encoding::Vopc => return None,
        DPP => {
            fields.sources[0] = VECTOR + i.field(32, 8);
            for (input, at) in fields.inputs.iter_mut().zip([52, 54]) {
                (input.negate, input.absolute) = (i.flag(at), i.flag(at + 1));
            }
            fields.permutation =
                Some(Permutation::dpp(i.field(40, 9), i.field(60, 4), i.field(56, 4), i.flag(51))?);
        }
        _ => {}
    }
    if alu.form == Form::LiteralFactor {
        fields.sources.swap(1, 2);
    }
    Some(fields)
}

fn long_fields(i: &Instruction, alu: &VectorAlu) -> Fields {
    // In these the scalar destination takes the place of `abs` and `op_sel`.
    let writes_mask = matches!(alu.form, Form::MaskOut | Form::MaskInOut);
    let flag = |bit| !writes_mask && i.flag(bit);
    let input = |n: u32| Input {
        select: Input::half(flag(11 + n) && alu.function.sources[n as usize].is_half()),
        absolute: flag(8 + n),
        negate: i.flag(61 + n),
    };
    let place = match alu.form {
        Form::ByteResult => Some(Reshape::insert(8 * i.field(13, 2) as u8, 8)),
        _ if alu.keeps_half => Some(Reshape::insert(16 * u8::from(flag(14)), 16)),
        _ => None,
    };
    Fields {
        sources: [i.field(32, 9), i.field(41, 9), i.field(50, 9)],
        inputs: [input(0), input(1), input(2)],
        dst: i.field(0, 8),
        output: Output { clamp: i.flag(15), scale: i.field(59, 2), place },
        mask_in: i.field(50, 9),
        mask_out: if writes_mask { i.field(8, 7) } else { i.field(0, 8) },
        permutation: None,
    }
}

impl Builder<'_> {
    pub(super) fn vector_alu(
        &mut self,
        instruction: &Instruction,
        alu: &'static VectorAlu,
    ) -> Lowered {
        let mut fields = match instruction.encoding {
            Encoding::Vop3 => long_fields(instruction, alu),
            _ => short_fields(instruction, alu).ok_or_else(|| self.illegal())?,
        };
        let (source, dst) = (fields.sources[0], fields.dst);
        match alu.form {
            Form::ReadLane | Form::WriteLane | Form::Swap => {
                return self.lane_move(instruction, alu, &fields);
            }
            Form::Accumulator { from, to } => {
                return self.accumulator_move(instruction, source, dst, from, to);
            }
            Form::Accumulate | Form::PackedAccumulate => fields.sources[2] = VECTOR + dst,
            _ => {}
        }
        let function = &alu.function;
        let mut operands = [Operand::Vector(0); 3];
        for (n, kind) in
            function.sources.into_iter().enumerate().filter(|&(_, kind)| kind != Type::None)
        {
            let operand = self.operand(instruction, fields.sources[n], kind)?;
            operands[n] = self.indexed(operand, kind, n as u64, STAGED[n])?;
        }
        let named = match function.result {
            Type::None => None,
            kind => Some(self.vector_result(dst, kind.words(), false)?),
        };
        let dst = match named
            .map(|dst| self.indexed(Operand::Vector(dst), function.result, 3, SPARE[0]))
            .transpose()?
        {
            Some(Operand::Vector(dst)) => dst,
            _ => RESULT,
        };
        let mask_in = match alu.form {
            Form::MaskIn | Form::MaskInOut if fields.mask_in >= VECTOR => {
                return Err(self.illegal());
            }
            Form::MaskIn | Form::MaskInOut => {
                self.scalar_source(instruction, fields.mask_in, Type::U64)?
            }
            Form::VccIn => self.scalar_source(instruction, VCC.into(), Type::U64)?,
            _ => Scalar::ZERO,
        };
        let mask_out = match alu.form {
            Form::MaskOut | Form::MaskInOut | Form::Compare { .. } => {
                self.scalar_result(fields.mask_out, 2)?
            }
            _ => DISCARD,
        };
        self.effects.merges = fields.output.place.is_some();
        self.effects.permutes = fields.permutation.is_some();
        if let (Some(permutation), Operand::Vector(source)) = (fields.permutation, operands[0]) {
            self.permute(permutation, source, STAGED[0], function.sources[0].words());
            operands[0] = Operand::Vector(STAGED[0]);
        }

        let plain_move = instruction.opcode.name == "v_mov_b32" && instruction.field(0, 9) != SDWA;
        match operands[0] {
            Operand::Scalar(_) if plain_move => self.copy(operands[0], dst),
            _ if alu.form == Form::PackedAccumulate => {
                let halves = [false, true]
                    .map(|high| [Input { select: Input::half(high), ..Input::PLAIN }; 3]);
                self.both_halves(instruction, alu, operands, halves, dst, false);
            }
            _ => {
                let op =
                    self.compute(instruction, alu, operands, fields.inputs, dst, fields.output);
                (op.scalar[0], op.scalar_dst) = (mask_in, mask_out);
                op.immediate = match alu.form {
                    Form::Compare { predicate, sets_exec } => {
                        u64::from(predicate) | (u64::from(sets_exec) * SETS_EXEC)
                    }
                    _ => fields.output.clamp.into(),
                };
            }
        }

        if self.effects.permutes {
            let op = self.emit(COPY_PAIR);
            (op.scalar[0], op.scalar_dst) = (Scalar::register(SAVED_EXEC), EXEC);
        }
        if let Some(named) = named.filter(|&named| named != dst) {
            for word in 0..function.result.words() {
                let op = self.emit(WRITE_INDEXED);
                (op.dst, op.src[0], op.immediate) = (named + word, dst + word, 3);
            }
        }
        Ok(())
    }

    /// In indexing mode, copies the `n`th operand from where `M0` says it is.
    fn indexed(
        &mut self,
        operand: Operand,
        kind: Type,
        n: u64,
        temporary: Register,
    ) -> Lowered<Operand> {
        let (Operand::Vector(register), true) = (operand, self.variant.has(mode::INDEXING)) else {
            return Ok(operand);
        };
        if kind == Type::B128 {
            return Err(super::unsupported("a 128-bit operand in indexing mode"));
        }
        for word in 0..kind.words() {
            let op = self.emit(READ_INDEXED);
            (op.dst, op.src[0], op.immediate) = (temporary + word, register + word, n);
        }
        Ok(Operand::Vector(temporary))
    }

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

    fn lane_move(
        &mut self,
        instruction: &Instruction,
        alu: &VectorAlu,
        fields: &Fields,
    ) -> Lowered {
        let (mut source, mut scalar) = (0, [Scalar::ZERO; 2]);
        for n in (0..2).filter(|&n| alu.function.sources[n] != Type::None) {
            let wants_vector = n == 0 && alu.form != Form::WriteLane;
            match (self.operand(instruction, fields.sources[n], Type::B32)?, wants_vector) {
                (Operand::Vector(register), true) => source = register,
                (Operand::Scalar(value), false) => scalar[n] = value,
                _ => return Err(self.illegal()),
            }
        }
        let (dst, scalar_dst) = match alu.form {
            Form::ReadLane => (0, self.scalar_result(fields.dst, 1)?),
            _ => (self.vector_result(fields.dst, 1, false)?, DISCARD),
        };
        if alu.form == Form::Swap {
            self.effects.results.push(Place::Vector(source, 1));
        }
        let op = self.emit(alu.function.handlers);
        (op.dst, op.src[0], op.scalar, op.scalar_dst) = (dst, source, scalar, scalar_dst);
        Ok(())
    }

    pub(super) fn accumulator_move(
        &mut self,
        instruction: &Instruction,
        source: u32,
        dst: u32,
        from: bool,
        to: bool,
    ) -> Lowered {
        let source = match from {
            true => Operand::Vector(self.vector_source(source % VECTOR, 1, true)?),
            false => self.operand(instruction, source, Type::B32)?,
        };
        let dst = self.vector_result(dst, 1, to)?;
        debug_assert_eq!(dst >= A0, to);
        self.copy(source, dst);
        Ok(())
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
        let sign = if kind.is_half() { 1 << 15 } else { 1 << 31 };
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
                    (op.dst, op.scalar[0]) = (dst, scalar);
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

    /// The two `MODE` bits that apply to `kind`, from the pair of fields at `lowest`.
    pub(super) fn mode_field(&self, kind: Type, lowest: u32) -> u32 {
        self.variant.0 >> (lowest + if kind == Type::F32 { 0 } else { 2 }) & 3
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

    pub(super) fn polish(&mut self, polish: Polish, source: Register, dst: Register) {
        let op = self.emit(POLISH);
        (op.dst, op.src[0], op.detail) = (dst, source, Detail::Polish(polish));
    }

    /// Stages the sources, applies the function and finishes the result. Returns the function's op.
    pub(super) fn compute(
        &mut self,
        instruction: &Instruction,
        alu: &'static VectorAlu,
        operands: [Operand; 3],
        inputs: [Input; 3],
        dst: Register,
        output: Output,
    ) -> &mut Op {
        const KEEPS_INPUTS: u32 = 1;
        const KEEPS_RESULTS: u32 = 2;
        let (function, name) = (&alu.function, instruction.opcode.name.as_str());
        let always = alu.flushes
            || function.sources[0] == Type::F16x2 && self.target.arch.half_products_flush;
        let flushes = |builder: &Self, kind: Type, bit: u32| {
            kind.format().is_some() && (always || builder.mode_field(kind, 4) & bit == 0)
        };
        let mut src = [0; 3];
        for (n, kind) in function.sources.into_iter().enumerate() {
            src[n] = self.stage(operands[n], kind, inputs[n], STAGED[n]);
            if flushes(self, kind, KEEPS_INPUTS)
                && !name.contains("_class_")
                && !name.starts_with("v_div_scale")
            {
                self.flush(kind, src[n], STAGED[n]);
                src[n] = STAGED[n];
            }
            if kind == Type::F16x2 && self.target.arch.half_products_flush {
                let op = self.emit(FLUSH_HALVES);
                (op.dst, op.src[0]) = (STAGED[n], src[n]);
                src[n] = STAGED[n];
            }
            // Outside IEEE mode, min and max treat a signalling NaN as a quiet one.
            if kind.format().is_some()
                && !self.variant.has(mode::IEEE)
                && ["min", "max", "med"].iter().any(|n| name.contains(n))
            {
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
        let saturates = output.clamp || overflow_clamps && name.ends_with("8_f32");
        let rounding = Rounding::from_field(self.mode_field(kind, 0));
        let limited = overflow_clamps && kind == Type::F16;
        let directed = (rounding != Rounding::Nearest || limited)
            .then(|| kind.format().zip(fused_terms(name)));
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
            let zero_nan = output.clamp && self.variant.has(mode::DX10_CLAMP);
            self.polish(Polish { kind, scale, clamp: output.clamp, zero_nan }, result, result);
        }
        if flushes(self, kind, KEEPS_RESULTS) && !name.starts_with("v_div_scale") {
            self.flush(kind, result, result);
        }
        if let Some(place) = output.place {
            self.reshape(place, result, dst);
        }
        &mut self.ops[index]
    }
}

/// How an instruction that obeys the rounding mode is a fused multiply-add.
fn fused_terms(name: &str) -> Option<fn([f64; 3]) -> [f64; 3]> {
    /// Adding a zero of the product's own sign changes nothing, in any mode.
    fn product(a: f64, b: f64) -> [f64; 3] {
        [a, b, 0f64.copysign(a.signum() * b.signum())]
    }
    let (operation, source) =
        name.trim_start_matches("v_").trim_start_matches("pk_").rsplit_once('_')?;
    Some(match (operation, source) {
        ("add", _) => |[a, b, _]| [a, 1.0, b],
        ("sub", _) => |[a, b, _]| [a, 1.0, -b],
        ("subrev", _) => |[a, b, _]| [b, 1.0, -a],
        ("mul", _) => |[a, b, _]| product(a, b),
        ("fma" | "fmac" | "fmamk" | "fmaak" | "fma_legacy" | "fma_mix", _) => |terms| terms,
        ("cvt_f32", "i32") => |[a, ..]| product((a as u32 as i32).into(), 1.0),
        ("cvt_f16", "i16") => |[a, ..]| product((a as u32 as i16).into(), 1.0),
        ("cvt_f16", "u16") => |[a, ..]| product((a as u32 as u16).into(), 1.0),
        ("cvt_f32", "f64" | "u32") | ("cvt_f16", "f32") => |[a, ..]| product(a, 1.0),
        _ => return None,
    })
}
