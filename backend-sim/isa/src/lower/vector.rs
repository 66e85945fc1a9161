//! Lowers vector arithmetic that is not packed.

use super::builder::{Builder, Lowered, unsupported};
use super::operand::{Operand, RESULT, SPARE, STAGED};
use crate::arch::Family;
use crate::base::float::{BF16, F16, F32};
use crate::base::lane::Type;
use crate::exec::lanes::SETS_EXEC;
use crate::exec::modifiers::{READ_INDEXED, READ_RELATIVE, WRITE_INDEXED, WRITE_RELATIVE};
use crate::exec::narrow::CONVERT;
use crate::instruction::conversion::Conversion;
use crate::instruction::effects::Place;
use crate::instruction::operands::{Input, Output, Source, VectorOperands};
use crate::instruction::registers::{DISCARD, M0, Register, VCC};
use crate::instruction::reshape::Reshape;
use crate::state::op::{Detail, Scalar};
use crate::state::wave::mode;
use crate::table::operation::{Form, VectorAlu};

impl Builder {
    pub(super) fn vector_alu(
        &mut self,
        alu: &'static VectorAlu,
        operands: &VectorOperands,
    ) -> Lowered {
        match alu.form {
            Form::ReadLane | Form::WriteLane | Form::Swap => self.lane_move(alu, operands),
            Form::Accumulator { from, to } => {
                self.accumulator_move(operands.sources[0], operands.dst, from, to)
            }
            Form::Relative { source, dst } => self.relative_move(operands, source, dst),
            Form::Convert(conversion) => self.scaled_conversion(conversion, operands),
            _ => self.lane_wise(alu, operands),
        }
    }

    fn lane_wise(&mut self, alu: &'static VectorAlu, operands: &VectorOperands) -> Lowered {
        let function = &alu.function;
        let mut values = [Operand::Vector(0); 3];
        for (n, kind) in
            function.sources.into_iter().enumerate().filter(|&(_, kind)| kind != Type::None)
        {
            let value = self.operand(operands.sources[n], kind)?;
            let half = [false, true]
                .into_iter()
                .find(|&high| Input::half(high) == operands.inputs[n].select);
            if let (true, Some(high), Some(source)) =
                (kind.is_half(), half, self.effects.sources.last_mut())
            {
                source.halve(high);
            }
            values[n] = self.indexed(value, kind, n as u64, STAGED[n])?;
        }
        let named = match function.result {
            Type::None => None,
            kind => Some(self.vector_result(operands.dst, kind.words(), false)?),
        };
        let half =
            [0, 16].into_iter().find(|&at| operands.output.place == Some(Reshape::insert(at, 16)));
        if let (Some(at), Some(result)) = (half, self.effects.results.last_mut()) {
            result.halve(at != 0);
        }
        let dst = match named
            .map(|dst| self.indexed(Operand::Vector(dst), function.result, 3, SPARE[0]))
            .transpose()?
        {
            Some(Operand::Vector(dst)) => dst,
            _ => RESULT,
        };
        let (mask_in, mask_out) = self.masks(alu.form, operands)?;
        self.effects.merges = operands.output.place.is_some();
        values[0] =
            self.begin_dpp(operands.permutation, values[0], STAGED[0], function.sources[0].words());

        let unmodified = operands.inputs[0] == Input::PLAIN && operands.output == Output::default();
        if alu.form == Form::Move && unmodified {
            self.copy(values[0], dst);
        } else if alu.form == Form::PackedAccumulate {
            // From gfx11 on, an inline constant stands for both halves.
            let repeats = matches!(self.target.arch.family, Family::Gfx11 | Family::Gfx12)
                && matches!(operands.sources[0], Source::Float(_));
            let input = |high| Input { select: Input::half(high), ..Input::PLAIN };
            self.both_halves(
                alu,
                values,
                [[input(false); 3], [input(!repeats), input(true), input(true)]],
                dst,
                false,
            );
        } else {
            let op = self.compute(alu, values, operands.inputs, dst, operands.output);
            (op.scalar[0], op.scalar_dst) = (mask_in, mask_out);
            op.immediate = match alu.form {
                Form::Compare { predicate, sets_exec } => {
                    u64::from(predicate) | (u64::from(sets_exec) * SETS_EXEC)
                }
                Form::CrossLane => operands.select.into(),
                Form::TruthTable => operands.truth_table.into(),
                _ => operands.output.clamp.into(),
            };
        }

        if !matches!(alu.form, Form::Compare { sets_exec: true, .. }) {
            self.end_dpp();
        }
        if let Some(named) = named.filter(|&named| named != dst) {
            for word in 0..function.result.words() {
                let op = self.emit(WRITE_INDEXED);
                (op.dst, op.src[0], op.immediate) = (named + word, dst + word, 3);
            }
        }
        Ok(())
    }

    /// The lane masks that an instruction reads and writes.
    fn masks(&mut self, form: Form, operands: &VectorOperands) -> Lowered<(Scalar, u8)> {
        let kind = self.mask_type();
        let mask_in = match form {
            Form::MaskIn | Form::MaskInOut => self.scalar_source(operands.mask_in, kind)?,
            Form::VccIn => self.scalar_source(Source::Scalar(VCC), kind)?,
            _ => Scalar::ZERO,
        };
        let mask_out = match form {
            Form::Compare { sets_exec: true, .. } if !self.target.arch.cmpx_writes_mask => DISCARD,
            Form::MaskOut | Form::MaskInOut | Form::Compare { .. } => {
                self.scalar_result(operands.mask_out, kind.words())?
            }
            _ => DISCARD,
        };
        Ok((mask_in, mask_out))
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
            return Err(unsupported("a 128-bit operand in indexing mode"));
        }
        for word in 0..kind.words() {
            let op = self.emit(READ_INDEXED);
            (op.dst, op.src[0], op.immediate) = (temporary + word, register + word, n);
        }
        Ok(Operand::Vector(temporary))
    }

    fn lane_move(&mut self, alu: &VectorAlu, operands: &VectorOperands) -> Lowered {
        let (mut source, mut scalar) = (0, [Scalar::ZERO; 2]);
        for n in (0..2).filter(|&n| alu.function.sources[n] != Type::None) {
            let wants_vector = n == 0 && alu.form != Form::WriteLane;
            match (self.operand(operands.sources[n], Type::B32)?, wants_vector) {
                (Operand::Vector(register), true) => source = register,
                (Operand::Scalar(value), false) => scalar[n] = value,
                _ => return Err(self.illegal()),
            }
        }
        let (dst, scalar_dst) = match alu.form {
            Form::ReadLane => (0, self.scalar_result(operands.scalar_dst, 1)?),
            _ => (self.vector_result(operands.dst, 1, false)?, DISCARD),
        };
        if alu.form == Form::Swap {
            self.effects.results.push(Place::Vector(source, 1));
        }
        let op = self.emit(alu.function.handlers);
        (op.dst, op.src[0], op.scalar, op.scalar_dst) = (dst, source, scalar, scalar_dst);
        op.immediate = operands.select.into();
        Ok(())
    }

    pub(super) fn accumulator_move(
        &mut self,
        source: Source,
        dst: u16,
        from: bool,
        to: bool,
    ) -> Lowered {
        let source = match source {
            Source::Vector(number) => Operand::Vector(self.vector_source(number, 1, from)?),
            _ if from => return Err(self.illegal()),
            _ => self.operand(source, Type::B32)?,
        };
        let dst = self.vector_result(dst, 1, to)?;
        self.copy(source, dst);
        Ok(())
    }

    /// `from` and `to` are the fields of `M0` that offset the source and the destination.
    fn relative_move(
        &mut self,
        operands: &VectorOperands,
        from: Option<u8>,
        to: Option<u8>,
    ) -> Lowered {
        if operands.permutation.is_some() || operands.output != Output::default() {
            return Err(unsupported("a relative move with SDWA or DPP"));
        }
        self.scalar_source(Source::Scalar(M0), Type::B32)?;
        // The registers that the instruction names may not be those that it touches.
        let mut value = match operands.sources[0] {
            Source::Vector(number) if from.is_some() => {
                Operand::Vector(self.registers(number, 1, false)?)
            }
            source => self.operand(source, Type::B32)?,
        };
        if let Some(field) = from {
            let Operand::Vector(register) = value else { return Err(self.illegal()) };
            let op = self.emit(READ_RELATIVE);
            (op.dst, op.src[0], op.immediate) = (SPARE[0], register, field.into());
            value = Operand::Vector(SPARE[0]);
        }
        let value = self.stage(value, Type::B32, operands.inputs[0], STAGED[0]);
        if let Some(field) = to {
            let dst = self.registers(operands.dst, 1, false)?;
            let op = self.emit(WRITE_RELATIVE);
            (op.dst, op.src[0], op.immediate) = (dst, value, field.into());
        } else {
            let dst = self.vector_result(operands.dst, 1, false)?;
            self.copy(Operand::Vector(value), dst);
        }
        Ok(())
    }

    fn scaled_conversion(&mut self, conversion: Conversion, operands: &VectorOperands) -> Lowered {
        let (count, words) =
            (conversion.value_sources(), conversion.source_bits().div_ceil(32) as u16);
        let kind = match conversion.from {
            F32 => Type::F32,
            F16 => Type::F16x2,
            BF16 => Type::Bf16x2,
            _ => Type::B32,
        };
        let mut src = [0; 3];
        for n in 0..count {
            src[n] = match (operands.sources[n], operands.inputs[n]) {
                (Source::Vector(number), Input::PLAIN) => {
                    self.vector_source(number, words, false)?
                }
                (source, input) if words == 1 && (kind == Type::F32 || input == Input::PLAIN) => {
                    let value = self.operand(source, kind)?;
                    self.stage(value, kind, input, STAGED[n])
                }
                _ => {
                    return Err(unsupported(
                        "a scaled conversion of a constant or modified run of values",
                    ));
                }
            };
        }
        if conversion.stochastic {
            let seed = self.operand(operands.sources[1], Type::B32)?;
            src[1] = self.stage(seed, Type::B32, Input::PLAIN, STAGED[1]);
        }
        let scale = operands.sources[count + usize::from(conversion.stochastic)];
        let scale = self.operand(scale, Type::F32)?;
        src[2] = self.stage(scale, Type::F32, Input::PLAIN, STAGED[2]);
        let dst =
            self.vector_result(operands.dst, conversion.result_bits().div_ceil(32) as u16, false)?;
        self.effects.merges = conversion.result_bits() < 32;
        let saturates = operands.output.clamp || self.variant.has(mode::HALF_OVERFLOW);
        let op = self.emit(CONVERT);
        (op.dst, op.src, op.immediate) = (dst, src, operands.select.into());
        (op.scalar[0], op.detail) =
            (Scalar::constant(saturates.into()), Detail::Conversion(Box::new(conversion)));
        Ok(())
    }
}
