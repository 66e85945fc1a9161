//! Where a queue's kernels print, and the assertion that explains a trap.

use std::io::Write;

use crate::owned::lock::{Mutex, lock};
use crate::{Error, ErrorKind};

/// What one call of `printf` in a kernel wrote, for [`Queue::on_print`](crate::Queue::on_print).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Printed {
    /// The formatted text.
    pub text: String,
    /// Whether it is meant for stderr, as a failed assertion's is.
    pub is_stderr: bool,
}

impl Printed {
    pub(super) fn new(text: &[u8], is_stderr: bool) -> Self {
        Self { text: String::from_utf8_lossy(text).into(), is_stderr }
    }
}

type Handler = Box<dyn FnMut(Printed) + Send>;

pub(in crate::owned) struct Output {
    handler: Mutex<Handler>,
    /// The first that failed. Its kernel traps once it is printed.
    assertion: Mutex<Option<String>>,
}

impl Output {
    pub(in crate::owned) fn new() -> Self {
        // As in C, a closed stream is no failure of the kernel's.
        let standard = |Printed { text, is_stderr }| match is_stderr {
            true => _ = std::io::stderr().write_all(text.as_bytes()),
            false => _ = std::io::stdout().write_all(text.as_bytes()),
        };
        Self { handler: Mutex::new(Box::new(standard)), assertion: Mutex::new(None) }
    }

    pub(in crate::owned) fn redirect(&self, handler: Handler) {
        *lock(&self.handler) = handler;
    }

    pub(super) fn print(&self, printed: Printed) {
        // These are HIP's words. Older releases print them to stdout.
        if printed.text.contains("Device-side assertion") {
            lock(&self.assertion).get_or_insert_with(|| printed.text.trim_end().to_owned());
        }
        // The panic hook has reported a panic, and the kernel must still get its answer.
        let print = || lock(&self.handler)(printed);
        _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(print));
    }

    /// Puts a failed assertion's text and line in the error of the trap that it led to.
    pub(in crate::owned) fn explain(&self, error: Error) -> Error {
        match lock(&self.assertion).take().filter(|_| error.kind() == ErrorKind::KernelTrap) {
            Some(assertion) => {
                let message = format!("{assertion} Then {}", error.message());
                Error::new(error.kind(), error.operation(), message).with_status(error.status())
            }
            None => error,
        }
    }
}
