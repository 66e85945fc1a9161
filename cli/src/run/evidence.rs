//! Follows the journals of a run's processes, and merges them into one report.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, IsTerminal};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use doorbell_capi::session::{Journal, LedgerReader, Record, Session};
use doorbell_sim::internal::printable;
use doorbell_sim::report::Report;
use doorbell_sim::{Finding, Suppressions};

use super::crashes::Crash;
use super::test_names::TestNames;
use super::timeline::Timeline;
use super::{print_block, sanitizer};
use crate::failure::Failure;

/// What the processes have said so far.
pub(super) struct Evidence {
    session: Session,
    ledger: LedgerReader,
    /// How many of the records that the ledger counts have come.
    received: u64,
    processes: BTreeMap<Journal, Process>,
    main_process: Option<u32>,
    main_status: Option<ExitStatus>,
    /// The processes that were still running when the run ended them, which is no crash.
    survivors: BTreeSet<Journal>,
    timeline: Option<Timeline>,
    tests: TestNames,
    facts: Facts,
}

/// What a whole run came to.
#[derive(Default)]
pub(super) struct Facts {
    pub(super) report: Report,
    /// Whether findings were printed as they came.
    pub(super) printed: bool,
    /// How many processes started the simulator.
    pub(super) processes: u64,
    /// The programs that those were.
    pub(super) programs: BTreeSet<String>,
    /// What the processes were busy with at the time-out.
    pub(super) activities: Vec<String>,
    /// How the scheduled processes that failed came to that.
    pub(super) interleavings: Vec<String>,
    /// Whether a seed scheduled a process that was not instrumented.
    pub(super) lacks_hooks: bool,
    /// Whether the library ended a process that could never have gone on.
    pub(super) hung: bool,
    /// The processes that used the GPU, and did not end in an orderly way.
    pub(super) crashes: Vec<Crash>,
    /// Failures of the library itself.
    pub(super) failures: Vec<String>,
    /// Why findings may be missing.
    pub(super) losses: BTreeSet<String>,
    /// Queries that the library did not know.
    pub(super) refusals: BTreeSet<String>,
}

impl Facts {
    pub(super) fn add(&mut self, finding: Finding) {
        if self.report.add(finding.clone()) && self.printed {
            print_finding(&finding);
        }
    }
}

/// One process.
#[derive(Default)]
struct Process {
    has_journal: bool,
    offset: u64,
    /// Its command line, once it has started a simulator.
    name: Option<String>,
    command: Vec<String>,
    has_simulator: bool,
    is_diagnosed: bool,
    has_ended: bool,
}

impl Process {
    fn is_simulating(&self) -> bool {
        self.has_simulator && !self.has_ended
    }

    fn describe(&self, journal: &Journal) -> String {
        let name = self.name.as_ref().map(|name| format!(" (`{name}`)")).unwrap_or_default();
        format!("process {}{name}", journal.pid().unwrap_or_default())
    }
}

impl Evidence {
    pub(super) fn new(
        session: &Session,
        ledger: LedgerReader,
        timeline: Option<Timeline>,
        tests: TestNames,
        print: bool,
    ) -> Self {
        Self {
            session: session.clone(),
            ledger,
            received: 0,
            processes: BTreeMap::new(),
            main_process: None,
            main_status: None,
            survivors: BTreeSet::new(),
            timeline,
            tests,
            facts: Facts { printed: print, ..Facts::default() },
        }
    }

    /// Findings from any other process say which it was.
    pub(super) fn set_main_process(&mut self, pid: u32) {
        self.main_process = Some(pid);
    }

    /// Takes in what is new from the processes that are still running.
    pub(super) fn read(&mut self) -> Result<(), Failure> {
        self.read_journals(false)
    }

    /// Whether every process that has a simulator has said what it is waiting for.
    pub(super) fn is_diagnosed(&self) -> bool {
        self.processes.values().all(|process| !process.is_simulating() || process.is_diagnosed)
    }

    /// Notes the processes that are about to be ended with their checks unfinished.
    pub(super) fn abandon_running_processes(&mut self) {
        for (journal, process) in self.processes.iter().filter(|(_, it)| it.is_simulating()) {
            let process = process.describe(journal);
            self.facts.losses.insert(format!(
                "the command did not wait for {process}, which was still using the GPU"
            ));
        }
    }

    /// Takes the command's status, if it has one, just before all that is left is killed.
    pub(super) fn note_ending(&mut self, status: Option<ExitStatus>) {
        self.main_status = status;
        let journals = self.session.journals().unwrap_or_default().into_iter();
        let journals = journals.chain(self.processes.keys().cloned());
        self.survivors = journals.filter(Journal::is_of_running_process).collect();
    }

    fn find_crashes(&mut self) {
        let mut states = self.or_lost(self.ledger.last_states());
        for (journal, process) in &self.processes {
            let Some(mut state) = states.remove(&journal.key()) else { continue };
            let status = self.main_status.filter(|_| journal.pid() == self.main_process);
            state.signal = state.signal.or(status.and_then(|status| status.signal()));
            if state.signal.is_none() && self.survivors.contains(journal) {
                continue;
            }
            let name = process.describe(journal);
            if state.has_pending_kernel {
                self.facts.losses.insert(format!("{name} ended before its kernels did"));
            }
            // With a status and no signal, it exited by a system call of its own.
            if state.signal.is_some() || status.is_none() {
                let program = process.command.first().cloned();
                self.facts.crashes.push(Crash { process: name, program, state });
            }
        }
    }

    /// Takes in the rest, once every process has ended.
    pub(super) fn finish(mut self, suppressions: &Suppressions) -> Result<Facts, Failure> {
        // A process in a PID namespace of its own may have been taken for dead too soon.
        self.read_journals(true)?;
        self.find_crashes();
        for log in self.or_lost(self.session.sanitizer_logs()) {
            log.lines().for_each(|line| print_block(printable(line)));
            for mut finding in sanitizer::findings(&log) {
                finding.test = self.tests.of(&finding, &[]);
                match suppressions.matches(&finding) {
                    true => self.facts.report.suppressed += 1,
                    false => self.facts.add(finding),
                }
            }
        }
        let losses = &mut self.facts.losses;
        for (journal, process) in &self.processes {
            // A process that only ever wrote to the ledger has no journal.
            if process.has_journal && !journal.ends_at(process.offset) {
                losses.insert(format!("the journal of {} is cut short", process.describe(journal)));
            }
        }
        match self.ledger.announced() {
            Ok(announced) if announced == self.received => {}
            Ok(announced) => {
                losses.insert(format!(
                    "{} of the {announced} findings that were made arrived",
                    self.received
                ));
            }
            Err(error) => _ = losses.insert(unreadable(error)),
        }
        self.timeline.map(Timeline::finish).transpose()?;
        self.facts.processes =
            self.processes.values().filter(|it| it.name.is_some()).count() as u64;
        Ok(self.facts)
    }

    /// What cannot be read is a loss, and must not cost the findings that can.
    fn or_lost<T: Default>(&mut self, result: io::Result<T>) -> T {
        result.map_err(|error| self.facts.losses.insert(unreadable(error))).unwrap_or_default()
    }

    fn read_journals(&mut self, even_of_ended: bool) -> Result<(), Failure> {
        for journal in self.or_lost(self.session.journals()) {
            let process = self.processes.entry(journal.clone()).or_default();
            if process.has_ended && !even_of_ended {
                continue;
            }
            process.has_journal = true;
            process.has_ended = !journal.is_of_running_process();
            let records = journal.read(&mut process.offset);
            for record in self.or_lost(records) {
                match record {
                    Ok(record) => self.take(&journal, record)?,
                    Err(_) => {
                        let process = self.processes[&journal].describe(&journal);
                        self.facts
                            .losses
                            .insert(format!("the journal of {process} has a damaged record"));
                    }
                }
            }
        }
        let kept = self.ledger.read();
        for (journal, record) in self.or_lost(kept) {
            self.take(&journal, record)?;
        }
        self.timeline.as_mut().map_or(Ok(()), Timeline::catch_up)
    }

    fn take(&mut self, journal: &Journal, record: Record) -> Result<(), Failure> {
        let process = self.processes.entry(journal.clone()).or_default();
        let (facts, pid) = (&mut self.facts, journal.pid().unwrap_or_default());
        let name = process.name.as_deref().unwrap_or_default();
        self.received += u64::from(record.bears_on_verdict());
        match record {
            Record::Started(command) => {
                process.name = Some(command.join(" ").chars().take(200).collect());
                (process.has_simulator, process.is_diagnosed) = (true, false);
                facts.programs.extend(command.first().cloned());
                process.command = command;
            }
            Record::Found(mut finding) | Record::Repeated(mut finding) => {
                let test = finding.test.take();
                finding.test = test.or_else(|| self.tests.of(&finding, &process.command));
                if self.main_process != Some(pid) {
                    finding.notes.push(match name {
                        "" => format!("in process {pid}"),
                        _ => format!("in process {pid}, `{name}`"),
                    });
                }
                facts.add(finding);
            }
            Record::Refused(query) => _ = facts.refusals.insert(query),
            Record::Worked(work) => facts.report.merge(*work),
            Record::Tracing(path) => {
                if let Some(timeline) = &mut self.timeline {
                    timeline.follow(path, pid, name)?;
                }
            }
            Record::Diagnosed(activities) => {
                process.is_diagnosed = true;
                let named = |activity| format!("`{name}`: {activity}");
                facts.activities.extend(activities.iter().map(named));
            }
            Record::Unfinished(kernel) => {
                facts.losses.insert(format!("{} ended while {kernel}", process.describe(journal)));
            }
            Record::Interleaving(lines) => {
                let whose = if self.main_process == Some(pid) {
                    String::new()
                } else {
                    format!(" of {}", process.describe(journal))
                };
                let lines = lines.iter().map(|line| format!("  {}\n", printable(line)));
                facts
                    .interleavings
                    .push(format!("the interleaving{whose}:\n{}", String::from_iter(lines)));
            }
            Record::NotInstrumented => facts.lacks_hooks = true,
            Record::Hung => facts.hung = true,
            Record::Failed(reason) => facts.failures.push(reason),
            Record::Stopped => process.has_simulator = false,
        }
        Ok(())
    }
}

fn unreadable(error: io::Error) -> String {
    format!("the private folder cannot be read: {error}")
}

pub(super) fn print_finding(finding: &Finding) {
    if io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty()) {
        print_block(format_args!("{finding:#}\n"));
    } else {
        print_block(format_args!("{finding}\n"));
    }
}
