//! How grave it is that nothing orders two waves' accesses.
//!
//! Machine code does not always show which accesses are atomic. A verdict then carries a [`Doubt`],
//! which the caller may be able to settle from the source.

use super::order::Gap;
use crate::base::report::{Doubt, Level};
use crate::records::access::{Kind, Traits};
use crate::records::log::Details;
use crate::records::shadow::Record;

const FENCED_BARRIER: &str =
    "Use __syncthreads. On RDNA, s_barrier by itself does not order global memory.";

/// Two accesses to the same bytes, and where they were made.
pub(super) struct Conflict<'a> {
    pub(super) new: &'a Record,
    pub(super) old: &'a Record,
    pub(super) gap: Gap,
    pub(super) in_lds: bool,
    pub(super) same_group: bool,
    /// An atomic store here is encoded differently from a plain one.
    pub(super) marks_stores: bool,
    /// The new access fills consecutive elements, as data does and atomic stores seldom do.
    pub(super) is_array: bool,
    /// The cache in question has been invalidated at some time, so a stale line is unlikely.
    pub(super) was_invalidated: bool,
}

pub(super) struct Verdict {
    pub(super) level: Level,
    doubt: Option<Doubt>,
    is_narrow: bool,
}

impl Conflict<'_> {
    fn sides(&self) -> [&Record; 2] {
        [self.new, self.old]
    }

    fn may_hide_atomic(&self, access: &Record) -> bool {
        access.has(Traits::SMALL)
            && match access.kind {
                Kind::Write | Kind::Rewrite => !self.marks_stores || access.has(Traits::DIRECT),
                // Only a load of work-group scope goes unmarked.
                Kind::Read | Kind::Guess => self.same_group,
                _ => false,
            }
    }

    /// The level if the sides that look plain may be atomics, and the level if they are not.
    fn levels(&self) -> [Level; 2] {
        use Level::*;
        let [plain, other] = match self.sides() {
            [new, old] if new.kind.is_atomic() => [old, new],
            sides => sides,
        };
        let (is_volatile, hands_over) = (plain.has(Traits::DIRECT), plain.has(Traits::HANDS_OVER));
        match (plain.kind.is_plain_store(), other.kind) {
            _ if plain.kind.is_atomic() => [Quiet; 2],
            _ if self.gap == Gap::OnlyVolatile => [Quiet, Warning],
            (true, Kind::Poll | Kind::Publish | Kind::Claim) if self.in_lds => [Quiet; 2],
            (true, Kind::Poll) if is_volatile => [Quiet; 2],
            (true, Kind::Poll) if self.gap == Gap::NoRelease => [Quiet, Error],
            (true, Kind::Poll | Kind::Publish | Kind::Claim) if hands_over => [Quiet; 2],
            (true, Kind::Poll) => [Quiet, Warning],
            (true, Kind::Update) if !self.in_lds => [
                if self.marks_stores { Quiet } else { Warning },
                if hands_over && self.may_hide_atomic(plain) { Warning } else { Error },
            ],
            (false, Kind::Publish | Kind::Claim) if self.in_lds => [Quiet, Warning],
            (_, Kind::Publish | Kind::Claim) => [Quiet, Error],
            // A volatile store differs from an atomic one only by the wait that follows it.
            (true, Kind::Write | Kind::Rewrite) if self.marks_stores && !self.loses_update() => {
                [Warning, Error]
            }
            (true, Kind::Write | Kind::Rewrite)
                if !(self.in_lds || self.is_array || self.loses_update()) =>
            {
                [Warning, Error]
            }
            _ => [Error; 2],
        }
    }

    fn loses_update(&self) -> bool {
        self.sides().iter().all(|side| side.has(Traits::IN_PLACE))
    }

    /// `None` if it is no mistake.
    pub(super) fn judge(&self) -> Option<Verdict> {
        let sides = self.sides();
        if !self.same_group && sides.iter().any(|side| side.has(Traits::NARROW)) {
            return Some(Verdict { level: Level::Error, doubt: None, is_narrow: true });
        }
        let is_unlikely = self.gap == Gap::NoAcquire && self.was_invalidated
            || self.gap == Gap::StaleAfterBarrier;
        let most = if is_unlikely { Level::Warning } else { Level::Error };
        let [unsure, if_plain] = self.levels().map(|level| level.min(most));
        let doubted = sides.map(|side| self.may_hide_atomic(side));
        let mut plain = sides.into_iter().filter(|side| !side.kind.is_atomic());
        let doubt = plain.clone().all(|side| self.may_hide_atomic(side)).then(|| Doubt {
            sides: doubted,
            if_plain,
            may_be_exchange: plain
                .all(|side| side.kind.is_plain_store() && !side.has(Traits::IN_PLACE)),
        });
        let level = if doubt.is_some() { unsure } else { if_plain };
        (if_plain != Level::Quiet).then_some(Verdict { level, doubt, is_narrow: false })
    }

    /// All but the two sites and the address. `pcs` are the new instruction's and the old one's.
    pub(super) fn describe(&self, verdict: &Verdict, pcs: [u64; 2], unordered: &str) -> Details {
        let (memory, whose) = match (self.in_lds, self.same_group) {
            (true, _) => ("LDS", "another wave,"),
            (_, true) => ("global memory", "another wave of its work-group"),
            (_, false) => ("global memory", "another work-group"),
        };
        let (why, advice) = match self.gap {
            _ if verdict.is_narrow => (
                "and one of the two reaches no further than its own work-group",
                Some("Between work-groups, use atomics of agent scope on both sides."),
            ),
            Gap::Unordered => (unordered, None),
            Gap::NoRelease => (
                "which handed it over with no release fence, or with one that is too narrow",
                Some(
                    "Put __threadfence, or a release of agent scope, between that access and the flag or unlock that follows it.",
                ),
            ),
            Gap::OnlyVolatile => (
                "which handed it over with no release fence. That works only because the store is volatile",
                Some(
                    "Put __threadfence between that store and the flag or unlock that follows it.",
                ),
            ),
            Gap::NoAcquire => (
                "with no acquire fence after the hand-off, so it may see a stale value",
                Some(
                    "Put __threadfence, or an acquire of agent scope, between seeing the flag or taking the lock and this read.",
                ),
            ),
            Gap::BareBarrier => (
                "which did not wait for it before the barrier, though the work-group spans two compute units",
                Some(FENCED_BARRIER),
            ),
            Gap::StaleAfterBarrier => (
                "with no invalidation after the barrier, so its compute unit's cache may hold a stale value",
                Some(FENCED_BARRIER),
            ),
            Gap::NoFence => (
                "and the hand-off between them has no fence that reaches other work-groups",
                Some(
                    "Put __threadfence after taking the lock and before dropping it. __threadfence_block is too narrow.",
                ),
            ),
        };
        let guess = |read: usize| {
            let sides = self.sides();
            (sides[read].kind == Kind::Read && sides[1 - read].kind.is_atomic())
                .then_some(pcs[read])
        };
        let [mine, theirs] = self.sides().map(|side| side.kind.noun());
        Details {
            message: format!("this {mine} of {memory} meets an earlier {theirs} by {whose} {why}"),
            advice,
            doubt: verdict.doubt,
            unless_guess: guess(0).or(guess(1)),
            ..Details::default()
        }
    }
}
