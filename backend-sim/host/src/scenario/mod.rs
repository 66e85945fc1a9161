//! One execution of a scenario: its threads, what they wait for, its clock and its choices.
//!
//! A checker runs all of an execution's threads as coroutines of one OS thread, so the execution
//! is a thread-local. Its state is never borrowed across a call that may switch threads.
//!
//! A failed execution is not unwound, since destructors would go on to block, switch threads and
//! raise findings of their own. Its OS thread reports the failure and then sleeps for good.

mod access;
mod blocking;
mod engine;
mod record;
mod threads;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

pub(crate) use access::{Conflicts, Goal, Loaded, ObjectState};
pub use engine::Choice;
pub(crate) use engine::{Access, Engine, Parked, Task};
pub use record::{Cause, Failed, Hold, LiveThread, Step, Subject, ThreadNumber, Wait};
pub(crate) use record::{Line, Record};
pub(crate) use threads::Role;

use crate::lock;
use crate::order::clock::{next_number, restart_numbers};
use crate::order::{Fences, TimelineState};

/// What a search decides for its executions.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules {
    /// Whether a time-out may fire while other threads could still run.
    pub(crate) racing_time_outs: bool,
    /// Operations in one execution, past which it is taken to be going round in circles.
    pub(crate) max_operations: u64,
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
    clock: blocking::VirtualClock,
    fences: RefCell<(Fences, Conflicts)>,
    states: RefCell<FxHashMap<u64, Rc<ObjectState>>>,
    /// How many objects the checker has been told of.
    objects: Cell<usize>,
    operations: Cell<u64>,
    /// How many subjects of each kind have been numbered.
    subjects: RefCell<Vec<Subject>>,
    holds: RefCell<Vec<Hold>>,
    /// The latest panic, and how many steps came before it.
    panic: RefCell<Option<(String, usize)>>,
}

/// The executions of the process that have neither ended nor failed.
static RUNNING: Mutex<Vec<u64>> = Mutex::new(Vec::new());

thread_local! {
    static EXECUTION: RefCell<Option<Rc<Execution>>> = const { RefCell::new(None) };
    /// Spares every other thread a look at `EXECUTION`, which has a destructor.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

impl Execution {
    /// Starts an execution, whose first thread is the caller.
    pub(crate) fn begin(engine: Rc<dyn Engine>, rules: Rules, record: Arc<Record>) -> Rc<Self> {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        Self::leave();
        restart_numbers();
        lock(&record.steps).clear();
        let first = threads::Thread::new(Some(ThreadNumber(0)), TimelineState::first());
        let execution = Rc::new(Self {
            id: LAST_ID.fetch_add(1, Relaxed) + 1,
            record,
            engine,
            rules,
            threads: RefCell::new(vec![first]),
            latest: Cell::new(0),
            clock: blocking::VirtualClock::new(),
            fences: RefCell::default(),
            states: RefCell::default(),
            objects: Cell::new(0),
            operations: Cell::new(0),
            subjects: RefCell::default(),
            holds: RefCell::default(),
            panic: RefCell::default(),
        });
        lock(&RUNNING).push(execution.id);
        EXECUTION.set(Some(execution.clone()));
        IS_INSIDE.set(true);
        execution
    }

    /// Takes the calling OS thread out of its last execution.
    pub(crate) fn leave() {
        IS_INSIDE.set(false);
        if let Some(last) = EXECUTION.take() {
            lock(&RUNNING).retain(|&id| id != last.id);
        }
    }

    /// Whether the threads of the execution with this id may still run.
    pub(crate) fn is_running(id: u64) -> bool {
        lock(&RUNNING).contains(&id)
    }

    /// The execution that the caller is part of.
    #[inline]
    pub(crate) fn current() -> Option<Rc<Self>> {
        if IS_INSIDE.get() { EXECUTION.with_borrow(Option::clone) } else { None }
    }

    /// A number below `count`, of which 0 is the usual outcome.
    pub(crate) fn choose(&self, kind: Choice, count: usize) -> usize {
        if count < 2 || std::thread::panicking() { 0 } else { self.engine.choose(kind, count) }
    }

    /// The next subject of this kind.
    pub(crate) fn new_subject(&self, kind: &'static str) -> Subject {
        let mut subjects = self.subjects.borrow_mut();
        let Some(last) = subjects.iter_mut().find(|it| it.kind == kind) else {
            subjects.push(Subject { kind, number: 1 });
            return Subject { kind, number: 1 };
        };
        last.number += 1;
        *last
    }

    /// Adds to the story that a failure tells.
    pub(crate) fn tell(
        &self,
        verb: &'static str,
        subject: Option<Subject>,
        (value, remark): (Option<i128>, &'static str),
        line: Line,
    ) {
        let (time, thread) = (next_number(), self.thread_number());
        lock(&self.record.steps).push(Step { time, thread, verb, subject, value, remark, line });
    }

    /// Notes that the caller has `subject`, for the report of a deadlock.
    pub(crate) fn hold(&self, subject: Subject, line: Line) {
        let thread = self.thread_number();
        self.holds.borrow_mut().push(Hold { thread, subject, line });
    }

    /// Undoes the caller's [`Execution::hold`], and returns its line.
    pub(crate) fn let_go(&self, subject: Subject) -> Option<Line> {
        let (thread, mut holds) = (self.thread_number(), self.holds.borrow_mut());
        let index = holds.iter().rposition(|it| (it.subject, it.thread) == (subject, thread))?;
        Some(holds.remove(index).line)
    }

    /// Remembers a panic that has just begun. It is a failure unless the scenario catches it.
    pub(crate) fn note_panic(&self, text: String) {
        *self.panic.borrow_mut() = Some((text, lock(&self.record.steps).len()));
    }

    /// Fails with the panic that is unwinding, or that was caught with this message.
    pub(crate) fn fail_by_panic(&self, message: String) -> ! {
        let (text, steps) = self.panic.take().unwrap_or((message, usize::MAX));
        lock(&self.record.steps).truncate(steps);
        self.fail(Cause::Panic(text))
    }

    pub(crate) fn fail(&self, cause: Cause) -> ! {
        self.engine.review();
        let threads = self.threads.borrow();
        let failed = Failed {
            cause,
            thread: threads[self.latest.get()].number,
            steps: lock(&self.record.steps).clone(),
            threads: threads.iter().filter_map(threads::Thread::if_live).collect(),
            holds: self.holds.take(),
        };
        lock(&RUNNING).retain(|&id| id != self.id);
        // Nobody listens if the search has already given this thread up.
        let _ = self.record.outcome.send(Some(failed));
        loop {
            std::thread::park();
        }
    }
}
