//! The blocks that a program's own allocator hands out of an allocation.

use std::sync::Arc;

use doorbell::{Address, Result};
use doorbell_host::lock;

use crate::base::{Site, invalid};
use crate::device::Link;
use crate::event::Event;
use crate::sink::Origin;
use crate::state::Allocation;

/// Declaring and releasing blocks. It changes no memory, and only informs the checks.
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
        if lock(&allocation.blocks).remove(&offset).is_none() {
            return Err(invalid(RELEASE, format!("none starts at byte {offset} of {region}")));
        }
        self.link.sink.emit(Origin::Call(site), || Event::BlockReleased { region, offset });
        Ok(())
    }

    fn holder(&self, operation: &'static str, address: Address) -> Result<Arc<Allocation>> {
        let found = self.link.state.memory.find(address);
        found.ok_or_else(|| invalid(operation, format!("{address} is in no live allocation")))
    }
}
