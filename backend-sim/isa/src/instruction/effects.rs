//! What the checks need to know of an instruction.

use std::ops::Range;

use smallvec::SmallVec;

use super::matrix::{Shape, WaveLayout};
use super::registers::Register;
use crate::arch::Arch;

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
    /// In indexing mode there is no telling which registers are meant.
    Forget,
    /// Each word of the result is that of this source.
    Copy(usize),
    /// The result is the bits of a vector that a scalar picks out. Of two vectors it is a `Merge`.
    Mask,
    /// The result is some bits of the sources, moved about.
    Extract,
    /// The result mixes bits of the sources, and is junk only if they all are.
    Merge,
    /// The last source is a lane mask if `masked`.
    Compute {
        masked: bool,
        sets_exec: bool,
    },
    /// Each word of the result comes from its own sources.
    Packed,
    Select,
    ReadFirst,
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
}
