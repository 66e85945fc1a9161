//! Follows which words of scratch hold initialised values.

use crate::instruction::transfer::{Action, Transfer};
use crate::records::marks::{Mark, Origin, ScratchRow, Space};
use crate::state::op::Op;
use crate::state::wave::Wave;

/// Runs before `lanes` access their private segments, all at `offset`.
#[inline]
pub(crate) fn access(wave: &mut Wave, op: &Op, transfer: &Transfer, offset: u32, lanes: u64) {
    let checks = &mut wave.checks;
    let (first, end) =
        (offset as usize / 4, (offset as usize + usize::from(transfer.bytes)).div_ceil(4));
    if checks.scratch.len() < end {
        checks.scratch.resize(end, ScratchRow::default());
    }
    if let Action::Load { .. } = transfer.action {
        checks.recent.note_load(transfer.hints.slot, None);
    }
    let whole = offset.is_multiple_of(4) && transfer.bytes >= 4;
    for (word, row) in (0..).zip(&mut checks.scratch[first..end]) {
        if checks.unused.is_active() {
            checks.unused.through_scratch(transfer, word, first + usize::from(word), lanes);
        }
        match transfer.action {
            Action::Store { .. } if whole => {
                let mark = checks.taint.vector(transfer.data + word);
                row.defined = row.defined & !lanes | lanes & !mark.junk;
                row.computed = row.computed & !lanes | lanes & mark.computed;
            }
            Action::Load { part, .. }
                if !part.merges() && end - first == transfer.words().into() =>
            {
                let junk = lanes & !row.defined;
                if junk != 0 || checks.taint.is_active() {
                    let origin = Origin {
                        pc: op.pc,
                        address: (offset + 4 * u32::from(word)).into(),
                        space: Space::Scratch,
                    };
                    checks.taint.set(
                        transfer.dst + word,
                        lanes,
                        Mark { junk, computed: junk & row.computed, origin },
                    );
                }
            }
            Action::Load { .. } => checks.taint.clear(transfer.dst, transfer.words(), lanes),
            _ => row.defined |= lanes,
        }
    }
}
