//! Turns ROCr's reports of queue errors and page faults into errors, where it would abort.

use doorbell::{Address, AgentId, Error, ErrorKind, Status};
use hsa_sys::*;

use super::calls::Session;
use crate::callback::callback;

const RUN: &str = "finish the work";

/// # Safety
/// `session` must come from [`Session::as_data`].
pub(crate) unsafe extern "C" fn on_queue_error(
    status: hsa_status_t,
    source: *mut hsa_queue_t,
    session: *mut c_void,
) {
    // SAFETY: sessions are never freed.
    let session = unsafe { &*session.cast::<Session>() };
    callback(|| {
        let (kind, cause) = queue_error(status);
        let cause = cause.map_or_else(|| session.describe(status), str::to_owned);
        let error = Error::new(kind, RUN, cause).with_status(Status(status));
        session.queues.fail(Address(source as u64), &error);
    });
}

/// What a status means when it stops a queue.
fn queue_error(status: hsa_status_t) -> (ErrorKind, Option<&'static str>) {
    use ErrorKind::*;
    let (kind, cause) = match status {
        HSA_STATUS_ERROR_EXCEPTION => (KernelTrap, "a kernel trapped"),
        HSA_STATUS_ERROR_ILLEGAL_INSTRUCTION => (KernelTrap, "a kernel ran an illegal instruction"),
        HSA_STATUS_ERROR_MEMORY_FAULT => (MemoryFault, "a kernel touched memory that it may not"),
        HSA_STATUS_ERROR_MEMORY_APERTURE_VIOLATION => {
            (MemoryFault, "a kernel used an address beyond the legal range")
        }
        HSA_STATUS_ERROR_OUT_OF_RESOURCES => {
            (OutOfResources, "there is no scratch memory for a kernel")
        }
        HSA_STATUS_ERROR_INVALID_PACKET_FORMAT => {
            (InvalidPacket, "a packet has an unknown type or format")
        }
        HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS => {
            (InvalidPacket, "a dispatch has invalid dimensions")
        }
        HSA_STATUS_ERROR_INVALID_ALLOCATION => {
            (InvalidPacket, "a dispatch asks for too much group memory")
        }
        HSA_STATUS_ERROR_INVALID_CODE_OBJECT => (InvalidPacket, "a dispatch names no valid kernel"),
        HSA_STATUS_ERROR_INVALID_ARGUMENT => {
            (InvalidPacket, "a dispatch has an invalid work-group size")
        }
        HSA_STATUS_ERROR_INVALID_ISA | HSA_STATUS_ERROR_OUT_OF_REGISTERS => {
            (InvalidPacket, "a work-group needs too many registers")
        }
        HSA_STATUS_ERROR_FATAL => return (DeviceLost, None),
        _ => return (Other, None),
    };
    (kind, Some(cause))
}

/// # Safety
/// `event` must be valid, and `session` must come from [`Session::as_data`].
pub(crate) unsafe extern "C" fn on_system_event(
    event: *const hsa_amd_event_t,
    session: *mut c_void,
) -> hsa_status_t {
    // SAFETY: sessions are never freed, and the event lasts for the call.
    let (event, session) = unsafe { (&*event, &*session.cast::<Session>()) };
    let handled = callback(|| {
        let id = |raw| session.agents.iter().position(|a| a.raw == raw).map(|i| AgentId(i as u32));
        let (kind, message) = match event.event_type {
            HSA_AMD_GPU_MEMORY_FAULT_EVENT => {
                // SAFETY: the type says which member is set.
                let fault = unsafe { event.details.memory_fault };
                let (agent, address) = (id(fault.agent)?, fault.virtual_address);
                let cause = fault_cause(fault.fault_reason_mask);
                (ErrorKind::MemoryFault, format!("{agent} faulted at {address:#x}: {cause}"))
            }
            HSA_AMD_GPU_HW_EXCEPTION_EVENT => {
                // SAFETY: the type says which member is set.
                let reset = unsafe { event.details.hw_exception };
                let ecc = reset.reset_cause & HSA_AMD_HW_EXCEPTION_CAUSE_ECC != 0;
                let cause = if ecc { "a memory error" } else { "a hang" };
                (ErrorKind::DeviceLost, format!("{} was reset after {cause}", id(reset.agent)?))
            }
            _ => return None,
        };
        session.queues.lose_gpus(&Error::new(kind, RUN, message));
        Some(())
    });
    if handled.flatten().is_some() { HSA_STATUS_SUCCESS } else { HSA_STATUS_ERROR }
}

fn fault_cause(mask: hsa_amd_memory_fault_reason_t) -> String {
    let known = [
        (HSA_AMD_MEMORY_FAULT_PAGE_NOT_PRESENT, "the page is not mapped for it"),
        (HSA_AMD_MEMORY_FAULT_READ_ONLY, "the page is read-only"),
        (HSA_AMD_MEMORY_FAULT_NX, "the page is not executable"),
        (HSA_AMD_MEMORY_FAULT_HOST_ONLY, "the page is for the host only"),
        (HSA_AMD_MEMORY_FAULT_DRAMECC | HSA_AMD_MEMORY_FAULT_SRAMECC, "memory is corrupt (ECC)"),
        (HSA_AMD_MEMORY_FAULT_HANG, "the GPU hung"),
        (HSA_AMD_MEMORY_FAULT_IMPRECISE, "the address may not be exact"),
    ];
    let causes: Vec<_> = known.iter().filter(|(bit, _)| mask & bit != 0).map(|c| c.1).collect();
    if causes.is_empty() { "the driver gives no cause".into() } else { causes.join(", and ") }
}
