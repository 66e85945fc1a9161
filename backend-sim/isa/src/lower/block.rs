//! Lowers a basic block, and weaves the checks into it.

use smallvec::SmallVec;

use super::builder::{Builder, Lowered, Variant};
use super::defer::Deferral;
use super::flight::Flight;
use super::liveness::Liveness;
use super::poll;
use super::wait_states::Window;
use crate::check::taint::rules;
use crate::check::waitcnt;
use crate::decode::code::Code;
use crate::decode::decoded::Instruction;
use crate::exec::deferred::Deferred;
use crate::records::counters::{Exposure, Uses};
use crate::state::op::{Detail, Op};
use crate::state::tuning::Tuning;
use crate::state::wave::mode;

/// Bounds how far a wave can run past its budget.
const MAX_INSTRUCTIONS: usize = 256;

pub(crate) struct Block {
    pub(crate) variant: Variant,
    pub(crate) ops: Box<[Op]>,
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
}

/// A run of ops with no load issued and no wait between them, whose uses are checked together.
#[derive(Default)]
struct Stretch {
    /// Present if wait states are checked.
    window: Option<Window>,
    first_op: usize,
    uses: Uses,
    /// Absent if every use is to be checked in its place.
    flight: Option<Flight>,
    /// The last op that updates the counters, while nothing since has looked at them.
    last_update: Option<usize>,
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
    stretch.window.take().into_iter().for_each(|it| builder.check_wait_states(it, code, pc));
    deferral.iter_mut().for_each(|deferral| deferral.flush(&mut builder));
    let Builder { ops, pc: end, registers, .. } = builder;
    Block {
        variant,
        ops: if tuning.takes_shortcuts { fold_staging(ops) } else { ops }.into(),
        end,
        registers,
        opcodes: opcodes.into(),
        addresses: addresses.into(),
        exposures: stretch.flight.map_or_else(Box::default, |flight| flight.exposures.into()),
        exits: deferral.map_or_else(Box::default, |deferral| deferral.exits.into()),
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
                if operation.may_read_counters() {
                    stretch.last_update = None;
                }
                steps.push(self.effects.clone());
                self.count(stretch);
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
            stretch.last_update = None;
            self.ops.insert(stretch.first_op, self.op(waitcnt::CHECK, Detail::Uses(uses)));
        }
    }

    /// Keeps the wait counters up with the step just lowered.
    fn count(&mut self, stretch: &mut Stretch) {
        let effects = std::mem::take(&mut self.effects);
        stretch.uses.note(self.pc, &effects);
        if effects.issue.is_none() && effects.wait.is_none() {
            return;
        }
        self.check_uses(stretch);
        if let Some(wait) = effects.wait {
            let index = stretch.last_update.unwrap_or_else(|| {
                self.emit(waitcnt::WAIT);
                self.ops.len() - 1
            });
            waitcnt::add_wait(&mut self.ops[index], wait);
            if let Some(flight) = &mut stretch.flight {
                flight.wait(wait);
                stretch.last_update = Some(index);
            }
        } else if let Some(issue) = effects.issue {
            let (arch, next, tainted) =
                (self.target.arch, self.next_pc, self.variant.has(Variant::TAINTED));
            let op = self.emit(waitcnt::issue_for(issue.queue()));
            waitcnt::describe_issue(op, arch, issue, &effects, next, tainted);
            if let Some(flight) = &mut stretch.flight {
                flight.issue(issue.queue(), op.scalar[0].constant, op.dst..op.dst + op.src[0]);
                stretch.last_update = Some(self.ops.len() - 1);
            }
        }
        stretch.first_op = self.ops.len();
    }
}
