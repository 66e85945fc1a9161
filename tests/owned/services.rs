//! `printf`, `assert`, `malloc` and grid barriers in kernels.

use std::sync::mpsc;

use doorbell::ErrorKind::{InvalidGrid, KernelTrap};
use doorbell::info::QueueType;
use doorbell::{CommandList, Device, Grid, Module, Printed, Queue, QueueConfig, Result};

use super::{SERVICES, dispatch, on_gpu, refused};
use crate::backend::Backend;

fn listening(gpu: &Device<Backend>) -> Result<(Queue<Backend>, mpsc::Receiver<Printed>)> {
    let (queue, (sender, printed)) = (gpu.queue(64)?, mpsc::channel());
    queue.on_print(move |text| _ = sender.send(text));
    Ok((queue, printed))
}

fn sorted(printed: &mpsc::Receiver<Printed>) -> Vec<String> {
    let mut lines: Vec<_> = printed.try_iter().map(|it| it.text).collect();
    lines.sort();
    lines
}

#[test]
fn every_wave_prints_before_its_kernel_completes() {
    on_gpu(|gpu, _| {
        let ((queue, printed), greet) = (listening(gpu)?, gpu.load(SERVICES)?.kernel("greet")?);
        let mut lengths = gpu.buffer::<u64>(20)?;
        for _ in 0..2 {
            // SAFETY: `greet` writes an element for each work-group.
            unsafe { queue.dispatch(&greet, Grid::linear(20).workgroup([1]), (&mut lengths,))? };
            assert_eq!(lengths.to_vec()?, [20; 20]);
            let expected: Vec<_> =
                (0..20).map(|it| format!("group {it:02} says hello\n")).collect();
            assert_eq!(sorted(&printed), expected);
        }
        Ok(())
    });
}

#[test]
fn buffered_output_is_printed_in_order_before_its_kernel_completes() {
    let opencl = |n: i32, lanes| {
        let long = i64::from(n) << 40;
        [format!("n: {n}, x:  1.50, {long}% of four||\n"), format!("1.5,1,2,3 {lanes} 0.5\n")]
    };
    let hip =
        |n: i32, sign| [format!("n: {n}, x:  1.50, and a string\n"), format!("{n} is {sign}\n")];
    on_gpu(|gpu, _| {
        let (queue, printed) = listening(gpu)?;
        let lines = || printed.try_iter().map(|it| it.text).collect::<Vec<_>>();
        let cases: [(&[u8], _); 2] = [
            (
                include_bytes!("../kernels/print_buffer.gfx90a.hsaco"),
                [opencl(-2, "-2,1,2 fe,1 -2,1"), opencl(3, "3,1,2 3,1 3,1")],
            ),
            (
                include_bytes!("../kernels/print_buffer.hip.hsaco"),
                [hip(-2, "negative"), hip(3, "not")],
            ),
        ];
        for (code, expected) in cases {
            let (report, mut list) = (gpu.load(code)?.kernel("report")?, CommandList::new(&queue));
            dispatch!(queue, report, 1, (-2, 1.5_f32))?;
            dispatch!(queue, report, 1, (3, 1.5_f32))?.wait()?;
            assert_eq!(lines(), expected.concat());
            list.record(&report, Grid::linear(1), (-2, 1.5_f32))?;
            list.record(&report, Grid::linear(1), (3, 1.5_f32))?;
            // SAFETY: `report` touches no buffer.
            unsafe { list.replay().and_then(|_| list.replay())?.wait()? };
            assert_eq!(lines(), [expected.concat(), expected.concat()].concat());
        }
        Ok(())
    });
}

#[test]
fn a_failed_assertion_is_an_error_with_its_text_and_line() {
    on_gpu(|gpu, _| {
        let ((queue, printed), check) = (listening(gpu)?, gpu.load(SERVICES)?.kernel("check")?);
        dispatch!(queue, check, 1, (9_u32,))?.wait()?;
        let words = "check.hip:42: check: Device-side assertion `n < 10' failed.";
        refused(dispatch!(queue, check, 1, (10_u32,))?.wait(), KernelTrap, words);
        assert!(printed.recv().unwrap().is_stderr);
        dispatch!(gpu.queue(64)?, check, 1, (0_u32,))?.wait().map(drop)
    });
}

#[test]
fn a_kernel_gets_aligned_memory_from_the_host_or_null() {
    on_gpu(|gpu, _| {
        let (queue, borrow) = (gpu.queue(64)?, gpu.load(SERVICES)?.kernel("borrow")?);
        let mut out = gpu.buffer::<[u64; 3]>(1)?;
        for (size, alignment) in [(5000_u64, 4096), (2 << 20, 2 << 20)] {
            dispatch!(queue, borrow, 1, (&mut out, size))?;
            let [first, again, table] = out.to_vec()?[0];
            assert!(first != 0 && first % alignment == 0, "{first:#x}");
            assert_eq!((again, table), (first, 0));
        }
        for size in [1 << 50, u64::MAX] {
            dispatch!(queue, borrow, 1, (&mut out, size))?;
            assert_eq!(out.to_vec()?, [[0; 3]]);
        }
        Ok(())
    });
}

/// Runs `rotate` on the largest grid that fits, alone and from a list, and on one that does not.
fn cooperate(gpu: &Device<Backend>, module: &Module<Backend>) -> Result<()> {
    let queue = gpu.queue_with(QueueConfig::new(64).queue_type(QueueType::Cooperative))?;
    let (rotate, grid) = (module.kernel("rotate")?, |groups| Grid::linear(groups * 256));
    let groups = (rotate.occupancy(grid(1))? * gpu.info().compute_units) as usize;
    let (mut numbers, mut out) = (gpu.buffer::<u32>(groups + 1)?, gpu.buffer::<u32>(groups)?);
    let expected: Vec<_> = (1..groups as u32).chain([0]).collect();
    let mut list = CommandList::new(&queue);
    list.record(&rotate, grid(groups), (&mut numbers, &mut out))?;
    for turn in 0..3 {
        queue.fill(&mut numbers, u32::MAX)?;
        // SAFETY: `rotate` touches an element of each buffer for each work-group.
        unsafe {
            match turn {
                0 => drop(queue.dispatch(&rotate, grid(groups), (&mut numbers, &mut out))?),
                _ => drop(list.replay()?),
            }
        }
        assert_eq!(out.to_vec()?, expected);
    }
    refused(
        list.record(&rotate, grid(groups + 1), (&mut numbers, &mut out)),
        InvalidGrid,
        "at once",
    );
    Ok(())
}

#[test]
fn work_groups_of_a_cooperative_launch_wait_for_each_other() {
    on_gpu(|gpu, _| cooperate(gpu, &gpu.load(SERVICES)?));
}

#[test]
#[ignore = "needs hipcc"]
fn hips_own_printf_assert_malloc_and_grid_sync_work() {
    on_gpu(|gpu, _| {
        let folder = tempfile::tempdir().unwrap();
        let source = include_str!("services.hip");
        std::fs::write(folder.path().join("services.hip"), source).unwrap();
        let mut hipcc = std::process::Command::new("hipcc");
        hipcc.args(["--genco", "--offload-arch=gfx90a", "-O2", "services.hip", "-o", "code"]);
        assert!(hipcc.current_dir(&folder).env_remove("LD_PRELOAD").status().unwrap().success());
        let module = gpu.load(&std::fs::read(folder.path().join("code")).unwrap())?;

        let (queue, printed) = listening(gpu)?;
        dispatch!(queue, module.kernel("speak")?, 3, (0.5_f32,))?.wait()?;
        let string = "a string longer than one call holds, by some way";
        let line = |lane| {
            format!("lane {lane} of {string} has {:.2} and 10000000000\n", lane as f32 / 2.0)
        };
        assert_eq!(sorted(&printed), [0, 1, 2].map(line));

        let (mut places, mut out) = (gpu.buffer::<u64>(4)?, gpu.buffer::<i32>(4)?);
        for size in [100_u64, 100_000] {
            dispatch!(queue, module.kernel("keep")?, 4, (&mut places, size))?;
            dispatch!(queue, module.kernel("collect")?, 4, (&mut out, &places, size))?;
            assert_eq!(out.to_vec()?, [0, 1, 2, 3]);
        }
        cooperate(gpu, &module)?;

        let line = source.lines().position(|line| line.contains("assert(")).unwrap() + 1;
        let words = format!(
            "services.hip:{line}: void check(unsigned int): Device-side assertion `threadIdx.x < n' failed."
        );
        refused(
            dispatch!(queue, module.kernel("check")?, 64, (60_u32,))?.wait(),
            KernelTrap,
            &words,
        );
        Ok(())
    });
}
