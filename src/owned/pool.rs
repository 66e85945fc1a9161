//! A stream-ordered allocator of device memory.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;

use super::arena::Arena;
use super::buffer::{Buffer, size_for};
use super::context::Context;
use super::lock::one_step;
use super::queue::Queue;
use super::region::Region;
use crate::{Backend, Result, Runtime};

/// Device memory that is handed out again without waiting for the GPU, as by `hipMallocAsync`.
///
/// Dropping a buffer frees it at once for later work on the queue that last used it, and for any
/// other queue when that work is complete. Clones are cheap and share the pool.
///
/// ```
/// let gpu = doorbell::Device::first(&doorbell_sim::Sim::new())?;
/// let (queue, pool) = (gpu.queue(64)?, gpu.pool());
/// let mut x = pool.buffer::<f32>(&queue, 1000)?;
/// queue.fill(&mut x, 1.5)?;
/// assert_eq!(x.to_vec()?, [1.5; 1000]);
/// drop(x);
/// assert_eq!(pool.used(), 0);
/// # Ok::<(), doorbell::Error>(())
/// ```
pub struct BufferPool<R: Runtime> {
    arena: Arc<Arena<R>>,
    context: Context<R>,
}

impl<R: Runtime> BufferPool<R> {
    pub(super) fn new(context: &Context<R>) -> Self {
        let declares = context.runtime.backend() != Backend::Rocr;
        let arena = Arena::new(context.device_memory, context.agent(), declares);
        Self { arena, context: context.clone() }
    }

    /// A buffer of unspecified content, aligned to 256 bytes, that `queue` can use with no wait.
    ///
    /// Any other queue may use it too, and then waits on the device for the memory's earlier users.
    /// So does `queue`, if the GPU has no other memory left.
    #[track_caller]
    pub fn buffer<T: Pod>(&self, queue: &Queue<R>, len: usize) -> Result<Buffer<R, T>> {
        let _step = one_step();
        let stream = queue.stream();
        self.context.owns("allocate", "the queue", stream.context.runtime.identity())?;
        let size = size_for::<T>(len)?;
        Ok(Buffer::new(Region::leased(&self.context, &self.arena, size, Some(stream.number))?, len))
    }

    /// The bytes that its buffers take, with their padding.
    pub fn used(&self) -> usize {
        self.arena.used()
    }

    /// The bytes that it has taken from the GPU.
    pub fn reserved(&self) -> usize {
        self.arena.reserved()
    }

    /// Gives back the memory that no buffer needs, once the work that uses it is complete.
    pub fn trim(&self) {
        let _step = one_step();
        self.arena.trim();
    }
}

impl<R: Runtime> Clone for BufferPool<R> {
    fn clone(&self) -> Self {
        Self { arena: self.arena.clone(), context: self.context.clone() }
    }
}

impl<R: Runtime> fmt::Debug for BufferPool<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (used, reserved) = (self.used(), self.reserved());
        f.debug_struct("BufferPool").field("used", &used).field("reserved", &reserved).finish()
    }
}
