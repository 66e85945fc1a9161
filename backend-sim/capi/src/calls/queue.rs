//! Queues. An index operation does nothing to a bad pointer, and gives 0.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use doorbell::info::QueueType;
use doorbell::{Error, ErrorKind, QueueConfig, SignalHandle, Status};
use doorbell_sim::internal::{Queue, QueueRequest};

use super::prelude::*;
use crate::base::say;
use crate::process::current::with_queue;
use crate::process::{faults, fork};

pub(super) type ErrorCallback = Fn3<hsa_status_t, *mut hsa_queue_t, *mut c_void, ()>;

impl Runtime {
    fn queue(&self, call: Call, address: Address) -> Result<Arc<Queue>> {
        require(!address.is_null())?;
        self.known_queue(call, address)
    }

    /// For the calls to which a null queue is an invalid queue, and not an invalid argument.
    fn known_queue(&self, call: Call, address: Address) -> Result<Arc<Queue>> {
        let queue = self.machine.state.rings.find(address).ok_or(Status::INVALID_QUEUE)?;
        queue.check_live(&self.machine.state.findings, call.caller())?;
        Ok(queue)
    }
}

fn queue_type(raw: hsa_queue_type32_t) -> Result<QueueType> {
    match raw {
        HSA_QUEUE_TYPE_MULTI => Ok(QueueType::Multi),
        HSA_QUEUE_TYPE_SINGLE => Ok(QueueType::Single),
        HSA_QUEUE_TYPE_COOPERATIVE => Ok(QueueType::Cooperative),
        _ => Err(INVALID_ARGUMENT),
    }
}

pub(crate) fn hsa_queue_create(
    call: Call,
    agent: hsa_agent_t,
    size: u32,
    kind: hsa_queue_type32_t,
    callback: Callback<ErrorCallback>,
    data: Data,
    private_size: u32,
    _group_size: u32,
    queue: Out<*mut hsa_queue_t>,
) -> Result {
    let runtime = fork::started_for_work(call)?;
    require(!queue.is_null() && size.is_power_of_two())?;
    let config = QueueConfig::new(size).queue_type(queue_type(kind)?);
    let agent = runtime.agent(agent)?;
    // `u32::MAX` is no hint, and ROCr does not look at a cooperative queue's.
    let too_large = runtime.machine.state.topology.profile().chip().scratch_per_item + 1..u32::MAX;
    if too_large.contains(&private_size) && kind != HSA_QUEUE_TYPE_COOPERATIVE {
        return Err(Status::OUT_OF_RESOURCES.into());
    }
    let address = Arc::new(OnceLock::<Address>::new());
    let on_error = {
        let (runtime, address, callback) =
            (Arc::downgrade(&runtime), address.clone(), callback.get().ok());
        move |error| {
            if let Some(runtime) = runtime.upgrade() {
                queue_failed(&runtime, &error, *address.wait(), callback, data);
            }
        }
    };
    let request = QueueRequest::Hardware(agent, config.on_error(on_error));
    let created = runtime.machine.queues.create(request, runtime.stack(call))?;
    queue.set(address.get_or_init(|| created.info().address).0 as *mut hsa_queue_t)
}

/// `doorbell-real` calls this as it loads the library. It is internal.
pub(crate) fn hsa_doorbell_note_rust_backend(call: Call) -> Result {
    crate::clients::note_rust_backend(call);
    Ok(())
}

fn queue_failed(
    runtime: &Runtime,
    error: &Error,
    queue: Address,
    callback: Option<Function<ErrorCallback>>,
    data: Data,
) {
    // A page fault goes to the system's event handlers, and not to the queue's.
    if error.status() == Status::MEMORY_FAULT {
        return;
    }
    runtime.flush();
    match callback {
        Some(callback) => {
            // A callback gets only the status, and the finding may be suppressed.
            if matches!(error.kind(), ErrorKind::KernelTrap | ErrorKind::MemoryFault) {
                say(error.message());
            }
            callback.call(error.status().0, queue.0 as *mut hsa_queue_t, data.raw());
        }
        None if std::env::var_os("HSA_ENABLE_QUEUE_FAULT_MESSAGE").is_some_and(|it| it == "0") => {}
        None => runtime.abort(&format!("a queue with no callback failed: {}", error.message())),
    }
}

pub(crate) fn hsa_soft_queue_create(
    call: Call,
    region: hsa_region_t,
    size: u32,
    kind: hsa_queue_type32_t,
    features: u32,
    doorbell: hsa_signal_t,
    queue: Out<*mut hsa_queue_t>,
) -> Result {
    let runtime = started()?;
    require(!queue.is_null() && region.handle != 0 && doorbell.handle != 0)?;
    require(features != 0 && kind <= HSA_QUEUE_TYPE_SINGLE && size.is_power_of_two())?;
    runtime.region(region)?;
    runtime.signal(call, doorbell)?;
    let (queue_type, doorbell) = (queue_type(kind)?, SignalHandle(doorbell.handle));
    let request = QueueRequest::Soft { size, queue_type, features, doorbell };
    queue.set(
        runtime.machine.queues.create(request, runtime.stack(call))?.info().address.0
            as *mut hsa_queue_t,
    )
}

pub(crate) fn hsa_queue_destroy(call: Call, queue: Address) -> Result {
    let runtime = started()?;
    runtime.machine.queues.destroy(&runtime.queue(call, queue)?, runtime.stack(call))?;
    runtime.tables().compute_unit_masks.remove(&queue);
    Ok(())
}

pub(crate) fn hsa_queue_inactivate(call: Call, queue: Address) -> Result {
    let runtime = started()?;
    runtime.machine.queues.inactivate(&*runtime.queue(call, queue)?, runtime.stack(call));
    Ok(())
}

fn load_read(call: Call, queue: Address, order: Ordering) -> u64 {
    with_queue(call, queue, |runtime, queue| {
        runtime.machine.rings.read_index(queue, order, call.caller())
    })
    .unwrap_or(0)
}

fn store_read(call: Call, queue: Address, index: u64, order: Ordering) {
    with_queue(call, queue, |runtime, queue| {
        runtime.machine.rings.store_read_index(queue, index, order, call.caller())
    });
}

/// A thread uses the write index before it stores to a ring.
#[inline(always)]
fn prepare_for_stores(runtime: &Runtime) {
    if runtime.settings.trap_stores {
        faults::unblock();
    }
}

fn load_write(call: Call, queue: Address, order: Ordering) -> u64 {
    let load = |runtime: &Runtime, queue: &Queue| {
        prepare_for_stores(runtime);
        runtime.machine.rings.write_index(queue, order)
    };
    with_queue(call, queue, load).unwrap_or(0)
}

#[inline(always)]
fn change_write(
    call: Call,
    queue: Address,
    order: Ordering,
    change: impl Fn(u64) -> Option<u64>,
) -> u64 {
    with_queue(call, queue, |runtime, queue| {
        prepare_for_stores(runtime);
        runtime.machine.rings.change_write_index(queue, order, call.caller(), &change)
    })
    .unwrap_or_else(|| {
        if started().ok().and_then(|runtime| runtime.machine.state.rings.find(queue)).is_none() {
            fork::report_if_inherited(call);
        }
        0
    })
}

fn store_write(call: Call, queue: Address, index: u64, order: Ordering) {
    change_write(call, queue, order, |_| Some(index));
}

fn add_write(call: Call, queue: Address, count: u64, order: Ordering) -> u64 {
    change_write(call, queue, order, |old| Some(old.wrapping_add(count)))
}

fn compare_exchange_write(
    call: Call,
    queue: Address,
    expected: u64,
    index: u64,
    order: Ordering,
) -> u64 {
    change_write(call, queue, order, |old| (old == expected).then_some(index))
}

ordered!(load_read(queue: Address) -> u64 {
    Acquire: hsa_queue_load_read_index_scacquire, hsa_queue_load_read_index_acquire;
    Relaxed: hsa_queue_load_read_index_relaxed;
});

ordered!(store_read(queue: Address, index: u64) -> () {
    Release: hsa_queue_store_read_index_screlease, hsa_queue_store_read_index_release;
    Relaxed: hsa_queue_store_read_index_relaxed;
});

ordered!(load_write(queue: Address) -> u64 {
    Acquire: hsa_queue_load_write_index_scacquire, hsa_queue_load_write_index_acquire;
    Relaxed: hsa_queue_load_write_index_relaxed;
});

ordered!(store_write(queue: Address, index: u64) -> () {
    Release: hsa_queue_store_write_index_screlease, hsa_queue_store_write_index_release;
    Relaxed: hsa_queue_store_write_index_relaxed;
});

ordered!(add_write(queue: Address, count: u64) -> u64 {
    AcqRel: hsa_queue_add_write_index_scacq_screl, hsa_queue_add_write_index_acq_rel;
    Acquire: hsa_queue_add_write_index_scacquire, hsa_queue_add_write_index_acquire;
    Release: hsa_queue_add_write_index_screlease, hsa_queue_add_write_index_release;
    Relaxed: hsa_queue_add_write_index_relaxed;
});

ordered!(compare_exchange_write(queue: Address, expected: u64, index: u64) -> u64 {
    AcqRel: hsa_queue_cas_write_index_scacq_screl, hsa_queue_cas_write_index_acq_rel;
    Acquire: hsa_queue_cas_write_index_scacquire, hsa_queue_cas_write_index_acquire;
    Release: hsa_queue_cas_write_index_screlease, hsa_queue_cas_write_index_release;
    Relaxed: hsa_queue_cas_write_index_relaxed;
});

/// A mask with a bit for each compute unit that there is, in `words` words.
fn all_compute_units(runtime: &Runtime, words: u32) -> impl Iterator<Item = u32> + use<> {
    let units = runtime.machine.state.topology.profile().compute_units;
    (0..words).map(move |word| !u32::MAX.unbounded_shl(units.saturating_sub(word * 32)))
}

/// The mask is remembered, and does not change how kernels run.
pub(crate) fn hsa_amd_queue_cu_set_mask(
    call: Call,
    queue: Address,
    bits: u32,
    mask: In<u32>,
) -> Result {
    let runtime = started()?;
    runtime.known_queue(call, queue)?;
    require(bits.is_multiple_of(32))?;
    let asked = mask.slice(bits as usize / 32)?;
    let mask =
        asked.iter().zip(all_compute_units(&runtime, bits / 32)).map(|(asked, all)| asked & all);
    match bits {
        0 => runtime.tables().compute_unit_masks.remove(&queue),
        _ => runtime.tables().compute_unit_masks.insert(queue, mask.collect()),
    };
    Ok(())
}

pub(crate) fn hsa_amd_queue_cu_get_mask(
    call: Call,
    queue: Address,
    bits: u32,
    mask: Out<u32>,
) -> Result {
    let runtime = started()?;
    runtime.known_queue(call, queue)?;
    require(bits > 0 && bits.is_multiple_of(32) && !mask.is_null())?;
    let set = runtime.tables().compute_unit_masks.get(&queue).cloned();
    let mut words = set.unwrap_or_else(|| all_compute_units(&runtime, bits / 32).collect());
    words.resize(bits as usize / 32, 0);
    mask.set_all(&words)
}

/// A priority promises no order, so any schedule honours it.
pub(crate) fn hsa_amd_queue_set_priority(
    call: Call,
    queue: Address,
    priority: hsa_amd_queue_priority_t,
) -> Result {
    started()?.queue(call, queue)?;
    require(priority <= HSA_AMD_QUEUE_PRIORITY_HIGH)
}

pub(crate) fn hsa_amd_queue_get_info(
    call: Call,
    queue: Address,
    attribute: hsa_queue_info_attribute_t,
    value: Answer,
) -> Result {
    let queue = started()?.queue(call, queue)?;
    let agent = queue.info().agent.ok_or(Status::INVALID_QUEUE)?;
    match attribute {
        HSA_AMD_QUEUE_INFO_AGENT => value.set(agent_handle(agent)),
        HSA_AMD_QUEUE_INFO_DOORBELL_ID => value.set(queue.register_address()),
        _ => Err(unknown_attribute("a queue", attribute)),
    }
}

pub(crate) fn hsa_amd_profiling_set_profiler_enabled(
    call: Call,
    queue: Address,
    enable: c_int,
) -> Result {
    started()?.known_queue(call, queue)?.set_profiling(enable != 0);
    Ok(())
}
