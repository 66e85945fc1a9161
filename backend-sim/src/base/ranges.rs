//! Ranges of addresses and of words.

use std::ops::Range;

/// Whether some element is in both.
pub(crate) fn overlap<T: Ord + Copy>(one: &Range<T>, other: &Range<T>) -> bool {
    one.start.max(other.start) < one.end.min(other.end)
}

/// The same elements, as sorted ranges with gaps between them.
pub(crate) fn merged(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.sort_unstable_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let joins = next.start <= kept.end;
        if joins {
            kept.end = kept.end.max(next.end);
        }
        joins
    });
    ranges
}

/// The parts of `ranges` that are inside `others`, and those outside. All are sorted and disjoint.
pub(crate) fn split(
    ranges: &[Range<u64>],
    others: &[Range<u64>],
) -> (Vec<Range<u64>>, Vec<Range<u64>>) {
    let (mut inside, mut outside) = (Vec::new(), Vec::new());
    for &Range { mut start, end } in ranges {
        let first = others.partition_point(|it| it.end <= start);
        for other in others[first..].iter().take_while(|it| it.start < end) {
            outside.extend((start < other.start).then_some(start..other.start));
            inside.push(start.max(other.start)..end.min(other.end));
            start = other.end;
        }
        outside.extend((start < end).then_some(start..end));
    }
    (inside, outside)
}

/// What is left of `range` around `address` without `other`, which does not hold that address.
pub(crate) fn clip(range: &mut Range<u64>, address: u64, other: Range<u64>) {
    if other.end <= address {
        range.start = range.start.max(other.end);
    } else {
        range.end = range.end.min(other.start);
    }
}
