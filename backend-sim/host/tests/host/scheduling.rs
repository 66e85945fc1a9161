//! What the searches explore of locks, channels and threads, and what they say of a deadlock.

use std::sync::mpsc::{RecvTimeoutError, TryRecvError};
use std::time::Duration;

use doorbell_host::search::Cause;
use doorbell_host::sync::atomic::Ordering::{Relaxed, SeqCst};
use doorbell_host::sync::atomic::{AtomicBool, AtomicU32};
use doorbell_host::sync::{Condvar, LazyLock, Mutex, OnceLock, RwLock, mpsc};
use doorbell_host::thread;
use doorbell_host::time::Instant;

use crate::searching::{ALL, BOTH, assert_outcomes, beside, seeds, within};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_try_lock_fails_unless_the_unlock_is_ordered_before_it() {
    assert_outcomes([false, true], || {
        let mutex = Mutex::new(());
        beside(|| drop(mutex.lock()), || mutex.try_lock().is_ok()).1
    });
    assert_outcomes([true], || {
        let (mutex, done) = (Mutex::new(()), AtomicBool::new(false));
        let first = || (drop(mutex.lock()), done.store(true, SeqCst));
        beside(first, || !done.load(SeqCst) || mutex.try_lock().is_ok()).1
    });
    assert_outcomes([(true, false), (true, true)], || {
        let lock = RwLock::new(());
        let tries = || ({ lock.try_read().is_ok() }, { lock.try_write().is_ok() });
        beside(|| drop(lock.read()), tries).1
    });
}

#[test]
fn polling_loops_end() {
    for search in BOTH {
        search.passes(|| {
            let (mutex, (sender, receiver)) = (Mutex::new(()), mpsc::channel());
            thread::scope(|scope| {
                let other = scope.spawn(|| mutex.lock().map(|_held| sender.send(())).is_ok());
                while receiver.try_recv().is_err() {}
                while mutex.try_lock().is_err() {}
                while !other.is_finished() {}
            });
        });
        search.passes(|| {
            let is_done = Mutex::new(false);
            let poll = || {
                while !*is_done.lock().unwrap() {
                    thread::yield_now();
                }
            };
            beside(|| (thread::sleep(SECOND), *is_done.lock().unwrap() = true), poll);
        });
        search.racing().passes(|| {
            let (sender, receiver) = mpsc::channel();
            beside(|| sender.send(()).unwrap(), || while receiver.recv_timeout(SECOND).is_err() {});
        });
    }
}

#[test]
fn a_long_loop_that_reads_a_flag_and_works_under_a_lock_is_no_deadlock() {
    ALL.passes(|| {
        let (stop, count, lazy) = (AtomicBool::new(false), Mutex::new(0), LazyLock::new(|| 1));
        while !stop.load(Relaxed) && *count.lock().unwrap() < 2500 {
            *count.lock().unwrap() += *lazy;
        }
    });
}

#[test]
fn a_loop_that_polls_under_a_lock_lets_the_others_run() {
    for search in [within(Some(0)), seeds(30)] {
        search.passes(|| {
            let is_done = Mutex::new(false);
            thread::scope(|scope| {
                scope.spawn(|| *is_done.lock().unwrap() = true);
                while !*is_done.lock().unwrap() {}
            });
        });
    }
}

#[test]
fn each_state_of_a_channel_can_be_seen() {
    assert_outcomes(["empty", "message"], || {
        let (sender, receiver) = mpsc::channel();
        beside(move || sender.send("message"), || receiver.try_recv().unwrap_or("empty")).1
    });
    assert_outcomes([false, true], || {
        let (sender, receiver) = mpsc::channel::<()>();
        beside(move || drop(sender), || receiver.try_recv() == Err(TryRecvError::Empty)).1
    });
    assert_outcomes([false, true], || {
        let (sender, receiver) = mpsc::channel();
        beside(move || drop(receiver), || sender.send(()).is_ok()).1
    });
    assert_outcomes([false, true], || {
        let (sender, receiver) = mpsc::sync_channel(0);
        beside(move || receiver.recv(), move || sender.try_send(()).is_ok()).1
    });
}

#[test]
fn a_thread_may_be_unfinished_after_its_last_operation() {
    assert_outcomes([false, true], || {
        let (sender, receiver) = mpsc::channel();
        let other = thread::spawn(move || sender.send(()));
        receiver.iter().count();
        other.is_finished()
    });
}

#[test]
fn either_thread_may_initialise_and_a_third_may_look_too_soon() {
    assert_outcomes([(1, None), (1, Some(1)), (2, None), (2, Some(2))], || {
        let cell = OnceLock::new();
        let race = || beside(|| *cell.get_or_init(|| 1), || *cell.get_or_init(|| 2));
        let (seen, (first, second)) = beside(|| cell.get().copied(), race);
        assert_eq!(first, second);
        (first, seen)
    });
}

#[test]
fn waits_and_weak_exchanges_may_be_spurious() {
    assert_outcomes([false, true], || {
        AtomicU32::new(0).compare_exchange_weak(0, 1, SeqCst, SeqCst).is_ok()
    });
    assert_outcomes([false, true], || {
        let mutex = Mutex::new(());
        Condvar::new().wait_timeout(mutex.lock().unwrap(), SECOND).unwrap().1.timed_out()
    });
    assert_outcomes([false, true], || {
        let start = Instant::now();
        thread::park_timeout(SECOND);
        start.elapsed() >= SECOND
    });
}

#[test]
fn a_notification_may_go_to_the_later_waiter() {
    for search in BOTH {
        let failed = search.fails(|| {
            let (state, changed, arrived) = (Mutex::new((0, 0)), Condvar::new(), Condvar::new());
            // Each waiter passes the turn on, which works only if they wake in order of arrival.
            let wait = || {
                let mut state = state.lock().unwrap();
                state.0 += 1;
                let place = state.0;
                arrived.notify_one();
                changed.wait_while(state, |it| it.1 != place).unwrap().1 += 1;
                changed.notify_one();
            };
            let start = || {
                arrived.wait_while(state.lock().unwrap(), |it| it.0 < 2).unwrap().1 = 1;
                changed.notify_one();
            };
            beside(wait, || beside(wait, start));
        });
        assert_eq!(failed.cause, Cause::Deadlock);
    }
}

#[test]
fn a_time_out_races_with_progress_only_when_asked_to() {
    let receive = || {
        let (sender, receiver) = mpsc::channel();
        let other = thread::spawn(move || sender.send(()));
        let timed_out = receiver.recv_timeout(SECOND) == Err(RecvTimeoutError::Timeout);
        other.join().unwrap().unwrap();
        timed_out
    };
    let wait = || {
        let (is_done, changed) = (Mutex::new(false), Condvar::new());
        let wait =
            || changed.wait_timeout_while(is_done.lock().unwrap(), SECOND, |it| !*it).unwrap().1;
        beside(wait, || (*is_done.lock().unwrap() = true, changed.notify_all())).0.timed_out()
    };
    for (search, body) in
        BOTH.into_iter().flat_map(|it| [receive, wait].map(|body: fn() -> bool| (it, body)))
    {
        assert_eq!(search.outcomes(body), [false].into());
        assert_eq!(search.racing().outcomes(body), [false, true].into());
    }
}

#[test]
fn a_deadlock_names_the_waits_and_the_holders() {
    static FIRST: Mutex<()> = Mutex::new(());
    static SECOND: Mutex<()> = Mutex::new(());
    const LINE: u32 = line!() + 4;
    // The second search finds the statics as the first one's failure left them.
    for search in BOTH {
        let failed = search.fails(|| {
            let both = |outer: &Mutex<()>, inner: &Mutex<()>| drop((outer.lock(), inner.lock()));
            beside(|| both(&FIRST, &SECOND), || both(&SECOND, &FIRST));
        });
        assert_eq!((&failed.cause, failed.threads.len()), (&Cause::Deadlock, 2));
        for thread in &failed.threads {
            let wait = thread.wait.unwrap();
            assert_eq!(wait.verb, "waits to lock");
            assert!(wait.line.to_string().starts_with(&format!("{}:{LINE}:", file!())));
            let hold = failed.holds.iter().find(|it| Some(it.subject) == wait.subject).unwrap();
            assert_ne!(hold.thread, thread.number);
        }
    }
    drop((FIRST.try_lock().unwrap(), SECOND.lock().unwrap()));
}

#[test]
fn a_second_read_lock_deadlocks_behind_a_writer() {
    for search in BOTH {
        let failed = search.fails(|| {
            let lock = RwLock::new(());
            beside(|| drop(lock.write()), || drop((lock.read(), lock.read())));
        });
        assert_eq!(failed.cause, Cause::Deadlock);
    }
}

#[test]
fn searches_that_run_at_once_can_share_a_static_lock() {
    static IS_INSIDE: Mutex<std::cell::Cell<bool>> = Mutex::new(std::cell::Cell::new(false));
    let scenario = || {
        let count = AtomicU32::new(0);
        let visit = || {
            let is_inside = IS_INSIDE.lock().unwrap();
            assert!(!is_inside.replace(true));
            count.fetch_add(1, Relaxed);
            is_inside.set(false);
        };
        beside(visit, visit);
    };
    std::thread::scope(|scope| {
        BOTH.into_iter().for_each(|search| drop(scope.spawn(move || search.passes(scenario))));
        (0..100).for_each(|_| scenario());
    });
}

#[test]
fn a_lock_whose_data_may_still_be_borrowed_is_never_given_out_again() {
    static LEAKED: Mutex<u32> = Mutex::new(0);
    static READ: RwLock<u32> = RwLock::new(0);
    static FAILED: Mutex<u32> = Mutex::new(0);
    static ESCAPED: std::sync::Mutex<Option<(&mut u32, &u32)>> = std::sync::Mutex::new(None);
    let once = crate::searching::seeds(1);
    once.passes(|| {
        let guards = Box::leak(Box::new((LEAKED.lock().unwrap(), READ.read().unwrap())));
        *ESCAPED.lock().unwrap() = Some((&mut *guards.0, &*guards.1));
    });
    once.fails(|| {
        let guard = FAILED.lock().unwrap();
        assert_eq!(*guard, 1);
    });
    let are_locked = || {
        assert!(
            LEAKED.try_lock().is_err() && READ.try_write().is_err() && FAILED.try_lock().is_err()
        )
    };
    are_locked();
    once.passes(|| assert!(READ.try_write().is_err() && FAILED.try_lock().is_err()));
    let cause = once.fails(|| drop(READ.write())).cause;
    assert!(matches!(&cause, Cause::Panic(text) if text.contains("stays locked")), "{cause:?}");
    assert!(std::panic::catch_unwind(|| drop(READ.write())).is_err());
}

#[test]
fn a_guard_that_outlives_its_execution_reaches_nothing_and_unlocks_nothing() {
    struct Kept(doorbell_host::sync::MutexGuard<'static, u32>);
    // SAFETY: in a scenario, a guard holds no lock of std's.
    unsafe impl Send for Kept {}

    static LOCK: Mutex<u32> = Mutex::new(0);
    static KEPT: std::sync::Mutex<Option<Kept>> = std::sync::Mutex::new(None);
    crate::searching::seeds(2).passes(|| {
        let (guard, mut kept) = (LOCK.lock().unwrap(), KEPT.lock().unwrap());
        let Some(Kept(stale)) = kept.take() else { return *kept = Some(Kept(guard)) };
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| *stale)).is_err());
        drop(stale);
        assert!(LOCK.try_lock().is_err());
    });
}

#[test]
fn a_bug_that_needs_all_of_eight_threads_is_found() {
    let last_in_first_out = || {
        let (turn, in_order) = (AtomicU32::new(7), AtomicU32::new(0));
        thread::scope(|scope| {
            for me in 1..8 {
                let (turn, in_order) = (&turn, &in_order);
                let is_next = move || turn.compare_exchange(me, me - 1, Relaxed, Relaxed).is_ok();
                scope.spawn(move || is_next().then(|| in_order.fetch_add(1, Relaxed)));
            }
        });
        assert!(in_order.into_inner() < 7);
    };
    assert!(matches!(
        crate::searching::within(Some(2)).fails(last_in_first_out).cause,
        Cause::Panic(_)
    ));
}

#[test]
fn any_number_of_threads_can_run_in_turn() {
    assert_outcomes([100], || (0..100).map(|_| thread::spawn(|| 1).join().unwrap()).sum::<u32>());
}

#[test]
fn seeds_find_a_lost_wake_up_behind_many_idle_steps() {
    use std::sync::atomic::Ordering::SeqCst;
    for first in [0, 1000, 2000] {
        let failed = crate::searching::these_seeds(first..first + 1000).fails(|| {
            let (is_done, steps) = (AtomicU32::new(0), AtomicU32::new(0));
            let waiter = Mutex::new(None::<thread::Thread>);
            let work = || {
                (0..400).for_each(|_| _ = steps.fetch_add(1, SeqCst));
                is_done.store(1, SeqCst);
                waiter.lock().unwrap().take().inspect(thread::Thread::unpark);
            };
            beside(work, || {
                while is_done.load(SeqCst) == 0 {
                    *waiter.lock().unwrap() = Some(thread::current());
                    thread::park();
                }
            });
        });
        assert_eq!(failed.cause, Cause::Deadlock);
    }
}

#[test]
fn seeds_find_a_ring_overflow_among_seven_threads() {
    use std::sync::atomic::Ordering::SeqCst;
    const SLOTS: u32 = 5;
    crate::searching::seeds(1000).fails(|| {
        let (used, steps) = (AtomicU32::new(0), AtomicU32::new(0));
        // The test for room and the claim are two steps, so all six must pass the test first.
        let produce = || {
            (0..20).for_each(|_| _ = steps.fetch_add(1, SeqCst));
            if used.load(SeqCst) < SLOTS {
                assert!(used.fetch_add(1, SeqCst) < SLOTS, "the ring overflows");
                used.fetch_sub(1, SeqCst);
            }
        };
        thread::scope(|scope| (0..6).for_each(|_| drop(scope.spawn(produce))));
    });
}
