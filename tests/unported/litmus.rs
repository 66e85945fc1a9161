//! The litmus tests of the stand-ins, with the same verdicts, on the atomics of Rust's std and of C++'s.

#[path = "../../backend-sim/host/tests/host/litmus/catalogue.rs"]
mod catalogue;
#[path = "../../backend-sim/host/tests/host/litmus/program.rs"]
mod program;
#[allow(dead_code, reason = "seeds would take a process each")]
#[path = "../../backend-sim/host/tests/host/litmus/reference.rs"]
mod reference;

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use doorbell_host::search::{Courier, Exhaustive, Failed, Scenario, usual_jobs};
use program::{Outcome, Outcomes, Program, Word};
use reference::Verdicts;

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

/// A `std::atomic<uint64_t>`.
#[derive(Default)]
struct CppWord(AtomicU64);

fn memory_order(order: Ordering) -> i32 {
    match order {
        Ordering::Relaxed => 0,
        Ordering::Acquire => 2,
        Ordering::Release => 3,
        Ordering::AcqRel => 4,
        _ => 5,
    }
}

// SAFETY, for each call: the two atomics have one layout.
impl Word for CppWord {
    fn load(&self, order: Ordering) -> u64 {
        unsafe { unported::cpp_load(self.0.as_ptr(), memory_order(order)) }
    }

    fn store(&self, value: u64, order: Ordering) {
        unsafe { unported::cpp_store(self.0.as_ptr(), value, memory_order(order)) }
    }

    fn swap(&self, value: u64, order: Ordering) -> u64 {
        unsafe { unported::cpp_swap(self.0.as_ptr(), value, memory_order(order)) }
    }

    fn compare_and_swap(&self, expected: u64, value: u64, order: Ordering) -> u64 {
        unsafe {
            unported::cpp_compare_and_swap(self.0.as_ptr(), expected, value, memory_order(order))
        }
    }

    fn fence(order: Ordering) {
        unported::cpp_fence(memory_order(order));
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
        jobs: usual_jobs(),
    };
    let outcome = search.run(&scenario, &(seen.clone() as _));
    assert!(outcome.finished, "{outcome:?}");
    std::mem::take(&mut seen.0.lock().unwrap())
}

fn check(program: &Program, verdicts: &Verdicts<'_>) {
    verdicts.assert_complete(&outcomes::<AtomicU64>(program));
    verdicts.assert_complete(&outcomes::<CppWord>(program));
}

// Each execution takes a process, so the whole catalogue takes minutes.
catalogue::tests!(|program, verdicts| {
    thread_local!(static COUNT: Cell<usize> = const { Cell::new(0) });
    if COUNT.replace(COUNT.get() + 1).is_multiple_of(37) {
        check(program, verdicts);
    }
});

#[test]
#[ignore = "takes minutes"]
fn every_program_of_the_catalogue() {
    use catalogue::*;
    let families = [
        message_passing,
        store_buffering,
        coherence,
        write_to_read_causality,
        independent_reads_of_independent_writes,
        release_sequences,
        failed_compare_and_swap,
        fences,
    ];
    families.into_iter().for_each(|family| family(check));
}
