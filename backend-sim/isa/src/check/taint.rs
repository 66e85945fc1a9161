//! Follows values that came from never-written memory, which we call junk.
//!
//! Junk may be loaded, copied and selected away. It is a mistake only when it decides an address
//! or a branch, or when something computed from it is stored to global memory. A wave pays nothing
//! until it loads some; from then on it runs blocks in which a [`Step`] precedes each instruction.

use super::barrier;
use crate::base::report::{FindingKind, Level};
use crate::base::vector::{Lanes, first_lane};
use crate::base::written::low_bits;
use crate::instruction::transfer::{Action, Transfer};
use crate::records::log::Details;
use crate::records::marks::{Mark, Origin, Space};
use crate::state::context::Scene;
use crate::state::op::Op;
use crate::state::span::Span;
use crate::state::wave::Wave;

/// Marks what a load is about to bring in. `state` gives the defined and the computed bytes from an
/// address. A word with any byte defined counts as defined, so that padding raises no alarm.
#[inline(never)]
pub(crate) fn loaded(
    wave: &mut Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    transfer: &Transfer,
    span: &Span<'_>,
    space: Space,
    state: impl Fn(&Scene<'_>, u64) -> (u64, u64),
) {
    let mut marks = [Mark::default(); 4];
    let marks = &mut marks[..transfer.words().into()];
    for lane in Lanes(span.lanes()) {
        let address = span.address(lane);
        let (defined, computed) = state(scene, address);
        for (word, mark) in marks.iter_mut().enumerate() {
            let bytes = low_bits(transfer.bytes.min(4).into()) << (4 * word);
            if defined & bytes == 0 {
                let origin = Origin { pc: op.pc, address: address + 4 * word as u64, space };
                *mark = mark.or(Mark {
                    junk: 1 << lane,
                    computed: u64::from(computed & bytes != 0) << lane,
                    origin,
                });
            }
        }
    }
    match transfer.action {
        Action::Atomic { atomic, .. } if !atomic.exchanges() && marks[0].junk != 0 => {
            report(wave, op.pc, scene, marks[0], "is updated by this atomic");
        }
        Action::Load { part, .. } if !part.merges() => {
            (transfer.dst..)
                .zip(marks)
                .for_each(|(register, mark)| wave.checks.taint.set(register, span.lanes(), *mark));
        }
        Action::Load { part, .. } => {
            wave.checks.taint.set_half(transfer.dst, part.is_high(), span.lanes(), marks[0])
        }
        _ => {}
    }
}

/// Checks what a store or atomic sends to global memory.
pub(crate) fn check_stored(
    wave: &Wave,
    op: &Op,
    scene: &mut Scene<'_>,
    transfer: &Transfer,
    span: &Span<'_>,
) {
    let sums = matches!(transfer.action, Action::Atomic { atomic, .. } if !atomic.exchanges());
    for word in 0..transfer.words() {
        let mark = wave.checks.taint.outgoing(transfer, word).only(span.lanes());
        let mark = if sums { mark } else { mark.only(mark.computed) };
        if mark.junk != 0 {
            return report(wave, op.pc, scene, mark, "goes into the result stored here");
        }
    }
}

#[cold]
pub(crate) fn report(wave: &Wave, pc: u64, scene: &mut Scene<'_>, mark: Mark, consequence: &str) {
    let (place, origin, lane) = (scene.place, mark.origin, first_lane(mark.junk));
    scene.log.report(FindingKind::UninitialisedRead, Level::Error, [pc, origin.pc], || {
        let space = ["global memory", "LDS", "scratch"][origin.space as usize];
        Details {
            message: format!("a value from never-written {space} {consequence}"),
            site: place.site_of(wave, pc, lane),
            other: (origin.pc != pc).then(|| place.site(origin.pc, wave.index, lane as u32)),
            address: (origin.space != Space::Scratch).then_some(origin.address),
            ..Details::default()
        }
    });
    if origin.space == Space::Lds {
        barrier::blame(scene, barrier::Harm::UninitialisedRead);
    }
}
