//! Virtual memory.

use doorbell::{Permission, Status};
use doorbell_sim::internal::AllocationKind;

use super::memory::hsa_memory_free;
use super::prelude::*;

/// `HSA_AMD_VMEM_ADDRESS_NO_REGISTER`: the reservation is ordinary host memory. HIP makes managed memory so.
const NO_REGISTER: u64 = 1;

type Backing = hsa_amd_vmem_alloc_handle_t;

pub(crate) fn hsa_amd_vmem_address_reserve(
    call: Call,
    pointer: Out<*mut c_void>,
    size: usize,
    hint: u64,
    flags: u64,
) -> Result {
    hsa_amd_vmem_address_reserve_align(call, pointer, size, hint, 0, flags)
}

pub(crate) fn hsa_amd_vmem_address_reserve_align(
    call: Call,
    pointer: Out<*mut c_void>,
    size: usize,
    hint: u64,
    alignment: u64,
    flags: u64,
) -> Result {
    let runtime = started()?;
    pointer.check()?;
    if flags & NO_REGISTER != 0 {
        require(size > 0 && (alignment == 0 || alignment.is_power_of_two()))?;
        let slack = alignment.saturating_sub(rustix::param::page_size() as u64);
        let memory = runtime.allocate_for_all(call, size.saturating_add(slack as usize))?;
        let start = memory.0.next_multiple_of(alignment.max(1));
        runtime.tables().plain_reservations.insert(start, (size as u64, memory));
        return pointer.set_address(Address(start));
    }
    pointer.set_address(runtime.machine.mappings.reserve(
        size as u64,
        Address(hint),
        alignment,
        runtime.stack(call),
    )?)
}

pub(crate) fn hsa_amd_vmem_address_free(call: Call, pointer: Address, size: usize) -> Result {
    let runtime = started()?;
    require(!pointer.is_null())?;
    let plain = runtime.tables().plain_reservations.remove(&pointer.0);
    if let Some((size, memory)) = plain {
        runtime.tables().svm.forget(
            &(pointer.0..(pointer.0 + size).next_multiple_of(rustix::param::page_size() as u64)),
        );
        return hsa_memory_free(call, memory);
    }
    Ok(runtime.machine.mappings.free_reservation(pointer, size as u64)?)
}

pub(crate) fn hsa_amd_vmem_handle_create(
    call: Call,
    pool: hsa_amd_memory_pool_t,
    size: usize,
    kind: hsa_amd_memory_type_t,
    _flags: u64,
    handle: Out<Backing>,
) -> Result {
    let runtime = started()?;
    require(kind <= MEMORY_TYPE_PINNED && !handle.is_null())?;
    let pool = runtime.pool(pool).map_err(|_| INVALID_ARGUMENT)?.id;
    let backing = runtime.machine.mappings.create_backing(
        pool,
        size as u64,
        kind == MEMORY_TYPE_PINNED,
        runtime.stack(call),
    )?;
    handle.set(Backing { handle: runtime.handles.handle(Kind::Backing, backing.handle) })
}

pub(crate) fn hsa_amd_vmem_handle_release(_: Call, backing: Backing) -> Result {
    let runtime = started()?;
    Ok(runtime
        .machine
        .mappings
        .release_backing(runtime.handles.number(Kind::Backing, backing.handle)?)?)
}

pub(crate) fn hsa_amd_vmem_retain_alloc_handle(
    _: Call,
    handle: Out<Backing>,
    pointer: Address,
) -> Result {
    let runtime = started()?;
    require(!handle.is_null() && !pointer.is_null())?;
    handle.set(Backing {
        handle: runtime
            .handles
            .handle(Kind::Backing, runtime.machine.mappings.retain_backing(pointer)?),
    })
}

pub(crate) fn hsa_amd_vmem_get_alloc_properties_from_handle(
    _: Call,
    backing: Backing,
    pool: Out<hsa_amd_memory_pool_t>,
    kind: Out<hsa_amd_memory_type_t>,
) -> Result {
    let runtime = started()?;
    let backing =
        runtime.machine.mappings.backing(runtime.handles.number(Kind::Backing, backing.handle)?)?;
    pool.set(hsa_amd_memory_pool_t { handle: pool_handle(backing.pool) })?;
    kind.set(if backing.pinned { MEMORY_TYPE_PINNED } else { MEMORY_TYPE_NONE })
}

/// ROCr ignores the offset too.
pub(crate) fn hsa_amd_vmem_map(
    call: Call,
    pointer: Address,
    size: usize,
    _offset: usize,
    backing: Backing,
    _flags: u64,
) -> Result {
    let runtime = started()?;
    let backing =
        runtime.handles.number(Kind::Backing, backing.handle).map_err(|_| INVALID_ARGUMENT)?;
    runtime.machine.mappings.map(pointer, size as u64, backing, runtime.stack(call))?;
    Ok(())
}

pub(crate) fn hsa_amd_vmem_unmap(call: Call, pointer: Address, size: usize) -> Result {
    let runtime = started()?;
    require(!pointer.is_null())?;
    Ok(runtime.machine.mappings.unmap(pointer, size as u64, runtime.stack(call))?)
}

pub(crate) fn hsa_amd_vmem_set_access(
    call: Call,
    pointer: Address,
    size: usize,
    grants: In<hsa_amd_memory_access_desc_t>,
    count: usize,
) -> Result {
    let runtime = started()?;
    require(count > 0)?;
    let grant = |grant: &hsa_amd_memory_access_desc_t| {
        let permission = match grant.permissions {
            HSA_ACCESS_PERMISSION_NONE => Permission::None,
            HSA_ACCESS_PERMISSION_RO => Permission::Read,
            HSA_ACCESS_PERMISSION_WO => Permission::Write,
            HSA_ACCESS_PERMISSION_RW => Permission::ReadWrite,
            _ => return Err(INVALID_ARGUMENT),
        };
        Ok((runtime.agent(grant.agent_handle)?, permission))
    };
    let grants = grants.slice(count)?.iter().map(grant).collect::<Result<Vec<_>>>()?;
    Ok(runtime.machine.mappings.set_access(pointer, size as u64, &grants, runtime.stack(call))?)
}

pub(crate) fn hsa_amd_vmem_get_access(
    _: Call,
    pointer: Address,
    access: Out<hsa_access_permission_t>,
    agent: hsa_agent_t,
) -> Result {
    let runtime = started()?;
    require(!pointer.is_null() && !access.is_null())?;
    let mapping =
        runtime.machine.state.memory.find(pointer).filter(|it| it.kind == AllocationKind::Mapping);
    access.set(mapping.ok_or(Status::INVALID_ALLOCATION)?.permission(runtime.gpu(agent)?) as u32)
}
