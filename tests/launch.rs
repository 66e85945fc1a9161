//! Compiled kernels through the owned API: right answers, and typed errors for bad input.

use std::time::Duration;

use doorbell::launch::HiddenArguments;
use doorbell::{Address, Device, ErrorKind, Grid, GroupMemory, Result, Status};
use doorbell_sim::{Checks, Fault, FaultPoint, Hazard, Profile, Sim};
use test_support::BASIC;
use test_support::problems::{self, MAIN, Problem};
use test_support::workloads::Workload;

/// Every kernel here stays inside its buffers, unless the test is about what happens otherwise.
macro_rules! dispatch {
    ($queue:expr, $($argument:expr),*) => {
        // SAFETY: see above; on the simulator a stray access is a finding.
        unsafe { $queue.dispatch($($argument),*) }
    };
}

#[test]
fn the_benchmark_kernels_match_the_host() -> Result<()> {
    for device in ["gfx90a", "gfx942"] {
        for checks in [Checks::All, Checks::Off] {
            let sim =
                Sim::builder().device(Profile::load(device)?).checks(checks).threads(2).build()?;
            let gpu = Device::first(&sim)?;
            let queue = gpu.queue(64)?;
            for name in problems::names() {
                let problem = Problem::new(name, 32);
                let mut workload = Workload::new(&gpu, &problem)?;
                workload.run(&queue)?;
                workload.check()?;
            }
            assert_eq!(sim.findings(), []);
        }
    }
    Ok(())
}

#[test]
fn every_built_in_device_runs_the_main_kernels_and_a_stand_in() -> Result<()> {
    let problems = MAIN.map(|name| Problem::new(name, 32));
    for device in Profile::BUILT_IN {
        let sim = Sim::builder().device(Profile::load(device)?).build()?;
        let gpu = Device::first(&sim)?;
        let queue = gpu.queue(64)?;
        for problem in &problems {
            let mut workload = Workload::new(&gpu, problem)?;
            workload.run(&queue)?;
            workload.check()?;
        }
        sim.stand_in("count", |call| {
            let out: Address = call.argument()?;
            call.store(out, 0, call.items() as u32)
        });
        let (count, mut out) = (gpu.load(&[])?.kernel("count")?, gpu.buffer::<u32>(1)?);
        dispatch!(queue, &count, Grid::linear(1000), (&mut out,))?;
        assert_eq!((out.to_vec()?, sim.findings()), (vec![1000], vec![]), "on {device}");
    }
    Ok(())
}

#[test]
fn every_code_object_version_learns_its_work_group_size() -> Result<()> {
    let gpu = Device::first(&Sim::new())?;
    let queue = gpu.queue(64)?;
    for code in [
        include_bytes!("kernels/basic.gfx90a.v4.hsaco"),
        BASIC,
        include_bytes!("kernels/basic.gfx90a.v6.hsaco"),
    ] {
        let (geometry, out) = (gpu.load(code)?.kernel("geometry")?, gpu.buffer::<u32>(3)?);
        let (out,) =
            dispatch!(queue, &geometry, Grid::linear(120).workgroup([40]), (out,))?.wait()?;
        assert_eq!(out.to_vec()?, [40, 1, 1]);
    }
    Ok(())
}

#[test]
fn the_hidden_block_describes_a_partial_grid() -> Result<()> {
    let gpu = Device::first(&Sim::new())?;
    let (hidden, mut out) = (gpu.load(BASIC)?.kernel("hidden")?, gpu.buffer::<HiddenArguments>(1)?);
    dispatch!(gpu.queue(64)?, &hidden, Grid::linear(1000).workgroup([64]), (&mut out, 64_u32))?;
    let block = out.to_vec()?[0];
    assert_eq!((block.block_count, block.group_size), ([15, 1, 1], [64, 1, 1]));
    assert_eq!((block.remainder, block.grid_dimensions), ([40, 0, 0], 1));
    Ok(())
}

#[test]
fn arguments_of_every_width_and_both_segments_arrive() -> Result<()> {
    let sim = Sim::new();
    let gpu = Device::first(&sim)?;
    let (module, queue) = (gpu.load(BASIC)?, gpu.queue(64)?);
    let mut wide = gpu.buffer::<u64>(4)?;
    dispatch!(
        queue,
        &module.kernel("mixed")?,
        Grid::linear(1),
        (&mut wide, 1_u8, 2_u16, u64::MAX, 1.0_f32)
    )?;
    assert_eq!(wide.to_vec()?, [1, 2, u64::MAX, 0x3f80_0000]);

    let mut x = gpu.buffer::<u32>(100)?;
    dispatch!(queue, &module.kernel("stack")?, Grid::linear(100), (&mut x, 3_u32))?;
    dispatch!(queue, &module.kernel("reverse")?, Grid::linear(100), (&mut x, GroupMemory(400)))?;
    assert_eq!(x.to_vec()?, (9..109).rev().collect::<Vec<_>>());

    let [mixed, _, reverse] = &sim.dispatches()[..] else { panic!("three dispatches were made") };
    assert_eq!((mixed.argument(2), mixed.argument::<u8>(2)), (Some(2_u16), None));
    assert_eq!((reverse.packet.grid_size, reverse.packet.group_segment_size), ([100, 1, 1], 400));
    assert_eq!(reverse.argument(0), Some(x.address()));
    assert_eq!(sim.dispatch_counts()["stack"], 1);
    Ok(())
}

#[test]
fn buffers_order_work_across_queues_and_gpus_with_no_host_wait() -> Result<()> {
    for seed in 0..10 {
        let sim = Sim::builder().gpus(2).seed(seed).build()?;
        let gpus = Device::all(&sim)?;
        let queues = [gpus[0].queue(64)?, gpus[0].queue(64)?, gpus[1].queue(64)?];
        let adds = [0, 0, 1].map(|gpu| gpus[gpu].load(BASIC).unwrap().kernel("add").unwrap());
        let ones = gpus[0].upload(&[1.0_f32; 300])?;
        let (mut from, mut to) = (gpus[0].upload(&[0.0_f32; 300])?, gpus[1].buffer::<f32>(300)?);
        for turn in 0..30 {
            dispatch!(
                queues[turn % 3],
                &adds[turn % 3],
                Grid::linear(300),
                (&mut to, &from, &ones, 300_u32)
            )?;
            std::mem::swap(&mut from, &mut to);
        }
        assert_eq!(from.to_vec()?, [30.0; 300]);
    }
    Ok(())
}

#[test]
fn work_outlives_the_handles_that_it_was_given() -> Result<()> {
    let sim = Sim::new();
    let gpu = Device::first(&sim)?;
    let (queue, mut out) = (gpu.queue(64)?, gpu.buffer::<u32>(50_000)?);
    let (copy, from) = (gpu.load(BASIC)?.kernel("copy")?, gpu.upload(&vec![7_u32; 50_000])?);
    dispatch!(queue, &copy, Grid::linear(50_000), (&mut out, &from))?;
    drop((copy, from, queue));
    assert_eq!(out.to_vec()?, vec![7; 50_000]);
    drop((out, gpu));
    assert!(sim.live_resources().is_empty());
    Ok(())
}

#[test]
fn empty_buffers_round_trip() -> Result<()> {
    assert!(Device::first(&Sim::new())?.upload::<u64>(&[])?.to_vec()?.is_empty());
    Ok(())
}

#[track_caller]
fn refused<T: std::fmt::Debug>(result: Result<T>, kind: ErrorKind, words: &str) -> doorbell::Error {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.message().contains(words), "{error}");
    let caller = std::panic::Location::caller();
    assert_eq!(error.location().file(), caller.file(), "{error}");
    error
}

#[test]
fn bad_code_objects_are_named() -> Result<()> {
    let gpu = Device::first(&Sim::new())?;
    refused(gpu.load(&BASIC[..BASIC.len() / 2]), ErrorKind::InvalidCodeObject, "truncated");
    refused(gpu.load(b""), ErrorKind::InvalidCodeObject, "not a code object");
    let error = refused(
        gpu.load(include_bytes!("kernels/basic.gfx942.hsaco")),
        ErrorKind::WrongTarget,
        "--device gfx942",
    );
    assert_eq!(error.status(), Status::INCOMPATIBLE_ARGUMENTS);
    refused(
        gpu.load(include_bytes!("kernels/basic.gfx1100.hsaco")),
        ErrorKind::WrongTarget,
        "--device gfx1100",
    );
    // The low byte of the ELF flags names the processor, here gfx1010.
    let mut older = include_bytes!("kernels/basic.gfx1100.hsaco").to_vec();
    older[48] = 0x33;
    refused(gpu.load(&older), ErrorKind::WrongTarget, "--offload-arch=gfx90a");
    refused(gpu.load(BASIC)?.kernel("scal"), ErrorKind::SymbolNotFound, "[scale,");
    Ok(())
}

#[test]
fn each_gpu_takes_its_own_code_from_a_bundle() -> Result<()> {
    const BUNDLE: &[u8] = include_bytes!("kernels/basic.bundle");
    let gpu = |target: &str| {
        let profile = Profile::from_toml(&format!("version = 1\ntarget = '{target}'"))?;
        Device::first(&Sim::builder().device(profile).build()?)
    };
    for gpu in [gpu("gfx90a")?, gpu("gfx942")?] {
        let (fill, out) = (gpu.load(BUNDLE)?.kernel("fill")?, gpu.buffer::<u32>(2)?);
        let (out, _) = dispatch!(gpu.queue(64)?, &fill, Grid::linear(2), (out, 7_u32))?.wait()?;
        assert_eq!(out.to_vec()?, [7, 7]);
        refused(gpu.load(&BUNDLE[..100]), ErrorKind::InvalidCodeObject, "bundle");
    }
    refused(gpu("gfx1100")?.load(BUNDLE), ErrorKind::WrongTarget, "gfx1100");
    Ok(())
}

#[test]
fn host_threads_never_see_half_a_write() -> Result<()> {
    use doorbell::Memory;

    const SIZE: usize = 1 << 18;
    let sim = Sim::new();
    let memory = test_support::host_memory(&sim, SIZE)?;
    let whole = |value: u8| {
        let (ours, mut seen) = (vec![value; SIZE], vec![0; SIZE]);
        (0..300).all(|_| {
            memory.write(0, &ours).and_then(|()| memory.read(0, &mut seen)).unwrap();
            seen[1..] == seen[..SIZE - 1]
        })
    };
    std::thread::scope(|scope| {
        let other = scope.spawn(|| whole(1));
        assert!(whole(2) && other.join().unwrap());
    });
    Ok(())
}

#[test]
fn bad_queues_and_allocations_are_named() -> Result<()> {
    let mut profile = Profile::default();
    profile.device_memory = 1 << 20;
    let gpu = Device::first(&Sim::builder().device(profile).build()?)?;
    refused(gpu.queue(100), ErrorKind::InvalidQueueSize, "power of two");
    refused(gpu.queue(32), ErrorKind::InvalidQueueSize, "least, 64");
    assert_eq!(
        refused(gpu.queue(1 << 18), ErrorKind::InvalidQueueSize, "most").status(),
        Status::OUT_OF_RESOURCES
    );
    let most = gpu.buffer::<u8>(1_000_000)?;
    refused(gpu.buffer::<u8>(100_000), ErrorKind::OutOfMemory, "exhausted");
    drop(most);
    gpu.buffer::<u8>(100_000)?;
    refused(gpu.buffer::<u64>(usize::MAX), ErrorKind::OutOfMemory, "overflow");
    refused(Device::first(&Sim::builder().gpus(0).build()?), ErrorKind::NoGpu, "none");
    Ok(())
}

#[test]
fn bad_launches_are_refused_before_a_slot_is_claimed() -> Result<()> {
    use ErrorKind::{InvalidGrid, WrongArguments};
    let sim = Sim::new();
    let gpu = Device::first(&sim)?;
    let (queue, scale, mut x) =
        (gpu.queue(64)?, gpu.load(BASIC)?.kernel("scale")?, gpu.upload(&[1.0_f32])?);
    let one = Grid::linear(1);
    for (grid, words) in [
        (Grid::linear(0), "zero"),
        (Grid::linear(1 << 32), "exceeds"),
        (one.workgroup([0]), "zero"),
        (Grid::new([64, 64]).workgroup([64, 64]), "1024 items"),
        (one.group_memory(65_537), "group memory"),
        (one.stack(1 << 20), "scratch"),
        (one.stack(131_057), "the limit is 131056"),
        (Grid::linear(u32::MAX as usize).whole_workgroups(), "32 bits"),
    ] {
        refused(dispatch!(queue, &scale, grid, (&mut x, 2.0_f32, 1_u32)), InvalidGrid, words);
    }
    refused(
        dispatch!(queue, &scale, one, (&mut x, 2.0_f32)),
        WrongArguments,
        "takes 3 arguments, not 2",
    );
    refused(
        dispatch!(queue, &scale, one, (&mut x, 2.0_f64, 1_u32)),
        WrongArguments,
        "4 bytes, not a float of 8",
    );
    refused(
        dispatch!(queue, &scale, one, (&mut x, 2_u32, 1_u32)),
        WrongArguments,
        "must be a float",
    );
    refused(
        dispatch!(queue, &scale, one, (0_u64, 2.0_f32, 1_u32)),
        WrongArguments,
        "must be a pointer",
    );
    dispatch!(queue, &scale, one, (&mut x, 2.0_f32, 1_u32))?;
    assert_eq!(x.to_vec()?, [2.0]);
    assert_eq!(sim.dispatches()[0].packet_id, sim.dispatches().last().unwrap().packet_id);
    Ok(())
}

#[test]
fn a_stray_kernel_fails_its_dependents_and_no_other_queue() -> Result<()> {
    let sim = Sim::new();
    let gpu = Device::first(&sim)?;
    let module = gpu.load(BASIC)?;
    let (fill, copy, wait_flag) =
        (module.kernel("fill")?, module.kernel("copy")?, module.kernel("wait_flag")?);
    let [bad, dependent, other] = [(); 3].map(|()| gpu.queue(64).unwrap());
    let [mut x, mut y, mut z] = [(); 3].map(|()| gpu.buffer::<u32>(10).unwrap());
    let gate = test_support::host_memory(&sim, 4)?;

    dispatch!(bad, &wait_flag, Grid::linear(1), (doorbell::Memory::address(&gate),))?;
    let stray = dispatch!(bad, &fill, Grid::linear(11), (&mut x, 1_u32))?.into_parts().0;
    dispatch!(dependent, &copy, Grid::linear(10), (&mut y, &x))?;
    doorbell::Memory::write(&gate, 0, &[1])?;

    let error = refused(stray.wait(), ErrorKind::MemoryFault, "byte 40 of device allocation");
    assert!(
        error.message().contains("work-item (10,0,0)") && error.message().contains("basic.cl:"),
        "{error}"
    );
    refused(y.to_vec(), ErrorKind::MemoryFault, "`fill`");
    refused(bad.marker(), ErrorKind::MemoryFault, "`fill`");
    dispatch!(other, &fill, Grid::linear(10), (&mut z, 5_u32))?;
    assert_eq!(z.to_vec()?, [5; 10]);
    x.write(&[6; 10])?;
    assert_eq!(x.to_vec()?, [6; 10]);
    assert_eq!(
        sim.take_findings().iter().map(|it| it.hazard).collect::<Vec<_>>(),
        [Hazard::KernelOutOfBounds]
    );
    Ok(())
}

#[test]
fn a_kernel_cannot_reach_the_process_even_with_checks_off() -> Result<()> {
    let sim = Sim::builder().checks(Checks::Off).build()?;
    let gpu = Device::first(&sim)?;
    let (poke, precious) =
        (gpu.load(BASIC)?.kernel("poke")?, Box::new(std::sync::atomic::AtomicU32::new(1)));
    for address in [precious.as_ptr() as u64, 0, u64::MAX - 3] {
        let queue = gpu.queue(64)?;
        let pending = dispatch!(queue, &poke, Grid::linear(1), (Address(address), 2_u32))?;
        assert_eq!(pending.wait().unwrap_err().kind(), ErrorKind::MemoryFault);
    }
    assert_eq!(precious.into_inner(), 1);
    assert_eq!(sim.take_findings()[0].hazard, Hazard::MissingAllowAccess);
    Ok(())
}

#[test]
fn a_trap_is_an_error_with_its_line() -> Result<()> {
    let gpu = Device::first(&Sim::new())?;
    let (queue, trap) = (gpu.queue(64)?, gpu.load(BASIC)?.kernel("trap")?);
    let error = refused(
        dispatch!(queue, &trap, Grid::linear(1), ())?.wait(),
        ErrorKind::KernelTrap,
        "basic.cl:",
    );
    assert_eq!(error.status(), Status::EXCEPTION);
    Ok(())
}

#[test]
fn a_hung_kernel_times_out_and_does_not_hang_the_error_path() -> Result<()> {
    let sim = Sim::builder().inject(Fault::Nth(FaultPoint::Hang, 1)).build()?;
    let gpu = Device::first(&sim)?;
    let (queue, empty) = (gpu.queue(64)?, gpu.load(BASIC)?.kernel("empty")?);
    let (event, ()) = dispatch!(queue, &empty, Grid::linear(1), ())?.into_parts();
    refused(event.wait_until(Duration::from_millis(5)), ErrorKind::TimedOut, "deadline");
    drop(queue);
    refused(event.wait(), ErrorKind::QueueStopped, "abandoned");
    Ok(())
}

#[test]
#[should_panic(expected = "error[kernel-out-of-bounds]")]
fn a_finding_fails_the_test_even_if_the_error_is_ignored() {
    let gpu = Device::first(&Sim::new()).unwrap();
    let (fill, x) =
        (gpu.load(BASIC).unwrap().kernel("fill").unwrap(), gpu.buffer::<u32>(1).unwrap());
    drop(dispatch!(gpu.queue(64).unwrap(), &fill, Grid::linear(2), (x, 0_u32)));
}
