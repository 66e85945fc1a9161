//! The library's own thread: it sends news to `doorbell run`, and notices a hang.

mod stacks;
pub(super) mod threads;

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use doorbell_sim::{Checks, Finding, Hazard, Severity};

use self::threads::Threads;
use crate::base::sanitizer::Sanitizer;
use crate::base::{exit_now, say};
use crate::runtime::Runtime;
use crate::session::Record;
use crate::session::reporter::Reporter;

const TICK: Duration = Duration::from_millis(40);
/// A store that made no call is noticed late, so one look proves nothing.
const TICKS_FOR_PROOF: u32 = 4;
/// A signal handler or a timer could still end such a wait, so this proof takes longer.
const TICKS_FOR_STUCK_CALLBACK: u32 = 50;
/// The statuses of `doorbell run` for an error finding and for a hang with none.
const ERROR_FINDING: i32 = 66;
const TIMED_OUT: i32 = 124;

pub(crate) struct Monitor {
    keep_going: Sender<()>,
    thread: JoinHandle<()>,
}

impl Monitor {
    /// Each tick begins with `serve`, which does what other threads cannot do for themselves.
    /// `before_answer` runs if `--timeout` passes.
    pub(crate) fn start(
        runtime: Arc<Runtime>,
        serve: fn(&Runtime),
        before_answer: fn(&Runtime),
    ) -> io::Result<Self> {
        let is_scheduled = doorbell_host::process::has_caller();
        let (keep_going, stop) = mpsc::channel();
        let thread = doorbell_host::process::start_unscheduled("doorbell-monitor", move || {
            let (mut watch, mut has_answered) = (Watch::default(), false);
            while stop.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                serve(&runtime);
                // A scheduler sees hangs for itself, and a flush from here would come at no set step.
                if !is_scheduled {
                    watch.tick(&runtime);
                }
                if !has_answered
                    && runtime.reporter.session().is_some_and(|it| it.wants_diagnosis())
                {
                    has_answered = true;
                    before_answer(&runtime);
                    answer(&runtime);
                }
            }
        })?;
        Ok(Self { keep_going, thread })
    }

    pub(crate) fn stop(self) {
        drop(self.keep_going);
        // A panic has ended the process already.
        let _ = self.thread.join();
    }
}

#[derive(Default)]
struct Watch {
    progress: u64,
    /// Ticks in a row in which nothing moved.
    quiet_ticks: u32,
    /// Of those, how many found every thread of the program asleep in a wait.
    stuck_ticks: u32,
    /// Ticks in a row in which nothing moved but, perhaps, a callback.
    callback_ticks: u32,
}

impl Watch {
    fn tick(&mut self, runtime: &Runtime) {
        if runtime.reporter.vitals().is_some_and(|(_, it)| it.has_pending_kernel()) {
            runtime.machine.results.review_pending_kernels();
        }
        let progress = runtime.machine.waits.progress();
        let is_still = std::mem::replace(&mut self.progress, progress) == progress;
        self.watch_callback(runtime, is_still);
        if is_still && runtime.machine.waits.is_device_idle() {
            self.quiet_ticks = self.quiet_ticks.saturating_add(1);
        } else {
            (self.quiet_ticks, self.stuck_ticks) = (0, 0);
        }
        // An idle simulator has little to tell, and should cost nothing.
        if self.quiet_ticks <= 1 || self.quiet_ticks.is_multiple_of(16) {
            runtime.flush();
        }
        // Surveying is dear, so it is soon done rarely unless it looks like a hang.
        let is_due = self.quiet_ticks <= TICKS_FOR_PROOF || self.quiet_ticks.is_multiple_of(8);
        if self.quiet_ticks > 0 && (is_due || self.stuck_ticks > 0) {
            match threads(runtime) {
                Some(Threads::AllAsleep) => self.stuck_ticks += 1,
                Some(Threads::AllWaiting) => {}
                None => self.stuck_ticks = 0,
            }
        }
        if self.stuck_ticks >= TICKS_FOR_PROOF && runtime.machine.waits.progress() == progress {
            runtime.machine.waits.diagnose(true);
            end_hung_process(runtime.reporter, Some(runtime));
        }
    }

    fn watch_callback(&mut self, runtime: &Runtime, is_still: bool) {
        let known = || runtime.blocked_threads() + helpers(runtime);
        let is_stuck = is_still
            && runtime.machine.waits.is_only_handler_busy()
            && threads::is_callback_stuck(known());
        self.callback_ticks = if is_stuck { self.callback_ticks + 1 } else { 0 };
        if self.callback_ticks < TICKS_FOR_STUCK_CALLBACK {
            return;
        }
        if runtime.settings.checks != Checks::Off {
            let message =
                "a callback waits for a lock or a notification, and every other thread is blocked";
            let mut finding = Finding::new(Hazard::ThreadDeadlock, Severity::Error, message);
            finding.labels = stacks::of_threads(true);
            finding.advice = Some(
                "Release the lock before waiting for the work that the callback belongs to.".into(),
            );
            runtime.machine.state.findings.report(finding);
        }
        end_hung_process(runtime.reporter, Some(runtime));
    }
}

/// The threads that are not the program's: the simulator's, this one, and ThreadSanitizer's.
fn helpers(runtime: &Runtime) -> usize {
    runtime.machine.own_threads() + 1 + usize::from(Sanitizer::get().is_some())
}

/// `None` if some thread of the program might still do something.
fn threads(runtime: &Runtime) -> Option<Threads> {
    let blocked = Some(runtime.blocked_threads()).filter(|&blocked| blocked > 0)?;
    threads::survey(blocked + helpers(runtime))
}

pub(super) fn end_hung_process(reporter: &Reporter, runtime: Option<&Runtime>) -> ! {
    let is_explained = runtime.is_some_and(|runtime| {
        runtime.machine.results.abandon_kernels();
        runtime.flush();
        runtime.machine.results.findings().iter().any(Finding::is_error)
    });
    if !reporter.record(&Record::Hung) {
        say("ending a process that would have waited for ever");
    }
    reporter.vitals().inspect(|(_, vitals)| vitals.leave());
    exit_now(if is_explained { ERROR_FINDING } else { TIMED_OUT })
}

/// Says what the process is doing when `--timeout` passes.
fn answer(runtime: &Runtime) {
    let stalls = runtime.machine.waits.diagnose(false);
    runtime.flush();
    let (waits, progress) = (&runtime.machine.waits, runtime.machine.waits.progress());
    let is_calling_back = waits.is_only_handler_busy();
    thread::sleep(TICK);
    let activity = match waits.is_device_idle() {
        _ if is_calling_back => Some("the GPU was idle, and a callback was running"),
        false => Some("the GPU was still working"),
        true if waits.progress() != progress => {
            Some("the GPU was keeping up with the work that it was given")
        }
        true if stalls.is_empty() => Some("the GPU had nothing that it could do"),
        true => None,
    };
    let places = stacks::of_threads(is_calling_back).into_iter().map(|it| match it.location() {
        Some(place) => format!("{}: {place}", it.text),
        None => it.text,
    });
    let kernels = runtime.machine.results.abandon_kernels();
    runtime.flush();
    let activities = activity.map(str::to_owned).into_iter().chain(kernels).chain(places);
    runtime.reporter.record(&Record::Diagnosed(activities.collect()));
}
