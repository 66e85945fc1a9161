//! Runs `doorbell run`, and reads what came of it.

use std::ffi::OsStr;
use std::process::{Command, Stdio};

pub(crate) const DOORBELL: &str = env!("CARGO_BIN_EXE_doorbell");
pub(crate) const LIBRARY: &str = env!("CARGO_BIN_EXE_doorbell-hsa");

#[derive(Debug)]
pub(crate) struct Ran {
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

/// `doorbell run OPTIONS -- PROGRAM`, to which arguments can be added.
pub(crate) fn run(options: &[&str], program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(DOORBELL);
    command.arg("run").args(options).arg("--").arg(program).stdin(Stdio::null());
    command
}

pub(crate) fn finish(command: &mut Command) -> Ran {
    let output = command.output().expect("the command starts");
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ran { status: output.status.code().unwrap_or(-1), stdout, stderr }
}

impl Ran {
    /// Asserts the status, and that stderr has each of `parts`.
    #[track_caller]
    pub(crate) fn expect(self, status: i32, parts: &[&str]) -> Self {
        let is_right = self.status == status && parts.iter().all(|part| self.stderr.contains(part));
        let Self { status: found, stdout, stderr } = &self;
        assert!(is_right, "wanted {status} and {parts:?}, but got {found} and:\n{stdout}{stderr}");
        self
    }
}
