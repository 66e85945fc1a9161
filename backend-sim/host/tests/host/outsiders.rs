//! Scenarios that a checker cannot follow are refused with advice. None hangs, and none passes.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use doorbell_host::sync::Mutex;
use doorbell_host::sync::atomic::AtomicU32;
use doorbell_host::{Host, thread};

use crate::searching::{ALL, beside, seeds, within};

/// Both searches refuse `body`, in words that include `advice`.
#[track_caller]
fn assert_refused(advice: &str, body: fn()) {
    for search in [ALL, seeds(20)] {
        let said = search.refuses(body);
        assert!(said.contains(advice), "{search:?} said: {said}");
    }
}

const SPAWN: &str = "`doorbell::thread::spawn`";

#[test]
fn a_std_thread_that_uses_the_simulator() {
    assert_refused(SPAWN, || {
        let host = Host::current();
        _ = std::thread::spawn(move || host.word(&AtomicU64::new(0)).load(SeqCst)).join();
    });
}

#[test]
fn a_std_thread_that_uses_the_scenarios_lock_or_atomic() {
    assert_refused(SPAWN, || {
        let count = Arc::new(Mutex::new(0));
        let theirs = count.clone();
        let other = std::thread::spawn(move || *theirs.lock().unwrap() += 1);
        *count.lock().unwrap() += 1;
        _ = other.join();
    });
    assert_refused(SPAWN, || {
        let count = AtomicU32::new(0);
        std::thread::scope(|scope| _ = scope.spawn(|| count.fetch_add(1, Relaxed)).join());
    });
}

#[test]
fn a_named_std_thread_that_uses_the_scenarios_channel() {
    assert_refused(SPAWN, || {
        let (sender, receiver) = doorbell_host::sync::mpsc::channel();
        let builder = std::thread::Builder::new().name("reaper".to_owned());
        builder.spawn(move || sender.send(())).unwrap();
        _ = receiver.recv();
    });
}

#[test]
fn a_detached_std_thread_that_panics() {
    assert_refused(SPAWN, || drop(std::thread::spawn(|| panic!("unseen"))));
    assert_refused(SPAWN, || {
        let late = || {
            std::thread::sleep(Duration::from_millis(20));
            panic!("late");
        };
        std::thread::Builder::new().name("reaper".to_owned()).spawn(late).unwrap();
    });
}

#[test]
fn a_std_thread_that_keeps_to_itself_is_no_fault() {
    for search in [ALL, seeds(5)] {
        search.passes(|| assert_eq!(std::thread::spawn(|| 1 + 1).join().unwrap(), 2));
    }
}

#[test]
fn a_std_mutex_that_is_held_across_a_switch() {
    assert_refused("`doorbell::sync`", || {
        let (mutex, count) = (std::sync::Mutex::new(()), AtomicU32::new(0));
        let add = || {
            let _held = mutex.lock().unwrap();
            thread::sleep(Duration::from_millis(1));
            count.fetch_add(1, Relaxed);
        };
        beside(add, add);
    });
}

#[test]
fn a_std_channel_that_another_thread_of_the_scenario_would_send_on() {
    assert_refused("`doorbell::sync`", || {
        let (sender, receiver) = std::sync::mpsc::channel();
        beside(|| sender.send(()).unwrap(), || receiver.recv().unwrap());
    });
}

/// Polls a std atomic that another thread of the scenario would set.
fn poll_unseen(pause: fn()) -> String {
    let is_given_up = Arc::new(std::sync::atomic::AtomicBool::new(false));
    let theirs = is_given_up.clone();
    let advice = ALL.refuses(move || {
        let flag = std::sync::atomic::AtomicBool::new(false);
        let poll = || {
            while !flag.load(SeqCst) {
                // So that it takes no core from the other tests.
                if theirs.load(SeqCst) { std::thread::park() } else { pause() }
            }
        };
        beside(|| flag.store(true, SeqCst), poll);
    });
    is_given_up.store(true, SeqCst);
    advice
}

#[test]
fn a_loop_on_a_std_atomic() {
    assert!(poll_unseen(std::hint::spin_loop).contains("an atomic of std's"));
    assert!(
        poll_unseen(|| std::thread::sleep(Duration::from_millis(1))).contains("sleep of std's")
    );
}

/// The scenario's thread and `others` add to one word, beside one of the simulator's.
fn threads_beside_device(others: usize) {
    let (host, count) = (Host::current(), Arc::new(AtomicU32::new(0)));
    let theirs = count.clone();
    let device = host.spawn("device", false, Box::new(move || _ = theirs.load(Relaxed))).unwrap();
    thread::scope(|scope| {
        (0..others).for_each(|_| drop(scope.spawn(|| count.fetch_add(1, Relaxed))));
        count.fetch_add(1, Relaxed);
    });
    device.join(None);
    // A choice, whose making must not take up a thread.
    _ = count.compare_exchange_weak(others as u32 + 1, 0, Relaxed, Relaxed);
}

#[test]
fn only_a_scenario_with_looms_types_is_limited_to_four_threads_and_the_device() {
    assert!(ALL.passes(|| threads_beside_device(3)) >= 2 * (1..=5).product::<u64>());
    within(Some(0)).passes(|| threads_beside_device(5));
    seeds(10).passes(|| threads_beside_device(40));
    let mixed = |others| move || (loom::sync::Mutex::new(()), threads_beside_device(others)).1;
    within(Some(1)).passes(mixed(3));
    assert!(ALL.refuses(mixed(4)).contains("loom's own types"));
}
