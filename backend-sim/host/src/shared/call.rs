//! The border between the program and the simulator.

use crate::Unordered;
use crate::scenario::Execution;

/// A call of the program's into the simulator, which lasts until this is dropped.
#[must_use]
#[derive(Debug)]
pub struct Call(());

impl Call {
    /// Begins one.
    #[inline]
    pub fn begin() -> Self {
        Self(())
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        Execution::current().inspect(|it| it.return_to_program());
    }
}

/// Whether a race counts as one. A search that cannot see all that the program does may have
/// missed what orders it. It then says no, and goes on to a schedule that settles the question.
pub fn confirm(race: Unordered) -> bool {
    race.by_weak_flag || Execution::current().is_none_or(|it| it.confirm(race))
}
