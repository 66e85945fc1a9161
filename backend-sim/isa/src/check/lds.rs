//! Checks accesses to LDS.

use super::conflict::Conflict;
use super::order::Gap;
use super::runs::Extent;
use super::{barrier, lanes, runs, taint, unused, waitcnt};
use crate::base::report::{FindingKind, Level, Touched};
use crate::base::simd::Simd;
use crate::base::vector::{Lanes, first_lane};
use crate::instruction::transfer::{Action, FLAT, Transfer};
use crate::records::access::{Kind, MAX_WAVES, Traits};
use crate::records::horizons::Reach;
use crate::records::journal::{Access, Knowledge};
use crate::records::log::Details;
use crate::records::marks::{Mark, Origin, Space};
use crate::records::shadow::{LINE, Order, Record, Stamp};
use crate::records::shape::Shape;
use crate::state::context::Scene;
use crate::state::layout::Arrangement;
use crate::state::op::{Op, detail};
use crate::state::span::Span;
use crate::state::wave::Wave;

/// Hand-written kernels switch lanes off, or fetch zeros, by giving them all one address at least
/// this far from any LDS. An index that has run off an array lands nearer, or differs by lane.
const FAR_OUTSIDE: u32 = 1 << 20;

/// Runs just before an access.
#[inline(always)]
pub(crate) fn access(
    wave: &mut Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    transfer: &Transfer,
    span: Span<'_>,
) {
    runs::specialised!(scene.common.tuning, |wave: &mut Wave, op: &Op, scene: &mut Scene<'_>; transfer, span, extent| {
        check(wave, op, scene, (transfer, span), extent)
    })
}

/// A quicker [`access`], for a plain one that `STORES` or loads. If it returns false, that must follow.
/// A `WHOLE` wave's dense access is checked with no call, since its shape is then a constant.
#[inline(always)]
pub(crate) fn access_plain<V: Simd, const STORES: bool, const WHOLE: bool>(
    wave: &mut Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    span: Span<'_>,
    lanes: Arrangement<'_>,
) -> bool {
    if WHOLE {
        return put_off_usual::<STORES>(wave, op, scene, &Extent::whole(&span, lanes));
    }
    runs::quickly!(V, put_off_usual::<STORES>(wave: &mut Wave, op: &Op, scene: &mut Scene<'_>; span, lanes))
}

/// Does the work of [`check`] where the journal takes the access, and no value is uninitialised.
#[inline(always)]
fn put_off_usual<const STORES: bool>(
    wave: &mut Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    extent: &Extent<'_>,
) -> bool {
    let (transfer, Extent { shape, hull, .. }) = (&detail!(op, Transfer).plain::<STORES>(), extent);
    let is_usual = !wave.checks.taint.is_active()
        && scene.log.guesses.is_empty()
        && scene.group.incoming.is_empty()
        && if STORES { shape.is_ascending() } else { scene.group.lds.is_defined(shape, hull.end) };
    let new = new_record(wave, scene, (op, transfer), Kind::of(transfer), extent.first);
    if !is_usual || scene.place.waves() > 1 && !admit(wave, scene, transfer, new, *shape) {
        return false;
    }
    runs::note_plain::<STORES>(wave, op.pc, transfer, Touched::LDS, extent);
    if transfer.hints.traced_width != 0 {
        let touched = (Touched::LDS, hull.clone());
        runs::trace(wave, scene, (op.pc, detail!(op, Transfer)), touched, first_lane(shape.lanes));
    }
    if STORES {
        scene.group.lds.define(shape, hull.end);
    }
    true
}

#[inline(always)]
fn new_record(
    wave: &Wave,
    scene: &Scene<'_>,
    (op, transfer): (&Op, &Transfer),
    kind: Kind,
    first: u64,
) -> Record {
    // Whatever its cache bits say, an access to LDS is coherent and needs no fence.
    let traits = Traits::default()
        .with(Traits::SMALL, transfer.bytes <= 8)
        .with(Traits::IN_PLACE, lanes::is_in_place(wave, transfer, first));
    let time = scene.group.lds.clock.saturating_add(u32::from(op.lag) + 1);
    Record::new(time, wave.index, op.pc, kind, traits)
}

/// Code that is not inlined gets copies, so that the optimiser goes on knowing the originals.
#[inline(always)]
fn check(
    wave: &mut Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    (transfer, span): (Transfer, &Span<'_>),
    extent: Extent<'_>,
) {
    let kind = runs::kind(wave, scene, op.pc, &transfer, Touched::LDS, &extent);
    let Extent { shape, hull, first, .. } = extent;
    if transfer.hints.traced_width != 0 {
        let touched = (Touched::LDS, hull.clone());
        runs::trace(wave, scene, (op.pc, &{ transfer }), touched, first_lane(span.lanes()));
    }
    if kind == Kind::Write
        && !(runs::shows_overlaps(span) && shape.is_ascending())
        && lanes::may_collide(scene, span, transfer.bytes)
    {
        let mut runs = std::mem::take(&mut scene.group.lds.runs);
        shape.runs(&mut runs);
        lanes::check(wave, op, scene, &{ transfer }, (span, &runs), FindingKind::LdsRace);
        scene.group.lds.runs = runs;
    }
    if scene.place.waves() > 1 {
        if is_flat(op) && kind == Kind::Read && scene.common.launch.private_size() > 0 {
            unused::watch(wave, scene, op.pc, &{ transfer }, span.lanes());
        }
        let new = new_record(wave, scene, (op, &transfer), kind, first);
        if !admit(wave, scene, &transfer, new, shape) {
            if scene.group.lds.has_journal() {
                scene.group.lds.close_journal();
            }
            find_races(wave, op, scene, (&{ transfer }, new), span, &{ shape });
        }
    }
    if !scene.group.incoming.is_empty() && !transfer.writes_memory() {
        waitcnt::check_arrived(wave, op, scene, &{ transfer }, span);
    }

    let tainted = wave.checks.taint.is_active();
    let is_store = matches!(transfer.action, Action::Store { .. });
    if !is_store {
        if !scene.group.lds.is_defined(&shape, hull.end) {
            let defined = |scene: &Scene<'_>, address| scene.group.lds.defined(address);
            taint::memory::loaded(
                wave,
                op,
                scene,
                (&{ transfer }, span),
                (Space::Lds, None),
                defined,
            );
        } else if tainted && !transfer.writes_memory() {
            taint::memory::loaded_good(wave, &{ transfer }, span);
        }
    }
    if transfer.writes_memory() {
        scene.group.lds.define(&shape, hull.end);
        if is_store && tainted {
            taint::memory::to_lds(wave, scene, &{ transfer }, span);
        }
    }
}

/// Leaves the access in the group's journal. If that cannot be, the journal must be closed.
#[inline(always)]
fn admit(
    wave: &Wave,
    scene: &mut Scene<'_>,
    transfer: &Transfer,
    record: Record,
    shape: Shape<'_>,
) -> bool {
    let lds = &mut scene.group.lds;
    if !lds.has_journal() {
        return false;
    }
    let since = lds.barrier.max(wave.checks.horizons.lds);
    let knowledge = Knowledge { past: lds.past, group: since, anyone: 0, since };
    let reach = transfer.writes_memory().then(|| Reach::all(record.time));
    scene.common.tuning.takes_shortcuts
        && !transfer.polls()
        && record.time < u32::MAX
        && lds.admit(&Access { record, shape, knowledge, may_race: true, reach })
}

/// Only a flat instruction's op has this flag, and only a flat or DS one comes here.
fn is_flat(op: &Op) -> bool {
    op.scalar[1].constant & FLAT != 0
}

#[inline(never)]
fn find_races(
    wave: &mut Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    (transfer, new): (&Transfer, Record),
    span: &Span<'_>,
    shape: &Shape<'_>,
) {
    let lds = &mut scene.group.lds;
    shape.runs(&mut lds.runs);
    let (past, barrier, horizon) = (lds.past, lds.barrier, wave.checks.horizons.lds);
    let (overtaken, from) = (lds.overtaken_waves, &lds.overtaken);
    let late = |old: &Record| {
        let wave = old.agent as usize % MAX_WAVES;
        old.time <= barrier && overtaken >> wave & 1 != 0 && old.time >= from[wave]
    };
    let order = |old: &Record| match old.time {
        time if time <= past || new.time == u32::MAX => Order::Past,
        _ if old.agent == new.agent => Order::Before,
        time if time <= horizon || time <= barrier && !late(old) => Order::Before,
        _ => Order::Concurrent,
    };
    let (mut conflicts, mut handed) = (Vec::new(), 0);
    for &run in &lds.runs {
        let line = &mut lds.lines[(run.line / LINE) as usize];
        if !line.visit(&new, run, barrier.max(horizon), order) {
            let found =
                line.resolve(&new, run, runs::unchanged(wave, transfer, span, run.line), &order);
            conflicts
                .extend(found.into_iter().map(|(old, byte)| (old, run.line, byte, late(&old))));
        }
        if transfer.polls() {
            handed = line.stamp_for(new.agent, run.bytes).reach.told.max(handed);
        }
        if transfer.writes_memory() {
            line.publish(Stamp { reach: Reach::all(new.time), agent: new.agent });
        }
    }
    if handed > horizon.max(barrier) {
        wave.checks.horizons.lds = handed;
        wave.checks.horizons.join_group(&scene.group.furthest, scene.global_time());
    }
    for (old, line, byte, late) in conflicts {
        let conflict = Conflict {
            new: &new,
            old: &old,
            gap: Gap::Unordered,
            in_lds: true,
            same_group: true,
            marks_stores: false,
            is_array: false,
            was_invalidated: false,
        };
        let Some(verdict) = conflict.judge() else { continue };
        let (place, address, pcs) = (scene.place, line + u64::from(byte), [op.pc, old.pc(op.pc)]);
        let why = match late {
            true => "which no s_waitcnt retired before the barrier",
            false => "with no barrier between them",
        };
        let describe = || Details {
            site: place.site_of(wave, op.pc, runs::lane_at(span, transfer.bytes, address)),
            other: Some(place.site(pcs[1], old.agent, old.lane(byte))),
            address: Some(address),
            ..conflict.describe(&verdict, pcs, why)
        };
        let reader = if new.kind == Kind::Read { (pcs[0], new.agent) } else { (pcs[1], old.agent) };
        if !scene.group.loads.hold(reader, pcs, verdict.level, describe) {
            scene.log.report(FindingKind::LdsRace, verdict.level, pcs, describe);
            if verdict.level == Level::Error {
                barrier::blame(scene, barrier::Harm::Race);
            }
        }
    }
}

/// Some lanes pass the end of the group segment. `offset` adds to the addresses in `src[0]`.
/// Returns whether it is a mistake.
#[cold]
pub(crate) fn overrun(
    wave: &Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    transfer: &Transfer,
    lanes: u64,
    offset: u32,
    size: usize,
) -> bool {
    let addresses = wave.vector(op.src[0]);
    let first = addresses[first_lane(lanes)];
    let address = first.wrapping_add(offset);
    let far = (address as i32).unsigned_abs() >= FAR_OUTSIDE;
    if far && !is_flat(op) && Lanes(lanes).all(|lane| addresses[lane] == first) {
        return false;
    }
    // Spare work-items often read on and drop what they get, as rocFFT's do. A use makes it an error.
    let (place, lane) = (scene.place, first_lane(lanes));
    let level = if transfer.writes_memory() { Level::Error } else { Level::Warning };
    scene.log.report(FindingKind::GroupSegmentTooSmall, level, [op.pc; 2], || {
        let effect = if transfer.writes_memory() { "hardware drops it" } else { "hardware gives 0" };
        let (access, bytes) = (transfer.access(), transfer.bytes);
        Details {
            message: format!("this {access} of {bytes} bytes at LDS offset {address} passes the group segment of {size} bytes; {effect}"),
            site: place.site_of(wave, op.pc, lane),
            address: Some(address.into()),
            ..Details::default()
        }
    });
    true
}

/// Marks the zeros that an [`overrun`] has read, so that a use of them is seen.
#[cold]
pub(crate) fn follow_overrun(wave: &mut Wave, op: &Op, transfer: &Transfer, lanes: u64) {
    let origin = Origin { pc: op.pc, space: Space::PastLds, ..Origin::default() };
    for word in (0..transfer.words()).filter(|_| !transfer.writes_memory()) {
        wave.checks.taint.deliver(transfer, word, lanes, Mark::new(lanes, origin));
    }
}
