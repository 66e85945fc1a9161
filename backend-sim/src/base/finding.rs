//! One mistake that the simulator saw, and where it was made.

mod render;

use std::fmt;

use serde::{Deserialize, Serialize};

use super::hazard::Hazard;
use super::text::printable;

/// How sure and how grave a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Severity {
    /// Suspect, or wrong but harmless on today's GPUs. It fails nothing.
    Warning,
    /// Wrong. It fails the test or the run.
    Error,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Warning => "warning",
            Self::Error => "error",
        })
    }
}

/// What happened, and where. It prints as a compiler's diagnostic does, with the source lines.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// The kind of mistake.
    pub hazard: Hazard,
    /// Whether it fails the run.
    pub severity: Severity,
    /// What happened.
    pub message: String,
    /// The demangled name of the kernel that it concerns.
    pub kernel: Option<String>,
    /// The places involved, the one at fault first.
    pub labels: Vec<Label>,
    /// Further facts.
    pub notes: Vec<String>,
    /// What to do about it, where more is known than [`Hazard::fix`] says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
    /// The test that was running, where `doorbell run` can tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test: Option<String>,
    /// How many times it happened.
    pub count: u64,
    /// Internal, and `None` in every finding that has been reported.
    #[doc(hidden)]
    #[serde(skip)]
    pub detail: Option<Detail>,
}

/// What tells one finding from others of its kind, for those who must not read its message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// The work-group is larger than this, which its kernel was compiled for.
    WorkGroupLimit(u32),
    /// The instruction reads an accumulation register.
    ReadsAccumulator,
    /// HIP promises to order the two accesses, and ran them the other way round.
    BrokenPromise,
}

impl Finding {
    /// A finding that was seen once, with no kernel, labels or notes yet.
    pub fn new(hazard: Hazard, severity: Severity, message: impl Into<String>) -> Self {
        let message = message.into();
        Self {
            hazard,
            severity,
            message,
            kernel: None,
            labels: vec![],
            notes: vec![],
            advice: None,
            test: None,
            count: 1,
            detail: None,
        }
    }

    /// Whether it is a bug in the program: an error, and no gap in the simulator.
    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error && self.hazard != Hazard::Unsupported
    }

    /// Whether it fails a test. Something unsupported does too, since the code was not checked.
    pub(crate) fn fails(&self) -> bool {
        self.is_error() || self.hazard == Hazard::Unsupported
    }

    /// The place to look first: the innermost frame of the user's own code, in the first label that
    /// has one.
    pub fn location(&self) -> Option<&Frame> {
        let frames = || self.labels.iter().flat_map(|label| &label.frames);
        frames().find(|frame| frame.is_users()).or_else(|| frames().find(|f| f.file.is_some()))
    }

    fn stacks(&self) -> impl Iterator<Item = &[Frame]> {
        self.labels.iter().map(|label| &label.frames[..])
    }

    /// The message with `#` for each number. Digits inside a name (`v_add_f32`) are no number.
    pub(crate) fn masked_message(&self) -> String {
        let in_word = |c: char| c.is_alphanumeric() || c == '_';
        let mut masked = String::with_capacity(self.message.len());
        for piece in self.message.split_inclusive(|c| !in_word(c)) {
            let word = piece.trim_end_matches(|c| !in_word(c));
            let is_number = word.starts_with(|c: char| c.is_ascii_digit())
                || (word.len() >= 8 && word.bytes().all(|byte| byte.is_ascii_hexdigit()));
            masked += if is_number { "#" } else { word };
            masked += &piece[word.len()..];
        }
        masked.replace("-#", "#")
    }
}

/// Whether one finding repeats another: the same mistake at the same places, with a message that
/// differs at most in its numbers. Each test that fails has a finding of its own.
pub fn is_repeat(one: &Finding, other: &Finding) -> bool {
    (one.hazard, one.severity, &one.kernel) == (other.hazard, other.severity, &other.kernel)
        && (one.test == other.test || !one.fails())
        && one.stacks().eq(other.stacks())
        && one.masked_message() == other.masked_message()
}

/// One place that a finding involves, such as one side of a race.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Label {
    /// What happened there: "written here by work-item (3,0,0) of work-group (1,0,0)".
    pub text: String,
    /// The call stack, innermost first. It is empty where none is known.
    pub frames: Vec<Frame>,
}

impl Label {
    /// A label with its call stack, innermost first.
    pub fn new(text: impl Into<String>, frames: Vec<Frame>) -> Self {
        Self { text: text.into(), frames }
    }

    /// The innermost frame of the user's own code, or else the innermost that has a file.
    pub fn location(&self) -> Option<&Frame> {
        let frames = || self.frames.iter();
        frames().find(|frame| frame.is_users()).or_else(|| frames().find(|f| f.file.is_some()))
    }
}

/// A place in host or kernel code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Frame {
    /// The demangled function.
    pub function: Option<String>,
    /// The source file.
    pub file: Option<String>,
    /// The line from 1, or 0 if unknown.
    pub line: u32,
    /// The column from 1, or 0 if unknown.
    pub column: u32,
}

impl Frame {
    /// A frame from its parts, with 0 for an unknown line or column.
    pub fn new(function: Option<String>, file: Option<String>, line: u32, column: u32) -> Self {
        Self { function, file, line, column }
    }

    /// Whether it has a source file, and that is no part of a toolchain, ROCm or a dependency.
    pub(crate) fn is_users(&self) -> bool {
        const ROOTS: &[&str] =
            &["/usr/include/", "/usr/lib/", "/usr/lib64/", "/usr/bin/", "/opt/rocm", "/rustc/"];
        const FOLDERS: &[&str] = &[
            "/include/hip/",
            "/include/hsa/",
            "/include/rocprim/",
            "/include/rocrand/",
            "/include/hipcub/",
            "/include/thrust/",
            "/include/c++/",
            "/lib/clang/",
            "/hipamd/",
            "/rocclr/",
            "/hsa-runtime/",
            "/sysdeps/",
            "/.cargo/registry/",
            "/lib/rustlib/",
        ];
        self.file.as_deref().is_some_and(|file| {
            !ROOTS.iter().any(|root| file.starts_with(root))
                && !FOLDERS.iter().any(|folder| file.contains(folder))
                && !file.ends_with(".so")
                && !file.contains(".so.")
        })
    }
}

impl From<&std::panic::Location<'_>> for Frame {
    fn from(location: &std::panic::Location<'_>) -> Self {
        Self::new(None, Some(location.file().into()), location.line(), location.column())
    }
}

/// `function at file:line:column`, leaving out what is unknown.
impl fmt::Display for Frame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.function, &self.file) {
            (None, None) => return f.write_str("an unknown function"),
            (Some(function), None) => return f.write_str(&printable(function)),
            (Some(function), Some(file)) => {
                write!(f, "{} at {}", printable(function), printable(file))?;
            }
            (None, Some(file)) => f.write_str(&printable(file))?,
        }
        let known = [self.line, self.column].into_iter().take_while(|&number| number != 0);
        known.into_iter().try_for_each(|number| write!(f, ":{number}"))
    }
}
