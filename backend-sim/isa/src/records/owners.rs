//! The records that each wave and each work-group keeps.

use super::counters::{Counters, Incoming};
use super::holders::{Holders, Loads};
use super::horizons::Horizons;
use super::lds_shadow::LdsShadow;
use super::marks::{ScratchRow, Taint};
use super::meetings::History;
use super::recent::Recent;
use crate::arch::Scope;

#[derive(Default)]
pub(crate) struct WaveChecks {
    pub(crate) taint: Taint,
    pub(crate) counters: Counters,
    pub(crate) horizons: Horizons,
    pub(crate) recent: Recent,
    /// The last vector or LDS memory instruction since a barrier, or 0.
    pub(crate) last_access: u64,
    /// The last barrier that it passed, or 0.
    pub(crate) last_barrier: u64,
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
            self.recent.reset();
            (self.horizons, self.last_access, self.last_barrier) = (Horizons::default(), 0, 0);
        }
    }
}

#[derive(Default)]
pub(crate) struct GroupChecks {
    pub(crate) lds: LdsShadow,
    /// The furthest horizons of any wave, which a barrier or hand-off spreads.
    pub(crate) furthest: Horizons,
    /// The widest scope at which any wave has invalidated the caches.
    pub(crate) invalidated: Option<Scope>,
    pub(crate) barriers: History,
    pub(crate) loads: Loads,
    /// Loads into LDS that no wait has retired.
    pub(crate) incoming: Vec<Incoming>,
}

impl GroupChecks {
    pub(crate) fn reset(&mut self, lds_bytes: usize) {
        self.lds.reset(lds_bytes);
        (self.furthest, self.invalidated) = (Horizons::default(), None);
        self.barriers = History::default();
        self.incoming.clear();
        self.loads.reset();
    }
}
