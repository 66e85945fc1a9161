//! Features that only some devices have.

use std::fmt;
use std::io::Write;

use crate::Error;

/// Something to ask [`Runtime::require`](crate::Runtime::require) about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "kebab-case"))]
#[non_exhaustive]
pub enum Capability {
    /// Reserving addresses and mapping memory at them.
    VirtualMemory,
    /// Reaching the memory of at least one other GPU.
    PeerAccess,
    /// Compiling HSAIL.
    Finalizer,
    /// AMD's [barrier-value packet](crate::aql::BarrierValuePacket).
    BarrierValue,
    /// Queues of type [`Cooperative`](crate::info::QueueType::Cooperative).
    CooperativeQueues,
    /// Granting the CPU access to device memory.
    LargeBar,
}

impl Capability {
    /// Every capability.
    pub const ALL: &[Self] = &[
        Self::VirtualMemory,
        Self::PeerAccess,
        Self::Finalizer,
        Self::BarrierValue,
        Self::CooperativeQueues,
        Self::LargeBar,
    ];
}

impl fmt::Display for Capability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::VirtualMemory => "virtual memory",
            Self::PeerAccess => "peer access",
            Self::Finalizer => "HSAIL finalizer",
            Self::BarrierValue => "barrier-value packets",
            Self::CooperativeQueues => "cooperative queues",
            Self::LargeBar => "large BAR",
        })
    }
}

/// Returns from a test if a [`Device`](crate::Device) lacks a [`Capability`], and says why, even
/// when the test's output is captured. A third argument is the value to return.
///
/// ```
/// use doorbell::{Capability, Device, skip_unless};
///
/// let gpu = Device::first(&doorbell_sim::Sim::new()).unwrap();
/// skip_unless!(gpu, Capability::PeerAccess);
/// unreachable!("a lone GPU has no peer");
/// ```
#[macro_export]
macro_rules! skip_unless {
    ($device:expr, $capability:expr $(, $value:expr)? $(,)?) => {
        if let Err(reason) = $device.require($capability) {
            $crate::announce_skip(&reason);
            return $($value)?;
        }
    };
}

/// The printing half of [`skip_unless`].
pub fn announce_skip(reason: &Error) {
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("test");
    // Unlike `eprintln!`, this escapes the test harness's capture. A closed stderr is no failure.
    let _ = writeln!(std::io::stderr(), "skipped {test}: {}", reason.message());
}
