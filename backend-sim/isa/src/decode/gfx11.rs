//! The encodings of RDNA 3 and 3.5.

use super::bits::Bits;
use super::decoded::{Decoded, SEGMENTS, Undecoded};
use super::{gfx10, image, scalar_alu, vector_alu};
use crate::instruction::operands::{Addressing, BufferOperands, FlatOperands, Operands, Segment};
use crate::instruction::registers::NULL;
use crate::table::opcode_map::Encoding;

pub(crate) fn decode(bits: Bits) -> Decoded {
    match bits.field(26, 6) {
        0x00..=0x1F => vector_alu::short(bits),
        0x20..=0x2F => scalar_alu::decode(bits),
        0x32 => vector_alu::dual(bits),
        0x33 => match bits.field(23, 3) {
            0 => vector_alu::packed(bits),
            2 => Err(Undecoded::Graphics { size: 8 }),
            4 | 5 => Err(Undecoded::Graphics { size: 4 }),
            _ => Err(bits.illegal()),
        },
        0x35 => vector_alu::long(bits, 384),
        0x36 => {
            bits.fixed(Encoding::Ds, bits.field(18, 8), 8, Operands::Lds(bits.lds(bits.flag(17))))
        }
        0x37 => flat(bits),
        0x38 => bits.fixed(Encoding::Mubuf, bits.field(18, 8), 8, buffer(bits, false)),
        0x3A => bits.fixed(Encoding::Mtbuf, bits.field(15, 4), 8, buffer(bits, true)),
        0x3C => image::decode(bits),
        0x3D => gfx10::scalar_memory(bits, 14),
        0x3E => Err(Undecoded::Graphics { size: 8 }),
        _ => Err(bits.illegal()),
    }
}

fn flat(bits: Bits) -> Decoded {
    let (encoding, segment) = *SEGMENTS.get(bits.field(16, 2) as usize).ok_or(bits.illegal())?;
    let operands = FlatOperands {
        segment,
        values: bits.values(56, 40),
        address: (segment != Segment::Scratch || bits.flag(55)).then(|| bits.vector(32)),
        base: Some(bits.scalar(48)).filter(|&base| segment != Segment::Flat && base != NULL),
        offset: if segment == Segment::Flat {
            bits.field(0, 12).into()
        } else {
            bits.signed(0, 13)
        },
        into_lds: false,
        policy: bits.policy([14, 15, 13]),
    };
    bits.fixed(encoding, bits.field(18, 7), 8, Operands::Flat(operands))
}

fn buffer(bits: Bits, typed: bool) -> Operands {
    Operands::Buffer(BufferOperands {
        values: bits.values(40, 40),
        address: bits.vector(32),
        descriptor: 4 * bits.field(48, 5) as u8,
        scalar_offset: bits.source(bits.field(56, 8), None),
        addressing: Addressing::new(
            bits.field(0, 12),
            bits.flag(54),
            bits.flag(55),
            typed.then(|| bits.field(19, 7)),
        ),
        into_lds: false,
        reports_residency: bits.flag(53),
        policy: bits.policy([14, 12, 13]),
    })
}
