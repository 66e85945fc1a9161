//! The packets that hardware refuses, and the status that ROCr then gives.

use std::sync::Arc;

use doorbell::aql::{Decoded, KernelDispatchPacket, Packet, PacketType};
use doorbell::{Condition, Error, ErrorKind, SignalHandle, Status};

use super::link::Link;
use super::step::Failure;
use crate::base::{Finding, Hazard, Severity, WorkId};
use crate::state::{LoadedKernel, Queue, State};

/// The vendor format with which ROCr and profilers send PM4 commands.
/// The format of a vendor packet that points to PM4 commands.
pub const PM4_FORMAT: u8 = 1;

type Refusal = (Hazard, Status, String);

/// Fails if the packet would stop the queue. For a dispatch, it leaves the kernel in `kernel`.
#[inline]
pub(super) fn check(
    link: &Link,
    queue: &Queue,
    work: WorkId,
    packet: &Packet,
    kernel: &mut Option<Arc<LoadedKernel>>,
) -> Result<(), Box<Failure>> {
    judge(link, queue, packet, kernel).map_err(|refusal| refuse(link, work, refusal))
}

#[cold]
fn refuse(link: &Link, work: WorkId, (hazard, status, why): Refusal) -> Box<Failure> {
    let message = format!("{work} {why}");
    link.sink.blame(work, Finding::new(hazard, Severity::Error, message.clone()), true);
    let kind = if hazard == Hazard::Unsupported {
        ErrorKind::Unsupported
    } else {
        ErrorKind::InvalidPacket
    };
    let error = Error::new(kind, "run a packet", message).with_status(status);
    Box::new(Failure { error, page_fault: None, is_explained: true })
}

fn malformed(why: impl Into<String>) -> Refusal {
    (Hazard::MalformedPacket, Status::INVALID_PACKET_FORMAT, why.into())
}

fn judge(
    link: &Link,
    queue: &Queue,
    packet: &Packet,
    kernel: &mut Option<Arc<LoadedKernel>>,
) -> Result<(), Refusal> {
    let (state, header, format) = (&*link.state, packet.header, packet.setup as u8);
    let known =
        |signal: &SignalHandle| match signal.is_null() || link.peek_signal(*signal).is_some() {
            true => Ok(()),
            false => Err((
                Hazard::MalformedPacket,
                Status::INVALID_SIGNAL,
                format!("names {signal}, which was never a signal"),
            )),
        };
    match packet.decode() {
        Decoded::KernelDispatch(dispatch) => judge_dispatch(state, queue, &dispatch, kernel)?,
        Decoded::BarrierAnd(barrier) | Decoded::BarrierOr(barrier) => {
            barrier.dependencies.iter().try_for_each(known)?
        }
        Decoded::BarrierValue(_) if !state.config.profile.barrier_value => {
            return Err(malformed("is a barrier-value packet, which this device lacks"));
        }
        Decoded::BarrierValue(barrier) if Condition::from_raw(barrier.condition).is_none() => {
            return Err(malformed(format!("has the unknown condition {}", barrier.condition)));
        }
        Decoded::BarrierValue(barrier) => known(&barrier.signal)?,
        Decoded::AgentDispatch(_) => {
            return Err(malformed("is an agent dispatch, which a GPU does not run"));
        }
        _ if header.packet_type() != Some(PacketType::Vendor) => {
            return Err(malformed(format!("has the unknown type {}", header.0 as u8)));
        }
        // The firmware has run it.
        _ if format == PM4_FORMAT && queue.is_adopted() => {}
        _ if format == PM4_FORMAT => {
            return Err((
                Hazard::Unsupported,
                Status::NOT_SUPPORTED,
                "holds PM4 commands, which are not simulated".into(),
            ));
        }
        _ => {
            let why = format!(
                "has type 0, which is a vendor packet and not an empty slot, with the unknown format {format}"
            );
            return Err((Hazard::SlotHeaderZeroed, Status::INVALID_PACKET_FORMAT, why));
        }
    }
    if header.acquire().is_none() || header.release().is_none() {
        return Err(malformed("has the reserved fence scope 3"));
    }
    known(&packet.completion_signal)
}

fn judge_dispatch(
    state: &State,
    queue: &Queue,
    packet: &KernelDispatchPacket,
    recent: &mut Option<Arc<LoadedKernel>>,
) -> Result<(), Refusal> {
    if packet.setup & 3 == 0 {
        return Err((
            Hazard::GridLimits,
            Status::INCOMPATIBLE_ARGUMENTS,
            "has 0 dimensions in its setup field, not 1 to 3".into(),
        ));
    }
    let (group, limit) = (packet.group_segment_size, state.config.profile.group_memory);
    if group > limit {
        let why = format!("asks for {group} bytes of group memory, and the agent has {limit}");
        return Err((Hazard::GroupSegmentTooSmall, Status::INVALID_ALLOCATION, why));
    }
    let object = packet.kernel_object;
    if !recent.as_ref().is_some_and(|it| {
        it.facts.symbol.object == object && it.executable.destroyed_at.get().is_none()
    }) {
        *recent = state.code.kernel(object);
    }
    let bad_code = |hazard, why| Err((hazard, Status::INVALID_CODE_OBJECT, why));
    match recent {
        None => {
            return bad_code(
                Hazard::MalformedPacket,
                format!("has the kernel object {object}, which is no loaded kernel"),
            );
        }
        Some(kernel) if kernel.executable.destroyed_at.get().is_some() => {
            return bad_code(
                Hazard::ExecutableDestroyedInFlight,
                format!("runs `{}`, whose executable was destroyed", kernel.facts.name()),
            );
        }
        Some(kernel) if !kernel.executable.is_frozen() => {
            return bad_code(
                Hazard::MalformedPacket,
                format!("runs `{}`, whose executable is not frozen", kernel.facts.name()),
            );
        }
        Some(kernel) if Some(kernel.facts.agent) != queue.info.agent => {
            return bad_code(
                Hazard::MalformedPacket,
                format!(
                    "runs `{}`, which is loaded on {}, another GPU",
                    kernel.facts.name(),
                    kernel.facts.agent
                ),
            );
        }
        Some(_) => {}
    }
    let shape = packet.workgroup_size;
    if shape.iter().map(|&extent| u64::from(extent)).product::<u64>() > 1024 {
        return Err((
            Hazard::GridLimits,
            Status::INVALID_ARGUMENT,
            format!("has the work-group {shape:?}, above the agent's 1024 work-items"),
        ));
    }
    Ok(())
}
