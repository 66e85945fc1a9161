//! Awaiting work. The runtime's one handler thread wakes the tasks, so no event needs its own.

use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::event::{Event, Pending};
use super::wakers::Slot;
use crate::{Result, Runtime};

/// The future of an [`Event`] or a [`Pending`] dispatch, which ends as its `wait` does.
///
/// It has no time-out, so use your executor's. Dropping it does not cancel the work.
#[must_use = "futures do nothing unless they are awaited"]
pub struct Finished<R: Runtime, A> {
    event: Event<R>,
    output: Option<A>,
    slot: Option<Slot>,
    awaited_at: &'static Location<'static>,
}

// The output is only ever moved, never pinned.
impl<R: Runtime, A> Unpin for Finished<R, A> {}

impl<R: Runtime, A> Future for Finished<R, A> {
    type Output = Result<A>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<A>> {
        let awaited_at = self.awaited_at;
        if self.event.is_complete().map_err(|error| error.at(awaited_at))? {
            return Poll::Ready(Ok(self.output.take().expect("a future is not polled once ready")));
        }
        let Self { event, slot, .. } = &mut *self;
        if slot.get_or_insert_with(|| event.wakers().slot()).set(context.waker().clone()) {
            event.watch().map_err(|error| error.at(awaited_at))?;
        }
        Poll::Pending
    }
}

impl<R: Runtime> IntoFuture for Event<R> {
    type Output = Result<()>;
    type IntoFuture = Finished<R, ()>;

    #[track_caller]
    fn into_future(self) -> Self::IntoFuture {
        Finished { event: self, output: Some(()), slot: None, awaited_at: Location::caller() }
    }
}

impl<R: Runtime, A> IntoFuture for Pending<R, A> {
    type Output = Result<A>;
    type IntoFuture = Finished<R, A>;

    #[track_caller]
    fn into_future(self) -> Self::IntoFuture {
        let (event, arguments) = self.into_parts();
        Finished { event, output: Some(arguments), slot: None, awaited_at: Location::caller() }
    }
}

impl<R: Runtime, A> fmt::Debug for Finished<R, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Finished").field(&self.event).finish()
    }
}
