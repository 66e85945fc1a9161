//! How far other waves' accesses are ordered before a wave's. `check::order` has the rules.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::access::MAX_WAVES;
use super::company::Company;
use crate::base::report::Heard;

/// Waves and groups past this many share entries of [`Published`], which can only hide a race.
const MAX_ENTRIES: u64 = 1 << 14;

/// The times up to which accesses have been handed over, from the weakest sense to the strongest.
#[derive(Clone, Copy, Default)]
pub(crate) struct Reach {
    /// They came before the flag was set.
    pub(crate) told: u32,
    /// They had completed by then.
    pub(crate) retired: u32,
    /// A cache instruction of agent scope followed them too.
    pub(crate) fenced: u32,
}

impl Reach {
    pub(crate) fn all(time: u32) -> Self {
        Self { told: time, retired: time, fenced: time }
    }

    #[inline(always)]
    pub(crate) fn max(self, other: Self) -> Self {
        Self {
            told: self.told.max(other.told),
            retired: self.retired.max(other.retired),
            fenced: self.fenced.max(other.fenced),
        }
    }
}

/// Times up to which accesses are ordered before a wave.
#[derive(Clone, Copy, Default)]
pub(crate) struct Horizons {
    /// For LDS.
    pub(crate) lds: u32,
    /// For global memory touched by the wave's own group, as barriers and flags in LDS order it.
    pub(crate) group: u32,
    /// For global memory touched by anyone, as flags in global memory order it.
    pub(crate) seen: Reach,
    /// What it had been told at its last invalidation of agent scope, and at its last of any scope.
    /// Cached loads are fresh only up to here.
    pub(crate) acquired: u32,
    pub(crate) acquired_in_group: u32,
    /// What `group` was at its last invalidation.
    pub(crate) refreshed: u32,
    /// The last fence of agent scope that left a trace in the code.
    pub(crate) fence: u32,
    /// The line that it last polled.
    pub(crate) polled: u64,
    pub(crate) heard: Heard,
}

impl Horizons {
    /// Whether the wave has taken no part in a hand-off, so that only barriers order it after others.
    /// All that [`learn`](Self::learn) takes on is then 0.
    #[inline(always)]
    pub(crate) fn is_blank(&self) -> bool {
        self.heard as u32 | self.seen.told | self.fence == 0
    }

    /// Takes on what another wave of the group knows of global memory.
    #[inline(always)]
    pub(crate) fn learn(&mut self, other: &Self) {
        if !(self.is_blank() && other.is_blank()) {
            self.merge(other);
        }
    }

    #[inline(never)]
    fn merge(&mut self, other: &Self) {
        self.seen = self.seen.max(other.seen);
        self.acquired = self.acquired.max(other.acquired);
        self.acquired_in_group = self.acquired_in_group.max(other.acquired_in_group);
        self.fence = self.fence.max(other.fence);
        self.heard = self.heard.max(other.heard);
        self.polled = other.polled;
    }

    /// Meets the rest of the group, whose accesses up to `now` are then ordered before its own.
    #[inline(always)]
    pub(crate) fn join_group(&mut self, furthest: &Self, now: u32) {
        self.group = now;
        self.learn(furthest);
    }
}

/// The stores that a group's waves had yet to wait for at its last barrier.
#[derive(Clone, Copy, Default)]
pub(crate) struct AtBarrier {
    pub(crate) time: u32,
    /// The waves that had any, and for each of those the time up to which it had waited.
    pub(crate) waves: u32,
    pub(crate) retired: [u32; MAX_WAVES],
}

/// How far each wave, and each group as a whole, has handed its own accesses over to anyone.
pub(crate) struct Published {
    entries: Box<[[AtomicU32; 3]]>,
    /// Entries for each group: one for each wave, and then its own.
    stride: usize,
}

impl Published {
    pub(crate) fn new(groups: u64, waves: u32) -> Self {
        let stride = waves as usize + 1;
        let count = groups.saturating_mul(stride as u64).min(MAX_ENTRIES).next_power_of_two();
        Self { entries: (0..count).map(|_| Default::default()).collect(), stride }
    }

    /// The wave's entry and its group's.
    #[inline(always)]
    fn entries(&self, agent: u32) -> [&[AtomicU32; 3]; 2] {
        let first = agent as usize / MAX_WAVES * self.stride;
        let at = |offset: usize| &self.entries[(first + offset) & (self.entries.len() - 1)];
        [at(agent as usize % MAX_WAVES), at(self.stride - 1)]
    }

    #[inline(always)]
    pub(crate) fn raise(&self, company: Company, agent: u32, wave: Reach, group: Reach) {
        let [own, shared] = self.entries(agent);
        for ([told, retired, fenced], reach) in [(own, wave), (shared, group)] {
            // Most writes tell nothing and follow no fence.
            company.raise(retired, reach.retired);
            if reach.told | reach.fenced != 0 {
                company.raise(told, reach.told);
                company.raise(fenced, reach.fenced);
            }
        }
    }

    pub(crate) fn of(&self, agent: u32) -> Reach {
        let [wave, group] = self.entries(agent).map(|entry| {
            let [told, retired, fenced] = entry.each_ref().map(|cell| cell.load(Relaxed));
            Reach { told, retired, fenced }
        });
        wave.max(group)
    }
}
