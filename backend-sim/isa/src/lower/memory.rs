//! Lowers scalar, LDS, flat and buffer memory instructions.

use super::operand::{Operand, SPARE, STAGED};
use super::{Builder, Lowered, Place, Variant, poll, unsupported};
use crate::Target;
use crate::check::{self, waitcnt::Issue};
use crate::decode::Instruction;
use crate::exec::access::{self, Action, Part, Transfer};
use crate::exec::atomic::Atomic;
use crate::exec::buffer::{self, Addressing};
use crate::exec::cross_lane::{PULL, PUSH, Permutation};
use crate::exec::lanes::Type;
use crate::exec::{scalar, scalar_memory, scratch, texel};
use crate::op::{Detail, Scalar};
use crate::table::{Encoding, MemoryOp};
use crate::wave::{M0, Register};

/// A scalar address field that names no register.
const NO_SCALAR: u32 = 0x7F;
/// Where a load bound for LDS waits.
const LOADED: Register = STAGED[0];

/// The fields that name a vector memory instruction's values.
#[derive(Clone, Copy)]
struct Values {
    dst: u32,
    data: u32,
    /// An atomic's second operand. Unless it is named, it follows the first.
    second: Option<u32>,
    accumulator: bool,
}

impl Builder<'_> {
    pub(super) fn memory(&mut self, i: &Instruction, op: MemoryOp) -> Lowered {
        self.effects.issue = Some(match i.encoding {
            Encoding::Smem => Issue::Scalar,
            Encoding::Ds => Issue::Lds,
            _ => Issue::Vector,
        });
        if let MemoryOp::Cache { invalidates } = op {
            self.emit(scalar::FENCE);
            if invalidates && self.variant.has(Variant::CHECKS) {
                self.emit(check::global::ACQUIRE);
            }
            return Ok(());
        }
        match i.encoding {
            Encoding::Smem => self.scalar_memory(i, op),
            Encoding::Ds => self.lds(i, op),
            Encoding::Mubuf | Encoding::Mtbuf => self.buffer(i, op),
            _ => self.flat(i, op),
        }
    }

    fn address(&mut self, number: u32, words: u16) -> Lowered<Register> {
        let register = self.vector_source(number, words, false)?;
        Ok(self.steers(register))
    }

    fn scalar_address(&mut self, number: u32, words: u16) -> Lowered<Scalar> {
        let register = self.scalar_registers(number, words)?;
        self.effects.steering.push(Place::Scalar(register, words));
        Ok(Scalar::register(register))
    }

    fn transfer(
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
        let mut transfer = Transfer { action, bytes, synchronises, dst: 0, data: 0, second: 0 };
        let words = transfer.words();
        if transfer.writes_memory() {
            transfer.data = self.vector_source(values.data, words, values.accumulator)?;
        }
        if matches!(action, Action::Atomic { atomic, .. } if atomic.has_second_operand()) {
            let number = values.second.unwrap_or(values.data + u32::from(words));
            transfer.second = self.vector_source(number, words, values.accumulator)?;
        }
        if transfer.writes_registers() {
            transfer.dst = self.vector_result(values.dst, words, values.accumulator)?;
        }
        Ok(transfer)
    }

    /// Applies the cache-control bits, `glc`, `slc` and `scc` or `sc0`, `nt` and `sc1`. Says
    /// whether a load or store synchronises.
    fn with_policy(
        &self,
        i: &Instruction,
        action: Action,
        [glc, slc, scc]: [u32; 3],
    ) -> (Action, bool) {
        let bypasses = match self.target.is(Target::Gfx90a) {
            // Together, `glc` and `slc` only mean that the data will not be needed again.
            true => i.flag(glc) && !i.flag(slc) || i.flag(scc),
            false => i.flag(glc) || i.flag(scc),
        };
        match action {
            Action::Atomic { atomic, .. } => {
                (Action::Atomic { atomic, returns: i.flag(glc) }, false)
            }
            _ => (action, bypasses || self.polls(i)),
        }
    }

    /// LDS follows the denormal mode, and global memory ignores it.
    fn atomic_add_flushes(&self) -> bool {
        match self.effects.issue {
            Some(Issue::Lds) => self.mode_field(Type::F32, 4) == 0,
            _ => self.target.arch.atomic_add_flushes,
        }
    }

    fn polls(&self, i: &Instruction) -> bool {
        self.program.is_some_and(|program| poll::is_poll(program, self.pc, i))
    }

    fn scalar_memory(&mut self, i: &Instruction, op: MemoryOp) -> Lowered {
        let data = i.field(6, 7);
        let (handlers, base_words, mut action, bytes) = match op {
            MemoryOp::Move(action, bytes) => (scalar_memory::DIRECT, 2, action, bytes),
            MemoryOp::ScalarBuffer(action, bytes) => (scalar_memory::BUFFER, 4, action, bytes),
            clock => {
                let dst = self.scalar_result(data, 2)?;
                let is_cycles = matches!(clock, MemoryOp::Cycles);
                self.emit(if is_cycles { scalar::CYCLES } else { scalar::TIME }).scalar_dst = dst;
                return Ok(());
            }
        };
        let base = self.scalar_address(2 * i.field(0, 6), base_words)?;
        let (immediate, named) = (i.flag(17), i.flag(14));
        let offset = match (named, immediate) {
            (true, _) => self.scalar_address(i.field(57, 7), 1)?,
            (false, false) => self.scalar_address(i.field(32, 7), 1)?,
            (false, true) => Scalar::ZERO,
        };
        let (words, mut operands) = (u16::from(bytes / 4), 1);
        if let Action::Atomic { atomic, returns } = &mut action {
            *returns = i.flag(16);
            operands += u16::from(atomic.has_second_operand());
        }
        let transfer = Transfer {
            action,
            bytes,
            synchronises: i.flag(16),
            dst: SPARE[0],
            data: 0,
            second: words,
        };
        let register = self.scalar_registers(data, words * operands)?;
        if transfer.writes_memory() {
            self.effects.sources.push(Place::Scalar(register, words * operands));
        }
        if transfer.writes_registers() {
            self.scalar_result(data, words)?;
        }
        let op = self.emit(handlers);
        (op.scalar, op.scalar_dst, op.src[0]) = ([base, offset], register, SPARE[1]);
        op.immediate = if immediate { i.signed(32, 21) as u64 } else { 0 };
        op.detail = Detail::Transfer(transfer);
        Ok(())
    }

    fn local(&mut self, transfer: Transfer, address: Register, offset: u32) {
        let op = self.emit(access::LOCAL);
        (op.src[0], op.immediate, op.detail) = (address, offset.into(), Detail::Transfer(transfer));
    }

    fn lane_addresses(&mut self, m0_bits: u32) -> Lowered<Register> {
        self.scalar_address(M0.into(), 1)?;
        let op = self.emit(access::LANE_ADDRESSES);
        (op.dst, op.immediate) = (SPARE[1], (1 << m0_bits) - 1);
        Ok(SPARE[1])
    }

    fn lds(&mut self, i: &Instruction, op: MemoryOp) -> Lowered {
        let (offset, address, accumulator) = (i.field(0, 16), i.field(32, 8), i.flag(25));
        let values = Values {
            dst: i.field(56, 8),
            data: i.field(40, 8),
            second: Some(i.field(48, 8)),
            accumulator,
        };
        if i.flag(16) && !matches!(op, MemoryOp::GlobalSync(_)) {
            return Err(unsupported("the global data share"));
        }
        match op {
            MemoryOp::Move(action, bytes) => {
                let address = self.address(address, 1)?;
                let mut transfer = self.transfer(action, bytes, values, self.polls(i))?;
                // LDS alone takes the value to compare with first.
                if let Action::Atomic {
                    atomic: Atomic::CompareSwap | Atomic::FloatCompareSwap,
                    ..
                } = action
                {
                    std::mem::swap(&mut transfer.data, &mut transfer.second);
                }
                self.local(transfer, address, offset);
            }
            MemoryOp::Pair(action, bytes, stride) => {
                let mut address = self.address(address, 1)?;
                let later = Values {
                    dst: values.dst + u32::from(bytes / 4),
                    data: i.field(48, 8),
                    ..values
                };
                let first = self.transfer(action, bytes, values, false)?;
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
                self.local(first, address, i.field(0, 8) * unit);
                self.local(second, address, i.field(8, 8) * unit);
            }
            MemoryOp::ByLane(action) => {
                let address = self.lane_addresses(16)?;
                let transfer = self.transfer(action, 4, values, false)?;
                self.local(transfer, address, offset);
            }
            MemoryOp::Swizzle => {
                let source = self.vector_source(address, 1, false)?;
                let dst = self.vector_result(values.dst, 1, accumulator)?;
                self.permute(Permutation::swizzle(offset), source, dst, 1);
            }
            MemoryOp::Permute { pull } => {
                let lanes = self.vector_source(address, 1, false)?;
                let data = self.vector_source(values.data, 1, accumulator)?;
                let dst = self.vector_result(values.dst, 1, accumulator)?;
                let op = self.emit(if pull { PULL } else { PUSH });
                (op.dst, op.src, op.immediate) = (dst, [lanes, data, 0], offset.into());
            }
            MemoryOp::Count(atomic) => {
                self.scalar_address(M0.into(), 1)?;
                let (action, dst) = (
                    Action::Atomic { atomic, returns: true },
                    self.vector_result(values.dst, 1, accumulator)?,
                );
                let transfer = Transfer {
                    action,
                    bytes: 4,
                    synchronises: false,
                    dst,
                    data: SPARE[0],
                    second: 0,
                };
                let op = self.emit(access::COUNT);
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

    /// A load that goes to a temporary, from where [`Self::forward_to_lds`] takes it.
    fn transfer_for_lds(&mut self, action: Action, bytes: u8) -> Lowered<Transfer> {
        match action {
            Action::Load { part: Part::Whole, .. } if bytes <= 4 => {
                self.effects.issue = Some(Issue::IntoLds);
                Ok(Transfer { action, bytes, synchronises: false, dst: LOADED, data: 0, second: 0 })
            }
            _ => Err(self.illegal()),
        }
    }

    fn forward_to_lds(&mut self, offset: u32) -> Lowered {
        if self.effects.issue == Some(Issue::IntoLds) {
            let address = self.lane_addresses(18)?;
            let action = Action::Store { part: Part::Whole };
            let store =
                Transfer { action, bytes: 4, synchronises: false, dst: 0, data: LOADED, second: 0 };
            self.local(store, address, offset);
            if self.variant.has(Variant::CHECKS) {
                let op = self.emit(check::waitcnt::EXPECT_IN_LDS);
                (op.src[0], op.immediate) = (address, offset.into());
            }
        }
        Ok(())
    }

    fn flat(&mut self, i: &Instruction, op: MemoryOp) -> Lowered {
        let (vector, base) = (i.field(32, 8), i.field(48, 7));
        let values = Values {
            dst: i.field(56, 8),
            data: i.field(40, 8),
            second: None,
            accumulator: i.flag(55),
        };
        let old = self.target.is(Target::Gfx90a);
        let transfer = match op {
            MemoryOp::Move(action, bytes) if !(old && i.flag(13)) => {
                let (action, synchronises) = self.with_policy(i, action, [16, 17, 25]);
                self.transfer(action, bytes, values, synchronises)?
            }
            MemoryOp::Move(action, bytes) | MemoryOp::IntoLds(action, bytes) => {
                self.transfer_for_lds(action, bytes)?
            }
            _ => return Err(self.illegal()),
        };
        let offset =
            if i.encoding == Encoding::Flat { i.field(0, 12).into() } else { i.signed(0, 13) };
        let (handlers, address, base, flags) = match i.encoding {
            Encoding::Flat => (
                access::GLOBAL,
                self.address(vector, 2)?,
                Scalar::ZERO,
                access::WIDE | access::FLAT,
            ),
            Encoding::Global if base == NO_SCALAR => {
                (access::GLOBAL, self.address(vector, 2)?, Scalar::ZERO, access::WIDE)
            }
            Encoding::Global => {
                (access::GLOBAL, self.address(vector, 1)?, self.scalar_address(base, 2)?, 0)
            }
            _ => {
                if base != NO_SCALAR && offset < 0 {
                    return Err(unsupported(
                        "a negative scratch offset from a scalar register, which faults on this chip,",
                    ));
                }
                let has_vector = if old { base == NO_SCALAR } else { i.flag(13) };
                let address = if has_vector { self.address(vector, 1)? } else { 0 };
                let base =
                    if base == NO_SCALAR { Scalar::ZERO } else { self.scalar_address(base, 1)? };
                (scratch::ACCESS, address, base, has_vector.into())
            }
        };
        let op = self.emit(handlers);
        (op.src[0], op.scalar, op.immediate) =
            (address, [base, Scalar::constant(flags)], offset as u64);
        op.detail = Detail::Transfer(transfer);
        self.forward_to_lds(offset as u32)
    }

    fn buffer(&mut self, i: &Instruction, op: MemoryOp) -> Lowered {
        let typed = i.encoding == Encoding::Mtbuf;
        let addressing =
            Addressing(u64::from(i.field(0, 32)) | if typed { texel::TYPED } else { 0 });
        let values = Values {
            dst: i.field(40, 8),
            data: i.field(40, 8),
            second: None,
            accumulator: i.flag(55),
        };
        let policy = if typed { [14, 54, 53] } else { [14, 17, 15] };
        let into_lds = !typed && i.flag(16);
        let (handlers, transfer) = match op {
            MemoryOp::Move(action, bytes) if into_lds => {
                (buffer::ACCESS, self.transfer_for_lds(action, bytes)?)
            }
            MemoryOp::Move(action, bytes) => {
                let (action, synchronises) = self.with_policy(i, action, policy);
                (buffer::ACCESS, self.transfer(action, bytes, values, synchronises)?)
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
                let (action, synchronises) = self.with_policy(i, action, policy);
                let transfer = self.transfer(action, size * components, values, synchronises)?;
                (texel::ACCESS, Transfer { bytes: components, ..transfer })
            }
            _ => return Err(self.illegal()),
        };
        let address = match u16::from(addressing.has_index()) + u16::from(addressing.has_offset()) {
            0 => 0,
            words => self.address(i.field(32, 8), words)?,
        };
        let descriptor = self.scalar_address(4 * i.field(48, 5), 4)?;
        let offset = self.scalar_source(i, i.field(56, 8), Type::B32)?;
        let offset = self.steers(offset);
        let op = self.emit(handlers);
        (op.src, op.scalar) = ([address, SPARE[1], STAGED[0]], [descriptor, offset]);
        (op.immediate, op.detail) = (addressing.0, Detail::Transfer(transfer));
        self.forward_to_lds(i.field(0, 12))
    }
}
