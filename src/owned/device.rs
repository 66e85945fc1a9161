//! One GPU.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;

use super::allocation::{Allocation, Place};
use super::buffer::{Buffer, size_for};
use super::context::Context;
use super::event::Event;
use super::launcher::Launcher;
use super::lock::one_step;
use super::module::Module;
use super::pool::BufferPool;
use super::queue::Queue;
use super::region::Region;
use super::transfer;
use super::view::Destination;
use crate::info::{AgentInfo, AgentKind, PoolInfo};
use crate::{
    AgentId, Capability, Error, ErrorKind, Hsail, QueueConfig, Result, Runtime, discovery,
};

/// A GPU: where queues, buffers and kernels come from. Clones are cheap and share it.
pub struct Device<R: Runtime>(Context<R>);

impl<R: Runtime> Device<R> {
    /// The first GPU that started.
    #[track_caller]
    pub fn first(runtime: &R) -> Result<Self> {
        Context::new(runtime, discovery::first_gpu(runtime)?).map(Self)
    }

    /// Every GPU that started.
    #[track_caller]
    pub fn all(runtime: &R) -> Result<Vec<Self>> {
        let mut devices = Vec::new();
        for gpu in discovery::agents_of_kind(runtime, AgentKind::Gpu) {
            devices.push(Self(Context::new(runtime, gpu)?));
        }
        Ok(devices)
    }

    /// The GPU with this id.
    #[track_caller]
    pub fn new(runtime: &R, agent: AgentId) -> Result<Self> {
        let gpu = runtime.agent_info(agent)?;
        if gpu.kind != AgentKind::Gpu {
            return Err(Error::new(ErrorKind::NoGpu, "open a GPU", format!("{agent} is not one")));
        }
        Context::new(runtime, gpu).map(Self)
    }

    /// The same GPU, on which every wait that has no deadline of its own gives up after `timeout`:
    /// for completion, for space in a queue, and for a buffer.
    #[track_caller]
    pub fn with_timeout(&self, timeout: Duration) -> Result<Self> {
        Ok(Self(self.0.with_timeout(timeout)))
    }

    /// The runtime, for raw calls.
    pub fn runtime(&self) -> &R {
        &self.0.runtime
    }

    /// The agent's id, for raw calls.
    pub fn agent(&self) -> AgentId {
        self.0.gpu.id
    }

    /// The agent's attributes.
    pub fn info(&self) -> &AgentInfo {
        &self.0.gpu
    }

    /// Succeeds if this GPU has the capability, and otherwise says why not.
    #[track_caller]
    pub fn require(&self, capability: Capability) -> Result<()> {
        self.runtime().require(self.agent(), capability)
    }

    /// Creates a queue of `size` slots, a power of two.
    #[track_caller]
    pub fn queue(&self, size: u32) -> Result<Queue<R>> {
        self.queue_with(QueueConfig::new(size))
    }

    /// Creates a queue that is timed, has a priority or an error handler, or is cooperative.
    ///
    /// On a [cooperative](crate::info::QueueType::Cooperative) queue, all work-groups of a
    /// dispatch run at once and may wait for each other, as HIP's `this_grid().sync()` has them do.
    /// A grid with more work-groups than [fit](crate::Kernel::occupancy) is refused.
    #[track_caller]
    pub fn queue_with(&self, config: QueueConfig) -> Result<Queue<R>> {
        Ok(Queue(Arc::new(Launcher::new(&self.0, config)?)))
    }

    /// Loads a code object, or this GPU's from an offload bundle such as `hipcc --genco` writes.
    #[track_caller]
    pub fn load(&self, code: &[u8]) -> Result<Module<R>> {
        Module::load(&self.0, code)
    }

    /// Compiles and loads an HSAIL module. Its kernels have names like `&square`.
    #[track_caller]
    pub fn load_hsail(&self, module: Hsail<'_>) -> Result<Module<R>> {
        Ok(Module::new(&self.0, self.runtime().finalize(self.agent(), module)?))
    }

    /// Allocates device memory of unspecified content.
    #[track_caller]
    pub fn buffer<T: Pod>(&self, len: usize) -> Result<Buffer<R, T>> {
        self.allocate(self.0.device_memory, len)
    }

    /// Allocates device memory and starts setting it to zero.
    #[track_caller]
    pub fn zeroed<T: Pod>(&self, len: usize) -> Result<Buffer<R, T>> {
        let _step = one_step();
        let buffer = self.buffer(len)?;
        transfer::fill(&self.0, &buffer.region, &[0], None)?;
        Ok(buffer)
    }

    /// Allocates pinned, fine-grained host memory of unspecified content.
    ///
    /// Kernels and copies reach it in place. So does the host, but only through [`Buffer::read`] and
    /// [`Buffer::write`], which wait for conflicting work.
    #[track_caller]
    pub fn host_buffer<T: Pod>(&self, len: usize) -> Result<Buffer<R, T>> {
        self.allocate(self.0.host_memory, len)
    }

    /// Allocates from any pool that this GPU can be granted.
    #[track_caller]
    pub fn buffer_in<T: Pod>(&self, pool: &PoolInfo, len: usize) -> Result<Buffer<R, T>> {
        let on_host = pool.owner != self.agent()
            && self.runtime().agent_info(pool.owner)?.kind == AgentKind::Cpu;
        self.allocate(Place { pool: pool.id, owner: pool.owner, on_host }, len)
    }

    /// Makes a buffer of memory from the raw layer, such as a mapping or a locked range.
    ///
    /// # Safety
    /// The memory must be this runtime's, and each GPU that uses the buffer must be able to read and
    /// write it, this one included. No raw work, and no other mapping, may conflict with those uses.
    #[track_caller]
    pub unsafe fn buffer_from<T: Pod>(&self, memory: R::Memory) -> Result<Buffer<R, T>> {
        Buffer::over(Region::whole(&self.0, Allocation::adopted(memory)), "make a buffer")
    }

    /// Creates an empty pool of device memory, for buffers that come and go often.
    pub fn pool(&self) -> BufferPool<R> {
        BufferPool::new(&self.0)
    }

    /// The bytes of device memory that can still be allocated.
    #[track_caller]
    pub fn free_memory(&self) -> Result<u64> {
        self.runtime().free_memory(self.agent())
    }

    /// Makes an event of a signal from the raw layer. It is complete once the signal is 0, and has
    /// failed once it is negative. [`Event::signal`] goes the other way.
    pub fn event_from(&self, signal: Arc<R::Signal>) -> Event<R> {
        Event::new(self.runtime(), signal, self.0.timeout)
    }

    /// Allocates device memory and starts copying `values` to it.
    #[track_caller]
    pub fn upload<T: Pod>(&self, values: &[T]) -> Result<Buffer<R, T>> {
        let _step = one_step();
        let mut buffer = self.buffer(values.len())?;
        buffer.write(values)?;
        Ok(buffer)
    }

    /// Starts a copy between buffers of one length, ordered after earlier work on either, and
    /// on no queue. [`Queue::copy`] also keeps it in order with a queue's work.
    #[track_caller]
    pub fn copy<T: Pod>(
        &self,
        from: &Buffer<R, T>,
        to: &mut impl Destination<R, T>,
    ) -> Result<Event<R>> {
        let _step = one_step();
        transfer::copy(&self.0, from.ends(to.buffer())?, None)
    }

    #[track_caller]
    fn allocate<T>(&self, place: Place, len: usize) -> Result<Buffer<R, T>> {
        let allocation = self.0.allocate(place, size_for::<T>(len)?)?;
        Ok(Buffer::new(Region::whole(&self.0, allocation), len))
    }
}

impl<R: Runtime> Clone for Device<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R: Runtime> fmt::Debug for Device<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device")
            .field("agent", &self.agent())
            .field("name", &self.0.gpu.name)
            .finish()
    }
}
