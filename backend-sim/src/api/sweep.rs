//! Trying each fault point of a scenario in turn.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use doorbell::Result;
use doorbell_host::panic_text;

use super::builder::Builder;
use super::sim::Sim;
use crate::base::{Fault, FaultPoint, Finding};

/// As much as a main thread has.
const STACK_BYTES: usize = 8 << 20;
/// How often a run is looked at within one hang time-out.
const LOOKS: u32 = 8;
/// A scenario whose waits have timed out this often, with the device still, is retrying for ever.
const MAX_TIME_OUTS: u64 = 100;

/// Runs a scenario once as it is, then once for each time that it reached a [`FaultPoint`], with
/// that one failing. The scenario may return any error, but must not panic, hang or leak.
///
/// ```
/// use doorbell::Device;
///
/// let runs = doorbell_sim::Sweep::new().check(|sim| {
///     let gpu = Device::first(sim)?;
///     assert_eq!(gpu.upload(&[7_u32])?.to_vec()?, [7]);
///     Ok(())
/// });
/// assert!(runs > 5);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Sweep {
    builder: Builder,
    points: Vec<FaultPoint>,
}

/// The run of a [`Sweep`] that went wrong.
#[derive(Clone)]
#[non_exhaustive]
pub struct SweepFailure {
    /// What was injected. With `None`, the scenario fails by itself.
    pub fault: Option<Fault>,
    /// What the simulator found.
    pub findings: Vec<Finding>,
    /// The scenario's panic or hang, or with no fault its error.
    pub message: Option<String>,
}

impl Default for Sweep {
    fn default() -> Self {
        Self::new()
    }
}

impl Sweep {
    /// Every point but [`FaultPoint::Hang`], which only a scenario with time-outs survives.
    pub fn new() -> Self {
        Self {
            builder: Builder::default(),
            points: FaultPoint::all().filter(|&it| it != FaultPoint::Hang).collect(),
        }
    }

    /// Sets up each run's simulator.
    pub fn sim(self, builder: Builder) -> Self {
        Self { builder, ..self }
    }

    /// Tries these points instead.
    pub fn points(self, points: impl IntoIterator<Item = FaultPoint>) -> Self {
        Self { points: points.into_iter().collect(), ..self }
    }

    /// Returns the number of runs.
    ///
    /// # Panics
    /// With the first failure.
    #[track_caller]
    pub fn check(&self, scenario: impl Fn(&Sim) -> Result<()> + Send + Sync + 'static) -> u64 {
        match self.run(scenario) {
            Ok(runs) => runs,
            Err(failure) => panic!("{failure}"),
        }
    }

    /// Returns the number of runs, or the first failure.
    ///
    /// Each run has a thread of its own, so that one which hangs can be left behind. It has hung
    /// once the device has been still for twice the [`Builder::hang_timeout`].
    pub fn run(
        &self,
        scenario: impl Fn(&Sim) -> Result<()> + Send + Sync + 'static,
    ) -> Result<u64, SweepFailure> {
        let scenario = Arc::new(scenario);
        let attempt = |fault: Option<Fault>| {
            let mut builder = fault.into_iter().fold(self.builder.clone(), Builder::inject);
            // With no checker to choose among them, these are only counted.
            builder.config.explored_faults.clone_from(&self.points);
            let failure = |findings, message| SweepFailure { fault, findings, message };
            let sim =
                builder.build().map_err(|error| failure(Vec::new(), Some(error.to_string())))?;
            let (theirs, scenario) = (sim.clone(), scenario.clone());
            let run = move || {
                let message = match catch_unwind(AssertUnwindSafe(|| scenario(&theirs))) {
                    Ok(result) => {
                        result.err().filter(|_| fault.is_none()).map(|error| error.to_string())
                    }
                    Err(panic) => Some(panic_text(&*panic)),
                };
                (theirs.finish(), message)
            };
            let (findings, message) = watch(&sim, run).unwrap_or_else(|why| {
                let mut findings = sim.take_findings();
                findings.extend(sim.machine().waits.stalls(false));
                (findings, Some(why))
            });
            if message.is_some() || findings.iter().any(Finding::fails) {
                Err(failure(findings, message))
            } else {
                Ok(sim)
            }
        };
        let plain = attempt(None)?;
        let mut runs = 1;
        for &point in &self.points {
            for n in 1..=plain.machine().state.faults.times_reached(point) {
                attempt(Some(Fault::Nth(point, n)))?;
                runs += 1;
            }
        }
        Ok(runs)
    }
}

/// Returns what `run` does, or says that it has hung.
fn watch<T: Send + 'static>(
    sim: &Sim,
    run: impl FnOnce() -> T + Send + 'static,
) -> Result<T, String> {
    let ((sender, result), log) = (mpsc::channel(), tracing::dispatcher::get_default(Clone::clone));
    let thread = std::thread::Builder::new().name("sweep".to_owned()).stack_size(STACK_BYTES);
    let started =
        thread.spawn(move || _ = sender.send(tracing::dispatcher::with_default(&log, run)));
    started.map_err(|error| format!("no thread could be started for the scenario: {error}"))?;

    let (waits, patience) = (&sim.machine().waits, sim.machine().state.config.hang_timeout);
    let look_every = patience.map_or(Duration::MAX, |it| it / LOOKS);
    let (mut progress, mut time_outs, mut still_looks) = (0, 0, 0);
    loop {
        match result.recv_timeout(look_every) {
            Ok(value) => return Ok(value),
            Err(RecvTimeoutError::Disconnected) => {
                return Err("the simulator panicked as it ended".to_owned());
            }
            Err(RecvTimeoutError::Timeout) => still_looks += 1,
        }
        let is_working = !waits.is_device_idle() && !waits.is_only_handler_busy();
        if is_working || waits.progress() != progress {
            (progress, time_outs, still_looks) = (waits.progress(), waits.time_outs(), 0);
        } else if waits.waiters().iter().any(|it| it.has_time_out)
            && waits.time_outs() - time_outs < MAX_TIME_OUTS
        {
            still_looks = 0;
        } else if still_looks >= 2 * LOOKS {
            // A wait for the device has explained itself by now, after one time-out.
            return Err(format!(
                "it hangs: it has not returned, and the device has had nothing to do for {:?}. A \
                 model checker with this fault names the wait. If the scenario is only slow, raise \
                 `Builder::hang_timeout`",
                look_every * still_looks
            ));
        }
    }
}

impl fmt::Display for SweepFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fault {
            Some(fault) => writeln!(
                f,
                "the scenario fails with the fault `{fault}`; `Builder::inject` repeats it"
            )?,
            None => writeln!(f, "the scenario fails with no fault")?,
        }
        self.message.iter().try_for_each(|message| writeln!(f, "{message}"))?;
        self.findings.iter().try_for_each(|finding| writeln!(f, "\n{finding}"))
    }
}

impl fmt::Debug for SweepFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for SweepFailure {}
