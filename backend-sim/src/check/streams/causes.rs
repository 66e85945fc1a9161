//! The calls that look as if they ordered two operations, and do not. They decide no verdict, and
//! only let a finding name the mistake.

use std::collections::VecDeque;

use super::Operation;
use crate::base::{Finding, Findings, Site, Stream};
use crate::check::chains::Chains;
use crate::check::clock::Clock;
use crate::event::{Custom, Target};

/// A mistake further back than this many waits is found all the same, with no cause named.
const REMEMBERED: usize = 256;

/// A wait that may have been meant to order something.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Suspect {
    /// A customary wait.
    Customary(Custom),
    /// A query or a wait that did not return success.
    Failed,
    /// A wait for an event whose earlier record was replaced at this site.
    RecordedAgain(Site),
    /// A stream's wait for an event, which may never have been recorded.
    StreamWait { stream: Stream, recorded_at: Option<Site> },
    /// A wait of the host's.
    HostWait(Target),
}

struct Entry {
    sequence: u64,
    site: Site,
    suspect: Suspect,
    /// What it was for, or would have been for.
    clock: Clock,
}

#[derive(Default)]
pub(in crate::check) struct Causes(VecDeque<Entry>);

impl Causes {
    pub(super) fn note(&mut self, sequence: u64, site: Site, suspect: Suspect, clock: &Clock) {
        // A loop that polls must not push everything else out.
        let is_repeat = |last: &Entry| last.suspect == suspect && last.clock.marks == clock.marks;
        if suspect == Suspect::Failed && self.0.back().is_some_and(is_repeat) {
            self.0.pop_back();
        }
        if self.0.len() == REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back(Entry { sequence, site, suspect, clock: clock.clone() });
    }

    /// Adds to `finding` why `earlier` is not ordered before `later`, or before the host if that is `None`.
    pub(in crate::check) fn explain(
        &self,
        (findings, chains): (&Findings, &Chains),
        finding: &mut Finding,
        earlier: &Operation,
        later: Option<&Operation>,
    ) {
        let between = earlier.sequence..later.map_or(u64::MAX, |it| it.sequence);
        let entries = self.0.iter().rev().filter(|it| between.contains(&it.sequence));
        let causes = entries.filter_map(|entry| {
            let covers = chains.knows(&entry.clock, earlier.epoch);
            Some((entry.blame(covers, earlier.stream, later.map(|it| it.stream))?, entry))
        });
        let Some(((_, label, note), entry)) = causes.min_by_key(|it| it.0.0) else { return };
        let function = findings.work_name(entry.site).map_or("the call", |it| it.function);
        finding.labels.push(findings.label(format!("{function} {label}"), entry.site));
        finding.notes.push(note);
        match entry.suspect {
            Suspect::RecordedAgain(site) => {
                finding.labels.push(findings.label("the event was recorded again here", site))
            }
            Suspect::StreamWait { recorded_at: Some(site), .. } => {
                finding.labels.push(findings.label("the event was recorded here", site))
            }
            _ => {}
        }
    }
}

impl Entry {
    /// If this may be the mistake: how unlikely it is beside others, a label and a note. It `covers`
    /// the earlier operation, or does not.
    fn blame(
        &self,
        covers: bool,
        earlier: Stream,
        later: Option<Stream>,
    ) -> Option<(u8, &'static str, String)> {
        Some(match (self.suspect, covers) {
            (Suspect::Customary(Custom::Undocumented), true) => (
                0,
                "is taken for a wait here",
                "today's releases of HIP wait in that call, but nothing promises that they will".into(),
            ),
            (Suspect::Customary(Custom::PageableUpload), true) => (
                0,
                "is taken for a wait here",
                "HIP 5 and 6 wait for an upload from pageable memory, but HIP 7 returns once it has staged the data".into(),
            ),
            (Suspect::Failed, true) => (
                1,
                "did not return success here",
                "a query that fails is no wait: repeat it until it returns hipSuccess".into(),
            ),
            (Suspect::RecordedAgain(_), true) => (
                2,
                "waits for the event here",
                "the event was recorded again before the wait, and stands only for its latest record".into(),
            ),
            (Suspect::StreamWait { stream, .. }, true) if Some(stream) != later => (
                3,
                "is on the wrong stream here",
                format!("that makes {stream} wait, and not {}", later.map_or("the host".into(), |it| it.to_string())),
            ),
            (Suspect::StreamWait { stream, recorded_at }, false) if Some(stream) == later => (
                4,
                "waits for too little here",
                match recorded_at {
                    Some(_) => format!("the event was not recorded on {earlier} after that work"),
                    None => "the event had not been recorded yet, so that waits for nothing".into(),
                },
            ),
            (Suspect::HostWait(Target::Stream(stream)), false) if stream != earlier => (
                5,
                "waits for the wrong stream here",
                format!("that waits for {stream}, and the work is on {earlier}"),
            ),
            (Suspect::HostWait(Target::Device(device)), false) if device != earlier.device => (
                5,
                "waits for the wrong device here",
                format!("that waits for device {device}, and the work is on device {}", earlier.device),
            ),
            _ => return None,
        })
    }
}
