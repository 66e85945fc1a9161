//! The findings that a project already had, so that only new ones fail its runs.
//!
//! An entry leaves out whatever changes while the mistake stays: line numbers, folders, the test
//! that met it, and the words of the message.

use std::collections::BTreeSet;
use std::path::Path;

use doorbell::Result;
use serde::{Deserialize, Serialize};

use super::{Finding, Frame, Hazard, Label, Severity, settings, source_lines};

const VERSION: u64 = 1;
const MAX_FILE_SIZE: usize = 64 << 20;
/// A finding is known by the place at fault, and by the other side if it has one.
const TELLING_PLACES: usize = 2;

/// Recorded findings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Baseline {
    version: u64,
    /// Sorted, so that recording again changes only what has changed.
    known: BTreeSet<Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Entry {
    hazard: Hazard,
    severity: Severity,
    kernel: Option<String>,
    places: BTreeSet<Place>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Place {
    /// Without its folder.
    file: Option<String>,
    function: Option<String>,
    /// The line's text, without its white space. Where either side lacks it, `line` counts instead.
    source: Option<String>,
    line: u32,
}

impl Place {
    fn of(frame: &Frame) -> Self {
        let file = frame.file.as_deref();
        let line = || source_lines(file?)?.into_iter().nth(frame.line.checked_sub(1)? as usize);
        Self {
            file: file.and_then(|path| path.rsplit('/').next()).map(Into::into),
            function: frame.function.clone(),
            source: line().map(|text| text.split_whitespace().collect()),
            line: frame.line,
        }
    }

    fn is(&self, other: &Self) -> bool {
        (&self.file, &self.function) == (&other.file, &other.function)
            && match (&self.source, &other.source) {
                (Some(ours), Some(theirs)) => ours == theirs,
                _ => self.line == other.line,
            }
    }
}

fn places(finding: &Finding) -> impl Iterator<Item = Place> + '_ {
    let frame = |label| Label::location(label).or(label.frames.first());
    finding.labels.iter().filter_map(frame).map(Place::of)
}

impl Baseline {
    /// Records these findings.
    pub fn of(findings: &[Finding]) -> Self {
        let entry = |finding: &Finding| Entry {
            hazard: finding.hazard,
            severity: finding.severity,
            kernel: finding.kernel.clone(),
            places: places(finding).collect(),
        };
        Self { version: VERSION, known: findings.iter().map(entry).collect() }
    }

    /// Reads a file with the text of [`to_json`](Self::to_json).
    #[track_caller]
    pub fn load(path: &Path) -> Result<Self> {
        let text = settings::read_text_up_to(path, MAX_FILE_SIZE);
        match text.and_then(|text| settings::parse_json(&text, VERSION)) {
            Ok(baseline) => Ok(baseline),
            Err(problem) => Err(settings::refusal("read a baseline", Some(path), &problem)),
        }
    }

    /// The text of its file.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("every key is text") + "\n"
    }

    /// Whether it has this finding. A recorded warning does not stand for an error.
    pub(super) fn has(&self, finding: &Finding) -> bool {
        let mut alike = (self.known.iter())
            .filter(|it| (it.hazard, &it.kernel) == (finding.hazard, &finding.kernel))
            .filter(|it| it.severity >= finding.severity)
            .peekable();
        if alike.peek().is_none() {
            return false;
        }
        let ours = Vec::from_iter(places(finding).take(TELLING_PLACES));
        alike.any(|entry| {
            entry.places.is_empty() == ours.is_empty()
                && ours.iter().all(|place| entry.places.iter().any(|known| known.is(place)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn race(file: &Path, lines: [u32; 2]) -> Finding {
        let mut finding = Finding::new(Hazard::LdsRace, Severity::Error, "two waves race");
        let frame = |line| Frame::new(Some("k".into()), Some(file.display().to_string()), line, 1);
        finding.labels = lines.map(|line| Label::new("here", vec![frame(line)])).into();
        finding
    }

    #[test]
    fn a_finding_stays_known_when_its_lines_move_and_a_new_one_in_its_kernel_is_not() {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [old, new] = folders.each_ref().map(|folder| folder.path().join("k.hip"));
        std::fs::write(&old, "tile[i] = x;\ny = tile[j];\n").unwrap();
        std::fs::write(&new, "z = tile[0];\r\n\ttile[i]=x;\r\n  y = tile[j];\r\n").unwrap();
        let baseline = Baseline::of(&[race(&old, [1, 2])]);
        assert!(baseline.has(&race(&new, [2, 3])) && baseline.has(&race(&new, [3, 2])));
        assert!(!baseline.has(&race(&new, [2, 1])) && !baseline.has(&race(&new, [1, 2])));
    }

    #[test]
    fn a_warning_does_not_stand_for_an_error() {
        let error = race(Path::new("gone.hip"), [1, 2]);
        let warning = Finding { severity: Severity::Warning, ..error.clone() };
        assert!(!Baseline::of(std::slice::from_ref(&warning)).has(&error));
        assert!(Baseline::of(&[error]).has(&warning));
    }
}
