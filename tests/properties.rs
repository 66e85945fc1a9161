//! Holds the simulator to a small reference model, over generated programs.
//!
//! The cases are the same in every run. `PROPTEST_RNG_SEED` picks others, and `PROPTEST_CASES`
//! sets how many each property gets.

mod execution;
mod launch;
mod owned;
mod pools;
mod races;
mod reference;

use doorbell_sim::{Builder, Fault, Sim};
use proptest::prelude::*;
use proptest::sample::subsequence;
use proptest::test_runner::{Config, RngSeed, TestCaseResult, TestRunner};

const BASIC: &[u8] = include_bytes!("kernels/basic.gfx90a.hsaco");

#[track_caller]
fn check<S: Strategy>(cases: u32, strategy: S, property: impl Fn(S::Value) -> TestCaseResult) {
    let mut config = Config { failure_persistence: None, ..Config::default() };
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = cases;
    }
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(0);
    }
    if let Err(failure) = TestRunner::new(config).run(&strategy, property) {
        panic!("{failure}");
    }
}

/// The choices that a device may make without changing what a program means.
#[derive(Clone, Debug)]
struct Timing {
    seed: u64,
    faults: Vec<Fault>,
    first_packet_id: u64,
}

impl Timing {
    fn any() -> impl Strategy<Value = Self> {
        use Fault::*;
        let all = vec![EarlyReadIndex, BatchedReadIndex, EagerPickup, SpuriousWakeups, DirtyMemory];
        let just_below = |limit: u64| limit - 9..limit;
        let first = prop_oneof![Just(0), just_below(1 << 31), just_below(1 << 32), 0..1_u64 << 62];
        (any::<u64>(), subsequence(all, 0..=5), first)
            .prop_map(|(seed, faults, first_packet_id)| Self { seed, faults, first_packet_id })
    }

    /// Two GPUs that allow rings of two slots.
    fn builder(&self) -> Builder {
        let mut profile = doorbell_sim::Profile::default();
        profile.queue_min_size = 2;
        let builder = Sim::builder().device(profile).gpus(2).seed(self.seed);
        self.faults
            .iter()
            .copied()
            .fold(builder.first_packet_id(self.first_packet_id), Builder::inject)
    }
}
