//! Finds uses of a load's result that no `s_waitcnt` has guaranteed.
//!
//! The emulator completes each load at once, but gives it a ticket. A wait retires tickets as
//! hardware would, and a register is in flight until the ticket of its last load is retired.

use super::{barrier, runs};
use crate::arch::Arch;
use crate::base::report::{FindingKind, Level};
use crate::base::vector::{Lanes, each_lane, first_lane};
use crate::base::written::low_bits;
use crate::instruction::effects::{Effects, Issue};
use crate::instruction::registers::{A0, SCALAR_COUNT};
use crate::instruction::transfer::Transfer;
use crate::records::counters::{
    Counts, Incoming, LDS_QUEUE, LOAD_QUEUE, Load, MOST_IN_FLIGHT, UNLIMITED, Use, halves,
    register_name, slots,
};
use crate::records::log::Details;
use crate::records::tally::{Issued, Tally, Ticket};
use crate::state::context::{Flow, Scene};
use crate::state::op::{Handlers, Op, detail};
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
        if load.ticket() > counters.retired(queue) && used.excused != Some(queue as u8) {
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

/// What a memory instruction at `pc` does to the counters.
pub(crate) fn issued(arch: &Arch, pc: u64, issue: Issue, effects: &Effects) -> Issued {
    let written = || effects.results.iter().flat_map(|&place| slots(place));
    let first = written().next().unwrap_or(0);
    let capacity = match issue {
        Issue::Scalar => UNLIMITED,
        Issue::Lds => low_bits(arch.counters.lds_field.1.into()) as i16,
        _ => MOST_IN_FLIGHT as i16,
    };
    Issued {
        pc,
        queue: issue.queue(),
        capacity,
        slots: first..first + written().count() as u16,
        halves: effects.results.first().map_or(0, |&place| halves(place)),
        is_private: effects.private,
    }
}

pub(crate) const TALLY: Handlers = Handlers::plain(|wave, op, context| {
    count(wave, &mut context.scene, detail!(op, Tally));
    Flow::Next
});

/// Brings the counters up to date.
#[inline(always)]
pub(crate) fn count(wave: &mut Wave, scene: &mut Scene<'_>, tally: &Tally) {
    let (checks, group) = (&mut wave.checks, &mut *scene.group);
    let counters = &mut checks.counters;
    let before = counters.in_flight;
    each_lane!(queue in 4 => {
        counters.in_flight[queue] = (counters.in_flight[queue] + tally.issued[queue]).min(tally.left[queue])
    });
    each_lane!(queue in 4 => counters.issued[queue] += u64::from(tally.issued[queue] as u16));
    let mut has_more =
        tally.awaited.is_some() && checks.recent.has_unretired() | !group.incoming.is_empty();
    group.lds.clock = group.lds.clock.saturating_add(tally.ticks);
    if tally.last_access != 0 {
        checks.last_access = tally.last_access;
        has_more |= tally.last_access == group.barriers.bypass;
    }
    if has_more | !tally.tickets.is_empty() {
        count_rest(wave, scene, tally, before);
    }
}

/// `before` is what was in flight ahead of the tally.
#[inline(never)]
fn count_rest(wave: &mut Wave, scene: &mut Scene<'_>, tally: &Tally, before: Counts) {
    let (checks, group) = (&mut wave.checks, &mut *scene.group);
    let counters = &mut checks.counters;
    for Ticket { of, later, ticks_later } in &tally.tickets {
        let ticket = counters.issued[of.queue % 4] - *later as u64;
        let load = Load::new(ticket, of.halves, of.queue, of.pc);
        match &mut counters.loads[of.slots.start.into()..of.slots.end.into()] {
            [] => {}
            [only] => *only = load,
            several => several.fill(load),
        }
        if of.queue == LDS_QUEUE {
            counters.lds_times[ticket as usize % 64] = group.lds.clock - ticks_later;
        }
    }
    if let Some(awaited) = tally.awaited {
        let retired = |queue: usize| {
            let queue = queue % 4;
            counters.issued[queue]
                - (before[queue] + tally.issued[queue]).min(awaited[queue]) as u64
        };
        if checks.recent.has_unretired() {
            checks.recent.retire(retired(Issue::of_stores(scene.common.target.arch).queue()));
        }
        if !group.incoming.is_empty() {
            forget_arrived(wave.index, retired(LOAD_QUEUE), &mut group.incoming);
        }
    }
    if tally.last_access != 0 && tally.last_access == group.barriers.bypass {
        barrier::bypassed(scene);
    }
}

#[cold]
fn forget_arrived(wave: u32, retired: u64, incoming: &mut Vec<Incoming>) {
    incoming.retain(|load| load.wave != wave || load.ticket > retired);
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
