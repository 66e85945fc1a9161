//! Collects a block's ops.

use super::dataflow::Dataflow;
use crate::arch::{Scope, Target};
use crate::base::lane::Type;
use crate::base::report::FaultKind;
use crate::exec::scalar::FAULT;
use crate::instruction::effects::Effects;
use crate::instruction::registers::{DISCARD, V0};
use crate::state::op::{Detail, Handlers, Op, Scalar, Staging, Sum};
use crate::state::tuning::Tuning;
use crate::state::wave::{State, Wave, mode};

/// The state that a block is specialised for: bits of `MODE`, and five of our own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Variant(pub(super) u32);

impl Variant {
    const MODE_BITS: u32 = 0x3FF | mode::HALF_OVERFLOW | mode::INDEXING | mode::SKIP_VECTOR;
    /// A load from before the block may be used too soon, so each use is checked in its place.
    pub(crate) const EXPOSED: u32 = 1 << 26;
    /// The wave may be on its way to an instruction that lacks wait states, so its branches are watched.
    pub(super) const HASTY: u32 = 1 << 25;
    const WAVE32: u32 = 1 << 29;
    pub(super) const CHECKS: u32 = 1 << 30;
    /// The wave holds uninitialised values, which must be followed.
    pub(crate) const TAINTED: u32 = 1 << 31;

    /// A wave in the usual mode, with no checks.
    pub(crate) fn usual(lanes: u32) -> Self {
        Self(0x3F0 | if lanes == 32 { Self::WAVE32 } else { 0 })
    }

    #[inline(always)]
    pub(crate) fn of(wave: &Wave, checks: bool) -> Self {
        let tainted = wave.checks.taint.is_active() as u32 * Self::TAINTED;
        let narrow = (!wave.all_lanes >> 32) as u32 & Self::WAVE32;
        let hasty = !wave.checks.hasty.is_empty() as u32 * Self::HASTY;
        Self(
            wave.mode & Self::MODE_BITS
                | narrow
                | if checks { Self::CHECKS | tainted | hasty } else { 0 },
        )
    }

    #[inline(always)]
    pub(crate) fn with(self, bit: u32) -> Self {
        Self(self.0 | bit)
    }

    #[inline(always)]
    pub(crate) fn has(self, bit: u32) -> bool {
        self.0 & bit != 0
    }

    pub(super) fn lanes(self) -> u32 {
        if self.has(Self::WAVE32) { 32 } else { 64 }
    }
}

pub(super) type Lowered<T = ()> = Result<T, FaultKind>;

pub(super) struct Builder {
    pub(super) target: Target,
    pub(super) tuning: Tuning,
    pub(super) variant: Variant,
    pub(super) ops: Vec<Op>,
    /// The length that [`Wave::v`] must have.
    pub(super) registers: usize,
    pub(super) ends_block: bool,
    /// The state in which the last instruction leaves the wave, if it is no longer ready.
    pub(super) stop: Option<State>,
    pub(super) dataflow: Dataflow,
    pub(super) has_source: bool,

    // The current instruction.
    pub(super) pc: u64,
    pub(super) next_pc: u64,
    pub(super) word: u32,
    /// It is a load with which a loop waits, and sees stores from this far.
    pub(super) polls: Option<Scope>,
    /// It is a store that the next instruction waits for, as a volatile one is.
    pub(super) is_awaited: bool,
    pub(super) effects: Effects,
}

impl Builder {
    pub(super) fn new(target: Target, tuning: Tuning, variant: Variant) -> Self {
        Self {
            target,
            tuning,
            variant,
            ops: Vec::new(),
            registers: usize::from(V0) + 1,
            ends_block: false,
            stop: None,
            pc: 0,
            next_pc: 0,
            word: 0,
            polls: None,
            is_awaited: false,
            dataflow: Dataflow::default(),
            has_source: false,
            effects: Effects::default(),
        }
    }

    pub(super) fn op(&self, handlers: Handlers, detail: Detail) -> Op {
        Op {
            handler: handlers.select(self.tuning, self.variant.lanes()),
            staging: Staging::default(),
            dst: 0,
            src: [0; 3],
            scalar_dst: DISCARD,
            scalar: [Scalar::ZERO; 2],
            immediate: 0,
            sum: Sum::of(0),
            pc: self.pc,
            lag: 0,
            detail,
        }
    }

    /// Appends an op, for the caller to fill in.
    pub(super) fn emit(&mut self, handlers: Handlers) -> &mut Op {
        let index = self.ops.len();
        self.ops.push(self.op(handlers, Detail::None));
        &mut self.ops[index]
    }

    pub(super) fn fault(&mut self, kind: FaultKind) {
        self.emit(FAULT).detail = Detail::Fault(Box::new(kind));
        self.ends_block = true;
    }

    pub(super) fn illegal(&self) -> FaultKind {
        FaultKind::IllegalInstruction { word: self.word }
    }

    /// The type of a lane mask.
    pub(super) fn mask_type(&self) -> Type {
        if self.variant.lanes() == 32 { Type::B32 } else { Type::U64 }
    }

    /// The two `MODE` bits that apply to `kind`, from the pair of fields at `lowest`.
    pub(super) fn mode_field(&self, kind: Type, lowest: u32) -> u32 {
        self.variant.0 >> (lowest + if kind == Type::F32 { 0 } else { 2 }) & 3
    }
}

pub(super) fn unsupported(what: &str) -> FaultKind {
    FaultKind::Unsupported { what: what.into() }
}
