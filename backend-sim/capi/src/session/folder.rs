//! The private folder of one run, and the names of the files in it.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use super::journal::Journal;
use super::ledger::{Ledger, LedgerReader};
use super::settings::Settings;
use crate::base::sites;

/// The environment variable that names the folder.
pub const VARIABLE: &str = "DOORBELL_SESSION";

/// Set if checks are off. A process needs to know that as it loads, when reading the settings would be too slow.
pub const UNCHECKED_VARIABLE: &str = "DOORBELL_SESSION_UNCHECKED";

/// The name of the folder, which lies beside the link through which processes load the library.
pub const FOLDER: &str = "doorbell-session";

/// Both ends are installed together, so they must match exactly.
const VERSION: &str = env!("CARGO_PKG_VERSION");
const SETTINGS: &str = "settings.json";
const DIAGNOSE: &str = "diagnose";
const LEDGER: &str = "ledger";
const JOURNAL: &str = "journal";
const SANITIZER_LOG: &str = "thread-sanitizer";

/// The folder of one run of a command.
#[derive(Clone, Debug)]
pub struct Session {
    folder: PathBuf,
}

impl Session {
    /// Makes the folder, with the settings and an empty ledger in it.
    pub fn create(folder: PathBuf, settings: &Settings) -> io::Result<(Self, LedgerReader)> {
        fs::create_dir(&folder)?;
        fs::write(folder.join(SETTINGS), serde_json::to_vec(&(VERSION, settings))?)?;
        let ledger = LedgerReader::create(&folder.join(LEDGER))?;
        Ok((Self { folder }, ledger))
    }

    /// The session that this process is part of. A tool that filters the environment may have
    /// dropped the variable, and kept those that name the library.
    pub(super) fn inherited() -> Option<Self> {
        let named = std::env::var_os(VARIABLE).filter(|folder| !folder.is_empty());
        let beside_library = || {
            let library = sites::module_of(Self::inherited as *const () as u64)?;
            Some(Path::new(&library).with_file_name(FOLDER)).filter(|folder| folder.is_dir())
        };
        named.map(PathBuf::from).or_else(beside_library).map(|folder| Self { folder })
    }

    pub(super) fn map_ledger(&self) -> io::Result<&'static Ledger> {
        Ledger::map(&self.folder.join(LEDGER))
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

    /// Where ThreadSanitizer is to write. It adds a full stop and the process's id.
    pub(crate) fn sanitizer_prefix(&self) -> PathBuf {
        self.folder.join(SANITIZER_LOG)
    }

    /// All that ThreadSanitizer has written, for each process.
    pub fn sanitizer_logs(&self) -> io::Result<Vec<String>> {
        let mut paths: Vec<_> =
            fs::read_dir(&self.folder)?.map(|it| Ok(it?.path())).collect::<io::Result<_>>()?;
        paths.retain(|path| path.file_stem().is_some_and(|stem| stem == SANITIZER_LOG));
        paths.sort();
        paths
            .iter()
            .map(|path| Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned()))
            .collect()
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

#[cfg(test)]
mod tests {
    use std::fs::OpenOptions;
    use std::io::Write;

    use super::super::journal::Record;
    use super::*;

    #[test]
    fn a_record_is_read_once_and_only_when_whole() {
        let parent = tempfile::tempdir().unwrap();
        let (session, _) = Session::create(parent.path().join("s"), &Settings::default()).unwrap();
        let journal = session.new_journal();
        journal.append(&Record::Hung).unwrap();
        let mut file = OpenOptions::new().append(true).open(&journal.0).unwrap();
        file.write_all(b"\"Stop").unwrap();

        let mut offset = 0;
        assert!(matches!(journal.read(&mut offset).unwrap()[..], [Ok(Record::Hung)]));
        file.write_all(b"ped\"\n").unwrap();
        assert!(matches!(journal.read(&mut offset).unwrap()[..], [Ok(Record::Stopped)]));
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
