//! Checks accesses to global memory, and records the dispatch's footprint.

use std::sync::atomic::Ordering::Relaxed;

use super::conflict::Conflict;
use super::order::{self, Gap, View};
use super::{heap, lanes, runs, taint};
use crate::arch::Scope;
use crate::base::memory::Region;
use crate::base::report::FindingKind;
use crate::base::vector::first_lane;
use crate::instruction::effects::Issue;
use crate::instruction::transfer::{Action, Transfer};
use crate::records::access::{Kind, MAX_WAVES, Traits};
use crate::records::global_shadow::Class;
use crate::records::log::Details;
use crate::records::marks::{Mark, Origin, Space};
use crate::records::shadow::{Line, Order, Record, Run, each_run_of_range, group_of};
use crate::state::context::Scene;
use crate::state::op::Op;
use crate::state::span::Span;
use crate::state::wave::Wave;

impl Scene<'_> {
    /// The time of the latest access to global memory.
    pub(crate) fn global_time(&self) -> u32 {
        self.common
            .checks
            .get()
            .map_or(0, |checks| checks.clock.load(Relaxed).min(u32::MAX.into()) as u32)
    }

    pub(super) fn agent(&self, wave: &Wave) -> u32 {
        (self.place.index as u32).wrapping_mul(MAX_WAVES as u32) | wave.index
    }
}

/// One instruction's access to one region.
struct Visit<'a> {
    op: &'a Op,
    transfer: &'a Transfer,
    region: &'a Region,
    /// The first lane's.
    address: u64,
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
    if wave.checks.heap_call.is_none()
        && let Some(blocks) = region.heap.as_ref().and_then(|heap| heap.used())
    {
        heap::check(wave, op, scene, (transfer, span), &blocks);
    }
    if Kind::of(transfer) == Kind::Write {
        lanes::check(wave, op, scene, transfer, (span, &runs), FindingKind::GlobalRace);
    }
    let visit = Visit { op, transfer, region, address: span.first_address(), span: Some(span) };
    record(wave, scene, &visit, &runs, true);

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
    let tainted = wave.checks.taint.is_active();
    if !all_defined {
        let defined = |_: &Scene<'_>, address| defined(address);
        taint::memory::loaded(wave, op, scene, (transfer, span), Space::Global, defined);
    } else if tainted && !transfer.writes_memory() {
        taint::memory::loaded_good(wave, transfer, span);
    }
    if let (Some(map), true) = (&region.written, transfer.writes_memory()) {
        runs.iter().map(within).for_each(|(at, bytes)| map.mark_bits(at - region.start, bytes));
    }
    if tainted && transfer.writes_memory() {
        taint::memory::to_global(wave, op, scene, (transfer, span), region);
    }
    scene.group.lds.runs = runs;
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
        wave.checks.recent.note_load(transfer.hints.slot, None);
        return;
    }
    let len = size.min(region.start + region.len - address);
    let mut runs = std::mem::take(&mut scene.group.lds.runs);
    runs.clear();
    each_run_of_range(address, len, first_lane(wave.exec()), 0, |run| runs.push(run));
    record(wave, scene, &Visit { op, transfer, region, address, span: None }, &runs, !constant);
    scene.group.lds.runs = runs;
    if transfer.synchronises {
        order::after_poll(wave, scene, region);
    }
    if let (Some(map), false) = (&region.written, constant) {
        let defined = map.bits(address - region.start);
        for word in (0..size.div_ceil(4) as usize).filter(|word| defined >> (4 * word) & 15 == 0) {
            let (address, lane) = (address + 4 * word as u64, first_lane(wave.exec()) as u8);
            let origin =
                Origin { pc: op.pc, address, wave: wave.index as u8, lane, ..Origin::default() };
            wave.checks.taint.set_scalar(op.scalar_dst + word as u8, Mark::new(!0, origin));
        }
    }
}

/// Adds runs to the footprint and, if `may_race`, compares them with earlier accesses.
#[inline(always)]
fn record(wave: &mut Wave, scene: &mut Scene<'_>, visit: &Visit<'_>, runs: &[Run], may_race: bool) {
    let (shadow, pc, transfer) = (scene.common.shadow(), visit.op.pc, visit.transfer);
    let may_race = may_race
        && visit.region.writable
        && (scene.common.geometry.count > 1 || scene.place.waves() > 1);
    let kind = runs::kind(wave, scene, pc, transfer, (visit.region.id, visit.address));
    let (horizons, recent) = (wave.checks.horizons, &wave.checks.recent);
    let mut traits = Traits::of(transfer);
    if let (Kind::Write, Some(span)) = (kind, visit.span) {
        let follows_fence = horizons.fence > 0 && horizons.fence >= recent.wrote;
        traits = traits
            .with(Traits::IN_PLACE, lanes::is_in_place(wave, transfer, span))
            .with(Traits::HANDS_OVER, follows_fence || recent.has_claimed);
    }
    let new = Record::new(shadow.tick(), scene.agent(wave), pc, kind, traits);
    let stamp = transfer.writes_memory().then(|| order::release(wave, &shadow.published, &new));
    let view = View { horizons, published: &shadow.published, common: scene.common };
    let since = horizons.group.max(horizons.seen.told).max(horizons.fence);
    let (class, mut start, mut end) = (Class::of(transfer), u64::MAX, 0);
    shadow.each_line(visit.region.id, runs, |page, index, run| {
        (start, end) = (start.min(run.start()), end.max(run.end()));
        page.touched[class as usize][index] |= run.bytes;
        let line = &mut page.lines[index];
        if may_race && !line.visit(&new, run, since, |old| order_of(&view, old, &new, run)) {
            report(wave, scene, visit, line, &new, run, &view);
        }
        if let Some(stamp) = stamp {
            line.publish(stamp);
        }
    });
    let site = || scene.place.site_of(wave, pc, runs[0].lanes.first.into());
    let key = (visit.region.id, class, pc);
    scene.log.touch(key, start..end, (&new, horizons.heard), (&wave.calls, transfer.bytes), site);
    if transfer.writes_memory() {
        wave.checks.recent.wrote = new.time;
        if !transfer.writes_registers() {
            let queue = Issue::of_stores(scene.common.target.arch).queue();
            wave.checks.recent.note_store(wave.checks.counters.next_ticket(queue), new.time);
        }
    }
}

#[inline(always)]
fn order_of(view: &View<'_>, old: &Record, new: &Record, run: Run) -> Order {
    let horizons = &view.horizons;
    let is_ordered = old.agent == new.agent
        || group_of(old.agent) == group_of(new.agent) && old.time <= horizons.group
        || new.time == u32::MAX
        || old.time <= horizons.seen.told
            && match new.conflicts_with(old) {
                true => view.gap(old, new, run.line).is_none(),
                false => old.time <= horizons.seen.retired,
            };
    if is_ordered { Order::Before } else { Order::Concurrent }
}

#[cold]
fn report(
    wave: &Wave,
    scene: &mut Scene<'_>,
    visit: &Visit<'_>,
    line: &mut Line,
    new: &Record,
    run: Run,
    view: &View<'_>,
) {
    let (pc, transfer, common, place) = (visit.op.pc, visit.transfer, scene.common, scene.place);
    let unchanged = visit.span.map_or(0, |span| runs::unchanged(wave, transfer, span, run.line));
    for (old, byte) in line.resolve(new, run, unchanged, &|old| order_of(view, old, new, run)) {
        let same_group = group_of(old.agent) == group_of(new.agent);
        let scope = if same_group { Scope::Group } else { Scope::Agent };
        let conflict = Conflict {
            new,
            old: &old,
            gap: view.gap(&old, new, run.line).unwrap_or(Gap::Unordered),
            in_lds: false,
            same_group,
            marks_stores: common.target.arch.caches.marks_atomic_stores,
            was_invalidated: scene.group.invalidated >= Some(scope),
        };
        let Some(verdict) = conflict.judge() else { continue };
        let (pcs, address) = ([pc, old.pc(pc)], run.line + u64::from(byte));
        scene.log.report(FindingKind::GlobalRace, verdict.level, pcs, || {
            let lane = |span| runs::lane_at(span, transfer.bytes, address);
            let group = u64::from(group_of(old.agent)) % common.geometry.count;
            let other = common.geometry.place(group);
            Details {
                site: place.site_of(wave, pc, visit.span.map_or(run.lanes.first.into(), lane)),
                other: Some(other.site(pcs[1], old.agent % MAX_WAVES as u32, old.lane(byte))),
                address: Some(address),
                ..conflict.describe(
                    &verdict,
                    pcs,
                    "with no barrier, or fence and flag, to order them",
                )
            }
        });
    }
}
