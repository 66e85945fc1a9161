//! Reads operand fields, and notes the registers that they name.

use super::{Builder, Lowered, Place, unsupported};
use crate::decode::{Instruction, LITERAL};
use crate::exec::lanes::Type;
use crate::exec::scalar::REFRESH_FLAGS;
use crate::float::{F16, F32};
use crate::op::Scalar;
use crate::wave::{A0, EXECZ, Register, SCALAR_COUNT, SCC, V0, VCCZ};
use crate::{GROUP_APERTURE, PRIVATE_APERTURE};

/// The first value of a source field that names a vector register.
pub(super) const VECTOR: u32 = 256;

/// Temporaries, each a pair: one for each source, one for a result and two spare.
pub(super) const STAGED: [Register; 3] = [0, 2, 4];
pub(super) const RESULT: Register = 6;
pub(super) const SPARE: [Register; 2] = [8, 10];

/// Source values 240 to 248. The last is 1/2π.
const INLINE_FLOATS: [f64; 9] =
    [0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0, f64::from_bits(0x3FC4_5F30_6DC9_C882)];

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

impl Builder<'_> {
    /// `words` vector or accumulator registers from `number`.
    pub(super) fn registers(
        &mut self,
        number: u32,
        words: u16,
        accumulator: bool,
    ) -> Lowered<Register> {
        // A run of registers must start at an even one.
        if number + u32::from(words) > 256 || words > 1 && number % 2 != 0 {
            return Err(self.illegal());
        }
        let first = number as u16 + if accumulator { A0 } else { V0 };
        self.registers = self.registers.max(usize::from(first + words.max(1)));
        Ok(first)
    }

    pub(super) fn vector_source(
        &mut self,
        number: u32,
        words: u16,
        accumulator: bool,
    ) -> Lowered<Register> {
        let first = self.registers(number, words, accumulator)?;
        self.effects.sources.push(Place::Vector(first, words));
        Ok(first)
    }

    pub(super) fn vector_result(
        &mut self,
        number: u32,
        words: u16,
        accumulator: bool,
    ) -> Lowered<Register> {
        let first = self.registers(number, words, accumulator)?;
        self.effects.results.push(Place::Vector(first, words));
        Ok(first)
    }

    pub(super) fn scalar_registers(&self, number: u32, words: u16) -> Lowered<u8> {
        let fits = number as usize + usize::from(words) <= SCALAR_COUNT;
        if fits { Ok(number as u8) } else { Err(self.illegal()) }
    }

    pub(super) fn scalar_result(&mut self, number: u32, words: u16) -> Lowered<u8> {
        let first = self.scalar_registers(number, words)?;
        self.effects.results.push(Place::Scalar(first, words));
        Ok(first)
    }

    /// Moves the source noted last to those that steer.
    pub(super) fn steers<T>(&mut self, source: T) -> T {
        self.effects.steering.extend(self.effects.sources.pop());
        source
    }

    /// A 9-bit source field.
    pub(super) fn operand(
        &mut self,
        instruction: &Instruction,
        code: u32,
        kind: Type,
    ) -> Lowered<Operand> {
        match code.checked_sub(VECTOR) {
            Some(number) => self.vector_source(number, kind.words(), false).map(Operand::Vector),
            None => self.scalar_source(instruction, code, kind).map(Operand::Scalar),
        }
    }

    /// An 8-bit source field: a scalar register or a constant.
    pub(super) fn scalar_source(
        &mut self,
        instruction: &Instruction,
        code: u32,
        kind: Type,
    ) -> Lowered<Scalar> {
        let register = match code {
            0..128 => self.scalar_registers(code, kind.words())?,
            251 | 252 => {
                self.emit(REFRESH_FLAGS);
                if code == 251 { VCCZ } else { EXECZ }
            }
            253 => SCC,
            _ => {
                let value = self.constant(instruction, code, kind)?;
                self.effects.sources.push(Place::Constant(value));
                return Ok(Scalar::constant(value));
            }
        };
        self.effects.sources.push(Place::Scalar(register, kind.words()));
        Ok(Scalar::register(register))
    }

    fn constant(&self, instruction: &Instruction, code: u32, kind: Type) -> Lowered<u64> {
        use crate::table::Encoding::*;
        let has_literal =
            matches!(instruction.encoding, Sop1 | Sop2 | Sopc | Sopk | Vop1 | Vop2 | Vopc)
                && instruction.size == 8;
        let literal = instruction.bits >> 32;
        let aperture = |address: u64| if kind.is_wide() { address } else { address >> 32 };
        Ok(match (code, kind) {
            (128..=192, _) => u64::from(code - 128),
            (193..=208, _) => (192 - i64::from(code)) as u64,
            (235, _) => aperture(GROUP_APERTURE),
            (236, _) => aperture(GROUP_APERTURE | 0xFFFF_FFFF),
            (237, _) => aperture(PRIVATE_APERTURE),
            (238, _) => aperture(PRIVATE_APERTURE | 0xFFFF_FFFF),
            (239, _) => return Err(unsupported("the operand src_pops_exiting_wave_id")),
            (240..=248, Type::F16 | Type::F16x2) => F16.encode(INLINE_FLOATS[code as usize - 240]),
            (240..=248, _) if kind.is_wide() => INLINE_FLOATS[code as usize - 240].to_bits(),
            (240..=248, _) => F32.encode(INLINE_FLOATS[code as usize - 240]),
            (LITERAL, Type::F64) if has_literal => literal << 32,
            (LITERAL, Type::I64) if has_literal => literal as i32 as u64,
            (LITERAL, _) if has_literal => literal,
            _ => return Err(self.illegal()),
        })
    }
}
