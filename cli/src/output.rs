//! What the commands' text and JSON have in common.

use std::fmt;
use std::str::FromStr;

use doorbell_sim::internal::printable;
use serde::Serialize;

use crate::failure::{Failure, print};

/// The choices of `--format` for a command that has no form of its own.
#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    /// For people
    Text,
    /// For programs
    Json,
}

/// Prints `body` as a JSON object, headed by the version of its layout.
pub(crate) fn print_json(version: u32, body: &impl Serialize) -> Result<(), Failure> {
    #[derive(Serialize)]
    struct Versioned<T> {
        version: u32,
        #[serde(flatten)]
        body: T,
    }
    let json = serde_json::to_string_pretty(&Versioned { version, body });
    print(&(json.expect("every key is text") + "\n"))
}

/// Prints lines that may hold names from a file or a driver.
pub(crate) fn print_lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> Result<(), Failure> {
    let escaped =
        lines.into_iter().map(|line| format!("{}\n", printable(line.as_ref().trim_end())));
    print(&escaped.collect::<String>())
}

/// The items with commas between them, or `none`.
pub(crate) fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".into() } else { items.join(", ") }
}

/// A number of bytes, which prints and parses with a binary unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Bytes(pub(crate) u64);

const UNITS: [&str; 5] = ["B", "KiB", "MiB", "GiB", "TiB"];

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
        let scale = 1_u64 << (10 * power);
        let decimals = if self.0.is_multiple_of(scale) { 0 } else { 2 };
        f.pad(&format!("{:.decimals$} {}", self.0 as f64 / scale as f64, UNITS[power]))
    }
}

impl FromStr for Bytes {
    type Err = String;

    /// Takes `4096`, `4KiB` and `4k` alike.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let is_unit =
            |name: &&str| [name, &name[..1], ""].iter().any(|it| it.eq_ignore_ascii_case(unit));
        let scale = UNITS.iter().position(is_unit).map(|power| 1_u64 << (10 * power));
        let bytes = scale.zip(number.trim().parse().ok()).and_then(|(a, b)| a.checked_mul(b));
        bytes
            .map(Self)
            .ok_or_else(|| format!("`{text}` is not a size such as 4096, 64KiB or 16MiB"))
    }
}
