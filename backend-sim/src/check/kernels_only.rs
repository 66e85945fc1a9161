//! What is left of the checks behind the driver: those that need only a packet and its own run.
//!
//! ROCr creates signals, waits for them and cuts up allocations with no word to the driver. So nothing is
//! known of what comes before what, and no check that needs the order graph can run.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::act::{Act, Doer};
use super::{dispatch, fences, hidden};
use crate::base::{Finding, Findings, Site, WorkId};
use crate::event::{Event, Submission};

#[derive(Default)]
pub(super) struct KernelsOnly(FxHashMap<WorkId, (Act, Arc<Submission>)>);

impl KernelsOnly {
    pub(super) fn notice(&mut self, findings: &Findings, event: &Event) {
        match event {
            Event::Submitted(submission) => {
                let Submission { work, agent, ref kernel, .. } = **submission;
                let (doer, kernel, epoch) = (Doer::Work(work), kernel.clone(), Act::UNSTARTED);
                let act = Act {
                    doer,
                    site: Site::Unknown,
                    kernel,
                    name: None,
                    operation: None,
                    agent,
                    epoch,
                };
                self.0.insert(work, (act, submission.clone()));
            }
            Event::Launched { work, kernel: Some(kernel), .. } => {
                if let Some((act, submission)) = self.0.get(work) {
                    submission.dispatch().inspect(|it| dispatch::check(findings, act, kernel, it));
                }
            }
            Event::KernelFaulted { work, end } => {
                self.0.get(work).inspect(|it| hidden::check(findings, (&it.0, &it.1), end, true));
            }
            Event::Completed(completion) => {
                let Some((act, submission)) = self.0.remove(&completion.work) else { return };
                completion
                    .kernel
                    .iter()
                    .for_each(|end| hidden::check(findings, (&act, &submission), end, false));
                completion
                    .touches
                    .iter()
                    .for_each(|it| fences::check_float_atomics(findings, &act, it));
            }
            Event::Found { finding, .. } => findings.report(Finding::clone(finding)),
            &(Event::QueueStopped { queue, .. } | Event::QueueFailed { queue, .. }) => {
                self.0.retain(
                    |work, _| !matches!(*work, WorkId::Packet { queue: its, .. } if its == queue),
                )
            }
            _ => {}
        }
    }
}
