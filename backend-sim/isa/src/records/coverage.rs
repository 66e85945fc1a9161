//! Gathers the bytes that accesses touched into sorted ranges.

use std::ops::Range;

use super::access::Kind;
use super::journal::Journal;
use super::shadow::LINE;

/// Ranges in any order, which may overlap.
#[derive(Default)]
pub(crate) struct Coverage(Vec<Range<u64>>);

impl Coverage {
    /// Joins the range to the last few where it can, since waves of a group run in any order.
    #[inline(always)]
    fn add(&mut self, mut range: Range<u64>) {
        if range.is_empty() {
            return;
        }
        for index in (self.0.len().saturating_sub(3)..self.0.len()).rev() {
            let near = &self.0[index];
            if near.start <= range.end && range.start <= near.end {
                range = range.start.min(near.start)..range.end.max(near.end);
                self.0.swap_remove(index);
            }
        }
        self.0.push(range);
    }

    /// Adds the bytes of consecutive lines from `start`, one bit for each.
    pub(crate) fn add_lines(&mut self, start: u64, lines: &[u64]) {
        for (line, mut bytes) in (start..).step_by(LINE as usize).zip(lines.iter().copied()) {
            while bytes != 0 {
                let skipped = bytes.trailing_zeros();
                let start = line + u64::from(skipped);
                let end = start + u64::from((bytes >> skipped).trailing_ones());
                match self.0.last_mut() {
                    Some(last) if last.end == start => last.end = end,
                    _ => self.0.push(start..end),
                }
                bytes &= bytes.wrapping_add(1 << skipped);
            }
        }
    }

    /// Adds the journals' accesses of one kind.
    pub(crate) fn add_journals(&mut self, journals: &[Journal], kind: Kind) {
        let shapes = || {
            let all = journals.iter().flat_map(Journal::shapes);
            all.filter(|it| it.0 == kind).map(|(.., shape)| shape)
        };
        let (mut start, mut end, mut pieces) = (u64::MAX, 0, 0);
        let mut last = 0..0;
        for (its_kind, _, shape) in journals.iter().flat_map(Journal::shapes) {
            match (shape.hull(), shape.starts.len()) {
                _ if its_kind != kind => {}
                (hull, 1) if hull.start == last.end && !last.is_empty() => last.end = hull.end,
                (hull, 1) => self.add(std::mem::replace(&mut last, hull)),
                (hull, count) => {
                    (start, end) = (start.min(hull.start / LINE * LINE), end.max(hull.end));
                    pieces += count as u64;
                }
            }
        }
        self.add(last);
        if pieces == 0 {
            return;
        }
        let (broken, lines) = (shapes().filter(|it| it.starts.len() > 1), (end - start) / LINE + 1);
        // A bitmap saves the sorting, unless the pieces are few and far between.
        if lines > 16 * pieces {
            return broken.for_each(|shape| shape.pieces().for_each(|piece| self.add(piece)));
        }
        let mut lines = vec![0; lines as usize];
        for shape in broken {
            shape.each_cell::<1, LINE>(start, |line| lines[line.index] |= line.bits);
        }
        self.add_lines(start, &lines);
    }

    /// In order, with gaps between them.
    pub(crate) fn into_ranges(mut self) -> Vec<Range<u64>> {
        self.0.sort_by_key(|range| range.start);
        self.0.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        self.0
    }
}
