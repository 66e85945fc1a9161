//! Prints a finding as rustc prints a diagnostic.

use std::{fmt, ptr};

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use super::{Finding, Frame, Label, Severity, printable};
use crate::base::text::source_lines;

const MAX_STACK_LINES: usize = 6;
const MAX_CALLERS: usize = 3;

/// The alternate form, `{:#}`, is in colour.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = match self.severity {
            Severity::Warning => Level::WARNING,
            Severity::Error => Level::ERROR,
        };
        let title = level.primary_title(printable(&self.message)).id(self.hazard.name());
        let mut groups = vec![Group::with_title(title)];
        for (index, label) in self.labels.iter().enumerate() {
            let text = printable(&label.text);
            let group = match groups.pop_if(|_| index == 0) {
                Some(group) => with_place(group, label, Some(&text)),
                // A second look at the same line would say nothing new.
                None if is_on_one_line(label, &self.labels[index - 1]) => {
                    let note = Level::NOTE.message(format!("on the same line, {text}"));
                    groups.pop().expect("the first label's group is there").element(note)
                }
                None => {
                    with_place(Group::with_title(Level::NOTE.secondary_title(text)), label, None)
                }
            };
            groups.push(group);
        }

        let kernel = self.kernel.iter().map(|kernel| format!("in kernel `{}`", printable(kernel)));
        let notes = kernel
            .chain(self.test.iter().map(|test| format!("in test `{}`", printable(test))))
            .chain(self.notes.iter().map(|note| printable(note).into_owned()))
            .chain((self.count > 1).then(|| format!("this happened {} times", self.count)))
            .chain([format!("on hardware: {}", clause(self.hazard.on_hardware()))]);
        let last = groups.pop().expect("the title's group is there");
        groups.push(
            last.elements(notes.map(|note| Level::NOTE.message(note))).element(
                Level::HELP.message(
                    printable(&clause(self.advice.as_deref().unwrap_or(self.hazard.fix())))
                        .into_owned(),
                ),
            ),
        );
        let renderer = if f.alternate() { Renderer::styled() } else { Renderer::plain() };
        f.write_str(&renderer.render(&groups))
    }
}

/// Whether two labels lead to one line, by the same calls.
fn is_on_one_line(one: &Label, other: &Label) -> bool {
    let place = |label: &Label| {
        let lead = label.location().filter(|frame| frame.line > 0)?;
        Some((lead.file.clone(), lead.line, stack(label, Some(lead))))
    };
    place(one).is_some() && place(one) == place(other)
}

/// A sentence as the tail of a note, with no capital and no full stop.
fn clause(sentence: &str) -> String {
    let sentence = sentence.trim_end_matches('.');
    let (first, rest) = sentence.split_at(sentence.chars().next().map_or(0, char::len_utf8));
    let is_acronym = rest.starts_with(char::is_uppercase);
    if is_acronym { format!("{first}{rest}") } else { first.to_lowercase() + rest }
}

/// Adds where `label` points, with `caption` beside the source line or, failing that, below.
fn with_place<'a>(mut group: Group<'a>, label: &'a Label, caption: Option<&str>) -> Group<'a> {
    let mut caption = caption.map(str::to_owned);
    let lead = label.location();
    if let Some(frame @ Frame { file: Some(file), .. }) = lead {
        group = match source_line(file, frame.line) {
            Some(line) => {
                let span = token_at(&line, frame.column);
                let annotation = AnnotationKind::Primary.span(span).label(caption.take());
                let snippet = Snippet::source(line).line_start(frame.line as usize);
                group.element(snippet.path(printable(file)).annotation(annotation))
            }
            None => group.element(origin(file, frame)),
        };
    }
    group.elements(caption.into_iter().chain(stack(label, lead)).map(|n| Level::NOTE.message(n)))
}

fn origin<'a>(file: &'a str, frame: &Frame) -> Origin<'a> {
    let origin = Origin::path(printable(file));
    match (frame.line as usize, frame.column as usize) {
        (0, _) => origin,
        (line, 0) => origin.line(line),
        (line, column) => origin.line(line).char_column(column),
    }
}

/// The callers of `lead`, or the library frames around it, unless it is the only one and so has been shown.
fn stack(label: &Label, lead: Option<&Frame>) -> Option<String> {
    let position = lead.and_then(|lead| label.frames.iter().position(|f| ptr::eq(f, lead)));
    if label.frames.len() == usize::from(position.is_some()) {
        return None;
    }
    // The user's line shows which library was called, so only the user's other lines are news.
    if let Some(position) = position.filter(|&it| label.frames[it].is_users()) {
        let callers = label.frames[position + 1..].iter().filter(|it| it.is_users() && it.line > 0);
        let lines = Vec::from_iter(callers.take(MAX_CALLERS).map(|it| format!("called from {it}")));
        return (!lines.is_empty()).then(|| lines.join("\n"));
    }
    let is_rusts = |frame: &Frame| frame.file.as_ref().is_some_and(|it| it.starts_with("/rustc/"));
    let shown =
        label.frames.iter().skip(position.unwrap_or(0).saturating_sub(2)).filter(|it| {
            !is_rusts(it) && (it.function.is_some() || it.line > 0 || position.is_none())
        });
    let mut lines: Vec<_> = shown.map(Frame::to_string).collect();
    // A stripped library's frames all read the same.
    lines.dedup();
    lines.truncate(MAX_STACK_LINES);
    (!lines.is_empty()).then(|| format!("in {}", lines.join("\ncalled from ")))
}

fn source_line(file: &str, line: u32) -> Option<String> {
    let text = source_lines(file)?.into_iter().nth(line.checked_sub(1)? as usize)?;
    let pieces: Vec<_> = text.trim_end().split('\t').map(printable).collect();
    Some(pieces.join("\t")).filter(|line| !line.is_empty())
}

/// The word or sign that starts at a byte column, or the whole line if there is no such column.
fn token_at(line: &str, column: u32) -> std::ops::Range<usize> {
    let start = (column as usize).wrapping_sub(1);
    let Some(rest) = line.get(start..).filter(|rest| !rest.is_empty()) else {
        return line.len() - line.trim_start().len()..line.len();
    };
    let word = rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len());
    start..start + word.max(rest.chars().next().map_or(0, char::len_utf8))
}
