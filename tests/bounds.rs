//! A run that passes a bound of the checks says so, and one that stays inside it does not.

use doorbell::aql::FenceScope;
use doorbell::launch::ToKernarg;
use doorbell::{Executable, Grid, Memory, Result, Runtime, Signal, thread};
use doorbell_sim::{Hazard, Sim};
use test_support::*;

/// `scenario` must be fully checked at the first size, and at the second say only what has these `words`.
#[track_caller]
fn check(words: &str, sizes: [usize; 2], scenario: impl Fn(&Sim, usize) -> Result<()>) {
    let [inside, past] = sizes.map(|size| {
        let sim = Sim::new();
        scenario(&sim, size).unwrap();
        Vec::from_iter(sim.unchecked().into_keys())
    });
    assert!(inside.is_empty(), "{inside:?}");
    assert!(matches!(&past[..], [only] if only.contains(words)), "{past:?}");
}

#[test]
fn addresses_and_handles_are_used_again() {
    check("memory long after", [4096, 4097], |sim, count| {
        (0..count).try_for_each(|_| device_memory(sim, 4).map(drop))
    });
    check("a signal long after", [4097, 4098], |sim, count| {
        (0..count).try_for_each(|_| sim.create_signal(0).map(drop))
    });
    check("a queue long after", [64, 65], |sim, count| {
        (0..count).try_for_each(|_| sim.create_ring(GPU, 64).map(drop))
    });
}

#[test]
fn a_missing_fence_is_forgotten() {
    check("the fences of some writes", [1000, 1100], |sim, waits| {
        let (ring, code) = (sim.create_ring(GPU, 64)?, sim.load(GPU, BASIC)?);
        let (x, y) = (device_memory(sim, 4)?, device_memory(sim, 4)?);
        let (from, to) = (x.address(), y.address());
        let launch = |name, arguments: &[_]| {
            Launch::new(sim, &code.kernel(name)?, Grid::linear(1), arguments)
        };
        let (first, read) =
            (launch("empty", &[])?, launch("copy", &[to.to_kernarg(), from.to_kernarg()])?);
        let write = launch("fill", &[from.to_kernarg(), 1_u32.to_kernarg()])?;
        first.run(&ring)?;
        write.run(&ring)?;
        let without_acquire = |packet| with_fences(packet, FenceScope::None, FenceScope::System);
        for _ in 0..waits {
            let done = sim.create_signal(1)?;
            submit(&ring, without_acquire(marker(NONE, done.handle())))?;
            wait(&done)?;
        }
        submit(&ring, without_acquire(read.packet.into()))?;
        wait(&read.done)?;
        let is_found = sim.take_findings().iter().any(|it| it.hazard == Hazard::FenceScopeTooWeak);
        assert_eq!(is_found, waits == 1000);
        Ok(())
    });
}

#[test]
fn a_threads_clock_is_full() {
    check("over 128 threads", [100, 200], |sim, threads| {
        let memory = host_memory(sim, threads)?;
        let write =
            |index| thread::scope(|it| it.spawn(|| memory.write(index, &[1])).join().unwrap());
        (0..threads).try_for_each(write)?;
        memory.read(0, &mut [0])
    });
}
