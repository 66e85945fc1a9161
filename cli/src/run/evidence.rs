//! Follows the journals of a run's processes, and merges them into one report.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, IsTerminal};

use doorbell_capi::session::{Journal, Record, Session};
use doorbell_sim::Finding;
use doorbell_sim::report::Report;
use rustix::process::{Pid, test_kill_process};

use super::timeline::Timeline;
use super::{cannot, print_block};
use crate::failure::Failure;

/// What the processes have said so far.
pub(super) struct Evidence {
    session: Session,
    witnesses: BTreeMap<Journal, Witness>,
    main_process: Option<u32>,
    timeline: Option<Timeline>,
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
    /// Whether the library ended a process that could never have gone on.
    pub(super) hung: bool,
    /// Failures of the library itself.
    pub(super) failures: Vec<String>,
}

/// One process.
#[derive(Default)]
struct Witness {
    offset: u64,
    name: String,
    owes_diagnosis: bool,
    has_ended: bool,
}

impl Evidence {
    pub(super) fn new(session: &Session, timeline: Option<Timeline>, print: bool) -> Self {
        Self {
            session: session.clone(),
            witnesses: BTreeMap::new(),
            main_process: None,
            timeline,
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
        self.witnesses.values().all(|witness| witness.has_ended || !witness.owes_diagnosis)
    }

    /// Takes in the rest, once every process has ended.
    pub(super) fn finish(mut self) -> Result<Facts, Failure> {
        // A process in a PID namespace of its own may have been taken for dead too soon.
        self.read_journals(true)?;
        self.timeline.map(Timeline::finish).transpose()?;
        self.facts.processes = self.witnesses.len() as u64;
        Ok(self.facts)
    }

    fn read_journals(&mut self, even_of_ended: bool) -> Result<(), Failure> {
        let unreadable = cannot("read the findings in the private folder");
        for journal in self.session.journals().map_err(&unreadable)? {
            let mut witness = self.witnesses.remove(&journal).unwrap_or_default();
            if even_of_ended || !witness.has_ended {
                let pid = journal.pid().unwrap_or_default();
                witness.has_ended = !is_running(pid);
                for record in journal.read(&mut witness.offset).map_err(&unreadable)? {
                    self.take(record, pid, &mut witness)?;
                }
            }
            self.witnesses.insert(journal, witness);
        }
        self.timeline.as_mut().map_or(Ok(()), Timeline::catch_up)
    }

    fn take(&mut self, record: Record, pid: u32, witness: &mut Witness) -> Result<(), Failure> {
        let facts = &mut self.facts;
        match record {
            Record::Started(command) => {
                witness.name = command.join(" ").chars().take(200).collect();
                witness.owes_diagnosis = true;
                facts.programs.extend(command.into_iter().next());
            }
            Record::Found(mut finding) => {
                if self.main_process != Some(pid) {
                    finding.notes.push(format!("in process {pid}, `{}`", witness.name));
                }
                if facts.report.add(finding.clone()) && facts.printed {
                    print_finding(&finding);
                }
            }
            Record::Worked(work) => facts.report.merge(*work),
            Record::Tracing(path) => {
                if let Some(timeline) = &mut self.timeline {
                    timeline.follow(path, pid, &witness.name)?;
                }
            }
            Record::Diagnosed(activity) => {
                witness.owes_diagnosis = false;
                let named = |activity| format!("`{}`: {activity}", witness.name);
                facts.activities.extend(activity.map(named));
            }
            Record::Hung => facts.hung = true,
            Record::Failed(reason) => facts.failures.push(reason),
            Record::Stopped => witness.owes_diagnosis = false,
        }
        Ok(())
    }
}

fn is_running(pid: u32) -> bool {
    Pid::from_raw(pid as i32).is_some_and(|pid| test_kill_process(pid).is_ok())
}

pub(super) fn print_finding(finding: &Finding) {
    if io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|it| it.is_empty()) {
        print_block(format_args!("{finding:#}\n"));
    } else {
        print_block(format_args!("{finding}\n"));
    }
}
