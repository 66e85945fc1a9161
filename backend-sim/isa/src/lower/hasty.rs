//! Gives a block the ops that report its missing wait states.

use super::builder::{Builder, Variant};
use super::wait_states::Window;
use crate::check::wait_states::{EXPECT, FORGET_READS, NOTE_READS, TURNED};
use crate::decode::code::Code;
use crate::state::op::{Detail, Op};

impl Builder {
    /// Call it after lowering the last instruction of the block. `start` is the first one's address.
    pub(super) fn check_wait_states(
        &mut self,
        window: Window,
        code: &Code,
        [start, last]: [u64; 2],
    ) {
        let (forks, pairs, found) = (window.is_at_fork(), window.read_pairs(), window.finish(code));
        // Ahead of the last instruction, since that may leave the block.
        let at = self.ops.iter().rposition(|op| op.pc < last).map_or(0, |at| at + 1);
        for (handlers, pairs) in
            [FORGET_READS, NOTE_READS].into_iter().zip(pairs).rev().filter(|it| it.1 != 0)
        {
            self.ops.insert(at, Op { immediate: pairs, ..self.op(handlers, Detail::None) });
        }
        if forks
            && (self.variant.has(Variant::HASTY) || found.iter().any(|it| !it.turns.is_empty()))
        {
            self.emit(TURNED);
        }
        if !found.is_empty() {
            let mut conditions = found.iter().map(|it| it.if_read.filter(|&pairs| pairs != 0));
            let immediate = conditions.try_fold(0, |all, pairs| Some(all | pairs?)).unwrap_or(0);
            let op = Op { pc: start, immediate, ..self.op(EXPECT, Detail::Hasty(found.into())) };
            self.ops.insert(0, op);
        }
    }
}
