//! How a command fails for reasons of its own.

use std::io::{self, Write};
use std::process::ExitCode;

/// The exit status for a bad option, a bad file or a failure of doorbell itself.
pub(crate) const OWN_FAILURE: u8 = 125;

/// What a command ends with.
pub(crate) type Outcome = Result<ExitCode, Failure>;

/// Why a command could not do its work, in words for the user.
#[derive(Debug)]
pub(crate) struct Failure(String);

impl Failure {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    /// Prints the failure, and gives the status to exit with.
    pub(crate) fn report(self) -> ExitCode {
        let lines: Vec<_> = self.0.lines().map(doorbell_sim::internal::printable).collect();
        // There is nowhere left to complain of a closed stderr.
        let _ = writeln!(io::stderr(), "error: {}", lines.join("\n"));
        ExitCode::from(OWN_FAILURE)
    }
}

/// Leaves out the error's file and line, which are doorbell's and not the user's.
impl From<doorbell::Error> for Failure {
    fn from(error: doorbell::Error) -> Self {
        Self(format!("cannot {}: {}", error.operation(), error.message()))
    }
}

/// Writes to stdout. A reader that has gone away, as `head` does, is no failure.
pub(crate) fn print(text: &str) -> Result<(), Failure> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Failure::new(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}
