//! Processor time, which other programs on the machine disturb far less than elapsed time.

use doorbell::{Device, Result};
use doorbell_sim::Builder;
use test_support::problems::Problem;
use test_support::workloads::Workload;

/// The processor-time clock of each of this process's threads.
fn thread_clocks() -> Vec<libc::clockid_t> {
    let threads = std::fs::read_dir("/proc/self/task").unwrap();
    let ids = threads.map(|it| it.unwrap().file_name().to_str().unwrap().parse::<i32>().unwrap());
    // This is how `pthread_getcpuclockid` makes them.
    ids.map(|id| !id << 3 | 6).collect()
}

/// The seconds of processor time that all threads spend during `run`, or infinity if any came or went.
/// The process's own clock will not do: it leaves out up to a tick of each thread that is running.
pub(crate) fn processor_time(run: impl FnOnce()) -> f64 {
    let clocks = thread_clocks();
    let read = |&clock: &libc::clockid_t| {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: `time` is valid for writes.
        let status = unsafe { libc::clock_gettime(clock, &raw mut time) };
        (status == 0).then_some(time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9)
    };
    let start: Option<f64> = clocks.iter().map(read).sum();
    run();
    match (start, clocks.iter().map(read).sum::<Option<f64>>()) {
        (Some(start), Some(end)) if thread_clocks() == clocks => end - start,
        _ => f64::INFINITY,
    }
}

/// The least time of four checked runs, as `clock` measures it.
pub(crate) fn simulated_by(
    sim: Builder,
    problem: &Problem,
    clock: impl Fn(&mut dyn FnMut()) -> f64,
) -> Result<f64> {
    let gpu = Device::first(&sim.build()?)?;
    let (queue, mut workload) = (gpu.queue(64)?, Workload::new(&gpu, problem)?);
    (0..4).try_fold(f64::INFINITY, |least, _| {
        let time = clock(&mut || workload.run(&queue).unwrap());
        workload.check().map(|()| least.min(time))
    })
}
