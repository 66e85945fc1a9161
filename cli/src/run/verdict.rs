//! Turns what happened into an exit status, a closing line and a report.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use doorbell_capi::session::Settings;
use doorbell_sim::report::Report;
use doorbell_sim::{Finding, Hazard, Severity, Suppressions};

use super::crashes::signal_name;
use super::evidence::{Facts, print_finding};
use super::processes::shell_status;
use super::{Options, print_block, say, target};
use crate::failure::OWN_FAILURE;

const ERROR_FINDING: u8 = 66;
const UNSUPPORTED: u8 = 69;
const TIMED_OUT: u8 = 124;
const CANNOT_EXECUTE: u8 = 126;
pub(crate) const NOT_FOUND: u8 = 127;

/// What became of the command.
pub(super) enum Ending {
    Finished(ExitStatus),
    TimedOut(Duration),
    NotStarted(io::Error),
    /// `run` itself was killed.
    Abandoned,
}

impl Ending {
    pub(super) fn status(&self) -> Option<ExitStatus> {
        if let Self::Finished(status) = self { Some(*status) } else { None }
    }
}

pub(super) struct Verdict {
    ending: Ending,
    facts: Facts,
    lacks_dispatch: bool,
    requires_checked: bool,
    /// The simulated GPU's.
    target: String,
    interruption: Option<i32>,
}

impl Verdict {
    pub(super) fn new(
        options: &Options,
        settings: &Settings,
        ending: Ending,
        mut facts: Facts,
    ) -> Self {
        let report = &mut facts.report;
        report.command = options.command.iter().map(|word| word.to_string_lossy().into()).collect();
        report.device = Some(settings.profile.name.clone());
        report.seed = Some(settings.seed);
        let losses = facts.losses.iter().map(|loss| format!("findings may be lost: {loss}"));
        let failures = facts.failures.iter().map(|why| format!("the simulator failed: {why}"));
        report.notes.extend(losses.chain(failures).chain(facts.refusals.iter().cloned()));
        let lacks_dispatch = options.require_dispatch && report.dispatches.is_empty();
        let target = settings.profile.target.clone();
        let requires_checked = options.require_checked;
        let mut verdict =
            Self { ending, facts, lacks_dispatch, requires_checked, target, interruption: None };
        verdict.report_crashes(&settings.suppressions, options.record_baseline.is_some());
        verdict
    }

    /// A crash that the command's status shows is left at that. One that it hides is an error.
    fn report_crashes(&mut self, suppressions: &Suppressions, records_baseline: bool) {
        // Another error may be its cause, but a baseline will hide that error in later runs.
        let is_hidden = self.ending.status().is_some_and(|status| status.success())
            && (records_baseline || !self.facts.report.findings.iter().any(Finding::is_error));
        let crashes = std::mem::take(&mut self.facts.crashes);
        for crash in &crashes {
            let finding = Some(crash.finding()).filter(|_| is_hidden && crash.is_fault());
            match finding {
                Some(finding) if !suppressions.matches(&finding) => self.facts.add(finding),
                _ => {
                    self.facts.report.suppressed += u64::from(finding.is_some());
                    self.facts.report.notes.insert(crash.to_string());
                }
            }
        }
        self.facts.crashes = crashes;
    }

    /// Adds what an earlier run of the same sweep did.
    pub(super) fn follow(&mut self, earlier: Self) {
        self.facts.report.merge(earlier.facts.report);
        self.facts.processes += earlier.facts.processes;
        self.facts.crashes.extend(earlier.facts.crashes);
    }

    /// Names all the devices that a sweep ran on, and says what it left out.
    pub(super) fn cover(&mut self, devices: String, omission: Option<String>) {
        self.facts.report.device = Some(devices);
        self.facts.report.notes.extend(omission);
    }

    /// A sweep that a signal cut short has not passed, even if the command took it calmly.
    pub(super) fn interrupt(&mut self, signal: i32) {
        self.interruption = Some(signal);
    }

    pub(super) fn is_abandoned(&self) -> bool {
        matches!(self.ending, Ending::Abandoned)
    }

    fn lacks_checks(&self) -> bool {
        self.requires_checked && !self.facts.report.unchecked.is_empty()
    }

    pub(super) fn status(&self) -> u8 {
        let findings = &self.facts.report.findings;
        match &self.ending {
            _ if findings.iter().any(Finding::is_error) => ERROR_FINDING,
            _ if findings.iter().any(is_unsupported) => UNSUPPORTED,
            _ if !self.facts.failures.is_empty() => OWN_FAILURE,
            Ending::TimedOut(_) => TIMED_OUT,
            // Only a hang that was suppressed, or that nothing checked, gets this far.
            _ if self.facts.hung => TIMED_OUT,
            Ending::NotStarted(error) if error.kind() == io::ErrorKind::NotFound => NOT_FOUND,
            Ending::NotStarted(_) => CANNOT_EXECUTE,
            Ending::Abandoned => OWN_FAILURE,
            Ending::Finished(status) if !status.success() => shell_status(*status),
            Ending::Finished(_) => match self.interruption {
                Some(signal) => shell_status(ExitStatus::from_raw(signal)),
                None if self.lacks_dispatch
                    || self.lacks_checks()
                    || !self.facts.losses.is_empty() =>
                {
                    OWN_FAILURE
                }
                None => 0,
            },
        }
    }

    pub(super) fn into_report(self) -> Report {
        let status = self.status();
        let mut report = self.facts.report;
        report.exit_status = Some(status.into());
        report
    }

    /// Prints whatever has not been said yet, and then the line that says what ran.
    pub(super) fn print_closing(&self) {
        let Facts { report, .. } = &self.facts;
        for finding in &report.findings {
            if !self.facts.printed {
                print_finding(finding);
            } else if finding.count > 1 {
                let Finding { hazard, count, .. } = finding;
                let place = finding.location().map(|at| format!(" in {at}")).unwrap_or_default();
                say(format_args!("the {hazard} finding{place} happened {count} times"));
            }
        }
        if self.status() != 0 {
            self.facts.interleavings.iter().for_each(print_block);
        }
        let errors = report.findings.iter().filter(|finding| finding.is_error());
        for test in BTreeSet::from_iter(errors.filter_map(|finding| finding.test.as_ref())) {
            say(format_args!("test `{test}` had an error finding"));
        }
        report.notes.iter().for_each(say);
        report.unchecked_notes().for_each(say);
        if self.facts.lacks_hooks && self.status() == 0 {
            say(
                "not seen: the program's atomics, and races on its own memory; `doorbell instrument` shows these",
            );
        }
        match &self.ending {
            Ending::NotStarted(error) => {
                return say(format_args!("cannot run `{}`: {error}", report.command[0]));
            }
            Ending::Abandoned => return,
            Ending::TimedOut(limit) => {
                say(format_args!("timed out after {} s", limit.as_secs_f64()));
                self.facts.activities.iter().for_each(say);
            }
            Ending::Finished(_) if self.facts.hung => {
                say("ended a process that would have waited for ever");
            }
            Ending::Finished(status) => {
                if let Some(signal) = status.signal() {
                    say(format_args!("the command was ended by {}", signal_name(signal)));
                }
            }
        }
        if self.status() != 0 || report.dispatches.is_empty() {
            let programs = self.facts.programs.iter().take(target::MAX_PROGRAMS);
            programs.filter_map(|program| target::advice(program, &self.target)).for_each(say);
        }
        if self.lacks_checks() {
            say("--require-checked was given, and something was not checked");
        }
        if self.lacks_dispatch {
            say("--require-dispatch was given, and no kernel ran");
        }
        say(format_args!("{}; {}", self.work(), self.tally()));
    }

    fn work(&self) -> String {
        let Facts { report, processes, .. } = &self.facts;
        let device = report.device.as_deref().unwrap_or_default();
        if *processes == 0 {
            return format!("nothing ran on the simulated {device}, since no process started HSA");
        }
        let mut work = count(report.dispatches.values().sum(), "dispatch", "dispatches");
        if !report.dispatches.is_empty() {
            work += &format!(" of {}", count(report.dispatches.len() as u64, "kernel", "kernels"));
        }
        work += &format!(" and {}", count(report.copies, "copy", "copies"));
        if *processes > 1 {
            work += &format!(" from {processes} processes");
        }
        work += &format!(" ran on the simulated {device}");
        if !report.runtime_dispatches.is_empty() {
            let own = count(report.runtime_dispatches.values().sum(), "dispatch", "dispatches");
            work += &format!(", besides {own} of the runtime's own");
        }
        if !report.known_in_rocm.is_empty() {
            let faults = count(report.known_in_rocm.len() as u64, "known fault", "known faults");
            work += &format!(", with {faults} of ROCm's own (see --show-known)");
        }
        work
    }

    fn tally(&self) -> String {
        let report = &self.facts.report;
        let number = |is: fn(&Finding) -> bool| report.findings.iter().filter(|f| is(f)).count();
        let is_warning = |it: &Finding| it.severity == Severity::Warning && !is_unsupported(it);
        // A program that went on to run kernels was only probing.
        let refusals = if report.dispatches.is_empty() { self.facts.refusals.len() } else { 0 };
        let crashes = &self.facts.crashes;
        let faults = crashes.iter().filter(|crash| crash.is_fault()).count();
        let parts = [
            (number(Finding::is_error) as u64, "error", "errors"),
            (number(is_warning) as u64, "warning", "warnings"),
            (number(is_unsupported) as u64, "unsupported feature", "unsupported features"),
            (report.suppressed, "suppressed", "suppressed"),
            (report.unchecked.len() as u64, "thing not checked", "things not checked"),
            (refusals as u64, "refused query", "refused queries"),
            (faults as u64, "process crashed", "processes crashed"),
            ((crashes.len() - faults) as u64, "process was killed", "processes were killed"),
        ];
        let parts = parts.into_iter().filter(|&(number, ..)| number > 0);
        let mut parts: Vec<_> = parts.map(|(number, one, many)| count(number, one, many)).collect();
        if !self.facts.losses.is_empty() || !self.facts.failures.is_empty() {
            parts.push("the checks are incomplete".into());
        }
        if parts.is_empty() { "no findings".into() } else { parts.join(", ") }
    }
}

fn is_unsupported(finding: &Finding) -> bool {
    finding.hazard == Hazard::Unsupported
}

pub(super) fn count(number: u64, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}
