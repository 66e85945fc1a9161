//! How junk moves between lanes through the LDS unit, and arises where a source lane is idle.
//!
//! Each op here comes just before the one that does the move, and has the same fields.

use crate::base::vector::{Lanes, first_lane, mask_where};
use crate::instruction::registers::Register;
use crate::records::marks::{Mark, Origin, Space};
use crate::state::op::{Handlers, Op, detail, plain};
use crate::state::wave::Wave;

/// Each active lane reads `source` in the lane that `from` names. It gets 0 unless that is `readable`.
fn pull(
    wave: &mut Wave,
    op: &Op,
    source: Register,
    readable: u64,
    from: impl Fn(&Wave, usize) -> usize,
) {
    if readable & wave.all_lanes == wave.all_lanes && !wave.checks.taint.is_active() {
        return;
    }
    let exec = wave.exec();
    let idle = exec & mask_where(|lane| readable >> from(wave, lane) & 1 == 0);
    let lane = first_lane(idle);
    let origin = Origin {
        pc: op.pc,
        address: from(wave, lane) as u64,
        wave: wave.index as u8,
        lane: lane as u8,
        space: Space::IdleLane,
        ..Origin::default()
    };
    let moved =
        wave.checks.taint.vector(source).only(readable).moved(|lane| Some(from(wave, lane)));
    wave.checks.taint.set(op.dst, exec, moved.only(exec).or(Mark::new(idle, origin)));
}

pub(crate) const SWIZZLE: Handlers = plain!(|wave, op| {
    let pattern = detail!(op, Permutation);
    pull(wave, op, op.src[0], wave.exec(), |_, lane| usize::from(pattern.from[lane]) % 64)
});

pub(crate) const PULL: Handlers = plain!(|wave, op| {
    let from = |wave: &Wave, lane| op.addressed_lane(lane, wave.vector(op.src[0])[lane]);
    pull(wave, op, op.src[1], wave.exec() | op.scalar[1].constant, from)
});

/// A lane to which nothing is sent gets 0, as the instruction promises.
pub(crate) const PUSH: Handlers = plain!(|wave, op| if wave.checks.taint.is_active() {
    let mut senders = [None; 64];
    for lane in Lanes(wave.exec()) {
        senders[op.addressed_lane(lane, wave.vector(op.src[0])[lane])] = Some(lane);
    }
    let moved = wave.checks.taint.vector(op.src[1]).moved(|lane| senders[lane]);
    wave.checks.taint.set(op.dst, wave.exec(), moved)
});
