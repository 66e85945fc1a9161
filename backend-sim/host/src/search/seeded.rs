//! One schedule for each seed.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Relaxed};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rustc_hash::FxHashMap;
use shuttle::scheduler::{Schedule, Scheduler, Task as ShuttleTask, TaskId};
use smallvec::SmallVec;

use super::baton::{self, Picker};
use super::executor::{Courier, Executor, Job};
use super::runner::{Outcome, Runner, STACK_BYTES, Scenario};
use crate::scenario::{
    Cause, Choice, Engine, Execution, Failed, Parked, Pause, Point, Rules, Task,
};

const MAX_OPERATIONS: u64 = 20_000_000;
/// How many of a thread's uses of an object may be gates.
const GATED_USES: usize = 4;

/// How a seed picks the thread to run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Strategy {
    /// Each of the others, in turns.
    #[default]
    Mixed,
    /// Any thread, at every step, and in half of the seeds threads wait for each other at some
    /// steps. They stay close together, which suits races between neighbouring lines.
    Random,
    /// The thread of highest priority, whose priority now and then drops to the lowest. One thread
    /// can fall far behind, which suits bugs that need a ring to wrap or a pool to drain.
    Priority,
}

/// A seeded search.
#[derive(Clone, Copy, Debug)]
pub struct Seeded {
    /// How threads are picked.
    pub strategy: Strategy,
    /// Whether a time-out may fire while other threads could still run.
    pub racing_time_outs: bool,
    /// Whether threads may switch anywhere inside a [`WholeCall`](crate::WholeCall).
    pub splits_whole_calls: bool,
}

/// How one seed picks threads.
#[derive(Clone, Copy)]
enum Style {
    Random,
    /// Any of the threads that have passed the fewest gates, which are some of the first uses of
    /// each object. Threads that run the same code then meet there, however long each took.
    Gates {
        salt: u64,
    },
    /// The running thread's priority drops once in about this many steps.
    Priority {
        drop_every: usize,
    },
    /// The same, but drops favour a thread's first uses of an object. A long loop then adds next to
    /// nothing to the chance of a drop, and does not hide the steps around it.
    FirstUses {
        drop_every: usize,
    },
}

/// The decisions of one execution.
struct State {
    random: ChaCha8Rng,
    style: Style,
    /// How often each thread has used each object.
    uses: FxHashMap<(usize, usize), usize>,
    lowest_priority: u64,
    priorities: Vec<u64>,
    /// How many pauses have been offered, which one to take, and those that are wanted.
    offers: u32,
    pause: Option<u32>,
    wanted_pauses: Vec<u32>,
    /// Only on shuttle's threads.
    parked: Vec<usize>,
    /// Shuttle offers a switch inside a spawn, before the new thread is on record.
    is_spawning: bool,
}

impl State {
    fn new(seed: u64, strategy: Strategy, pause: Option<u32>) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let by_priority = match strategy {
            Strategy::Mixed => random.next_u32().is_multiple_of(2),
            chosen => chosen == Strategy::Priority,
        };
        // How long the execution is cannot be known, so seeds try every order of magnitude.
        let style = match (by_priority, random.next_u32().is_multiple_of(2)) {
            (false, false) => Style::Random,
            (false, true) => Style::Gates { salt: random.next_u64() },
            (true, false) => Style::Priority { drop_every: 8 << (random.next_u32() % 8) },
            (true, true) => Style::FirstUses { drop_every: 4 << (random.next_u32() % 4) },
        };
        let (uses, priorities, offers, wanted_pauses, parked, is_spawning) = Default::default();
        let lowest_priority = u32::MAX.into();
        Self {
            random,
            style,
            uses,
            lowest_priority,
            priorities,
            offers,
            pause,
            wanted_pauses,
            parked,
            is_spawning,
        }
    }

    fn below(&mut self, count: usize) -> usize {
        self.random.next_u32() as usize % count
    }

    fn priority(&mut self, thread: usize) -> &mut u64 {
        while self.priorities.len() <= thread {
            let is_gated = matches!(self.style, Style::Gates { .. });
            self.priorities.push(if is_gated {
                u64::MAX
            } else {
                self.random.next_u64() | 1 << 32
            });
        }
        &mut self.priorities[thread]
    }

    /// Gives `thread` the lowest priority, once in so many calls.
    fn may_drop(&mut self, thread: usize, one_in: usize) {
        if self.below(one_in) == 0 {
            self.lowest_priority -= 1;
            *self.priority(thread) = self.lowest_priority;
        }
    }
}

impl Picker for State {
    fn at_operation(&mut self, me: usize, object: usize, runnable: &[usize]) -> (usize, Point) {
        let uses = *self.uses.entry((me, object)).and_modify(|it| *it += 1).or_insert(1);
        match self.style {
            Style::Random => {}
            Style::Gates { salt } => {
                let is_gate =
                    uses <= GATED_USES && salt >> ((object * GATED_USES + uses) % 64) & 1 == 1;
                *self.priority(me) -= u64::from(is_gate);
            }
            Style::Priority { drop_every } => self.may_drop(me, drop_every),
            Style::FirstUses { drop_every } => self.may_drop(me, drop_every * uses * uses),
        }
        (self.after_stop(runnable), Point::default())
    }

    fn after_stop(&mut self, runnable: &[usize]) -> usize {
        let mut best = SmallVec::<[usize; 8]>::from_slice(runnable);
        if !matches!(self.style, Style::Random) {
            let highest = runnable.iter().map(|&it| *self.priority(it)).max();
            best.retain(|it| Some(self.priorities[*it]) == highest);
        }
        best[self.below(best.len())]
    }

    fn choose(&mut self, kind: Choice, count: usize) -> usize {
        // An execution that gives up at its first wait or allocation would show little.
        let one_in = match kind {
            Choice::StaleLoad | Choice::Spurious | Choice::Device => return self.below(count),
            Choice::TimeOut => 8,
            Choice::Fault => 32,
        };
        if self.below(one_in) == 0 { 1 + self.below(count - 1) } else { 0 }
    }

    fn offer_pause(&mut self) -> Pause {
        self.offers += 1;
        match self.pause {
            Some(place) if place == self.offers => Pause::Now,
            Some(_) => Pause::Never,
            None => Pause::Possible(self.offers),
        }
    }

    fn try_pause(&mut self, place: u32) {
        if !self.wanted_pauses.contains(&place) {
            self.wanted_pauses.push(place);
        }
    }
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
        Rules { racing_time_outs, splits_whole_calls, max_operations: MAX_OPERATIONS }
    }

    /// Runs each seed up to the first that fails.
    pub fn run(
        self,
        seeds: impl Iterator<Item = u64> + Clone + Send + 'static,
        scenario: &Scenario,
        courier: &Arc<dyn Courier>,
    ) -> Outcome {
        let mut runner = Runner::new(None);
        let executor = Executor::new(self.job(scenario.clone()), courier);
        let mut failed = Self::run_on_own_threads(&runner, seeds.clone(), executor);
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
        seeds: impl Iterator<Item = u64> + Send + 'static,
        mut executor: Executor,
    ) -> Option<Failed> {
        let count = runner.executions.clone();
        runner.run(move |record| {
            for seed in seeds.take_while(|_| !record.needs_checkers_threads.load(Relaxed)) {
                count.fetch_add(1, Relaxed);
                for pause in executor.execute(&[seed], &record) {
                    executor.execute(&[seed, pause], &record);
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
