//! A lock between the operating system's threads that a scenario may hold while its own switch.

use std::sync::{Condvar, Mutex, PoisonError};
use std::thread::{self, ThreadId};

use crate::lock;
use crate::scenario::Execution;

/// A reentrant lock. The threads of an execution count as one owner, so they never wait for each
/// other here, and it orders nothing that a checker sees.
#[derive(Debug, Default)]
pub struct OsThreadLock {
    state: Mutex<State>,
    freed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    owner: Option<Owner>,
    guards: usize,
    /// Spares a system call when there are none.
    sleepers: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Owner {
    Thread(ThreadId),
    Execution(u64),
}

struct Guard<'a>(&'a OsThreadLock);

impl OsThreadLock {
    /// Keeps other OS threads out until the result is dropped.
    #[must_use]
    pub fn lock(&self) -> impl Sized {
        let me = Execution::current()
            .map_or_else(|| Owner::Thread(thread::current().id()), |it| Owner::Execution(it.id));
        let mut state = lock(&self.state);
        while *state.owner.get_or_insert(me) != me {
            state.sleepers += 1;
            state = self.freed.wait(state).unwrap_or_else(PoisonError::into_inner);
            state.sleepers -= 1;
        }
        state.guards += 1;
        Guard(self)
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.guards -= 1;
        if state.guards == 0 {
            state.owner = None;
            if state.sleepers > 0 {
                self.0.freed.notify_one();
            }
        }
    }
}
