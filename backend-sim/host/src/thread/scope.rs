//! Threads that may borrow.

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::{fmt, io};

use super::spawn::Started;
use super::{Builder, JoinHandle, Result, Thread};
use crate::scenario::{Execution, Line};
use crate::{lock, panic_text};

/// As [`std::thread::Scope`].
pub struct Scope<'scope, 'env: 'scope> {
    threads: Mutex<Vec<Started>>,
    /// Both lifetimes are invariant, or a thread could borrow something that the scope outlives.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// As [`std::thread::ScopedJoinHandle`].
pub struct ScopedJoinHandle<'scope, T>(JoinHandle<T>, PhantomData<&'scope ()>);

/// As [`std::thread::scope`].
#[track_caller]
pub fn scope<'env, F, T>(f: F) -> T
where
    F: for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> T,
{
    let scope = Scope { threads: Mutex::default(), lifetimes: PhantomData };
    let result = catch_unwind(AssertUnwindSafe(|| f(&scope)));
    // The threads may be waiting for what the closure had yet to do, and a deadlock would hide why.
    if let (Err(panic), Some(execution)) = (&result, Execution::current())
        && !lock(&scope.threads).iter().all(Started::has_ended)
    {
        execution.fail_by_panic(panic_text(&**panic));
    }
    // Threads may add others. Each is on the list before the one that started it ends.
    let mut waited = 0;
    while let Some(thread) = { lock(&scope.threads).get(waited).cloned() } {
        thread.wait(Line::caller());
        waited += 1;
    }
    let has_unseen_panic = lock(&scope.threads).iter().any(Started::has_unseen_panic);
    let value = result.unwrap_or_else(|panic| resume_unwind(panic));
    assert!(!has_unseen_panic, "a scoped thread panicked");
    value
}

impl<'scope> Scope<'scope, '_> {
    /// Starts a thread, which the scope waits for.
    #[track_caller]
    pub fn spawn<F, T>(&'scope self, f: F) -> ScopedJoinHandle<'scope, T>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        Builder::new().spawn_scoped(self, f).expect("failed to spawn thread")
    }
}

impl Builder {
    /// Starts a thread, which `scope` waits for.
    #[track_caller]
    pub fn spawn_scoped<'scope, 'env, F, T>(
        self,
        scope: &'scope Scope<'scope, 'env>,
        f: F,
    ) -> io::Result<ScopedJoinHandle<'scope, T>>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        // SAFETY: `scope` does not return before the thread has ended. The caller is its closure or
        // one of its threads, or borrows from one, so it sees the thread on its list.
        let handle = unsafe { self.spawn_unchecked(f) }?;
        lock(&scope.threads).push(handle.started.clone());
        Ok(ScopedJoinHandle(handle, PhantomData))
    }
}

impl<T> ScopedJoinHandle<'_, T> {
    /// Waits for the thread, and returns its result or its panic.
    #[track_caller]
    pub fn join(self) -> Result<T> {
        self.0.join()
    }

    /// The thread.
    #[must_use]
    pub fn thread(&self) -> &Thread {
        self.0.thread()
    }

    /// Whether the thread's closure has returned. It orders nothing.
    #[track_caller]
    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for ScopedJoinHandle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScopedJoinHandle").finish_non_exhaustive()
    }
}
