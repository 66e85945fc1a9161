//! The blocks that a program's own allocator hands out of an allocation.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use doorbell::{Address, Result};
use doorbell_host::lock;

use crate::base::{Site, invalid};
use crate::device::Link;
use crate::event::Event;
use crate::sink::Origin;
use crate::state::Allocation;

/// Declaring and releasing blocks. It changes no memory's contents, and only informs the checks.
pub struct Blocks {
    pub(super) link: Arc<Link>,
}

impl Blocks {
    /// Declares `size` bytes at `address`.
    pub fn declare(&self, address: Address, size: u64, site: Site) -> Result<()> {
        const DECLARE: &str = "declare a block";
        let allocation = self.holder(DECLARE, address)?;
        let (region, start) = (allocation.region, address.0 - allocation.address.0);
        if size == 0 || size > region.size - start {
            let why = format!("{size} bytes at offset {start} are not a part of {region}");
            return Err(invalid(DECLARE, why));
        }
        let mut blocks = lock(&allocation.blocks);
        if let Some((&other, &end)) = blocks.range(..start + size).next_back()
            && end > start
        {
            let why = format!(
                "bytes {start}..{} of {region} overlap the block at {other}..{end}",
                start + size
            );
            return Err(invalid(DECLARE, why));
        }
        blocks.insert(start, start + size);
        drop(blocks);
        let offsets = start..start + size;
        self.link.sink.emit(Origin::Call(site), || Event::BlockDeclared { region, offsets });
        Ok(())
    }

    /// Releases the block that starts at `address`.
    pub fn release(&self, address: Address, site: Site) -> Result<()> {
        const RELEASE: &str = "release a block";
        let allocation = self.holder(RELEASE, address)?;
        let (region, offset) = (allocation.region, address.0 - allocation.address.0);
        let Some(end) = lock(&allocation.blocks).remove(&offset) else {
            return Err(invalid(RELEASE, format!("none starts at byte {offset} of {region}")));
        };
        allocation.has_released_block.store(true, Relaxed);
        // The next block here starts unwritten, unless work may have yet to read this one.
        if let Some(written) = allocation
            .written
            .as_ref()
            .filter(|_| !site.is_in_hip() && !self.link.has_pending_work())
        {
            written.unmark(offset..end);
        }
        self.link.sink.emit(Origin::Call(site), || Event::BlockReleased { region, offset });
        Ok(())
    }

    /// Makes a block that HIP's pool has just handed out unwritten, once the work on its last owner has run.
    pub fn renew(&self, address: Address, size: u64) {
        let Some(allocation) = self.link.state.memory.find(address) else { return };
        let offsets = address.0 - allocation.address.0..address.0 - allocation.address.0 + size;
        if let Some(written) = &allocation.written
            && (allocation.has_released_block.load(Relaxed)
                || written.holes(offsets.clone()).next() != Some(offsets.clone()))
            && !self.link.let_device_run_until(&|| false)
            && !self.link.has_pending_work()
        {
            written.unmark(offsets);
        }
    }

    fn holder(&self, operation: &'static str, address: Address) -> Result<Arc<Allocation>> {
        let found = self.link.state.memory.find(address);
        found.ok_or_else(|| invalid(operation, format!("{address} is in no live allocation")))
    }
}
