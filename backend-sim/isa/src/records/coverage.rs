//! Gathers the bytes that accesses touched into sorted ranges.

use std::ops::Range;

use super::access::Kind;
use super::journal::{Journal, Listed, Repeats};
use super::shadow::LINE;
use super::shape::Shape;
use crate::base::written::low_bits;

/// Ranges in any order, which may overlap.
#[derive(Default)]
pub(crate) struct Coverage(Vec<Range<u64>>);

impl Coverage {
    /// Joins the range to the last few where it can, since waves of a group run in any order.
    #[inline(always)]
    pub(crate) fn add(&mut self, mut range: Range<u64>) {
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
            if let (Some(last), u64::MAX) = (self.0.last_mut().filter(|it| it.end == line), bytes) {
                last.end += LINE;
                continue;
            }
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
    pub(crate) fn add_journals(&mut self, journals: &[Journal], kind: Kind, extent: Range<u64>) {
        let (mut all, mut usual) = (Marks::default(), None);
        if journals.iter().any(Journal::has_pieces) {
            let survey = Survey::of(journals, kind);
            // A bitmap saves sorting the pieces, unless they are few and far between.
            let suits_bitmap = |it: &Range<u64>| (it.end - it.start) / LINE < 16 * survey.pieces;
            let hull = || {
                let all = journals.iter().flat_map(Journal::listed).filter(|it| it.kind == kind);
                all.map(|it| it.shape.hull()).reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
            };
            let extent = Some(extent).filter(suits_bitmap).or_else(hull).filter(suits_bitmap);
            all = Marks::within(extent.clone().unwrap_or_default());
            usual = (survey.leader.filter(|_| survey.lead > 1))
                .map(|shape| Stencil::new(shape, extent.unwrap_or_default()));
        }
        for journal in journals {
            if !journal.has_pieces() && all.lines.is_empty() {
                all.add_unbroken(journal, kind);
                continue;
            }
            for Listed { kind: its_kind, shape, repeats, .. } in journal.listed() {
                match &mut usual {
                    _ if its_kind != kind => {}
                    Some(usual) if is_alike(&usual.shape, &shape) => {
                        usual.shape = shape;
                        usual.origins.add_runs(shape.origin, usual.len, repeats)
                    }
                    _ => all.add_shape(&shape, repeats),
                }
            }
        }
        usual.into_iter().for_each(|usual| usual.paint(&mut all));
        let mut earlier = std::mem::replace(self, all.into_coverage());
        self.0.append(&mut earlier.0);
    }

    /// In order, with gaps between them.
    pub(crate) fn into_ranges(mut self) -> Vec<Range<u64>> {
        if !self.0.is_sorted_by_key(|range| range.start) {
            self.0.sort_by_key(|range| range.start);
        }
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

#[inline(always)]
fn is_alike(a: &Shape<'_>, b: &Shape<'_>) -> bool {
    let is_same = std::ptr::eq(a.starts, b.starts);
    a.len == b.len && (is_same || a.starts.last() == b.starts.last() && a.starts == b.starts)
}

/// The accesses of one kind that have several pieces.
#[derive(Default)]
struct Survey<'a> {
    pieces: u64,
    /// The shape that most have, if there is one, by Boyer and Moore's vote.
    leader: Option<Shape<'a>>,
    lead: u64,
}

impl<'a> Survey<'a> {
    fn of(journals: &'a [Journal], kind: Kind) -> Self {
        let mut survey = Self::default();
        for journal in journals {
            for Listed { kind: its_kind, shape, repeats, .. } in journal.listed() {
                if its_kind != kind || shape.starts.len() == 1 {
                    continue;
                }
                let runs = u64::from(repeats.count) + 1;
                survey.pieces += runs * shape.starts.len() as u64;
                (survey.leader, survey.lead) = match survey.leader {
                    Some(leader) if is_alike(&leader, &shape) => (Some(shape), survey.lead + runs),
                    leader if survey.lead >= runs => (leader, survey.lead - runs),
                    _ => (Some(shape), runs - survey.lead),
                };
            }
        }
        survey
    }
}

/// Many accesses of one shape. Their origins are joined into ranges first, and the shape's pieces
/// are then laid along each range, so that an access costs as little as one of a single piece.
struct Stencil<'a> {
    shape: Shape<'a>,
    /// The shape's bytes, from its origin.
    pieces: Vec<Range<u64>>,
    /// No piece is shorter. Origins that are at most this far apart leave no gap in any piece.
    len: u64,
    /// The `len` bytes at each origin.
    origins: Marks,
}

impl<'a> Stencil<'a> {
    fn new(shape: Shape<'a>, extent: Range<u64>) -> Self {
        let pieces = Coverage(Shape { origin: 0, ..shape }.pieces().collect()).into_ranges();
        let len = pieces.iter().fold(LINE, |least, it| least.min(it.end - it.start));
        Self { shape, pieces, len, origins: Marks::within(extent) }
    }

    fn paint(self, all: &mut Marks) {
        for origins in self.origins.into_coverage().into_ranges() {
            let last = origins.end - self.len;
            self.pieces.iter().for_each(|it| all.add(origins.start + it.start..last + it.end));
        }
    }
}

/// Bytes, in a bitmap for short ranges within its bounds, and in a list for any others.
#[derive(Default)]
struct Marks {
    start: u64,
    lines: Vec<u64>,
    list: Coverage,
    latest: Latest,
}

/// Two ranges that may yet grow. A group's waves run in a circle from any of them, so those that
/// stream through memory extend one range at first, and then the one before it.
#[derive(Default)]
struct Latest(Range<u64>, Range<u64>);

impl Latest {
    /// Returns a range that it no longer has room for.
    #[inline(always)]
    fn add(&mut self, range: Range<u64>) -> Option<Range<u64>> {
        let Self(older, newer) = self;
        if range.start == newer.end {
            newer.end = range.end;
        } else if range.start == older.end {
            older.end = range.end;
        } else if older.start <= newer.end && newer.start <= older.end {
            *older = older.start.min(newer.start)..older.end.max(newer.end);
            *newer = range;
        } else {
            return Some(std::mem::replace(older, std::mem::replace(newer, range)));
        }
        None
    }
}

impl Marks {
    fn within(extent: Range<u64>) -> Self {
        let start = extent.start / LINE * LINE;
        let count = if extent.is_empty() { 0 } else { (extent.end - start) / LINE + 2 };
        Self { start, lines: vec![0; count as usize], ..Self::default() }
    }

    #[inline(always)]
    fn add(&mut self, range: Range<u64>) {
        let (at, len) = (range.start.wrapping_sub(self.start), range.end - range.start);
        let lines = self.lines.get_mut((at / LINE) as usize..).and_then(|it| it.first_chunk_mut());
        if let (Some([first, second]), ..=LINE) = (lines, len) {
            let (ones, offset) = (low_bits(len), at % LINE);
            *first |= ones << offset;
            if offset + len > LINE {
                *second |= ones >> (LINE - offset);
            }
        } else if let Some(done) = self.latest.add(range) {
            self.list.add(done);
        }
    }

    /// Adds the accesses of one kind from a journal in which each is one range.
    #[inline(never)]
    fn add_unbroken(&mut self, journal: &Journal, kind: Kind) {
        let mut latest = Latest::default();
        for (range, repeats) in journal.ranges(kind) {
            if repeats.count > 0 {
                self.add_runs(range.start, range.end - range.start, repeats);
            } else if let Some(done) = latest.add(range) {
                self.list.add(done);
            }
        }
        [latest.0, latest.1].into_iter().for_each(|it| self.list.add(it));
    }

    #[inline(always)]
    fn add_shape(&mut self, shape: &Shape<'_>, repeats: Repeats) {
        let (origin, len) = (shape.origin.wrapping_sub(self.start), u64::from(shape.len));
        let is_simple = repeats.count == 0 && len <= LINE;
        let (lines, ones) = (&mut self.lines[..], low_bits(len));
        // Most pieces lie within one line of the bitmap.
        let mut done = 0;
        while is_simple
            && let Some(&start) = shape.starts.get(done)
            && let at = origin.wrapping_add(start.into())
            && let (Some(line), ..=LINE) = (lines.get_mut((at / LINE) as usize), at % LINE + len)
        {
            *line |= ones << (at % LINE);
            done += 1;
        }
        for &start in &shape.starts[done..] {
            self.add_runs(shape.origin + u64::from(start), len, repeats);
        }
    }

    /// Adds `len` bytes from `start`, and from where each of its repeats starts.
    #[inline(always)]
    fn add_runs(&mut self, start: u64, len: u64, Repeats { count, step, .. }: Repeats) {
        let at = |run: u16| start.wrapping_add_signed(i64::from(run) * i64::from(step));
        if count == 0 {
            self.add(start..start + len);
        } else if u64::from(step.unsigned_abs()) <= len {
            self.add(start.min(at(count))..start.max(at(count)) + len);
        } else {
            for run in 0..=count {
                self.add(at(run)..at(run) + len);
            }
        }
    }

    fn into_coverage(mut self) -> Coverage {
        self.list.add(self.latest.0);
        self.list.add(self.latest.1);
        self.list.add_lines(self.start, &self.lines);
        self.list
    }
}
