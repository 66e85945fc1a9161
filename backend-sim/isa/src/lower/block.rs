//! Lowers a basic block, and weaves the checks into it.

use super::builder::{Builder, Lowered, Variant};
use super::poll;
use crate::check::taint::rules;
use crate::check::waitcnt;
use crate::decode::code::Code;
use crate::decode::decoded::Instruction;
use crate::instruction::effects::Wait;
use crate::records::counters::Uses;
use crate::state::op::{Detail, Op};
use crate::state::tuning::Tuning;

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
}

/// A run of ops with no load issued and no wait between them, whose uses are checked together.
#[derive(Default)]
struct Stretch {
    first_op: usize,
    uses: Uses,
}

/// Lowers the instructions from `pc` up to the first that may change the flow or the mode.
pub(crate) fn lower(code: &Code, tuning: Tuning, pc: u64, variant: Variant) -> Block {
    let mut builder = Builder::new(code.target, tuning, variant);
    let (mut opcodes, mut addresses, mut stretch) = (Vec::new(), Vec::new(), Stretch::default());
    (builder.pc, builder.has_source) = (pc, code.landmarks.has_source);
    while !builder.ends_block && addresses.len() < MAX_INSTRUCTIONS {
        let first = builder.ops.len();
        match builder.next_instruction(code, &mut stretch) {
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
    let Builder { ops, pc: end, registers, .. } = builder;
    Block {
        variant,
        ops: ops.into(),
        end,
        registers,
        opcodes: opcodes.into(),
        addresses: addresses.into(),
    }
}

impl Builder {
    fn next_instruction(&mut self, code: &Code, stretch: &mut Stretch) -> Lowered<Instruction> {
        let instruction = code.instruction(self.pc)?;
        self.polls = poll::scope_of_poll(code, self.variant, self.pc, &instruction);
        self.is_awaited = self.variant.has(Variant::CHECKS)
            && poll::is_awaited_store(code, self.variant, self.pc, &instruction);
        if self.variant.has(Variant::CHECKS) {
            self.watch_entry(code);
        }
        for (operation, operands) in instruction.steps() {
            let first = self.ops.len();
            self.step(&instruction, operation, &operands)?;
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
                self.count(stretch);
            }
        }
        Ok(instruction)
    }

    fn check_uses(&mut self, stretch: &mut Stretch) {
        if let Some(uses) = stretch.uses.take() {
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
        if let Some(Wait(counts)) = effects.wait {
            self.emit(waitcnt::WAIT).immediate = u32::from_le_bytes(counts).into();
        } else if let Some(issue) = effects.issue {
            let (arch, next, tainted) =
                (self.target.arch, self.next_pc, self.variant.has(Variant::TAINTED));
            waitcnt::describe_issue(
                self.emit(waitcnt::ISSUE),
                arch,
                issue,
                &effects,
                next,
                tainted,
            );
        }
        stretch.first_op = self.ops.len();
    }
}
