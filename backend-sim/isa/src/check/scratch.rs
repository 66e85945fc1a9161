//! Follows which words of scratch hold initialised values.

use crate::base::vector::first_lane;
use crate::instruction::transfer::{Action, Transfer};
use crate::records::marks::{Mark, Origin, Space};
use crate::state::op::Op;
use crate::state::wave::Wave;

/// Runs before `lanes` access their private segments, all at `offset`.
#[inline]
pub(crate) fn access(wave: &mut Wave, op: &Op, transfer: &Transfer, offset: u32, lanes: u64) {
    let checks = &mut wave.checks;
    let (first, end) =
        (offset as usize / 4, (offset as usize + usize::from(transfer.bytes)).div_ceil(4));
    if checks.scratch.len() < end {
        checks.scratch.resize(end, 0);
    }
    if let Action::Load { .. } = transfer.action {
        checks.recent.note_load(transfer.hints.slot, None);
    }
    // What straddles words is taken to be good.
    let (is_aligned, shift) = (end - first == transfer.words().into(), 8 * (offset % 4));
    for (word, written) in (0..).zip(&mut checks.scratch[first..end]) {
        let (row, taint) = (first + usize::from(word), &mut checks.taint);
        if checks.unused.is_active() {
            checks.unused.through_scratch(transfer, word, row, lanes);
        }
        match transfer.action {
            Action::Load { .. } if !is_aligned => {
                taint.clear(transfer.dst, transfer.words(), lanes)
            }
            Action::Load { .. } if lanes & !*written != 0 || taint.is_active() => {
                let (pc, lane) = (op.pc, first_lane(lanes & !*written) as u8);
                let origin = Origin {
                    pc,
                    wave: wave.index as u8,
                    lane,
                    space: Space::Scratch,
                    ..Origin::default()
                };
                let mark =
                    taint.scratch.get(row).only(lanes).or(Mark::new(lanes & !*written, origin));
                taint.deliver(transfer, word, lanes, mark.map_bits(|bits| bits >> shift));
            }
            Action::Load { .. } => {}
            _ if !taint.is_active() => *written |= lanes,
            action => {
                let (kept, mark) = match action {
                    Action::Store { .. } if is_aligned => (
                        !(transfer.word_mask() << shift),
                        taint.outgoing(transfer, word).map_bits(|bits| bits << shift),
                    ),
                    _ => (0, Mark::default()),
                };
                taint.scratch.set(row, lanes, kept, mark);
                *written |= lanes;
            }
        }
    }
}
