//! What the simulator makes of a pool's blocks, and of those that a program declares itself.

use doorbell::ErrorKind::InvalidArgument;
use doorbell::info::PoolKind;
use doorbell::{Device, Memory, Module, Queue, Result, Runtime, discovery};

use super::{BASIC, Gate, SERVICES, dispatch, refused};
use crate::backend::{Backend, Setup, is_on_rocr, scenario};

type Gpu = Device<Backend>;

fn expecting(
    findings: &'static [(&'static str, &'static str)],
    body: impl FnOnce(&Gpu, &Queue<Backend>, &Module<Backend>) -> Result<()>,
) {
    // A driver is not told of blocks.
    let findings = if is_on_rocr() { &[] } else { findings };
    scenario(Setup { findings, ..Setup::default() }, |runtime| {
        let gpu = Device::first(runtime)?;
        body(&gpu, &gpu.queue(64)?, &gpu.load(BASIC)?)
    });
}

fn arena(gpu: &Gpu) -> Result<<Backend as Runtime>::Memory> {
    let pool = discovery::pool(gpu.runtime(), gpu.agent(), PoolKind::Coarse)?;
    gpu.runtime().allocate(pool.id, 4096)
}

#[test]
fn a_write_past_a_pools_block_is_found() {
    let words = &[("kernel-out-of-bounds", "writes byte 40 of a block of 40 bytes")];
    expecting(words, |gpu, queue, module| {
        let x = gpu.pool().buffer::<u32>(queue, 10)?;
        dispatch!(queue, module.kernel("fill")?, 11, (x, 1_u32))?.wait().map(drop)
    });
}

#[test]
fn a_read_past_a_pools_block_is_found() {
    expecting(
        &[("kernel-out-of-bounds", "reads byte 12 of a block of 12")],
        |gpu, queue, module| {
            let mut x = gpu.pool().buffer::<u32>(queue, 3)?;
            x.write(&[1; 3])?;
            dispatch!(queue, module.kernel("copy")?, 4, (gpu.buffer::<u32>(4)?, &x))?
                .wait()
                .map(drop)
        },
    );
}

#[test]
fn a_scalar_load_that_the_compiler_widened_is_no_overrun() {
    expecting(&[], |gpu, queue, _| {
        let (mut x, mut sum) = (gpu.pool().buffer::<u32>(queue, 3)?, gpu.buffer::<u32>(1)?);
        x.write(&[1, 2, 3])?;
        dispatch!(queue, gpu.load(SERVICES)?.kernel("sum_of_three")?, 1, (&mut sum, &x))?;
        assert_eq!(sum.to_vec()?, [6]);
        Ok(())
    });
}

#[test]
fn a_use_after_a_drop_is_found_even_if_the_block_is_handed_out_before_it_runs() {
    let words = &[("memory-freed-in-flight", "byte 0 of a block of 40 bytes")];
    expecting(words, |gpu, queue, module| {
        let (pool, gate) = (gpu.pool(), Gate::on(gpu, queue)?);
        let stale = pool.buffer::<u32>(queue, 10)?.address();
        dispatch!(queue, module.kernel("fill")?, 10, (stale, 1_u32))?;
        let next = pool.buffer::<u32>(queue, 20)?;
        assert_eq!(next.address(), stale);
        drop(gate);
        queue.synchronize()
    });
}

#[test]
fn work_may_go_on_using_a_block_that_was_released_after_it_was_submitted() {
    expecting(&[], |gpu, queue, module| {
        let (memory, fill, gate) = (arena(gpu)?, module.kernel("fill")?, Gate::on(gpu, queue)?);
        // Until a block is declared, all of it may be used.
        dispatch!(queue, fill, 1024, (memory.address(), 0_u32))?;
        for (offset, words) in [(0, 100), (200, 10), (0, 1024), (4092, 1)] {
            memory.declare_block(offset, 4 * words)?;
            dispatch!(queue, fill, words, (memory.address().offset(offset as u64), 1_u32))?;
            memory.release_block(offset)?;
        }
        drop(gate);
        queue.synchronize()
    });
}

#[test]
fn a_write_before_a_declared_block_is_found() {
    let words = &[("kernel-out-of-bounds", "byte -4 of a block of 64")];
    expecting(words, |gpu, queue, module| {
        let memory = arena(gpu)?;
        memory.declare_block(256, 64)?;
        let before = memory.address().offset(252);
        dispatch!(queue, module.kernel("fill")?, 4, (before, 1_u32))?.wait().map(drop)
    });
}

#[test]
fn bad_declarations_are_refused() {
    expecting(&[], |gpu, _, _| {
        let memory = arena(gpu)?;
        memory.declare_block(256, 64)?;
        if is_on_rocr() {
            // Declarations go nowhere, so none is refused.
            return memory.declare_block(0, 0);
        }
        for (offset, size) in [(0, 0), (4000, 97), (4096, 1), (0, 257), (319, 1), (1, usize::MAX)] {
            refused(memory.declare_block(offset, size), InvalidArgument, "");
        }
        refused(memory.release_block(260), InvalidArgument, "");
        memory.declare_block(0, 256)?;
        memory.release_block(256)?;
        refused(memory.release_block(256), InvalidArgument, "");
        Ok(())
    });
}
