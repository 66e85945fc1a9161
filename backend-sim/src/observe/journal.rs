//! The story of a run, in HSA's words. It holds no address or time, so a seed gives one story.

use std::collections::VecDeque;
use std::fmt;

use doorbell::aql::{Decoded, Header, Packet, PacketType};

use super::Event;
use crate::check::Context;
use crate::machine::{Awaited, Machine, Site};
use crate::printable;

/// The oldest steps are dropped past this many.
const MAX_STEPS: usize = 100_000;

/// One thing that a thread or the device did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// `device`, `handler`, or `thread N`, numbered in order of appearance from 0.
    pub actor: String,
    /// What it did, such as `rings queue 0 with 3 (Release)`.
    pub action: String,
    /// The line of the program that did it.
    pub location: Option<&'static std::panic::Location<'static>>,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<9} {}", self.actor, printable(&self.action))?;
        self.location.map_or(Ok(()), |it| write!(f, "  at {}:{}", it.file(), it.line()))
    }
}

#[derive(Default)]
pub(crate) struct Journal {
    pub(crate) steps: VecDeque<Step>,
    threads: Vec<u32>,
}

impl Journal {
    pub(super) fn notice(&mut self, context: Context<'_>, event: &Event<'_>) {
        let Some(action) = describe(context.machine, event) else { return };
        let actor = if context.on_handler() {
            "handler".to_owned()
        } else if context.machine.inbox.is_device_thread(context.machine.host) {
            "device".to_owned()
        } else {
            let known = self.threads.iter().position(|&thread| thread == context.thread);
            let number = known.unwrap_or_else(|| {
                self.threads.push(context.thread);
                self.threads.len() - 1
            });
            format!("thread {number}")
        };
        tracing::trace!(actor, "{action}");
        if self.steps.len() == MAX_STEPS {
            self.steps.pop_front();
        }
        let location = if let Site::Rust(location) = context.site { Some(location) } else { None };
        self.steps.push_back(Step { actor, action, location });
    }
}

pub(super) fn kind(header: Header) -> &'static str {
    match header.packet_type() {
        Some(PacketType::Invalid) => "INVALID",
        Some(PacketType::KernelDispatch) => "kernel dispatch",
        Some(PacketType::AgentDispatch) => "agent dispatch",
        Some(PacketType::BarrierAnd) => "barrier-AND",
        Some(PacketType::BarrierOr) => "barrier-OR",
        Some(PacketType::Vendor) => "vendor",
        _ => "unknown",
    }
}

fn contents(machine: &Machine, packet: &Packet) -> String {
    let kernel = match packet.decode() {
        Decoded::KernelDispatch(dispatch) => machine.kernel(dispatch.kernel_object),
        _ => None,
    };
    let kernel = kernel.map(|kernel| format!(" of `{}`", kernel.name())).unwrap_or_default();
    let signal = machine.signals.get(packet.completion_signal);
    let signal = signal.map_or("no signal".to_owned(), |signal| signal.to_string());
    format!("{}{kernel}, completing {signal}", kind(packet.header))
}

pub(crate) fn awaited(machine: &Machine, awaited: Awaited) -> String {
    match awaited {
        Awaited::Space { queue, id } => format!("room for packet {id} in queue {queue}"),
        Awaited::Signal { signal, condition, operand } => {
            let signal =
                machine.signals.get(signal).map_or("a signal".to_owned(), |it| it.to_string());
            format!("{signal} {} {operand}", ["==", "!=", "<", ">="][condition as usize])
        }
    }
}

fn describe(machine: &Machine, event: &Event<'_>) -> Option<String> {
    Some(match event {
        Event::QueueCreated(queue) => format!("creates {queue} with {} slots", queue.size()),
        Event::QueueFailed { queue, .. } => format!("stops {queue} with an error"),
        Event::QueueDestroyed { queue, .. } => format!("destroys {queue}"),
        Event::ReadIndexLoaded { queue, index, order } => {
            format!("sees the read index of {queue} at {index} ({order:?})")
        }
        Event::Claimed { queue, ids } if ids.end.wrapping_sub(ids.start) == 1 => {
            format!("claims packet {} of {queue}", ids.start)
        }
        Event::Claimed { queue, ids } => format!("claims packets {ids:?} of {queue}"),
        Event::SlotWriting { queue, id, whole, .. } => {
            let part = if *whole { "all" } else { "the body" };
            format!("writes {part} of packet {id} to slot {} of {queue}", id & (queue.size() - 1))
        }
        Event::HeaderStoring { queue, id, header, order, .. } if header.is_invalid() => {
            format!("resets the header of packet {id} of {queue} ({order:?})")
        }
        Event::HeaderStoring { queue, id, header, order, .. } => {
            format!("publishes packet {id} of {queue} as {} ({order:?})", kind(*header))
        }
        Event::Fenced(order) => format!("fences ({order:?})"),
        Event::Rung { queue, id, order } => format!("rings {queue} with {id} ({order:?})"),
        Event::Fetched { queue, id, packet } => {
            format!("reads packet {id} of {queue}: {}", contents(machine, packet))
        }
        Event::SlotRead { queue, id } => format!("copies packet {id} of {queue}"),
        Event::DependencyMet { work, signal } => format!("sees {signal} met, for {work}"),
        Event::KernelSignalled { work, signal } => format!("changes {signal} from inside {work}"),
        Event::Completed { work, signal: Some(signal), .. } => {
            format!("completes {work}, and decrements {signal}")
        }
        Event::Completed { work, signal: None, .. } => format!("completes {work}"),
        Event::ReadIndexMoved { queue, index } => {
            format!("moves the read index of {queue} to {index}")
        }
        Event::CopySubmitted(copy) => {
            format!("submits {copy}, of {} bytes", copy.request.transfer.size)
        }
        Event::SignalRead { signal, value, order } => {
            format!("sees {signal} at {value} ({order:?})")
        }
        Event::SignalChanged { signal, old, new, .. } => {
            format!("changes {signal} from {old} to {new}")
        }
        Event::SignalDestroyed(signal) => format!("destroys {signal}"),
        Event::WaitBegan(what) => format!("waits for {}", awaited(machine, *what)),
        Event::WaitEnded { met: false } => "times out".to_owned(),
        Event::HostAccess { allocation, offsets, write } => {
            format!("{} bytes {offsets:?} of {allocation}", if *write { "writes" } else { "reads" })
        }
        Event::Revoked { allocation, .. } => format!("withdraws access to {allocation}"),
        Event::Freed(allocation) => format!("frees {allocation}"),
        Event::ExecutableDestroyed(executable) => format!("destroys {executable:?}"),
        _ => return None,
    })
}
