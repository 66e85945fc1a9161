//! Finds uses of a load's result that no `s_waitcnt` has guaranteed.
//!
//! The emulator completes each load at once, but gives it a ticket. A wait retires tickets as
//! hardware would, and a register is in flight until the ticket of its last load is retired.

use super::{barrier, runs};
use crate::arch::Arch;
use crate::base::report::{FindingKind, Level};
use crate::base::vector::{Lanes, first_lane};
use crate::base::written::low_bits;
use crate::instruction::effects::{Effects, Issue, Wait};
use crate::instruction::registers::{A0, SCALAR_COUNT};
use crate::instruction::transfer::Transfer;
use crate::records::counters::{
    Incoming, LDS_QUEUE, LOAD_QUEUE, Load, MOST_IN_FLIGHT, SCALAR_QUEUE, STORE_QUEUE, Use, halves,
    register_name, slots,
};
use crate::records::log::Details;
use crate::state::context::{Context, Flow, Scene};
use crate::state::op::{Detail, Handlers, Op, Scalar, detail};
use crate::state::span::Span;
use crate::state::wave::Wave;

pub(crate) const CHECK: Handlers = Handlers::plain(|wave, op, context| {
    let counters = &wave.checks.counters;
    if counters.is_idle() {
        return Flow::Next;
    }
    for used in detail!(op, Uses) {
        let load = counters.loads[usize::from(used.slot)];
        let queue = load.queue();
        if load.ticket() > counters.retired[queue] && used.excused != Some(queue as u8) {
            report(wave, &mut context.scene, used, load);
        }
    }
    Flow::Next
});

#[cold]
fn report(wave: &Wave, scene: &mut Scene<'_>, used: &Use, load: Load) {
    let (place, lane) = (scene.place, first_lane(wave.exec()));
    let Arch { counters, half_loads_disturb_other_half, .. } = scene.common.target.arch;
    let (waits, is_other_half) = (counters.waits, used.halves & load.halves() == 0);
    if is_other_half
        && !(*half_loads_disturb_other_half && used.writes && load.queue() == LOAD_QUEUE)
    {
        return;
    }
    let level = if is_other_half { Level::Warning } else { Level::Error };
    scene.log.report(FindingKind::MissingWaitcnt, level, [used.pc, load.pc], || {
        let verb = match used.writes {
            _ if is_other_half => "writes the other half of",
            true => "overwrites",
            false => "reads",
        };
        let wait = waits[load.queue() % 3];
        let register = register_name(used.slot);
        Details {
            message: format!("this instruction {verb} {register} before an {wait} has guaranteed the load into it"),
            reads_accumulator: !used.writes && used.slot >= SCALAR_COUNT as u16 + A0,
            advice: is_other_half.then_some(
                "On gfx11 a 16-bit load can disturb the register's other half. LLVM 22 waits for it, and LLVM 21 does not.",
            ),
            site: place.site_of(wave, used.pc, lane),
            other: Some(place.site_of(wave, load.pc, lane)),
            ..Details::default()
        }
    });
}

/// Fills in an op of [`issue_for`]. `next` is the following instruction's address.
pub(crate) fn describe_issue(
    op: &mut Op,
    arch: &Arch,
    issue: Issue,
    effects: &Effects,
    next: u64,
    tainted: bool,
) {
    let written = || effects.results.iter().flat_map(|&place| slots(place));
    op.scalar_dst = effects.results.first().map_or(0, |&place| halves(place));
    op.dst = written().next().unwrap_or(0);
    op.src = [written().count() as u16, tainted.into(), 0];
    let capacity = if issue == Issue::Lds {
        low_bits(arch.counters.lds_field.1.into())
    } else {
        MOST_IN_FLIGHT
    };
    (op.scalar, op.immediate) = ([capacity, effects.private.into()].map(Scalar::constant), next);
}

/// Follows each memory instruction. If that gave the wave its first uninitialised value, it also
/// leaves the block, so that the wave goes on in the variant that follows such values.
/// Otherwise it goes on to any wait that [`add_wait`] has given it.
pub(crate) fn issue_for(queue: usize) -> Handlers {
    Handlers::plain(match queue {
        SCALAR_QUEUE => issue::<SCALAR_QUEUE>,
        LDS_QUEUE => issue::<LDS_QUEUE>,
        LOAD_QUEUE => issue::<LOAD_QUEUE>,
        _ => issue::<STORE_QUEUE>,
    })
}

fn issue<const QUEUE: usize>(wave: &mut Wave, op: &Op, context: &mut Context<'_>) -> Flow {
    let ([count, tainted, _], queue) = (op.src.map(usize::from), QUEUE);
    let (counters, group) = (&mut wave.checks.counters, &mut *context.scene.group);
    counters.issued[queue] += 1;
    if queue != SCALAR_QUEUE {
        counters.retire_all_but(queue, op.scalar[0].constant);
    }
    let ticket = counters.issued[queue];
    let load = Load::new(ticket, op.scalar_dst, queue, op.pc);
    match &mut counters.loads[op.dst.into()..][..count] {
        [] => {}
        [only] => *only = load,
        [first, second] => (*first, *second) = (load, load),
        [a, b, c, d] => [*a, *b, *c, *d] = [load; 4],
        several => several.fill(load),
    }
    if queue != SCALAR_QUEUE {
        group.lds.clock = group.lds.clock.saturating_add(1);
        if queue == LDS_QUEUE {
            counters.lds_times[ticket as usize % 64] = group.lds.clock;
        }
    }
    // A function that returns early still restores registers from the stack.
    if queue != SCALAR_QUEUE && op.scalar[1].constant == 0 {
        wave.checks.last_access = op.pc;
        if op.pc == group.barriers.bypass {
            barrier::bypassed(&mut context.scene);
        }
    }
    if wave.checks.taint.is_active() && tainted == 0 {
        wave.pc = op.immediate;
        return Flow::Leave;
    }
    if let Detail::Wait(counts) = op.detail {
        wait(wave, context, counts);
    }
    Flow::Next
}

pub(crate) const WAIT: Handlers = Handlers::plain(|wave, op, context| {
    wait(wave, context, *detail!(op, Wait));
    Flow::Next
});

/// Makes an op of [`issue_for`] or [`WAIT`] wait for this too.
pub(crate) fn add_wait(op: &mut Op, Wait(counts): Wait) {
    let earlier = if let Detail::Wait(Wait(counts)) = op.detail { counts } else { counts };
    op.detail = Detail::Wait(Wait(std::array::from_fn(|queue| counts[queue].min(earlier[queue]))));
}

#[inline(always)]
fn wait(wave: &mut Wave, context: &mut Context<'_>, Wait(counts): Wait) {
    let checks = &mut wave.checks;
    for queue in [LDS_QUEUE, LOAD_QUEUE, STORE_QUEUE] {
        if counts[queue] != Wait::ANY {
            checks.counters.retire_all_but(queue, counts[queue].into());
        }
    }
    if counts[SCALAR_QUEUE] == 0 {
        checks.counters.retired[SCALAR_QUEUE] = checks.counters.issued[SCALAR_QUEUE];
    }
    if checks.recent.has_unretired() {
        let queue = Issue::of_stores(context.scene.common.target.arch).queue();
        checks.recent.retire(checks.counters.retired[queue]);
    }
    if !context.scene.group.incoming.is_empty() {
        forget_arrived(wave, &mut context.scene.group.incoming);
    }
}

#[inline(never)]
fn forget_arrived(wave: &Wave, incoming: &mut Vec<Incoming>) {
    let retired = wave.checks.counters.retired[LOAD_QUEUE];
    incoming.retain(|load| load.wave != wave.index || load.ticket > retired);
}

/// Notes a load into LDS. `src[0]` holds its addresses, to which the immediate adds.
/// `scalar[0]` is their stride.
pub(crate) const EXPECT_IN_LDS: Handlers = Handlers::plain(|wave, op, context| {
    let (ticket, incoming) =
        (wave.checks.counters.next_ticket(LOAD_QUEUE), &mut context.scene.group.incoming);
    let address = wave.vector(op.src[0])[0].wrapping_add(op.immediate as u32).into();
    incoming.retain(|load| load.wave != wave.index || load.ticket + MOST_IN_FLIGHT > ticket);
    incoming.push(Incoming {
        wave: wave.index,
        ticket,
        pc: op.pc,
        address,
        stride: op.scalar[0].constant,
        lanes: wave.exec(),
    });
    Flow::Next
});

/// Checks that an LDS read touches nothing that is still on its way there.
#[cold]
pub(crate) fn check_arrived(
    wave: &Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    transfer: &Transfer,
    span: &Span<'_>,
) {
    for load in &scene.group.incoming {
        let source = |address: u64| {
            Some(address.wrapping_sub(load.address) / load.stride)
                .filter(|&lane| lane < 64 && load.lanes >> lane & 1 != 0)
        };
        let words = Lanes(span.lanes()).flat_map(|lane| {
            (0..transfer.words()).map(move |word| span.address(lane) + 4 * u64::from(word))
        });
        if let Some((address, source)) =
            words.filter_map(|address| Some((address, source(address)?))).next()
        {
            let place = scene.place;
            scene.log.report(FindingKind::MissingWaitcnt, Level::Error, [op.pc, load.pc], || Details {
                message: "this instruction reads LDS before an s_waitcnt vmcnt has guaranteed the load into it".into(),
                site: place.site_of(wave, op.pc, runs::lane_at(span, transfer.bytes, address)),
                other: Some(place.site(load.pc, load.wave, source as u32)),
                address: Some(address),
..Details::default()
            });
        }
    }
}
