//! Names for who acts, and for when.

use std::fmt;

use doorbell::AgentId;
use doorbell_host::ThreadNumber;

/// Agent 0 is the CPU, and GPUs follow.
pub const CPU: AgentId = AgentId(0);

/// An agent's bit in a set of agents.
pub(crate) fn bit(agent: AgentId) -> u64 {
    1 << agent.0
}

/// A packet or an asynchronous copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum WorkId {
    Packet { queue: u64, id: u64 },
    Copy(u64),
}

impl fmt::Display for WorkId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Packet { queue, id } => write!(f, "packet {id} of queue {queue}"),
            Self::Copy(number) => write!(f, "copy {number}"),
        }
    }
}

/// Who does something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Actor {
    Thread(ThreadNumber),
    /// The program's code, on the thread that runs handlers.
    Handler,
    /// A packet processor, a copy engine or a kernel.
    Device,
}

impl From<Option<ThreadNumber>> for Actor {
    fn from(caller: Option<ThreadNumber>) -> Self {
        caller.map_or(Self::Handler, Self::Thread)
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Thread(number) => number.fmt(f),
            Self::Handler => f.write_str("handler"),
            Self::Device => f.write_str("device"),
        }
    }
}

/// The value of `CLOCK_BOOTTIME` in nanoseconds, which is HSA's timestamp.
pub fn timestamp() -> u64 {
    if let Some(now) = doorbell_host::process::timestamp() {
        return now.as_nanos() as u64;
    }
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}
