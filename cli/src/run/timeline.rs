//! `--trace`: the events of every process in one file.
//!
//! The file is the array form of the Trace Event format, whose closing bracket is optional, so
//! Perfetto opens it however the run ends.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use doorbell_capi::session::new_lines;
use serde_json::json;

use super::{cannot, cannot_write};
use crate::failure::Failure;

pub(super) struct Timeline {
    path: PathBuf,
    file: BufWriter<File>,
    separator: &'static str,
    /// Each simulator's file, and how much of it has been copied.
    sources: Vec<(PathBuf, u64)>,
}

impl Timeline {
    pub(super) fn create(path: &Path) -> Result<Self, Failure> {
        let folder = path.parent().map_or(Ok(()), fs::create_dir_all);
        let file = folder.and_then(|()| File::create(path)).map_err(cannot_write(path))?;
        let mut timeline = Self {
            path: path.into(),
            file: BufWriter::new(file),
            separator: "\n",
            sources: Vec::new(),
        };
        timeline.write("[")?;
        Ok(timeline)
    }

    /// Starts to copy the events of one simulator.
    pub(super) fn follow(&mut self, source: PathBuf, pid: u32, name: &str) -> Result<(), Failure> {
        self.sources.push((source, 0));
        let event =
            json!({ "ph": "M", "pid": pid, "name": "process_name", "args": { "name": name } });
        self.add(&event.to_string())
    }

    /// Copies what is new. A source has one event a line, between brackets.
    pub(super) fn catch_up(&mut self) -> Result<(), Failure> {
        for index in 0..self.sources.len() {
            let (source, offset) = &mut self.sources[index];
            let lines = new_lines(source, offset).map_err(cannot("read a process's timeline"))?;
            for event in lines.iter().filter(|line| line.starts_with('{')) {
                self.add(event.trim_end_matches([',', ']']))?;
            }
        }
        self.flush()
    }

    fn add(&mut self, event: &str) -> Result<(), Failure> {
        let separator = std::mem::replace(&mut self.separator, ",\n");
        self.write(separator).and_then(|()| self.write(event))
    }

    fn flush(&mut self) -> Result<(), Failure> {
        self.file.flush().map_err(cannot_write(&self.path))
    }

    pub(super) fn finish(mut self) -> Result<(), Failure> {
        self.write("\n]\n")?;
        self.flush()
    }

    fn write(&mut self, text: &str) -> Result<(), Failure> {
        self.file.write_all(text.as_bytes()).map_err(cannot_write(&self.path))
    }
}
