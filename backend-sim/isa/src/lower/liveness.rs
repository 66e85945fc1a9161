//! Whether anything may read the value that a register holds in the active lanes.
//!
//! The answer comes from following every path on from an instruction. It errs only towards yes: at
//! a call, at an instruction that picks its registers as it runs, and when the search grows long.

use std::ops::Range;
use std::sync::Mutex;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::builder::Variant;
use super::step::effects_of;
use crate::base::lock::lock;
use crate::decode::code::Code;
use crate::instruction::effects::{Effects, Place};
use crate::instruction::operands::Operands;
use crate::instruction::registers::{EXEC, SCALAR_COUNT, VCC, VCCZ};
use crate::instruction::transfer::Action;
use crate::records::counters::slots;
use crate::table::operation::{Control, Form, Meaning, MemoryOp, Operation};

/// The most instructions that one search looks at.
const REACH: usize = 300;

/// Registers, numbered as [`slots`] does.
pub(super) type Slots = SmallVec<[Range<u16>; 4]>;

/// What an instruction does with registers.
#[derive(Default)]
pub(super) struct Usage {
    /// With any that it replaces only in part.
    pub(super) reads: Slots,
    /// Those that it replaces in every active lane.
    pub(super) replaces: Slots,
    /// It may read lanes that are not active.
    crosses_lanes: bool,
    pub(super) changes_exec: bool,
    /// It may read any register, or go anywhere.
    pub(super) is_opaque: bool,
}

impl Usage {
    /// Adds one step of the instruction.
    pub(super) fn add(&mut self, operation: &Operation, operands: &Operands, effects: &Effects) {
        use Control::*;
        use Form::*;
        let is_lane_wise = match (&operation.meaning, operands) {
            (Meaning::Vector(alu), _) => {
                self.changes_exec |= matches!(alu.form, Compare { sets_exec: true, .. });
                self.is_opaque |= matches!(alu.form, Relative { .. });
                let is_simple = matches!(alu.form, Plain | Move | Accumulate | Packed)
                    || matches!(alu.form, LiteralFactor | LiteralAddend | Compare { .. })
                    || matches!(alu.form, MaskIn | MaskOut | MaskInOut | VccIn);
                is_simple && !effects.permutes
            }
            (
                Meaning::Memory(
                    MemoryOp::Move(Action::Load { .. } | Action::Store { .. }, _)
                    | MemoryOp::Pair(Action::Load { .. } | Action::Store { .. }, ..),
                ),
                Operands::Flat(_) | Operands::Lds(_) | Operands::ScalarMemory(_),
            )
            | (Meaning::Scalar(_) | Meaning::Nothing, _) => true,
            (Meaning::Control(control), _) => {
                self.is_opaque |= !matches!(control, Branch(..) | End | WaitFor(_) | Message)
                    && !matches!(control, Barrier | SignalBarrier { .. } | AwaitBarrier)
                    && !matches!(control, GetPc | SetMode { .. });
                false
            }
            // On gfx9 only the image's descriptor says how many registers hold the address.
            (
                Meaning::Memory(MemoryOp::GlobalSync(_) | MemoryOp::Image(_))
                | Meaning::Unsupported,
                _,
            ) => {
                self.is_opaque = true;
                false
            }
            _ => false,
        };
        self.crosses_lanes |= !is_lane_wise;
        self.changes_exec |= operation.sets_exec;
        for &place in effects.sources.iter().chain(&effects.steering) {
            let is_flag = matches!(place, Place::Scalar(VCCZ, _));
            self.reads.push(slots(if is_flag { Place::Scalar(VCC, 2) } else { place }));
        }
        for &place in &effects.results {
            self.changes_exec |= overlap(&slots(place), &slots(Place::Scalar(EXEC, 2)));
            match is_lane_wise && !effects.merges && !matches!(place, Place::Half(..)) {
                true => self.replaces.push(slots(place)),
                false => self.reads.push(slots(place)),
            }
        }
    }
}

pub(super) fn overlap(a: &Range<u16>, b: &Range<u16>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// An instruction, as the search sees it.
struct Node {
    usage: Usage,
    /// The instructions that may come after it: the next, and a branch's target.
    next: Option<u64>,
    target: Option<u64>,
}

impl Node {
    fn at(code: &Code, lanes: u32, pc: u64) -> Option<Self> {
        let instruction = code.instruction(pc).ok()?;
        let effects = effects_of(code.target, Variant::usual(lanes), &instruction).ok()?;
        let mut usage = Usage::default();
        for ((operation, operands), effects) in instruction.steps().iter().zip(&effects) {
            usage.add(operation, operands, effects);
        }
        let next = Some(pc.wrapping_add(instruction.size.into()));
        let (next, target) = match (instruction.meaning(), &instruction.operands) {
            (Meaning::Control(Control::End), _) => (None, None),
            (Meaning::Control(Control::Branch(tested, _)), Operands::Scalar(operands)) => {
                (tested.and(next), Some(operands.branch_target(pc)))
            }
            _ => (next, None),
        };
        Some(Self { usage, next, target })
    }
}

/// Which lanes may still hold the value, on one path.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Holders {
    /// Just the active ones, since `EXEC` has not changed.
    Active,
    Any,
    /// Only inactive ones: the register has been replaced since `EXEC` last changed.
    Inactive,
}

/// The instructions of one program that searches have met, by address and size of wave. One that
/// would fault is `None`.
#[derive(Default)]
pub(crate) struct Liveness(Mutex<FxHashMap<(u64, u32), Option<Node>>>);

impl Liveness {
    /// Whether the instruction at `pc`, or any after it, may read what `slot` now holds.
    pub(super) fn is_live(&self, code: &Code, lanes: u32, pc: u64, slot: u16) -> bool {
        let (mut nodes, mut left) = (lock(&self.0), REACH);
        let mut paths: SmallVec<[_; 8]> = smallvec![(pc, Holders::Active)];
        let mut taken = 0;
        while let Some(&(mut pc, mut holders)) = paths.get(taken) {
            taken += 1;
            loop {
                let node = nodes.entry((pc, lanes)).or_insert_with(|| Node::at(code, lanes, pc));
                let (Some(Node { usage, next, target }), 1..) = (node, left) else { return true };
                left -= 1;
                let has = |slots: &Slots| slots.iter().any(|it| it.contains(&slot));
                let is_visible = holders != Holders::Inactive || usage.crosses_lanes;
                if usage.is_opaque || is_visible && has(&usage.reads) {
                    return true;
                }
                if has(&usage.replaces) {
                    if holders == Holders::Active || usize::from(slot) < SCALAR_COUNT {
                        break;
                    }
                    holders = Holders::Inactive;
                }
                if usage.changes_exec {
                    holders = Holders::Any;
                }
                if let (Some(next), None) = (*next, *target) {
                    pc = next;
                    continue;
                }
                for path in [*next, *target].into_iter().flatten().map(|pc| (pc, holders)) {
                    if !paths.contains(&path) {
                        paths.push(path);
                    }
                }
                break;
            }
        }
        false
    }
}
