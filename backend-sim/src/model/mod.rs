//! Running a scenario under many schedules: all of them with [`Model`] (feature `loom`), or one
//! for each seed with [`Seeds`] (feature `shuttle`).
//!
//! A scenario starts its threads with [`Sim::spawn`], and must do the same thing whenever it gets
//! the same schedule. It fails if it panics, returns an error, hangs or leaves an error finding.

#[cfg(feature = "loom")]
mod exhaustive;
mod report;
#[cfg(feature = "shuttle")]
mod seeded;

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex, Once};

use doorbell::Result;

#[cfg(feature = "loom")]
pub use exhaustive::{Model, check};
pub use report::{Failure, Replay, Search};
#[cfg(feature = "shuttle")]
pub use seeded::Seeds;

use crate::host::lock;
use crate::machine::Machine;
use crate::sim::{fails, panic_text};
use crate::{Builder, Finding, Hazard, Host, Severity, Sim};

thread_local! {
    static QUIET: Cell<bool> = const { Cell::new(false) };
    static LAST_PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Keeps this thread's panics off stderr: a checker's own would only bury our explanation.
pub(crate) fn quietly<T>(action: impl FnOnce() -> T) -> T {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| match QUIET.get() {
            true => LAST_PANIC.set(Some(info.to_string())),
            false => previous(info),
        }));
    });
    let was = QUIET.replace(true);
    let result = action();
    QUIET.set(was);
    result
}

/// What the latest execution leaves for when the checker has unwound.
#[derive(Default)]
struct Wreck {
    machine: Option<Arc<Machine>>,
    findings: Vec<Finding>,
    error: Option<String>,
}

/// Thrown to leave a checker.
struct Stop;

fn stop() -> ! {
    panic::resume_unwind(Box::new(Stop))
}

/// The body of one execution.
fn execute<H: Host>(
    builder: &Builder,
    wreck: &Mutex<Wreck>,
    scenario: &impl Fn(&Sim<H>) -> Result<()>,
) {
    let mut findings = Vec::new();
    let result = builder.clone().record_steps(true).build_on().and_then(|sim| {
        lock(wreck).machine = Some(sim.machine().clone());
        let result = scenario(&sim);
        // Leaks after a mistake are its consequence.
        findings = sim.take_findings();
        if result.is_ok() && !findings.iter().any(fails) {
            findings.extend(sim.finish());
        }
        result
    });
    if result.is_err() || findings.iter().any(fails) {
        let mut wreck = lock(wreck);
        (wreck.findings, wreck.error) = (
            findings,
            result.err().map(|error| format!("the scenario returned an error: {error}")),
        );
        drop(wreck);
        stop();
    }
}

/// Runs a checker, and explains it if it ends by unwinding from an execution.
fn explore(
    wreck: &Mutex<Wreck>,
    replay: impl FnOnce() -> Replay,
    checker: impl FnOnce(),
) -> Option<Failure> {
    LAST_PANIC.set(None);
    let panic = quietly(|| panic::catch_unwind(AssertUnwindSafe(checker))).err()?;
    let Wreck { machine, mut findings, mut error } = std::mem::take(&mut *lock(wreck));
    if !panic.is::<Stop>() {
        let text = panic_text(&*panic);
        match &machine {
            Some(machine) if text.starts_with("deadlock") => {
                findings = machine.take_findings();
                if !findings.iter().any(fails) {
                    findings.extend(machine.diagnose(true));
                }
                if !findings.iter().any(fails) {
                    let message =
                        "every thread is blocked, or spins on something that will not change";
                    findings.push(Finding::new(
                        Hazard::WaitNeverSatisfied,
                        Severity::Error,
                        message,
                    ));
                }
            }
            _ => {
                findings =
                    machine.as_ref().map(|machine| machine.take_findings()).unwrap_or_default();
                error = Some(LAST_PANIC.take().unwrap_or(text));
            }
        }
    } else if findings.is_empty() && error.is_none() {
        return None;
    }
    let steps = machine.map(|machine| machine.steps()).unwrap_or_default();
    Some(Failure { findings, message: error, steps, replay: replay() })
}
