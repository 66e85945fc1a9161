//! Who a thread is, and parking it.

use std::cell::OnceCell;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::scenario::{Access, Execution, Line, Subject};
use crate::shared::Object;
use crate::sync::Operation;

/// As [`std::thread::Thread`].
#[derive(Clone)]
pub struct Thread {
    identity: Identity,
    token: Arc<Token>,
}

#[derive(Clone)]
enum Identity {
    Os(std::thread::Thread),
    Scenario { execution: u64, index: usize, name: Option<Arc<str>> },
}

/// What `unpark` leaves for `park`.
#[derive(Default)]
pub(super) struct Token {
    /// On the OS, std keeps this.
    is_there: AtomicBool,
    object: Object,
}

/// As [`std::thread::ThreadId`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ThreadId(Id);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Id {
    Os(std::thread::ThreadId),
    Scenario { execution: u64, index: usize },
}

thread_local!(static TOKEN: OnceCell<Arc<Token>> = const { OnceCell::new() });

impl Token {
    /// Makes this the token of the calling OS thread, which is new.
    pub(super) fn adopt(self: Arc<Self>) {
        TOKEN.with(|token| _ = token.set(self));
    }
}

impl Thread {
    pub(super) fn on_os(thread: std::thread::Thread, token: Arc<Token>) -> Self {
        Self { identity: Identity::Os(thread), token }
    }

    /// `name` counts only the first time that this thread is asked for.
    pub(super) fn in_scenario(execution: &Execution, index: usize, name: Option<&str>) -> Self {
        execution.handle(index, || Self {
            identity: Identity::Scenario {
                execution: execution.id,
                index,
                name: name.map(Arc::from),
            },
            token: Arc::default(),
        })
    }

    /// Its index, if it is a thread of `execution`.
    pub(super) fn index_in(&self, execution: &Execution) -> Option<usize> {
        match self.identity {
            Identity::Scenario { execution: id, index, .. } if id == execution.id => Some(index),
            _ => None,
        }
    }

    /// A call at `line` about this thread, on one of its objects.
    pub(super) fn operation(&self, object: &Object, line: Line) -> Option<Operation> {
        let execution = Execution::current()?;
        let subject = match execution.number_of(self.index_in(&execution)?) {
            Some(number) => Subject { kind: "thread", number: number.0 },
            None => Subject { kind: "handler thread", number: 1 },
        };
        Some(Operation { state: object.state_in(&execution), execution, subject, line })
    }

    /// What tells it from every other thread.
    #[must_use]
    pub fn id(&self) -> ThreadId {
        ThreadId(match self.identity {
            Identity::Os(ref thread) => Id::Os(thread.id()),
            Identity::Scenario { execution, index, .. } => Id::Scenario { execution, index },
        })
    }

    /// What [`Builder::name`](super::Builder::name) called it.
    #[must_use]
    pub fn name(&self) -> Option<&str> {
        match &self.identity {
            Identity::Os(thread) => thread.name(),
            Identity::Scenario { name, .. } => name.as_deref(),
        }
    }

    /// Ends the thread's [`park`], or else its next one.
    #[track_caller]
    pub fn unpark(&self) {
        let operation = self.operation(&self.token.object, Line::caller());
        operation.as_ref().inspect(|it| it.switch_point(Access::Write));
        self.token.object.release();
        match &self.identity {
            Identity::Os(thread) => thread.unpark(),
            Identity::Scenario { .. } => self.token.is_there.store(true, Relaxed),
        }
        operation.inspect(|it| it.tell("unparks")).inspect(Operation::announce_change);
    }
}

/// The calling thread.
#[must_use]
pub fn current() -> Thread {
    match Execution::current() {
        Some(execution) => Thread::in_scenario(&execution, execution.me(), None),
        None => {
            let token = TOKEN.try_with(|it| it.get_or_init(Arc::default).clone());
            Thread::on_os(std::thread::current(), token.unwrap_or_default())
        }
    }
}

/// Blocks until the thread is unparked, or for no reason.
#[track_caller]
pub fn park() {
    park_for(None, Line::caller());
}

/// As [`park`], for at most `dur`.
#[track_caller]
pub fn park_timeout(dur: Duration) {
    park_for(Some(dur), Line::caller());
}

fn park_for(span: Option<Duration>, line: Line) {
    let me = current();
    let Token { is_there, object } = &*me.token;
    let Some(operation) = me.operation(object, line) else {
        span.map_or_else(std::thread::park, std::thread::park_timeout);
        return object.acquire();
    };
    let Operation { execution, state, .. } = &operation;
    operation.switch_point(Access::Write);
    if !is_there.load(Relaxed) {
        if execution.is_spurious(state, 1) {
            return execution.tell("wakes spuriously from parking", None, (None, ""), line);
        }
        let verb = "waits for an unpark of";
        if !operation.block(verb, execution.clock.deadline(span), &|| is_there.load(Relaxed)) {
            return execution.tell("times out of parking", None, (None, ""), line);
        }
        // A second `unpark` may come before the token is taken, and is then lost in the first.
        operation.switch_point(Access::Write);
    }
    is_there.store(false, Relaxed);
    object.acquire();
}

impl fmt::Debug for Thread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Thread");
        fields.field("id", &self.id()).field("name", &self.name()).finish_non_exhaustive()
    }
}

impl fmt::Debug for ThreadId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Id::Os(id) => id.fmt(f),
            Id::Scenario { index, .. } => f.debug_tuple("ThreadId").field(&index).finish(),
        }
    }
}
