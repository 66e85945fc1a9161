//! One piece of submitted work: its signal, what it keeps alive, and how its failure spreads.

use std::collections::HashSet;
use std::fmt;
use std::num::NonZeroU64;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use smallvec::{Array, SmallVec};

use super::allocation::Allocation;
use super::lock::{Mutex, lock, one_step, unshared};
use super::wakers::Wakers;
use crate::{
    AgentId, Condition, Deadline, Error, ErrorKind, Result, Ring, Runtime, Signal, SignalHandle,
};

/// The completion of a dispatch, barrier or copy. Clones name the same work.
///
/// Besides [waiting](Event::wait) for it, you can `.await` it on any executor.
pub struct Event<R: Runtime> {
    work: Option<Arc<Work<R>>>,
    /// Set at submission, before there is a clone. A copy has none.
    pub(super) position: Option<Position>,
    /// A queue that is expected to wait for it in any case. This only guides pools.
    pub(super) awaited_by: Option<QueueNumber>,
}

/// Unique in the process, where a ring's id is unique only in its runtime.
pub(super) type QueueNumber = NonZeroU64;

pub(super) type Events<R> = SmallVec<[Event<R>; 5]>;

/// Where a packet went. Packets of one queue complete in order.
#[derive(Clone, Copy)]
pub(super) struct Position {
    pub(super) queue: QueueNumber,
    pub(super) id: u64,
}

/// Finished work that nothing names any more, kept so that a warm launch allocates nothing.
pub(super) struct Spares<R: Runtime> {
    list: Mutex<Vec<Arc<Work<R>>>>,
}

struct Work<R: Runtime> {
    signal: Arc<R::Signal>,
    handle: SignalHandle,
    runtime: Option<usize>,
    home: Weak<Spares<R>>,
    timeout: Option<Duration>,
    state: Mutex<State<R>>,
}

pub(super) struct State<R: Runtime> {
    /// Reused from one dispatch to the next.
    pub(super) kernargs: Kernargs<R>,
    pub(super) held: Held<R>,
    /// The GPU, if its queue records times.
    pub(super) timed_on: Option<AgentId>,
    /// For timed work of several steps, a marker just before the first.
    began_after: Option<Event<R>>,
    /// Whether someone gave up waiting.
    overdue: bool,
    /// Whether the host has seen it end.
    settled: bool,
    error: Option<Error>,
    /// Shared with the signal's handler, which may outlive this use of the signal.
    wakers: Option<Arc<Wakers>>,
}

pub(super) struct Kernargs<R: Runtime> {
    pub(super) memory: Option<Arc<Allocation<R>>>,
    pub(super) bytes: Vec<u8>,
}

/// What is let go once the work is complete.
pub(super) struct Held<R: Runtime> {
    pub(super) memory: SmallVec<[Arc<Allocation<R>>; 8]>,
    /// The same for a command list, which gathers it once.
    pub(super) listed: Option<Arc<[Arc<Allocation<R>>]>>,
    /// Work whose signals this one reads.
    pub(super) dependencies: Events<R>,
    pub(super) span: Option<tracing::Span>,
    dependents: Dependents,
}

type Dependents = SmallVec<[Weak<dyn Dependent>; 1]>;

impl<R: Runtime> Default for Held<R> {
    fn default() -> Self {
        let (memory, dependencies, dependents) = Default::default();
        Self { memory, listed: None, dependencies, span: None, dependents }
    }
}

/// Something that waits on the device for work, and must not go on as if that work had succeeded.
pub(super) trait Dependent: Send + Sync {
    /// Returns those that depend on this in turn, since a chain can be too long to recurse along.
    fn dependency_failed(&self, error: &Error) -> Dependents;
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
        let mut event = match spare {
            Some(work) => {
                // Whoever saw its last work end did so with acquire, and the spares' lock passes
                // that on. The header's release, or the copy call, publishes this store.
                work.signal.silent_store(1, Ordering::Relaxed);
                Event { work: Some(work), position: None, awaited_by: None }
            }
            None => Event::new(runtime, Arc::new(runtime.create_signal(1)?), timeout),
        };
        let work = event.unshared();
        work.timeout = timeout;
        if work.home.strong_count() == 0 {
            work.home = Arc::downgrade(self);
        }
        Ok(event)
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
        let _step = one_step();
        // Acquire pairs with the device's decrement, and makes the work's results visible.
        match self.work().signal.wait(Condition::Less, 1, deadline.into(), Ordering::Acquire) {
            Ok(value) => self.settle(value),
            Err(error) => {
                lock(&self.work().state).overdue = true;
                Err(error)
            }
        }
    }

    /// Whether the work is complete, without blocking. It fails as [`Event::wait`] does.
    #[track_caller]
    pub fn is_complete(&self) -> Result<bool> {
        let _step = one_step();
        match self.work().signal.load(Ordering::Acquire) {
            1.. => Ok(false),
            value => self.settle(value).map(|()| true),
        }
    }

    /// The completion signal, for raw packets to depend on. It is reused once every clone of this
    /// event is gone, so keep one until those packets complete.
    pub fn signal(&self) -> SignalHandle {
        self.work().handle
    }

    /// Waits as [`Event::wait`] does, and returns when the GPU started and ended the work.
    ///
    /// The times count from an arbitrary moment that all of a runtime's events share, so those of
    /// two events can be subtracted.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidArgument`] unless it comes from a [timed](crate::QueueConfig::timed) queue.
    #[track_caller]
    pub fn times(&self) -> Result<Range<Duration>> {
        let Some(gpu) = lock(&self.work().state).timed_on else {
            let message = "only work on a queue made with `QueueConfig::timed` has times";
            return Err(Error::new(ErrorKind::InvalidArgument, "time an event", message));
        };
        self.wait()?;
        let times = self.work().signal.times(gpu)?;
        let marker = lock(&self.work().state).began_after.clone();
        match marker {
            Some(marker) => Ok(marker.times()?.end..times.end),
            None => Ok(times),
        }
    }

    /// Makes its times start where those of `marker` end, if there is one.
    pub(super) fn timed_from(self, marker: Option<Self>) -> Self {
        if marker.is_some() {
            lock(&self.work().state).began_after = marker;
        }
        self
    }

    /// An event that is complete once `signal` is below 1.
    pub(super) fn new(runtime: &R, signal: Arc<R::Signal>, timeout: Option<Duration>) -> Self {
        let state = Mutex::new(State {
            kernargs: Kernargs { memory: None, bytes: Vec::new() },
            held: Held::default(),
            timed_on: None,
            began_after: None,
            overdue: false,
            settled: false,
            error: None,
            wakers: None,
        });
        let (handle, runtime, home) = (signal.handle(), runtime.identity(), Weak::new());
        let work = Work { signal, handle, runtime, home, timeout, state };
        Self { work: Some(Arc::new(work)), position: None, awaited_by: None }
    }

    /// The state of an event that has just been armed, to fill in with no lock.
    pub(super) fn draft(&mut self) -> &mut State<R> {
        unshared(&mut self.unshared().state)
    }

    fn unshared(&mut self) -> &mut Work<R> {
        self.work.as_mut().and_then(Arc::get_mut).expect("a draft has no clone")
    }

    #[track_caller]
    fn settle(&self, value: i64) -> Result<()> {
        if value < 0 {
            let message = "the device failed it, as a lost GPU or a copy engine's fault does";
            self.cancel(&Error::new(ErrorKind::DeviceLost, "finish the work", message));
        }
        let mut state = lock(&self.work().state);
        let held = (!state.settled).then(|| std::mem::take(&mut state.held));
        state.settled = true;
        let error = state.error.clone();
        drop(state);
        // What a barrier waited for has ended too, and lists of uses let go of it once it is settled.
        if let Some(held) = held.as_ref().filter(|_| self.position.is_some()) {
            held.dependencies.iter().for_each(Event::refresh);
        }
        drop(held);
        match error {
            Some(error) => Err(error.here()),
            None => Ok(()),
        }
    }

    /// Fails work that the device will never complete, and wakes whoever waits for it.
    pub(super) fn cancel(&self, error: &Error) {
        let mut dependents = self.work().dependency_failed(error);
        while let Some(next) = dependents.pop() {
            dependents
                .extend(next.upgrade().into_iter().flat_map(|it| it.dependency_failed(error)));
        }
        self.complete();
    }

    /// Ends work for which the device has nothing to do.
    pub(super) fn complete(&self) {
        // Release lets whoever wakes free what the work used, once its queue has stopped.
        self.work().signal.store(0, Ordering::Release);
    }

    /// Asks that `dependent` be told if this work fails, or fails now if it already has.
    #[track_caller]
    pub(super) fn add_dependent(&self, dependent: Weak<dyn Dependent>) -> Result<()> {
        let mut state = lock(&self.work().state);
        if let Some(error) = &state.error {
            return Err(error.clone().here());
        }
        if !state.settled {
            state.held.dependents.retain(|old| old.strong_count() > 0 && !old.ptr_eq(&dependent));
            state.held.dependents.push(dependent);
        }
        Ok(())
    }

    /// The tasks that await this work.
    pub(super) fn wakers(&self) -> Arc<Wakers> {
        lock(&self.work().state).wakers.get_or_insert_default().clone()
    }

    /// Has its [`Event::wakers`] woken once the signal is below 1.
    #[track_caller]
    pub(super) fn watch(&self) -> Result<()> {
        let wakers = self.wakers();
        let handler = Box::new(move |_| {
            wakers.wake_all();
            false
        });
        let watched = self.work().signal.watch(Condition::Less, 1, handler);
        watched.inspect_err(|_| self.wakers().wake_all())
    }

    /// The signal, for a packet of `ring`.
    #[track_caller]
    pub(super) fn admit(&self, ring: &impl Ring) -> Result<SignalHandle> {
        ring.admit(&*self.work().signal, self.signal()).map(|()| self.signal())
    }

    pub(super) fn runtime(&self) -> Option<usize> {
        self.work().runtime
    }

    pub(super) fn timeout(&self) -> Option<Duration> {
        self.work().timeout
    }

    pub(super) fn queue(&self) -> Option<QueueNumber> {
        self.position.map(|position| position.queue)
    }

    /// Whether this completes no later than `other`, because it is earlier on the same queue.
    pub(super) fn precedes(&self, other: &Self) -> bool {
        let both = self.position.zip(other.position);
        both.is_some_and(|(ours, theirs)| ours.queue == theirs.queue && ours.id <= theirs.id)
    }

    /// Adds this to work that is all to be waited for, of which each queue needs only its latest.
    pub(super) fn add_to(&self, events: &mut SmallVec<impl Array<Item = Self>>) {
        if !events.iter().any(|known| known.is(self) || self.precedes(known)) {
            events.retain(|known| !known.precedes(self));
            events.push(self.clone());
        }
    }

    /// Settles the work if it has ended, which lets go of what it holds.
    pub(super) fn refresh(&self) {
        _ = self.is_complete();
    }

    /// Looks without settling. Handlers use it, since the simulator does not take what a handler
    /// has seen to be known to the program's threads.
    pub(super) fn has_ended(&self) -> bool {
        // Acquire passes its results on through the cancellation of later work. No test can miss
        // it, since on the simulator stopping a queue orders all that the queue has done.
        self.work().signal.load(Ordering::Acquire) < 1
    }

    pub(super) fn is_running(&self) -> bool {
        matches!(self.is_complete(), Ok(false))
    }

    /// Whether a copy waits for unfinished work of a queue's, itself or through other copies.
    pub(super) fn is_held_up(&self) -> bool {
        let (mut copies, mut seen) = (vec![self.clone()], HashSet::new());
        while let Some(copy) = copies.pop() {
            let mut dependencies = lock(&copy.work().state).held.dependencies.clone();
            dependencies.retain(|it| seen.insert(it.signal()) && it.is_running());
            if dependencies.iter().any(|it| it.position.is_some()) {
                return true;
            }
            copies.extend(dependencies);
        }
        false
    }

    pub(super) fn is_settled(&self) -> bool {
        lock(&self.work().state).settled
    }

    pub(super) fn is_overdue(&self) -> bool {
        lock(&self.work().state).overdue
    }

    /// Why it failed. A copy whose input has failed may still be running.
    pub(super) fn error(&self) -> Option<Error> {
        lock(&self.work().state).error.clone()
    }

    /// Whether it failed, and will touch no more memory.
    pub(super) fn has_ended_badly(&self) -> bool {
        let state = lock(&self.work().state);
        state.error.is_some() && (state.settled || self.position.is_some())
    }

    pub(super) fn as_dependent(&self) -> Weak<dyn Dependent> {
        Arc::<Work<R>>::downgrade(self.work())
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(self.work(), other.work())
    }

    fn work(&self) -> &Arc<Work<R>> {
        self.work.as_ref().expect("only drop takes the work")
    }
}

impl<R: Runtime> Dependent for Work<R> {
    fn dependency_failed(&self, error: &Error) -> Dependents {
        let mut state = lock(&self.state);
        state.error.get_or_insert_with(|| error.clone());
        std::mem::take(&mut state.held.dependents)
    }
}

impl<R: Runtime> Clone for Event<R> {
    fn clone(&self) -> Self {
        Self { work: self.work.clone(), position: self.position, awaited_by: self.awaited_by }
    }
}

impl<R: Runtime> Drop for Event<R> {
    fn drop(&mut self) {
        // Unfinished work is also in its `InFlight` list, so the last clone is of finished or
        // never submitted work. Two last clones that race here only cost a spare.
        let Some(mut work) = self.work.take().filter(|it| Arc::strong_count(it) == 1) else {
            return;
        };
        let Some(Work { state, home, .. }) = Arc::get_mut(&mut work) else { return };
        if let (state @ State { error: None, .. }, Some(home)) = (unshared(state), home.upgrade()) {
            if !state.settled {
                state.held = Held::default();
            }
            (state.timed_on, state.began_after) = (None, None);
            (state.overdue, state.settled) = (false, false);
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
