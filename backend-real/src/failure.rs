//! Turns ROCr's reports of queue errors and page faults into errors, where it would abort.
//!
//! Both arrive on ROCr's one handler thread. Destroying a queue waits for that thread, so it only
//! records the error, and users' handlers run on a thread of their own.

use std::cell::Cell;
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use doorbell::{AgentId, Error, ErrorKind, Result, Status};
use hsa_sys::*;

use crate::lock;
use crate::ring::Queue;
use crate::session::Session;
use crate::signal::CopyWatch;

const RUN: &str = "finish the work";

/// Whom a failure concerns.
#[derive(Default)]
pub(crate) struct Failures {
    queues: Mutex<Vec<Arc<Queue>>>,
    /// Every live signal, by handle.
    pub(crate) signals: Mutex<HashMap<u64, Arc<CopyWatch>>>,
    /// GPUs on which the driver has stopped this process for good.
    lost: Mutex<HashMap<AgentId, Error>>,
}

impl Failures {
    pub(crate) fn add_queue(&self, queue: &Arc<Queue>) {
        lock(&self.queues).push(queue.clone());
    }

    pub(crate) fn remove_queue(&self, queue: &Arc<Queue>) {
        lock(&self.queues).retain(|other| !Arc::ptr_eq(other, queue));
    }

    pub(crate) fn queues(&self, wanted: impl Fn(&Queue) -> bool) -> Vec<Arc<Queue>> {
        lock(&self.queues).iter().filter(|queue| wanted(queue)).cloned().collect()
    }

    /// Refuses new work for a GPU that would never run it.
    #[track_caller]
    pub(crate) fn check(&self, operation: &'static str, agent: AgentId) -> Result<()> {
        if let Some(cause) = lock(&self.lost).get(&agent) {
            let message =
                format!("the driver has stopped this process's work, since {}", cause.message());
            return Err(Error::new(ErrorKind::DeviceLost, operation, message));
        }
        Ok(())
    }
}

thread_local! {
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Whether ROCr called the code that is running.
pub(crate) fn in_callback() -> bool {
    IN_CALLBACK.get()
}

/// Runs the body of a C callback. A panic, which the panic hook has reported, becomes `None`.
pub(crate) fn callback<T>(body: impl FnOnce() -> T) -> Option<T> {
    let outer = IN_CALLBACK.replace(true);
    let result = catch_unwind(AssertUnwindSafe(body));
    IN_CALLBACK.set(outer);
    result.ok()
}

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
        for queue in session.failures.queues(|queue| queue.raw() == source) {
            queue.fail(&error);
        }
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
        let (agent, error) = match event.event_type {
            HSA_AMD_GPU_MEMORY_FAULT_EVENT => {
                // SAFETY: the type says which member is set.
                let fault = unsafe { event.details.memory_fault };
                let agent = id(fault.agent)?;
                let (address, cause) =
                    (fault.virtual_address, fault_cause(fault.fault_reason_mask));
                (
                    agent,
                    Error::new(
                        ErrorKind::MemoryFault,
                        RUN,
                        format!("{agent} faulted at {address:#x}: {cause}"),
                    ),
                )
            }
            HSA_AMD_GPU_HW_EXCEPTION_EVENT => {
                // SAFETY: the type says which member is set.
                let reset = unsafe { event.details.hw_exception };
                let agent = id(reset.agent)?;
                let ecc = reset.reset_cause & HSA_AMD_HW_EXCEPTION_CAUSE_ECC != 0;
                let cause = if ecc { "a memory error" } else { "a hang" };
                (
                    agent,
                    Error::new(
                        ErrorKind::DeviceLost,
                        RUN,
                        format!("{agent} was reset after {cause}"),
                    ),
                )
            }
            _ => return None,
        };
        stop_agent(session, agent, &error);
        Some(())
    });
    if handled.flatten().is_some() { HSA_STATUS_SUCCESS } else { HSA_STATUS_ERROR }
}

/// An event names no queue, and the driver stops all that the process has on the GPU.
fn stop_agent(session: &Session, agent: AgentId, error: &Error) {
    let failures = &session.failures;
    // The simulator has no driver, and runs what is created afterwards.
    if !session.library.is_drop_in() {
        lock(&failures.lost).entry(agent).or_insert_with(|| error.clone());
    }
    for queue in failures.queues(|queue| queue.info.agent == Some(agent)) {
        queue.fail(error);
    }
    for signal in lock(&failures.signals).values() {
        signal.agent_stopped(agent, error);
    }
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
