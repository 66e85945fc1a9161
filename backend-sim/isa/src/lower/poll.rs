//! Recognises the loads with which a loop waits.
//!
//! An atomic or volatile load of LDS, or one of work-group scope on gfx90a, is encoded like any
//! other. But a compiler hoists an ordinary load out of a loop that neither stores nor changes the
//! address, so one that is still there is polling.

use super::{Effects, Place, effects};
use crate::Program;
use crate::decode::{Instruction, decode};
use crate::exec::access::Action;
use crate::table::{Control, Encoding, Meaning, MemoryOp};

/// How far a waiting loop reaches on either side of its load, in instructions.
const REACH: usize = 24;

pub(super) fn is_poll(program: &Program, pc: u64, load: &Instruction) -> bool {
    // A compiler may copy the loop's first test out in front of it.
    let same_place = |other: &Instruction| (other.bits ^ load.bits) << 8 == 0;
    let mut nearby = from(program, pc).take(REACH).take_while(|(_, i)| !blocks(i));
    is_short_load(load)
        && (sleeps_next(program, pc)
            || nearby.any(|(at, i)| same_place(&i) && waits(program, at, &i)))
}

/// Whether the wave sleeps before it next touches shared memory. This is the only sign of a wait
/// in unoptimised code, whose loops are long and keep everything on the stack.
fn sleeps_next(program: &Program, pc: u64) -> bool {
    let mut events =
        from(program, pc).skip(1).take(4 * REACH).filter_map(|(_, i)| match i.opcode.meaning {
            Meaning::Control(Control::Sleep) => Some(true),
            Meaning::Control(Control::Barrier | Control::End | Control::SetPc) => Some(false),
            Meaning::Memory(MemoryOp::Cache { .. }) => None,
            Meaning::Memory(_) => (!is_stack(&i)).then_some(false),
            _ => None,
        });
    events.next() == Some(true)
}

/// Compilers keep the scratch descriptor in the first four scalar registers.
fn is_stack(instruction: &Instruction) -> bool {
    match instruction.encoding {
        Encoding::Mubuf => instruction.field(48, 5) == 0,
        encoding => encoding == Encoding::Scratch,
    }
}

fn is_short_load(instruction: &Instruction) -> bool {
    !is_stack(instruction)
        && matches!(
            instruction.opcode.meaning,
            Meaning::Memory(MemoryOp::Move(Action::Load { .. }, ..=8))
        )
}

/// Whether a loop that holds this instruction could have a reason to load again.
fn blocks(instruction: &Instruction) -> bool {
    use Control::{Barrier, Call, SwapPc};
    match instruction.opcode.meaning {
        Meaning::Memory(
            MemoryOp::Move(Action::Load { .. }, _)
            | MemoryOp::Cache { .. }
            | MemoryOp::Time
            | MemoryOp::Cycles,
        ) => false,
        Meaning::Memory(_) | Meaning::Control(Barrier | Call | SwapPc) => true,
        _ => false,
    }
}

fn from(program: &Program, mut pc: u64) -> impl Iterator<Item = (u64, Instruction)> + '_ {
    std::iter::from_fn(move || {
        let (at, instruction) = (pc, decode(program.target, program.code_at(pc)).ok()?);
        pc = pc.wrapping_add(instruction.size.into());
        Some((at, instruction))
    })
}

fn waits(program: &Program, pc: u64, load: &Instruction) -> bool {
    let back_edge = from(program, pc).take(REACH).find_map(|(at, i)| {
        let target = i.branch_target(at);
        let branches = matches!(i.opcode.meaning, Meaning::Control(Control::Branch(..)));
        (branches && pc.wrapping_sub(target) <= 4 * REACH as u64).then_some((target, at))
    });
    let Some((head, tail)) = back_edge else { return false };
    let body =
        || from(program, head).take(3 * REACH).take_while(|&(at, _)| at <= tail).map(|(_, i)| i);
    let Ok(load) = effects(program.target, load) else { return false };
    let Ok(steps) =
        body().map(|i| effects(program.target, &i)).collect::<Result<Vec<Effects>, _>>()
    else {
        return false;
    };
    // A register may be written in the loop and still hold the same value each time round.
    let written =
        |place: &Place| steps.iter().any(|step| step.results.iter().any(|r| overlap(*r, *place)));
    let varies = |place: &Place| {
        steps.iter().any(|step| {
            step.results.iter().any(|result| overlap(*result, *place))
                && (step.issue.is_some() || step.sources.iter().any(written))
        })
    };
    !body().any(|i| blocks(&i)) && !load.steering.iter().any(varies)
}

fn overlap(a: Place, b: Place) -> bool {
    let meet = |a: u16, a_len, b: u16, b_len| a < b + b_len && b < a + a_len;
    match (a, b) {
        (Place::Scalar(a, m), Place::Scalar(b, n)) => meet(a.into(), m, b.into(), n),
        (Place::Vector(a, m), Place::Vector(b, n)) => meet(a, m, b, n),
        _ => false,
    }
}
