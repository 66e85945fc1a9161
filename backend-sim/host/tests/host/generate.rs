//! Random numbers for generated programs.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub(crate) struct Random(ChaCha8Rng);

impl Random {
    /// The same `count` cases in every run. `DOORBELL_CASES=START..END` picks others.
    pub(crate) fn cases(count: u64) -> impl Iterator<Item = Self> {
        let seeds = std::env::var("DOORBELL_CASES").map_or(0..count, |text| {
            let (start, end) = text.split_once("..").expect("DOORBELL_CASES is START..END");
            start.parse().unwrap()..end.parse().unwrap()
        });
        seeds.map(|seed| Self(ChaCha8Rng::seed_from_u64(seed)))
    }

    pub(crate) fn below(&mut self, count: usize) -> usize {
        self.0.next_u32() as usize % count
    }

    pub(crate) fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }
}
