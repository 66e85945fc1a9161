//! Runs a checker on an OS thread of its own, and watches it from the caller's.
//!
//! That way a failed execution can be left where it stands, and one that really blocks is noticed.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::process::{Pid, setpriority_process};

use crate::scenario::{Brand, Cause, Execution, Failed, Record, blame_caller};
use crate::{lock, panic_text};

/// Enough for unoptimised parsers and the emulator. It is committed only as it is used.
pub(super) const STACK_BYTES: usize = 1 << 20;
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// An execution takes milliseconds, so one that sleeps this long is waiting for another.
const ASLEEP_TOO_LONG: Duration = Duration::from_secs(2);
/// And one that computes this long, with no operation, is spinning until another acts.
const BUSY_TOO_LONG: Duration = Duration::from_secs(5);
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
/// Any hook that `start_checker` installs is dropped.
pub(super) fn install_panic_hook(start_checker: impl FnOnce()) {
    static INSTALLING: Mutex<()> = Mutex::new(());
    let _alone = lock(&INSTALLING);
    let previous = Arc::new(panic::take_hook());
    let meanwhile = previous.clone();
    panic::set_hook(Box::new(move |info| meanwhile(info)));
    start_checker();
    panic::set_hook(Box::new(move |info| match Execution::current() {
        Some(_) if EXPECTS_PANIC.get() => {}
        Some(execution) => execution.story.note_panic(info.to_string()),
        None => {
            blame_caller(|| info.to_string().replace('\n', " "));
            previous(info);
        }
    }));
}

/// Whether a thread is asleep, and the processor time that it has had.
fn state_of(thread: Pid) -> Option<(bool, Duration)> {
    let path = format!("/proc/self/task/{}/stat", thread.as_raw_nonzero());
    let stat = std::fs::read_to_string(path).ok()?;
    let fields = Vec::from_iter(stat.rsplit_once(')')?.1.split_whitespace());
    let ticks: u64 = fields.get(11..13)?.iter().filter_map(|it| it.parse::<u64>().ok()).sum();
    let millis = 1000 * ticks / rustix::param::clock_ticks_per_second();
    Some((fields[0] == "S", Duration::from_millis(millis)))
}

pub(super) struct Runner {
    brand: Brand,
    record: Arc<Record>,
    outcomes: mpsc::Receiver<Option<Failed>>,
    end: Option<Instant>,
}

impl Runner {
    /// For a search that must be over by `end`.
    pub(super) fn new(end: Option<Instant>) -> Self {
        let (outcome, outcomes) = mpsc::channel();
        let (steps, progress, outsider) = Default::default();
        let record = Arc::new(Record { steps, progress, outsider, outcome });
        Self { brand: Brand::new(record.clone()), record, outcomes, end }
    }

    /// Runs `checker` to its end, or to a failure.
    pub(super) fn run(&self, checker: impl FnOnce(Arc<Record>) + Send + 'static) -> Option<Failed> {
        let (record, (tell_id, id)) = (self.record.clone(), mpsc::channel());
        let thread = self.brand.spawn(move || {
            _ = tell_id.send(rustix::thread::gettid());
            let result = panic::catch_unwind(AssertUnwindSafe(|| checker(record.clone())));
            if let (Err(panic), Some(execution)) = (result, Execution::current()) {
                execution.fail_by_panic(panic_text(&*panic));
            }
            Execution::leave();
            _ = record.outcome.send(None);
        });
        let id = id.recv().expect("the thread tells its id");
        let Some(failed) = self.watch(id) else {
            _ = thread.join();
            return self.complaint();
        };
        // Whatever such a thread did comes first: the rest may be its consequence.
        self.wait_for_outsiders(Some(id)).or(Some(failed))
    }

    fn watch(&self, thread: Pid) -> Option<Failed> {
        let (mut progress, mut asleep_for, mut busy_since) = (0, Duration::ZERO, None);
        loop {
            match self.outcomes.recv_timeout(LOOK_EVERY) {
                Err(RecvTimeoutError::Timeout) => {}
                outcome => return outcome.ok().flatten(),
            }
            let now = self.record.progress.load(Relaxed);
            if std::mem::replace(&mut progress, now) != now {
                (asleep_for, busy_since) = (Duration::ZERO, None);
                continue;
            }
            let (is_asleep, used) = state_of(thread).unwrap_or_default();
            asleep_for += LOOK_EVERY * u32::from(is_asleep);
            let busy_for = used.saturating_sub(*busy_since.get_or_insert(used));
            let is_overdue = self.end.is_some_and(|end| Instant::now() > end);
            let what = if asleep_for >= ASLEEP_TOO_LONG {
                "is blocked in a lock, channel, join or sleep of std's"
            } else if busy_for >= if is_overdue { ASLEEP_TOO_LONG } else { BUSY_TOO_LONG } {
                // It cannot be stopped, but it can leave the cores to other tests.
                _ = setpriority_process(Some(thread), 19);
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

    fn misuse(&self, complaint: String) -> Failed {
        let (steps, (threads, holds)) = (lock(&self.record.steps).clone(), Default::default());
        Failed { cause: Cause::Misuse(complaint), thread: None, steps, threads, holds }
    }

    fn complaint(&self) -> Option<Failed> {
        let outsider = lock(&self.record.outsider).clone();
        outsider.map(|complaint| self.misuse(complaint))
    }

    /// Gives threads that the scenario started through std a moment to show what they do. After a
    /// failure, the search's `own` thread is still there.
    pub(super) fn wait_for_outsiders(&self, own: Option<Pid>) -> Option<Failed> {
        let (own, end) = (Pid::as_raw(own), Instant::now() + GRACE);
        while self.complaint().is_none() && Instant::now() < end && self.brand.is_borne_beside(own)
        {
            std::thread::sleep(Duration::from_millis(2));
        }
        self.complaint()
    }

    /// Disowns the thread that a failed run has left behind.
    #[cfg(feature = "loom")]
    pub(super) fn start_afresh(&mut self) {
        *self = Self::new(self.end);
    }
}
