//! Describes an access in the terms of the shadow.

use std::ops::Range;

use crate::base::report::Heard;
use crate::base::vector::{Lanes, first_lane};
use crate::base::written::low_bits;
use crate::instruction::transfer::Transfer;
use crate::records::access::{Kind, Traits};
use crate::records::global_shadow::Class;
use crate::records::shadow::{LINE, Record, Run, Spacing, each_run_of_range};
use crate::state::context::Scene;
use crate::state::span::{Pattern, ROW, Span};
use crate::state::wave::Wave;

/// The first lane of each row.
const ROW_LEADERS: u64 = u64::MAX / ((1 << ROW) - 1);

/// Splits a span, whose lanes each touch `size` bytes, into runs.
#[inline(always)]
pub(crate) fn split(span: &Span<'_>, size: u8, out: &mut Vec<Run>) {
    out.clear();
    if let Some((first, count)) = span.unbroken() {
        let len = count as u64 * u64::from(size);
        return each_run_of_range(span.address(first), len, first, size, |run| out.push(run));
    }
    // A row that is dense or shares one address counts as a single wide lane.
    let (lanes, size) = match span.pattern() {
        Pattern::Broadcasts => (ROW_LEADERS & span.lanes(), size),
        Pattern::Rows if size <= 8 => (ROW_LEADERS & span.lanes(), size * ROW as u8),
        _ => (span.lanes(), size),
    };
    let (first, ones) = (first_lane(lanes), low_bits(size.into()));
    let step = span.address((first + 1) % 64).wrapping_sub(span.address(first));
    let stride = i8::try_from(step as i64).unwrap_or(0);
    let start = |lane: usize, address: u64| {
        let lanes = Spacing { first: lane as u8, origin: (address % LINE) as u8, stride };
        Run { line: address & !(LINE - 1), bytes: 0, lanes }
    };
    let mut run = start(first, span.address(first));
    for lane in Lanes(lanes) {
        let address = span.address(lane);
        let (line, offset) = (address & !(LINE - 1), address % LINE);
        if line != run.line {
            out.push(std::mem::replace(&mut run, start(lane, address)));
        }
        run.bytes |= ones << offset;
        if offset + u64::from(size) > LINE {
            let rest = Run { bytes: ones >> (LINE - offset), ..start(lane, line + LINE) };
            out.push(std::mem::replace(&mut run, rest));
        }
    }
    out.push(run);
}

/// An access's kind, as the accesses before it show it. It is noted for those after it.
#[inline(always)]
pub(super) fn kind(
    wave: &mut Wave,
    scene: &mut Scene<'_>,
    pc: u64,
    transfer: &Transfer,
    (region, address): (u64, u64),
) -> Kind {
    let (kind, recent) = (Kind::of(transfer), &mut wave.checks.recent);
    if kind.only_reads() {
        recent.note_load(transfer.hints.slot, Some(address));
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
