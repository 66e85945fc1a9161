//! Reports what the scheduler finds, and tells how a process came to fail.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use doorbell_host::search::{Cause, Failed, Side};
use doorbell_host::{Hidden, Line, process};
use doorbell_sim::internal::{Machine, Unchecked, explain};
use doorbell_sim::{Finding, Frame, Severity};

use super::has_openmp;
use crate::base::{OWN_FAILURE, exit_now, lock, sites};
use crate::process::current::{self, Process};
use crate::process::monitor;
use crate::runtime::Runtime;
use crate::session::Record;

static HAS_TOLD_STORY: AtomicBool = AtomicBool::new(false);
static HAS_TIMED_OUT: AtomicBool = AtomicBool::new(false);
/// The latest simulator, whose steps are part of the story even once it has been shut down.
static MACHINE: Mutex<Option<Arc<Machine>>> = Mutex::new(None);
/// What was found while there was no simulator.
static FINDINGS: Mutex<Vec<Finding>> = Mutex::new(Vec::new());

pub(super) fn follow(runtime: &Runtime) {
    *lock(&MACHINE) = Some(runtime.machine.clone());
}

/// For the child of a `fork`, which must not drop its parent's simulator.
pub(super) fn forget() {
    HAS_TOLD_STORY.store(false, Relaxed);
    std::mem::forget(MACHINE.try_lock().map(|mut it| it.take()));
}

fn frames(line: Line) -> Vec<Frame> {
    sites::frames_at(&Vec::from_iter(line.return_addresses().map(|it| it as u64)))
}

fn report(finding: Finding) {
    match current::runtime() {
        Some(runtime) if runtime.is_checking() => runtime.machine.state.findings.report(finding),
        Some(_) => {}
        None => {
            current::reporter().found_with_no_simulator(&finding);
            lock(&FINDINGS).push(finding);
        }
    }
}

/// Reports each pair of the program's lines once. One missing lock makes hundreds of races inside a container.
pub(super) fn race(earlier: Side, later: Side) {
    type Place = Option<(Option<String>, u32)>;
    static STACKS: Mutex<Vec<(Line, Line)>> = Mutex::new(Vec::new());
    static PLACES: Mutex<BTreeSet<[Place; 2]>> = Mutex::new(BTreeSet::new());
    if lock(&STACKS).contains(&(earlier.line, later.line)) {
        return;
    }
    lock(&STACKS).push((earlier.line, later.line));
    let mut places =
        [earlier, later].map(|it| explain::place(it.line, frames).map(|it| (it.file, it.line)));
    places.sort();
    if places.contains(&None) || lock(&PLACES).insert(places) {
        let mut finding = explain::race(earlier, later, frames);
        if has_openmp() {
            finding.severity = Severity::Warning;
            finding
                .notes
                .push("OpenMP's barriers and locks are not seen, and may order the two".into());
        }
        report(finding);
    }
}

pub(super) fn failed(failed: Failed) -> ! {
    let runtime = current::runtime();
    let machine = runtime.as_ref().map(|it| &*it.machine);
    match &failed.cause {
        // Its kernels were stopped to be examined, and `doorbell run` is about to end it.
        Cause::Deadlock if HAS_TIMED_OUT.load(Relaxed) => loop {
            std::thread::park();
        },
        // A hang after a mistake is its consequence.
        Cause::Deadlock if has_error() => {}
        Cause::Deadlock => explain::deadlock(&failed, machine, frames).into_iter().for_each(report),
        Cause::Misuse(text) | Cause::Panic(text) => fail(text),
        cause => fail(&format!("the schedule ended with {cause:?}")),
    }
    runtime.iter().for_each(|it| conclude(it));
    tell_story();
    monitor::end_hung_process(current::reporter(), runtime.as_deref())
}

pub(super) fn stuck() -> ! {
    fail(
        "under --seed, one of its calls waited for a lock of libc's or the loader's that another thread holds",
    )
}

pub(super) fn fail(reason: &str) -> ! {
    current::reporter().failed(reason);
    Process::vitals().inspect(|(_, vitals)| vitals.leave());
    exit_now(OWN_FAILURE)
}

fn has_error() -> bool {
    let machine = lock(&MACHINE).clone();
    lock(&FINDINGS).iter().any(Finding::is_error)
        || machine.is_some_and(|it| it.results.findings().iter().any(Finding::is_error))
}

/// A simulator is about to make its last report.
pub(crate) fn conclude(runtime: &Runtime) {
    if process::is_scheduled() && !process::is_exact() {
        runtime.machine.state.findings.give_up(Unchecked::InexactSchedule);
    }
}

/// `--timeout` has passed.
pub(crate) fn give_up(runtime: &Runtime) {
    HAS_TIMED_OUT.store(true, Relaxed);
    conclude(runtime);
    tell_story();
}

/// The process is ending.
pub(crate) fn tell_story_of_error() {
    if process::is_scheduled() && has_error() {
        tell_story();
    }
}

/// Sends the interleaving so far to `doorbell run`, once. A process that has had nothing to do with a GPU
/// or a finding, such as a test runner, has none to tell.
pub(crate) fn tell_story() {
    if !process::is_scheduled() {
        return;
    }
    let _hidden = Hidden::if_scheduled();
    let (machine, findings) = (lock(&MACHINE).clone(), lock(&FINDINGS).clone());
    if (machine.is_some() || !findings.is_empty()) && !HAS_TOLD_STORY.swap(true, Relaxed) {
        let lines = explain::interleaving(machine.as_deref(), &process::steps(), &findings, frames);
        current::reporter().record(&Record::Interleaving(lines));
    }
}
