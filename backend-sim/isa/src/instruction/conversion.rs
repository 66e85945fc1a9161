//! gfx950's conversions between wide floats and scaled narrow ones.

use crate::base::float::Format;

/// Converts `count` packed values. Widening multiplies by the scale, and narrowing divides by it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Conversion {
    pub(crate) from: Format,
    pub(crate) to: Format,
    pub(crate) count: usize,
    /// The values come from two sources in turn.
    pub(crate) interleaves: bool,
    /// The second source is a seed, with which the values are rounded at random.
    pub(crate) stochastic: bool,
}

impl Conversion {
    pub(crate) fn value_sources(self) -> usize {
        1 + usize::from(self.interleaves)
    }

    /// The bits taken from each source of values.
    pub(crate) fn source_bits(self) -> usize {
        self.count * self.from.bits() / self.value_sources()
    }

    pub(crate) fn result_bits(self) -> usize {
        self.count * self.to.bits()
    }
}
