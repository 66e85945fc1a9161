//! A quick test of whether an instruction can touch any register of a set.

/// One bit for every 64th index. It may seem to have an index that it does not.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sieve(pub(crate) u64);

impl Sieve {
    pub(crate) fn of(indices: impl Iterator<Item = usize>) -> Self {
        Self(indices.fold(0, |bits, index| bits | 1 << (index % 64)))
    }

    /// Keeps up with a change to `slots[index]`.
    #[inline(always)]
    pub(crate) fn update<T>(&mut self, slots: &[T], index: usize, is_in: impl Fn(&T) -> bool) {
        let any = slots.iter().skip(index % 64).step_by(64).any(is_in);
        self.0 = self.0 & !(1 << (index % 64)) | u64::from(any) << (index % 64);
    }
}
