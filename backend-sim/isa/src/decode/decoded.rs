//! One decoded instruction.

use smallvec::{SmallVec, smallvec};

use super::bits::Bits;
use crate::base::report::FaultKind;
use crate::instruction::operands::{Operands, SET_ASIDE, Segment, Source, VectorOperands};
use crate::table::opcode_map::{Encoding, Opcode};
use crate::table::operation::{Meaning, Operation};
use crate::table::{opcode_map, operations};

pub(crate) struct Instruction {
    pub(crate) opcode: &'static Opcode,
    pub(crate) operands: Operands,
    /// The second half of a dual instruction.
    pub(crate) second: Option<Box<(&'static Opcode, VectorOperands)>>,
    /// The first word, for messages.
    pub(crate) word: u32,
    pub(crate) size: u32,
}

/// Why bytes did not decode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Undecoded {
    /// The code ends within the instruction.
    Truncated,
    Illegal {
        word: u32,
    },
    /// An export, an interpolation, or an image instruction that compute kernels do not use.
    Graphics {
        size: u32,
    },
}

impl From<Undecoded> for FaultKind {
    fn from(why: Undecoded) -> Self {
        match why {
            Undecoded::Truncated => Self::BadProgramCounter,
            Undecoded::Illegal { word } => Self::IllegalInstruction { word },
            Undecoded::Graphics { .. } => {
                Self::Unsupported { what: "a graphics instruction".into() }
            }
        }
    }
}

pub(crate) type Decoded = Result<Instruction, Undecoded>;

impl Bits {
    pub(crate) fn illegal(self) -> Undecoded {
        Undecoded::Illegal { word: self.word(0) }
    }

    pub(crate) fn opcode(
        self,
        encoding: Encoding,
        number: u32,
    ) -> Result<&'static Opcode, Undecoded> {
        opcode_map::find(self.arch, encoding, number).ok_or(self.illegal())
    }

    pub(crate) fn instruction(
        self,
        opcode: &'static Opcode,
        size: u32,
        operands: Operands,
    ) -> Instruction {
        Instruction { opcode, operands, second: None, word: self.word(0), size }
    }

    /// An instruction whose size and operands do not depend on its opcode.
    pub(crate) fn fixed(
        self,
        encoding: Encoding,
        number: u32,
        size: u32,
        operands: Operands,
    ) -> Decoded {
        Ok(self.instruction(self.opcode(encoding, number)?, size, operands))
    }
}

impl Instruction {
    pub(crate) fn meaning(&self) -> &'static Meaning {
        &self.opcode.operation.meaning
    }

    pub(crate) fn opcodes(&self) -> impl Iterator<Item = &'static Opcode> + '_ {
        [self.opcode].into_iter().chain(self.second.iter().map(|second| second.0))
    }

    /// Operations that, one after another, do what the instruction does. Both halves of a dual
    /// instruction read their sources before either writes.
    pub(crate) fn steps(&self) -> SmallVec<[(&'static Operation, Operands); 1]> {
        let first = (self.opcode.operation, self.operands.clone());
        let (Some(second), Operands::Vector(x)) = (&self.second, &self.operands) else {
            return smallvec![first];
        };
        let (operation, mut y) = (second.0.operation, second.1);
        let overwritten = Source::Vector(x.dst);
        if !y.sources.contains(&overwritten) {
            return smallvec![first, (operation, Operands::Vector(y))];
        }
        let set_aside = Operands::Vector(VectorOperands::plain(SET_ASIDE, [overwritten; 3]));
        y.sources = y
            .sources
            .map(|source| if source == overwritten { Source::Vector(SET_ASIDE) } else { source });
        smallvec![
            (operations::named("v_mov_b32"), set_aside),
            first,
            (operation, Operands::Vector(y))
        ]
    }
}

/// The encodings that a flat instruction's segment field chooses among.
pub(crate) const SEGMENTS: [(Encoding, Segment); 3] = [
    (Encoding::Flat, Segment::Flat),
    (Encoding::Scratch, Segment::Scratch),
    (Encoding::Global, Segment::Global),
];
