//! A set of bytes that stays small when they lie evenly, as one field of an array of structs does.

use std::ops::Range;

use smallvec::SmallVec;

/// `count` ranges of `len` bytes, each `step` on from the last.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Series {
    start: u64,
    len: u64,
    step: u32,
    count: u32,
}

impl Series {
    fn start_of(&self, index: u64) -> u64 {
        self.start + index * u64::from(self.step)
    }

    fn end(&self) -> u64 {
        self.start_of(u64::from(self.count) - 1) + self.len
    }

    /// Its first byte from `at`, which is before its end.
    fn first_from(&self, at: u64) -> u64 {
        let index = at.saturating_sub(self.start).checked_div(self.step.into()).unwrap_or(0);
        let start = self.start_of(index);
        if at < start + self.len { at.max(start) } else { self.start_of(index + 1) }
    }
}

/// Equal sets are equal values.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Bytes(SmallVec<[Series; 1]>);

/// The ranges must be sorted and merged.
impl FromIterator<Range<u64>> for Bytes {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(ranges: I) -> Self {
        let mut all = SmallVec::<[Series; 1]>::new();
        for Range { start, end } in ranges {
            if let Some(last) =
                all.last_mut().filter(|it| it.len == end - start && it.count < u32::MAX)
                && let Ok(step) = u32::try_from(start - last.start_of(u64::from(last.count) - 1))
                && (last.count == 1 || step == last.step)
            {
                (last.step, last.count) = (step, last.count + 1);
            } else {
                all.push(Series { start, len: end - start, step: 0, count: 1 });
            }
        }
        Self(all)
    }
}

/// The first byte from `at`. `rest` loses the series that end before it.
fn advance(rest: &mut &[Series], at: u64) -> Option<u64> {
    let is_past = |series: &Series| series.end() <= at;
    // The next byte is usually near, and a search of the whole list would miss the cache.
    let near = rest.iter().take(3).position(|it| !is_past(it));
    *rest = &rest[near.unwrap_or_else(|| rest.partition_point(is_past))..];
    rest.first().map(|series| series.first_from(at))
}

impl Bytes {
    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<u64>> + '_ {
        self.0
            .iter()
            .flat_map(|it| (0..it.count.into()).map(|n| it.start_of(n)..it.start_of(n) + it.len))
    }

    pub(super) fn hull(&self) -> Range<u64> {
        self.0.first().map_or(0, |it| it.start)..self.0.last().map_or(0, Series::end)
    }

    pub(super) fn first_in(&self, within: Range<u64>) -> Option<u64> {
        advance(&mut &self.0[..], within.start).filter(|&at| at < within.end)
    }

    /// The range that has `at`, or else the next.
    pub(super) fn range_from(&self, at: u64) -> Option<Range<u64>> {
        let mut rest = &self.0[..];
        let (first, series) = (advance(&mut rest, at)?, rest.first()?);
        let index = (first - series.start).checked_div(series.step.into()).unwrap_or(0);
        Some(series.start_of(index)..series.start_of(index) + series.len)
    }

    /// The first byte of `within` that both have.
    pub(super) fn first_shared(&self, other: &Self, within: Range<u64>) -> Option<u64> {
        let (mut ours, mut theirs, mut at) = (&self.0[..], &other.0[..], within.start);
        while at < within.end {
            let next = advance(&mut ours, at)?;
            at = advance(&mut theirs, next)?;
            if at == next {
                return Some(at).filter(|&at| at < within.end);
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(mask: u32) -> (Bytes, Vec<Range<u64>>) {
        let has = |bit: u64| mask >> bit & 1 != 0;
        let starts = (0..20).filter(|&it| has(it) && (it == 0 || !has(it - 1)));
        let ranges = Vec::from_iter(starts.map(|it| it..(it..).find(|&end| !has(end)).unwrap()));
        (ranges.iter().cloned().collect(), ranges)
    }

    #[test]
    fn it_agrees_with_a_bitmap() {
        let masks = || (0..1 << 20).step_by(7919).chain([0x5_5555, 0xA_AAAA, 0x3_3333, 0x4_9249]);
        for (a, b) in masks().flat_map(|a| masks().map(move |b| (a, b))) {
            let ((ours, ranges), (theirs, _)) = (of(a), of(b));
            let within = u64::from(b % 11)..u64::from(10 + a % 11);
            let first = |mask: u32| within.clone().find(|bit| mask >> bit & 1 != 0);
            let next = ranges.iter().find(|it| it.end > within.start);
            assert_eq!(ours.range_from(within.start).as_ref(), next, "{a:b}");
            assert!(ours.ranges().eq(ranges));
            assert_eq!(ours.first_in(within.clone()), first(a), "{a:b}");
            assert_eq!(ours.first_shared(&theirs, within.clone()), first(a & b), "{a:b} {b:b}");
        }
    }

    #[test]
    fn one_field_of_many_structs_is_one_series() {
        assert_eq!(Bytes::from_iter((0..100_000).map(|it| 12 * it + 4..12 * it + 8)).0.len(), 1);
    }
}
