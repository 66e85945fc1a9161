//! Downloads of buffers that a kernel has filled only in part.

use doorbell::{Device, Grid, Result};
use doorbell_sim::{Finding, Hazard, Sim};

use test_support::BASIC;

fn download_after_filling(items: usize) -> Result<Vec<Finding>> {
    let sim = Sim::new();
    let gpu = Device::first(&sim)?;
    let fill = gpu.load(BASIC)?.kernel("fill")?;
    let mut x = gpu.buffer::<u32>(256)?;
    // SAFETY: `fill` writes one element for each work-item.
    unsafe { gpu.queue(64)?.dispatch(&fill, Grid::linear(items), (&mut x, 7_u32))? };
    assert_eq!(x.to_vec()?[..items], vec![7; items]);
    Ok(sim.take_findings())
}

#[test]
fn a_grid_that_stops_short_is_warned_of_at_the_download() -> Result<()> {
    let found = download_after_filling(192)?;
    assert!(found.len() == 1 && !found[0].is_error(), "{found:#?}");
    assert_eq!(found[0].hazard, Hazard::UninitialisedDownload);
    let text = found[0].to_string();
    assert!(text.contains("256 bytes") && text.contains("byte 768"), "{text}");
    assert!(download_after_filling(256)?.is_empty());
    Ok(())
}
