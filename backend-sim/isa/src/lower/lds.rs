//! Lowers the instructions of the local data share.

use super::builder::{Builder, Lowered, Variant, unsupported};
use super::operand::{Operand, SPARE};
use crate::check::taint::moves;
use crate::exec::access::{COUNT, LANE_ADDRESSES, LOCAL};
use crate::exec::cross_lane::{PULL, PUSH};
use crate::exec::plain_access;
use crate::instruction::atomic::Atomic;
use crate::instruction::operands::{LdsOperands, Values};
use crate::instruction::permutation::Permutation;
use crate::instruction::registers::{M0, Register};
use crate::instruction::transfer::{Action, Transfer, Transposition};
use crate::state::op::{Detail, Scalar};
use crate::table::operation::MemoryOp;

impl Builder {
    pub(super) fn local(&mut self, transfer: Transfer, address: Register, offset: u32) {
        let op = self.emit(plain_access::local(&transfer).unwrap_or(LOCAL));
        (op.src[0], op.immediate, op.detail) = (address, offset.into(), Detail::Transfer(transfer));
    }

    /// Gives each lane an address `stride` past the last, from this many low bits of `M0`.
    pub(super) fn lane_addresses(&mut self, m0_bits: u32, stride: u8) -> Lowered<Register> {
        if m0_bits > 0 {
            self.scalar_address(M0, 1)?;
        }
        let op = self.emit(LANE_ADDRESSES);
        (op.dst, op.immediate, op.scalar[0]) =
            (SPARE[1], (1 << m0_bits) - 1, Scalar::constant(stride.into()));
        Ok(SPARE[1])
    }

    pub(super) fn lds(&mut self, op: MemoryOp, operands: &LdsOperands) -> Lowered {
        let LdsOperands { values, address, global_share, .. } = *operands;
        let (offset, accumulator) = (u32::from(operands.offset), values.accumulator);
        if global_share && !matches!(op, MemoryOp::GlobalSync(_)) {
            return Err(unsupported("the global data share"));
        }
        match op {
            MemoryOp::Move(action, bytes) => {
                let address = self.address(address, 1)?;
                let mut transfer = self.transfer(action, bytes, values, self.polls.is_some())?;
                if let Action::Atomic {
                    atomic: Atomic::CompareSwap | Atomic::FloatCompareSwap, ..
                } = action
                    && self.target.arch.lds_compares_first
                {
                    std::mem::swap(&mut transfer.data, &mut transfer.second);
                }
                self.local(transfer, address, offset);
            }
            MemoryOp::Pair(action, bytes, stride) => {
                let mut address = self.address(address, 1)?;
                let later = Values {
                    dst: values.dst + u16::from(bytes / 4),
                    data: values.second.unwrap_or(values.data),
                    ..values
                };
                let mut first = self.transfer(action, bytes, values, false)?;
                let mut second = self.transfer(action, bytes, later, false)?;
                // The first half must not overwrite what the second has yet to read.
                let overwritten = first.dst..first.dst + first.words();
                if first.writes_registers() && overwritten.contains(&address) {
                    self.copy(Operand::Vector(address), SPARE[1]);
                    address = SPARE[1];
                }
                if first.writes_registers() && first.writes_memory() {
                    (0..first.words())
                        .for_each(|w| self.copy(Operand::Vector(second.data + w), SPARE[0] + w));
                    second.data = SPARE[0];
                }
                let unit = u32::from(bytes) * u32::from(stride);
                // Halves that lie far apart may belong to two arrays, and share one's source line.
                let distance = (offset & 255).abs_diff(offset >> 8) * u32::from(stride);
                let width =
                    if distance <= 2 { first.hints.traced_width * (distance as u8 + 1) } else { 0 };
                (first.hints.traced_width, second.hints.traced_width) = (width, width);
                self.local(first, address, (offset & 255) * unit);
                self.local(second, address, (offset >> 8) * unit);
            }
            MemoryOp::ByLane(action) => {
                let address = self.lane_addresses(16, 4)?;
                let transfer = self.transfer(action, 4, values, false)?;
                self.local(transfer, address, offset);
            }
            MemoryOp::Transposed { bits, bytes } => {
                let address = self.address(address, 1)?;
                self.local(Self::untransposed(bytes), address, offset);
                self.transpose(Transposition { bits, bytes, lanes: 16, shared: false }, values)?;
            }
            MemoryOp::Swizzle => {
                let source = self.vector_source(address, 1, false)?;
                let dst = self.vector_result(values.dst, 1, accumulator)?;
                let pattern = Permutation::swizzle(offset);
                if self.variant.has(Variant::CHECKS) {
                    let op = self.emit(moves::SWIZZLE);
                    (op.dst, op.src[0], op.detail) =
                        (dst, source, Detail::Permutation(Box::new(pattern)));
                }
                self.permute(pattern, source, dst, 1);
            }
            MemoryOp::Pull { .. } | MemoryOp::Push => {
                let lanes = self.vector_source(address, 1, false)?;
                let data = self.vector_source(values.data, 1, accumulator)?;
                let dst = self.vector_result(values.dst, 1, accumulator)?;
                let reach =
                    if self.target.arch.permutes_whole_wave { self.variant.lanes() } else { 32 };
                let inactive =
                    if matches!(op, MemoryOp::Pull { fetches_inactive: true }) { !0 } else { 0 };
                let ops = match op {
                    MemoryOp::Push => [moves::PUSH, PUSH],
                    _ => [moves::PULL, PULL],
                };
                for &handlers in &ops[usize::from(!self.variant.has(Variant::CHECKS))..] {
                    let op = self.emit(handlers);
                    op.scalar = [u64::from(reach) - 1, inactive].map(Scalar::constant);
                    (op.dst, op.src, op.immediate) = (dst, [lanes, data, 0], offset.into());
                }
            }
            MemoryOp::Count(atomic) => {
                self.scalar_address(M0, 1)?;
                let (action, dst) = (
                    Action::Atomic { atomic, returns: true },
                    self.vector_result(values.dst, 1, accumulator)?,
                );
                let transfer = Transfer { dst, data: SPARE[0], ..Transfer::new(action, 4) };
                let op = self.emit(COUNT);
                (op.src[0], op.immediate, op.detail) =
                    (SPARE[1], offset.into(), Detail::Transfer(transfer));
            }
            MemoryOp::GlobalSync(operation) => {
                let value = if operation.takes_value() {
                    self.vector_source(address, 1, accumulator)?
                } else {
                    0
                };
                let op = self.emit(operation.handlers());
                (op.src[0], op.immediate) = (value, offset.into());
            }
            _ => return Err(self.illegal()),
        }
        Ok(())
    }
}
