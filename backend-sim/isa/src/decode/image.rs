//! Image instructions, which every family lays out in its own way.

use super::bits::Bits;
use super::decoded::{Decoded, Undecoded};
use crate::arch::{Accumulators, Family};
use crate::instruction::image::ADDRESSES;
use crate::instruction::operands::{ImageOperands, Operands, Policy, Values};
use crate::table::opcode_map::Encoding;

/// The registers that these fields name. Further addresses follow on from the last.
fn addresses(bits: Bits, fields: &[u32]) -> [u16; ADDRESSES] {
    std::array::from_fn(|index| {
        let named = index.min(fields.len() - 1);
        bits.vector(fields[named]) + (index - named) as u16
    })
}

fn finish(bits: Bits, number: u32, size: u32, operands: ImageOperands) -> Decoded {
    let decoded = bits.fixed(Encoding::Mimg, number, size, Operands::Image(operands));
    decoded.map_err(|_| Undecoded::Graphics { size })
}

fn any(bits: Bits, flags: &[u32]) -> bool {
    flags.iter().any(|&bit| bits.flag(bit))
}

/// Every family before gfx12.
pub(super) fn decode(bits: Bits) -> Decoded {
    const FIELDS: [u32; ADDRESSES] = [32, 64, 72, 80, 88, 96, 104, 112, 120];
    let accumulator = bits.arch.accumulators == Accumulators::Unified && bits.flag(16);
    let mut number = bits.field(18, 7) | bits.field(0, 1) << 7;
    let mut operands = ImageOperands {
        values: Values { accumulator, ..bits.values(40, 40) },
        addresses: [0; ADDRESSES],
        descriptor: 4 * bits.field(48, 5) as u8,
        sampler: 4 * bits.field(53, 5) as u8,
        shape: None,
        channels: bits.field(8, 4),
        has_halves: bits.flag(63),
        is_unnormalised: bits.flag(12),
        has_short_addresses: false,
        is_exotic: bits.flag(17) || bits.flag(16) && !accumulator,
        policy: bits.policy([13, 25, 7]),
    };
    let more_words = match bits.arch.family {
        Family::Gfx9 => {
            operands.has_short_addresses = bits.flag(15);
            0
        }
        Family::Gfx10 => {
            operands.shape = Some(bits.field(3, 3));
            operands.has_short_addresses = bits.flag(62);
            operands.is_exotic |= bits.flag(15);
            bits.field(1, 2)
        }
        Family::Gfx11 | Family::Gfx12 => {
            number = bits.field(18, 8);
            operands = ImageOperands {
                sampler: 4 * bits.field(58, 5) as u8,
                shape: Some(bits.field(2, 3)),
                has_halves: bits.flag(17),
                is_unnormalised: bits.flag(7),
                has_short_addresses: bits.flag(16),
                is_exotic: any(bits, &[15, 53, 54]),
                policy: bits.policy([14, 12, 13]),
                ..operands
            };
            bits.field(0, 1)
        }
    };
    operands.addresses = addresses(bits, &FIELDS[..ADDRESSES.min(1 + 4 * more_words as usize)]);
    finish(bits, number, 8 + 4 * more_words, operands)
}

/// gfx12 has one encoding for the instructions with a sampler, and one for the rest.
pub(super) fn decode_gfx12(bits: Bits, has_sampler: bool, policy: Policy) -> Decoded {
    let fields = &[64, 72, 80, 88, 56][..if has_sampler { 4 } else { 5 }];
    let operands = ImageOperands {
        values: bits.values(32, 32),
        addresses: addresses(bits, fields),
        descriptor: bits.scalar(41),
        sampler: bits.scalar(55),
        shape: Some(bits.field(0, 3)),
        channels: bits.field(22, 4),
        has_halves: bits.flag(5),
        is_unnormalised: bits.flag(13),
        has_short_addresses: bits.flag(6),
        is_exotic: any(bits, if has_sampler { &[3, 4, 40] } else { &[4, 55] }),
        policy,
    };
    finish(bits, bits.field(14, 8), 12, operands)
}
