//! Describes an access in the terms of the shadow.

use std::ops::Range;

use crate::base::report::Heard;
use crate::base::vector::{Lanes, each_lane, first_lane};
use crate::instruction::transfer::Transfer;
use crate::records::access::{Kind, Traits};
use crate::records::global_shadow::Class;
use crate::records::recent::Spread;
use crate::records::shadow::{LINE, Record};
use crate::records::shape::Shape;
use crate::state::context::Scene;
use crate::state::pattern::{Pattern, ROW};
use crate::state::span::Span;
use crate::state::wave::Wave;

/// The first lane of each row.
const ROW_LEADERS: u64 = u64::MAX / ((1 << ROW) - 1);

/// The shape of a span whose lanes each touch `size` bytes, and its hull. It may borrow `room`.
#[inline(always)]
pub(crate) fn shape<'a>(
    span: &Span<'a>,
    size: u8,
    room: &'a mut [u32; 64],
) -> (Shape<'a>, Range<u64>) {
    if let Some((first, count)) = span.unbroken() {
        let len = count as u16 * u16::from(size);
        let shape = Shape::unbroken(span.address(first), len, first, size as i8);
        return (shape, shape.hull());
    }
    let (origin, offsets) = span.offsets();
    // A row that is dense or shares one address counts as a single wide lane.
    let (lanes, len) = match span.pattern() {
        Pattern::Broadcasts => (ROW_LEADERS & span.lanes(), size),
        Pattern::Rows if size <= 8 => (ROW_LEADERS & span.lanes(), size * ROW as u8),
        _ => (span.lanes(), size),
    };
    let (first, count) = (first_lane(lanes), lanes.count_ones() as usize);
    let step = span.address((first + 1) % 64).wrapping_sub(span.address(first));
    let stride = i8::try_from(step as i64).ok().filter(|_| count > 1).unwrap_or(0);
    let shape = |starts| Shape { origin, starts, lanes, len: len.into(), stride };
    if lanes != span.lanes() {
        // Reading `room` back as a vector, so soon after it was filled by words, would stall.
        let (mut least, mut most) = (u32::MAX, 0);
        each_lane!(row in 64 / ROW => {
            let start = offsets[ROW * (row & (count - 1))];
            (room[row], least, most) = (start, least.min(start), most.max(start));
        });
        let hull = origin + u64::from(least)..origin + u64::from(most) + u64::from(len);
        return (shape(&room[..count]), hull);
    }
    let starts = if (lanes >> first).trailing_ones() as usize == count {
        &offsets.0[first..first + count]
    } else {
        room.iter_mut().zip(Lanes(lanes)).for_each(|(start, lane)| *start = offsets[lane]);
        &room[..count]
    };
    (shape(starts), shape(starts).hull())
}

/// Whether a span's lanes are known to overlap only where the pieces of its shape do.
#[inline(always)]
pub(super) fn shows_overlaps(span: &Span<'_>) -> bool {
    span.pattern() != Pattern::Broadcasts
}

#[inline(always)]
fn spread(span: &Span<'_>) -> Spread {
    let last = 63 - (span.lanes() | 1).leading_zeros() as usize;
    match span.pattern() {
        _ if span.address(last) == span.first_address() => Spread::One,
        Pattern::Dense | Pattern::Rows => Spread::OneEach,
        _ => Spread::Several,
    }
}

/// An access's kind, as the accesses before it show it. It is noted for those after it.
#[inline(always)]
pub(super) fn kind(
    wave: &mut Wave,
    scene: &mut Scene<'_>,
    pc: u64,
    transfer: &Transfer,
    (region, address): (u64, u64),
    span: Option<&Span<'_>>,
) -> Kind {
    let (kind, recent) = (Kind::of(transfer), &mut wave.checks.recent);
    if kind.only_reads() {
        recent.note_load(transfer.hints.slot, Some((address, span.map_or(Spread::One, spread))));
    }
    match kind {
        Kind::Read => {
            recent.note_read(pc, region, address);
            if scene.log.is_guess(pc) {
                return Kind::Guess;
            }
        }
        Kind::Claim => {
            scene.log.guesses.extend(recent.guesses(region, address));
            recent.has_claimed = true;
        }
        Kind::Publish => recent.has_claimed |= transfer.writes_registers(),
        _ => {}
    }
    kind
}

/// Adds an access to the hull of its instruction in LDS or scratch, which `region` stands for.
#[inline(never)]
pub(crate) fn trace(
    wave: &Wave,
    scene: &mut Scene<'_>,
    (pc, transfer): (u64, &Transfer),
    (region, range): (u64, Range<u64>),
    lane: usize,
) {
    let class = if transfer.writes_memory() { Class::Write } else { Class::Read };
    let record = Record::new(u32::MAX, 0, pc, Kind::of(transfer), Traits::default());
    let site = || scene.place.site_of(wave, pc, lane);
    let shape = (&wave.calls[..], transfer.hints.traced_width);
    scene.log.touch((region, class, pc), range, (&record, Heard::Nothing), shape, site);
}

/// The bytes of a line that a store is about to leave as they are.
#[cold]
pub(crate) fn unchanged(wave: &Wave, transfer: &Transfer, span: &Span<'_>, line: u64) -> u64 {
    if Kind::of(transfer) != Kind::Write {
        return 0;
    }
    let mut changed = 0;
    for lane in Lanes(span.lanes()) {
        let (old, new) = (span.peek(lane), transfer.outgoing(wave, lane));
        // A word counts as a whole, or different values would seem to share their high bytes.
        for byte in (0..usize::from(transfer.bytes)).filter(|byte| old[byte / 4] != new[byte / 4]) {
            let offset = (span.address(lane) + byte as u64).wrapping_sub(line);
            changed |= if offset < LINE { 1 << offset } else { 0 };
        }
    }
    !changed
}

/// The lane that touches `address`.
pub(crate) fn lane_at(span: &Span<'_>, size: u8, address: u64) -> usize {
    Lanes(span.lanes())
        .find(|&lane| address.wrapping_sub(span.address(lane)) < size.into())
        .unwrap_or(0)
}
