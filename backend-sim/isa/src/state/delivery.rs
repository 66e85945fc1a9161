//! Moves a memory instruction's values into and out of a wave's registers.

use super::wave::Wave;
use crate::base::vector::Lanes;
use crate::instruction::transfer::{Action, Part, Transfer};

impl Transfer {
    /// Puts loaded bytes into one lane of the destination.
    #[inline(always)]
    pub(crate) fn deliver(&self, wave: &mut Wave, lane: usize, mut words: [u32; 4]) {
        if self.bytes < 4 {
            words[0] = self.widening().apply(words[0], wave.vector(self.dst)[lane]);
        }
        for (index, word) in (0..self.words()).zip(words) {
            wave.vector_mut(self.dst + index)[lane] = word;
        }
    }

    /// What a load gives when it reaches no memory.
    #[cold]
    pub(crate) fn deliver_zeros(&self, wave: &mut Wave, lanes: u64) {
        if self.writes_registers() {
            Lanes(lanes).for_each(|lane| self.deliver(wave, lane, [0; 4]));
            wave.checks.taint.clear(self.dst, self.words(), lanes);
        }
    }

    /// The bytes that one lane stores, padded with zeros.
    #[inline(always)]
    pub(crate) fn outgoing(&self, wave: &Wave, lane: usize) -> [u32; 4] {
        let mut words = [0; 4];
        for (index, word) in (0..self.words()).zip(&mut words) {
            *word = wave.vector(self.data + index)[lane];
        }
        if self.bytes < 4 {
            let shift = if self.action == (Action::Store { part: Part::High }) { 16 } else { 0 };
            words[0] = words[0] >> shift & !(!0 << (8 * self.bytes));
        }
        words
    }

    #[inline(always)]
    pub(crate) fn operands(&self, wave: &Wave, lane: usize) -> (u64, u64) {
        let wide = self.bytes == 8;
        (wave.lane(self.data, lane, wide), wave.lane(self.second, lane, wide))
    }
}
