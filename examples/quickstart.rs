//! One launch routine, run on the simulator and checked under loom; then a launcher with a bug.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use doorbell::aql::{BarrierPacket, Packet};
use doorbell::{
    Condition, Deadline, Device, Grid, Result, Ring, Runtime, Signal, discovery, launch,
};
use doorbell_sim::model::Model;
use doorbell_sim::{Hazard, Loom, Sim};

/// `scale(float *x, float factor, uint n)`, compiled by clang for gfx90a.
const CODE: &[u8] = include_bytes!("../tests/kernels/basic.gfx90a.hsaco");

/// Generic over `Runtime`, so `doorbell_real::Rocr` runs it unchanged.
fn double<R: Runtime>(runtime: &R) -> Result<Vec<f32>> {
    let gpu = Device::first(runtime)?;
    let queue = gpu.queue(64)?;
    let scale = gpu.load(CODE)?.kernel("scale")?;
    let x = gpu.upload(&[1.0_f32, 2.0, 3.0])?;
    // SAFETY: `scale` touches only the first three elements of `x`.
    let pending = unsafe { queue.dispatch(&scale, Grid::linear(3), (x, 2.0_f32, 3_u32))? };
    let (x, ..) = pending.wait()?;
    x.to_vec()
}

type SimRing = <Sim<Loom> as Runtime>::Ring;

fn shipped_launcher(ring: &SimRing, packet: Packet) -> Result<()> {
    // SAFETY: the packet names only a signal that outlives it.
    unsafe { launch::submit(ring, &[packet], Deadline::NEVER).map(drop) }
}

fn launcher_with_no_full_ring_check(ring: &SimRing, packet: Packet) -> Result<()> {
    let id = ring.add_write_index(1, Relaxed);
    // SAFETY: none, since the slot may still be in use.
    unsafe {
        ring.write_body(id, &packet);
        ring.store_header(id, packet.header, packet.setup, Release);
    }
    ring.ring_doorbell(id, Release);
    Ok(())
}

/// Two producers put three packets through a ring of two slots.
fn two_producers(sim: &Sim<Loom>, launcher: fn(&SimRing, Packet) -> Result<()>) -> Result<()> {
    let ring = Arc::new(sim.create_ring(discovery::first_gpu(sim)?.id, 2)?);
    let left = sim.create_signal(3)?;
    let (packet, theirs) = (BarrierPacket::and([], left.handle()).into(), ring.clone());
    let other = sim.spawn(move |_| launcher(&theirs, packet));
    launcher(&ring, packet)?;
    launcher(&ring, packet)?;
    other.join()?;
    left.wait(Condition::Equal, 0, Deadline::NEVER, Acquire).map(drop)
}

fn main() -> Result<()> {
    let doubled = double(&Sim::new())?;
    assert_eq!(doubled, [2.0, 4.0, 6.0]);
    println!("1. A compiled kernel on a simulated gfx90a: {doubled:?}");

    let search = Model::new().run(|sim| two_producers(sim, shipped_launcher));
    assert!(search.passed(), "{search}");
    println!("2. Two producers on doorbell's launch path: {search}");

    let search = Model::new().run(|sim| two_producers(sim, launcher_with_no_full_ring_check));
    assert_eq!(search.failure.as_ref().and_then(|it| it.hazard()), Some(Hazard::RingOverrun));
    println!("3. A launcher with no full-ring check: {search}");
    Ok(())
}
