//! Findings that a user has judged, and asked not to see.

use std::path::Path;

use doorbell::Result;
use serde::{Deserialize, Serialize};

use crate::base::settings::{self, Document, Entry, Parsed};
use crate::base::{Baseline, Finding, Hazard};

const VERSION: u64 = 1;
const READ: &str = "read suppressions";

/// Rules that hide findings.
///
/// A rule hides a finding that meets all of its conditions. In a pattern, `*` stands for any text
/// and `?` for one character.
///
/// ```
/// use doorbell_sim::{Finding, Hazard, Severity, Suppressions};
///
/// let suppressions = Suppressions::from_toml(
///     r#"
///     version = 1
///
///     [[suppress]]
///     hazard = "lds-race"
///     kernel = "histogram*"
///     reason = "an approximate count is good enough"
///     "#,
/// )?;
/// let mut finding = Finding::new(Hazard::LdsRace, Severity::Error, "two waves race");
/// finding.kernel = Some("histogram256(int*)".into());
/// assert!(suppressions.matches(&finding));
/// # Ok::<(), doorbell::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Suppressions {
    rules: Vec<Rule>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    baseline: Option<Baseline>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Rule {
    hazard: Option<Hazard>,
    kernel: Option<String>,
    file: Option<String>,
    function: Option<String>,
}

impl Suppressions {
    /// Reads `version = 1` and any number of `[[suppress]]` tables. Each has a `reason`, and one or
    /// more of `hazard`, `kernel`, `file` and `function`.
    #[track_caller]
    pub fn from_toml(text: &str) -> Result<Self> {
        match parse(text) {
            Ok(rules) => Ok(Self { rules, baseline: None }),
            Err(problem) => Err(settings::refusal(READ, None, &problem)),
        }
    }

    /// Reads a file, as [`from_toml`](Self::from_toml) does.
    #[track_caller]
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        match settings::read_text(path).and_then(|text| parse(&text)) {
            Ok(rules) => Ok(Self { rules, baseline: None }),
            Err(problem) => Err(settings::refusal(READ, Some(path), &problem)),
        }
    }

    /// Whether any rule hides `finding`.
    pub fn matches(&self, finding: &Finding) -> bool {
        self.rules.iter().any(|rule| rule.matches(finding))
            || self.baseline.as_ref().is_some_and(|baseline| baseline.has(finding))
    }

    /// Internal: also hides what `doorbell run --baseline` is given.
    #[doc(hidden)]
    pub fn with_baseline(self, baseline: Option<Baseline>) -> Self {
        Self { baseline, ..self }
    }
}

fn parse(text: &str) -> Parsed<Vec<Rule>> {
    let document = Document::parse(text, VERSION)?;
    let entries = document.entries(&["version", "suppress"])?;
    let tables = entries.iter().filter(|entry| entry.key == "suppress").flat_map(Entry::items);
    tables.map(|table| Rule::parse(&table)).collect()
}

impl Rule {
    fn parse(table: &Entry) -> Parsed<Self> {
        let (mut rule, mut has_reason) = (Self::default(), false);
        for entry in table.entries(&["hazard", "kernel", "file", "function", "reason"])? {
            let text = entry.string()?.trim();
            if text.is_empty() {
                return Err(entry.problem(format!("`{}` is empty", entry.key)));
            }
            match entry.key {
                "hazard" => rule.hazard = Some(Hazard::named(text).map_err(|p| entry.problem(p))?),
                "kernel" => rule.kernel = Some(text.into()),
                "file" => rule.file = Some(text.trim_start_matches("./").into()),
                "function" => rule.function = Some(text.into()),
                _ => has_reason = true,
            }
        }
        if rule == Self::default() {
            return Err(
                table.problem("a suppression needs a `hazard`, `kernel`, `file` or `function`")
            );
        }
        if !has_reason {
            return Err(table.problem("a suppression needs a `reason`"));
        }
        Ok(rule)
    }

    fn matches(&self, finding: &Finding) -> bool {
        let frames = || finding.labels.iter().flat_map(|label| &label.frames);
        let mut files = frames().filter_map(|frame| frame.file.as_deref());
        let mut functions = frames().filter_map(|frame| frame.function.as_deref());
        let mut kernel = finding.kernel.iter();
        self.hazard.is_none_or(|hazard| hazard == finding.hazard)
            && self.kernel.as_ref().is_none_or(|it| kernel.any(|name| names_function(it, name)))
            && self
                .function
                .as_ref()
                .is_none_or(|it| functions.any(|name| names_function(it, name)))
            && self.file.as_ref().is_none_or(|it| files.any(|path| names_file(it, path)))
    }
}

/// Whether `pattern` matches the whole path, or its end from some folder on.
fn names_file(pattern: &str, path: &str) -> bool {
    glob(pattern, path) || glob(&format!("*/{pattern}"), path)
}

/// Whether `pattern` matches `void ns::f<int>(int*)` whole, or as `ns::f`.
fn names_function(pattern: &str, signature: &str) -> bool {
    let mut depth = 0_usize;
    let outside_brackets = |c: &char| {
        depth += usize::from(matches!(c, '<' | '('));
        let outside = depth == 0;
        depth = depth.saturating_sub(usize::from(matches!(c, '>' | ')')));
        outside
    };
    let bare: String = signature.chars().filter(outside_brackets).collect();
    let name = bare.trim_end_matches(" const").rsplit(' ').next().unwrap_or_default();
    glob(pattern, signature) || glob(pattern, name.trim_start_matches("::"))
}

/// Only `*` and `?` are special, since C++ names are full of brackets.
fn glob(pattern: &str, text: &str) -> bool {
    wildmatch::WildMatch::new(pattern).matches(text)
}
