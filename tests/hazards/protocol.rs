//! Mistakes in the steps of a submission.

use std::sync::atomic::Ordering::{Relaxed, Release};

use bytemuck::Zeroable;
use doorbell::aql::{Header, Packet};
use doorbell::info::QueueType;
use doorbell::{QueueConfig, Ring as _, Runtime, Signal};

use super::Ring;
use test_support::*;

fn write(ring: &Ring, id: u64, packet: Packet) {
    // SAFETY: on the simulator a mistake is a finding.
    unsafe { ring.write_slot(id, &packet) }
}

/// Writes and publishes by the book.
fn publish(ring: &Ring, id: u64, packet: Packet) {
    write(ring, id, packet.with_header(Header::INVALID));
    // SAFETY: on the simulator a mistake is a finding.
    unsafe { ring.store_header(id, packet.header, packet.setup, Release) }
}

twins! {
    ring_overrun: RingOverrun => |sim, bug| {
        // The twin never loads the read index either: a completion proves that there is room.
        let (ring, left) = (sim.create_ring(GPU, 64)?, sim.create_signal(64)?);
        for id in 0..65 {
            if id == 64 && !bug {
                wait(&left)?;
            }
            publish(&ring, ring.add_write_index(1, Relaxed), marker(NONE, if id < 64 { left.handle() } else { NONE }));
            ring.ring_doorbell(id, Release);
        }
        drain(sim, &ring)
    }

    header_before_body: HeaderBeforeBody => |sim, bug| {
        // Whole packets may be copied behind a first header that is stored last.
        let (ring, packet) = (sim.create_ring(GPU, 64)?, marker(NONE, NONE));
        ring.add_write_index(2, Relaxed);
        if bug {
            publish(&ring, 0, packet);
        }
        write(&ring, 1, packet);
        if !bug {
            publish(&ring, 0, packet);
        }
        ring.ring_doorbell(1, Release);
        drain(sim, &ring)
    }

    a_lone_producer_may_copy_before_it_claims: HeaderBeforeBody => |sim, bug| {
        let ring = sim.create_ring(GPU, 64)?;
        ring.store_write_index(bug.into(), Release);
        write(&ring, 0, marker(NONE, NONE));
        ring.store_write_index(1, Release);
        ring.ring_doorbell(0, Release);
        drain(sim, &ring)
    }

    slot_header_zeroed: SlotHeaderZeroed => |sim, bug| {
        let ring = sim.create_ring(GPU, 64)?;
        let id = ring.add_write_index(1, Relaxed);
        write(&ring, id, Packet::zeroed().with_header(if bug { Header(0) } else { Header::INVALID }));
        publish(&ring, id, marker(NONE, NONE));
        ring.ring_doorbell(id, Release);
        drain(sim, &ring)
    }

    header_store_not_atomic: HeaderStoreNotAtomic => |sim, bug| {
        let (ring, packet) = (sim.create_ring(GPU, 64)?, marker(NONE, NONE));
        write(&ring, ring.add_write_index(1, Relaxed), packet.with_header(Header::INVALID));
        ring.fence(if bug { Relaxed } else { Release });
        // SAFETY: on the simulator a mistake is a finding.
        unsafe { ring.store_header16(0, packet.header, Relaxed) };
        ring.ring_doorbell(0, Release);
        drain(sim, &ring)
    }

    doorbell_behind: DoorbellBehind => |sim, bug| {
        // A value that goes down is legal once the highest has been rung.
        let (ring, left) = (sim.create_ring(GPU, 64)?, sim.create_signal(4)?);
        ring.add_write_index(4, Relaxed);
        (0..4).for_each(|id| publish(&ring, id, marker(NONE, left.handle())));
        if !bug {
            ring.ring_doorbell(3, Release);
        }
        ring.ring_doorbell(0, Release);
        wait(&left)
    }

    doorbell_ahead: DoorbellAhead => |sim, bug| {
        // Ringing one's own slot past another's that is still INVALID is legal.
        let ring = sim.create_ring(GPU, 64)?;
        ring.add_write_index(2, Relaxed);
        publish(&ring, 1, marker(NONE, NONE));
        ring.ring_doorbell(if bug { 5 } else { 1 }, Release);
        publish(&ring, 0, marker(NONE, NONE));
        ring.ring_doorbell(0, Release);
        drain(sim, &ring)
    }

    slot_never_published: SlotNeverPublished => |sim, bug| {
        let ring = sim.create_ring(GPU, 64)?;
        let id = ring.add_write_index(1, Relaxed);
        if !bug {
            publish(&ring, id, marker(NONE, NONE));
        }
        drain(sim, &ring)
    }

    a_hole_is_found_when_its_queue_is_dropped: SlotNeverPublished => |sim, bug| {
        sim.create_ring(GPU, 64)?.add_write_index(bug.into(), Relaxed);
        Ok(())
    }

    single_queue_many_producers: SingleQueueManyProducers => |sim, bug| {
        // Threads may take turns.
        let ring = sim.create_ring(GPU, QueueConfig::new(64).queue_type(QueueType::Single))?;
        let another_thread = || std::thread::scope(|scope| scope.spawn(|| submit(&ring, marker(NONE, NONE))).join().unwrap());
        let id = ring.add_write_index(1, Relaxed);
        if bug {
            another_thread()?;
        }
        publish(&ring, id, marker(NONE, NONE));
        ring.ring_doorbell(id, Release);
        another_thread()?;
        drain(sim, &ring)
    }
}
