//! Lowers VOP3P: packed arithmetic, dot products and mixed precision.

use super::builder::{Builder, Lowered};
use super::operand::{Operand, RESULT, SPARE, STAGED};
use crate::base::lane::Type;
use crate::instruction::operands::{HalfModifiers, Input, Output, PackedOperands, Source};
use crate::instruction::registers::Register;
use crate::instruction::reshape::Reshape;
use crate::table::operation::{Form, VectorAlu};
use crate::table::operations;

impl Builder {
    pub(super) fn packed(&mut self, alu: &'static VectorAlu, packed: &PackedOperands) -> Lowered {
        match alu.form {
            Form::Mixed { half } => self.mixed(alu, packed, half)?,
            Form::Dot { .. } | Form::DotOfEitherSign => self.dot(alu, packed)?,
            _ if packed.permutation.is_some() => return Err(self.illegal()),
            Form::Accumulator { from, to } => {
                self.accumulator_move(packed.sources[0], packed.dst, from, to)?
            }
            _ if alu.function.result.is_half() => {
                let operands = self.packed_operands(alu, packed)?;
                let inputs =
                    [0, 1].map(|half| packed.halves.map(|modifiers| modifiers.input(half)));
                let dst = self.vector_result(packed.dst, 1, false)?;
                self.both_halves(alu, operands, inputs, dst, packed.clamp);
            }
            _ => self.both_words(alu, packed)?,
        }
        self.end_dpp();
        Ok(())
    }

    fn packed_operands(
        &mut self,
        alu: &VectorAlu,
        packed: &PackedOperands,
    ) -> Lowered<[Operand; 3]> {
        let mut operands = [Operand::Vector(0); 3];
        for (n, kind) in alu.function.sources.into_iter().enumerate() {
            if kind != Type::None {
                operands[n] = self.operand(packed.sources[n], kind)?;
            }
        }
        Ok(operands)
    }

    pub(super) fn both_halves(
        &mut self,
        alu: &'static VectorAlu,
        operands: [Operand; 3],
        inputs: [[Input; 3]; 2],
        dst: Register,
        clamp: bool,
    ) {
        let output = Output { clamp, ..Output::default() };
        self.compute(alu, operands, inputs[0], SPARE[1], output);
        let high = Output { place: Some(Reshape::insert(16, 16)), ..output };
        self.compute(alu, operands, inputs[1], SPARE[1], high);
        self.copy(Operand::Vector(SPARE[1]), dst);
    }

    /// Packed single precision, in which each half is a register.
    fn both_words(&mut self, alu: &'static VectorAlu, packed: &PackedOperands) -> Lowered {
        let moves = alu.form == Form::PackedMove;
        let count = if moves {
            2
        } else {
            alu.function.sources.iter().filter(|&&kind| kind != Type::None).count()
        };
        let mut operands = [[Operand::Vector(0); 3]; 2];
        let mut inputs = [[Input::PLAIN; 3]; 2];
        for n in 0..count {
            let HalfModifiers { takes_high, negate } = packed.halves[n];
            let takes_high = if moves { [takes_high[0]; 2] } else { takes_high };
            // Only the registers that are used count as read: the other may have a load pending.
            for half in 0..2 {
                let source = match (packed.sources[n], takes_high[half]) {
                    (Source::Vector(number), true) => Source::Vector(number + 1),
                    (Source::Scalar(number), true) => Source::Scalar(number + 1),
                    (source, _) => source,
                };
                operands[half][n] = self.operand(source, Type::F32)?;
                inputs[half][n].negate = negate[half];
            }
        }
        if moves {
            operands[1][0] = operands[1][1];
        }
        let dst = self.vector_result(packed.dst, 2, false)?;
        let reads_low =
            operands[1].iter().any(|operand| matches!(*operand, Operand::Vector(r) if r == dst));
        let low = if reads_low { SPARE[0] } else { dst };
        let output = Output { clamp: packed.clamp, ..Output::default() };
        for (half, dst) in [low, dst + 1].into_iter().enumerate() {
            if moves {
                self.copy(operands[half][0], dst);
            } else {
                self.compute(alu, operands[half], inputs[half], dst, output);
            }
        }
        if reads_low {
            self.copy(Operand::Vector(low), dst);
        }
        Ok(())
    }

    fn dot(&mut self, alu: &'static VectorAlu, packed: &PackedOperands) -> Lowered {
        let mut operands = self.packed_operands(alu, packed)?;
        operands[0] = self.begin_dpp(packed.permutation, operands[0], SPARE[1], 1);
        for n in (0..2).filter(|_| alu.form == Form::Dot { pairs: true }) {
            let modifiers = packed.halves[n];
            if modifiers == (HalfModifiers { takes_high: [false, true], negate: [false; 2] }) {
                continue;
            }
            for half in 0..2 {
                let staged = self.stage(operands[n], Type::F16, modifiers.input(half), RESULT);
                self.reshape(Reshape::insert(16 * half as u8, 16), staged, STAGED[n]);
            }
            operands[n] = Operand::Vector(STAGED[n]);
        }
        let is_float = alu.function.result == Type::F32;
        let addend = Input {
            negate: is_float && packed.halves[2].negate[0],
            absolute: is_float
                && alu.form == Form::Dot { pairs: false }
                && packed.halves[2].negate[1],
            ..Input::PLAIN
        };
        let dst = self.vector_result(packed.dst, 1, false)?;
        // Only integer sums saturate. ROCm's `fdot2` always sets the bit, and expects no clamping.
        let output = Output {
            clamp: packed.clamp && alu.function.result.format().is_none(),
            ..Output::default()
        };
        let op = self.compute(alu, operands, [Input::PLAIN, Input::PLAIN, addend], dst, output);
        let [a, b, _] = packed.halves.map(|modifiers| u64::from(modifiers.negate[0]));
        op.immediate = u64::from(packed.clamp) | a << 1 | b << 2;
        Ok(())
    }

    /// In these `op_sel_hi` says that a source is a half, and `neg_hi` means `abs`.
    fn mixed(
        &mut self,
        alu: &'static VectorAlu,
        packed: &PackedOperands,
        half: Option<bool>,
    ) -> Lowered {
        let mut operands = [Operand::Vector(0); 3];
        let mut inputs = [Input::PLAIN; 3];
        for ((operand, source), modifiers) in
            operands.iter_mut().zip(packed.sources).zip(packed.halves)
        {
            let [high, is_half] = modifiers.takes_high;
            *operand = self.operand(source, if is_half { Type::F16 } else { Type::F32 })?;
            self.effects
                .sources
                .last_mut()
                .filter(|_| is_half)
                .into_iter()
                .for_each(|it| it.halve(high));
        }
        operands[0] = self.begin_dpp(packed.permutation, operands[0], SPARE[1], 1);
        // Conversions stage through the first temporary, so the first source goes last.
        for n in (0..3).rev() {
            let HalfModifiers { takes_high: [high, is_half], negate: [negate, absolute] } =
                packed.halves[n];

            inputs[n] = Input { negate, absolute, ..Input::PLAIN };
            if is_half {
                let constant = matches!(packed.sources[n], Source::Integer(_) | Source::Float(_));
                let input = Input { select: Input::half(high && !constant), ..Input::PLAIN };
                self.convert("v_cvt_f32_f16", operands[n], input, STAGED[n], Output::default());
                operands[n] = Operand::Vector(STAGED[n]);
            }
        }
        let dst = self.vector_result(packed.dst, 1, false)?;
        let output = Output { clamp: packed.clamp, ..Output::default() };
        self.compute(alu, operands, inputs, if half.is_some() { SPARE[0] } else { dst }, output);
        if let Some(high) = half {
            self.effects.merges = true;
            self.effects.results.iter_mut().for_each(|result| result.halve(high));
            let output = Output {
                place: Some(Reshape::insert(16 * u8::from(high), 16)),
                ..Output::default()
            };
            self.convert("v_cvt_f16_f32", Operand::Vector(SPARE[0]), Input::PLAIN, dst, output);
        }
        Ok(())
    }

    /// Applies the conversion of this name to one source.
    fn convert(
        &mut self,
        name: &str,
        source: Operand,
        input: Input,
        dst: Register,
        output: Output,
    ) {
        let alu = operations::named(name).vector_alu().expect(name);
        self.compute(alu, [source; 3], [input; 3], dst, output);
    }
}
