//! What `doorbell run` tells each process.

use doorbell::{Error, ErrorKind};
use doorbell_sim::{Builder, Checks, Profile, Suppressions};
use serde::{Deserialize, Serialize};

/// Whether this host can step through a store.
const CAN_TRAP_STORES: bool = cfg!(target_arch = "x86_64");

/// How each process sets up its simulator.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// The model of GPU.
    pub profile: Profile,
    /// How many GPUs.
    pub gpus: u32,
    /// What is checked.
    pub checks: Checks,
    /// The seed of the device's choices.
    pub seed: u64,
    /// Faults to inject, as the user wrote them.
    pub faults: Vec<String>,
    /// Threads that run kernels, if not one for each core.
    pub threads: Option<u32>,
    /// Whether each host store to a ring is watched.
    pub trap_stores: bool,
    /// Whether a process goes on after a kernel or copy has touched bad memory.
    pub keep_going: bool,
    /// Whether what is alive at the end is reported.
    pub leaks: bool,
    /// Whether known faults of ROCm's own kernels are shown as warnings, and not only counted.
    pub show_known: bool,
    /// Findings to hide.
    pub suppressions: Suppressions,
    /// Whether a timeline is recorded.
    pub trace: bool,
}

/// What a process gets outside `doorbell run`.
impl Default for Settings {
    fn default() -> Self {
        Self {
            profile: Profile::default(),
            gpus: 1,
            checks: Checks::All,
            seed: 0,
            faults: Vec::new(),
            threads: None,
            trap_stores: false,
            keep_going: false,
            leaks: false,
            show_known: false,
            suppressions: Suppressions::default(),
            trace: false,
        }
    }
}

impl Settings {
    /// Checks what a process would otherwise fail on at `hsa_init`.
    pub fn validate(&self) -> doorbell::Result<()> {
        if self.trap_stores && !CAN_TRAP_STORES {
            return Err(Error::new(ErrorKind::Unsupported, "trap stores", "that needs x86-64"));
        }
        self.builder()?.build().map(drop)
    }

    /// Follows `HSA_XNACK`, as ROCr does on the chips that can retry a page fault. Returns whether
    /// GPUs can then reach ordinary host memory.
    pub(crate) fn follow_xnack(&mut self) -> bool {
        let (profile, choice) = (&mut self.profile, std::env::var("HSA_XNACK").unwrap_or_default());
        match &*choice {
            "1" => profile.target = profile.target.replace("xnack-", "xnack+"),
            "0" => profile.target = profile.target.replace("xnack+", "xnack-"),
            _ => {}
        }
        profile.target.contains("xnack+") || profile.apu && choice != "0"
    }

    pub(crate) fn builder(&self) -> doorbell::Result<Builder> {
        let mut builder = Builder::default()
            .device(self.profile.clone())
            .gpus(self.gpus)
            .checks(self.checks)
            .seed(self.seed)
            .suppress(self.suppressions.clone());
        if let Some(threads) = self.threads {
            builder = builder.threads(threads);
        }
        self.faults.iter().try_fold(builder, |builder, fault| Ok(builder.inject(fault.parse()?)))
    }
}
