//! Mistakes inside kernels. Their sources are in `tests/kernels`.

use doorbell::info::PoolKind;
use doorbell::{Device, Grid, Memory, Result, Runtime, discovery};
use doorbell_sim::{Hazard, Sim};

use super::{Bench, attempt};
use test_support::*;

fn run(sim: &Sim, kind: &str, bug: bool) -> Result<()> {
    let gpu = Device::first(sim)?;
    let name = format!("{kind}_{}", if bug { "bug" } else { "ok" });
    let kernel = gpu.load(include_bytes!("../kernels/hazards.gfx90a.hsaco"))?.kernel(&name)?;
    // These two are mistakes only in memory that the host shares.
    let is_shared = ["uninitialised_read", "wrong_memory_grain"].contains(&kind);
    let buffer =
        if is_shared { gpu.host_buffer::<u32>(1024)? } else { gpu.upload(&[0_u32; 1024])? };
    let queue = gpu.queue(64)?;
    // SAFETY: each of these kernels stays inside 1,024 words.
    unsafe { queue.dispatch(&kernel, Grid::linear(256).workgroup([128]), (buffer,))? }
        .wait()
        .map(drop)
}

twins! {
    kernel_out_of_bounds: KernelOutOfBounds => |sim, bug| {
        // The spare lanes of the last wave are masked.
        let (bench, x) = (Bench::new(sim)?, host_memory(sim, 400)?);
        attempt(&bench.ring, &bench.launch("scale", 128, &[&x.address(), &2.0_f32, &(100 + u32::from(bug))])?)
    }
    lds_race: LdsRace => |sim, bug| { run(sim, "lds_race", bug) }
    global_race: GlobalRace => |sim, bug| { run(sim, "global_race", bug) }
    missing_waitcnt: MissingWaitcnt => |sim, bug| { run(sim, "missing_waitcnt", bug) }
    missing_wait_states: MissingWaitStates => |sim, bug| { run(sim, "missing_wait_states", bug) }
    divergent_barrier: DivergentBarrier => |sim, bug| { run(sim, "divergent_barrier", bug) }
    uninitialised_read: UninitialisedRead => |sim, bug| { run(sim, "uninitialised_read", bug) }
    wrong_memory_grain: WrongMemoryGrain => |sim, bug| { run(sim, "wrong_memory_grain", bug) }
    intra_wave_spin: IntraWaveSpin => |sim, bug| { run(sim, "intra_wave_spin", bug) }
}

/// A stand-in's load of a block that nothing has written since the block was recycled.
#[test]
fn a_recycled_block_starts_unwritten() -> Result<()> {
    for is_recycled in [false, true] {
        let sim = Sim::builder().build()?;
        sim.stand_in("put", |call| call.argument().and_then(|word| call.store(word, 0, 7_u32)));
        sim.stand_in("get", |call| {
            call.argument().and_then(|word| call.load::<u32>(word, 0).map(drop))
        });
        let gpu = Device::first(&sim)?;
        let slab = sim.allocate(discovery::pool(&sim, gpu.agent(), PoolKind::Coarse)?.id, 4096)?;
        let (queue, module) = (gpu.queue(64)?, gpu.load(&[])?);
        slab.declare_block(0, 4)?;
        for name in ["put", "get"] {
            // SAFETY: the block is alive, and holds the one word that the kernel touches.
            unsafe { queue.dispatch(&module.kernel(name)?, Grid::linear(1), (slab.address(),))? }
                .wait()?;
            if is_recycled {
                slab.release_block(0)?;
                slab.declare_block(0, 4)?;
            }
        }
        let found = Vec::from_iter(sim.take_findings().iter().map(|it| it.hazard));
        assert_eq!(found, Vec::from_iter(is_recycled.then_some(Hazard::UninitialisedRead)));
    }
    Ok(())
}
