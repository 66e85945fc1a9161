//! Checks accesses to global memory, and records the dispatch's footprint.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::log::Details;
use super::shadow::{self, Kind, LINE, Line, Order, Record, Run, Stamp};
use super::taint::{self, Origin, Space};
use crate::context::{Scene, lock};
use crate::exec::access::{Action, Transfer};
use crate::exec::span::Span;
use crate::op::{Flow, Handlers, Op};
use crate::vector::first_lane;
use crate::wave::Wave;
use crate::{Access, FindingKind, Region, Target};

const PAGE_LINES: usize = 16;
const PAGE: u64 = PAGE_LINES as u64 * LINE;
/// Threads seldom want the same one of this many locks.
const SHARDS: usize = 8;
/// An access of this many runs may be all over its buffer.
const SCATTERED: usize = 32;

/// The ways of touching memory that the footprint tells apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Class {
    Read,
    Write,
    Poll,
    Atomic,
}

impl Class {
    const ALL: [Self; 4] = [Self::Read, Self::Write, Self::Poll, Self::Atomic];

    fn of(transfer: &Transfer) -> Self {
        match Kind::of(transfer) {
            Kind::Read => Self::Read,
            Kind::Write => Self::Write,
            _ if transfer.writes_memory() => Self::Atomic,
            _ => Self::Poll,
        }
    }

    /// The public name, and whether memory may change.
    pub(super) fn access(self) -> (Access, bool) {
        match self {
            Self::Read => (Access::Read, false),
            Self::Write => (Access::Write, true),
            Self::Poll => (Access::Atomic, false),
            Self::Atomic => (Access::Atomic, true),
        }
    }
}

#[derive(Default)]
struct Page {
    lines: [Line; PAGE_LINES],
    /// For each class, the bytes of each line.
    touched: [[u64; PAGE_LINES]; 4],
}

/// Pages by region and address.
type Shard = FxHashMap<(u64, u64), Box<Page>>;

#[derive(Default)]
pub(crate) struct DispatchChecks {
    clock: AtomicU64,
    shards: [Mutex<Shard>; SHARDS],
}

impl DispatchChecks {
    /// Once the clock runs out, everything counts as ordered.
    fn tick(&self) -> u32 {
        (self.clock.fetch_add(1, Relaxed) + 1).min(u32::MAX.into()) as u32
    }

    /// Visits each run's page, with the index of its line there.
    #[inline(always)]
    fn each_line(&self, region: u64, runs: &[Run], mut visit: impl FnMut(&mut Page, usize, Run)) {
        if runs.len() >= SCATTERED {
            self.warm(region, runs);
        }
        for runs in runs.chunk_by(|a, b| a.line / PAGE == b.line / PAGE) {
            let number = runs[0].line / PAGE;
            let mut shard = lock(&self.shards[number as usize % SHARDS]);
            let page = shard.entry((region, number)).or_default();
            for &run in runs {
                visit(page, (run.line / LINE) as usize % PAGE_LINES, run);
            }
        }
    }

    /// Brings the shadow of scattered runs into the cache. With no lock between them, misses overlap.
    #[inline(never)]
    fn warm(&self, region: u64, runs: &[Run]) {
        if runs[0].line.abs_diff(runs[runs.len() / 2].line) < SCATTERED as u64 * PAGE {
            return;
        }
        let shards = self.shards.each_ref().map(lock);
        let place = |run: &Run| {
            let (number, index) = (run.line / PAGE, (run.line / LINE) as usize % PAGE_LINES);
            let page = shards[number as usize % SHARDS].get(&(region, number))?;
            Some((&page.lines[index], &page.touched[Class::Read as usize][index]))
        };
        let places: SmallVec<[_; 64]> = runs.iter().filter_map(place).collect();
        let sum = places.iter().fold(0, |sum, (line, touched)| sum ^ line.ends() ^ **touched);
        std::hint::black_box(sum);
    }

    /// Empties the shadow, and returns the ranges touched by region and class.
    pub(super) fn take_ranges(&self) -> FxHashMap<(u64, Class), Vec<Range<u64>>> {
        let mut pages: Vec<_> =
            self.shards.iter().flat_map(|shard| std::mem::take(&mut *lock(shard))).collect();
        pages.sort_unstable_by_key(|&(key, _)| key);
        let mut all = FxHashMap::<_, Vec<Range<u64>>>::default();
        for ((region, number), page) in pages {
            for (class, lines) in Class::ALL.into_iter().zip(&page.touched) {
                if lines.iter().any(|&bytes| bytes != 0) {
                    append_ranges(all.entry((region, class)).or_default(), number * PAGE, lines);
                }
            }
        }
        all
    }
}

fn append_ranges(ranges: &mut Vec<Range<u64>>, page: u64, lines: &[u64]) {
    for (index, mut bytes) in lines.iter().copied().enumerate() {
        while bytes != 0 {
            let skipped = bytes.trailing_zeros();
            let start = page + index as u64 * LINE + u64::from(skipped);
            let end = start + u64::from((bytes >> skipped).trailing_ones());
            match ranges.last_mut() {
                Some(last) if last.end == start => last.end = end,
                _ => ranges.push(start..end),
            }
            bytes &= bytes.wrapping_add(1 << skipped);
        }
    }
}

impl<'a> Scene<'a> {
    fn shadow(&self) -> &'a DispatchChecks {
        self.common.checks.get_or_init(Box::default)
    }

    /// The time of the latest access to global memory.
    pub(super) fn global_time(&self) -> u32 {
        self.common
            .checks
            .get()
            .map_or(0, |checks| checks.clock.load(Relaxed).min(u32::MAX.into()) as u32)
    }

    fn agent(&self, wave: &Wave) -> u32 {
        (self.place.index as u32) << 4 | wave.index
    }
}

/// One instruction's access to one region.
struct Visit<'a> {
    op: &'a Op,
    transfer: &'a Transfer,
    region: &'a Region,
    /// Absent for a scalar load.
    span: Option<&'a Span<'a>>,
}

/// Runs just before a vector access, so that whoever sees its effect also finds its record.
#[inline(never)]
pub(crate) fn before(
    wave: &mut Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    transfer: &Transfer,
    region: &Region,
    span: &Span<'_>,
) {
    let mut runs = std::mem::take(&mut scene.group.lds.runs);
    shadow::runs(span, transfer.bytes, &mut runs);
    record(wave, scene, &Visit { op, transfer, region, span: Some(span) }, &runs, true);

    let defined =
        |address: u64| region.written.as_ref().map_or(!0, |map| map.bits(address - region.start));
    // A line may start before its region does.
    let within = |run: &Run| {
        let skipped = run.bytes.trailing_zeros();
        (run.line + u64::from(skipped), run.bytes >> skipped)
    };
    let is_store = matches!(transfer.action, Action::Store { .. });
    let all_defined = is_store
        || region.written.is_none()
        || runs.iter().map(within).all(|(at, bytes)| bytes & !defined(at) == 0);
    if transfer.writes_memory() && wave.checks.taint.is_active() {
        taint::check_stored(wave, op, scene, transfer, span);
    }
    if !is_store && (!all_defined || wave.checks.taint.is_active()) {
        taint::loaded(wave, op, scene, transfer, span, Space::Global, |_, address| {
            (defined(address), 0)
        });
    }
    if let (Some(map), true) = (&region.written, transfer.writes_memory()) {
        runs.iter().map(within).for_each(|(at, bytes)| map.mark_bits(at - region.start, bytes));
    }
    scene.group.lds.runs = runs;
}

/// Runs just after an access that polls: the wave now knows what the value's writers knew.
#[inline(never)]
pub(crate) fn after_poll(wave: &mut Wave, scene: &mut Scene<'_>, region: &Region) {
    let (agent, mut horizons) = (scene.agent(wave), wave.checks.horizons);
    scene.shadow().each_line(region.id, &scene.group.lds.runs, |page, index, _| {
        let stamp = page.lines[index].stamp_for(agent);
        if stamp.agent >> 4 == agent >> 4 && stamp.time > horizons.group {
            let seen = horizons.seen;
            horizons.join_group(scene.group.furthest, stamp.time);
            (horizons.seen, horizons.lds) = (horizons.seen.max(seen), scene.group.lds.clock);
        }
        horizons.seen = horizons.seen.max(stamp.released);
    });
    wave.checks.horizons = horizons;
    scene.group.furthest.seen = scene.group.furthest.seen.max(horizons.seen);
}

/// Runs after a scalar load of `words` from `address`.
#[inline]
pub(crate) fn scalar_load(
    wave: &mut Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    transfer: &Transfer,
    region: &Region,
    address: u64,
    words: usize,
) {
    let launch = &scene.common.launch;
    let constant = !region.writable
        || address.wrapping_sub(launch.kernarg_address) < launch.kernarg_size().into();
    if constant && !scene.log.is_new_constant(op.pc, address) {
        return;
    }
    let len = (4 * words as u64).min(region.start + region.len - address);
    let mut runs = std::mem::take(&mut scene.group.lds.runs);
    runs.clear();
    shadow::each_run_of_range(address, len, first_lane(wave.exec()), 0, |run| runs.push(run));
    record(wave, scene, &Visit { op, transfer, region, span: None }, &runs, !constant);
    scene.group.lds.runs = runs;
    if transfer.synchronises {
        after_poll(wave, scene, region);
    }
    if let (Some(map), false) = (&region.written, constant) {
        let defined = map.bits(address - region.start);
        for word in (0..words).filter(|word| defined >> (4 * word) & 15 == 0) {
            let origin =
                Origin { pc: op.pc, address: address + 4 * word as u64, space: Space::Global };
            wave.checks.taint.mark_scalar(op.scalar_dst + word as u8, origin);
        }
    }
}

/// Adds runs to the footprint and, if `may_race`, compares them with earlier accesses.
#[inline(always)]
fn record(wave: &mut Wave, scene: &mut Scene<'_>, visit: &Visit<'_>, runs: &[Run], may_race: bool) {
    let (shadow, pc, class) = (scene.shadow(), visit.op.pc, Class::of(visit.transfer));
    let may_race = may_race
        && visit.region.writable
        && (scene.common.geometry.count > 1 || scene.place.waves() > 1);
    let new = Record::new(shadow.tick(), scene.agent(wave), pc, Kind::of(visit.transfer));
    let horizons = wave.checks.horizons;
    let released =
        wave.checks.unretired_store.map_or(new.time, |(_, time)| (time - 1).max(horizons.seen));
    let stamp = visit.transfer.writes_memory().then_some(Stamp {
        time: new.time,
        released,
        agent: new.agent,
    });
    let horizon = match new.kind {
        _ if new.time == u32::MAX => u32::MAX,
        Kind::Read => horizons.acquired,
        _ => horizons.seen,
    };
    let order = |old: &Record| {
        let ordered = old.agent == new.agent
            || old.time <= horizon
            || old.agent >> 4 == new.agent >> 4 && old.time <= horizons.group;
        if ordered { Order::Before } else { Order::Concurrent }
    };
    let (mut start, mut end) = (u64::MAX, 0);
    shadow.each_line(visit.region.id, runs, |page, index, run| {
        start = start.min(run.line + u64::from(run.bytes.trailing_zeros()));
        end = end.max(run.line + (LINE - u64::from(run.bytes.leading_zeros())));
        page.touched[class as usize][index] |= run.bytes;
        let line = &mut page.lines[index];
        if may_race && !line.visit(&new, run, horizons.group.max(horizons.seen), order) {
            report(wave, scene, visit, line, &new, run, &order);
        }
        if let Some(stamp) = stamp {
            line.publish(stamp);
        }
    });
    let site = || scene.place.site_of(wave, pc, runs[0].lanes.first.into());
    scene.log.touch((visit.region.id, class, pc), start..end, site);
    if new.kind == Kind::Write && wave.checks.unretired_store.is_none() {
        wave.checks.unretired_store = Some((wave.checks.counters.next_vector_ticket(), new.time));
    }
}

#[cold]
fn report(
    wave: &Wave,
    scene: &mut Scene<'_>,
    visit: &Visit<'_>,
    line: &mut Line,
    new: &Record,
    run: Run,
    order: &dyn Fn(&Record) -> Order,
) {
    let (pc, transfer) = (visit.op.pc, visit.transfer);
    let unchanged = visit.span.map_or(0, |span| shadow::unchanged(wave, transfer, span, run.line));
    for (old, byte) in line.resolve(new, run, unchanged, order) {
        let only_stale = old.time <= wave.checks.horizons.seen;
        let may_be_atomic = scene.common.target.is(Target::Gfx90a)
            && matches!(
                (old.kind, new.kind),
                (Kind::Write, Kind::Update) | (Kind::Update, Kind::Write)
            );
        let (common, place, address) = (scene.common, scene.place, run.line + u64::from(byte));
        scene.log.report(FindingKind::GlobalRace, !only_stale && !may_be_atomic, [pc, old.pc(pc)], || {
            let whose = if old.agent >> 4 == new.agent >> 4 { "another wave of its work-group" } else { "another work-group" };
            let (mine, theirs) = (new.kind.noun(), old.kind.noun());
            let why = match (only_stale, may_be_atomic) {
                (true, _) => "with no acquire fence after the hand-off, so it may see a stale value",
                (_, true) => "with nothing to order them, which is a race unless the write is an atomic store",
                _ => "with no barrier, or fence and flag, to order them",
            };
            let lane = visit.span.map_or(run.lanes.first.into(), |span| shadow::lane_at(span, transfer.bytes, address));
            let other = common.geometry.place(u64::from(old.agent >> 4) % common.geometry.count);
            Details {
                message: format!("this {mine} of global memory meets an earlier {theirs} by {whose} {why}"),
                site: place.site_of(wave, pc, lane),
                other: Some(other.site(old.pc(pc), old.agent & 15, old.lane(byte))),
                address: Some(address),
            }
        });
    }
}

/// A cache invalidation: what the wave has seen is now safe to read with cached loads.
pub(crate) const ACQUIRE: Handlers = Handlers::plain(|wave, _, context| {
    let (horizons, furthest) = (&mut wave.checks.horizons, &mut context.scene.group.furthest);
    horizons.acquired = horizons.seen;
    furthest.acquired = furthest.acquired.max(horizons.acquired);
    Flow::Next
});

/// The wave has passed a global barrier or semaphore. A grid sync may invalidate the cache before
/// it and not after: no line that it hands over can be loaded in between without a race.
pub(crate) fn synchronise(wave: &mut Wave, scene: &mut Scene<'_>) {
    let now = scene.global_time();
    (wave.checks.horizons.seen, scene.group.furthest.seen) = (now, now);
    (wave.checks.horizons.acquired, scene.group.furthest.acquired) = (now, now);
}
