//! Where findings go: to `doorbell run` if there is one, and otherwise to stderr.

use std::sync::Mutex;

use doorbell_sim::Finding;
use doorbell_sim::machine::Summary;
use doorbell_sim::report::Report;

use super::folder::Session;
use super::journal::{Journal, Record};
use crate::base::{lock, print, say};

/// Where one process sends its findings and its work.
pub(crate) struct Reporter {
    pub(crate) session: Option<Session>,
    /// The lock keeps lines whole.
    journal: Option<Mutex<Journal>>,
}

impl Reporter {
    pub(crate) fn new() -> Self {
        let session = Session::inherited();
        Self { journal: session.as_ref().map(|it| it.new_journal().into()), session }
    }

    /// Says whether `doorbell run` will see the record.
    pub(crate) fn record(&self, record: &Record) -> bool {
        self.journal.as_ref().is_some_and(|journal| lock(journal).append(record).is_ok())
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
}

impl Sent {
    pub(crate) fn finding(&mut self, reporter: &Reporter, finding: &Finding) {
        let known = self
            .findings
            .iter_mut()
            .rfind(|known| known.message == finding.message && known.same_as(finding));
        let mut news = finding.clone();
        match known {
            Some(known) if known.count >= finding.count => {}
            Some(known) => {
                news.count -= std::mem::replace(&mut known.count, finding.count);
                reporter.record(&Record::Found(news));
            }
            None => {
                self.findings.push(finding.clone());
                if !reporter.record(&Record::Found(news)) {
                    print(format!("{finding}\n\n"));
                }
            }
        }
    }

    /// Sends a kernel's first dispatch at once, so that it is known however the process ends.
    pub(crate) fn first_dispatch(&mut self, reporter: &Reporter, kernel: &str) {
        if !self.work.dispatches.contains_key(kernel) {
            let mut news = Report::new();
            news.dispatches.insert(kernel.into(), 1);
            self.send(reporter, news);
        }
    }

    pub(crate) fn work(&mut self, reporter: &Reporter, summary: Summary) {
        let (mut news, sent) = (Report::new(), &self.work);
        let all = summary.instructions();
        for (kernel, count) in summary.dispatches {
            let more = count.saturating_sub(sent.dispatches.get(&kernel).copied().unwrap_or(0));
            news.dispatches.extend((more > 0).then_some((kernel, more)));
        }
        news.copies = summary.copies.saturating_sub(sent.copies);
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
