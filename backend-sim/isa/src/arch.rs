//! The chips whose code can be run, and how they differ.
//!
//! The fields follow LLVM's subtarget features. A sibling of a known chip needs one entry in
//! [`Target::ALL`], and a line in `table/opcodes` for each opcode that it adds.

use std::fmt;

/// Chips that encode their instructions alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Family {
    Gfx9,
    Gfx10,
    Gfx11,
    Gfx12,
}

/// Whose view of memory an access or a cache instruction is coherent with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Scope {
    Wave,
    Group,
    Agent,
    System,
}

/// Which instructions reach the accumulator registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Accumulators {
    Absent,
    /// Matrix instructions always sum in them, and only moves reach them otherwise.
    MatrixOnly,
    /// Matrix and memory instructions each choose between the two kinds of register.
    Unified,
}

/// Chips that leave the same hazards to software. `lower::wait_states` lists those.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Pipeline {
    Vega,
    Cdna1,
    Cdna2,
    Cdna3,
    Cdna4,
    Rdna2,
    Rdna3,
    /// RDNA 3.5.
    Rdna3Half,
    Rdna4,
}

/// The counters of memory instructions in flight.
#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct WaitCounters {
    /// Where `s_waitcnt` keeps the low and the high bits of `vmcnt`, as the lowest bit and width.
    pub(crate) vector_fields: [(u32, u32); 2],
    /// Likewise for `lgkmcnt`. The width also bounds the LDS instructions in flight.
    pub(crate) lds_field: (u32, u32),
    /// Vector stores have a counter of their own.
    pub(crate) stores_apart: bool,
    /// The waits for a scalar, an LDS and a vector load, for messages.
    pub(crate) waits: [&'static str; 3],
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Caches {
    /// The scope of an access, by its cache bits. From the lowest, those are `glc`, `slc` and then
    /// `scc` or `dlc`; or `sc0`, `nt` and `sc1`; or the two bits of gfx12's `scope`.
    pub(crate) scopes: [Scope; 8],
    /// The cache bits with which a load that is no atomic misses the compute unit's cache.
    pub(crate) streaming: &'static [usize],
    /// A read-modify-write's cache bits give its scope too.
    pub(crate) scopes_atomics: bool,
    /// The GPU has several L2 caches, so a plain store reaches other work-groups only by a write-back.
    pub(crate) needs_write_back: bool,
    /// A release of system scope has an instruction of its own, a write-back.
    pub(crate) writes_back_for_host: bool,
    /// An atomic store of agent scope is encoded differently from a plain one.
    pub(crate) marks_atomic_stores: bool,
    /// The wait counters count a cache invalidation or write-back.
    pub(crate) counted: bool,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Arch {
    pub(crate) family: Family,
    /// The name under which its family's opcode map lists it.
    pub(crate) instruction_set: &'static str,
    pub(crate) pipeline: Pipeline,

    /// The lanes of its smallest wave. Every chip also runs waves of 64.
    pub(crate) fewest_lanes: u32,
    /// The most LDS for one work-group.
    pub(crate) lds_bytes: u32,
    /// The most scratch for one wave.
    pub(crate) scratch_bytes: u32,
    /// The vector registers that one SIMD shares among its waves.
    pub(crate) register_bytes: u32,
    /// The bytes of them in each unit that a kernel descriptor counts.
    pub(crate) register_granule: u32,
    pub(crate) accumulators: Accumulators,
    /// A run of vector registers must start at an even one.
    pub(crate) aligns_registers: bool,

    /// The most argument words that can arrive in registers.
    pub(crate) preloaded_words: usize,
    /// A work-item's three ids share `v0`.
    pub(crate) packs_item_ids: bool,
    /// The work-group's and the wave's ids arrive in `ttmp7` to `ttmp9`.
    pub(crate) ids_in_trap_registers: bool,
    /// Hardware sets up the scratch base, and a scratch instruction says whether it adds a vector.
    pub(crate) architected_scratch: bool,

    /// Without these bits in `MODE`, a clamp always turns a NaN into 0.
    pub(crate) has_ieee_mode: bool,
    /// Every 16-bit result leaves the register's other half alone.
    pub(crate) keeps_halves: bool,
    /// A vector load into half of a register may undo a write to the other half that overtakes it.
    pub(crate) half_loads_disturb_other_half: bool,
    /// `v_cmpx` writes a scalar register as well as `EXEC`.
    pub(crate) cmpx_writes_mask: bool,
    /// `ds_bpermute_b32` reaches across the halves of a wave of 64.
    pub(crate) permutes_whole_wave: bool,
    /// Matrix and dot products of 16-bit floats flush denormal operands and results.
    pub(crate) half_products_flush: bool,
    /// In a double-precision matrix instruction, `blgp` negates the operands.
    pub(crate) negates_matrices: bool,

    pub(crate) has_sram_ecc: bool,
    pub(crate) has_images: bool,
    /// A single-precision atomic add on global memory flushes denormals.
    pub(crate) atomic_add_flushes: bool,
    /// A scratch instruction faults if it adds a negative offset to a scalar register.
    pub(crate) negative_scratch_offset_faults: bool,
    /// A compare-and-swap on LDS takes the value to compare with first.
    pub(crate) lds_compares_first: bool,
    /// The most bytes for each lane that a load can send straight to LDS.
    pub(crate) bytes_into_lds: u8,
    /// A formatted store repeats its first component in those that it lacks, rather than zeros.
    pub(crate) stores_repeat_first_component: bool,
    /// `s_barrier` first waits for every memory instruction in flight, and Tensile relies on it.
    pub(crate) barrier_waits: bool,
    pub(crate) counters: WaitCounters,
    pub(crate) caches: Caches,
}

const KIB: u32 = 1024;

const GFX906: Arch = {
    use Scope::*;
    Arch {
        family: Family::Gfx9,
        instruction_set: "gfx906",
        pipeline: Pipeline::Vega,
        fewest_lanes: 64,
        lds_bytes: 64 * KIB,
        scratch_bytes: 8191 * KIB,
        register_bytes: 64 * KIB,
        register_granule: KIB,
        accumulators: Accumulators::Absent,
        aligns_registers: false,
        preloaded_words: 0,
        packs_item_ids: false,
        ids_in_trap_registers: false,
        architected_scratch: false,
        has_ieee_mode: true,
        keeps_halves: false,
        half_loads_disturb_other_half: false,
        cmpx_writes_mask: true,
        permutes_whole_wave: true,
        half_products_flush: false,
        negates_matrices: false,
        has_sram_ecc: true,
        has_images: true,
        atomic_add_flushes: true,
        negative_scratch_offset_faults: true,
        lds_compares_first: true,
        bytes_into_lds: 4,
        stores_repeat_first_component: false,
        barrier_waits: true,
        counters: WaitCounters {
            vector_fields: [(0, 4), (14, 2)],
            lds_field: (8, 4),
            stores_apart: false,
            waits: ["s_waitcnt lgkmcnt(0)", "s_waitcnt lgkmcnt", "s_waitcnt vmcnt"],
        },
        caches: Caches {
            // Together, `glc` and `slc` only mean that the data will not be needed again.
            scopes: [Wave, Agent, Wave, Wave, System, System, System, System],
            streaming: &[3],
            scopes_atomics: false,
            needs_write_back: false,
            writes_back_for_host: false,
            marks_atomic_stores: false,
            counted: true,
        },
    }
};

const GFX908: Arch = Arch {
    instruction_set: "gfx908",
    pipeline: Pipeline::Cdna1,
    accumulators: Accumulators::MatrixOnly,
    barrier_waits: false,
    ..GFX906
};

const GFX90A: Arch = Arch {
    instruction_set: "gfx90a",
    pipeline: Pipeline::Cdna2,
    register_bytes: 128 * KIB,
    register_granule: 2 * KIB,
    accumulators: Accumulators::Unified,
    aligns_registers: true,
    preloaded_words: 16,
    packs_item_ids: true,
    half_products_flush: true,
    caches: Caches { writes_back_for_host: true, ..GFX908.caches },
    ..GFX908
};

const GFX942: Arch = {
    use Scope::*;
    Arch {
        instruction_set: "gfx942",
        pipeline: Pipeline::Cdna3,
        architected_scratch: true,
        half_products_flush: false,
        negates_matrices: true,
        has_images: false,
        atomic_add_flushes: false,
        caches: Caches {
            scopes: [Wave, Group, Wave, Group, Agent, System, Agent, System],
            streaming: &[],
            scopes_atomics: false,
            needs_write_back: true,
            writes_back_for_host: true,
            marks_atomic_stores: true,
            counted: true,
        },
        ..GFX90A
    }
};

const GFX950: Arch = Arch {
    instruction_set: "gfx950",
    pipeline: Pipeline::Cdna4,
    lds_bytes: 160 * KIB,
    bytes_into_lds: 16,
    ..GFX942
};

const GFX1030: Arch = {
    use Scope::*;
    Arch {
        family: Family::Gfx10,
        instruction_set: "gfx1030",
        pipeline: Pipeline::Rdna2,
        fewest_lanes: 32,
        register_bytes: 128 * KIB,
        keeps_halves: true,
        cmpx_writes_mask: false,
        permutes_whole_wave: false,
        has_sram_ecc: false,
        negative_scratch_offset_faults: false,
        barrier_waits: false,
        counters: WaitCounters { lds_field: (8, 6), stores_apart: true, ..GFX906.counters },
        caches: Caches {
            scopes: [Wave, Group, Wave, Wave, Wave, Agent, Wave, Wave],
            streaming: &[3, 7],
            counted: false,
            ..GFX906.caches
        },
        ..GFX906
    }
};

const GFX1102: Arch = {
    use Scope::*;
    Arch {
        family: Family::Gfx11,
        instruction_set: "gfx1100",
        pipeline: Pipeline::Rdna3,
        scratch_bytes: 32767 * 256,
        half_loads_disturb_other_half: true,
        packs_item_ids: true,
        architected_scratch: true,
        atomic_add_flushes: false,
        lds_compares_first: false,
        bytes_into_lds: 0,
        counters: WaitCounters {
            vector_fields: [(10, 6), (0, 0)],
            lds_field: (4, 6),
            ..GFX1030.counters
        },
        caches: Caches {
            scopes: [Wave, Agent, Wave, Wave, Wave, Agent, Wave, Wave],
            ..GFX1030.caches
        },
        ..GFX1030
    }
};

const GFX1100: Arch = Arch { register_bytes: 192 * KIB, ..GFX1102 };
const GFX1150: Arch = Arch { instruction_set: "gfx1151", pipeline: Pipeline::Rdna3Half, ..GFX1102 };
const GFX1151: Arch = Arch { register_bytes: 192 * KIB, ..GFX1150 };

const GFX1201: Arch = {
    use Scope::*;
    Arch {
        family: Family::Gfx12,
        instruction_set: "gfx1201",
        pipeline: Pipeline::Rdna4,
        scratch_bytes: 262_143 * 256,
        ids_in_trap_registers: true,
        has_ieee_mode: false,
        half_loads_disturb_other_half: false,
        permutes_whole_wave: true,
        stores_repeat_first_component: true,
        counters: WaitCounters {
            waits: ["s_wait_kmcnt 0", "s_wait_dscnt", "s_wait_loadcnt"],
            ..GFX1100.counters
        },
        caches: Caches {
            scopes: [Wave, Group, Agent, System, Wave, Group, Agent, System],
            streaming: &[],
            scopes_atomics: true,
            needs_write_back: false,
            writes_back_for_host: true,
            marks_atomic_stores: true,
            counted: true,
        },
        ..GFX1100
    }
};

/// A chip that the emulator implements, with its settings.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Target {
    name: &'static str,
    pub(crate) arch: &'static Arch,
    /// With error correction on, registers are written whole, so a D16 load clears the other half.
    pub(crate) sram_ecc: bool,
}

impl Target {
    /// Every chip.
    pub const ALL: [Self; 22] = [
        Self::new("gfx90a", &GFX90A),
        Self::new("gfx942", &GFX942),
        Self::new("gfx950", &GFX950),
        Self::new("gfx906", &GFX906),
        Self::new("gfx908", &GFX908),
        Self::new("gfx1030", &GFX1030),
        Self::new("gfx1031", &GFX1030),
        Self::new("gfx1032", &GFX1030),
        Self::new("gfx1033", &GFX1030),
        Self::new("gfx1034", &GFX1030),
        Self::new("gfx1035", &GFX1030),
        Self::new("gfx1036", &GFX1030),
        Self::new("gfx1100", &GFX1100),
        Self::new("gfx1101", &GFX1100),
        Self::new("gfx1102", &GFX1102),
        Self::new("gfx1103", &GFX1102),
        Self::new("gfx1150", &GFX1150),
        Self::new("gfx1151", &GFX1151),
        Self::new("gfx1152", &GFX1150),
        Self::new("gfx1153", &GFX1150),
        Self::new("gfx1200", &GFX1201),
        Self::new("gfx1201", &GFX1201),
    ];

    const fn new(name: &'static str, arch: &'static Arch) -> Self {
        Self { name, arch, sram_ecc: arch.has_sram_ecc }
    }

    /// Looks up a name such as `gfx90a:sramecc-:xnack-`. A chip that has SRAM ECC has it on, unless
    /// the name turns it off.
    pub fn from_name(name: &str) -> Option<Self> {
        let mut parts = name.split(':');
        let processor = parts.next()?;
        let target = Self::ALL.into_iter().find(|target| target.name == processor)?;
        Some(Self {
            sram_ecc: target.sram_ecc && parts.all(|feature| feature != "sramecc-"),
            ..target
        })
    }

    /// Whether it has image instructions.
    pub fn has_images(self) -> bool {
        self.arch.has_images
    }

    /// LLVM's name for the processor.
    pub fn name(self) -> &'static str {
        self.name
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target")
            .field("name", &self.name)
            .field("sram_ecc", &self.sram_ecc)
            .finish()
    }
}
