//! The attributes of ranges of host memory. They are kept here only to be read back.

use std::ops::Range;

/// An attribute, and the agent that it is about, if any.
type Key = (u64, u64);

/// Where ranges overlap, the later one holds.
#[derive(Default)]
pub struct RangeAttributes(Vec<(Range<u64>, Key, u64)>);

impl RangeAttributes {
    /// Sets the value throughout `range`.
    pub fn set(&mut self, range: &Range<u64>, key: Key, value: u64) {
        self.0.retain(|(old, old_key, _)| *old_key != key || !covers(range, old));
        self.0.push((range.clone(), key, value));
    }

    /// Undoes each setting that lies within `range`.
    pub fn forget(&mut self, range: &Range<u64>) {
        self.0.retain(|(old, ..)| !covers(range, old));
    }

    /// The value throughout `range`, unless its parts differ.
    pub fn get(&self, range: &Range<u64>, key: Key, default: u64) -> Option<u64> {
        let entries = || self.0.iter().filter(|it| it.1 == key);
        let at =
            |address: u64| entries().rfind(|it| it.0.contains(&address)).map_or(default, |it| it.2);
        let mut edges =
            entries().flat_map(|it| [it.0.start, it.0.end]).filter(|it| range.contains(it));
        Some(at(range.start)).filter(|&first| edges.all(|edge| at(edge) == first))
    }
}

fn covers(outer: &Range<u64>, inner: &Range<u64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_has_a_value_only_if_all_its_parts_agree() {
        let (mut attributes, key) = (RangeAttributes::default(), (6, 0));
        attributes.set(&(0..30), key, 1);
        attributes.set(&(10..20), key, 2);
        let get = |range| attributes.get(&range, key, 0);
        assert_eq!(
            [0..10, 10..20, 20..30, 5..15, 25..35, 30..40].map(get),
            [Some(1), Some(2), Some(1), None, None, Some(0)]
        );
        attributes.forget(&(0..30));
        assert_eq!(attributes.get(&(0..40), key, 0), Some(0));
    }
}
