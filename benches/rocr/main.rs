//! What a dispatch costs its thread through the real backend, against the same launch in C on the same ROCr.
//!
//! `benches/run` starts it under `doorbell run --rocr`, with the library built from `launches.c`. A barrier
//! holds the queue back while a batch is timed, since the simulated GPU's time would hide any difference.

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::Instant;

use doorbell::launch::ToKernarg;
use doorbell::{
    Backend, Device, Executable, Grid, Memory, Result, Ring, Runtime, Signal, SignalHandle,
};
use doorbell_real::Rocr;
use test_support::{BASIC, GPU, Launch, NONE, host_memory, marker, submit, word};

const COUNT: usize = 1000;
/// The sides take turns, and each keeps its least time, so a busy machine falls on none alone.
const ROUNDS: usize = 200;

type Launches = unsafe extern "C" fn(u64, u64, u64, u64, *const SignalHandle, usize);

fn main() -> Result<()> {
    let path = std::env::args().nth(1).expect("the path of the C library");
    // SAFETY: that library has no initialisers.
    let library = unsafe { libloading::Library::new(path) }.unwrap();
    // SAFETY: that is the function's type.
    let launches = unsafe { library.get::<Launches>("launches") }.unwrap();

    let rocr = Rocr::open()?;
    assert_ne!(rocr.backend(), Backend::DropIn);
    let gpu = Device::first(&rocr)?;
    let (queue, count) = (gpu.queue(4096)?, gpu.load(BASIC)?.kernel("count")?);
    let (ring, code) = (rocr.create_ring(GPU, 4096)?, rocr.load(GPU, BASIC)?);
    let (mut owned_total, total) = (gpu.upload(&[0_u32])?, host_memory(&rocr, 4)?);
    let (one, argument) = (Grid::linear(1), total.address());
    let mut packet =
        Launch::new(&rocr, &code.kernel("count")?, one, &[argument.to_kernarg()])?.packet;
    packet.completion_signal = NONE;
    let (kernargs, gate) = (host_memory(&rocr, COUNT * 64)?, Arc::new(rocr.create_signal(1)?));
    let signals = (0..COUNT).map(|_| rocr.create_signal(0)).collect::<Result<Vec<_>>>()?;
    let handles = Vec::from_iter(signals.iter().map(Signal::handle));

    let in_c = |signals| {
        let (queue, kernel) = (ring.info().address.0, packet.kernel_object.0);
        // SAFETY: there are `COUNT` blocks and signals, no earlier launch uses them, and the kernel adds to one word.
        unsafe { launches(queue, kernel, kernargs.address().0, argument.0, signals, COUNT) };
        Ok(())
    };
    let by_hand = || {
        (0..COUNT).try_for_each(|index| {
            let mut packet = packet;
            packet.kernarg_address = kernargs.address().offset(index as u64 * 64);
            // SAFETY: that is an aligned block of the host's memory, which no earlier launch still uses.
            unsafe { (packet.kernarg_address.0 as *mut u64).write(argument.0) };
            submit(&ring, packet).map(drop)
        })
    };
    let mut owned = || {
        // SAFETY: the kernel adds to one word.
        (0..COUNT)
            .try_for_each(|_| unsafe { queue.dispatch(&count, one, (&mut owned_total,)) }.map(drop))
    };
    let time = |batch: &mut dyn FnMut() -> Result<()>| -> Result<f64> {
        gate.store(1, Release);
        submit(&ring, marker(gate.handle(), NONE))?;
        queue.wait_for([&gpu.event_from(gate.clone())])?;
        let start = Instant::now();
        batch()?;
        let nanoseconds = start.elapsed().as_secs_f64() * 1e9 / COUNT as f64;
        gate.store(0, Release);
        test_support::drain(&rocr, &ring)?;
        queue.synchronize().map(|()| nanoseconds)
    };

    let mut least = [f64::INFINITY; 4];
    for _ in 0..ROUNDS {
        let times = [
            time(&mut || by_hand())?,
            time(&mut || in_c(std::ptr::null()))?,
            time(&mut owned)?,
            time(&mut || in_c(handles.as_ptr()))?,
        ];
        least = std::array::from_fn(|index| least[index].min(times[index]));
    }
    let each = (ROUNDS * COUNT) as u32;
    assert_eq!((owned_total.to_vec()?[0], word(&total, 0)?), (each, 3 * each));
    let rows = [("launch::submit", "no signal"), ("Queue::dispatch", "a signal for each")];
    for ((name, signals), times) in rows.into_iter().zip(least.chunks(2)) {
        let [ours, theirs] = [times[0], times[1]];
        println!("{name}: {ours:.1} ns, {:.2}x C with {signals} at {theirs:.1} ns", ours / theirs);
    }
    Ok(())
}
