//! Agents and pools, as the profile describes them. Agent 0 is the CPU, and GPUs follow.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use doorbell::code_object::Target;
use doorbell::info::{
    self, AgentInfo, AgentKind, Extension, PoolAccess, PoolFlags, PoolInfo, Segment, SystemInfo,
};
use doorbell::{AgentId, Capability, Error, ErrorKind, PoolId, Result, Status};

use crate::base::pages::PAGE;
use crate::base::{CPU, Config, Profile, bit, invalid};

/// The agents and pools of one simulator, and which GPUs still work.
pub struct Topology {
    profile: Profile,
    gpus: u32,
    cpu_cores: u32,
    pub(crate) queue_min_size: u32,
    finalizer: fn() -> Result<(), &'static str>,
    pub(crate) target: Target,
    pools: Vec<PoolInfo>,
    /// The GPUs that failed to start or were lost.
    dead: AtomicU64,
    unstarted: u64,
}

impl Topology {
    pub(super) fn new(config: &Config, fails_to_start: impl Fn() -> bool) -> Result<Self> {
        const OPERATION: &str = "start the simulator";
        let profile = &config.profile;
        let target =
            profile.target.parse().map_err(|error| invalid(OPERATION, format!("{error}")))?;
        let mut pools = Vec::new();
        let mut add = |owner: AgentId, size: u64, set: Option<fn(&mut PoolFlags)>| {
            let mut pool = PoolInfo::default();
            (pool.id, pool.owner, pool.size) = (PoolId(pools.len() as u32), owner, size);
            pool.segment = Segment::Group;
            if let Some(set) = set {
                set(&mut pool.flags);
                (pool.segment, pool.granule, pool.alignment) = (Segment::Global, PAGE, PAGE);
                (pool.allocatable, pool.accessible_by_all) = (true, owner == CPU);
            }
            pools.push(pool);
        };
        let fine: fn(&mut PoolFlags) = |flags| flags.fine_grained = true;
        let extended: fn(&mut PoolFlags) = |flags| flags.extended_scope = true;
        let kernarg: fn(&mut PoolFlags) =
            |flags| (flags.kernarg, flags.fine_grained) = (true, true);
        let coarse: fn(&mut PoolFlags) = |flags| flags.coarse_grained = true;
        // HIP 5 aborts on a system pool that is neither fine- nor coarse-grained.
        let fine_extended: fn(&mut PoolFlags) =
            |flags| (flags.extended_scope, flags.fine_grained) = (true, true);
        for set in [fine, fine_extended, kernarg, coarse] {
            add(CPU, profile.host_memory, Some(set));
        }
        for gpu in (1..=config.gpus).map(AgentId) {
            for set in
                [coarse, extended].into_iter().chain(profile.fine_device_pool.then_some(fine))
            {
                add(gpu, profile.device_memory, Some(set));
            }
            add(gpu, profile.group_memory.into(), None);
        }
        let unstarted =
            (1..=config.gpus).filter(|_| fails_to_start()).map(|gpu| bit(AgentId(gpu))).sum();
        Ok(Self {
            profile: profile.clone(),
            gpus: config.gpus,
            cpu_cores: config.threads,
            queue_min_size: profile.queue_min_size.min(config.small_queue),
            finalizer: config.finalizer,
            target,
            pools,
            dead: AtomicU64::new(unstarted),
            unstarted,
        })
    }

    pub(crate) fn lose(&self, gpu: AgentId) {
        self.dead.fetch_or(bit(gpu), SeqCst);
    }

    pub(crate) fn is_dead(&self, gpu: AgentId) -> bool {
        self.dead.load(SeqCst) & bit(gpu) != 0
    }

    /// What every GPU is a copy of.
    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    /// The CPU, then the GPUs.
    pub fn agents(&self) -> impl Iterator<Item = AgentId> + use<> {
        (0..=self.gpus).map(AgentId)
    }

    /// The GPUs.
    pub fn gpus(&self) -> impl Iterator<Item = AgentId> + use<> {
        self.agents().skip(1)
    }

    pub(crate) fn check_agent(&self, agent: AgentId, operation: &'static str) -> Result<()> {
        if agent.0 > self.gpus {
            return Err(invalid(operation, format!("there is no {agent}"))
                .with_status(Status::INVALID_AGENT));
        }
        Ok(())
    }

    /// Fails for an agent that does not exist or does not work.
    pub(crate) fn check_alive(&self, agent: AgentId, operation: &'static str) -> Result<()> {
        self.check_agent(agent, operation)?;
        if !self.is_dead(agent) {
            return Ok(());
        }
        let started = self.unstarted & bit(agent) == 0;
        let fate = if started { "was lost" } else { "failed to start" };
        Err(Error::new(ErrorKind::DeviceLost, operation, format!("{agent} {fate} (injected)")))
    }

    fn extensions(&self) -> Vec<Extension> {
        let finalizer = self.has_finalizer().is_ok().then_some(Extension::FINALIZER);
        finalizer.into_iter().chain([Extension::AMD_PROFILER, Extension::AMD_LOADER]).collect()
    }

    /// Succeeds if HSAIL can be compiled and run, and otherwise says why not.
    pub fn has_finalizer(&self) -> Result<(), &'static str> {
        if !self.profile().finalizer {
            Err("the profile has `finalizer = false`")
        } else {
            (self.finalizer)()
        }
    }

    /// Attributes of the whole system.
    pub fn system_info(&self) -> SystemInfo {
        let mut system = SystemInfo::default();
        (system.version, system.amd_extension_version) = ((1, 14), Some((1, 6)));
        (system.timestamp_frequency, system.extensions) = (1_000_000_000, self.extensions());
        system
    }

    /// An agent's attributes. A lost GPU still has them; one that failed to start does not.
    pub fn agent_info(&self, id: AgentId) -> Result<AgentInfo> {
        const OPERATION: &str = "query an agent";
        self.check_agent(id, OPERATION)?;
        if self.unstarted & bit(id) != 0 {
            self.check_alive(id, OPERATION)?;
        }
        let profile = self.profile();
        let mut agent = AgentInfo::default();
        (agent.id, agent.node, agent.version) = (id, id.0, (1, 1));
        agent.base_profile_rounding_modes = vec![info::RoundingMode::Nearest];
        if id == CPU {
            (agent.name, agent.product_name) = ("Simulated CPU".into(), "Simulated CPU".into());
            (agent.vendor, agent.uuid) = ("CPU".into(), "CPU-XX".into());
            (agent.profile, agent.compute_units) = (info::Profile::Full, self.cpu_cores);
            (agent.cache_sizes[0], agent.cache_line_size) = (32 << 10, 64);
            return Ok(agent);
        }
        (agent.kind, agent.kernel_dispatch, agent.fast_f16) = (AgentKind::Gpu, true, true);
        (agent.name, agent.vendor) = (self.target.processor().into(), "AMD".into());
        agent.product_name.clone_from(&profile.product_name);
        agent.uuid = format!("GPU-{:016x}", 0xd00b_e110_0000_0000 + u64::from(id.0));
        (agent.wavefront_size, agent.fbarrier_max_size) = (profile.wavefront_size, 32);
        (agent.workgroup_max_dimensions, agent.workgroup_max_size) = ([1024; 3], 1024);
        (agent.grid_max_dimensions, agent.grid_max_size) =
            (profile.chip().grid_max_dimensions, u32::MAX);
        (agent.queues_max, agent.queue_max_size) = (profile.queues_max, profile.queue_max_size);
        agent.queue_min_size = self.queue_min_size;
        (agent.cache_sizes, agent.cache_line_size) = (profile.cache_sizes, profile.cache_line_size);
        let isas = [&profile.target].into_iter().chain(&profile.generic_target);
        agent.isas = isas.map(|isa| format!("{}{isa}", Target::ISA_PREFIX)).collect();
        (agent.extensions, agent.chip_id) = (self.extensions(), profile.chip_id);
        (agent.compute_units, agent.clock_mhz) = (profile.compute_units, profile.clock_mhz);
        agent.waves_per_compute_unit = profile.waves_per_cu;
        Ok(agent)
    }

    /// How many bytes an agent's global pools hold between them.
    pub(crate) fn capacity(&self, agent: AgentId) -> u64 {
        if agent == CPU { self.profile.host_memory } else { self.profile.device_memory }
    }

    /// The pools that an agent owns, in ROCr's order.
    pub fn pools(&self, agent: AgentId) -> Result<impl Iterator<Item = &PoolInfo>> {
        self.check_agent(agent, "list pools")?;
        Ok(self.pools.iter().filter(move |pool| pool.owner == agent))
    }

    /// One pool.
    pub fn pool(&self, pool: PoolId) -> Result<&PoolInfo> {
        self.pools.get(pool.0 as usize).ok_or_else(|| {
            invalid("find a pool", format!("there is no {pool}"))
                .with_status(Status::INVALID_MEMORY_POOL)
        })
    }

    /// Whether an agent can reach allocations from a pool.
    pub fn pool_access(&self, agent: AgentId, pool: PoolId) -> Result<PoolAccess> {
        self.check_agent(agent, "query pool access")?;
        let (pool, profile) = (self.pool(pool)?, self.profile());
        let linked = match agent {
            CPU => profile.large_bar && !pool.flags.fine_grained,
            _ => pool.owner == CPU || profile.peer_access,
        };
        Ok(if agent == pool.owner {
            PoolAccess::Allowed
        } else if linked && pool.segment == Segment::Global {
            PoolAccess::OnRequest
        } else {
            PoolAccess::Never
        })
    }

    /// Succeeds if the agent has the capability, and otherwise says why not.
    pub fn require(&self, agent: AgentId, capability: Capability) -> Result<()> {
        const OPERATION: &str = "use a capability";
        self.check_agent(agent, OPERATION)?;
        let profile = self.profile();
        let switch = |on: bool, key: &str| match on {
            true => Ok(()),
            false => Err(format!("the profile has `{key} = false`")),
        };
        let is_peer = |other| other != CPU && other != agent && !self.is_dead(other);
        let present = match capability {
            Capability::VirtualMemory => switch(profile.virtual_memory, "virtual_memory"),
            _ if agent == CPU => Err("it is a CPU".to_owned()),
            Capability::PeerAccess if !self.agents().any(is_peer) => {
                Err("it is the only working GPU".to_owned())
            }
            Capability::PeerAccess => switch(profile.peer_access, "peer_access"),
            Capability::Finalizer => self.has_finalizer().map_err(str::to_owned),
            Capability::BarrierValue => switch(profile.barrier_value, "barrier_value"),
            Capability::CooperativeQueues => {
                switch(profile.cooperative_queues, "cooperative_queues")
            }
            Capability::LargeBar => switch(profile.large_bar, "large_bar"),
            _ => Err("the simulator does not model it".to_owned()),
        };
        present.map_err(|why| {
            Error::new(
                ErrorKind::Unsupported,
                OPERATION,
                format!("{agent} lacks {capability}: {why}"),
            )
        })
    }
}
