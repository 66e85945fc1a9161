//! Blocks of memory, which are kept when freed, since the runtime is slow to allocate.

use doorbell::info::PoolKind;
use doorbell::sync::Mutex;
use doorbell::{AgentId, Memory, PoolId, Result, Runtime, discovery};

pub(super) struct Allocator<R: Runtime> {
    runtime: R,
    pool: PoolId,
    gpu: AgentId,
    /// No work uses these.
    cached: Mutex<Vec<R::Memory>>,
}

impl<R: Runtime> Allocator<R> {
    pub(super) fn new(runtime: &R, gpu: AgentId) -> Result<Self> {
        let pool = discovery::pool(runtime, discovery::first_cpu(runtime)?.id, PoolKind::Fine)?.id;
        Ok(Self { runtime: runtime.clone(), pool, gpu, cached: Mutex::default() })
    }

    pub(super) fn take(&self, size: usize) -> Result<R::Memory> {
        let (size, mut cached) = (size.next_power_of_two(), self.cached.lock().unwrap());
        if let Some(index) = cached.iter().position(|block| block.size() == size) {
            return Ok(cached.swap_remove(index));
        }
        drop(cached);
        let block = self.runtime.allocate(self.pool, size)?;
        block.allow_access(&[self.gpu])?;
        Ok(block)
    }

    pub(super) fn give(&self, block: R::Memory) {
        self.cached.lock().unwrap().push(block);
    }
}
