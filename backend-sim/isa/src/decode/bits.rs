//! Reads the fields of an encoded instruction.

use crate::arch::{Arch, Caches, Family};
use crate::base::memory::{GROUP_APERTURE, PRIVATE_APERTURE};
use crate::instruction::operands::{LdsOperands, Policy, Source, Values};
use crate::instruction::registers::{M0, NULL};

/// Values of a source field that announce a further word.
pub(crate) const DPP8: u32 = 233;
pub(crate) const DPP8_INACTIVE: u32 = 234;
pub(crate) const SDWA: u32 = 249;
pub(crate) const DPP: u32 = 250;
pub(crate) const LITERAL: u32 = 255;
/// The first value of a source field that names a vector register.
pub(crate) const FIRST_VECTOR: u32 = 256;

/// Source values 240 to 248. The last is 1/2π.
const INLINE_FLOATS: [f64; 9] =
    [0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0, f64::from_bits(0x3FC4_5F30_6DC9_C882)];

/// The 16 bytes from an instruction's start, for one chip.
#[derive(Clone, Copy)]
pub(crate) struct Bits {
    pub(crate) arch: &'static Arch,
    pub(crate) bits: u128,
}

impl Bits {
    pub(crate) fn field(self, lowest: u32, width: u32) -> u32 {
        (self.bits >> lowest & ((1 << width) - 1)) as u32
    }

    pub(crate) fn signed(self, lowest: u32, width: u32) -> i64 {
        ((self.bits << (128 - lowest - width)) as i128 >> (128 - width)) as i64
    }

    pub(crate) fn flag(self, bit: u32) -> bool {
        self.field(bit, 1) != 0
    }

    pub(crate) fn word(self, index: u32) -> u32 {
        self.field(32 * index, 32)
    }

    pub(crate) fn vector(self, lowest: u32) -> u16 {
        self.field(lowest, 8) as u16
    }

    pub(crate) fn scalar(self, lowest: u32) -> u8 {
        self.scalar_register(self.field(lowest, 7))
    }

    /// gfx11 swapped the numbers of `m0` and `null`.
    pub(crate) fn scalar_register(self, code: u32) -> u8 {
        match (code as u8, self.arch.family) {
            (code @ (M0 | NULL), Family::Gfx11 | Family::Gfx12) => code ^ 1,
            (code, _) => code,
        }
    }

    /// What a source field names, in an instruction that has this literal.
    pub(crate) fn source(self, code: u32, literal: Option<u32>) -> Source {
        match code {
            0..128 => Source::Scalar(self.scalar_register(code)),
            128..=192 => Source::Integer(i64::from(code) - 128),
            193..=208 => Source::Integer(192 - i64::from(code)),
            235 => Source::Aperture(GROUP_APERTURE),
            236 => Source::Aperture(GROUP_APERTURE | 0xFFFF_FFFF),
            237 => Source::Aperture(PRIVATE_APERTURE),
            238 => Source::Aperture(PRIVATE_APERTURE | 0xFFFF_FFFF),
            240..=248 => Source::Float(INLINE_FLOATS[code as usize - 240]),
            251 => Source::VccIsZero,
            252 => Source::ExecIsZero,
            253 => Source::Scc,
            LITERAL => literal.map_or(Source::Illegal, Source::Literal),
            FIRST_VECTOR.. => Source::Vector((code - FIRST_VECTOR) as u16),
            _ => Source::Illegal,
        }
    }

    /// The policy that three cache bits ask for. The first also makes an atomic return.
    pub(crate) fn policy(self, bits: [u32; 3]) -> Policy {
        let index =
            bits.iter().rev().fold(0, |index, &bit| index << 1 | usize::from(self.flag(bit)));
        let Caches { scopes, streaming, .. } = &self.arch.caches;
        Policy {
            scope: scopes[index],
            returns: self.flag(bits[0]),
            streams: streaming.contains(&index),
            is_marked: index != 0,
        }
    }

    /// The operands of an LDS instruction, which every family lays out alike but for one flag.
    pub(crate) fn lds(self, global_share: bool) -> LdsOperands {
        let values = Values {
            dst: self.vector(56),
            data: self.vector(40),
            second: Some(self.vector(48)),
            accumulator: false,
        };
        LdsOperands {
            values,
            address: self.vector(32),
            offset: self.field(0, 16) as u16,
            global_share,
        }
    }

    pub(crate) fn values(self, dst: u32, data: u32) -> Values {
        Values { dst: self.vector(dst), data: self.vector(data), second: None, accumulator: false }
    }
}
