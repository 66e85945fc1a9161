//! The address map: pool allocations, locked ranges, grants and the host's own accesses.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use doorbell::info::PoolAccess;
use doorbell::{Address, AgentId, Error, ErrorKind, PoolId, Result, Status};
use doorbell_isa::WrittenMap;

use super::allocation::Storage;
use super::arena::Arena;
use super::raw::{PAGE, Pages};
use super::topology::{CPU, bit};
use super::{Allocation, AllocationKind, Machine, Site, invalid, out_of_resources, read, write};
use crate::builder::Config;
use crate::check::explain;
use crate::observe::Event;
use crate::{Checks, Fault, FaultPoint};

/// Freed addresses are held back from reuse, so that a stale pointer can be explained, until
/// either of these is passed. Their pages go back to the system at once.
const QUARANTINE_COUNT: usize = 4096;
const QUARANTINE_BYTES: u64 = 1 << 30;

pub(super) struct AddressSpace {
    live: BTreeMap<u64, Arc<Allocation>>,
    /// Locked ranges by host address and number. They may overlap.
    locks: BTreeMap<(u64, u64), Arc<Allocation>>,
    freed: VecDeque<Arc<Allocation>>,
    freed_bytes: u64,
    /// Bytes taken from each agent's pools.
    used: Vec<u64>,
    numbered: u64,
    host_arena: Arc<Arena>,
    device_arena: Arc<Arena>,
}

impl AddressSpace {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            live: BTreeMap::new(),
            locks: BTreeMap::new(),
            freed: VecDeque::new(),
            freed_bytes: 0,
            used: vec![0; config.gpus as usize + 1],
            numbered: 0,
            host_arena: Arena::new(false),
            device_arena: Arena::new(!config.profile.large_bar),
        }
    }
}

pub(super) fn not_an_allocation(operation: &'static str, address: Address) -> Error {
    invalid(operation, format!("{address} is not the start of a live allocation"))
        .with_status(Status::INVALID_ALLOCATION)
}

impl Machine {
    /// The live allocation that holds `address`.
    pub fn find(&self, address: Address) -> Option<Arc<Allocation>> {
        let space = read(&self.memory);
        let (_, below) = space.live.range(..=address.0).next_back()?;
        below.offset_of(address.0).map(|_| below.clone())
    }

    /// The locked range that holds the host address `host`. Of several, the one reaching furthest.
    pub fn find_lock(&self, host: u64) -> Option<Arc<Allocation>> {
        let space = read(&self.memory);
        let below =
            space.locks.range(..=(host, u64::MAX)).map(|((start, _), it)| (start + it.size, it));
        below.filter(|(end, _)| host < *end).max_by_key(|(end, _)| *end).map(|(_, it)| it.clone())
    }

    /// The newest quarantined allocation that held `address`.
    pub(crate) fn find_freed(&self, address: u64) -> Option<Arc<Allocation>> {
        read(&self.memory).freed.iter().rfind(|it| it.offset_of(address).is_some()).cloned()
    }

    /// The live allocations on either side of `address`.
    pub(crate) fn neighbours(&self, address: u64) -> [Option<Arc<Allocation>>; 2] {
        let live = &read(&self.memory).live;
        [live.range(..=address).next_back(), live.range(address..).next()]
            .map(|it| Some(it?.1.clone()))
    }

    /// Whether `address`, which is in no live allocation, is memory that the process mapped itself.
    pub(crate) fn is_plain_host_memory(&self, address: u64) -> bool {
        let space = read(&self.memory);
        let ours = space.host_arena.contains(address) || space.device_arena.contains(address);
        drop(space);
        let past_a_lock =
            || self.neighbours(address)[0].as_ref().is_some_and(|it| it.is_followed_by(address));
        !ours
            && !past_a_lock()
            && self.find_freed(address).is_none()
            && self.find_reservation(Address(address)).is_none()
            && super::raw::is_mapped(address)
    }

    pub(super) fn live_allocations(&self) -> Vec<Arc<Allocation>> {
        let mut all: Vec<_> = read(&self.memory).live.values().cloned().collect();
        all.sort_by_key(|allocation| allocation.number);
        all
    }

    pub(super) fn insert(&self, mut allocation: Allocation) -> Arc<Allocation> {
        let mut space = write(&self.memory);
        if allocation.kind != AllocationKind::Runtime {
            space.numbered += 1;
            allocation.number = space.numbered;
        }
        let allocation = Arc::new(allocation);
        space.live.insert(allocation.address.0, allocation.clone());
        if allocation.kind == AllocationKind::Locked {
            space.locks.insert((allocation.host_address(), allocation.number), allocation.clone());
        }
        allocation
    }

    /// Takes an allocation off the map. False if another thread got there first.
    pub(super) fn remove(&self, allocation: &Arc<Allocation>, site: Site) -> bool {
        if allocation.freed_at.set(site).is_err() {
            return false;
        }
        let mut space = write(&self.memory);
        space.live.remove(&allocation.address.0);
        if allocation.kind == AllocationKind::Runtime {
            return true;
        }
        space.locks.remove(&(allocation.host_address(), allocation.number));
        space.freed.push_back(allocation.clone());
        space.freed_bytes += allocation.size;
        while space.freed.len() > QUARANTINE_COUNT
            || space.freed_bytes > QUARANTINE_BYTES && space.freed.len() > 1
        {
            space.freed_bytes -= space.freed.pop_front().map_or(0, |oldest| oldest.size);
        }
        drop(space);
        self.emit(site, Event::Freed(allocation));
        if let Storage::Block(block) = &allocation.storage {
            block.contents().discard();
        }
        true
    }

    /// Lets every GPU reach signals or a queue.
    pub(super) fn map_runtime_memory(&self, pages: Arc<Pages>) -> Arc<Allocation> {
        let (address, size) = (pages.address(), pages.size());
        let mut allocation = Allocation::new(
            AllocationKind::Runtime,
            address,
            size,
            CPU,
            Storage::Pages(pages),
            Site::Unknown,
        );
        allocation.coarse = false;
        allocation.grant_only(u64::MAX);
        self.insert(allocation)
    }

    /// The bytes left in an agent's global pools.
    pub fn available(&self, agent: AgentId) -> u64 {
        let used = read(&self.memory).used.get(agent.0 as usize).copied();
        used.map_or(0, |used| self.capacity(agent) - used)
    }

    fn capacity(&self, agent: AgentId) -> u64 {
        if agent == CPU { self.profile().host_memory } else { self.profile().device_memory }
    }

    /// Takes `size` bytes, rounded up to a granule, from a pool's capacity.
    pub(super) fn charge(&self, pool: PoolId, size: u64) -> Result<()> {
        const OPERATION: &str = "allocate";
        let pool = self.pool(pool)?;
        let too_large = |kind, why| {
            Err(Error::new(kind, OPERATION, why).with_status(Status::INVALID_ALLOCATION))
        };
        if size == 0 {
            return Err(invalid(OPERATION, "the size is zero"));
        } else if !pool.allocatable {
            return too_large(ErrorKind::InvalidArgument, format!("{} is group memory", pool.id));
        } else if size > pool.size {
            return too_large(
                ErrorKind::OutOfMemory,
                format!("{size} bytes are more than all {} of {}", pool.size, pool.id),
            );
        }
        self.check_alive(pool.owner, OPERATION)?;
        let exhausted = |why| Err(Error::new(ErrorKind::OutOfMemory, OPERATION, why));
        if self.injector.strikes(FaultPoint::Allocation) {
            return exhausted(format!("{} is exhausted (injected)", pool.id));
        }
        let used = &mut write(&self.memory).used[pool.owner.0 as usize];
        let left = pool.size - *used;
        if size.next_multiple_of(PAGE) > left {
            return exhausted(format!(
                "{} is exhausted: {size} bytes were asked for and {left} are left",
                pool.id
            ));
        }
        *used += size.next_multiple_of(PAGE);
        Ok(())
    }

    pub(super) fn refund(&self, owner: AgentId, size: u64) {
        write(&self.memory).used[owner.0 as usize] -= size.next_multiple_of(PAGE);
    }

    /// Memory of `owner`'s, not yet on the map.
    pub(super) fn fresh(
        &self,
        kind: AllocationKind,
        owner: AgentId,
        size: u64,
        site: Site,
    ) -> Result<Allocation> {
        let space = read(&self.memory);
        let arena = if owner == CPU { &space.host_arena } else { &space.device_arena };
        let block = arena.take(size).map_err(|error| {
            Error::new(
                ErrorKind::OutOfMemory,
                "allocate",
                format!("the host refused {size} bytes: {error}"),
            )
        })?;
        Ok(Allocation::new(kind, block.address(), size, owner, Storage::Block(block), site))
    }

    /// Allocates from a pool, for its owner alone.
    pub fn allocate(&self, pool: PoolId, size: u64, site: Site) -> Result<Arc<Allocation>> {
        self.charge(pool, size)?;
        let pool = self.pool(pool)?;
        let mut allocation = self
            .fresh(AllocationKind::Pool, pool.owner, size, site)
            .inspect_err(|_| self.refund(pool.owner, size))?;
        (allocation.pool, allocation.coarse) = (Some(pool.id), pool.flags.coarse_grained);
        if self.config.checks == Checks::All && pool.owner != CPU && !self.profile().large_bar {
            allocation.written = Some(Arc::new(WrittenMap::new(size)));
        }
        if self.config.faults.contains(&Fault::DirtyMemory) {
            allocation.contents().fill(self.injector.junk());
        }
        Ok(self.insert(allocation))
    }

    /// Frees the pool allocation that starts at `address`.
    pub fn free(&self, address: Address, site: Site) -> Result<()> {
        let found = self
            .find(address)
            .filter(|it| it.address == address && it.kind == AllocationKind::Pool);
        let allocation = found
            .filter(|it| self.remove(it, site))
            .ok_or_else(|| not_an_allocation("free", address))?;
        self.refund(allocation.owner, allocation.size);
        Ok(())
    }

    fn agent_set(&self, agents: &[AgentId], operation: &'static str) -> Result<u64> {
        agents.iter().try_fold(0, |set, &agent| {
            self.check_agent(agent, operation).map(|()| set | bit(agent))
        })
    }

    /// Replaces the agents that may reach the allocation that starts at `address`.
    pub fn allow_access(&self, address: Address, agents: &[AgentId], site: Site) -> Result<()> {
        const OPERATION: &str = "allow access";
        if agents.is_empty() {
            return Err(invalid(OPERATION, "the list of agents is empty"));
        }
        let set = self.agent_set(agents, OPERATION)?;
        let found = self.find(address).filter(|it| it.address == address);
        let allocation = found
            .or_else(|| self.find_lock(address.0))
            .ok_or_else(|| not_an_allocation(OPERATION, address))?;
        if allocation.kind == AllocationKind::Mapping {
            let all: Vec<_> =
                agents.iter().map(|&agent| (agent, doorbell::Permission::ReadWrite)).collect();
            return self.set_access(address, allocation.size, &all, site);
        }
        let mut granted = set | bit(allocation.owner);
        for &agent in agents {
            if allocation.pool.map(|pool| self.pool_access(agent, pool)).transpose()?
                == Some(PoolAccess::Never)
            {
                // ROCr passes over a CPU in the list, so its clients name one freely.
                if agent == CPU && !self.sees_everything() {
                    granted &= !bit(CPU);
                    continue;
                }
                let message = format!("{agent} can never reach {allocation}");
                return Err(Error::new(ErrorKind::AccessDenied, OPERATION, message)
                    .with_status(Status::OUT_OF_RESOURCES));
            }
        }
        let agents = allocation.grant_only(granted);
        if agents != 0 {
            self.emit(site, Event::Revoked { allocation: &allocation, agents });
        }
        Ok(())
    }

    /// Pins host memory for `agents`, or for every GPU. The address that GPUs get is not `host`.
    /// As on ROCr, a range that is already locked keeps its address, and needs one more unlock.
    ///
    /// # Safety
    /// The range must stay valid until it is unlocked and the work that uses it has ended.
    pub unsafe fn lock(
        &self,
        host: u64,
        size: u64,
        agents: &[AgentId],
        pool: Option<PoolId>,
        site: Site,
    ) -> Result<Arc<Allocation>> {
        self.pin(host, size, None, agents, pool, site)
    }

    pub(crate) fn lock_owned(
        &self,
        mut bytes: Vec<u8>,
        agents: &[AgentId],
        site: Site,
    ) -> Result<Arc<Allocation>> {
        let (host, size) = (bytes.as_mut_ptr().expose_provenance() as u64, bytes.len() as u64);
        self.pin(host, size, Some(bytes), agents, None, site)
    }

    fn pin(
        &self,
        host: u64,
        size: u64,
        owner: Option<Vec<u8>>,
        agents: &[AgentId],
        pool: Option<PoolId>,
        site: Site,
    ) -> Result<Arc<Allocation>> {
        const OPERATION: &str = "lock memory";
        if host == 0 || size == 0 || host.checked_add(size).is_none_or(|end| end >> 56 != 0) {
            return Err(invalid(OPERATION, "the range is null, empty or impossibly large"));
        }
        let set = if agents.is_empty() { u64::MAX } else { self.agent_set(agents, OPERATION)? };
        let pool = pool.map(|pool| self.pool(pool)).transpose()?;
        if pool.is_some_and(|pool| pool.owner != CPU) {
            return Err(invalid(OPERATION, "the pool is not the CPU's")
                .with_status(Status::INVALID_MEMORY_POOL));
        }
        if self.injector.strikes(FaultPoint::Allocation) {
            return Err(Error::new(
                ErrorKind::OutOfMemory,
                OPERATION,
                "no more can be pinned (injected)",
            ));
        }
        let shares = |lock: &Allocation| {
            let again = |count| (count > 0).then(|| count + 1);
            lock.size == size && lock.locks.fetch_update(SeqCst, SeqCst, again).is_ok()
        };
        if let Some(lock) = self.first_lock_at(host, shares) {
            lock.writers.fetch_or(set, SeqCst);
            lock.readers.fetch_or(set, SeqCst);
            return Ok(lock);
        }
        let addresses = Pages::inaccessible(0, size + 2 * PAGE)
            .map_err(|error| out_of_resources(OPERATION, &error))?;
        let address = addresses.address() + host % PAGE;
        let storage = Storage::Locked { host, addresses, _owner: owner };
        let mut allocation =
            Allocation::new(AllocationKind::Locked, address, size, CPU, storage, site);
        allocation.pool = pool.map(|pool| pool.id);
        allocation.coarse = pool.is_none_or(|pool| pool.flags.coarse_grained);
        allocation.grant_only(set | bit(CPU));
        Ok(self.insert(allocation))
    }

    /// Undoes the oldest lock of the host address `host`. Like ROCr, it ignores one that is not locked.
    pub fn unlock(&self, host: u64, site: Site) {
        let mut is_last = false;
        let undo = |lock: &Allocation| {
            let before = lock.locks.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
            is_last = before == Ok(1);
            before.is_ok()
        };
        if let Some(allocation) = self.first_lock_at(host, undo).filter(|_| is_last) {
            self.remove(&allocation, site);
        }
    }

    fn first_lock_at(
        &self,
        host: u64,
        mut accepts: impl FnMut(&Allocation) -> bool,
    ) -> Option<Arc<Allocation>> {
        let space = read(&self.memory);
        space
            .locks
            .range((host, 0)..=(host, u64::MAX))
            .map(|it| it.1)
            .find(|it| accepts(it))
            .cloned()
    }

    /// Whether another live lock shares host bytes with this one.
    pub(crate) fn overlaps_a_lock(&self, allocation: &Allocation) -> bool {
        let (start, end) = (allocation.host_address(), allocation.host_address() + allocation.size);
        read(&self.memory).locks.range(..(end, 0)).any(|((host, _), lock)| host + lock.size > start)
    }

    /// A read or write by the Rust API, which unlike a C program's can be seen.
    pub(crate) fn host_access(
        &self,
        allocation: &Arc<Allocation>,
        offset: u64,
        size: u64,
        write: bool,
        site: Site,
    ) -> Result<()> {
        let operation = if write { "write memory" } else { "read memory" };
        if offset.checked_add(size).is_none_or(|end| end > allocation.size) {
            return Err(invalid(
                operation,
                format!("{size} bytes at offset {offset} pass the end of {allocation}"),
            ));
        }
        if !allocation.allows(CPU, write) {
            self.report_if_checking(|| explain::host_touch(self, allocation, offset, site));
            return Err(Error::new(
                ErrorKind::AccessDenied,
                operation,
                format!("the CPU has no access to {allocation}"),
            ));
        }
        if size > 0 {
            if allocation.owner != CPU {
                allocation.unflushed.store(write, SeqCst);
            }
            self.emit(
                site,
                Event::HostAccess { allocation, offsets: offset..offset + size, write },
            );
        }
        Ok(())
    }

    /// Reports the host's fault at `address` if it is in device memory, and says whether it is.
    pub fn explain_host_fault(&self, address: Address, site: Site) -> bool {
        let Some(allocation) = self.find(address).filter(|it| it.address.0 != it.host_address())
        else {
            return false;
        };
        self.report(explain::host_touch(self, &allocation, address.0 - allocation.address.0, site));
        true
    }
}
