//! Memory as a kernel driver has it: buffers with no address, and a page table that maps them for GPUs.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, Weak};

use doorbell::{Address, AgentId, Error, ErrorKind, Permission, Result};
use doorbell_host::lock;
use doorbell_isa::WrittenMap;

use super::lifetime::charge;
use crate::base::pages::{PAGE, Pages};
use crate::base::{
    CPU, Checks, Fault, FaultPoint, Site, Unchecked, bit, invalid, out_of_resources, split,
};
use crate::device::{Firmware, Link};
use crate::event::AllocationKind;
use crate::state::{Allocation, Storage, process_map};

/// How a GPU caches a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grain {
    /// It is coherent only at fences.
    Coarse,
    /// It is coherent while kernels run.
    Fine,
    /// Every access has system scope.
    Uncached,
}

/// Whole pages that GPUs can be given.
pub struct Buffer {
    link: Arc<Link>,
    /// Whose memory it is.
    pub owner: AgentId,
    /// In bytes.
    pub size: u64,
    /// Where its contents are in this process.
    pub host_address: u64,
    grain: Grain,
    /// `None` for the program's own memory.
    pages: Option<Arc<Pages>>,
    written: Option<Arc<WrittenMap>>,
}

/// Some bytes that a GPU may use, which stay mapped while this lives unless they are the program's own.
pub struct Place {
    holder: Arc<Allocation>,
    offset: u64,
    size: u64,
}

/// The driver's side of memory.
pub struct Buffers {
    pub(super) link: Arc<Link>,
    /// Held while the page table changes.
    pub(super) changing: Mutex<()>,
}

impl Buffer {
    /// Whether its contents are a shared mapping of the simulator's, of which the host can have views.
    pub fn is_shared(&self) -> bool {
        self.pages.is_some()
    }

    /// The aligned word at this offset of a shared buffer.
    pub fn u64(&self, offset: u64) -> &AtomicU64 {
        self.pages.as_ref().expect("the buffer is shared").bytes().u64_at(offset)
    }

    /// The host can store to it from now on, which is not seen.
    pub fn open_to_host(&self) {
        self.written.iter().for_each(|it| it.mark_all());
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(pages) = &self.pages {
            pages.bytes().discard_shared();
            self.link.state.memory.refund(self.owner, self.size);
        }
    }
}

impl Place {
    /// The aligned word at this offset.
    pub fn u32(&self, offset: u64) -> &AtomicU32 {
        self.holder.contents().slice(self.offset, self.size).u32_at(offset)
    }

    /// The same for 64 bits.
    pub fn u64(&self, offset: u64) -> &AtomicU64 {
        self.holder.contents().slice(self.offset, self.size).u64_at(offset)
    }

    /// A copy of all of it.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.size as usize];
        self.holder.contents().read(self.offset, &mut bytes);
        bytes
    }

    /// Repeats `pattern` from its first byte to its last.
    pub fn fill(&self, pattern: [u8; 4]) {
        self.holder.contents().slice(self.offset, self.size).fill(pattern);
    }
}

impl Buffers {
    /// From now on the device leaves signals, scratch and errors to `firmware`.
    pub fn attach(&self, firmware: Weak<dyn Firmware>) {
        self.link.firmware.get_or_init(|| firmware);
        if self.link.state.config.checks != Checks::Off {
            self.link.state.findings.give_up(Unchecked::BehindDriver);
        }
    }

    /// Has the device look for doorbells and signals now, and not after its nap.
    pub fn wake_device(&self) {
        self.link.alarm.wake();
    }

    /// Whether the GPU has been lost, or failed to start.
    pub fn is_lost(&self, gpu: AgentId) -> bool {
        self.link.state.topology.is_dead(gpu)
    }

    /// How many bytes of an agent's memory are left.
    pub fn available(&self, owner: AgentId) -> u64 {
        self.link.state.topology.capacity(owner) - self.link.state.memory.used(owner)
    }

    /// Takes whole pages of an agent's memory.
    pub fn create(&self, owner: AgentId, size: u64, grain: Grain) -> Result<Buffer> {
        let (state, link) = (&self.link.state, self.link.clone());
        let pool = state.topology.pools(owner)?.next().map(|it| it.id).unwrap_or_default();
        charge(state, pool, size)?;
        let pages = Pages::shared(size).map_err(|error| {
            state.memory.refund(owner, size);
            out_of_resources("allocate", &error)
        })?;
        if state.config.injects(Fault::DirtyMemory) && owner != CPU {
            pages.bytes().fill(state.faults.junk());
        }
        let is_checked = state.config.checks == Checks::All && owner != CPU;
        let (host_address, written) =
            (pages.address(), is_checked.then(|| WrittenMap::new(size).into()));
        Ok(Buffer { link, owner, size, host_address, grain, pages: Some(pages.into()), written })
    }

    /// Lets `gpu` reach a range of the program's own memory at the host's addresses, or stops that.
    ///
    /// # Safety
    /// What is mapped there must stay so while a GPU uses it.
    pub unsafe fn share(&self, gpu: AgentId, range: Range<u64>, is_shared: bool) {
        self.link.state.memory.share(gpu, range, is_shared);
    }

    /// Pins whole pages of the program's own.
    ///
    /// # Safety
    /// They must stay mapped while a GPU uses them, and no GPU may be let write unless `for_writing`.
    pub unsafe fn pin(
        &self,
        host_address: u64,
        size: u64,
        grain: Grain,
        for_writing: bool,
    ) -> Result<Buffer> {
        let allowed = process_map().into_iter().filter(|it| it.is_writable || !for_writing);
        let allowed = Vec::from_iter(allowed.map(|it| it.addresses));
        let wanted = host_address..host_address.saturating_add(size);
        if wanted.is_empty() || !split(&[wanted], &allowed).1.is_empty() {
            return Err(Error::new(ErrorKind::MemoryFault, "pin memory", "it is not mapped so"));
        } else if self.link.state.faults.strikes(FaultPoint::Allocation) {
            return Err(out_of_resources("pin memory", &"the driver refused (injected)"));
        }
        let link = self.link.clone();
        Ok(Buffer { link, owner: CPU, size, host_address, grain, pages: None, written: None })
    }

    /// Lets `gpu` reach `size` bytes of `buffer`, from `offset` on, at `address`. All GPUs share one
    /// address space, so another GPU may have only the same bytes there.
    pub fn map(
        &self,
        gpu: AgentId,
        (buffer, offset): (&Buffer, u64),
        (address, size): (Address, u64),
        permission: Permission,
    ) -> Result<()> {
        let (memory, _changing) = (&self.link.state.memory, lock(&self.changing));
        let refuse =
            |why: &str| Err(invalid("map memory", format!("{size} bytes at {address} {why}")));
        let end = address.0.saturating_add(size);
        if size == 0
            || address.is_null()
            || end > 1 << 47
            || !(address.0 | offset | size).is_multiple_of(PAGE)
        {
            return refuse("are not whole pages that a GPU can address");
        } else if offset.saturating_add(size) > buffer.size {
            return refuse("pass the buffer's end");
        }
        let host = buffer.host_address + offset;
        let [below, _] = memory.neighbours(end - 1);
        let mapping = match below.filter(|it| it.address.0 + it.size > address.0) {
            Some(same) if (same.address, same.size, same.host_address) == (address, size, host) => {
                same
            }
            Some(_) => return refuse("overlap another mapping"),
            None => {
                let storage =
                    Storage::Buffer { host, _keeper: buffer.pages.clone().map(|it| it as _) };
                let kind = AllocationKind::Pool;
                let mut new =
                    Allocation::new(kind, address.0, size, buffer.owner, storage, Site::Unknown);
                (new.region.coarse, new.region.uncached) =
                    (buffer.grain == Grain::Coarse, buffer.grain == Grain::Uncached);
                // A map of written bytes counts from the start of its allocation.
                if offset != 0 {
                    buffer.open_to_host();
                }
                new.written = buffer.written.clone().filter(|_| offset == 0);
                new.grant_only(0);
                memory.insert(new)
            }
        };
        mapping.permit(bit(gpu), permission);
        Ok(())
    }

    /// Takes the mapping that starts at `address` from `gpu`.
    pub fn unmap(&self, gpu: AgentId, address: Address) {
        let (state, _changing) = (&self.link.state, lock(&self.changing));
        let Some(mapping) = state.memory.find(address) else { return };
        mapping.permit(bit(gpu), Permission::None);
        if !state.topology.gpus().any(|it| mapping.allows(it, false)) {
            state.memory.remove(&state.findings, &mapping, Site::Unknown);
        }
    }

    /// `size` bytes at `address`, if they lie in one mapping and `gpu` may use them so. With no GPU, any will do.
    pub fn place(
        &self,
        gpu: Option<AgentId>,
        address: u64,
        size: u64,
        write: bool,
    ) -> Option<Place> {
        let (state, address) = (&self.link.state, Address(address));
        let mut gpus = state.topology.gpus().filter(|&it| gpu.is_none_or(|gpu| gpu == it));
        let holder = gpus.find_map(|it| state.memory.find_whole(it, address, size, write))?;
        let offset = address.0 - holder.address.0;
        if write {
            holder.mark_written(offset..offset + size);
        }
        Some(Place { holder, offset, size })
    }
}
