//! The pieces of memory that one instruction's lanes touch, as the checks record them.

use super::pattern::{Pattern, ROW};
use crate::base::vector::{Lanes, Vector, each_lane, first_lane};
use crate::records::recent::Spread;
use crate::records::shape::Shape;

/// The first lane of each row.
const ROW_LEADERS: u64 = u64::MAX / ((1 << ROW) - 1);

/// A [`Shape`] that holds its own starts, and has no origin.
#[derive(Clone, Copy)]
pub(crate) struct Pieces {
    lanes: u64,
    count: u8,
    len: u8,
    stride: i8,
    pub(crate) spread: Spread,
    starts: [u32; 64],
}

impl Pieces {
    pub(crate) const NONE: Self =
        Self { lanes: 0, count: 0, len: 0, stride: 0, spread: Spread::One, starts: [0; 64] };

    /// Takes on those of the `active` lanes, of which there is one at least. Each touches `size` bytes.
    /// The `repeats` may be left out: they load just what the lane before them does.
    #[inline(always)]
    pub(crate) fn set(
        &mut self,
        offsets: &Vector,
        [active, repeats]: [u64; 2],
        pattern: Pattern,
        size: u8,
    ) {
        // A row that is dense or shares one address counts as a single wide lane.
        (self.lanes, self.len) = match pattern {
            Pattern::Broadcasts => (ROW_LEADERS & active, size),
            Pattern::Rows if size <= 8 => (ROW_LEADERS & active, size * ROW as u8),
            _ => (active, size),
        };
        let (first, last) = (first_lane(active), (active | 1).ilog2() as usize);
        let step = i64::from(offsets[(first + 1) % 64]) - i64::from(offsets[first]);
        self.count = self.lanes.count_ones() as u8;
        self.stride = i8::try_from(step).ok().filter(|_| active >> first & 2 != 0).unwrap_or(0);
        self.spread = match pattern {
            _ if offsets[last] == offsets[first] => Spread::One,
            Pattern::Dense | Pattern::Rows => Spread::OneEach,
            _ => Spread::Several,
        };
        // The last lane stays, so that several lanes never pass for one unbroken range.
        let distinct = active & !repeats | 1 << last;
        if 2 * distinct.count_ones() < self.count.into() {
            (self.lanes, self.count) = (distinct, distinct.count_ones() as u8);
        } else if self.lanes != active {
            return each_lane!(row in 64 / ROW => self.starts[row] = offsets[ROW * row]);
        } else if active & active.wrapping_add(1) == 0 {
            self.starts = offsets.0;
            return;
        }
        for (index, lane) in Lanes(self.lanes).enumerate() {
            self.starts[index % 64] = offsets[lane];
        }
    }

    #[inline(always)]
    pub(crate) fn at(&self, origin: u64) -> Shape<'_> {
        let Self { lanes, stride, .. } = *self;
        let starts = &self.starts[..usize::from(self.count).clamp(1, 64)];
        Shape { origin, starts, lanes, len: self.len.into(), stride }
    }
}
