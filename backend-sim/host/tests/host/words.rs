//! The simulator's own words under both checkers.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use doorbell_host::{Host, WaitList, sync};

use crate::searching::{ALL, BOTH, assert_outcomes, beside, orders};

/// Waits as the simulator does, and returns whether the word was seen to be `wanted`.
pub(crate) fn wait(
    host: &Host,
    word: &AtomicU64,
    wanted: (u64, Ordering),
    span: Option<Duration>,
) -> bool {
    let (word, (value, order)) = (host.word(word).awaited_for(span), wanted);
    while word.load_if(order, |it| it == value).is_none() {
        if !host.block(&WaitList::default(), span, &|| word.peek() == value) {
            return false;
        }
    }
    true
}

#[test]
fn store_buffering_shows_unless_all_is_seq_cst() {
    for (store, load) in
        [(SeqCst, SeqCst), (Release, Acquire), (Release, SeqCst), (SeqCst, Acquire)]
    {
        let weak = ((store, load) != (SeqCst, SeqCst)).then_some((0, 0));
        assert_outcomes([(0, 1), (1, 0), (1, 1)].into_iter().chain(weak), move || {
            let (host, [x, y]) = (Host::current(), [0, 0].map(AtomicU64::new));
            let side =
                |ours, theirs| (host.word(ours).store(1, store), host.word(theirs).load(load)).1;
            beside(|| side(&x, &y), || side(&y, &x))
        });
    }
}

#[test]
fn waking_a_wait_orders_nothing() {
    for (store, load) in [(Release, Acquire), (Release, Relaxed), (Relaxed, Acquire)] {
        assert_outcomes([(store, load) == (Release, Acquire)], move || {
            let (host, flag) = (Host::current(), AtomicU64::new(0));
            orders(
                || _ = host.word(&flag).store(1, store),
                || _ = wait(&host, &flag, (1, load), None),
            )
        });
    }
}

#[test]
fn a_wait_may_catch_or_miss_a_value_that_comes_and_goes() {
    for order in [Relaxed, SeqCst] {
        assert_outcomes([false, true], move || {
            let (host, word) = (Host::current(), AtomicU64::new(0));
            let wait = || wait(&host, &word, (1, order), Some(Duration::from_secs(1)));
            beside(wait, || (1..4).for_each(|value| _ = host.word(&word).store(value, order))).0
        });
    }
}

#[test]
fn a_wait_is_tried_before_its_store_only_if_it_could_give_up() {
    let within = |span| {
        move || {
            let (host, word) = (Host::current(), AtomicU64::new(0));
            beside(|| wait(&host, &word, (1, Acquire), span), || host.word(&word).store(1, Release))
                .0
        }
    };
    let (poll, second) = (Some(Duration::ZERO), Some(Duration::from_secs(1)));
    assert_outcomes([false, true], within(poll));
    assert_outcomes([true], within(second));
    BOTH.into_iter().for_each(|it| assert_eq!(it.racing().outcomes(within(second)).len(), 2));
    assert_eq!(ALL.passes(move || _ = within(None)()), 1);
}

/// Two threads use so many words, each its own, that any table of fixed size would share some.
pub(crate) fn many_words_order_nothing() -> bool {
    let (host, words) = (Host::current(), [0; 300].map(AtomicU64::new));
    let atomics = [0; 300].map(sync::atomic::AtomicU8::new);
    let change = |half: std::ops::Range<usize>| {
        for index in half {
            host.word(&words[index]).update(SeqCst, |it| Some(it + 1));
            atomics[index].fetch_add(1, SeqCst);
        }
    };
    !orders(
        || change(0..150),
        || (doorbell_host::thread::sleep(Duration::from_secs(1)), change(150..300)).1,
    )
}

#[test]
fn no_two_words_are_taken_for_one() {
    for search in [ALL, crate::searching::seeds(5)] {
        search.passes(|| assert!(many_words_order_nothing()));
    }
}
