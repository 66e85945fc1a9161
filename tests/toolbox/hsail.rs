//! HSAIL kernels.

use doorbell::{ByValue, Device, ErrorKind, Grid, GroupMemory, Hsail, Module, Runtime, Signal};

use crate::backend::{Backend, Setup, scenario};

const KERNELS: &str = include_str!("../hsail/kernels.hsail");

fn load(runtime: &Backend) -> doorbell::Result<(Device<Backend>, Module<Backend>)> {
    let gpu = Device::first(runtime)?;
    let module = gpu.load_hsail(Hsail::Text(KERNELS))?;
    Ok((gpu, module))
}

/// Runs a kernel on a queue of its own, and gives back its arguments.
macro_rules! run {
    ($gpu:ident, $module:ident.$name:ident, $grid:expr, $arguments:expr) => {{
        let (queue, kernel) = ($gpu.queue(64)?, $module.kernel(stringify!($name))?);
        let (grid, arguments) = ($grid, $arguments);
        // SAFETY: the GPU is simulated, and stops a kernel that leaves its buffers.
        unsafe { queue.dispatch(&kernel, grid, arguments) }.and_then(|pending| pending.wait())
    }};
}

#[test]
#[ignore = "needs hsail-tools, gccbrig-11 and libhsail-rt-11-dev"]
fn group_memory_and_barriers_work_in_whole_and_partial_groups() {
    scenario(Setup::default(), |runtime| {
        let (gpu, module) = load(runtime)?;
        for (items, group) in [(1000, 256), (128, 64), (5, 64), (1, 1), (65, 64)] {
            let values: Vec<u32> = (0..items as u32).map(|it| it * 7 + 1).collect();
            let grid = Grid::linear(items).workgroup([group]);
            let (x,) = run!(gpu, module.reverse, grid, (gpu.upload(&values)?,))?;
            let reversed = values.chunks(group).flat_map(|it| it.iter().rev().copied());
            assert_eq!(x.to_vec()?, reversed.collect::<Vec<_>>());

            let arguments = (gpu.buffer::<u32>(items.div_ceil(group))?, x, GroupMemory(1024));
            let (sums, x, _) = run!(gpu, module.sum, grid, arguments)?;
            let expected = values.chunks(group).map(|it| it.iter().sum());
            assert_eq!(sums.to_vec()?, expected.collect::<Vec<u32>>());

            let (sizes,) = run!(gpu, module.gather, grid, (x,))?;
            let expected = values.chunks(group).flat_map(|it| vec![it.len() as u32; it.len()]);
            assert_eq!(sizes.to_vec()?, expected.collect::<Vec<_>>());
        }
        let (out,) = run!(gpu, module.scopes, Grid::linear(1), (gpu.buffer::<u32>(4)?,))?;
        assert_eq!(out.to_vec()?, [1, 2, 4, 1]);
        Ok(())
    });
}

#[test]
#[ignore = "needs hsail-tools, gccbrig-11 and libhsail-rt-11-dev"]
fn work_items_know_their_place_and_their_arguments() {
    scenario(Setup::default(), |runtime| {
        let (gpu, module) = load(runtime)?;
        let grid = Grid::new([5, 4, 3]).workgroup([2, 3, 2]);
        let (out,) = run!(gpu, module.ids, grid, (gpu.buffer::<[u32; 4]>(60)?,))?;
        let expected = (0..60).map(|i| [i % 5, i / 5 % 4, i / 20]).map(|[x, y, z]| {
            [x, y, z, (5 - x / 2 * 2).min(2) * (4 - y / 3 * 3).min(3) * (3 - z / 2 * 2).min(2)]
        });
        assert_eq!(out.to_vec()?, expected.collect::<Vec<_>>());

        let other = gpu.queue(64)?;
        (0..3).try_for_each(|_| other.marker()?.wait())?;
        let arguments = (gpu.buffer::<u32>(4)?, 9_u8, 77_u32, other.info().address);
        let (out, ..) = run!(gpu, module.mixed, Grid::linear(1), arguments)?;
        assert_eq!(out.to_vec()?, [3, 9, 77, 0]);

        let x = gpu.upload(&[[2.5_f32; 4], [-1.75; 4], [3.5; 4]])?;
        let (x,) = run!(gpu, module.round, Grid::linear(3), (x,))?;
        let rounded: Vec<[i32; 4]> = bytemuck::cast_vec(x.to_vec()?);
        assert_eq!(rounded, [[2, 2, 3, 2], [-2, -2, -1, -1], [4, 3, 4, 3]]);

        let wrong = run!(gpu, module.square, Grid::linear(1), (out, 1.0_f64)).unwrap_err();
        assert_eq!(wrong.kind(), ErrorKind::WrongArguments);
        assert!(wrong.message().contains("`%in`"), "{wrong}");
        let symbol = module.kernel("&reverse")?.symbol().clone();
        assert_eq!((symbol.group_segment_size, symbol.private_segment_size), (8 + 64 + 1024, 8));
        assert_eq!(module.kernel("cube").unwrap_err().kind(), ErrorKind::SymbolNotFound);
        Ok(())
    });
}

#[test]
#[ignore = "needs hsail-tools, gccbrig-11 and libhsail-rt-11-dev"]
fn memory_is_shared_with_compiled_kernels_and_reached_through_stored_pointers() {
    scenario(Setup::default(), |runtime| {
        let gpu = Device::first(runtime)?;
        let module = gpu.load_hsail(Hsail::Brig(&Hsail::Text(KERNELS).to_brig()?))?;
        let compiled = gpu.load(include_bytes!("../kernels/basic.gfx90a.hsaco"))?;
        let arguments = (gpu.buffer::<f32>(3)?, gpu.upload(&[1.0_f32, 2.0, 3.0])?);
        let (x, _) = run!(gpu, module.square, Grid::linear(3), arguments)?;
        let (x, ..) = run!(gpu, compiled.scale, Grid::linear(3), (x, 2.0_f32, 3_u32))?;
        assert_eq!(x.to_vec()?, [2.0, 8.0, 18.0]);

        let counter = gpu.upload(&[0_u32])?;
        let table = gpu.upload(&[counter.address().0, 0])?;
        let (table,) = run!(gpu, module.follow, Grid::linear(100), (table,))?;
        assert_eq!(counter.to_vec()?, [100]);
        let tally = module.variable("tally")?;
        assert_eq!((tally.address.0, tally.size), (table.to_vec()?[1], 4));
        let (out, _) = run!(gpu, compiled.peek, Grid::linear(1), (counter, tally.address))?;
        assert_eq!(out.to_vec()?, [105]);
        Ok(())
    });
}

#[test]
#[ignore = "needs hsail-tools, gccbrig-11 and libhsail-rt-11-dev"]
fn dispatches_on_two_queues_run_at_the_same_time() {
    scenario(Setup::default(), |runtime| {
        let (gpu, module) = load(runtime)?;
        let signals = [runtime.create_signal(1)?, runtime.create_signal(1)?];
        let [a, b] = signals.each_ref().map(|signal| ByValue(signal.handle().0));
        let (meet, queues) = (module.kernel("meet")?, [gpu.queue(64)?, gpu.queue(64)?]);
        // SAFETY: the signals outlive both dispatches.
        let (first, second) = unsafe {
            let first = queues[0].dispatch(&meet, Grid::linear(8), (a, b))?;
            (first, queues[1].dispatch(&meet, Grid::linear(8), (b, a))?)
        };
        first.wait().and(second.wait()).map(drop)
    });
}

#[test]
#[ignore = "needs hsail-tools, gccbrig-11 and libhsail-rt-11-dev"]
fn a_trap_or_a_stray_access_stops_the_queue_and_spares_the_process() {
    let findings = &[("kernel-out-of-bounds", "`&reverse`")];
    scenario(Setup { findings, ..Setup::default() }, |runtime| {
        let (gpu, module) = load(runtime)?;
        let trap = run!(gpu, module.abort, Grid::linear(1), ()).unwrap_err();
        assert_eq!(trap.kind(), ErrorKind::KernelTrap);
        let stray = run!(gpu, module.reverse, Grid::linear(9), (gpu.upload(&[0_u32; 8])?,));
        assert_eq!(stray.unwrap_err().kind(), ErrorKind::MemoryFault);
        Ok(())
    });
}

#[test]
#[ignore = "needs hsail-tools, gccbrig-11 and libhsail-rt-11-dev"]
fn modules_that_cannot_run_are_refused() {
    scenario(Setup::default(), |runtime| {
        let gpu = Device::first(runtime)?;
        let brig = Hsail::Text(KERNELS).to_brig()?;
        for bytes in [&[][..], b"HSA BRIG", &brig[..200], &brig[..brig.len() - 1]] {
            let error = gpu.load_hsail(Hsail::Brig(bytes)).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidCodeObject, "{error}");
        }
        let error = gpu.load_hsail(Hsail::Text(&KERNELS.replace("mul_f32", "mull_f32")));
        assert!(error.unwrap_err().message().contains("mull_f32"));
        for text in [
            KERNELS.replace("mul_f32", "mul_up_f32"),
            "module &m:1:0:$full:$small:$default; kernel &k() { ret; };".to_owned(),
            include_str!("../hsail/caller.hsail").to_owned(),
        ] {
            let error = gpu.load_hsail(Hsail::Text(&text)).unwrap_err();
            assert_eq!(error.status().0, 0x2005, "{error}");
        }
        Ok(())
    });
}
