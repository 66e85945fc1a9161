//! Two unordered kernels that meet in an atomic, and so may be handing data to each other.

use doorbell::aql::FenceScope;
use doorbell_isa::{Access, Heard, Hull};

use super::chains::Missing;
use super::history::Accessed;

/// How their accesses to one byte stand.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum HandOff {
    /// Neither came after a look at a flag.
    Absent,
    NoRelease,
    NoAcquire,
    /// The reader's only acquire came before it saw the flag, which is seldom harmful.
    EarlyAcquire,
    Complete,
}

impl HandOff {
    /// The best that any two instructions which touched `byte` achieve, in either direction.
    pub(super) fn between(one: &Accessed, other: &Accessed, byte: u64) -> Self {
        let pairs = [(one, other), (other, one)].into_iter().flat_map(|(from, to)| {
            let is_cached = from.modifies && to.access == Access::Read;
            hulls(from, byte).flat_map(move |sent| {
                hulls(to, byte).map(move |received| Self::of(sent, received, is_cached))
            })
        });
        // Of the host and of a stand-in, no instruction is known.
        pairs.max().unwrap_or(Self::Complete)
    }

    fn of(sent: &Hull, received: &Hull, is_cached: bool) -> Self {
        match received.heard {
            Heard::Nothing => Self::Absent,
            _ if !sent.is_released => Self::NoRelease,
            Heard::Polled if is_cached => Self::NoAcquire,
            Heard::AfterInvalidating if is_cached => Self::EarlyAcquire,
            _ => Self::Complete,
        }
    }

    pub(super) fn missing(self) -> Option<Missing> {
        match self {
            Self::NoRelease => Some(Missing::Release(FenceScope::Agent)),
            Self::NoAcquire | Self::EarlyAcquire => Some(Missing::Acquire(FenceScope::Agent)),
            Self::Absent | Self::Complete => None,
        }
    }
}

fn hulls(access: &Accessed, byte: u64) -> impl Iterator<Item = &Hull> {
    access.hulls.iter().filter(move |hull| hull.range.contains(&byte))
}
