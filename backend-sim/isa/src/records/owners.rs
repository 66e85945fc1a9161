//! The records that each wave and each work-group keeps.

use super::counters::{Counters, Incoming};
use super::hasty::Hasty;
use super::holders::{Holders, Loads};
use super::horizons::{AtBarrier, Horizons};
use super::lds_shadow::LdsShadow;
use super::log::latest_look;
use super::marks::Taint;
use super::meetings::History;
use super::recent::Recent;
use crate::arch::Scope;

/// A call of the device heap's `malloc` or `free` that has yet to return.
pub(crate) struct HeapCall {
    /// How many calls were open.
    pub(crate) depth: usize,
    pub(crate) lanes: u64,
    pub(crate) allocates: bool,
    /// What each lane asked for, if that is known.
    pub(crate) sizes: Option<[u64; 64]>,
}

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
    /// For each word of scratch, the lanes that have written any byte of it.
    pub(crate) scratch: Vec<u64>,
    pub(crate) unused: Holders,
    pub(crate) heap_call: Option<Box<HeapCall>>,
    /// The hazards that it will meet if its next branches go their way.
    pub(crate) hasty: Vec<Hasty>,
    /// The pairs of scalar registers that its vector instructions have read. Kept only where a hazard needs it.
    pub(crate) read_pairs: u64,
}

impl WaveChecks {
    #[inline(always)]
    pub(crate) fn reset(&mut self, checks: bool) {
        // Only a wave that follows values can hold any.
        if self.taint.is_active() {
            self.unused.reset();
        }
        self.taint.reset();
        if checks {
            self.counters.reset();
            self.scratch.clear();
            self.recent.reset();
            self.heap_call = None;
            self.hasty.clear();
            self.read_pairs = 0;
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
    pub(crate) unretired: AtBarrier,
    /// The number of its latest look, or of anyone's as it began.
    pub(crate) informed_by: u64,
    pub(crate) loads: Loads,
    /// Loads into LDS that no wait has retired.
    pub(crate) incoming: Vec<Incoming>,
}

impl GroupChecks {
    #[inline(always)]
    pub(crate) fn reset(&mut self, lds_bytes: usize) {
        self.lds.reset(lds_bytes);
        (self.furthest, self.invalidated) = (Horizons::default(), None);
        (self.barriers, self.unretired.waves) = (History::default(), 0);
        self.informed_by = latest_look();
        self.incoming.clear();
        self.loads.reset();
    }
}
