//! Loops that poll end, and what lies behind their limits is explored.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use doorbell_host::search::Cause;
use doorbell_host::sync::atomic::{AtomicBool, AtomicU32};
use doorbell_host::sync::{Mutex, mpsc};
use doorbell_host::thread;

use crate::searching::{ALL, BOTH, assert_outcomes, beside, seeds, within};

#[test]
fn looks_from_different_lines_are_no_loop() {
    assert_outcomes(0..=4, || {
        let flag = AtomicBool::new(false);
        let looks = || {
            let first = [flag.load(SeqCst), flag.load(SeqCst)];
            let second = [flag.load(SeqCst), flag.load(SeqCst)];
            first.into_iter().chain(second).filter(|&it| it).count()
        };
        beside(|| flag.store(true, SeqCst), looks).1
    });
}

#[test]
fn a_lost_wake_up_is_found_behind_a_spin() {
    for (turns, yields) in [(5, false), (100, true), (1024, false), (1024, true)] {
        for search in [within(Some(2)), seeds(1000)] {
            let failed = search.fails(move || {
                let (is_done, is_asleep) = (AtomicBool::new(false), AtomicBool::new(false));
                let waiter = thread::current();
                let finish = || {
                    is_done.store(true, SeqCst);
                    is_asleep.load(SeqCst).then(|| waiter.unpark());
                };
                beside(finish, || {
                    for _ in 0..turns {
                        if is_done.load(SeqCst) {
                            return;
                        }
                        yields.then(thread::yield_now);
                    }
                    is_asleep.store(true, SeqCst);
                    thread::park();
                });
            });
            assert_eq!(failed.cause, Cause::Deadlock);
            assert!(failed.steps.len() < 20, "a spin is told as one step");
        }
    }
}

#[test]
fn each_kind_of_poll_may_run_out_of_turns() {
    assert_outcomes([false, true], || {
        let (sender, receiver) = mpsc::channel();
        beside(|| sender.send(()), || (0..50).any(|_| receiver.try_recv().is_ok())).1
    });
    assert_outcomes([false, true], || {
        let is_locked = AtomicBool::new(true);
        beside(
            || is_locked.store(false, Release),
            || (0..50).any(|_| !is_locked.swap(true, Acquire)),
        )
        .1
    });
    let try_lock = || {
        let (mutex, work) = (Mutex::new(()), AtomicU32::new(0));
        let hold = || mutex.lock().map(|_held| work.fetch_add(1, Relaxed)).is_ok();
        let attempt = || {
            work.fetch_add(1, Relaxed);
            (0..50).any(|_| mutex.try_lock().is_ok())
        };
        beside(hold, attempt).1
    };
    // Few seeds both stop the holder and let the loop spin.
    for search in [ALL, seeds(2000)] {
        assert_eq!(search.outcomes(try_lock), [false, true].into());
    }
}

#[test]
fn a_loop_that_sleeps_runs_out_of_turns_only_where_time_outs_race() {
    let retry = || {
        let flag = AtomicBool::new(false);
        let turn = |_| flag.load(Acquire) || (thread::sleep(Duration::from_millis(1)), false).1;
        beside(|| flag.store(true, Release), || (0..20).any(turn)).1
    };
    for search in BOTH {
        assert_eq!(search.outcomes(retry), [true].into());
        assert_eq!(search.racing().outcomes(retry), [false, true].into());
    }
}

#[test]
fn a_loop_gets_past_stale_values() {
    for search in BOTH {
        search.passes(|| {
            let (first, second) = (AtomicBool::new(false), AtomicBool::new(false));
            let poll = || {
                while !second.load(Relaxed) {}
                while first.compare_exchange(true, false, Relaxed, Relaxed).is_err() {}
            };
            beside(|| (first.store(true, Relaxed), second.store(true, Relaxed)), poll);
        });
    }
}

#[test]
fn a_loop_that_nothing_ends_is_a_deadlock_at_its_line() {
    const LINE: u32 = line!() + 3;
    let failed = ALL.fails(|| {
        let flag = AtomicBool::new(false);
        while !flag.load(Acquire) {}
    });
    let wait = failed.threads[0].wait.unwrap();
    assert_eq!((failed.cause, wait.verb), (Cause::Deadlock, "polls"));
    assert_eq!(wait.line.frames()[0].line, LINE);
}
