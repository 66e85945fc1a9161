//! Lowers one operation, by its kind.

use super::builder::{Builder, Lowered, Variant, unsupported};
use crate::arch::Target;
use crate::base::report::FaultKind;
use crate::decode::decoded::Instruction;
use crate::instruction::effects::Effects;
use crate::instruction::operands::Operands;
use crate::state::tuning::Tuning;
use crate::state::wave::mode;
use crate::table::operation::{Meaning, Operation};

impl Builder {
    /// Appends the ops of one of `instruction`'s steps, and leaves what it does in `effects`.
    pub(super) fn step(
        &mut self,
        instruction: &Instruction,
        operation: &'static Operation,
        operands: &Operands,
    ) -> Lowered {
        self.word = instruction.word;
        self.next_pc = self.pc.wrapping_add(instruction.size.into());
        self.effects = Effects::default();
        let is_scalar = matches!(operands, Operands::Scalar(_) | Operands::ScalarMemory(_));
        if !is_scalar && self.variant.has(mode::SKIP_VECTOR) {
            return Ok(());
        }
        match (&operation.meaning, operands) {
            (Meaning::Nothing, _) => Ok(()),
            (Meaning::Unsupported, _) => Err(unsupported(instruction.opcode.name)),
            (Meaning::Scalar(alu), Operands::Scalar(operands)) => self.scalar_alu(alu, operands),
            (Meaning::Control(control), Operands::Scalar(operands)) => {
                self.control(*control, operands)
            }
            (Meaning::Uniform(alu), Operands::Scalar(operands)) => self.scalar_float(alu, operands),
            (Meaning::Uniform(alu), Operands::Vector(operands)) => self.uniform(alu, operands),
            (Meaning::Vector(alu), Operands::Vector(operands)) => self.vector_alu(alu, operands),
            (Meaning::Vector(alu), Operands::Packed(operands)) => self.packed(alu, operands),
            (Meaning::Matrix(shape), Operands::Matrix(operands)) => self.matrix(*shape, operands),
            (Meaning::ScaledMatrix(shape), Operands::Matrix(operands)) => {
                self.scaled_matrix(*shape, operands)
            }
            (Meaning::WaveMatrix(shape), Operands::Packed(operands)) => {
                self.wave_matrix(*shape, operands)
            }
            (Meaning::Memory(op), _) => self.memory(*op, operands),
            _ => Err(self.illegal()),
        }
    }
}

/// What each step of an instruction does.
pub(crate) fn effects_of(
    target: Target,
    variant: Variant,
    instruction: &Instruction,
) -> Lowered<Vec<Effects>> {
    let mut builder = Builder::new(target, Tuning::PLAIN, variant);
    let step = |(operation, operands)| {
        builder.step(instruction, operation, &operands)?;
        Ok(std::mem::take(&mut builder.effects))
    };
    instruction.steps().into_iter().map(step).collect()
}

/// Why an instruction could not be run, if it could not.
pub(crate) fn obstacle(target: Target, instruction: &Instruction) -> Option<FaultKind> {
    effects_of(target, Variant::usual(target.arch.fewest_lanes), instruction).err()
}
