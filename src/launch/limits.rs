//! What one GPU accepts in a dispatch, and how much of it runs at once.

use crate::info::PoolKind;
use crate::{AgentId, KernelSymbol, Result, Runtime, discovery};

/// The most scratch that ROCr gives one wave. Asking for more stops the queue.
const MAX_WAVE_SCRATCH: u32 = 131_056 * 64;
/// A compute unit has this many barriers, and a work-group of several waves needs one.
const BARRIERS: u32 = 16;

/// What one GPU accepts in a dispatch.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most work-groups in each dimension.
    pub(super) groups: [u32; 3],
    pub(super) workgroup: [u16; 3],
    pub(super) workgroup_size: u32,
    pub(super) group_segment: u64,
    pub(super) private_segment: u64,
    /// The number in the processor's name, as hexadecimal: `0x90a` for gfx90a.
    processor: u32,
    waves_per_unit: u32,
    wave_size: u32,
}

impl Limits {
    /// Asks the runtime.
    #[track_caller]
    pub fn of(runtime: &impl Runtime, gpu: AgentId) -> Result<Self> {
        let agent = runtime.agent_info(gpu)?;
        let number = agent.name.strip_prefix("gfx").and_then(|it| u32::from_str_radix(it, 16).ok());
        // ROCr 7 reports 65,535 for y and z on every GPU. That counts work-groups, and binds only
        // from gfx12 on, where those two ids are 16 bits wide.
        let has_wide_ids = number.is_some_and(|number| number < 0x1200);
        let wave_size = agent.wavefront_size.max(32);
        Ok(Self {
            groups: if has_wide_ids { [u32::MAX; 3] } else { agent.grid_max_dimensions },
            workgroup: agent.workgroup_max_dimensions,
            workgroup_size: agent.workgroup_max_size,
            group_segment: discovery::pool(runtime, gpu, PoolKind::Group)?.size,
            private_segment: (MAX_WAVE_SCRATCH / wave_size).into(),
            processor: number.unwrap_or(0),
            waves_per_unit: agent.waves_per_compute_unit,
            wave_size,
        })
    }

    /// How many work-groups of this shape, each with `group_memory` bytes, fit on a compute unit.
    pub(crate) fn resident_groups(
        &self,
        kernel: &KernelSymbol,
        workgroup: [u16; 3],
        group_memory: u32,
    ) -> u32 {
        let wave_size = kernel.descriptor.map_or(self.wave_size, |it| it.wavefront_size());
        let waves = workgroup.map(u32::from).iter().product::<u32>().div_ceil(wave_size);
        let by_registers = kernel.descriptor.map_or(u32::MAX, |descriptor| {
            self.waves_by_registers(bytemuck::pod_read_unaligned(&descriptor.bytes()[48..52]))
        });
        let by_waves = self.waves_per_unit.min(by_registers) / waves;
        let by_barriers = if waves > 1 { BARRIERS } else { u32::MAX };
        // Group memory is handed out in blocks of 512 bytes.
        let by_memory =
            self.group_segment.checked_div(u64::from(group_memory).next_multiple_of(512));
        by_waves.min(by_barriers).min(by_memory.map_or(u32::MAX, |groups| groups as u32))
    }

    /// The waves that a compute unit has registers for, from a descriptor's `COMPUTE_PGM_RSRC1`.
    fn waves_by_registers(&self, resources: u32) -> u32 {
        let (vector_blocks, scalar_blocks) = ((resources & 63) + 1, (resources >> 6 & 15) + 1);
        if self.processor < 0x1000 {
            // A SIMD has 64 blocks of vector registers, and 800 scalar ones, in sixteens.
            return 4 * (64 / vector_blocks).min(800 / (8 * scalar_blocks).next_multiple_of(16));
        }
        // From here on scalar registers are no limit. A block is 8 registers of 32 lanes.
        let (file, granule) = match self.processor {
            ..0x1030 => (1024, 8),
            0x1100 | 0x1101 | 0x1151 | 0x1200 | 0x1201 => (1536, 24),
            _ => (1024, 16),
        };
        2 * (file / (8 * vector_blocks).next_multiple_of(granule))
    }
}
