//! Processes that used the GPU, and were ended by a signal.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use doorbell_capi::session::LastState;
use doorbell_sim::{Finding, Frame, Hazard, Label, Severity};

/// The signals that a process's own faults and `abort` raise. Any other may be a parent's way to end it.
const FAULTS: [i32; 7] = [
    libc::SIGSEGV,
    libc::SIGABRT,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGILL,
    libc::SIGSYS,
    libc::SIGTRAP,
];

pub(super) struct Crash {
    /// As in "process 7 (`./test`)".
    pub(super) process: String,
    pub(super) program: Option<String>,
    pub(super) state: LastState,
}

impl Crash {
    pub(super) fn is_fault(&self) -> bool {
        self.state.signal.is_some_and(|signal| FAULTS.contains(&signal))
    }

    /// Its place is the program, so that a suppression or a baseline can name it.
    pub(super) fn finding(&self) -> Finding {
        let mut finding = Finding::new(Hazard::ProcessCrashed, Severity::Error, self.to_string());
        let call = self.state.call.as_ref().map(|(name, _)| name.clone());
        let frame = Frame::new(call, self.program.clone(), 0, 0);
        finding.labels.push(Label::new("its latest call", vec![frame]));
        finding
    }
}

impl fmt::Display for Crash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.process)?;
        match self.state.signal.map(signal_name) {
            Some(signal) if self.is_fault() => write!(f, "crashed with {signal}")?,
            Some(signal) => write!(f, "was killed by {signal}")?,
            None => f.write_str("was killed or crashed")?,
        }
        match &self.state.call {
            Some((function, true)) => write!(f, " in {function}"),
            Some((function, false)) => write!(f, " after {function}"),
            None => Ok(()),
        }
    }
}

/// As in "signal 11 (SIGSEGV)".
pub(super) fn signal_name(signal: i32) -> String {
    ExitStatus::from_raw(signal).to_string().replace(':', "")
}
