//! What each process tells `doorbell run`.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use doorbell_sim::Finding;
use doorbell_sim::report::Report;
use rustix::io::Errno;
use rustix::process::{Pid, Resource, getrlimit, test_kill_process};
use serde::{Deserialize, Serialize};

/// One line of a journal.
#[derive(Debug, Serialize, Deserialize)]
pub enum Record {
    /// `hsa_init` started a simulator in a process with this command line.
    Started(Vec<String>),
    /// A finding that is new to this simulator.
    Found(Finding),
    /// An earlier finding, whose count is the number of times since it was last written.
    Repeated(Finding),
    /// The library refused this query, which a newer ROCr may answer.
    Refused(String),
    /// The work done since the last such record.
    Worked(Box<Report>),
    /// A simulator streams its timeline to this file.
    Tracing(PathBuf),
    /// The answer to a request for a diagnosis: what the process is busy with, if anything.
    Diagnosed(Vec<String>),
    /// How a scheduled process came to fail, line by line.
    Interleaving(Vec<String>),
    /// A seed schedules a process that `doorbell instrument` did not build.
    NotInstrumented,
    /// The process ended with this kernel unfinished.
    Unfinished(String),
    /// The library ended the process, because it could never have gone on.
    Hung,
    /// The library itself failed, for this reason.
    Failed(String),
    /// The simulator was shut down, or its process is exiting.
    Stopped,
}

impl Record {
    /// Whether a run could pass wrongly without this record.
    pub fn bears_on_verdict(&self) -> bool {
        matches!(self, Self::Found(_) | Self::Unfinished(_) | Self::Hung | Self::Failed(_))
    }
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
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Journal(pub(super) PathBuf);

impl Journal {
    /// The id of the process that writes it.
    pub fn pid(&self) -> Option<u32> {
        self.0.file_stem()?.to_str()?.rsplit('-').next()?.parse().ok()
    }

    /// What stands for its process among the ledger's vitals.
    pub fn key(&self) -> u64 {
        super::vitals::key(self.0.file_name().unwrap_or_default().as_encoded_bytes())
    }

    /// Whether the process that writes it is still there.
    pub fn is_of_running_process(&self) -> bool {
        let pid = self.pid().and_then(|pid| Pid::from_raw(pid as i32));
        pid.is_some_and(|pid| test_kill_process(pid) != Err(Errno::SRCH))
    }

    /// Opens the file each time, since a program may close or reuse any descriptor.
    pub(crate) fn append(&self, record: &Record) -> io::Result<()> {
        let mut line = serde_json::to_vec(record)?;
        line.push(b'\n');
        let mut file = OpenOptions::new().append(true).create(true).open(&self.0)?;
        let length = file.metadata()?.len();
        // A write past the limit would end the program with SIGXFSZ.
        if getrlimit(Resource::Fsize).current.is_some_and(|it| length + line.len() as u64 > it) {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        // Half a record would spoil the next. If it cannot be taken back, the reader says so.
        file.write_all(&line).inspect_err(|_| _ = file.set_len(length))
    }

    /// The whole records from `offset` on, which is moved past them. A damaged one is an error.
    pub fn read(&self, offset: &mut u64) -> io::Result<Vec<serde_json::Result<Record>>> {
        Ok(new_lines(&self.0, offset)?.iter().map(|line| serde_json::from_str(line)).collect())
    }

    /// Whether the file ends at `offset`, with nothing cut off and no part of a record after it.
    pub fn ends_at(&self, offset: u64) -> bool {
        self.0.metadata().is_ok_and(|file| file.len() == offset)
    }
}
