//! Puts the heap's checks at the entries and returns of its functions.

use super::builder::Builder;
use super::step::effects_of;
use crate::check::heap::{ALLOCATE, FREE, RETURN};
use crate::decode::code::Code;
use crate::decode::decoded::Instruction;
use crate::instruction::effects::Place;
use crate::instruction::registers::V0;
use crate::table::operation::{Control, Meaning};

/// How far into a function its first argument is looked for, in instructions.
const PROLOGUE: usize = 512;

impl Builder {
    /// Call it before lowering the instruction at `pc`.
    pub(super) fn watch_entry(&mut self, code: &Code) {
        let starts = |function: &Option<std::ops::Range<u64>>| {
            function.as_ref().is_some_and(|it| it.start == self.pc)
        };
        let (allocates, frees) = (starts(&code.landmarks.allocate), starts(&code.landmarks.free));
        if allocates {
            let takes_size = self.reads_argument(code);
            self.emit(ALLOCATE).immediate = takes_size.into();
        } else if frees && self.reads_argument(code) {
            self.emit(FREE);
        }
    }

    /// Call it just after lowering an instruction.
    pub(super) fn watch_return(&mut self, code: &Code, instruction: &Instruction) {
        let mut functions = [&code.landmarks.allocate, &code.landmarks.free].into_iter().flatten();
        if matches!(instruction.meaning(), Meaning::Control(Control::SetPc))
            && functions.any(|function| function.contains(&self.pc))
            && let Some(jump) = self.ops.pop()
        {
            self.emit(RETURN).scalar = jump.scalar;
            self.ops.push(jump);
        }
    }

    /// Whether the function here reads `v0` before it writes it. A compiler drops an argument that
    /// every caller gives the same constant.
    fn reads_argument(&self, code: &Code) -> bool {
        let has_it = |places: &[Place]| places.iter().any(|place| place.vectors().contains(&V0));
        let instructions = code.instructions(self.pc).take(PROLOGUE);
        let mut steps = instructions
            .flat_map(|(_, it)| effects_of(code.target, self.variant, &it).unwrap_or_default());
        let first = steps.find_map(|step| {
            // Saving a register on the stack says nothing of what is in it.
            let reads = !step.private && has_it(&step.sources) || has_it(&step.steering);
            (reads || has_it(&step.results)).then_some(reads)
        });
        first == Some(true)
    }
}
