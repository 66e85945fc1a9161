//! One schedule for each seed, with shuttle's threads and a scheduler of our own.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{self, Relaxed};
use std::sync::{Arc, Once};

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use shuttle::scheduler::{RandomScheduler, Schedule, Scheduler, Task as ShuttleTask, TaskId};

use super::runner::{Outcome, Runner, STACK_BYTES, Scenario, install_panic_hook};
use crate::scenario::{Cause, Choice, Engine, Execution, Parked, Point, Rules, Task};

const MAX_OPERATIONS: u64 = 20_000_000;

/// How a seed picks the thread to run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Strategy {
    /// Each of the others, in turns.
    #[default]
    Mixed,
    /// Any thread, at every step. Threads stay close together, which suits races between
    /// neighbouring lines.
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
}

#[derive(Clone, Copy, Default)]
struct Thread {
    priority: u64,
    is_parked: bool,
}

/// What the scheduler and the engine of one execution share.
struct State {
    random: ChaCha8Rng,
    /// With priorities, the running thread's drops once in about this many steps.
    drop_every: Option<u32>,
    lowest_priority: u64,
    threads: Vec<Thread>,
    /// Shuttle offers a switch inside a spawn, before the new thread is on record.
    is_spawning: bool,
}

impl State {
    fn new(seed: u64, strategy: Strategy) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let by_priority = match strategy {
            Strategy::Mixed => random.next_u32().is_multiple_of(2),
            chosen => chosen == Strategy::Priority,
        };
        // How long the execution is cannot be known, so seeds try every order of magnitude.
        let drop_every = by_priority.then(|| 8 << (random.next_u32() % 8));
        let (threads, is_spawning) = Default::default();
        Self { random, drop_every, lowest_priority: u32::MAX.into(), threads, is_spawning }
    }

    fn below(&mut self, count: usize) -> usize {
        self.random.next_u32() as usize % count
    }

    fn thread(&mut self, index: usize) -> &mut Thread {
        while self.threads.len() <= index {
            let priority = self.random.next_u64() | 1 << 32;
            self.threads.push(Thread { priority, is_parked: false });
        }
        &mut self.threads[index]
    }
}

struct Picker {
    state: Rc<RefCell<State>>,
    has_run: bool,
}

impl Scheduler for Picker {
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
        let awake: Vec<_> = runnable().filter(|&it| !state.thread(it).is_parked).collect();
        let chosen = match (state.drop_every, current) {
            // One that is still parked finds that nothing else can run.
            _ if awake.is_empty() => runnable().next(),
            (None, _) => Some(awake[state.below(awake.len())]),
            (Some(steps), current) => {
                if let Some(current) =
                    current.filter(|_| is_yielding || state.below(steps as usize) == 0)
                {
                    state.lowest_priority -= 1;
                    state.thread(current.into()).priority = state.lowest_priority;
                }
                awake.into_iter().max_by_key(|&it| state.threads[it].priority)
            }
        };
        chosen.map(TaskId::from)
    }

    fn next_u64(&mut self) -> u64 {
        self.state.borrow_mut().random.next_u64()
    }
}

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
        let thread = shuttle::thread::spawn(task);
        self.0.borrow_mut().is_spawning = false;
        Some(thread.thread().id().into())
    }

    fn switch_point(&self, _object: usize, _order: Ordering) -> Point {
        offer_switch();
        Point::default()
    }

    fn park(&self, _has_time_out: bool) -> Parked {
        let me = self.current();
        self.0.borrow_mut().thread(me).is_parked = true;
        offer_switch();
        match std::mem::take(&mut self.0.borrow_mut().thread(me).is_parked) {
            true => Parked::NothingElseCanRun,
            false => Parked::Woken,
        }
    }

    fn unpark(&self, thread: usize) {
        self.0.borrow_mut().thread(thread).is_parked = false;
    }

    fn choose(&self, kind: Choice, count: usize) -> usize {
        let state = &mut *self.0.borrow_mut();
        // An execution that gives up at its first wait or allocation would show little.
        let one_in = match kind {
            Choice::StaleLoad | Choice::Spurious | Choice::Device => return state.below(count),
            Choice::TimeOut => 8,
            Choice::Fault => 32,
        };
        if state.below(one_in) == 0 { 1 + state.below(count - 1) } else { 0 }
    }

    // A release through shuttle's types moves the thread's own time on.
    fn mark(&self) -> Option<u64> {
        Some(shuttle::current::clock().get(self.current()).into())
    }

    fn is_after(&self, thread: usize, mark: u64) -> bool {
        shuttle::current::clock().time.get(thread).is_some_and(|&time| u64::from(time) > mark)
    }

    fn knows_our_order(&self) -> bool {
        false
    }
}

impl Seeded {
    /// Runs each seed up to the first that fails.
    pub fn run(
        self,
        seeds: impl Iterator<Item = u64> + Send + 'static,
        scenario: &Scenario,
    ) -> Outcome {
        let mut config = shuttle::Config::new();
        (config.stack_size, config.silence_warnings) = (STACK_BYTES, true);
        config.failure_persistence = shuttle::FailurePersistence::None;
        config.max_steps = shuttle::MaxSteps::FailAfter(4 * MAX_OPERATIONS as usize);

        // On its first run, shuttle installs a hook that speaks up at every panic of the process.
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            install_panic_hook(|| {
                shuttle::Runner::new(RandomScheduler::new_from_seed(0, 1), config.clone())
                    .run(|| ());
            });
        });

        let rules =
            Rules { racing_time_outs: self.racing_time_outs, max_operations: MAX_OPERATIONS };
        let (runner, executions) = (Runner::new(None), Arc::new(AtomicU64::new(0)));
        let (count, scenario) = (executions.clone(), scenario.clone());
        let failed = runner.run(move |record| {
            thread_local!(static STATE: RefCell<Option<Rc<RefCell<State>>>> = RefCell::default());
            for seed in seeds {
                count.fetch_add(1, Relaxed);
                let state = Rc::new(RefCell::new(State::new(seed, self.strategy)));
                // Shuttle wants a body that could be sent to another thread, and runs it on this one.
                STATE.set(Some(state.clone()));
                let (record, scenario) = (record.clone(), scenario.clone());
                shuttle::Runner::new(Picker { state, has_run: false }, config.clone()).run(
                    move || {
                        let engine = ShuttleEngine(STATE.take().expect("the body runs once"));
                        Execution::begin(Rc::new(engine), rules, record.clone())
                            .run_thread(|| scenario(seed));
                    },
                );
                Execution::current().inspect(|execution| execution.check_outsiders());
            }
        });
        let mut failed = failed.or_else(|| runner.wait_for_outsiders(None));
        // When every thread is blocked in shuttle's own types, shuttle says so itself.
        if let Some(failed) = &mut failed
            && matches!(&failed.cause, Cause::Panic(text) if text.contains("deadlock! blocked tasks"))
        {
            failed.cause = Cause::Deadlock;
        }
        Outcome { executions: executions.load(Relaxed), finished: failed.is_none(), failed }
    }
}
