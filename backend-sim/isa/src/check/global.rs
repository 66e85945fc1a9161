//! Checks accesses to global memory, and records the dispatch's footprint.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::conflict::Conflict;
use super::host_flag;
use super::order::{self, Gap, View};
use super::runs::Extent;
use super::{heap, lanes, runs, taint};
use crate::arch::Scope;
use crate::base::memory::Region;
use crate::base::report::FindingKind;
use crate::base::simd::Simd;
use crate::base::vector::first_lane;
use crate::base::written::WrittenMap;
use crate::instruction::effects::Issue;
use crate::instruction::transfer::{Action, Transfer};
use crate::records::access::{Kind, MAX_WAVES, Traits};
use crate::records::company::Company;
use crate::records::global_shadow::{Class, DispatchChecks};
use crate::records::horizons::Horizons;
use crate::records::journal::{Access, Excuse, Knowledge};
use crate::records::ledger::Admission;
use crate::records::log::{Details, Log};
use crate::records::marks::{Mark, Origin, Space};
use crate::records::recent::Spread;
use crate::records::shadow::{Line, Order, Record, Run, Stamp, group_of};
use crate::records::shape::{Cell, Shape};
use crate::state::context::{Common, Scene};
use crate::state::layout::Arrangement;
use crate::state::op::{Op, detail};
use crate::state::pattern::Pattern;
use crate::state::span::Span;
use crate::state::wave::Wave;

impl Scene<'_> {
    /// The time of the latest access to global memory.
    #[inline(always)]
    pub(crate) fn global_time(&self) -> u32 {
        self.common
            .checks
            .get()
            .map_or(0, |checks| checks.clock.load(Relaxed).min(u32::MAX.into()) as u32)
    }

    #[inline(always)]
    pub(super) fn agent(&self, wave: &Wave) -> u32 {
        (self.place.index as u32).wrapping_mul(MAX_WAVES as u32) | wave.index
    }
}

/// One instruction's access to one region.
#[derive(Clone)]
struct Visit<'a> {
    op: &'a Op,
    /// A copy, whose fields the optimiser knows. Code that is not inlined gets a copy of it in turn.
    transfer: Transfer,
    region: &'a Region,
    extent: Extent<'a>,
    /// Absent for a scalar load.
    span: Option<&'a Span<'a>>,
}

/// Runs just before a vector access, so that whoever sees its effect also finds its record.
#[inline(always)]
pub(crate) fn before(
    wave: &mut Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    transfer: &Transfer,
    region: &Region,
    span: Span<'_>,
) {
    if region.heap.as_ref().is_some_and(|heap| heap.is_used()) {
        check_heap(wave, op, scene, (transfer, &{ span }), region);
    }
    runs::specialised!(scene.common.tuning, |wave: &mut Wave, op: &Op, scene: &mut Scene<'_>, region: &Region; transfer, span, extent| {
        let visit = Visit { op, transfer, region, extent, span: Some(span) };
        record(wave, scene, &visit, true);
        follow_values(wave, scene, &visit, span);
    })
}

/// A quicker [`before`], for a plain access that `STORES` or loads. If it returns false, that must follow.
/// A `WHOLE` wave's dense access is checked with no call, since its shape is then a constant.
#[inline(always)]
pub(crate) fn before_plain<V: Simd, const STORES: bool, const WHOLE: bool>(
    wave: &mut Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    (region, span): (&Region, Span<'_>),
    lanes: Arrangement<'_>,
) -> bool {
    if WHOLE && is_solitary(wave, scene) {
        return put_off_solitary::<STORES>(wave, op, scene, region, &Extent::whole(&span, lanes));
    }
    runs::quickly!(V, put_off_again::<STORES>(wave: &mut Wave, op: &Op, scene: &mut Scene<'_>, region: &Region; span, lanes))
}

/// Does the work of [`record`] and [`follow_values`] where the instruction has been here before, its
/// ledger takes the access, and no value is uninitialised.
#[inline(always)]
fn put_off_again<const STORES: bool>(
    wave: &mut Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    region: &Region,
    extent: &Extent<'_>,
) -> bool {
    if is_solitary(wave, scene) {
        return put_off_solitary::<STORES>(wave, op, scene, region, extent);
    }
    let known = (scene.log.company, &{ wave.checks.horizons });
    put_off_knowing::<STORES>(wave, op, scene, (region, extent), known)
}

/// Whether no other thread runs the dispatch, and the wave has had no part in a hand-off. Most of
/// the work then folds away.
#[inline(always)]
fn is_solitary(wave: &Wave, scene: &Scene<'_>) -> bool {
    scene.log.company == Company::Alone && wave.checks.horizons.is_blank()
}

#[inline(always)]
fn put_off_solitary<const STORES: bool>(
    wave: &mut Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    region: &Region,
    extent: &Extent<'_>,
) -> bool {
    let horizons = Horizons { group: wave.checks.horizons.group, ..Horizons::default() };
    put_off_knowing::<STORES>(wave, op, scene, (region, extent), (Company::Alone, &horizons))
}

#[inline(always)]
fn put_off_knowing<const STORES: bool>(
    wave: &mut Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    (region, extent): (&Region, &Extent<'_>),
    (company, horizons): (Company, &Horizons),
) -> bool {
    let transfer = &detail!(op, Transfer).plain::<STORES>();
    let is_usual = !wave.checks.taint.is_active()
        && scene.log.guesses.is_empty()
        && !region.heap.as_ref().is_some_and(|heap| heap.is_used())
        && (STORES || unwritten(region, &extent.hull).is_none());
    let Some(shadow) = scene.common.checks.get().filter(|it| is_usual && it.has_time()) else {
        return false;
    };
    let (kind, agent) = (if STORES { Kind::Write } else { Kind::Read }, scene.agent(wave));
    let may_race = can_race(wave, scene, region);
    let Some((trail, ledgers)) = scene.log.hinted((region.id, Class::of(transfer), op.pc)) else {
        return false;
    };
    let Some(record) = ledgers.offer_again(
        company,
        region,
        (kind, agent, &extent.shape, &extent.hull),
        #[inline(always)]
        || {
            let time = shadow.tick(company);
            let new = new_record(wave, horizons, (time, agent), (op.pc, transfer, kind), extent);
            describe(wave, (company, horizons), shadow, (new, extent.shape), may_race)
        },
    ) else {
        return false;
    };
    trail.stretch(extent.hull.clone(), (&record, horizons.heard));
    runs::note_plain::<STORES>(wave, op.pc, transfer, region.id, extent);
    note_write(wave, scene.common, transfer, record.time);
    if trail.has_details(horizons.heard, &wave.calls) {
        let (heard, informed_by) = (horizons.heard, scene.group.informed_by);
        trail.add_details(extent.hull.clone(), &wave.calls);
        trail.note_round((extent.shape.starts.len(), extent.hull.clone()), heard, informed_by);
    }
    if STORES && let Some(map) = unwritten(region, &extent.hull) {
        mark_written(map, region, &{ extent.shape }, extent.hull.clone());
    }
    true
}

/// The region's map of written bytes, unless it plainly has all of `hull`.
#[inline(always)]
fn unwritten<'a>(region: &'a Region, hull: &Range<u64>) -> Option<&'a WrittenMap> {
    let map = region.written.as_deref()?;
    if is_plainly_written(map, region, hull) { None } else { Some(map) }
}

#[inline(always)]
fn is_plainly_written(map: &WrittenMap, region: &Region, hull: &Range<u64>) -> bool {
    let offsets = hull.start - region.start..hull.end - region.start;
    map.is_plainly_written(offsets.clone()) || map.has_whole_lines(offsets)
}

#[inline(never)]
fn mark_written(map: &WrittenMap, region: &Region, shape: &Shape<'_>, hull: Range<u64>) {
    match map.bitmap_of(hull.start - region.start..hull.end - region.start) {
        Some(bitmap) => shape.each_cell::<1, 64>(region.start, |it| bitmap.mark(it.index, it.bits)),
        None => shape
            .each_cell::<1, 64>(region.start, |it| map.mark_word(it.index as u64 * 64, it.bits)),
    }
}

#[inline(never)]
fn check_heap(
    wave: &mut Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    access: (&Transfer, &Span<'_>),
    region: &Region,
) {
    if wave.checks.heap_call.is_none()
        && let Some(blocks) = region.heap.as_ref().and_then(|heap| heap.used())
    {
        heap::check(wave, op, scene, access, &blocks);
    }
}

/// Keeps up with which bytes and registers are initialised.
#[inline(always)]
fn follow_values(wave: &mut Wave, scene: &mut Scene<'_>, visit: &Visit<'_>, span: &Span<'_>) {
    let &Visit { op, transfer, region, extent: Extent { shape, ref hull, .. }, .. } = visit;
    let tainted = wave.checks.taint.is_active();
    let mut all_defined = true;
    if let Some(map) = &region.written
        && !(scene.common.tuning.takes_shortcuts && is_plainly_written(map, region, hull))
    {
        let is_written = |cell: Cell| cell.bits & !map.word(cell.index as u64 * 64) == 0;
        all_defined = matches!(transfer.action, Action::Store { .. })
            || shape.all_cells::<1, 64>(region.start, is_written);
        if !all_defined {
            let defined = |_: &Scene<'_>, address| map.bits(address - region.start);
            taint::memory::loaded(
                wave,
                op,
                scene,
                (&{ transfer }, span),
                (Space::Global, Some(region)),
                defined,
            );
        }
        if transfer.writes_memory() {
            mark_written(map, region, &{ shape }, hull.clone());
        }
    }
    if tainted && transfer.writes_memory() {
        taint::memory::to_global(wave, op, scene, (&{ transfer }, span), region);
    } else if tainted && all_defined {
        taint::memory::loaded_good(wave, &{ transfer }, span);
    }
}

/// Runs after a scalar load of `size` bytes from `address`.
#[inline(always)]
pub(crate) fn scalar_load(
    wave: &mut Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    transfer: &Transfer,
    region: &Region,
    address: u64,
    size: u64,
) {
    let constant = !region.writable || is_argument(scene, address);
    if constant && !scene.log.is_new_constant(op.pc, address) {
        return wave.checks.recent.note_load(transfer.hints.slot, None);
    }
    record_scalar(wave, op, scene, (transfer, region), address..address + size, constant);
}

#[inline(always)]
fn is_argument(scene: &Scene<'_>, address: u64) -> bool {
    let launch = &scene.common.launch;
    address.wrapping_sub(launch.kernarg_address) < launch.kernarg_size().into()
}

#[inline(never)]
fn record_scalar(
    wave: &mut Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    (transfer, region): (&Transfer, &Region),
    Range { start: address, end }: Range<u64>,
    constant: bool,
) {
    let (size, len) = (end - address, end.min(region.start + region.len) - address);
    let extent = Extent::unbroken(address, len as u16, first_lane(wave.exec()), 0);
    let visit = Visit { op, transfer: *transfer, region, extent, span: None };
    let had_read = wave.checks.recent.has_read;
    record(wave, scene, &visit, !constant);
    wave.checks.recent.has_read = had_read || !constant;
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

/// Whether another wave's access could race with this one's.
#[inline(always)]
fn can_race(wave: &Wave, scene: &Scene<'_>, region: &Region) -> bool {
    wave.checks.heap_call.is_none()
        & region.writable
        & ((scene.common.geometry.count > 1) | (scene.place.waves() > 1))
}

/// `horizons` are the wave's.
#[inline(always)]
fn new_record(
    wave: &Wave,
    horizons: &Horizons,
    (time, agent): (u32, u32),
    (pc, transfer, kind): (u64, &Transfer, Kind),
    extent: &Extent<'_>,
) -> Record {
    let (mut traits, recent) = (Traits::of(transfer), &wave.checks.recent);
    if kind == Kind::Write {
        let follows_fence = horizons.fence > 0 && horizons.fence >= recent.wrote;
        traits = traits
            .with(Traits::IN_PLACE, lanes::is_in_place(wave, transfer, extent.first))
            .with(Traits::HANDS_OVER, follows_fence || recent.has_claimed);
    }
    Record::new(time, agent, pc, kind, traits)
}

/// Says what an access knows, and what it hands over.
#[inline(always)]
fn describe<'a>(
    wave: &Wave,
    (company, horizons): (Company, &Horizons),
    shadow: &DispatchChecks,
    (record, shape): (Record, Shape<'a>),
    may_race: bool,
) -> Access<'a> {
    Access {
        record,
        shape,
        knowledge: Knowledge {
            past: 0,
            group: horizons.group,
            anyone: horizons.seen.told.min(horizons.seen.retired),
            since: horizons.group.max(horizons.seen.told).max(horizons.fence),
        },
        may_race,
        reach: match record.kind.only_reads() {
            true => None,
            false => Some(order::release(wave, (company, horizons), &shadow.published, &record)),
        },
    }
}

/// Adds an access to the footprint and, if `may_race`, compares it with earlier ones.
#[inline(always)]
fn record(wave: &mut Wave, scene: &mut Scene<'_>, visit: &Visit<'_>, may_race: bool) {
    let (shadow, pc, transfer) = (scene.common.shadow(), visit.op.pc, &visit.transfer);
    let (region, shape) = (visit.region, visit.extent.shape);
    let kind = runs::kind(wave, scene, pc, transfer, region.id, &visit.extent);
    let (company, horizons) = (scene.log.company, &wave.checks.horizons);
    let stamp = (shadow.tick(company), scene.agent(wave));
    let new = new_record(wave, horizons, stamp, (pc, transfer, kind), &visit.extent);
    let is_exposed = may_race && can_race(wave, scene, region);
    let access = describe(wave, (company, horizons), shadow, (new, shape), is_exposed);
    if !may_race && kind == Kind::Read && is_argument(scene, visit.extent.first) {
        scene.log.note_argument((region.id, visit.extent.hull.clone()));
    } else if !put_off(scene, visit, &access) {
        // Copies, so that the optimiser can keep the originals in registers.
        compare(wave, scene, &visit.clone(), &{ access });
    }
    let (place, lanes) = (scene.place, shape.lanes);
    let (seen, lane) = (&*wave, first_lane(lanes));
    let arch = scene.common.target.arch;
    let site = move || {
        let release = host_flag::release(arch, seen, transfer);
        (place.site_of(seen, pc, lane), release, host_flag::may_be_flag(arch, seen, transfer))
    };
    let (key, calls) = (
        (region.id, Class::of(transfer), pc),
        (&wave.calls[..], transfer.bytes, region.tells_groups),
    );
    let trail =
        scene.log.touch(key, visit.extent.hull.clone(), (&new, horizons.heard), calls, site);
    trail.note_round(
        (shape.starts.len(), visit.extent.hull.clone()),
        horizons.heard,
        scene.group.informed_by,
    );
    if trail.hull.is_silent {
        trail.hull.is_silent =
            visit.span.is_some_and(|it| host_flag::is_silent(seen, &{ *transfer }, it));
    }
    note_write(wave, scene.common, transfer, new.time);
}

#[inline(always)]
fn note_write(wave: &mut Wave, common: &Common, transfer: &Transfer, time: u32) {
    wave.checks.recent.has_read = !transfer.writes_memory();
    if transfer.writes_memory() {
        wave.checks.recent.wrote = time;
        if !transfer.writes_registers() {
            let queue = Issue::of_stores(common.target.arch).queue();
            wave.checks.recent.note_store(wave.checks.counters.next_ticket(queue), time);
        }
    }
}

/// Leaves the access in its region's ledger. If that cannot be, the ledger is closed.
#[inline(always)]
fn put_off(scene: &mut Scene<'_>, visit: &Visit<'_>, access: &Access<'_>) -> bool {
    let (common, new) = (scene.common, &access.record);
    let is_simple = common.tuning.takes_shortcuts
        && Class::of(&visit.transfer).journalled() == Some(new.kind)
        && !visit.transfer.polls()
        && !new.has(Traits::NARROW)
        && new.time < u32::MAX
        && (new.kind != Kind::Write || visit.span.is_some_and(runs::shows_overlaps));
    let (region, kind, Log { ledgers, company, .. }) = (visit.region, new.kind, &mut *scene.log);
    let find = move || {
        let first = if is_simple { Excuse::of(kind) } else { Excuse::None };
        common.shadow().ledger(region, common.geometry.count, first)
    };
    match ledgers.offer(*company, region, (access, is_simple), find) {
        Admission::Taken => return true,
        Admission::Refused(ledger) => common.shadow().close(&ledger, ledgers),
        Admission::Closed => {}
    }
    false
}

/// Records an access line by line, and reports what it races with.
#[inline(never)]
fn compare(wave: &Wave, scene: &mut Scene<'_>, visit: &Visit<'_>, access: &Access<'_>) {
    let (shadow, transfer, new) = (scene.common.shadow(), &visit.transfer, &access.record);
    let (since, may_race, class) = (access.knowledge.since, access.may_race, Class::of(transfer));
    let horizons = wave.checks.horizons;
    let spans_two_units = scene.common.launch.spans_two_units(scene.common.target.arch);
    let unretired = spans_two_units.then_some(scene.group.unretired);
    let view = View { horizons, published: &shadow.published, common: scene.common, unretired };
    let mut runs = std::mem::take(&mut scene.group.lds.runs);
    scene.common.tuning.outlined(
        #[inline(always)]
        || {
            access.shape.runs(&mut runs);
            if let (Kind::Write, Some(span)) = (new.kind, visit.span)
                && span.pattern() != Pattern::Dense
                && lanes::may_collide(scene, span, transfer.bytes)
            {
                let kind = FindingKind::GlobalRace;
                lanes::check(wave, visit.op, scene, transfer, (span, &runs), kind);
            }
            shadow.each_line(visit.region.id, &runs, |page, index, run| {
                page.touched[class as usize][index] |= run.bytes;
                let polled = page.touched[Class::Poll as usize][index]
                    | page.touched[Class::Atomic as usize][index];
                let (line, at) = (&mut page.lines[index], (run.line, polled & run.bytes != 0));
                if may_race && !line.visit(new, run, since, |old| order_of(&view, old, new, at)) {
                    report(wave, scene, visit, line, new, (run, at), &view);
                }
                if let Some(reach) = access.reach {
                    line.publish(Stamp { reach, agent: new.agent });
                }
            });
        },
    );
    scene.group.lds.runs = runs;
}

#[inline(always)]
fn order_of(view: &View<'_>, old: &Record, new: &Record, at: (u64, bool)) -> Order {
    let horizons = &view.horizons;
    let is_ordered = old.agent == new.agent
        || group_of(old.agent) == group_of(new.agent)
            && old.time <= horizons.group
            && view.gap_at_barrier(old, new).is_none()
        || new.time == u32::MAX
        || old.time <= horizons.seen.told
            && match new.conflicts_with(old) {
                true => view.gap(old, new, at).is_none(),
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
    (run, at): (Run, (u64, bool)),
    view: &View<'_>,
) {
    let (pc, transfer, common, place) = (visit.op.pc, &visit.transfer, scene.common, scene.place);
    let unchanged = visit.span.map_or(0, |span| runs::unchanged(wave, transfer, span, run.line));
    for (old, byte) in line.resolve(new, run, unchanged, &|old| order_of(view, old, new, at)) {
        let same_group = group_of(old.agent) == group_of(new.agent);
        let scope = if same_group { Scope::Group } else { Scope::Agent };
        let conflict = Conflict {
            new,
            old: &old,
            gap: view.gap(&old, new, at).unwrap_or(Gap::Unordered),
            in_lds: false,
            same_group,
            marks_stores: common.target.arch.caches.marks_atomic_stores,
            is_array: visit.extent.spread == Spread::OneEach,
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
