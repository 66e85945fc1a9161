//! Pools, and regions, which are the core API's view of the same things.

use doorbell::info::{PoolAccess, PoolInfo, Segment};

use super::prelude::*;
use crate::clients;

/// Regions use the same bits.
fn global_flags(pool: &PoolInfo) -> u32 {
    let flags = [
        (pool.flags.kernarg, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT),
        (pool.flags.fine_grained, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED),
        (pool.flags.coarse_grained, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED),
        (pool.flags.extended_scope, HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_EXTENDED_SCOPE_FINE_GRAINED),
    ];
    flags.into_iter().filter(|&(is_set, _)| is_set).map(|(_, bit)| bit).sum()
}

fn largest_allocation(pool: &PoolInfo) -> u64 {
    if pool.allocatable { pool.size } else { 0 }
}

/// The attributes that pools and regions have under the same numbers.
fn shared_attribute(pool: &PoolInfo, attribute: u32, value: &Answer) -> Result {
    match attribute {
        HSA_AMD_MEMORY_POOL_INFO_SEGMENT => value.set(match pool.segment {
            Segment::Group => HSA_AMD_SEGMENT_GROUP,
            _ => HSA_AMD_SEGMENT_GLOBAL,
        }),
        HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS => value.set(global_flags(pool)),
        HSA_AMD_MEMORY_POOL_INFO_SIZE => value.set(pool.size),
        HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED => value.set(pool.allocatable),
        HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_GRANULE => value.set(pool.granule),
        HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALIGNMENT => value.set(pool.alignment),
        _ => Err(unknown_attribute("a pool or region", attribute)),
    }
}

/// A GPU has its own regions, and then the system's. Its own fine-grained one goes among those:
/// programs take the first or last such region for one that the host can touch, as the
/// specification promises.
pub(crate) fn hsa_agent_iterate_regions(
    _: Call,
    agent: hsa_agent_t,
    callback: Visit<hsa_region_t>,
    data: Data,
) -> Result {
    let runtime = started()?;
    let agent = runtime.agent(agent)?;
    let mut system = runtime.machine.state.topology.pools(CPU)?.filter(|_| agent != CPU);
    let (fine, mut pools): (Vec<_>, Vec<_>) = runtime
        .machine
        .state
        .topology
        .pools(agent)?
        .partition(|pool| agent != CPU && pool.flags.fine_grained);
    pools.extend(system.next().into_iter().chain(fine).chain(system));
    callback.each(pools.iter().map(|pool| hsa_region_t { handle: pool_handle(pool.id) }), data)
}

pub(crate) fn hsa_region_get_info(
    _: Call,
    region: hsa_region_t,
    attribute: hsa_region_info_t,
    value: Answer,
) -> Result {
    let runtime = started()?;
    let pool = runtime.region(region)?;
    let chip = runtime.machine.state.topology.profile().chip();
    let of_gpu =
        |number: u32| value.set(if pool.owner != CPU && pool.allocatable { number } else { 0 });
    match attribute {
        HSA_REGION_INFO_ALLOC_MAX_SIZE => value.set(largest_allocation(pool)),
        HSA_AMD_REGION_INFO_HOST_ACCESSIBLE => value.set(pool.owner == CPU),
        HSA_AMD_REGION_INFO_BASE if pool.segment == Segment::Group => {
            value.set(doorbell_isa::GROUP_APERTURE)
        }
        // Any other pool has no addresses of its own.
        HSA_AMD_REGION_INFO_BASE => value.set(0_u64),
        HSA_AMD_REGION_INFO_BUS_WIDTH => of_gpu(chip.memory_bus_bits),
        HSA_AMD_REGION_INFO_MAX_CLOCK_FREQUENCY => of_gpu(chip.memory_clock_mhz),
        _ => shared_attribute(pool, attribute, &value),
    }
}

pub(crate) fn hsa_amd_agent_iterate_memory_pools(
    _: Call,
    agent: hsa_agent_t,
    callback: Visit<hsa_amd_memory_pool_t>,
    data: Data,
) -> Result {
    let runtime = started()?;
    let pools = runtime.machine.state.topology.pools(runtime.agent(agent)?)?;
    callback.each(pools.map(|pool| hsa_amd_memory_pool_t { handle: pool_handle(pool.id) }), data)
}

pub(crate) fn hsa_amd_memory_pool_get_info(
    _: Call,
    pool: hsa_amd_memory_pool_t,
    attribute: hsa_amd_memory_pool_info_t,
    value: Answer,
) -> Result {
    let runtime = started()?;
    let pool = runtime.pool(pool)?;
    match attribute {
        HSA_AMD_MEMORY_POOL_INFO_ACCESSIBLE_BY_ALL => value.set(pool.accessible_by_all),
        HSA_AMD_MEMORY_POOL_INFO_ALLOC_MAX_SIZE => value.set(largest_allocation(pool)),
        HSA_AMD_MEMORY_POOL_INFO_LOCATION if pool.allocatable => value.set(match pool.owner {
            CPU => HSA_AMD_MEMORY_POOL_LOCATION_CPU,
            _ => HSA_AMD_MEMORY_POOL_LOCATION_GPU,
        }),
        HSA_AMD_MEMORY_POOL_INFO_LOCATION => Err(INVALID_ARGUMENT),
        HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_REC_GRANULE => {
            let block = runtime.machine.state.topology.profile().chip().memory_block;
            value.set(if pool.allocatable && pool.owner != CPU { block } else { pool.granule })
        }
        _ => shared_attribute(pool, attribute, &value),
    }
}

pub(crate) fn hsa_amd_agent_memory_pool_get_info(
    _: Call,
    agent: hsa_agent_t,
    pool: hsa_amd_memory_pool_t,
    attribute: hsa_amd_agent_memory_pool_info_t,
    value: Answer,
) -> Result {
    let runtime = started()?;
    let (agent, pool) = (runtime.agent(agent)?, runtime.pool(pool)?);
    let access = runtime.machine.state.topology.pool_access(agent, pool.id)?;
    let is_linked = access == PoolAccess::OnRequest;
    match attribute {
        HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS => value.set(match access {
            PoolAccess::Allowed => HSA_AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT,
            PoolAccess::OnRequest => HSA_AMD_MEMORY_POOL_ACCESS_DISALLOWED_BY_DEFAULT,
            _ => HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED,
        }),
        HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS => value.set(u32::from(is_linked)),
        HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO if is_linked => value.set(link(agent, pool.owner)),
        // The answer has an entry for each hop.
        HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO => value.check(),
        _ => Err(unknown_attribute("an agent's view of a pool", attribute)),
    }
}

fn link(from: AgentId, to: AgentId) -> hsa_amd_memory_pool_link_info_t {
    let (link_type, numa_distance) = match from == CPU || to == CPU {
        true => (HSA_AMD_LINK_INFO_TYPE_PCIE, 20),
        false => (HSA_AMD_LINK_INFO_TYPE_XGMI, 15),
    };
    hsa_amd_memory_pool_link_info_t {
        atomic_support_32bit: clients::LINKS_HAVE_ATOMICS,
        atomic_support_64bit: clients::LINKS_HAVE_ATOMICS,
        coherent_support: true,
        link_type,
        numa_distance,
        ..Default::default()
    }
}

/// ROCr never migrates, and says so with this status.
const NO_MIGRATION: Refusal = Refusal(HSA_STATUS_ERROR_OUT_OF_RESOURCES);

pub(crate) fn hsa_amd_memory_pool_can_migrate(
    _: Call,
    from: hsa_amd_memory_pool_t,
    to: hsa_amd_memory_pool_t,
    result: Out<bool>,
) -> Result {
    let runtime = started()?;
    result.check()?;
    runtime.pool(from).and(runtime.pool(to))?;
    result.set(false).and(Err(NO_MIGRATION))
}

pub(crate) fn hsa_amd_memory_migrate(
    _: Call,
    pointer: Address,
    pool: hsa_amd_memory_pool_t,
    flags: u32,
) -> Result {
    started()?.pool(pool)?;
    require(!pointer.is_null() && flags == 0).and(Err(NO_MIGRATION))
}
