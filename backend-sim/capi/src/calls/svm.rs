//! Shared virtual memory. Nothing ever migrates.

use std::ffi::CStr;
use std::ops::Range;
use std::sync::Arc;

use doorbell::SignalHandle;
use doorbell_sim::internal::Purpose;

use super::prelude::*;
use crate::base::hip_call::HipCall;
use crate::base::host_memory::is_mapped;
use crate::process::fork::started_for_work;
use crate::process::{faults, heap, host_pages};

type Pair = hsa_amd_svm_attribute_pair_t;

const NEW_IN_HIP_7: &CStr = c"hipDrvLaunchKernelEx";

const FINE_GRAINED: u64 = 0;
const INDETERMINATE: u64 = 2;
/// The driver's default: 2⁹ pages migrate together.
const GRANULARITY: u64 = 9;

/// Today's drivers offer it even to a GPU that cannot retry a fault, and HIP 7's managed variables
/// work only with it. Other callers get it only with unified memory. They would share memory that
/// they map themselves, whose bounds and whose end of life the simulator does not see.
pub(super) fn is_offered(runtime: &Runtime, call: Call) -> bool {
    runtime.has_unified_memory() || call.caller_defines(NEW_IN_HIP_7)
}

/// The whole pages of a range.
fn pages(call: Call, pointer: Address, size: usize) -> Result<(Arc<Runtime>, Range<u64>)> {
    let (runtime, page) = (started_for_work(call)?, rustix::param::page_size() as u64);
    if !is_offered(&runtime, call) {
        return Err(runtime
            .unsupported(call, "shared virtual memory without HSA_XNACK=1 or an APU's profile"));
    }
    let end = pointer.0.checked_add(size as u64).and_then(|end| end.checked_next_multiple_of(page));
    let end = end
        .filter(|end| size > 0 && is_mapped(pointer.0) && is_mapped(end - 1))
        .ok_or(INVALID_ARGUMENT)?;
    Ok((runtime, pointer.0 / page * page..end))
}

pub(crate) fn hsa_amd_svm_attributes_set(
    call: Call,
    pointer: Address,
    size: usize,
    pairs: In<Pair>,
    count: usize,
) -> Result {
    let (runtime, range) = pages(call, pointer, size)?;
    let agent = |handle| runtime.agent(hsa_agent_t { handle }).map(drop);
    let entry = |&Pair { attribute, value }: &Pair| {
        match attribute {
            HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE..=HSA_AMD_SVM_ATTRIB_AGENT_NO_ACCESS => {
                return agent(value)
                    .map(|()| ((HSA_AMD_SVM_ATTRIB_ACCESS_QUERY, value), attribute));
            }
            HSA_AMD_SVM_ATTRIB_PREFERRED_LOCATION if value != 0 => agent(value)?,
            HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG => require(value < INDETERMINATE)?,
            _ => require(
                attribute <= HSA_AMD_SVM_ATTRIB_GPU_EXEC
                    && attribute != HSA_AMD_SVM_ATTRIB_PREFETCH_LOCATION,
            )?,
        }
        Ok(((attribute, 0), value))
    };
    let entries = pairs.slice(count)?.iter().map(entry).collect::<Result<Vec<_>>>()?;
    let (memory, allocations) = (&runtime.machine.state.memory, &runtime.machine.allocations);
    let is_known = memory.find(pointer).or_else(|| memory.find_lock(pointer.0)).is_some();
    let grants = entries.iter().any(|&((key, _), value)| {
        key == HSA_AMD_SVM_ATTRIB_ACCESS_QUERY && value != HSA_AMD_SVM_ATTRIB_AGENT_NO_ACCESS
    });
    // HIP shares pages that it has mapped itself, unless the program is registering its own.
    let is_registered = HipCall::current()
        .is_some_and(|it| it.makes_host_memory && it.traced.purpose != Purpose::Allocate);
    let is_programs = HipCall::current().is_some() || !call.is_from_library();
    let is_watched = grants && !is_known && is_programs && faults::can_watch(&runtime);
    if grants && !is_known && !runtime.has_unified_memory() {
        // SAFETY: HSA's caller keeps shared memory mapped for as long as it is in use.
        unsafe {
            allocations.share_in_place(pointer.0, size as u64, is_watched, runtime.stack(call))
        };
    }
    if is_watched {
        let is_mapped_by_hip =
            HipCall::current().is_some() && !is_registered && pointer.0 == range.start;
        let shared = pointer.0..pointer.0 + size as u64;
        heap::watch(shared.clone());
        host_pages::adopt(&runtime, shared.clone(), heap::own_pages(shared), is_mapped_by_hip);
    }
    let mut tables = runtime.tables();
    // HIP 6 maps managed memory itself, so what was at these addresses before went unseen.
    if HipCall::current().is_some_and(|it| it.makes_host_memory) {
        tables.svm.forget(&range);
        allocations.advise_grain(pointer.0, size as u64, false);
    }
    for (_, grain) in entries.iter().filter(|it| it.0.0 == HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG) {
        allocations.advise_grain(pointer.0, size as u64, *grain != FINE_GRAINED);
    }
    entries.into_iter().for_each(|(key, value)| tables.svm.set(&range, key, value));
    Ok(())
}

pub(crate) fn hsa_amd_svm_attributes_get(
    call: Call,
    pointer: Address,
    size: usize,
    pairs: Out<Pair>,
    count: usize,
) -> Result {
    let (runtime, range) = pages(call, pointer, size)?;
    for (asked, answer) in pairs.elements(count)? {
        let Pair { attribute, value } = asked.get()?;
        let get = |about, default| runtime.tables().svm.get(&range, (attribute, about), default);
        answer.set(match attribute {
            HSA_AMD_SVM_ATTRIB_ACCESS_QUERY => {
                runtime.agent(hsa_agent_t { handle: value })?;
                let access = get(value, HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE);
                Pair { attribute: access.unwrap_or(HSA_AMD_SVM_ATTRIB_AGENT_NO_ACCESS), value }
            }
            HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG => {
                Pair { attribute, value: get(0, FINE_GRAINED).unwrap_or(INDETERMINATE) }
            }
            HSA_AMD_SVM_ATTRIB_MIGRATION_GRANULARITY => {
                Pair { attribute, value: get(0, GRANULARITY).unwrap_or(0) }
            }
            _ if attribute <= HSA_AMD_SVM_ATTRIB_GPU_EXEC => {
                Pair { attribute, value: get(0, 0).unwrap_or(0) }
            }
            _ => return Err(INVALID_ARGUMENT),
        })?;
    }
    Ok(())
}

pub(crate) fn hsa_amd_svm_prefetch_async(
    call: Call,
    pointer: Address,
    size: usize,
    agent: hsa_agent_t,
    count: u32,
    dependencies: In<hsa_signal_t>,
    completion: hsa_signal_t,
) -> Result {
    let (runtime, range) = pages(call, pointer, size)?;
    let dependencies =
        dependencies.slice(count as usize)?.iter().map(|it| SignalHandle(it.handle)).collect();

    runtime.machine.copies.migrate(
        runtime.agent(agent)?,
        dependencies,
        SignalHandle(completion.handle),
        runtime.stack(call),
    )?;
    runtime.tables().svm.set(&range, (HSA_AMD_SVM_ATTRIB_PREFETCH_LOCATION, 0), agent.handle);
    Ok(())
}
