//! Options that several commands share.

use std::path::PathBuf;

use doorbell_sim::Profile;

/// Which GPUs to simulate.
#[derive(clap::Args)]
pub(crate) struct DeviceOptions {
    /// The GPU to simulate: a processor such as gfx942 or gfx1100, a product such as mi300x or
    /// rx7900xtx, or a profile in TOML [default: gfx90a]
    #[arg(long, value_name = "NAME|FILE")]
    device: Option<PathBuf>,

    /// How many GPUs to simulate; 0 is allowed [default: 1]
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
}

impl DeviceOptions {
    pub(crate) fn profile(&self) -> doorbell::Result<Profile> {
        self.device.as_ref().map_or_else(|| Ok(Profile::default()), Profile::load)
    }

    pub(crate) fn is_given(&self) -> bool {
        self.device.is_some() || self.gpus.is_some()
    }

    pub(crate) fn gpus(&self) -> u32 {
        self.gpus.unwrap_or(1)
    }
}
