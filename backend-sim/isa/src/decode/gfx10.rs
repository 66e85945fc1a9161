//! The encodings of RDNA 2.

use super::bits::Bits;
use super::decoded::{Decoded, SEGMENTS, Undecoded};
use super::{image, scalar_alu, vector_alu};
use crate::arch::Scope;
use crate::instruction::operands::{
    Addressing, BufferOperands, FlatOperands, Operands, Policy, ScalarMemoryOperands, Segment,
};
use crate::instruction::registers::NULL;
use crate::table::opcode_map::Encoding;

pub(crate) fn decode(bits: Bits) -> Decoded {
    match bits.field(26, 6) {
        0x00..=0x1F => vector_alu::short(bits),
        0x20..=0x2F => scalar_alu::decode(bits),
        0x32 => Err(Undecoded::Graphics { size: 4 }),
        0x33 if bits.field(23, 3) == 0 => vector_alu::packed(bits),
        0x35 => vector_alu::long(bits, 384),
        0x36 => {
            bits.fixed(Encoding::Ds, bits.field(18, 8), 8, Operands::Lds(bits.lds(bits.flag(17))))
        }
        0x37 => flat(bits),
        0x38 => bits.fixed(Encoding::Mubuf, bits.field(18, 8), 8, buffer(bits, false)),
        0x3A => bits.fixed(
            Encoding::Mtbuf,
            bits.field(16, 3) | bits.field(53, 1) << 3,
            8,
            buffer(bits, true),
        ),
        0x3C => image::decode(bits),
        0x3D => scalar_memory(bits, 16),
        0x3E => Err(Undecoded::Graphics { size: 8 }),
        _ => Err(bits.illegal()),
    }
}

/// gfx11 differs only in where it has the `glc` bit.
pub(crate) fn scalar_memory(bits: Bits, glc: u32) -> Decoded {
    let operands = ScalarMemoryOperands {
        data: bits.scalar(6),
        base: 2 * bits.field(0, 6) as u8,
        scalar_offset: bits.scalar(57),
        offset: bits.signed(32, 21),
        policy: Policy {
            scope: if bits.flag(glc) { Scope::Agent } else { Scope::Wave },
            returns: false,
            streams: false,
            is_marked: bits.flag(glc),
        },
    };
    bits.fixed(Encoding::Smem, bits.field(18, 8), 8, Operands::ScalarMemory(operands))
}

fn flat(bits: Bits) -> Decoded {
    let (encoding, segment) = *SEGMENTS.get(bits.field(14, 2) as usize).ok_or(bits.illegal())?;
    // A scratch address has a vector if the scalar is null, and neither if the field is all ones.
    let base = bits.scalar(48);
    let operands = FlatOperands {
        segment,
        values: bits.values(56, 40),
        address: (segment != Segment::Scratch || base == NULL).then(|| bits.vector(32)),
        base: Some(base).filter(|&base| segment != Segment::Flat && base != NULL && base != 0x7F),
        offset: if segment == Segment::Flat {
            bits.field(0, 11).into()
        } else {
            bits.signed(0, 12)
        },
        into_lds: bits.flag(13),
        policy: bits.policy([16, 17, 12]),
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
            bits.flag(12),
            bits.flag(13),
            typed.then(|| bits.field(19, 7)),
        ),
        into_lds: !typed && bits.flag(16),
        reports_residency: bits.flag(55),
        policy: bits.policy([14, 54, 15]),
    })
}
