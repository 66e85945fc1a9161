//! What the memory instructions share: their counters, caches, addresses and values.

use super::builder::{Builder, Lowered, Variant};
use super::operand::{SPARE, STAGED};
use crate::arch::Scope;
use crate::base::lane::Type;
use crate::check::order::{INVALIDATE, INVALIDATE_GROUP, WRITE_BACK};
use crate::exec::narrow::TRANSPOSE;
use crate::exec::scalar::{CYCLES, FENCE, TIME};
use crate::exec::scalar_memory;
use crate::instruction::atomic::Atomic;
use crate::instruction::effects::{Issue, Place};
use crate::instruction::image::ImageOp;
use crate::instruction::operands::{Operands, Policy, ScalarMemoryOperands, Values};
use crate::instruction::registers::{NULL, Register};
use crate::instruction::transfer::{Action, Part, Transfer, Transposition};
use crate::state::op::{Detail, Scalar};
use crate::table::operation::MemoryOp;

impl Builder {
    pub(super) fn memory(&mut self, op: MemoryOp, operands: &Operands) -> Lowered {
        let arch = self.target.arch;
        let vector = |policy: Policy| {
            let stores = match op {
                MemoryOp::Move(Action::Atomic { .. }, _) => !policy.returns,
                MemoryOp::Move(action, _) | MemoryOp::ByLane(action) => {
                    matches!(action, Action::Store { .. })
                }
                MemoryOp::Formatted { store, .. } => store,
                MemoryOp::Image(op) => op == ImageOp::Store,
                MemoryOp::Cache { writes_back, .. } => writes_back,
                _ => false,
            };
            (if stores { Issue::of_stores(arch) } else { Issue::Vector }, policy.scope)
        };
        let (issue, encoded_scope) = match operands {
            Operands::ScalarMemory(_) => (Issue::Scalar, Scope::Agent),
            Operands::Flat(flat) => vector(flat.policy),
            Operands::Buffer(buffer) => vector(buffer.policy),
            Operands::Image(image) => vector(image.policy),
            _ => (Issue::Lds, Scope::Group),
        };
        (self.effects.issue, self.effects.private) = (Some(issue), operands.is_stack());
        match (op, operands) {
            (MemoryOp::Cache { scope, invalidates, writes_back }, _) => {
                self.effects.issue.take_if(|_| !arch.caches.counted);
                let is_wide = scope.unwrap_or(encoded_scope) >= Scope::Agent;
                let is_system = scope.unwrap_or(encoded_scope) == Scope::System;
                // A work-group's waves take turns on one host thread.
                if is_wide {
                    self.emit(FENCE);
                }
                if writes_back && is_wide && self.variant.has(Variant::CHECKS) {
                    self.emit(WRITE_BACK).immediate = is_system.into();
                }
                if invalidates && self.variant.has(Variant::CHECKS) {
                    self.emit(if is_wide { INVALIDATE } else { INVALIDATE_GROUP }).immediate =
                        is_system.into();
                }
                Ok(())
            }
            (MemoryOp::Image(op), Operands::Image(operands)) => self.image(op, operands),
            (_, Operands::ScalarMemory(operands)) => self.scalar_memory(op, operands),
            (_, Operands::Lds(operands)) => self.lds(op, operands),
            (_, Operands::Flat(operands)) => self.flat(op, operands),
            (_, Operands::Buffer(operands)) => self.buffer(op, operands),
            _ => Err(self.illegal()),
        }
    }

    pub(super) fn address(&mut self, number: u16, words: u16) -> Lowered<Register> {
        let register = self.vector_source(number, words, false)?;
        Ok(self.steers(register))
    }

    pub(super) fn scalar_address(&mut self, number: u8, words: u16) -> Lowered<Scalar> {
        if number == NULL && words <= 2 {
            return Ok(Scalar::ZERO);
        }
        let register = self.scalar_registers(number, words)?;
        self.effects.steering.push(Place::Scalar(register, words));
        Ok(Scalar::register(register))
    }

    pub(super) fn transfer(
        &mut self,
        action: Action,
        bytes: u8,
        values: Values,
        synchronises: bool,
    ) -> Lowered<Transfer> {
        let action = match action {
            Action::Load { signed, part: Part::Low } if self.target.sram_ecc => {
                Action::Load { signed, part: Part::LowAlone }
            }
            Action::Load { signed, part: Part::High } if self.target.sram_ecc => {
                Action::Load { signed, part: Part::HighAlone }
            }
            Action::Atomic { atomic: Atomic::FloatAdd, returns }
                if bytes == 4 && self.atomic_add_flushes() =>
            {
                Action::Atomic { atomic: Atomic::FlushingFloatAdd, returns }
            }
            other => other,
        };
        let mut transfer = Transfer { synchronises, ..Transfer::new(action, bytes) };
        transfer.hints.traced_width = if self.has_source { bytes } else { 0 };
        let words = transfer.words();
        if transfer.writes_memory() {
            transfer.data = self.vector_source(values.data, words, values.accumulator)?;
        }
        match action {
            Action::Load { .. } => transfer.hints.slot = self.dataflow.load(true),
            Action::Store { part } => {
                if let (Some(source), ..=2) = (self.effects.sources.last_mut(), bytes) {
                    source.halve(part.is_high());
                }
                let computed = self.dataflow.of(&[Place::Vector(transfer.data, words)]).computed;
                transfer.hints.computed_from = computed;
                transfer.hints.lanes_loads = computed & self.dataflow.by_lane;
            }
            Action::Atomic { returns, .. } => transfer.hints.direct = returns,
        }
        if matches!(action, Action::Atomic { atomic, .. } if atomic.has_second_operand()) {
            let number = values.second.unwrap_or(values.data + words);
            transfer.second = self.vector_source(number, words, values.accumulator)?;
        }
        if transfer.writes_registers() {
            transfer.dst = self.vector_result(values.dst, words, values.accumulator)?;
        }
        if let (Action::Load { part, .. }, Some(result)) = (action, self.effects.results.last_mut())
            && part.merges()
            && bytes <= 2
        {
            result.halve(part.is_high());
        }
        Ok(transfer)
    }

    /// A load into temporaries, from where [`Self::transpose`] takes it.
    pub(super) fn untransposed(bytes: u8) -> Transfer {
        let action = Action::Load { signed: false, part: Part::Whole };
        Transfer { dst: STAGED[0], ..Transfer::new(action, bytes) }
    }

    pub(super) fn transpose(&mut self, transposition: Transposition, values: Values) -> Lowered {
        // A run of three registers may start at any.
        let words = transposition.words();
        let (pieces, each) = if words == 3 { (3, 1) } else { (1, words) };
        let dst = self.vector_result(values.dst, each, values.accumulator)?;
        for piece in 1..pieces {
            self.vector_result(values.dst + piece, 1, values.accumulator)?;
        }
        let op = self.emit(TRANSPOSE);
        (op.dst, op.src[0], op.detail) = (dst, STAGED[0], Detail::Transposition(transposition));
        Ok(())
    }

    /// LDS follows the denormal mode, and global memory ignores it.
    fn atomic_add_flushes(&self) -> bool {
        match self.effects.issue {
            Some(Issue::Lds) => self.mode_field(Type::F32, 4) == 0,
            _ => self.target.arch.atomic_add_flushes,
        }
    }

    fn scalar_memory(&mut self, op: MemoryOp, operands: &ScalarMemoryOperands) -> Lowered {
        let ScalarMemoryOperands { data, policy, .. } = *operands;
        let (is_direct, base_words, mut action, bytes) = match op {
            MemoryOp::Move(action, bytes) => (true, 2, action, bytes),
            MemoryOp::ScalarBuffer(action, bytes) => (false, 4, action, bytes),
            clock => {
                let dst = self.scalar_result(data, 2)?;
                let is_cycles = matches!(clock, MemoryOp::Cycles);
                self.emit(if is_cycles { CYCLES } else { TIME }).scalar_dst = dst;
                return Ok(());
            }
        };
        let base = self.scalar_address(operands.base, base_words)?;
        let offset = self.scalar_address(operands.scalar_offset, 1)?;
        let (words, mut values) = (u16::from(bytes).div_ceil(4), 1);
        if let Action::Atomic { atomic, returns } = &mut action {
            *returns = policy.returns;
            values += u16::from(atomic.has_second_operand());
        }
        let mut transfer = Transfer {
            synchronises: policy.scope > Scope::Wave,
            dst: SPARE[0],
            second: words,
            ..Transfer::new(action, bytes)
        };
        match action {
            Action::Load { .. } => transfer.hints.slot = self.dataflow.load(false),
            Action::Store { .. } => {}
            Action::Atomic { returns, .. } => transfer.hints.direct = returns,
        }
        let mut register = self.scalar_registers(data, words * values)?;
        if transfer.writes_memory() {
            self.effects.sources.push(Place::Scalar(register, words * values));
        }
        if transfer.writes_registers() {
            register = self.scalar_result(data, words)?;
        }
        let op = self.emit(if is_direct {
            scalar_memory::direct_for(&transfer)
        } else {
            scalar_memory::BUFFER
        });
        (op.scalar, op.scalar_dst, op.src[0]) = ([base, offset], register, SPARE[1]);
        op.immediate = operands.offset as u64;
        op.detail = Detail::Transfer(transfer);
        Ok(())
    }
}
