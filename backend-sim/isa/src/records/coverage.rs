//! Gathers the bytes that accesses touched into sorted ranges.

use std::ops::Range;

use super::access::Kind;
use super::journal::Journal;
use super::shadow::LINE;
use crate::base::written::low_bits;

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

    /// Adds the journals' accesses of one kind, which lie within `extent`.
    pub(crate) fn add_journals(
        &mut self,
        journals: &[Journal],
        kind: Kind,
        mut extent: Range<u64>,
    ) {
        let shapes = || {
            let all = journals.iter().flat_map(Journal::shapes);
            all.filter(|it| it.0 == kind).map(|(.., shape)| shape)
        };
        // A bitmap saves sorting the pieces, unless they are few and far between.
        let pieces = journals.iter().map(Journal::pieces).sum::<usize>() as u64;
        let suits_bitmap = |extent: &Range<u64>| (extent.end - extent.start) / LINE < 16 * pieces;
        if pieces > 0 && !suits_bitmap(&extent) {
            let hulls = shapes().filter(|it| it.starts.len() > 1).map(|it| it.hull());
            extent = hulls.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(extent);
        }
        let start = extent.start / LINE * LINE;
        let count = if suits_bitmap(&extent) { (extent.end - start) / LINE + 2 } else { 0 };
        let (mut lines, mut last) = (vec![0; count as usize], 0..0);
        for journal in journals {
            for (its_kind, _, shape) in journal.shapes() {
                match shape.starts.len() {
                    _ if its_kind != kind => {}
                    1 if shape.hull().start == last.end && !last.is_empty() => {
                        last.end = shape.hull().end
                    }
                    1 => self.add(std::mem::replace(&mut last, shape.hull())),
                    _ if lines.is_empty() => shape.pieces().for_each(|piece| self.add(piece)),
                    _ => {
                        let (origin, ones) =
                            (shape.origin.wrapping_sub(start), low_bits(shape.len.into()));
                        for at in shape.starts.iter().map(|&it| origin.wrapping_add(it.into())) {
                            let (index, offset) = ((at / LINE) as usize, at % LINE);
                            lines[index] |= ones << offset;
                            if offset + u64::from(shape.len) > LINE {
                                lines[index + 1] |= ones >> (LINE - offset);
                            }
                        }
                    }
                }
            }
        }
        self.add(last);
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
