//! Users' text, made safe to show.

use std::borrow::Cow;
use std::fs;

/// `text` with escapes for the characters that would steer a terminal or break an XML file.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers = |c: char| {
        c.is_control()
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(steers) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::new();
    for c in text.chars() {
        if steers(c) { escaped.extend(c.escape_default()) } else { escaped.push(c) }
    }
    Cow::Owned(escaped)
}

/// The lines of a source file. Debug information may name anything, so only plain files are opened.
pub fn source_lines(file: &str) -> Option<Vec<String>> {
    const MAX_SIZE: u64 = 16 << 20;
    fs::metadata(file).ok().filter(|it| it.is_file() && (1..=MAX_SIZE).contains(&it.len()))?;
    Some(String::from_utf8_lossy(&fs::read(file).ok()?).lines().map(str::to_owned).collect())
}
