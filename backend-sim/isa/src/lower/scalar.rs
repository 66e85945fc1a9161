//! Lowers scalar arithmetic and control flow.

use super::{Builder, Lowered, Place, unsupported};
use crate::FaultKind;
use crate::decode::{Instruction, LITERAL};
use crate::exec::lanes::Type;
use crate::exec::scalar::*;
use crate::op::{Handlers, Scalar};
use crate::table::{Control, Encoding, ScalarAlu};
use crate::wave::{DISCARD, SCC};

/// Trap ids that do nothing unless a debugger is attached.
const DEBUG_TRAP: u32 = 3;
const INTERRUPT_MESSAGE: u32 = 1;

impl Builder<'_> {
    pub(super) fn scalar_alu(&mut self, instruction: &Instruction, alu: &ScalarAlu) -> Lowered {
        let (first, second, dst) =
            (instruction.field(0, 8), instruction.field(8, 8), instruction.field(16, 7));
        let codes = match instruction.encoding {
            Encoding::Sop1 => [Some(first), Some(dst)],
            Encoding::Sopk => [Some(dst), None],
            _ => [Some(first), Some(second)],
        };
        let mut scalar = [Scalar::ZERO; 2];
        for ((slot, code), kind) in scalar.iter_mut().zip(codes).zip(alu.sources) {
            *slot = match code {
                _ if kind == Type::None => continue,
                Some(code) => self.scalar_source(instruction, code, kind)?,
                None => Scalar::constant(instruction.signed(0, 16) as u64),
            };
        }
        let scalar_dst = match alu.result {
            Type::None => DISCARD,
            kind => self.scalar_result(dst, kind.words())?,
        };
        let op = self.emit(alu.handlers);
        (op.scalar, op.scalar_dst) = (scalar, scalar_dst);
        Ok(())
    }

    pub(super) fn control(&mut self, instruction: &Instruction, control: Control) -> Lowered {
        use Control::*;
        let (first, dst, field) =
            (instruction.field(0, 8), instruction.field(16, 7), instruction.field(0, 16));
        let next = self.pc.wrapping_add(instruction.size.into());
        let target = instruction.branch_target(self.pc);
        let mut scalar = [Scalar::ZERO; 2];
        let (mut scalar_dst, mut immediate) = (DISCARD, u64::from(field));
        self.ends_block =
            !matches!(control, GetPc | Wait | Message | GetRegister | MoveRelative { .. });
        let handlers: Handlers = match control {
            Branch(tested, handlers) => {
                let words = |register| if register == SCC { 1 } else { 2 };
                self.effects
                    .steering
                    .extend(tested.map(|register| Place::Scalar(register, words(register))));
                immediate = target;
                handlers
            }
            Call | GetPc => {
                scalar_dst = self.scalar_result(dst, 2)?;
                let call = matches!(control, Call);
                scalar[0] = Scalar::constant(if call { target } else { next });
                if call { CALL } else { COPY_PAIR }
            }
            SetPc | SwapPc => {
                let destination = self.scalar_source(instruction, first, Type::U64)?;
                scalar[0] = self.steers(destination);
                if matches!(control, SetPc) {
                    JUMP
                } else {
                    scalar_dst = self.scalar_result(dst, 2)?;
                    CALL
                }
            }
            End => END,
            Barrier => BARRIER,
            Sleep => SLEEP,
            Wait => {
                self.effects.wait = Some(field);
                return Ok(());
            }
            Message if field & 15 == INTERRUPT_MESSAGE => INTERRUPT,
            Message => return Err(unsupported(&format!("s_sendmsg {}", field & 15))),
            Trap => {
                if field & 255 != DEBUG_TRAP {
                    self.fault(FaultKind::Trap { id: field & 255 });
                }
                return Ok(());
            }
            GetRegister => {
                scalar_dst = self.scalar_result(dst, 1)?;
                GET_REGISTER
            }
            SetRegister { literal } => {
                scalar[0] = self.scalar_source(
                    instruction,
                    if literal { LITERAL } else { dst },
                    Type::B32,
                )?;
                SET_REGISTER
            }
            MoveRelative { source, words } => {
                let kind = if words == 2 { Type::U64 } else { Type::B32 };
                scalar[0] = self.scalar_source(instruction, first, kind)?;
                scalar_dst = self.scalar_result(dst, words.into())?;
                immediate = words.into();
                if source { MOVE_FROM_RELATIVE } else { MOVE_TO_RELATIVE }
            }
            IndexingOn => {
                let index = self.scalar_source(instruction, first, Type::B32)?;
                self.emit(INDEXING_ON).scalar[0] = index;
                immediate = instruction.field(8, 4).into();
                INDEXING_MODE
            }
            IndexingOff => INDEXING_OFF,
            IndexingMode => INDEXING_MODE,
            SkipVector => {
                scalar[0] = self.scalar_source(instruction, first, Type::B32)?;
                scalar[1] = self.scalar_source(instruction, instruction.field(8, 8), Type::B32)?;
                SKIP_VECTOR
            }
        };
        let op = self.emit(handlers);
        (op.scalar, op.scalar_dst, op.immediate) = (scalar, scalar_dst, immediate);
        Ok(())
    }
}
