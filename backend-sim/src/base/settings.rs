//! Reads the files that people keep, however their editor saved them.
//!
//! In TOML, keys match in any letter case and with `-` for `_`, and every complaint names its line.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use bytesize::ByteSize;
use doorbell::{Error, ErrorKind};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::base::text::printable;

const MAX_FILE_SIZE: usize = 1 << 20;

/// A value, or what is wrong with the file in words.
pub(crate) type Parsed<T> = Result<T, String>;

/// The error for a `problem` in the file at `path`, or in text that came from no file.
#[track_caller]
pub(crate) fn refusal(operation: &'static str, path: Option<&Path>, problem: &str) -> Error {
    let message = match path {
        Some(path) => format!("{}: {problem}", path.display()),
        None => problem.to_owned(),
    };
    Error::new(ErrorKind::InvalidArgument, operation, printable(&message))
}

/// The text of a file in UTF-8, or in the UTF-16 that its byte-order mark names.
pub(crate) fn read_text(path: &Path) -> Parsed<String> {
    read_text_up_to(path, MAX_FILE_SIZE)
}

pub(crate) fn read_text_up_to(path: &Path, limit: usize) -> Parsed<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() > limit {
        return Err(format!("the file is larger than the limit of {} MiB", limit >> 20));
    }
    let (text, encoding, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    let is_bad = |c| c == '\0' || is_damaged && c == char::REPLACEMENT_CHARACTER;
    match text.find(is_bad).map(|at| (line_after(text[..at].as_bytes()), text.contains('\0'))) {
        None => Ok(text.into_owned()),
        Some((line, true)) => Err(format!(
            "line {line}: the text has NUL bytes, as UTF-16 with no byte-order mark does; save it as UTF-8"
        )),
        Some((line, false)) => {
            Err(format!("line {line}: the text is not {}; save it as UTF-8", encoding.name()))
        }
    }
}

fn line_after(bytes: &[u8]) -> usize {
    1 + bytes.iter().filter(|&&byte| byte == b'\n').count()
}

/// Text pasted from a web page or a word processor looks right, and is not TOML.
fn look_alike(line: &str) -> Option<&'static str> {
    line.chars().find_map(|c| match c {
        '“' | '”' | '‘' | '’' => Some("; the line has curly quotes, so type straight ones"),
        _ if c.is_whitespace() && !c.is_ascii() => {
            Some("; the line has a no-break or wide space, so type a plain one")
        }
        _ => None,
    })
}

/// Whether two names differ only in letter case, separators or surrounding space.
pub(crate) fn same_name(a: &str, b: &str) -> bool {
    letters(a).eq(letters(b))
}

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.trim().chars().filter(|c| !matches!(c, '-' | '_' | ' ')).map(|c| c.to_ascii_lowercase())
}

/// A complaint about `name`, with the nearest of the `valid` ones.
pub(crate) fn unknown<'a>(what: &str, name: &str, valid: impl Iterator<Item = &'a str>) -> String {
    let name: String = name.chars().take(80).collect();
    let lower = name.to_lowercase();
    let likeness = |valid: &str| strsim::jaro_winkler(&lower, valid);
    match valid.min_by(|a, b| likeness(b).total_cmp(&likeness(a))) {
        Some(nearest) => format!("unknown {what} `{name}`; the nearest valid name is `{nearest}`"),
        None => format!("unknown {what} `{name}`"),
    }
}

/// Refuses a version of a stored format that this release does not know.
pub(crate) fn check_version(version: u64, newest: u64) -> Parsed<()> {
    match version {
        0 => Err("versions start at 1".into()),
        _ if version <= newest => Ok(()),
        _ => Err(format!(
            "version {version} is newer than this release of doorbell, which reads version \
             {newest}; upgrade doorbell"
        )),
    }
}

/// Reads a JSON file's text, once its `version` is known to be one that this release reads.
pub(crate) fn parse_json<T: DeserializeOwned>(text: &str, newest_version: u64) -> Parsed<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u64,
    }
    let text = text.trim_start_matches('\u{feff}');
    let Versioned { version } = serde_json::from_str(text).map_err(|error| error.to_string())?;
    check_version(version, newest_version)?;
    serde_json::from_str(text).map_err(|error| error.to_string())
}

/// A parsed file whose `version` this release reads.
pub(crate) struct Document<'a> {
    text: &'a str,
    root: DeTable<'a>,
}

impl<'a> Document<'a> {
    pub(crate) fn parse(text: &'a str, newest_version: u64) -> Parsed<Self> {
        if text.len() > 2 * MAX_FILE_SIZE {
            return Err("the text is larger than the limit of 1 MiB".into());
        }
        let text = text.trim_start_matches('\u{feff}');
        let root = DeTable::parse(text).map_err(|error| {
            let start = error.span().map_or(0, |span| span.start).min(text.len());
            let line = line_after(&text.as_bytes()[..start]);
            let hint = text.lines().nth(line - 1).and_then(look_alike).unwrap_or_default();
            format!("line {line}: {}{hint}", error.message())
        })?;
        let document = Self { text, root: root.into_inner() };
        document.check_version(newest_version)?;
        Ok(document)
    }

    // The version comes before any key is judged, since a newer file may have new keys.
    fn check_version(&self, newest: u64) -> Parsed<()> {
        let Some((_, value)) =
            self.root.iter().find(|(key, _)| same_name(key.get_ref(), "version"))
        else {
            return Err(format!("there is no version; start the file with `version = {newest}`"));
        };
        let entry = Entry { key: "version", value, text: self.text };
        check_version(entry.number()?, newest).map_err(|problem| entry.problem(problem))
    }

    /// The top-level entries in file order, each of which must have one of `keys`.
    pub(crate) fn entries(&self, keys: &[&'static str]) -> Parsed<Vec<Entry<'_>>> {
        entries(self.text, &self.root, keys)
    }
}

fn entries<'a>(
    text: &'a str,
    table: &'a DeTable<'a>,
    keys: &[&'static str],
) -> Parsed<Vec<Entry<'a>>> {
    let mut written: Vec<_> = table.iter().collect();
    written.sort_by_key(|(key, _)| key.span().start);
    let mut entries = Vec::<Entry>::new();
    for (name, value) in written {
        let mut entry = Entry { key: "", value, text };
        match keys.iter().find(|key| same_name(key, name.get_ref())) {
            Some(key) => entry.key = key,
            None => {
                return Err(entry.problem(unknown("key", name.get_ref(), keys.iter().copied())));
            }
        }
        // `[[Suppress]]` after `[[suppress]]` adds to the list, as it would in one letter case.
        let is_list =
            value.get_ref().as_array().is_some_and(|a| a.iter().all(|v| v.get_ref().is_table()));
        if !is_list && entries.iter().any(|earlier| earlier.key == entry.key) {
            return Err(entry.problem(format!("`{}` is set twice", entry.key)));
        }
        entries.push(entry);
    }
    Ok(entries)
}

/// A key in its usual spelling, and its value.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub(crate) key: &'static str,
    value: &'a Spanned<DeValue<'a>>,
    text: &'a str,
}

impl<'a> Entry<'a> {
    /// `problem`, with this entry's line.
    pub(crate) fn problem(&self, problem: impl Display) -> String {
        format!("line {}: {problem}", line_after(&self.text.as_bytes()[..self.value.span().start]))
    }

    /// A complaint that the value is not `what` it should be.
    pub(crate) fn expected(&self, what: &str) -> String {
        self.problem(format!("`{}` must be {what}", self.key))
    }

    pub(crate) fn string(&self) -> Parsed<&'a str> {
        self.value.get_ref().as_str().ok_or_else(|| self.expected("text in quotes"))
    }

    pub(crate) fn boolean(&self) -> Parsed<bool> {
        self.value.get_ref().as_bool().ok_or_else(|| self.expected("true or false, with no quotes"))
    }

    pub(crate) fn number<T: TryFrom<u64>>(&self) -> Parsed<T> {
        let integer = self.value.get_ref().as_integer();
        let integer = integer.ok_or_else(|| self.expected("a whole number, with no quotes"))?;
        let number = u64::from_str_radix(integer.as_str(), integer.radix()).ok();
        number.and_then(|number| number.try_into().ok()).ok_or_else(|| self.out_of_range())
    }

    /// A number of bytes, or text such as `"64 GiB"`.
    pub(crate) fn size<T: TryFrom<u64>>(&self) -> Parsed<T> {
        let Ok(text) = self.string() else { return self.number() };
        let bytes = parse_size(text).ok_or_else(|| {
            self.expected("a number of bytes, or a size in KiB, MiB, GiB or TiB such as \"64 GiB\"")
        })?;
        bytes.try_into().map_err(|_| self.out_of_range())
    }

    fn out_of_range(&self) -> String {
        self.problem(format!("`{}` is negative or too large", self.key))
    }

    /// The elements of an array. Any other value is a list of one.
    pub(crate) fn items(&self) -> Vec<Self> {
        match self.value.get_ref().as_array() {
            Some(array) => array.iter().map(|value| Self { value, ..*self }).collect(),
            None => vec![*self],
        }
    }

    /// The entries of a table, each of which must have one of `keys`.
    pub(crate) fn entries(&self, keys: &[&'static str]) -> Parsed<Vec<Self>> {
        let table = self.value.get_ref().as_table().ok_or_else(|| self.expected("a table"))?;
        entries(self.text, table, keys)
    }
}

/// `GB` is refused, since it means a power of ten to some and a power of two to GPU makers.
fn parse_size(text: &str) -> Option<u64> {
    let text = text.replace('_', "").replace(char::is_whitespace, " ").to_lowercase();
    let unit = text.trim_end().trim_start_matches(|c: char| !c.is_alphabetic());
    let ByteSize(bytes) = text.trim_start().trim_start_matches('+').parse().ok()?;
    // The parser gives the largest number for a size that does not fit.
    (["", "b", "kib", "mib", "gib", "tib"].contains(&unit) && bytes != u64::MAX).then_some(bytes)
}
