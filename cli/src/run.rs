//! `doorbell run`: a command and all its children on the simulated GPU.
//!
//! The processes load the library that `doorbell-capi` implements, and talk back through journals
//! in a private folder. [`processes`] starts and ends them, [`sandbox`] makes them load the
//! library, [`evidence`] merges what they wrote, and [`verdict`] judges it.

mod crashes;
mod devices;
mod evidence;
mod imports;
mod options;
mod processes;
mod pytest;
mod repeat;
mod report_file;
pub(crate) mod sandbox;
mod sanitizer;
mod sweep;
mod sysfs;
pub(crate) mod target;
mod test_names;
mod timeline;
mod verdict;

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use doorbell_capi::session::{self, Session, Settings};
use doorbell_sim::internal::{Baseline, printable};
use doorbell_sim::report::Report;
use doorbell_sim::{Checks, Profile};

use self::evidence::Evidence;
pub(crate) use self::options::Options;
use self::processes::{Role, Supervisor};
use self::report_file::ReportFile;
use self::sandbox::{Rocr, Sandbox};
use self::test_names::TestNames;
use self::timeline::Timeline;
pub(crate) use self::verdict::NOT_FOUND;
use self::verdict::{Ending, Verdict};
use crate::failure::{Failure, Outcome};

/// How often the journals are read while the command runs.
const POLL: Duration = Duration::from_millis(25);
const LONGEST_POLL: Duration = Duration::from_millis(500);
/// How long the processes get to say why they are stuck.
const DIAGNOSIS_GRACE: Duration = Duration::from_secs(5);
/// How long processes that outlive the command get to finish.
const STRAGGLER_GRACE: Duration = Duration::from_secs(2);

pub(crate) fn run(options: &Options) -> Outcome {
    let settings = options.settings()?;
    let devices = options.devices()?;
    for (_, profile) in devices.iter().flat_map(|devices| &devices.profiles) {
        Settings { profile: profile.clone(), ..settings.clone() }.validate()?;
    }
    let rocr = options.rocr.clone().unwrap_or_default();
    rocr.library()?;
    let report =
        options.report.as_deref().map(|path| ReportFile::claim(path, options.keep_reports));
    let report = report.transpose()?;
    let supervisor = match processes::split().map_err(cannot("start a process"))? {
        Role::Front { status } => return Ok(ExitCode::from(status)),
        Role::Supervisor(supervisor) => *supervisor,
    };
    let sandbox = Sandbox::new(&rocr, &settings)?;
    let mut runner = Runner { options, settings, swept_device: None, rocr, sandbox, supervisor };
    let verdict = match devices {
        Some(devices) => devices::run(&mut runner, devices)?,
        None => runner.each_seed()?,
    };
    let status = verdict.status();
    let whole = verdict.into_report();
    if let Some(file) = report {
        file.write(&whole)?;
    }
    if let Some(path) = &options.record_baseline {
        record_baseline(path, &whole)?;
    }
    Ok(ExitCode::from(status))
}

/// A run that never reached the GPU must not wipe an earlier record.
fn record_baseline(path: &Path, report: &Report) -> Result<(), Failure> {
    if report.dispatches.is_empty() && report.findings.is_empty() {
        say(format_args!("{} was not written, since no kernel ran", path.display()));
        return Ok(());
    }
    let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
    let text = Baseline::of(&report.findings).to_json();
    folder.and_then(|()| fs::write(path, text)).map_err(cannot_write(path))?;
    let findings = verdict::count(report.findings.len() as u64, "finding", "findings");
    say(format_args!("recorded {findings}; `--baseline {}` hides what it holds", path.display()));
    Ok(())
}

/// What stays the same from one seed to the next.
struct Runner<'a> {
    options: &'a Options,
    settings: Settings,
    /// What `--device` would call the present one of a sweep's devices.
    swept_device: Option<String>,
    rocr: Rocr,
    sandbox: Sandbox,
    supervisor: Supervisor,
}

impl Runner<'_> {
    fn change_device(&mut self, word: String, profile: Profile) -> Result<(), Failure> {
        (self.swept_device, self.settings.profile) = (Some(word), profile);
        self.sandbox = Sandbox::new(&self.rocr, &self.settings)?;
        Ok(())
    }

    /// Runs the command on the present device, and prints how that went.
    fn each_seed(&mut self) -> Result<Verdict, Failure> {
        if let Some(seeds) = self.options.seeds.clone() {
            return sweep::run(self, seeds);
        }
        let verdict = self.attempt(self.settings.seed, None)?;
        verdict.print_closing();
        Ok(verdict)
    }

    /// Runs the command once. With `capture`, its output goes there and findings are held back.
    fn attempt(&mut self, seed: u64, capture: Option<&File>) -> Result<Verdict, Failure> {
        self.settings.seed = seed;
        let (session, ledger) = self.sandbox.session(&self.settings)?;
        let timeline = self.options.trace.as_deref().map(Timeline::create).transpose()?;
        let tests = TestNames::new(&self.options.command);
        let mut evidence = Evidence::new(&session, ledger, timeline, tests, capture.is_none());

        let mut command = self.sandbox.command(&self.options.command[0]);
        command.args(&self.options.command[1..]).env(session::VARIABLE, session.folder());
        match self.settings.checks {
            Checks::Off => command.env(session::UNCHECKED_VARIABLE, "1"),
            _ => command.env_remove(session::UNCHECKED_VARIABLE),
        };
        if self.settings.schedule.is_some() {
            sandbox::make_repeatable(&mut command);
        }
        if let Some(file) = capture {
            let copy = || file.try_clone().map_err(cannot("capture the command's output"));
            command.stdout(copy()?).stderr(copy()?);
        }
        let ending = match self.supervisor.spawn(&mut command) {
            Ok(pid) => {
                evidence.set_main_process(pid);
                self.watch(&session, &mut evidence)
            }
            Err(error) => Ok(Ending::NotStarted(error)),
        };
        evidence.note_ending(ending.as_ref().ok().and_then(Ending::status));
        self.supervisor.kill_all();
        let mut facts = evidence.finish(&self.settings.suppressions)?;
        if matches!(&ending, Ok(Ending::Finished(status)) if status.code() == Some(NOT_FOUND.into()))
        {
            imports::report_missing(&self.sandbox, &self.options.command[0], &mut facts);
        }
        // If this fails, the next seed cannot make the folder, and says so.
        let _ = fs::remove_dir_all(session.folder());
        Ok(Verdict::new(self.options, &self.settings, ending?, facts))
    }

    fn watch(&mut self, session: &Session, evidence: &mut Evidence) -> Result<Ending, Failure> {
        let started = Instant::now();
        let mut pause = POLL;
        let status = loop {
            self.supervisor.pause(pause);
            let began = Instant::now();
            evidence.read()?;
            // Thousands of processes make reading slow, and it must not take the command's core.
            pause = (began.elapsed() * 20).clamp(POLL, LONGEST_POLL);
            if let Some(status) = self.supervisor.command_status() {
                break status;
            }
            if self.supervisor.is_orphaned() {
                return Ok(Ending::Abandoned);
            }
            if let Some(limit) = self.options.timeout().filter(|&limit| started.elapsed() >= limit)
            {
                // Without the folder there is no diagnosis, but the findings so far still stand.
                let _ = session.request_diagnosis();
                self.wait_for(DIAGNOSIS_GRACE, evidence, |_, evidence| evidence.is_diagnosed())?;
                return Ok(Ending::TimedOut(limit));
            }
        };
        if !self.wait_for(STRAGGLER_GRACE, evidence, |supervisor, _| !supervisor.has_children())? {
            say("ending the processes that the command left running");
            evidence.abandon_running_processes();
            // That brings out the findings of the kernels which they are running.
            let _ = session.request_diagnosis();
            self.wait_for(DIAGNOSIS_GRACE, evidence, |_, evidence| evidence.is_diagnosed())?;
        }
        Ok(Ending::Finished(status))
    }

    /// Keeps reading until `done`, for at most `limit`, and says whether it came true.
    fn wait_for(
        &mut self,
        limit: Duration,
        evidence: &mut Evidence,
        done: impl Fn(&Supervisor, &Evidence) -> bool,
    ) -> Result<bool, Failure> {
        let started = Instant::now();
        while !done(&self.supervisor, evidence) {
            if started.elapsed() >= limit || self.supervisor.is_orphaned() {
                return Ok(false);
            }
            self.supervisor.pause(POLL);
            evidence.read()?;
        }
        Ok(true)
    }
}

/// Prints a line of doorbell's own on stderr.
fn say(line: impl Display) {
    print_block(format_args!("doorbell: {}", printable(&line.to_string())));
}

/// One write, so that the command's output cannot land in the middle.
fn print_block(text: impl Display) {
    // There is nowhere left to complain of a closed stderr.
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

fn cannot(action: &'static str) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::new(format!("cannot {action}: {error}"))
}

fn cannot_write(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure::new(format!("cannot write {}: {error}", path.display()))
}
