//! Running futures, in a form that the simulator can check. See [`sync`](crate::sync).
//!
//! Each task has a thread of its own, so a model checker tries every order in which an executor
//! with many threads could poll them. A program that starts thousands of tasks should use such an
//! executor in production.
//!
//! ```
//! use doorbell::time::Duration;
//! use doorbell::{Device, task};
//!
//! let sim = doorbell_sim::Sim::new();
//! let marker = Device::first(&sim)?.queue(64)?.marker()?;
//! let request = task::spawn(task::timeout(Duration::from_secs(5), marker));
//! task::block_on(request)??;
//! # Ok::<(), doorbell::Error>(())
//! ```

use std::fmt;
use std::future::poll_fn;
use std::panic::Location;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Wake, Waker};

use crate::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use crate::sync::{Arc, Mutex, PoisonError};
use crate::time::{Duration, Instant};
use crate::{Error, ErrorKind, Result, thread};

/// Polls `future` on this thread until it is ready. A model checker names a wake-up that is lost
/// as a deadlock at this call.
#[track_caller]
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    struct Bell(SyncSender<()>);

    impl Wake for Bell {
        fn wake(self: Arc<Self>) {
            // It fails if a wake-up is already waiting, or if the future is done.
            _ = self.0.try_send(());
        }
    }

    let (bell, rings) = mpsc::sync_channel(1);
    let (waker, mut future) = (Waker::from(Arc::new(Bell(bell))), pin!(future.into_future()));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        rings.recv().expect("the waker is alive");
    }
}

/// Runs `future` on a new thread. Dropping the handle does not cancel it.
#[track_caller]
pub fn spawn<F>(future: F) -> JoinHandle<F::Output>
where
    F: IntoFuture + Send + 'static,
    F::Output: Send + 'static,
{
    JoinHandle::of_thread(|| Some(block_on(future)))
}

/// Ends as `future` does, or with [`ErrorKind::TimedOut`] once `span` has passed since this call.
///
/// It works with any executor, by a thread that sleeps while `future` is pending. Under a model
/// checker the time is virtual, and runs out only if nothing else can happen, or with
/// `racing_time_outs`.
#[track_caller]
pub fn timeout<F: IntoFuture>(
    span: Duration,
    future: F,
) -> impl Future<Output = Result<F::Output>> {
    let (start, location, future) = (Instant::now(), Location::caller(), future.into_future());
    async move {
        let (mut future, mut timer) = (pin!(future), None);
        poll_fn(move |context| {
            if let Poll::Ready(output) = future.as_mut().poll(context) {
                return Poll::Ready(Ok(output));
            }
            // Dropping the sender ends the thread.
            let (_, expiry) = timer.get_or_insert_with(|| {
                let (cancel, cancelled) = mpsc::channel::<()>();
                let sleep = move || cancelled.recv_timeout(span.saturating_sub(start.elapsed()));
                let expire = move || (sleep() == Err(RecvTimeoutError::Timeout)).then_some(());
                (cancel, JoinHandle::of_thread(expire))
            });
            let message = || format!("the future was not ready within {span:?}");
            let error = || Error::new(ErrorKind::TimedOut, "await", message()).at(location);
            Pin::new(expiry).poll(context).map(|()| Err(error()))
        })
        .await
    }
}

/// The future of a task's output. It panics if the task did.
pub struct JoinHandle<T>(Arc<Mutex<Slot<T>>>);

struct Slot<T> {
    output: Option<T>,
    has_ended: bool,
    waker: Option<Waker>,
}

impl<T: Send + 'static> JoinHandle<T> {
    /// With `None` from `body`, nobody is left to be woken.
    #[track_caller]
    fn of_thread(body: impl FnOnce() -> Option<T> + Send + 'static) -> Self {
        /// It also tells of the end when `body` panics.
        struct End<T>(Arc<Mutex<Slot<T>>>, Option<T>);

        impl<T> Drop for End<T> {
            fn drop(&mut self) {
                if self.1.is_some() || thread::panicking() {
                    let mut slot = self.0.lock().unwrap_or_else(PoisonError::into_inner);
                    (slot.output, slot.has_ended) = (self.1.take(), true);
                    let waker = slot.waker.take();
                    drop(slot);
                    waker.into_iter().for_each(Waker::wake);
                }
            }
        }

        let slot = Arc::new(Mutex::new(Slot { output: None, has_ended: false, waker: None }));
        let end = End(slot.clone(), None);
        thread::spawn(move || {
            let mut end = end;
            end.1 = body();
            drop(end);
        });
        Self(slot)
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        // A waker may run any code when it is cloned or dropped, so neither is done under the lock.
        let mut waker = Some(context.waker().clone());
        let mut slot = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if slot.has_ended {
            return Poll::Ready(
                slot.output.take().expect("the task panicked, or was awaited twice"),
            );
        }
        std::mem::swap(&mut slot.waker, &mut waker);
        Poll::Pending
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle").finish_non_exhaustive()
    }
}
