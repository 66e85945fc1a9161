//! Starting threads, and waiting for them.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use super::handle::{Thread, Token};
use super::{Result, current};
use crate::lock;
use crate::order::Owner;
use crate::scenario::{Access, Execution, Line, Role, Task};
use crate::shared::{Object, bequeath};
use crate::sync::{Monitor, Operation};

/// As [`std::thread::Builder`]. A scenario's threads all have stacks of 1 MiB.
#[derive(Debug)]
#[must_use = "must eventually spawn the thread"]
pub struct Builder {
    name: Option<String>,
    stack_size: Option<usize>,
}

/// As [`std::thread::JoinHandle`].
pub struct JoinHandle<T> {
    pub(super) started: Started,
    /// `None` in a scenario.
    real: Option<std::thread::JoinHandle<()>>,
    result: Arc<Mutex<Option<Result<T>>>>,
}

/// A thread, and how to learn of its end.
#[derive(Clone)]
pub(super) struct Started {
    thread: Thread,
    end: Arc<End>,
}

#[derive(Default)]
struct End {
    state: Monitor<EndState>,
    object: Object,
}

#[derive(Default)]
struct EndState {
    has_ended: bool,
    /// It panicked, and no `join` has returned that.
    has_unseen_panic: bool,
}

impl Builder {
    /// A thread with no name and the usual stack.
    #[expect(clippy::new_without_default, reason = "std's has none")]
    pub fn new() -> Self {
        Self { name: None, stack_size: None }
    }

    /// Names the thread, for panics and for the report of a deadlock.
    pub fn name(self, name: String) -> Self {
        Self { name: Some(name), ..self }
    }

    /// Sets the size of its stack, in bytes.
    pub fn stack_size(self, size: usize) -> Self {
        Self { stack_size: Some(size), ..self }
    }

    /// Starts the thread.
    #[track_caller]
    pub fn spawn<F, T>(self, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        // SAFETY: neither borrows anything.
        unsafe { self.spawn_unchecked(f) }
    }

    /// Starts a thread that may borrow.
    ///
    /// # Safety
    /// The thread must end before anything that `f` or its result borrows does.
    #[track_caller]
    pub unsafe fn spawn_unchecked<F, T>(self, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send,
        T: Send,
    {
        let (result, line) = (Arc::new(Mutex::new(None)), Line::caller());
        let theirs = result.clone();
        let body: Box<dyn FnOnce() -> bool + Send + '_> = Box::new(move || {
            // A panic fails a scenario, since a `join` whose result is ignored would hide it.
            let outcome = match Execution::current() {
                Some(_) => Ok(f()),
                None => catch_unwind(AssertUnwindSafe(f)),
            };
            let has_panicked = outcome.is_err();
            *lock(&theirs) = Some(outcome);
            // If the handle is gone this drops the result, whose borrows last only until the end.
            catch_unwind(AssertUnwindSafe(|| drop(theirs))).is_err() || has_panicked
        });
        // SAFETY: only the lifetime changes, and the caller vouches for that.
        let body: Box<dyn FnOnce() -> bool + Send> = unsafe { std::mem::transmute(body) };
        let end = Arc::<End>::default();
        let theirs = end.clone();
        let (thread, real) = self.start(Box::new(move || theirs.announce(body(), line)), line)?;
        Ok(JoinHandle { started: Started { thread, end }, real, result })
    }

    fn start(
        self,
        task: Task,
        line: Line,
    ) -> io::Result<(Thread, Option<std::thread::JoinHandle<()>>)> {
        if let Some(execution) = Execution::current() {
            let role = Role::Program(Owner::CheckedThread, self.name.clone());
            let index = execution.spawn(&role, task).expect("only an optional thread is refused");
            let thread = Thread::in_scenario(&execution, index, self.name.as_deref());
            thread.operation(&Object::new(), line).inspect(|it| it.tell("starts"));
            return Ok((thread, None));
        }
        let builder =
            self.name.into_iter().fold(std::thread::Builder::new(), |it, name| it.name(name));
        let builder = self.stack_size.into_iter().fold(builder, |it, size| it.stack_size(size));
        let (past, token) = (bequeath(), Arc::<Token>::default());
        let theirs = token.clone();
        let real = builder.spawn(move || {
            past.begin();
            theirs.adopt();
            task();
        })?;
        Ok((Thread::on_os(real.thread().clone(), token), Some(real)))
    }
}

/// As [`std::thread::spawn`]. In a scenario, a panic that ends the thread fails the search.
#[track_caller]
pub fn spawn<F, T>(f: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    Builder::new().spawn(f).expect("failed to spawn thread")
}

impl End {
    /// The caller's last act.
    fn announce(&self, has_panicked: bool, line: Line) {
        // Only `is_finished` conflicts with this.
        let operation = current().operation(&self.object, line);
        match &operation {
            Some(operation) if has_panicked => operation.execution.fail_by_panic(String::new()),
            Some(operation) => operation.switch_point(Access::Write),
            None => self.object.release(),
        }
        *self.state.lock() = EndState { has_ended: true, has_unseen_panic: has_panicked };
        self.state.wake(operation.as_ref());
    }
}

impl Started {
    pub(super) fn has_ended(&self) -> bool {
        self.end.state.lock().has_ended
    }

    pub(super) fn has_unseen_panic(&self) -> bool {
        self.end.state.lock().has_unseen_panic
    }

    /// Blocks until the thread has ended, and comes after all that it did.
    pub(super) fn wait(&self, line: Line) {
        let Self { thread, end } = self;
        let operation = thread.operation(&end.object, line);
        match operation.as_ref().and_then(|it| Some((it, thread.index_in(&it.execution)?))) {
            Some((operation, index)) => {
                operation.execution.join(index, Some(operation.wait("waits to join")))
            }
            None => {
                end.state.wait((None, ""), None, |state| state.has_ended);
                end.object.acquire();
            }
        }
    }

    fn operation(&self, line: Line) -> Option<Operation> {
        self.thread.operation(&self.end.object, line)
    }
}

impl<T> JoinHandle<T> {
    /// Waits for the thread, and returns its result or its panic.
    #[track_caller]
    pub fn join(self) -> Result<T> {
        // Only std's handle waits for thread-locals, and refuses a thread that joins itself.
        self.real.map_or(Ok(()), std::thread::JoinHandle::join)?;
        self.started.wait(Line::caller());
        self.started.end.state.lock().has_unseen_panic = false;
        self.started.operation(Line::caller()).inspect(|it| it.tell("joins"));
        lock(&self.result).take().expect("a thread that has ended has a result")
    }

    /// The thread.
    #[must_use]
    pub fn thread(&self) -> &Thread {
        &self.started.thread
    }

    /// Whether the thread's closure has returned. It orders nothing.
    #[track_caller]
    pub fn is_finished(&self) -> bool {
        let operation = self.started.operation(Line::caller());
        operation.as_ref().inspect(|it| it.switch_point(Access::Write));
        let has_ended = self.started.has_ended();
        if let Some(operation) = operation {
            operation.tell(if has_ended { "sees the end of" } else { "sees no end of" });
            if !has_ended {
                operation.pace_poll();
            }
        }
        has_ended
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle").finish_non_exhaustive()
    }
}
