//! What a simulated GPU says about itself, and which features it has.

mod built_in;
mod chip;
mod file;

use std::path::Path;

use doorbell::Result;
use serde::{Deserialize, Serialize};

pub use self::chip::Chip;
use crate::base::settings::{self, Parsed};

/// A model of GPU. Sizes are in bytes.
///
/// ```
/// use doorbell_sim::Profile;
///
/// let profile = Profile::from_toml("version = 2\nbase = 'mi210'\ndevice_memory = '2 GiB'")?;
/// assert_eq!((profile.compute_units, profile.device_memory), (104, 2 << 30));
/// # Ok::<(), doorbell::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Profile {
    /// The name of the profile.
    pub name: String,
    /// The processor and its features, such as `gfx90a:sramecc+:xnack-`.
    pub target: String,
    /// A second ISA to list, as newer ROCr does. HIP 6.3 refuses a GPU that has two.
    pub generic_target: Option<String>,
    /// The name it is sold under.
    pub product_name: String,
    /// The PCI device id.
    pub chip_id: u32,
    /// The revision of the chip.
    pub asic_revision: u32,
    /// Compute units. HIP and OpenMP size their grids by them.
    pub compute_units: u32,
    /// SIMD units in a compute unit.
    pub simds_per_cu: u32,
    /// Shader engines.
    pub shader_engines: u32,
    /// Shader arrays in an engine.
    pub shader_arrays: u32,
    /// The most waves on one compute unit.
    pub waves_per_cu: u32,
    /// Work-items in a wave.
    pub wavefront_size: u32,
    /// The clock rate that it reports.
    pub clock_mhz: u32,
    /// The data caches from L1 to L4, with zero for none.
    pub cache_sizes: [u32; 4],
    /// The size of a cache line.
    pub cache_line_size: u32,
    /// The version of the packet processor's firmware.
    pub firmware: u32,
    /// The version of the copy engines' firmware.
    pub sdma_firmware: u32,
    /// Whether it reports that it shares a package with the CPU.
    pub apu: bool,
    /// Whether it reports coherent access from the host.
    pub coherent_host_access: bool,
    /// The capacity that each GPU's global pools share.
    pub device_memory: u64,
    /// The capacity that the CPU's pools share.
    pub host_memory: u64,
    /// The group memory (LDS) that one work-group may use.
    pub group_memory: u32,
    /// Whether the GPU owns a fine-grained pool.
    pub fine_device_pool: bool,
    /// The most queues at once on one GPU.
    pub queues_max: u32,
    /// The fewest slots in a queue.
    pub queue_min_size: u32,
    /// The most slots in a queue.
    pub queue_max_size: u32,
    /// Whether a queue under the minimum is rounded up, as the HSA specification says, and not
    /// refused, as ROCr does.
    pub round_up_small_queues: bool,
    /// Whether the CPU can be granted access to device memory.
    pub large_bar: bool,
    /// Whether addresses can be reserved and mapped.
    pub virtual_memory: bool,
    /// Whether GPUs can be granted each other's memory.
    pub peer_access: bool,
    /// Whether HSAIL is compiled, where the programs for that are installed.
    pub finalizer: bool,
    /// Whether it runs barrier-value packets.
    pub barrier_value: bool,
    /// Whether it has cooperative queues.
    pub cooperative_queues: bool,
}

/// The small `gfx90a`.
impl Default for Profile {
    fn default() -> Self {
        built_in::gfx90a()
    }
}

const READ: &str = "read a device profile";

impl Profile {
    /// The names that [`built_in`](Self::built_in) knows.
    pub const BUILT_IN: &[&str] = &built_in::NAMES;

    /// A built-in profile, by its name in any letter case.
    ///
    /// Those named for a processor, such as `gfx90a` or `gfx1100`, are small, with 4 compute units
    /// and 16 GiB. The others, such as `mi300x` or `rx7900xtx`, carry the values of real products.
    pub fn built_in(name: &str) -> Option<Self> {
        let index = Self::BUILT_IN.iter().position(|known| settings::same_name(known, name))?;
        Some(built_in::make(index))
    }

    /// Reads `version = 2`, an optional `base` that names a built-in profile, and any fields of
    /// this type to override. With `version = 1`, `large_bar` is not taken from the base.
    #[track_caller]
    pub fn from_toml(text: &str) -> Result<Self> {
        match file::parse(text, "custom") {
            Ok(profile) => Ok(profile),
            Err(problem) => Err(settings::refusal(READ, None, &problem)),
        }
    }

    /// The built-in profile of that name if there is one, and otherwise the TOML file at that path.
    #[track_caller]
    pub fn load(name_or_path: impl AsRef<Path>) -> Result<Self> {
        let path = name_or_path.as_ref();
        let name = path.to_string_lossy();
        if let Some(profile) = Self::built_in(&name) {
            return Ok(profile);
        }
        if !name.contains(['/', '.']) && !path.exists() {
            let unknown = settings::unknown("device", &name, Self::BUILT_IN.iter().copied());
            let problem = format!("{unknown} (give {} or a TOML file)", Self::BUILT_IN.join(", "));
            return Err(settings::refusal(READ, None, &problem));
        }
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        match settings::read_text(path).and_then(|text| file::parse(&text, &stem)) {
            Ok(profile) => Ok(profile),
            Err(problem) => Err(settings::refusal(READ, Some(path), &problem)),
        }
    }

    /// Checks that every field is within the limits that the simulator supports.
    #[track_caller]
    pub fn validate(&self) -> Result<()> {
        match self.check() {
            Ok(()) => Ok(()),
            Err((_, problem)) => Err(settings::refusal("use a device profile", None, &problem)),
        }
    }

    /// The processor with no features, such as `gfx90a`.
    pub fn processor(&self) -> &str {
        self.target.split(':').next().unwrap_or_default()
    }

    /// The first field that is out of bounds, and why.
    fn check(&self) -> Result<(), (&'static str, String)> {
        macro_rules! require {
            ($($field:ident: $rule:ident($($limit:expr),*);)*) => {$(
                let field = stringify!($field);
                $rule(&self.$field $(, $limit)*)
                    .map_err(|rule| (field, format!("`{field}` must be {rule}")))?;
            )*};
        }
        require! {
            target: target();
            product_name: attribute_text();
            compute_units: within(1, 1024);
            simds_per_cu: within(1, 16);
            shader_engines: within(1, 256);
            shader_arrays: within(1, 16);
            waves_per_cu: within(16, 256);
            wavefront_size: power_of_two(32, 64);
            clock_mhz: within(1, 100_000);
            cache_line_size: power_of_two(16, 4096);
            device_memory: within(4096, 1 << 40);
            host_memory: within(4096, 16 << 40);
            group_memory: within(1024, 1 << 20);
            queues_max: within(1, 4096);
            queue_max_size: power_of_two(1, 1 << 20);
            queue_min_size: power_of_two(1, self.queue_max_size);
        }
        self.generic_target
            .as_deref()
            .map_or(Ok(()), target)
            .map_err(|rule| ("generic_target", format!("`generic_target` must be {rule}")))
    }
}

fn within<T: PartialOrd + std::fmt::Display>(value: &T, least: T, most: T) -> Parsed<()> {
    if least <= *value && *value <= most {
        return Ok(());
    }
    Err(format!("from {least} to {most}, not {value}"))
}

fn power_of_two(value: &u32, least: u32, most: u32) -> Parsed<()> {
    if value.is_power_of_two() && (least..=most).contains(value) {
        return Ok(());
    }
    Err(format!("a power of two from {least} to {most}, not {value}"))
}

/// HSA hands names out in 64-byte C strings.
fn attribute_text(text: &str) -> Parsed<()> {
    if text.len() < 64 && !text.contains(char::is_control) {
        return Ok(());
    }
    Err("at most 63 bytes, with no control characters".into())
}

fn target(text: &str) -> Parsed<()> {
    let mut parts = text.split(':');
    let model = parts.next().and_then(|processor| processor.strip_prefix("gfx")).unwrap_or("");
    let is_model = (3..24).contains(&model.len())
        && model.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'z' | b'-'));
    let mut features = parts.peekable();
    for known in ["sramecc", "xnack"] {
        features.next_if(|feature| feature.strip_suffix(['+', '-']) == Some(known));
    }
    if is_model && features.next().is_none() {
        return Ok(());
    }
    Err("a processor and optional features, in the form `gfx90a:sramecc+:xnack-`".into())
}
