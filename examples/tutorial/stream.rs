//! The launch layer of the Rust tutorial: a stream whose `flush` is right for one thread only.

use doorbell::aql::BarrierPacket;
use doorbell::sync::Mutex;
use doorbell::sync::atomic::Ordering::{Acquire, Relaxed};
use doorbell::{Condition, Deadline, Result, Runtime, Signal, discovery, launch, thread};

pub(crate) struct Stream<R: Runtime> {
    ring: R::Ring,
    done: R::Signal,
    turn: Mutex<()>,
}

impl<R: Runtime> Stream<R> {
    fn new(runtime: &R) -> Result<Self> {
        let ring = runtime.create_ring(discovery::first_gpu(runtime)?.id, 64)?;
        Ok(Self { ring, done: runtime.create_signal(0)?, turn: Mutex::new(()) })
    }

    /// Waits for everything that was submitted so far.
    pub(crate) fn flush(&self) -> Result<()> {
        self.done.store(1, Relaxed);
        let barrier = BarrierPacket::and([], self.done.handle());
        // SAFETY: the packet names only `done`, which outlives it.
        unsafe { launch::submit(&self.ring, &[barrier.into()], Deadline::NEVER)? };
        self.done.wait(Condition::Equal, 0, Deadline::NEVER, Acquire).map(drop)
    }

    pub(crate) fn flush_in_turn(&self) -> Result<()> {
        let _turn = self.turn.lock().unwrap();
        self.flush()
    }
}

pub(crate) fn two_threads<R: Runtime>(
    runtime: &R,
    flush: fn(&Stream<R>) -> Result<()>,
) -> Result<()> {
    let stream = Stream::new(runtime)?;
    thread::scope(|scope| {
        let other = scope.spawn(|| flush(&stream));
        flush(&stream).and(other.join().unwrap())
    })
}

pub(crate) fn ship() -> Result<()> {
    two_threads(&doorbell_real::Rocr::open()?, Stream::flush_in_turn)
}
