//! The findings of one simulator.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use doorbell::AgentId;
use doorbell::code_object::demangle;
use doorbell_host::{Host, lock};
use rustc_hash::FxHashMap;

use super::client::{Client, Site};
use super::config::{Checks, Config};
use super::finding::{Finding, Frame, Label, is_repeat};
use super::streams::WorkName;
use super::suppress::Suppressions;
use super::unchecked::Unchecked;

/// Distinct findings past this many are counted on the last of their kind.
const MAX_FINDINGS: usize = 1000;

/// Where every finding goes. It hides the suppressed ones, and folds repeats.
pub struct Findings {
    host: Host,
    client: Option<Arc<dyn Client>>,
    suppressions: Suppressions,
    is_checking: bool,
    follows_lifetimes: bool,
    list: Mutex<List>,
    /// The variables of loaded code, by the number of its allocation: their offsets and mangled names.
    variables: Mutex<FxHashMap<u64, Vec<Variable>>>,
}

type Variable = (Range<u64>, String);

#[derive(Default)]
struct List {
    findings: Vec<Finding>,
    suppressed: u64,
    unchecked: BTreeMap<Unchecked, u64>,
    /// The place of the first error among a scenario's steps.
    failed_at: Option<u64>,
}

impl Findings {
    pub(crate) fn new(config: &Config, host: &Host) -> Self {
        Self {
            host: host.clone(),
            client: config.client.clone(),
            suppressions: config.suppressions.clone(),
            is_checking: config.checks != Checks::Off,
            follows_lifetimes: config.checks != Checks::Off && !config.is_behind_driver,
            list: Mutex::default(),
            variables: Mutex::default(),
        }
    }

    /// Records a finding, unless it is suppressed, and folds it into an earlier one like it.
    pub fn report(&self, mut finding: Finding) {
        if self.host.is_unwinding() {
            return;
        }
        self.client.iter().for_each(|client| client.annotate(&mut finding));
        let mut list = lock(&self.list);
        if self.suppressions.matches(&finding) {
            list.suppressed += finding.count;
            return;
        }
        if self.client.as_ref().is_some_and(|client| client.excuses(&finding)) {
            return;
        }
        finding.detail = None;
        if finding.fails() && list.failed_at.is_none() {
            list.failed_at = Some(self.host.step_time());
        }
        let full = list.findings.len() >= MAX_FINDINGS;
        let kind = |it: &Finding| (it.hazard, it.severity);
        let like = |old: &Finding| is_repeat(old, &finding) || full && kind(old) == kind(&finding);
        let index = list.findings.iter().rposition(like);
        if full && index.is_some() && !list.findings.iter().any(|old| is_repeat(old, &finding)) {
            *list.unchecked.entry(Unchecked::ManyFindings).or_default() += 1;
        }
        let news = match index {
            Some(index) => {
                let old = &mut list.findings[index];
                let before = old.count;
                old.count = before.saturating_add(finding.count);
                Some(&*old).filter(|new| new.count.checked_ilog2() > before.checked_ilog2())
            }
            None => {
                tracing::warn!(hazard = %finding.hazard, "{}", finding.message);
                list.findings.push(finding);
                list.findings.last()
            }
        };
        if let (Some(finding), Some(client)) = (news, &self.client) {
            client.finding(finding);
        }
    }

    pub(crate) fn report_if_checking(&self, finding: impl FnOnce() -> Finding) {
        if self.is_checking {
            self.report(finding());
        }
    }

    /// The findings so far, oldest first, with their exact counts.
    pub(crate) fn all(&self) -> Vec<Finding> {
        lock(&self.list).findings.clone()
    }

    pub(crate) fn take(&self) -> Vec<Finding> {
        std::mem::take(&mut lock(&self.list).findings)
    }

    pub(crate) fn failed_at(&self) -> Option<u64> {
        lock(&self.list).failed_at
    }

    pub(crate) fn suppressed(&self) -> u64 {
        lock(&self.list).suppressed
    }

    /// Counts something that could not be checked.
    #[cold]
    pub fn give_up(&self, what: Unchecked) {
        *lock(&self.list).unchecked.entry(what).or_default() += 1;
    }

    /// Counts something that is gone, and whose address may now be used again. If it `is_hips` own, the
    /// program has never had that address.
    pub(crate) fn end_quarantine(&self, what: &'static str, is_hips: bool) {
        if self.follows_lifetimes && !is_hips {
            self.give_up(Unchecked::Reused(what));
        }
    }

    /// What could not be checked, in words, and how often.
    pub fn unchecked(&self) -> BTreeMap<String, u64> {
        lock(&self.list).unchecked.iter().map(|(what, &count)| (what.to_string(), count)).collect()
    }

    pub(crate) fn label(&self, text: impl Into<String>, site: Site) -> Label {
        Label::new(text.into(), self.frames(site))
    }

    pub(crate) fn name_variables(&self, allocation: u64, variables: Vec<Variable>) {
        lock(&self.variables).insert(allocation, variables);
    }

    pub(crate) fn forget_variables(&self, allocation: u64) {
        lock(&self.variables).remove(&allocation);
    }

    /// A byte of an allocation in words, if it is a variable's.
    pub(crate) fn byte_of_variable(&self, allocation: u64, offset: i64) -> Option<String> {
        let (all, offset) = (lock(&self.variables), u64::try_from(offset).ok()?);
        let (Range { start, end }, name) =
            all.get(&allocation)?.iter().find(|it| it.0.contains(&offset))?;
        Some(format!(
            "byte {} of the variable `{}` ({} bytes)",
            offset - start,
            demangle(name),
            end - start
        ))
    }

    /// What the program calls a GPU.
    pub(crate) fn agent(&self, agent: AgentId) -> String {
        let number = self.client.as_ref().and_then(|client| client.device_number(agent));
        number.map_or_else(|| agent.to_string(), |it| format!("device {it}"))
    }

    pub(crate) fn work_name(&self, site: Site) -> Option<WorkName> {
        let Site::Hip(traced) = site else { return None };
        self.client.as_ref()?.work_name(traced)
    }

    /// The call stack behind a site, innermost first.
    pub(crate) fn frames(&self, site: Site) -> Vec<Frame> {
        match (site, &self.client) {
            (Site::Rust(location), _) => vec![location.into()],
            (Site::Native(_) | Site::Hip(_), Some(client)) => client.frames(site),
            _ => Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::{Hazard, Severity};

    #[test]
    fn only_a_distinct_finding_past_the_bound_goes_unchecked() {
        let findings = Findings::new(&Config::new(|| Ok(())), &Host::current());
        let report = |kernel: usize| {
            let finding = Finding::new(Hazard::LdsRace, Severity::Error, "two waves race");
            findings.report(Finding { kernel: Some(kernel.to_string()), ..finding });
            findings.unchecked().len()
        };
        assert!((0..MAX_FINDINGS).chain([0]).all(|kernel| report(kernel) == 0));
        assert_eq!(report(MAX_FINDINGS), 1);
    }
}
