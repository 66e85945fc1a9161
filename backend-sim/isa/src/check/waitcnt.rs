//! Finds uses of a load's result that no `s_waitcnt` has guaranteed.
//!
//! The emulator completes each load at once, but gives it a ticket. A wait retires tickets as
//! hardware would, and a register is in flight until the ticket of its last load is retired.

use std::ops::Range;

use super::log::Details;
use super::{barrier, shadow};
use crate::FindingKind;
use crate::context::Scene;
use crate::exec::access::Transfer;
use crate::exec::span::Span;
use crate::lower::{Effects, Place};
use crate::op::{Flow, Handlers, Op, detail};
use crate::vector::{Lanes, first_lane};
use crate::wave::{A0, SCALAR_COUNT, V0, VECTOR_COUNT, Wave};

/// Scalar registers, then vector ones.
const SLOTS: usize = SCALAR_COUNT + VECTOR_COUNT;

/// A kind of memory instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Issue {
    Scalar,
    Lds,
    Vector,
    /// A vector load whose result goes to LDS.
    IntoLds,
}

// The queues. Scalar loads return in any order; the other two are each in order.
const SCALAR: usize = 0;
const LDS: usize = 1;
const VECTOR: usize = 2;
/// Hardware stalls a wave rather than let a counter pass these.
const CAPACITY: [u64; 3] = [u64::MAX, 15, 63];

impl Issue {
    fn queue(self) -> usize {
        match self {
            Self::Scalar => SCALAR,
            Self::Lds => LDS,
            Self::Vector | Self::IntoLds => VECTOR,
        }
    }

    /// Fills in an [`ISSUE`] op. `next` is the following instruction's address.
    pub(crate) fn fill(self, op: &mut Op, effects: &Effects, next: u64, tainted: bool) {
        let written = || effects.results.iter().flat_map(|&place| slots(place));
        op.dst = written().next().unwrap_or(0);
        op.src = [written().count() as u16, self.queue() as u16, tainted.into()];
        op.immediate = next;
    }
}

fn slots(place: Place) -> Range<u16> {
    match place {
        Place::Scalar(first, words) if usize::from(first) < SCALAR_COUNT => {
            first.into()..u16::from(first) + words
        }
        Place::Vector(first, words) => {
            SCALAR_COUNT as u16 + first..SCALAR_COUNT as u16 + first + words
        }
        _ => 0..0,
    }
}

fn register_name(slot: u16) -> String {
    match slot.checked_sub(SCALAR_COUNT as u16) {
        None => format!("s{slot}"),
        Some(register @ A0..) => format!("a{}", register - A0),
        Some(register) => format!("v{}", register.saturating_sub(V0)),
    }
}

/// The last load into a register.
#[derive(Clone, Copy, Default)]
struct Load {
    /// Its ticket, above two bits for its queue.
    tag: u64,
    pc: u64,
}

#[derive(Default)]
pub(super) struct Counters {
    /// By queue. They run on from wave to wave, so `loads` needs no clearing.
    issued: [u64; 4],
    retired: [u64; 4],
    loads: Vec<Load>,
    /// When each recent LDS instruction ran, by ticket.
    lds_times: [u32; 16],
}

impl Counters {
    pub(super) fn reset(&mut self) {
        self.loads.resize(SLOTS, Load::default());
        self.retired = self.issued;
    }

    pub(super) fn next_vector_ticket(&self) -> u64 {
        self.issued[VECTOR] + 1
    }

    /// When the oldest unretired LDS instruction ran.
    pub(super) fn oldest_lds_time(&self) -> Option<u32> {
        (self.retired[LDS] < self.issued[LDS])
            .then(|| self.lds_times[(self.retired[LDS] + 1) as usize % 16])
    }

    #[inline(always)]
    fn retire_all_but(&mut self, queue: usize, newest: u64) {
        self.retired[queue] = self.retired[queue].max(self.issued[queue].saturating_sub(newest));
    }
}

/// One instruction's use of one register.
pub(crate) struct Use {
    pc: u64,
    slot: u16,
    writes: bool,
    /// A load may follow another of the same in-order queue into a register.
    excused: Option<u8>,
}

/// Gathers a block's uses. A register that was checked needs no second look until it is loaded.
pub(crate) struct Uses {
    pending: Vec<Use>,
    checked: [bool; SLOTS],
}

impl Default for Uses {
    fn default() -> Self {
        Self { pending: Vec::new(), checked: [false; SLOTS] }
    }
}

impl Uses {
    pub(crate) fn note(&mut self, pc: u64, effects: &Effects) {
        let excused = effects
            .issue
            .map(Issue::queue)
            .filter(|&queue| queue != SCALAR)
            .map(|queue| queue as u8);
        let reads = effects.sources.iter().chain(&effects.steering).map(|place| (place, false));
        for (&place, writes) in reads.chain(effects.results.iter().map(|place| (place, true))) {
            for slot in slots(place) {
                let loads = writes && effects.issue.is_some();
                if !std::mem::replace(&mut self.checked[usize::from(slot)], !loads) {
                    self.pending.push(Use {
                        pc,
                        slot,
                        writes,
                        excused: excused.filter(|_| writes),
                    });
                }
            }
        }
    }

    pub(crate) fn take(&mut self) -> Option<Box<[Use]>> {
        (!self.pending.is_empty()).then(|| std::mem::take(&mut self.pending).into())
    }
}

pub(crate) const CHECK: Handlers = Handlers::plain(|wave, op, context| {
    let counters = &wave.checks.counters;
    if (0..3).all(|queue| counters.issued[queue] == counters.retired[queue]) {
        return Flow::Next;
    }
    for used in detail!(op, Uses) {
        let load = counters.loads[usize::from(used.slot)];
        let queue = load.tag as usize & 3;
        if load.tag >> 2 > counters.retired[queue] && used.excused != Some(queue as u8) {
            report(wave, &mut context.scene, used, load);
        }
    }
    Flow::Next
});

#[cold]
fn report(wave: &Wave, scene: &mut Scene<'_>, used: &Use, load: Load) {
    let (place, lane) = (scene.place, first_lane(wave.exec()));
    scene.log.report(FindingKind::MissingWaitcnt, true, [used.pc, load.pc], || {
        let verb = if used.writes { "overwrites" } else { "reads" };
        let wait = ["lgkmcnt(0)", "lgkmcnt", "vmcnt"][load.tag as usize & 3];
        let register = register_name(used.slot);
        Details {
            message: format!("this instruction {verb} {register} before an s_waitcnt {wait} has guaranteed the load into it"),
            site: place.site_of(wave, used.pc, lane),
            other: Some(place.site_of(wave, load.pc, lane)),
            address: None,
        }
    });
}

/// Follows each memory instruction. If that gave the wave its first uninitialised value, it also
/// leaves the block, so that the wave goes on in the variant that follows such values.
pub(crate) const ISSUE: Handlers = Handlers::plain(|wave, op, context| {
    let [count, queue, tainted] = op.src.map(usize::from);
    let (counters, group) = (&mut wave.checks.counters, &mut *context.scene.group);
    let queue = queue % 3;
    counters.issued[queue] += 1;
    counters.retire_all_but(queue, CAPACITY[queue]);
    let ticket = counters.issued[queue];
    counters.loads[op.dst.into()..][..count]
        .fill(Load { tag: ticket << 2 | queue as u64, pc: op.pc });
    if queue != SCALAR {
        group.lds.clock = group.lds.clock.saturating_add(1);
        if queue == LDS {
            counters.lds_times[ticket as usize % 16] = group.lds.clock;
        }
        wave.checks.last_access = op.pc;
        if op.pc == group.barriers.bypass {
            barrier::bypassed(&mut context.scene);
        }
    }
    if wave.checks.taint.is_active() && tainted == 0 {
        wave.pc = op.immediate;
        return Flow::Leave;
    }
    Flow::Next
});

pub(crate) const WAIT: Handlers = Handlers::plain(|wave, op, context| {
    let (field, checks) = (op.immediate, &mut wave.checks);
    let lgkm = field >> 8 & 15;
    checks.counters.retire_all_but(VECTOR, field & 15 | (field >> 14 & 3) << 4);
    checks.counters.retire_all_but(LDS, lgkm);
    if lgkm == 0 {
        checks.counters.retire_all_but(SCALAR, 0);
    }
    let retired = checks.counters.retired[VECTOR];
    checks.unretired_store.take_if(|&mut (ticket, _)| ticket <= retired);
    if !context.scene.group.incoming.is_empty() {
        context
            .scene
            .group
            .incoming
            .retain(|load| load.wave != wave.index || load.ticket > retired);
    }
    Flow::Next
});

/// A load into LDS.
pub(super) struct Incoming {
    wave: u32,
    ticket: u64,
    pc: u64,
    /// Where lane 0's word goes.
    address: u64,
    lanes: u64,
}

/// Notes a load into LDS. `src[0]` holds its addresses, to which the immediate adds.
pub(crate) const EXPECT_IN_LDS: Handlers = Handlers::plain(|wave, op, context| {
    let (ticket, incoming) =
        (wave.checks.counters.next_vector_ticket(), &mut context.scene.group.incoming);
    let address = wave.vector(op.src[0])[0].wrapping_add(op.immediate as u32).into();
    incoming.retain(|load| load.wave != wave.index || load.ticket + CAPACITY[VECTOR] > ticket);
    incoming.push(Incoming { wave: wave.index, ticket, pc: op.pc, address, lanes: wave.exec() });
    Flow::Next
});

/// Checks that an LDS read touches nothing that is still on its way there.
#[cold]
pub(super) fn check_arrived(
    wave: &Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    transfer: &Transfer,
    span: &Span<'_>,
) {
    for load in &scene.group.incoming {
        let source = |address: u64| {
            Some(address.wrapping_sub(load.address) / 4)
                .filter(|&lane| lane < 64 && load.lanes >> lane & 1 != 0)
        };
        let words = Lanes(span.lanes()).flat_map(|lane| {
            (0..transfer.words()).map(move |word| span.address(lane) + 4 * u64::from(word))
        });
        if let Some((address, source)) =
            words.filter_map(|address| Some((address, source(address)?))).next()
        {
            let place = scene.place;
            scene.log.report(FindingKind::MissingWaitcnt, true, [op.pc, load.pc], || Details {
                message: "this instruction reads LDS before an s_waitcnt vmcnt has guaranteed the load into it".into(),
                site: place.site_of(wave, op.pc, shadow::lane_at(span, transfer.bytes, address)),
                other: Some(place.site(load.pc, load.wave, source as u32)),
                address: Some(address),
            });
        }
    }
}
