//! A queue whose work runs in order, with a ring of slots for kernel arguments.

use doorbell::aql::{KernelDispatchPacket, Packet};
use doorbell::info::{AgentInfo, PoolKind, QueueInfo};
use doorbell::sync::atomic::AtomicU64;
use doorbell::sync::atomic::Ordering::{Acquire, Release};
use doorbell::sync::{Condvar, Mutex, MutexGuard};
use doorbell::{Deadline, Error, ErrorKind, Memory, Result, Ring, Runtime, discovery, launch};

use super::wait_until;

const SLOT_BYTES: usize = 512;

/// Launches count from 0, and launch `n` has slot `n % slots`.
pub(super) struct Stream<R: Runtime> {
    ring: R::Ring,
    kernargs: R::Memory,
    slots: u64,
    state: Mutex<State>,
    changed: Condvar,
    /// How many launches are done. It changes only under the lock, but can be read without it.
    retired: AtomicU64,
}

#[derive(Default)]
struct State {
    launched: u64,
    failure: Option<Error>,
}

/// The right to add to a stream, which one thread has at a time.
pub(super) struct Turn<'a, R: Runtime> {
    stream: &'a Stream<R>,
    state: MutexGuard<'a, State>,
}

impl<R: Runtime> Stream<R> {
    pub(super) fn new(runtime: &R, gpu: &AgentInfo, slots: u64) -> Result<Self> {
        let pool = discovery::pool(runtime, discovery::first_cpu(runtime)?.id, PoolKind::Kernarg)?;
        let kernargs = runtime.allocate(pool.id, slots as usize * SLOT_BYTES)?;
        kernargs.allow_access(&[gpu.id])?;
        let (ring, (state, changed, retired)) =
            (runtime.create_ring(gpu.id, 64)?, Default::default());
        Ok(Self { ring, kernargs, slots, state, changed, retired })
    }

    pub(super) fn info(&self) -> &QueueInfo {
        self.ring.info()
    }

    #[track_caller]
    pub(super) fn turn(&self) -> Turn<'_, R> {
        Turn { stream: self, state: self.state.lock().unwrap() }
    }

    /// A turn in which the next launch's slot is free.
    pub(super) fn turn_with_slot(&self, deadline: Deadline) -> Result<Turn<'_, R>> {
        let has_slot = |state: &State| state.launched - self.retired.load(Acquire) < self.slots;
        Ok(Turn { stream: self, state: self.wait_for(has_slot, deadline)? })
    }

    pub(super) fn has_retired(&self, number: u64) -> bool {
        // Acquire pairs with `retire`, which passes on what the kernel wrote.
        self.retired.load(Acquire) > number
    }

    pub(super) fn wait_until_retired(&self, number: u64, deadline: Deadline) -> Result<()> {
        self.wait_for(|_| self.has_retired(number), deadline).map(drop)
    }

    #[track_caller]
    fn wait_for(
        &self,
        is_ready: impl Fn(&State) -> bool,
        deadline: Deadline,
    ) -> Result<MutexGuard<'_, State>> {
        let is_over = |state: &State| state.failure.is_some() || is_ready(state);
        let state = wait_until(&self.changed, self.state.lock().unwrap(), deadline, is_over)?;
        state.failure.clone().map_or(Ok(state), Err)
    }

    /// The oldest launch is done.
    pub(super) fn retire(&self) {
        // Without the lock, a waiter could look, miss the notification, and then sleep.
        let state = self.state.lock().unwrap();
        self.retired.fetch_add(1, Release);
        drop(state);
        self.changed.notify_all();
    }

    pub(super) fn status(&self) -> Result<()> {
        self.ring.status()
    }

    /// Drops the work that is left, and fails all that wait for it.
    pub(super) fn stop(&self, cause: &Error) {
        self.ring.inactivate();
        self.state.lock().unwrap().failure.get_or_insert_with(|| cause.clone());
        self.changed.notify_all();
    }
}

impl<R: Runtime> Turn<'_, R> {
    /// Queues a kernel and returns its number. The turn must be from [`Stream::turn_with_slot`].
    ///
    /// # Safety
    /// As for [`launch::submit`].
    pub(super) unsafe fn dispatch(
        &mut self,
        mut packet: KernelDispatchPacket,
        kernargs: &[u8],
    ) -> Result<u64> {
        if kernargs.len() > SLOT_BYTES {
            return Err(Error::new(ErrorKind::WrongArguments, "launch", "too many arguments"));
        }
        let number = self.state.launched;
        let offset = (number % self.stream.slots) as usize * SLOT_BYTES;
        self.stream.kernargs.write(offset, kernargs)?;
        packet.kernarg_address = self.stream.kernargs.address().offset(offset as u64);
        // SAFETY: the slot is this launch's until it retires. The caller vouches for the rest.
        unsafe { self.submit(packet.into())? };
        self.state.launched += 1;
        Ok(number)
    }

    /// # Safety
    /// As for [`launch::submit`].
    pub(super) unsafe fn submit(&mut self, packet: Packet) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { launch::submit(&self.stream.ring, &[packet], Deadline::NEVER).map(drop) }
    }
}
