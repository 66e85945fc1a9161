//! Many threads create, use and destroy everything under injected faults, and nothing builds up.
//!
//! `DOORBELL_SOAK_SECONDS` sets how long. It measures the process, so this file has one test.

use test_support::heap;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};
use std::{fs, thread};

use doorbell::info::PoolKind;
use doorbell::{
    CommandList, Device, Error, Grid, Kernel, Memory, Queue, Result, Runtime, Signal, discovery,
};
use doorbell_sim::Sim;

#[global_allocator]
static HEAP: heap::Counting = heap::Counting;

const CODE: &[u8] = include_bytes!("kernels/basic.gfx90a.hsaco");
const FAULTS: &str = "allocation:1% signal:1% queue:5% copy:2% kill-queue:1% trap:1% \
    dirty-memory early-read-index batched-read-index eager-pickup spurious-wakeups";
const THREADS: usize = 8;
const LIVES_IN_A_ROUND: usize = 16;
/// Enough to fill the simulator's bounded records of what was destroyed.
const WARM_UP_ROUNDS: usize = 8;
const HANG: Duration = Duration::from_secs(120);

#[derive(Debug)]
struct Usage {
    heap_kib: usize,
    resident_kib: usize,
    mappings: usize,
    threads: usize,
    descriptors: usize,
}

impl Usage {
    fn now() -> Self {
        let heap_kib = heap::LIVE.load(Relaxed) >> 10;
        let text = |name| fs::read_to_string(format!("/proc/self/{name}")).unwrap();
        let entries = |name| fs::read_dir(format!("/proc/self/{name}")).unwrap().count();
        let pages: usize = text("statm").split(' ').nth(1).unwrap().parse().unwrap();
        Self {
            heap_kib,
            resident_kib: (pages * rustix::param::page_size()) >> 10,
            mappings: text("maps").lines().count(),
            threads: entries("task"),
            descriptors: entries("fd"),
        }
    }

    /// The allowances do not depend on the length of the run.
    fn is_within(&self, start: &Self) -> bool {
        self.heap_kib <= start.heap_kib + (2 << 10)
            && self.resident_kib <= start.resident_kib + (48 << 10)
            && self.mappings <= start.mappings + 256
            && self.threads <= start.threads
            && self.descriptors <= start.descriptors
    }

    /// A thread that was joined stays listed for a moment.
    #[track_caller]
    fn settle_within(start: &Self) {
        let began = Instant::now();
        while !Self::now().is_within(start) {
            assert!(began.elapsed().as_secs() < 10, "from {start:?} to {:?}", Self::now());
            thread::sleep(Duration::from_millis(20));
        }
    }
}

struct Soak {
    sim: Sim,
    /// Every thread submits to it, and whoever finds it stopped makes the next.
    shared: Mutex<Option<Arc<Queue<Sim>>>>,
    packets: AtomicU64,
    faults: AtomicU64,
}

impl Soak {
    /// Each work-item adds 1, so the total shows a packet that was lost or ran twice.
    fn count(
        &self,
        gpu: &Device<Sim>,
        queue: &Queue<Sim>,
        kernel: &Kernel<Sim>,
        packets: u32,
    ) -> Result<()> {
        let mut counter = gpu.upload(&[0_u32])?;
        let mut events = Vec::new();
        for items in 1..=packets as usize {
            // SAFETY: `count` touches only its one word.
            let pending = unsafe { queue.dispatch(kernel, Grid::linear(items), (&mut counter,))? };
            events.push(pending.into_parts().0);
        }
        events.iter().try_for_each(|event| event.wait())?;
        assert_eq!(counter.to_vec()?, [packets * (packets + 1) / 2]);
        self.packets.fetch_add(packets.into(), Relaxed);
        Ok(())
    }

    fn replay(&self, gpu: &Device<Sim>, kernel: &Kernel<Sim>) -> Result<()> {
        let (queue, mut counter) = (gpu.queue(64)?, gpu.upload(&[0_u32])?);
        let mut list = CommandList::new(&queue);
        list.record(kernel, Grid::linear(5), (&mut counter,))?;
        for _ in 0..2 {
            // SAFETY: `count` touches only its one word.
            unsafe { list.replay()? }.wait()?;
        }
        drop(list);
        assert_eq!(counter.to_vec()?, [10]);
        self.packets.fetch_add(2, Relaxed);
        Ok(())
    }

    /// It is long enough for the workers to share, each with a journal of its own.
    fn fill(&self, gpu: &Device<Sim>, value: u32) -> Result<()> {
        const ITEMS: usize = 1 << 15;
        let (queue, fill) = (gpu.queue(64)?, gpu.load(CODE)?.kernel("fill")?);
        let mut out = gpu.buffer::<u32>(ITEMS)?;
        // SAFETY: the grid is as long as the buffer.
        unsafe { queue.dispatch(&fill, Grid::linear(ITEMS), (&mut out, value))? }.wait()?;
        assert_eq!(out.to_vec()?, [value; ITEMS]);
        self.packets.fetch_add(1, Relaxed);
        Ok(())
    }

    fn life(&self, number: usize) -> Result<()> {
        let sim = &self.sim;
        let gpu = Device::first(sim)?;
        for value in 0..8 {
            let (signal, buffer) = (sim.create_signal(value)?, gpu.upload(&[value; 40])?);
            assert_eq!(buffer.to_vec()?, [signal.load(Acquire); 40]);
        }
        let pool = discovery::pool(sim, gpu.agent(), PoolKind::Coarse)?.id;
        sim.map(&sim.reserve(4096)?, 0, &sim.create_backing(pool, 4096)?)?
            .allow_access(&[gpu.agent()])?;
        let slab = sim.allocate(pool, 4096)?;
        for offset in [0, 1024, 0] {
            slab.declare_block(offset, 512)?;
            slab.release_block(offset)?;
        }
        sim.lock(vec![0; 100].into(), &[gpu.agent()])?;

        let kernel = gpu.load(CODE)?.kernel("count")?;
        self.count(&gpu, &gpu.queue(64 << (number % 3))?, &kernel, 1 + number as u32 % 12)?;

        self.replay(&gpu, &kernel)?;
        self.fill(&gpu, number as u32)?;

        let shared = match &mut *self.shared.lock().unwrap() {
            Some(queue) => queue.clone(),
            none => none.insert(Arc::new(gpu.queue(64)?)).clone(),
        };
        self.count(&gpu, &shared, &kernel, 3).inspect_err(|_| {
            self.shared.lock().unwrap().take_if(|queue| Arc::ptr_eq(queue, &shared));
        })
    }

    fn excuse(&self, error: Error) {
        assert!(error.message().contains("(injected)"), "{error}");
        self.faults.fetch_add(1, Relaxed);
    }

    fn round(self: &Arc<Self>) {
        let (running, all_ended) = mpsc::channel::<()>();
        let start = |_| {
            let (soak, running) = (self.clone(), running.clone());
            thread::spawn(move || {
                let errors = (0..LIVES_IN_A_ROUND).filter_map(|number| soak.life(number).err());
                errors.for_each(|error| soak.excuse(error));
                drop(running);
            })
        };
        let threads: Vec<_> = (0..THREADS).map(start).collect();
        drop(running);
        assert_eq!(all_ended.recv_timeout(HANG), Err(mpsc::RecvTimeoutError::Disconnected));
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        self.shared.lock().unwrap().take();
    }
}

#[test]
fn nothing_hangs_is_lost_or_builds_up() {
    let seconds = std::env::var("DOORBELL_SOAK_SECONDS").map_or(2, |text| text.parse().unwrap());
    let before = Usage::now();
    let faults = FAULTS.split(' ').map(|fault| fault.parse().unwrap());
    let sim = faults.fold(Sim::builder(), |builder, fault| builder.inject(fault)).build().unwrap();
    let (shared, packets, faults) = Default::default();
    let soak = Arc::new(Soak { sim, shared, packets, faults });

    (0..WARM_UP_ROUNDS).for_each(|_| soak.round());
    let (warm, began, mut rounds) = (Usage::now(), Instant::now(), WARM_UP_ROUNDS);
    while began.elapsed().as_secs() < seconds {
        soak.round();
        rounds += 1;
        Usage::settle_within(&warm);
    }
    let (lives, packets) = (rounds * THREADS * LIVES_IN_A_ROUND, soak.packets.load(Relaxed));
    let faults = soak.faults.load(Relaxed);
    println!("{lives} lives, {packets} packets, {faults} faults\n{warm:?}\n{:?}", Usage::now());
    assert!(faults > 0 && packets > lives as u64);

    let findings = soak.sim.finish();
    assert!(findings.is_empty(), "{}", findings[0]);
    drop(soak);
    Usage::settle_within(&Usage { resident_kib: warm.resident_kib, ..before });
}
