//! How a simulator is set up.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use doorbell::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::host::{Host, Threads};
use crate::machine::{Hooks, Machine};
use crate::{Fault, Profile, Sim, Suppressions};

const MAX_THREADS: u32 = 1024;

/// How much is checked. Memory bounds are always enforced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Checks {
    /// Nothing more.
    Off,
    /// The queue protocol, packets, lifetimes, copies and hangs, but not what kernels touch or do.
    Launch,
    /// Everything.
    #[default]
    All,
}

impl fmt::Display for Checks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["off", "launch", "all"][*self as usize])
    }
}

impl FromStr for Checks {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let level = [Self::All, Self::Launch, Self::Off]
            .into_iter()
            .find(|it| it.to_string().eq_ignore_ascii_case(text));
        level.ok_or_else(|| {
            Error::new(
                ErrorKind::InvalidArgument,
                "read the checks",
                format!("{text:?} is not all, launch or off"),
            )
        })
    }
}

#[derive(Clone)]
pub(crate) struct Config {
    pub(crate) profile: Profile,
    pub(crate) gpus: u32,
    pub(crate) checks: Checks,
    pub(crate) seed: u64,
    pub(crate) threads: u32,
    pub(crate) faults: Vec<Fault>,
    pub(crate) suppressions: Suppressions,
    pub(crate) hang_timeout: Option<Duration>,
    pub(crate) first_packet_id: u64,
    pub(crate) trace: Option<PathBuf>,
    pub(crate) narrate: bool,
    pub(crate) hooks: Option<Arc<dyn Hooks>>,
    /// Whether the seed decides, for each packet, when its slot is given back.
    pub(crate) seeded_release: bool,
    pub(crate) count_fault_points: bool,
    // These follow from the above, and are kept ready for the hot paths.
    pub(crate) eager: bool,
    pub(crate) early_release: bool,
    pub(crate) tells_waits: bool,
    /// A mutant of the packet processor, which moves the read index before it resets the slot.
    #[cfg(test)]
    pub(crate) hasty_processor: bool,
}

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
    pub(crate) config: Config,
}

impl Default for Builder {
    fn default() -> Self {
        static CORES: LazyLock<u32> =
            LazyLock::new(|| std::thread::available_parallelism().map_or(1, |it| it.get() as u32));
        let config = Config {
            profile: Profile::default(),
            gpus: 1,
            checks: Checks::All,
            seed: 0,
            threads: CORES.min(MAX_THREADS),
            faults: Vec::new(),
            suppressions: Suppressions::default(),
            hang_timeout: Some(Duration::from_secs(5)),
            first_packet_id: 0,
            trace: None,
            narrate: false,
            hooks: None,
            seeded_release: false,
            count_fault_points: false,
            eager: false,
            early_release: false,
            tells_waits: false,
            #[cfg(test)]
            hasty_processor: false,
        };
        Self { config }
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
    /// still, before it is diagnosed and fails with [`ErrorKind::Hang`]. The default is 5 seconds.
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
        self.with(|it| it.narrate = record)
    }

    /// Starts the simulator on OS threads.
    #[track_caller]
    pub fn build(self) -> Result<Sim> {
        self.build_on()
    }

    #[track_caller]
    pub(crate) fn build_on<H: Host>(self) -> Result<Sim<H>> {
        match self.start(H::SCHEDULER) {
            Ok(machine) => Ok(Sim::from_machine(machine)),
            Err(error) => Err(error.here()),
        }
    }

    /// Starts a bare machine for a program in another language. It has no watchdog of its own.
    #[doc(hidden)]
    pub fn build_machine(self, hooks: Arc<dyn Hooks>) -> Result<Arc<Machine>> {
        use crate::host::sealed::Sealed;
        self.with(|it| (it.hooks, it.hang_timeout) = (Some(hooks), None)).start(Threads::SCHEDULER)
    }

    fn start(self, host: crate::host::Dyn) -> Result<Arc<Machine>> {
        let mut config = self.config;
        let refuse = |why| Err(Error::new(ErrorKind::InvalidArgument, "start the simulator", why));
        if !(1..=MAX_THREADS).contains(&config.threads) {
            return refuse(format!(
                "{} threads are not between 1 and {MAX_THREADS}",
                config.threads
            ));
        } else if config.first_packet_id >> 62 != 0 {
            return refuse(format!(
                "the first packet id {} is not below 2^62",
                config.first_packet_id
            ));
        }
        config.eager = config.faults.contains(&Fault::EagerPickup);
        config.early_release = config.faults.contains(&Fault::EarlyReadIndex);
        config.tells_waits = config.narrate || config.trace.is_some();
        Machine::start(config, host)
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Config { profile, gpus, checks, seed, faults, .. } = &self.config;
        let mut fields = f.debug_struct("Builder");
        fields.field("device", &profile.name).field("gpus", gpus).field("checks", checks);
        fields.field("seed", seed).field("faults", faults).finish_non_exhaustive()
    }
}
