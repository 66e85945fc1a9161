//! Collects findings, and the range that each instruction touched.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::global_shadow::{Class, DispatchChecks};
use super::ledger::Ledger;
use super::shadow::Record;
use crate::base::report::{Doubt, Finding, FindingKind, Heard, Hull, Level, Site, Touched};

const KEPT_LEDGERS: usize = 32;

/// What makes two findings the same: their kind, their level and their two instructions.
type Key = (FindingKind, Level, u64, u64);

/// A finding without the parts that [`Log::report`] is already told.
#[derive(Default)]
pub(crate) struct Details {
    pub(crate) message: String,
    pub(crate) advice: Option<&'static str>,
    pub(crate) site: Site,
    pub(crate) other: Option<Site>,
    pub(crate) address: Option<u64>,
    pub(crate) doubt: Option<Doubt>,
    /// It is no mistake if the load at this address turns out to be a guess.
    pub(crate) unless_guess: Option<u64>,
}

/// One instruction's accesses to one region.
struct Trail {
    hull: Hull,
    /// Its first run and its latest.
    ends: [Record; 2],
}

#[derive(Default)]
pub(crate) struct Log {
    findings: Vec<(Key, u64, Details)>,
    positions: FxHashMap<Key, usize>,
    /// By region, class and instruction.
    trails: FxHashMap<(u64, Class, u64), Trail>,
    /// The loads that a compare-and-swap has been seen to follow.
    pub(crate) guesses: FxHashSet<u64>,
    /// The reads past the group segment whose values were used.
    pub(crate) used_overruns: FxHashSet<u64>,
    /// Loads of constants that are already recorded, by instruction and address.
    constants: [(u64, u64); 16],
    /// The ledgers used lately, and which of their journals is this thread's.
    ledgers: Vec<Arc<Ledger>>,
    pub(crate) thread: usize,
}

impl Log {
    /// Counts a finding. It is described only the first time.
    pub(crate) fn report(
        &mut self,
        kind: FindingKind,
        level: Level,
        pcs: [u64; 2],
        describe: impl FnOnce() -> Details,
    ) {
        self.fold((kind, level, pcs[0].min(pcs[1]), pcs[0].max(pcs[1])), 1, describe);
    }

    fn fold(&mut self, key: Key, count: u64, describe: impl FnOnce() -> Details) {
        match self.positions.get(&key) {
            Some(&position) => self.findings[position].1 += count,
            None => {
                self.positions.insert(key, self.findings.len());
                self.findings.push((key, count, describe()));
            }
        }
    }

    #[inline(always)]
    pub(crate) fn touch(
        &mut self,
        key: (u64, Class, u64),
        range: Range<u64>,
        (record, heard): (&Record, Heard),
        (callers, width): (&[u64], u8),
        site: impl FnOnce() -> Site,
    ) {
        let first = || Trail { hull: Hull::new(range.clone(), site(), width), ends: [*record; 2] };
        let trail = self.trails.entry(key).or_insert_with(first);
        trail.hull.add(range, heard, callers.iter().rev());
        trail.ends[1] = *record;
    }

    /// A region's ledger. `find` is called if it was not used lately.
    #[inline(always)]
    pub(crate) fn ledger(&mut self, region: u64, find: impl FnOnce() -> Arc<Ledger>) -> &Ledger {
        let index = self.ledgers.iter().position(|it| it.region == region).unwrap_or_else(|| {
            if self.ledgers.len() == KEPT_LEDGERS {
                self.ledgers.clear();
            }
            self.ledgers.push(find());
            self.ledgers.len() - 1
        });
        &self.ledgers[index]
    }

    /// The thread is about to work on a dispatch, which may not be the last one.
    pub(crate) fn begin(&mut self, thread: usize) {
        self.ledgers.clear();
        self.thread = thread;
    }

    #[inline(always)]
    pub(crate) fn is_guess(&self, pc: u64) -> bool {
        !self.guesses.is_empty() && self.guesses.contains(&pc)
    }

    /// Whether this load of a constant is not the one recorded last for its instruction.
    #[inline]
    pub(crate) fn is_new_constant(&mut self, pc: u64, address: u64) -> bool {
        let slot = &mut self.constants[(pc / 8 % 16) as usize];
        std::mem::replace(slot, (pc, address)) != (pc, address)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.findings.is_empty()
            && self.trails.is_empty()
            && self.guesses.is_empty()
            && self.used_overruns.is_empty()
    }

    /// Whether memory was touched in a way that can see another's store.
    pub(crate) fn has_atomics(&self) -> bool {
        self.trails.keys().any(|(_, class, _)| matches!(class, Class::Poll | Class::Atomic))
    }

    /// Moves everything from `other` to here.
    pub(crate) fn absorb(&mut self, other: &mut Self) {
        other.positions.clear();
        for (key, count, details) in other.findings.drain(..) {
            self.fold(key, count, || details);
        }
        for (key, trail) in other.trails.drain() {
            match self.trails.get_mut(&key) {
                Some(ours) => {
                    ours.hull.merge(&trail.hull);
                    ours.ends[1] = trail.ends[1];
                }
                None => _ = self.trails.insert(key, trail),
            }
        }
        self.guesses.extend(other.guesses.drain());
        self.used_overruns.extend(other.used_overruns.drain());
        other.constants = Default::default();
        other.ledgers.clear();
    }

    pub(crate) fn take_findings(&mut self) -> Vec<Finding> {
        let stands = |details: &Details| details.unless_guess.is_none_or(|it| !self.is_guess(it));
        let stands: Vec<_> = self.findings.iter().map(|(.., details)| stands(details)).collect();
        let finding = |((kind, level, pc, _), count, details): (Key, u64, Details)| {
            let is_used =
                kind == FindingKind::GroupSegmentTooSmall && self.used_overruns.contains(&pc);
            let level = if is_used { Level::Error } else { level };
            let Details { message, advice, site, other, address, doubt, .. } = details;
            Finding { kind, level, message, advice, site, other, address, doubt, count }
        };
        self.findings.drain(..).zip(stands).filter(|it| it.1).map(|it| finding(it.0)).collect()
    }

    /// `is_released` says whether an access was handed over to anyone.
    pub(crate) fn into_footprint(
        self,
        checks: &DispatchChecks,
        is_released: impl Fn(&Record) -> bool,
    ) -> Vec<Touched> {
        let mut ranges = checks.take_ranges();
        let mut trails: Vec<_> = self.trails.into_iter().collect();
        trails.sort_unstable_by_key(|&(key, _)| key);
        let mut footprint: Vec<Touched> = Vec::new();
        for ((region, class, _), Trail { mut hull, ends }) in trails {
            hull.is_released = ends.iter().any(&is_released);
            let (access, modifies) = class.access();
            match footprint.last_mut() {
                Some(last)
                    if (last.region, last.access, last.modifies) == (region, access, modifies) =>
                {
                    last.hulls.push(hull);
                }
                _ => {
                    let ranges = ranges.remove(&(region, class)).unwrap_or_default();
                    footprint.push(Touched { region, access, modifies, ranges, hulls: vec![hull] });
                }
            }
        }
        footprint
    }
}
