//! Reads back the run's findings, for the pytest plug-in.

use std::collections::BTreeMap;

use doorbell_sim::{Finding, Severity};

use super::{Journal, Record, Session};

/// How far each journal has been read, or `None` once its process has ended.
#[derive(Default)]
pub(crate) struct TestErrors(BTreeMap<Journal, Option<u64>>);

impl TestErrors {
    /// The errors since the last call that are this process's, or that `test` met in any other.
    /// What cannot be read is left to `doorbell run`, which fails the whole run for it.
    pub(crate) fn take(&mut self, session: &Session, test: Option<&str>) -> Vec<Finding> {
        let mut errors = Vec::new();
        for journal in session.journals().unwrap_or_default() {
            let progress = self.0.entry(journal.clone()).or_insert(Some(0));
            let Some(mut offset) = *progress else { continue };
            let is_running = journal.is_of_running_process();
            let is_ours = journal.pid() == Some(std::process::id());
            for record in journal.read(&mut offset).unwrap_or_default() {
                if let Ok(Record::Found(finding) | Record::Repeated(finding)) = record
                    && finding.severity == Severity::Error
                    && (is_ours || test.is_some() && finding.test.as_deref() == test)
                    && !errors.iter().any(|it| doorbell_sim::internal::is_repeat(it, &finding))
                {
                    errors.push(finding);
                }
            }
            *progress = is_running.then_some(offset);
        }
        errors
    }
}
