//! What a run did and found, for CI to keep: as JSON, JUnit or SARIF.
//!
//! ```
//! use doorbell_sim::report::{Format, Report};
//! use doorbell_sim::{Finding, Hazard, Severity};
//!
//! let mut report = Report::new();
//! for id in [64, 65] {
//!     report.add(Finding::new(Hazard::RingOverrun, Severity::Error, format!("packet {id} came early")));
//! }
//! let stored = Report::from_json(&report.render(Format::Json))?;
//! assert_eq!((stored.findings.len(), stored.findings[0].count), (1, 2));
//! # Ok::<(), doorbell::Error>(())
//! ```

mod junit;
mod sarif;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use doorbell::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::base::{Finding, is_repeat, printable, settings};

const VERSION: u64 = 1;

/// The findings and work of one run, from any number of processes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Report {
    version: u64,
    /// The program and its arguments.
    pub command: Vec<String>,
    /// The name of the device profile.
    pub device: Option<String>,
    /// The seed of the device's choices.
    pub seed: Option<u64>,
    /// The status that the run ended with.
    pub exit_status: Option<i32>,
    /// What was found, in order of first appearance, with repeats folded.
    pub findings: Vec<Finding>,
    /// How many findings suppressions hid, repeats included.
    pub suppressed: u64,
    /// What could not be checked, in words, and how often. Without findings, a run with none of these is clean.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unchecked: BTreeMap<String, u64>,
    /// How often each known fault of ROCm's own code was met, by its description.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub known_in_rocm: BTreeMap<String, u64>,
    /// How often each of the program's kernels was dispatched, by its demangled name.
    pub dispatches: BTreeMap<String, u64>,
    /// How many copies the program made.
    pub copies: u64,
    /// The same for the kernels with which HIP, OpenCL or OpenMP copy, fill and set up.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub runtime_dispatches: BTreeMap<String, u64>,
    /// How many transfers HIP gave to the copy engines, for the program's copies or for itself.
    #[serde(skip_serializing_if = "is_zero")]
    pub runtime_copies: u64,
    /// The instructions that kernels executed.
    pub instructions: Instructions,
    /// What else limits the verdict, such as evidence that was lost or a query that was refused.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub notes: BTreeSet<String>,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

/// The mnemonics of executed instructions, by how closely the simulator can follow hardware.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Instructions {
    /// Those whose result the instruction set defines to the bit.
    pub exact: BTreeSet<String>,
    /// Those whose last bits may differ on hardware, such as transcendentals and matrix sums.
    pub approximate: BTreeSet<String>,
}

/// How a [`Report`] is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Everything, in a form that [`Report::from_json`] reads back.
    Json,
    /// JUnit XML, with a test case for the command and one for each finding.
    Junit,
    /// SARIF 2.1.0, for code scanning.
    Sarif,
}

impl Format {
    /// The format for a file that ends in `.json`, `.xml`, or `.sarif` or `.sarif.json`.
    #[track_caller]
    pub fn of(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let name = path.to_string_lossy().to_ascii_lowercase();
        let endings = [
            (".sarif.json", Self::Sarif),
            (".sarif", Self::Sarif),
            (".json", Self::Json),
            (".xml", Self::Junit),
        ];
        match endings.into_iter().find(|(ending, _)| name.ends_with(ending)) {
            Some((_, format)) => Ok(format),
            None => {
                let problem = "the name must end in .json, .xml (JUnit) or .sarif";
                Err(settings::refusal(WRITE, Some(path), problem))
            }
        }
    }
}

const READ: &str = "read a report";
const WRITE: &str = "write a report";

impl Default for Report {
    fn default() -> Self {
        Self::new()
    }
}

impl Report {
    /// A report of nothing yet.
    pub fn new() -> Self {
        Self {
            version: VERSION,
            command: Vec::new(),
            device: None,
            seed: None,
            exit_status: None,
            findings: Vec::new(),
            suppressed: 0,
            unchecked: BTreeMap::new(),
            known_in_rocm: BTreeMap::new(),
            dispatches: BTreeMap::new(),
            copies: 0,
            runtime_dispatches: BTreeMap::new(),
            runtime_copies: 0,
            instructions: Instructions::default(),
            notes: BTreeSet::new(),
        }
    }

    /// Reads what [`Format::Json`] wrote, in this release or an earlier one.
    #[track_caller]
    pub fn from_json(text: &str) -> Result<Self> {
        match settings::parse_json(text, VERSION) {
            Ok(report) => Ok(report),
            Err(problem) => Err(settings::refusal(READ, None, &problem)),
        }
    }

    /// Adds a finding, or adds its count to the same one. Tells whether it is new.
    pub fn add(&mut self, finding: Finding) -> bool {
        if let Some(known) = self.findings.iter_mut().find(|known| is_repeat(known, &finding)) {
            known.count = known.count.saturating_add(finding.count);
            return false;
        }
        self.findings.push(finding);
        true
    }

    /// Adds the findings and work of another process or run. The command, device, seed and exit
    /// status stay as they are.
    pub fn merge(&mut self, other: Self) {
        for finding in other.findings {
            self.add(finding);
        }
        for (ours, theirs) in [
            (&mut self.dispatches, other.dispatches),
            (&mut self.runtime_dispatches, other.runtime_dispatches),
            (&mut self.unchecked, other.unchecked),
            (&mut self.known_in_rocm, other.known_in_rocm),
        ] {
            for (name, count) in theirs {
                let total = ours.entry(name).or_default();
                *total = total.saturating_add(count);
            }
        }
        self.suppressed = self.suppressed.saturating_add(other.suppressed);
        self.copies = self.copies.saturating_add(other.copies);
        self.runtime_copies = self.runtime_copies.saturating_add(other.runtime_copies);
        self.instructions.exact.extend(other.instructions.exact);
        self.instructions.approximate.extend(other.instructions.approximate);
        self.notes.extend(other.notes);
    }

    /// A sentence for each kind of thing that could not be checked.
    pub fn unchecked_notes(&self) -> impl Iterator<Item = String> {
        self.unchecked.iter().map(|(what, &count)| match count {
            1 => format!("not checked: {what}"),
            _ => format!("not checked, {count} times: {what}"),
        })
    }

    /// The text of a report file.
    pub fn render(&self, format: Format) -> String {
        let json = match format {
            Format::Json => serde_json::to_string_pretty(self),
            Format::Sarif => serde_json::to_string_pretty(&sarif::log(self)),
            Format::Junit => return junit::document(self),
        };
        json.expect("every key is text") + "\n"
    }

    /// Writes a file in [the format that its name asks for](Format::of), and any missing folders.
    #[track_caller]
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let text = self.render(Format::of(path)?);
        let folder = path.parent().map_or(Ok(()), std::fs::create_dir_all);
        match folder.and_then(|()| std::fs::write(path, text)) {
            Ok(()) => Ok(()),
            Err(error) => {
                let message = format!("{}: {error}", path.display());
                Err(Error::new(ErrorKind::Other, WRITE, printable(&message)))
            }
        }
    }
}
