//! [`Runtime`] for [`Sim`]: each call goes to the machine with its caller's line.
//!
//! These are the associated types. Programs name them through the trait.

mod executable;
mod memory;
mod ring;
mod signal;
mod site;

use std::sync::Arc;

use doorbell::info::{AgentInfo, PoolAccess, PoolInfo, QueueType, SystemInfo};
use doorbell::{
    Address, AgentId, Backend, Capability, Error, ErrorKind, Hsail, PoolId, QueueConfig, Result,
    Runtime, Signal, SignalHandle, Transfer,
};
use doorbell_host::{Callback, Hidden};

pub use executable::SimExecutable;
pub use memory::{SimBacking, SimMemory, SimReservation};
pub use ring::SimRing;
pub use signal::SimSignal;

use self::site::here;
use super::host::Host;
use super::sim::Sim;
use crate::device::{CopyRequest, Rows};
use crate::runtime::QueueRequest;

impl<H: Host> Sim<H> {
    /// # Safety
    /// As for [`Runtime::copy`], for each row.
    #[track_caller]
    unsafe fn start_copy(
        &self,
        transfer: Transfer,
        rows: Option<Rows>,
        dependencies: &[SignalHandle],
        completion: SignalHandle,
    ) -> Result<()> {
        let dependencies = dependencies.to_vec();
        let request = CopyRequest {
            transfer,
            rows,
            further: Vec::new(),
            engine: None,
            dependencies,
            completion,
        };
        // SAFETY: plain memory is not allowed, and the caller promises that nothing races.
        here(|site| unsafe { self.machine().copies.start(request, false, site) })
    }
}

impl<H: Host> Runtime for Sim<H> {
    type Ring = SimRing;
    type Signal = SimSignal;
    type Memory = SimMemory;
    type Executable = SimExecutable;
    type Reservation = SimReservation;
    type Backing = SimBacking;

    fn backend(&self) -> Backend {
        Backend::Simulator
    }

    fn identity(&self) -> Option<usize> {
        Some(Arc::as_ptr(self.machine()).addr())
    }

    fn system_info(&self) -> Result<SystemInfo> {
        let _hidden = Hidden::now();
        Ok(self.machine().state.topology.system_info())
    }

    fn agents(&self) -> Vec<AgentId> {
        let _hidden = Hidden::now();
        self.machine().state.topology.agents().collect()
    }

    fn agent_info(&self, agent: AgentId) -> Result<AgentInfo> {
        here(|_| self.machine().state.topology.agent_info(agent))
    }

    fn pools(&self, agent: AgentId) -> Result<Vec<PoolInfo>> {
        here(|_| Ok(self.machine().state.topology.pools(agent)?.cloned().collect()))
    }

    fn pool_access(&self, agent: AgentId, pool: PoolId) -> Result<PoolAccess> {
        here(|_| self.machine().state.topology.pool_access(agent, pool))
    }

    fn require(&self, agent: AgentId, capability: Capability) -> Result<()> {
        here(|_| self.machine().state.topology.require(agent, capability))
    }

    fn create_ring(&self, agent: AgentId, config: impl Into<QueueConfig>) -> Result<SimRing> {
        let mut config = config.into();
        here(|site| {
            let on_error = config.on_error.take().map(Callback::new);
            config.on_error =
                on_error.map(|it| Box::new(|error| it.call_once(|it| it(error))) as _);
            SimRing::create(self.machine(), QueueRequest::Hardware(agent, config), None, site)
        })
    }

    fn create_soft_ring(&self, size: u32, doorbell: Arc<SimSignal>) -> Result<SimRing> {
        const AGENT_DISPATCH: u32 = 2;
        let request = QueueRequest::Soft {
            size,
            queue_type: QueueType::Multi,
            features: AGENT_DISPATCH,
            doorbell: doorbell.handle(),
        };
        here(|site| SimRing::create(self.machine(), request, Some(doorbell), site))
    }

    fn create_signal(&self, value: i64) -> Result<SimSignal> {
        here(|site| SimSignal::create(self.machine(), value, site))
    }

    fn allocate(&self, pool: PoolId, size: usize) -> Result<SimMemory> {
        here(|site| {
            Ok(SimMemory::new(
                self.machine(),
                self.machine().allocations.allocate(pool, size as u64, site)?,
            ))
        })
    }

    fn free_memory(&self, gpu: AgentId) -> Result<u64> {
        let _hidden = Hidden::now();
        self.agent_info(gpu).map(|_| self.machine().allocations.available(gpu))
    }

    fn lock(&self, bytes: Box<[u8]>, agents: &[AgentId]) -> Result<SimMemory> {
        here(|site| {
            Ok(SimMemory::new(
                self.machine(),
                self.machine().allocations.lock_owned(bytes.into(), agents, site)?,
            ))
        })
    }

    unsafe fn copy(
        &self,
        transfer: Transfer,
        dependencies: &[SignalHandle],
        completion: SignalHandle,
    ) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.start_copy(transfer, None, dependencies, completion) }
    }

    unsafe fn copy_rows(
        &self,
        transfer: Transfer,
        rows: doorbell::Rows,
        dependencies: &[SignalHandle],
        completion: SignalHandle,
    ) -> Result<()> {
        let Ok(count) = u32::try_from(rows.count) else {
            return Err(Error::new(ErrorKind::Unsupported, "copy", "there are too many rows"));
        };
        let rows = Rows {
            count: [count, 1],
            source_pitch: [rows.source_pitch as u64, 0],
            destination_pitch: [rows.destination_pitch as u64, 0],
        };
        // SAFETY: the caller's promise is the same.
        unsafe { self.start_copy(transfer, Some(rows), dependencies, completion) }
    }

    fn load(&self, agent: AgentId, code_object: &[u8]) -> Result<SimExecutable> {
        here(|site| SimExecutable::load(self.machine(), agent, code_object, site))
    }

    fn finalize(&self, agent: AgentId, module: Hsail<'_>) -> Result<SimExecutable> {
        here(|site| SimExecutable::finalize(self.machine(), agent, module, site))
    }

    fn reserve(&self, size: usize) -> Result<SimReservation> {
        here(|site| {
            Ok(SimReservation::new(
                self.machine(),
                self.machine().mappings.reserve(size as u64, Address::NULL, 0, site)?,
                size,
            ))
        })
    }

    fn create_backing(&self, pool: PoolId, size: usize) -> Result<SimBacking> {
        here(|site| {
            Ok(SimBacking::new(
                self.machine(),
                self.machine().mappings.create_backing(pool, size as u64, true, site)?.handle,
                size,
            ))
        })
    }

    fn map(
        &self,
        reservation: &SimReservation,
        offset: usize,
        backing: &SimBacking,
    ) -> Result<SimMemory> {
        here(|site| reservation.map(self.machine(), offset, backing, site))
    }
}
