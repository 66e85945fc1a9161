//! A small network on two queues, with views, a pool and recorded command lists.
//!
//! `cargo run --example network` uses the simulator. With the argument `real` it uses ROCr, or
//! under `doorbell run` the simulator in its place.

mod forward;

use forward::{Shape, forward};

fn main() -> doorbell::Result<()> {
    let shape = Shape { samples: 8, widths: [64, 48, 10], batches: 3 };
    let output = match std::env::args().nth(1).as_deref() {
        Some("real") => forward(&doorbell_real::Rocr::open()?, shape)?,
        _ => forward(&doorbell_sim::Sim::new(), shape)?,
    };
    println!("{} batches match the host. The last begins {:?}", shape.batches, &output[..4]);
    Ok(())
}
