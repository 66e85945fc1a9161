//! What everything on one GPU shares.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use super::allocation::{Allocation, Place};
use super::arena::Arena;
use super::event::{Event, Spares};
use super::in_flight::InFlight;
use super::lock::Mutex;
use crate::info::{AgentInfo, PoolKind};
use crate::launch::Limits;
use crate::{AgentId, Error, ErrorKind, Result, Runtime, discovery};

/// The inside of a [`Device`](crate::Device).
pub(super) struct Context<R: Runtime> {
    shared: Arc<Shared<R>>,
    pub(super) timeout: Option<Duration>,
}

pub(super) struct Shared<R: Runtime> {
    pub(super) copies: InFlight<R>,
    /// Host memory through which the host reads and writes the rest.
    pub(super) staging: Arc<Arena<R>>,
    pub(super) heap: Mutex<Heap<R>>,
    /// ROCr gives all cooperative queues of a GPU one ring, so they share its producers' lock.
    pub(super) cooperative_producer: Arc<Mutex<()>>,
    spares: Arc<Spares<R>>,
    pub(super) gpu: AgentInfo,
    pub(super) limits: Limits,
    pub(super) kernarg_memory: Place,
    pub(super) host_memory: Place,
    pub(super) device_memory: Place,
    // Last, so that it outlives what the other fields free.
    pub(super) runtime: R,
}

/// The memory behind `malloc` in kernels.
pub(super) struct Heap<R: Runtime> {
    /// Where the device's allocator keeps its own records.
    pub(super) table: Option<Arc<Allocation<R>>>,
    /// What it has asked the host for, and whether it has that now.
    pub(super) blocks: Vec<(Arc<Allocation<R>>, bool)>,
}

impl<R: Runtime> Context<R> {
    #[track_caller]
    pub(super) fn new(runtime: &R, gpu: AgentInfo) -> Result<Self> {
        let cpu = discovery::first_cpu(runtime)?.id;
        let place = |pool, owner| Place { pool, owner, on_host: owner == cpu };
        let host_memory = place(discovery::pool(runtime, cpu, PoolKind::Fine)?.id, cpu);
        let shared = Shared {
            copies: InFlight::new(),
            staging: Arena::new(host_memory, gpu.id, false),
            heap: Mutex::new(Heap { table: None, blocks: Vec::new() }),
            cooperative_producer: Arc::default(),
            spares: Spares::new(),
            limits: Limits::of(runtime, gpu.id)?,
            kernarg_memory: place(discovery::pool(runtime, cpu, PoolKind::Kernarg)?.id, cpu),
            host_memory,
            device_memory: place(discovery::pool(runtime, gpu.id, PoolKind::Coarse)?.id, gpu.id),
            gpu,
            runtime: runtime.clone(),
        };
        Ok(Self { shared: Arc::new(shared), timeout: None })
    }

    pub(super) fn with_timeout(&self, timeout: Duration) -> Self {
        Self { shared: self.shared.clone(), timeout: Some(timeout) }
    }

    pub(super) fn agent(&self) -> AgentId {
        self.gpu.id
    }

    #[track_caller]
    pub(super) fn arm(&self) -> Result<Event<R>> {
        self.spares.arm(&self.runtime, self.timeout)
    }

    #[track_caller]
    pub(super) fn allocate(&self, place: Place, size: usize) -> Result<Arc<Allocation<R>>> {
        Allocation::new(&self.runtime, place, size, self.agent())
    }

    /// Refuses what belongs to another runtime, whose addresses and handles mean nothing here.
    #[track_caller]
    pub(super) fn owns(
        &self,
        operation: &'static str,
        what: &str,
        owner: Option<usize>,
    ) -> Result<()> {
        if owner != self.runtime.identity() {
            return Err(invalid(operation, format!("{what} belongs to another runtime")));
        }
        Ok(())
    }
}

#[track_caller]
pub(super) fn invalid(operation: &'static str, message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidArgument, operation, message)
}

impl<R: Runtime> Deref for Context<R> {
    type Target = Shared<R>;

    fn deref(&self) -> &Shared<R> {
        &self.shared
    }
}

impl<R: Runtime> Clone for Context<R> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), timeout: self.timeout }
    }
}

impl<R: Runtime> Drop for Shared<R> {
    fn drop(&mut self) {
        // A copy that was given up on ends by itself, once the queue that held it up has stopped.
        let ends = |copy: &Event<R>| {
            !std::thread::panicking()
                && !copy.is_held_up()
                && (copy.wait().is_ok() || !copy.is_running())
        };
        // A copy cannot be cancelled, so what a stuck one uses must never be freed. Those after it
        // may be behind it on its ring.
        self.copies.drain().into_iter().skip_while(ends).for_each(std::mem::forget);
    }
}
