//! Accesses to a wave's private memory.

use crate::base::report::{FaultKind, Touched};
use crate::base::simd::Portable;
use crate::base::vector::{Lanes, Vector, each_lane, first_lane};
use crate::check;
use crate::instruction::registers::Register;
use crate::instruction::transfer::{Action, Transfer};
use crate::state::context::{Context, Flow};
use crate::state::op::{Handlers, Op, detail, hot};
use crate::state::wave::Wave;

/// `scratch_*`. `scalar[1]` says whether `src[0]` adds to the offset.
pub(crate) const ACCESS: Handlers = hot!(|wave, op, context| {
    let offset = op.scalar[0].word(wave).wrapping_add(op.immediate as u32);
    let register = (op.scalar[1].constant != 0).then_some(op.src[0]);
    access(wave, op, context, detail!(op, Transfer), register, offset, wave.exec())
});

/// Accesses each lane's private segment at `offset`, plus the lane's value in `register`.
#[inline(always)]
pub(crate) fn access(
    wave: &mut Wave,
    op: &Op,
    context: &mut Context<'_>,
    transfer: &Transfer,
    register: Option<Register>,
    offset: u32,
    lanes: u64,
) -> Flow {
    if lanes == 0 {
        return Flow::Next;
    }
    let (mut shared, mut differences) = (offset, 0);
    if let Some(register) = register {
        let (own, active) = (wave.vector(register), Vector::expand::<Portable>(lanes));
        let first = own[first_lane(lanes)];
        each_lane!(l => differences |= (own.0[l] ^ first) & active.0[l]);
        shared = offset.wrapping_add(first);
    }
    let end = shared as usize + transfer.bytes as usize;
    let size = context.scene.common.launch.private_size() as usize;
    let whole_rows = differences == 0 && (shared as usize | end).is_multiple_of(4) && end <= size;
    if !whole_rows || matches!(transfer.action, Action::Atomic { .. }) {
        return by_lane(wave, op, context, transfer, register, offset, lanes);
    }
    grow(wave, end);
    if context.scene.checks {
        check(wave, op, context, (transfer, register), shared, lanes);
    }
    for (word, row) in wave.scratch.rows[shared as usize / 4..end / 4].iter_mut().enumerate() {
        if transfer.writes_memory() {
            row.merge(&wave.v[transfer.data as usize + word], lanes);
        } else {
            wave.v[transfer.dst as usize + word].merge(row, lanes);
        }
    }
    Flow::Next
}

#[inline(always)]
fn check(
    wave: &mut Wave,
    op: &Op,
    context: &mut Context<'_>,
    (transfer, register): (&Transfer, Option<Register>),
    offset: u32,
    lanes: u64,
) {
    check::scratch::access(wave, op, transfer, offset, lanes);
    // A spill has a fixed offset, and takes the source line of whatever is next to it.
    if transfer.hints.traced_width != 0 && register.is_some() {
        let touched =
            (Touched::SCRATCH, offset.into()..u64::from(offset) + u64::from(transfer.bytes));
        check::runs::trace(wave, &mut context.scene, (op.pc, transfer), touched, first_lane(lanes));
    }
}

#[inline(always)]
fn grow(wave: &mut Wave, end: usize) {
    if wave.scratch.rows.len() * 4 < end {
        wave.scratch.rows.resize(end.div_ceil(4), Vector::ZERO);
    }
}

#[inline(never)]
fn by_lane(
    wave: &mut Wave,
    op: &Op,
    context: &mut Context<'_>,
    transfer: &Transfer,
    register: Option<Register>,
    offset: u32,
    lanes: u64,
) -> Flow {
    let (size, bytes) = (context.scene.common.launch.private_size(), usize::from(transfer.bytes));
    for lane in Lanes(lanes) {
        let offset =
            offset.wrapping_add(register.map_or(0, |register| wave.vector(register)[lane]));
        let at = offset as usize;
        if at + bytes > size as usize {
            return context.scene.raise(
                wave,
                op.pc,
                lane,
                FaultKind::PrivateOverflow { offset, size },
            );
        }
        grow(wave, at + bytes);
        if context.scene.checks {
            check(wave, op, context, (transfer, register), offset, 1 << lane);
        }
        if let Action::Store { .. } = transfer.action {
            let words = transfer.outgoing(wave, lane);
            wave.scratch.write(lane, at, bytes, words);
            continue;
        }
        let old = wave.scratch.read(lane, at, bytes);
        if let Action::Atomic { atomic, .. } = transfer.action {
            let (data, second) = transfer.operands(wave, lane);
            let new =
                atomic.apply(bytes == 8, u64::from(old[0]) | u64::from(old[1]) << 32, data, second);
            wave.scratch.write(lane, at, bytes, [new as u32, (new >> 32) as u32, 0, 0]);
        }
        if transfer.writes_registers() {
            transfer.deliver(wave, lane, old);
        }
    }
    Flow::Next
}
