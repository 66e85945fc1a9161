//! Checks accesses to global memory, and records the dispatch's footprint.

use std::sync::atomic::Ordering::Relaxed;

use super::{runs, taint};
use crate::base::memory::Region;
use crate::base::report::FindingKind;
use crate::base::vector::first_lane;
use crate::instruction::effects::Issue;
use crate::instruction::transfer::{Action, Transfer};
use crate::records::global_shadow::{Class, DispatchChecks};
use crate::records::log::Details;
use crate::records::marks::{Origin, Space};
use crate::records::shadow::{
    Kind, LINE, Line, MAX_WAVES, Order, Record, Run, Stamp, each_run_of_range,
};
use crate::state::context::{Flow, Scene};
use crate::state::op::{Handlers, Op};
use crate::state::span::Span;
use crate::state::wave::Wave;

impl<'a> Scene<'a> {
    fn shadow(&self) -> &'a DispatchChecks {
        self.common.checks.get_or_init(Box::default)
    }

    /// The time of the latest access to global memory.
    pub(crate) fn global_time(&self) -> u32 {
        self.common
            .checks
            .get()
            .map_or(0, |checks| checks.clock.load(Relaxed).min(u32::MAX.into()) as u32)
    }

    fn agent(&self, wave: &Wave) -> u32 {
        (self.place.index as u32).wrapping_mul(MAX_WAVES as u32) | wave.index
    }
}

fn group_of(agent: u32) -> u32 {
    agent / MAX_WAVES as u32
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
    runs::split(span, transfer.bytes, &mut runs);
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
        if group_of(stamp.agent) == group_of(agent) && stamp.time > horizons.group {
            let seen = horizons.seen;
            horizons.join_group(scene.group.furthest, stamp.time);
            (horizons.seen, horizons.lds) = (horizons.seen.max(seen), scene.group.lds.clock);
        }
        horizons.seen = horizons.seen.max(stamp.released);
    });
    wave.checks.horizons = horizons;
    scene.group.furthest.seen = scene.group.furthest.seen.max(horizons.seen);
}

/// Runs after a scalar load of `size` bytes from `address`.
#[inline]
pub(crate) fn scalar_load(
    wave: &mut Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    transfer: &Transfer,
    region: &Region,
    address: u64,
    size: u64,
) {
    let launch = &scene.common.launch;
    let constant = !region.writable
        || address.wrapping_sub(launch.kernarg_address) < launch.kernarg_size().into();
    if constant && !scene.log.is_new_constant(op.pc, address) {
        return;
    }
    let len = size.min(region.start + region.len - address);
    let mut runs = std::mem::take(&mut scene.group.lds.runs);
    runs.clear();
    each_run_of_range(address, len, first_lane(wave.exec()), 0, |run| runs.push(run));
    record(wave, scene, &Visit { op, transfer, region, span: None }, &runs, !constant);
    scene.group.lds.runs = runs;
    if transfer.synchronises {
        after_poll(wave, scene, region);
    }
    if let (Some(map), false) = (&region.written, constant) {
        let defined = map.bits(address - region.start);
        for word in (0..size.div_ceil(4) as usize).filter(|word| defined >> (4 * word) & 15 == 0) {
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
            || group_of(old.agent) == group_of(new.agent) && old.time <= horizons.group;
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
        let queue = Issue::of_stores(scene.common.target.arch).queue();
        wave.checks.unretired_store = Some((wave.checks.counters.next_ticket(queue), new.time));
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
    let unchanged = visit.span.map_or(0, |span| runs::unchanged(wave, transfer, span, run.line));
    for (old, byte) in line.resolve(new, run, unchanged, order) {
        let only_stale = old.time <= wave.checks.horizons.seen;
        let may_be_atomic = !scene.common.target.arch.caches.marks_atomic_stores
            && matches!(
                (old.kind, new.kind),
                (Kind::Write, Kind::Update) | (Kind::Update, Kind::Write)
            );
        let (common, place, address) = (scene.common, scene.place, run.line + u64::from(byte));
        scene.log.report(FindingKind::GlobalRace, !only_stale && !may_be_atomic, [pc, old.pc(pc)], || {
            let whose = if group_of(old.agent) == group_of(new.agent) { "another wave of its work-group" } else { "another work-group" };
            let (mine, theirs) = (new.kind.noun(), old.kind.noun());
            let why = match (only_stale, may_be_atomic) {
                (true, _) => "with no acquire fence after the hand-off, so it may see a stale value",
                (_, true) => "with nothing to order them, which is a race unless the write is an atomic store",
                _ => "with no barrier, or fence and flag, to order them",
            };
            let lane = visit.span.map_or(run.lanes.first.into(), |span| runs::lane_at(span, transfer.bytes, address));
            let other = common.geometry.place(u64::from(group_of(old.agent)) % common.geometry.count);
            Details {
                message: format!("this {mine} of global memory meets an earlier {theirs} by {whose} {why}"),
                site: place.site_of(wave, pc, lane),
                other: Some(other.site(old.pc(pc), old.agent % MAX_WAVES as u32, old.lane(byte))),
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
