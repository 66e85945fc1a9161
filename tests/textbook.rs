//! Textbook concurrent programs, written for std, with only their `use` lines changed. Each takes
//! a flag that plants its classic mistake, and both checkers must tell right from wrong.

use std::collections::VecDeque;

use doorbell::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release, SeqCst};
use doorbell::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, fence};
use doorbell::sync::{Arc, Barrier, Condvar, Mutex, OnceLock, RwLock, mpsc};
use doorbell::thread;
use doorbell::time::{Duration, Instant};
use doorbell_sim::model::{Model, Seeds};

/// `program(true)` passes, and `program(false)` fails in words that include `said`.
#[track_caller]
fn tell_apart(program: fn(bool), said: &str) {
    for is_right in [true, false] {
        let run = move || {
            program(is_right);
            Ok(())
        };
        for search in [Model::new().run(move |_| run()), Seeds::new(0..300).run(move |_| run())] {
            println!("{search}");
            assert_eq!(search.passed(), is_right);
            assert!(is_right || search.to_string().contains(said), "it should say: {said}");
        }
    }
}

macro_rules! programs {
    ($($program:ident: $said:literal,)*) => {
        mod are_told_apart {$(
            #[test]
            fn $program() {
                super::tell_apart(super::$program, $said);
            }
        )*}
    };
}

programs! {
    peterson: "stale",
    seqlock: "stale",
    ring_buffer: "stale",
    ticket_lock: "stale",
    sleeping_consumer: "thread-deadlock",
    bounded_buffer: "thread-deadlock",
    philosophers: "which thread",
    thread_pool: "has not been dropped",
    lazy_cache: "made twice",
    phases: "left: ",
    semaphore: "left: ",
    stop_flag: "left: ",
    reference_count: "stale",
    sleep_for_order: "sleeps",
    unguarded_park: "spuriously",
    request_and_reply: "thread-deadlock",
    deadline_loop: "gave up",
    recursive_lock: "holds itself",
}

fn weaken(order: Ordering, is_right: bool) -> Ordering {
    if is_right { order } else { Relaxed }
}

fn on_two_threads(body: impl Fn(usize) + Sync) {
    thread::scope(|scope| {
        scope.spawn(|| body(1));
        body(0);
    });
}

/// An increment that is only right under a lock.
fn bump(count: &AtomicU32) {
    count.store(count.load(Relaxed) + 1, Relaxed);
}

fn peterson(is_right: bool) {
    let (store, load) = if is_right { (SeqCst, SeqCst) } else { (Release, Acquire) };
    let (wants, turn) = ([false, false].map(AtomicBool::new), AtomicUsize::new(0));
    let count = AtomicU32::new(0);
    on_two_threads(|me| {
        wants[me].store(true, store);
        turn.store(1 - me, store);
        while wants[1 - me].load(load) && turn.load(load) != me {
            std::hint::spin_loop();
        }
        bump(&count);
        wants[me].store(false, store);
    });
    assert_eq!(count.into_inner(), 2);
}

fn seqlock(is_right: bool) {
    let [version, low, high] = [0; 3].map(AtomicU32::new);
    let write = || {
        version.store(1, Relaxed);
        fence(Release);
        low.store(5, Relaxed);
        high.store(5, Relaxed);
        version.store(2, Release);
    };
    let read = || loop {
        let before = version.load(Acquire);
        let pair = (low.load(Relaxed), high.load(Relaxed));
        if is_right {
            fence(Acquire);
        }
        if before % 2 == 0 && version.load(Relaxed) == before {
            return assert_eq!(pair.0, pair.1);
        }
    };
    on_two_threads(|me| if me == 0 { write() } else { read() });
}

fn ring_buffer(is_right: bool) {
    let (slots, [head, tail]) = ([0, 0].map(AtomicUsize::new), [0, 0].map(AtomicUsize::new));
    on_two_threads(|me| {
        for item in 0..3 {
            if me == 0 {
                while item - tail.load(Acquire) == slots.len() {
                    thread::yield_now();
                }
                slots[item % 2].store(10 + item, Relaxed);
                head.store(item + 1, weaken(Release, is_right));
            } else {
                while head.load(Acquire) == item {
                    thread::yield_now();
                }
                assert_eq!(slots[item % 2].load(Relaxed), 10 + item);
                tail.store(item + 1, Release);
            }
        }
    });
}

fn ticket_lock(is_right: bool) {
    let [next, serving, count] = [0; 3].map(AtomicU32::new);
    on_two_threads(|_| {
        let ticket = next.fetch_add(1, Relaxed);
        while serving.load(weaken(Acquire, is_right)) != ticket {}
        bump(&count);
        serving.fetch_add(1, Release);
    });
    assert_eq!(count.into_inner(), 2);
}

/// The producer wakes the consumer only if it says that it sleeps, which is store buffering.
fn sleeping_consumer(is_right: bool) {
    let (store, load) = if is_right { (SeqCst, SeqCst) } else { (Release, Acquire) };
    let ([has_work, is_asleep], consumer) = ([false; 2].map(AtomicBool::new), thread::current());
    on_two_threads(|me| {
        if me == 1 {
            has_work.store(true, store);
            if is_asleep.load(load) {
                consumer.unpark();
            }
        } else if !(0..64).any(|_| has_work.load(load)) {
            is_asleep.store(true, store);
            while !has_work.load(load) {
                thread::park();
            }
        }
    });
}

/// With one condition variable for both sides, `notify_one` may wake the wrong side.
fn bounded_buffer(is_right: bool) {
    let (buffer, changed) = (Mutex::new(VecDeque::new()), Condvar::new());
    let notify = || if is_right { changed.notify_all() } else { changed.notify_one() };
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                let mut buffer =
                    changed.wait_while(buffer.lock().unwrap(), |it| it.is_empty()).unwrap();
                buffer.pop_front();
                notify();
            });
        }
        for item in 0..2 {
            let mut buffer =
                changed.wait_while(buffer.lock().unwrap(), |it| it.len() == 1).unwrap();
            buffer.push_back(item);
            notify();
        }
    });
}

fn philosophers(is_right: bool) {
    let forks = Arc::new([(); 3].map(Mutex::new));
    let diners = [0, 1, 2].map(|seat| {
        let (forks, mut reach) = (forks.clone(), [seat, (seat + 1) % 3]);
        if is_right {
            reach.sort();
        }
        thread::spawn(move || drop(reach.map(|fork| forks[fork].lock().unwrap())))
    });
    diners.into_iter().for_each(|it| it.join().unwrap());
}

fn thread_pool(is_right: bool) {
    let (jobs, queue) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
    let (queue, (results, gathered)) = (Arc::new(Mutex::new(queue)), mpsc::channel());
    let workers = [queue.clone(), queue].map(|queue| {
        thread::spawn(move || {
            while let Ok(job) = { queue.lock().unwrap().recv() } {
                job();
            }
        })
    });
    for number in 1..=2 {
        let results = results.clone();
        jobs.send(Box::new(move || results.send(number).unwrap())).unwrap();
    }
    let _kept = (!is_right).then_some(results);
    assert_eq!(gathered.iter().sum::<u32>(), 3);
    drop(jobs);
    workers.into_iter().for_each(|it| it.join().unwrap());
}

fn lazy_cache(is_right: bool) {
    let (cache, made) = (RwLock::new(None), OnceLock::new());
    on_two_threads(|me| {
        if cache.read().unwrap().is_none() {
            let mut cache = cache.write().unwrap();
            if !is_right || cache.is_none() {
                made.set(me).expect("made twice");
                *cache = Some(me);
            }
        }
    });
}

fn phases(is_right: bool) {
    let (cells, barrier) = ([0, 0].map(AtomicUsize::new), Barrier::new(2));
    on_two_threads(|me| {
        for round in 1..=2 {
            cells[me].store(round, Relaxed);
            barrier.wait();
            assert_eq!(cells[1 - me].load(Relaxed), round);
            if is_right {
                barrier.wait();
            }
        }
    });
}

fn semaphore(is_right: bool) {
    let (permits, freed, inside) = (Mutex::new(1), Condvar::new(), AtomicU32::new(0));
    on_two_threads(|_| {
        let mut left = permits.lock().unwrap();
        while *left == 0 {
            left = freed.wait(left).unwrap();
            if !is_right {
                break;
            }
        }
        *left -= 1;
        drop(left);
        assert_eq!(inside.fetch_add(1, SeqCst), 0);
        inside.fetch_sub(1, SeqCst);
        *permits.lock().unwrap() += 1;
        freed.notify_one();
    });
}

/// A worker that polls a queue must look once more after it has seen the flag.
fn stop_flag(is_right: bool) {
    let (queue, is_stopping) = (Mutex::new(Vec::new()), AtomicBool::new(false));
    let done = thread::scope(|scope| {
        let worker = scope.spawn(|| {
            let mut done = 0;
            while !is_stopping.load(Acquire) {
                done += queue.lock().unwrap().drain(..).count();
                thread::sleep(Duration::from_millis(10));
            }
            done + if is_right { queue.lock().unwrap().len() } else { 0 }
        });
        queue.lock().unwrap().push(());
        thread::sleep(Duration::from_secs(1));
        is_stopping.store(true, Release);
        worker.join().unwrap()
    });
    assert_eq!(done, 1);
}

fn reference_count(is_right: bool) {
    let (owners, uses) = (AtomicU32::new(2), [0, 0].map(AtomicU32::new));
    on_two_threads(|me| {
        uses[me].store(1, Relaxed);
        if owners.fetch_sub(1, if is_right { AcqRel } else { Release }) == 1 {
            assert_eq!(uses[1 - me].load(Relaxed), 1);
        }
    });
}

fn sleep_for_order(is_right: bool) {
    let value = Arc::new(Mutex::new(0));
    let theirs = value.clone();
    let setter = thread::spawn(move || *theirs.lock().unwrap() = 1);
    if is_right {
        setter.join().unwrap()
    } else {
        thread::sleep(Duration::from_secs(1))
    }
    assert_eq!(*value.lock().unwrap(), 1);
}

fn unguarded_park(is_right: bool) {
    let (is_done, waiter) = (AtomicBool::new(false), thread::current());
    on_two_threads(|me| {
        if me == 1 {
            is_done.store(true, Release);
            return waiter.unpark();
        }
        thread::park();
        while is_right && !is_done.load(Acquire) {
            thread::park();
        }
        assert!(is_done.load(Acquire));
    });
}

/// Two bounded channels fill up if the client sends everything before it reads a reply.
fn request_and_reply(is_right: bool) {
    let ((request, requests), (reply, replies)) = (mpsc::sync_channel(1), mpsc::sync_channel(1));
    let server = thread::spawn(move || requests.iter().try_for_each(|it| reply.send(it)));
    for batch in [1, 2, 3, 4].chunks(if is_right { 2 } else { 4 }) {
        batch.iter().for_each(|&it| request.send(it).unwrap());
        batch.iter().for_each(|&it| assert_eq!(replies.recv(), Ok(it)));
    }
    drop(request);
    server.join().unwrap().unwrap();
}

fn deadline_loop(is_right: bool) {
    let (state, start) = (Mutex::new(0), Instant::now());
    on_two_threads(|me| {
        if me == 1 {
            thread::sleep(Duration::from_millis(30));
            *state.lock().unwrap() = if is_right { 1 } else { 2 };
            return;
        }
        while *state.lock().unwrap() != 1 {
            assert!(start.elapsed() < Duration::from_secs(5), "gave up");
            thread::sleep(Duration::from_millis(10));
        }
    });
}

fn recursive_lock(is_right: bool) {
    let list = Mutex::new(vec![1]);
    let guard = list.lock().unwrap();
    let first = guard[0];
    let _kept = (!is_right).then_some(guard);
    list.lock().unwrap().push(first);
}
