//! Attributes of the system, agents, pools and queues.
//!
//! A backend builds each of these from its `Default`. Sizes are in bytes.

use std::fmt;

use crate::{Address, AgentId, PoolId};

macro_rules! attributes {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize))]
        #[non_exhaustive]
        $item
    )*};
}

macro_rules! choices {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "kebab-case"))]
        #[non_exhaustive]
        $item
    )*};
}

attributes! {
    /// Attributes of the whole runtime.
    pub struct SystemInfo {
        /// The runtime's version, major and minor.
        pub version: (u16, u16),
        /// The version of AMD's extension interface, where the runtime tells it.
        pub amd_extension_version: Option<(u16, u16)>,
        /// Timestamp ticks a second.
        pub timestamp_frequency: u64,
        /// The size of addresses.
        pub machine_model: MachineModel,
        /// What the runtime supports.
        pub extensions: Vec<Extension>,
    }

    /// Attributes of a CPU or GPU. Limits that do not apply to a CPU are zero.
    pub struct AgentInfo {
        /// Which agent this is.
        pub id: AgentId,
        /// CPU or GPU.
        pub kind: AgentKind,
        /// For a GPU, the processor, such as `gfx90a`.
        pub name: String,
        /// The name it is sold under.
        pub product_name: String,
        /// `AMD` or `CPU`.
        pub vendor: String,
        /// `GPU-` and 16 hex digits, where the device has one.
        pub uuid: String,
        /// Whether it runs kernel-dispatch packets.
        pub kernel_dispatch: bool,
        /// Whether it runs agent-dispatch packets.
        pub agent_dispatch: bool,
        /// The size of addresses.
        pub machine_model: MachineModel,
        /// Whether it reaches all host memory.
        pub profile: Profile,
        /// How it rounds unless told otherwise.
        pub default_rounding_mode: RoundingMode,
        /// The default rounding modes that base-profile code may ask for.
        pub base_profile_rounding_modes: Vec<RoundingMode>,
        /// Whether 16-bit floats are at least as fast as 32-bit ones.
        pub fast_f16: bool,
        /// Work-items in a wave.
        pub wavefront_size: u32,
        /// The most work-items in each dimension of a work-group.
        pub workgroup_max_dimensions: [u16; 3],
        /// The most work-items in a work-group.
        pub workgroup_max_size: u32,
        /// The most work-items in each dimension of a grid. ROCr 7 counts work-groups here.
        pub grid_max_dimensions: [u32; 3],
        /// The most work-items in a grid, as far as 32 bits can say.
        pub grid_max_size: u32,
        /// The most fbarriers in a work-group.
        pub fbarrier_max_size: u32,
        /// The most queues at once.
        pub queues_max: u32,
        /// The fewest slots in a queue.
        pub queue_min_size: u32,
        /// The most slots in a queue.
        pub queue_max_size: u32,
        /// The type of its queues.
        pub queue_type: QueueType,
        /// Its NUMA node.
        pub node: u32,
        /// The data caches from L1 to L4, with zero for none.
        pub cache_sizes: [u32; 4],
        /// The size of a cache line.
        pub cache_line_size: u32,
        /// Its ISAs, the most specific first: `amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-`.
        pub isas: Vec<String>,
        /// What it supports.
        pub extensions: Vec<Extension>,
        /// The HSA version that it follows, major and minor.
        pub version: (u16, u16),
        /// The PCI device id.
        pub chip_id: u32,
        /// Compute units, or a CPU's hardware threads.
        pub compute_units: u32,
        /// The most waves on one compute unit.
        pub waves_per_compute_unit: u32,
        /// The top clock rate.
        pub clock_mhz: u32,
    }

    /// Attributes of a memory pool.
    pub struct PoolInfo {
        /// Which pool this is.
        pub id: PoolId,
        /// Whose it is.
        pub owner: AgentId,
        /// Global or group memory.
        pub segment: Segment,
        /// Its coherence and use.
        pub flags: PoolFlags,
        /// Its capacity, which an agent's global pools share.
        pub size: u64,
        /// Whether [`Runtime::allocate`](crate::Runtime::allocate) accepts it.
        pub allocatable: bool,
        /// What allocations are rounded up to.
        pub granule: u64,
        /// What allocations are aligned to.
        pub alignment: u64,
        /// Whether every agent can be granted access.
        pub accessible_by_all: bool,
    }

    /// The flags of a global pool.
    #[derive(Copy)]
    pub struct PoolFlags {
        /// It is meant for kernel arguments.
        pub kernarg: bool,
        /// It is coherent while kernels run.
        pub fine_grained: bool,
        /// It is coherent only at fences.
        pub coarse_grained: bool,
        /// It is fine-grained, and its atomics reach the whole system.
        pub extended_scope: bool,
    }
}

/// What is fixed when a queue is created.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueInfo {
    /// Its number, unique within the runtime.
    pub id: u64,
    /// The number of slots.
    pub size: u32,
    /// The GPU that runs it, or `None` for a soft queue.
    pub agent: Option<AgentId>,
    /// The address of its `amd_queue_t`.
    pub address: Address,
    /// The high half of flat addresses that reach group memory.
    pub group_aperture: u32,
    /// The high half of flat addresses that reach scratch.
    pub private_aperture: u32,
}

choices! {
    /// What sort of device an agent is.
    pub enum AgentKind {
        /// The host.
        #[default]
        Cpu,
        /// A GPU.
        Gpu,
        /// A DSP or an AI engine.
        Other,
    }

    /// The size of addresses.
    pub enum MachineModel {
        /// 32 bits.
        Small,
        /// 64 bits.
        #[default]
        Large,
    }

    /// An HSA profile.
    pub enum Profile {
        /// Reaches only memory that the runtime allocated or locked.
        #[default]
        Base,
        /// Reaches all host memory.
        Full,
    }

    /// A floating-point rounding mode.
    pub enum RoundingMode {
        /// Whatever the agent prefers.
        Default,
        /// Towards zero.
        Zero,
        /// To nearest, with ties to even.
        #[default]
        Nearest,
    }

    /// Who may submit to a queue.
    pub enum QueueType {
        /// Any number of threads.
        #[default]
        Multi,
        /// One thread at a time, with doorbell values that never go down.
        Single,
        /// As `Multi`, and all work-groups of a dispatch run at once.
        Cooperative,
    }

    /// The address space of a pool.
    pub enum Segment {
        /// Memory that every work-item shares.
        #[default]
        Global,
        /// Global memory that kernels do not write.
        ReadOnly,
        /// A work-item's own.
        Private,
        /// A work-group's own, also called LDS.
        Group,
    }

    /// Whether an agent can reach allocations from a pool.
    pub enum PoolAccess {
        /// Not even with a grant.
        #[default]
        Never,
        /// With no grant.
        Allowed,
        /// After [`Memory::allow_access`](crate::Memory::allow_access).
        OnRequest,
    }

    /// The use that a pool is picked for.
    pub enum PoolKind {
        /// Coherent while kernels run.
        Fine,
        /// Coherent only at fences, and the fastest.
        #[default]
        Coarse,
        /// For kernel arguments.
        Kernarg,
        /// Group memory, which cannot be allocated but tells its size.
        Group,
    }
}

impl PoolInfo {
    /// Whether this pool serves as `kind`.
    pub fn is(&self, kind: PoolKind) -> bool {
        let global = self.segment == Segment::Global && self.allocatable;
        match kind {
            PoolKind::Fine => global && self.flags.fine_grained,
            PoolKind::Coarse => global && self.flags.coarse_grained,
            PoolKind::Kernarg => global && self.flags.kernarg,
            PoolKind::Group => self.segment == Segment::Group,
        }
    }
}

/// An HSA extension, by its bit in the extension mask.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Extension(pub u16);

impl Extension {
    /// The HSAIL finalizer.
    pub const FINALIZER: Self = Self(0);
    /// Images and samplers.
    pub const IMAGES: Self = Self(1);
    /// Performance counters.
    pub const PERFORMANCE_COUNTERS: Self = Self(2);
    /// Profiling events.
    pub const PROFILING_EVENTS: Self = Self(3);
    /// AMD's dispatch and copy timestamps.
    pub const AMD_PROFILER: Self = Self(0x200);
    /// AMD's queries about loaded code.
    pub const AMD_LOADER: Self = Self(0x201);
    /// AMD's counter packets.
    pub const AMD_AQLPROFILE: Self = Self(0x202);
    /// AMD's program-counter sampling.
    pub const AMD_PC_SAMPLING: Self = Self(0x203);

    /// The extensions whose bits are set in one of HSA's 128-byte masks.
    pub fn from_mask(mask: &[u8; 128]) -> Vec<Self> {
        (0..1024_u16)
            .filter(|bit| mask[usize::from(bit / 8)] >> (bit % 8) & 1 == 1)
            .map(Self)
            .collect()
    }
}

impl fmt::Display for Extension {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::FINALIZER => "finalizer",
            Self::IMAGES => "images",
            Self::PERFORMANCE_COUNTERS => "performance counters",
            Self::PROFILING_EVENTS => "profiling events",
            Self::AMD_PROFILER => "AMD profiler",
            Self::AMD_LOADER => "AMD loader",
            Self::AMD_AQLPROFILE => "AMD AQL profile",
            Self::AMD_PC_SAMPLING => "AMD PC sampling",
            Self(bit) => return write!(f, "extension {bit:#x}"),
        })
    }
}
