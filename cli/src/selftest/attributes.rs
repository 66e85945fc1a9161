//! What agents and pools say about themselves.

use doorbell::code_object::Target;
use doorbell::info::{MachineModel, PoolAccess, PoolKind};
use doorbell::{Runtime, discovery};

use super::fixture::{Fixture, Verdict, ensure, same};

pub(super) fn agent_attributes<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let (system, gpu) = (on.runtime().system_info()?, on.gpu.info());
    same("the runtime's major version", system.version.0, 1)?;
    same("the machine model", system.machine_model, MachineModel::Large)?;
    ensure("timestamps tick at 1 MHz or more", system.timestamp_frequency >= 1_000_000)?;
    ensure("the CPU is listed before the GPU", on.cpu < gpu.id)?;
    ensure("the CPU runs no kernels", !on.runtime().agent_info(on.cpu)?.kernel_dispatch)?;

    ensure("the GPU runs kernels", gpu.kernel_dispatch)?;
    same("the GPU's vendor", &*gpu.vendor, "AMD")?;
    ensure("a wave has 32 or 64 work-items", matches!(gpu.wavefront_size, 32 | 64))?;
    same("the work-group limit", gpu.workgroup_max_size, 1024)?;
    same("the work-group limits by dimension", gpu.workgroup_max_dimensions, [1024; 3])?;
    ensure(
        "a grid can be 65535 long each way",
        gpu.grid_max_dimensions.iter().all(|&n| n >= 65535),
    )?;
    let sizes = [gpu.queue_min_size, gpu.queue_max_size];
    ensure("queue sizes are powers of two", sizes.into_iter().all(u32::is_power_of_two))?;
    ensure("the least queue size is within the greatest", sizes.is_sorted())?;
    let target = gpu.isas.first().and_then(|isa| isa.parse::<Target>().ok());
    same("the first ISA's processor", target.as_ref().map(Target::processor), Some(&gpu.name))
}

pub(super) fn pool_attributes<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let (runtime, gpu) = (on.runtime(), on.gpu.agent());
    let kernarg = discovery::pool(runtime, on.cpu, PoolKind::Kernarg)?;
    ensure("the kernarg pool is fine-grained", kernarg.flags.fine_grained)?;
    ensure("a GPU owns no kernarg pool", !runtime.pools(gpu)?.iter().any(|it| it.flags.kernarg))?;
    let group = discovery::pool(runtime, gpu, PoolKind::Group)?;
    ensure(
        "group memory has a size and cannot be allocated",
        group.size > 0 && !group.allocatable,
    )?;
    for pool in [&kernarg, &on.host_pool, &on.device_pool] {
        same(&format!("the granule of {}", pool.id), pool.granule, 4096)?;
        same(&format!("the alignment of {}", pool.id), pool.alignment, 4096)?;
        let access = runtime.pool_access(pool.owner, pool.id)?;
        same(&format!("the owner's access to {}", pool.id), access, PoolAccess::Allowed)?;
    }
    ensure("host memory is accessible by all", on.host_pool.accessible_by_all)?;
    let access = runtime.pool_access(gpu, on.host_pool.id)?;
    same("the GPU's access to host memory", access, PoolAccess::OnRequest)
}
