//! Safe code that mixes runtimes up, and rings that behave as only some hardware does.

use std::sync::atomic::Ordering;

use doorbell::aql::{Header, Packet};
use doorbell::info::QueueInfo;
use doorbell::{Deadline, Device, ErrorKind, Grid, Result, Ring, Runtime, Signal, launch};
use doorbell_sim::Sim;
use test_support::*;

#[track_caller]
fn is_foreign<T: std::fmt::Debug>(result: Result<T>) {
    let error = result.unwrap_err();
    assert_eq!((error.kind(), error.location().file()), (ErrorKind::InvalidArgument, file!()));
    assert!(error.message().contains("another runtime"), "{error}");
}

#[test]
fn nothing_of_another_runtime_is_accepted() -> Result<()> {
    let (ours, theirs) = (Device::first(&Sim::new())?, Device::first(&Sim::new())?);
    let (queue, their_queue) = (ours.queue(64)?, theirs.queue(64)?);
    assert_eq!(queue.info().id, their_queue.info().id);
    let (mut x, mut their_x) = (ours.upload(&[1_u32])?, theirs.upload(&[2_u32])?);
    let (fill, their_fill) =
        (ours.load(BASIC)?.kernel("fill")?, theirs.load(BASIC)?.kernel("fill")?);

    let event = their_queue.marker()?;
    is_foreign(queue.wait_for([&event]));
    // Once the host has seen it end, there is nothing left to order.
    event.wait()?;
    queue.wait_for([&event])?;

    is_foreign(ours.copy(&their_x, &mut x));
    is_foreign(ours.copy(&x, &mut their_x));
    // SAFETY: `fill` writes one element.
    unsafe {
        is_foreign(queue.dispatch(&their_fill, Grid::linear(1), (&mut x, 3_u32)));
        is_foreign(queue.dispatch(&fill, Grid::linear(1), (&mut their_x, 3_u32)));
    }
    assert_eq!((x.to_vec()?, their_x.to_vec()?), (vec![1], vec![2]));
    Ok(())
}

/// A ring whose processor never gives back the slot of the last packet that it ran.
struct Lagging<T>(T);

macro_rules! forward {
    ($($(#[$safety:ident])? fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {$(
        #[allow(unused_unsafe)]
        $($safety)? fn $name(&self, $($argument: $type),*) -> $output {
            // SAFETY: the caller's promise is the same.
            unsafe { self.0.$name($($argument),*) }
        }
    )*};
}

impl<T: Ring> Ring for Lagging<T> {
    fn read_index(&self, order: Ordering) -> u64 {
        self.0.read_index(order).saturating_sub(1)
    }

    fn wait_for_space(&self, id: u64, deadline: Deadline, order: Ordering) -> Result<()> {
        self.0.wait_for_space(id + u64::from(id >= self.size()), deadline, order)
    }

    forward! {
        fn info() -> &QueueInfo;
        fn status() -> Result<()>;
        fn inactivate() -> ();
        fn write_index(order: Ordering) -> u64;
        fn claim(first: u64, count: u64, order: Ordering) -> Result<(), u64>;
        fn add_write_index(count: u64, order: Ordering) -> u64;
        fn store_write_index(index: u64, order: Ordering) -> ();
        #[unsafe] fn write_body(id: u64, packet: &Packet) -> ();
        #[unsafe] fn write_slot(id: u64, packet: &Packet) -> ();
        #[unsafe] fn store_header(id: u64, header: Header, setup: u16, order: Ordering) -> ();
        #[unsafe] fn store_header16(id: u64, header: Header, order: Ordering) -> ();
        fn fence(order: Ordering) -> ();
        fn ring_doorbell(id: u64, order: Ordering) -> ();
        fn load_header(id: u64, order: Ordering) -> Header;
        fn read_slot(id: u64) -> Packet;
        fn store_read_index(index: u64, order: Ordering) -> ();
    }
}

#[test]
fn a_batch_as_large_as_the_ring_passes_a_read_index_that_lags() -> Result<()> {
    let sim = Sim::new();
    let (ring, done) = (Lagging(sim.create_ring(GPU, 64)?), sim.create_signal(3 * 64)?);
    for batch in 0..3 {
        // SAFETY: the packets name only `done`, which outlives the wait.
        let first =
            unsafe { launch::submit(&ring, &[marker(NONE, done.handle()); 64], Deadline::NEVER)? };
        assert_eq!(first, batch * 64);
    }
    wait(&done)
}

#[test]
fn an_atomic_access_waits_for_another_threads_write() -> Result<()> {
    use doorbell::Memory;

    const SIZE: usize = 1 << 20;

    let sim = Sim::builder().checks(doorbell_sim::Checks::Off).build()?;
    let memory = host_memory(&sim, SIZE)?;
    std::thread::scope(|scope| {
        let writer =
            scope.spawn(|| (1..=200).try_for_each(|turn| memory.write(0, &vec![turn; SIZE])));
        while !writer.is_finished() {
            // Whichever way the bytes are copied, a write that is under way has reached only one.
            for [first, second] in [[SIZE / 4, SIZE / 2], [SIZE / 2, SIZE / 4]] {
                assert!(memory.atomic_load(first)? <= memory.atomic_load(second)?);
            }
        }
        writer.join().unwrap()
    })
}

#[test]
fn an_exchange_waits_for_another_threads_read() -> Result<()> {
    use doorbell::Memory;

    const SIZE: usize = 1 << 20;
    let sim = Sim::builder().checks(doorbell_sim::Checks::Off).build()?;
    let (memory, places) = (host_memory(&sim, SIZE)?, [SIZE / 4, SIZE / 2]);
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let mut words = vec![0_u64; SIZE / 8];
            for _ in 0..5000 {
                memory.read(0, bytemuck::cast_slice_mut(&mut words))?;
                let [first, second] = places.map(|offset| words[offset / 8]);
                assert!(first == second || first == second + 1, "{first} and {second}");
            }
            Ok(())
        });
        for turn in (1..).take_while(|_| !reader.is_finished()) {
            places
                .into_iter()
                .try_for_each(|offset| memory.atomic_exchange(offset, turn).map(drop))?;
        }
        reader.join().unwrap()
    })
}
