//! Checks accesses to LDS.

use super::log::Details;
use super::shadow::{self, Kind, LINE, Line, Order, Record, Run, Stamp};
use super::taint::{self, Space};
use super::{barrier, unused, waitcnt};
use crate::FindingKind;
use crate::context::Scene;
use crate::exec::access::{Action, FLAT, Transfer};
use crate::exec::span::Span;
use crate::op::Op;
use crate::vector::{Lanes, first_lane};
use crate::wave::Wave;
use crate::written::low_bits;

/// Hand-written kernels switch lanes off, or fetch zeros, by giving them all one address at least
/// this far from any LDS. An index that has run off an array lands nearer, or differs by lane.
const FAR_OUTSIDE: u32 = 1 << 20;

/// The state of one line's bytes.
#[derive(Clone, Copy, Default)]
struct Contents {
    defined: u64,
    /// Of the others, those computed from uninitialised values.
    computed: u64,
}

#[derive(Default)]
pub(super) struct Shadow {
    lines: Vec<Line>,
    /// Has a spare entry at the end, so that any address can look at the next line too.
    contents: Vec<Contents>,
    /// Counts memory instructions. It runs on from group to group, so old records need no clearing.
    pub(super) clock: u32,
    /// Every access up to this time is ordered before everything to come.
    past: u32,
    /// The time of the last barrier.
    barrier: u32,
    /// For each wave, the time of its first access that the last barrier overtook.
    overtaken: [Option<u32>; 16],
    /// The runs of the current access, to LDS or to global memory.
    pub(super) runs: Vec<Run>,
}

impl Shadow {
    pub(super) fn reset(&mut self, bytes: usize) {
        let lines = bytes.div_ceil(LINE as usize);
        if self.clock > u32::MAX / 2 {
            self.lines.clear();
            self.clock = 0;
        }
        if self.lines.len() < lines {
            self.lines.resize_with(lines, Line::default);
        }
        self.contents.clear();
        self.contents.resize(lines + 1, Contents::default());
        // A dispatch that faulted may have left records one tick ahead of the clock.
        self.clock += 1;
        (self.past, self.barrier, self.overtaken) = (self.clock, self.clock, [None; 16]);
    }

    /// A barrier orders only the accesses that a wait has retired.
    pub(super) fn pass_barrier(&mut self, waves: &[Wave]) {
        let mut any = false;
        for (slot, wave) in self.overtaken.iter_mut().zip(waves) {
            *slot = wave
                .checks
                .counters
                .oldest_lds_time()
                .filter(|_| wave.state == crate::wave::State::AtBarrier);
            any |= slot.is_some();
        }
        self.past = if any { self.barrier } else { self.clock };
        self.barrier = self.clock;
    }

    /// The defined and the computed bytes among the 64 from `address`.
    fn state(&self, address: u64) -> (u64, u64) {
        let (index, shift) = ((address / LINE) as usize, address % LINE);
        let (low, high) = (self.contents[index], self.contents[index + 1]);
        let join =
            |low: u64, high: u64| ((u128::from(high) << 64 | u128::from(low)) >> shift) as u64;
        (join(low.defined, high.defined), join(low.computed, high.computed))
    }
}

/// Runs just before an access.
#[inline(never)]
pub(crate) fn access(
    wave: &mut Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    transfer: &Transfer,
    span: &Span<'_>,
) {
    let mut runs = std::mem::take(&mut scene.group.lds.runs);
    shadow::runs(span, transfer.bytes, &mut runs);
    if scene.place.waves() > 1 {
        if is_flat(op) && Kind::of(transfer) == Kind::Read && scene.common.launch.private_size() > 0
        {
            unused::watch(wave, scene, op.pc, transfer, span.lanes());
        }
        find_races(wave, op, scene, transfer, span, &runs);
    }
    if !scene.group.incoming.is_empty() && !transfer.writes_memory() {
        waitcnt::check_arrived(wave, op, scene, transfer, span);
    }

    let contents = &scene.group.lds.contents;
    let tainted = wave.checks.taint.is_active();
    let is_store = matches!(transfer.action, Action::Store { .. });
    if !is_store
        && (tainted
            || runs
                .iter()
                .any(|run| run.bytes & !contents[(run.line / LINE) as usize].defined != 0))
    {
        taint::loaded(wave, op, scene, transfer, span, Space::Lds, |scene, address| {
            scene.group.lds.state(address)
        });
    }
    if transfer.writes_memory() {
        let contents = &mut scene.group.lds.contents;
        runs.iter().for_each(|run| contents[(run.line / LINE) as usize].defined |= run.bytes);
        if is_store && tainted {
            store_junk(wave, contents, transfer, span);
        }
    }
    scene.group.lds.runs = runs;
}

/// Only a flat instruction's op has this flag, and only a flat or DS one comes here.
fn is_flat(op: &Op) -> bool {
    op.scalar[1].constant & FLAT != 0
}

/// A value that is stored to LDS stays uninitialised there.
fn store_junk(wave: &Wave, contents: &mut [Contents], transfer: &Transfer, span: &Span<'_>) {
    for word in 0..transfer.words() {
        let mark = wave.checks.taint.vector(transfer.data + word);
        for lane in Lanes(mark.junk & span.lanes()) {
            let address = span.address(lane) + 4 * u64::from(word);
            shadow::each_run_of_range(address, transfer.bytes.min(4).into(), lane, 0, |run| {
                let line = &mut contents[(run.line / LINE) as usize];
                line.defined &= !run.bytes;
                line.computed = line.computed & !run.bytes
                    | run.bytes & low_bits(64 * (mark.computed >> lane & 1));
            });
        }
    }
}

#[inline(always)]
fn find_races(
    wave: &mut Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    transfer: &Transfer,
    span: &Span<'_>,
    runs: &[Run],
) {
    let lds = &mut scene.group.lds;
    let new = Record::new(lds.clock.saturating_add(1), wave.index, op.pc, Kind::of(transfer));
    let (past, barrier, horizon) = (lds.past, lds.barrier, wave.checks.horizons.lds);
    let overtaken = &lds.overtaken;
    let late = |old: &Record| {
        old.time <= barrier
            && overtaken[old.agent as usize % 16].is_some_and(|from| old.time >= from)
    };
    let order = |old: &Record| match old.time {
        time if time <= past || new.time == u32::MAX => Order::Past,
        _ if old.agent == new.agent => Order::Before,
        time if time <= horizon || time <= barrier && !late(old) => Order::Before,
        _ => Order::Concurrent,
    };
    let (mut conflicts, mut handed) = (Vec::new(), 0);
    for &run in runs {
        let line = &mut lds.lines[(run.line / LINE) as usize];
        if !line.visit(&new, run, barrier.max(horizon), order) {
            let found =
                line.resolve(&new, run, shadow::unchanged(wave, transfer, span, run.line), &order);
            conflicts
                .extend(found.into_iter().map(|(old, byte)| (old, run.line, byte, late(&old))));
        }
        if transfer.polls() {
            handed = line.stamp_for(new.agent).time.max(handed);
        }
        if transfer.writes_memory() {
            line.publish(Stamp { time: new.time, released: 0, agent: new.agent });
        }
    }
    if handed > horizon.max(barrier) {
        wave.checks.horizons.lds = handed;
        wave.checks.horizons.join_group(scene.group.furthest, scene.global_time());
    }
    for (old, line, byte, late) in conflicts {
        let (place, address) = (scene.place, line + u64::from(byte));
        let describe = || {
            let why = if late {
                "which no s_waitcnt retired before the barrier"
            } else {
                "with no barrier between them"
            };
            Details {
                message: format!(
                    "this {} of LDS meets an earlier {} by another wave, {why}",
                    new.kind.noun(),
                    old.kind.noun()
                ),
                site: place.site_of(wave, op.pc, shadow::lane_at(span, transfer.bytes, address)),
                other: Some(place.site(old.pc(op.pc), old.agent, old.lane(byte))),
                address: Some(address),
            }
        };
        let pcs = [op.pc, old.pc(op.pc)];
        let reader = if new.kind == Kind::Read { (pcs[0], new.agent) } else { (pcs[1], old.agent) };
        if !scene.group.loads.hold(reader, pcs, describe) {
            scene.log.report(FindingKind::LdsRace, true, pcs, describe);
            barrier::blame(scene, barrier::Harm::Race);
        }
    }
}

/// Some lanes pass the end of the group segment. `offset` adds to the addresses in `src[0]`.
#[cold]
pub(crate) fn overrun(
    wave: &Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    transfer: &Transfer,
    lanes: u64,
    offset: u32,
    size: usize,
) {
    let addresses = wave.vector(op.src[0]);
    let first = addresses[first_lane(lanes)];
    let address = first.wrapping_add(offset);
    let far = (address as i32).unsigned_abs() >= FAR_OUTSIDE;
    if far && !is_flat(op) && Lanes(lanes).all(|lane| addresses[lane] == first) {
        return;
    }
    let place = scene.place;
    scene.log.report(FindingKind::GroupSegmentTooSmall, true, [op.pc; 2], || {
        let effect = if transfer.writes_memory() { "hardware drops it" } else { "hardware gives 0" };
        let (access, bytes) = (transfer.access(), transfer.bytes);
        Details {
            message: format!("this {access} of {bytes} bytes at LDS offset {address} passes the group segment of {size} bytes; {effect}"),
            site: place.site_of(wave, op.pc, first_lane(lanes)),
            other: None,
            address: Some(address.into()),
        }
    });
}
