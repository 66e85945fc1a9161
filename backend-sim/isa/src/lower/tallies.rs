//! Decides where a block brings the wait counters up to date.
//!
//! Few checks look at the counters, so a block lets their changes gather until one does, and then
//! makes them all in one [`Tally`]. Most blocks need only the one at their end.

use std::ops::Range;

use super::builder::Builder;
use crate::arch::Family;
use crate::check::waitcnt::TALLY;
use crate::instruction::effects::{Effects, Issue, Wait};
use crate::instruction::operands::{Operands, Segment};
use crate::records::counters::LDS_QUEUE;
use crate::records::tally::{Change, Tally};
use crate::state::op::{Detail, Op};
use crate::table::operation::{Control, Meaning, MemoryOp, Operation};

#[derive(Default)]
pub(super) struct Tallies {
    /// Each change, from its instruction's address up to that of the first one to see it made.
    pub(super) changes: Vec<(Range<u64>, Change)>,
    /// The changes from here on are in no tally yet.
    open: usize,
    /// A load may have overtaken another into its register, so its ticket must replace that one's.
    pub(super) keeps_tickets: bool,
    /// For each instruction so far that the LDS counter counts in order, whether it is a flat access.
    flats: Vec<bool>,
}

fn is_flat(operands: &Operands) -> bool {
    matches!(operands, Operands::Flat(it) if it.segment == Segment::Flat)
}

impl Tallies {
    fn pending(&self) -> impl Iterator<Item = &Change> {
        self.changes[self.open..].iter().map(|it| &it.1)
    }

    pub(super) fn push(&mut self, pc: u64, change: Change) {
        self.changes.push((pc..u64::MAX, change));
    }

    /// From gfx10 on, a flat access takes its turn on the LDS counter too. It gets no ticket there.
    pub(super) fn note_issue(&mut self, family: Family, issue: Issue, operands: &Operands) {
        if issue == Issue::Lds || family != Family::Gfx9 && is_flat(operands) {
            self.flats.push(issue != Issue::Lds);
        }
    }

    /// What a wait leaves in flight, once the flat accesses have taken their places among the newest.
    pub(super) fn without_flats(&self, Wait(mut counts): Wait) -> Wait {
        let newest = self.flats.iter().rev().take(counts[LDS_QUEUE].into());
        counts[LDS_QUEUE] -= newest.filter(|&&it| it).count() as u8;
        Wait(counts)
    }

    /// How far the group's clock for LDS is behind.
    pub(super) fn lag(&self) -> u16 {
        self.pending().filter(|it| it.ticks()).count() as u16
    }

    /// Whether the checks of an instruction, which has these ops, could tell that changes are pending.
    pub(super) fn shows_to(
        &self,
        (operation, operands): (&Operation, &Operands),
        effects: &Effects,
        ops: &[Op],
    ) -> bool {
        use MemoryOp::{Move, Pair, Pull, Push, ScalarBuffer, Swizzle};
        match operation.meaning {
            Meaning::Control(control) => matches!(control, Control::SignalBarrier { .. }),
            Meaning::Memory(Swizzle | Pull { .. } | Push) => false,
            Meaning::Memory(Move(..) | Pair(..) | ScalarBuffer(..)) => ops.iter().any(|op| {
                let Detail::Transfer(transfer) = op.detail else { return false };
                let is_lds = effects.issue == Some(Issue::Lds);
                match () {
                    () if !transfer.is_plain() || effects.issue == Some(Issue::IntoLds) => true,
                    // A store to global memory releases what its wave has waited for.
                    () if transfer.writes_memory() => !is_lds,
                    // A wait may have guaranteed a load into LDS.
                    () => {
                        (is_lds || is_flat(operands))
                            && self.pending().any(|it| matches!(it, Change::Wait(_)))
                    }
                }
            }),
            Meaning::Memory(_) => true,
            _ => false,
        }
    }

    /// Gathers the pending changes, for the instruction at `pc` to see.
    pub(super) fn close(&mut self, builder: &Builder, pc: u64) -> Option<Tally> {
        let kept = match () {
            () if self.keeps_tickets => !0,
            // A split barrier asks when an LDS instruction ran, though it has since been retired.
            () if builder.target.arch.family == Family::Gfx12 => 1 << LDS_QUEUE,
            () => 0,
        };
        let tally = (self.open < self.changes.len()).then(|| Tally::of(self.pending(), kept));
        self.changes[self.open..].iter_mut().for_each(|it| it.0.end = pc);
        self.open = self.changes.len();
        tally
    }

    /// Likewise, as an op.
    pub(super) fn close_as_op(&mut self, builder: &Builder, pc: u64) -> Option<Op> {
        let tally = self.close(builder, pc)?;
        Some(Op { pc, ..builder.op(TALLY, Detail::Tally(Box::new(tally))) })
    }
}
