//! The program's threads: the calls by which they hand over, and the waits that are held back for them.

mod c11;
pub(crate) mod functions;
pub(crate) mod hold;
pub(crate) mod intercept;
mod polls;
mod scheduled;
pub(crate) mod waits;

use super::milestones::Slot;

/// Runs a callback, during which the handlers' thread is one of the program's.
pub(crate) fn as_programs_thread<T>(callback: impl FnOnce() -> T) -> T {
    let is_new = intercept::is_on() && Slot::own().is_none();
    let slot = is_new.then(Slot::claim).flatten().inspect(|it| it.enter());
    let result = callback();
    slot.inspect(|it| it.leave());
    result
}
