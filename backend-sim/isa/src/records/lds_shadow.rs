//! What is known of one work-group's LDS.

use super::access::MAX_WAVES;
use super::marks::Origin;
use super::shadow::{LINE, Line, Run};
use crate::base::vector::Lanes;

/// The state of one line's bytes.
#[derive(Clone, Copy, Default)]
pub(crate) struct Contents {
    pub(crate) defined: u64,
    /// Of the others, those to which junk was stored.
    pub(crate) carried: u64,
}

#[derive(Default)]
pub(crate) struct LdsShadow {
    pub(crate) lines: Vec<Line>,
    /// Has a spare entry at the end, so that any address can look at the next line too.
    pub(crate) contents: Vec<Contents>,
    /// By word, for the bytes to which junk was stored.
    origins: Vec<(Origin, bool)>,
    /// Counts memory instructions. It runs on from group to group, so old records need no clearing.
    pub(crate) clock: u32,
    /// Every access up to this time is ordered before everything to come.
    pub(crate) past: u32,
    /// The time of the last barrier.
    pub(crate) barrier: u32,
    /// For each wave, the time of its first access that the last barrier overtook.
    pub(crate) overtaken: [Option<u32>; MAX_WAVES],
    /// The runs of the current access, to LDS or to global memory.
    pub(crate) runs: Vec<Run>,
}

impl LdsShadow {
    pub(crate) fn reset(&mut self, bytes: usize) {
        let lines = bytes.div_ceil(LINE as usize);
        if self.clock > u32::MAX / 2 {
            self.lines.clear();
            self.clock = 0;
        }
        if self.lines.len() < lines {
            self.lines.resize_with(lines, Line::default);
        }
        self.contents.clear();
        self.contents.resize(lines + 1, Contents::default());
        // A dispatch that faulted may have left records one tick ahead of the clock.
        self.clock += 1;
        (self.past, self.barrier, self.overtaken) = (self.clock, self.clock, [None; MAX_WAVES]);
    }

    /// A barrier orders each wave's accesses only up to the time that `unordered` gives for it.
    pub(crate) fn pass_barrier(&mut self, unordered: impl Iterator<Item = Option<u32>>) {
        let mut any = false;
        for (slot, time) in self.overtaken.iter_mut().zip(unordered) {
            *slot = time;
            any |= slot.is_some();
        }
        self.past = if any { self.barrier } else { self.clock };
        self.barrier = self.clock;
    }

    /// The written bytes among the 64 from `address`.
    pub(crate) fn defined(&self, address: u64) -> u64 {
        let (index, shift) = ((address / LINE) as usize, address % LINE);
        let [low, high] = [index, index + 1].map(|index| u128::from(self.contents[index].defined));
        ((high << 64 | low) >> shift) as u64
    }

    /// Junk is stored to some of the four bytes from `address`.
    pub(crate) fn carry(&mut self, address: u64, bytes: u64, origin: Origin, is_result: bool) {
        for byte in Lanes(bytes).map(|byte| address + byte as u64) {
            let (line, word) = (&mut self.contents[(byte / LINE) as usize], byte as usize / 4);
            line.defined &= !(1 << (byte % LINE));
            line.carried |= 1 << (byte % LINE);
            if self.origins.len() <= word {
                self.origins.resize(word + 1, Default::default());
            }
            self.origins[word] = (origin, is_result);
        }
    }

    /// For a byte that junk was stored to: where that came from, and whether it was a result.
    pub(crate) fn carried(&self, address: u64) -> Option<(Origin, bool)> {
        let is_carried =
            self.contents[(address / LINE) as usize].carried >> (address % LINE) & 1 != 0;
        is_carried.then(|| self.origins[address as usize / 4])
    }
}
