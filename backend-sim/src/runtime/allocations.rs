//! Pool allocations, locked ranges and grants.

use std::ops::Range;
use std::sync::Arc;

use doorbell::info::PoolAccess;
use doorbell::{Address, AgentId, Error, ErrorKind, Permission, PoolId, Result, Status};
use doorbell_isa::WrittenMap;

use super::lifetime::{charge, retire};
use super::virtual_memory::Mappings;
use crate::base::pages::{PAGE, Window, is_mapped};
use crate::base::{CPU, Checks, Fault, FaultPoint, Site, bit, invalid, out_of_resources};
use crate::device::Link;
use crate::event::{AllocationKind, CallEvent, Event};
use crate::sink::Origin;
use crate::state::{Allocation, Sharing, State, Storage, explain};

/// Allocates, pins, grants and frees memory.
pub struct Allocations {
    pub(super) link: Arc<Link>,
    pub(super) mappings: Arc<Mappings>,
}

/// Who keeps a locked range valid.
enum Holder {
    /// It says whether its loads and stores there are checked.
    Program(bool),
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

    /// As [`Allocations::allocate`]. The host's loads and stores of it may then fault, which the caller
    /// must pass to [`HostFaults`](super::HostFaults).
    pub fn allocate_watched(&self, pool: PoolId, size: u64, site: Site) -> Result<Arc<Allocation>> {
        self.allocate_as(pool, size, true, site)
    }

    fn allocate_as(
        &self,
        pool: PoolId,
        size: u64,
        is_watched: bool,
        site: Site,
    ) -> Result<Arc<Allocation>> {
        let state @ State { config, memory, .. } = &*self.link.state;
        charge(state, pool, size)?;
        let pool = state.topology.pool(pool)?;
        let watched = is_watched.then(|| memory.fresh_watched(pool.owner, size, site)).flatten();
        let fresh =
            watched.map_or_else(|| memory.fresh(AllocationKind::Pool, pool.owner, size, site), Ok);
        let mut allocation = fresh.inspect_err(|_| memory.refund(pool.owner, size))?;
        (allocation.pool, allocation.region.coarse) = (Some(pool.id), pool.flags.coarse_grained);
        allocation.region.uncached = pool.flags.extended_scope && pool.owner != CPU;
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
    pub unsafe fn lock(
        &self,
        host: u64,
        size: u64,
        agents: &[AgentId],
        pool: Option<PoolId>,
        is_watched: bool,
        site: Site,
    ) -> Result<Arc<Allocation>> {
        self.pin(host, size, Holder::Program(is_watched), agents, pool, site)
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
        if let Some(lock) = self.link.state.memory.lock_again(host, size) {
            lock.permit(set, Permission::ReadWrite);
            return Ok(lock);
        }
        let (is_watched, owner) = match holder {
            Holder::Program(is_watched) => (is_watched, None),
            Holder::Simulator(bytes) => (false, Some(bytes)),
        };
        let addresses = Window::inaccessible(0, size + 2 * PAGE)
            .map_err(|error| out_of_resources(OPERATION, &error))?;
        let address = addresses.address() + host % PAGE;
        let storage = Storage::Locked { host, addresses, _owner: owner };
        let mut allocation =
            Allocation::new(AllocationKind::Locked, address, size, CPU, storage, site);
        allocation.pool = pool.map(|pool| pool.id);
        self.watch(&mut allocation, is_watched);
        allocation.region.coarse = pool.is_none_or(|pool| pool.flags.coarse_grained);
        allocation.grant_only(set | bit(CPU));
        Ok(self.link.state.memory.insert(allocation))
    }

    /// Even a range that is not watched may share pages with one that is.
    fn watch(&self, allocation: &mut Allocation, is_watched: bool) {
        let State { memory, config, .. } = &*self.link.state;
        allocation.host_pages = config.watches_host().then(|| memory.host_pages.clone());
        allocation.region.is_watched = is_watched && config.watches_host();
    }

    /// Protects those of the program's own `pages` whose `sharing` is known, while work may use them.
    /// That ends with the last lock in them, or with [`HostPages::release`](crate::state::HostPages::release).
    ///
    /// # Safety
    /// Such pages must be readable and writable, and stay mapped until then. Faults in them must be
    /// passed to [`HostFaults`](super::HostFaults).
    pub unsafe fn adopt(&self, pages: Range<u64>, sharing: &dyn Fn(Range<u64>) -> Option<Sharing>) {
        if self.link.state.config.watches_host() && !pages.is_empty() {
            // SAFETY: the caller's promise.
            unsafe { self.link.state.memory.host_pages.adopt(pages, sharing) };
        }
    }

    /// Lets every GPU reach the program's own memory at the host's address, as shared virtual memory does.
    ///
    /// # Safety
    /// The range must stay mapped while work uses it.
    pub unsafe fn share_in_place(&self, host: u64, size: u64, is_watched: bool, site: Site) {
        let (kind, storage) = (AllocationKind::Locked, Storage::InPlace);
        let mut allocation = Allocation::new(kind, host, size, CPU, storage, site);
        allocation.region.coarse = false;
        self.watch(&mut allocation, is_watched);
        allocation.grant_only(u64::MAX);
        self.link.state.memory.insert(allocation);
    }

    /// Makes the pages of a range of the host's addresses coarse-grained, or undoes that.
    pub fn advise_grain(&self, host: u64, size: u64, is_coarse: bool) {
        let memory = &self.link.state.memory;
        let pages =
            host / PAGE * PAGE..host.saturating_add(size).saturating_add(PAGE - 1) / PAGE * PAGE;
        let holder = memory.find(Address(host)).or_else(|| memory.find_lock(host));
        holder.or_else(|| memory.pageable.clone()).inspect(|it| it.advise(pages, is_coarse));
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
