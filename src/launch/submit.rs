//! The queue protocol. It is written here and nowhere else.

use std::sync::atomic::Ordering;

use crate::aql::Packet;
use crate::{Deadline, Error, ErrorKind, Result, Ring};

/// Publishes `packets` in consecutive slots, rings the doorbell, and returns the first one's id.
///
/// Any number of threads may submit to one ring. On a full ring this waits until `deadline`.
/// After an error either the queue has stopped, or nothing has been claimed and it is as it was.
///
/// Some GPUs hold back their last few slots while they are idle, so keep a batch to half the ring
/// if it has a deadline. With none, a larger batch is published in two parts where it must be.
///
/// # Safety
/// Everything that the packets name must stay alive, and free of conflicting use, until they
/// complete, and each kernel must be sound for its grid and arguments. Other producers of the ring
/// must keep to the protocol: none may move its write index back.
#[track_caller]
pub unsafe fn submit(ring: &impl Ring, packets: &[Packet], deadline: Deadline) -> Result<u64> {
    // SAFETY: the caller's promise is the same.
    unsafe { submit_locked(ring, packets, deadline, || ()) }
}

/// As [`submit`], holding what `lock` returns from the claim to the doorbell. Producers that share
/// a lock therefore publish in order of claim, and each still waits for room with its own deadline.
///
/// # Safety
/// As for [`submit`].
#[track_caller]
pub(crate) unsafe fn submit_locked<G>(
    ring: &impl Ring,
    packets: &[Packet],
    deadline: Deadline,
    lock: impl Fn() -> G,
) -> Result<u64> {
    let count = packets.len() as u64;
    if count == 0 || count > ring.size() {
        let message = format!("a batch holds 1 to {} packets here, not {count}", ring.size());
        return Err(Error::new(ErrorKind::InvalidArgument, "submit", message));
    }
    if let Some(index) = packets.iter().position(|packet| packet.header.is_invalid()) {
        let message = format!("packet {index} has an INVALID header, which would stall the queue");
        return Err(Error::new(ErrorKind::InvalidPacket, "submit", message));
    }

    // Claiming only ids that are known to be free means that a time-out leaves no hole. With no
    // time-out, half the ring is enough to start with.
    let needed =
        if deadline == Deadline::NEVER { count.min(ring.size().div_ceil(2)) } else { count };
    let mut first = ring.write_index(Ordering::Relaxed);
    let _guard = loop {
        // Acquire pairs with the processor's release of the read index: it has copied the slot
        // and reset its header before we write there.
        ring.wait_for_space(first + needed - 1, deadline, Ordering::Acquire)?;
        let guard = lock();
        match ring.claim(first, count, Ordering::Relaxed) {
            Ok(()) => break guard,
            Err(next) => first = next,
        }
    };

    let last = first + count - 1;
    // Acquire, here and below, is for the same reason as above.
    let all_free = needed == count || last < ring.read_index(Ordering::Acquire) + ring.size();
    let (now, later) = packets.split_at(if all_free { count } else { needed } as usize);
    // SAFETY: the ids are ours and their slots are free. The caller vouches for the packets.
    unsafe { publish(ring, first, now) };
    if !later.is_empty() {
        // The first part makes the processor move its read index. This fails only if it has stopped.
        ring.wait_for_space(last, Deadline::NEVER, Ordering::Acquire)?;
        // SAFETY: as above.
        unsafe { publish(ring, first + needed, later) };
    }
    tracing::trace!(queue = ring.info().id, first, count, "submitted");
    Ok(first)
}

/// # Safety
/// As for [`submit`], and the ids from `first` on must be claimed, with their slots seen to be free.
#[track_caller]
unsafe fn publish(ring: &impl Ring, first: u64, packets: &[Packet]) {
    for (id, packet) in (first..).zip(packets) {
        // SAFETY: the caller's promise.
        unsafe {
            ring.write_body(id, packet);
            // Release pairs with the processor's acquire of the header. The doorbell cannot stand
            // in for it, since another producer's ring may lead the processor here first.
            ring.store_header(id, packet.header, packet.setup, Ordering::Release);
        }
    }
    // Release keeps the ring behind the headers, or the processor could wake, find INVALID and sleep.
    // No test can miss it: ROCr fences a doorbell's store itself, and so the simulator does.
    ring.ring_doorbell(first + packets.len() as u64 - 1, Ordering::Release);
}
