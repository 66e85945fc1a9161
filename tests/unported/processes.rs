//! Each execution has a process of its own.

use std::cell::Cell;
use std::collections::HashSet;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{LazyLock, Mutex, mpsc};
use std::thread;

use doorbell_sim::model::{Failure, Model, Seeds};

use crate::{beside, fails, passes};

fn set_up_twice() {
    static IS_READY: Mutex<bool> = Mutex::new(false);
    static SET_UPS: AtomicU32 = AtomicU32::new(0);
    let ensure = || {
        if !*IS_READY.lock().unwrap() {
            assert_eq!(SET_UPS.fetch_add(1, SeqCst), 0, "it is set up twice");
            *IS_READY.lock().unwrap() = true;
        }
    };
    beside(ensure, ensure);
}

#[test]
fn statics_are_fresh_and_a_failure_replays_exactly() {
    let run = || {
        set_up_twice();
        Ok(())
    };
    // The values differ, since std goes on counting the threads of the process.
    let schedule =
        |it: Failure| Vec::from_iter(it.steps.into_iter().map(|it| (it.actor, it.frame)));
    let exhaustive = fails(None, &["set up twice"], set_up_twice);
    let seeded = Seeds::new(0..1000).run(move |_| run()).failure.unwrap();
    let again = Model::new().replay(exhaustive.replay).run(move |_| run()).failure.unwrap();
    assert_eq!(schedule(again), schedule(exhaustive));
    let again = Seeds::new(0..0).replay(seeded.replay).run(move |_| run()).failure.unwrap();
    assert_eq!(schedule(again), schedule(seeded));
}

#[test]
fn thread_locals_are_private_and_dropped_before_a_join() {
    static DROPPED: Mutex<Vec<u32>> = Mutex::new(Vec::new());
    struct Device(Cell<u32>);
    impl Drop for Device {
        fn drop(&mut self) {
            DROPPED.lock().unwrap().push(self.0.get());
        }
    }
    thread_local!(static DEVICE: Device = const { Device(Cell::new(0)) });
    passes(|| {
        DEVICE.with(|it| it.0.set(1));
        thread::spawn(|| DEVICE.with(|it| it.0.set(it.0.get() + 2))).join().unwrap();
        assert_eq!(*DROPPED.lock().unwrap(), [2]);
    });
}

#[test]
fn a_worker_that_a_static_owns_may_wait_for_good() {
    type Job = mpsc::SyncSender<u32>;
    static WORKER: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
        let (sender, jobs) = mpsc::channel::<Job>();
        thread::spawn(|| jobs.into_iter().for_each(|job| job.send(7).unwrap()));
        sender
    });
    let search = Model::new().preemption_bound(1).run(|_| {
        let (job, answer) = mpsc::sync_channel(1);
        WORKER.send(job).unwrap();
        assert_eq!(answer.recv(), Ok(7));
        Ok(())
    });
    assert!(search.passed(), "{search}");
}

#[test]
fn hashes_and_addresses_are_the_same_in_each_execution() {
    passes(|| {
        let (steps, block) = (AtomicU32::new(0), Box::new(0));
        let first = HashSet::<usize>::from_iter(0..4).into_iter().next().unwrap();
        (0..first + (&raw const *block).addr() % 7).for_each(|_| _ = steps.fetch_add(1, SeqCst));
        beside(|| steps.store(1, SeqCst), || steps.store(2, SeqCst));
    });
}

#[test]
fn an_execution_that_ends_its_process_fails() {
    fails(None, &["ended early", "SIGABRT"], || std::process::abort());
    fails(None, &["ended early"], || std::process::exit(0));
}

#[test]
fn outside_a_search_threads_and_time_are_real() {
    let (start, count) = (std::time::SystemTime::now(), Mutex::new(0));
    let add = || (0..10_000).for_each(|_| *count.lock().unwrap() += 1);
    beside(add, add);
    assert_eq!(count.into_inner().unwrap(), 20_000);
    assert!(start.elapsed().is_ok());
    let sim = doorbell_sim::Sim::new();
    assert_eq!(
        doorbell::Device::first(&sim).unwrap().upload(&[7_u32]).unwrap().to_vec().unwrap(),
        [7]
    );
}
