//! The records that each wave and each work-group keeps.

use super::counters::{Counters, Incoming};
use super::holders::{Holders, Loads};
use super::lds_shadow::LdsShadow;
use super::marks::{ScratchRow, Taint};
use super::meetings::History;

/// Times up to which accesses are ordered before a wave.
#[derive(Clone, Copy, Default)]
pub(crate) struct Horizons {
    /// For LDS.
    pub(crate) lds: u32,
    /// For global memory touched by the wave's own group, which shares a cache with it.
    pub(crate) group: u32,
    /// For global memory touched by anyone.
    pub(crate) seen: u32,
    /// As `seen`, at the last cache invalidation. Cached loads are fresh only up to here.
    pub(crate) acquired: u32,
}

#[derive(Default)]
pub(crate) struct WaveChecks {
    pub(crate) taint: Taint,
    pub(crate) counters: Counters,
    pub(crate) horizons: Horizons,
    /// The ticket and time of the oldest global store that no wait has retired.
    pub(crate) unretired_store: Option<(u64, u32)>,
    /// The last vector or LDS memory instruction since a barrier, or 0.
    pub(crate) last_access: u64,
    pub(crate) scratch: Vec<ScratchRow>,
    pub(crate) unused: Holders,
}

impl WaveChecks {
    #[inline]
    pub(crate) fn reset(&mut self, checks: bool) {
        self.taint.reset();
        if checks {
            self.counters.reset();
            self.scratch.clear();
            self.unused.reset();
            (self.horizons, self.unretired_store, self.last_access) =
                (Horizons::default(), None, 0);
        }
    }
}

#[derive(Default)]
pub(crate) struct GroupChecks {
    pub(crate) lds: LdsShadow,
    /// The furthest `seen` and `acquired` of any wave, which a barrier or hand-off spreads.
    pub(crate) furthest: Horizons,
    pub(crate) barriers: History,
    pub(crate) loads: Loads,
    /// Loads into LDS that no wait has retired.
    pub(crate) incoming: Vec<Incoming>,
}

impl GroupChecks {
    pub(crate) fn reset(&mut self, lds_bytes: usize) {
        self.lds.reset(lds_bytes);
        self.furthest = Horizons::default();
        self.barriers = History::default();
        self.incoming.clear();
        self.loads.reset();
    }
}

impl Horizons {
    /// Takes on what the rest of the group knows of global memory, up to `now`.
    pub(crate) fn join_group(&mut self, furthest: Self, now: u32) {
        (self.group, self.seen, self.acquired) = (now, furthest.seen, furthest.acquired);
    }
}
