//! How junk comes out of global memory and LDS, and goes back in.

use super::{report, report_as, report_kind};
use crate::base::memory::Region;
use crate::base::report::{FindingKind, Level};
use crate::base::vector::{Lanes, first_lane};
use crate::instruction::transfer::{Action, Transfer};
use crate::records::log::Details;
use crate::records::marks::{Mark, Origin, Space};
use crate::state::context::Scene;
use crate::state::op::Op;
use crate::state::span::Span;
use crate::state::wave::Wave;

const STORED: &str = "goes into the result stored here";

/// Makes each of the low four bits a byte.
fn bits_of(bytes: u64) -> u32 {
    ((bytes as u32 & 15).wrapping_mul(0x0020_4081) & 0x0101_0101) * 0xFF
}

/// One bit for each byte that is all set.
fn bytes_of(bits: u32) -> u64 {
    (0..4).fold(0, |bytes, byte| bytes | u64::from(bits >> (8 * byte) & 0xFF == 0xFF) << byte)
}

/// Marks what a load is about to bring in. `defined` gives the written bytes from an address.
#[inline(never)]
pub(crate) fn loaded(
    wave: &mut Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    (transfer, span): (&Transfer, &Span<'_>),
    (space, region): (Space, Option<&Region>),
    defined: impl Fn(&Scene<'_>, u64) -> u64,
) {
    // For each word: the lanes in which all of it is junk, and those in which some is.
    let mut marks = [[Mark::default(); 2]; 4];
    let (marks, all) = (&mut marks[..transfer.words().into()], transfer.word_mask());
    for lane in Lanes(span.lanes()) {
        let unwritten = !defined(scene, span.address(lane));
        for (word, marks) in marks.iter_mut().enumerate() {
            let bits = bits_of(unwritten >> (4 * word)) & all;
            if bits == 0 {
                continue;
            }
            let (mark, address) =
                (&mut marks[usize::from(bits != all)], span.address(lane) + 4 * word as u64);
            let first = address + u64::from(bits.trailing_zeros() / 8);
            let carried = if space == Space::Lds { scene.group.lds.carried(first) } else { None };
            if mark.junk == 0 {
                let (pc, wave, lane) = (op.pc, wave.index as u8, lane as u8);
                let own = Origin { pc, address: first, wave, lane, space, lanes: 0, stride: 0 };
                *mark = Mark {
                    bits,
                    beside: all & !bits,
                    ..Mark::new(0, carried.map_or(own, |it| it.0))
                };
            }
            if mark.bits & !bits == 0 {
                mark.junk |= 1 << lane;
                let is_result = |region: &Region| {
                    let offset = first - region.start;
                    region
                        .written
                        .as_ref()
                        .is_some_and(|it| it.first_result(offset..offset + 1).is_some())
                };
                mark.computed |=
                    u64::from(carried.is_some_and(|it| it.1) || region.is_some_and(is_result))
                        << lane;
            }
            match carried {
                Some((origin, _)) if origin.space == Space::IdleLane => mark.origin = origin,
                None if mark.origin.pc == op.pc => extend(&mut mark.origin, lane, first),
                _ => {}
            }
        }
    }
    for (word, mark) in (0..).zip(marks.iter().map(|[whole, part]| whole.or(*part))) {
        match transfer.action {
            Action::Load { .. } => wave.checks.taint.deliver(transfer, word, span.lanes(), mark),
            Action::Atomic { atomic, .. } if !atomic.exchanges() && mark.whole().junk != 0 => {
                return report(wave, op.pc, scene, mark, "is updated by this atomic");
            }
            _ => {}
        }
    }
}

/// Marks a load of bytes that were all written.
pub(crate) fn loaded_good(wave: &mut Wave, transfer: &Transfer, span: &Span<'_>) {
    for word in 0..transfer.words() {
        wave.checks.taint.deliver(transfer, word, span.lanes(), Mark::default());
    }
}

/// Adds a lane to an origin's, if its address follows from theirs.
fn extend(origin: &mut Origin, lane: usize, address: u64) {
    let (steps, distance) =
        (lane as i64 - i64::from(origin.lane), address.wrapping_sub(origin.address) as i64);
    if origin.lanes.count_ones() == 1 {
        origin.stride = distance.checked_div(steps).unwrap_or(0) as i32;
    }
    origin.lanes |= u64::from(steps * i64::from(origin.stride) == distance) << lane;
}

/// The junk in one word that a store sends.
struct Outgoing {
    mark: Mark,
    /// The lanes in which it is a result, and more than a copy.
    results: u64,
    /// It was cut out of a word of junk and put beside good data, which a copy seldom does.
    is_suspect: bool,
}

fn outgoing(wave: &Wave, transfer: &Transfer, span: &Span<'_>, word: u16) -> Outgoing {
    let mark = wave.checks.taint.outgoing(transfer, word).only(span.lanes());
    let origin = mark.origin;
    // A bit-field is set by masking the word that holds it, which need not have been written.
    // An idle lane has no address.
    let own = usize::from(origin.lane) % 64;
    let lane = if span.lanes() >> own & 1 != 0 { Some(own) } else { Lanes(mark.junk).next() };
    let fills_in = origin.space == Space::Scratch
        || lane.is_some_and(|it| {
            origin.in_lane(it).address.abs_diff(span.address(it) + 4 * u64::from(word)) < 4
        });
    let is_part = mark.junk != 0 && mark.bits != transfer.word_mask() && !fills_in;
    Outgoing {
        mark,
        results: if is_part && mark.beside == 0 { mark.junk } else { mark.computed },
        is_suspect: is_part && mark.is_cut,
    }
}

/// Checks what a store or atomic sends to global memory. Call it once its bytes are marked written.
#[inline(never)]
pub(crate) fn to_global(
    wave: &Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    (transfer, span): (&Transfer, &Span<'_>),
    region: &Region,
) {
    let sums = matches!(transfer.action, Action::Atomic { atomic, .. } if !atomic.exchanges());
    for word in 0..transfer.words() {
        let Outgoing { mark, results, is_suspect } = outgoing(wave, transfer, span, word);
        let results = if sums { mark.junk } else { results };
        let is_zero = matches!(mark.origin.space, Space::IdleLane | Space::PastLds);
        let keeps_junk =
            region.written.is_some() && matches!(transfer.action, Action::Store { .. }) && !is_zero;
        if mark.junk == 0 {
            continue;
        } else if results != 0 && keeps_junk {
            let kind = FindingKind::JunkStored { region: region.start };
            report_kind((kind, Level::Warning), wave, op.pc, scene, mark.only(results), STORED);
        } else if results != 0 {
            return report(wave, op.pc, scene, mark.only(results), STORED);
        } else if is_zero {
            return report_as(Level::Error, wave, op.pc, scene, mark, "is stored here");
        } else if is_suspect {
            return report_as(Level::Warning, wave, op.pc, scene, mark, STORED);
        } else if !matches!(transfer.action, Action::Store { .. }) {
            continue;
        }
        let address = |lane| span.address(lane) + 4 * u64::from(word);
        match &region.written {
            Some(map) => Lanes(mark.junk).for_each(|lane| {
                let is_result = results >> lane & 1 != 0;
                let bits =
                    if is_result && mark.beside == 0 { transfer.word_mask() } else { mark.bits };
                map.spoil(address(lane) - region.start, bytes_of(bits), is_result)
            }),
            None if mark.origin.space == Space::Global => copied_out(wave, op, scene, mark),
            None => {}
        }
    }
}

#[cold]
fn copied_out(wave: &Wave, op: &Op, scene: &mut Scene<'_>, mark: Mark) {
    let place = scene.place;
    scene.log.report(FindingKind::UninitialisedCopy, Level::Quiet, [op.pc, mark.origin.pc], || {
        Details {
            message: "never-written global memory is copied to memory that counts as written"
                .into(),
            site: place.site_of(wave, op.pc, first_lane(mark.junk)),
            address: Some(mark.origin.address),
            ..Details::default()
        }
    });
}

/// Junk that is stored to LDS stays junk there. Call it once its bytes are marked written.
#[inline(never)]
pub(crate) fn to_lds(wave: &Wave, scene: &mut Scene<'_>, transfer: &Transfer, span: &Span<'_>) {
    for word in 0..transfer.words() {
        let Outgoing { mark, results, .. } = outgoing(wave, transfer, span, word);
        for lane in Lanes(mark.junk) {
            let is_result = results >> lane & 1 != 0;
            let bits = if is_result && mark.beside == 0 { transfer.word_mask() } else { mark.bits };
            let address = span.address(lane) + 4 * u64::from(word);
            scene.group.lds.carry(address, bytes_of(bits), mark.origin.in_lane(lane), is_result);
        }
    }
}
