//! The sorts of access that the race checks tell apart.

use crate::instruction::atomic::Atomic;
use crate::instruction::transfer::{Action, Transfer};

/// The most waves in a work-group. An agent is its group's index times this, plus its wave's.
pub(crate) const MAX_WAVES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Read,
    /// A plain load whose value a compare-and-swap goes on to verify.
    Guess,
    /// A plain or volatile store. On many chips an atomic store looks the same.
    Write,
    /// A write of the value that a concurrent write had already put there.
    Rewrite,
    /// An arithmetic atomic.
    Update,
    /// An atomic or volatile load.
    Poll,
    /// An atomic store or exchange.
    Publish,
    /// A compare-and-swap.
    Claim,
}

impl Kind {
    #[inline(always)]
    pub(crate) fn of(transfer: &Transfer) -> Self {
        match transfer.action {
            Action::Load { .. } if transfer.synchronises => Self::Poll,
            Action::Load { .. } => Self::Read,
            Action::Store { .. } if transfer.synchronises && !transfer.hints.direct => {
                Self::Publish
            }
            Action::Store { .. } => Self::Write,
            Action::Atomic { atomic: Atomic::Swap, .. } => Self::Publish,
            Action::Atomic { atomic, .. } if atomic.exchanges() => Self::Claim,
            Action::Atomic { .. } => Self::Update,
        }
    }

    /// Whether the two may be a race, if nothing orders them and their scopes are wide enough.
    #[inline(always)]
    pub(crate) fn conflicts_with(self, earlier: Self) -> bool {
        use Kind::*;
        matches!(
            (self, earlier),
            (Write, _)
                | (_, Write)
                | (Read, Update | Publish | Claim)
                | (Update | Publish | Claim, Read)
        )
    }

    /// Whether flags and locks are made of it.
    #[inline(always)]
    pub(crate) fn signals(self) -> bool {
        matches!(self, Self::Poll | Self::Publish | Self::Claim)
    }

    #[inline(always)]
    pub(crate) fn is_atomic(self) -> bool {
        self.signals() || self == Self::Update
    }

    #[inline(always)]
    pub(crate) fn only_reads(self) -> bool {
        matches!(self, Self::Read | Self::Guess | Self::Poll)
    }

    pub(crate) fn is_plain_store(self) -> bool {
        matches!(self, Self::Write | Self::Rewrite)
    }

    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Read | Self::Guess => "read",
            Self::Write | Self::Rewrite => "write",
            Self::Poll => "volatile or atomic read",
            Self::Update | Self::Publish | Self::Claim => "atomic",
        }
    }
}

/// What else is known of an access.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Traits(pub(super) u32);

impl Traits {
    pub(super) const BITS: u32 = 5;

    /// An atomic that is coherent only within its work-group.
    pub(crate) const NARROW: Self = Self(1);
    /// It needs no fence: a volatile store, a load past the cache, or an atomic that returns.
    pub(crate) const DIRECT: Self = Self(2);
    /// It is small enough to be an atomic.
    pub(crate) const SMALL: Self = Self(4);
    /// A store of something computed from what the wave has just loaded from there.
    pub(crate) const IN_PLACE: Self = Self(8);
    /// A store that may be meant as a flag: it follows a fence, or its wave has taken a lock.
    pub(crate) const HANDS_OVER: Self = Self(16);

    #[inline(always)]
    pub(crate) fn of(transfer: &Transfer) -> Self {
        Self::default()
            .with(Self::NARROW, transfer.hints.narrow)
            .with(Self::DIRECT, transfer.hints.direct)
            .with(Self::SMALL, transfer.bytes <= 8)
    }

    #[inline(always)]
    pub(crate) fn with(self, other: Self, applies: bool) -> Self {
        Self(self.0 | (other.0 * u32::from(applies)))
    }
}
