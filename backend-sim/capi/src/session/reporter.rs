//! Where findings go: to `doorbell run` if there is one, and otherwise to stderr.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Mutex, OnceLock};

use doorbell_sim::internal::Summary;
use doorbell_sim::internal::is_repeat;
use doorbell_sim::report::Report;
use doorbell_sim::{Checks, Finding};

use super::folder::Session;
use super::journal::{Journal, Record};
use super::ledger::Ledger;
use super::settings::Settings;
use super::vitals::{Table, Vitals};
use super::work;
use crate::base::{lock, print, say};

/// A process's link to its run, which forked children inherit.
struct Link {
    session: Session,
    ledger: io::Result<&'static Ledger>,
}

fn link() -> Option<&'static Link> {
    static LINK: OnceLock<Option<Link>> = OnceLock::new();
    let open = |session: Session| Link { ledger: session.map_ledger(), session };
    LINK.get_or_init(|| Session::inherited().map(open)).as_ref()
}

/// Finds the run now, before the program can change its environment, root, user or limits.
pub(crate) fn join_run() {
    link();
}

/// Where one process sends its findings and its work.
pub(crate) struct Reporter {
    /// The lock keeps lines whole.
    journal: Option<(&'static Link, Mutex<Journal>)>,
    refused: Mutex<BTreeSet<String>>,
    vitals: OnceLock<(&'static Table, &'static Vitals)>,
}

impl Reporter {
    pub(crate) fn new() -> Self {
        let journal = link().map(|link| (link, link.session.new_journal().into()));
        Self { journal, refused: Mutex::default(), vitals: OnceLock::new() }
    }

    /// From now on `doorbell run` notices if this process does not leave in an orderly way.
    pub(crate) fn claim_vitals(&self) -> Result<(), String> {
        if let (Some((Link { ledger: Ok(ledger), .. }, journal)), None) =
            (&self.journal, self.vitals.get())
        {
            let slot = ledger.vitals.claim(lock(journal).key());
            let slot = slot.ok_or("too many processes of this run are alive or have crashed")?;
            self.vitals.get_or_init(|| (&ledger.vitals, slot));
        }
        Ok(())
    }

    /// This process's slot, and the table that it is in. It takes no lock.
    #[inline]
    pub(crate) fn vitals(&self) -> Option<(&'static Table, &'static Vitals)> {
        self.vitals.get().copied()
    }

    pub(crate) fn session(&self) -> Option<&'static Session> {
        self.journal.as_ref().map(|(link, _)| &link.session)
    }

    /// The settings of the run. Without its ledger, findings could be lost unnoticed, so it fails.
    pub(crate) fn settings(&self) -> Result<Settings, String> {
        let Some((Link { session, ledger }, _)) = self.journal else {
            return Ok(Settings::default());
        };
        let folder = session.folder().display();
        ledger.as_ref().map_err(|error| format!("the ledger in {folder}: {error}"))?;
        session.settings().map_err(|error| format!("the settings in {folder}: {error}"))
    }

    /// Says whether `doorbell run` will see the record.
    pub(crate) fn record(&self, record: &Record) -> bool {
        let Some((link, journal)) = &self.journal else { return false };
        let ledger = link.ledger.as_ref().ok();
        if let Some(ledger) = ledger.filter(|_| record.bears_on_verdict()) {
            ledger.announce();
        }
        let journal = lock(journal);
        journal.append(record).is_ok() || ledger.is_some_and(|it| it.keep(&journal, record))
    }

    pub(crate) fn found(&self, finding: &Finding) {
        if !self.record(&Record::Found(finding.clone())) {
            print(format!("{finding}\n\n"));
        }
    }

    /// The same, for a finding that no simulator has held against the run's settings.
    pub(crate) fn found_with_no_simulator(&self, finding: &Finding) {
        let settings = self.settings().unwrap_or_default();
        if settings.checks == Checks::Off {
        } else if settings.suppressions.matches(finding) {
            let mut hidden = Report::new();
            hidden.suppressed = 1;
            self.record(&Record::Worked(Box::new(hidden)));
        } else {
            self.found(finding);
        }
    }

    /// Says, once, that a query was refused. That is no finding, since programs probe.
    pub(crate) fn refused(&self, query: &str) {
        let note = format!("the simulator does not know {query}, which a newer ROCr may answer");
        if lock(&self.refused).insert(note.clone()) && !self.record(&Record::Refused(note.clone()))
        {
            say(note);
        }
    }

    pub(crate) fn failed(&self, reason: &str) {
        if !self.record(&Record::Failed(reason.into())) {
            say(format_args!("the simulator failed: {reason}"));
        }
    }
}

/// What one simulator has given its reporter, so that only news is sent.
#[derive(Default)]
pub(crate) struct Sent {
    findings: Vec<Finding>,
    work: Report,
    /// Known faults that were met since the work was last sent.
    known: BTreeMap<String, u64>,
}

impl Sent {
    pub(crate) fn finding(&mut self, reporter: &Reporter, finding: &Finding) {
        let known = self
            .findings
            .iter_mut()
            .rfind(|known| known.message == finding.message && is_repeat(known, finding));
        match known {
            Some(known) if known.count >= finding.count => {}
            Some(known) => {
                let mut news = finding.clone();
                news.count -= std::mem::replace(&mut known.count, finding.count);
                reporter.record(&Record::Repeated(news));
            }
            None => {
                self.findings.push(finding.clone());
                reporter.found(finding);
            }
        }
    }

    /// Sends a kernel's first dispatch at once, so that it is known however the process ends.
    pub(crate) fn first_dispatch(&mut self, reporter: &Reporter, kernel: &str) {
        let Report { dispatches, runtime_dispatches, .. } = &self.work;
        if !dispatches.contains_key(kernel) && !runtime_dispatches.contains_key(kernel) {
            self.send(reporter, work::apart([(kernel.into(), 1)].into(), 0, Some(0)));
        }
    }

    /// Counts a known fault of ROCm's. The first of each is sent at once.
    pub(crate) fn known_fault(&mut self, reporter: &Reporter, description: &str, count: u64) {
        if self.work.known_in_rocm.contains_key(description) {
            *self.known.entry(description.into()).or_default() += count;
        } else {
            let mut news = Report::new();
            news.known_in_rocm.insert(description.into(), count);
            self.send(reporter, news);
        }
    }

    pub(crate) fn work(
        &mut self,
        reporter: &Reporter,
        summary: Summary,
        traced_copies: Option<u64>,
    ) {
        let (all, sent) = (summary.instructions(), &self.work);
        let mut news = work::apart(summary.dispatches, summary.copies, traced_copies);
        news.unchecked = summary.unchecked;
        for (counts, sent) in [
            (&mut news.dispatches, &sent.dispatches),
            (&mut news.runtime_dispatches, &sent.runtime_dispatches),
            (&mut news.unchecked, &sent.unchecked),
        ] {
            counts.retain(|name, count| {
                *count = count.saturating_sub(sent.get(name).copied().unwrap_or(0));
                *count > 0
            });
        }
        news.known_in_rocm = std::mem::take(&mut self.known);
        news.copies = news.copies.saturating_sub(sent.copies);
        news.runtime_copies = news.runtime_copies.saturating_sub(sent.runtime_copies);

        news.suppressed = summary.suppressed.saturating_sub(sent.suppressed);
        news.instructions.exact = &all.exact - &sent.instructions.exact;
        news.instructions.approximate = &all.approximate - &sent.instructions.approximate;
        self.send(reporter, news);
    }

    fn send(&mut self, reporter: &Reporter, news: Report) {
        if news != Report::new() && reporter.record(&Record::Worked(Box::new(news.clone()))) {
            self.work.merge(news);
        }
    }
}
