//! `logic` and `ordering` under every interleaving, with ROCr's part played by a few shared words.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use doorbell::ErrorKind::{self, DeviceLost, KernelTrap, MemoryFault, QueueStopped, TimedOut};
use doorbell::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release, SeqCst};
use doorbell::sync::atomic::{AtomicBool, AtomicU64};
use doorbell::sync::{Condvar, mpsc};
use doorbell::{Address, Condition, Deadline, Error, Result, SignalHandler, thread};
use doorbell_host::search::{Exhaustive, Scenario};

use crate::lock::{Mutex, lock};
use crate::logic::failure::{Queue, Queues, RawQueue};
use crate::logic::wait;
use crate::logic::watch::Watches;
use crate::ordering;

const ADDRESS: Address = Address(0x1000);
const SECOND: Duration = Duration::from_secs(1);

/// Asserts that no execution fails or hangs, and that together they give just these outcomes.
#[track_caller]
fn assert_outcomes<T: Debug>(expected: &[T], body: impl Fn() -> T + Send + Sync + 'static) {
    let seen = Arc::new(std::sync::Mutex::new(BTreeSet::new()));
    let theirs = seen.clone();
    let scenario: Scenario = Arc::new(move |_| {
        let outcome = format!("{:?}", body());
        theirs.lock().unwrap().insert(outcome);
    });
    let search = Exhaustive {
        bound: Some(3),
        racing_time_outs: false,
        splits_whole_calls: false,
        max_executions: 100_000,
        end: None,
        jobs: 1,
    };
    let outcome = search.run(&scenario, &(Arc::new(()) as _));
    assert!(outcome.finished, "{:?}", outcome.failed.map(|it| it.cause));
    assert_eq!(*seen.lock().unwrap(), expected.iter().map(|it| format!("{it:?}")).collect());
}

/// Runs `theirs` on a new thread, as ROCr would, and `ours` on this one.
fn beside<A: Send, B>(theirs: impl FnOnce() -> A + Send, ours: impl FnOnce() -> B) -> (A, B) {
    thread::scope(|scope| {
        let (other, ours) = (scope.spawn(theirs), ours());
        (other.join().unwrap(), ours)
    })
}

fn error(kind: ErrorKind) -> Error {
    Error::new(kind, "finish the work", "of a test")
}

fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

/// A queue that only records whether it may still run work.
struct Fake(Arc<AtomicBool>);

impl RawQueue for Fake {
    fn address(&self) -> Address {
        ADDRESS
    }

    fn is_on_gpu(&self) -> bool {
        true
    }

    fn inactivate(&self) {
        self.0.store(false, SeqCst);
    }
}

impl Drop for Fake {
    fn drop(&mut self) {
        self.inactivate();
    }
}

struct Owner {
    queue: Arc<Queue<Fake>>,
    is_running: Arc<AtomicBool>,
    /// What the error handler was told. It disconnects when the handler is dropped.
    told: mpsc::Receiver<ErrorKind>,
}

fn open(queues: &Queues<Fake>) -> Result<Owner> {
    let (is_running, (sender, told)) = (Arc::new(AtomicBool::new(true)), mpsc::channel());
    let flag = is_running.clone();
    let handler = move |error: Error| {
        assert!(!flag.load(SeqCst), "a handler may free what the queue uses");
        sender.send(error.kind()).unwrap();
    };
    let queue = queues.open(Fake(is_running.clone()), Some(Box::new(handler)))?;
    Ok(Owner { queue, is_running, told })
}

#[test]
fn a_new_queue_is_refused_or_stopped_by_a_page_fault() {
    assert_outcomes(&[Ok(MemoryFault), Err(DeviceLost)], || {
        let queues = Queues::new();
        let (_, opened) = beside(|| queues.lose_gpus(&error(MemoryFault)), || open(&queues));
        opened.map(|owner| owner.told.recv().unwrap()).map_err(|error| error.kind())
    });
}

#[test]
fn of_two_errors_the_handler_and_the_status_get_the_same() {
    assert_outcomes(&[KernelTrap, MemoryFault], || {
        let queues = Queues::new();
        let owner = open(&queues).unwrap();
        beside(
            || queues.fail(ADDRESS, &error(KernelTrap)),
            || queues.lose_gpus(&error(MemoryFault)),
        );
        let told = owner.told.recv().unwrap();
        assert_eq!(kind(owner.queue.status()), Some(told));
        told
    });
}

#[test]
fn a_queue_that_is_dropped_during_an_error_has_stopped_when_the_drop_returns() {
    assert_outcomes(&[None, Some(KernelTrap)], || {
        let queues = Queues::new();
        let Owner { queue, is_running, told } = open(&queues).unwrap();
        let close = || {
            queues.close(&queue);
            drop(queue);
            assert!(!is_running.load(SeqCst));
        };
        beside(|| queues.fail(ADDRESS, &error(KernelTrap)), close);
        told.recv().ok()
    });
}

#[test]
fn the_handler_runs_only_if_the_error_came_before_the_inactivation() {
    assert_outcomes(&[(Some(QueueStopped), None), (Some(KernelTrap), Some(KernelTrap))], || {
        let queues = Queues::new();
        let Owner { queue, is_running, told } = open(&queues).unwrap();
        let stop = || {
            queues.inactivate(&queue);
            assert!(!is_running.load(SeqCst));
        };
        beside(|| queues.fail(ADDRESS, &error(KernelTrap)), stop);
        let status = kind(queue.status());
        if status == Some(QueueStopped) {
            queues.close(&queue);
        }
        (status, told.recv().ok())
    });
}

#[test]
fn a_producer_that_waits_for_space_gets_it_or_the_queues_error() {
    assert_outcomes(&[None, Some(KernelTrap)], || {
        let (queues, read_index) = (Queues::new(), AtomicU64::new(0));
        let Owner { queue, told, .. } = open(&queues).unwrap();
        let wait = |wanted| {
            let poll = || queue.status().map(|()| read_index.load(Acquire));
            kind(wait::for_read_index(wanted, Deadline::NEVER, poll))
        };
        let device = || {
            read_index.store(1, Release);
            queues.fail(ADDRESS, &error(KernelTrap));
        };
        let (_, [first, second]) = beside(device, || [1, 2].map(wait));
        assert_eq!((second, told.recv()), (Some(KernelTrap), Ok(KernelTrap)));
        first
    });
}

#[test]
fn a_wait_for_space_ends_at_its_deadline() {
    for (freed, outcome) in [(2, None), (1, Some(TimedOut))] {
        assert_outcomes(&[outcome], move || {
            let read_index = AtomicU64::new(0);
            let device = || (thread::sleep(SECOND / 1000), read_index.store(freed, Release));
            let poll = || Ok(read_index.load(Acquire));
            kind(beside(device, || wait::for_read_index(2, (SECOND / 500).into(), poll)).1)
        });
    }
}

/// A signal whose waiters a store wakes, and a fault does not.
struct Word(Mutex<i64>, Condvar);

impl Word {
    fn new(value: i64) -> Self {
        Self(Mutex::new(value), Condvar::new())
    }

    fn store(&self, value: i64) {
        *lock(&self.0) = value;
        self.1.notify_all();
    }

    fn wait(&self, span: Option<Duration>, wanted: impl Fn(i64) -> bool) -> i64 {
        let (value, waits) = (lock(&self.0), |value: &mut i64| !wanted(*value));
        match span {
            Some(span) => *self.1.wait_timeout_while(value, span, waits).unwrap().0,
            None => *self.1.wait_while(value, waits).unwrap(),
        }
    }
}

#[test]
fn a_wait_for_a_copy_ends_with_the_copy_a_fault_or_its_deadline() {
    type Device = fn(&Word, &Queues<Fake>);
    let cases: [(Device, _, _); 3] = [
        (|signal, _| signal.store(0), None, None),
        (|_, queues| queues.lose_gpus(&error(MemoryFault)), None, Some(MemoryFault)),
        (|signal, _| signal.store(2), Some(3 * SECOND), Some(TimedOut)),
    ];
    for (device, span, outcome) in cases {
        assert_outcomes(&[outcome], move || {
            let (signal, queues, is_done) = (Word::new(1), Queues::new(), |value| value == 0);
            let sleep = |span| signal.wait(span, is_done);
            let wait =
                || wait::for_value(is_done, span.into(), Some(SECOND), sleep, || queues.lost());
            kind(beside(|| device(&signal, &queues), wait).1)
        });
    }
}

#[test]
fn dropping_a_signal_ends_every_watch_and_frees_its_handler() {
    assert_outcomes(&[0, 1, 2], || {
        let (signal, watches, (sender, calls)) = (Word::new(1), Watches::new(), mpsc::channel());
        let conditions = [(Condition::Equal, 1), (Condition::Less, 0), (Condition::Equal, 7)];
        let mut registered = Vec::from(conditions.map(|(condition, operand)| {
            let (sender, mut turns) = (sender.clone(), 0..1);
            let handler: SignalHandler =
                Box::new(move |_| sender.send(()).is_ok() && turns.next().is_some());
            (watches.add(condition, operand, handler).unwrap(), condition, operand)
        }));
        drop(sender);
        // ROCr's handler loop, which would hang here if a watch were left.
        let rocr = || {
            while !registered.is_empty() {
                let due = |value| registered.iter().position(|it| it.1.holds(value, it.2));
                let value = signal.wait(None, |value| due(value).is_some());
                let index = due(value).unwrap();
                let run = |handler: &mut SignalHandler| handler(value);
                if !watches.fire(registered[index].0, run, |value| signal.store(value)) {
                    registered.remove(index);
                }
            }
        };
        beside(rocr, || watches.close(|value| signal.store(value)));
        calls.iter().count()
    });
}

#[test]
fn only_seq_cst_forbids_store_buffering() {
    // Like ROCr's functions, these are never stronger than release and acquire.
    fn store_then_load(order: Ordering, ours: &AtomicU64, theirs: &AtomicU64) -> u64 {
        let (store, fences) = ordering::store(order, [Relaxed, Release]);
        ours.store(1, store);
        drop(fences);
        let (load, _fences) = ordering::load(order, [Relaxed, Acquire]);
        theirs.load(load)
    }
    let outcomes = [(0, 0), (0, 1), (1, 0), (1, 1)];
    for (order, outcomes) in [(AcqRel, &outcomes[..]), (SeqCst, &outcomes[1..])] {
        assert_outcomes(outcomes, move || {
            let (x, y) = (AtomicU64::new(0), AtomicU64::new(0));
            beside(|| store_then_load(order, &x, &y), || store_then_load(order, &y, &x))
        });
    }
}
