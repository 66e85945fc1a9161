//! Lowers flat, global, scratch and buffer instructions.

use super::builder::{Builder, Lowered, Variant, unsupported};
use super::operand::{SPARE, STAGED};
use crate::arch::Scope;
use crate::base::lane::Type;
use crate::check::waitcnt::EXPECT_IN_LDS;
use crate::exec::access::GLOBAL;
use crate::exec::scalar::ONLY_LANES;
use crate::exec::{buffer, plain_access, scratch, texel};
use crate::instruction::effects::Issue;
use crate::instruction::operands::{BufferOperands, FlatOperands, Policy, Segment, Values};
use crate::instruction::registers::{NULL, Register};
use crate::instruction::transfer::{Action, FLAT, Part, Transfer, Transposition, WIDE};
use crate::state::op::{Detail, High, Scalar, Sum};
use crate::table::operation::MemoryOp;

/// Where a load bound for LDS waits.
const LOADED: Register = STAGED[0];

impl Builder {
    /// A transfer as the cache bits ask for it.
    fn transfer_with(
        &mut self,
        policy: Policy,
        action: Action,
        bytes: u8,
        values: Values,
    ) -> Lowered<Transfer> {
        if let Action::Atomic { atomic, .. } = action {
            let action = Action::Atomic { atomic, returns: policy.returns };
            let mut transfer = self.transfer(action, bytes, values, false)?;
            transfer.hints.narrow =
                self.target.arch.caches.scopes_atomics && policy.scope == Scope::Group;
            return Ok(transfer);
        }
        let polls = self.polls.map(|it| if policy.streams { Scope::Agent } else { it });
        let scope = policy.scope.max(polls.unwrap_or(Scope::Wave));
        let mut transfer = self.transfer(action, bytes, values, scope > Scope::Wave)?;
        transfer.hints.narrow = scope == Scope::Group;
        transfer.hints.direct = match action {
            Action::Load { .. } => policy.streams,
            // Where the cache bits can show that a store is volatile, they must.
            _ if self.target.arch.caches.marks_atomic_stores => {
                self.is_awaited && scope == Scope::System
            }
            _ => self.is_awaited && scope == Scope::Wave,
        };
        Ok(transfer)
    }

    /// A load that goes to a temporary, from where [`Self::forward_to_lds`] takes it.
    fn transfer_for_lds(&mut self, action: Action, bytes: u8) -> Lowered<Transfer> {
        match action {
            Action::Load { part: Part::Whole, .. }
                if bytes <= self.target.arch.bytes_into_lds && bytes != 8 =>
            {
                self.effects.issue = Some(Issue::IntoLds);
                Ok(Transfer { dst: LOADED, ..Transfer::new(action, bytes) })
            }
            _ => Err(self.illegal()),
        }
    }

    /// Each lane gets a word of LDS, or four words if it loaded three or four.
    fn forward_to_lds(&mut self, load: Transfer, offset: u32) -> Lowered {
        if self.effects.issue == Some(Issue::IntoLds) {
            let (action, bytes) = (Action::Store { part: Part::Whole }, load.bytes.max(4));
            let stride = bytes.next_power_of_two();
            let address = self.lane_addresses(18, stride)?;
            self.local(Transfer { action, bytes, dst: 0, data: LOADED, ..load }, address, offset);
            if self.variant.has(Variant::CHECKS) {
                let op = self.emit(EXPECT_IN_LDS);
                (op.src[0], op.immediate, op.scalar[0]) =
                    (address, offset.into(), Scalar::constant(stride.into()));
            }
        }
        Ok(())
    }

    pub(super) fn flat(&mut self, memory_op: MemoryOp, operands: &FlatOperands) -> Lowered {
        let FlatOperands { segment, values, offset, policy, .. } = *operands;
        let transfer = match memory_op {
            MemoryOp::Move(action, bytes) if !operands.into_lds => {
                self.transfer_with(policy, action, bytes, values)?
            }
            MemoryOp::Move(action, bytes) | MemoryOp::IntoLds(action, bytes) => {
                self.transfer_for_lds(action, bytes)?
            }
            MemoryOp::ByLane(action) => self.transfer_with(policy, action, 4, values)?,
            MemoryOp::Transposed { bytes, .. } => {
                self.emit(ONLY_LANES).immediate = u32::MAX.into();
                Self::untransposed(bytes)
            }
            _ => return Err(self.illegal()),
        };
        // Without a scalar base, a vector holds the whole address.
        let wide = segment != Segment::Scratch
            && operands.base.is_none()
            && !matches!(memory_op, MemoryOp::ByLane(_));
        let address = match (memory_op, operands.address) {
            (MemoryOp::ByLane(_), _) => self.lane_addresses(0, 4)?,
            (_, Some(number)) => self.address(number, 1 + u16::from(wide))?,
            (_, None) => 0,
        };
        let base = self.scalar_address(
            operands.base.unwrap_or(NULL),
            if segment == Segment::Scratch { 1 } else { 2 },
        )?;
        let (handlers, flags) = match segment {
            Segment::Flat => (GLOBAL, WIDE | FLAT),
            Segment::Global => (GLOBAL, if wide { WIDE } else { 0 }),
            Segment::Scratch
                if self.target.arch.negative_scratch_offset_faults
                    && operands.base.is_some()
                    && offset < 0 =>
            {
                return Err(unsupported(
                    "a negative scratch offset from a scalar register, which faults on this chip,",
                ));
            }
            Segment::Scratch => (scratch::ACCESS, operands.address.is_some().into()),
        };
        let plain = plain_access::global(&transfer).filter(|_| segment != Segment::Scratch);
        let op = self.emit(plain.unwrap_or(handlers));
        if plain.is_some() {
            let high = if wide { High::Register(address + 1) } else { High::Zero };
            op.sum = Sum { base: [base, base.high()], high, ..Sum::of(address) };
        }
        (op.src[0], op.scalar, op.immediate) =
            (address, [base, Scalar::constant(flags)], offset as u64);
        op.detail = Detail::Transfer(transfer);
        if let MemoryOp::Transposed { bits, bytes } = memory_op {
            self.restore_exec();
            let shared = self.variant.lanes() == 64;
            return self.transpose(Transposition { bits, bytes, lanes: 8, shared }, values);
        }
        self.forward_to_lds(transfer, offset as u32)
    }

    pub(super) fn buffer(&mut self, op: MemoryOp, operands: &BufferOperands) -> Lowered {
        let BufferOperands { values, addressing, into_lds, policy, .. } = *operands;
        let (handlers, transfer) = match op {
            _ if operands.reports_residency => return Err(unsupported("a buffer access with tfe")),
            MemoryOp::Move(action, bytes) if into_lds => {
                (buffer::ACCESS, self.transfer_for_lds(action, bytes)?)
            }
            MemoryOp::Move(action, bytes) => {
                (buffer::ACCESS, self.transfer_with(policy, action, bytes, values)?)
            }
            MemoryOp::Formatted { .. } if into_lds => {
                return Err(unsupported("a formatted load into LDS"));
            }
            MemoryOp::Formatted { store, components, part } => {
                let (size, part) = part.map_or((4, Part::Whole), |part| (2, part));
                let action = if store {
                    Action::Store { part }
                } else {
                    Action::Load { signed: false, part }
                };
                let transfer = self.transfer_with(policy, action, size * components, values)?;
                (texel::ACCESS, Transfer { bytes: components, ..transfer })
            }
            _ => return Err(self.illegal()),
        };
        let address = match u16::from(addressing.has_index()) + u16::from(addressing.has_offset()) {
            0 => 0,
            words => self.address(operands.address, words)?,
        };
        let descriptor = self.scalar_address(operands.descriptor, 4)?;
        let offset = self.scalar_source(operands.scalar_offset, Type::B32)?;
        let offset = self.steers(offset);
        let op = self.emit(handlers);
        (op.src, op.scalar) = ([address, SPARE[1], STAGED[0]], [descriptor, offset]);
        (op.immediate, op.detail) = (addressing.0, Detail::Transfer(transfer));
        self.forward_to_lds(transfer, addressing.offset())
    }
}
