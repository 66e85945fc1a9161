//! Everything that differs between two simulators. Hosts and clients differ only through this.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use doorbell::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::client::{Allowances, Client};
use super::errors::invalid;
use super::fault::{Fault, FaultPoint};
use super::finding::Severity;
use super::profile::Profile;
use super::suppress::Suppressions;

const MAX_THREADS: u32 = 1024;
/// Sets of agents are the bits of one word.
const MAX_GPUS: u32 = 32;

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

/// How the device and waits use real time. It changes speed, and what a snapshot happens to see.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pacing {
    /// How long after a doorbell the device starts, unless the host waits first. Handling packets
    /// in batches avoids most cache misses.
    pub(crate) start_delay: Option<Duration>,
    /// Whether a mere poll ends that delay too.
    pub(crate) polls_end_delay: bool,
    /// How long the device sleeps between looks for what was stored with no call.
    pub(crate) look_every: Option<Duration>,
    /// An idle device looks ever more rarely, up to this.
    pub(crate) longest_nap: Duration,
    /// How long a wait lasts before it is put on record for the report of a hang.
    pub(crate) record_waits_after: Duration,
}

impl Pacing {
    pub(crate) const BRISK: Self = Self {
        start_delay: Some(Duration::from_micros(30)),
        polls_end_delay: false,
        look_every: Some(Duration::from_millis(1)),
        longest_nap: Duration::from_millis(16),
        record_waits_after: Duration::from_millis(20),
    };

    /// Comparing snapshots shows most when work starts late.
    pub(crate) const LATE: Self =
        Self { start_delay: Some(Duration::from_millis(2)), polls_end_delay: true, ..Self::BRISK };

    /// Behind the driver, every doorbell and signal is stored with no call.
    pub(crate) const POLLING: Self = Self {
        start_delay: None,
        look_every: Some(Duration::from_micros(20)),
        longest_nap: Duration::from_millis(1),
        ..Self::BRISK
    };

    /// Under a model checker, the schedule decides everything.
    pub(crate) const NONE: Self = Self {
        start_delay: None,
        polls_end_delay: false,
        look_every: None,
        record_waits_after: Duration::ZERO,
        ..Self::BRISK
    };
}

/// Which packets may give their slot back as they launch, and not only as they complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReadIndexTiming {
    None,
    /// Dispatches that are about to run, so that the index only moves a little sooner.
    #[cfg_attr(not(feature = "loom"), allow(dead_code))]
    Dispatches,
    #[cfg_attr(not(feature = "shuttle"), allow(dead_code))]
    Any,
}

/// How grave it is that nothing visible orders a thread which may be using std's locks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ThreadRaces {
    pub(crate) with_thread: Severity,
    pub(crate) with_device: Severity,
}

impl ThreadRaces {
    pub(crate) const ERRORS: Self =
        Self { with_thread: Severity::Error, with_device: Severity::Error };
}

#[derive(Clone)]
pub(crate) struct Config {
    pub(crate) profile: Profile,
    pub(crate) gpus: u32,
    pub(crate) checks: Checks,
    pub(crate) seed: u64,
    pub(crate) threads: u32,
    pub(crate) faults: Vec<Fault>,
    /// Where a model checker may choose to fail.
    pub(crate) explored_faults: Vec<FaultPoint>,
    pub(crate) suppressions: Suppressions,
    pub(crate) hang_timeout: Option<Duration>,
    pub(crate) first_packet_id: u64,
    pub(crate) trace: Option<PathBuf>,
    pub(crate) records_steps: bool,
    pub(crate) records_dispatches: bool,
    pub(crate) client: Option<Arc<dyn Client>>,
    pub(crate) allowances: Allowances,
    pub(crate) pacing: Pacing,
    pub(crate) early_slots: ReadIndexTiming,
    pub(crate) thread_races: ThreadRaces,
    /// Queues this small are allowed, whatever the profile says.
    pub(crate) small_queue: u32,
    /// Kernels and copies can reach all of the process's memory.
    pub(crate) has_unified_memory: bool,
    /// The program runs on a real ROCr, so only what a kernel driver would see is known.
    pub(crate) is_behind_driver: bool,
    /// Says why HSAIL cannot be run, if it cannot.
    pub(crate) finalizer: fn() -> Result<(), &'static str>,
}

impl Config {
    pub(crate) fn new(finalizer: fn() -> Result<(), &'static str>) -> Self {
        static CORES: LazyLock<u32> =
            LazyLock::new(|| std::thread::available_parallelism().map_or(1, |it| it.get() as u32));
        Self {
            profile: Profile::default(),
            gpus: 1,
            checks: Checks::All,
            seed: 0,
            threads: CORES.min(MAX_THREADS),
            faults: Vec::new(),
            explored_faults: Vec::new(),
            suppressions: Suppressions::default(),
            hang_timeout: Some(Duration::from_secs(5)),
            first_packet_id: 0,
            trace: None,
            records_steps: false,
            records_dispatches: true,
            client: None,
            allowances: Allowances::default(),
            pacing: Pacing::BRISK,
            early_slots: ReadIndexTiming::None,
            thread_races: ThreadRaces::ERRORS,
            small_queue: u32::MAX,
            has_unified_memory: false,
            is_behind_driver: false,
            finalizer,
        }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let Self { threads, first_packet_id: first, gpus, .. } = *self;
        let why = if !(1..=MAX_THREADS).contains(&threads) {
            format!("{threads} threads are not between 1 and {MAX_THREADS}")
        } else if first >> 62 != 0 {
            format!("the first packet id {first} is not below 2^62")
        } else if gpus > MAX_GPUS {
            format!("{gpus} GPUs are past the limit of {MAX_GPUS}")
        } else {
            return self.profile.validate();
        };
        Err(invalid("start the simulator", why))
    }

    /// Whether a C program's plain loads and stores are checked. That needs each kernel's footprint.
    #[inline]
    pub(crate) fn watches_host(&self) -> bool {
        self.client.is_some() && self.checks == Checks::All && !self.is_behind_driver
    }

    #[inline]
    pub(crate) fn injects(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }
}
