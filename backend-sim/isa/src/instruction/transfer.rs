//! What a memory instruction moves.

use super::atomic::Atomic;
use super::registers::Register;
use super::reshape::Reshape;
use crate::base::report::Access;

/// The part of a register that a short value occupies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Whole,
    Low,
    High,
    /// As `Low` and `High`, for a load that clears the other half.
    LowAlone,
    HighAlone,
}

impl Part {
    pub(crate) fn is_high(self) -> bool {
        matches!(self, Self::High | Self::HighAlone)
    }

    /// Whether a load leaves the other half as it was.
    pub(crate) fn merges(self) -> bool {
        matches!(self, Self::Low | Self::High)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    Load { signed: bool, part: Part },
    Store { part: Part },
    Atomic { atomic: Atomic, returns: bool },
}

/// What moves between registers and memory, wherever the memory is.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Transfer {
    pub(crate) action: Action,
    /// For each lane.
    pub(crate) bytes: u8,
    /// A load or store that bypasses the caches, or a load that a loop polls with.
    pub(crate) synchronises: bool,
    pub(crate) dst: Register,
    pub(crate) data: Register,
    /// An atomic's second operand.
    pub(crate) second: Register,
    pub(crate) hints: Hints,
}

/// A block's loads take this many slots in turn, by which a store can name them.
pub(crate) const LOAD_SLOTS: usize = 16;

/// What the checks need to know of a transfer, from its cache bits and the code around it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Hints {
    /// It synchronises, but only within its work-group.
    pub(crate) narrow: bool,
    /// A volatile store, a plain load that goes past the cache, or an atomic that returns.
    pub(crate) direct: bool,
    /// The bytes that each lane touches at once, or 0 if its hull in LDS or scratch is not wanted.
    pub(crate) traced_width: u8,
    /// A load's slot.
    pub(crate) slot: u8,
    /// The slots of the loads that a store's value was computed from.
    pub(crate) computed_from: u16,
    /// Those of them that are vector loads.
    pub(crate) lanes_loads: u16,
}

impl Transfer {
    /// A plain transfer, with no registers yet.
    pub(crate) fn new(action: Action, bytes: u8) -> Self {
        let hints = Hints::default();
        Self { action, bytes, synchronises: false, dst: 0, data: 0, second: 0, hints }
    }

    /// Whether it is a load or a store that takes no part in synchronisation.
    #[inline(always)]
    pub(crate) fn is_plain(&self) -> bool {
        !self.synchronises && !self.hints.narrow && !matches!(self.action, Action::Atomic { .. })
    }

    /// Calls `body`, which is `#[inline(always)]`, with a copy of a plain transfer. It is compiled
    /// apart for loads and for stores, so that its tests of what the transfer is fold away.
    #[inline(always)]
    pub(crate) fn as_plain(&self, body: impl FnOnce(Self)) {
        debug_assert!(self.is_plain());
        let plain =
            Self { synchronises: false, hints: Hints { narrow: false, ..self.hints }, ..*self };
        match self.action {
            Action::Load { signed, part } => {
                body(Self { action: Action::Load { signed, part }, ..plain })
            }
            Action::Store { part } => body(Self { action: Action::Store { part }, ..plain }),
            Action::Atomic { .. } => unreachable!("an atomic is not plain"),
        }
    }

    /// A copy of a plain transfer, from which the optimiser knows whether it `STORES`.
    #[inline(always)]
    pub(crate) fn plain<const STORES: bool>(&self) -> Self {
        debug_assert!(self.is_plain() && self.writes_memory() == STORES);
        let (signed, part) = match self.action {
            Action::Load { signed, part } => (signed, part),
            Action::Store { part } => (false, part),
            Action::Atomic { .. } => (false, Part::Whole),
        };
        let action = if STORES { Action::Store { part } } else { Action::Load { signed, part } };
        Self { action, synchronises: false, hints: Hints { narrow: false, ..self.hints }, ..*self }
    }

    #[inline(always)]
    pub(crate) fn words(&self) -> u16 {
        u16::from(self.bytes).div_ceil(4)
    }

    /// The bits that it moves of each word.
    pub(crate) fn word_mask(&self) -> u32 {
        !0 >> (32 - 8 * u32::from(self.bytes.clamp(1, 4)))
    }

    #[inline(always)]
    pub(crate) fn writes_memory(&self) -> bool {
        !matches!(self.action, Action::Load { .. })
    }

    #[inline(always)]
    pub(crate) fn writes_registers(&self) -> bool {
        matches!(self.action, Action::Load { .. } | Action::Atomic { returns: true, .. })
    }

    /// Whether its result may be what a wave is waiting for.
    #[inline(always)]
    pub(crate) fn polls(&self) -> bool {
        match self.action {
            Action::Load { .. } => self.synchronises,
            Action::Store { .. } => false,
            Action::Atomic { returns, .. } => returns,
        }
    }

    pub(crate) fn access(&self) -> Access {
        match self.action {
            Action::Load { .. } => Access::Read,
            Action::Store { .. } => Access::Write,
            Action::Atomic { .. } => Access::Atomic,
        }
    }

    /// The same transfer, for one of its words.
    pub(crate) fn word(&self, index: u16) -> Self {
        Self { bytes: self.bytes.min(4), dst: self.dst + index, data: self.data + index, ..*self }
    }

    /// How a loaded byte or short goes into its register.
    #[inline(always)]
    pub(crate) fn widening(&self) -> Reshape {
        let Action::Load { signed, part } = self.action else { return Reshape::IDENTITY };
        let whole = Reshape::extract(0, 8 * self.bytes, signed);
        if part == Part::Whole { whole } else { whole.into_half(part.is_high(), part.merges()) }
    }
}

/// Flags in `scalar[1]` of a global or flat access: its address is a pair of registers, and it may
/// lie in an aperture.
pub(crate) const WIDE: u64 = 1;
pub(crate) const FLAT: u64 = 2;
/// Its address is only in its op's sum, and has yet to be put in the pair.
pub(crate) const FOLDED: u64 = 4;

/// How a load's elements move between lanes. Each run of `lanes` loads a tile with that many
/// columns, row by row, and each of its lanes ends up with one column.
#[derive(Clone, Copy)]
pub(crate) struct Transposition {
    /// Of one element.
    pub(crate) bits: u8,
    /// What each lane loads.
    pub(crate) bytes: u8,
    pub(crate) lanes: u8,
    /// Only 32 lanes load, and the upper half of the wave takes the second half of their columns.
    pub(crate) shared: bool,
}

impl Transposition {
    /// The registers that it fills.
    pub(crate) fn words(self) -> u16 {
        u16::from(self.bytes) / if self.shared { 8 } else { 4 }
    }
}
