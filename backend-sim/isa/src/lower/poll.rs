//! Recognises the loads with which a loop waits.
//!
//! An atomic or volatile load of LDS, or on many chips one of work-group scope, is encoded like any
//! other. But a compiler hoists an ordinary load out of a loop that neither stores nor changes the
//! address, so one that is still there is polling. What counts is the way round that a waiting wave
//! takes: a store on a path that gives up, or to another kind of memory, is no reason to load again.
//!
//! A loop that does store, or calls, must load again in any case. It polls if the value decides
//! whether it ends, and none of its stores has the load's address.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use super::builder::Variant;
use super::step::effects_of;
use super::wait_states::exits;
use crate::arch::Scope;
use crate::decode::code::Code;
use crate::decode::decoded::Instruction;
use crate::instruction::effects::{Effects, Issue, Place, Wait};
use crate::instruction::operands::{
    BufferOperands, FlatOperands, LdsOperands, Operands, Policy, Segment,
};
use crate::instruction::registers::{EXEC, SCC};
use crate::instruction::transfer::Action;
use crate::table::operation::{Control, Meaning, MemoryOp};

/// How far a waiting loop reaches on either side of its load, in instructions.
const REACH: usize = 24;
/// Likewise for one that does more, such as giving up after a time.
const LONGEST_LOOP: usize = 96;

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
        let is_same_variable = matches!((&other.operands, &load.operands),
            (Operands::Lds(theirs), Operands::Lds(ours)) if ours.offset != 0 && ours.offset == theirs.offset);
        other.opcode.id == load.opcode.id && (is_same_variable || place_of(other) == place_of(load))
    };
    let is_fork = |(_, i): (u64, Instruction)| {
        matches!(i.meaning(), Meaning::Control(Control::Branch(Some(_), _)))
    };
    let is_tested = code.instructions(pc).take(REACH / 2).any(is_fork);
    let nearby = code.instructions(pc).take(if is_tested { LONGEST_LOOP } else { REACH });
    let nearby = nearby.take_while(|(_, i)| match is_tested {
        true => !ends_wait(i, load),
        false => !disturbs(i, load),
    });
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

/// Whether one reaches LDS and the other global memory, so that neither can disturb the other.
fn is_apart(one: &Instruction, load: &Instruction) -> bool {
    let is_lds = |it: &Instruction| matches!(it.operands, Operands::Lds(_));
    matches!(one.meaning(), Meaning::Memory(_))
        && !is_flat(one)
        && !is_flat(load)
        && is_lds(one) != is_lds(load)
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

/// Whether it could change what `load` reads.
fn disturbs(instruction: &Instruction, load: &Instruction) -> bool {
    blocks(instruction) && !is_apart(instruction, load)
}

/// Whether a loop that holds it has a better reason for `load` than to wait for another wave's store.
fn ends_wait(instruction: &Instruction, load: &Instruction) -> bool {
    matches!(instruction.meaning(), Meaning::Control(Control::Barrier | Control::AwaitBarrier))
        || blocks(instruction) && place_of(instruction) == place_of(load)
}

/// Whether the value of the load at `pc` reaches a branch that leaves the loop.
fn decides_exit(code: &Code, variant: Variant, pc: u64, body: &RangeInclusive<u64>) -> bool {
    let is_exec = |place: &Place| matches!(place, Place::Scalar(EXEC, _));
    let mut carriers = Vec::<Place>::new();
    for (at, i) in code.instructions(pc).take(REACH).take_while(|(at, _)| body.contains(at)) {
        for step in effects_of(code.target, variant, &i).unwrap_or_default() {
            let carries = |place: &Place| carriers.iter().any(|it| overlap(*it, *place));
            if matches!(i.meaning(), Meaning::Control(Control::Branch(Some(_), _)))
                && step.steering.iter().any(carries)
                && exits(at, &i).into_iter().flatten().any(|it| !body.contains(&it))
            {
                return true;
            }
            // An `if` narrows `EXEC` and then restores it, which says nothing of the loop's end.
            let is_derived = at == pc || step.sources.iter().any(|it| !is_exec(it) && carries(it));
            let sets_exec = i.opcode.name.contains("exec_b") || i.opcode.name.starts_with("v_cmpx");
            let mut results = step.results;
            if sets_exec {
                results = [Place::Scalar(EXEC, 2)].into_iter().collect();
            } else if i.opcode.name.starts_with("s_cmp") {
                results.push(Place::Scalar(SCC, 1));
            }
            carriers.retain(|it| !results.iter().any(|result| overlap(*result, *it)));
            carriers.extend(results.into_iter().filter(|_| is_derived));
        }
    }
    false
}

/// A short loop that holds the instruction at `pc`, and nothing that blocks.
fn simple_loop(code: &Code, pc: u64) -> Option<RangeInclusive<u64>> {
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
    let mut body = code.instructions(head).take(3 * REACH).take_while(|&(at, _)| at <= tail);
    (!body.any(|(_, i)| blocks(&i))).then_some(head..=tail)
}

/// The code that spans some way from `load` back to itself, with nothing on it that `is_barred`.
fn way_round(
    code: &Code,
    (pc, load): (u64, &Instruction),
    is_barred: fn(&Instruction, &Instruction) -> bool,
) -> Option<RangeInclusive<u64>> {
    // Breadth first, so that the code after the loop cannot use up the bound on blocks.
    let mut pending = VecDeque::from([(pc.wrapping_add(load.size.into()), pc..=pc)]);
    let mut seen = Vec::new();
    while let Some((start, span)) = pending.pop_front().filter(|_| seen.len() < REACH) {
        if seen.contains(&start) {
            continue;
        }
        seen.push(start);
        for (at, i) in code.instructions(start).take(REACH) {
            let span = start.min(*span.start())..=at.max(*span.end());
            if at == pc {
                return Some(span);
            } else if is_barred(&i, load) || at.abs_diff(pc) > 8 * LONGEST_LOOP as u64 {
                break;
            }
            match (i.meaning(), &i.operands) {
                (Meaning::Control(Control::Branch(tested, _)), Operands::Scalar(operands)) => {
                    pending.extend(tested.map(|_| (at.wrapping_add(4), span.clone())));
                    pending.push_back((operands.branch_target(at), span));
                    break;
                }
                (Meaning::Control(Control::End | Control::SetPc), _) => break,
                _ => {}
            }
        }
    }
    None
}

/// The loop that holds `load`, if all that it does is wait.
fn waiting_loop(
    code: &Code,
    variant: Variant,
    pc: u64,
    load: &Instruction,
) -> Option<RangeInclusive<u64>> {
    let simple = simple_loop(code, pc);
    let is_simple = simple.is_some();
    let idle = || way_round(code, (pc, load), disturbs);
    let busy =
        || way_round(code, (pc, load), ends_wait).filter(|it| decides_exit(code, variant, pc, it));
    let (head, tail) = simple.or_else(idle).or_else(busy)?.into_inner();
    let body = || {
        code.instructions(head)
            .take(2 * LONGEST_LOOP)
            .take_while(|&(at, _)| at <= tail)
            .map(|(_, i)| i)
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
    let is_compared =
        |test: &Effects| test.results.iter().all(|it| matches!(it, Place::Scalar(..)));
    let waits = (is_simple || test.as_ref().is_some_and(is_compared))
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
