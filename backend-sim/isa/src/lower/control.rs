//! Lowers control flow, waits, barriers and messages.

use super::builder::{Builder, Lowered, Variant, unsupported};
use crate::arch::Family;
use crate::base::lane::Type;
use crate::base::report::FaultKind;
use crate::check::barrier::SIGNALLED;
use crate::exec::scalar::{
    AWAIT_BARRIER, CALL, COPY_PAIR, COPY_WORD, GET_REGISTER, INDEXING_MODE, INDEXING_OFF,
    INDEXING_ON, INTERRUPT, JUMP, MODE_REGISTER, MOVE_FROM_RELATIVE, MOVE_TO_RELATIVE,
    SET_REGISTER, SIGNAL_BARRIER, SKIP_VECTOR, SLEEP, TIME,
};
use crate::instruction::effects::{Issue, Place, Wait};
use crate::instruction::operands::{ScalarOperands, Source};
use crate::instruction::registers::{DISCARD, NULL, SCC};
use crate::state::op::{Handlers, Scalar};
use crate::state::wave::State;
use crate::table::operation::{Awaited, Control};

/// A trap that does nothing unless a debugger is attached.
const DEBUG_TRAP: u32 = 3;
const ABORT_TRAP: u32 = 2;
/// A halt with this bit ends the queue, and no debugger resumes it.
const FATAL_HALT: u32 = 4;
const INTERRUPT_MESSAGE: u32 = 1;
/// From gfx11 on: the wave needs its vector registers no more.
const RELEASE_REGISTERS_MESSAGE: u32 = 3;
const DOORBELL_QUERY: u16 = 0x80;
const REAL_TIME_QUERY: u16 = 0x83;
/// The id of the barrier that every work-group has.
const GROUP_BARRIER: i64 = -1;

impl Builder {
    pub(super) fn control(&mut self, control: Control, operands: &ScalarOperands) -> Lowered {
        use Control::*;
        let ScalarOperands { dst, sources: [first, second], .. } = *operands;
        let (field, target) = (u32::from(operands.immediate), operands.branch_target(self.pc));
        let mut scalar = [Scalar::ZERO; 2];
        let (mut scalar_dst, mut immediate) = (DISCARD, u64::from(field));
        self.ends_block = !matches!(
            control,
            GetPc
                | WaitFor(_)
                | Message
                | Query { .. }
                | GetRegister
                | MoveRelative { .. }
                | SignalBarrier { .. }
        );
        let handlers: Handlers = match control {
            Branch(tested, handlers) => {
                let words = if tested == Some(SCC) { 1 } else { self.mask_type().words() };
                self.effects.steering.extend(tested.map(|register| Place::Scalar(register, words)));
                immediate = target;
                handlers
            }
            Call | GetPc => {
                scalar_dst = self.scalar_result(dst, 2)?;
                let call = matches!(control, Call);
                scalar[0] = Scalar::constant(if call { target } else { self.next_pc });
                if call { CALL } else { COPY_PAIR }
            }
            SetPc | SwapPc => {
                let destination = self.scalar_source(first, Type::U64)?;
                scalar[0] = self.steers(destination);
                if matches!(control, SetPc) {
                    JUMP
                } else {
                    scalar_dst = self.scalar_result(dst, 2)?;
                    CALL
                }
            }
            End => {
                self.stop = Some(State::Ended);
                return Ok(());
            }
            Sleep => SLEEP,
            Barrier => {
                self.effects.wait = self.target.arch.barrier_waits.then_some(Wait([0; 4]));
                self.stop = Some(State::AtBarrier);
                return Ok(());
            }
            SignalBarrier { tells_first } if first == Source::Integer(GROUP_BARRIER) => {
                if self.variant.has(Variant::CHECKS) {
                    self.emit(SIGNALLED);
                }
                if tells_first {
                    self.effects.results.push(Place::Scalar(SCC, 1));
                    scalar_dst = SCC;
                }
                SIGNAL_BARRIER
            }
            AwaitBarrier if second == Source::Integer(GROUP_BARRIER) => AWAIT_BARRIER,
            SignalBarrier { .. } | AwaitBarrier => {
                return Err(unsupported("a barrier other than the work-group's"));
            }
            WaitFor(awaited) => return self.wait(awaited, operands),
            Message => {
                let renumbered = matches!(self.target.arch.family, Family::Gfx11 | Family::Gfx12);
                match field & if renumbered { 255 } else { 15 } {
                    INTERRUPT_MESSAGE => INTERRUPT,
                    RELEASE_REGISTERS_MESSAGE if renumbered => return Ok(()),
                    message => return Err(unsupported(&format!("s_sendmsg {message}"))),
                }
            }
            Query { words } if operands.immediate & 255 == REAL_TIME_QUERY => {
                self.effects.issue = Some(Issue::Scalar);
                let dst = self.scalar_result(dst, words.into())?;
                self.emit(TIME);
                (scalar[0], scalar_dst) = (Scalar::register(DISCARD), dst);
                if words == 2 { COPY_PAIR } else { COPY_WORD }
            }
            // gfx11 code asks for it after a trap, to tell the driver which queue to stop.
            Query { words: 1 } if operands.immediate & 255 == DOORBELL_QUERY => {
                self.effects.issue = Some(Issue::Scalar);
                scalar_dst = self.scalar_result(dst, 1)?;
                COPY_WORD
            }
            Halt if field & FATAL_HALT != 0 => {
                self.fault(FaultKind::Trap { id: ABORT_TRAP });
                return Ok(());
            }
            Halt => return Err(unsupported("s_sethalt")),
            Query { .. } => return Err(unsupported(&format!("s_sendmsg_rtn {}", field & 255))),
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
                let value = if literal { Source::Literal(operands.literal) } else { first };
                scalar[0] = self.scalar_source(value, Type::B32)?;
                SET_REGISTER
            }
            SetMode { lowest } => {
                // As `s_setreg` would name the four bits.
                (scalar[0], immediate) = (
                    Scalar::constant(field.into()),
                    3 << 11 | u64::from(lowest) << 6 | MODE_REGISTER,
                );
                SET_REGISTER
            }
            MoveRelative { source, words } => {
                scalar[0] =
                    self.scalar_source(first, if words == 2 { Type::U64 } else { Type::B32 })?;
                scalar_dst = self.scalar_result(dst, words.into())?;
                immediate = words.into();
                if source { MOVE_FROM_RELATIVE } else { MOVE_TO_RELATIVE }
            }
            IndexingOn => {
                let index = self.scalar_source(first, Type::B32)?;
                self.emit(INDEXING_ON).scalar[0] = index;
                immediate = (field >> 8 & 15).into();
                INDEXING_MODE
            }
            IndexingOff => INDEXING_OFF,
            IndexingMode => INDEXING_MODE,
            SkipVector => {
                scalar =
                    [self.scalar_source(first, Type::B32)?, self.scalar_source(second, Type::B32)?];
                SKIP_VECTOR
            }
        };
        let op = self.emit(handlers);
        (op.scalar, op.scalar_dst, op.immediate) = (scalar, scalar_dst, immediate);
        Ok(())
    }

    fn wait(&mut self, awaited: Awaited, operands: &ScalarOperands) -> Lowered {
        const ANY: u8 = Wait::ANY;
        let arch = self.target.arch;
        // Before gfx12, a wait on one counter can take its count from a register.
        let has_register = arch.family != Family::Gfx12
            && !matches!(awaited, Awaited::Fields | Awaited::Everything);
        if has_register && operands.dst != NULL {
            return Err(unsupported("a wait whose count is in a register"));
        }
        let field =
            |(lowest, width): (u32, u32)| (operands.immediate >> lowest & !(!0 << width)) as u8;
        let (low, high) = (field((0, 6)), field((8, 6)));
        self.effects.wait = Some(Wait(match awaited {
            Awaited::Fields => {
                let ([lower, upper], lds) =
                    (arch.counters.vector_fields, field(arch.counters.lds_field));
                [lds, lds, field(lower) | field(upper) << lower.1, ANY]
            }
            Awaited::Everything => [0; 4],
            Awaited::Scalars => [low, ANY, ANY, ANY],
            Awaited::Lds => [ANY, low, ANY, ANY],
            Awaited::ScalarsAndLds => [low, low, ANY, ANY],
            Awaited::Loads => [ANY, ANY, low, ANY],
            Awaited::Stores => [ANY, ANY, ANY, low],
            Awaited::LoadsAndLds => [ANY, low, high, ANY],
            Awaited::StoresAndLds => [ANY, low, ANY, high],
        }));
        Ok(())
    }
}
