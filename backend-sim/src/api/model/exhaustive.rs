//! Every interleaving, with loom.

use std::sync::Arc;
use std::time::{Duration, Instant};

use doorbell::Result;
use doorbell_host::search::Exhaustive;

use super::execution::{Evidence, Options};
use super::report::{Replay, Search};
use crate::api::builder::Builder;
use crate::api::host::Loom;
use crate::api::sim::Sim;
use crate::base::{Config, FaultPoint, ReadIndexTiming, Severity, ThreadRaces};

/// Checks `scenario` under every schedule with up to two preemptions, and returns how many ran.
///
/// ```
/// use doorbell::Device;
///
/// doorbell_sim::model::check(|sim| {
///     let queue = Device::first(sim)?.queue(2)?;
///     let first = queue.marker()?;
///     queue.synchronize()?;
///     assert!(first.is_complete()?);
///     Ok(())
/// });
/// ```
///
/// # Panics
/// As [`Model::check`] does.
#[track_caller]
pub fn check(scenario: impl Fn(&Sim<Loom>) -> Result<()> + Send + Sync + 'static) -> u64 {
    Model::new().check(scenario)
}

/// An exhaustive search. It suits a scenario with a few threads, a few packets and rings of 2 slots.
#[derive(Clone, Debug)]
#[must_use]
pub struct Model {
    options: Options,
    bound: Option<usize>,
    max_executions: u64,
    max_duration: Option<Duration>,
}

impl Default for Model {
    fn default() -> Self {
        Self::new()
    }
}

impl Model {
    /// The default simulator, a preemption bound of 2, and no other limit.
    pub fn new() -> Self {
        Self {
            options: Options::default(),
            bound: Some(2),
            max_executions: u64::MAX,
            max_duration: None,
        }
    }

    /// Sets up each execution's simulator.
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

    /// The most unusual turns in one schedule. Each of these is one: a switch away from a thread that
    /// could go on, a slow packet, a slot given back early, a racing time-out, a fault. A schedule may
    /// have as many stale loads besides.
    ///
    /// Lower bounds are searched first, so the simplest failure is the one found.
    pub fn preemption_bound(self, bound: impl Into<Option<usize>>) -> Self {
        Self { bound: bound.into(), ..self }
    }

    /// Leaves the search unfinished after so many executions.
    pub fn max_executions(self, max_executions: u64) -> Self {
        Self { max_executions, ..self }
    }

    /// Leaves the search unfinished after this long.
    pub fn max_duration(self, duration: Duration) -> Self {
        Self { max_duration: Some(duration), ..self }
    }

    /// Searches only as far as a failure's execution, as `DOORBELL_REPLAY` does.
    pub fn replay(mut self, replay: Replay) -> Self {
        self.options.replay = Some(replay);
        self
    }

    /// Searches, and returns the number of executions.
    ///
    /// # Panics
    /// With the explanation, if a schedule fails or the search is unfinished.
    #[track_caller]
    pub fn check(
        &self,
        scenario: impl Fn(&Sim<Loom>) -> Result<()> + Send + Sync + 'static,
    ) -> u64 {
        self.run(scenario).or_panic()
    }

    /// Searches, and returns what happened.
    #[track_caller]
    pub fn run(
        &self,
        scenario: impl Fn(&Sim<Loom>) -> Result<()> + Send + Sync + 'static,
    ) -> Search {
        let (bound, most) = match self.options.replay.or_else(Replay::from_environment) {
            Some(Replay::Execution { bound, number }) => (bound, number),
            _ => (self.bound, self.max_executions),
        };
        let end = self.max_duration.and_then(|duration| Instant::now().checked_add(duration));
        let search = Exhaustive {
            bound,
            racing_time_outs: self.options.racing_time_outs,
            splits_whole_calls: self.options.splits_owned_calls,
            jobs: self.options.jobs,
            max_executions: most,
            end,
        };
        let lenient = ThreadRaces { with_thread: Severity::Warning, with_device: Severity::Error };
        let config =
            Config { early_slots: ReadIndexTiming::Dispatches, ..self.options.config(lenient) };
        let evidence = Arc::<Evidence>::default();
        let outcome =
            search.run(&evidence.scenario(move |_| config.clone(), scenario), &evidence.courier());
        let number = outcome.executions;
        evidence.conclude(outcome, bound, Replay::Execution { bound, number })
    }
}
