//! Checks a launcher of the shape that test harnesses often have, and then its correction.
//!
//! It claims with no full-ring check, copies the packet, fences, stores a plain 16-bit header, and
//! rings even when it did not know the packet's type. The fenced header is legal; the rest is not.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use doorbell::aql::{BarrierPacket, Header, Packet, PacketType};
use doorbell::{Condition, Deadline, Result, Ring, Runtime, Signal, discovery};
use doorbell_sim::model::Model;
use doorbell_sim::{Hazard, Loom, Sim};

fn is_known(packet: &Packet) -> bool {
    use PacketType::{BarrierAnd, BarrierOr, KernelDispatch};
    matches!(packet.header.packet_type(), Some(KernelDispatch | BarrierAnd | BarrierOr))
}

/// Copies all but the header, fences, and stores the header with no ordering of its own.
fn publish(ring: &impl Ring, id: u64, packet: &Packet) {
    // SAFETY: the packets here name only a signal that outlives them. The slot is the caller's care.
    unsafe {
        ring.write_slot(id, &packet.with_header(Header::INVALID));
        ring.fence(Release);
        ring.store_header16(id, packet.header, Relaxed);
    }
}

fn original(ring: &impl Ring, packet: &Packet) -> Result<()> {
    let id = ring.add_write_index(1, Relaxed);
    if is_known(packet) {
        publish(ring, id, packet);
    }
    ring.ring_doorbell(id, Release);
    Ok(())
}

fn corrected(ring: &impl Ring, packet: &Packet) -> Result<()> {
    // Refuse before claiming, since a claimed slot must be published.
    if is_known(packet) {
        let id = ring.add_write_index(1, Relaxed);
        ring.wait_for_space(id, Deadline::NEVER, Acquire)?;
        publish(ring, id, packet);
        ring.ring_doorbell(id, Release);
    }
    Ok(())
}

type Launcher = fn(&<Sim<Loom> as Runtime>::Ring, &Packet) -> Result<()>;

/// Launches a packet for each of `headers` on a ring of two slots, and waits for the known ones.
fn scenario(sim: &Sim<Loom>, launcher: Launcher, headers: &[Header]) -> Result<()> {
    let ring = sim.create_ring(discovery::first_gpu(sim)?.id, 2)?;
    let left = sim.create_signal(0)?;
    let marker = Packet::from(BarrierPacket::and([], left.handle()));
    let packets: Vec<_> = headers.iter().map(|&header| marker.with_header(header)).collect();
    left.store(packets.iter().filter(|packet| is_known(packet)).count() as i64, Relaxed);
    packets.iter().try_for_each(|packet| launcher(&ring, packet))?;
    left.wait(Condition::Equal, 0, Deadline::NEVER, Acquire).map(drop)
}

fn main() {
    const KNOWN: Header = Header::new(PacketType::BarrierAnd);
    const UNKNOWN: Header = Header(42);
    let runs: [(&str, Launcher, &[Header], _); 4] = [
        ("original, packets that fit", original, &[KNOWN; 2], None),
        ("original, more packets than slots", original, &[KNOWN; 3], Some(Hazard::RingOverrun)),
        (
            "original, an unknown type",
            original,
            &[UNKNOWN, KNOWN],
            Some(Hazard::SlotNeverPublished),
        ),
        ("corrected, both", corrected, &[KNOWN, UNKNOWN, KNOWN, KNOWN], None),
    ];
    for (title, launcher, headers, expected) in runs {
        let search = Model::new().run(move |sim| scenario(sim, launcher, headers));
        println!("== {title}: {search}\n");
        assert_eq!(search.failure.as_ref().and_then(|failure| failure.hazard()), expected);
        assert_eq!(search.passed(), expected.is_none());
    }
}
