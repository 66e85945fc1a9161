//! The options of `doorbell run`.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use doorbell_capi::session::{Schedule, Settings};
use doorbell_sim::internal::Baseline;
use doorbell_sim::{Checks, Fault, FaultPoint, Suppressions};

use super::devices::Devices;
use super::sandbox::Rocr;
use crate::failure::Failure;
use crate::options::DeviceOptions;

/// Run a program, and every process that it starts, on the simulated GPU
#[derive(clap::Args)]
#[command(after_help = "\
Exit status:
  66   a process had an error finding, whatever became of it
  69   a process needed something that the simulator lacks
  124  --timeout passed
  125  a bad option or file, findings may have been lost, or --require-dispatch was not met
  Otherwise the command's own, with 126, 127 and 128+N as in the shell.

Examples:
  doorbell run -- ./my_hip_test
  doorbell run --report findings.sarif --timeout 600 -- ctest -j4
  doorbell run --seeds 0..100 -- ./my_hip_test
  doorbell run --devices auto -- ./my_hip_test
  doorbell run --device mi300x --gpus 8 -- rocminfo")]
pub(crate) struct Options {
    #[command(flatten)]
    device: DeviceOptions,

    /// Run once on each of these devices, and stop at the first failure; auto takes one for each
    /// target that COMMAND was built for
    #[arg(long, value_name = "LIST|auto", value_delimiter = ',', conflicts_with = "device")]
    #[arg(action = clap::ArgAction::Set, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    devices: Vec<String>,

    /// As --devices auto, with the targets of this program, library or code object
    #[arg(long, value_name = "FILE", conflicts_with_all = ["device", "devices"])]
    devices_of: Option<PathBuf>,

    /// Run on AMD's own ROCr over a simulated kernel driver, and check only kernels: the ROCr that the
    /// program finds, or this libhsa-runtime64.so
    #[arg(long, value_name = "system|FILE", conflicts_with_all = ["trap_stores", "leaks"])]
    #[arg(value_parser = OsStringValueParser::new().try_map(Rocr::parse))]
    pub(super) rocr: Option<Rocr>,

    /// What to check: launch drops the per-instruction checks; bounds are always enforced
    #[arg(long, value_enum, ignore_case = true, default_value = "all")]
    checks: Level,

    /// Run one thread at a time, in virtual time, with this seed deciding their order and the device's
    #[arg(long, value_name = "N", group = "schedule")]
    pub(super) seed: Option<u64>,

    /// Run once for each seed from A up to B (A..=B includes B), and stop at the first failure
    #[arg(long, value_name = "A..B", value_parser = seeds, group = "schedule")]
    pub(super) seeds: Option<RangeInclusive<u64>>,

    /// Under a seed, let a wait time out or a sleep end while other threads could still run
    #[arg(long, requires = "schedule", conflicts_with = "rocr")]
    racing_time_outs: bool,

    /// Make the device misbehave, as in allocation:3, copy:5% or dirty-memory; may be repeated
    #[arg(long, value_name = "SPEC")]
    inject: Vec<String>,

    /// Threads that run kernels in each process [default: one for each core]
    #[arg(long, value_name = "N")]
    threads: Option<u32>,

    /// Say what the command is waiting for after this long, and end it; 0 is no limit
    #[arg(long = "timeout", value_name = "SECONDS", value_parser = seconds)]
    limit: Option<Duration>,

    /// Watch every host store to a ring: slow, but it sees a header written before its body
    #[arg(long)]
    trap_stores: bool,

    /// After a kernel or copy touches bad memory, cut it short and let the program go on
    #[arg(long)]
    keep_going: bool,

    /// Report the memory, streams, queues and the like that a program never releases
    #[arg(long)]
    leaks: bool,

    /// Fail if no kernel of the program's own ran, as when a program falls back to the host
    #[arg(long)]
    pub(super) require_dispatch: bool,

    /// Fail if anything could not be checked
    #[arg(long)]
    pub(super) require_checked: bool,

    /// Hide the findings that this TOML file lists
    #[arg(long, value_name = "FILE")]
    suppress: Option<PathBuf>,

    /// Hide the findings that --record-baseline put in this file, and so fail only on new ones
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,

    /// Record this run's findings in a file, for --baseline
    #[arg(long, value_name = "FILE", conflicts_with_all = ["baseline", "seeds", "devices", "devices_of"])]
    pub(super) record_baseline: Option<PathBuf>,

    /// Show the known faults of ROCm's own kernels as warnings; by default they are only counted
    #[arg(long)]
    show_known: bool,

    /// Write the findings to a .json, .xml (JUnit) or .sarif file
    #[arg(long, value_name = "FILE")]
    pub(super) report: Option<PathBuf>,

    /// Overwrite no report: if FILE exists, write to FILE with the next free number, as in gpu.2.xml
    #[arg(long, requires = "report")]
    pub(super) keep_reports: bool,

    /// Write a timeline that Perfetto opens
    #[arg(long, value_name = "FILE")]
    pub(super) trace: Option<PathBuf>,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    pub(super) command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Level {
    All,
    Launch,
    Off,
}

impl Options {
    /// Reads and checks everything that the processes will be told.
    pub(super) fn settings(&self) -> Result<Settings, Failure> {
        let suppressions = self.suppress.as_ref().map(Suppressions::load).transpose()?;
        let baseline = self.baseline.as_deref().map(Baseline::load).transpose()?;
        let settings = Settings {
            profile: self.device.profile()?,
            gpus: self.device.gpus(),
            checks: match self.checks {
                Level::All => Checks::All,
                Level::Launch => Checks::Launch,
                Level::Off => Checks::Off,
            },
            seed: self.seed.unwrap_or(0),
            // The library that stands in for the driver follows no threads.
            schedule: (self.rocr.is_none() && (self.seed.is_some() || self.seeds.is_some()))
                .then_some(Schedule { racing_time_outs: self.racing_time_outs }),
            faults: self.inject.clone(),
            threads: self.threads,
            trap_stores: self.trap_stores,
            keep_going: self.keep_going,
            leaks: self.leaks,
            show_known: self.show_known,
            suppressions: suppressions.unwrap_or_default().with_baseline(baseline),
            trace: self.trace.is_some(),
        };
        settings.validate()?;
        if let Some(fault) =
            self.inject.iter().find(|it| self.rocr.is_some() && strikes_in_rocr(it))
        {
            return Err(Failure::new(format!(
                "`--inject {fault}` needs the drop-in library, so it cannot be used with --rocr"
            )));
        }
        Ok(settings)
    }

    /// The devices to sweep, if more than `--device` was asked for.
    pub(super) fn devices(&self) -> Result<Option<Devices>, Failure> {
        match (&self.devices_of, &self.devices[..]) {
            (Some(file), _) => Devices::of(file).map(Some),
            (None, []) => Ok(None),
            (None, [word]) if word.eq_ignore_ascii_case("auto") => {
                Devices::of(self.command[0].as_ref()).map(Some)
            }
            (None, names) => Devices::named(names).map(Some),
        }
    }

    pub(super) fn timeout(&self) -> Option<Duration> {
        self.limit.filter(|limit| !limit.is_zero())
    }
}

/// Whether a fault is one of a call that ROCr serves with no word to the driver.
fn strikes_in_rocr(fault: &str) -> bool {
    match fault.parse() {
        Ok(Fault::Nth(point, _) | Fault::Percent(point, _)) => {
            matches!(point, FaultPoint::Signal | FaultPoint::Copy | FaultPoint::DeviceStart)
        }
        other => matches!(other, Ok(Fault::SpuriousWakeups)),
    }
}

fn seeds(text: &str) -> Result<RangeInclusive<u64>, String> {
    let number = |text: &str| text.trim().parse::<u64>().ok();
    let bounds = text.split_once("..").and_then(|(first, end)| match end.strip_prefix('=') {
        Some(last) => Some((number(first)?, Some(number(last)?))),
        None => Some((number(first)?, number(end)?.checked_sub(1))),
    });
    match bounds {
        Some((first, Some(last))) if first <= last => Ok(first..=last),
        Some(_) => Err("the range holds no seed; A..B stops before B".into()),
        None => Err("write a range of whole numbers, such as 0..100 or 1..=5".into()),
    }
}

fn seconds(text: &str) -> Result<Duration, String> {
    let span = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    span.ok_or_else(|| "write a number of seconds, such as 60 or 0.5".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seed_ranges_read_as_in_rust() {
        assert_eq!(seeds("0..100"), Ok(0..=99));
        assert_eq!(seeds("3..=3"), Ok(3..=3));
        for bad in ["3..3", "0..0", "5..2", "7", "..4", "a..b", "-1..2"] {
            assert!(seeds(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_timeout_is_a_finite_span() {
        assert_eq!(seconds("0.5"), Ok(Duration::from_millis(500)));
        for bad in ["-1", "inf", "nan", "5s", ""] {
            assert!(seconds(bad).is_err(), "{bad}");
        }
    }
}
