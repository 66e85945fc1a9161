//! One execution of a scenario: its threads, what they wait for, its clock and its choices.
//!
//! One thread runs at a time, and finds the execution through a thread-local. Its state is never
//! borrowed across a call that may switch threads.
//!
//! A failed execution is not unwound, since destructors would go on to block, switch threads and
//! raise findings of their own. The running thread reports the failure, and all sleep for good.

mod access;
mod blocking;
mod clock;
mod conflicts;
mod engine;
mod line;
mod marks;
mod outsiders;
mod polls;
mod process;
mod record;
mod returns;
mod shadow;
mod steps;
mod story;
mod threads;
mod words;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

pub(crate) use access::ObjectState;
pub use engine::Choice;
pub(crate) use engine::{Access, Engine, Parked, Pause, Point, Task};
pub(crate) use line::CallStack;
pub use line::{Frame, Line};
pub(crate) use outsiders::{Brand, blame_caller, is_any_search_running};
pub(crate) use record::{Caller, Record};
pub use record::{Cause, Failed, Hold, LiveThread, Side, Step, Subject, ThreadNumber, Wait};
pub(crate) use shadow::Use;
pub(crate) use threads::Role;
pub(crate) use words::{Awaited, Failure, Found, Goal, Request};

use crate::lock;
use crate::order::clock::{next_number, resume_numbers};
use crate::order::{Fences, TimelineState};

/// What a search decides for its executions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules {
    /// Whether a time-out may fire while other threads could still run.
    pub(crate) racing_time_outs: bool,
    /// Whether threads may switch anywhere inside a [`WholeCall`](crate::WholeCall).
    pub(crate) splits_whole_calls: bool,
    /// Operations in one execution, past which it is taken to be going round in circles.
    pub(crate) max_operations: u64,
    /// Whether it is the whole life of a process.
    pub(crate) is_process: bool,
}

pub(crate) struct Execution {
    /// No other execution of the process has it, and it is never 0.
    pub(crate) id: u64,
    pub(crate) record: Arc<Record>,
    engine: Rc<dyn Engine>,
    rules: Rules,
    threads: RefCell<Vec<threads::Thread>>,
    /// The thread that last did something. While a panic unwinds, the checker cannot be asked.
    latest: Cell<usize>,
    pub(crate) clock: clock::VirtualClock,
    pub(crate) story: story::Story,
    fences: RefCell<Fences>,
    /// What `SeqCst` operations conflict on.
    total_order: ObjectState,
    states: RefCell<FxHashMap<u64, Rc<ObjectState>>>,
    /// How many objects have been used.
    objects: Cell<usize>,
    shadow: RefCell<shadow::Shadow>,
    operations: Cell<u64>,
    returns: RefCell<Vec<returns::Return>>,
    /// How many waits have timed out because nothing else could happen.
    time_outs: Cell<u64>,
    pub(crate) process: process::ProcessState,
}

/// The executions of the process that have neither ended nor failed.
static RUNNING: Mutex<Vec<u64>> = Mutex::new(Vec::new());

thread_local! {
    /// It owns a count of the `Rc`. It has no destructor, since those of other thread-locals use it.
    static EXECUTION: Cell<*const Execution> = const { Cell::new(std::ptr::null()) };
}

impl Execution {
    /// Starts an execution, which its threads must then [enter](Execution::enter).
    pub(crate) fn new(engine: Rc<dyn Engine>, rules: Rules, record: Arc<Record>) -> Rc<Self> {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        resume_numbers(1);
        let first = threads::Thread::new(Some(ThreadNumber(0)), TimelineState::first());
        let execution = Rc::new(Self {
            id: LAST_ID.fetch_add(1, Relaxed) + 1,
            story: story::Story::new(record.clone(), rules.is_process),
            record,
            engine,
            rules,
            threads: RefCell::new(vec![first]),
            latest: Cell::new(0),
            clock: clock::VirtualClock::new(!rules.is_process),
            fences: RefCell::default(),
            total_order: ObjectState::default(),
            states: RefCell::default(),
            objects: Cell::new(0),
            shadow: RefCell::default(),
            operations: Cell::new(0),
            returns: RefCell::default(),
            time_outs: Cell::new(0),
            process: process::ProcessState::default(),
        });
        lock(&RUNNING).push(execution.id);
        execution
    }

    /// Starts an execution whose threads are coroutines of the caller, and ends its last one.
    pub(crate) fn begin(engine: Rc<dyn Engine>, rules: Rules, record: Arc<Record>) -> Rc<Self> {
        Self::leave().inspect(|last| last.end());
        let execution = Self::new(engine, rules, record);
        // SAFETY: it is alive, and no other OS thread has it.
        unsafe { Self::enter(Rc::as_ptr(&execution)) };
        execution
    }

    /// Makes the calling OS thread a part of `execution`.
    ///
    /// # Safety
    /// It must point into a live `Rc`, and its threads must run one at a time.
    pub(crate) unsafe fn enter(execution: *const Self) {
        // SAFETY: the caller vouches for that.
        unsafe { Rc::increment_strong_count(execution) };
        EXECUTION.set(execution);
    }

    /// Takes the calling OS thread out of its execution.
    pub(crate) fn leave() -> Option<Rc<Self>> {
        let last = EXECUTION.replace(std::ptr::null());
        // SAFETY: this is the count that `enter` added.
        (!last.is_null()).then(|| unsafe { Rc::from_raw(last) })
    }

    /// None of its threads will run again.
    pub(crate) fn end(&self) {
        lock(&RUNNING).retain(|&id| id != self.id);
    }

    pub(crate) fn has_own_threads(&self) -> bool {
        self.engine.has_own_threads()
    }

    /// Whether the threads of the execution with this id may still run.
    pub(crate) fn is_running(id: u64) -> bool {
        lock(&RUNNING).contains(&id)
    }

    /// The execution that the caller is part of.
    #[inline]
    pub(crate) fn current() -> Option<Rc<Self>> {
        let execution = EXECUTION.get();
        // SAFETY: the thread-local owns a count, and the caller is the one thread that runs.
        (!execution.is_null()).then(|| unsafe {
            Rc::increment_strong_count(execution);
            Rc::from_raw(execution)
        })
    }

    /// A number below `count`, of which 0 is the usual outcome.
    pub(crate) fn choose(&self, kind: Choice, count: usize) -> usize {
        if count < 2 || std::thread::panicking() { 0 } else { self.engine.choose(kind, count) }
    }

    pub(crate) fn count_operation(&self) {
        self.clock.note_operation();
        self.record.note_progress();
        let count = self.operations.replace(self.operations.get() + 1);
        if count >= self.rules.max_operations {
            self.fail(Cause::Misuse(format!(
                "the execution has not ended after {count} operations. Either a thread polls for \
                 something that never comes, or its loop needs a `doorbell::thread::yield_now` so \
                 that others get a turn, or the scenario is too large for this search"
            )));
        }
    }

    /// Fails the execution if a thread outside it has done something wrong.
    pub(crate) fn check_outsiders(&self) {
        let complaint = lock(&self.record.outsider).clone();
        if let Some(complaint) = complaint {
            self.fail(Cause::Misuse(complaint));
        }
    }

    /// Adds to the story that a failure tells.
    pub(crate) fn tell(
        &self,
        verb: &'static str,
        subject: Option<Subject>,
        (value, remark): (Option<i128>, &'static str),
        line: Line,
    ) {
        if !self.is_in_one_step() && !self.thread().polls.is_spinning_at(line) {
            let (time, thread) = (next_number(), self.thread_number());
            self.story.add(Step { time, thread, verb, subject, value, remark, line });
        }
    }

    /// The same for the start of a runtime's call, whose insides are not told.
    pub(crate) fn tell_of_call(&self, function: &'static str, line: Line) {
        let (time, thread, (subject, value)) = (next_number(), self.thread_number(), (None, None));
        self.story.add(Step {
            time,
            thread,
            verb: Step::CALLS,
            subject,
            value,
            remark: function,
            line,
        });
    }

    /// Fails with the panic that is unwinding, or that was caught with this message.
    pub(crate) fn fail_by_panic(&self, message: String) -> ! {
        self.fail(Cause::Panic(self.story.end_at_panic().unwrap_or(message)))
    }

    pub(crate) fn fail(&self, cause: Cause) -> ! {
        self.engine.review();
        let (threads, (steps, holds)) = (self.threads.borrow(), self.story.finish());
        let failed = Failed {
            cause,
            thread: threads[self.latest.get()].number,
            steps,
            threads: threads.iter().filter_map(threads::Thread::if_live).collect(),
            holds,
        };
        self.end();
        // Nobody listens if the search has already given this thread up.
        let _ = self.record.outcome.send(Some(failed));
        loop {
            std::thread::sleep(std::time::Duration::MAX);
        }
    }
}
