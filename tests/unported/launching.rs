//! Launch code beside std's types.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};
use std::sync::{Arc, mpsc};
use std::thread;

use doorbell::{Device, Grid, Memory, Result, Runtime};
use doorbell_sim::model::{Model, Search, Seeds};
use doorbell_sim::{Hazard, Host, Sim};

#[track_caller]
fn passed(search: Search) {
    assert!(search.passed() && search.warnings.is_empty(), "{search}");
}

/// One thread waits for a kernel and raises a flag, and the other then reads the result.
fn hand_result_over<H: Host>(sim: &Sim<H>, order: Ordering) -> Result<()> {
    sim.stand_in("seven", |call| {
        let to = call.argument()?;
        call.store(to, 0, 7_u32)
    });
    let (gpu, out, is_done) =
        (Device::first(sim)?, sim.lock([0; 4].into(), &[])?, AtomicBool::new(false));
    let (queue, seven) = (gpu.queue(2)?, gpu.load(&[])?.kernel("seven")?);
    // SAFETY: the kernel stores one word, and is waited for.
    let pending = unsafe { queue.dispatch(&seven, Grid::linear(1), (out.address(),))? };
    thread::scope(|scope| {
        scope.spawn(|| pending.wait().map(|_| is_done.store(true, order)).unwrap());
        while !is_done.load(Acquire) {}
        out.read(0, &mut [0; 4])
    })
}

#[test]
fn a_flag_of_stds_hands_a_kernels_result_over_only_if_it_releases() {
    passed(Model::new().preemption_bound(1).run(|sim| hand_result_over(sim, Release)));
    let failure = Seeds::new(0..20).run(|sim| hand_result_over(sim, Relaxed)).failure.unwrap();
    assert_eq!(failure.hazard(), Some(Hazard::MissingDependency), "{failure}");
    assert!(failure.to_string().contains("out.read(0"), "{failure}");
}

#[test]
fn the_simulators_own_locks_order_nothing() {
    let search = Model::new().run(|sim| {
        let (plain, signal) = (Arc::new(crate::Plain::default()), sim.create_signal(0)?);
        let theirs = plain.clone();
        let other = sim.spawn(move |sim| (theirs.set(1), sim.create_signal(0).map(drop)).1);
        thread::sleep(std::time::Duration::from_secs(1));
        drop(signal);
        plain.set(2);
        other.join()
    });
    assert_eq!(search.failure.and_then(|it| it.hazard()), Some(Hazard::HostRace));
}

#[test]
fn clients_share_a_queue_and_a_reaper_awaits_their_work() {
    passed(Seeds::new(0..20).run(|sim| {
        let (queue, (submitted, markers)) = (Device::first(sim)?.queue(2)?, mpsc::channel());
        thread::scope(|scope| {
            for submitted in [submitted.clone(), submitted] {
                let queue = &queue;
                scope.spawn(move || submitted.send(queue.marker().unwrap()).unwrap());
            }
            markers.into_iter().try_for_each(|it| futures_executor::block_on(it.into_future()))
        })
    }));
}

#[test]
fn the_owned_apis_time_outs_are_virtual() {
    passed(Seeds::new(0..20).run(|sim| {
        let gpu = Device::first(sim)?.with_timeout(std::time::Duration::from_micros(200))?;
        gpu.upload(&[1_u32])?.to_vec().map(drop)
    }));
}
