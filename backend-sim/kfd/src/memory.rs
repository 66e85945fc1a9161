//! Handles of buffers: KFD's, the render nodes', and dma-buf files.

use std::fs::File;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, MutexGuard};

use doorbell::{Address, AgentId, Permission};
use doorbell_host::lock;
use doorbell_sim::internal::{Buffer, CPU, Grain};
use rustix::fs::{FlockOperation, MemfdFlags, flock, fstat, ftruncate, memfd_create};
use slab::Slab;

use crate::abi::allocate::*;
use crate::abi::{Allocate, BufferInfo, ExportBuffer, GemMetadata, ImportBuffer, MapMemory, PAGE};
use crate::gpus::{Gpus, errno};
use crate::{Errno, Result, user};

/// One 8-byte doorbell for each queue that a process can have.
pub(crate) const DOORBELL_BYTES: u64 = 8192;
/// An offset for `mmap` has an object's key above this many bits, and a place in its buffer below.
const OFFSET_BITS: u32 = 40;

/// A buffer, with what all its handles share.
pub(crate) struct Shared {
    pub(crate) buffer: Buffer,
    /// The GPU that it was made through, even if it is the host's memory.
    pub(crate) gpu: AgentId,
    pub(crate) flags: u32,
    /// What ROCr attaches for the processes that import it.
    pub(crate) metadata: Mutex<GemMetadata>,
}

/// Who can name an object.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Holder {
    /// A handle of KFD's, which is mapped whole at this address.
    Kfd(AgentId, u64),
    /// A handle of this GPU's render node.
    Render(AgentId),
    /// Nobody: it is this GPU's doorbells, which are only mapped.
    Doorbells(AgentId),
}

pub(crate) struct Object {
    pub(crate) shared: Arc<Shared>,
    holder: Holder,
    /// Where it is in which GPU's page table.
    pub(crate) mappings: Vec<(AgentId, Address)>,
}

/// A dma-buf is an empty file of the buffer's size. The caller's description of it holds a lock, which
/// goes when its last descriptor is closed. So another description can tell when to let go of the buffer.
struct Export {
    witness: File,
    shared: Arc<Shared>,
}

#[derive(Default)]
pub(crate) struct Table {
    pub(crate) objects: Slab<Object>,
    exports: Vec<Export>,
}

/// The arguments of `mmap`.
#[derive(Clone, Copy, Debug)]
pub struct HostMapping {
    /// Where, if `flags` has `MAP_FIXED`.
    pub address: u64,
    /// In bytes.
    pub size: u64,
    /// The `PROT_` bits.
    pub protection: i32,
    /// The `MAP_` bits.
    pub flags: i32,
    /// What an ioctl gave.
    pub offset: u64,
}

pub(crate) struct Memory {
    gpus: Gpus,
    table: Mutex<Table>,
}

pub(crate) fn offset_of(key: usize) -> u64 {
    (key as u64 + 1) << OFFSET_BITS
}

fn identity(file: i32) -> Result<(u64, u64)> {
    let metadata = std::fs::metadata(format!("/proc/self/fd/{file}")).map_err(|_| Errno::BADF)?;
    Ok((metadata.dev(), metadata.ino()))
}

impl Table {
    pub(crate) fn insert(&mut self, shared: Arc<Shared>, holder: Holder) -> usize {
        self.objects.insert(Object { shared, holder, mappings: Vec::new() })
    }

    /// KFD's handles have the GPU's id in their upper half.
    fn insert_for_kfd(&mut self, shared: Arc<Shared>, gpu: AgentId, address: u64) -> (usize, u64) {
        let key = self.insert(shared, Holder::Kfd(gpu, address));
        (key, u64::from(gpu.0) << 32 | key as u64)
    }

    /// The object and its address.
    fn of_kfd(&mut self, handle: u64) -> Result<(&mut Object, Address)> {
        let object = self.objects.get_mut(handle as u32 as usize).ok_or(Errno::INVAL)?;
        match object.holder {
            Holder::Kfd(gpu, address) if u64::from(gpu.0) == handle >> 32 => {
                Ok((object, Address(address)))
            }
            _ => Err(Errno::INVAL),
        }
    }

    /// A render node's handles count from 1.
    pub(crate) fn of_render_node(&mut self, gpu: AgentId, handle: u32) -> Result<&mut Object> {
        let object = self.objects.get_mut((handle as usize).wrapping_sub(1));
        object.filter(|it| it.holder == Holder::Render(gpu)).ok_or(Errno::NOENT)
    }

    /// The key of `holder`'s object for this buffer, or for any.
    pub(crate) fn find(&self, holder: Holder, shared: Option<&Arc<Shared>>) -> Option<usize> {
        let is_it = |it: &Object| {
            it.holder == holder && shared.is_none_or(|shared| Arc::ptr_eq(shared, &it.shared))
        };
        self.objects.iter().find(|it| is_it(it.1)).map(|it| it.0)
    }

    /// Frees what only closed dma-bufs held. Nothing tells the driver of a `close`.
    fn forget_closed(&mut self) {
        self.exports
            .retain(|it| flock(&it.witness, FlockOperation::NonBlockingLockShared).is_err());
    }

    /// Gives the caller a new descriptor.
    pub(crate) fn export(&mut self, shared: Arc<Shared>, flags: u32) -> Result<i32> {
        if !shared.buffer.is_shared() {
            return Err(Errno::PERM);
        }
        self.forget_closed();
        let closes = if flags & libc::O_CLOEXEC as u32 != 0 {
            MemfdFlags::CLOEXEC
        } else {
            MemfdFlags::empty()
        };
        let file = memfd_create("dmabuf", closes)?;
        ftruncate(&file, shared.buffer.size)?;
        flock(&file, FlockOperation::LockExclusive)?;
        let witness =
            File::open(format!("/proc/self/fd/{}", file.as_raw_fd())).map_err(|_| Errno::MFILE)?;
        self.exports.push(Export { witness, shared });
        Ok(file.into_raw_fd())
    }

    pub(crate) fn exported(&self, file: i32) -> Result<Arc<Shared>> {
        let wanted = identity(file)?;
        let is_it =
            |it: &&Export| fstat(&it.witness).is_ok_and(|it| (it.st_dev, it.st_ino) == wanted);
        self.exports.iter().find(is_it).map(|it| it.shared.clone()).ok_or(Errno::INVAL)
    }
}

impl Memory {
    pub(crate) fn new(gpus: Gpus) -> Self {
        Self { gpus, table: Mutex::default() }
    }

    pub(crate) fn table(&self) -> MutexGuard<'_, Table> {
        lock(&self.table)
    }

    /// The buffer of one of KFD's handles, and its address on GPUs.
    pub(crate) fn buffer(&self, handle: u64) -> Result<(Arc<Shared>, Address)> {
        self.table().of_kfd(handle).map(|(object, address)| (object.shared.clone(), address))
    }

    pub(crate) fn available(&self, gpu: AgentId) -> u64 {
        self.table().forget_closed();
        self.gpus.buffers.available(gpu)
    }

    /// A GPU's doorbells, and their offset for `mmap`.
    pub(crate) fn doorbells(&self, gpu: AgentId) -> Result<(Arc<Shared>, u64)> {
        let (mut table, holder) = (self.table(), Holder::Doorbells(gpu));
        let key = match table.find(holder, None) {
            Some(key) => key,
            None => {
                let buffer = self
                    .gpus
                    .buffers
                    .create(CPU, DOORBELL_BYTES, Grain::Uncached)
                    .map_err(errno)?;
                table.insert(share(buffer, gpu, DOORBELL | WRITABLE), holder)
            }
        };
        Ok((table.objects[key].shared.clone(), offset_of(key)))
    }

    /// # Safety
    /// Memory that a user pointer names must stay mapped while a GPU uses it.
    pub(crate) unsafe fn allocate(&self, asked: &mut Allocate) -> Result {
        let Allocate { address, offset: pointer, flags, .. } = *asked;
        let (gpu, buffers) = (self.gpus.find(asked.gpu)?, &self.gpus.buffers);
        let size = asked.size.checked_next_multiple_of(PAGE).ok_or(Errno::NOMEM)?;
        let grain = match flags {
            _ if flags & (UNCACHED | EXTENDED_COHERENT) != 0 => Grain::Uncached,
            _ if flags & COHERENT != 0 => Grain::Fine,
            _ => Grain::Coarse,
        };
        let create = |owner| {
            self.table().forget_closed();
            buffers.create(owner, size, grain).map(|it| share(it, gpu, flags)).map_err(errno)
        };
        let shared = match flags & (VRAM | GTT | USER_POINTER | DOORBELL | REGISTERS) {
            _ if size == 0 => return Err(Errno::INVAL),
            VRAM if flags & PUBLIC == 0 || self.gpus.profile().large_bar => create(gpu)?,
            GTT => create(CPU)?,
            // Stores to the registers flush the host's data path, which holds nothing back here.
            REGISTERS if size == PAGE => create(CPU)?,
            DOORBELL if size == DOORBELL_BYTES => self.doorbells(gpu)?.0,
            USER_POINTER if pointer.is_multiple_of(PAGE) => {
                // SAFETY: the caller promises that it stays mapped, and `set_mapped` lets GPUs write
                // only with that flag.
                let pinned = unsafe { buffers.pin(pointer, size, grain, flags & WRITABLE != 0) };
                share(pinned.map_err(errno)?, gpu, flags)
            }
            _ => return Err(Errno::INVAL),
        };
        let (key, handle) = self.table().insert_for_kfd(shared, gpu, address);
        (asked.handle, asked.offset) = (handle, offset_of(key));
        Ok(())
    }

    pub(crate) fn free(&self, handle: u64) -> Result {
        let mut table = self.table();
        if !table.of_kfd(handle)?.0.mappings.is_empty() {
            return Err(Errno::BUSY);
        }
        table.objects.remove(handle as u32 as usize);
        Ok(())
    }

    /// Maps or unmaps for each GPU of a list, from where an earlier call stopped.
    pub(crate) fn set_mapped(&self, asked: &mut MapMemory, is_mapped: bool) -> Result {
        if asked.count == 0 || asked.done > asked.count {
            return Err(Errno::INVAL);
        }
        let mut table = self.table();
        let (Object { shared, mappings, .. }, address) = table.of_kfd(asked.handle)?;
        let permission =
            if shared.flags & WRITABLE != 0 { Permission::ReadWrite } else { Permission::Read };
        while asked.done < asked.count {
            let gpu =
                self.gpus.find(user::read(asked.gpus.wrapping_add(4 * u64::from(asked.done)))?)?;
            match (mappings.iter().position(|it| it.0 == gpu), is_mapped) {
                (None, true) => {
                    let place = (address, shared.buffer.size);
                    self.gpus
                        .buffers
                        .map(gpu, (&shared.buffer, 0), place, permission)
                        .map_err(errno)?;
                    mappings.push((gpu, address));
                }
                (Some(index), false) => self.gpus.buffers.unmap(gpu, mappings.swap_remove(index).1),
                (None, false) if mappings.is_empty() && asked.done == 0 => {
                    return Err(Errno::INVAL);
                }
                _ => {}
            }
            asked.done += 1;
        }
        Ok(())
    }

    pub(crate) fn export(&self, asked: &mut ExportBuffer) -> Result {
        let (shared, _) = self.buffer(asked.handle)?;
        self.table().export(shared, asked.flags).map(|file| asked.file = file)
    }

    pub(crate) fn import(&self, asked: &mut ImportBuffer) -> Result {
        let (gpu, mut table) = (self.gpus.find(asked.gpu)?, self.table());
        let shared = table.exported(asked.file)?;
        asked.handle = table.insert_for_kfd(shared, gpu, asked.address).1;
        Ok(())
    }

    pub(crate) fn describe(&self, asked: &mut BufferInfo) -> Result {
        let shared = self.table().exported(asked.file)?;
        let flags = shared.flags & (VRAM | GTT | PUBLIC);
        (asked.size, asked.gpu, asked.flags, asked.metadata_size) =
            (shared.buffer.size, shared.gpu.0, flags, 0);
        Ok(())
    }

    /// Gives the host a view of a buffer.
    ///
    /// # Safety
    /// As for `mmap`.
    pub(crate) unsafe fn map_for_host(&self, asked: HostMapping) -> Result<u64> {
        let HostMapping { address, size, protection, flags, offset } = asked;
        let (key, offset) =
            (((offset >> OFFSET_BITS) as usize).wrapping_sub(1), offset % (1 << OFFSET_BITS));
        let shared = self.table().objects.get(key).ok_or(Errno::INVAL)?.shared.clone();
        // ROCr 5 keeps the addresses of device memory with a private mapping that allows nothing.
        let (buffer, is_copied) =
            (&shared.buffer, flags & libc::MAP_SHARED == 0 && protection != libc::PROT_NONE);
        if !buffer.is_shared() {
            return Err(Errno::PERM);
        } else if size == 0 || offset.saturating_add(size) > buffer.size || is_copied {
            return Err(Errno::INVAL);
        }
        let fixed = if flags & libc::MAP_FIXED != 0 { libc::MREMAP_FIXED } else { 0 };
        let source = (buffer.host_address + offset) as *mut _;
        // SAFETY: remapping none of a shared mapping duplicates it, and the caller answers for the place.
        let view = unsafe {
            libc::mremap(source, 0, size as usize, libc::MREMAP_MAYMOVE | fixed, address)
        };
        // SAFETY: the view is the caller's own.
        let protect = || unsafe { libc::mprotect(view, size as usize, protection) };
        if view == libc::MAP_FAILED || protect() != 0 {
            return Err(Errno::INVAL);
        }
        if protection & libc::PROT_WRITE != 0 {
            buffer.open_to_host();
        }
        Ok(view as u64)
    }
}

fn share(buffer: Buffer, gpu: AgentId, flags: u32) -> Arc<Shared> {
    Arc::new(Shared { buffer, gpu, flags, metadata: Mutex::new(bytemuck::Zeroable::zeroed()) })
}
