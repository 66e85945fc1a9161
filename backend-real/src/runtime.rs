//! The [`Runtime`] itself.

use std::fmt;
use std::sync::Arc;

use doorbell::info::{AgentInfo, PoolAccess, PoolInfo, PoolKind, SystemInfo};
use doorbell::{
    AgentId, Backend, Capability, Error, ErrorKind, Hsail, PoolId, QueueConfig, Result, Rows,
    Runtime, SignalHandle, Transfer, discovery,
};
use hsa_sys::{HSA_AMD_AGENT_INFO_COOPERATIVE_QUEUES, HSA_AMD_AGENT_INFO_MEMORY_AVAIL};

use crate::executable::RocrExecutable;
use crate::library::Library;
use crate::memory::RocrMemory;
use crate::ring::RocrRing;
use crate::session::Session;
use crate::signal::RocrSignal;
use crate::virtual_memory::{self, RocrBacking, RocrReservation};
use crate::{copy, finalizer};

/// AMD's HSA runtime. All values for one library share it, and it runs until the process ends.
#[derive(Clone)]
pub struct Rocr(&'static Session);

impl Rocr {
    /// Starts the library that [`Library::search`] finds.
    ///
    /// # Errors
    /// [`NoLibrary`](ErrorKind::NoLibrary), [`NoDriver`](ErrorKind::NoDriver) or
    /// [`NoGpu`](ErrorKind::NoGpu), each with the cause. Where ROCr starts without a GPU, that
    /// last error comes from [`Device::first`](doorbell::Device::first).
    #[track_caller]
    pub fn open() -> Result<Self> {
        Self::start(&Library::search().into_library()?)
    }

    /// Starts a library of your choice, such as one from [`Library::open`], and fails as
    /// [`Rocr::open`] does.
    #[track_caller]
    pub fn start(library: &Library) -> Result<Self> {
        Session::of(library).map(Self)
    }

    /// The library behind this runtime.
    pub fn library(&self) -> &Library {
        &self.0.library
    }
}

impl Runtime for Rocr {
    type Ring = RocrRing;
    type Signal = RocrSignal;
    type Memory = RocrMemory;
    type Executable = RocrExecutable;
    type Reservation = RocrReservation;
    type Backing = RocrBacking;

    fn backend(&self) -> Backend {
        if self.library().is_drop_in() { Backend::DropIn } else { Backend::Rocr }
    }

    fn identity(&self) -> Option<usize> {
        Some(self.0.as_data().addr())
    }

    fn system_info(&self) -> Result<SystemInfo> {
        self.0.system_info()
    }

    fn agents(&self) -> Vec<AgentId> {
        (0..self.0.agents.len() as u32).map(AgentId).collect()
    }

    fn agent_info(&self, agent: AgentId) -> Result<AgentInfo> {
        self.0.agent_info(agent)
    }

    fn pools(&self, agent: AgentId) -> Result<Vec<PoolInfo>> {
        self.0.pools_of(agent)
    }

    fn pool_access(&self, agent: AgentId, pool: PoolId) -> Result<PoolAccess> {
        self.0.pool_access(agent, pool)
    }

    fn require(&self, agent: AgentId, capability: Capability) -> Result<()> {
        const REQUIRE: &str = "use a capability";
        let session = self.0;
        let target = session.agent(REQUIRE, agent)?;
        let (present, reason) = match capability {
            Capability::VirtualMemory => return virtual_memory::Api::of(session).map(drop),
            _ if target.is_cpu() => (false, "it is not a GPU"),
            Capability::Finalizer => return finalizer::table(session).map(drop),
            Capability::PeerAccess => {
                (!discovery::peers(self, agent)?.is_empty(), "it can reach no other GPU's memory")
            }
            // ROCr has no query for this, so the list is the one that HIP goes by.
            Capability::BarrierValue => {
                let name = session.agent_info(agent)?.name;
                let known =
                    ["gfx90a", "gfx94", "gfx95"].iter().any(|family| name.starts_with(family));
                (known, "only gfx90a and later Instinct GPUs are known to process them")
            }
            Capability::CooperativeQueues => {
                let answer = session
                    .agent_attribute::<u8>(target.raw, HSA_AMD_AGENT_INFO_COOPERATIVE_QUEUES);
                (matches!(answer, Ok(1..)), "the runtime says so")
            }
            Capability::LargeBar => {
                let pool = discovery::pool(self, agent, PoolKind::Coarse)?.id;
                let links = |cpu| {
                    session.pool_access(cpu, pool).is_ok_and(|access| access != PoolAccess::Never)
                };
                (session.cpus().any(links), "no CPU can map its memory")
            }
            _ => (false, "this backend does not know how to ask"),
        };
        if !present {
            return Err(Error::new(
                ErrorKind::Unsupported,
                REQUIRE,
                format!("{agent} lacks {capability}: {reason}"),
            ));
        }
        Ok(())
    }

    fn create_ring(&self, agent: AgentId, config: impl Into<QueueConfig>) -> Result<RocrRing> {
        RocrRing::new(self.0, agent, config.into())
    }

    fn create_soft_ring(&self, size: u32, doorbell: Arc<RocrSignal>) -> Result<RocrRing> {
        RocrRing::soft(self.0, size, doorbell)
    }

    fn create_signal(&self, value: i64) -> Result<RocrSignal> {
        RocrSignal::new(self.0, value)
    }

    fn allocate(&self, pool: PoolId, size: usize) -> Result<RocrMemory> {
        RocrMemory::allocate(self.0, pool, size)
    }

    fn lock(&self, bytes: Box<[u8]>, agents: &[AgentId]) -> Result<RocrMemory> {
        RocrMemory::lock(self.0, bytes, agents)
    }

    unsafe fn copy(
        &self,
        transfer: Transfer,
        dependencies: &[SignalHandle],
        completion: SignalHandle,
    ) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { copy::start(self.0, transfer, None, dependencies, completion) }
    }

    unsafe fn copy_rows(
        &self,
        transfer: Transfer,
        rows: Rows,
        dependencies: &[SignalHandle],
        completion: SignalHandle,
    ) -> Result<()> {
        // SAFETY: the caller's promise is the same.
        unsafe { copy::start(self.0, transfer, Some(rows), dependencies, completion) }
    }

    fn free_memory(&self, gpu: AgentId) -> Result<u64> {
        let gpu = self.0.gpu("ask for free memory", gpu)?;
        // The agent is valid, so it is the attribute that ROCr refuses.
        self.0.agent_attribute(gpu, HSA_AMD_AGENT_INFO_MEMORY_AVAIL).map_err(|error| {
            match error.kind() {
                ErrorKind::InvalidArgument => Error::new(
                    ErrorKind::Unsupported,
                    "ask for free memory",
                    "this ROCr is too old to tell",
                ),
                _ => error,
            }
        })
    }

    fn load(&self, agent: AgentId, code_object: &[u8]) -> Result<RocrExecutable> {
        RocrExecutable::load(self.0, agent, code_object)
    }

    fn finalize(&self, agent: AgentId, module: Hsail<'_>) -> Result<RocrExecutable> {
        RocrExecutable::finalize(self.0, agent, module)
    }

    fn reserve(&self, size: usize) -> Result<RocrReservation> {
        RocrReservation::new(self.0, size)
    }

    fn create_backing(&self, pool: PoolId, size: usize) -> Result<RocrBacking> {
        RocrBacking::new(self.0, pool, size)
    }

    fn map(
        &self,
        reservation: &RocrReservation,
        offset: usize,
        backing: &RocrBacking,
    ) -> Result<RocrMemory> {
        Ok(RocrMemory::mapped(self.0, virtual_memory::map(self.0, reservation, offset, backing)?))
    }
}

impl fmt::Debug for Rocr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Rocr").field(&self.library().path()).finish()
    }
}
