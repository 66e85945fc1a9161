//! The encodings of RDNA 4. Its arithmetic is encoded as in RDNA 3, and its memory accesses anew.

use super::bits::Bits;
use super::decoded::{Decoded, SEGMENTS};
use super::{gfx11, image};
use crate::instruction::operands::{
    Addressing, BufferOperands, FlatOperands, Operands, Policy, ScalarMemoryOperands, Segment,
    Source,
};
use crate::instruction::registers::NULL;
use crate::table::opcode_map::Encoding;

pub(crate) fn decode(bits: Bits) -> Decoded {
    match bits.field(26, 6) {
        0x00..=0x2F | 0x32 | 0x33 | 0x35 | 0x3E => gfx11::decode(bits),
        0x31 => buffer(bits),
        code @ (0x34 | 0x39) => image::decode_gfx12(bits, code == 0x39, policy(bits, 50)),
        0x36 => bits.fixed(Encoding::Ds, bits.field(18, 8), 8, Operands::Lds(bits.lds(false))),
        0x3B => flat(bits),
        0x3D => scalar_memory(bits),
        _ => Err(bits.illegal()),
    }
}

/// The `scope` field at `lowest`. The bit after it makes an atomic return.
fn policy(bits: Bits, lowest: u32) -> Policy {
    Policy {
        scope: bits.arch.caches.scopes[bits.field(lowest, 2) as usize],
        returns: bits.flag(lowest + 2),
        streams: false,
        is_marked: bits.field(lowest, 5) != 0,
    }
}

fn scalar_memory(bits: Bits) -> Decoded {
    let operands = ScalarMemoryOperands {
        data: bits.scalar(6),
        base: 2 * bits.field(0, 6) as u8,
        scalar_offset: bits.scalar(57),
        offset: bits.signed(32, 24),
        policy: policy(bits, 21),
    };
    bits.fixed(Encoding::Smem, bits.field(13, 6), 8, Operands::ScalarMemory(operands))
}

fn flat(bits: Bits) -> Decoded {
    let (encoding, segment) = *SEGMENTS.get(bits.field(24, 2) as usize).ok_or(bits.illegal())?;
    let operands = FlatOperands {
        segment,
        values: bits.values(32, 55),
        address: (segment != Segment::Scratch || bits.flag(49)).then(|| bits.vector(64)),
        base: Some(bits.scalar(0)).filter(|&base| segment != Segment::Flat && base != NULL),
        offset: bits.signed(72, 24),
        into_lds: false,
        policy: policy(bits, 50),
    };
    bits.fixed(encoding, bits.field(14, 8), 12, Operands::Flat(operands))
}

fn buffer(bits: Bits) -> Decoded {
    let (encoding, number, format) = match bits.field(14, 8) {
        number @ 128..144 => (Encoding::Mtbuf, number - 128, Some(bits.field(55, 7))),
        number => (Encoding::Mubuf, number, None),
    };
    let operands = BufferOperands {
        values: bits.values(32, 32),
        address: bits.vector(64),
        descriptor: bits.scalar(41),
        scalar_offset: Source::Scalar(bits.scalar(0)),
        addressing: Addressing::new(bits.field(72, 24), bits.flag(62), bits.flag(63), format),
        into_lds: false,
        reports_residency: bits.flag(22),
        policy: policy(bits, 50),
    };
    bits.fixed(encoding, number, 12, Operands::Buffer(operands))
}
