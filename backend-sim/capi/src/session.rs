//! How `doorbell run` and the processes under it talk: files in a private folder.
//!
//! `run` writes the [`Settings`]. Each process appends [`Record`]s to a journal of its own, a line
//! at a time, so that what it has said survives however it ends.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use doorbell::{Error, ErrorKind};
use doorbell_sim::report::Report;
use doorbell_sim::{Builder, Checks, Finding, Profile, Suppressions};
use serde::{Deserialize, Serialize};

use crate::faults::CAN_TRAP_STORES;

/// The environment variable that names the folder.
pub const VARIABLE: &str = "DOORBELL_SESSION";

/// Both ends are installed together, so they must match exactly.
const VERSION: &str = env!("CARGO_PKG_VERSION");
const SETTINGS: &str = "settings.json";
const DIAGNOSE: &str = "diagnose";
const JOURNAL: &str = "journal";

/// How each process sets up its simulator.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// The model of GPU.
    pub profile: Profile,
    /// How many GPUs.
    pub gpus: u32,
    /// What is checked.
    pub checks: Checks,
    /// The seed of the device's choices.
    pub seed: u64,
    /// Faults to inject, as the user wrote them.
    pub faults: Vec<String>,
    /// Threads that run kernels, if not one for each core.
    pub threads: Option<u32>,
    /// Whether each host store to a ring is watched.
    pub trap_stores: bool,
    /// Whether what is alive at the end is reported.
    pub leaks: bool,
    /// Findings to hide.
    pub suppressions: Suppressions,
    /// Whether a timeline is recorded.
    pub trace: bool,
}

/// What a process gets outside `doorbell run`.
impl Default for Settings {
    fn default() -> Self {
        Self {
            profile: Profile::default(),
            gpus: 1,
            checks: Checks::All,
            seed: 0,
            faults: Vec::new(),
            threads: None,
            trap_stores: false,
            leaks: false,
            suppressions: Suppressions::default(),
            trace: false,
        }
    }
}

impl Settings {
    /// Checks what a process would otherwise fail on at `hsa_init`.
    pub fn validate(&self) -> doorbell::Result<()> {
        if self.trap_stores && !CAN_TRAP_STORES {
            return Err(Error::new(ErrorKind::Unsupported, "trap stores", "that needs x86-64"));
        }
        self.builder()?.build().map(drop)
    }

    pub(crate) fn builder(&self) -> doorbell::Result<Builder> {
        let mut builder = Builder::default()
            .device(self.profile.clone())
            .gpus(self.gpus)
            .checks(self.checks)
            .seed(self.seed)
            .suppress(self.suppressions.clone());
        if let Some(threads) = self.threads {
            builder = builder.threads(threads);
        }
        self.faults.iter().try_fold(builder, |builder, fault| Ok(builder.inject(fault.parse()?)))
    }
}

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
    /// The answer to [`Session::request_diagnosis`]: what the process is busy with, if anything.
    Diagnosed(Option<String>),
    /// The library ended the process, because it could never have gone on.
    Hung,
    /// The library itself failed, for this reason.
    Failed(String),
    /// The simulator was shut down.
    Stopped,
}

/// The folder of one run of a command.
#[derive(Clone, Debug)]
pub struct Session {
    folder: PathBuf,
}

impl Session {
    /// Makes the folder, and stores the settings in it.
    pub fn create(folder: PathBuf, settings: &Settings) -> io::Result<Self> {
        fs::create_dir(&folder)?;
        fs::write(folder.join(SETTINGS), serde_json::to_vec(&(VERSION, settings))?)?;
        Ok(Self { folder })
    }

    /// The session that this process is part of.
    pub(crate) fn inherited() -> Option<Self> {
        let folder = std::env::var_os(VARIABLE).filter(|folder| !folder.is_empty())?;
        Some(Self { folder: folder.into() })
    }

    /// The value for [`VARIABLE`].
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn settings(&self) -> io::Result<Settings> {
        let (version, settings): (String, serde_json::Value) =
            serde_json::from_slice(&fs::read(self.folder.join(SETTINGS))?)?;
        if version != VERSION {
            let problem = format!("doorbell {version} cannot use the library of {VERSION}");
            return Err(io::Error::other(problem));
        }
        Ok(serde_json::from_value(settings)?)
    }

    /// Asks every process to say what it is waiting for.
    pub fn request_diagnosis(&self) -> io::Result<()> {
        fs::write(self.folder.join(DIAGNOSE), "")
    }

    pub(crate) fn wants_diagnosis(&self) -> bool {
        self.folder.join(DIAGNOSE).exists()
    }

    /// A new journal for this process.
    pub(crate) fn new_journal(&self) -> Journal {
        Journal(self.folder.join(unique_name(JOURNAL)))
    }

    /// Where a simulator of this process is to write its timeline.
    pub(crate) fn new_trace(&self) -> PathBuf {
        self.folder.join(unique_name("trace"))
    }

    /// Every journal, oldest first.
    pub fn journals(&self) -> io::Result<Vec<Journal>> {
        let mut journals = Vec::new();
        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            if path.extension().is_some_and(|extension| extension == JOURNAL) {
                journals.push(Journal(path));
            }
        }
        journals.sort();
        Ok(journals)
    }
}

/// The time tells this process from an earlier one with the same id.
fn unique_name(extension: &str) -> PathBuf {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    format!("{now:020}-{}.{extension}", std::process::id()).into()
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
pub struct Journal(PathBuf);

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_is_read_once_and_only_when_whole() {
        let parent = tempfile::tempdir().unwrap();
        let session = Session::create(parent.path().join("s"), &Settings::default()).unwrap();
        let journal = session.new_journal();
        journal.append(&Record::Hung).unwrap();
        let mut file = OpenOptions::new().append(true).open(&journal.0).unwrap();
        file.write_all(b"\"Stop").unwrap();

        let mut offset = 0;
        assert!(matches!(journal.read(&mut offset).unwrap()[..], [Record::Hung]));
        file.write_all(b"ped\"\n").unwrap();
        assert!(matches!(journal.read(&mut offset).unwrap()[..], [Record::Stopped]));
        assert_eq!(journal.pid(), Some(std::process::id()));
        assert_eq!(session.journals().unwrap(), [journal]);
    }

    #[test]
    fn settings_from_another_release_are_refused() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(SETTINGS), r#"["99.0.0", {}]"#).unwrap();
        let error = Session { folder: folder.path().into() }.settings().unwrap_err();
        assert!(error.to_string().contains("99.0.0"), "{error}");
    }
}
