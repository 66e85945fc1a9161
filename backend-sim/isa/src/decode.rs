//! Finds an instruction's opcode and length.

use crate::Target;
use crate::table::{self, Encoding, Meaning, Opcode};

/// Values of a source field that announce a second word.
pub(crate) const SDWA: u32 = 249;
pub(crate) const DPP: u32 = 250;
pub(crate) const LITERAL: u32 = 255;

/// One instruction.
#[derive(Clone, Copy)]
pub(crate) struct Instruction {
    pub(crate) opcode: &'static Opcode,
    /// `Vop3` for a VOP1, VOP2 or VOPC opcode in its long form; otherwise the opcode's own.
    pub(crate) encoding: Encoding,
    /// The first word, with the second above it if there is one.
    pub(crate) bits: u64,
    pub(crate) size: u32,
}

impl Instruction {
    pub(crate) fn field(&self, lowest: u32, width: u32) -> u32 {
        (self.bits >> lowest & ((1 << width) - 1)) as u32
    }

    pub(crate) fn signed(&self, lowest: u32, width: u32) -> i64 {
        (self.bits << (64 - lowest - width)) as i64 >> (64 - width)
    }

    pub(crate) fn flag(&self, bit: u32) -> bool {
        self.field(bit, 1) != 0
    }

    /// Where a relative branch at `pc` goes.
    pub(crate) fn branch_target(&self, pc: u64) -> u64 {
        pc.wrapping_add(4).wrapping_add_signed(self.signed(0, 16) * 4)
    }
}

/// Why bytes did not decode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Undecoded {
    /// The code ends within the instruction.
    Truncated,
    Illegal {
        word: u32,
    },
    /// An image instruction.
    Image,
}

/// Decodes the instruction at the start of `code`.
pub(crate) fn decode(target: Target, code: &[u8]) -> Result<Instruction, Undecoded> {
    use Encoding::*;
    let word_at = |offset: usize| {
        let bytes = code.get(offset..).and_then(<[u8]>::first_chunk);
        bytes.map(|bytes| u32::from_le_bytes(*bytes)).ok_or(Undecoded::Truncated)
    };
    let word = word_at(0)?;
    let illegal = Undecoded::Illegal { word };
    let field = |lowest: u32, width: u32| word >> lowest & ((1 << width) - 1);
    let (encoding, number) = match word >> 23 {
        0x000..=0x0F7 => (Vop2, field(25, 6)),
        0x0F8..=0x0FB => (Vopc, field(17, 8)),
        0x0FC..=0x0FF => (Vop1, field(9, 8)),
        0x100..=0x15F => (Sop2, field(23, 7)),
        0x160..=0x17C => (Sopk, field(23, 5)),
        0x17D => (Sop1, field(8, 8)),
        0x17E => (Sopc, field(16, 7)),
        0x17F => (Sopp, field(16, 7)),
        0x180..=0x187 => (Smem, field(18, 8)),
        0x1A0..=0x1A6 => (Vop3, field(16, 10)),
        0x1A7 => (Vop3p, field(16, 7)),
        0x1B0..=0x1B7 => (Ds, field(17, 8)),
        0x1B8..=0x1BF => {
            (*[Flat, Scratch, Global].get(field(14, 2) as usize).ok_or(illegal)?, field(18, 7))
        }
        0x1C0..=0x1C7 => (Mubuf, field(18, 7)),
        0x1D0..=0x1D7 => (Mtbuf, field(15, 4)),
        0x1E0..=0x1E7 if target.is(Target::Gfx90a) => return Err(Undecoded::Image),
        _ => return Err(illegal),
    };
    let (family, number) = match (encoding, number) {
        (Vop3, 0..256) => (Vopc, number),
        (Vop3, 256..320) => (Vop2, number - 256),
        (Vop3, 320..448) => (Vop1, number - 320),
        same => same,
    };
    let opcode = table::find(target, family, number).ok_or(illegal)?;
    if encoding != family && matches!(&opcode.meaning, Meaning::Vector(alu) if alu.short_only()) {
        return Err(illegal);
    }
    let long = match encoding {
        Sop2 | Sopc => field(0, 8) == LITERAL || field(8, 8) == LITERAL,
        Sop1 => field(0, 8) == LITERAL,
        Sopk | Sopp => opcode.always_has_literal(),
        Vop1 | Vop2 | Vopc => {
            matches!(field(0, 9), SDWA | DPP | LITERAL) || opcode.always_has_literal()
        }
        _ => true,
    };
    let second = if long { word_at(4)? } else { 0 };
    let bits = u64::from(word) | u64::from(second) << 32;
    Ok(Instruction { opcode, encoding, bits, size: if long { 8 } else { 4 } })
}
