//! Things destroyed or reused while work needs them.

use std::sync::atomic::Ordering::{Relaxed, Release};

use doorbell::{Memory, Runtime, Signal};
use doorbell_sim::Hazard;

use super::Bench;
use test_support::*;

twins! {
    signal_destroyed_in_flight: SignalDestroyedInFlight => |sim, bug| {
        // A later packet with the barrier bit proves that it is done with.
        let (ring, done) = (sim.create_ring(GPU, 64)?, sim.create_signal(1)?);
        submit(&ring, marker(NONE, done.handle()))?;
        if bug { super::stopped(&ring) } else { drain(sim, &ring) }
    }

    signal_reused_in_flight: SignalReusedInFlight => |sim, bug| {
        let (producer, consumer, pooled) = (sim.create_ring(GPU, 64)?, sim.create_ring(GPU, 64)?, sim.create_signal(1)?);
        submit(&consumer, marker(pooled.handle(), NONE))?;
        submit(&producer, marker(NONE, pooled.handle()))?;
        wait(&pooled)?;
        if !bug {
            drain(sim, &consumer)?;
        }
        pooled.silent_store(1, Relaxed);
        drop(consumer);
        Ok(())
    }

    kernarg_reused_in_flight: KernargReusedInFlight => |sim, bug| {
        // The next block of the same allocation is free to use.
        let (bench, out) = (Bench::new(sim)?, device_memory(sim, 4)?);
        let fill = bench.launch("fill", 1, &[&out.address(), &1_u32])?;
        submit(&bench.ring, fill.packet)?;
        fill.kernargs.write(if bug { 0 } else { 64 }, &fill.bytes)?;
        wait(&fill.done)
    }

    executable_destroyed_in_flight: ExecutableDestroyedInFlight => |sim, bug| {
        let bench = Bench::new(sim)?;
        let empty = bench.launch("empty", 1, &[])?;
        submit(&bench.ring, empty.packet)?;
        if !bug {
            drain(sim, &bench.ring)?;
        }
        drop(bench.code);
        super::stopped(&bench.ring).and_then(|()| wait(&empty.done))
    }

    memory_freed_in_flight: MemoryFreedInFlight => |sim, bug| {
        let (staging, device) = (host_memory(sim, 64)?, device_memory(sim, 64)?);
        let (gate, done) = (sim.create_signal(1)?, sim.create_signal(1)?);
        copy(sim, &staging, &device, &[gate.handle()], &done)?;
        let kept = (!bug).then_some(staging);
        gate.store(0, Release);
        done.wait(doorbell::Condition::Less, 1, doorbell::Deadline::NEVER, Relaxed).map(|_| drop(kept))
    }

    a_kernels_buffer_is_freed_with_no_wait: MemoryFreedInFlight => |sim, bug| {
        // A dead pointer that the kernel never follows is harmless.
        let (bench, x) = (Bench::new(sim)?, host_memory(sim, 4)?);
        let scale = bench.launch("scale", 1, &[&x.address(), &2.0_f32, &u32::from(bug)])?;
        submit(&bench.ring, scale.packet)?;
        drop(x);
        super::stopped(&bench.ring).and_then(|()| wait(&scale.done))
    }

    teardown_in_flight: TeardownInFlight => |sim, bug| {
        // Destroying a busy queue first is allowed.
        let (ring, gate) = (sim.create_ring(GPU, 64)?, sim.create_signal(1)?);
        submit(&ring, marker(gate.handle(), NONE))?;
        if bug {
            std::mem::forget((ring, gate));
        } else {
            drop(ring);
        }
        Ok(())
    }

    leak: Leak => |sim, bug| {
        let signal = sim.create_signal(0)?;
        if bug {
            std::mem::forget(signal);
        }
        Ok(())
    }
}

#[test]
fn repeats_are_folded_and_a_suppression_silences_them() -> doorbell::Result<()> {
    let leak_three = |builder: doorbell_sim::Builder| {
        let sim = builder.build()?;
        (0..3).try_for_each(|_| sim.create_signal(0).map(std::mem::forget))?;
        Ok::<_, doorbell::Error>(
            sim.finish().iter().map(|it| (it.hazard, it.count)).collect::<Vec<_>>(),
        )
    };
    assert_eq!(leak_three(doorbell_sim::Sim::builder())?, [(Hazard::Leak, 3)]);
    let rules = doorbell_sim::Suppressions::from_toml(
        "version = 1\n[[suppress]]\nhazard = 'leak'\nreason = 'on purpose'",
    )?;
    assert!(leak_three(doorbell_sim::Sim::builder().suppress(rules))?.is_empty());
    Ok(())
}
