//! Other crates' locks, queues and executors.

use std::task::{Poll, Waker};

use doorbell_sim::Hazard::ThreadDeadlock;
use parking_lot::{Condvar, Mutex};

use crate::{beside, fails, passes};

#[test]
fn crossbeams_channel_and_queue_hand_data_over() {
    passes(|| {
        let (sender, receiver) = crossbeam_channel::bounded(1);
        beside(|| sender.send(vec![7]).unwrap(), || assert_eq!(receiver.recv().unwrap(), [7]));
    });
    let fill = |tests_first: bool| {
        let queue = crossbeam_queue::ArrayQueue::new(1);
        let push = || {
            if !queue.is_full() && queue.push(vec![7]).is_err() {
                assert!(!tests_first, "the queue was full after all");
            }
        };
        beside(push, push);
    };
    passes(move || fill(false));
    fails(None, &["full after all"], move || fill(true));
}

#[test]
fn parking_lots_condition_needs_its_lock() {
    let hand_over = |holds_lock: bool| {
        let (is_done, changed) = (Mutex::new(false), Condvar::new());
        let finish = || {
            *is_done.lock() = true;
            changed.notify_one();
        };
        beside(finish, || match holds_lock {
            true => changed.wait_while(&mut is_done.lock(), |it| !*it),
            false if !*is_done.lock() => changed.wait(&mut is_done.lock()),
            false => {}
        });
    };
    passes(move || hand_over(true));
    fails(Some(ThreadDeadlock), &["changed.wait(&mut"], move || hand_over(false));
}

#[test]
fn a_future_is_woken_unless_it_stores_its_waker_too_late() {
    passes(|| {
        let (sender, receiver) = futures_channel::oneshot::channel();
        beside(
            || sender.send(vec![7]).unwrap(),
            || assert_eq!(futures_executor::block_on(receiver).unwrap(), [7]),
        );
    });
    fails(Some(ThreadDeadlock), &["block_on(done)"], || {
        let (is_done, waker) = (Mutex::new(false), Mutex::new(None::<Waker>));
        let finish = || {
            *is_done.lock() = true;
            waker.lock().take().into_iter().for_each(Waker::wake);
        };
        let done = std::future::poll_fn(|context| {
            if *is_done.lock() {
                return Poll::Ready(());
            }
            *waker.lock() = Some(context.waker().clone());
            Poll::Pending
        });
        beside(finish, || futures_executor::block_on(done));
    });
}
