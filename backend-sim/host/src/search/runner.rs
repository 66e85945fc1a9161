//! Runs a checker on an OS thread of its own, and watches it from the caller's.
//!
//! That way a failed execution can be left where it stands, and one that really blocks is noticed.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crate::scenario::{Cause, Execution, Failed, Record};
use crate::{lock, panic_text};

/// Enough for unoptimised parsers and the emulator. It is committed only as it is used.
pub(super) const STACK_BYTES: usize = 1 << 20;
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// An execution takes milliseconds, so one that sleeps this long is waiting for another.
const ASLEEP_TOO_LONG: Duration = Duration::from_secs(2);
/// How long a thread from `std::thread` gets to show what it does, once the search is over.
const GRACE: Duration = Duration::from_millis(250);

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
}

/// Ends the search with [`Cause::Reported`].
///
/// # Panics
/// Outside a scenario.
pub fn fail() -> ! {
    Execution::current().expect("only a scenario can fail").fail(Cause::Reported)
}

/// The searches that are running, by the name of their thread. Linux gives a new thread its
/// parent's name, which is how one from `std::thread::spawn` is traced to its scenario.
static RUNNING: Mutex<Vec<(String, Weak<Record>)>> = Mutex::new(Vec::new());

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
pub(super) fn install_panic_hook() {
    let previous = panic::take_hook();
    panic::set_hook(Box::new(move |info| match Execution::current() {
        Some(_) if EXPECTS_PANIC.get() => {}
        Some(execution) => execution.note_panic(info.to_string()),
        None => {
            let name = rustix::thread::name().unwrap_or_default();
            let running = lock(&RUNNING).clone();
            let parent = running.iter().find(|it| it.0.as_bytes() == name.as_bytes());
            if let Some(record) = parent.and_then(|it| it.1.upgrade()) {
                record.blame_outsider(&info.to_string().replace('\n', " "));
            }
            previous(info);
        }
    }));
}

pub(super) struct Runner {
    name: String,
    record: Arc<Record>,
    outcomes: mpsc::Receiver<Option<Failed>>,
    end: Option<Instant>,
}

impl Runner {
    /// For a search that must be over by `end`.
    pub(super) fn new(end: Option<Instant>) -> Self {
        static SEARCHES: AtomicU64 = AtomicU64::new(0);
        let name = format!("scenario-{}", SEARCHES.fetch_add(1, Relaxed) % 1_000_000);
        let (outcome, outcomes) = mpsc::channel();
        let (steps, progress, outsider) = Default::default();
        let record = Arc::new(Record { steps, progress, outsider, outcome });
        lock(&RUNNING).push((name.clone(), Arc::downgrade(&record)));
        Self { name, record, outcomes, end }
    }

    /// Runs `checker` to its end, or to a failure.
    pub(super) fn run(&self, checker: impl FnOnce(Arc<Record>) + Send + 'static) -> Option<Failed> {
        let (record, (tell_id, id)) = (self.record.clone(), mpsc::channel());
        let body = move || {
            _ = tell_id.send(rustix::thread::gettid().as_raw_nonzero());
            let result = panic::catch_unwind(AssertUnwindSafe(|| checker(record.clone())));
            if let (Err(panic), Some(execution)) = (result, Execution::current()) {
                execution.fail_by_panic(panic_text(&*panic));
            }
            Execution::leave();
            _ = record.outcome.send(None);
        };
        let thread = std::thread::Builder::new().name(self.name.clone()).spawn(body);
        let thread = thread.expect("a thread starts for the search");
        let status =
            format!("/proc/self/task/{}/stat", id.recv().expect("the thread tells its id"));
        let failed = self.watch(&status);
        if failed.is_none() {
            _ = thread.join();
        }
        // Whatever such a thread did comes first: the rest may be its consequence.
        let outsider = lock(&self.record.outsider).clone();
        outsider.map(|complaint| self.misuse(complaint)).or(failed)
    }

    fn watch(&self, status: &str) -> Option<Failed> {
        let (mut progress, mut still_since, mut asleep_for) = (0, Instant::now(), Duration::ZERO);
        loop {
            match self.outcomes.recv_timeout(LOOK_EVERY) {
                Err(RecvTimeoutError::Timeout) => {}
                outcome => return outcome.ok().flatten(),
            }
            let now = self.record.progress.load(Relaxed);
            if std::mem::replace(&mut progress, now) != now {
                (still_since, asleep_for) = (Instant::now(), Duration::ZERO);
                continue;
            }
            let is_asleep = std::fs::read_to_string(status).is_ok_and(|it| it.contains(") S "));
            asleep_for = if is_asleep { asleep_for + LOOK_EVERY } else { Duration::ZERO };
            let is_overdue = self.end.is_some_and(|end| Instant::now() > end)
                && still_since.elapsed() > ASLEEP_TOO_LONG;
            let what = match (asleep_for >= ASLEEP_TOO_LONG, is_overdue) {
                (true, _) => "is blocked in a lock, channel, join or sleep of std's",
                (_, true) => "is still in a loop, perhaps on an atomic of std's, at the time limit",
                _ => continue,
            };
            return Some(self.misuse(format!(
                "a thread of the scenario {what}. The checker runs one thread at a time, so no \
                 other can end that wait. Import these from `doorbell::sync` and \
                 `doorbell::thread`, in place of `std::sync` and `std::thread`. The thread is the \
                 last to act in the interleaving, or the one that it woke or started"
            )));
        }
    }

    fn misuse(&self, complaint: String) -> Failed {
        let (steps, (threads, holds)) = (lock(&self.record.steps).clone(), Default::default());
        Failed { cause: Cause::Misuse(complaint), thread: None, steps, threads, holds }
    }

    /// Gives threads that the scenario started through std a moment to fail, after a clean search.
    pub(super) fn wait_for_outsiders(&self) -> Option<Failed> {
        let is_ours = |task: std::fs::DirEntry| {
            let read = |file| std::fs::read_to_string(task.path().join(file)).unwrap_or_default();
            read("comm").trim_end() == self.name
        };
        let any_left =
            || std::fs::read_dir("/proc/self/task").is_ok_and(|it| it.flatten().any(is_ours));
        let end = Instant::now() + GRACE;
        while lock(&self.record.outsider).is_none() && Instant::now() < end && any_left() {
            std::thread::sleep(Duration::from_millis(2));
        }
        let outsider = lock(&self.record.outsider).clone();
        outsider.map(|complaint| self.misuse(complaint))
    }

    /// A name that no thread left behind by a failed run has.
    pub(super) fn start_afresh(&mut self) {
        *self = Self::new(self.end);
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        lock(&RUNNING).retain(|it| it.0 != self.name);
    }
}
