//! Programs that pass limits of ROCr's own, which every backend must hide or refuse alike.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use doorbell::info::PoolKind;
use doorbell::{
    Condition, Deadline, Device, ErrorKind, Grid, Memory, Runtime, Signal, Transfer, discovery,
};

use crate::backend::{IS_SIMULATOR, Setup, scenario};

const BASIC: &[u8] = include_bytes!("../kernels/basic.gfx90a.hsaco");

#[test]
fn a_copy_waits_for_each_of_many_dependencies() {
    scenario(Setup::default(), |runtime| {
        let (cpu, gpu) = (discovery::first_cpu(runtime)?.id, discovery::first_gpu(runtime)?.id);
        let memory = runtime.allocate(discovery::pool(runtime, cpu, PoolKind::Fine)?.id, 2)?;
        memory.allow_access(&[gpu])?;
        let ends = [0, 1].map(|offset| (memory.address().offset(offset), gpu));
        let gates: Vec<_> = (0..12).map(|_| runtime.create_signal(0).unwrap()).collect();
        let handles: Vec<_> = gates.iter().map(Signal::handle).collect();
        for (turn, gate) in (1..).zip(&gates) {
            let done = runtime.create_signal(1)?;
            gate.store(1, Release);
            // SAFETY: the memory and the signals outlive the wait.
            unsafe { runtime.copy(Transfer::new(ends[0], ends[1], 1), &handles, done.handle())? };
            let early = done.wait(Condition::Less, 1, Duration::from_millis(10).into(), Acquire);
            assert_eq!(early.unwrap_err().kind(), ErrorKind::TimedOut, "gate {turn}");
            memory.write(0, &[turn])?;
            gate.store(0, Release);
            assert_eq!(done.wait(Condition::Less, 1, Deadline::NEVER, Acquire)?, 0);
            let mut copied = [0];
            memory.read(1, &mut copied)?;
            assert_eq!(copied, [turn]);
        }
        Ok(())
    });
}

#[test]
fn a_buffer_with_many_readers_can_be_overwritten() {
    scenario(Setup::default(), |runtime| {
        let gpu = Device::first(runtime)?;
        let mut x = gpu.upload(&[1_u32; 4])?;
        for _ in 0..6 {
            assert_eq!(x.to_vec()?, [1; 4]);
        }
        gpu.copy(&gpu.upload(&[2_u32; 4])?, &mut x)?;
        assert_eq!(x.to_vec()?, [2; 4]);
        Ok(())
    });
}

#[test]
fn a_grid_may_be_taller_than_rocr_reports_and_scratch_no_larger_than_it_gives() {
    scenario(Setup::default(), |runtime| {
        let gpu = Device::first(runtime)?;
        let (queue, count) = (gpu.queue(64)?, gpu.load(BASIC)?.kernel("count")?);
        let mut total = gpu.upload(&[0_u32])?;
        // SAFETY: `count` touches one element.
        let mut launch = |grid| unsafe { queue.dispatch(&count, grid, (&mut total,)).map(drop) };
        launch(Grid::new([2, 70_000]))?;
        launch(Grid::linear(1).stack(131_056))?;
        let refused = launch(Grid::linear(1).stack(131_057));
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidGrid);
        assert_eq!(total.to_vec()?, [140_001]);
        Ok(())
    });
}

#[test]
fn a_fault_on_a_second_gpu_strands_no_waiter() {
    const STRAY: (&str, &str) = ("kernel-out-of-bounds", "`poke`");
    let findings: &[_] = if IS_SIMULATOR { &[STRAY, STRAY] } else { &[STRAY] };
    scenario(Setup { gpus: 2, findings, ..Setup::default() }, |runtime| {
        let gpus = Device::all(runtime)?;
        let [first, second] =
            [0, 1].map(|index| (gpus[index].queue(64).unwrap(), gpus[index].load(BASIC).unwrap()));
        // SAFETY: nothing is mapped at these addresses, so the kernels touch nothing.
        let errors = unsafe {
            [
                first.0.dispatch(&first.1.kernel("poke")?, Grid::linear(1), (8_u64, 1_u32))?.wait(),
                (second.0.dispatch(&second.1.kernel("poke")?, Grid::linear(1), (16_u64, 1_u32)))
                    .and_then(|pending| pending.wait()),
            ]
        };
        assert_eq!(errors.map(|it| it.unwrap_err().kind()), [ErrorKind::MemoryFault; 2]);
        Ok(())
    });
}

#[test]
fn dropping_a_signal_drops_its_handlers_and_calls_none() {
    scenario(Setup::default(), |runtime| {
        let (signal, token) = (runtime.create_signal(1)?, Arc::new(()));
        for (condition, operand) in
            [(Condition::Less, 0), (Condition::AtLeast, 5), (Condition::Less, i64::MIN)]
        {
            let token = token.clone();
            signal.watch(condition, operand, Box::new(move |_| panic!("holding {token:?}")))?;
        }
        drop(signal);
        let deadline = Deadline::after(Duration::from_secs(60));
        while Arc::strong_count(&token) > 1 {
            assert_ne!(deadline.remaining(), Some(Duration::ZERO));
            std::thread::yield_now();
        }
        Ok(())
    });
}

#[test]
fn a_copy_may_follow_one_that_has_many_dependencies() {
    scenario(Setup::default(), |runtime| {
        let (cpu, gpu) = (discovery::first_cpu(runtime)?.id, discovery::first_gpu(runtime)?.id);
        let memory = runtime.allocate(discovery::pool(runtime, cpu, PoolKind::Fine)?.id, 3)?;
        memory.allow_access(&[gpu])?;
        memory.write(0, &[7, 0, 0])?;
        let ends = [0, 1, 2].map(|offset| (memory.address().offset(offset), gpu));
        let gates: Vec<_> = (0..6).map(|_| runtime.create_signal(1).unwrap()).collect();
        let handles: Vec<_> = gates.iter().map(Signal::handle).collect();
        let [first, second] = [runtime.create_signal(1)?, runtime.create_signal(1)?];
        // SAFETY: the memory and the signals outlive the wait.
        unsafe {
            runtime.copy(Transfer::new(ends[0], ends[1], 1), &handles, first.handle())?;
            runtime.copy(Transfer::new(ends[1], ends[2], 1), &[first.handle()], second.handle())?;
        }
        gates.iter().for_each(|gate| gate.store(0, Release));
        second.wait(Condition::Equal, 0, Duration::from_secs(60).into(), Acquire)?;
        let mut copied = [0; 3];
        memory.read(0, &mut copied)?;
        assert_eq!(copied, [7; 3]);
        Ok(())
    });
}
