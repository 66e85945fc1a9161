//! Allocating, granting, locking and looking up memory.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use doorbell::info::PoolInfo;
use doorbell::{Permission, PoolId, Status};
use doorbell_sim::Checks;
use doorbell_sim::internal::{Allocation, AllocationKind, Purpose, Site};

use super::prelude::*;
use crate::base::hip_call::{self, HipCall};
use crate::base::module::Module;
use crate::base::sanitizer::Sanitizer;
use crate::base::sites;
use crate::clients::PASSES_OVER_CPU;
use crate::process::{faults, heap, host_pages};

type FreeCallback = Callback<Fn2<*mut c_void, *mut c_void, ()>>;

/// HIP 5 and 6 allocate a `__managed__` variable as the program registers it, in a call that is not traced.
/// HIP 6 enters by a jump through its dispatch table, which leaves no name on the stack. What it allocates
/// while starting up, or on a thread of its own, has libc or a stand-in for its caller.
fn is_managed_variable(call: Call) -> bool {
    let frames = call.return_addresses();
    let in_hip = frames.iter().take_while(|it| hip_call::traced(**it).is_some()).count();
    let Some(&[entry, caller]) = in_hip.checked_sub(1).and_then(|it| frames.get(it..it + 2)) else {
        return false;
    };
    match sites::exported_function(entry) {
        Some(name) => name == "__hipRegisterManagedVar",
        None => Module::holding(caller).is_some() && !sites::is_ours_or_libcs(caller),
    }
}

impl Runtime {
    /// The program's own memory is watched. A runtime such as HIP knows more of its own
    /// buffers than can be seen, and kernel arguments have a check of their own.
    fn allocate(
        &self,
        call: Call,
        pool: &PoolInfo,
        size: usize,
        site: Site,
    ) -> Result<Arc<Allocation>> {
        let is_programs = match HipCall::current() {
            Some(hip_call) if pool.owner == CPU => hip_call.makes_host_memory,
            Some(hip_call) => hip_call.traced.purpose == Purpose::Allocate,
            None => !pool.flags.kernarg && (!call.is_from_library() || is_managed_variable(call)),
        };
        let allocations = &self.machine.allocations;
        let made = match is_programs && faults::can_watch(self) {
            true => allocations.allocate_watched(pool.id, size as u64, site)?,
            false => allocations.allocate(pool.id, size as u64, site)?,
        };
        crate::process::schedule::note_allocation(made.address.0..made.address.0 + size as u64);
        Ok(made)
    }

    /// Fine-grained host memory that every agent can reach.
    pub(super) fn allocate_for_all(&self, call: Call, size: usize) -> Result<Address> {
        let (topology, site) = (&self.machine.state.topology, self.stack(call));
        let pool =
            topology.pools(CPU)?.find(|it| it.flags.fine_grained).ok_or(Kind::Pool.invalid())?;
        let (address, agents) =
            (self.allocate(call, pool, size, site)?.address, Vec::from_iter(topology.agents()));
        self.machine.allocations.allow_access(address, &agents, PASSES_OVER_CPU, site)?;
        Ok(address)
    }
}

/// Unlike a pool's, a system region's memory is open to every GPU from the start.
pub(crate) fn hsa_memory_allocate(
    call: Call,
    region: hsa_region_t,
    size: usize,
    pointer: Out<*mut c_void>,
) -> Result {
    let runtime = started()?;
    require(size > 0 && !pointer.is_null())?;
    let (machine, site) = (&runtime.machine, runtime.stack(call));
    let allocation = runtime.allocate(call, runtime.region(region)?, size, site)?;
    if allocation.owner == CPU {
        let agents: Vec<_> = machine.state.topology.agents().collect();
        machine.allocations.allow_access(allocation.address, &agents, PASSES_OVER_CPU, site)?;
    }
    pointer.set_address(allocation.address)
}

pub(crate) fn hsa_amd_memory_pool_allocate(
    call: Call,
    pool: hsa_amd_memory_pool_t,
    size: usize,
    _flags: u32,
    pointer: Out<*mut c_void>,
) -> Result {
    let runtime = started()?;
    require(size > 0 && !pointer.is_null())?;
    let allocation = runtime.allocate(call, runtime.pool(pool)?, size, runtime.stack(call))?;
    pointer.set_address(allocation.address)
}

/// Doorbell's own, as is the next. They do what `Memory::declare_block` and `release_block` do.
pub(crate) fn hsa_doorbell_declare_block(call: Call, start: Address, size: usize) -> Result {
    let runtime = started()?;
    runtime.machine.blocks.declare(start, size as u64, runtime.stack(call)).map_err(explained)
}

pub(crate) fn hsa_doorbell_release_block(call: Call, start: Address) -> Result {
    let runtime = started()?;
    runtime.machine.blocks.release(start, runtime.stack(call)).map_err(explained)
}

pub(crate) fn hsa_memory_free(call: Call, pointer: Address) -> Result {
    let runtime = started()?;
    if pointer.is_null() {
        return Ok(());
    }
    // Another thread may be given the same addresses.
    Sanitizer::get().inspect(|it| it.publish());
    let number = runtime.machine.state.memory.find(pointer).map(|it| it.number);
    let asked_at = number.and_then(crate::hip::asked_at);
    runtime.machine.allocations.free(pointer, asked_at.unwrap_or_else(|| runtime.stack(call)))?;
    let handlers = runtime.tables().free_handlers.remove(&pointer);
    for (address, (handler, data)) in handlers.unwrap_or_default() {
        handler.call(address.0 as *mut c_void, data.raw());
    }
    Ok(())
}

pub(crate) use hsa_memory_free as hsa_amd_memory_pool_free;

fn pool_allocation(runtime: &Runtime, pointer: Address) -> Result<Address> {
    require(!pointer.is_null())?;
    let allocation =
        runtime.machine.state.memory.find(pointer).filter(|it| it.kind == AllocationKind::Pool);
    Ok(allocation.ok_or(Status::INVALID_ALLOCATION)?.address)
}

pub(crate) fn hsa_amd_register_deallocation_callback(
    _: Call,
    pointer: Address,
    callback: FreeCallback,
    data: Data,
) -> Result {
    let (runtime, handler) = (started()?, callback.get()?);
    let start = pool_allocation(&runtime, pointer)?;
    runtime.tables().free_handlers.entry(start).or_default().push((pointer, (handler, data)));
    Ok(())
}

pub(crate) fn hsa_amd_deregister_deallocation_callback(
    _: Call,
    pointer: Address,
    callback: FreeCallback,
) -> Result {
    let (runtime, handler) = (started()?, callback.get()?);
    let start = pool_allocation(&runtime, pointer).map_err(|_| INVALID_ARGUMENT)?;
    let mut tables = runtime.tables();
    let handlers = tables.free_handlers.get_mut(&start).ok_or(INVALID_ARGUMENT)?;
    let before = handlers.len();
    handlers.retain(|&(address, (known, _))| (address, known) != (pointer, handler));
    require(handlers.len() < before)
}

pub(crate) fn hsa_amd_agents_allow_access(
    call: Call,
    count: u32,
    agents: In<hsa_agent_t>,
    flags: In<u32>,
    pointer: Address,
) -> Result {
    let runtime = started()?;
    require(flags.is_null() && !pointer.is_null())?;
    let agents = runtime.agents(agents.slice(count as usize)?)?;
    Ok(runtime.machine.allocations.allow_access(
        pointer,
        &agents,
        PASSES_OVER_CPU,
        runtime.stack(call),
    )?)
}

/// As in ROCr, this and the next two only check their arguments.
pub(crate) fn hsa_memory_assign_agent(
    _: Call,
    pointer: Address,
    agent: hsa_agent_t,
    access: hsa_access_permission_t,
) -> Result {
    let runtime = started()?;
    require(
        !pointer.is_null()
            && (HSA_ACCESS_PERMISSION_RO..=HSA_ACCESS_PERMISSION_RW).contains(&access),
    )?;
    runtime.agent(agent).map(drop)
}

pub(crate) fn hsa_memory_register(_: Call, pointer: Address, size: usize) -> Result {
    started()?;
    require(size > 0 || pointer.is_null())
}

pub(crate) fn hsa_memory_deregister(_: Call, _pointer: Address, _size: usize) -> Result {
    started().map(drop)
}

fn lock(
    call: Call,
    host: Address,
    size: usize,
    agents: &In<hsa_agent_t>,
    count: c_int,
    pool: Option<PoolId>,
    agent_pointer: &Out<*mut c_void>,
) -> Result {
    let runtime = started()?;
    agent_pointer.set_address(Address::NULL)?;
    require(agents.is_null() == (count == 0))?;
    let agents = runtime.agents(agents.slice(count.try_into().map_err(|_| INVALID_ARGUMENT)?)?)?;
    let is_programs = HipCall::current().map_or(!call.is_from_library(), |it| it.makes_host_memory);
    let is_watched = is_programs && faults::can_watch(&runtime);
    // SAFETY: HSA's caller keeps locked memory valid for as long as it is in use.
    let locked = unsafe {
        runtime.machine.allocations.lock(
            host.0,
            size as u64,
            &agents,
            pool,
            is_watched,
            runtime.stack(call),
        )?
    };
    if is_watched {
        let range = host.0..host.0 + size as u64;
        host_pages::adopt(&runtime, range.clone(), heap::own_pages(range), false);
    }
    if is_programs && runtime.settings.checks != Checks::Off {
        heap::watch(host.0..host.0 + size as u64);
    }
    agent_pointer.set_address(locked.address)
}

pub(crate) fn hsa_amd_memory_lock(
    call: Call,
    host: Address,
    size: usize,
    agents: In<hsa_agent_t>,
    count: c_int,
    agent_pointer: Out<*mut c_void>,
) -> Result {
    lock(call, host, size, &agents, count, None, &agent_pointer)
}

pub(crate) fn hsa_amd_memory_lock_to_pool(
    call: Call,
    host: Address,
    size: usize,
    agents: In<hsa_agent_t>,
    count: c_int,
    pool: hsa_amd_memory_pool_t,
    flags: u32,
    agent_pointer: Out<*mut c_void>,
) -> Result {
    let runtime = started()?;
    require(flags == 0 && size > 0)?;
    let pool = runtime.pool(pool)?.id;
    lock(call, host, size, &agents, count, Some(pool), &agent_pointer)
}

pub(crate) fn hsa_amd_memory_unlock(call: Call, host: Address) -> Result {
    let runtime = started()?;
    runtime.machine.allocations.unlock(host.0, runtime.stack(call));
    Ok(())
}

/// Locked memory is known by either of its addresses.
fn find(runtime: &Runtime, pointer: Address) -> Option<Arc<Allocation>> {
    runtime
        .machine
        .state
        .memory
        .find(pointer)
        .or_else(|| runtime.machine.state.memory.find_lock(pointer.0))
}

pub(crate) fn hsa_amd_pointer_info(
    _: Call,
    pointer: Address,
    info: Out<hsa_amd_pointer_info_t>,
    allocate: Callback<Fn1<usize, *mut c_void>>,
    count: Out<u32>,
    agents: Out<*mut hsa_agent_t>,
) -> Result {
    let runtime = started()?;
    let room = info.leading::<u32>()?;
    require(room > 0 && !pointer.is_null())?;
    let plain = runtime.tables().plain_reservation(pointer);
    let allocation = find(&runtime, pointer).filter(|_| plain.is_none());
    let mut answer = match (
        &allocation,
        plain.or(runtime.machine.state.virtual_memory.find_reservation(pointer)),
    ) {
        (Some(allocation), _) => describe(&runtime, allocation)?,
        (None, Some((start, size))) => hsa_amd_pointer_info_t {
            type_: HSA_EXT_POINTER_TYPE_RESERVED_ADDR,
            hostBaseAddress: start.0 as *mut c_void,
            sizeInBytes: size as usize,
            registered: plain.is_none(),
            ..Default::default()
        },
        (None, None) => hsa_amd_pointer_info_t::default(),
    };
    answer.size = room.min(size_of_val(&answer) as u32);
    info.set_prefix(&[answer], room as usize)?;

    if let (Ok(allocate), false, false) = (allocate.get(), count.is_null(), agents.is_null()) {
        // ROCr lists the CPU only for a mapping.
        let reaches = |agent: &AgentId| {
            allocation.as_ref().is_some_and(|it| {
                it.permission(*agent) != Permission::None
                    && (*agent != CPU || it.kind == AllocationKind::Mapping)
            })
        };
        let all = runtime.machine.state.topology.agents().filter(reaches).map(agent_handle);
        let all = Vec::from_iter(all);
        agents.set(allocate.allocate_copy(&all)?)?;
        count.set(all.len() as u32)?;
    }
    Ok(())
}

fn describe(runtime: &Runtime, allocation: &Allocation) -> Result<hsa_amd_pointer_info_t> {
    let pool = allocation.pool.map(|it| runtime.machine.state.topology.pool(it)).transpose()?;
    let grain = match allocation.coarse {
        true => HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED,
        false => HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED,
    };
    let kernarg = u32::from(pool.is_some_and(|it| it.flags.kernarg))
        * HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT;
    // As in ROCr, device memory has a host address even where the host cannot use it.
    let (type_, host, global_flags) = match allocation.kind {
        AllocationKind::Locked => (HSA_EXT_POINTER_TYPE_LOCKED, allocation.host_address, grain),
        AllocationKind::Mapping => (HSA_EXT_POINTER_TYPE_HSA_VMEM, allocation.address.0, 0),
        _ => (HSA_EXT_POINTER_TYPE_HSA, allocation.address.0, grain | kernarg),
    };
    Ok(hsa_amd_pointer_info_t {
        size: 0,
        type_,
        agentBaseAddress: allocation.address.0 as *mut c_void,
        hostBaseAddress: host as *mut c_void,
        sizeInBytes: allocation.size as usize,
        userData: allocation.user_data.load(SeqCst) as *mut c_void,
        agentOwner: agent_handle(allocation.owner),
        global_flags,
        registered: true,
    })
}

pub(crate) fn hsa_amd_pointer_info_set_userdata(
    _: Call,
    pointer: Address,
    data: Address,
) -> Result {
    find(&*started()?, pointer).ok_or(INVALID_ARGUMENT)?.user_data.store(data.0, SeqCst);
    Ok(())
}
