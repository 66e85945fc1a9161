//! Whether costs grow no faster than the work, with all checks on. `benches/run` starts it.

use test_support::heap;

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use doorbell::{Buffer, Device, Grid, Kernel, Queue, Result};
use doorbell_sim::{Checks, Sim};
use heap::{CALLS, LIVE, PEAK};
use test_support::BASIC;
use test_support::problems::Problem;
use test_support::workloads::Workload;

#[global_allocator]
static HEAP: heap::Counting = heap::Counting;

/// A queue that counts into a buffer of its own.
struct Counter {
    queue: Queue<Sim>,
    kernel: Kernel<Sim>,
    total: Buffer<Sim, u32>,
}

impl Counter {
    fn new(gpu: &Device<Sim>) -> Result<Self> {
        Ok(Self {
            queue: gpu.queue(64)?,
            kernel: gpu.load(BASIC)?.kernel("count")?,
            total: gpu.upload(&[0])?,
        })
    }

    fn add(&mut self, times: u32) -> Result<()> {
        (0..times).try_for_each(|_| {
            // SAFETY: the kernel adds to one word.
            unsafe { self.queue.dispatch(&self.kernel, Grid::linear(1), (&mut self.total,)) }
                .map(drop)
        })
    }

    fn check(&self, expected: u32) -> Result<()> {
        self.total.to_vec().map(|total| assert_eq!(total, [expected]))
    }
}

fn seconds(run: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    run().map(|()| start.elapsed().as_secs_f64())
}

fn proc_field(file: &str, index: usize) -> f64 {
    std::fs::read_to_string(file).unwrap().split_whitespace().nth(index).unwrap().parse().unwrap()
}

fn memory() -> Result<()> {
    let mut counter = Counter::new(&Device::first(&Sim::new())?)?;
    let resident_mib = || proc_field("/proc/self/statm", 1) / 256.0;
    counter.add(1_000_000)?;
    let early = resident_mib();
    counter.add(9_000_000)?;
    println!(
        "resident memory after 1 and 10 million dispatches: {early:.1} and {:.1} MiB",
        resident_mib()
    );
    counter.check(10_000_000)
}

fn allocations() -> Result<()> {
    let sim = Sim::builder().checks(Checks::Off).build()?;
    let mut counter = Counter::new(&Device::first(&sim)?)?;
    counter.add(100_000)?;
    let (resources, calls) = (sim.live_resources().len(), CALLS.load(Relaxed));
    counter.add(100_000)?;
    let calls = CALLS.load(Relaxed) - calls;
    let more = sim.live_resources().len() - resources;
    println!(
        "100,000 warm dispatches, checks off: {calls} heap allocations, {more} new signals or pool allocations"
    );
    counter.check(200_000)
}

fn growth() -> Result<()> {
    let compare = |what: &str, small: usize, cost: &dyn Fn(usize) -> Result<f64>| {
        // In turns, so that a busy spell of the machine slows both.
        let (mut less, mut more) = (f64::INFINITY, f64::INFINITY);
        for _ in 0..5 {
            (less, more) = (less.min(cost(small)?), more.min(cost(small * 10)?));
        }
        println!("{what}, {small} to {}: {:.1}x the time", small * 10, more / less);
        Result::Ok(())
    };
    compare("work-items", 1 << 20, &|items| {
        let gpu = Device::first(&Sim::builder().threads(1).build()?)?;
        let (queue, fill, mut out) =
            (gpu.queue(64)?, gpu.load(BASIC)?.kernel("fill")?, gpu.buffer::<u32>(items)?);
        let time = seconds(|| {
            // SAFETY: the grid is as long as the buffer.
            unsafe { queue.dispatch(&fill, Grid::linear(items), (&mut out, 7_u32)) }?
                .wait()
                .map(drop)
        });
        assert!(out.to_vec()?.iter().all(|&word| word == 7));
        time
    })?;
    compare("queues, 600 dispatches each", 10, &|queues| {
        let gpu = Device::first(&Sim::new())?;
        let mut counters = (0..queues).map(|_| Counter::new(&gpu)).collect::<Result<Vec<_>>>()?;
        seconds(|| {
            (0..30)
                .try_for_each(|_| counters.iter_mut().try_for_each(|counter| counter.add(20)))?;
            counters.iter().try_for_each(|counter| counter.check(600))
        })
    })?;
    compare("live allocations, each made, used and freed", 5000, &|count| {
        let gpu = Device::first(&Sim::new())?;
        let (queue, fill) = (gpu.queue(64)?, gpu.load(BASIC)?.kernel("fill")?);
        seconds(|| {
            let filled = |_| {
                // SAFETY: the grid is as long as the buffer.
                Ok(unsafe {
                    queue.dispatch(&fill, Grid::linear(1), (gpu.host_buffer::<u32>(1)?, 7_u32))
                }?
                .into_parts()
                .1
                .0)
            };
            let buffers = (0..count).map(filled).collect::<Result<Vec<_>>>()?;
            buffers
                .iter()
                .try_for_each(|buffer| buffer.to_vec().map(|words| assert_eq!(words, [7])))
        })
    })
}

fn shadow() -> Result<()> {
    for name in
        ["saxpy", "reduce", "mandel", "histogram", "add_bytes", "stencil", "gather", "scatter"]
    {
        let problem = Problem::new(name, 1024);
        let gpu = Device::first(&Sim::new())?;
        let (queue, mut workload) = (gpu.queue(64)?, Workload::new(&gpu, &problem)?);
        let before = LIVE.load(Relaxed);
        PEAK.store(before, Relaxed);
        workload.run(&queue)?;
        let touched =
            4 * (problem.initial.len() + problem.inputs.iter().map(Vec::len).sum::<usize>());
        println!(
            "{}: {:.2} bytes of heap at the peak for each byte touched",
            problem.name,
            (PEAK.load(Relaxed) - before) as f64 / touched as f64
        );
        workload.check()?;
    }
    Ok(())
}

fn stream() -> Result<()> {
    const WORDS: usize = 250_000_000;
    let gpu = Device::first(&Sim::new())?;
    let (queue, fill) = (gpu.queue(64)?, gpu.load(BASIC)?.kernel("fill")?);
    let mut out = gpu.buffer::<u32>(WORDS)?;
    // SAFETY: the grid is as long as the buffer.
    unsafe { queue.dispatch(&fill, Grid::linear(WORDS), (&mut out, 7_u32)) }?.wait()?;
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let mut words = status.split_whitespace().skip_while(|&word| word != "VmHWM:");
    let peak = words.nth(1).unwrap().parse::<f64>().unwrap() * 1024.0;
    println!("peak resident memory while a kernel fills 1 GB: {:.2} GB", peak / 1e9);
    assert!(out.to_vec()?.iter().all(|&word| word == 7));
    Ok(())
}

/// Each GPU runs a kernel of one work-group, so only running them at once can use a second core.
fn gpus() -> Result<()> {
    let problem = Problem::one_group();
    let time = |threads| {
        let sim = Sim::builder().gpus(2).threads(threads).build()?;
        let run = |gpu: Device<Sim>| -> Result<()> {
            let (queue, mut workload) = (gpu.queue(64)?, Workload::new(&gpu, &problem)?);
            workload.run(&queue).and_then(|()| workload.check())
        };
        let gpus = Device::all(&sim)?;
        seconds(|| {
            std::thread::scope(|scope| {
                gpus.into_iter().for_each(|gpu| _ = scope.spawn(|| run(gpu).unwrap()))
            });
            Ok(())
        })
    };
    let (mut one, mut two) = (f64::INFINITY, f64::INFINITY);
    for _ in 0..5 {
        (one, two) = (one.min(time(1)?), two.min(time(2)?));
    }
    println!("two GPUs with a work-group each: {:.2}x as fast on two threads", one / two);
    Ok(())
}

fn idle() -> Result<()> {
    let mut counter = Counter::new(&Device::first(&Sim::new())?)?;
    counter.add(1)?;
    counter.check(1)?;
    let tasks = || {
        std::fs::read_dir("/proc/self/task")
            .unwrap()
            .map(|task| task.unwrap().path().join("schedstat"))
    };
    let nanoseconds = || tasks().map(|file| proc_field(file.to_str().unwrap(), 0)).sum::<f64>();
    let before = nanoseconds();
    std::thread::sleep(Duration::from_secs(3));
    println!("an idle simulator: {:.2}% of a core", (nanoseconds() - before) / 3e7);
    Ok(())
}

fn crowd() -> Result<()> {
    const DISPATCHES: u32 = 320_000;
    let time = |threads: u32| {
        let gpu = Device::first(&Sim::new())?;
        let (queue, count) = (gpu.queue(64)?, gpu.load(BASIC)?.kernel("count")?);
        let produce = || -> Result<()> {
            let mut total = gpu.upload(&[0_u32])?;
            (0..DISPATCHES / threads).try_for_each(|_| {
                // SAFETY: the kernel adds to one word.
                unsafe { queue.dispatch(&count, Grid::linear(1), (&mut total,)) }.map(drop)
            })?;
            total.to_vec().map(|total| assert_eq!(total, [DISPATCHES / threads]))
        };
        seconds(|| {
            std::thread::scope(|scope| {
                (0..threads).for_each(|_| _ = scope.spawn(|| produce().unwrap()))
            });
            Ok(())
        })
    };
    let many = 8 * std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    let [one, all] = [time(1)?, time(many)?].map(|time| time * 1e6 / f64::from(DISPATCHES));
    println!(
        "{many} producers on one 64-slot queue: {all:.1} µs a dispatch, {:.1}x that of one producer",
        all / one
    );
    Ok(())
}

fn main() -> Result<()> {
    test_support::run_sections(&[
        // It comes first, since the allocator keeps what other sections have freed.
        ("stream", stream),
        ("memory", memory),
        ("allocations", allocations),
        ("growth", growth),
        ("shadow", shadow),
        ("gpus", gpus),
        ("idle", idle),
        ("crowd", crowd),
    ])
}
