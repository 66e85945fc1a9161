//! Collects findings, and the range that each instruction touched.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use rustc_hash::{FxHashMap, FxHashSet};

use super::access::{Kind, Traits};
use super::company::Company;
use super::global_shadow::{Class, DispatchChecks};
use super::ledger::Ledgers;
use super::shadow::{Record, group_of};
use crate::arch::{Arch, Scope};
use crate::base::report::{
    Doubt, Fences, Finding, FindingKind, Heard, Hull, Level, Release, Round, Sample, Site, Touched,
};

/// Instructions whose addresses differ by less than this many words have a hint each.
const HINTS: usize = 256;

/// Counts the slices of work that all dispatches have begun, which orders their accesses roughly.
static SLICES: AtomicU64 = AtomicU64::new(0);

/// Counts the atomic and volatile reads that all dispatches have made.
static LOOKS: AtomicU64 = AtomicU64::new(0);

/// Numbers a look that has just been made.
pub(crate) fn count_look() -> u64 {
    LOOKS.fetch_add(1, SeqCst) + 1
}

#[inline(always)]
pub(crate) fn latest_look() -> u64 {
    LOOKS.load(SeqCst)
}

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
    pub(crate) reads_accumulator: bool,
    /// It is no mistake if the load at this address turns out to be a guess.
    pub(crate) unless_guess: Option<u64>,
}

/// A region, a class and an instruction.
type TrailKey = (u64, Class, u64);

/// By an instruction's address, where its last trail was. It saves hashing, and may be wrong.
struct Hints([u16; HINTS]);

impl Default for Hints {
    fn default() -> Self {
        Self([0; HINTS])
    }
}

/// One run of an instruction.
#[derive(Clone, Copy)]
struct Run {
    record: Record,
    /// The lowest that it touched.
    byte: u64,
    follows_look: bool,
}

/// One instruction's accesses to one region.
pub(crate) struct Trail {
    key: TrailKey,
    pub(crate) hull: Hull,
    /// Its first run and its latest.
    ends: [Run; 2],
    /// An earlier run than the latest, which followed no look.
    early: Option<Run>,
    /// For each run of accesses by one wave: its agent, its first time and its hull. It stays empty
    /// unless that is wanted.
    by_wave: Vec<([u32; 2], Range<u64>)>,
}

impl Trail {
    /// Adds a run. [`add_details`](Self::add_details) must follow, if it [has any](Self::has_details).
    #[inline(always)]
    pub(crate) fn stretch(&mut self, range: Range<u64>, (record, heard): (&Record, Heard)) {
        let follows_look = heard != Heard::Nothing;
        self.follow_with(Run { record: *record, byte: range.start, follows_look });
        self.hull.add(range, heard);
    }

    #[inline(always)]
    fn follow_with(&mut self, latest: Run) {
        if latest.follows_look && !self.ends[1].follows_look {
            self.early = Some(self.ends[1]);
        }
        self.ends[1] = latest;
    }

    /// Whether [`add_details`](Self::add_details) or [`note_round`](Self::note_round) could do anything.
    #[inline(always)]
    pub(crate) fn has_details(&self, heard: Heard, callers: &[u64]) -> bool {
        (self.by_wave.len() | callers.len() | self.hull.site.callers.len() != 0)
            | (heard != Heard::Nothing)
            | self.hull.may_be_flag
    }

    #[inline(always)]
    pub(crate) fn add_details(&mut self, range: Range<u64>, callers: &[u64]) {
        if !self.by_wave.is_empty() {
            let Record { agent, time, .. } = self.ends[1].record;
            self.add_for_wave(([agent, time], range));
        }
        if !(callers.is_empty() && self.hull.site.callers.is_empty()) {
            self.hull.add_callers(callers.iter().rev());
        }
    }

    /// Follows the rest for global memory, where the run may be one round of a hand-off. It has this
    /// many pieces, and that hull.
    #[inline(always)]
    pub(crate) fn note_round(
        &mut self,
        (pieces, hull): (usize, Range<u64>),
        heard: Heard,
        informed_by: u64,
    ) {
        if heard != Heard::Nothing || self.hull.may_be_flag {
            self.list((pieces == 1).then_some(hull), informed_by);
        }
    }

    #[cold]
    #[inline(never)]
    fn list(&mut self, range: Option<Range<u64>>, informed_by: u64) {
        let time = self.ends[1].record.time;
        self.hull.list(Round { range, time, unseen_by: latest_look(), informed_by });
    }

    #[inline(never)]
    fn add_for_wave(&mut self, new: ([u32; 2], Range<u64>)) {
        let joins = |(next, by): &([u32; 2], Range<u64>),
                     (kept, range): &mut ([u32; 2], Range<u64>)| {
            if next[0] == kept[0] {
                *range = range.start.min(by.start)..range.end.max(by.end);
            }
            next[0] == kept[0]
        };
        if self.by_wave.last_mut().is_some_and(|last| joins(&new, last)) {
            return;
        }
        // Waves that take turns for ever must not make it grow for ever.
        if self.by_wave.len() == self.by_wave.capacity() {
            self.by_wave.sort_by_key(|it| it.0);
            self.by_wave.dedup_by(|next, kept| joins(next, kept));
            self.by_wave.reserve(self.by_wave.len());
        }
        self.by_wave.push(new);
    }
}

#[derive(Default)]
pub(crate) struct Log {
    findings: Vec<(Key, u64, Details)>,
    positions: FxHashMap<Key, usize>,
    trails: Vec<Trail>,
    trail_positions: FxHashMap<TrailKey, usize>,
    last_trails: Hints,
    /// The loads that a compare-and-swap has been seen to follow.
    pub(crate) guesses: FxHashSet<u64>,
    /// The reads past the group segment whose values were used.
    pub(crate) used_overruns: FxHashSet<u64>,
    /// The polls that saw a change after waiting.
    pub(crate) answered: FxHashSet<u64>,
    /// The widest scopes of a write-back and of an invalidation.
    pub(crate) fences: [Option<Scope>; 2],
    /// The number of the slice that is being logged.
    slice: u64,
    /// Loads of constants that are already recorded, by instruction and address.
    constants: [(u64, u64); 16],
    /// The kernel's arguments that were loaded, by region. Nothing can race with them, so they need no ledger.
    arguments: Vec<(u64, Range<u64>)>,
    pub(crate) ledgers: Ledgers,
    pub(crate) company: Company,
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
        key: TrailKey,
        range: Range<u64>,
        (record, heard): (&Record, Heard),
        (callers, width, tells_groups): (&[u64], u8, bool),
        site: impl FnOnce() -> (Site, Release, bool),
    ) -> &mut Trail {
        let slot = (key.2 / 4) as usize % HINTS;
        let mut position = usize::from(self.last_trails.0[slot]);
        if self.trails.get(position).is_none_or(|trail| trail.key != key) {
            let (range, record) = (range.clone(), *record);
            position = self.find_trail(key, move || {
                let (site, release, may_be_flag) = site();
                let by_wave = Vec::from_iter(
                    tells_groups.then(|| ([record.agent, record.time], range.clone())),
                );
                let first =
                    Run { record, byte: range.start, follows_look: heard != Heard::Nothing };
                let hull = Hull { may_be_flag, ..Hull::new(range, (site, release), width) };
                Trail { key, hull, by_wave, ends: [first; 2], early: None }
            });
            self.last_trails.0[slot] = position as u16;
        }
        let trail = &mut self.trails[position];
        trail.stretch(range.clone(), (record, heard));
        trail.add_details(range, callers);
        trail
    }

    /// The trail that [`touch`](Self::touch) would add to, if it takes no search and no look
    /// at the values, and the ledgers.
    #[inline(always)]
    pub(crate) fn hinted(&mut self, key: TrailKey) -> Option<(&mut Trail, &mut Ledgers)> {
        let position = self.last_trails.0[(key.2 / 4) as usize % HINTS];
        let trail = self
            .trails
            .get_mut(usize::from(position))
            .filter(|trail| trail.key == key && !trail.hull.is_silent)?;
        Some((trail, &mut self.ledgers))
    }

    #[inline(never)]
    fn find_trail(&mut self, key: TrailKey, new: impl FnOnce() -> Trail) -> usize {
        *self.trail_positions.entry(key).or_insert_with(|| {
            self.trails.push(new());
            self.trails.len() - 1
        })
    }

    /// The thread is about to work on a dispatch, which may not be the last one.
    pub(crate) fn begin(&mut self, thread: usize, company: Company) {
        self.ledgers.clear();
        self.slice = SLICES.fetch_add(1, SeqCst) + 1;
        (self.ledgers.thread, self.company) = (thread, company);
    }

    #[inline(always)]
    pub(crate) fn is_guess(&self, pc: u64) -> bool {
        !self.guesses.is_empty() && self.guesses.contains(&pc)
    }

    /// Whether this load of a constant is not the one recorded last for its instruction.
    #[inline(always)]
    pub(crate) fn is_new_constant(&mut self, pc: u64, address: u64) -> bool {
        let slot = &mut self.constants[(pc / 8 % 16) as usize];
        std::mem::replace(slot, (pc, address)) != (pc, address)
    }

    pub(crate) fn note_argument(&mut self, argument: (u64, Range<u64>)) {
        if !self.arguments.contains(&argument) {
            self.arguments.push(argument);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.findings.is_empty()
            && self.trails.is_empty()
            && self.guesses.is_empty()
            && self.fences == [None; 2]
            && self.used_overruns.is_empty()
    }

    /// Whether memory was touched in a way that can see another's store.
    pub(crate) fn has_atomics(&self) -> bool {
        self.trails.iter().any(|trail| matches!(trail.key.1, Class::Poll | Class::Atomic))
    }

    /// Whether there was an atomic or volatile load.
    pub(crate) fn has_polls(&self) -> bool {
        self.trails.iter().any(|trail| trail.key.1 == Class::Poll)
    }

    /// The region and the hull of each write so far that may release a word to the host.
    pub(crate) fn releases(&self) -> Vec<(u64, Range<u64>)> {
        let releasing = self
            .trails
            .iter()
            .filter(|it| it.hull.release != Release::Absent && !it.hull.is_silent);
        releasing.map(|it| (it.key.0, it.hull.range.clone())).collect()
    }

    /// Moves everything from `other` to here.
    pub(crate) fn absorb(&mut self, other: &mut Self) {
        other.positions.clear();
        for (key, count, details) in other.findings.drain(..) {
            self.fold(key, count, || details);
        }
        other.trail_positions.clear();
        let slices = [other.slice, SLICES.load(SeqCst)];
        for mut trail in other.trails.drain(..) {
            (trail.hull.times, trail.hull.slices) = (trail.ends.map(|it| it.record.time), slices);
            if !trail.hull.may_be_flag {
                trail.hull.unlisted_until = trail.hull.times[1];
            }
            match self.trail_positions.get(&trail.key) {
                Some(&position) => {
                    let ours = &mut self.trails[position];
                    ours.hull.merge(&trail.hull);
                    trail.by_wave.into_iter().for_each(|it| ours.add_for_wave(it));
                    ours.follow_with(trail.ends[1]);
                    ours.early = ours.early.or(trail.early);
                }
                None => _ = self.find_trail(trail.key, || trail),
            }
        }
        self.answered.extend(other.answered.drain());
        self.fences = [0, 1].map(|n| self.fences[n].max(other.fences[n].take()));
        other.arguments.drain(..).for_each(|it| self.note_argument(it));
        self.guesses.extend(other.guesses.drain());
        self.used_overruns.extend(other.used_overruns.drain());
        other.constants = Default::default();
    }

    pub(crate) fn take_findings(&mut self) -> Vec<Finding> {
        let stands = |details: &Details| details.unless_guess.is_none_or(|it| !self.is_guess(it));
        let stands: Vec<_> = self.findings.iter().map(|(.., details)| stands(details)).collect();
        let finding = |((kind, level, pc, _), count, details): (Key, u64, Details)| {
            let is_used =
                kind == FindingKind::GroupSegmentTooSmall && self.used_overruns.contains(&pc);
            let level = if is_used { Level::Error } else { level };
            let Details { message, advice, site, other, address, doubt, reads_accumulator, .. } =
                details;
            Finding {
                kind,
                level,
                message,
                advice,
                site,
                other,
                address,
                doubt,
                reads_accumulator,
                count,
            }
        };
        self.findings.drain(..).zip(stands).filter(|it| it.1).map(|it| finding(it.0)).collect()
    }

    /// `is_released` says whether an access was handed over to anyone.
    pub(crate) fn into_footprint(
        self,
        (arch, checks): (&Arch, &DispatchChecks),
        is_released: impl Fn(&Record) -> bool,
    ) -> Vec<Touched> {
        let mut ranges = checks.take_ranges(self.arguments);
        let [is_release_narrow, is_acquire_narrow] =
            self.fences.map(|it| arch.caches.writes_back_for_host && it < Some(Scope::System));
        let (has_acquire, may_publish) =
            (self.fences[1].is_some(), self.fences != [None; 2] && !is_release_narrow);
        let fences = Fences { has_acquire, may_publish, is_release_narrow, is_acquire_narrow };
        let mut trails = self.trails;
        trails.sort_unstable_by_key(|trail| trail.key);
        let mut footprint: Vec<Touched> = Vec::new();
        let has_release = trails.iter().any(|it| it.hull.release == Release::Shown);
        for Trail { key: (region, class, pc), mut hull, ends, early, by_wave } in trails {
            let sample = |Run { record, byte, follows_look }| Sample {
                byte,
                follows_look,
                is_released: is_released(&record),
            };
            hull.samples = [Some(ends[0]), Some(ends[1]), early].map(|it| it.map(sample));
            let ends = ends.map(|it| it.record);
            (hull.fences, hull.was_answered) = (fences, self.answered.contains(&pc));
            hull.is_guess = self.guesses.contains(&pc);
            hull.is_released = ends.iter().any(&is_released);
            if has_release && !by_wave.is_empty() {
                let with_group = |([agent, time], range): ([u32; 2], _)| {
                    let mut first = ends[0];
                    (first.agent, first.time) = (agent, time);
                    let is_released = hull.release != Release::Absent || is_released(&first);
                    hull.is_released |= is_released && hull.release == Release::Absent;
                    (is_released.then_some(group_of(agent)), range)
                };
                hull.by_wave = Some(by_wave.into_iter().map(with_group).collect());
            }
            hull.observes = ends[0].kind == Kind::Poll
                || ends[0].kind.is_atomic() && ends[0].has(Traits::DIRECT);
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
