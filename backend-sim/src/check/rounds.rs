//! Races in one round of a loop that two kernels run in step, or in one wave of many.
//!
//! `partners` takes an instruction as a whole, and so passes one that a flag follows in most rounds.
//! This takes each instruction's latest runs one by one. A run can come before another kernel's only if,
//! in that order, its kernel then sent something and the other's work-group looked at something.
//! That holds whichever words and whatever other work carried the news, so it invents no race.
//!
//! It also judges each instruction's samples, which come from different waves. One can come before the
//! other kernel's access only if its own wave or group released it, and after it only if they had looked.

use doorbell_isa::{Access, Heard, Hull, Round, Sample};

use super::history::Accessed;
use super::party::{Party, may_send};
use crate::base::overlap;

/// One kernel's accesses.
#[derive(Clone, Copy)]
pub(super) struct Side<'a> {
    pub(super) accessed: &'a Accessed,
    /// The other may have learned that this kernel had ended.
    pub(super) is_end_known: bool,
    /// The other starts after what this kernel released, and so needs no look of its own.
    pub(super) is_release_known: bool,
}

/// A run, and the latest look that came before its kernel's next send.
type Sent<'a> = (&'a Round, u64);

/// A byte that the two touch in runs which no flag can order.
pub(super) fn racing_byte([one, other]: [Side<'_>; 2]) -> Option<u64> {
    if [one, other].iter().any(|it| it.accessed.access == Access::Atomic) {
        return None;
    }
    if let Some(byte) = one.racing_sample(other).or_else(|| other.racing_sample(one)) {
        return Some(byte);
    }
    let (ours, theirs) = (one.runs(other)?, other.runs(one)?);
    ours.iter().find_map(|&(our, we_sent)| {
        theirs.iter().find_map(|&(their, they_sent)| {
            let (one, other) = (our.range.as_ref()?, their.range.as_ref()?);
            let may_be_ordered = we_sent < their.informed_by || they_sent < our.informed_by;
            (overlap(one, other) && !may_be_ordered).then(|| one.start.max(other.start))
        })
    })
}

impl<'a> Side<'a> {
    /// The byte of a sample that can come neither before the other's access to it nor after.
    fn racing_sample(self, other: Side<'_>) -> Option<u64> {
        let races = |hull: &Hull, &Sample { byte, follows_look, is_released }: &Sample| {
            let mut theirs = other.accessed.hulls.iter().filter(|it| it.range.contains(&byte));
            // A flag is its own release.
            let is_sent =
                is_released || self.accessed.modifies && may_send(self.accessed.access, hull);
            let is_received = self.is_release_known || theirs.any(|it| it.heard != Heard::Nothing);
            let may_precede = self.is_end_known || is_sent && is_received;
            let may_follow = follows_look || other.is_release_known;
            !may_precede && !may_follow && other.accessed.ranges.first_in(byte..byte + 1).is_some()
        };
        let mut hulls = self.accessed.hulls.iter().filter(|it| !it.is_guess);
        hulls.find_map(|hull| Some(hull.samples.iter().flatten().find(|it| races(hull, it))?.byte))
    }

    /// Its runs that may meet the other's.
    fn runs(self, other: Side<'_>) -> Option<Vec<Sent<'a>>> {
        let (party, receiver) = (self.accessed.party.as_deref()?, other.accessed.party.as_deref()?);
        let is_shared = |hull: &&Hull| {
            let mut listed = other.accessed.hulls.iter().filter(|it| !it.rounds.is_empty());
            !hull.is_guess && listed.any(|it| overlap(&it.range, &hull.range))
        };
        let each = self.accessed.hulls.iter().filter(is_shared).flat_map(|hull| {
            // A flag is its own send.
            let is_flag = receiver.looks.iter().any(|it| overlap(&it.hull.range, &hull.range));
            hull.rounds.iter().filter(|it| it.range.is_some()).map(move |run| {
                let at_end = if self.is_end_known { run.unseen_by } else { u64::MAX };
                (run, if is_flag { run.unseen_by } else { next_send(party, run).unwrap_or(at_end) })
            })
        });
        Some(each.collect())
    }
}

fn next_send(party: &Party, run: &Round) -> Option<u64> {
    let each = party.sends.iter().map(|it| &it.hull).filter_map(|send| {
        let later = send.rounds.iter().filter(|it| it.time > run.time).map(|it| it.unseen_by);
        // The dispatch's clock stops at its maximum.
        let may_be_unlisted = send.unlisted_until > run.time || run.time == u32::MAX;
        if may_be_unlisted { Some(run.unseen_by) } else { later.min() }
    });
    each.min()
}
