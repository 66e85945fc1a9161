//! The simulator's own words under both checkers.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{self, Acquire, Release, SeqCst};
use std::sync::{Arc, Mutex};

use doorbell_host::Host;
use doorbell_host::search::{Exhaustive, Scenario, Seeded, Strategy};

/// What two threads load, after each has stored to the other's word.
fn store_buffering(store: Ordering, load: Ordering) -> [BTreeSet<[u64; 2]>; 2] {
    let seen = Arc::new(Mutex::new(BTreeSet::new()));
    let outcomes = seen.clone();
    let scenario: Scenario = Arc::new(move |_| {
        let shared = Arc::new((Host::current(), [0, 0, 0, 0].map(AtomicU64::new)));
        let side = move |(host, words): &(Host, [AtomicU64; 4]), me: usize| {
            host.word(&words[me]).store(1, store);
            words[2 + me].store(host.word(&words[1 - me]).load(load), SeqCst);
        };
        let theirs = shared.clone();
        let other = shared.0.spawn_for_program(Box::new(move || side(&theirs, 1))).unwrap();
        side(&shared, 0);
        other.join(None);
        outcomes.lock().unwrap().insert([2, 3].map(|index| shared.1[index].load(SeqCst)));
    });
    let take = || std::mem::take(&mut *seen.lock().unwrap());
    let all =
        Exhaustive { bound: Some(2), racing_time_outs: false, max_executions: 1000, end: None };
    let outcome = all.run(&scenario);
    assert!(outcome.finished, "{outcome:?}");
    let exhaustive = take();
    let outcome =
        Seeded { strategy: Strategy::Mixed, racing_time_outs: false }.run(0..200, &scenario);
    assert!(outcome.finished, "{outcome:?}");
    [exhaustive, take()]
}

#[test]
fn store_buffering_shows_unless_all_is_seq_cst() {
    let strong = BTreeSet::from([[0, 1], [1, 0], [1, 1]]);
    let weak = BTreeSet::from([[0, 0], [0, 1], [1, 0], [1, 1]]);
    assert_eq!(store_buffering(SeqCst, SeqCst), [strong.clone(), strong]);
    for (store, load) in [(Release, Acquire), (Release, SeqCst), (SeqCst, Acquire)] {
        assert_eq!(
            store_buffering(store, load),
            [weak.clone(), weak.clone()],
            "{store:?} {load:?}"
        );
    }
}
