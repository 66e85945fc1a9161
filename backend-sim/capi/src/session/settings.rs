//! What `doorbell run` tells each process.

use doorbell::{Error, ErrorKind};
use doorbell_sim::{Builder, Checks, Profile, Suppressions};
use serde::{Deserialize, Serialize};

/// Whether this host can step through a store.
const CAN_TRAP_STORES: bool = cfg!(target_arch = "x86_64");

/// How a seed schedules the threads of each process.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Schedule {
    /// Whether a wait may time out, or a sleep end, while other threads could still run.
    pub racing_time_outs: bool,
}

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
    /// Set if that seed also decides which thread runs.
    pub schedule: Option<Schedule>,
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
            schedule: None,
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

    /// Gives the profile this process's target. Returns whether GPUs can reach ordinary host memory.
    pub(crate) fn follow_xnack(&mut self) -> bool {
        self.profile.target = target_under_xnack(&self.profile.target);
        self.profile.target.contains("xnack+") || self.profile.apu && xnack() != Some(false)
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

fn xnack() -> Option<bool> {
    std::env::var("HSA_XNACK").ok().filter(|it| it == "0" || it == "1").map(|it| it == "1")
}

/// A GPU's target once ROCr has followed `HSA_XNACK`, on the chips that can retry a page fault.
pub fn target_under_xnack(target: &str) -> String {
    match xnack() {
        Some(true) => target.replace("xnack-", "xnack+"),
        Some(false) => target.replace("xnack+", "xnack-"),
        None => target.to_owned(),
    }
}
