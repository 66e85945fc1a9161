//! Criterion benchmarks of dispatch and kernels, to compare one commit with another.

use std::time::Instant;

use criterion::Criterion;
use doorbell::{Device, Grid, Result};
use doorbell_sim::{Checks, Sim};
use test_support::problems::{self, Problem};
use test_support::workloads::Workload;

fn main() -> Result<()> {
    let mut criterion = Criterion::default().sample_size(20).configure_from_args();
    criterion.bench_function("make and drop a Sim", |bencher| {
        bencher.iter(|| Device::first(&Sim::new()).unwrap().queue(64).map(drop))
    });
    for checks in [Checks::Off, Checks::All] {
        let gpu = Device::first(&Sim::builder().checks(checks).threads(1).build()?)?;
        let (queue, empty) = (gpu.queue(1024)?, gpu.load(test_support::BASIC)?.kernel("empty")?);
        // SAFETY: the kernel does nothing.
        let dispatch = || unsafe { queue.dispatch(&empty, Grid::linear(1), ()) }.unwrap();
        let mut group = criterion.benchmark_group(format!("checks {checks}"));
        group.bench_function("round trip", |bencher| bencher.iter(|| dispatch().wait().unwrap()));
        group.bench_function("back to back", |bencher| bencher.iter(dispatch));
        for name in problems::names() {
            let problem = Problem::new(name, 256);
            let mut workload = Workload::new(&gpu, &problem)?;
            let mut timed_and_checked = || {
                let start = Instant::now();
                workload.run(&queue).unwrap();
                let time = start.elapsed();
                workload.check().unwrap();
                time
            };
            group.bench_function(name, |bencher| {
                bencher.iter_custom(|runs| (0..runs).map(|_| timed_and_checked()).sum())
            });
        }
    }
    criterion.final_summary();
    Ok(())
}
