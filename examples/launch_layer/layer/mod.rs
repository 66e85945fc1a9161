//! A launch layer: two streams, a kernarg ring for each, a pool of signals, a caching allocator,
//! and a reaper thread that takes back what finished work has used.
//!
//! It is generic over [`Runtime`], and takes its locks and threads from `doorbell` in place of
//! `std`. That is all it needs to run on ROCm, on the simulator and under both model checkers.

mod allocator;
mod reaper;
mod signals;
mod stream;

use doorbell::aql::BarrierPacket;
use doorbell::launch::{Kernarg, Limits};
use doorbell::sync::{Arc, Condvar, MutexGuard, mpsc};
use doorbell::time::Duration;
use doorbell::{
    Deadline, Error, ErrorKind, Grid, KernelSymbol, Result, Runtime, Signal, discovery, launch,
    thread,
};

use allocator::Allocator;
use reaper::Job;
use signals::SignalPool;
use stream::Stream;

/// How much work can be in flight.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Capacity {
    /// Launches in each stream.
    pub(crate) kernarg_slots: u64,
    /// One for each launch, and two for each [`Layer::order`].
    pub(crate) signals: usize,
}

/// A kernel, and what to run it on.
pub(crate) struct Launch<'a> {
    pub(crate) kernel: &'a KernelSymbol,
    pub(crate) grid: Grid,
    pub(crate) arguments: &'a [Kernarg<'a>],
}

/// A launch that can be waited for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ticket {
    stream: usize,
    number: u64,
}

/// What the layer shares with its reaper.
struct Shared<R: Runtime> {
    streams: [Stream<R>; 2],
    signals: SignalPool<R>,
    allocator: Allocator<R>,
}

/// Any number of threads may use it at once. Dropping it waits for all its work.
pub(crate) struct Layer<R: Runtime> {
    shared: Arc<Shared<R>>,
    limits: Limits,
    jobs: mpsc::Sender<Job<R>>,
    reaper: Option<thread::JoinHandle<()>>,
}

impl<R: Runtime> Layer<R> {
    /// A layer on the first GPU.
    pub(crate) fn new(runtime: &R, capacity: Capacity) -> Result<Self> {
        let gpu = discovery::first_gpu(runtime)?;
        let stream = || Stream::new(runtime, &gpu, capacity.kernarg_slots);
        let shared = Arc::new(Shared {
            streams: [stream()?, stream()?],
            signals: SignalPool::new(runtime, capacity.signals)?,
            allocator: Allocator::new(runtime, gpu.id)?,
        });
        let (limits, theirs) = (Limits::of(runtime, gpu.id)?, shared.clone());
        let (jobs, received) = mpsc::channel();
        let reaper = thread::Builder::new().name("reaper".to_owned());
        let reaper = reaper.spawn(move || reaper::run(&theirs, &received));
        let reaper = reaper.map_err(|it| Error::new(ErrorKind::Other, "start", it.to_string()))?;
        Ok(Self { shared, limits, jobs, reaper: Some(reaper) })
    }

    /// At least `size` bytes that the host and the GPU can both reach.
    pub(crate) fn allocate(&self, size: usize) -> Result<R::Memory> {
        self.shared.allocator.take(size)
    }

    /// Lets `block` be used again, once all the work that has been launched so far is done.
    pub(crate) fn free(&self, block: R::Memory) {
        self.send(Job::Free(block));
    }

    /// Queues a kernel behind the earlier work of `stream`. If there is no room by `deadline`,
    /// nothing has changed.
    ///
    /// # Safety
    /// The kernel must be sound for its grid and arguments, and nothing else may use its memory
    /// meanwhile. Its executable must outlive the layer.
    pub(crate) unsafe fn launch(
        &self,
        stream: usize,
        launch: &Launch<'_>,
        deadline: Deadline,
    ) -> Result<Ticket> {
        let Shared { streams, signals, .. } = &*self.shared;
        let (Launch { kernel, grid, arguments }, mut kernargs) = (launch, Vec::new());
        let queue = streams[stream].info();
        let mut packet =
            launch::prepare(kernel, *grid, arguments, &self.limits, queue, &mut kernargs)?;

        let taken = signals.take(1, deadline)?;
        packet.completion_signal = taken[0].handle();
        let mut turn = match streams[stream].turn_with_slot(deadline) {
            Ok(turn) => turn,
            Err(error) => {
                signals.give(taken);
                return Err(error);
            }
        };
        // SAFETY: the reaper keeps the signal until it is 0. The caller vouches for the rest.
        let number = unsafe { turn.dispatch(packet, &kernargs) };
        // The reaper frees slots in the order that it hears of them, so it must hear in this turn.
        match number {
            Ok(_) => self.send(Job::Retire { stream: Some(stream), signals: taken }),
            Err(_) => signals.give(taken),
        }
        Ok(Ticket { stream, number: number? })
    }

    /// Makes the later work of stream `then` wait for the work that is now in stream `first`.
    pub(crate) fn order(&self, first: usize, then: usize, deadline: Deadline) -> Result<()> {
        let Shared { streams, signals, .. } = &*self.shared;
        let taken = signals.take(2, deadline)?;
        let (reached, passed) = (taken[0].handle(), taken[1].handle());
        let (marker, gate) =
            (BarrierPacket::and([], reached), BarrierPacket::and([reached], passed));
        // SAFETY: the reaper keeps both signals until the gate is passed, or the streams stopped.
        let queued = unsafe {
            let marked = streams[first].turn().submit(marker.into());
            marked.and_then(|()| streams[then].turn().submit(gate.into()))
        };
        self.send(Job::Retire { stream: None, signals: taken });
        queued
    }

    /// Blocks until the launch is done, and the host may use its memory.
    pub(crate) fn wait(&self, ticket: Ticket, deadline: Deadline) -> Result<()> {
        self.shared.streams[ticket.stream].wait_until_retired(ticket.number, deadline)
    }

    /// Whether [`Layer::wait`] would succeed at once.
    pub(crate) fn is_done(&self, ticket: Ticket) -> bool {
        self.shared.streams[ticket.stream].has_retired(ticket.number)
    }

    fn send(&self, job: Job<R>) {
        self.jobs.send(job).expect("the reaper runs until the layer is dropped");
    }
}

impl<R: Runtime> Drop for Layer<R> {
    fn drop(&mut self) {
        self.send(Job::Stop);
        _ = self.reaper.take().map(|reaper| reaper.join());
    }
}

/// Waits on `changed` until what the lock guards `is_ready`.
#[track_caller]
fn wait_until<'a, T>(
    changed: &Condvar,
    guard: MutexGuard<'a, T>,
    deadline: Deadline,
    is_ready: impl Fn(&T) -> bool,
) -> Result<MutexGuard<'a, T>> {
    let patience = deadline.remaining().unwrap_or(Duration::MAX);
    let (guard, waited) = changed.wait_timeout_while(guard, patience, |it| !is_ready(it)).unwrap();
    if waited.timed_out() {
        return Err(Error::new(ErrorKind::TimedOut, "wait", "the GPU is still busy"));
    }
    Ok(guard)
}
