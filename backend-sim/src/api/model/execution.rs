//! One execution of a scenario, and what a search makes of the one that failed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use doorbell::{Error, Result};
use doorbell_host::search::{self, Cause, Courier, Failed, Outcome, Scenario, Unseen};
use doorbell_host::{IS_INSTRUMENTED, as_program, lock};

use super::parcel::{PackedFailure, Parcel};
use super::report::{Failure, Replay, Search};
use crate::api::builder::Builder;
use crate::api::explain::lines::{self, frames};
use crate::api::explain::{self, deadlock, interleaving};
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
    pub(super) splits_owned_calls: bool,
    pub(super) faults: Vec<FaultPoint>,
    pub(super) replay: Option<Replay>,
    pub(super) jobs: usize,
}

impl Default for Options {
    fn default() -> Self {
        let (builder, racing_time_outs, faults, replay) = Default::default();
        Self {
            builder,
            host_races: true,
            racing_time_outs,
            splits_owned_calls: false,
            faults,
            replay,
            jobs: search::usual_jobs(),
        }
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
    /// For each job. Only the search's own, 0, has a failure that is explained.
    latest: Mutex<BTreeMap<usize, Latest>>,
    /// From the executions that passed.
    warnings: Mutex<Vec<Finding>>,
    unchecked: Mutex<BTreeSet<String>>,
    /// From an execution that failed in a process of its own.
    packed: Mutex<Option<PackedFailure>>,
}

#[derive(Default)]
struct Latest {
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
        let evidence = self.clone();
        Arc::new(move |seed| {
            drop(evidence.take_latest(search::job()));
            evidence.clone().execute(Builder { config: config(seed) }, &scenario);
        })
    }

    fn execute<H: Host>(
        self: Arc<Self>,
        builder: Builder,
        scenario: &impl Fn(&Sim<H>) -> Result<()>,
    ) {
        let sim = builder.build_on().unwrap_or_else(|error| self.fail(Vec::new(), Some(error)));
        lock(&self.latest).entry(search::job()).or_default().machine = Some(sim.machine().clone());
        // An error is the right answer to a fault.
        let error = as_program(|| scenario(&sim))
            .err()
            .filter(|_| sim.machine().state.faults.chosen().is_empty());
        // Leaks after a mistake are its consequence.
        let mut findings = sim.take_findings();
        if error.is_some() || findings.iter().any(Finding::fails) {
            self.fail(findings, error);
        }
        let has_live_resources = !sim.live_resources().is_empty();
        let finish = move || {
            findings.extend(sim.finish());
            if findings.iter().any(Finding::fails) {
                self.fail(findings, None);
            }
            lock(&self.unchecked).extend(sim.unchecked().into_keys());
            self.add_warnings(findings);
        };
        // A thread-local may own them.
        if has_live_resources { search::after_thread_locals(Box::new(finish)) } else { finish() }
    }

    fn add_warnings(&self, findings: Vec<Finding>) {
        let mut warnings = lock(&self.warnings);
        for finding in findings {
            if !warnings.iter().any(|known| is_repeat(known, &finding)) {
                warnings.push(finding);
            }
        }
    }

    fn fail(&self, findings: Vec<Finding>, error: Option<Error>) -> ! {
        let error = error.map(|error| format!("the scenario returned an error: {error}"));
        let latest = Latest { findings, error, ..self.take_latest(search::job()) };
        lock(&self.latest).insert(search::job(), latest);
        search::fail()
    }

    fn take_latest(&self, job: usize) -> Latest {
        lock(&self.latest).remove(&job).unwrap_or_default()
    }

    pub(super) fn courier(self: &Arc<Self>) -> Arc<dyn Courier> {
        self.clone()
    }

    /// `replay` names the last execution.
    pub(super) fn conclude(
        &self,
        outcome: Outcome,
        preemption_bound: Option<usize>,
        replay: Replay,
    ) -> Search {
        let (Outcome { executions, finished, failed, unseen }, latest) =
            (outcome, self.take_latest(0));
        let failure = failed.map(|failed| match lock(&self.packed).take() {
            // SAFETY: only `unpack` stores one, and its bytes come from a fork's `pack`.
            Some(packed) => unsafe { packed.unpack(replay) },
            None => explain(&failed, latest, replay),
        });
        Search {
            executions,
            preemption_bound,
            finished,
            failure,
            warnings: std::mem::take(&mut lock(&self.warnings)),
            unseen: limits(unseen).chain(std::mem::take(&mut *lock(&self.unchecked))).collect(),
        }
    }
}

impl Courier for Evidence {
    fn pack(&self, failed: Option<&Failed>) -> Vec<u8> {
        let explain = |failed| explain(failed, self.take_latest(0), Replay::Seed(0));
        let parcel = Parcel {
            warnings: lock(&self.warnings).clone(),
            unchecked: lock(&self.unchecked).iter().cloned().collect(),
            failure: failed.map(explain).map(PackedFailure::new),
        };
        serde_json::to_vec(&parcel).expect("a parcel has no maps")
    }

    fn unpack(&self, bytes: &[u8]) {
        let Parcel { warnings, unchecked, failure } =
            serde_json::from_slice(bytes).expect("`pack` wrote it");
        self.add_warnings(warnings);
        lock(&self.unchecked).extend(unchecked);
        *lock(&self.packed) = failure;
    }
}

/// What a search could not see, in words.
fn limits(unseen: Unseen) -> impl Iterator<Item = String> {
    let all = [
        (
            IS_INSTRUMENTED,
            "`fetch_max`, `fetch_min`, spurious failures of `compare_exchange_weak`, volatile reads, assembly, and libraries that were not instrumented, such as libc",
        ),
        (
            !IS_INSTRUMENTED,
            "the locks, channels, atomics, statics and `Arc` counts of std and of other crates, and \
             races on memory that is not HSA's; `doorbell instrument` shows these",
        ),
        (
            unseen.shares_thread_locals,
            "which thread a `std::thread_local!` belongs to: with loom's or shuttle's own types, all \
             threads and executions share one",
        ),
        (
            unseen.has_unconfirmed_race,
            "what orders the accesses of a race that is only a warning: when the earlier thread was \
             held back, the later access never came, as when the last owner of an `Arc` makes it",
        ),
    ];
    all.into_iter().filter(|it| it.0).map(|it| it.1.to_owned())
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
        &Cause::Race { earlier, later } => {
            findings.push(explain::race(earlier, later, frames));
            None
        }
        &Cause::UseAfterFree { earlier, later } => {
            findings.push(lines::race(earlier, later, "after", frames));
            None
        }
        // A hang after a mistake is its consequence.
        Cause::Deadlock if findings.iter().any(Finding::fails) => None,
        Cause::Deadlock => {
            findings.extend(deadlock::explain(failed, machine, frames));
            None
        }
    };
    let story = interleaving::merge(
        machine.map(|it| it.results.story()).unwrap_or_default(),
        &failed.steps,
        frames,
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
    let chosen = machine.map(|it| it.state.faults.chosen()).unwrap_or_default();
    notes.extend(chosen.iter().map(|(point, line)| match line {
        Some(line) => format!("the search injected the fault `{point}` into the call at {line}"),
        None => format!("the search injected the fault `{point}` on the device"),
    }));
    let faults = chosen.into_iter().map(|it| it.0).collect();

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
