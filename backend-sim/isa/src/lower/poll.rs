//! Recognises the loads with which a loop waits.
//!
//! An atomic or volatile load of LDS, or on many chips one of work-group scope, is encoded like any
//! other. But a compiler hoists an ordinary load out of a loop that neither stores nor changes the
//! address, so one that is still there is polling.

use super::builder::Variant;
use super::step::effects_of;
use crate::decode::code::Code;
use crate::decode::decoded::Instruction;
use crate::instruction::effects::Place;
use crate::instruction::operands::{BufferOperands, FlatOperands, LdsOperands, Operands, Segment};
use crate::instruction::transfer::Action;
use crate::table::operation::{Control, Meaning, MemoryOp};

/// How far a waiting loop reaches on either side of its load, in instructions.
const REACH: usize = 24;

pub(super) fn is_poll(code: &Code, variant: Variant, pc: u64, load: &Instruction) -> bool {
    // A compiler may copy the loop's first test out in front of it.
    let same_place = |other: &Instruction| {
        other.opcode.id == load.opcode.id && place_of(other) == place_of(load)
    };
    let mut nearby = from(code, pc).take(REACH).take_while(|(_, i)| !blocks(i));
    is_short_load(load)
        && (sleeps_next(code, pc, load)
            || nearby.any(|(at, i)| same_place(&i) && waits(code, variant, at, &i)))
}

/// A load's operands, without its destination.
fn place_of(load: &Instruction) -> Operands {
    let mut operands = load.operands.clone();
    if let Operands::Lds(LdsOperands { values, .. })
    | Operands::Flat(FlatOperands { values, .. })
    | Operands::Buffer(BufferOperands { values, .. }) = &mut operands
    {
        (values.dst, values.data) = (0, 0);
    }
    operands
}

/// Whether the wave sleeps before it next touches shared memory. This is the only sign of a wait
/// in unoptimised code, whose loops are long and keep everything on the stack.
fn sleeps_next(code: &Code, pc: u64, load: &Instruction) -> bool {
    let mut events =
        from(code, pc).skip(1).take(4 * REACH).filter_map(|(_, i)| match i.meaning() {
            Meaning::Control(Control::Sleep) => Some(true),
            Meaning::Control(
                Control::Barrier | Control::AwaitBarrier | Control::End | Control::SetPc,
            ) => Some(false),
            Meaning::Memory(MemoryOp::Cache { .. }) => None,
            // Unoptimised code may reach its temporaries through flat addresses.
            Meaning::Memory(_) if is_flat(&i) && !is_flat(load) => None,
            Meaning::Memory(_) => (!i.operands.is_stack()).then_some(false),
            _ => None,
        });
    events.next() == Some(true)
}

fn is_flat(instruction: &Instruction) -> bool {
    matches!(instruction.operands, Operands::Flat(FlatOperands { segment: Segment::Flat, .. }))
}

fn is_short_load(instruction: &Instruction) -> bool {
    !instruction.operands.is_stack()
        && matches!(
            instruction.meaning(),
            Meaning::Memory(MemoryOp::Move(Action::Load { .. }, ..=8))
        )
}

/// Whether a loop that holds this instruction could have a reason to load again.
fn blocks(instruction: &Instruction) -> bool {
    use Control::{AwaitBarrier, Barrier, Call, SwapPc};
    match instruction.meaning() {
        Meaning::Memory(
            MemoryOp::Move(Action::Load { .. }, _)
            | MemoryOp::Cache { .. }
            | MemoryOp::Time
            | MemoryOp::Cycles,
        ) => false,
        Meaning::Memory(_) | Meaning::Control(Barrier | AwaitBarrier | Call | SwapPc) => true,
        _ => false,
    }
}

fn from(code: &Code, mut pc: u64) -> impl Iterator<Item = (u64, Instruction)> + '_ {
    std::iter::from_fn(move || {
        let (at, instruction) = (pc, code.instruction(pc).ok()?);
        pc = pc.wrapping_add(instruction.size.into());
        Some((at, instruction))
    })
}

fn waits(code: &Code, variant: Variant, pc: u64, load: &Instruction) -> bool {
    let back_edge = from(code, pc).take(REACH).find_map(|(at, i)| {
        let (Meaning::Control(Control::Branch(..)), Operands::Scalar(operands)) =
            (i.meaning(), i.operands)
        else {
            return None;
        };
        let target = operands.branch_target(at);
        (pc.wrapping_sub(target) <= 4 * REACH as u64).then_some((target, at))
    });
    let Some((head, tail)) = back_edge else { return false };
    let body =
        || from(code, head).take(3 * REACH).take_while(|&(at, _)| at <= tail).map(|(_, i)| i);
    let effects = |instruction: &Instruction| effects_of(code.target, variant, instruction);
    let (Ok(load), Ok(steps)) =
        (effects(load), body().map(|i| effects(&i)).collect::<Result<Vec<_>, _>>())
    else {
        return false;
    };
    let steps = steps.concat();
    // A register may be written in the loop and still hold the same value each time round.
    let written =
        |place: &Place| steps.iter().any(|step| step.results.iter().any(|r| overlap(*r, *place)));
    let varies = |place: &Place| {
        steps.iter().any(|step| {
            step.results.iter().any(|result| overlap(*result, *place))
                && (step.issue.is_some() || step.sources.iter().any(written))
        })
    };
    !body().any(|i| blocks(&i)) && !load.iter().flat_map(|step| &step.steering).any(varies)
}

fn overlap(a: Place, b: Place) -> bool {
    let meet = |a: u16, a_len, b: u16, b_len| a < b + b_len && b < a + a_len;
    match (a, b) {
        (Place::Scalar(a, m), Place::Scalar(b, n)) => meet(a.into(), m, b.into(), n),
        _ => a.vectors().any(|register| b.vectors().contains(&register)),
    }
}
