//! What the source says of the access that one instruction makes.
//!
//! Debug information gives a line and a column. A load's is that of its expression's first word, and
//! a store's that of its assignment sign.

use doorbell::code_object::CodeObject;

use crate::base::{Frame, source_lines};

/// From this release on, LLVM leaves an exchange whose result is unused as it is.
const KEEPS_EXCHANGES: u32 = 17;
/// The store that replaces such an exchange has no place of its own, and takes that of an instruction
/// before it. These are how many lines away the exchange is looked for.
const NEAR: usize = 8;
const JUST_AFTER: usize = 3;

/// Whether an access that looks plain in machine code is an atomic.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Atomicity {
    Atomic,
    Plain,
    /// It may be an exchange that the compiler has turned into a store.
    MaybeExchange,
    Unknown,
}

/// A line of source, split at an instruction's column.
pub(super) struct Expression {
    lines: Vec<String>,
    line: usize,
    column: usize,
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

fn names_atomic(name: &str) -> bool {
    name.to_lowercase().contains("atomic")
}

impl Expression {
    pub(super) fn at(frame: &Frame) -> Option<Self> {
        let lines = source_lines(frame.file.as_ref()?)?;
        let (line, column) =
            (frame.line.checked_sub(1)? as usize, frame.column.max(1) as usize - 1);
        lines.get(line)?.is_char_boundary(column).then_some(Self { lines, line, column })
    }

    fn sides(&self) -> (&str, &str) {
        self.lines[self.line].split_at(self.column)
    }

    /// The word at the column, and what follows it.
    fn word(&self) -> (&str, &str) {
        let rest = self.sides().1;
        let (word, rest) = rest.split_at(rest.find(|c| !is_word(c)).unwrap_or(rest.len()));
        (word, rest.trim_start())
    }

    fn assigns(&self) -> bool {
        let rest = self.sides().1;
        let sign = rest.trim_start_matches(['+', '-', '*', '/', '%', '&', '|', '^']);
        ["++", "--", "<<=", ">>="].iter().any(|it| rest.starts_with(it))
            || sign.starts_with('=') && !sign.starts_with("==")
    }

    /// The macro or function that is called at the column.
    fn call(&self) -> Option<&str> {
        let (word, rest) = self.word();
        (!word.is_empty() && rest.starts_with('(')).then_some(word)
    }

    /// Whether a line from `before` above to `after` below calls an atomic exchange.
    fn is_near_exchange(&self, before: usize, after: usize) -> bool {
        let lines = self.lines.iter().take(self.line + after + 1);
        let mut words =
            lines.skip(self.line.saturating_sub(before)).flat_map(|it| it.split(|c| !is_word(c)));
        words.any(|word| names_atomic(word) && word.to_lowercase().contains("xch"))
    }
}

impl Atomicity {
    /// `frames` are an instruction's own, innermost first. `may_be_exchange` is for a store.
    pub(super) fn of(object: &CodeObject, frames: &[Frame], may_be_exchange: bool) -> Self {
        let Some(innermost) = frames.first() else { return Self::Unknown };
        let here = Expression::at(innermost);
        let is_librarys = innermost.file.is_some() && !innermost.is_users();
        if is_librarys && innermost.function.as_deref().is_some_and(names_atomic)
            || here.as_ref().and_then(Expression::call).is_some_and(names_atomic)
        {
            return Self::Atomic;
        }
        let is_old = || object.oldest_clang().is_some_and(|release| release < KEEPS_EXCHANGES);
        if !may_be_exchange || !is_old() {
            let is_plain = here.is_some_and(|it| innermost.column > 0 && it.call().is_none());
            return if is_plain { Self::Plain } else { Self::Unknown };
        }
        let users = frames.iter().find(|frame| frame.is_users()).and_then(Expression::at);
        let is_near =
            |before, after| users.as_ref().is_some_and(|it| it.is_near_exchange(before, after));
        match here.is_some_and(|it| it.assigns()) {
            true if !is_near(0, JUST_AFTER) => Self::Plain,
            false if is_near(NEAR, NEAR) => Self::Atomic,
            _ => Self::MaybeExchange,
        }
    }
}
