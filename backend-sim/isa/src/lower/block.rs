//! Lowers a basic block, and weaves the checks into it.

use std::ops::Range;

use smallvec::SmallVec;

use super::builder::{Builder, Lowered, Variant};
use super::defer::Deferral;
use super::flight::Flight;
use super::liveness::Liveness;
use super::poll;
use super::tallies::Tallies;
use super::wait_states::Window;
use crate::check::taint::rules;
use crate::check::waitcnt;
use crate::decode::code::Code;
use crate::decode::decoded::Instruction;
use crate::exec::deferred::Deferred;
use crate::instruction::operands::Operands;
use crate::records::counters::{Exposure, Uses};
use crate::records::tally::{Change, Tally};
use crate::state::op::{Detail, Op};
use crate::state::tuning::Tuning;
use crate::state::wave::{State, mode};
use crate::table::operation::Operation;

/// Bounds how far a wave can run past its budget.
const MAX_INSTRUCTIONS: usize = 256;

pub(crate) struct Block {
    pub(crate) variant: Variant,
    pub(crate) ops: Box<[Op]>,
    /// The changes to the wait counters that follow the last op.
    pub(crate) tally: Option<Tally>,
    /// The wave's state after that, if it is no longer ready.
    pub(crate) stop: Option<State>,
    /// The address just after the last instruction.
    pub(crate) end: u64,
    /// How many vectors a wave must have.
    pub(crate) registers: usize,
    pub(crate) opcodes: Box<[u16]>,
    /// Each instruction's address.
    pub(crate) addresses: Box<[u64]>,
    /// The uses that no op checks. If one is in danger, run the [`Variant::EXPOSED`] block instead.
    pub(crate) exposures: Box<[Exposure]>,
    /// By instruction, the values that no op has computed yet. A wave that leaves there needs them.
    pub(crate) exits: Box<[(u64, Box<[Deferred]>)]>,
    /// Each change to the wait counters, and the instructions at which it is due but has not been made.
    pub(crate) changes: Box<[(Range<u64>, Change)]>,
}

/// A run of ops with no load issued and no wait between them, whose uses are checked together.
#[derive(Default)]
struct Stretch {
    /// Present if wait states are checked.
    window: Option<Window>,
    first_op: usize,
    uses: Uses,
    /// Absent if every use is to be checked, and every change to the counters made, in its place.
    flight: Option<Flight>,
    tallies: Tallies,
}

/// Lowers the instructions from `pc` up to the first that may change the flow or the mode.
pub(crate) fn lower(
    code: &Code,
    liveness: &Liveness,
    tuning: Tuning,
    pc: u64,
    variant: Variant,
) -> Block {
    let mut builder = Builder::new(code.target, tuning, variant);
    let (mut opcodes, mut addresses, mut stretch) = (Vec::new(), Vec::new(), Stretch::default());
    stretch.flight = (tuning.takes_shortcuts && !variant.has(Variant::EXPOSED)).then(Flight::new);
    stretch.tallies.keeps_tickets = stretch.flight.is_none();
    (builder.pc, builder.has_source) = (pc, code.landmarks.has_source);
    stretch.window =
        variant.has(Variant::CHECKS).then(|| Window::new(code.target, variant)).flatten();
    // The check that follows uninitialised values looks at each instruction's operands.
    let defers = !variant.has(Variant::TAINTED | mode::INDEXING | mode::SKIP_VECTOR);
    let mut deferral =
        (tuning.takes_shortcuts && defers).then(|| Deferral::new(code, liveness, variant.lanes()));
    while !builder.ends_block && addresses.len() < MAX_INSTRUCTIONS {
        let first = builder.ops.len();
        match builder.next_instruction(code, &mut stretch, deferral.as_mut()) {
            Ok(instruction) => opcodes.extend(instruction.opcodes().map(|opcode| opcode.id)),
            Err(fault) => {
                builder.ops.truncate(first);
                builder.fault(fault);
                break;
            }
        }
        addresses.push(builder.pc);
        builder.pc = builder.next_pc;
    }
    builder.check_uses(&mut stretch);
    let tally = stretch.tallies.close(&builder, u64::MAX);
    let ends = [pc, addresses.last().copied().unwrap_or(pc)];
    stretch.window.take().into_iter().for_each(|it| builder.check_wait_states(it, code, ends));
    deferral.iter_mut().for_each(|deferral| deferral.flush(&mut builder));
    let Builder { ops, pc: end, registers, stop, .. } = builder;
    Block {
        variant,
        ops: if tuning.takes_shortcuts { fold_staging(ops) } else { ops }.into(),
        tally,
        stop,
        end,
        registers,
        opcodes: opcodes.into(),
        addresses: addresses.into(),
        exposures: stretch.flight.map_or_else(Box::default, |flight| flight.exposures.into()),
        exits: deferral.map_or_else(Box::default, |deferral| deferral.exits.into()),
        changes: stretch.tallies.changes.into(),
    }
}

/// Leaves the ops that spread a scalar over a register to the op after them, where that can stage.
fn fold_staging(ops: Vec<Op>) -> Vec<Op> {
    let mut folded: Vec<Op> = Vec::with_capacity(ops.len());
    for op in ops.into_iter().rev() {
        if let (Detail::Splat, Some(next)) = (&op.detail, folded.last_mut())
            && next.handler.can_stage
            && next.staging.prepend(op.scalar[0], op.dst)
        {
            continue;
        }
        folded.push(op);
    }
    folded.reverse();
    folded
}

impl Builder {
    fn next_instruction(
        &mut self,
        code: &Code,
        stretch: &mut Stretch,
        mut deferral: Option<&mut Deferral<'_>>,
    ) -> Lowered<Instruction> {
        let instruction = code.instruction(self.pc)?;
        self.polls = poll::scope_of_poll(code, self.variant, self.pc, &instruction);
        self.is_awaited = self.variant.has(Variant::CHECKS)
            && poll::is_awaited_store(code, self.variant, self.pc, &instruction);
        if self.variant.has(Variant::CHECKS) {
            self.watch_entry(code);
        }
        let mut steps = SmallVec::<[_; 1]>::new();
        for (operation, operands) in instruction.steps() {
            let first = self.ops.len();
            self.step(&instruction, operation, &operands)?;
            if let Some(deferral) = &mut deferral {
                deferral.step(self, first, (operation, &operands), instruction.second.is_some());
            }
            if self.variant.has(Variant::TAINTED)
                && let Some(step) = self.taint_step(operation, &operands)
            {
                let mut op = self.op(rules::FOLLOW, Detail::Taint(Box::new(step)));
                rules::describe(&mut op, self.tuning);
                self.ops.insert(first, op);
            }
            if self.variant.has(Variant::CHECKS) {
                self.dataflow.step(&self.effects, operation.accumulates());
                self.watch_return(code, &instruction);
                steps.push(self.effects.clone());
                self.count(stretch, (operation, &operands), self.ops.len() - first);
            }
        }
        if let Some(window) = &mut stretch.window {
            window.push(self.pc, &instruction, &steps);
        }
        Ok(instruction)
    }

    fn check_uses(&mut self, stretch: &mut Stretch) {
        let flight = &mut stretch.flight;
        if let Some(uses) =
            stretch.uses.take(|used| flight.as_mut().is_none_or(|it| it.needs_check(used)))
        {
            stretch.tallies.keeps_tickets = true;
            self.catch_up(stretch, self.pc);
            self.ops.insert(stretch.first_op, self.op(waitcnt::CHECK, Detail::Uses(uses)));
        }
    }

    /// Makes the pending changes to the counters, for the instruction at `pc` to see.
    fn catch_up(&mut self, stretch: &mut Stretch, pc: u64) {
        if let Some(op) = stretch.tallies.close_as_op(self, pc) {
            self.ops.insert(stretch.first_op, op);
            stretch.first_op += 1;
        }
    }

    /// Keeps the wait counters up with the step just lowered, which has the last `own` ops.
    fn count(&mut self, stretch: &mut Stretch, step: (&Operation, &Operands), own: usize) {
        let effects = std::mem::take(&mut self.effects);
        stretch.uses.note(self.pc, &effects);
        if stretch.tallies.shows_to(step, &effects, &self.ops[self.ops.len() - own..]) {
            self.catch_up(stretch, self.pc);
        }
        let change = match (effects.wait, effects.issue) {
            (Some(wait), _) => Change::Wait(stretch.tallies.without_flats(wait)),
            (_, Some(it)) => {
                stretch.tallies.note_issue(self.target.arch.family, it, step.1);
                Change::Issue(waitcnt::issued(self.target.arch, self.pc, it, &effects))
            }
            _ => return,
        };
        self.check_uses(stretch);
        let lag = stretch.tallies.lag();
        self.ops.iter_mut().rev().take(own).for_each(|op| op.lag = lag);
        match (&mut stretch.flight, &change) {
            (Some(flight), Change::Wait(wait)) => flight.wait(*wait),
            (Some(flight), Change::Issue(it)) => {
                flight.issue(it.queue, it.capacity, it.slots.clone())
            }
            (None, _) => {}
        }
        stretch.tallies.push(self.pc, change);
        stretch.first_op = self.ops.len();
        if stretch.flight.is_none() {
            self.catch_up(stretch, self.next_pc);
        }
    }
}
