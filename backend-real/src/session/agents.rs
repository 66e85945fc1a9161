//! Attributes of the system, its agents and their pools.

use bytemuck::Pod;
use doorbell::info::{
    AgentInfo, AgentKind, Extension, MachineModel, PoolAccess, PoolInfo, Profile, QueueType,
    RoundingMode, Segment, SystemInfo,
};
use doorbell::{AgentId, PoolId, Result};
use hsa_sys::*;

use super::calls::{Pool, Session};

const QUERY_AGENT: &str = "query an agent";
const QUERY_POOL: &str = "query a pool";

impl Session {
    #[track_caller]
    pub(crate) fn system_info(&self) -> Result<SystemInfo> {
        let mut info = SystemInfo::default();
        info.version = (
            self.system_attribute(HSA_SYSTEM_INFO_VERSION_MAJOR)?,
            self.system_attribute(HSA_SYSTEM_INFO_VERSION_MINOR)?,
        );
        let major = self.system_attribute(HSA_AMD_SYSTEM_INFO_EXT_VERSION_MAJOR).ok();
        info.amd_extension_version =
            major.zip(self.system_attribute(HSA_AMD_SYSTEM_INFO_EXT_VERSION_MINOR).ok());
        info.timestamp_frequency = self.ticks_per_second;
        info.machine_model = machine_model(self.system_attribute(HSA_SYSTEM_INFO_MACHINE_MODEL)?);
        info.extensions = Extension::from_mask(&self.system_attribute(HSA_SYSTEM_INFO_EXTENSIONS)?);
        Ok(info)
    }

    #[track_caller]
    pub(crate) fn agent_info(&self, id: AgentId) -> Result<AgentInfo> {
        let agent = self.agent(QUERY_AGENT, id)?.raw;
        let mut info = AgentInfo::default();
        info.id = id;
        info.kind = match self.agent_attribute(agent, HSA_AGENT_INFO_DEVICE)? {
            HSA_DEVICE_TYPE_CPU => AgentKind::Cpu,
            HSA_DEVICE_TYPE_GPU => AgentKind::Gpu,
            _ => AgentKind::Other,
        };
        // A GPU must answer everything. Other agents may refuse what does not apply to them.
        macro_rules! get {
            ($attribute:ident) => { get!($attribute: _) };
            ($attribute:ident: $type:ty) => {
                match self.agent_attribute::<$type>(agent, $attribute) {
                    Err(_) if info.kind != AgentKind::Gpu => bytemuck::Zeroable::zeroed(),
                    answer => answer?,
                }
            };
        }
        info.name = text(&get!(HSA_AGENT_INFO_NAME: [u8; 64]));
        info.vendor = text(&get!(HSA_AGENT_INFO_VENDOR_NAME: [u8; 64]));
        info.product_name = text(&get!(HSA_AMD_AGENT_INFO_PRODUCT_NAME: [u8; 64]));
        info.uuid = text(&get!(HSA_AMD_AGENT_INFO_UUID: [u8; 64]));
        let features: u32 = get!(HSA_AGENT_INFO_FEATURE);
        info.kernel_dispatch = features & HSA_AGENT_FEATURE_KERNEL_DISPATCH != 0;
        info.agent_dispatch = features & HSA_AGENT_FEATURE_AGENT_DISPATCH != 0;
        info.machine_model = machine_model(get!(HSA_AGENT_INFO_MACHINE_MODEL));
        info.profile = match get!(HSA_AGENT_INFO_PROFILE: u32) {
            HSA_PROFILE_FULL => Profile::Full,
            _ => Profile::Base,
        };
        let rounding: u32 = get!(HSA_AGENT_INFO_DEFAULT_FLOAT_ROUNDING_MODE);
        info.default_rounding_mode =
            rounding_modes(rounding).next().unwrap_or(RoundingMode::Default);
        let mask = get!(HSA_AGENT_INFO_BASE_PROFILE_DEFAULT_FLOAT_ROUNDING_MODES);
        info.base_profile_rounding_modes = rounding_modes(mask).collect();
        info.fast_f16 = get!(HSA_AGENT_INFO_FAST_F16_OPERATION: u8) != 0;
        info.wavefront_size = get!(HSA_AGENT_INFO_WAVEFRONT_SIZE);
        info.workgroup_max_dimensions = get!(HSA_AGENT_INFO_WORKGROUP_MAX_DIM);
        info.workgroup_max_size = get!(HSA_AGENT_INFO_WORKGROUP_MAX_SIZE);
        info.grid_max_dimensions = get!(HSA_AGENT_INFO_GRID_MAX_DIM);
        info.grid_max_size = get!(HSA_AGENT_INFO_GRID_MAX_SIZE);
        info.fbarrier_max_size = get!(HSA_AGENT_INFO_FBARRIER_MAX_SIZE);
        info.queues_max = get!(HSA_AGENT_INFO_QUEUES_MAX);
        info.queue_min_size = get!(HSA_AGENT_INFO_QUEUE_MIN_SIZE);
        info.queue_max_size = get!(HSA_AGENT_INFO_QUEUE_MAX_SIZE);
        info.queue_type = match get!(HSA_AGENT_INFO_QUEUE_TYPE: u32) {
            HSA_QUEUE_TYPE_SINGLE => QueueType::Single,
            HSA_QUEUE_TYPE_COOPERATIVE => QueueType::Cooperative,
            _ => QueueType::Multi,
        };
        info.node = get!(HSA_AGENT_INFO_NODE);
        info.cache_sizes = get!(HSA_AGENT_INFO_CACHE_SIZE);
        info.cache_line_size = get!(HSA_AMD_AGENT_INFO_CACHELINE_SIZE);
        info.extensions = Extension::from_mask(&get!(HSA_AGENT_INFO_EXTENSIONS));
        info.version = (get!(HSA_AGENT_INFO_VERSION_MAJOR), get!(HSA_AGENT_INFO_VERSION_MINOR));
        info.chip_id = get!(HSA_AMD_AGENT_INFO_CHIP_ID);
        info.compute_units = get!(HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT);
        info.waves_per_compute_unit = get!(HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU);
        info.clock_mhz = get!(HSA_AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY);
        if info.kind == AgentKind::Gpu {
            info.isas = self.isa_names(agent)?;
        }
        Ok(info)
    }

    #[track_caller]
    pub(crate) fn isa_names(&self, agent: hsa_agent_t) -> Result<Vec<String>> {
        let get = self.hsa.hsa_isa_get_info_alt;
        // SAFETY: `list` provides a matching callback and data.
        let isas = self.list(QUERY_AGENT, |visit, data| unsafe {
            (self.hsa.hsa_agent_iterate_isas)(agent, visit, data)
        })?;
        let mut names = Vec::new();
        for isa in isas {
            // SAFETY: ISAs live as long as the session, and `value` has room for the length.
            let length: u32 = self.attribute(QUERY_AGENT, |value| unsafe {
                get(isa, HSA_ISA_INFO_NAME_LENGTH, value)
            })?;
            let mut name = vec![0_u8; length as usize + 1];
            // SAFETY: there is room for a NUL, whether or not the length counts it.
            self.check(QUERY_AGENT, unsafe {
                get(isa, HSA_ISA_INFO_NAME, name.as_mut_ptr().cast())
            })?;
            names.push(text(&name));
        }
        Ok(names)
    }

    #[track_caller]
    pub(crate) fn pools_of(&self, agent: AgentId) -> Result<Vec<PoolInfo>> {
        self.agent(QUERY_POOL, agent)?;
        let mut pools = Vec::new();
        for (pool, id) in self.pools.iter().zip((0..).map(PoolId)) {
            if pool.owner == agent {
                pools.push(self.pool_info(id)?);
            }
        }
        Ok(pools)
    }

    #[track_caller]
    pub(crate) fn pool_info(&self, id: PoolId) -> Result<PoolInfo> {
        let pool = self.pool(QUERY_POOL, id)?;
        let mut info = PoolInfo::default();
        (info.id, info.owner) = (id, pool.owner);
        info.segment = match self.pool_attribute(pool, HSA_AMD_MEMORY_POOL_INFO_SEGMENT)? {
            HSA_AMD_SEGMENT_GLOBAL => Segment::Global,
            HSA_AMD_SEGMENT_READONLY => Segment::ReadOnly,
            HSA_AMD_SEGMENT_GROUP => Segment::Group,
            _ => Segment::Private,
        };
        if info.segment == Segment::Global {
            let flags: u32 = self.pool_attribute(pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS)?;
            info.flags.kernarg = flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT != 0;
            info.flags.fine_grained = flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED != 0;
            info.flags.coarse_grained = flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED != 0;
            info.flags.extended_scope =
                flags & HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_EXTENDED_SCOPE_FINE_GRAINED != 0;
        }
        info.size = self.pool_attribute(pool, HSA_AMD_MEMORY_POOL_INFO_SIZE)?;
        info.allocatable =
            self.pool_attribute::<u8>(pool, HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALLOWED)? != 0;
        info.granule = self.pool_attribute(pool, HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_GRANULE)?;
        info.alignment =
            self.pool_attribute(pool, HSA_AMD_MEMORY_POOL_INFO_RUNTIME_ALLOC_ALIGNMENT)?;
        info.accessible_by_all =
            self.pool_attribute::<u8>(pool, HSA_AMD_MEMORY_POOL_INFO_ACCESSIBLE_BY_ALL)? != 0;
        Ok(info)
    }

    #[track_caller]
    fn pool_attribute<T: Pod>(
        &self,
        pool: Pool,
        attribute: hsa_amd_memory_pool_info_t,
    ) -> Result<T> {
        // SAFETY: pools live as long as the session, and `value` has room for any attribute.
        self.attribute(QUERY_POOL, |value| unsafe {
            (self.hsa.hsa_amd_memory_pool_get_info)(pool.raw, attribute, value)
        })
    }

    #[track_caller]
    pub(crate) fn pool_access(&self, agent: AgentId, pool: PoolId) -> Result<PoolAccess> {
        let (agent, pool) = (self.agent(QUERY_POOL, agent)?.raw, self.pool(QUERY_POOL, pool)?.raw);
        // SAFETY: both handles live as long as the session, and `value` has room.
        let access = self.attribute(QUERY_POOL, |value| unsafe {
            (self.hsa.hsa_amd_agent_memory_pool_get_info)(
                agent,
                pool,
                HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS,
                value,
            )
        })?;
        Ok(match access {
            HSA_AMD_MEMORY_POOL_ACCESS_ALLOWED_BY_DEFAULT => PoolAccess::Allowed,
            HSA_AMD_MEMORY_POOL_ACCESS_DISALLOWED_BY_DEFAULT => PoolAccess::OnRequest,
            _ => PoolAccess::Never,
        })
    }

    pub(crate) fn cpus(&self) -> impl Iterator<Item = AgentId> {
        self.agents.iter().zip(0..).filter(|(agent, _)| agent.is_cpu()).map(|(_, id)| AgentId(id))
    }
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

fn machine_model(raw: hsa_machine_model_t) -> MachineModel {
    if raw == HSA_MACHINE_MODEL_SMALL { MachineModel::Small } else { MachineModel::Large }
}

/// The two modes' numbers are also their bits in a mask.
fn rounding_modes(mask: u32) -> impl Iterator<Item = RoundingMode> {
    let modes = [
        (HSA_DEFAULT_FLOAT_ROUNDING_MODE_ZERO, RoundingMode::Zero),
        (HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR, RoundingMode::Nearest),
    ];
    modes.into_iter().filter(move |(bit, _)| mask & bit != 0).map(|(_, mode)| mode)
}
