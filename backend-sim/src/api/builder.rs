//! How a simulator is set up.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use doorbell::Result;

use super::host::Host;
use super::sim::Sim;
use crate::base::{Allowances, Checks, Client, Config, Fault, Pacing, Profile, Suppressions};
use crate::hsail;
use crate::runtime::Machine;

/// Sets up a [`Sim`].
///
/// ```
/// use doorbell_sim::{Profile, Sim};
///
/// let sim = Sim::builder().device(Profile::load("mi300x")?).gpus(2).seed(7).build()?;
/// # Ok::<(), doorbell::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Builder {
    pub(super) config: Config,
}

impl Default for Builder {
    fn default() -> Self {
        Self { config: Config::new(|| hsail::availability().map(drop)) }
    }
}

impl Sim {
    /// One small gfx90a, with all checks on.
    ///
    /// # Panics
    /// If the system has no thread or memory to give. [`Builder::build`] returns that as an error.
    pub fn new() -> Self {
        Self::builder().build().expect("the default simulator starts")
    }

    /// For any other set-up.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Default for Sim {
    fn default() -> Self {
        Self::new()
    }
}

impl Builder {
    fn with(mut self, change: impl FnOnce(&mut Config)) -> Self {
        change(&mut self.config);
        self
    }

    /// What each GPU is. The default is a small gfx90a.
    pub fn device(self, profile: Profile) -> Self {
        self.with(|it| it.profile = profile)
    }

    /// How many GPUs there are, from 0 to 32. The default is 1.
    pub fn gpus(self, count: u32) -> Self {
        self.with(|it| it.gpus = count)
    }

    /// How much is checked. The default is everything.
    pub fn checks(self, checks: Checks) -> Self {
        self.with(|it| it.checks = checks)
    }

    /// Seeds the device's choices and random faults. The default is 0.
    pub fn seed(self, seed: u64) -> Self {
        self.with(|it| it.seed = seed)
    }

    /// How many threads may run kernels, from 1 to 1,024. The default is one for each core.
    pub fn threads(self, count: u32) -> Self {
        self.with(|it| it.threads = count)
    }

    /// Adds a fault.
    pub fn inject(self, fault: Fault) -> Self {
        self.with(|it| it.faults.push(fault))
    }

    /// Findings to leave out.
    pub fn suppress(self, suppressions: Suppressions) -> Self {
        self.with(|it| it.suppressions = suppressions)
    }

    /// How long a wait with no deadline may last, while the device and all awaited signals are
    /// still, before it is diagnosed and fails with [`ErrorKind::Hang`](doorbell::ErrorKind::Hang). The default is 5 seconds.
    pub fn hang_timeout(self, timeout: impl Into<Option<Duration>>) -> Self {
        self.with(|it| it.hang_timeout = timeout.into())
    }

    /// Where the indices of new queues start, below 2^62, to test arithmetic on large ids.
    pub fn first_packet_id(self, id: u64) -> Self {
        self.with(|it| it.first_packet_id = id)
    }

    /// Streams a timeline that Perfetto opens to this file.
    pub fn trace(self, path: impl Into<PathBuf>) -> Self {
        self.with(|it| it.trace = Some(path.into()))
    }

    /// Keeps the story of the run for [`Sim::steps`], and sends it to `tracing`.
    pub fn record_steps(self, record: bool) -> Self {
        self.with(|it| it.records_steps = record)
    }

    /// Starts the simulator on OS threads.
    #[track_caller]
    pub fn build(self) -> Result<Sim> {
        let _hidden = doorbell_host::Hidden::now();
        self.build_on()
    }

    #[track_caller]
    pub(super) fn build_on<H: Host>(self) -> Result<Sim<H>> {
        match Machine::start(self.config) {
            Ok(machine) => Ok(Sim::from_machine(machine)),
            Err(error) => Err(error.here()),
        }
    }
}

/// Starts a bare machine for a program in another language. It has no watchdog of its own.
/// One that `is_behind_driver` serves a real ROCr, whose kernel driver the caller simulates.
pub fn start_machine(
    Builder { config }: Builder,
    client: Option<Arc<dyn Client>>,
    is_behind_driver: bool,
) -> Result<Arc<Machine>> {
    let (pacing, allowances) = match (is_behind_driver, config.checks) {
        (true, _) => (Pacing::POLLING, config.allowances),
        (false, Checks::Off) => (Pacing::BRISK, Allowances::FOR_C),
        (false, _) => (Pacing::LATE, Allowances::FOR_C),
    };
    let config = match doorbell_host::process::has_caller() {
        true => Config { pacing: Pacing::NONE, threads: 1, records_steps: true, ..config },
        false => Config { pacing, ..config },
    };
    Machine::start(Config {
        has_unified_memory: client.as_ref().is_some_and(|it| it.has_unified_memory()),
        client,
        allowances,
        hang_timeout: None,
        records_dispatches: false,
        is_behind_driver,
        ..config
    })
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Config { profile, gpus, checks, seed, faults, .. } = &self.config;
        let mut fields = f.debug_struct("Builder");
        fields.field("device", &profile.name).field("gpus", gpus).field("checks", checks);
        fields.field("seed", seed).field("faults", faults).finish_non_exhaustive()
    }
}
