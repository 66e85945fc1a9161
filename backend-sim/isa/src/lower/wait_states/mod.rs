//! Finds instructions that follow too soon on one whose result the hardware does not wait for.
//!
//! The rule: for each row of [`table::ROWS`] and each operand that the row names, take the nearest
//! earlier instruction of the row's class that shares a register with it. The two must be as far
//! apart as the row asks, along the path that the wave took.
//!
//! A block is judged once, as it is lowered. What it leaves unfinished is then followed into the
//! code after it, down both sides of each branch. A hazard found there carries the turns that lead
//! to it, and is reported only by a wave that takes them. So code without hazards gains no op,
//! but on gfx12 and for gfx11's waves of 64, which must note the scalar registers that vector instructions have read.
//! Nothing is followed through a jump to a computed address, as in LLVM.

mod summary;
mod table;

use self::summary::{Operand, Summary, class, role};
use self::table::{Pair, ROWS, Reading, Row};
use super::builder::Variant;
use super::step::effects_of;
use crate::arch::Target;
use crate::base::report::Level;
use crate::decode::code::Code;
use crate::decode::decoded::Instruction;
use crate::instruction::effects::Effects;
use crate::instruction::operands::Operands;
use crate::records::hasty::Hasty;
use crate::table::operation::{Control, Meaning};

/// No hazard spans more instructions. Those that count only vector instructions could in theory.
const SPAN: usize = 24;

const PAUSE: &str = "A jump or a barrier lies between the two, and may take long enough. LLVM sometimes overlooks such a path too.";

/// The instructions of one block, and then of a path that leads on from it.
pub(crate) struct Window {
    target: Target,
    variant: Variant,
    rows: Vec<&'static Row>,
    path: Vec<Summary>,
    /// How many of them are the block's. Hazards among the rest are left to their own blocks.
    own: usize,
    /// Where each conditional branch after the block's start has led.
    turns: Vec<u64>,
    /// Where the block's last instruction leads.
    exits: [Option<u64>; 2],
    found: Vec<Hasty>,
}

impl Window {
    /// None, for a chip that has no such hazards.
    pub(crate) fn new(target: Target, variant: Variant) -> Option<Self> {
        let applies = |row: &&Row| {
            row.chips.contains(&target.arch.pipeline)
                && (row.if_read != Some(Reading::AsMask) || variant.lanes() == 64)
        };
        let rows = Vec::from_iter(ROWS.iter().filter(applies));
        (!rows.is_empty()).then(|| Self {
            target,
            variant,
            rows,
            path: Vec::new(),
            own: usize::MAX,
            turns: Vec::new(),
            exits: [None; 2],
            found: Vec::new(),
        })
    }

    /// Judges the next instruction, whose steps have these effects.
    pub(crate) fn push(&mut self, pc: u64, instruction: &Instruction, steps: &[Effects]) {
        let mut summary = Summary::new(self.target, pc, instruction);
        steps.iter().for_each(|effects| summary.add(instruction, effects));
        summary.read_pairs = self.path.last().map_or(0, |it| it.read_pairs);
        if summary.is(class::VALU) {
            let pairs = summary.with_role(role::SCALAR_IN).map(Operand::scalar_pairs);
            summary.read_pairs = pairs.fold(summary.read_pairs, |all, it| all | it);
        }
        for row in self.rows.iter().filter(|row| summary.is(row.second.0)) {
            for operand in summary.with_role(row.second.1) {
                let Some(hasty) = self.judge(row, &summary, operand) else { continue };
                // Of the hazards between two instructions, keep the one whose cure mends them all.
                let is_same = |it: &&mut Hasty| {
                    (it.pcs, &it.turns, it.if_read) == (hasty.pcs, &hasty.turns, hasty.if_read)
                };
                match self.found.iter_mut().find(is_same) {
                    Some(known) if (known.level, known.lacks) >= (hasty.level, hasty.lacks) => {}
                    Some(known) => *known = hasty,
                    None => self.found.push(hasty),
                }
            }
        }
        self.path.push(summary);
        self.exits = exits(pc, instruction);
    }

    /// The instructions that the row still reaches, latest first, with their distances.
    fn within_reach(&self, row: &Row) -> impl Iterator<Item = (usize, &Summary, u8)> {
        let mut distance = 0;
        self.path.iter().enumerate().rev().take(SPAN).map_while(move |(position, it)| {
            let here = distance;
            distance += if it.is(row.counts) { it.states } else { 0 };
            (here < row.reach && !it.is(row.cleared_by)).then_some((position, it, here))
        })
    }

    fn judge(&self, row: &Row, second: &Summary, operand: &Operand) -> Option<Hasty> {
        let (position, first, distance, source) = self
            .within_reach(row)
            .filter(|it| it.1.is(row.first.0))
            .find_map(|(at, it, far)| {
                Some((at, it, far, it.with_role(row.first.1).find(|it| it.overlaps(operand))?))
            })?;
        let pair = Pair {
            pipeline: self.target.arch.pipeline,
            is_wave64: self.variant.lanes() == 64,
            first,
            second,
            operands: [source, operand],
            before: &self.path[..position],
            between: &self.path[position + 1..],
        };
        let needs = row.needs.map_or(row.reach, |needs| needs(&pair));
        let (distance, pairs) = (
            distance.saturating_add(pair.stalls()),
            source.scalar_pairs() & operand.scalar_pairs(),
        );
        if distance >= needs || position >= self.own || row.if_read.is_some() && pairs == 0 {
            return None;
        }
        let may_be_covered = row.level == Level::Error && pair.has_pause();
        Some(Hasty {
            pcs: [second.pc, first.pc],
            turns: self.turns.clone(),
            if_read: row.if_read.map(|reading| match reading {
                Reading::Ever if first.read_pairs & pairs != 0 => 0,
                Reading::AsMask if pair.was_mask().is_some() => 0,
                _ => pairs,
            }),
            lacks: needs - distance,
            level: if may_be_covered { Level::Warning } else { row.level },
            message: describe(row, &pair, distance, needs).into(),
            advice: if may_be_covered { Some(PAUSE) } else { row.advice },
        })
    }

    /// Whether one of the block's own instructions could still be the first of a hazard.
    fn is_open(&self) -> bool {
        self.rows.iter().any(|row| {
            self.within_reach(row).any(|(position, it, _)| {
                position < self.own && it.is(row.first.0) && it.with_role(row.first.1).count() > 0
            })
        })
    }

    /// Follows the block into the code after it, and returns the hazards that begin in it.
    pub(crate) fn finish(mut self, code: &Code) -> Vec<Hasty> {
        self.own = self.path.len();
        // Compiled code needs a few dozen. This bounds the time that a thicket of branches takes.
        let mut budget = 16 * SPAN;
        self.follow(code, &mut budget);
        self.found
    }

    fn follow(&mut self, code: &Code, budget: &mut usize) {
        if !self.is_open() {
            return;
        }
        let (exits, length, turns) = (self.exits, self.path.len(), self.turns.len());
        for pc in exits.into_iter().flatten() {
            let (Some(rest), Ok(instruction)) = (budget.checked_sub(1), code.instruction(pc))
            else {
                continue;
            };
            let Ok(steps) = effects_of(self.target, self.variant, &instruction) else { continue };
            *budget = rest;
            self.turns.extend(exits[1].map(|_| pc));
            self.push(pc, &instruction, &steps);
            self.follow(code, budget);
            self.path.truncate(length);
            self.turns.truncate(turns);
        }
    }

    /// The pairs of scalar registers that are unread again after the block, and those that it leaves read.
    pub(crate) fn read_pairs(&self) -> [u64; 2] {
        match self.rows.iter().find_map(|row| row.if_read) {
            None => [0; 2],
            Some(Reading::Ever) => [0, self.path.last().map_or(0, |it| it.read_pairs)],
            Some(Reading::AsMask) => self.path.iter().fold([0; 2], |[written, read], it| {
                let pairs = |roles| it.with_role(roles).fold(0, |all, it| all | it.scalar_pairs());
                let writes = pairs(role::SCALAR_OUT);
                [written | writes, read & !writes | pairs(role::MASK | role::CARRY)]
            }),
        }
    }

    pub(crate) fn exits(&self) -> [Option<u64>; 2] {
        self.exits
    }

    /// Whether the latest instruction is a conditional branch.
    pub(crate) fn is_at_fork(&self) -> bool {
        self.exits[1].is_some()
    }
}

/// The instructions that can follow this one, as far as its encoding tells.
pub(super) fn exits(pc: u64, instruction: &Instruction) -> [Option<u64>; 2] {
    let next = pc.wrapping_add(instruction.size.into());
    let (Meaning::Control(control), Operands::Scalar(operands)) =
        (instruction.meaning(), &instruction.operands)
    else {
        return [Some(next), None];
    };
    match control {
        Control::Branch(Some(_), _) => [Some(next), Some(operands.branch_target(pc))],
        Control::Branch(None, _) | Control::Call => [Some(operands.branch_target(pc)), None],
        Control::SetPc | Control::SwapPc | Control::End | Control::Trap | Control::Halt => {
            [None; 2]
        }
        _ => [Some(next), None],
    }
}

fn describe(row: &Row, pair: &Pair<'_>, distance: u8, needs: u8) -> String {
    let [source, operand] = pair.operands;
    let writes =
        |it: &Operand| it.roles & (role::VECTOR_OUT | role::SCALAR_OUT | role::SETTING_OUT) != 0;
    let (first, second) = (pair.first.opcode.name, pair.second.opcode.name);
    let second = if pair.second.is(class::DPP) { format!("{second}_dpp") } else { second.into() };
    let uses = if writes(operand) { "writes" } else { "uses" };
    let used = if writes(source) { "wrote" } else { "used" };
    let meeting =
        format!("{second} {uses} {} too soon after {first} {used} it", operand.shared_name(source));
    match row.wait {
        Some(wait) => format!("{meeting}: put {wait} between them"),
        None => {
            let plural = if needs == 1 { "" } else { "s" };
            let lacks = needs - distance;
            let nops = match lacks {
                ..=16 => format!("s_nop {}", lacks - 1),
                _ => format!("s_nop 15 and s_nop {}", lacks - 17),
            };
            format!(
                "{meeting}: it needs {needs} wait state{plural} and has {distance}, so add {nops}"
            )
        }
    }
}
