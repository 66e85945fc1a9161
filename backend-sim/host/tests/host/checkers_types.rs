//! Scenarios that use `loom::sync` or `shuttle::sync` beside our types.

macro_rules! beside_types_of {
    ($module:ident, $checker:ident, $search:expr) => {
        mod $module {
            use std::sync::Arc;
            use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
            use std::time::Duration;

            use doorbell_host::search::Cause;
            use doorbell_host::{Host, sync, thread};
            use $checker::sync::{Condvar, Mutex, atomic, mpsc};

            use crate::searching::{Search, beside, orders};
            use crate::words::{many_words_order_nothing, wait};

            const SEARCH: Search = $search;
            const SECOND: Duration = Duration::from_secs(1);

            #[test]
            fn their_locks_channels_and_flags_order() {
                SEARCH.passes(|| {
                    let (sender, receiver) = mpsc::channel();
                    assert!(orders(move || sender.send(()).unwrap(), || receiver.recv().unwrap()));
                });
                SEARCH.passes(|| {
                    let (is_set, changed) = (Mutex::new(false), Condvar::new());
                    let take = || {
                        let mut is_set = is_set.lock().unwrap();
                        while !*is_set {
                            is_set = changed.wait(is_set).unwrap();
                        }
                    };
                    let give = || {
                        *is_set.lock().unwrap() = true;
                        changed.notify_one();
                    };
                    assert!(orders(give, take));
                });
                SEARCH.passes(|| {
                    let flag = atomic::AtomicBool::new(false);
                    let take = || {
                        while !flag.load(Acquire) {
                            $checker::thread::yield_now();
                        }
                    };
                    assert!(orders(|| flag.store(true, Release), take));
                });
            }

            #[test]
            fn our_loads_respect_their_ordering() {
                SEARCH.passes(|| {
                    let (data, (sender, receiver)) =
                        (sync::atomic::AtomicU8::new(0), mpsc::channel());
                    let (data, flag) = (&data, sync::atomic::AtomicBool::new(false));
                    let pass_on = || {
                        receiver.recv().unwrap();
                        flag.store(true, Release);
                    };
                    let give = move || {
                        data.store(1, Relaxed);
                        sender.send(()).unwrap();
                    };
                    let take = || assert!(!flag.load(Acquire) || data.load(Relaxed) == 1);
                    beside(give, || beside(take, pass_on));
                });
            }

            #[test]
            fn our_relaxed_flag_still_orders_nothing() {
                let hand_over = || {
                    let (flag, _theirs) = (sync::atomic::AtomicBool::new(false), Mutex::new(()));
                    orders(|| flag.store(true, Relaxed), || while !flag.load(Relaxed) {})
                };
                assert!(SEARCH.outcomes(hand_over).contains(&false));
            }

            #[test]
            fn no_two_words_are_taken_for_one() {
                let search = if let Search::Seeds(..) = SEARCH {
                    crate::searching::seeds(5)
                } else {
                    SEARCH
                };
                let seen = search.outcomes(|| (Mutex::new(()), many_words_order_nothing()).1);
                assert!(seen.contains(&true));
            }

            /// Runs `action` while another thread is blocked in the checker's own channel.
            fn beside_idle_worker(action: fn()) {
                SEARCH.passes(move || {
                    let (sender, receiver) = mpsc::channel();
                    beside(
                        move || receiver.recv().unwrap(),
                        || (action(), sender.send(()).unwrap()),
                    );
                });
            }

            #[test]
            fn time_passes_beside_a_thread_that_is_blocked_in_their_types() {
                beside_idle_worker(|| thread::sleep(SECOND));
                beside_idle_worker(|| {
                    assert!(!wait(&Host::current(), &0.into(), (1, Acquire), Some(SECOND)))
                });
                beside_idle_worker(|| {
                    let (_sender, receiver) = sync::mpsc::channel::<()>();
                    receiver.recv_timeout(SECOND).unwrap_err();
                });
            }

            #[test]
            fn polls_go_on_beside_a_thread_that_is_blocked_in_their_types() {
                beside_idle_worker(|| {
                    let (host, word) = (Host::current(), std::sync::atomic::AtomicU64::new(0));
                    (0..10).for_each(|_| assert_eq!(host.word(&word).load(Acquire), 0));
                });
                beside_idle_worker(|| {
                    let flag = sync::atomic::AtomicBool::new(false);
                    beside(|| flag.store(true, Release), || while !flag.load(Acquire) {});
                });
            }

            #[test]
            fn no_time_out_fires_while_a_thread_works_through_their_types() {
                SEARCH.passes(|| {
                    let ((wake, woken), (send, sent)) = (mpsc::channel(), sync::mpsc::channel());
                    let work = move || {
                        woken.recv().unwrap();
                        let count = atomic::AtomicU32::new(0);
                        (0..40).for_each(|_| _ = count.fetch_add(1, Relaxed));
                        send.send(()).unwrap();
                    };
                    beside(work, || {
                        thread::sleep(SECOND);
                        wake.send(()).unwrap();
                        sent.recv_timeout(SECOND).unwrap();
                    });
                });
            }

            #[test]
            fn their_threads_can_use_our_types() {
                let add_twice = || {
                    let count = Arc::new(sync::Mutex::new(0));
                    let add = |count: &sync::Mutex<u32>| {
                        let old = *count.lock().unwrap();
                        *count.lock().unwrap() = old + 1;
                    };
                    let theirs = count.clone();
                    let other = $checker::thread::spawn(move || add(&theirs));
                    add(&count);
                    other.join().unwrap();
                    *count.lock().unwrap()
                };
                assert_eq!(SEARCH.outcomes(add_twice), [1, 2].into());
            }

            #[test]
            fn a_deadlock_between_their_lock_and_ours_is_found() {
                let failed = SEARCH.fails(|| {
                    let (theirs, ours) = (Mutex::new(()), sync::Mutex::new(()));
                    beside(
                        || drop((theirs.lock(), ours.lock())),
                        || drop((ours.lock(), theirs.lock())),
                    );
                });
                assert_eq!(failed.cause, Cause::Deadlock);
            }
        }
    };
}

beside_types_of!(under_loom, loom, crate::searching::within(Some(2)));
beside_types_of!(under_seeds, shuttle, crate::searching::seeds(100));
