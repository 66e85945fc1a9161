//! What HIP's development branch asks of ROCr, beyond 7.2.

use doorbell::info::{AgentInfo, AgentKind};
use doorbell::{SignalHandle, Status};
use doorbell_sim::internal::CopyRequest;

use super::copy::request;
use super::prelude::*;
use super::queue::{ErrorCallback, hsa_amd_queue_cu_set_mask, hsa_queue_create, hsa_queue_destroy};
use crate::process::fork::started_for_work;

pub(super) const FABRIC_HANDLES_SUPPORTED: hsa_system_info_t = 0x209;
pub(super) const HOST_DMABUF_SUPPORTED: hsa_system_info_t = 0x20A;

/// No simulated GPU groups its work-groups in clusters, so each cluster is one work-group.
pub(super) fn agent_attribute(
    info: &AgentInfo,
    attribute: hsa_agent_info_t,
    value: &Answer,
) -> Result {
    let (grid, one) =
        (info.grid_max_dimensions.map(u64::from), u64::from(info.kind == AgentKind::Gpu));
    match attribute {
        // Emulation of PM4, expert scheduling, and dma-bufs of host memory.
        0xA119 | 0xA11B | 0xA124 => value.set(false),
        // The locally unique id, which only Windows has.
        0xA11A => value.set(0_u64),
        // The most work-groups, or clusters, of a grid: in all, and along each axis.
        0xA11D | 0xA11F => value.set(u64::from(info.grid_max_size)),
        0xA11E | 0xA122 => value.set(grid),
        // The most work-groups of a cluster.
        0xA120 => value.set([one; 3]),
        0xA121 => value.set(one),
        _ => Err(unknown_attribute("an agent", attribute)),
    }
}

/// Nothing of an agent is set up lazily.
pub(crate) fn hsa_amd_agent_preload(_: Call, agent: hsa_agent_t, _flags: u64) -> Result {
    started()?.agent(agent).map(drop)
}

/// `hsa_amd_queue_create_desc_t`, with the parameters of a compute queue.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct QueueDescription {
    version: u16,
    /// Whether the ring and the descriptor are to be in device memory, which changes only their speed.
    placement: u16,
    engine: u8,
    reserved_after_engine: [u8; 3],
    ring_bytes: u32,
    priority: hsa_amd_queue_priority_t,
    callback: Callback<ErrorCallback>,
    data: Data,
    queue: *mut hsa_queue_t,
    compute_unit_mask: In<u32>,
    kind: hsa_queue_type32_t,
    private_size: u32,
    mask_bits: u32,
    /// These include the traffic class.
    reserved: [u32; 9],
}

const _: () = assert!(size_of::<QueueDescription>() == 96);

fn create_queue(call: Call, agent: hsa_agent_t, wanted: &mut QueueDescription) -> Result {
    let QueueDescription { ring_bytes, kind, callback, data, private_size, mask_bits, .. } =
        *wanted;
    require(
        wanted.version == 1
            && wanted.placement < 4
            && wanted.priority <= HSA_AMD_QUEUE_PRIORITY_HIGH,
    )?;
    require(ring_bytes.is_power_of_two() && wanted.reserved_after_engine == [0; 3])?;
    match wanted.engine {
        0 => {
            require(ring_bytes >= 64 && wanted.reserved == [0; 9] && mask_bits.is_multiple_of(32))?
        }
        1 => return Err(started()?.unsupported(call, "queues of copy engines' packets")),
        2 => return Err(Status::INVALID_QUEUE_CREATION.into()),
        _ => return Err(INVALID_ARGUMENT),
    }
    Out::to(&mut wanted.queue, |queue| {
        hsa_queue_create(
            call,
            agent,
            ring_bytes / 64,
            kind,
            callback,
            data,
            private_size,
            u32::MAX,
            queue,
        )
    })?;
    let queue = Address(wanted.queue as u64);
    hsa_amd_queue_cu_set_mask(call, queue, mask_bits, wanted.compute_unit_mask).inspect_err(|_| {
        wanted.queue = std::ptr::null_mut();
        let _ = hsa_queue_destroy(call, queue);
    })
}

/// Each queue is tried, and the first error is the result.
pub(crate) fn hsa_amd_queue_create(
    call: Call,
    agent: hsa_agent_t,
    descriptions: Out<QueueDescription>,
    count: u32,
) -> Result {
    started()?.agent(agent)?;
    let mut result = require(count > 0);
    for (given, answer) in descriptions.elements(count as usize)? {
        let mut wanted = QueueDescription { queue: std::ptr::null_mut(), ..given.get()? };
        result = result.and(create_queue(call, agent, &mut wanted));
        answer.set(wanted)?;
    }
    result
}

/// `hsa_amd_memory_copy_op_t`. With `entries`, the fields that differ among those point to lists.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct BatchedCopy {
    version: u16,
    kind: u16,
    entries: u16,
    traffic_class: u16,
    completion: hsa_signal_t,
    from: In<c_void>,
    from_agent: hsa_agent_t,
    to_agent: In<c_void>,
    to: In<c_void>,
    size: In<c_void>,
    second_size: u64,
    wait_and_signal: [u64; 7],
    reserved: u64,
}

const _: () = assert!(size_of::<BatchedCopy>() == 128);

impl BatchedCopy {
    const LINEAR: u16 = 0;
    const BROADCAST: u16 = 1;
    const LAST_KIND: u16 = 5;

    fn request(
        &self,
        runtime: &Runtime,
        call: Call,
        count: u32,
        dependencies: &In<hsa_signal_t>,
    ) -> Result<CopyRequest> {
        require(self.version == 1 && self.kind <= Self::LAST_KIND && self.reserved == 0)?;
        if self.kind > Self::BROADCAST || self.wait_and_signal != [0; 7] {
            return Err(
                runtime.unsupported(call, "copies that swap, are indirect, or poll or set a word")
            );
        }
        require(self.second_size == 0 && (self.kind == Self::LINEAR || self.entries > 0))?;
        let entries = usize::from(self.entries);
        let field = |field: &In<c_void>, is_list: bool, index: usize| -> Result<u64> {
            Ok(if is_list && entries > 0 {
                field.cast().slice(entries)?[index]
            } else {
                field.address().0
            })
        };
        let transfer = |index| {
            let (to, handle) = (field(&self.to, true, index)?, field(&self.to_agent, true, index)?);
            let [from, size] =
                [&self.from, &self.size].map(|it| field(it, self.kind == Self::LINEAR, index));
            runtime.transfer(
                Address(to),
                hsa_agent_t { handle },
                Address(from?),
                self.from_agent,
                size? as usize,
            )
        };
        let mut all = (0..entries.max(1)).map(transfer).collect::<Result<Vec<_>>>()?;
        // An empty copy never completes, so one that has bytes goes first.
        all.sort_by_key(|it| it.size == 0);
        runtime.signal(call, self.completion)?;
        let first = request(all.remove(0), count, dependencies, self.completion)?;
        Ok(CopyRequest { further: all, ..first })
    }
}

/// Nothing starts unless every copy is well formed. Each then takes 1 from its signal.
pub(crate) fn hsa_amd_memory_async_batch_copy(
    call: Call,
    copies: In<BatchedCopy>,
    count: u32,
    dependency_count: u32,
    dependencies: In<hsa_signal_t>,
) -> Result {
    let runtime = started_for_work(call)?;
    require(count > 0)?;
    let requests = copies
        .slice(count as usize)?
        .iter()
        .map(|it| it.request(&runtime, call, dependency_count, &dependencies));
    requests.collect::<Result<Vec<_>>>()?.into_iter().try_for_each(|request| {
        match request.transfer.size {
            0 => {
                let CopyRequest { transfer, dependencies, completion, .. } = request;
                Ok(runtime.machine.copies.migrate(
                    transfer.source_agent,
                    dependencies,
                    completion,
                    runtime.stack(call),
                )?)
            }
            _ => runtime.start_copy(call, request),
        }
    })
}

/// Discarded pages may keep their contents, so they do.
pub(crate) fn hsa_amd_svm_discard_batch_async(
    call: Call,
    pointers: In<u64>,
    sizes: In<usize>,
    count: u32,
    dependency_count: u32,
    dependencies: In<hsa_signal_t>,
    completion: hsa_signal_t,
) -> Result {
    let runtime = started_for_work(call)?;
    require(count > 0 && !sizes.is_null())?;
    let is_reserved = |&it: &u64| runtime.tables().plain_reservation(Address(it)).is_some();
    require(pointers.slice(count as usize)?.iter().all(is_reserved))?;
    let dependencies = dependencies
        .slice(dependency_count as usize)?
        .iter()
        .map(|it| SignalHandle(it.handle))
        .collect();
    Ok(runtime.machine.copies.migrate(
        CPU,
        dependencies,
        SignalHandle(completion.handle),
        runtime.stack(call),
    )?)
}
