//! Kernels that expect whole work-groups, as HIP's do, on grids that do not divide.

use doorbell::{Device, Grid, Result};
use doorbell_sim::{Hazard, Sim};

/// Runs a kernel that should add 1 to each of `n` elements. Returns how many are wrong, and whether
/// there was a warning.
fn run(kernel: &str, grid: Grid, n: usize) -> Result<(usize, bool)> {
    let sim = Sim::new();
    let gpu = Device::first(&sim)?;
    let kernel = gpu.load(include_bytes!("../kernels/uniform.gfx90a.hsaco"))?.kernel(kernel)?;
    let mut x = gpu.upload(&vec![0_u32; n])?;
    // SAFETY: each of these kernels stays below `n`.
    unsafe { gpu.queue(64)?.dispatch(&kernel, grid, (&mut x, n as u64))? };
    let wrong = x.to_vec()?.into_iter().filter(|&value| value != 1).count();
    let found = sim.take_findings();
    let warning = found.iter().find(|it| it.hazard == Hazard::PartialWorkGroup);
    assert!(warning.is_none_or(|it| !it.is_error() && it.to_string().contains(file!())));
    assert!(wrong > 0 || found.len() == usize::from(warning.is_some()), "{found:#?}");
    Ok((wrong, warning.is_some()))
}

#[test]
fn a_partial_work_group_is_counted_and_warned_of() -> Result<()> {
    assert_eq!(run("stride", Grid::linear(1000), 1000)?, (0, true));
    // The 24 work-items that the last work-group lacks leave their elements out.
    assert_eq!(run("stride", Grid::linear(1000), 2000)?, (24, true));
    assert_eq!(run("stride_by_packet", Grid::linear(1000), 1000)?, (232, true));
    Ok(())
}

#[test]
fn whole_work_groups_are_right_and_quiet() -> Result<()> {
    for kernel in ["stride", "stride_by_packet"] {
        assert_eq!(run(kernel, Grid::linear(1000).whole_workgroups(), 2000)?, (0, false));
    }
    Ok(())
}

#[test]
fn a_kernel_that_never_reads_its_grids_size_is_quiet() -> Result<()> {
    assert_eq!(run("guarded", Grid::linear(1000), 1000)?, (0, false));
    Ok(())
}
