//! Handles for sharing memory. RCCL makes them even when all its ranks are in one process, and
//! only that process can use one.

use doorbell::Permission;
use doorbell_sim::internal::AllocationKind;

use super::prelude::*;
use crate::clients::PASSES_OVER_CPU;

const MAGIC: u32 = 0xd00b_e110;

fn handle_of(address: Address, number: u64) -> [u32; 8] {
    let halves = |value: u64| [value as u32, (value >> 32) as u32];
    let ([low, high], [number_low, number_high]) = (halves(address.0), halves(number));
    [MAGIC, std::process::id(), low, high, number_low, number_high, 0, 0]
}

pub(crate) fn hsa_amd_ipc_memory_create(
    _: Call,
    pointer: Address,
    size: usize,
    handle: Out<hsa_amd_ipc_memory_t>,
) -> Result {
    let found = started()?.machine.state.memory.find(pointer);
    let whole =
        found.filter(|it| it.kind == AllocationKind::Pool && it.address == pointer && size > 0);
    handle.set(hsa_amd_ipc_memory_t {
        handle: handle_of(pointer, whole.ok_or(INVALID_ARGUMENT)?.number),
    })
}

/// The memory keeps its address. With no agents, every GPU gets access.
pub(crate) fn hsa_amd_ipc_memory_attach(
    call: Call,
    handle: In<hsa_amd_ipc_memory_t>,
    _size: usize,
    count: u32,
    agents: In<hsa_agent_t>,
    pointer: Out<*mut c_void>,
) -> Result {
    let (runtime, handle) = (started()?, handle.get()?.handle);
    require(handle[0] == MAGIC && !pointer.is_null())?;
    if handle[1] != std::process::id() {
        return Err(runtime.unsupported(call, "sharing between processes"));
    }
    let (state, address) =
        (&runtime.machine.state, Address(u64::from(handle[2]) | u64::from(handle[3]) << 32));
    let memory = state
        .memory
        .find(address)
        .filter(|it| handle_of(it.address, it.number) == handle)
        .ok_or(INVALID_ARGUMENT)?;
    let asked = runtime.agents(agents.slice(count as usize)?)?;
    let gets_access = |agent: &AgentId| {
        memory.permission(*agent) != Permission::None
            || asked.contains(agent)
            || asked.is_empty() && *agent != CPU
    };
    let all = Vec::from_iter(state.topology.agents().filter(gets_access));
    runtime.machine.allocations.allow_access(
        address,
        &all,
        PASSES_OVER_CPU,
        runtime.stack(call),
    )?;
    *runtime.tables().attachments.entry(address).or_default() += 1;
    pointer.set_address(address)
}

pub(crate) fn hsa_amd_ipc_memory_detach(_: Call, pointer: Address) -> Result {
    let runtime = started()?;
    let attachments = &mut runtime.tables().attachments;
    match attachments.remove(&pointer).ok_or(INVALID_ARGUMENT)? {
        1 => {}
        count => _ = attachments.insert(pointer, count - 1),
    }
    Ok(())
}
