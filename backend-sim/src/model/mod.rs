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
use std::sync::{Arc, Mutex};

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
    /// Set while this thread runs a checker.
    static WRECK: RefCell<Option<Arc<Mutex<Wreck>>>> = const { RefCell::new(None) };
    static PROBING: Cell<bool> = const { Cell::new(false) };
}

/// What the latest execution leaves for when the checker has unwound.
#[derive(Default)]
struct Wreck {
    machine: Option<Arc<Machine>>,
    findings: Vec<Finding>,
    error: Option<String>,
}

/// Runs a probe whose panic is an answer, not a failure.
#[cfg(feature = "loom")]
pub(crate) fn succeeds(probe: impl FnOnce()) -> bool {
    PROBING.set(true);
    let succeeded = panic::catch_unwind(AssertUnwindSafe(probe)).is_ok();
    PROBING.set(false);
    succeeded
}

/// Takes over the panics of threads that run a checker. They are explained here, before unwinding
/// destroys the evidence, and kept off stderr, where they would only bury the explanation.
fn install_panic_hook() {
    let previous = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        let Some(wreck) = WRECK.try_with(|wreck| wreck.borrow().clone()).ok().flatten() else {
            return previous(info);
        };
        if PROBING.get() {
            return;
        }
        let mut wreck = lock(&wreck);
        match wreck.machine.clone().filter(|_| panic_text(info.payload()).starts_with("deadlock")) {
            Some(machine) if !machine.findings().iter().any(fails) => {
                wreck.findings = machine.diagnose(true);
                if !wreck.findings.iter().any(fails) {
                    let message =
                        "every thread is blocked, or spins on something that will not change";
                    wreck.findings.push(Finding::new(
                        Hazard::WaitNeverSatisfied,
                        Severity::Error,
                        message,
                    ));
                }
            }
            Some(_) => {}
            None => wreck.error = Some(info.to_string()),
        }
    }));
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

/// Runs a checker, and explains it if it ends by unwinding from a failed execution.
fn explore(
    wreck: &Arc<Mutex<Wreck>>,
    replay: impl FnOnce() -> Replay,
    checker: impl FnOnce(),
) -> Option<Failure> {
    WRECK.set(Some(wreck.clone()));
    let outcome = panic::catch_unwind(AssertUnwindSafe(checker));
    WRECK.set(None);
    let Wreck { machine, findings: latest, mut error } = std::mem::take(&mut *lock(wreck));
    let panic = outcome.err()?;
    let mut findings = machine.as_ref().map(|machine| machine.take_findings()).unwrap_or_default();
    findings.extend(latest);
    if error.is_none() && !findings.iter().any(fails) {
        // With nothing to tell, it is a limit of the search, or a panic that another hook took.
        error = Some(panic_text(&*panic)).filter(|_| !panic.is::<Stop>());
        error.as_ref()?;
    }
    let steps = machine.map(|machine| machine.steps()).unwrap_or_default();
    Some(Failure { findings, message: error, steps, replay: replay() })
}
