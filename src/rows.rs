//! The shape of a strided copy.

/// Rows of equal length, with a pitch at each end of a copy: the distance from one row's start to
/// the next's.
///
/// For [`Queue::copy_rows`](crate::Queue::copy_rows) these count elements, and for
/// [`Runtime::copy_rows`](crate::Runtime::copy_rows) bytes.
///
/// ```
/// // A tile of 4 by 16 out of a matrix that is 100 wide.
/// let tile = doorbell::Rows::new(4, 16).source_pitch(100);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rows {
    /// How many rows.
    pub count: usize,
    /// The length of each.
    pub len: usize,
    /// The source's pitch, which is at least `len`.
    pub source_pitch: usize,
    /// The destination's pitch, which is at least `len`.
    pub destination_pitch: usize,
}

impl Rows {
    /// `count` rows of `len`, with nothing between them at either end.
    pub fn new(count: usize, len: usize) -> Self {
        Self { count, len, source_pitch: len, destination_pitch: len }
    }

    /// Sets the source's pitch.
    #[must_use]
    pub fn source_pitch(self, source_pitch: usize) -> Self {
        Self { source_pitch, ..self }
    }

    /// Sets the destination's pitch.
    #[must_use]
    pub fn destination_pitch(self, destination_pitch: usize) -> Self {
        Self { destination_pitch, ..self }
    }

    /// How far the rows reach in the source and in the destination, unless that overflows.
    pub(crate) fn extents(self) -> Option<[usize; 2]> {
        if self.count == 0 || self.len == 0 {
            return Some([0; 2]);
        }
        let extent = |pitch: usize| pitch.checked_mul(self.count - 1)?.checked_add(self.len);
        Some([extent(self.source_pitch)?, extent(self.destination_pitch)?])
    }

    /// Only a size that takes no part in the extents, as a lone row's pitch, can overflow.
    pub(crate) fn in_bytes(self, element: usize) -> Self {
        let [len, source_pitch, destination_pitch] =
            [self.len, self.source_pitch, self.destination_pitch]
                .map(|it| it.saturating_mul(element));
        Self { count: self.count, len, source_pitch, destination_pitch }
    }
}
