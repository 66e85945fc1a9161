//! Work that nothing orders, or that no fence makes visible.

use doorbell::aql::FenceScope::{Agent, None as NoFence, System};
use doorbell::launch::ToKernarg;
use doorbell::{AgentId, Executable, Grid, Memory, Runtime, Signal};
use doorbell_sim::Sim;

use super::Bench;
use test_support::*;

twins! {
    missing_dependency: MissingDependency => |sim, bug| {
        let (shared, old, new) = (host_memory(sim, 64)?, device_memory(sim, 64)?, host_memory(sim, 64)?);
        let (read, written) = (sim.create_signal(1)?, sim.create_signal(1)?);
        copy(sim, &shared, &old, &[], &read)?;
        copy(sim, &new, &shared, &[read.handle()][usize::from(bug)..], &written)?;
        wait(&read).and(wait(&written))
    }

    a_race_is_found_though_the_run_was_harmless: MissingDependency => |sim, bug| {
        // The read index shows that the kernel has ended, and orders nothing.
        let (bench, out) = (Bench::new(sim)?, host_memory(sim, 4)?);
        let fill = bench.launch("fill", 1, &[&out.address(), &7_u32])?;
        submit(&bench.ring, fill.packet)?;
        if bug { super::stopped(&bench.ring)? } else { wait(&fill.done)? }
        assert_eq!(word(&out, 0)?, 7);
        wait(&fill.done)
    }

    two_queues_may_share_an_allocation_but_not_a_byte: MissingDependency => |sim, bug| {
        let (bench, other, x) = (Bench::new(sim)?, sim.create_ring(GPU, 64)?, device_memory(sim, 800)?);
        let low = bench.launch("fill", 100 + usize::from(bug), &[&x.address(), &1_u32])?;
        let high = bench.launch("fill", 100, &[&x.address().offset(400), &2_u32])?;
        submit(&bench.ring, low.packet)?;
        high.run(&other).and(wait(&low.done))
    }

    barrier_bit_missing: BarrierBitMissing => |sim, bug| {
        // A barrier packet holds back what follows even with no bit.
        let (bench, x, y) = (Bench::new(sim)?, device_memory(sim, 4)?, device_memory(sim, 4)?);
        let (fill, copy) = (bench.launch("fill", 1, &[&x.address(), &1_u32])?, bench.launch("copy", 1, &[&y.address(), &x.address()])?);
        submit(&bench.ring, without_barrier(fill.packet.into()))?;
        if !bug {
            submit(&bench.ring, without_barrier(marker(fill.done.handle(), NONE)))?;
        }
        submit(&bench.ring, without_barrier(copy.packet.into()))?;
        drain(sim, &bench.ring)
    }

    a_marker_with_no_barrier_bit_proves_nothing: BarrierBitMissing => |sim, bug| {
        let (bench, out, done) = (Bench::new(sim)?, host_memory(sim, 4)?, sim.create_signal(1)?);
        let fill = bench.launch("fill", 1, &[&out.address(), &1_u32])?;
        submit(&bench.ring, fill.packet)?;
        let marker = marker(NONE, done.handle());
        submit(&bench.ring, if bug { without_barrier(marker) } else { marker })?;
        wait(&done)?;
        word(&out, 0)?;
        wait(&fill.done)
    }

    fence_scope_too_weak: FenceScopeTooWeak => |sim, bug| {
        // Agent scope is enough between kernels, and one later packet can release for them all.
        let (bench, x, y, back) = (Bench::new(sim)?, device_memory(sim, 4)?, device_memory(sim, 4)?, host_memory(sim, 4)?);
        let (fill, relay) = (bench.launch("fill", 1, &[&x.address(), &1_u32])?, bench.launch("copy", 1, &[&y.address(), &x.address()])?);
        let (flushed, copied) = (sim.create_signal(1)?, sim.create_signal(1)?);
        submit(&bench.ring, with_fences(fill.packet.into(), Agent, Agent))?;
        submit(&bench.ring, with_fences(relay.packet.into(), Agent, Agent))?;
        submit(&bench.ring, with_fences(marker(NONE, flushed.handle()), NoFence, if bug { Agent } else { System }))?;
        copy(sim, &y, &back, &[flushed.handle()], &copied)?;
        wait(&copied)
    }

    another_gpu_needs_a_system_acquire: FenceScopeTooWeak on Sim::builder().gpus(2) => |sim, bug| {
        let (bench, peer, x, y) = (Bench::new(sim)?, AgentId(2), device_memory(sim, 4)?, host_memory(sim, 4)?);
        let (code, ring) = (sim.load(peer, BASIC)?, sim.create_ring(peer, 64)?);
        let fill = bench.launch("fill", 1, &[&x.address(), &1_u32])?;
        let read = Launch::new(sim, &code.kernel("copy")?, Grid::linear(1), &[y.address().to_kernarg(), x.address().to_kernarg()])?;
        [&x, &y, &read.kernargs].iter().try_for_each(|memory| memory.allow_access(&[GPU, peer]))?;
        submit(&bench.ring, fill.packet)?;
        submit(&ring, with_fences(marker(fill.done.handle(), NONE), NoFence, NoFence))?;
        submit(&ring, with_fences(read.packet.into(), if bug { Agent } else { System }, System))?;
        wait(&read.done)
    }
}
