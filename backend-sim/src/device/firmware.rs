//! What the device leaves to its driver, when a real ROCr lays out the queues and signals.

use doorbell::aql::Packet;
use doorbell::{AgentId, Error, Result, SignalHandle};

use crate::base::PageFault;
use crate::state::Queue;

/// The parts of a GPU's firmware and driver that talk to ROCr. Only the device's threads call these.
pub trait Firmware: Send + Sync {
    /// The value of the `amd_signal_t` at this address, if that is mapped.
    fn signal(&self, handle: SignalHandle) -> Option<i64>;

    /// Decrements a signal and raises its event. Profiled work gives its start and its end.
    fn complete(&self, handle: SignalHandle, times: Option<[u64; 2]>);

    /// Gets a packet what it needs, and says whether it can launch now. The queue `is_drained` if
    /// all its earlier packets have completed.
    fn admit(&self, queue: &Queue, packet: &Packet, is_drained: bool) -> Result<bool>;

    /// Tells ROCr why a queue has stopped.
    fn fail(&self, gpu: AgentId, queue: &Queue, error: &Error, fault: Option<&PageFault>);

    /// Whether this is in the page where kernels write an event's id before they interrupt.
    fn is_mailbox(&self, address: u64) -> bool;

    /// A kernel has raised an interrupt.
    fn interrupt(&self);

    /// Whether [`Firmware::step`] may have something to do.
    fn has_news(&self) -> bool;

    /// Gives the driver's own rings a turn, and says whether any moved.
    fn step(&self) -> bool;
}
