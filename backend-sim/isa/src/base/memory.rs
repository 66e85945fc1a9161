//! The caller's address map, and a cache in front of it.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use super::blocks::HeapBlocks;
use super::written::WrittenMap;

/// The flat address of the first byte of LDS.
pub const GROUP_APERTURE: u64 = 0x1_0000 << 32;
/// The flat address of the first byte of a work-item's private segment.
pub const PRIVATE_APERTURE: u64 = 0x2_0000 << 32;
/// What kernels are told is the base of scratch. It is in the upper half of the 48-bit space,
/// where no user mapping can be.
pub(crate) const SCRATCH_BASE: u64 = 0xF000 << 32;

/// The memory that a dispatch may touch.
///
/// # Safety
///
/// For every [`Region`] returned, `host` must be valid for reads of `len` bytes, and for writes if
/// `writable`, until the region is dropped. That is no later than the end of the
/// [`work`](crate::Dispatch::work) call that asked for it. No Rust reference may cover those bytes
/// meanwhile, other than to atomics or cells. Kernels may race with each other, and with any other
/// access that is atomic or made outside Rust.
pub unsafe trait Memory: Sync {
    /// The mapping that holds `address`, if this GPU may touch it.
    fn region(&self, address: u64) -> Option<Region>;
    /// Whether a GPU would have mapped the page of `address`, for a region that lies partly in it.
    fn is_page_readable(&self, _address: u64) -> bool {
        false
    }
    /// A wave sent the interrupt message.
    fn interrupt(&self);
    /// The time in nanoseconds.
    fn clock(&self) -> u64;
    /// The time in cycles of the GPU's core.
    fn cycles(&self) -> u64 {
        self.clock()
    }
    /// A store or atomic has just written `address`, in a region that is `watched`.
    fn wrote_watched(&self, address: u64);
}

/// One mapping.
#[derive(Clone)]
pub struct Region {
    /// The device address of the first byte.
    pub start: u64,
    /// The exact size that was asked for.
    pub len: u64,
    /// Where the first byte is in this process.
    pub host: *mut u8,
    /// Whether kernels may write it.
    pub writable: bool,
    /// Whether to call [`Memory::wrote_watched`] after each write.
    pub watched: bool,
    /// Whether its hulls should be told [by wave](crate::Hull::by_wave).
    pub tells_groups: bool,
    /// Names the region in [`Touched`](crate::Touched).
    pub id: u64,
    /// Which bytes were ever written, by offset from `start`. `None` means all of them.
    pub written: Option<Arc<WrittenMap>>,
    /// Where the blocks of the device heap that lie here are recorded. With `None` they go unchecked.
    pub heap: Option<Arc<HeapBlocks>>,
    /// Held for as long as `host` is in use.
    pub keep_alive: Option<Arc<dyn Any + Send + Sync>>,
}

// SAFETY: a region only describes memory. `Memory`, which is `Sync`, vouches for it on any thread.
unsafe impl Send for Region {}
// SAFETY: as above; no method of a shared region follows the pointer.
unsafe impl Sync for Region {}

impl Region {
    pub(crate) fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.len
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Region")
            .field("id", &self.id)
            .field("start", &self.start)
            .field("len", &self.len)
            .field("writable", &self.writable)
            .finish_non_exhaustive()
    }
}

/// The regions used lately in one `work` call. All of them came from that call's [`Memory`].
#[derive(Default)]
pub(crate) struct RegionCache {
    regions: Vec<Region>,
    next_victim: usize,
    /// By an instruction's address, where its last region was. It may be wrong.
    hints: [u8; 32],
}

impl RegionCache {
    const CAPACITY: usize = 32;

    #[inline]
    pub(crate) fn find(&mut self, memory: &dyn Memory, address: u64) -> Option<&Region> {
        match self.regions.iter().position(|r| r.holds(address)) {
            Some(index) => Some(&self.regions[index]),
            None => self.fill(memory, address),
        }
    }

    /// Like [`find`](Self::find), and quicker for an instruction that keeps to one region.
    #[inline(always)]
    pub(crate) fn find_for(
        &mut self,
        pc: u64,
        memory: &dyn Memory,
        address: u64,
    ) -> Option<&Region> {
        if self.hinted(pc, address).is_some() {
            return self.hinted(pc, address);
        }
        self.find_and_hint((pc / 8) as usize % self.hints.len(), memory, address)
    }

    /// The region that the instruction found last, if that holds `address`.
    #[inline(always)]
    pub(crate) fn hinted(&self, pc: u64, address: u64) -> Option<&Region> {
        let index = self.hints[(pc / 8) as usize % self.hints.len()];
        self.regions.get(usize::from(index)).filter(|it| it.holds(address))
    }

    #[inline(never)]
    fn find_and_hint(&mut self, slot: usize, memory: &dyn Memory, address: u64) -> Option<&Region> {
        let position = self.regions.iter().position(|it| it.holds(address));
        self.hints[slot] = position.unwrap_or(self.regions.len()) as u8;
        match position {
            Some(index) => Some(&self.regions[index]),
            None => self.fill(memory, address),
        }
    }

    #[cold]
    fn fill(&mut self, memory: &dyn Memory, address: u64) -> Option<&Region> {
        let region = memory
            .region(address)
            .filter(|r| r.holds(address) && r.start.checked_add(r.len).is_some())?;
        if self.regions.len() < Self::CAPACITY {
            self.regions.push(region);
            return self.regions.last();
        }
        self.next_victim = (self.next_victim + 1) % Self::CAPACITY;
        self.regions[self.next_victim] = region;
        self.regions.get(self.next_victim)
    }

    pub(crate) fn clear(&mut self) {
        self.regions.clear();
    }
}
