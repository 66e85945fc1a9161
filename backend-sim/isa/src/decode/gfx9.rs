//! The encodings of Vega and CDNA.

use super::bits::Bits;
use super::decoded::{Decoded, SEGMENTS};
use super::{image, scalar_alu, vector_alu};
use crate::arch::{Accumulators, Scope};
use crate::instruction::operands::{
    Addressing, BufferOperands, FlatOperands, MatrixOperands, Operands, Policy,
    ScalarMemoryOperands, Segment, Values,
};
use crate::instruction::registers::NULL;
use crate::table::opcode_map::Encoding;
use crate::table::operation::Meaning;

/// A scalar address field that names no register.
const NO_SCALAR: u32 = 0x7F;
/// The VOP3P opcode that gives the scales to the matrix instruction after it.
const LOAD_SCALES: u32 = 0x2C;

pub(crate) fn decode(bits: Bits) -> Decoded {
    match bits.field(23, 9) {
        0x000..=0x0FF => vector_alu::short(bits),
        0x100..=0x17F => scalar_alu::decode(bits),
        0x180..=0x187 => scalar_memory(bits),
        0x1A0..=0x1A6 => vector_alu::long(bits, 320),
        0x1A7 if bits.field(16, 7) == LOAD_SCALES => scaled_matrix(bits),
        0x1A7 => packed(bits),
        0x1B0..=0x1B7 => {
            let mut operands = bits.lds(bits.flag(16));
            operands.values.accumulator = accumulates(bits, 25);
            bits.fixed(Encoding::Ds, bits.field(17, 8), 8, Operands::Lds(operands))
        }
        0x1B8..=0x1BF => flat(bits),
        0x1C0..=0x1C7 => bits.fixed(Encoding::Mubuf, bits.field(18, 7), 8, buffer(bits, false)),
        0x1D0..=0x1D7 => bits.fixed(Encoding::Mtbuf, bits.field(15, 4), 8, buffer(bits, true)),
        0x1E0..=0x1E7 if bits.arch.has_images => image::decode(bits),
        _ => Err(bits.illegal()),
    }
}

/// Whether this bit sends a memory instruction's values to accumulator registers.
fn accumulates(bits: Bits, bit: u32) -> bool {
    bits.arch.accumulators == Accumulators::Unified && bits.flag(bit)
}

fn packed(bits: Bits) -> Decoded {
    let mut instruction = vector_alu::packed(bits)?;
    if let (Meaning::Matrix(_) | Meaning::ScaledMatrix(_), Operands::Packed(packed)) =
        (instruction.meaning(), &instruction.operands)
    {
        let sums = bits.flag(15) || bits.arch.accumulators == Accumulators::MatrixOnly;
        instruction.operands = Operands::Matrix(MatrixOperands {
            dst: packed.dst,
            sources: packed.sources,
            accumulators: [bits.flag(59), bits.flag(60), sums],
            cbsz: bits.field(8, 3),
            abid: bits.field(11, 4),
            blgp: bits.field(61, 3),
            scales: None,
        });
    }
    Ok(instruction)
}

fn scaled_matrix(bits: Bits) -> Decoded {
    let rest = Bits { bits: bits.bits >> 64, ..bits };
    let mut product = packed(rest).map_err(|_| bits.illegal())?;
    let (0x1A7, Meaning::ScaledMatrix(_), Operands::Matrix(operands)) =
        (rest.field(23, 9), product.meaning(), &mut product.operands)
    else {
        return Err(bits.illegal());
    };
    operands.scales = Some([0, 1].map(|n| {
        let byte = bits.field(11 + n, 1) | bits.field(59 + n, 1) << 1;
        (bits.source(bits.field(32 + 9 * n, 9), None), byte as u8)
    }));
    Ok(bits.instruction(product.opcode, 16, product.operands))
}

fn scalar_memory(bits: Bits) -> Decoded {
    let (has_immediate, names_register, glc) = (bits.flag(17), bits.flag(14), bits.flag(16));
    let operands = ScalarMemoryOperands {
        data: bits.scalar(6),
        base: 2 * bits.field(0, 6) as u8,
        scalar_offset: match (names_register, has_immediate) {
            (true, _) => bits.scalar(57),
            (false, false) => bits.scalar(32),
            (false, true) => NULL,
        },
        offset: if has_immediate { bits.signed(32, 21) } else { 0 },
        policy: Policy {
            scope: if glc { Scope::Agent } else { Scope::Wave },
            returns: glc,
            streams: false,
            is_marked: glc,
        },
    };
    bits.fixed(Encoding::Smem, bits.field(18, 8), 8, Operands::ScalarMemory(operands))
}

fn flat(bits: Bits) -> Decoded {
    let (encoding, segment) = *SEGMENTS.get(bits.field(14, 2) as usize).ok_or(bits.illegal())?;
    let base =
        (segment != Segment::Flat && bits.field(48, 7) != NO_SCALAR).then(|| bits.scalar(48));
    // Bit 13 sends a load to LDS on the older chips.
    let architected = bits.arch.architected_scratch;
    let has_vector =
        segment != Segment::Scratch || if architected { bits.flag(13) } else { base.is_none() };
    let operands = FlatOperands {
        segment,
        values: Values { accumulator: accumulates(bits, 55), ..bits.values(56, 40) },
        address: has_vector.then(|| bits.vector(32)),
        base,
        offset: if segment == Segment::Flat {
            bits.field(0, 12).into()
        } else {
            bits.signed(0, 13)
        },
        into_lds: !architected && bits.flag(13),
        policy: bits.policy([16, 17, 25]),
    };
    bits.fixed(encoding, bits.field(18, 7), 8, Operands::Flat(operands))
}

fn buffer(bits: Bits, typed: bool) -> Operands {
    // A descriptor has the number format below the data format.
    let format = typed.then(|| bits.field(19, 4) << 3 | bits.field(23, 3));
    Operands::Buffer(BufferOperands {
        values: Values { accumulator: accumulates(bits, 55), ..bits.values(40, 40) },
        address: bits.vector(32),
        descriptor: 4 * bits.field(48, 5) as u8,
        scalar_offset: bits.source(bits.field(56, 8), None),
        addressing: Addressing::new(bits.field(0, 12), bits.flag(12), bits.flag(13), format),
        into_lds: !typed && bits.flag(16),
        reports_residency: bits.flag(55) && !accumulates(bits, 55),
        policy: bits.policy(if typed { [14, 54, 53] } else { [14, 17, 15] }),
    })
}
