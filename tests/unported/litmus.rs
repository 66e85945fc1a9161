//! The litmus tests of the stand-ins, with the same verdicts, on std's atomics.

#[path = "../../backend-sim/host/tests/host/litmus/catalogue.rs"]
mod catalogue;
#[path = "../../backend-sim/host/tests/host/litmus/program.rs"]
mod program;
#[allow(dead_code, reason = "seeds would take a process each")]
#[path = "../../backend-sim/host/tests/host/litmus/reference.rs"]
mod reference;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use doorbell_host::search::{Courier, Exhaustive, Failed, Scenario};
use program::{Outcome, Outcomes, Program, Word};

impl Word for AtomicU64 {
    fn load(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    fn store(&self, value: u64, order: Ordering) {
        self.store(value, order);
    }

    fn swap(&self, value: u64, order: Ordering) -> u64 {
        self.swap(value, order)
    }

    fn compare_and_swap(&self, expected: u64, value: u64, order: Ordering) -> u64 {
        let failure = program::on_failure(order);
        self.compare_exchange(expected, value, order, failure).unwrap_or_else(|found| found)
    }
}

/// In an execution's process, its outcome. In the search's, all of them.
#[derive(Default)]
struct Seen(Mutex<Outcomes>);

impl Courier for Seen {
    fn pack(&self, failed: Option<&Failed>) -> Vec<u8> {
        assert!(failed.is_none(), "{failed:?}");
        let Outcome { loaded, last, ordered } = self.0.lock().unwrap().pop_first().unwrap();
        serde_json::to_vec(&(loaded, last, ordered)).unwrap()
    }

    fn unpack(&self, bytes: &[u8]) {
        let (loaded, last, ordered) = serde_json::from_slice(bytes).unwrap();
        self.0.lock().unwrap().insert(Outcome { loaded, last, ordered });
    }
}

fn outcomes<W: Word + Default>(program: &Program) -> Outcomes {
    let (program, seen) = (program.clone(), Arc::<Seen>::default());
    let theirs = seen.clone();
    let scenario: Scenario = Arc::new(move |_| {
        let outcome = program.run(W::default);
        theirs.0.lock().unwrap().insert(outcome);
    });
    let search = Exhaustive {
        bound: None,
        racing_time_outs: false,
        splits_whole_calls: false,
        max_executions: u64::MAX,
        end: None,
    };
    let outcome = search.run(&scenario, &(seen.clone() as _));
    assert!(outcome.finished, "{outcome:?}");
    std::mem::take(&mut seen.0.lock().unwrap())
}

catalogue::tests!(|program, verdicts| verdicts.assert_complete(&outcomes::<AtomicU64>(program)));
