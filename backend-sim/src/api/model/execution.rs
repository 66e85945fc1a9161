//! One execution of a scenario, and what a search makes of the one that failed.

use std::sync::{Arc, Mutex};

use doorbell::Result;
use doorbell_host::lock;
use doorbell_host::search::{self, Cause, Failed, Outcome, Scenario};

use super::report::{Failure, Replay, Search};
use super::{deadlock, interleaving};
use crate::api::builder::Builder;
use crate::api::host::Host;
use crate::api::sim::Sim;
use crate::base::{Config, FaultPoint, Finding, Pacing, ThreadRaces, is_repeat};
use crate::runtime::Machine;

/// A ring this small wraps within a search's reach.
const SMALLEST_QUEUE: u32 = 2;
/// How much unfinished work a panic is told with.
const UNFINISHED_TOLD: usize = 4;

/// What both searches can be asked for.
#[derive(Clone, Debug)]
pub(super) struct Options {
    pub(super) builder: Builder,
    pub(super) host_races: bool,
    pub(super) racing_time_outs: bool,
    pub(super) faults: Vec<FaultPoint>,
    pub(super) replay: Option<Replay>,
}

impl Default for Options {
    fn default() -> Self {
        let (builder, racing_time_outs, faults, replay) = Default::default();
        Self { builder, host_races: true, racing_time_outs, faults, replay }
    }
}

impl Options {
    /// The set-up of each execution. Without `host_races`, races that an unseen lock might excuse
    /// are `lenient`.
    pub(super) fn config(&self, lenient: ThreadRaces) -> Config {
        Config {
            threads: 1,
            hang_timeout: None,
            records_steps: true,
            pacing: Pacing::NONE,
            small_queue: SMALLEST_QUEUE,
            finalizer: || Err("a model checker cannot follow native code"),
            explored_faults: self.faults.clone(),
            thread_races: if self.host_races { ThreadRaces::ERRORS } else { lenient },
            ..self.builder.config.clone()
        }
    }
}

/// What the executions leave for the thread that asked for the search.
#[derive(Default)]
pub(super) struct Evidence {
    latest: Mutex<Latest>,
    /// From the executions that passed.
    warnings: Mutex<Vec<Finding>>,
}

#[derive(Default)]
struct Latest {
    seed: u64,
    machine: Option<Arc<Machine>>,
    findings: Vec<Finding>,
    error: Option<String>,
}

impl Evidence {
    /// `scenario` as a checker runs it, on a simulator that `config` sets up for each seed.
    pub(super) fn scenario<H: Host>(
        self: &Arc<Self>,
        config: impl Fn(u64) -> Config + Send + Sync + 'static,
        scenario: impl Fn(&Sim<H>) -> Result<()> + Send + Sync + 'static,
    ) -> Scenario {
        let (evidence, log) = (self.clone(), tracing::dispatcher::get_default(Clone::clone));
        Arc::new(move |seed| {
            let earlier = std::mem::replace(
                &mut *lock(&evidence.latest),
                Latest { seed, ..Latest::default() },
            );
            drop(earlier);
            tracing::dispatcher::with_default(&log, || {
                evidence.execute(Builder { config: config(seed) }, &scenario)
            });
        })
    }

    fn execute<H: Host>(&self, builder: Builder, scenario: &impl Fn(&Sim<H>) -> Result<()>) {
        let mut findings = Vec::new();
        let result = builder.build_on().and_then(|sim| {
            lock(&self.latest).machine = Some(sim.machine().clone());
            // An error is the right answer to a fault.
            let result = scenario(&sim).or_else(|error| {
                if sim.machine().state.faults.chosen().is_empty() { Err(error) } else { Ok(()) }
            });
            // Leaks after a mistake are its consequence.
            findings = sim.take_findings();
            if result.is_ok() && !findings.iter().any(Finding::fails) {
                findings.extend(sim.finish());
            }
            result
        });
        if result.is_err() || findings.iter().any(Finding::fails) {
            let error =
                result.err().map(|error| format!("the scenario returned an error: {error}"));
            let mut latest = lock(&self.latest);
            (latest.findings, latest.error) = (findings, error);
            drop(latest);
            search::fail();
        }
        let mut warnings = lock(&self.warnings);
        for finding in findings {
            if !warnings.iter().any(|known| is_repeat(known, &finding)) {
                warnings.push(finding);
            }
        }
    }

    /// `replay` names the last execution, given its seed.
    pub(super) fn conclude(
        &self,
        outcome: Outcome,
        preemption_bound: Option<usize>,
        replay: impl FnOnce(u64) -> Replay,
    ) -> Search {
        let (Outcome { executions, finished, failed }, latest) =
            (outcome, std::mem::take(&mut *lock(&self.latest)));
        let failure = failed.map(|failed| {
            let replay = replay(latest.seed);
            explain(&failed, latest, replay)
        });
        Search {
            executions,
            preemption_bound,
            finished,
            failure,
            warnings: std::mem::take(&mut lock(&self.warnings)),
        }
    }
}

fn explain(
    failed: &Failed,
    Latest { machine, mut findings, error, .. }: Latest,
    replay: Replay,
) -> Failure {
    let machine = machine.as_deref();
    findings.extend(machine.into_iter().flat_map(|it| it.results.take_findings()));
    // What follows a mistake does not help to explain it.
    let end = machine
        .and_then(|it| it.state.findings.failed_at())
        .filter(|_| findings.iter().any(Finding::fails));
    let message = match &failed.cause {
        Cause::Reported => error,
        Cause::Panic(text) | Cause::Misuse(text) => Some(text.clone()),
        // A hang after a mistake is its consequence.
        Cause::Deadlock if findings.iter().any(Finding::fails) => None,
        Cause::Deadlock => {
            findings.extend(deadlock::explain(failed, machine));
            None
        }
    };
    let story = interleaving::merge(
        machine.map(|it| it.results.story()).unwrap_or_default(),
        &failed.steps,
    );
    let told = &story[..story.partition_point(|it| end.is_none_or(|end| it.time <= end))];
    let mut notes = Vec::new();
    if matches!(failed.cause, Cause::Panic(_)) && end.is_none() {
        let unfinished = interleaving::unfinished_work(told).into_iter().take(UNFINISHED_TOLD);
        notes.extend(unfinished.map(|work| format!("not complete at the panic: {work}")));
    }
    let text = Vec::from_iter(message.iter().chain(&notes).map(String::as_str)).join("\n");
    let mut shown = interleaving::shrink(told, &findings, &text);
    shown.resize(story.len(), false);
    let faults = machine.map(|it| it.state.faults.chosen()).unwrap_or_default();

    Failure {
        findings,
        message,
        notes,
        faults,
        steps: story.into_iter().map(|it| it.step).collect(),
        shown,
        replay,
    }
}
