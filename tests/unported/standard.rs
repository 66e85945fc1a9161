//! Std's own `Arc`, locks, channels, threads and clock.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Barrier, Condvar, Mutex, OnceLock, RwLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use doorbell_sim::Hazard::ThreadDeadlock;

use crate::{Plain, beside, fails, passes};

#[test]
fn only_into_inner_tells_the_last_owner() {
    let return_slot = |is_last: fn(Arc<()>) -> bool| {
        let (returned, ours) = (AtomicU32::new(0), Arc::new(()));
        let (theirs, release) =
            (ours.clone(), |it| _ = returned.fetch_add(is_last(it).into(), SeqCst));
        beside(|| release(theirs), || release(ours));
        assert_eq!(returned.into_inner(), 1, "the slot was never returned");
    };
    passes(move || return_slot(|it| Arc::into_inner(it).is_some()));
    fails(None, &["never returned"], move || return_slot(|it| Arc::strong_count(&it) == 1));
}

#[test]
fn an_upgrade_may_come_too_late() {
    fails(None, &["the pool is alive"], || {
        let pool = Arc::new(5);
        let weak = Arc::downgrade(&pool);
        beside(move || drop(pool), || _ = weak.upgrade().expect("the pool is alive"));
    });
}

#[test]
fn the_last_owner_comes_after_the_others() {
    struct Both([Plain; 2]);
    impl Drop for Both {
        fn drop(&mut self) {
            assert_eq!(self.0[0].get() + self.0[1].get(), 2);
        }
    }
    passes(|| {
        let ours = Arc::new(Both(Default::default()));
        let theirs = ours.clone();
        beside(move || theirs.0[0].set(1), move || ours.0[1].set(1));
    });
}

#[test]
fn each_lock_orders_its_data() {
    passes(|| {
        let count = Mutex::new(0);
        beside(|| *count.lock().unwrap() += 1, || *count.lock().unwrap() += 1);
        assert_eq!(count.into_inner().unwrap(), 2);
    });
    passes(|| {
        let pair = RwLock::new([0, 0]);
        beside(
            || *pair.write().unwrap() = [1, 1],
            || assert!(matches!(*pair.read().unwrap(), [0, 0] | [1, 1])),
        );
    });
    passes(|| {
        let cell = OnceLock::new();
        let get = || assert_eq!(cell.get_or_init(|| vec![7])[0], 7);
        beside(get, get);
    });
    passes(|| {
        let (barrier, data) = (Barrier::new(2), Plain::default());
        beside(
            || _ = (data.set(1), barrier.wait()),
            || assert_eq!((barrier.wait(), data.get()).1, 1),
        );
    });
}

#[test]
fn a_lock_inversion_cites_both_waits() {
    fails(
        Some(ThreadDeadlock),
        &["first.lock(), second.lock()", "second.lock(), first.lock()"],
        || {
            let (first, second) = (Mutex::new(()), Mutex::new(()));
            let forwards = || drop((first.lock(), second.lock()));
            let backwards = || drop((second.lock(), first.lock()));
            beside(forwards, backwards);
        },
    );
}

#[test]
fn a_condition_needs_its_lock_and_its_loop() {
    fn hand_over(wait: fn(&Mutex<bool>, &Condvar)) {
        let (is_done, changed) = (Mutex::new(false), Condvar::new());
        let finish = || {
            *is_done.lock().unwrap() = true;
            changed.notify_one();
        };
        beside(finish, || wait(&is_done, &changed));
    }
    passes(|| hand_over(|it, changed| drop(changed.wait_while(it.lock().unwrap(), |it| !*it))));
    fails(Some(ThreadDeadlock), &["changed.wait(it.lock()"], || {
        hand_over(|it, changed| {
            while !*it.lock().unwrap() {
                drop(changed.wait(it.lock().unwrap()));
            }
        });
    });
    fails(None, &["wakes spuriously"], || {
        hand_over(|it, changed| {
            let is_done = it.lock().unwrap();
            assert!(*is_done || *changed.wait(is_done).unwrap());
        });
    });
}

#[test]
fn channels_and_parking_order() {
    passes(|| {
        let (sender, receiver) = mpsc::channel();
        beside(move || sender.send(vec![7]).unwrap(), || assert_eq!(receiver.recv().unwrap(), [7]));
    });
    passes(|| {
        let (is_done, me) = (AtomicBool::new(false), thread::current());
        beside(
            || _ = (is_done.store(true, Relaxed), me.unpark()),
            || {
                while !is_done.load(Relaxed) {
                    thread::park();
                }
            },
        );
    });
}

#[test]
fn time_is_virtual() {
    const HOUR: Duration = Duration::from_secs(3600);
    passes(|| {
        let (start, (_sender, receiver)) = (Instant::now(), mpsc::channel::<()>());
        thread::sleep(HOUR);
        receiver.recv_timeout(HOUR).unwrap_err();
        assert_eq!(start.elapsed().as_secs(), 7200);
    });
}

#[test]
fn a_panic_fails_the_search_unless_the_program_catches_it() {
    fails(None, &["nobody joins this"], || drop(thread::spawn(|| panic!("nobody joins this"))));
    let search = doorbell_sim::model::Seeds::new(0..1).run(|_| {
        thread::spawn(|| std::panic::catch_unwind(|| panic!("caught")).unwrap_err())
            .join()
            .unwrap();
        Ok(())
    });
    assert!(search.passed(), "{search}");
}

#[test]
fn a_loop_that_polls_under_a_lock_lets_a_sleeper_wake() {
    passes(|| {
        let is_done = Mutex::new(false);
        let finish = || {
            thread::sleep(Duration::from_secs(1));
            *is_done.lock().unwrap() = true;
        };
        beside(finish, || {
            while !*is_done.lock().unwrap() {
                thread::yield_now();
            }
        });
    });
}
