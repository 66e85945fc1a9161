//! Looks up what a packet or copy names, so that its event stands by itself.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use doorbell::aql::{Decoded, KernelDispatchPacket, Packet};
use doorbell::{Address, SignalHandle};
use doorbell_host::lock;
use smallvec::{SmallVec, smallvec};

use super::log::Batch;
use crate::base::{CPU, WorkId};
use crate::event::{
    AllocationKind, Claim, Event, Kernargs, KernelFacts, RingEvent, RingStep, Submission,
};
use crate::state::{AddressMap, Queue, State};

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
            let loaded = state.code.kernel(dispatch.kernel_object);
            submission.kernel = loaded.as_ref().map(|it| it.facts.clone());
            submission.kernargs =
                submission.kernel.as_ref().and_then(|it| kernargs(state, it, &dispatch));
            if state.config.watches_host() {
                let keeps_off_host = loaded.is_some_and(|it| it.keeps_off_host());
                batch.needs_snapshots |= claim_for_kernel(state, &mut submission, keeps_off_host);
            }
            add_signals(state, &mut submission, &[], packet.completion_signal);
        }
        Decoded::BarrierAnd(barrier) | Decoded::BarrierOr(barrier) => {
            add_signals(state, &mut submission, &barrier.dependencies, packet.completion_signal)
        }
        Decoded::BarrierValue(barrier) => {
            if state.config.watches_host()
                && state.signals.get(barrier.signal).is_some_and(|it| it.is_exposed())
            {
                state.memory.host_pages.claim(&Claim::Gate, 1);
                submission.claims.push(Claim::Gate);
            }
            add_signals(state, &mut submission, &[barrier.signal], packet.completion_signal)
        }
        _ => add_signals(state, &mut submission, &[], packet.completion_signal),
    }
    batch.push(|| Event::Submitted(Arc::new(submission)));
}

/// Closes the host's pages that a kernel may touch. Tells whether it takes memory that cannot be closed.
fn claim_for_kernel(
    State { memory, .. }: &State,
    kernel: &mut Submission,
    keeps_off_host: bool,
) -> bool {
    let words = kernel.kernargs.iter().flat_map(|it| it.bytes.chunks_exact(8));
    // Most arguments are small numbers.
    let pointers =
        words.map(bytemuck::pod_read_unaligned).filter(|it: &u64| it >> 32 != 0).map(Address);
    let taken: SmallVec<[_; 4]> =
        pointers.clone().filter_map(|it| Some((it, watched(memory, it)?.0))).collect();
    let is_signal = |it| memory.find(it).is_some_and(|it| it.kind == AllocationKind::Runtime);
    kernel.claims = match kernel.is_programs_kernel() {
        true if keeps_off_host && taken.is_empty() => SmallVec::new(),
        true => smallvec![Claim::Anything],
        // A runtime's kernels copy, fill and wait on only what their arguments point to.
        false => {
            let gate = { pointers }.any(is_signal).then_some(Claim::Gate);
            taken.iter().map(|it| Claim::Around(it.1)).chain(gate).collect()
        }
    };
    kernel.claims.iter().for_each(|claim| memory.host_pages.claim(claim, 1));
    taken.iter().any(|it| memory.is_partly_unprotected(it.0))
}

/// The program's address for a GPU's, if that is watched, and how many bytes follow in its allocation.
fn watched(memory: &AddressMap, address: Address) -> Option<(u64, u64)> {
    let Some(piece) = memory.piece(address, u64::MAX) else {
        return memory.pageable.as_ref().map(|_| (address.0, u64::MAX - address.0));
    };
    let holder = piece.allocation().filter(|it| it.is_watched)?;
    let start = holder.address.0 + piece.offset();
    Some((holder.in_program(&(start..start)).start, piece.size()))
}

/// Fills in what a copy names. Each of its `ends` is an address, the bytes from there to its last, and
/// whether it is written. Tells whether it takes memory that is watched and cannot be closed.
pub(crate) fn describe_copy(
    state: &State,
    copy: &mut Submission,
    ends: impl Iterator<Item = (Address, u64, bool)>,
    dependencies: &[SignalHandle],
    completion: SignalHandle,
) -> bool {
    add_signals(state, copy, dependencies, completion);
    let (memory, mut needs_snapshots) = (&state.memory, false);
    for (address, size, is_written) in ends.filter(|it| it.1 > 0) {
        copy.memory.extend(memory.piece(address, 1).and_then(|it| Some(it.allocation()?.number)));
        if let Some((start, room)) =
            state.config.watches_host().then(|| watched(memory, address)).flatten()
        {
            let ranges = Arc::from(std::slice::from_ref(&(start..start + size.min(room))));
            let claim = if is_written { Claim::Writes(ranges) } else { Claim::Reads(ranges) };
            memory.host_pages.claim(&claim, 1);
            copy.claims.push(claim);
            needs_snapshots |= memory.is_partly_unprotected(address);
        }
    }
    needs_snapshots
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
