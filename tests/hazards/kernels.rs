//! Mistakes inside kernels. Their sources are in `tests/kernels`.

use doorbell::{Device, Grid, Memory, Result};
use doorbell_sim::Sim;

use super::{Bench, attempt};
use test_support::*;

fn run(sim: &Sim, kind: &str, bug: bool) -> Result<()> {
    let gpu = Device::first(sim)?;
    let name = format!("{kind}_{}", if bug { "bug" } else { "ok" });
    let kernel = gpu.load(include_bytes!("../kernels/hazards.gfx90a.hsaco"))?.kernel(&name)?;
    let (queue, buffer) = (gpu.queue(64)?, gpu.upload(&[0_u32; 1024])?);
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
    intra_wave_spin: IntraWaveSpin => |sim, bug| { run(sim, "intra_wave_spin", bug) }
}
