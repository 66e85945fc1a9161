//! Facts that follow from a profile's processor, and so are not set in its file.

use super::Profile;

const GIB: u64 = 1 << 30;
/// By the start of a processor's name: its family, and the memory bus and clock of its best-known
/// product. Any other processor gets gfx90a's.
const GENERATIONS: [(&str, u32, u32, u32); 8] = [
    ("gfx906", 141, 4096, 1000),
    ("gfx908", 141, 4096, 1200),
    ("gfx94", 141, 8192, 1300),
    ("gfx95", 141, 8192, 2000),
    ("gfx10", 143, 256, 1000),
    ("gfx110", 145, 384, 1250),
    ("gfx115", 150, 256, 1000),
    ("gfx12", 152, 256, 1260),
];

/// What the processor of a [`Profile`] is built from, and the limits that ROCr 7 sets on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Chip {
    /// The processor's major, minor and stepping numbers: 9, 0 and 10 for gfx90a.
    pub version: [u32; 3],
    /// Compute dies (XCCs).
    pub xccs: u32,
    /// The driver's number for the processor's family.
    pub family: u32,
    /// The width of the memory bus.
    pub memory_bus_bits: u32,
    /// The clock rate of the memory.
    pub memory_clock_mhz: u32,
    /// Addresses that a debugger can watch at once.
    pub watch_points: u32,
    /// Copy (SDMA) engines.
    pub copy_engines: u32,
    /// Whether engine 0 is kept from copying out of the GPU, to avoid a fault in the hardware.
    pub first_engine_only_uploads: bool,
    /// The size of the blocks that its memory is managed in.
    pub memory_block: u64,
    /// The most work-items in a work-group.
    pub workgroup_max_size: u16,
    /// The most fine-grained barriers in a work-group.
    pub fbarriers: u32,
    /// The `GRID_MAX_DIM` that is reported. The packet processor runs larger grids too.
    pub grid_max_dimensions: [u32; 3],
    /// The most bytes of scratch that one work-item can have.
    pub scratch_per_item: u32,
    /// The most bytes of scratch that all queues together can have.
    pub scratch_limit: u64,
    /// How much of that a queue may keep between dispatches, until the program sets another limit.
    /// It is 0 where the chip cannot give scratch back, and the limit then cannot be set.
    pub kept_scratch_limit: u64,
}

impl Profile {
    /// The facts that follow from the processor and its number of compute units.
    ///
    /// ```
    /// assert_eq!(doorbell_sim::Profile::load("mi300x")?.chip().xccs, 8);
    /// assert_eq!(doorbell_sim::Profile::load("gfx90a")?.chip().version, [9, 0, 10]);
    /// assert_eq!(doorbell_sim::Profile::load("gfx1201")?.chip().version, [12, 0, 1]);
    /// # Ok::<(), doorbell::Error>(())
    /// ```
    pub fn chip(&self) -> Chip {
        let is = |prefix| self.processor().starts_with(prefix);
        let units_per_xcc = [("gfx94", 38), ("gfx95", 32)].into_iter().find(|row| is(row.0));
        let xccs = units_per_xcc.map_or(1, |(_, units)| self.compute_units.div_ceil(units));
        let (_, family, memory_bus_bits, memory_clock_mhz) =
            GENERATIONS.into_iter().find(|row| is(row.0)).unwrap_or(("", 141, 4096, 1600));
        // A wave's scratch is counted in KiB, in 13 bits, and a work-item's in steps of 16 bytes.
        let scratch_per_item = (8191 * 1024 / self.wavefront_size.max(1)) / 16 * 16;
        let gives_scratch_back = is("gfx94") || is("gfx95");
        let digits = self.processor().trim_start_matches("gfx");
        let (major, rest) =
            digits.split_at_checked(digits.len().wrapping_sub(2)).unwrap_or_default();
        let rest = u32::from_str_radix(rest, 16).unwrap_or(0);
        Chip {
            version: [major.parse().unwrap_or(0), rest / 16, rest % 16],
            xccs,
            family,
            memory_bus_bits,
            memory_clock_mhz,
            watch_points: 4,
            copy_engines: 2,
            first_engine_only_uploads: self.processor() == "gfx90a",
            memory_block: 2 << 20,
            workgroup_max_size: 1024,
            fbarriers: 32,
            grid_max_dimensions: [i32::MAX as u32, 65_535, 65_535],
            scratch_per_item,
            scratch_limit: u64::from(xccs) * 4 * GIB,
            kept_scratch_limit: if gives_scratch_back { u64::from(xccs) * 3 * GIB } else { 0 },
        }
    }
}
