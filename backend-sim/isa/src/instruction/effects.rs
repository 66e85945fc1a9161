//! What the checks need to know of an instruction.

use std::ops::Range;

use smallvec::SmallVec;

use super::matrix::{Shape, WaveLayout};
use super::permutation::{Permutation, RowPermutation};
use super::registers::Register;
use super::reshape::Reshape;
use crate::arch::Arch;
use crate::base::lane::Type;

/// Consecutive registers that an instruction names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Constant(u64),
    Scalar(u8, u16),
    Vector(Register, u16),
    /// The low or, if `true`, the high half of a vector register.
    Half(Register, bool),
}

impl Place {
    /// The vector registers that it lies in.
    pub(crate) fn vectors(self) -> Range<Register> {
        match self {
            Self::Vector(first, words) => first..first + words,
            Self::Half(register, _) => register..register + 1,
            Self::Constant(_) | Self::Scalar(..) => 0..0,
        }
    }

    /// Narrows a single vector register to one of its halves.
    pub(crate) fn halve(&mut self, high: bool) {
        if let Self::Vector(register, 1) = *self {
            *self = Self::Half(register, high);
        }
    }
}

/// What an instruction reads and writes, for the checks.
#[derive(Clone, Debug, Default)]
pub(crate) struct Effects {
    /// Values, in the order of the instruction's operands.
    pub(crate) sources: SmallVec<[Place; 4]>,
    /// Registers that decide an address or a branch.
    pub(crate) steering: SmallVec<[Place; 3]>,
    pub(crate) results: SmallVec<[Place; 2]>,
    /// Part of the destination's old value survives.
    pub(crate) merges: bool,
    /// Lanes read other lanes, through DPP.
    pub(crate) permutes: bool,
    /// The counter that tracks it, if it is a memory instruction.
    pub(crate) issue: Option<Issue>,
    pub(crate) wait: Option<Wait>,
    /// It reaches only the stack.
    pub(crate) private: bool,
}

/// A kind of memory instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Issue {
    Scalar,
    Lds,
    Vector,
    /// A vector load whose result goes to LDS.
    IntoLds,
    /// A vector store, on a chip that counts those apart from loads.
    Store,
}

impl Issue {
    pub(crate) fn of_stores(arch: &Arch) -> Self {
        if arch.counters.stores_apart { Self::Store } else { Self::Vector }
    }
}

/// How many scalar loads, LDS instructions, vector loads and vector stores a wait leaves in flight.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wait(pub(crate) [u8; 4]);

impl Wait {
    /// More than any counter holds.
    pub(crate) const ANY: u8 = u8::MAX;
}

/// How junk, a value from never-written memory, passes through an instruction.
#[derive(Clone, Copy)]
pub(crate) enum Rule {
    /// The results are good.
    Clean,
    /// An op of its own sees to it.
    Keep,
    /// In indexing mode there is no telling which registers are meant.
    Forget,
    /// Each word of the result is that of this source.
    Copy(usize),
    /// The result is bits of the sources, shifted, masked and merged.
    Bits,
    /// Each part of the result is converted from its own source.
    Pack,
    /// The last source is a lane mask if `masked`.
    Compute {
        masked: bool,
        sets_exec: bool,
    },
    /// Each word of the result comes from its own sources.
    Packed,
    Select,
    /// Two registers change places.
    Swap,
    /// Each word of the result is a copy of its own source.
    PackedMove,
    Rows(RowPermutation),
    /// Each lane reads the same one in the wave's other half.
    OtherHalf,
    ReadFirst,
    ReadLane,
    WriteLane,
    Matrix(Shape),
    WaveMatrix(WaveLayout),
    /// A scalar AND of the two sources, each inverted or not. An OR is one with both inverted.
    And {
        invert: [bool; 2],
        into_exec: bool,
    },
    ScalarXor,
    ScalarSelect,
    Scalar {
        reads_scc: bool,
        sets_scc: bool,
    },
}

/// One instruction, as far as junk is concerned.
pub(crate) struct Step {
    pub(crate) rule: Rule,
    pub(crate) effects: Effects,
    pub(crate) lane_wise: Option<LaneWise>,
}

/// How an instruction makes each lane's result from that lane's sources.
pub(crate) struct LaneWise {
    /// It gives 0 for an instruction whose handler is written by hand.
    pub(crate) function: fn(u64, u64, u64) -> u64,
    /// Stands in for the function.
    pub(crate) truth_table: Option<u8>,
    pub(crate) sources: [Type; 3],
    pub(crate) result: Type,
    /// Applies to the first source.
    pub(crate) permutation: Option<Permutation>,
    /// One for each half of a packed result, and otherwise one.
    pub(crate) portions: SmallVec<[Portion; 2]>,
}

/// The fields that one application of a function reads, and the one that it writes.
pub(crate) struct Portion {
    pub(crate) selects: [Reshape; 3],
    pub(crate) place: Option<Reshape>,
}
