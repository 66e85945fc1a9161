//! The file that `--report` names, which other runs may have been given too.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use doorbell_sim::report::{Format, Report};

use super::{cannot_write, say};
use crate::failure::{Failure, OWN_FAILURE};

pub(super) struct ReportFile {
    path: PathBuf,
    /// What the file held before this run, and what the run then put there.
    earlier: Vec<u8>,
    placeholder: Vec<u8>,
}

impl ReportFile {
    /// Writes the report of an unfinished run. So a bad name does not cost a whole run, and an old
    /// report cannot pass for this one's.
    pub(super) fn claim(path: &Path, keep_others: bool) -> Result<Self, Failure> {
        let format = Format::of(path)?;
        let path = match keep_others {
            true => create_numbered(path).map_err(cannot_write(path))?,
            false => path.to_owned(),
        };
        let earlier = contents(&path);
        let mut unfinished = Report::new();
        unfinished.exit_status = Some(OWN_FAILURE.into());
        unfinished.write(&path)?;
        Ok(Self { path, earlier, placeholder: unfinished.render(format).into() })
    }

    /// Warns if that loses what another run had to say, whether it came before or ran alongside.
    pub(super) fn write(self, report: &Report) -> Result<(), Failure> {
        let latest = Some(contents(&self.path)).filter(|text| *text != self.placeholder);
        report.write(&self.path)?;
        let written = contents(&self.path);
        let is_lost = |text: Vec<u8>| !text.is_empty() && text != written;
        if latest.into_iter().chain([self.earlier]).any(is_lost) {
            say(format_args!(
                "warning: {} held the report of another run, which is now overwritten; \
                 `--keep-reports` gives each run a file of its own",
                self.path.display()
            ));
        }
        Ok(())
    }
}

/// Empty for a file that is absent, or is a pipe or a device, which reading would disturb.
fn contents(path: &Path) -> Vec<u8> {
    if path.is_file() { fs::read(path).unwrap_or_default() } else { Vec::new() }
}

/// Creates the first of `gpu.xml`, `gpu.2.xml`, `gpu.3.xml` and so on that does not exist.
fn create_numbered(path: &Path) -> io::Result<PathBuf> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let whole = path.as_os_str().as_bytes();
    let ending = match whole.to_ascii_lowercase().ends_with(b".sarif.json") {
        true => ".sarif.json".len(),
        false => whole.iter().rev().position(|&byte| byte == b'.').map_or(0, |dot| dot + 1),
    };
    let (stem, ending) = whole.split_at(whole.len() - ending);
    let (mut candidate, mut number) = (path.to_owned(), 1_u64);
    loop {
        match File::create_new(&candidate) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
            created => return created.map(|_| candidate),
        }
        candidate =
            OsString::from_vec([stem, format!(".{number}").as_bytes(), ending].concat()).into();
    }
}
