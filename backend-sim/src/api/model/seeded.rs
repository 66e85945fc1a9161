//! One random interleaving for each seed.

use std::ops::Range;
use std::sync::Arc;

use doorbell::Result;
use doorbell_host::search::{Seeded, Strategy};

use super::execution::{Evidence, Options};
use super::report::{Replay, Search};
use crate::api::builder::Builder;
use crate::api::host::Shuttle;
use crate::api::sim::Sim;
use crate::base::{Config, Fault, FaultPoint, ReadIndexTiming, Severity, ThreadRaces};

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
    options: Options,
    seeds: Range<u64>,
    shard: (u64, u64),
    strategy: Strategy,
}

impl Seeds {
    /// One execution for each of `seeds`.
    pub fn new(seeds: Range<u64>) -> Self {
        Self { options: Options::default(), seeds, shard: (0, 1), strategy: Strategy::default() }
    }

    /// Sets up each execution's simulator. Its seed is replaced.
    pub fn sim(mut self, builder: Builder) -> Self {
        self.options.builder = builder;
        self
    }

    /// Whether it is an error when threads from [`Sim::spawn`] race on HSA memory, as by default.
    /// Turn it off only if std's locks, which cannot be seen, order those threads. For threads from
    /// [`doorbell::thread`] a race is always an error.
    pub fn host_races(mut self, are_errors: bool) -> Self {
        self.options.host_races = are_errors;
        self
    }

    /// Lets any wait time out while other threads or the device could still go on. By default a
    /// time-out fires only when nothing else can happen, so that a safety deadline never does.
    pub fn racing_time_outs(mut self, may_race: bool) -> Self {
        self.options.racing_time_outs = may_race;
        self
    }

    /// Lets threads switch anywhere inside the calls of the owned API, to check doorbell itself.
    /// By default each call is one step, but for where it waits.
    pub fn inside_owned_calls(mut self, may_switch: bool) -> Self {
        self.options.splits_owned_calls = may_switch;
        self
    }

    /// Runs so many executions at once, with the same outcome. They must then share nothing that they
    /// change, such as a static or a file. The default is 1, or under `doorbell instrument`, where each
    /// has its own statics, one for each core.
    pub fn jobs(mut self, count: usize) -> Self {
        self.options.jobs = count;
        self
    }

    /// Lets the search fail at these points. An execution with a fault may return any error, but
    /// must not panic, hang or leak.
    pub fn faults(mut self, points: impl IntoIterator<Item = FaultPoint>) -> Self {
        self.options.faults = points.into_iter().collect();
        self
    }

    /// How each seed picks the thread to run.
    pub fn strategy(self, strategy: Strategy) -> Self {
        Self { strategy, ..self }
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
    pub fn replay(mut self, replay: Replay) -> Self {
        self.options.replay = Some(replay);
        self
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
        let (seeds, (index, count)) = match self.options.replay.or_else(Replay::from_environment) {
            Some(Replay::Seed(seed)) => (seed..seed.saturating_add(1), (0, 1)),
            _ => (self.seeds.clone(), self.shard),
        };
        let search = Seeded {
            strategy: self.strategy,
            racing_time_outs: self.options.racing_time_outs,
            splits_whole_calls: self.options.splits_owned_calls,
            jobs: self.options.jobs,
        };
        let lenient =
            ThreadRaces { with_thread: Severity::Warning, with_device: Severity::Warning };
        let mut config =
            Config { early_slots: ReadIndexTiming::Any, ..self.options.config(lenient) };
        config.faults.push(Fault::SpuriousWakeups);
        let evidence = Arc::<Evidence>::default();
        let scenario = evidence.scenario(move |seed| Config { seed, ..config.clone() }, scenario);
        let mut seeds = seeds.skip(index as usize).step_by(count as usize);
        let outcome = search.run(seeds.clone(), &scenario, &evidence.courier());
        let last = seeds.nth(outcome.executions.saturating_sub(1) as usize);
        evidence.conclude(outcome, None, Replay::Seed(last.unwrap_or(0)))
    }
}
