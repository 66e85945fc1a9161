//! One piece of submitted work: its signal, what it keeps alive, and how its failure spreads.

use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use smallvec::SmallVec;

use super::lock;
use crate::sync::{Mutex, MutexGuard};
use crate::{Condition, Deadline, Error, ErrorKind, Result, Ring, Runtime, Signal, SignalHandle};

/// The completion of a dispatch, barrier or copy. Clones name the same work.
pub struct Event<R: Runtime>(Option<Arc<Work<R>>>);

/// Finished work that nothing names any more, kept so that a warm launch allocates nothing.
pub(super) struct Spares<R: Runtime> {
    list: Mutex<Vec<Arc<Work<R>>>>,
}

struct Work<R: Runtime> {
    signal: R::Signal,
    runtime: Option<usize>,
    home: Weak<Spares<R>>,
    timeout: Option<Duration>,
    state: Mutex<State<R>>,
}

pub(super) struct State<R: Runtime> {
    position: Option<(u64, u64)>,
    /// Reused from one dispatch to the next.
    pub(super) kernargs: Option<Kernargs<R>>,
    pub(super) held: Held<R>,
    /// Whether someone gave up waiting.
    pub(super) overdue: bool,
    /// Whether the host has seen it end.
    pub(super) settled: bool,
    error: Option<Error>,
}

pub(super) struct Kernargs<R: Runtime> {
    pub(super) memory: Option<R::Memory>,
    pub(super) bytes: Vec<u8>,
}

/// What is let go once the work is complete.
pub(super) struct Held<R: Runtime> {
    pub(super) memory: SmallVec<[Arc<R::Memory>; 8]>,
    pub(super) executable: Option<Arc<R::Executable>>,
    /// Work whose signals this one reads.
    pub(super) dependencies: SmallVec<[Event<R>; 5]>,
    pub(super) span: Option<tracing::Span>,
    dependents: SmallVec<[Weak<dyn Dependent>; 1]>,
}

impl<R: Runtime> Default for Held<R> {
    fn default() -> Self {
        let (memory, dependencies, dependents) = Default::default();
        Self { memory, executable: None, dependencies, span: None, dependents }
    }
}

/// Something that waits on the device for work, and must not go on as if that work had succeeded.
pub(super) trait Dependent: Send + Sync {
    fn dependency_failed(&self, error: &Error);
}

impl<R: Runtime> Spares<R> {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { list: Mutex::default() })
    }

    /// An event whose signal is 1.
    #[track_caller]
    pub(super) fn arm(
        self: &Arc<Self>,
        runtime: &R,
        timeout: Option<Duration>,
    ) -> Result<Event<R>> {
        let spare = lock(&self.list).pop();
        if let Some(work) = spare {
            // Another thread may have seen the completion. Acquire orders this one, which will
            // overwrite the kernargs, after the kernel too.
            work.signal.load(Ordering::Acquire);
            work.signal.silent_store(1, Ordering::Relaxed);
            return Ok(Event(Some(work)));
        }
        let held = Held::default();
        let state = State {
            position: None,
            kernargs: None,
            held,
            overdue: false,
            settled: false,
            error: None,
        };
        let (signal, home) = (runtime.create_signal(1)?, Arc::downgrade(self));
        Ok(Event(Some(Arc::new(Work {
            signal,
            runtime: runtime.identity(),
            home,
            timeout,
            state: Mutex::new(state),
        }))))
    }
}

impl<R: Runtime> Event<R> {
    /// Blocks until the work is complete, or until the device's time-out if it has one.
    ///
    /// # Errors
    /// Why the work, or work that it depends on, failed.
    #[track_caller]
    pub fn wait(&self) -> Result<()> {
        self.wait_until(self.work().timeout)
    }

    /// Blocks until the work is complete or the deadline passes. The work goes on after a
    /// time-out, and can be waited for again.
    #[track_caller]
    pub fn wait_until(&self, deadline: impl Into<Deadline>) -> Result<()> {
        // Acquire pairs with the device's decrement, and makes the work's results visible.
        match self.work().signal.wait(Condition::Less, 1, deadline.into(), Ordering::Acquire) {
            Ok(value) => self.settle(value),
            Err(error) => {
                self.state().overdue = true;
                Err(error)
            }
        }
    }

    /// Whether the work is complete, without blocking. It fails as [`Event::wait`] does.
    #[track_caller]
    pub fn is_complete(&self) -> Result<bool> {
        match self.work().signal.load(Ordering::Acquire) {
            1.. => Ok(false),
            value => self.settle(value).map(|()| true),
        }
    }

    /// The completion signal, for raw packets to depend on. It is reused once every clone of this
    /// event is gone, so keep one until those packets complete.
    pub fn signal(&self) -> SignalHandle {
        self.work().signal.handle()
    }

    #[track_caller]
    fn settle(&self, value: i64) -> Result<()> {
        if value < 0 {
            self.cancel(&Error::new(ErrorKind::DeviceLost, "copy", "the copy engine failed"));
        }
        let mut state = self.state();
        state.settled = true;
        let (held, error) = (std::mem::take(&mut state.held), state.error.clone());
        drop(state);
        drop(held);
        match error {
            Some(error) => Err(error.here()),
            None => Ok(()),
        }
    }

    /// Fails work that the device will never complete, and wakes whoever waits for it.
    pub(super) fn cancel(&self, error: &Error) {
        self.work().dependency_failed(error);
        self.work().signal.store(0, Ordering::Release);
    }

    /// Asks that `dependent` be told if this work fails, or fails now if it already has.
    #[track_caller]
    pub(super) fn add_dependent(&self, dependent: Weak<dyn Dependent>) -> Result<()> {
        let mut state = self.state();
        if let Some(error) = &state.error {
            return Err(error.clone().here());
        }
        state.held.dependents.retain(|old| old.strong_count() > 0 && !old.ptr_eq(&dependent));
        state.held.dependents.push(dependent);
        Ok(())
    }

    pub(super) fn runtime(&self) -> Option<usize> {
        self.work().runtime
    }

    /// The signal, for a packet of `ring`.
    #[track_caller]
    pub(super) fn admit(&self, ring: &impl Ring) -> Result<SignalHandle> {
        let handle = self.signal();
        ring.admit(&self.work().signal, handle).map(|()| handle)
    }

    pub(super) fn submitted(&self, queue: u64, id: u64) {
        let mut state = self.state();
        state.position = Some((queue, id));
        if let Some(span) = &state.held.span {
            span.record("packet", id);
        }
    }

    /// The queue and packet id. A copy has none.
    pub(super) fn position(&self) -> Option<(u64, u64)> {
        self.state().position
    }

    /// Whether this is a packet that was cancelled. A failed copy may still be running.
    pub(super) fn has_ended_badly(&self) -> bool {
        let state = self.state();
        state.error.is_some() && state.position.is_some()
    }

    pub(super) fn as_dependent(&self) -> Weak<dyn Dependent> {
        Arc::<Work<R>>::downgrade(self.work())
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(self.work(), other.work())
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State<R>> {
        lock(&self.work().state)
    }

    fn work(&self) -> &Arc<Work<R>> {
        self.0.as_ref().expect("only drop takes the work")
    }
}

impl<R: Runtime> Dependent for Work<R> {
    fn dependency_failed(&self, error: &Error) {
        let mut state = lock(&self.state);
        state.error.get_or_insert_with(|| error.clone());
        let dependents = std::mem::take(&mut state.held.dependents);
        drop(state);
        for dependent in dependents.iter().filter_map(Weak::upgrade) {
            dependent.dependency_failed(error);
        }
    }
}

impl<R: Runtime> Clone for Event<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R: Runtime> Drop for Event<R> {
    fn drop(&mut self) {
        // Unfinished work is also in its `InFlight` list, so the last clone is of finished or
        // never submitted work. Two last clones that race here only cost a spare.
        let Some(mut work) = self.0.take() else { return };
        if Arc::strong_count(&work) > 1 {
            return;
        }
        let Some(Work { state, home, .. }) = Arc::get_mut(&mut work) else { return };
        if let (Ok(state @ State { error: None, .. }), Some(home)) =
            (state.get_mut(), home.upgrade())
        {
            (state.position, state.held, state.overdue) = (None, Held::default(), false);
            state.settled = false;
            lock(&home.list).push(work);
        }
    }
}

impl<R: Runtime> fmt::Debug for Event<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Event").field(&self.signal()).finish()
    }
}

/// A dispatch in flight, with the arguments that it was given. Dropping it does not wait.
#[derive(Debug)]
pub struct Pending<R: Runtime, A> {
    pub(super) event: Event<R>,
    pub(super) arguments: A,
}

impl<R: Runtime, A> Pending<R, A> {
    /// Waits as [`Event::wait`] does, and gives the arguments back.
    #[track_caller]
    pub fn wait(self) -> Result<A> {
        self.event.wait()?;
        Ok(self.arguments)
    }

    /// The completion, to wait for with a deadline or to order other queues after.
    pub fn event(&self) -> &Event<R> {
        &self.event
    }

    /// Gives the arguments back at once. Later work on the buffers is ordered after this dispatch.
    pub fn into_parts(self) -> (Event<R>, A) {
        (self.event, self.arguments)
    }
}
