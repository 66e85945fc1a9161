//! An instruction's operands and modifiers, the same whichever encoding they came in.

use super::image::ADDRESSES;
use super::permutation::Permutation;
use super::registers::{NULL, VCC};
use super::reshape::Reshape;
use crate::arch::Scope;

/// A value that an instruction reads.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Source {
    Scalar(u8),
    Vector(u16),
    Integer(i64),
    /// An inline constant, which takes the operand's own format.
    Float(f64),
    Literal(u32),
    /// One end of an aperture.
    Aperture(u64),
    VccIsZero,
    ExecIsZero,
    Scc,
    /// A value of the field that names nothing.
    Illegal,
}

/// Beyond the vector registers: where a dual instruction keeps one that both halves need.
pub(crate) const SET_ASIDE: u16 = 1024;

#[derive(Clone, PartialEq)]
pub(crate) enum Operands {
    Scalar(ScalarOperands),
    Vector(VectorOperands),
    Packed(PackedOperands),
    Matrix(MatrixOperands),
    ScalarMemory(ScalarMemoryOperands),
    Lds(LdsOperands),
    Flat(FlatOperands),
    Buffer(BufferOperands),
    Image(ImageOperands),
    /// The fields make no sense for the opcode.
    Illegal,
}

impl Operands {
    /// Compilers keep the scratch descriptor in the first four scalar registers.
    pub(crate) fn is_stack(&self) -> bool {
        match self {
            Self::Buffer(buffer) => buffer.descriptor == 0,
            Self::Flat(flat) => flat.segment == Segment::Scratch,
            _ => false,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ScalarOperands {
    pub(crate) dst: u8,
    /// With one source the second is the destination's old value. With an immediate, the first is
    /// that and the second is the immediate.
    pub(crate) sources: [Source; 2],
    pub(crate) immediate: u16,
    pub(crate) literal: u32,
}

impl ScalarOperands {
    /// Where a relative branch at `pc` goes.
    pub(crate) fn branch_target(&self, pc: u64) -> u64 {
        pc.wrapping_add(4).wrapping_add_signed(i64::from(self.immediate as i16) * 4)
    }
}

/// What to do to a source before it is used.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Input {
    pub(crate) select: Reshape,
    pub(crate) absolute: bool,
    pub(crate) negate: bool,
}

impl Input {
    pub(crate) const PLAIN: Self =
        Self { select: Reshape::IDENTITY, absolute: false, negate: false };

    pub(crate) fn half(high: bool) -> Reshape {
        if high { Reshape::extract(16, 16, false) } else { Reshape::IDENTITY }
    }
}

/// What to do to a result before it is written.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Output {
    pub(crate) clamp: bool,
    /// The `omod` field.
    pub(crate) scale: u32,
    pub(crate) place: Option<Reshape>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct VectorOperands {
    pub(crate) dst: u16,
    /// The same field, for the instructions whose result is scalar.
    pub(crate) scalar_dst: u8,
    pub(crate) sources: [Source; 3],
    pub(crate) inputs: [Input; 3],
    pub(crate) output: Output,
    pub(crate) mask_in: Source,
    pub(crate) mask_out: u8,
    pub(crate) permutation: Option<Permutation>,
    /// The bits of `op_sel`, for the instructions that give them a meaning of their own.
    pub(crate) select: u8,
    pub(crate) truth_table: u8,
}

impl VectorOperands {
    /// Operands with no modifiers.
    pub(crate) fn plain(dst: u16, sources: [Source; 3]) -> Self {
        Self {
            dst,
            scalar_dst: NULL,
            sources,
            inputs: [Input::PLAIN; 3],
            output: Output::default(),
            mask_in: Source::Scalar(VCC),
            mask_out: VCC,
            permutation: None,
            select: 0,
            truth_table: 0,
        }
    }
}

/// One source's `op_sel` and `neg` bits, for the low and the high half of the result.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct HalfModifiers {
    pub(crate) takes_high: [bool; 2],
    pub(crate) negate: [bool; 2],
}

impl HalfModifiers {
    /// How the source feeds the low (0) or the high (1) half of the result.
    pub(crate) fn input(self, half: usize) -> Input {
        Input {
            select: Input::half(self.takes_high[half]),
            negate: self.negate[half],
            absolute: false,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct PackedOperands {
    pub(crate) dst: u16,
    pub(crate) sources: [Source; 3],
    pub(crate) halves: [HalfModifiers; 3],
    pub(crate) clamp: bool,
    pub(crate) permutation: Option<Permutation>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct MatrixOperands {
    pub(crate) dst: u16,
    pub(crate) sources: [Source; 3],
    /// Whether A, B, and both C and D are in accumulator registers.
    pub(crate) accumulators: [bool; 3],
    pub(crate) cbsz: u32,
    pub(crate) abid: u32,
    pub(crate) blgp: u32,
    /// For A and for B, the word that holds its scales and which byte of that.
    pub(crate) scales: Option<[(Source, u8); 2]>,
}

/// What a memory instruction's cache bits ask for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Policy {
    pub(crate) scope: Scope,
    /// An atomic gives back the old value.
    pub(crate) returns: bool,
    /// A load misses the compute unit's cache, though it is no atomic.
    pub(crate) streams: bool,
    /// Some cache bit is set.
    pub(crate) is_marked: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ScalarMemoryOperands {
    pub(crate) data: u8,
    pub(crate) base: u8,
    pub(crate) scalar_offset: u8,
    pub(crate) offset: i64,
    pub(crate) policy: Policy,
}

/// The registers that hold a vector memory instruction's values.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Values {
    pub(crate) dst: u16,
    pub(crate) data: u16,
    /// An atomic's second operand. Unless it is named, it follows the first.
    pub(crate) second: Option<u16>,
    pub(crate) accumulator: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct LdsOperands {
    pub(crate) values: Values,
    pub(crate) address: u16,
    /// A paired access has an offset in each byte.
    pub(crate) offset: u16,
    pub(crate) global_share: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Segment {
    Flat,
    Scratch,
    Global,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct FlatOperands {
    pub(crate) segment: Segment,
    pub(crate) values: Values,
    pub(crate) address: Option<u16>,
    pub(crate) base: Option<u8>,
    pub(crate) offset: i64,
    pub(crate) into_lds: bool,
    pub(crate) policy: Policy,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct BufferOperands {
    pub(crate) values: Values,
    pub(crate) address: u16,
    pub(crate) descriptor: u8,
    pub(crate) scalar_offset: Source,
    pub(crate) addressing: Addressing,
    pub(crate) into_lds: bool,
    /// `tfe`, which asks for a word that tells of unmapped texture pages.
    pub(crate) reports_residency: bool,
    pub(crate) policy: Policy,
}

/// What shapes a buffer instruction's addresses, packed so that it fits an op's immediate.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Addressing(pub(crate) u64);

impl Addressing {
    pub(crate) fn new(offset: u32, has_offset: bool, has_index: bool, format: Option<u32>) -> Self {
        let format = format.map_or(0, |format| format << 1 | 1);
        Self(
            u64::from(offset)
                | u64::from(has_offset) << 32
                | u64::from(has_index) << 33
                | u64::from(format) << 34,
        )
    }

    pub(crate) fn offset(self) -> u32 {
        self.0 as u32
    }

    pub(crate) fn has_offset(self) -> bool {
        self.0 >> 32 & 1 != 0
    }

    pub(crate) fn has_index(self) -> bool {
        self.0 >> 33 & 1 != 0
    }

    /// The data format of a typed instruction, which overrides the descriptor's.
    pub(crate) fn format(self) -> Option<u32> {
        (self.0 >> 34 & 1 != 0).then_some((self.0 >> 35) as u32)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct ImageOperands {
    pub(crate) values: Values,
    pub(crate) addresses: [u16; ADDRESSES],
    pub(crate) descriptor: u8,
    pub(crate) sampler: u8,
    /// `dim`, on the chips that have it.
    pub(crate) shape: Option<u32>,
    /// `dmask`.
    pub(crate) channels: u32,
    pub(crate) has_halves: bool,
    pub(crate) is_unnormalised: bool,
    /// `a16`.
    pub(crate) has_short_addresses: bool,
    /// It has `r128`, `tfe` or `lwe`.
    pub(crate) is_exotic: bool,
    pub(crate) policy: Policy,
}
