//! Trying each fault point of a scenario in turn.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};

use doorbell::Result;
use doorbell_host::panic_text;

use super::builder::Builder;
use super::sim::Sim;
use crate::base::{Fault, FaultPoint, Finding};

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
    /// The scenario's panic, or with no fault its error.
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
    pub fn check(&self, scenario: impl Fn(&Sim) -> Result<()>) -> u64 {
        match self.run(scenario) {
            Ok(runs) => runs,
            Err(failure) => panic!("{failure}"),
        }
    }

    /// Returns the number of runs, or the first failure.
    pub fn run(&self, scenario: impl Fn(&Sim) -> Result<()>) -> Result<u64, SweepFailure> {
        let attempt = |fault: Option<Fault>| {
            let mut builder = fault.into_iter().fold(self.builder.clone(), Builder::inject);
            // With no checker to choose among them, these are only counted.
            builder.config.explored_faults.clone_from(&self.points);
            let failure = |findings, message| SweepFailure { fault, findings, message };
            let sim =
                builder.build().map_err(|error| failure(Vec::new(), Some(error.to_string())))?;
            let message = match catch_unwind(AssertUnwindSafe(|| scenario(&sim))) {
                Ok(result) => {
                    result.err().filter(|_| fault.is_none()).map(|error| error.to_string())
                }
                Err(panic) => Some(panic_text(&*panic)),
            };
            let findings = sim.finish();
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
