//! Recognises the loads with which a loop waits.
//!
//! An atomic or volatile load of LDS, or on many chips one of work-group scope, is encoded like any
//! other. But a compiler hoists an ordinary load out of a loop that neither stores nor changes the
//! address, so one that is still there is polling.

use std::ops::RangeInclusive;

use super::builder::Variant;
use super::step::effects_of;
use crate::arch::Scope;
use crate::decode::code::Code;
use crate::decode::decoded::Instruction;
use crate::instruction::effects::{Issue, Place, Wait};
use crate::instruction::operands::{
    BufferOperands, FlatOperands, LdsOperands, Operands, Policy, Segment,
};
use crate::instruction::transfer::Action;
use crate::table::operation::{Control, Meaning, MemoryOp};

/// How far a waiting loop reaches on either side of its load, in instructions.
const REACH: usize = 24;

/// If `load` polls, from how far the loop lets it see stores. Its cache bits may give it more.
pub(super) fn scope_of_poll(
    code: &Code,
    variant: Variant,
    pc: u64,
    load: &Instruction,
) -> Option<Scope> {
    if !is_short_load(load) {
        return None;
    }
    // A compiler may copy the loop's first test out in front of it.
    let same_place = |other: &Instruction| {
        other.opcode.id == load.opcode.id && place_of(other) == place_of(load)
    };
    let nearby = code.instructions(pc).take(REACH).take_while(|(_, i)| !blocks(i));
    let mut copies = nearby.filter(|(_, i)| same_place(i));
    let body = (copies.find_map(|(at, i)| waiting_loop(code, variant, at, &i))).or_else(|| {
        sleeps_next(code, pc, load).then(|| pc..=pc.saturating_add(8 * REACH as u64))
    })?;
    let mut body = code.instructions(*body.start()).take_while(|(at, _)| body.contains(at));
    Some(if body.any(|(_, i)| invalidates(&i)) { Scope::Agent } else { Scope::Group })
}

/// Whether it invalidates the caches that hold other work-groups' stores back.
fn invalidates(instruction: &Instruction) -> bool {
    let Meaning::Memory(MemoryOp::Cache { scope, invalidates: true, .. }) = instruction.meaning()
    else {
        return false;
    };
    match (scope, &instruction.operands) {
        (Some(scope), _)
        | (None, Operands::Flat(FlatOperands { policy: Policy { scope, .. }, .. }))
        | (None, Operands::Buffer(BufferOperands { policy: Policy { scope, .. }, .. })) => {
            *scope >= Scope::Agent
        }
        _ => true,
    }
}

/// Whether it is a store that the next instruction waits for. A volatile store always is.
pub(super) fn is_awaited_store(
    code: &Code,
    variant: Variant,
    pc: u64,
    store: &Instruction,
) -> bool {
    let waits = |(_, next): (u64, Instruction)| {
        let queue = Issue::of_stores(code.target.arch).queue();
        let steps = effects_of(code.target, variant, &next).unwrap_or_default();
        steps.iter().any(|step| step.wait.is_some_and(|Wait(counts)| counts[queue] == 0))
    };
    let is_wait =
        |it: &(u64, Instruction)| matches!(it.1.meaning(), Meaning::Control(Control::WaitFor(_)));
    matches!(store.meaning(), Meaning::Memory(MemoryOp::Move(Action::Store { .. }, _)))
        && code.instructions(pc).skip(1).take_while(is_wait).any(waits)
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
        code.instructions(pc).skip(1).take(4 * REACH).filter_map(|(_, i)| match i.meaning() {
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

/// The loop that holds `load`, if all that it does is wait.
fn waiting_loop(
    code: &Code,
    variant: Variant,
    pc: u64,
    load: &Instruction,
) -> Option<RangeInclusive<u64>> {
    let back_edge = code.instructions(pc).take(REACH).find_map(|(at, i)| {
        let (Meaning::Control(Control::Branch(..)), Operands::Scalar(operands)) =
            (i.meaning(), i.operands)
        else {
            return None;
        };
        let target = operands.branch_target(at);
        (pc.wrapping_sub(target) <= 4 * REACH as u64).then_some((target, at))
    });
    let (head, tail) = back_edge?;
    let body = || {
        code.instructions(head).take(3 * REACH).take_while(|&(at, _)| at <= tail).map(|(_, i)| i)
    };
    let effects = |instruction: &Instruction| effects_of(code.target, variant, instruction);
    let (Ok(load), Ok(steps)) =
        (effects(load), body().map(|i| effects(&i)).collect::<Result<Vec<_>, _>>())
    else {
        return None;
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
    let is_polled = |place: &Place| {
        let loads = steps.iter().filter(|step| step.issue.is_some());
        let mut fixed = loads.filter(|step| !step.steering.iter().any(varies));
        fixed.any(|step| step.results.iter().any(|result| overlap(*result, *place)))
    };
    // A search tests each load against a new value, and a wait against the same one.
    let is_loaded = |place: &Place| {
        load.iter().flat_map(|step| &step.results).any(|result| overlap(*result, *place))
    };
    let after = code.instructions(pc).skip(1).take_while(|&(at, _)| at <= tail);
    let mut after = after.flat_map(|(_, i)| effects(&i).unwrap_or_default());
    let test = after.find(|step| step.sources.iter().any(is_loaded));
    let is_loop_invariant = |place: &Place| is_loaded(place) || !varies(place) || is_polled(place);
    let waits = !body().any(|i| blocks(&i))
        && !load.iter().flat_map(|step| &step.steering).any(varies)
        && test.is_none_or(|test| test.sources.iter().all(is_loop_invariant));
    waits.then_some(head..=tail)
}

fn overlap(a: Place, b: Place) -> bool {
    let meet = |a: u16, a_len, b: u16, b_len| a < b + b_len && b < a + a_len;
    match (a, b) {
        (Place::Scalar(a, m), Place::Scalar(b, n)) => meet(a.into(), m, b.into(), n),
        _ => a.vectors().any(|register| b.vectors().contains(&register)),
    }
}
