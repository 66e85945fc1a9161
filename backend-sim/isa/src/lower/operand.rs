//! Resolves operands, and notes the registers that they name.

use super::builder::{Builder, Lowered};
use crate::base::float::{F16, F32};
use crate::base::lane::Type;
use crate::exec::scalar::REFRESH_FLAGS;
use crate::instruction::effects::Place;
use crate::instruction::operands::{SET_ASIDE, Source};
use crate::instruction::registers::{
    A0, DISCARD, EXECZ, NULL, Register, SCALAR_COUNT, SCC, V0, VCCZ,
};
use crate::state::op::Scalar;

/// Temporaries, each a pair: one for each source, one for a result and two spare.
pub(super) const STAGED: [Register; 3] = [0, 2, 4];
pub(super) const RESULT: Register = 6;
pub(super) const SPARE: [Register; 2] = [8, 10];
/// The temporary that [`SET_ASIDE`] names.
const ASIDE: Register = 12;

#[derive(Clone, Copy)]
pub(super) enum Operand {
    Scalar(Scalar),
    Vector(Register),
}

impl Operand {
    pub(super) fn high(self) -> Self {
        match self {
            Self::Scalar(scalar) => Self::Scalar(scalar.high()),
            Self::Vector(register) => Self::Vector(register + 1),
        }
    }
}

impl Builder {
    /// `words` vector or accumulator registers from `number`.
    pub(super) fn registers(
        &mut self,
        number: u16,
        words: u16,
        accumulator: bool,
    ) -> Lowered<Register> {
        if number == SET_ASIDE {
            return Ok(ASIDE);
        }
        let misaligned =
            self.target.arch.aligns_registers && words > 1 && !number.is_multiple_of(2);
        if number + words > 256 || misaligned {
            return Err(self.illegal());
        }
        let first = number + if accumulator { A0 } else { V0 };
        self.registers = self.registers.max(usize::from(first + words.max(1)));
        Ok(first)
    }

    pub(super) fn vector_source(
        &mut self,
        number: u16,
        words: u16,
        accumulator: bool,
    ) -> Lowered<Register> {
        let first = self.registers(number, words, accumulator)?;
        self.effects.sources.push(Place::Vector(first, words));
        Ok(first)
    }

    pub(super) fn vector_result(
        &mut self,
        number: u16,
        words: u16,
        accumulator: bool,
    ) -> Lowered<Register> {
        let first = self.registers(number, words, accumulator)?;
        self.effects.results.push(Place::Vector(first, words));
        Ok(first)
    }

    pub(super) fn scalar_registers(&self, number: u8, words: u16) -> Lowered<u8> {
        let fits = usize::from(number) + usize::from(words) <= SCALAR_COUNT;
        if fits { Ok(number) } else { Err(self.illegal()) }
    }

    pub(super) fn scalar_result(&mut self, number: u8, words: u16) -> Lowered<u8> {
        if number == NULL && words <= 2 {
            return Ok(DISCARD);
        }
        let first = self.scalar_registers(number, words)?;
        self.effects.results.push(Place::Scalar(first, words));
        Ok(first)
    }

    /// Moves the source noted last to those that steer.
    pub(super) fn steers<T>(&mut self, source: T) -> T {
        self.effects.steering.extend(self.effects.sources.pop());
        source
    }

    pub(super) fn operand(&mut self, source: Source, kind: Type) -> Lowered<Operand> {
        match source {
            Source::Vector(number) => {
                self.vector_source(number, kind.words(), false).map(Operand::Vector)
            }
            _ => self.scalar_source(source, kind).map(Operand::Scalar),
        }
    }

    /// A scalar register or a constant.
    pub(super) fn scalar_source(&mut self, source: Source, kind: Type) -> Lowered<Scalar> {
        let register = match source {
            Source::Scalar(number) if number != NULL => {
                self.scalar_registers(number, kind.words())?
            }
            Source::VccIsZero | Source::ExecIsZero => {
                self.emit(REFRESH_FLAGS);
                if source == Source::VccIsZero { VCCZ } else { EXECZ }
            }
            Source::Scc => SCC,
            _ => {
                let value = constant_bits(source, kind).ok_or_else(|| self.illegal())?;
                self.effects.sources.push(Place::Constant(value));
                return Ok(Scalar::constant(value));
            }
        };
        self.effects.sources.push(Place::Scalar(register, kind.words()));
        Ok(Scalar::register(register))
    }
}

fn constant_bits(source: Source, kind: Type) -> Option<u64> {
    Some(match (source, kind) {
        (Source::Scalar(NULL), _) => 0,
        (Source::Integer(value), _) => value as u64,
        (Source::Aperture(address), _) if kind.is_wide() => address,
        (Source::Aperture(address), _) => address >> 32,
        (Source::Float(value), Type::F16 | Type::F16x2) => F16.encode(value),
        (Source::Float(value), Type::Bf16 | Type::Bf16x2) => F32.encode(value) >> 16,
        (Source::Float(value), _) if kind.is_wide() => value.to_bits(),
        (Source::Float(value), _) => F32.encode(value),
        (Source::Literal(bits), Type::F64) => u64::from(bits) << 32,
        (Source::Literal(bits), Type::I64) => bits as i32 as u64,
        (Source::Literal(bits), _) => bits.into(),
        _ => return None,
    })
}
