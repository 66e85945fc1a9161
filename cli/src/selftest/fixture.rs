//! What entries share: the device, and ways to wait, compare, skip and fail.

use std::fmt::Debug;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::atomic::Ordering;
use std::time::Duration;

use doorbell::info::{PoolInfo, PoolKind};
use doorbell::{AgentId, Capability, Condition, Device, ErrorKind, Runtime, Signal, discovery};

/// How long anything that should happen may take.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);
/// How long to watch for something that should not happen.
pub(super) const GLANCE: Duration = Duration::from_millis(20);

/// Why an entry did not pass.
#[derive(Debug)]
pub(super) enum Stop {
    Skipped(String),
    Failed(String),
}

pub(super) type Verdict<T = ()> = Result<T, Stop>;

impl From<doorbell::Error> for Stop {
    fn from(error: doorbell::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

pub(super) struct Fixture<R: Runtime> {
    pub(super) gpu: Device<R>,
    pub(super) cpu: AgentId,
    pub(super) host_pool: PoolInfo,
    pub(super) device_pool: PoolInfo,
}

impl<R: Runtime> Fixture<R> {
    pub(super) fn new(gpu: &Device<R>) -> doorbell::Result<Self> {
        let cpu = discovery::first_cpu(gpu.runtime())?.id;
        Ok(Self {
            gpu: gpu.with_timeout(PATIENCE)?,
            cpu,
            host_pool: discovery::pool(gpu.runtime(), cpu, PoolKind::Fine)?,
            device_pool: discovery::pool(gpu.runtime(), gpu.agent(), PoolKind::Coarse)?,
        })
    }

    pub(super) fn runtime(&self) -> &R {
        self.gpu.runtime()
    }

    /// Skips the entry unless the GPU has `capability`.
    pub(super) fn require(&self, capability: Capability) -> Verdict {
        self.gpu.require(capability).map_err(|error| match error.kind() {
            ErrorKind::Unsupported => Stop::Skipped(error.message().into()),
            _ => error.into(),
        })
    }

    pub(super) fn signal(&self, value: i64) -> Verdict<R::Signal> {
        Ok(self.runtime().create_signal(value)?)
    }

    /// 64 slots, or as near as the GPU allows.
    pub(super) fn queue_size(&self) -> u32 {
        let gpu = self.gpu.info();
        64.max(gpu.queue_min_size).min(gpu.queue_max_size)
    }
}

/// What a copy uses. A copy cannot be cancelled, so an entry that fails half-way leaks this.
pub(super) struct Pinned<T>(ManuallyDrop<T>);

impl<T> Pinned<T> {
    pub(super) fn new(value: T) -> Self {
        Self(ManuallyDrop::new(value))
    }

    /// Frees it, once the copy is known to be complete.
    pub(super) fn release(self) {
        drop(ManuallyDrop::into_inner(self.0));
    }
}

impl<T> Deref for Pinned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// Fails unless `what` is true.
pub(super) fn ensure(what: &str, holds: bool) -> Verdict {
    if holds { Ok(()) } else { Err(Stop::Failed(format!("expected that {what}"))) }
}

pub(super) fn same<T: PartialEq + Debug>(what: &str, found: T, expected: T) -> Verdict {
    if found == expected {
        return Ok(());
    }
    Err(Stop::Failed(format!("{what} is {found:?}, expected {expected:?}")))
}

/// As [`same`], and names only the first element that differs.
pub(super) fn same_elements<T: PartialEq + Debug>(
    what: &str,
    found: &[T],
    expected: &[T],
) -> Verdict {
    same(&format!("the length of {what}"), found.len(), expected.len())?;
    match found.iter().zip(expected).position(|(found, expected)| found != expected) {
        Some(index) => same(&format!("element {index} of {what}"), &found[index], &expected[index]),
        None => Ok(()),
    }
}

/// Waits until the work that `signal` counts is complete.
pub(super) fn completes(what: &str, signal: &impl Signal) -> Verdict {
    match signal.wait(Condition::Less, 1, PATIENCE.into(), Ordering::Acquire) {
        Ok(value) => same(&format!("the completion signal of {what}"), value, 0),
        Err(error) => Err(Stop::Failed(format!("{what} did not complete: {}", error.message()))),
    }
}

/// Checks that `signal` stays at 1 for a moment.
pub(super) fn stays_pending(what: &str, signal: &impl Signal) -> Verdict {
    match signal.wait(Condition::NotEqual, 1, GLANCE.into(), Ordering::Acquire) {
        Ok(_) => Err(Stop::Failed(format!("{what} completed, and should have waited"))),
        Err(error) if error.kind() == ErrorKind::TimedOut => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Runs an entry on both processors, with every capability, so that a skip is a failure too.
#[cfg(test)]
pub(super) fn passes_on_the_simulator(check: fn(&Fixture<doorbell_sim::Sim>) -> Verdict) {
    for name in ["gfx90a", "gfx942"] {
        let mut profile = doorbell_sim::Profile::built_in(name).unwrap();
        profile.large_bar = true;
        let sim = doorbell_sim::Sim::builder().device(profile).gpus(2).build().unwrap();
        let fixture = Fixture::new(&Device::first(&sim).unwrap()).unwrap();
        check(&fixture).unwrap_or_else(|stop| panic!("on {name}: {stop:?}"));
        drop(fixture);
        assert_eq!(sim.finish(), [], "on {name}");
    }
}
