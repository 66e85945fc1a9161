//! What each process tells `doorbell run`.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use doorbell_sim::Finding;
use doorbell_sim::report::Report;
use serde::{Deserialize, Serialize};

/// One line of a journal.
#[derive(Debug, Serialize, Deserialize)]
pub enum Record {
    /// `hsa_init` started a simulator in a process with this command line.
    Started(Vec<String>),
    /// A finding, whose count is the number of times since it was last written.
    Found(Finding),
    /// The work done since the last such record.
    Worked(Box<Report>),
    /// A simulator streams its timeline to this file.
    Tracing(PathBuf),
    /// The answer to a request for a diagnosis: what the process is busy with, if anything.
    Diagnosed(Option<String>),
    /// The library ended the process, because it could never have gone on.
    Hung,
    /// The library itself failed, for this reason.
    Failed(String),
    /// The simulator was shut down.
    Stopped,
}

/// The whole lines of a growing file from `offset` on, which is moved past them.
pub fn new_lines(path: &Path, offset: &mut u64) -> io::Result<Vec<String>> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(*offset))?;
    file.read_to_end(&mut bytes)?;
    let whole = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
    *offset += whole as u64;
    Ok(String::from_utf8_lossy(&bytes[..whole]).lines().map(str::to_owned).collect())
}

/// The file that one process appends to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Journal(pub(super) PathBuf);

impl Journal {
    /// The id of the process that writes it.
    pub fn pid(&self) -> Option<u32> {
        self.0.file_stem()?.to_str()?.rsplit('-').next()?.parse().ok()
    }

    /// Opens the file each time, since a program may close or reuse any descriptor.
    pub(crate) fn append(&self, record: &Record) -> io::Result<()> {
        let mut line = serde_json::to_vec(record)?;
        line.push(b'\n');
        OpenOptions::new().append(true).create(true).open(&self.0)?.write_all(&line)
    }

    /// The whole records from `offset` on, which is moved past them.
    pub fn read(&self, offset: &mut u64) -> io::Result<Vec<Record>> {
        new_lines(&self.0, offset)?.iter().map(|line| Ok(serde_json::from_str(line)?)).collect()
    }
}
