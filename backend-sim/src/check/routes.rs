//! Which of several flags carries which accesses.
//!
//! `partners` lets a link order all that came before its last send with all that came after its first look.
//! So a kernel with three barriers would pass without the middle one. Here each send reaches only the
//! looks at its own word, and two accesses race if no chain of such hops leads from one to the other.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;

use doorbell_isa::Access;
use rustc_hash::FxHashMap;

use super::chains::Chains;
use super::clock::{Clock, Epoch};
use super::history::{Accessed, worst};
use super::party::{Party, Word};
use crate::base::{CPU, overlap};

/// Older hops are forgotten, and the kernels that they may concern are left to `partners`.
const MAX_HOPS: usize = 256;

/// A send, and a look that may have seen it. Each time is by its own dispatch's count.
struct Hop {
    from: Epoch,
    /// What came before the sender's start.
    clock: Clock,
    sent: u32,
    to: Epoch,
    looked: u32,
}

#[derive(Default)]
pub(super) struct Routes {
    hops: VecDeque<Hop>,
    forgotten: u64,
    /// How many hops had been added when last no kernel was running.
    first_of_busy_spell: u64,
}

impl Routes {
    pub(super) fn note_idle(&mut self) {
        self.first_of_busy_spell = self.forgotten + self.hops.len() as u64;
    }

    /// The number of the first hop that can concern the work which is running now.
    pub(super) fn first_hop(&self) -> u64 {
        self.first_of_busy_spell
    }

    pub(super) fn add<'a>(
        &mut self,
        [from, to]: [&Party; 2],
        words: impl Iterator<Item = (&'a Word, &'a Word)>,
    ) {
        let mut times = Vec::from_iter(words.map(|it| (it.1.hull.times[0], !it.0.hull.times[1])));
        times.sort_unstable();
        // A later look adds nothing unless it sees a later send.
        let mut latest = None;
        for (looked, sent) in times.into_iter().map(|it| (it.0, !it.1)) {
            if latest < Some(sent) {
                latest = Some(sent);
                let (clock, [from, to]) = (from.clock.clone(), [from, to].map(|it| it.act.epoch));
                self.hops.push_back(Hop { from, clock, sent, to, looked });
            }
        }
        let excess = self.hops.len().saturating_sub(MAX_HOPS);
        self.hops.drain(..excess);
        self.forgotten += excess as u64;
    }

    /// One of `bytes` that two kernels touch with no route between. No other kernel may be running.
    pub(super) fn racing_byte(
        &self,
        chains: &Chains,
        [one, other]: [&Accessed; 2],
        bytes: &[u64],
    ) -> Option<u64> {
        let parties = [one.party.as_deref()?, other.party.as_deref()?];
        if [one, other].iter().any(|it| it.access == Access::Atomic || it.hulls.is_empty())
            || parties.iter().any(|it| it.first_hop < self.forgotten)
        {
            return None;
        }
        let known = RefCell::new(FxHashMap::default());
        let arrival = |side: usize, time| {
            let find = || self.arrival(chains, (parties[side], time), parties[1 - side]);
            *known.borrow_mut().entry((side, time)).or_insert_with(find)
        };
        let may_be_ordered = |ours: [u32; 2], theirs: [u32; 2]| {
            arrival(0, ours[0]).is_some_and(|it| it <= theirs[1])
                || arrival(1, theirs[0]).is_some_and(|it| it <= ours[1])
        };
        let of_hulls = bytes.iter().copied().find(|&byte| {
            let least = worst(one, byte, |ours| {
                worst(other, byte, |theirs| {
                    ours.is_guess || theirs.is_guess || may_be_ordered(ours.times, theirs.times)
                })
            });
            least == Some(Some(false))
        });
        // One work-group may reach the last barrier before another has begun, so single runs tell more.
        of_hulls.or_else(|| {
            let theirs = Vec::from_iter(runs(other));
            runs(one).find_map(|(ours, time)| {
                let mut met = theirs.iter().filter(|it| overlap(it.0, ours));
                let racing = met.find(|it| !may_be_ordered([time; 2], [it.1; 2]))?;
                Some(racing.0.start.max(ours.start))
            })
        })
    }

    /// The earliest time of `goal`'s that comes after this time of `start`'s.
    fn arrival(&self, chains: &Chains, (start, time): (&Party, u32), goal: &Party) -> Option<u32> {
        let (mut reached, mut unused) = (vec![(start.act.epoch, time)], Vec::from_iter(&self.hops));
        // The host may pass anything on.
        let mut earliest =
            goal.looks.iter().filter(|it| it.region.owner == CPU).map(|it| it.hull.times[0]).min();
        while let Some((epoch, time)) = reached.pop() {
            if epoch == goal.act.epoch {
                earliest = Some(earliest.map_or(time, |it| it.min(time)));
            } else if chains.knows(&goal.clock, epoch) {
                return Some(0);
            }
            let follows = |hop: &mut &Hop| match hop.from == epoch {
                true => time <= hop.sent,
                false => chains.knows(&hop.clock, epoch),
            };
            reached.extend(unused.extract_if(.., follows).map(|hop| (hop.to, hop.looked)));
        }
        earliest
    }
}

/// The bytes and the time of each listed run.
fn runs(accessed: &Accessed) -> impl Iterator<Item = (&Range<u64>, u32)> {
    let rounds = accessed.hulls.iter().filter(|it| !it.is_guess).flat_map(|it| &it.rounds);
    rounds.filter_map(|it| Some((it.range.as_ref()?, it.time)))
}
