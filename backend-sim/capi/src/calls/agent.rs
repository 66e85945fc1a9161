//! Agents and their caches.

use std::collections::BTreeSet;
use std::sync::Mutex;

use doorbell::Capability;
use doorbell::info::{AgentInfo, Profile};

use super::prelude::*;
use super::system::extension_mask;
use super::{image, newer};

const NAME_SIZE: usize = 64;
const UUID_SIZE: usize = 21;

pub(crate) fn hsa_iterate_agents(_: Call, callback: Visit<hsa_agent_t>, data: Data) -> Result {
    callback.each(started()?.visible.iter().copied().map(agent_handle), data)
}

pub(crate) fn hsa_agent_get_info(
    _: Call,
    agent: hsa_agent_t,
    attribute: hsa_agent_info_t,
    value: Answer,
) -> Result {
    let runtime = started()?;
    value.check()?;
    let id = runtime.agent(agent)?;
    // Even a GPU that failed to start can be told from a CPU.
    if attribute == HSA_AGENT_INFO_DEVICE {
        return value.set(if id == CPU { HSA_DEVICE_TYPE_CPU } else { HSA_DEVICE_TYPE_GPU });
    }
    let info = runtime.machine.state.topology.agent_info(id)?;
    match attribute {
        HSA_AMD_AGENT_INFO_CHIP_ID.. => amd_attribute(&runtime, &info, attribute, &value),
        HSA_EXT_AGENT_INFO_IMAGE_1D_MAX_ELEMENTS.. => image::limit(&runtime, id, attribute, &value),
        _ => core_attribute(&runtime, &info, attribute, &value),
    }
}

fn core_attribute(
    runtime: &Runtime,
    info: &AgentInfo,
    attribute: hsa_agent_info_t,
    value: &Answer,
) -> Result {
    match attribute {
        HSA_AGENT_INFO_NAME => value.set_padded(&info.name, NAME_SIZE),
        HSA_AGENT_INFO_VENDOR_NAME => value.set_padded(&info.vendor, NAME_SIZE),
        HSA_AGENT_INFO_FEATURE => value.set(
            (u32::from(info.kernel_dispatch) * HSA_AGENT_FEATURE_KERNEL_DISPATCH)
                | (u32::from(info.agent_dispatch) * HSA_AGENT_FEATURE_AGENT_DISPATCH),
        ),
        HSA_AGENT_INFO_MACHINE_MODEL => value.set(HSA_MACHINE_MODEL_LARGE),
        HSA_AGENT_INFO_PROFILE => value.set(match info.profile {
            Profile::Full => HSA_PROFILE_FULL,
            _ => HSA_PROFILE_BASE,
        }),
        HSA_AGENT_INFO_DEFAULT_FLOAT_ROUNDING_MODE
        | HSA_AGENT_INFO_BASE_PROFILE_DEFAULT_FLOAT_ROUNDING_MODES => {
            value.set(HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR)
        }
        HSA_AGENT_INFO_FAST_F16_OPERATION => value.set(info.fast_f16),
        HSA_AGENT_INFO_WAVEFRONT_SIZE => value.set(info.wavefront_size),
        HSA_AGENT_INFO_WORKGROUP_MAX_DIM => value.set(info.workgroup_max_dimensions),
        HSA_AGENT_INFO_WORKGROUP_MAX_SIZE => value.set(info.workgroup_max_size),
        HSA_AGENT_INFO_GRID_MAX_DIM => value.set(info.grid_max_dimensions),
        HSA_AGENT_INFO_GRID_MAX_SIZE => value.set(info.grid_max_size),
        HSA_AGENT_INFO_FBARRIER_MAX_SIZE => value.set(info.fbarrier_max_size),
        HSA_AGENT_INFO_QUEUES_MAX => value.set(info.queues_max),
        HSA_AGENT_INFO_QUEUE_MIN_SIZE => value.set(info.queue_min_size),
        HSA_AGENT_INFO_QUEUE_MAX_SIZE => value.set(info.queue_max_size),
        HSA_AGENT_INFO_QUEUE_TYPE => value.set(HSA_QUEUE_TYPE_MULTI),
        HSA_AGENT_INFO_NODE => value.set(info.node),
        HSA_AGENT_INFO_CACHE_SIZE => value.set(info.cache_sizes),
        HSA_AGENT_INFO_ISA => {
            value.set(runtime.isas_of(info)?.first().copied().unwrap_or_default())
        }
        HSA_AGENT_INFO_EXTENSIONS => value.set(extension_mask(&info.extensions)),
        HSA_AGENT_INFO_VERSION_MAJOR => value.set(info.version.0),
        HSA_AGENT_INFO_VERSION_MINOR => value.set(info.version.1),
        _ => Err(unknown_attribute("an agent", attribute)),
    }
}

fn amd_attribute(
    runtime: &Runtime,
    info: &AgentInfo,
    attribute: hsa_agent_info_t,
    value: &Answer,
) -> Result {
    let (machine, is_gpu) = (&runtime.machine, info.id != CPU);
    let profile = machine.state.topology.profile();
    let chip = profile.chip();
    let of_gpu = |number: u32| value.set(if is_gpu { number } else { 0 });
    match attribute {
        HSA_AMD_AGENT_INFO_MEMORY_WIDTH
        | HSA_AMD_AGENT_INFO_MEMORY_MAX_FREQUENCY
        | HSA_AMD_AGENT_INFO_COOPERATIVE_QUEUES
        | HSA_AMD_AGENT_INFO_COOPERATIVE_COMPUTE_UNIT_COUNT
        | HSA_AMD_AGENT_INFO_MEMORY_AVAIL
            if !is_gpu =>
        {
            Err(INVALID_ARGUMENT)
        }
        HSA_AMD_AGENT_INFO_CLOCK_COUNTERS if !is_gpu => {
            value.set(hsa_amd_clock_counters_t::default())
        }
        HSA_AMD_AGENT_INFO_CHIP_ID => value.set(info.chip_id),
        HSA_AMD_AGENT_INFO_CACHELINE_SIZE => value.set(info.cache_line_size),
        HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT => value.set(info.compute_units),
        HSA_AMD_AGENT_INFO_COOPERATIVE_COMPUTE_UNIT_COUNT => of_gpu(info.compute_units),
        HSA_AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY => value.set(info.clock_mhz),
        HSA_AMD_AGENT_INFO_DRIVER_NODE_ID => value.set(info.node),
        HSA_AMD_AGENT_INFO_DRIVER_UID => of_gpu(info.node),
        HSA_AMD_AGENT_INFO_MAX_ADDRESS_WATCH_POINTS => {
            value.set(if is_gpu { chip.watch_points } else { 1 })
        }
        // Each GPU is device 0 of a PCI bus of its own.
        HSA_AMD_AGENT_INFO_BDFID => of_gpu(info.node << 8),
        HSA_AMD_AGENT_INFO_DOMAIN => of_gpu(crate::process::driver_files::PCI_DOMAIN),
        HSA_AMD_AGENT_INFO_MEMORY_WIDTH => of_gpu(chip.memory_bus_bits),
        HSA_AMD_AGENT_INFO_MEMORY_MAX_FREQUENCY => of_gpu(chip.memory_clock_mhz),
        HSA_AMD_AGENT_INFO_PRODUCT_NAME => value.set_padded(&info.product_name, NAME_SIZE),
        HSA_AMD_AGENT_INFO_UUID => value.set_padded(&info.uuid, UUID_SIZE),
        HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU => value.set(info.waves_per_compute_unit),
        HSA_AMD_AGENT_INFO_NUM_SIMDS_PER_CU => of_gpu(profile.simds_per_cu),
        HSA_AMD_AGENT_INFO_NUM_SHADER_ENGINES => of_gpu(profile.shader_engines),
        HSA_AMD_AGENT_INFO_NUM_SHADER_ARRAYS_PER_SE => of_gpu(profile.shader_arrays),
        HSA_AMD_AGENT_INFO_HDP_FLUSH => value.set(hsa_amd_hdp_flush_t::default()),
        HSA_AMD_AGENT_INFO_COOPERATIVE_QUEUES => value
            .set(machine.state.topology.require(info.id, Capability::CooperativeQueues).is_ok()),
        HSA_AMD_AGENT_INFO_ASIC_REVISION => of_gpu(profile.asic_revision),
        HSA_AMD_AGENT_INFO_ASIC_FAMILY_ID => of_gpu(chip.family),
        HSA_AMD_AGENT_INFO_SVM_DIRECT_HOST_ACCESS => {
            value.set(!is_gpu || profile.coherent_host_access)
        }
        HSA_AMD_AGENT_INFO_MEMORY_AVAIL => value.set(machine.allocations.available(info.id)),
        HSA_AMD_AGENT_INFO_TIMESTAMP_FREQUENCY => {
            value.set(machine.state.topology.system_info().timestamp_frequency)
        }
        HSA_AMD_AGENT_INFO_UCODE_VERSION => of_gpu(profile.firmware),
        HSA_AMD_AGENT_INFO_SDMA_UCODE_VERSION => of_gpu(profile.sdma_firmware),
        HSA_AMD_AGENT_INFO_NUM_SDMA_ENG => of_gpu(chip.copy_engines),
        HSA_AMD_AGENT_INFO_NUM_SDMA_XGMI_ENG => value.set(0_u32),
        HSA_AMD_AGENT_INFO_IOMMU_SUPPORT => value.set(HSA_IOMMU_SUPPORT_NONE),
        HSA_AMD_AGENT_INFO_NUM_XCC => of_gpu(chip.xccs),
        HSA_AMD_AGENT_INFO_NEAREST_CPU => {
            value.set(if is_gpu { agent_handle(CPU) } else { hsa_agent_t::default() })
        }
        // As in ROCr, the constant is the number of a bit.
        HSA_AMD_AGENT_INFO_MEMORY_PROPERTIES => {
            value.set(u64::from(is_gpu && profile.apu) << HSA_AMD_MEMORY_PROPERTY_AGENT_IS_APU)
        }
        HSA_AMD_AGENT_INFO_AQL_EXTENSIONS => value.set([0_u8; 8]),
        HSA_AMD_AGENT_INFO_SCRATCH_LIMIT_MAX => {
            value.set(if is_gpu { chip.scratch_limit } else { 0 })
        }
        HSA_AMD_AGENT_INFO_SCRATCH_LIMIT_CURRENT => {
            let chosen = runtime.tables().kept_scratch_limits.get(&info.id).copied();
            value.set(if is_gpu { chosen.unwrap_or(chip.kept_scratch_limit) } else { 0 })
        }
        // Every simulated agent runs on the system's clock.
        HSA_AMD_AGENT_INFO_CLOCK_COUNTERS => {
            let now = doorbell_sim::internal::timestamp();
            value.set(hsa_amd_clock_counters_t {
                gpu_clock_counter: now,
                cpu_clock_counter: now,
                system_clock_counter: now,
                system_clock_frequency: machine.state.topology.system_info().timestamp_frequency,
            })
        }
        _ => newer::agent_attribute(info, attribute, value),
    }
}

pub(crate) fn hsa_agent_get_exception_policies(
    _: Call,
    agent: hsa_agent_t,
    profile: hsa_profile_t,
    mask: Out<u16>,
) -> Result {
    let runtime = started()?;
    require(profile <= HSA_PROFILE_FULL)?;
    runtime.agent(agent)?;
    mask.set(0)
}

pub(crate) fn hsa_agent_iterate_caches(
    _: Call,
    agent: hsa_agent_t,
    callback: Visit<hsa_cache_t>,
    data: Data,
) -> Result {
    let runtime = started()?;
    let info = runtime.machine.state.topology.agent_info(runtime.agent(agent)?)?;
    let levels = (0..info.cache_sizes.len()).filter(|&level| info.cache_sizes[level] > 0);
    let handles = levels.map(|level| Handles::SHARED.member(Kind::Cache, info.id.0.into(), level));
    callback.each(handles.map(|handle| hsa_cache_t { handle }), data)
}

pub(crate) fn hsa_cache_get_info(
    _: Call,
    cache: hsa_cache_t,
    attribute: hsa_cache_info_t,
    value: Answer,
) -> Result {
    let runtime = started()?;
    let (agent, index) = Handles::SHARED.owner_and_index(Kind::Cache, cache.handle)?;
    let info = runtime
        .machine
        .state
        .topology
        .agent_info(AgentId(agent as u32))
        .map_err(|_| Kind::Cache.invalid())?;
    let size =
        info.cache_sizes.get(index).filter(|&&size| size > 0).ok_or(Kind::Cache.invalid())?;
    let name = format!("{} L{}\0", info.name, index + 1);
    // Whatever the header says, ROCr gives a pointer to the name, and a GPU's sizes in KiB.
    match attribute {
        HSA_CACHE_INFO_NAME_LENGTH => value.set(name.len() as u32 - 1),
        HSA_CACHE_INFO_NAME => {
            static NAMES: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
            let mut names = crate::base::lock(&NAMES);
            names.insert(name.clone());
            value.set(names.get(&name).map_or(std::ptr::null(), |it| it.as_ptr()))
        }
        HSA_CACHE_INFO_LEVEL => value.set(index as u8 + 1),
        HSA_CACHE_INFO_SIZE => value.set(if info.id == CPU { *size } else { size / 1024 }),
        _ => Err(unknown_attribute("a cache", attribute)),
    }
}

pub(crate) fn hsa_amd_coherency_get_type(
    _: Call,
    agent: hsa_agent_t,
    coherency: Out<hsa_amd_coherency_type_t>,
) -> Result {
    let runtime = started()?;
    let gpu = runtime.gpu(agent)?;
    coherency.set(match runtime.tables().noncoherent.contains(&gpu) {
        true => HSA_AMD_COHERENCY_TYPE_NONCOHERENT,
        false => HSA_AMD_COHERENCY_TYPE_COHERENT,
    })
}

/// As on discrete GPUs, the choice is remembered and changes nothing.
pub(crate) fn hsa_amd_coherency_set_type(
    _: Call,
    agent: hsa_agent_t,
    coherency: hsa_amd_coherency_type_t,
) -> Result {
    let runtime = started()?;
    let gpu = runtime.gpu(agent)?;
    match coherency {
        HSA_AMD_COHERENCY_TYPE_COHERENT => runtime.tables().noncoherent.remove(&gpu),
        HSA_AMD_COHERENCY_TYPE_NONCOHERENT => runtime.tables().noncoherent.insert(gpu),
        _ => return Err(INVALID_ARGUMENT),
    };
    Ok(())
}

/// The limit only reads back: it is on scratch that is kept between dispatches, and none is.
pub(crate) fn hsa_amd_agent_set_async_scratch_limit(
    _: Call,
    agent: hsa_agent_t,
    limit: usize,
) -> Result {
    let runtime = started()?;
    let gpu = runtime.gpu(agent)?;
    let chip = runtime.machine.state.topology.profile().chip();
    require(chip.kept_scratch_limit > 0 && limit as u64 <= chip.scratch_limit)?;
    runtime.tables().kept_scratch_limits.insert(gpu, limit as u64);
    Ok(())
}
