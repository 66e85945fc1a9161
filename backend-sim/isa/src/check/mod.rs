//! The in-kernel checks.
//!
//! # Order
//!
//! Each access takes a time from a clock: the dispatch's for global memory, the work-group's for
//! LDS. A wave knows a *horizon*, and every access up to that time is ordered before it. Barriers
//! raise horizons, and so does reading with an atomic or polling load what another wave wrote.
//!
//! A horizon stands in for a vector clock. It costs the same for any grid and never invents a race,
//! but one hand-off also hides unrelated races that happened to come before it.

pub(crate) mod barrier;
pub(crate) mod global;
pub(crate) mod lds;
mod log;
pub(crate) mod scratch;
mod shadow;
pub(crate) mod stall;
pub(crate) mod taint;
mod taint_rules;
mod unused;
pub(crate) mod waitcnt;

pub(crate) use global::DispatchChecks;
pub(crate) use log::Log;

/// Times up to which accesses are ordered before a wave.
#[derive(Clone, Copy, Default)]
struct Horizons {
    /// For LDS.
    lds: u32,
    /// For global memory touched by the wave's own group, which shares a cache with it.
    group: u32,
    /// For global memory touched by anyone.
    seen: u32,
    /// As `seen`, at the last cache invalidation. Cached loads are fresh only up to here.
    acquired: u32,
}

#[derive(Default)]
pub(crate) struct WaveChecks {
    pub(crate) taint: taint::Taint,
    counters: waitcnt::Counters,
    horizons: Horizons,
    /// The ticket and time of the oldest global store that no wait has retired.
    unretired_store: Option<(u64, u32)>,
    /// The last vector or LDS memory instruction since a barrier, or 0.
    last_access: u64,
    scratch: scratch::Rows,
    unused: unused::Holders,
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
    lds: lds::Shadow,
    /// The furthest `seen` and `acquired` of any wave, which a barrier or hand-off spreads.
    furthest: Horizons,
    barriers: barrier::History,
    loads: unused::Loads,
    /// Loads into LDS that no wait has retired.
    incoming: Vec<waitcnt::Incoming>,
}

impl GroupChecks {
    pub(crate) fn reset(&mut self, lds_bytes: usize) {
        self.lds.reset(lds_bytes);
        self.furthest = Horizons::default();
        self.barriers = barrier::History::default();
        self.incoming.clear();
        self.loads.reset();
    }
}

impl Horizons {
    /// Takes on what the rest of the group knows of global memory, up to `now`.
    fn join_group(&mut self, furthest: Self, now: u32) {
        (self.group, self.seen, self.acquired) = (now, furthest.seen, furthest.acquired);
    }
}
