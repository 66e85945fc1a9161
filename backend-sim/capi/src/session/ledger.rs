//! A small file that every process of a run maps into memory as it loads the library.
//!
//! A store to it needs no descriptor, no disk space, no path and no permission, so it still works
//! in a process that can no longer append to its journal. It holds:
//!
//! - A count of the records that bear on the verdict. A process adds to it before it writes one,
//!   so `doorbell run` knows when one has gone missing, whatever the cause.
//! - The records that could not be appended, as far as they fit.
//! - Each process's [vitals](super::vitals).

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::mem::offset_of;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU64};

use rustix::mm::{MapFlags, ProtFlags, mmap};

use super::journal::{Journal, Record};
use super::vitals::{self, LastState};

const CAPACITY: usize = 256 << 10;

/// The file as a process sees it.
#[repr(C)]
pub(super) struct Ledger {
    announced: AtomicU64,
    /// How much of `lines` has been claimed. A claimed byte is 0 until it is written.
    claimed: AtomicU64,
    lines: [AtomicU8; CAPACITY],
    pub(super) vitals: vitals::Table,
}

impl Ledger {
    pub(super) fn map(path: &Path) -> io::Result<&'static Self> {
        let file = File::options().read(true).write(true).open(path)?;
        if file.metadata()?.len() != size_of::<Self>() as u64 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the mapping is new, page-aligned, backed in full and never unmapped. The type
        // is all atomics, so any bytes are valid and other processes may change them.
        unsafe {
            let start =
                mmap(std::ptr::null_mut(), size_of::<Self>(), access, MapFlags::SHARED, file, 0)?;
            Ok(&*start.cast())
        }
    }

    /// Counts a record that bears on the verdict.
    pub(super) fn announce(&self) {
        self.announced.fetch_add(1, SeqCst);
    }

    /// Keeps a record that `journal` could not take, and says whether there was room.
    pub(super) fn keep(&self, journal: &Journal, record: &Record) -> bool {
        let Ok(mut line) = serde_json::to_vec(&(journal, record)) else { return false };
        line.push(b'\n');
        // Counts of work must not crowd out findings.
        let limit = if record.bears_on_verdict() { CAPACITY } else { CAPACITY / 2 } as u64;
        let claim = |start: u64| start.checked_add(line.len() as u64).filter(|&end| end <= limit);
        let Ok(start) = self.claimed.fetch_update(SeqCst, SeqCst, claim) else { return false };
        self.lines[start as usize..].iter().zip(line).for_each(|(to, byte)| to.store(byte, SeqCst));
        true
    }
}

/// The file as `doorbell run` sees it. It stays open, and so survives its folder.
#[derive(Debug)]
pub struct LedgerReader {
    file: File,
    offset: usize,
}

impl LedgerReader {
    pub(super) fn create(path: &Path) -> io::Result<Self> {
        let mut file = File::create_new(path)?;
        // A store to a hole would kill the process if the disk were full by then.
        file.write_all(&vec![0; size_of::<Ledger>()])?;
        Ok(Self { file, offset: 0 })
    }

    fn word(&self, offset: usize) -> io::Result<u64> {
        let mut bytes = [0; 8];
        self.file.read_exact_at(&mut bytes, offset as u64)?;
        Ok(u64::from_ne_bytes(bytes))
    }

    fn claimed(&self) -> io::Result<usize> {
        Ok(self.word(offset_of!(Ledger, claimed))?.min(CAPACITY as u64) as usize)
    }

    /// The whole records that are new, each with the journal that it was meant for.
    pub fn read(&mut self) -> io::Result<Vec<(Journal, Record)>> {
        let mut bytes = vec![0; self.claimed()?.saturating_sub(self.offset)];
        self.file.read_exact_at(&mut bytes, (offset_of!(Ledger, lines) + self.offset) as u64)?;
        let is_whole = |line: &&[u8]| line.ends_with(b"\n") && !line.contains(&0);
        let mut records = Vec::new();
        for line in bytes.split_inclusive(|&byte| byte == b'\n').take_while(is_whole) {
            records.push(serde_json::from_slice(line)?);
            self.offset += line.len();
        }
        Ok(records)
    }

    /// The processes that have not left in an orderly way, by [`Journal::key`].
    pub fn last_states(&self) -> io::Result<BTreeMap<u64, LastState>> {
        let mut table = vec![0; size_of::<vitals::Table>()];
        self.file.read_exact_at(&mut table, offset_of!(Ledger, vitals) as u64)?;
        Ok(vitals::last_states(&table))
    }

    /// How many records that bear on the verdict were begun, once every process has ended.
    pub fn announced(&self) -> io::Result<u64> {
        if self.file.metadata()?.nlink() == 0 {
            // Processes that started later had nowhere to write.
            return Err(io::Error::new(io::ErrorKind::NotFound, "it was deleted during the run"));
        }
        self.word(offset_of!(Ledger, announced))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn findings_still_fit_when_counts_of_work_no_longer_do() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("ledger");
        let mut reader = LedgerReader::create(&path).unwrap();
        let (ledger, journal) = (Ledger::map(&path).unwrap(), Journal("1-2.journal".into()));
        let fill = |record| (0..).take_while(|_| ledger.keep(&journal, &record)).count();
        let (counts, failures) = (fill(Record::Worked(Box::default())), fill(Record::Hung));
        assert!(counts > 100 && failures > 100);
        assert_eq!(reader.read().unwrap().len(), counts + failures);
        assert!(reader.read().unwrap().is_empty());
    }

    #[test]
    fn a_crash_is_kept_however_many_processes_come_and_go() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("ledger");
        let reader = LedgerReader::create(&path).unwrap();
        let table = &Ledger::map(&path).unwrap().vitals;
        let crashed = table.claim(1).unwrap();
        crashed.set_call(table.mark("hipMemcpyAsync"));
        crashed.crash(libc::SIGBUS);
        for owner in 2..10_000 {
            let other = table.claim(owner).unwrap();
            other.set_call(table.mark(&format!("hsa_{}", owner % 1500)));
            other.set_pending_kernel(true);
            other.leave();
        }
        table.claim(10_000).unwrap().set_call(table.mark("hsa_7").returned());
        let state = |signal, name: &str, is_inside| LastState {
            signal,
            call: Some((name.into(), is_inside)),
            has_pending_kernel: false,
        };
        let wanted = [
            (1, state(Some(libc::SIGBUS), "hipMemcpyAsync", true)),
            (10_000, state(None, "hsa_7", false)),
        ];
        assert_eq!(reader.last_states().unwrap(), wanted.into());
    }
}
