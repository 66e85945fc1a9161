//! One random interleaving for each seed, with shuttle.

use std::ops::Range;
use std::sync::{Arc, Mutex, Once};

use doorbell::Result;
use shuttle::scheduler::RandomScheduler;

use super::{Replay, Search, Wreck, execute, explore, install_panic_hook};
use crate::host::model::{self, STACK_BYTES};
use crate::host::{Shuttle, lock};
use crate::{Builder, Fault, Sim};

/// Scheduling points in one execution, past which it is taken to be a livelock.
const MAX_STEPS: usize = 20_000_000;

/// A search of scenarios too large for loom. Each seed decides the schedule, the order of
/// overlapping packets, when the read index moves and which waits wake early.
///
/// ```
/// use doorbell::Device;
///
/// doorbell_sim::model::Seeds::new(0..20).check(|sim| {
///     let queue = Device::first(sim)?.queue(4)?;
///     (0..100).try_for_each(|_| queue.marker().map(drop))?;
///     queue.synchronize()
/// });
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Seeds {
    builder: Builder,
    seeds: Range<u64>,
    shard: (u64, u64),
    replay: Option<Replay>,
}

impl Seeds {
    /// One execution for each of `seeds`.
    pub fn new(seeds: Range<u64>) -> Self {
        Self { builder: Builder::default(), seeds, shard: (0, 1), replay: None }
    }

    /// Sets up each execution's simulator. Its seed is replaced.
    pub fn sim(self, builder: Builder) -> Self {
        Self { builder, ..self }
    }

    /// Runs only the share of job `index`, from 0, of `count` jobs.
    ///
    /// # Panics
    /// If `index` is not below `count`.
    #[track_caller]
    pub fn shard(self, index: u64, count: u64) -> Self {
        assert!(index < count, "there is no shard {index} among {count}, which count from 0");
        Self { shard: (index, count), ..self }
    }

    /// Runs only a failure's seed, as `DOORBELL_REPLAY` does.
    pub fn replay(self, replay: Replay) -> Self {
        Self { replay: Some(replay), ..self }
    }

    /// Runs each seed, and returns how many ran.
    ///
    /// # Panics
    /// With the explanation, if a seed fails.
    #[track_caller]
    pub fn check(
        &self,
        scenario: impl Fn(&Sim<Shuttle>) -> Result<()> + Send + Sync + 'static,
    ) -> u64 {
        self.run(scenario).or_panic()
    }

    /// Runs each seed up to the first that fails, and returns what happened.
    #[track_caller]
    pub fn run(
        &self,
        scenario: impl Fn(&Sim<Shuttle>) -> Result<()> + Send + Sync + 'static,
    ) -> Search {
        let (seeds, (index, count)) = match self.replay.or_else(Replay::from_environment) {
            Some(Replay::Seed(seed)) => (seed..seed.saturating_add(1), (0, 1)),
            _ => (self.seeds.clone(), self.shard),
        };
        let mut config = shuttle::Config::new();
        (config.stack_size, config.silence_warnings) = (STACK_BYTES, true);
        config.failure_persistence = shuttle::FailurePersistence::None;
        config.max_steps = shuttle::MaxSteps::FailAfter(MAX_STEPS);

        // Shuttle installs a hook of its own on its first run, and ours must come before that.
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            shuttle::Runner::new(RandomScheduler::new_from_seed(0, 1), config.clone()).run(|| ());
            install_panic_hook();
        });

        let shared = Arc::new((Arc::<Mutex<Wreck>>::default(), scenario));
        let mut search =
            Search { executions: 0, preemption_bound: None, finished: false, failure: None };
        for seed in seeds.skip(index as usize).step_by(count as usize) {
            let mut builder = self.builder.clone().seed(seed).inject(Fault::SpuriousWakeups);
            builder.config.seeded_release = true;
            let inner = shared.clone();
            let runner =
                shuttle::Runner::new(RandomScheduler::new_from_seed(seed, 1), config.clone());
            search.executions += 1;
            search.failure = explore(
                &shared.0,
                || Replay::Seed(seed),
                || {
                    runner.run(move || {
                        *lock(&inner.0) = Wreck::default();
                        model::begin();
                        execute(&builder, &inner.0, &inner.1);
                    });
                },
            );
            if search.failure.is_some() {
                return search;
            }
        }
        Search { finished: true, ..search }
    }
}
