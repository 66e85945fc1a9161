//! Typed memory that remembers the work that uses it.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use smallvec::SmallVec;

use super::{Device, Event, lock};
use crate::info::{AgentKind, PoolInfo};
use crate::sync::Mutex;
use crate::{Address, AgentId, Error, ErrorKind, Memory, Result, Runtime};

/// An array of `T` that kernels and copies can use.
///
/// As a kernel argument, `&buffer` is read, and `&mut buffer` or `buffer` is read and written.
/// Work that conflicts on a buffer runs in the order submitted, on any queue or GPU, with no wait
/// on the host. The memory is freed once the buffer is dropped and its work is complete.
pub struct Buffer<R: Runtime, T> {
    storage: Storage<R>,
    len: usize,
    device: Device<R>,
    element: PhantomData<T>,
}

/// The untyped part of a buffer.
// Public only for the sealed `Argument` trait.
#[allow(unreachable_pub)]
pub struct Storage<R: Runtime> {
    pub(super) memory: Arc<R::Memory>,
    pub(super) on_host: bool,
    pub(super) runtime: Option<usize>,
    uses: Mutex<Uses<R>>,
}

struct Uses<R: Runtime> {
    /// Kept even when complete: each later user then acquires it, and learns if it failed.
    writer: Option<Event<R>>,
    /// Readers since that writer, at most one for each queue.
    readers: SmallVec<[Event<R>; 2]>,
    granted: SmallVec<[AgentId; 2]>,
}

/// Past this many readers, the finished ones are weeded out.
const FEW_READERS: usize = 8;

impl<R: Runtime, T: Pod> Buffer<R, T> {
    #[track_caller]
    pub(super) fn new(device: &Device<R>, pool: &PoolInfo, len: usize) -> Result<Self> {
        let Some(size) = len.checked_mul(size_of::<T>()) else {
            let message = format!("{len} elements of {} bytes overflow", size_of::<T>());
            return Err(Error::new(ErrorKind::OutOfMemory, "allocate", message));
        };
        let on_host = pool.owner == device.0.cpu
            || pool.owner != device.agent()
                && device.runtime().agent_info(pool.owner)?.kind == AgentKind::Cpu;
        let granted = if on_host { SmallVec::new() } else { smallvec::smallvec![pool.owner] };
        let storage = Storage {
            memory: Arc::new(device.runtime().allocate(pool.id, size.max(1))?),
            on_host,
            runtime: device.runtime().identity(),
            uses: Mutex::new(Uses { writer: None, readers: SmallVec::new(), granted }),
        };
        storage.grant(device.agent())?;
        Ok(Self { storage, len, device: device.clone(), element: PhantomData })
    }

    /// Waits for the last work that wrote the buffer, and returns its contents.
    ///
    /// # Errors
    /// Why that work failed, if it did.
    #[track_caller]
    pub fn to_vec(&self) -> Result<Vec<T>> {
        if !self.storage.on_host {
            let mut staging = self.device.host_buffer(self.len)?;
            // A copy cannot be cancelled, so it starts only once a time-out cannot strand it.
            self.storage.wait_for_writer()?;
            self.device.copy(self, &mut staging)?;
            return staging.to_vec();
        }
        self.storage.wait_for_writer()?;
        let mut values = vec![T::zeroed(); self.len];
        self.storage.memory.read(0, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }

    /// Waits for all work that uses the buffer, then replaces its contents with `values`, which
    /// must be as long. This also clears the failure of an earlier writer.
    #[track_caller]
    pub fn write(&mut self, values: &[T]) -> Result<()> {
        if values.len() != self.len {
            let message = format!("the buffer has {} elements, not {}", self.len, values.len());
            return Err(Error::new(ErrorKind::InvalidArgument, "write a buffer", message));
        }
        let mut users = SmallVec::<[Event<R>; 5]>::new();
        self.storage.conflicts(true, &mut users);
        for user in &users {
            if let Err(error) = user.wait() {
                // Failed work has ended too; work that timed out has not.
                if user.is_complete().is_ok() {
                    return Err(error);
                }
            }
        }
        let mut uses = lock(&self.storage.uses);
        (uses.writer, uses.readers) = (None, SmallVec::new());
        drop(uses);
        if self.storage.on_host {
            return self.storage.memory.write(0, bytemuck::cast_slice(values));
        }
        let mut staging = self.device.host_buffer(self.len)?;
        staging.write(values)?;
        self.device.clone().copy(&staging, self).map(drop)
    }
}

impl<R: Runtime, T> Buffer<R, T> {
    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of the first element. Work that is given only this is not tracked.
    pub fn address(&self) -> Address {
        self.storage.memory.address()
    }

    pub(super) fn storage(&self) -> &Storage<R> {
        &self.storage
    }
}

impl<R: Runtime> Storage<R> {
    #[track_caller]
    fn wait_for_writer(&self) -> Result<()> {
        let Some(writer) = lock(&self.uses).writer.clone() else { return Ok(()) };
        writer.wait()
    }

    /// Adds `gpu` to the agents that have access.
    #[track_caller]
    pub(super) fn grant(&self, gpu: AgentId) -> Result<()> {
        let mut uses = lock(&self.uses);
        if !uses.granted.contains(&gpu) {
            let mut agents = uses.granted.clone();
            agents.push(gpu);
            self.memory.allow_access(&agents)?;
            uses.granted = agents;
        }
        Ok(())
    }

    /// Adds to `events` the work that a new reader or writer must come after.
    pub(super) fn conflicts(&self, writes: bool, events: &mut SmallVec<[Event<R>; 5]>) {
        let uses = lock(&self.uses);
        let readers = if writes { &uses.readers[..] } else { &[] };
        // A reader that failed left the contents as they were, and is no reason to fail.
        let readers = readers.iter().filter(|reader| !reader.has_ended_badly());
        for event in uses.writer.iter().chain(readers) {
            if !events.iter().any(|known| known.is(event)) {
                events.push(event.clone());
            }
        }
    }

    /// Notes work that has just been submitted after its [`Storage::conflicts`].
    #[track_caller]
    pub(super) fn record(&self, writes: bool, event: &Event<R>) {
        let mut uses = lock(&self.uses);
        if writes {
            uses.writer = Some(event.clone());
            uses.readers.clear();
            return;
        }
        // Packets of one queue complete in order, so the latest stands for the rest.
        if let Some((queue, id)) = event.position() {
            uses.readers
                .retain(|old| !old.position().is_some_and(|at| at.0 == queue && at.1 <= id));
        }
        uses.readers.push(event.clone());
        if uses.readers.len() >= FEW_READERS && uses.readers.len().is_power_of_two() {
            let mut finished = uses.readers.to_vec();
            drop(uses);
            finished.retain(|reader| !matches!(reader.is_complete(), Ok(false)));
            lock(&self.uses).readers.retain(|old| !finished.iter().any(|done| done.is(old)));
        }
    }
}

impl<R: Runtime, T> fmt::Debug for Buffer<R, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("address", &self.address()).field("len", &self.len).finish()
    }
}
