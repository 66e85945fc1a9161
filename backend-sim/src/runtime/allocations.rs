//! Pool allocations, locked ranges and grants.

use std::sync::Arc;

use doorbell::info::PoolAccess;
use doorbell::{Address, AgentId, Error, ErrorKind, Permission, PoolId, Result, Status};
use doorbell_isa::WrittenMap;

use super::lifetime::{charge, retire};
use super::virtual_memory::Mappings;
use crate::base::pages::{PAGE, Window, is_mapped};
use crate::base::{CPU, Checks, Fault, FaultPoint, Site, bit, invalid, out_of_resources};
use crate::device::Link;
use crate::event::{AllocationKind, CallEvent, Event, Watch};
use crate::sink::Origin;
use crate::state::{Allocation, Guarded, LockedPages, State, Storage, explain};

/// Allocates, pins, grants and frees memory.
pub struct Allocations {
    pub(super) link: Arc<Link>,
    pub(super) mappings: Arc<Mappings>,
}

/// Who keeps a locked range valid.
enum Holder {
    Program(Watch),
    Simulator(Vec<u8>),
}

fn not_an_allocation(operation: &'static str, address: Address) -> Error {
    invalid(operation, format!("{address} is not the start of a live allocation"))
        .with_status(Status::INVALID_ALLOCATION)
}

impl Allocations {
    /// The bytes left in an agent's global pools.
    pub fn available(&self, agent: AgentId) -> u64 {
        self.link.state.topology.capacity(agent) - self.link.state.memory.used(agent)
    }

    /// Allocates from a pool, for its owner alone.
    pub fn allocate(&self, pool: PoolId, size: u64, site: Site) -> Result<Arc<Allocation>> {
        self.allocate_as(pool, size, false, site)
    }

    /// As [`Allocations::allocate`]. In host memory, a load or store that conflicts with unfinished work
    /// may then fault, which the caller must pass to [`HostAccess::judge_fault`](super::HostAccess::judge_fault).
    pub fn allocate_guarded(&self, pool: PoolId, size: u64, site: Site) -> Result<Arc<Allocation>> {
        self.allocate_as(pool, size, true, site)
    }

    fn allocate_as(
        &self,
        pool: PoolId,
        size: u64,
        is_guarded: bool,
        site: Site,
    ) -> Result<Arc<Allocation>> {
        let state @ State { config, memory, .. } = &*self.link.state;
        charge(state, pool, size)?;
        let pool = state.topology.pool(pool)?;
        let kind = AllocationKind::Pool;
        let fresh = match (is_guarded && pool.owner == CPU).then(|| Guarded::new(size)) {
            Some(Ok(it)) => {
                Ok(Allocation::new(kind, it.address(), size, CPU, Storage::Guarded(it), site))
            }
            _ => memory.fresh(kind, pool.owner, size, site),
        };
        let mut allocation = fresh.inspect_err(|_| memory.refund(pool.owner, size))?;
        (allocation.pool, allocation.region.coarse) = (Some(pool.id), pool.flags.coarse_grained);
        if config.checks == Checks::All && pool.owner != CPU {
            let written = WrittenMap::new(size).with_outside_writer(config.profile.large_bar);
            allocation.written = Some(Arc::new(written));
            allocation.heap = Some(Arc::default());
        }
        if config.injects(Fault::DirtyMemory) {
            allocation.contents().fill(state.faults.junk());
        }
        Ok(memory.insert(allocation))
    }

    /// Frees the pool allocation that starts at `address`.
    pub fn free(&self, address: Address, site: Site) -> Result<()> {
        let memory = &self.link.state.memory;
        let found = memory
            .find(address)
            .filter(|it| it.address == address && it.kind == AllocationKind::Pool);
        let freed = found.filter(|it| retire(&self.link, it, site));
        freed
            .map(|it| memory.refund(it.owner, it.size))
            .ok_or_else(|| not_an_allocation("free", address))
    }

    fn agent_set(&self, agents: &[AgentId], operation: &'static str) -> Result<u64> {
        agents.iter().try_fold(0, |set, &agent| {
            self.link.state.topology.check_agent(agent, operation).map(|()| set | bit(agent))
        })
    }

    /// Replaces the agents that may reach the allocation that starts at `address`. A CPU that can
    /// never reach it is an error, unless the caller `passes_over_cpu`.
    pub fn allow_access(
        &self,
        address: Address,
        agents: &[AgentId],
        passes_over_cpu: bool,
        site: Site,
    ) -> Result<()> {
        const OPERATION: &str = "allow access";
        if agents.is_empty() {
            return Err(invalid(OPERATION, "the list of agents is empty"));
        }
        let (State { memory, topology, .. }, set) =
            (&*self.link.state, self.agent_set(agents, OPERATION)?);
        // ROCr takes any address of a mapping, and HIP's pools give it that of a block.
        let found = memory
            .find(address)
            .filter(|it| it.address == address || it.kind == AllocationKind::Mapping);
        let allocation = found
            .or_else(|| memory.find_lock(address.0))
            .ok_or_else(|| not_an_allocation(OPERATION, address))?;
        if allocation.kind == AllocationKind::Mapping {
            let all: Vec<_> = agents.iter().map(|&agent| (agent, Permission::ReadWrite)).collect();
            return self.mappings.set_access(allocation.address, allocation.size, &all, site);
        }
        let mut granted = set | bit(allocation.owner);
        for &agent in agents {
            if allocation.pool.map(|pool| topology.pool_access(agent, pool)).transpose()?
                != Some(PoolAccess::Never)
            {
                continue;
            } else if agent != CPU || !passes_over_cpu {
                let why =
                    explain::small_bar(&self.link.state, &allocation).filter(|_| agent == CPU);
                let why = why.map(|why| format!(": {why}")).unwrap_or_default();
                let message = format!("{agent} can never reach {allocation}{why}");
                return Err(Error::new(ErrorKind::AccessDenied, OPERATION, message)
                    .with_status(Status::OUT_OF_RESOURCES));
            }
            granted &= !bit(CPU);
        }
        let agents = allocation.grant_only(granted);
        if agents != 0 {
            self.link
                .sink
                .emit(Origin::Call(site), || Event::Revoked { region: allocation.region, agents });
        }
        Ok(())
    }

    /// Pins host memory for `agents`, or for every GPU. The address that GPUs get is not `host`.
    /// As on ROCr, a range that is already locked keeps its address, and needs one more unlock.
    ///
    /// # Safety
    /// The range must stay valid until it is unlocked and the work that uses it has ended.
    /// With [`Watch::Pages`] it must be writable, and faults in it handled as for
    /// [`Allocations::allocate_guarded`].
    pub unsafe fn lock(
        &self,
        host: u64,
        size: u64,
        agents: &[AgentId],
        pool: Option<PoolId>,
        watch: Watch,
        site: Site,
    ) -> Result<Arc<Allocation>> {
        self.pin(host, size, Holder::Program(watch), agents, pool, site)
    }

    pub(crate) fn lock_owned(
        &self,
        mut bytes: Vec<u8>,
        agents: &[AgentId],
        site: Site,
    ) -> Result<Arc<Allocation>> {
        let (host, size) = (bytes.as_mut_ptr().expose_provenance() as u64, bytes.len() as u64);
        self.pin(host, size, Holder::Simulator(bytes), agents, None, site)
    }

    fn pin(
        &self,
        host: u64,
        size: u64,
        holder: Holder,
        agents: &[AgentId],
        pool: Option<PoolId>,
        site: Site,
    ) -> Result<Arc<Allocation>> {
        const OPERATION: &str = "lock memory";
        if host == 0 || size == 0 || host.checked_add(size).is_none_or(|end| end >> 56 != 0) {
            return Err(invalid(OPERATION, "the range is null, empty or impossibly large"));
        }
        let set = if agents.is_empty() { u64::MAX } else { self.agent_set(agents, OPERATION)? };
        let pool = pool.map(|pool| self.link.state.topology.pool(pool)).transpose()?;
        if pool.is_some_and(|pool| pool.owner != CPU) {
            return Err(invalid(OPERATION, "the pool is not the CPU's")
                .with_status(Status::INVALID_MEMORY_POOL));
        }
        if self.link.state.faults.strikes(FaultPoint::Allocation) {
            return Err(Error::new(
                ErrorKind::OutOfMemory,
                OPERATION,
                "no more can be pinned (injected)",
            ));
        }
        // The device reaches a locked range by the program's own addresses.
        self.link.state.memory.find(Address(host)).inspect(|it| it.stop_guarding());
        if let Some(lock) = self.link.state.memory.lock_again(host, size) {
            lock.permit(set, Permission::ReadWrite);
            return Ok(lock);
        }
        let others = self.link.state.memory.locks_in(host..host + size);
        let others_pages = others.iter().filter_map(|it| it.locked_pages());
        others_pages.filter(|it| it.overlaps(&(host..host + size))).for_each(|it| it.give_up());
        let pages = host.next_multiple_of(PAGE)..(host + size) / PAGE * PAGE;
        let is_shared = others
            .iter()
            .any(|it| it.host_address < pages.end && pages.start < it.host_address + it.size);
        let (watch, owner) = match holder {
            // With unified memory, a kernel may use the host's own address of a page.
            Holder::Program(Watch::Pages)
                if is_shared || pages.is_empty() || self.link.state.config.has_unified_memory =>
            {
                (Watch::Snapshots, None)
            }
            Holder::Program(watch) => (watch, None),
            Holder::Simulator(bytes) => (Watch::Nothing, Some(bytes)),
        };
        // SAFETY: that is what the caller of `lock` promised, and unlocking gives the pages up.
        let guard = (watch == Watch::Pages).then(|| unsafe { LockedPages::new(pages) });
        let addresses = Window::inaccessible(0, size + 2 * PAGE)
            .map_err(|error| out_of_resources(OPERATION, &error))?;
        let address = addresses.address() + host % PAGE;
        let storage = Storage::Locked { host, addresses, guard, _owner: owner };
        let mut allocation =
            Allocation::new(AllocationKind::Locked, address, size, CPU, storage, site);
        (allocation.pool, allocation.region.watch) = (pool.map(|pool| pool.id), watch);
        allocation.region.coarse = pool.is_none_or(|pool| pool.flags.coarse_grained);
        allocation.grant_only(set | bit(CPU));
        Ok(self.link.state.memory.insert(allocation))
    }

    /// Lets every GPU reach the program's own memory at the host's address, as shared virtual memory does.
    ///
    /// # Safety
    /// The range must stay mapped while work uses it.
    pub unsafe fn share_in_place(&self, host: u64, size: u64, site: Site) {
        let (kind, storage) = (AllocationKind::Locked, Storage::InPlace);
        let mut allocation = Allocation::new(kind, host, size, CPU, storage, site);
        allocation.region.coarse = false;
        allocation.grant_only(u64::MAX);
        self.link.state.memory.insert(allocation);
    }

    /// Ends the sharing of ranges that the program has since unmapped. A driver is told of that at once.
    pub fn forget_unmapped(&self, site: Site) {
        for it in self.link.state.memory.locks_in(0..u64::MAX) {
            if matches!(it.storage, Storage::InPlace) && !is_mapped(it.host_address) {
                retire(&self.link, &it, site);
            }
        }
    }

    /// The program is giving the memory at `host` back to its heap, though that is still locked.
    pub fn note_freed_while_locked(&self, host: u64, site: Site) {
        self.link.sink.emit(Origin::Call(site), || Event::Call(CallEvent::HeapFreed(host)));
        if let Some(lock) = self.link.state.memory.find_lock(host) {
            self.link.sink.emit(Origin::Call(site), || Event::FreedWhileLocked(lock.region));
            lock.stop_guarding();
        }
    }

    /// The program is asking HIP to unlock the memory at `host`, which HIP may put off.
    pub fn note_unregistered(&self, host: u64, site: Site) {
        if let Some(lock) =
            self.link.state.memory.find_lock(host).filter(|it| it.host_address == host)
        {
            self.link.sink.emit(Origin::Call(site), || Event::Unregistered(lock.region));
        }
    }

    /// Undoes the oldest lock of the host address `host`. Like ROCr, it ignores one that is not locked.
    pub fn unlock(&self, host: u64, site: Site) {
        if let Some(allocation) = self.link.state.memory.unlock_once(host) {
            retire(&self.link, &allocation, site);
        }
    }
}
