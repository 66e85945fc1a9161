//! Looks up what a packet or copy names, so that its event stands by itself.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use doorbell::aql::{Decoded, KernelDispatchPacket, Packet};
use doorbell::{Address, SignalHandle};
use doorbell_host::lock;

use super::log::Batch;
use crate::base::{CPU, Checks, WorkId};
use crate::event::{Event, Kernargs, KernelFacts, RingEvent, RingStep, Submission};
use crate::state::{Queue, State};

/// Tells of packet `id`, which has been found published.
pub(crate) fn announce(
    state: &State,
    batch: &mut Batch<'_>,
    queue: &Queue,
    id: u64,
    packet: Packet,
) {
    if queue.announced.load(Relaxed) == id {
        queue.announced.store(id + 1, Relaxed);
    }
    if queue.waiting.0.load(SeqCst) == id + 1
        && let Some(before) = lock(&queue.waiting.1).take().filter(|before| *before != packet)
    {
        let step =
            RingStep::Changed { id, slot: Box::new([before, packet]), indices: queue.indices() };
        batch.push(|| Event::Ring(RingEvent { queue: queue.info.id, step }));
    }
    let work = WorkId::Packet { queue: queue.info.id, id };
    let mut submission = Submission::new(work, queue.info.agent.unwrap_or_default());
    submission.packet = Some(packet);
    match packet.decode() {
        Decoded::KernelDispatch(dispatch) => {
            submission.kernel =
                state.code.kernel(dispatch.kernel_object).map(|it| it.facts.clone());
            submission.kernargs =
                submission.kernel.as_ref().and_then(|it| kernargs(state, it, &dispatch));
            let words = submission.kernargs.iter().flat_map(|it| it.bytes.chunks_exact(8));
            let mut pointers = words.map(|word| Address(bytemuck::pod_read_unaligned(word)));
            submission.takes_guarded_memory = state.config.checks == Checks::All
                && pointers.any(|it| state.memory.is_guarded(it));
            add_signals(state, &mut submission, &[], packet.completion_signal);
        }
        Decoded::BarrierAnd(barrier) | Decoded::BarrierOr(barrier) => {
            add_signals(state, &mut submission, &barrier.dependencies, packet.completion_signal)
        }
        Decoded::BarrierValue(barrier) => {
            add_signals(state, &mut submission, &[barrier.signal], packet.completion_signal)
        }
        _ => add_signals(state, &mut submission, &[], packet.completion_signal),
    }
    batch.takes_guarded_memory |= submission.takes_guarded_memory;
    batch.push(|| Event::Submitted(Arc::new(submission)));
}

/// Fills in what a copy between `ends` names.
pub(crate) fn describe_copy(
    state: &State,
    copy: &mut Submission,
    ends: impl Iterator<Item = Address>,
    dependencies: &[SignalHandle],
    completion: SignalHandle,
) {
    add_signals(state, copy, dependencies, completion);
    for holder in ends.filter_map(|end| state.memory.piece(end, 1)?.allocation().cloned()) {
        copy.memory.push(holder.number);
        copy.takes_guarded_memory |= holder.is_guarded();
    }
}

fn add_signals(
    state: &State,
    work: &mut Submission,
    dependencies: &[SignalHandle],
    completion: SignalHandle,
) {
    let mut name = |handle| {
        let signal = state.signals.get(handle)?;
        if signal.is_destroyed() {
            work.destroyed.push((signal.name(), signal.destroyed_at()));
        }
        Some(signal.name())
    };
    work.dependencies = dependencies.iter().filter_map(|&handle| name(handle)).collect();
    work.completion = name(completion);
}

fn kernargs(
    state: &State,
    kernel: &KernelFacts,
    packet: &KernelDispatchPacket,
) -> Option<Kernargs> {
    let (symbol, address, mut bytes) = (&kernel.symbol, packet.kernarg_address, Vec::new());
    if address.is_null() || symbol.arguments.is_some() && symbol.kernarg_size == 0 {
        return None;
    }
    let allocation = match state.config.allowances.direct_stores {
        true => state.memory.read_into(address, symbol.kernarg_size.into(), &mut bytes)?,
        false => state.memory.find(address)?,
    };
    let are_unflushed = allocation.owner != CPU
        && allocation.unflushed.load(SeqCst)
        && !state.config.profile.coherent_host_access;
    Some(Kernargs { region: allocation.region, address, are_unflushed, bytes })
}
