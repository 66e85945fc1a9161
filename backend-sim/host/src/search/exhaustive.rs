//! Every schedule within a bound, in stages, so that the simplest failure comes first.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::baton;
use super::executor::{Courier, Job};
use super::jobs::Jobs;
use super::loom_engine::{Findings, LoomEngine, Setup, builder, on_large_stack};
use super::loom_text::{STRAYED, cause_of};
use super::path::{Branches, Deviation, Path};
use super::runner::{Outcome, Runner, Scenario, stop};
use super::walk::walk;
use crate::scenario::{Cause, Execution, Failed, Rules};
use crate::{IS_INSTRUMENTED, lock};

/// With hooks, one lock or message is several operations.
const MAX_OPERATIONS: u64 = if IS_INSTRUMENTED { 200_000 } else { 20_000 };
/// A search with no bound runs the stages up to this one first.
const SHALLOW: usize = 1;

/// An exhaustive search.
#[derive(Clone, Copy, Debug)]
pub struct Exhaustive {
    /// The most preemptions and unusual choices, together, in one execution. It may have as many
    /// stale loads besides.
    pub bound: Option<usize>,
    /// Whether a time-out may fire while other threads could still run.
    pub racing_time_outs: bool,
    /// Whether threads may switch anywhere inside a [`WholeCall`](crate::WholeCall).
    pub splits_whole_calls: bool,
    /// The search is left unfinished after so many executions.
    pub max_executions: u64,
    /// Or at this time.
    pub end: Option<Instant>,
    /// How many executions may run at once.
    pub jobs: usize,
}

/// One run of loom on its own threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stage {
    /// Loom's own bound.
    preemptions: Option<usize>,
    /// For choices.
    budget: usize,
}

/// Counts executions against a search's limits.
#[derive(Clone)]
struct Limits {
    search: Exhaustive,
    executions: Arc<AtomicU64>,
    are_reached: Arc<AtomicBool>,
}

impl Limits {
    /// Counts an execution that is about to begin, or stops the checker.
    fn count(&self) {
        if self.executions.load(Relaxed) >= self.search.max_executions
            || self.search.end.is_some_and(|end| Instant::now() >= end)
        {
            self.are_reached.store(true, Relaxed);
            stop(None);
        }
        self.executions.fetch_add(1, Relaxed);
    }
}

impl Exhaustive {
    /// The budget of each round, of which `usize::MAX` is no bound.
    fn budgets(self) -> impl Iterator<Item = usize> {
        // Loom counts preemptions in a byte, and no search gets near that.
        let bound = self.bound.filter(|&bound| bound < u8::MAX.into());
        (0..=bound.unwrap_or(SHALLOW)).chain(bound.is_none().then_some(usize::MAX))
    }

    fn rules(self) -> Rules {
        let Self { racing_time_outs, splits_whole_calls, .. } = self;
        Rules {
            racing_time_outs,
            splits_whole_calls,
            max_operations: MAX_OPERATIONS,
            is_process: false,
        }
    }

    /// Searches up to the first failure.
    pub fn run(self, scenario: &Scenario, courier: &Arc<dyn Courier>) -> Outcome {
        let mut runner = Runner::new(self.end);
        let executions = runner.executions.clone();
        let limits = Limits { search: self, executions, are_reached: Arc::default() };
        let jobs = Jobs::new(&self.job(scenario.clone()), courier, self.jobs);
        let failed = self.run_on_own_threads(&runner, limits.clone(), jobs.clone());
        let mut failed = jobs.finish(&runner, failed, !limits.are_reached.load(Relaxed));
        let needs_looms_threads = runner.needs_checkers_threads();
        if needs_looms_threads {
            runner.start_afresh();
            failed = self.run_on_looms_threads(&mut runner, &limits, scenario);
        }
        runner.conclude(failed, !limits.are_reached.load(Relaxed), needs_looms_threads)
    }

    /// It takes a budget and a schedule, and gives the execution's [`Branches`].
    fn job(self, scenario: Scenario) -> Job {
        Arc::new(move |request, record| {
            let path = Path::new(&Deviation::from_numbers(&request[1..]), request[0] as usize);
            let (path, scenario) = (Rc::new(RefCell::new(path)), scenario.clone());
            baton::run(path.clone(), self.rules(), record, Box::new(move || scenario(0)));
            let Branches { wanted, is_cut, has_strayed } = path.borrow_mut().finish();
            let wanted = wanted.into_iter().flat_map(Deviation::to_numbers);
            [is_cut.into(), has_strayed.into()].into_iter().chain(wanted).collect()
        })
    }

    fn run_on_own_threads(
        self,
        runner: &Runner,
        limits: Limits,
        jobs: Arc<Jobs>,
    ) -> Option<Failed> {
        runner.run(move |record| {
            for budget in self.budgets() {
                let is_cut = Arc::new(AtomicBool::new(false));
                let shared = (jobs.clone(), is_cut.clone(), record.clone(), limits.clone());
                walk(move |schedule, upcoming| {
                    let (jobs, is_cut, record, limits) = &shared;
                    limits.count();
                    let request = |schedule: &[Deviation]| {
                        let schedule = schedule.iter().copied().flat_map(Deviation::to_numbers);
                        Vec::from_iter([budget as u64].into_iter().chain(schedule))
                    };
                    let answer =
                        jobs.execute(&request(schedule), upcoming.map(|it| request(&it)), record);
                    if answer[1] == 1 || record.needs_checkers_threads.load(Relaxed) {
                        stop(Some(Cause::Misuse(STRAYED.to_owned())));
                    }
                    is_cut.fetch_or(answer[0] == 1, Relaxed);
                    Deviation::from_numbers(&answer[2..])
                });
                // A larger budget adds nothing to a round that was refused nothing.
                if !is_cut.load(Relaxed) {
                    return;
                }
            }
        })
    }

    fn run_on_looms_threads(
        self,
        runner: &mut Runner,
        limits: &Limits,
        scenario: &Scenario,
    ) -> Option<Failed> {
        let split = |total| match total {
            usize::MAX => vec![Stage { preemptions: None, budget: total }],
            _ => Vec::from_iter(
                (0..=total).map(|budget| Stage { preemptions: Some(total - budget), budget }),
            ),
        };
        let mut stages = Vec::from_iter(self.budgets().flat_map(split));
        let mut setup = Setup::FIRST;
        while let Some(&stage) = stages.first() {
            let (failed, findings) = self.run_stage(stage, setup, runner, limits, scenario);
            let Findings { needed, choices_refused, .. } = findings;
            let again = std::mem::replace(&mut setup, needed) != needed;
            match failed {
                Some(_) if again => runner.start_afresh(),
                Some(failed) => return Some(failed),
                None if limits.are_reached.load(Relaxed) => break,
                None if again => {}
                None if choices_refused == 0 => {
                    stages.retain(|it| it.preemptions != stage.preemptions)
                }
                None => {
                    setup.coins = setup.coins.max(choices_refused + choices_refused / 2);
                    stages.remove(0);
                }
            }
        }
        None
    }

    fn run_stage(
        self,
        stage: Stage,
        setup: Setup,
        runner: &Runner,
        limits: &Limits,
        scenario: &Scenario,
    ) -> (Option<Failed>, Findings) {
        let mut loom = builder();
        loom.preemption_bound = stage.preemptions;
        let findings = Findings { needed: setup, choices_refused: 0, has_timed_waits: false };
        let findings = Arc::new(Mutex::new(findings));
        let (shared, limits, scenario) = (findings.clone(), limits.clone(), scenario.clone());
        let mut failed = runner.run(move |record| {
            loom.check(move || {
                Execution::current().inspect(|last| last.check_outsiders());
                if lock(&shared).needed != setup {
                    stop(None);
                }
                limits.count();
                let engine = Rc::new(LoomEngine::begin(setup, stage.budget, shared.clone()));
                Execution::begin(engine, self.rules(), record.clone());
                on_large_stack(|| Execution::run_thread(|| scenario(0)));
            });
        });

        let mut findings = *lock(&findings);
        if let Some(Failed { cause, threads, .. }) = &mut failed {
            if let Cause::Panic(text) = cause
                && let Some(known) = cause_of(text)
            {
                *cause = known;
            }
            // A thread that is not blocked here is blocked in one of loom's own types.
            if *cause == Cause::Deadlock && threads.iter().any(|thread| !thread.is_blocked) {
                findings.needed.polls_for_time_outs |= findings.has_timed_waits;
            }
        }
        (failed, findings)
    }
}
