//! Turns instructions into ops, a basic block at a time.
//!
//! A block is specialised for the wave's floating-point mode and for the checks that are on, so
//! handlers test neither.

mod memory;
mod operand;
mod packed;
mod poll;
mod scalar;
mod vector;

use smallvec::SmallVec;

use crate::check::{taint, waitcnt};
use crate::decode::{Instruction, Undecoded, decode};
use crate::exec;
use crate::op::{Detail, Handlers, Op, Scalar, Simd};
use crate::table::{Encoding, Meaning};
use crate::wave::{self, Register, V0, Wave, mode};
use crate::{FaultKind, Program, Target};

/// Bounds how far a wave can run past its budget.
const MAX_INSTRUCTIONS: usize = 256;

/// The state that a block is specialised for: bits of `MODE`, and two of our own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Variant(u32);

impl Variant {
    const MODE_BITS: u32 = 0x3FF | mode::HALF_OVERFLOW | mode::INDEXING | mode::SKIP_VECTOR;
    const CHECKS: u32 = 1 << 30;
    /// The wave holds uninitialised values, which must be followed.
    const TAINTED: u32 = 1 << 31;

    #[inline(always)]
    pub(crate) fn of(wave: &Wave, checks: bool) -> Self {
        let tainted = wave.checks.taint.is_active() as u32 * Self::TAINTED;
        Self(wave.mode & Self::MODE_BITS | (checks as u32 * Self::CHECKS) | tainted)
    }

    fn has(self, bit: u32) -> bool {
        self.0 & bit != 0
    }
}

pub(crate) struct Block {
    pub(crate) variant: Variant,
    pub(crate) ops: Box<[Op]>,
    /// The address just after the last instruction.
    pub(crate) end: u64,
    /// The length that [`Wave::v`] must have.
    pub(crate) registers: usize,
    /// Each instruction's opcode and address.
    pub(crate) opcodes: Box<[u16]>,
    pub(crate) addresses: Box<[u64]>,
}

/// Consecutive registers that an instruction names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Constant(u64),
    Scalar(u8, u16),
    Vector(Register, u16),
}

/// What an instruction reads and writes, for the checks.
#[derive(Clone, Debug, Default)]
pub(crate) struct Effects {
    /// Values, in the order of the instruction's operands.
    pub(crate) sources: SmallVec<[Place; 4]>,
    /// Registers that decide an address or a branch.
    pub(crate) steering: SmallVec<[Place; 3]>,
    pub(crate) results: SmallVec<[Place; 2]>,
    /// Part of the destination's old value survives.
    pub(crate) merges: bool,
    /// Lanes read other lanes, through DPP.
    pub(crate) permutes: bool,
    /// The counter that tracks it, if it is a memory instruction.
    pub(crate) issue: Option<waitcnt::Issue>,
    /// The field of an `s_waitcnt`.
    pub(crate) wait: Option<u32>,
}

type Lowered<T = ()> = Result<T, FaultKind>;

struct Builder<'a> {
    target: Target,
    simd: Simd,
    variant: Variant,
    /// The code around the instruction, when it is known.
    program: Option<&'a Program>,
    ops: Vec<Op>,
    registers: usize,
    /// The current instruction: its address, its first word and what it does.
    pc: u64,
    word: u32,
    effects: Effects,
    ends_block: bool,
}

impl From<Undecoded> for FaultKind {
    fn from(why: Undecoded) -> Self {
        match why {
            Undecoded::Truncated => Self::BadProgramCounter,
            Undecoded::Illegal { word } => Self::IllegalInstruction { word },
            Undecoded::Image => Self::Unsupported { what: "an image instruction".into() },
        }
    }
}

/// Lowers the instructions from `pc` up to the first that may change the flow or the mode.
pub(crate) fn block(program: &Program, pc: u64, variant: Variant) -> Block {
    let mut builder = Builder::new(program.target, program.simd, variant, Some(program));
    let (mut opcodes, mut addresses) = (Vec::new(), Vec::new());
    let mut uses = waitcnt::Uses::default();
    // The ops from here on run with no load issued and no wait between them.
    let mut segment = 0;
    builder.pc = pc;
    while !builder.ends_block && opcodes.len() < MAX_INSTRUCTIONS {
        let first = builder.ops.len();
        let decoded = decode(program.target, program.code_at(builder.pc)).map_err(FaultKind::from);
        let instruction = match decoded.and_then(|found| builder.lower(&found).map(|()| found)) {
            Ok(instruction) => instruction,
            Err(fault) => {
                builder.ops.truncate(first);
                builder.fault(fault);
                break;
            }
        };
        let next = builder.pc.wrapping_add(instruction.size.into());
        if variant.has(Variant::CHECKS) {
            let effects = std::mem::take(&mut builder.effects);
            if variant.has(Variant::TAINTED)
                && let Some(step) =
                    taint::Step::of(&instruction, &effects, variant.has(mode::INDEXING))
            {
                let op = builder.op(taint::FOLLOW, Detail::Taint(Box::new(step)));
                builder.ops.insert(first, op);
            }
            uses.note(builder.pc, &effects);
            if effects.issue.is_some() || effects.wait.is_some() {
                builder.check_uses(segment, &mut uses);
                builder.count(&effects, next);
                segment = builder.ops.len();
            }
        }
        opcodes.push(instruction.opcode.id);
        addresses.push(builder.pc);
        builder.pc = next;
    }
    builder.check_uses(segment, &mut uses);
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

/// Why an instruction could not be run, if it could not.
pub(crate) fn problem(target: Target, instruction: &Instruction) -> Option<FaultKind> {
    effects(target, instruction).err()
}

fn effects(target: Target, instruction: &Instruction) -> Lowered<Effects> {
    let mut builder = Builder::new(target, Simd::PORTABLE, Variant(0x3F0), None);
    builder.lower(instruction).map(|()| builder.effects)
}

impl<'a> Builder<'a> {
    fn new(target: Target, simd: Simd, variant: Variant, program: Option<&'a Program>) -> Self {
        let (ops, effects, registers) = (Vec::new(), Effects::default(), usize::from(V0) + 1);
        Self {
            target,
            simd,
            variant,
            program,
            ops,
            registers,
            pc: 0,
            word: 0,
            effects,
            ends_block: false,
        }
    }

    fn lower(&mut self, instruction: &Instruction) -> Lowered {
        use Encoding::*;
        self.word = instruction.bits as u32;
        self.effects = Effects::default();
        let scalar = matches!(instruction.encoding, Sop2 | Sopk | Sop1 | Sopc | Sopp | Smem);
        if !scalar && self.variant.has(mode::SKIP_VECTOR) {
            return Ok(());
        }
        match &instruction.opcode.meaning {
            Meaning::Scalar(alu) => self.scalar_alu(instruction, alu),
            Meaning::Control(control) => self.control(instruction, *control),
            Meaning::Vector(alu) if instruction.encoding == Vop3p => self.packed(instruction, alu),
            Meaning::Vector(alu) => self.vector_alu(instruction, alu),
            Meaning::Matrix(shape) => self.matrix(instruction, *shape),
            Meaning::Memory(op) => self.memory(instruction, *op),
            Meaning::Nothing => Ok(()),
            Meaning::Unsupported => Err(unsupported(&instruction.opcode.name)),
        }
    }

    fn op(&self, handlers: Handlers, detail: Detail) -> Op {
        Op {
            handler: handlers.select(self.simd),
            dst: 0,
            src: [0; 3],
            scalar_dst: wave::DISCARD,
            scalar: [Scalar::ZERO; 2],
            immediate: 0,
            pc: self.pc,
            detail,
        }
    }

    /// Appends an op, for the caller to fill in.
    fn emit(&mut self, handlers: Handlers) -> &mut Op {
        let index = self.ops.len();
        self.ops.push(self.op(handlers, Detail::None));
        &mut self.ops[index]
    }

    fn fault(&mut self, kind: FaultKind) {
        self.emit(exec::scalar::FAULT).detail = Detail::Fault(Box::new(kind));
        self.ends_block = true;
    }

    fn illegal(&self) -> FaultKind {
        FaultKind::IllegalInstruction { word: self.word }
    }

    fn check_uses(&mut self, segment: usize, uses: &mut waitcnt::Uses) {
        if let Some(uses) = uses.take() {
            self.ops.insert(segment, self.op(waitcnt::CHECK, Detail::Uses(uses)));
        }
    }

    /// Keeps the wait counters up with a memory instruction or a wait.
    fn count(&mut self, effects: &Effects, next: u64) {
        let tainted = self.variant.has(Variant::TAINTED);
        if let Some(field) = effects.wait {
            self.emit(waitcnt::WAIT).immediate = field.into();
        } else if let Some(issue) = effects.issue {
            issue.fill(self.emit(waitcnt::ISSUE), effects, next, tainted);
        }
    }
}

fn unsupported(what: &str) -> FaultKind {
    FaultKind::Unsupported { what: what.into() }
}
