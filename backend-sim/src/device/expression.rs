//! What the source says of the access that one instruction makes.
//!
//! Debug information gives a line and a column. A load's is that of its expression's first word, and
//! a store's that of its assignment sign. The file may be missing or changed, so nothing here decides an error.

use crate::base::{Frame, source_lines};

/// A line of source, split at an instruction's column.
pub(super) struct Expression {
    lines: Vec<String>,
    line: usize,
    column: usize,
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Passes over bracketed groups and the spaces around them. Returns how many bytes are left, and
/// how many groups there were.
fn subscripts(
    text: impl Iterator<Item = char> + Clone,
    [open, close]: [char; 2],
) -> Option<(usize, usize)> {
    let (mut left, mut depth, mut groups) = (text.clone().map(char::len_utf8).sum::<usize>(), 0, 0);
    for c in text {
        match c {
            _ if c == open => (depth, groups) = (depth + 1, groups + usize::from(depth == 0)),
            _ if c == close && depth > 0 => depth -= 1,
            _ if depth == 0 && !c.is_whitespace() => break,
            _ => {}
        }
        left -= c.len_utf8();
    }
    (depth == 0).then_some((left, groups))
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

    pub(super) fn assigns(&self) -> bool {
        let rest = self.sides().1;
        let sign = rest.trim_start_matches(['+', '-', '*', '/', '%', '&', '|', '^']);
        ["++", "--", "<<=", ">>="].iter().any(|it| rest.starts_with(it))
            || sign.starts_with('=') && !sign.starts_with("==")
    }

    /// The macro or function that is called at the column.
    pub(super) fn call(&self) -> Option<&str> {
        let (word, rest) = self.word();
        (!word.is_empty() && rest.starts_with('(')).then_some(word)
    }

    /// The name that an access subscripts and how often, if it is to that element itself.
    pub(super) fn element(&self, writes: bool) -> Option<(&str, usize)> {
        let (before, after) = self.sides();
        let (before, name, rank) = if self.assigns() {
            // A copy that the compiler has made of an assignment has that sign for its load too.
            let (rest, rank) = subscripts(before.chars().rev(), [']', '['])?;
            let start = before[..rest].trim_end_matches(is_word);
            (writes || !after.starts_with('=')).then_some(())?;
            (!start.trim_end().ends_with('*')).then_some((
                start,
                &before[start.len()..rest],
                rank,
            ))?
        } else {
            let (name, after) = self.word();
            let (rest, rank) = subscripts(after.chars(), ['[', ']'])?;
            let rest = &after[after.len() - rest..];
            let goes_on = [".", "->", "("].iter().any(|it| rest.starts_with(it));
            (!writes && !goes_on).then_some((before, name, rank))?
        };
        let is_member = [".", "->", "::"].iter().any(|it| before.trim_end().ends_with(it));
        (!is_member && rank > 0 && !name.is_empty()).then_some((name, rank))
    }

    /// Whether a declaration at this line of the same file is of group memory.
    pub(super) fn declares_shared(&self, line: u64) -> bool {
        let text = self.lines.get((line as usize).wrapping_sub(1));
        let mut words = text.into_iter().flat_map(|text| text.split(|c| !is_word(c)));
        words.any(|word| ["__shared__", "__local", "local"].contains(&word))
    }

    /// Whether a line from `before` above to `after` below calls an atomic exchange.
    pub(super) fn is_near_exchange(&self, before: usize, after: usize) -> bool {
        let lines = self.lines.iter().take(self.line + after + 1);
        let mut words =
            lines.skip(self.line.saturating_sub(before)).flat_map(|it| it.split(|c| !is_word(c)));
        let exchanges = [
            "atomicExch",
            "atomic_xchg",
            "atomic_exchange",
            "__atomic_exchange",
            "__hip_atomic_exchange",
        ];
        words.any(|word| exchanges.iter().any(|it| word.starts_with(it)))
    }
}
