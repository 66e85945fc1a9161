//! Allocations, locked host memory and mappings, and the host's checked access to them.

use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::{fmt, ptr};

use doorbell::info::PoolAccess;
use doorbell::{Address, AgentId, Error, ErrorKind, Memory, Permission, PoolId, Result, Status};
use hsa_sys::*;

use crate::lock::{Mutex, lock};
use crate::session::{Session, check_allocation, invalid};
use crate::virtual_memory::Mapping;

const ALLOCATE: &str = "allocate memory";
const GRANT: &str = "grant access";

/// [`Memory`] of ROCr's.
pub struct RocrMemory {
    session: &'static Session,
    address: Address,
    size: usize,
    source: Source,
    /// What the host may do. Holding the lock keeps it so, and keeps host threads from racing.
    host: Mutex<Permission>,
}

enum Source {
    Pool {
        pool: PoolId,
        always_on_host: bool,
    },
    /// A `Box<[u8]>` at this host address, which need not be the GPUs'.
    Locked(Address),
    Mapped(Mapping),
}

impl RocrMemory {
    #[track_caller]
    pub(crate) fn allocate(session: &'static Session, pool: PoolId, size: usize) -> Result<Self> {
        let raw = session.pool(ALLOCATE, pool)?;
        let always_on_host = session.agent(ALLOCATE, raw.owner)?.is_cpu();
        let mut pointer = ptr::null_mut();
        // SAFETY: pools live as long as the session, and `pointer` is writable.
        let status =
            unsafe { (session.hsa.hsa_amd_memory_pool_allocate)(raw.raw, size, 0, &mut pointer) };
        check_allocation(session, ALLOCATE, status, pool, size)?;
        let host = if always_on_host { Permission::ReadWrite } else { Permission::None };
        let source = Source::Pool { pool, always_on_host };
        Ok(Self { session, address: Address(pointer as u64), size, source, host: host.into() })
    }

    #[track_caller]
    pub(crate) fn lock(
        session: &'static Session,
        bytes: Box<[u8]>,
        agents: &[AgentId],
    ) -> Result<Self> {
        const LOCK: &str = "lock memory";
        if bytes.is_empty() {
            return Err(invalid(LOCK, "the range is empty"));
        }
        let mut list = Vec::new();
        for &agent in agents {
            list.push(session.agent(LOCK, agent)?.raw);
        }
        let agents = if list.is_empty() { ptr::null_mut() } else { list.as_mut_ptr() };
        let (size, host) = (bytes.len(), Box::into_raw(bytes));
        let mut pointer = ptr::null_mut();
        // SAFETY: the range is ours until drop, and the list matches its count.
        let status = unsafe {
            (session.hsa.hsa_amd_memory_lock)(
                host.cast(),
                size,
                agents,
                list.len() as c_int,
                &mut pointer,
            )
        };
        if status != HSA_STATUS_SUCCESS {
            // SAFETY: this is the box from above, and ROCr has not kept it.
            drop(unsafe { Box::from_raw(host) });
        }
        session.check(LOCK, status)?;
        let source = Source::Locked(Address(host.cast::<u8>() as u64));
        Ok(Self {
            session,
            address: Address(pointer as u64),
            size,
            source,
            host: Permission::ReadWrite.into(),
        })
    }

    pub(crate) fn mapped(session: &'static Session, mapping: Mapping) -> Self {
        let (address, size) = (mapping.address, mapping.backing.size);
        let source = Source::Mapped(mapping);
        Self { session, address, size, source, host: Permission::None.into() }
    }

    fn pointer(&self) -> *mut c_void {
        self.address.0 as *mut c_void
    }

    /// ROCr can report success for a CPU that has no way to the memory, and the host would crash.
    #[track_caller]
    fn reachable(&self, agent: AgentId, pool: PoolId) -> Result<()> {
        if self.session.pool_access(agent, pool)? == PoolAccess::Never {
            return Err(Error::new(
                ErrorKind::AccessDenied,
                GRANT,
                format!("{agent} has no link to {pool}"),
            ));
        }
        Ok(())
    }

    /// Calls `transfer` with the host's pointer to `length` bytes at `offset`, which are in
    /// bounds, permitted, and safe from other host threads.
    #[track_caller]
    fn on_host<T>(
        &self,
        needed: Permission,
        offset: usize,
        length: usize,
        transfer: impl FnOnce(*mut u8) -> T,
    ) -> Result<T> {
        let operation = if needed == Permission::Read { "read memory" } else { "write memory" };
        if offset.checked_add(length).is_none_or(|end| end > self.size) {
            let message =
                format!("{length} bytes at offset {offset} pass its size of {}", self.size);
            return Err(invalid(operation, message));
        }
        let granted = lock(&self.host);
        if *granted != needed && *granted != Permission::ReadWrite {
            let message = format!("the CPU was not granted that access to {}", self.address);
            return Err(Error::new(ErrorKind::AccessDenied, operation, message));
        }
        let (base, _aliases) = match &self.source {
            Source::Pool { .. } => (self.address, None),
            Source::Locked(host) => (*host, None),
            Source::Mapped(mapping) => (self.address, Some(lock(&mapping.backing.host_access))),
        };
        Ok(transfer(base.offset(offset as u64).0 as *mut u8))
    }

    /// Null if `offset` is outside, where it could name another allocation.
    fn block_at(&self, offset: usize) -> *mut c_void {
        if offset < self.size { self.address.offset(offset as u64).0 as _ } else { ptr::null_mut() }
    }

    #[track_caller]
    fn on_word(
        &self,
        needed: Permission,
        offset: usize,
        access: impl FnOnce(&AtomicU64) -> u64,
    ) -> Result<u64> {
        let value = self.on_host(needed, offset, 8, |place| {
            let word = place.cast::<u64>();
            // SAFETY: `on_host` vouches for the word, and it is aligned.
            word.is_aligned().then(|| access(unsafe { AtomicU64::from_ptr(word) }))
        })?;
        match value {
            Some(value) => Ok(value),
            None => {
                Err(invalid("use a word atomically", format!("byte {offset} is not aligned to 8")))
            }
        }
    }
}

impl Memory for RocrMemory {
    fn address(&self) -> Address {
        self.address
    }

    fn size(&self) -> usize {
        self.size
    }

    fn allow_access(&self, agents: &[AgentId]) -> Result<()> {
        let session = self.session;
        let (pool, mut on_host) = match &self.source {
            Source::Pool { pool, always_on_host } => (*pool, *always_on_host),
            Source::Mapped(mapping) => (mapping.backing.pool, false),
            Source::Locked(_) => {
                let error =
                    invalid(GRANT, "the agents of locked memory are fixed when it is locked");
                return Err(error.with_status(Status::INVALID_ALLOCATION));
            }
        };
        // ROCr refuses an empty list.
        let owner = [session.pool(GRANT, pool)?.owner];
        let mut list = Vec::new();
        for &id in if agents.is_empty() { &owner } else { agents } {
            let agent = session.agent(GRANT, id)?;
            self.reachable(id, pool)?;
            on_host |= agent.is_cpu();
            list.push(agent.raw);
        }
        let mut host = lock(&self.host);
        // SAFETY: this is the base of a live allocation, and the list matches its count.
        let status = unsafe {
            (session.hsa.hsa_amd_agents_allow_access)(
                list.len() as u32,
                list.as_ptr(),
                ptr::null(),
                self.pointer(),
            )
        };
        session.check(GRANT, status)?;
        *host = if on_host { Permission::ReadWrite } else { Permission::None };
        Ok(())
    }

    fn set_access(&self, agent: AgentId, permission: Permission) -> Result<()> {
        let Source::Mapped(mapping) = &self.source else {
            return Err(invalid(GRANT, "the memory is not a virtual-memory mapping"));
        };
        let target = self.session.agent(GRANT, agent)?;
        if permission != Permission::None {
            self.reachable(agent, mapping.backing.pool)?;
        }
        let mut host = lock(&self.host);
        if target.is_cpu() {
            // ROCr drops the old mapping before it makes the new one, which can fail.
            *host = Permission::None;
        }
        self.session.check(GRANT, mapping.set_access(target.raw, permission))?;
        if target.is_cpu() {
            *host = permission;
        }
        Ok(())
    }

    fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: `on_host` vouches for the source, to which no Rust reference exists.
        self.on_host(Permission::Read, offset, bytes.len(), |from| unsafe {
            from.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len());
        })
    }

    fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        // SAFETY: `on_host` vouches for the destination, to which no Rust reference exists.
        self.on_host(Permission::Write, offset, bytes.len(), |to| unsafe {
            to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        })?;
        // Device memory is write-combining, which a release store of a header does not order.
        if let Source::Pool { always_on_host: false, .. } | Source::Mapped(_) = self.source {
            fence(Ordering::SeqCst);
        }
        Ok(())
    }

    fn atomic_load(&self, offset: usize) -> Result<u64> {
        self.on_word(Permission::Read, offset, |word| word.load(Ordering::Acquire))
    }

    fn atomic_exchange(&self, offset: usize, value: u64) -> Result<u64> {
        self.on_word(Permission::ReadWrite, offset, |word| word.swap(value, Ordering::AcqRel))
    }

    #[inline]
    fn declare_block(&self, offset: usize, size: usize) -> Result<()> {
        let Some(blocks) = self.session.library.blocks else { return Ok(()) };
        self.session.check("declare a block", (blocks.declare)(self.block_at(offset), size))
    }

    #[inline]
    fn release_block(&self, offset: usize) -> Result<()> {
        let Some(blocks) = self.session.library.blocks else { return Ok(()) };
        self.session.check("release a block", (blocks.release)(self.block_at(offset)))
    }
}

impl Drop for RocrMemory {
    fn drop(&mut self) {
        let hsa = &self.session.hsa;
        match self.source {
            // SAFETY: the allocation is ours.
            Source::Pool { .. } => _ = unsafe { (hsa.hsa_amd_memory_pool_free)(self.pointer()) },
            // SAFETY: this is the box that `lock` took apart. It is freed only if no GPU keeps it.
            Source::Locked(host) => unsafe {
                let host = host.0 as *mut u8;
                if (hsa.hsa_amd_memory_unlock)(host.cast()) == HSA_STATUS_SUCCESS {
                    drop(Box::from_raw(ptr::slice_from_raw_parts_mut(host, self.size)));
                }
            },
            Source::Mapped(_) => {}
        }
    }
}

impl fmt::Debug for RocrMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RocrMemory")
            .field("address", &self.address)
            .field("size", &self.size)
            .finish()
    }
}
