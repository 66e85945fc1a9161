//! A launch's parameters, and the state that they give each new wave.

use super::wave::{Wave, mode};
use crate::arch::{Arch, Family};
use crate::base::memory::SCRATCH_BASE;
use crate::base::report::{FaultKind, Site};
use crate::base::vector::each_lane;
use crate::instruction::registers::{DISCARD, FLAT_SCRATCH, TTMP};

const MAX_GROUP_ITEMS: u32 = 1024;
/// Word 3 of the scratch buffer descriptor: 4-byte elements, index stride 64, add the lane id.
const SCRATCH_DESCRIPTOR_FLAGS: u32 = 0x00EA_4FAC;
/// The scalar registers taken by each user input, in the order of the descriptor's enable bits.
const USER_INPUT_SIZES: [usize; 7] = [4, 2, 2, 2, 2, 2, 1];

/// Everything that the command processor knows about one dispatch.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The kernel descriptor's bytes.
    pub descriptor: [u8; 64],
    /// Where the descriptor is. The entry point is relative to it.
    pub descriptor_address: u64,
    /// The grid, in work-items.
    pub grid: [u32; 3],
    /// The work-group, in work-items.
    pub workgroup: [u16; 3],
    /// Bytes of LDS for each work-group.
    pub group_segment_size: u32,
    /// Bytes of scratch for each work-item.
    pub private_segment_size: u32,
    /// Where the kernel's arguments are.
    pub kernarg_address: u64,
    /// Where the dispatch packet is.
    pub packet_address: u64,
    /// Where the queue's structure is.
    pub queue_address: u64,
    /// The packet's index in its queue.
    pub dispatch_id: u64,
    /// Chooses the order in which a work-group's waves run.
    pub seed: u64,
    /// Whether to run the in-kernel checks and record the footprint.
    pub checks: bool,
    /// Its work-groups may meet at grid-wide barriers.
    pub is_cooperative: bool,
    /// How many work-groups the hardware would hold at once.
    pub resident_groups: u32,
}

impl Launch {
    /// The lanes in each wave of the kernel that has this descriptor.
    pub fn lanes(descriptor: &[u8; 64]) -> u32 {
        if descriptor[57] & 4 != 0 { 32 } else { 64 }
    }

    fn word(&self, offset: usize) -> u32 {
        let bytes = &self.descriptor;
        u32::from_le_bytes([bytes[offset], bytes[offset + 1], bytes[offset + 2], bytes[offset + 3]])
    }

    fn rsrc1(&self) -> u32 {
        self.word(48)
    }

    fn rsrc2(&self) -> u32 {
        self.word(52)
    }

    fn properties(&self) -> u32 {
        self.word(56) & 0xFFFF
    }

    /// Whether a work-group's waves may run on both halves of an RDNA processor.
    pub(crate) fn spans_two_units(&self, arch: &Arch) -> bool {
        arch.fewest_lanes == 32 && self.rsrc1() & 1 << 29 != 0
    }

    pub(crate) fn kernarg_size(&self) -> u32 {
        self.word(8)
    }

    /// The address and number of the argument dwords that are preloaded into registers.
    pub(crate) fn preload(&self) -> (u64, usize) {
        let field = self.word(56) >> 16;
        (self.kernarg_address.wrapping_add(u64::from(field >> 7) * 4), field as usize & 127)
    }

    pub(crate) fn entry(&self) -> u64 {
        let offset = u64::from(self.word(16)) | u64::from(self.word(20)) << 32;
        // The first 256 bytes of a preloading kernel are for firmware that cannot preload.
        let skip = if self.preload().1 > 0 { 256 } else { 0 };
        self.descriptor_address.wrapping_add(offset).wrapping_add(skip)
    }

    pub(crate) fn private_size(&self) -> u32 {
        self.private_segment_size.next_multiple_of(4)
    }

    /// Which of x, y and z the kernel wants in `v0`, as a mask of the packed ids.
    #[inline]
    pub(crate) fn item_id_mask(&self) -> u32 {
        (1 << (10 * ((self.rsrc2() >> 11 & 3).min(2) + 1))) - 1
    }

    /// Refuses what hardware could not launch, and counts the work-groups.
    pub(crate) fn validate(&self, arch: &Arch) -> Result<Geometry, FaultKind> {
        let bad = |why| FaultKind::BadLaunch { why };
        let size = self.workgroup.map(u32::from);
        let items = size.iter().map(|&n| u64::from(n)).product::<u64>();
        if items == 0 || items > u64::from(MAX_GROUP_ITEMS) {
            return Err(bad("a work-group must hold 1 to 1024 work-items"));
        }
        if self.group_segment_size > arch.lds_bytes {
            return Err(bad("the group segment is larger than the chip's LDS"));
        }
        let lanes = Self::lanes(&self.descriptor);
        if lanes < arch.fewest_lanes || self.preload().1 > arch.preloaded_words {
            return Err(FaultKind::BadDescriptor);
        }
        if u64::from(self.private_segment_size) * u64::from(lanes) > arch.scratch_bytes.into() {
            return Err(FaultKind::ScratchTooLarge);
        }
        // An RDNA work-group is confined to two SIMDs unless it asks for a whole processor.
        let simds = if arch.fewest_lanes == 32 && !self.spans_two_units(arch) { 2 } else { 4 };
        let bytes = arch.register_granule * ((self.rsrc1() & 63) + 1);
        if (items as u32).div_ceil(simds * lanes) * bytes > arch.register_bytes {
            return Err(FaultKind::TooManyRegisters);
        }
        let groups = [0, 1, 2].map(|d| match size[d] {
            1 => self.grid[d],
            size => self.grid[d].div_ceil(size),
        });
        let count = (u64::from(groups[0]) * u64::from(groups[1]))
            .checked_mul(u64::from(groups[2]))
            .filter(|&count| count < 1 << 63)
            .ok_or(bad("the grid holds more than 2^63 work-groups"))?;
        Ok(Geometry { grid: self.grid, size, groups, count, lanes })
    }

    /// What hardware gives every wave.
    pub(crate) fn start(&self, arch: &Arch, preloaded: &[u32]) -> Start {
        let mut s = [0; START_WORDS];
        let split = |value: u64| [value as u32, (value >> 32) as u32, 0, 0];
        let mut next = 0;
        let mut enabled = self.properties() & 0x7F;
        while enabled != 0 {
            let input = enabled.trailing_zeros() as usize;
            enabled &= enabled - 1;
            let words = match input {
                0 => [0, (SCRATCH_BASE >> 32) as u32 | 1 << 31, !0, SCRATCH_DESCRIPTOR_FLAGS],
                1 => split(self.packet_address),
                2 => split(self.queue_address),
                3 => split(self.kernarg_address),
                4 => split(self.dispatch_id),
                5 => split(SCRATCH_BASE),
                _ => split(self.private_size().into()),
            };
            s[next..next + 4].copy_from_slice(&words);
            next += USER_INPUT_SIZES[input];
        }
        for (register, &word) in s[next..].iter_mut().zip(preloaded) {
            *register = word;
        }

        let rsrc2 = self.rsrc2();
        next = (rsrc2 >> 1 & 31) as usize;
        let [x, y, z, info, _] = [7, 8, 9, 10, 0].map(|bit| {
            if rsrc2 >> bit & 1 == 0 {
                return DISCARD;
            }
            // The last is the wave's offset into scratch, of which each has its own.
            (s[next], next) = (0, next + 1);
            next as u8 - 1
        });

        let rsrc1 = self.rsrc1();
        let mut mode = rsrc1 >> 12 & 0xFF
            | (rsrc1 >> 21 & 1) << 8
            | (rsrc1 >> 23 & 1) << 9
            | (rsrc1 >> 26 & 1) << 23;
        if !arch.has_ieee_mode {
            mode &= !(mode::IEEE | mode::DX10_CLAMP);
        }
        Start { s, ids: [x, y, z], info, mode, pc: self.entry() }
    }
}

/// The scalar registers that a launch can set: up to 31 of the user's, and five of the system's.
const START_WORDS: usize = 36;

/// The state that the waves of a work-group start with.
pub(crate) struct Start {
    s: [u32; START_WORDS],
    /// The register that says which wave of how many this is, or [`DISCARD`].
    info: u8,
    /// Likewise for those that give the work-group's place.
    ids: [u8; 3],
    mode: u32,
    pc: u64,
}

impl Start {
    /// Sets the registers that hardware initialises, apart from the work-items' ids and `EXEC`.
    #[inline(always)]
    pub(crate) fn apply(&self, arch: &Arch, place: &GroupPlace, wave: &mut Wave) {
        wave.s[..START_WORDS].copy_from_slice(&self.s);
        each_lane!(axis in 3 => wave.set_word(self.ids[axis], place.id[axis]));
        if self.info != DISCARD {
            let index = if arch.family == Family::Gfx9 { 0 } else { wave.index << 20 };
            wave.set_word(self.info, u32::from(wave.index == 0) << 31 | index | place.waves());
        }
        if arch.family == Family::Gfx9 && arch.architected_scratch {
            wave.set_pair(FLAT_SCRATCH, SCRATCH_BASE);
        }
        if arch.ids_in_trap_registers {
            wave.set_word(TTMP + 7, place.id[1] & 0xFFFF | place.id[2] << 16);
            wave.set_word(TTMP + 8, wave.index << 25);
            wave.set_word(TTMP + 9, place.id[0]);
        }
        (wave.mode, wave.pc) = (self.mode, self.pc);
    }
}

/// How a grid divides into work-groups.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Geometry {
    grid: [u32; 3],
    size: [u32; 3],
    groups: [u32; 3],
    pub(crate) count: u64,
    /// The lanes in a wave.
    lanes: u32,
}

impl Geometry {
    /// The work-group with this linear index, which is below `count`.
    #[inline]
    pub(crate) fn place(&self, index: u64) -> GroupPlace {
        let [x, y, _] = self.groups.map(u64::from);
        let id = if index < x {
            [index as u32, 0, 0]
        } else {
            [(index % x) as u32, (index / x % y) as u32, (index / x / y) as u32]
        };
        let size = [0, 1, 2].map(|d| self.size[d].min(self.grid[d] - id[d] * self.size[d]));
        let items = size[0] * size[1] * size[2];
        let waves = if self.lanes == 32 { items.div_ceil(32) } else { items.div_ceil(64) };
        GroupPlace { index, id, size, lanes: self.lanes, waves }
    }
}

/// One work-group's position in the grid.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct GroupPlace {
    pub(crate) index: u64,
    pub(crate) id: [u32; 3],
    /// Smaller than the launch's at the grid's edge.
    pub(crate) size: [u32; 3],
    /// The lanes in a wave.
    pub(crate) lanes: u32,
    waves: u32,
}

impl GroupPlace {
    pub(crate) fn items(&self) -> u32 {
        self.size[0] * self.size[1] * self.size[2]
    }

    #[inline(always)]
    pub(crate) fn waves(&self) -> u32 {
        self.waves
    }

    pub(crate) fn item(&self, wave: u32, lane: u32) -> [u32; 3] {
        let (flat, [x, y, _]) = (wave * self.lanes + lane, self.size);
        [flat % x, flat / x % y, flat / x / y]
    }

    pub(crate) fn site(&self, pc: u64, wave: u32, lane: u32) -> Site {
        Site { pc, group: self.id, item: self.item(wave, lane), wave, lane, callers: Vec::new() }
    }
}
