//! What an execution leaves for the thread that asked for the search.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};
use std::sync::{Mutex, mpsc};

use super::Line;
use crate::lock;

/// A thread of the program. In a scenario they count from 0, in order of starting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadNumber(pub u32);

impl fmt::Display for ThreadNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "thread {}", self.0)
    }
}

/// What a step acts on, such as `mutex 2`. Each kind is numbered in order of first use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Subject {
    /// A noun.
    pub kind: &'static str,
    /// Its number among that kind.
    pub number: u32,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.number)
    }
}

/// Where an operation comes from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller {
    pub(crate) line: Line,
    /// What the story calls the object. `None` for the simulator's own words.
    pub(crate) subject: Option<Subject>,
}

/// One thing that a thread did with a lock, channel, atomic or other thread.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// Its place in the order in which things ran.
    pub time: u64,
    /// `None` for the simulator's own threads, which run users' handlers.
    pub thread: Option<ThreadNumber>,
    /// Such as `locks`.
    pub verb: &'static str,
    /// What it acted on.
    pub subject: Option<Subject>,
    /// The value that it loaded or stored.
    pub value: Option<i128>,
    /// A word or two more, such as the ordering.
    pub remark: &'static str,
    /// Where.
    pub line: Line,
}

impl Step {
    /// The verb of a step whose remark is the name of a function.
    pub(crate) const CALLS: &str = "calls";
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.verb)?;
        self.subject.iter().try_for_each(|subject| write!(f, " {subject}"))?;
        self.value.iter().try_for_each(|value| write!(f, ": {value}"))?;
        match self.remark {
            "" => Ok(()),
            function if self.verb == Self::CALLS => write!(f, " {function}"),
            remark => write!(f, " ({remark})"),
        }
    }
}

/// What a blocked thread is doing, such as "waits to lock" and `mutex 2`.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    /// Such as `waits to lock`.
    pub verb: &'static str,
    /// What it waits on.
    pub subject: Option<Subject>,
    /// Where.
    pub line: Line,
}

/// A thread that has a lock, or is running a `Once`.
#[derive(Clone, Copy, Debug)]
pub struct Hold {
    /// `None` for the thread that runs handlers.
    pub thread: Option<ThreadNumber>,
    /// The lock.
    pub subject: Subject,
    /// Where it was taken.
    pub line: Line,
}

/// A thread that has not ended.
#[derive(Clone, Debug)]
pub struct LiveThread {
    /// `None` for the simulator's own threads.
    pub number: Option<ThreadNumber>,
    /// What `doorbell::thread::Builder` called it.
    pub name: Option<String>,
    /// Whether it is blocked in a wait that doorbell can see.
    pub is_blocked: bool,
    /// `None` if it is not blocked, or is in one of the simulator's waits.
    pub wait: Option<Wait>,
}

/// One of two accesses to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Side {
    /// `None` for the thread that runs handlers.
    pub thread: Option<ThreadNumber>,
    /// Such as `written`.
    pub verb: &'static str,
    /// Where.
    pub line: Line,
}

/// Why an execution failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The scenario called [`fail`](crate::search::fail).
    Reported,
    /// A thread panicked, with this message and place.
    Panic(String),
    /// No thread can go on.
    Deadlock,
    /// Nothing orders two accesses of instrumented code.
    #[allow(missing_docs)]
    Race { earlier: Side, later: Side },
    /// The earlier of two such accesses freed the memory.
    #[allow(missing_docs)]
    UseAfterFree { earlier: Side, later: Side },
    /// The checker cannot follow the scenario. The text says why, and what to change.
    Misuse(String),
}

/// An execution that failed.
#[derive(Clone, Debug)]
pub struct Failed {
    /// Why.
    pub cause: Cause,
    /// The thread that was running.
    pub thread: Option<ThreadNumber>,
    /// What threads did with locks, channels, atomics and each other.
    pub steps: Vec<Step>,
    /// The threads that had not ended.
    pub threads: Vec<LiveThread>,
    /// The locks that were held.
    pub holds: Vec<Hold>,
}

/// What the executions of one search share with other threads of the process.
#[derive(Debug)]
pub(crate) struct Record {
    /// See [`job`](crate::search::job).
    pub(crate) job: usize,
    /// The steps of the running execution.
    pub(crate) steps: Mutex<Vec<Step>>,
    /// Changes with every operation, so that a thread that is really blocked can be told.
    pub(crate) progress: AtomicU64,
    /// The kernel's id of the thread that runs, or 0 if that has yet to start.
    pub(crate) running: AtomicI32,
    /// The same of the search's own thread, and then of those of the running execution.
    pub(crate) own_threads: Mutex<Vec<i32>>,
    /// The scenario has used a type of loom's or shuttle's, which works only on that checker's threads.
    pub(crate) needs_checkers_threads: AtomicBool,
    /// See [`confirm`](crate::confirm).
    pub(crate) has_unconfirmed_race: AtomicBool,
    /// Real time has decided some of the schedule.
    pub(crate) is_inexact: AtomicBool,
    /// A thread that is not scheduled has started a simulator, whose threads are not either.
    pub(crate) has_free_simulator: AtomicBool,
    /// What a thread that the checker does not run has done wrong.
    pub(crate) outsider: Mutex<Option<String>>,
    /// Gets the failure, or `None` when a run of the checker has ended without one.
    pub(crate) outcome: mpsc::Sender<Option<Failed>>,
}

impl Record {
    pub(crate) fn new(outcome: mpsc::Sender<Option<Failed>>) -> Self {
        let (steps, progress, running, own_threads, outsider) = Default::default();
        let (needs_checkers_threads, has_unconfirmed_race, is_inexact, has_free_simulator) =
            Default::default();
        Self {
            job: 0,
            steps,
            progress,
            running,
            own_threads,
            needs_checkers_threads,
            has_unconfirmed_race,
            is_inexact,
            has_free_simulator,
            outsider,
            outcome,
        }
    }

    /// A lost increment does no harm.
    pub(crate) fn note_progress(&self) {
        self.progress.store(self.progress.load(Relaxed) + 1, Relaxed);
    }

    /// Fails the search at its next look. The first complaint is kept.
    pub(crate) fn blame_outsider(&self, what: &str) -> String {
        let complaint = || {
            format!(
                "a thread from `std::thread` {what}. The checker cannot schedule such a thread: \
                 start it with `doorbell::thread::spawn`"
            )
        };
        lock(&self.outsider).get_or_insert_with(complaint).clone()
    }
}
