//! Lowers arithmetic on scalar registers.

use super::builder::{Builder, Lowered};
use super::operand::{Operand, RESULT};
use crate::base::lane::Type;
use crate::exec::scalar::{ONE_LANE, ONE_LANE_RESULT};
use crate::instruction::operands::{Input, Output, ScalarOperands, Source, VectorOperands};
use crate::instruction::registers::{DISCARD, SCC};
use crate::state::op::Scalar;
use crate::table::operation::{Form, ScalarAlu, VectorAlu};

impl Builder {
    pub(super) fn scalar_alu(&mut self, alu: &ScalarAlu, operands: &ScalarOperands) -> Lowered {
        let mut scalar = [Scalar::ZERO; 2];
        for ((slot, source), kind) in scalar.iter_mut().zip(operands.sources).zip(alu.sources) {
            if kind != Type::None {
                *slot = self.scalar_source(source, kind)?;
            }
        }
        let scalar_dst = match alu.result {
            Type::None => DISCARD,
            kind => self.scalar_result(operands.dst, kind.words())?,
        };
        let op = self.emit(alu.handlers);
        (op.scalar, op.scalar_dst) = (scalar, scalar_dst);
        Ok(())
    }

    pub(super) fn scalar_float(
        &mut self,
        alu: &'static VectorAlu,
        operands: &ScalarOperands,
    ) -> Lowered {
        let ([first, second], literal) = (operands.sources, Source::Literal(operands.literal));
        let sources = match alu.form {
            Form::LiteralFactor => [first, literal, second],
            Form::LiteralAddend => [first, second, literal],
            _ => [first, second, Source::Scalar(operands.dst)],
        };
        let mut vector =
            VectorOperands { scalar_dst: operands.dst, ..VectorOperands::plain(0, sources) };
        vector.inputs[0].select = Input::half(alu.form == Form::HighHalf);
        self.uniform(alu, &vector)
    }

    /// Runs a vector function in one lane, between scalar registers.
    pub(super) fn uniform(
        &mut self,
        alu: &'static VectorAlu,
        operands: &VectorOperands,
    ) -> Lowered {
        let mut values = [Operand::Vector(0); 3];
        for (n, kind) in
            alu.function.sources.into_iter().enumerate().filter(|&(_, kind)| kind != Type::None)
        {
            values[n] = Operand::Scalar(self.scalar_source(operands.sources[n], kind)?);
        }
        self.emit(ONE_LANE);
        let op = self.compute(
            alu,
            values,
            operands.inputs,
            RESULT,
            Output { place: None, ..operands.output },
        );
        let dst = if let Form::Compare { predicate, .. } = alu.form {
            (op.scalar_dst, op.immediate) = (SCC, predicate.into());
            DISCARD
        } else {
            self.scalar_result(operands.scalar_dst, 1)?
        };
        let op = self.emit(ONE_LANE_RESULT);
        (op.src[0], op.scalar_dst) = (RESULT, dst);
        Ok(())
    }
}
