//! Views, copies, fills and the pool.

use std::time::Duration;

use doorbell::ErrorKind::{InvalidArgument, KernelTrap, OutOfMemory, QueueStopped, TimedOut};
use doorbell::{Buffer, Device, Memory, Result, Rows, Runtime, View, ViewMut};

use super::{BASIC, Gate, dispatch, on_gpu, refused};
use crate::backend::{Backend, Setup, scenario};

const BRIEFLY: Duration = Duration::from_millis(20);

#[test]
fn disjoint_halves_run_together_and_overlapping_ranges_in_order() {
    on_gpu(|gpu, module| {
        let (fill, held, free) = (module.kernel("fill")?, gpu.queue(64)?, gpu.queue(64)?);
        let (mut x, gate) = (gpu.zeroed::<u32>(8)?, Gate::on(gpu, &held)?);
        let (low, mut high) = x.split_at_mut(4)?;
        dispatch!(held, fill, 4, (low, 1_u32))?;
        dispatch!(free, fill, 4, (&mut high, 2_u32))?;
        assert_eq!(high.to_vec()?, [2; 4]);
        let across = dispatch!(free, fill, 2, (x.slice_mut(3..=4)?, 3_u32))?.into_parts().0;
        refused(across.wait_until(BRIEFLY), TimedOut, "");
        drop(gate);
        assert_eq!(x.to_vec()?, [1, 1, 1, 3, 3, 2, 2, 2]);
        Ok(())
    });
}

#[test]
#[expect(clippy::reversed_empty_ranges)]
fn casts_share_bytes_and_bad_views_are_named() {
    on_gpu(|gpu, _| {
        let mut x = gpu.upload(&[0_u32; 3])?;
        x.cast_mut::<u8>()?.slice_mut(4..6)?.write(&[1, 2])?;
        assert_eq!(x.to_vec()?, [0, 0x0201, 0]);
        refused(x.slice(2..4), InvalidArgument, "2..4 is not a range of its 3 elements");
        refused(x.slice(2..1), InvalidArgument, "2..1");
        refused(x.slice(..=usize::MAX), InvalidArgument, "its 3 elements");
        refused(x.split_at_mut(4), InvalidArgument, "0..4");
        refused(x.cast::<u64>(), InvalidArgument, "12 bytes are no whole number of `u64`");
        refused(x.cast::<()>(), InvalidArgument, "no whole number");
        refused(x.slice(1..)?.cast::<u64>(), InvalidArgument, "not aligned");
        refused(x.read(&mut [0; 2]), InvalidArgument, "3 elements, not 2");
        let (head, tail) = x.into_split(1)?;
        drop(head);
        assert_eq!(tail.to_vec()?, [0x0201, 0]);
        Ok(())
    });
}

#[test]
fn a_function_can_return_a_view_of_a_view() {
    type Bytes = Buffer<Backend, u8>;
    fn row(bytes: &Bytes, index: usize) -> Result<View<'_, Backend, u32>> {
        bytes.slice(4..)?.cast()?.slice(2 * index..)?.slice(..2)
    }
    fn rows(bytes: &mut Bytes) -> Result<[ViewMut<'_, Backend, u32>; 2]> {
        Ok(bytes.slice_mut(4..)?.into_cast()?.into_slice(..4)?.into_split(2)?.into())
    }
    on_gpu(|gpu, _| {
        let (queue, mut bytes) = (gpu.queue(64)?, gpu.zeroed(24)?);
        for (value, mut row) in (1..).zip(rows(&mut bytes)?) {
            queue.fill(&mut row, value)?;
        }
        assert_eq!(row(&bytes, 1)?.clone().to_vec()?, [2, 2]);
        assert_eq!(bytes.cast::<u32>()?.to_vec()?, [0, 1, 1, 2, 2, 0]);
        Ok(())
    });
}

#[test]
fn a_failure_spoils_only_the_range_that_was_to_be_written() {
    on_gpu(|gpu, module| {
        let (queue, mut x) = (gpu.queue(64)?, gpu.upload(&[7_u32; 4])?);
        let gate = Gate::on(gpu, &queue)?;
        dispatch!(queue, module.kernel("trap")?, 1, ())?;
        dispatch!(queue, module.kernel("fill")?, 3, (x.slice_mut(..3)?, 1_u32))?;
        drop(gate);
        refused(x.to_vec(), KernelTrap, "");
        assert_eq!(x.slice(3..)?.to_vec()?, [7]);
        refused(gpu.queue(64)?.fill(&mut x, 0), KernelTrap, "");
        x.slice_mut(1..2)?.write(&[5])?;
        assert_eq!(x.slice(1..2)?.to_vec()?, [5]);
        refused(x.slice(..1)?.to_vec(), KernelTrap, "");
        refused(x.slice(2..)?.to_vec(), KernelTrap, "");
        Ok(())
    });
}

#[test]
fn a_writer_that_is_cancelled_does_not_let_later_ones_overtake_a_reader() {
    on_gpu(|gpu, module| {
        let (reader, doomed) = (gpu.queue(64)?, gpu.queue(64)?);
        let (mut x, mut seen) = (gpu.upload(&[1_u32])?, gpu.buffer::<u32>(1)?);
        let gate = Gate::on(gpu, &reader)?;
        dispatch!(reader, module.kernel("copy")?, 1, (&mut seen, &x))?;
        dispatch!(doomed, module.kernel("fill")?, 1, (&mut x, 2_u32))?;
        let late = gpu.copy(&gpu.upload(&[3])?, &mut x)?;
        doomed.abandon();
        refused(late.wait_until(BRIEFLY), TimedOut, "");
        drop(gate);
        assert_eq!(seen.to_vec()?, [1]);
        refused(late.wait(), QueueStopped, "abandoned");
        Ok(())
    });
}

#[test]
fn a_queues_copies_and_fills_keep_their_place_among_its_kernels() {
    on_gpu(|gpu, module| {
        let (queue, copy) = (gpu.queue(64)?, module.kernel("copy")?);
        let [mut a, mut b, mut c] = [(); 3].map(|()| gpu.buffer::<u32>(2).unwrap());
        let gate = Gate::on(gpu, &queue)?;
        // The kernels get bare addresses, so only the queue orders them with the copies.
        let filled = queue.fill(&mut a, 4)?;
        dispatch!(queue, copy, 2, (b.address(), a.address()))?;
        queue.copy(&b, &mut c)?;
        queue.fill(&mut b, 9)?;
        refused(filled.wait_until(BRIEFLY), TimedOut, "");
        drop(gate);
        assert_eq!((c.to_vec()?, b.to_vec()?), (vec![4; 2], vec![9; 2]));
        refused(queue.copy(&a, &mut c.slice_mut(1..)?), InvalidArgument, "the destination 1");
        queue.copy(&a.slice(..0)?, &mut c.slice_mut(2..)?)?.wait()
    });
}

#[test]
fn a_fill_repeats_any_pattern_to_any_length() {
    on_gpu(|gpu, _| {
        let queue = gpu.queue(64)?;
        for len in [0, 1, 21_846, 200_001] {
            let mut x = gpu.zeroed::<[u8; 3]>(len + 2)?;
            queue.fill(&mut x.slice_mut(1..=len)?, [1, 2, 3])?;
            assert!(x.to_vec()? == [&[[0; 3]][..], &vec![[1, 2, 3]; len], &[[0; 3]]].concat());
        }
        Ok(())
    });
}

#[test]
fn rows_are_copied_at_any_pitch() {
    on_gpu(|gpu, _| {
        let (queue, values) = (gpu.queue(64)?, (0..200).collect::<Vec<u8>>());
        let from = gpu.upload(&values)?;
        // ROCr does the first two as one copy each, and not the others.
        for (start, len, pitches) in
            [(0, 8, (16, 8)), (1, 2, (4, 12)), (3, 4, (4, 4)), (2, 3, (7, 5))]
        {
            let (mut to, mut expected) = (gpu.zeroed::<u8>(100)?, vec![0; 100]);
            let rows = Rows::new(7, len).source_pitch(pitches.0).destination_pitch(pitches.1);
            queue.copy_rows(&from.slice(start..)?, &mut to, rows)?;
            for row in 0..7 {
                expected[row * pitches.1..][..len]
                    .copy_from_slice(&values[start + row * pitches.0..][..len]);
            }
            assert_eq!(to.to_vec()?, expected, "{rows:?}");
        }
        let mut to = gpu.buffer::<u8>(10)?;
        let mut copy = |rows| queue.copy_rows(&from, &mut to, rows);
        refused(copy(Rows::new(2, 4).source_pitch(3)), InvalidArgument, "shorter than a row");
        refused(copy(Rows::new(3, 4)), InvalidArgument, "does not fit");
        refused(copy(Rows::new(usize::MAX, 4)), InvalidArgument, "does not fit");
        copy(Rows::new(0, 4))?.wait()
    });
}

#[test]
fn the_host_cannot_touch_a_pinned_buffer_while_work_uses_it() {
    on_gpu(|gpu, _| {
        let hasty = gpu.with_timeout(BRIEFLY)?;
        let (queue, mut pinned) = (gpu.queue(64)?, hasty.host_buffer::<u32>(1)?);
        let (mut device, gate) = (gpu.buffer(1)?, Gate::on(gpu, &queue)?);
        pinned.write(&[1])?;
        queue.copy(&pinned, &mut device)?;
        assert_eq!(pinned.to_vec()?, [1]);
        refused(pinned.write(&[2]), TimedOut, "");
        drop(gate);
        assert_eq!(device.to_vec()?, [1]);
        Ok(())
    });
}

#[test]
fn transfers_share_their_staging_memory() {
    // The first allocation is the buffer and the second its staging. A third would fail.
    scenario(Setup { inject: Some("allocation:3"), ..Setup::default() }, |runtime| {
        let mut x = Device::first(runtime)?.buffer::<u32>(1000)?;
        for turn in 0..100 {
            x.write(&[turn; 1000])?;
            assert_eq!(x.to_vec()?, [turn; 1000]);
        }
        Ok(())
    });
}

#[test]
fn a_transfer_may_be_larger_than_its_staging_memory() {
    on_gpu(|gpu, _| {
        let values = (0..=250).collect::<Vec<u8>>().repeat(210_000);
        assert!(gpu.upload(&values)?.to_vec()? == values);
        Ok(())
    });
}

#[test]
fn raw_memory_becomes_a_buffer() {
    on_gpu(|gpu, module| {
        let memory = gpu.runtime().lock(Box::new([1; 8]), &[])?;
        // SAFETY: it is locked for every GPU, and nothing else uses it.
        let mut x = unsafe { gpu.buffer_from::<u8>(memory)? };
        dispatch!(gpu.queue(64)?, module.kernel("fill")?, 1, (&mut x, 2_u32))?;
        assert_eq!(x.to_vec()?, [2, 0, 0, 0, 1, 1, 1, 1]);
        Ok(())
    });
}

#[test]
fn words_of_raw_memory_can_be_used_atomically() {
    on_gpu(|gpu, _| {
        let memory = gpu.runtime().lock(Box::new([1; 24]), &[])?;
        assert_eq!(memory.atomic_exchange(8, 5)?, u64::from_ne_bytes([1; 8]));
        assert_eq!(memory.atomic_load(8)?, 5);
        refused(memory.atomic_load(4), InvalidArgument, "not aligned");
        refused(memory.atomic_exchange(24, 0), InvalidArgument, "8 bytes at offset 24");
        Ok(())
    });
}

#[test]
fn a_pool_reuses_memory_at_once_on_one_queue_and_later_on_another() {
    on_gpu(|gpu, module| {
        let (fill, copy) = (module.kernel("fill")?, module.kernel("copy")?);
        let (pool, held, other) = (gpu.pool(), gpu.queue(64)?, gpu.queue(64)?);
        let (mut out, gate) = (gpu.buffer::<u32>(2)?, Gate::on(gpu, &held)?);
        let mut addresses = Vec::new();
        for turn in 0..2 {
            let mut x = pool.buffer::<u32>(&held, 100)?;
            held.fill(&mut x, turn as u32 + 1)?;
            dispatch!(held, copy, 1, (out.slice_mut(turn..=turn)?, &x))?;
            addresses.push(x.address());
        }
        assert_eq!(addresses[0], addresses[1]);
        let mut elsewhere = pool.buffer::<u32>(&other, 100)?;
        assert_ne!(elsewhere.address(), addresses[0]);
        dispatch!(other, fill, 100, (&mut elsewhere, 3_u32))?.wait()?;

        // A queue that it was not meant for waits for the memory's earlier users.
        let mut borrowed = pool.buffer::<u32>(&held, 100)?;
        let late = dispatch!(other, fill, 100, (&mut borrowed, 4_u32))?.into_parts().0;
        refused(late.wait_until(BRIEFLY), TimedOut, "");
        drop((gate, borrowed));
        assert_eq!(out.to_vec()?, [1, 2]);
        late.wait()?;
        drop(elsewhere);
        assert_eq!(pool.buffer::<u8>(&held, pool.reserved() - 256)?.address(), addresses[0]);
        Ok(())
    });
}

#[test]
fn a_pool_joins_free_blocks_and_gives_memory_back() {
    // A quarter of the GPU's memory, of which ROCr keeps some for itself.
    const QUARTER: usize = 32 << 20;
    scenario(Setup { profile: "device_memory = 134217728", ..Setup::default() }, |runtime| {
        let gpu = Device::first(runtime)?;
        let (pool, queue, free) = (gpu.pool(), gpu.queue(64)?, gpu.free_memory()?);
        drop(pool.buffer::<u8>(&queue, 3 * QUARTER)?);
        let reserved = pool.reserved();
        assert!(gpu.free_memory()? <= free - 3 * QUARTER as u64);
        let small: Vec<_> = (0..100).map(|_| pool.buffer::<u8>(&queue, 640_000).unwrap()).collect();
        assert!(pool.used() >= 64_000_000 && small.iter().all(|it| it.address().0 % 256 == 0));
        refused(pool.buffer::<u8>(&queue, 3 * QUARTER), OutOfMemory, "");
        refused(pool.buffer::<u8>(&queue, usize::MAX), OutOfMemory, "more than any pool");
        drop(small);
        drop(pool.buffer::<u8>(&queue, 3 * QUARTER)?);
        assert_eq!((pool.used(), pool.reserved()), (0, reserved));
        // This fits only once the pool has given up what it holds.
        drop(pool.buffer::<u8>(&queue, 7 * QUARTER / 2)?);
        pool.trim();
        assert_eq!((pool.reserved(), gpu.free_memory()?), (0, free));
        Ok(())
    });
}

#[test]
fn a_failure_does_not_pass_to_the_memorys_next_owner() {
    scenario(Setup::default(), |runtime| {
        let gpu = Device::first(runtime)?;
        let (pool, doomed, queue) = (gpu.pool(), gpu.queue(64)?, gpu.queue(64)?);
        let (mut x, _gate) = (pool.buffer::<u32>(&doomed, 1)?, Gate::on(&gpu, &doomed)?);
        dispatch!(doomed, gpu.load(BASIC)?.kernel("fill")?, 1, (&mut x, 1_u32))?;
        drop(x);
        let mut next = pool.buffer::<u32>(&doomed, 1)?;
        doomed.abandon();
        queue.fill(&mut next, 2)?;
        assert_eq!(next.to_vec()?, [2]);
        Ok(())
    });
}
