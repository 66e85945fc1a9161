//! One schedule for each seed.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Relaxed};

use rand::Rng;
use shuttle::scheduler::{Schedule, Scheduler, Task as ShuttleTask, TaskId};

use super::baton::STACK_BYTES;
use super::baton::{self, Picker};
use super::executor::{Courier, Job};
use super::jobs::Jobs;
use super::random::{State, Strategy, Style};
use super::runner::{Outcome, Runner, Scenario};
use crate::scenario::{Cause, Choice, Engine, Execution, Failed, Parked, Point, Rules, Task};

const MAX_OPERATIONS: u64 = 20_000_000;
/// A seeded search.
#[derive(Clone, Copy, Debug)]
pub struct Seeded {
    /// How threads are picked.
    pub strategy: Strategy,
    /// Whether a time-out may fire while other threads could still run.
    pub racing_time_outs: bool,
    /// Whether threads may switch anywhere inside a [`WholeCall`](crate::WholeCall).
    pub splits_whole_calls: bool,
    /// How many executions may run at once.
    pub jobs: usize,
}

struct ShuttleScheduler {
    state: Rc<RefCell<State>>,
    has_run: bool,
}

impl Scheduler for ShuttleScheduler {
    fn new_execution(&mut self) -> Option<Schedule> {
        (!std::mem::replace(&mut self.has_run, true)).then(|| Schedule::new(0))
    }

    fn next_task(
        &mut self,
        tasks: &[&ShuttleTask],
        current: Option<TaskId>,
        is_yielding: bool,
    ) -> Option<TaskId> {
        let state = &mut *self.state.borrow_mut();
        if state.is_spawning {
            return current;
        }
        // Shuttle also offers threads that it could wake for no reason.
        let runnable = || tasks.iter().filter(|it| it.runnable()).map(|it| usize::from(it.id()));
        let awake: Vec<_> = runnable().filter(|it| !state.parked.contains(it)).collect();
        let drop_every = match state.style {
            _ if is_yielding => Some(1),
            Style::Priority { drop_every } | Style::FirstUses { drop_every } => Some(drop_every),
            Style::Random | Style::Gates { .. } => None,
        };
        current.zip(drop_every).inspect(|&(it, one_in)| state.may_drop(it.into(), one_in));
        // One that is still parked finds that nothing else can run.
        let chosen =
            if awake.is_empty() { runnable().next() } else { Some(state.after_stop(&awake)) };
        chosen.map(TaskId::from)
    }

    fn next_u64(&mut self) -> u64 {
        self.state.borrow_mut().random.next_u64()
    }
}

/// An execution on shuttle's threads, for a scenario that uses shuttle's types.
struct ShuttleEngine(Rc<RefCell<State>>);

fn offer_switch() {
    shuttle::thread::sleep(std::time::Duration::ZERO);
}

impl Engine for ShuttleEngine {
    fn current(&self) -> usize {
        shuttle::current::me().into()
    }

    fn spawn(&self, task: Task, _optional: bool) -> Option<usize> {
        self.0.borrow_mut().is_spawning = true;
        let thread = shuttle::thread::spawn(|| Execution::run_thread(task));
        self.0.borrow_mut().is_spawning = false;
        Some(thread.thread().id().into())
    }

    fn switch_point(&self, _object: usize, _order: Ordering) -> Point {
        offer_switch();
        Point::default()
    }

    fn park(&self, _has_time_out: bool) -> Parked {
        let me = self.current();
        self.0.borrow_mut().parked.push(me);
        offer_switch();
        let is_parked = self.0.borrow().parked.contains(&me);
        self.unpark(me);
        if is_parked { Parked::NothingElseCanRun } else { Parked::Woken }
    }

    fn unpark(&self, thread: usize) {
        self.0.borrow_mut().parked.retain(|&it| it != thread);
    }

    fn choose(&self, kind: Choice, count: usize) -> usize {
        self.0.borrow_mut().choose(kind, count)
    }

    // A release through shuttle's types moves the thread's own time on.
    fn mark(&self) -> Option<u64> {
        Some(shuttle::current::clock().get(self.current()).into())
    }

    fn is_after(&self, thread: usize, mark: u64) -> bool {
        shuttle::current::clock().time.get(thread).is_some_and(|&time| u64::from(time) > mark)
    }
}

fn shuttle_config() -> shuttle::Config {
    let mut config = shuttle::Config::new();
    (config.stack_size, config.silence_warnings) = (STACK_BYTES, true);
    config.failure_persistence = shuttle::FailurePersistence::None;
    config.max_steps = shuttle::MaxSteps::FailAfter(4 * MAX_OPERATIONS as usize);
    config
}

impl Seeded {
    fn rules(self) -> Rules {
        let Self { racing_time_outs, splits_whole_calls, .. } = self;
        Rules {
            racing_time_outs,
            splits_whole_calls,
            max_operations: MAX_OPERATIONS,
            is_process: false,
        }
    }

    /// Runs each seed up to the first that fails.
    pub fn run(
        self,
        seeds: impl Iterator<Item = u64> + Clone + Send + 'static,
        scenario: &Scenario,
        courier: &Arc<dyn Courier>,
    ) -> Outcome {
        let mut runner = Runner::new(None);
        let jobs = Jobs::new(&self.job(scenario.clone()), courier, self.jobs);
        let failed = Self::run_on_own_threads(&runner, seeds.clone(), jobs.clone());
        let mut failed = jobs.finish(&runner, failed, true);
        let needs_shuttles_threads = runner.needs_checkers_threads();
        if needs_shuttles_threads {
            runner.start_afresh();
            let passed = runner.executions.fetch_sub(1, Relaxed) - 1;
            failed = self.run_on_shuttles_threads(
                &runner,
                seeds.skip(passed as usize),
                scenario.clone(),
            );
        }
        runner.conclude(failed, true, needs_shuttles_threads)
    }

    /// It takes a seed and perhaps a pause, and gives the pauses that the execution wants.
    fn job(self, scenario: Scenario) -> Job {
        Arc::new(move |request, record| {
            let (seed, pause) = (request[0], request.get(1).map(|&it| it as u32));
            let state = Rc::new(RefCell::new(State::new(seed, self.strategy, pause)));
            let scenario = scenario.clone();
            baton::run(state.clone(), self.rules(), record, Box::new(move || scenario(seed)));
            state.borrow().wanted_pauses.iter().map(|&it| it.into()).collect()
        })
    }

    fn run_on_own_threads(
        runner: &Runner,
        mut seeds: impl Iterator<Item = u64> + Clone + Send + 'static,
        jobs: Arc<Jobs>,
    ) -> Option<Failed> {
        let count = runner.executions.clone();
        runner.run(move |record| {
            while let Some(seed) =
                seeds.next().filter(|_| !record.needs_checkers_threads.load(Relaxed))
            {
                count.fetch_add(1, Relaxed);
                let execute = |request: &[u64]| {
                    jobs.execute(request, seeds.clone().map(|it| vec![it]), &record)
                };
                for pause in execute(&[seed]) {
                    execute(&[seed, pause]);
                }
            }
        })
    }

    fn run_on_shuttles_threads(
        self,
        runner: &Runner,
        seeds: impl Iterator<Item = u64> + Send + 'static,
        scenario: Scenario,
    ) -> Option<Failed> {
        let count = runner.executions.clone();
        let mut failed = runner.run(move |record| {
            thread_local!(static STATE: RefCell<Option<Rc<RefCell<State>>>> = RefCell::default());
            for seed in seeds {
                count.fetch_add(1, Relaxed);
                let state = Rc::new(RefCell::new(State::new(seed, self.strategy, None)));
                // Shuttle wants a body that could be sent to another thread, and runs it on this one.
                STATE.set(Some(state.clone()));
                let (record, scenario) = (record.clone(), scenario.clone());
                let scheduler = ShuttleScheduler { state, has_run: false };
                shuttle::Runner::new(scheduler, shuttle_config()).run(move || {
                    let engine = ShuttleEngine(STATE.take().expect("the body runs once"));
                    Execution::begin(Rc::new(engine), self.rules(), record.clone());
                    Execution::run_thread(|| scenario(seed));
                });
                Execution::current().inspect(|execution| execution.check_outsiders());
            }
        });
        // When every thread is blocked in shuttle's own types, shuttle says so itself.
        if let Some(failed) = &mut failed
            && matches!(&failed.cause, Cause::Panic(text) if text.contains("deadlock! blocked tasks"))
        {
            failed.cause = Cause::Deadlock;
        }
        failed
    }
}
