//! A wave's private memory.

use crate::base::vector::Vector;

/// One row for each word of the private segment, laid out like a register, as on hardware. It
/// grows as it is used, since stacks are often declared far larger than they get.
#[derive(Default)]
pub(crate) struct Scratch {
    pub(crate) rows: Vec<Vector>,
}

impl Scratch {
    pub(crate) fn byte(&self, lane: usize, offset: usize) -> u32 {
        self.rows[offset / 4][lane] >> (offset % 4 * 8) & 255
    }

    pub(crate) fn read(&self, lane: usize, offset: usize, bytes: usize) -> [u32; 4] {
        let mut words = [0; 4];
        if (offset | bytes).is_multiple_of(4) {
            (0..bytes / 4).for_each(|i| words[i] = self.rows[offset / 4 + i][lane]);
        } else {
            (0..bytes).for_each(|i| words[i / 4] |= self.byte(lane, offset + i) << (i % 4 * 8));
        }
        words
    }

    pub(crate) fn write(&mut self, lane: usize, offset: usize, bytes: usize, words: [u32; 4]) {
        if (offset | bytes).is_multiple_of(4) {
            return (0..bytes / 4).for_each(|i| self.rows[offset / 4 + i][lane] = words[i]);
        }
        for (i, at) in (offset..offset + bytes).enumerate() {
            let change = (words[i / 4] >> (i % 4 * 8) ^ self.byte(lane, at)) & 255;
            self.rows[at / 4][lane] ^= change << (at % 4 * 8);
        }
    }
}
