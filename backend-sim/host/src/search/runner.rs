//! Runs a checker on an OS thread of its own, and watches it from the caller's.
//!
//! That way a failed execution can be left where it stands, and one that really blocks is noticed.

use std::cell::Cell;
use std::io::{IsTerminal, Write};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use rustix::process::{Pid, setpriority_process};

use super::thread_state::state_of;
use crate::scenario::{Brand, Cause, Execution, Failed, Record, Role, Task, blame_caller};
use crate::{Hidden, IS_INSTRUMENTED, lock, panic_text};

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// An execution takes milliseconds, so one that sleeps this long is waiting for another.
const ASLEEP_TOO_LONG: Duration = Duration::from_secs(2);
/// And one that computes this long, with no operation, is spinning until another acts.
const BUSY_TOO_LONG: Duration = Duration::from_secs(5);
/// How long a thread from `std::thread` gets to show what it does, once the search is over.
const GRACE: Duration = Duration::from_millis(250);
/// A search that lasts longer shows its progress on a terminal.
const QUIET_FOR: Duration = Duration::from_secs(2);

/// The body of an execution. Its argument is the seed, or 0 in an exhaustive search.
pub type Scenario = Arc<dyn Fn(u64) + Send + Sync>;

/// What a search came to.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// How many executions began.
    pub executions: u64,
    /// Whether every one that the search asks for ran.
    pub finished: bool,
    /// The execution that failed.
    pub failed: Option<Failed>,
    /// What limits a pass.
    pub unseen: Unseen,
}

/// What a search could not see, beyond the program's use of std's types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Unseen {
    /// The threads were a checker's coroutines, which share their thread-locals.
    pub shares_thread_locals: bool,
    /// See [`confirm`](crate::confirm).
    pub has_unconfirmed_race: bool,
}

/// Runs `task` once the calling thread of a scenario has ended and dropped its thread-locals.
pub fn after_thread_locals(task: Task) {
    let Some(execution) = Execution::current().filter(|it| it.has_own_threads()) else {
        return task();
    };
    let me = execution.me();
    let later = move || {
        Execution::current().inspect(|it| it.join(me, None));
        task();
    };
    execution.spawn(&Role::Simulator, Box::new(later));
}

/// Which of a search's jobs runs the caller's execution. The search's own is 0.
pub fn job() -> usize {
    Execution::current().map_or(0, |it| it.record.job)
}

/// Ends the search with [`Cause::Reported`].
///
/// # Panics
/// Outside a scenario.
pub fn fail() -> ! {
    Execution::current().expect("only a scenario can fail").fail(Cause::Reported)
}

thread_local!(static EXPECTS_PANIC: Cell<bool> = const { Cell::new(false) });

/// Runs a probe whose panic is an answer, not a failure.
#[cfg(feature = "loom")]
pub(super) fn succeeds(probe: impl FnOnce()) -> bool {
    EXPECTS_PANIC.set(true);
    let succeeded = panic::catch_unwind(AssertUnwindSafe(probe)).is_ok();
    EXPECTS_PANIC.set(false);
    succeeded
}

/// Keeps a scenario's panics for its report, and off stderr, where they would only bury that.
fn install_panic_hook() {
    let previous = Arc::new(panic::take_hook());
    let meanwhile = previous.clone();
    panic::set_hook(Box::new(move |info| meanwhile(info)));
    // On its first run, shuttle installs a hook that speaks up at every panic. It is dropped here.
    #[cfg(feature = "shuttle")]
    shuttle::Runner::new(
        shuttle::scheduler::RandomScheduler::new_from_seed(0, 1),
        shuttle::Config::new(),
    )
    .run(|| ());
    panic::set_hook(Box::new(move |info| match (Hidden::now(), Execution::current()) {
        (_, Some(_)) if EXPECTS_PANIC.get() => {}
        (_, Some(execution)) => {
            let text = info.to_string();
            let misses_checker = execution.has_own_threads() && is_outside_checker(&text);
            if misses_checker && execution.record.needs_checkers_threads.swap(true, Relaxed) {
                super::aborts::catch();
            }
            execution.story.note_panic(text);
        }
        (_, None) => {
            blame_caller(|| info.to_string().replace('\n', " "));
            previous(info);
        }
    }));
    // Loom's hook keeps the panics that end its coroutines from ours, so it must wrap ours.
    #[cfg(feature = "loom")]
    {
        let mut loom = loom::model::Builder::new();
        loom.checkpoint_file = None;
        loom.check(|| ());
    }
}

/// Whether a panic says that a type of loom's or shuttle's was used off that checker's threads.
fn is_outside_checker(panic: &str) -> bool {
    panic.contains("from outside a Loom model") || panic.contains("outside of a Shuttle test")
}

pub(super) struct Runner {
    brand: Brand,
    pub(super) record: Arc<Record>,
    outcomes: mpsc::Receiver<Option<Failed>>,
    end: Option<Instant>,
    start: Instant,
    /// How many executions have begun.
    pub(super) executions: Arc<AtomicU64>,
}

impl Runner {
    /// For a search that must be over by `end`.
    pub(super) fn new(end: Option<Instant>) -> Self {
        Self { end, ..Self::for_job(0) }
    }

    pub(super) fn for_job(job: usize) -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(install_panic_hook);
        let (outcome, outcomes) = mpsc::channel();
        let (record, start) = (Arc::new(Record { job, ..Record::new(outcome) }), Instant::now());
        let brand = Brand::new(record.clone());
        Self { brand, record, outcomes, end: None, start, executions: Arc::default() }
    }

    /// Runs `checker` to its end, or to a failure.
    pub(super) fn run(&self, checker: impl FnOnce(Arc<Record>) + Send + 'static) -> Option<Failed> {
        let (record, log) = (self.record.clone(), tracing::dispatcher::get_default(Clone::clone));
        let thread = self.brand.spawn(move || {
            let id = rustix::thread::gettid().as_raw_nonzero().get();
            let _log = tracing::dispatcher::set_default(&log);
            record.running.store(id, Relaxed);
            *lock(&record.own_threads) = vec![id];
            let result = panic::catch_unwind(AssertUnwindSafe(|| checker(record.clone())));
            if let (Err(panic), Some(execution)) = (&result, Execution::current()) {
                execution.fail_by_panic(panic_text(&**panic));
            }
            Execution::leave().inspect(|last| last.end());
            let stop =
                result.err().map(|panic| panic.downcast::<Stop>().map_err(|it| panic_text(&*it)));
            let cause =
                stop.and_then(|stop| stop.map_or_else(|it| Some(Cause::Panic(it)), |it| it.0));
            _ = record.outcome.send(cause.map(|cause| failure(&record, cause)));
        });
        let failed = self.watch();
        self.show("");
        let Some(failed) = failed else {
            _ = thread.join();
            return self.complaint();
        };
        // Whatever such a thread did comes first: the rest may be its consequence.
        self.wait_for_outsiders().or(Some(failed))
    }

    pub(super) fn needs_checkers_threads(&self) -> bool {
        self.record.needs_checkers_threads.load(Relaxed)
    }

    /// The outcome of a search that has ended, and that `is_whole` or has stopped at a limit.
    pub(super) fn conclude(
        &self,
        failed: Option<Failed>,
        is_whole: bool,
        shares_thread_locals: bool,
    ) -> Outcome {
        let failed = failed.or_else(|| is_whole.then(|| self.wait_for_outsiders()).flatten());
        let has_unconfirmed_race = self.record.has_unconfirmed_race.load(Relaxed);
        Outcome {
            executions: self.executions.load(Relaxed),
            finished: is_whole && failed.is_none(),
            failed,
            unseen: Unseen { shares_thread_locals, has_unconfirmed_race },
        }
    }

    fn watch(&self) -> Option<Failed> {
        let (mut progress, mut asleep_for, mut busy_since) = (0, Duration::ZERO, None);
        loop {
            match self.outcomes.recv_timeout(LOOK_EVERY) {
                Err(RecvTimeoutError::Timeout) => {}
                outcome => return outcome.ok().flatten(),
            }
            let (count, seconds) = (self.executions.load(Relaxed), self.start.elapsed().as_secs());
            self.show(&format!("doorbell: {count} executions in {seconds} s"));
            let thread = Pid::from_raw(self.record.running.load(Relaxed));
            let now = self.record.progress.load(Relaxed) + self.executions.load(Relaxed);
            if std::mem::replace(&mut progress, now) != now {
                (asleep_for, busy_since) = (Duration::ZERO, None);
                continue;
            }
            let (is_asleep, used) = state_of(thread).unwrap_or_default();
            asleep_for += LOOK_EVERY * u32::from(is_asleep);
            let busy_for = used.saturating_sub(*busy_since.get_or_insert(used));
            let is_overdue = self.end.is_some_and(|end| Instant::now() > end);
            let is_spinning = busy_for >= if is_overdue { ASLEEP_TOO_LONG } else { BUSY_TOO_LONG };
            if IS_INSTRUMENTED && (is_spinning || asleep_for >= ASLEEP_TOO_LONG) {
                return Some(self.misuse(
                    "a thread of the scenario blocks or spins where the hooks cannot see: on a file, \
                     on plain memory, or in a library that was not instrumented. The checker runs one \
                     thread at a time, so no other can end that wait"
                        .to_owned(),
                ));
            }
            let what = if asleep_for >= ASLEEP_TOO_LONG {
                "is blocked in a lock, channel, join or sleep of std's"
            } else if is_spinning {
                // It cannot be stopped, but it can leave the cores to other tests.
                _ = thread.map(|it| setpriority_process(Some(it), 19));
                "stays in a loop, perhaps on an atomic of std's"
            } else {
                continue;
            };
            return Some(self.misuse(format!(
                "a thread of the scenario {what}. The checker runs one thread at a time, so no \
                 other can end that wait. Import these from `doorbell::sync` and \
                 `doorbell::thread`, in place of `std::sync` and `std::thread`. The thread is the \
                 last to act in the interleaving, or the one that it woke or started"
            )));
        }
    }

    /// Replaces the line of progress, if stderr is a terminal. A test harness does not capture this.
    fn show(&self, line: &str) {
        if self.record.job == 0
            && self.start.elapsed() >= QUIET_FOR
            && std::io::stderr().is_terminal()
        {
            _ = std::io::stderr().write_all(format!("\x1b[K{line}\r").as_bytes());
        }
    }

    pub(super) fn misuse(&self, complaint: String) -> Failed {
        failure(&self.record, Cause::Misuse(complaint))
    }

    fn complaint(&self) -> Option<Failed> {
        let outsider = lock(&self.record.outsider).clone();
        outsider.map(|complaint| self.misuse(complaint))
    }

    /// Gives threads that the scenario started through std a moment to show what they do.
    fn wait_for_outsiders(&self) -> Option<Failed> {
        let end = Instant::now() + GRACE;
        let has_outsider = || self.brand.is_borne_beside(&lock(&self.record.own_threads).clone());
        while self.complaint().is_none() && Instant::now() < end && has_outsider() {
            std::thread::sleep(Duration::from_millis(2));
        }
        self.complaint()
    }

    /// Disowns the threads that a failed run has left behind.
    pub(super) fn start_afresh(&mut self) {
        *self =
            Self { start: self.start, executions: self.executions.clone(), ..Self::new(self.end) };
    }
}

struct Stop(Option<Cause>);

/// Leaves a checker between two executions, with a failure or with none. Nothing of the scenario's
/// is alive there, so unwinding is safe, and loom offers no other way out.
pub(super) fn stop(cause: Option<Cause>) -> ! {
    Execution::leave().inspect(|last| last.end());
    panic::resume_unwind(Box::new(Stop(cause)))
}

/// A failure of which only the steps are known.
fn failure(record: &Record, cause: Cause) -> Failed {
    let (steps, (threads, holds)) = (lock(&record.steps).clone(), Default::default());
    Failed { cause, thread: None, steps, threads, holds }
}
