//! What a search came to, and how to repeat a failure.

use std::fmt;
use std::str::FromStr;

use doorbell::{Error, ErrorKind};

use crate::api::explain::interleaving;
use crate::base::{FaultPoint, Finding, Hazard};
use crate::trace::Step;

const VARIABLE: &str = "DOORBELL_REPLAY";

/// The outcome of a search.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use = "a search may have failed or be unfinished"]
pub struct Search {
    /// How many schedules ran.
    pub executions: u64,
    /// The most preemptions in one schedule. `None` is no bound.
    pub preemption_bound: Option<usize>,
    /// Whether every schedule within the bound, or every seed, ran.
    pub finished: bool,
    /// The schedule that failed.
    pub failure: Option<Failure>,
    /// The warnings of the schedules that passed, each once.
    pub warnings: Vec<Finding>,
    /// What the search could not see or check, in words. A pass says nothing of these.
    pub unseen: Vec<String>,
}

/// A schedule under which the scenario fails. It prints the steps that matter, or with `{:#}` all.
#[derive(Clone)]
#[non_exhaustive]
pub struct Failure {
    /// What the simulator found.
    pub findings: Vec<Finding>,
    /// The scenario's own panic or error.
    pub message: Option<String>,
    /// What may explain the message.
    pub(super) notes: Vec<String>,
    /// Where the search made something fail, if it was asked to try faults.
    pub faults: Vec<FaultPoint>,
    /// All that each thread and the device did, in order.
    pub steps: Vec<Step>,
    /// For each step, whether it is printed.
    pub(super) shown: Vec<bool>,
    /// How to get here again.
    pub replay: Replay,
}

/// Names one schedule of a scenario. Its text is versioned, and later releases read it; the
/// schedule that it names holds for as long as the scenario and doorbell stay the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Replay {
    /// `v1:loom:BOUND:N`: the nth execution of an exhaustive search.
    Execution {
        /// The search's preemption bound.
        bound: Option<usize>,
        /// Counting from 1.
        number: u64,
    },
    /// `v1:seed:N`: one seed.
    Seed(u64),
}

impl Search {
    /// Whether it finished and found nothing.
    pub fn passed(&self) -> bool {
        self.finished && self.failure.is_none()
    }

    /// The number of executions.
    #[track_caller]
    pub(super) fn or_panic(self) -> u64 {
        assert!(self.passed(), "{self}");
        self.warnings.iter().for_each(|warning| eprintln!("{warning}"));
        eprintln!("{self}");
        self.executions
    }
}

impl Failure {
    /// The kind of the first error finding.
    pub fn hazard(&self) -> Option<Hazard> {
        self.findings.iter().find(|finding| finding.fails()).map(|finding| finding.hazard)
    }
}

impl Replay {
    /// What `DOORBELL_REPLAY` asks for.
    #[track_caller]
    pub(super) fn from_environment() -> Option<Self> {
        let text = std::env::var(VARIABLE).ok().filter(|text| !text.is_empty())?;
        Some(text.parse().unwrap_or_else(|error: Error| panic!("{VARIABLE}: {}", error.message())))
    }
}

impl fmt::Display for Search {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bound = self
            .preemption_bound
            .map(|bound| format!(" at preemption bound {bound}"))
            .unwrap_or_default();
        match (&self.failure, self.finished) {
            (Some(failure), _) => {
                write!(f, "execution {}{bound} failed\n\n", self.executions)?;
                failure.fmt(f)
            }
            (None, true) => {
                write!(f, "all {} executions{bound} passed", self.executions)?;
                self.unseen.iter().try_for_each(|what| write!(f, "\nnot seen: {what}"))
            }
            (None, false) => write!(
                f,
                "the search is unfinished: it stopped at its limit after {} executions{bound}",
                self.executions
            ),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.findings
            .iter()
            .try_for_each(|finding| writeln!(f, "{}\n", finding.to_string().trim_end()))?;
        self.message
            .iter()
            .chain(&self.notes)
            .try_for_each(|message| writeln!(f, "{message}\n"))?;
        writeln!(f, "the interleaving:")?;
        let is_whole = f.alternate();
        let steps = self.steps.iter().zip(self.shown.iter().map(|&it| it || is_whole));
        interleaving::lines(steps).iter().try_for_each(|line| writeln!(f, "  {line}"))?;
        write!(f, "\nto replay it, run this test with {VARIABLE}={}", self.replay)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}

impl fmt::Display for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Execution { bound: Some(bound), number } => write!(f, "v1:loom:{bound}:{number}"),
            Self::Execution { bound: None, number } => write!(f, "v1:loom:none:{number}"),
            Self::Seed(seed) => write!(f, "v1:seed:{seed}"),
        }
    }
}

impl FromStr for Replay {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let lower = text.trim().to_ascii_lowercase();
        let replay = match lower.split(':').collect::<Vec<_>>()[..] {
            ["v1", "seed", seed] => seed.parse().ok().map(Self::Seed),
            ["v1", "loom", bound, number] => {
                let bound = if bound == "none" { Some(None) } else { bound.parse().ok().map(Some) };
                let number = number.parse().ok().filter(|&number| number > 0);
                bound.zip(number).map(|(bound, number)| Self::Execution { bound, number })
            }
            _ => None,
        };
        let message = || {
            format!(
                "{text:?} is not v1:loom:BOUND:N or v1:seed:N, the forms that this release knows"
            )
        };
        replay.ok_or_else(|| Error::new(ErrorKind::InvalidArgument, "read a replay", message()))
    }
}
