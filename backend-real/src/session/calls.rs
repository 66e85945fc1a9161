//! A started library, and the conventions of calling it.

use std::collections::HashMap;
use std::ffi::CStr;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use bytemuck::Pod;
use doorbell::{AgentId, Error, ErrorKind, PoolId, Result, SignalHandle, Status};
use hsa_sys::*;

use crate::handles::{OwnedQueue, OwnedSignal};
use crate::library::Library;
use crate::lock::{Mutex, lock};
use crate::logic::failure::Queues;

pub(crate) struct Session {
    pub(crate) library: Library,
    pub(crate) hsa: Arc<Functions>,
    /// Indexed by [`AgentId`].
    pub(crate) agents: Vec<Agent>,
    /// Indexed by [`PoolId`].
    pub(crate) pools: Vec<Pool>,
    pub(crate) ticks_per_second: u64,
    pub(crate) queues: Queues<OwnedQueue>,
    /// Every signal that its owner has not dropped.
    pub(crate) signals: Mutex<HashMap<SignalHandle, Arc<OwnedSignal>>>,
    /// How many copies ROCr has yet to be given.
    pub(crate) held_copies: AtomicUsize,
}

#[derive(Clone, Copy)]
pub(crate) struct Agent {
    pub(crate) raw: hsa_agent_t,
    /// `None` if the agent did not answer.
    pub(crate) device: Option<hsa_device_type_t>,
}

impl Agent {
    pub(crate) fn is_cpu(self) -> bool {
        self.device == Some(HSA_DEVICE_TYPE_CPU)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Pool {
    pub(crate) raw: hsa_amd_memory_pool_t,
    pub(crate) owner: AgentId,
}

impl Session {
    pub(crate) fn as_data(&'static self) -> *mut c_void {
        ptr::from_ref(self).cast_mut().cast()
    }

    #[track_caller]
    pub(crate) fn agent(&self, operation: &'static str, id: AgentId) -> Result<Agent> {
        match self.agents.get(id.0 as usize) {
            Some(&agent) => Ok(agent),
            None => {
                Err(invalid(operation, format!("there is no {id}"))
                    .with_status(Status::INVALID_AGENT))
            }
        }
    }

    #[track_caller]
    pub(crate) fn gpu(&self, operation: &'static str, id: AgentId) -> Result<hsa_agent_t> {
        let agent = self.agent(operation, id)?;
        if agent.device != Some(HSA_DEVICE_TYPE_GPU) {
            return Err(Error::new(ErrorKind::NoGpu, operation, format!("{id} is not a GPU")));
        }
        Ok(agent.raw)
    }

    #[track_caller]
    pub(crate) fn pool(&self, operation: &'static str, id: PoolId) -> Result<Pool> {
        match self.pools.get(id.0 as usize) {
            Some(&pool) => Ok(pool),
            None => Err(invalid(operation, format!("there is no {id}"))
                .with_status(Status::INVALID_MEMORY_POOL)),
        }
    }

    pub(crate) fn signal(&self, handle: SignalHandle) -> Option<Arc<OwnedSignal>> {
        lock(&self.signals).get(&handle).cloned()
    }

    /// Refuses to mix objects of two libraries, whose handles mean nothing to each other.
    #[track_caller]
    pub(crate) fn owns(&self, operation: &'static str, other: &Self) -> Result<()> {
        if !ptr::eq(self, other) {
            return Err(invalid(operation, "an argument belongs to another HSA library"));
        }
        Ok(())
    }

    #[track_caller]
    pub(crate) fn check(&self, operation: &'static str, status: hsa_status_t) -> Result<()> {
        match status {
            HSA_STATUS_SUCCESS => Ok(()),
            _ => Err(Error::new(kind_of(status), operation, self.describe(status))
                .with_status(Status(status))),
        }
    }

    /// The library's words for a status, without the name that it puts first.
    pub(crate) fn describe(&self, status: hsa_status_t) -> String {
        let mut text = ptr::null();
        // SAFETY: on success the library points `text` at a static C string.
        let text = unsafe {
            if (self.hsa.hsa_status_string)(status, &mut text) != HSA_STATUS_SUCCESS
                || text.is_null()
            {
                return "the runtime gives no reason".into();
            }
            CStr::from_ptr(text).to_string_lossy()
        };
        let words = text.split_once(": ").filter(|(name, _)| name.starts_with("HSA_"));
        words.map_or(&*text, |(_, words)| words).trim_end_matches('.').into()
    }

    /// Reads an attribute through `get`, which is given zeroed room for any fixed-size one. A wrong
    /// `T` can therefore give a wrong value, and never an overrun.
    #[track_caller]
    pub(crate) fn attribute<T: Pod>(
        &self,
        operation: &'static str,
        get: impl FnOnce(*mut c_void) -> hsa_status_t,
    ) -> Result<T> {
        let mut room = [0_u64; 32];
        self.check(operation, get(room.as_mut_ptr().cast()))?;
        Ok(bytemuck::pod_read_unaligned(&bytemuck::bytes_of(&room)[..size_of::<T>()]))
    }

    #[track_caller]
    pub(crate) fn system_attribute<T: Pod>(&self, attribute: hsa_system_info_t) -> Result<T> {
        // SAFETY: `value` has room for any attribute.
        self.attribute("query the system", |value| unsafe {
            (self.hsa.hsa_system_get_info)(attribute, value)
        })
    }

    #[track_caller]
    pub(crate) fn agent_attribute<T: Pod>(
        &self,
        agent: hsa_agent_t,
        attribute: hsa_agent_info_t,
    ) -> Result<T> {
        // SAFETY: agents live as long as the session, and `value` has room for any attribute.
        self.attribute("query an agent", |value| unsafe {
            (self.hsa.hsa_agent_get_info)(agent, attribute, value)
        })
    }

    /// Collects what one of HSA's iterators visits. `iterate` passes its arguments on to it.
    #[track_caller]
    pub(crate) fn list<T>(
        &self,
        operation: &'static str,
        iterate: impl FnOnce(Visitor<T>, *mut c_void) -> hsa_status_t,
    ) -> Result<Vec<T>> {
        unsafe extern "C" fn push<T>(item: T, items: *mut c_void) -> hsa_status_t {
            // SAFETY: `items` is the vector below, which nothing else touches meanwhile.
            unsafe { &mut *items.cast::<Vec<T>>() }.push(item);
            HSA_STATUS_SUCCESS
        }
        let mut items = Vec::new();
        self.check(operation, iterate(Some(push::<T>), (&raw mut items).cast()))?;
        Ok(items)
    }
}

/// Tells a request that is wrong from one that is too large, which ROCr's status does not.
#[track_caller]
pub(crate) fn check_allocation(
    session: &Session,
    operation: &'static str,
    status: hsa_status_t,
    pool: PoolId,
    size: usize,
) -> Result<()> {
    if status == HSA_STATUS_SUCCESS {
        return Ok(());
    }
    let info = session.pool_info(pool)?;
    let (kind, message) = match status {
        _ if size == 0 => (ErrorKind::InvalidArgument, "the size is zero".to_owned()),
        _ if !info.allocatable => {
            (ErrorKind::InvalidArgument, format!("{pool} cannot be allocated from"))
        }
        HSA_STATUS_ERROR_OUT_OF_RESOURCES | HSA_STATUS_ERROR_INVALID_ALLOCATION => (
            ErrorKind::OutOfMemory,
            format!("{pool}, of {} bytes, has no room for {size}", info.size),
        ),
        _ => return session.check(operation, status),
    };
    Err(Error::new(kind, operation, message).with_status(Status(status)))
}

#[track_caller]
pub(crate) fn invalid(operation: &'static str, message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidArgument, operation, message)
}

/// What a status means when a call returns it.
fn kind_of(status: hsa_status_t) -> ErrorKind {
    match status {
        HSA_STATUS_ERROR_INVALID_ARGUMENT
        | HSA_STATUS_ERROR_INVALID_AGENT
        | HSA_STATUS_ERROR_INVALID_ALLOCATION
        | HSA_STATUS_ERROR_INVALID_MEMORY_POOL
        | HSA_STATUS_ERROR_INVALID_SIGNAL => ErrorKind::InvalidArgument,
        HSA_STATUS_ERROR_OUT_OF_RESOURCES => ErrorKind::OutOfResources,
        HSA_STATUS_ERROR_INVALID_QUEUE_CREATION | HSA_STATUS_ERROR_NOT_SUPPORTED => {
            ErrorKind::Unsupported
        }
        HSA_STATUS_ERROR_INVALID_CODE_OBJECT
        | HSA_STATUS_ERROR_VARIABLE_UNDEFINED
        | HSA_STATUS_ERROR_VARIABLE_ALREADY_DEFINED
        | HSA_EXT_STATUS_ERROR_INVALID_MODULE..=HSA_EXT_STATUS_ERROR_DIRECTIVE_MISMATCH => {
            ErrorKind::InvalidCodeObject
        }
        HSA_STATUS_ERROR_INCOMPATIBLE_ARGUMENTS | HSA_STATUS_ERROR_INVALID_ISA_NAME => {
            ErrorKind::WrongTarget
        }
        HSA_STATUS_ERROR_INVALID_SYMBOL_NAME => ErrorKind::SymbolNotFound,
        HSA_STATUS_ERROR_FATAL => ErrorKind::DeviceLost,
        _ => ErrorKind::Other,
    }
}
