//! The border between the program and the simulator.
//!
//! In an instrumented build the simulator's code has hooks too. Its locks would add ordering that
//! the program does not have, so a search watches a thread only while it runs the program's code.

use super::{border, family, os};
use crate::scenario::{Execution, Line};
use crate::{IS_INSTRUMENTED, Unordered};

/// Has a search watch the calling thread, or not. Returns whether it did before.
#[inline]
pub(crate) fn watch(is_watched: bool) -> bool {
    #[cfg(doorbell_instrumented)]
    unsafe extern "C" {
        safe fn doorbell_watch(is_watched: bool) -> bool;
    }
    #[cfg(not(doorbell_instrumented))]
    fn doorbell_watch(_: bool) -> bool {
        false
    }
    if border::is_scheduled() { border::cross(is_watched) } else { doorbell_watch(is_watched) }
}

/// Keeps what the thread does from the hooks, from [`Hidden::begin`] until it is dropped.
///
/// As the last field of a struct whose destructor begins it, it also covers the other fields.
#[derive(Debug, Default)]
pub struct Hidden(Option<bool>);

impl Hidden {
    /// One that has begun.
    #[inline]
    #[must_use]
    pub fn now() -> Self {
        Self(Some(watch(false)))
    }

    /// One that has begun if the process [is scheduled](crate::process), and otherwise does nothing.
    #[inline]
    #[must_use]
    pub fn if_scheduled() -> Self {
        Self(border::is_scheduled().then(|| watch(false)))
    }

    /// Begins one that was made by `default`.
    #[inline]
    pub fn begin(&mut self) {
        self.0 = Some(watch(false));
    }
}

impl Drop for Hidden {
    #[inline]
    fn drop(&mut self) {
        self.0.map(watch);
    }
}

/// A call of the program's into the simulator, which lasts until this is dropped.
#[must_use]
#[derive(Debug)]
pub struct Call {
    _hidden: Hidden,
}

impl Call {
    /// Begins one.
    #[inline]
    pub fn begin() -> Self {
        Self { _hidden: Hidden::now() }
    }

    /// Begins one that [`Host::calling_line`](super::Host::calling_line) can name.
    #[inline]
    pub fn at(line: Line) -> Self {
        let call = Self::begin();
        Execution::current().inspect(|it| it.set_calling_line(Some(line)));
        call
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        if let Some(execution) = Execution::current() {
            execution.set_calling_line(None);
            execution.return_to_program();
        } else {
            os::return_to_program();
        }
    }
}

/// A call of doorbell's that a search takes as one step, but for where it blocks. It must not run
/// the program's code.
#[must_use]
#[derive(Debug)]
pub struct WholeCall(());

impl WholeCall {
    /// Begins one, which lasts until it is dropped.
    #[inline]
    pub fn begin() -> Self {
        let _hidden = Hidden::now();
        Execution::current().inspect(|it| it.begin_whole_call());
        Self(())
    }
}

impl Drop for WholeCall {
    #[inline]
    fn drop(&mut self) {
        let _call = Call::begin();
        Execution::current().inspect(|it| it.end_whole_call());
    }
}

/// Runs code of the program's from the simulator's.
#[inline]
pub fn as_program<T>(code: impl FnOnce() -> T) -> T {
    os::return_to_program();
    let _before = Hidden(Some(watch(
        border::is_scheduled() || IS_INSTRUMENTED && Execution::current().is_some(),
    )));
    code()
}

/// A callback of the program's that the simulator keeps. It is dropped [`as_program`].
#[derive(Debug)]
pub struct Callback<T>(Option<T>);

impl<T> Callback<T> {
    /// The simulator may call it on another thread.
    pub fn new(callback: T) -> Self {
        Execution::current().inspect(|it| it.share_memory());
        Self(Some(callback))
    }

    /// Hands it to `call`, [`as_program`].
    pub fn call_once<R>(mut self, call: impl FnOnce(T) -> R) -> R {
        let callback = self.0.take().expect("only this takes it");
        as_program(|| call(callback))
    }

    /// Lends it to `call`, [`as_program`].
    pub fn call<R>(&mut self, call: impl FnOnce(&mut T) -> R) -> R {
        as_program(|| call(self.0.as_mut().expect("only `call_once` takes it")))
    }
}

impl<T> Drop for Callback<T> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|it| as_program(|| drop(it)));
    }
}

/// Whether a race counts as one. It says no if something unseen may order the two, and a search then
/// goes on to a schedule that settles the question.
pub fn confirm(race: Unordered) -> bool {
    race.by_weak_flag
        || Execution::current().map_or_else(|| family::confirm(race), |it| it.confirm(race))
}
