//! Places in the program.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::Location;
use std::sync::Mutex;

use crate::lock;

/// Where an operation comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Line {
    /// A call of a stand-in, or of the simulator.
    Source(&'static Location<'static>),
    /// In instrumented code.
    Code(CallStack),
}

/// The number of a call stack of this process. Equal stacks have equal numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct CallStack(u32);

/// A function, or a part of one that was inlined. What is unknown is `None` or 0.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct Frame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: u32,
    pub column: u32,
}

/// Each stack but the empty one: its callers' stack, and its innermost return address.
static STACKS: Mutex<Vec<(CallStack, usize)>> = Mutex::new(Vec::new());

impl CallStack {
    /// A new number, for this stack with one more frame.
    pub(crate) fn with(self, return_address: usize) -> Self {
        let mut stacks = lock(&STACKS);
        stacks.push((self, return_address));
        Self(stacks.len() as u32)
    }

    /// Innermost first.
    pub(crate) fn return_addresses(self) -> impl Iterator<Item = usize> {
        std::iter::successors(self.split(), |it| it.0.split()).map(|it| it.1)
    }

    fn split(self) -> Option<(Self, usize)> {
        Some(lock(&STACKS)[self.0.checked_sub(1)? as usize])
    }
}

impl Line {
    /// The line that called the caller.
    #[inline]
    #[track_caller]
    pub fn caller() -> Self {
        Self::Source(Location::caller())
    }

    /// Innermost first. A line of Rust's source has none.
    pub fn return_addresses(self) -> impl Iterator<Item = usize> {
        if let Self::Code(stack) = self { stack } else { CallStack::default() }.return_addresses()
    }

    /// Innermost first. For instrumented code this reads the program's debug information.
    pub fn frames(self) -> Vec<Frame> {
        let stack = match self {
            Self::Code(stack) => stack,
            Self::Source(it) => {
                let file = Some(it.file().to_owned());
                return vec![Frame { function: None, file, line: it.line(), column: it.column() }];
            }
        };
        static KNOWN: Mutex<BTreeMap<usize, Vec<Frame>>> = Mutex::new(BTreeMap::new());
        stack
            .return_addresses()
            .flat_map(|it| lock(&KNOWN).entry(it).or_insert_with(|| frames_at(it)).clone())
            .collect()
    }
}

fn frames_at(return_address: usize) -> Vec<Frame> {
    let (mut frames, here) =
        (Vec::new(), std::env::current_dir().ok().filter(|it| it.parent().is_some()));
    backtrace::resolve(std::ptr::without_provenance_mut(return_address), |symbol| {
        let file = symbol
            .filename()
            .map(|it| here.as_ref().and_then(|here| it.strip_prefix(here).ok()).unwrap_or(it));
        frames.push(Frame {
            function: symbol.name().map(|it| format!("{it:#}")),
            file: file.map(|it| it.display().to_string()),
            line: symbol.lineno().unwrap_or(0),
            column: symbol.colno().unwrap_or(0),
        });
    });
    frames
}

impl Frame {
    /// Whether it has a source file, and that is no part of a language's standard library.
    pub(crate) fn is_programs(&self) -> bool {
        let is_standard = |it: &str| {
            it.starts_with("/rustc/")
                || it.contains("/lib/rustlib/")
                || it.starts_with("/usr/include/")
        };
        self.file.as_deref().is_some_and(|it| !is_standard(it))
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.frames().into_iter().find(Frame::is_programs) {
            Some(Frame { file: Some(file), line, column, .. }) => {
                write!(f, "{file}:{line}:{column}")
            }
            _ => f.write_str("an unknown line"),
        }
    }
}
