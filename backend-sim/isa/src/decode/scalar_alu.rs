//! The scalar arithmetic and control encodings, which every family shares.

use super::bits::{Bits, LITERAL};
use super::decoded::Decoded;
use crate::instruction::operands::{Operands, ScalarOperands, Source};
use crate::table::opcode_map::Encoding;

pub(crate) fn decode(bits: Bits) -> Decoded {
    let (encoding, number) = match bits.field(23, 9) {
        0x160..=0x17C => (Encoding::Sopk, bits.field(23, 5)),
        0x17D => (Encoding::Sop1, bits.field(8, 8)),
        0x17E => (Encoding::Sopc, bits.field(16, 7)),
        0x17F => (Encoding::Sopp, bits.field(16, 7)),
        _ => (Encoding::Sop2, bits.field(23, 7)),
    };
    let opcode = bits.opcode(encoding, number)?;
    let (first, second, dst) = (bits.field(0, 8), bits.field(8, 8), bits.scalar(16));
    let (immediate, literal) = (bits.field(0, 16) as u16, bits.word(1));
    let source = |code| bits.source(code, Some(literal));
    let (sources, names_literal) = match encoding {
        Encoding::Sop2 | Encoding::Sopc => {
            ([source(first), source(second)], first == LITERAL || second == LITERAL)
        }
        Encoding::Sop1 => ([source(first), Source::Scalar(dst)], first == LITERAL),
        _ => ([Source::Scalar(dst), Source::Integer((immediate as i16).into())], false),
    };
    let size = if names_literal || opcode.operation.always_has_literal() { 8 } else { 4 };
    Ok(bits.instruction(
        opcode,
        size,
        Operands::Scalar(ScalarOperands { dst, sources, immediate, literal }),
    ))
}
