//! One work-group: its waves, its LDS and its barrier.

use std::ops::Range;

use super::program::{BlockCache, Reachable};
use crate::base::memory::{Memory, RegionCache};
use crate::base::report::{Fault, FaultKind, Site};
use crate::base::vector::{Vector, first_lane};
use crate::base::written::low_bits;
use crate::check::{self, waitcnt};
use crate::exec::deferred;
use crate::instruction::registers::{EXEC, V0};
use crate::lower::block::Block;
use crate::lower::builder::Variant;
use crate::records::log::Log;
use crate::records::owners::GroupChecks;
use crate::records::tally::Tally;
use crate::state::context::{Common, Context, Flow, Scene};
use crate::state::launch::{GroupPlace, Start};
use crate::state::layout::Layouts;
use crate::state::op::Op;
use crate::state::spin::mix;
use crate::state::tuning::outlined;
use crate::state::wave::{Arrival, State, Wave};

/// Instructions that a wave runs before the next in its group gets a turn.
const WAVE_SLICE: i64 = 1 << 13;
/// Instructions that a group runs before others get a turn, in case it waits on them unnoticed.
const GROUP_SLICE: i64 = 1 << 18;

/// How a group's turn ended.
pub(crate) enum Turn {
    Ended,
    Faulted(Box<Fault>),
    /// The budget ran out, and the group should be the next to run.
    Interrupted,
    /// It may be waiting for another group, or it has had its share.
    Yielded,
    /// It did nothing but wait.
    Idle,
}

/// What a thread brings to the groups that it runs.
#[derive(Default)]
pub(crate) struct Tools {
    pub(crate) blocks: BlockCache,
    pub(crate) regions: RegionCache,
    pub(crate) log: Log,
    offsets: Box<Vector>,
    layouts: Layouts,
}

/// Reused from one work-group to the next, so that starting one allocates and clears nothing.
#[derive(Default)]
pub(crate) struct Group {
    pub(crate) place: GroupPlace,
    /// May be longer than `count`.
    waves: Vec<Wave>,
    count: usize,
    /// May be longer than the launch's group segment.
    lds: Vec<u8>,
    /// Each wave's first `id_registers` vectors and its `EXEC`, for the size, lanes, id mask and
    /// packing in `ids_for`.
    ids: Vec<([Vector; 3], u64)>,
    id_registers: usize,
    ids_for: ([u32; 3], u32, u32, bool),
    /// The wave that goes first in each pass.
    first: usize,
    /// How many waves have had their turn in this pass.
    served: usize,
    slice: i64,
    signalled: bool,
    checks: GroupChecks,
}

impl Group {
    pub(crate) fn start(&mut self, common: &Common, index: u64, start: &Start) {
        let group = self;
        outlined!(common.tuning, |group: &mut Group, common: &Common, index: u64, start: &Start| {
            group.begin(common, index, start)
        })
    }

    #[inline(always)]
    fn begin(&mut self, common: &Common, index: u64, start: &Start) {
        let launch = &common.launch;
        self.place = common.geometry.place(index);
        self.count = self.place.waves() as usize;
        while self.waves.len() < self.count {
            self.waves.push(Wave::new(self.waves.len() as u32));
        }
        let lds = launch.group_segment_size as usize;
        if self.lds.len() < lds {
            self.lds.resize(lds, 0);
        }
        let (mask, is_packed) = (launch.item_id_mask(), common.target.arch.packs_item_ids);
        if self.ids_for != (self.place.size, self.place.lanes, mask, is_packed) {
            self.number_items(mask, is_packed);
        }
        let (arch, all_lanes) = (common.target.arch, low_bits(self.place.lanes.into()));
        for (wave, (ids, launched)) in self.waves[..self.count].iter_mut().zip(&self.ids) {
            start.apply(arch, &self.place, wave);
            (wave.all_lanes, wave.launched) = (all_lanes, *launched);
            wave.set_pair(EXEC, wave.launched);
            *wave.vector_mut(V0) = ids[0];
            if self.id_registers > 1 {
                wave.v[V0.into()..][1..self.id_registers]
                    .copy_from_slice(&ids[1..self.id_registers]);
            }
            (wave.state, wave.arrival, wave.gws_round) = (State::Ready, Arrival::Absent, None);
            wave.calls.clear();
            wave.spin.reset();
            wave.checks.reset(launch.checks);
        }
        let choice = mix(mix(launch.seed) ^ index.wrapping_mul(launch.seed)) as u32;
        self.first = ((u64::from(choice) * self.count as u64) >> 32) as usize;
        (self.served, self.slice, self.signalled) = (0, GROUP_SLICE, false);
        if launch.checks {
            self.checks.reset(lds);
        }
    }

    #[cold]
    fn number_items(&mut self, mask: u32, is_packed: bool) {
        self.ids_for = (self.place.size, self.place.lanes, mask, is_packed);
        self.id_registers = if is_packed { 1 } else { mask.count_ones() as usize / 10 };
        self.ids.clear();
        self.ids.extend((0..self.count as u32).map(|wave| {
            let packed = Vector::from_fn(|lane| {
                let [x, y, z] = self.place.item(wave, lane as u32);
                (x | y << 10 | z << 20) & mask
            });
            let apart = |shift: u32| Vector::from_fn(|lane| packed[lane] >> shift & 1023);
            let items = (self.place.items() - self.place.lanes * wave).min(self.place.lanes);
            (if is_packed { [packed; 3] } else { [0, 10, 20].map(apart) }, low_bits(items.into()))
        }));
    }

    pub(crate) fn waves(&self) -> &[Wave] {
        &self.waves[..self.count]
    }

    /// Whether no wave was doing anything but waiting when it last ran.
    pub(crate) fn is_waiting(&self) -> bool {
        let busy = |wave: &Wave| {
            matches!(wave.state, State::Ready | State::Yielded) && wave.spin.stuck.is_none()
        };
        !self.waves().iter().any(busy)
    }

    /// Where each unfinished wave stands.
    pub(crate) fn sites(&self) -> impl Iterator<Item = Site> + '_ {
        self.waves().iter().filter(|wave| wave.state != State::Ended).map(|wave| {
            let pc = match wave.spin.stuck {
                _ if wave.state == State::AtBarrier => wave.pc.wrapping_sub(4),
                Some(poll) => poll.pc,
                None => wave.pc,
            };
            self.place.site_of(wave, pc, first_lane(wave.exec()))
        })
    }

    /// Runs the waves in turn, and takes what they execute from `budget`.
    pub(crate) fn run(
        &mut self,
        code: Reachable<'_>,
        common: &Common,
        memory: &dyn Memory,
        tools: &mut Tools,
        budget: &mut i64,
    ) -> Turn {
        match common.launch.checks {
            true => self.run_with::<true>(code, common, memory, tools, budget),
            false => self.run_with::<false>(code, common, memory, tools, budget),
        }
    }

    fn run_with<const CHECKS: bool>(
        &mut self,
        code: Reachable<'_>,
        common: &Common,
        memory: &dyn Memory,
        tools: &mut Tools,
        budget: &mut i64,
    ) -> Turn {
        let waves = &mut self.waves[..self.count];
        let lds = &mut self.lds[..common.launch.group_segment_size as usize];
        let mut context = Context {
            memory,
            regions: &mut tools.regions,
            lds,
            offsets: &mut tools.offsets,
            layouts: &mut tools.layouts,
            signalled: &mut self.signalled,
            scene: Scene {
                common,
                place: &self.place,
                group: &mut self.checks,
                log: &mut tools.log,
                checks: CHECKS,
                progressed: false,
                fault: None,
            },
        };
        loop {
            let (first, mut left) = (self.first, *budget);
            let mut interrupted = None;
            for served in self.served..waves.len() {
                let position = first + served;
                let position = position.checked_sub(waves.len()).unwrap_or(position);
                let wave = &mut waves[position];
                if !matches!(wave.state, State::Ended | State::AtBarrier) {
                    if left <= 0 {
                        interrupted = Some((served, Turn::Interrupted));
                        break;
                    }
                    wave.state = State::Ready;
                    let (blocks, limit) = (&mut tools.blocks, WAVE_SLICE.min(left));
                    left -= run_wave::<CHECKS>(wave, &code, blocks, &mut context, limit);
                    if context.scene.fault.is_some() {
                        interrupted =
                            context.scene.fault.take().map(|it| (served, Turn::Faulted(it)));
                        break;
                    }
                }
            }
            self.slice -= std::mem::replace(budget, left) - left;
            self.served = interrupted.as_ref().map_or(0, |it| it.0);
            if let Some((_, turn)) = interrupted {
                return turn;
            }

            let states = waves.iter().fold(0, |states, wave| states | 1 << wave.state as u32);
            let any = |state: State| states & 1 << state as u32 != 0;
            let is_any_on_its_way = any(State::Ready) || any(State::Yielded) || any(State::Idle);
            if any(State::AtBarrier) && (!is_any_on_its_way || waves.iter().all(Wave::has_arrived))
            {
                open_barrier(waves, &mut context);
            } else if !any(State::Ready) {
                self.slice = GROUP_SLICE;
                return if !any(State::Yielded) && !any(State::Idle) {
                    Turn::Ended
                } else if any(State::Yielded) || context.scene.progressed {
                    Turn::Yielded
                } else {
                    Turn::Idle
                };
            }
            if self.slice <= 0 {
                self.slice = GROUP_SLICE;
                return Turn::Yielded;
            }
        }
    }
}

#[inline(never)]
fn open_barrier(waves: &mut [Wave], context: &mut Context<'_>) {
    if context.scene.checks {
        check::barrier::passed(waves, &mut context.scene);
    }
    for wave in waves {
        if wave.state == State::AtBarrier {
            (wave.state, wave.arrival) = (State::Ready, Arrival::Absent);
        } else if wave.arrival == Arrival::Signalled {
            wave.arrival = Arrival::Released;
        }
    }
    (*context.signalled, context.scene.progressed) = (false, true);
}

/// Runs blocks until the wave stops or passes `limit`. Returns the instructions executed.
#[inline(always)]
fn run_wave<const CHECKS: bool>(
    wave: &mut Wave,
    code: &Reachable<'_>,
    blocks: &mut BlockCache,
    context: &mut Context<'_>,
    limit: i64,
) -> i64 {
    let mut executed = 0;
    loop {
        let variant = Variant::of(wave, CHECKS);
        let mut block = blocks.get(code, wave.pc, variant);
        if CHECKS && block.is_some_and(|it| is_exposed(wave, &context.scene, it)) {
            block = blocks.get(code, wave.pc, variant.with(Variant::EXPOSED));
        }
        let Some(block) = block else {
            let lane = first_lane(wave.exec());
            let _ = context.scene.raise(wave, wave.pc, lane, FaultKind::BadProgramCounter);
            return executed;
        };
        wave.reserve(block.registers);
        wave.pc = block.end;
        executed += block.addresses.len() as i64;
        // A wave that gets its first uninitialised value goes on in the variant that follows them.
        let early = match CHECKS && !variant.has(Variant::TAINTED) {
            true => run_ops(wave, block, context, |wave| wave.checks.taint.is_active()),
            false => run_ops(wave, block, context, |_| false),
        };
        if let Some(early) = early {
            executed -= leave(wave, block, context, early);
        } else {
            if CHECKS && let Some(tally) = &block.tally {
                waitcnt::count(wave, &mut context.scene, tally);
            }
            if let Some(state) = block.stop {
                wave.state = state;
                return executed;
            }
        }
        if wave.state != State::Ready || executed >= limit {
            return executed;
        }
    }
}

/// Whether a block may meet a mistake that only its [`Variant::EXPOSED`] checks for.
#[inline(always)]
fn is_exposed(wave: &Wave, scene: &Scene<'_>, block: &Block) -> bool {
    let bypass = scene.group.barriers.bypass;
    bypass != 0 && (wave.pc..block.end).contains(&bypass)
        || wave.checks.counters.endangers(&block.exposures)
}

/// Returns the op at which the wave must leave the block, if there is one, and what that op said.
#[inline(always)]
fn run_ops<'a>(
    wave: &mut Wave,
    block: &'a Block,
    context: &mut Context<'_>,
    must_leave: impl Fn(&Wave) -> bool,
) -> Option<(&'a Op, Flow)> {
    for op in &block.ops {
        if op.run(wave, context) == Flow::Leave {
            return Some((op, Flow::Leave));
        } else if must_leave(wave) {
            return Some((op, Flow::Next));
        }
    }
    None
}

/// The wave leaves its block at `op`, or else after that op's instruction. Returns how many
/// instructions it has thereby skipped.
#[cold]
#[inline(never)]
fn leave(
    wave: &mut Wave,
    block: &Block,
    context: &mut Context<'_>,
    (op, flow): (&Op, Flow),
) -> i64 {
    let done = block.addresses.partition_point(|&pc| pc <= op.pc).max(1);
    let later = block.ops.iter().skip_while(|it| !std::ptr::eq(*it, op)).skip(1);
    let mut rest = later.take_while(|it| it.pc == op.pc);
    let is_whole = flow == Flow::Next && rest.all(|it| it.run(wave, context) == Flow::Next);
    if is_whole {
        wave.pc = block.addresses.get(done).copied().unwrap_or(block.end);
    }
    if let Some((_, values)) = block.exits.iter().find(|exit| exit.0 == op.pc) {
        deferred::recover(wave, values);
    }
    let is_due = |at: &Range<u64>| at.contains(&op.pc) && (is_whole || at.start != op.pc);
    let due = block.changes.iter().filter(|it| is_due(&it.0)).map(|it| &it.1);
    if context.scene.checks {
        waitcnt::count(wave, &mut context.scene, &Tally::of(due, !0));
    }
    block.addresses.len() as i64 - done as i64
}
