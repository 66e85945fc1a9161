//! Every interleaving, with loom.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, Instant};

use doorbell::Result;

use super::{Replay, Search, Wreck, execute, explore, install_panic_hook, stop};
use crate::host::model::Checker;
use crate::host::{Loom, lock};
use crate::{Builder, Sim};

/// Atomic operations in one execution, past which loom gives up on it.
const MAX_BRANCHES: usize = 20_000;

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

/// An exhaustive search. A scenario may start two threads beside its own, and use rings of 2 slots.
#[derive(Clone, Debug)]
#[must_use]
pub struct Model {
    builder: Builder,
    bound: Option<usize>,
    max_executions: u64,
    max_duration: Option<Duration>,
    replay: Option<Replay>,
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
            builder: Builder::default(),
            bound: Some(2),
            max_executions: u64::MAX,
            max_duration: None,
            replay: None,
        }
    }

    /// Sets up each execution's simulator.
    pub fn sim(self, builder: Builder) -> Self {
        Self { builder, ..self }
    }

    /// The most times that a schedule switches away from a thread that could go on.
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
    pub fn replay(self, replay: Replay) -> Self {
        Self { replay: Some(replay), ..self }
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
        let (bound, most) = match self.replay.or_else(Replay::from_environment) {
            Some(Replay::Execution { bound, number }) => (bound, number),
            _ => (self.bound, self.max_executions),
        };
        static HOOK: Once = Once::new();
        HOOK.call_once(install_panic_hook);
        // Every field that `LOOM_*` variables could set is set here, since loom's limits pass silently.
        let mut loom = loom::model::Builder::new();
        (loom.preemption_bound, loom.max_branches) = (bound, MAX_BRANCHES);
        (loom.max_permutations, loom.max_duration, loom.checkpoint_file) = (None, None, None);

        let end = self.max_duration.and_then(|duration| Instant::now().checked_add(duration));
        let shared = Arc::new((
            self.builder.clone(),
            Arc::<Mutex<Wreck>>::default(),
            scenario,
            AtomicU64::new(0),
        ));
        let (_, wreck, _, executions) = &*shared;
        let (inner, mut finished) = (shared.clone(), false);
        let execution = move || {
            *lock(&inner.1) = Wreck::default();
            if inner.3.load(Relaxed) >= most || end.is_some_and(|end| Instant::now() >= end) {
                stop();
            }
            inner.3.fetch_add(1, Relaxed);
            Loom::begin();
            // Loom's first thread has a stack too small for a scenario.
            let inner = inner.clone();
            drop(Loom::spawn(Box::new(move || execute(&inner.0, &inner.1, &inner.2))));
        };
        let replay = || Replay::Execution { bound, number: executions.load(Relaxed) };
        let failure = explore(wreck, replay, || {
            loom.check(execution);
            finished = true;
        });
        Search { executions: executions.load(Relaxed), preemption_bound: bound, finished, failure }
    }
}
