//! Ranges of addresses and of words.

use std::ops::Range;

/// Whether some element is in both.
pub(crate) fn overlap<T: Ord + Copy>(one: &Range<T>, other: &Range<T>) -> bool {
    one.start.max(other.start) < one.end.min(other.end)
}
