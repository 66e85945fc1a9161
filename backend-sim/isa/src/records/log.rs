//! Collects findings, and the range that each instruction touched.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::global_shadow::{Class, DispatchChecks};
use crate::base::report::{Finding, FindingKind, Site, Touched};

/// What makes two findings the same: their kind, their severity and their two instructions.
type Key = (FindingKind, bool, u64, u64);

/// A finding without the parts that [`Log::report`] is already told.
pub(crate) struct Details {
    pub(crate) message: String,
    pub(crate) site: Site,
    pub(crate) other: Option<Site>,
    pub(crate) address: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Log {
    findings: Vec<Finding>,
    positions: FxHashMap<Key, usize>,
    /// By region, class and instruction.
    hulls: FxHashMap<(u64, Class, u64), (Range<u64>, Site)>,
    /// Loads of constants that are already recorded, by instruction and address.
    constants: [(u64, u64); 16],
}

impl Log {
    /// Counts a finding. It is described only the first time.
    pub(crate) fn report(
        &mut self,
        kind: FindingKind,
        severe: bool,
        pcs: [u64; 2],
        describe: impl FnOnce() -> Details,
    ) {
        let key = (kind, severe, pcs[0].min(pcs[1]), pcs[0].max(pcs[1]));
        self.fold(key, 1, || {
            let Details { message, site, other, address } = describe();
            Finding { kind, severe, message, site, other, address, count: 1 }
        });
    }

    fn fold(&mut self, key: Key, count: u64, finding: impl FnOnce() -> Finding) {
        match self.positions.get(&key) {
            Some(&position) => self.findings[position].count += count,
            None => {
                self.positions.insert(key, self.findings.len());
                self.findings.push(finding());
            }
        }
    }

    #[inline]
    pub(crate) fn touch(
        &mut self,
        key: (u64, Class, u64),
        range: Range<u64>,
        site: impl FnOnce() -> Site,
    ) {
        let (hull, _) = self.hulls.entry(key).or_insert_with(|| (range.clone(), site()));
        *hull = hull.start.min(range.start)..hull.end.max(range.end);
    }

    /// Whether this load of a constant is not the one recorded last for its instruction.
    #[inline]
    pub(crate) fn is_new_constant(&mut self, pc: u64, address: u64) -> bool {
        let slot = &mut self.constants[(pc / 8 % 16) as usize];
        std::mem::replace(slot, (pc, address)) != (pc, address)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.findings.is_empty() && self.hulls.is_empty()
    }

    /// Whether memory was touched in a way that can see another's store.
    pub(crate) fn has_atomics(&self) -> bool {
        self.hulls.keys().any(|(_, class, _)| matches!(class, Class::Poll | Class::Atomic))
    }

    /// Moves everything from `other` to here.
    pub(crate) fn absorb(&mut self, other: &mut Self) {
        let mut keys: Vec<_> = other.positions.drain().collect();
        keys.sort_unstable_by_key(|&(_, position)| position);
        for ((key, _), finding) in keys.into_iter().zip(other.findings.drain(..)) {
            self.fold(key, finding.count, || finding);
        }
        for (key, (range, site)) in other.hulls.drain() {
            self.touch(key, range, || site);
        }
        other.constants = Default::default();
    }

    pub(crate) fn finish(self, checks: Option<&DispatchChecks>) -> (Vec<Finding>, Vec<Touched>) {
        let mut ranges = checks.map(DispatchChecks::take_ranges).unwrap_or_default();
        let mut hulls: Vec<_> = self.hulls.into_iter().collect();
        hulls.sort_unstable_by_key(|&(key, _)| key);
        let mut footprint: Vec<Touched> = Vec::new();
        for ((region, class, _), site) in hulls {
            let (access, modifies) = class.access();
            match footprint.last_mut() {
                Some(last)
                    if (last.region, last.access, last.modifies) == (region, access, modifies) =>
                {
                    last.sites.push(site);
                }
                _ => {
                    let ranges = ranges.remove(&(region, class)).unwrap_or_default();
                    footprint.push(Touched { region, access, modifies, ranges, sites: vec![site] });
                }
            }
        }
        (self.findings, footprint)
    }
}
