//! Failures and awkward timings that a test can ask for.

use std::fmt;
use std::str::FromStr;

use doorbell::{Error, ErrorKind};

/// Something that can be made to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FaultPoint {
    /// Allocating, locking or creating backing finds no memory.
    Allocation,
    /// Creating a signal is refused.
    Signal,
    /// Creating a queue is refused.
    Queue,
    /// An asynchronous copy is refused.
    Copy,
    /// A GPU fails to start.
    DeviceStart,
    /// A queue stops with an error as it launches a packet.
    KillQueue,
    /// A GPU is lost, with all its queues and copies, as it launches a packet.
    LoseDevice,
    /// A kernel traps.
    Trap,
    /// A kernel never ends.
    Hang,
}

const POINTS: [(FaultPoint, &str); 9] = [
    (FaultPoint::Allocation, "allocation"),
    (FaultPoint::Signal, "signal"),
    (FaultPoint::Queue, "queue"),
    (FaultPoint::Copy, "copy"),
    (FaultPoint::DeviceStart, "device-start"),
    (FaultPoint::KillQueue, "kill-queue"),
    (FaultPoint::LoseDevice, "lose-device"),
    (FaultPoint::Trap, "trap"),
    (FaultPoint::Hang, "hang"),
];

/// A fault for [`Builder::inject`](crate::Builder::inject). Its text form is what `--inject` takes.
///
/// ```
/// use doorbell_sim::{Fault, FaultPoint};
///
/// assert_eq!("allocation:3".parse::<Fault>()?, Fault::Nth(FaultPoint::Allocation, 3));
/// assert_eq!("copy:5%".parse::<Fault>()?, Fault::Percent(FaultPoint::Copy, 5));
/// # Ok::<(), doorbell::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// `POINT:N`: fails the nth time that the point is reached, counting from 1.
    Nth(FaultPoint, u64),
    /// `POINT:P%`: fails that share of the times, as the seed decides.
    Percent(FaultPoint, u8),
    /// `dirty-memory`: fresh allocations hold junk, not zeros.
    DirtyMemory,
    /// `early-read-index`: a slot is given back when its packet launches, not when it completes.
    EarlyReadIndex,
    /// `batched-read-index`: a busy queue gives slots back eight at a time, after their signals.
    BatchedReadIndex,
    /// `eager-pickup`: a published packet may run before its doorbell is rung.
    EagerPickup,
    /// `spurious-wakeups`: a signal wait may return early, as HSA allows.
    SpuriousWakeups,
}

const SWITCHES: [(Fault, &str); 5] = [
    (Fault::DirtyMemory, "dirty-memory"),
    (Fault::EarlyReadIndex, "early-read-index"),
    (Fault::BatchedReadIndex, "batched-read-index"),
    (Fault::EagerPickup, "eager-pickup"),
    (Fault::SpuriousWakeups, "spurious-wakeups"),
];

impl FaultPoint {
    pub(crate) const COUNT: usize = POINTS.len();

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        POINTS.into_iter().map(|(point, _)| point)
    }
}

impl fmt::Display for FaultPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(POINTS[*self as usize].1)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nth(point, n) => write!(f, "{point}:{n}"),
            Self::Percent(point, percent) => write!(f, "{point}:{percent}%"),
            _ => f.write_str(SWITCHES.iter().find(|it| it.0 == *self).map_or("", |it| it.1)),
        }
    }
}

impl FromStr for Fault {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let spec = text.trim().to_ascii_lowercase().replace('_', "-");
        let (name, when) = spec.split_once([':', '=']).unwrap_or((&spec, "1"));
        let switch = SWITCHES.iter().find(|it| it.1 == spec).map(|it| it.0);
        let point = POINTS.iter().find(|it| it.1 == name.trim()).map(|it| it.0);
        let fault = point.and_then(|point| match when.trim().strip_suffix('%') {
            Some(percent) => {
                percent.parse().ok().filter(|it| *it <= 100).map(|it| Self::Percent(point, it))
            }
            None => when.trim().parse().ok().filter(|it| *it > 0).map(|it| Self::Nth(point, it)),
        });
        switch.or(fault).ok_or_else(|| {
            let (points, switches) = (POINTS.map(|it| it.1).join(", "), SWITCHES.map(|it| it.1).join(", "));
            let message = format!("{text:?} is not POINT:N (from 1) or POINT:P% with a point among {points}, nor one of {switches}");
            Error::new(ErrorKind::InvalidArgument, "read a fault", message)
        })
    }
}
