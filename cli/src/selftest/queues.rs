//! Rings and barrier packets.
//!
//! Each entry creates its ring after its signals. The ring is then dropped first, and takes its
//! packets with it, even if the entry fails half-way.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread;

use doorbell::aql::{AgentDispatchPacket, BarrierPacket, BarrierValuePacket, Header, Packet};
use doorbell::info::QueueType;
use doorbell::{
    Capability, Condition, ErrorKind, QueueConfig, Ring, Runtime, Signal, SignalHandle, launch,
};

use super::fixture::{
    Fixture, GLANCE, PATIENCE, Pinned, Verdict, completes, ensure, same, stays_pending,
};

impl<R: Runtime> Fixture<R> {
    fn ring(&self) -> Verdict<R::Ring> {
        Ok(self.runtime().create_ring(self.gpu.agent(), self.queue_size())?)
    }
}

fn marker(done: &impl Signal) -> Packet {
    BarrierPacket::and([], done.handle()).into()
}

/// # Safety
/// The packets must name only signals, which must outlive the ring.
unsafe fn submit(ring: &impl Ring, packets: &[Packet]) -> Verdict<u64> {
    // SAFETY: the caller's promise.
    Ok(unsafe { launch::submit(ring, packets, PATIENCE.into())? })
}

pub(super) fn new_queue<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let ring = on.ring()?;
    same("its size", ring.info().size, on.queue_size())?;
    same("its agent", ring.info().agent, Some(on.gpu.agent()))?;
    same("its indices", (ring.read_index(Acquire), ring.write_index(Acquire)), (0, 0))?;
    ensure(
        "every slot is INVALID",
        (0..ring.size()).all(|id| ring.load_header(id, Acquire).is_invalid()),
    )?;
    same("a claim at the wrong index", ring.claim(5, 1, Relaxed), Err(0))?;
    let id = ring.info().id;
    drop(ring);
    ensure("the next queue has another id", on.ring()?.info().id != id)
}

pub(super) fn batches<R: Runtime>(on: &Fixture<R>) -> Verdict {
    // An odd length makes batches straddle the end of the ring.
    let (length, count) = (7.min(on.queue_size().into()), u64::from(on.queue_size()));
    let done = on.signal((length * count) as i64)?;
    let ring = on.ring()?;
    for batch in 0..count {
        // SAFETY: `done` outlives the ring.
        let first = unsafe { submit(&ring, &vec![marker(&done); length as usize])? };
        same("a batch's first id", first, batch * length)?;
    }
    completes("the last batch", &done)?;
    same("the write index", ring.write_index(Acquire), length * count)?;
    // The read index may lag completion, and must catch up.
    ring.wait_for_space(length * count + ring.size() - 1, PATIENCE.into(), Acquire)?;
    same("the read index", ring.read_index(Acquire), length * count)
}

pub(super) fn many_producers<R: Runtime>(on: &Fixture<R>) -> Verdict {
    const EACH: i64 = 250;
    let signals = [on.signal(EACH)?, on.signal(EACH)?, on.signal(EACH)?, on.signal(EACH)?];
    let ring = on.ring()?;
    let produce = |done| {
        // SAFETY: the signals outlive the ring.
        (0..EACH).try_for_each(|_| unsafe { submit(&ring, &[marker(done)]) }.map(drop))
    };
    thread::scope(|scope| {
        let producers = signals.each_ref().map(|done| scope.spawn(move || produce(done)));
        producers.into_iter().try_for_each(|it| it.join().expect("a producer does not panic"))
    })?;
    signals.iter().try_for_each(|done| completes("a producer's last packet", done))?;
    same("the write index", ring.write_index(Acquire), signals.len() as u64 * EACH as u64)
}

pub(super) fn full_ring<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let (gate, done) = (on.signal(1)?, on.signal(1)?);
    let ring = on.ring()?;
    let held = Packet::from(BarrierPacket::and([gate.handle()], SignalHandle::NULL));
    // A processor may take packets out of the ring ahead of time, so how many fit is not fixed.
    let mut accepted = 0;
    let refusal = loop {
        // SAFETY: `gate` outlives the ring.
        match unsafe { launch::submit(&ring, &[held], GLANCE.into()) } {
            Ok(_) if accepted > 4 * ring.size() => break None,
            Ok(_) => accepted += 1,
            Err(error) => break Some(error.kind()),
        }
    };
    gate.store(0, Release);
    same("the end of submitting to a blocked queue", refusal, Some(ErrorKind::TimedOut))?;
    ensure("a whole ring of packets was accepted", accepted >= ring.size())?;
    // SAFETY: `done` outlives the ring.
    same("the id after a time-out", unsafe { submit(&ring, &[marker(&done)])? }, accepted)?;
    completes("the packet after a time-out", &done)
}

pub(super) fn barrier_and<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let (first, second, done, after) = (on.signal(1)?, on.signal(1)?, on.signal(1)?, on.signal(1)?);
    let ring = on.ring()?;
    let barrier =
        BarrierPacket::and([first.handle(), SignalHandle::NULL, second.handle()], done.handle());
    let unordered = marker(&after).with_header(barrier.header.with_barrier(false));
    // SAFETY: the signals outlive the ring.
    unsafe { submit(&ring, &[barrier.into(), unordered])? };
    first.store(0, Release);
    stays_pending("a barrier with one of two dependencies met", &done)?;
    stays_pending("the packet behind a barrier", &after)?;
    second.store(0, Release);
    completes("the barrier", &done)?;
    completes("the packet behind it", &after)
}

pub(super) fn barrier_or<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let (first, second, done) = (on.signal(1)?, on.signal(1)?, on.signal(1)?);
    let ring = on.ring()?;
    let barrier = BarrierPacket::or([first.handle(), second.handle()], done.handle());
    // SAFETY: the signals outlive the ring.
    unsafe { submit(&ring, &[barrier.into()])? };
    stays_pending("a barrier with no dependency met", &done)?;
    second.store(0, Release);
    completes("a barrier with one dependency met", &done)
}

pub(super) fn barrier_value<R: Runtime>(on: &Fixture<R>) -> Verdict {
    on.require(Capability::BarrierValue)?;
    let (counter, done) = (on.signal(0)?, on.signal(1)?);
    let ring = on.ring()?;
    let mut barrier =
        BarrierValuePacket::new(counter.handle(), Condition::AtLeast, 3, done.handle());
    barrier.mask = 0xff;
    // SAFETY: the signals outlive the ring.
    unsafe { submit(&ring, &[barrier.into()])? };
    counter.store(0x102, Release);
    stays_pending("a barrier whose masked value is too low", &done)?;
    counter.store(0x103, Release);
    completes("a barrier whose value was reached", &done)
}

pub(super) fn cooperative_queue<R: Runtime>(on: &Fixture<R>) -> Verdict {
    on.require(Capability::CooperativeQueues)?;
    // The queue is the agent's own and outlives the ring, so it may still hold the packet.
    let done = Pinned::new(on.signal(1)?);
    let config = QueueConfig::new(on.queue_size()).queue_type(QueueType::Cooperative);
    let ring = on.runtime().create_ring(on.gpu.agent(), config)?;
    // SAFETY: `done` is freed only once the packet is complete.
    unsafe { submit(&ring, &[marker(&*done)])? };
    completes("a packet", &*done)?;
    done.release();
    Ok(())
}

pub(super) fn soft_queue<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let doorbell = Arc::new(on.signal(-1)?);
    let ring = on.runtime().create_soft_ring(4, doorbell.clone())?;
    for id in 0..10 {
        let call = Packet::from(AgentDispatchPacket::new(7, [id, 2, 3, 4], SignalHandle::NULL));
        // SAFETY: the packet names nothing.
        same("a packet's id", unsafe { submit(&ring, &[call])? }, id)?;
        same("the doorbell's value", doorbell.load(Acquire), id as i64)?;
        same("the header", ring.load_header(id, Acquire), call.header)?;
        same("the packet", ring.read_slot(id), call)?;
        // SAFETY: this thread is the consumer, and the slot is its own until the read index moves.
        unsafe { ring.store_header16(id, Header::INVALID, Release) };
        ring.store_read_index(id + 1, Release);
    }
    same("the read index", ring.read_index(Acquire), 10)
}

pub(super) fn inactivation<R: Runtime>(on: &Fixture<R>) -> Verdict {
    let (gate, dropped, done) = (on.signal(1)?, on.signal(1)?, on.signal(1)?);
    let ring = on.ring()?;
    // SAFETY: the signals outlive the ring.
    unsafe { submit(&ring, &[BarrierPacket::and([gate.handle()], dropped.handle()).into()])? };
    ring.inactivate();
    gate.store(0, Release);
    stays_pending("a packet of an inactivated queue", &dropped)?;
    drop(ring);

    let ring = on.ring()?;
    // SAFETY: `done` outlives the ring.
    unsafe { submit(&ring, &[marker(&done)])? };
    completes("a packet of the next queue", &done)
}
