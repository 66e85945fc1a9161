//! Short pauses at the program's calls, so that each seed interleaves its threads differently.

use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// A thread pauses at a quarter of this many first calls, and then ever more rarely.
const EARLY_CALLS: u64 = 256;

/// Seed 0 makes no pauses.
static SEED: AtomicU64 = AtomicU64::new(0);
static THREADS: AtomicU64 = AtomicU64::new(0);

pub(crate) fn seed(seed: u64) {
    SEED.store(seed, Relaxed);
}

#[inline(always)]
pub(crate) fn are_on() -> bool {
    SEED.load(Relaxed) != 0
}

pub(crate) fn before_call() {
    thread_local! {
        static THREAD: u64 = THREADS.fetch_add(1, Relaxed);
        static CALLS: Cell<u64> = const { Cell::new(0) };
    }
    if are_on() {
        let pause =
            pause(SEED.load(Relaxed), THREAD.with(|it| *it), CALLS.replace(CALLS.get() + 1));
        pause.into_iter().for_each(std::thread::sleep);
    }
}

/// From 32 µs to 2 ms.
fn pause(seed: u64, thread: u64, call: u64) -> Option<Duration> {
    let random = BuildHasherDefault::<DefaultHasher>::new().hash_one((seed, thread, call));
    (random % call.max(EARLY_CALLS) < EARLY_CALLS / 4)
        .then(|| Duration::from_micros(32 << ((random >> 56) % 7)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seeds_differ_and_a_long_run_pauses_little() {
        let first = |seed| Vec::from_iter((0..32).map(|call| pause(seed, 0, call)));
        assert_ne!(first(1), first(2));
        let total: Duration = (0..1_000_000).filter_map(|call| pause(1, 0, call)).sum();
        assert!((100..1000).contains(&total.as_millis()), "{total:?}");
    }
}
