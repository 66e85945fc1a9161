//! Launch code as a user would write it: once, for any runtime.

use doorbell::{Device, Grid, Result, Runtime};

/// Runs `increment` on one queue and then on another, with no wait on the host between them.
pub fn increment_twice<R: Runtime>(runtime: &R, code: &[u8], value: u32) -> Result<u32> {
    let gpu = Device::first(runtime)?;
    let (increment, mut x) = (gpu.load(code)?.kernel("increment")?, gpu.upload(&[value])?);
    let queues = [gpu.queue(64)?, gpu.queue(64)?];
    for queue in &queues {
        // SAFETY: the kernel touches one element.
        unsafe { queue.dispatch(&increment, Grid::linear(1), (&mut x,))? };
    }
    Ok(x.to_vec()?[0])
}
