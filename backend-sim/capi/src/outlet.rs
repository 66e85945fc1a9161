//! Where findings go: to `doorbell run` if there is one, and otherwise to stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::Mutex;

use doorbell_sim::machine::Summary;
use doorbell_sim::report::Report;
use doorbell_sim::{Finding, printable};

use crate::lock;
use crate::session::{Journal, Record, Session};

/// One process's way out.
pub(crate) struct Outlet {
    pub(crate) session: Option<Session>,
    /// The lock keeps lines whole.
    journal: Option<Mutex<Journal>>,
}

impl Outlet {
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

/// Prints a line of the library's own on the program's stderr.
pub(crate) fn say(line: impl Display) {
    print(format!("doorbell: {}\n", printable(&line.to_string())));
}

fn print(text: String) {
    // There is nowhere left to complain of a closed stderr.
    let _ = io::stderr().write_all(text.as_bytes());
}

/// What one simulator has told its outlet, so that only news is sent.
#[derive(Default)]
pub(crate) struct Told {
    findings: Vec<Finding>,
    work: Report,
}

impl Told {
    pub(crate) fn finding(&mut self, outlet: &Outlet, finding: &Finding) {
        let known = self
            .findings
            .iter_mut()
            .rfind(|known| known.message == finding.message && known.same_as(finding));
        let mut news = finding.clone();
        match known {
            Some(known) if known.count >= finding.count => {}
            Some(known) => {
                news.count -= std::mem::replace(&mut known.count, finding.count);
                outlet.record(&Record::Found(news));
            }
            None => {
                self.findings.push(finding.clone());
                if !outlet.record(&Record::Found(news)) {
                    print(format!("{finding}\n\n"));
                }
            }
        }
    }

    /// Sends a kernel's first dispatch at once, so that it is known however the process ends.
    pub(crate) fn first_dispatch(&mut self, outlet: &Outlet, kernel: &str) {
        if !self.work.dispatches.contains_key(kernel) {
            let mut news = Report::new();
            news.dispatches.insert(kernel.into(), 1);
            self.send(outlet, news);
        }
    }

    pub(crate) fn work(&mut self, outlet: &Outlet, summary: Summary) {
        let (mut news, told) = (Report::new(), &self.work);
        let all = summary.instructions();
        for (kernel, count) in summary.dispatches {
            let more = count.saturating_sub(told.dispatches.get(&kernel).copied().unwrap_or(0));
            news.dispatches.extend((more > 0).then_some((kernel, more)));
        }
        news.copies = summary.copies.saturating_sub(told.copies);
        news.suppressed = summary.suppressed.saturating_sub(told.suppressed);
        news.instructions.exact = &all.exact - &told.instructions.exact;
        news.instructions.approximate = &all.approximate - &told.instructions.approximate;
        self.send(outlet, news);
    }

    fn send(&mut self, outlet: &Outlet, news: Report) {
        if news != Report::new() && outlet.record(&Record::Worked(Box::new(news.clone()))) {
            self.work.merge(news);
        }
    }
}
