//! Every schedule within a bound, in stages, so that the simplest failure comes first.

use std::panic::resume_unwind;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, Once};
use std::time::Instant;

use super::loom_engine::{Findings, LoomEngine, Setup, on_large_stack};
use super::loom_text::cause_of;
use super::runner::{Outcome, Runner, Scenario, install_panic_hook};
use crate::lock;
use crate::scenario::{Cause, Execution, Failed, Rules};

const MAX_OPERATIONS: u64 = 20_000;
/// An operation takes one of loom's steps for each thread, and a few more to block.
const MAX_LOOM_STEPS: usize = 8 * MAX_OPERATIONS as usize;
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
    /// The search is left unfinished after so many executions.
    pub max_executions: u64,
    /// Or at this time.
    pub end: Option<Instant>,
}

/// One run of loom.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Stage {
    /// Loom's own bound, for a scenario that uses its types.
    preemptions: Option<usize>,
    /// For choices, and for the preemptions that loom does not count.
    budget: usize,
}

#[derive(Default)]
struct Count {
    executions: AtomicU64,
    is_at_limit: AtomicBool,
}

impl Exhaustive {
    /// Last first.
    fn stages(self, setup: Setup) -> Vec<Stage> {
        // Loom counts preemptions in a byte, and no search gets near that.
        let bound = self.bound.filter(|&bound| bound < u8::MAX.into());
        let mut stages = Vec::new();
        for total in 0..=bound.unwrap_or(SHALLOW) {
            if setup.atomics == 0 {
                stages.push(Stage { preemptions: None, budget: total });
            } else {
                let split = |budget| Stage { preemptions: Some(total - budget), budget };
                stages.extend((0..=total).map(split));
            }
        }
        stages.extend(bound.is_none().then_some(Stage { preemptions: None, budget: usize::MAX }));
        stages.reverse();
        stages
    }

    /// Searches up to the first failure.
    pub fn run(self, scenario: &Scenario) -> Outcome {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| install_panic_hook(|| ()));
        let (mut runner, count) = (Runner::new(self.end), Arc::<Count>::default());
        let outcome = |finished, failed| Outcome {
            executions: count.executions.load(Relaxed),
            finished,
            failed,
        };
        let mut setup = Setup::default();
        let mut stages = self.stages(setup);
        while let Some(&stage) = stages.last() {
            let (failed, findings) = self.run_stage(stage, setup, &runner, &count, scenario);
            let Findings { needed, choices_refused, has_refused_race, .. } = findings;
            if setup.atomics == 0 && needed.atomics > 0 {
                stages = self.stages(needed);
            }
            let again = std::mem::replace(&mut setup, needed) != needed;
            match failed {
                Some(_) if again => runner.start_afresh(),
                Some(failed) => return outcome(false, Some(failed)),
                None if count.is_at_limit.load(Relaxed) => return outcome(false, None),
                None if again => {}
                // A larger budget adds nothing to a stage that was refused nothing.
                None if choices_refused == 0 && !has_refused_race => {
                    stages.retain(|it| it.preemptions != stage.preemptions);
                }
                None => {
                    setup.coins = setup.coins.max(choices_refused + choices_refused / 2);
                    stages.pop();
                }
            }
        }
        let failed = runner.wait_for_outsiders(None);
        outcome(failed.is_none(), failed)
    }

    fn run_stage(
        self,
        stage: Stage,
        setup: Setup,
        runner: &Runner,
        count: &Arc<Count>,
        scenario: &Scenario,
    ) -> (Option<Failed>, Findings) {
        // Every field that `LOOM_*` variables could set is set here, since loom's limits pass silently.
        let mut loom = loom::model::Builder::new();
        (loom.preemption_bound, loom.max_branches) = (stage.preemptions, MAX_LOOM_STEPS);
        (loom.max_permutations, loom.max_duration, loom.checkpoint_file) = (None, None, None);
        loom.expect_explicit_explore = true;
        let rules =
            Rules { racing_time_outs: self.racing_time_outs, max_operations: MAX_OPERATIONS };

        let findings = Arc::new(Mutex::new(Findings { needed: setup, ..Findings::default() }));
        let (shared, count, scenario) = (findings.clone(), count.clone(), scenario.clone());
        let mut failed = runner.run(move |record| {
            loom.check(move || {
                if let Some(last) = Execution::current() {
                    last.check_outsiders();
                }
                let is_at_limit = count.executions.load(Relaxed) >= self.max_executions
                    || self.end.is_some_and(|end| Instant::now() >= end);
                if is_at_limit || lock(&shared).needed != setup {
                    count.is_at_limit.store(is_at_limit, Relaxed);
                    // Nothing is alive between executions, so this is the one clean way out of loom.
                    Execution::leave();
                    resume_unwind(Box::new(()));
                }
                count.executions.fetch_add(1, Relaxed);
                let engine = Rc::new(LoomEngine::begin(setup, stage.budget, shared.clone()));
                let execution = Execution::begin(engine, rules, record.clone());
                on_large_stack(|| execution.run_thread(|| scenario(0)));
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
                findings.needed.atomics = findings.needed.atomics.max(16);
                findings.needed.polls_for_time_outs |= findings.has_timed_waits;
            }
        }
        (failed, findings)
    }
}
