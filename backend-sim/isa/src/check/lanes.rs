//! Finds lanes of one wave that store to the same place at once.
//!
//! A wave's instructions run in order for all its lanes, and libraries rely on that. So only lanes
//! of one store can race: when their values differ, or when each meant to update what was there.

use crate::base::report::{Doubt, FindingKind, Level};
use crate::base::vector::{Lanes, first_lane};
use crate::instruction::transfer::Transfer;
use crate::records::log::Details;
use crate::records::recent::Spread;
use crate::records::shadow::{LINE, Run};
use crate::state::context::Scene;
use crate::state::op::Op;
use crate::state::pattern::Pattern;
use crate::state::span::Span;
use crate::state::wave::Wave;

/// Finds equal keys among at most 128, by their positions.
struct Firsts([u8; 256]);

impl Firsts {
    const NONE: u8 = u8::MAX;

    fn new() -> Self {
        Self([Self::NONE; 256])
    }

    /// The first position so far whose key is that of `position`.
    #[inline(always)]
    fn find(&mut self, position: usize, key: impl Fn(usize) -> u64) -> usize {
        let mut slot = (key(position).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 56) as u8;
        loop {
            match &mut self.0[usize::from(slot)] {
                free @ &mut Self::NONE => *free = position as u8,
                &mut first if key(first.into()) == key(position) => return first.into(),
                _ => slot = slot.wrapping_add(1),
            }
        }
    }
}

/// Whether any byte is stored twice.
#[inline(always)]
fn overlap(span: &Span<'_>, size: u8, runs: &[Run]) -> bool {
    let covered: u32 = runs.iter().map(|run| run.bytes.count_ones()).sum();
    if covered < span.lanes().count_ones() * u32::from(size) {
        return true;
    } else if runs.is_sorted_by(|a, b| a.line < b.line) {
        return false;
    }
    let (mut firsts, mut taken) = (Firsts::new(), [0; 128]);
    runs.iter().enumerate().any(|(index, run)| {
        let taken = &mut taken[firsts.find(index, |index| runs[index].line / LINE) % 128];
        std::mem::replace(taken, *taken | run.bytes) & run.bytes != 0
    })
}

/// Whether [`check`] could find anything. It is false only if no two lanes have the same address.
#[inline(always)]
pub(super) fn may_collide(scene: &Scene<'_>, span: &Span<'_>, size: u8) -> bool {
    if !scene.common.tuning.takes_shortcuts {
        return true;
    }
    // Elements that share a bit only cost the exact test.
    let (mut seen, mut repeats, offsets) = ([0_u64; 128], 0, span.offsets().1);
    for lane in Lanes(span.lanes()) {
        let element = offsets[lane] >> size.trailing_zeros();
        let (word, bit) = (&mut seen[element as usize % 128], 1 << (element / 128 % 64));
        repeats |= std::mem::replace(word, *word | bit) & bit;
    }
    repeats != 0
}

/// Runs just before a store. `kind` says which memory it is to.
#[inline(always)]
pub(super) fn check(
    wave: &Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    transfer: &Transfer,
    (span, runs): (&Span<'_>, &[Run]),
    kind: FindingKind,
) {
    if span.pattern() != Pattern::Dense && overlap(span, transfer.bytes, runs) {
        examine(wave, op, scene, transfer, span, kind);
    }
}

/// Whether a store sends something computed from what was just loaded from the same place.
#[inline(always)]
pub(super) fn is_in_place(wave: &Wave, transfer: &Transfer, first_address: u64) -> bool {
    let slots = transfer.hints.computed_from;
    slots != 0 && wave.checks.recent.loaded(slots).any(|it| it == first_address)
}

#[inline(never)]
fn examine(
    wave: &Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    transfer: &Transfer,
    span: &Span<'_>,
    kind: FindingKind,
) {
    let mut firsts = Firsts::new();
    let pairs = Lanes(span.lanes()).map(|lane| [lane, firsts.find(lane, |it| span.address(it))]);
    let (mut equal, mut different) = (None, None);
    let in_place = is_in_place(wave, transfer, span.first_address());
    for [lane, first] in pairs.filter(|[lane, first]| lane != first) {
        let value = transfer.outgoing(wave, lane);
        if value != transfer.outgoing(wave, first) {
            different = Some([lane, first]);
            break;
        } else if in_place && equal.is_none() && value != span.peek(lane) {
            equal = Some([lane, first]);
        }
    }
    let Some([lane, first]) = different.or(equal) else { return };
    // All lanes may carry out one update on purpose, as if they were one work-item.
    let is_sure = different.is_some() || counts(wave, transfer, span);
    let level = if is_sure { Level::Error } else { Level::Warning };
    let in_lds = kind == FindingKind::LdsRace;
    let is_marked = !in_lds && scene.common.target.arch.caches.marks_atomic_stores;
    let may_be_atomic = transfer.bytes <= 8 && !in_place && (!is_marked || transfer.hints.direct);
    // Every lane may be setting one flag with an atomic store.
    let is_one_word = Lanes(span.lanes()).all(|lane| span.address(lane) == span.first_address());
    let unsure = if may_be_atomic && is_one_word && !in_lds { Level::Warning } else { level };
    let place = scene.place;
    scene.log.report(kind, unsure, [op.pc; 2], || {
        let memory = if in_lds { "LDS" } else { "global memory" };
        let (what, result, advice) = if in_place {
            (
                "load, change and store",
                "so all but one of the updates are lost",
                "Use an atomic, or let only one work-item make the update.",
            )
        } else {
            (
                "store different values to",
                "and only one is kept",
                "Give each work-item a place of its own. If a ballot picks the place, keep all 64 bits of it.",
            )
        };
        Details { reads_accumulator: false,
            message: format!("lanes {first} and {lane} of one wave {what} the same place in {memory}, {result}"),
            advice: Some(advice),
            site: place.site_of(wave, op.pc, lane),
            other: Some(place.site_of(wave, op.pc, first)),
            address: Some(span.address(lane)),
            doubt: may_be_atomic.then_some(Doubt {
                sides: [true, false],
                if_plain: level,
                may_be_exchange: true,
            }),
            unless_guess: None,
        }
    });
}

/// Whether equal updates look like each work-item's own share: a count, a bin or a sum. Lanes that
/// act as one read no more places than they write, and change different places by different amounts.
fn counts(wave: &Wave, transfer: &Transfer, span: &Span<'_>) -> bool {
    let double = |[low, high, ..]: [u32; 4]| f64::from_bits(u64::from(high) << 32 | u64::from(low));
    // As an integer, a float and a double.
    let changes = |lane| {
        let (new, old) = (transfer.outgoing(wave, lane), span.peek(lane));
        [
            f64::from(new[0].wrapping_sub(old[0]) as i32),
            f64::from(f32::from_bits(new[0]) - f32::from_bits(old[0])),
            double(new) - double(old),
        ]
    };
    let (address, lanes) = (span.first_address(), Lanes(span.lanes()));
    let has_several = lanes.clone().any(|lane| span.address(lane) != address);
    let first = changes(first_lane(span.lanes()));
    let is_step = |way: usize| {
        first[way] != 0.0
            && (has_several || first[way].abs() == 1.0)
            && lanes.clone().all(|lane| changes(lane)[way] == first[way])
    };
    let stored = if has_several { Spread::Several } else { Spread::One };
    (0..3).any(is_step) || wave.checks.recent.spread(transfer.hints.lanes_loads, address) > stored
}
