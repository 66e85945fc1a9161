//! Small programs on two shared words, and how to run one in a scenario.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release, SeqCst};

#[cfg(doorbell_instrumented)]
use std::sync;

#[cfg(not(doorbell_instrumented))]
use doorbell_host::sync;
use doorbell_host::{Host, as_program, thread};

/// An atomic or a signal. Each read-modify-write returns the value that it found.
pub(crate) trait Word: Sync {
    fn load(&self, order: Ordering) -> u64;
    fn store(&self, value: u64, order: Ordering);
    fn swap(&self, value: u64, order: Ordering) -> u64;
    /// If it fails, it is a load with the ordering that [`on_failure`] gives.
    fn compare_and_swap(&self, expected: u64, value: u64, order: Ordering) -> u64;

    fn fence(order: Ordering) {
        sync::atomic::fence(order);
    }
}

pub(crate) fn on_failure(order: Ordering) -> Ordering {
    match order {
        Release => Relaxed,
        AcqRel => Acquire,
        other => other,
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Action {
    Load,
    Store(u64),
    Swap(u64),
    CompareAndSwap { expected: u64, value: u64 },
    Fence,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Operation {
    pub(crate) action: Action,
    /// 0 for `x`, and 1 for `y`.
    pub(crate) word: usize,
    pub(crate) order: Ordering,
}

#[derive(Clone)]
pub(crate) struct Program {
    pub(crate) text: String,
    pub(crate) threads: Vec<Vec<Operation>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Outcome {
    /// What each operation that reads has read, as they stand in the text.
    pub(crate) loaded: Vec<u64>,
    /// The words' final values.
    pub(crate) last: [u64; 2],
    /// The threads whose start happens before another's end. Races are judged by this.
    pub(crate) ordered: Vec<(usize, usize)>,
}

pub(crate) type Outcomes = BTreeSet<Outcome>;

impl Program {
    /// Reads text such as `store x 1 rel; fence sc | cas x 1 2 A`, where `|` parts the threads and
    /// `A` stands for the first of `orders`.
    pub(crate) fn parse(text: &str, orders: &[Ordering]) -> Self {
        let operation = |text: &str| {
            let parts = Vec::from_iter(text.split_whitespace());
            let number = |index: usize| parts[index].parse().unwrap();
            let action = match parts[0] {
                "load" => Action::Load,
                "store" => Action::Store(number(2)),
                "swap" => Action::Swap(number(2)),
                "cas" => Action::CompareAndSwap { expected: number(2), value: number(3) },
                "fence" => Action::Fence,
                other => panic!("`{other}` is no operation"),
            };
            let order = match parts[parts.len() - 1] {
                "rlx" => Relaxed,
                "acq" => Acquire,
                "rel" => Release,
                "acqrel" => AcqRel,
                "sc" => SeqCst,
                letter => orders[usize::from(letter.as_bytes()[0] - b'A')],
            };
            Operation { action, word: usize::from(parts[1] == "y"), order }
        };
        let threads = text.split('|').map(|it| it.split(';').map(operation).collect()).collect();
        Self { text: format!("`{text}` {orders:?}"), threads }
    }

    /// The caller runs the first thread.
    pub(crate) fn run<W: Word>(&self, new_word: impl Fn() -> W) -> Outcome {
        let (words, host) = ([new_word(), new_word()], Host::current());
        let run = |operations: &[Operation]| {
            let start = host.moment().unwrap().stamp();
            let run = |it: &Operation| as_program(|| it.run(&words[it.word]));
            let loaded = Vec::from_iter(operations.iter().filter_map(run));
            (start, loaded, host.moment().unwrap())
        };
        let runs: Vec<_> = thread::scope(|scope| {
            let others = Vec::from_iter(self.threads[1..].iter().map(|it| scope.spawn(|| run(it))));
            let first = run(&self.threads[0]);
            [first].into_iter().chain(others.into_iter().map(|it| it.join().unwrap())).collect()
        });
        Outcome {
            loaded: runs.iter().flat_map(|it| it.1.clone()).collect(),
            last: words.each_ref().map(|word| as_program(|| word.load(Relaxed))),
            ordered: self.pairs(|from, to| runs[to].2.unordered_with(runs[from].0).is_none()),
        }
    }

    /// The pairs of different threads that pass `test`.
    pub(crate) fn pairs(&self, test: impl Fn(usize, usize) -> bool) -> Vec<(usize, usize)> {
        let threads = 0..self.threads.len();
        let all = threads.clone().flat_map(|from| threads.clone().map(move |to| (from, to)));
        all.filter(|&(from, to)| from != to && test(from, to)).collect()
    }
}

impl Operation {
    fn run<W: Word>(self, word: &W) -> Option<u64> {
        match self.action {
            Action::Load => return Some(word.load(self.order)),
            Action::Swap(value) => return Some(word.swap(value, self.order)),
            Action::CompareAndSwap { expected, value } => {
                return Some(word.compare_and_swap(expected, value, self.order));
            }
            Action::Store(value) => word.store(value, self.order),
            Action::Fence if self.order == Relaxed => {}
            Action::Fence => W::fence(self.order),
        }
        None
    }
}
