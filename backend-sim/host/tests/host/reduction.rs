//! The exhaustive search leaves out only schedules that make no difference.

use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use doorbell_host::sync::atomic::AtomicU32;
use doorbell_host::sync::{Condvar, Mutex, OnceLock, RwLock, mpsc};
use doorbell_host::{WholeCall, thread};

use crate::generate::Random;
use crate::searching::{ALL, beside, seeds, within};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Load(usize),
    /// Stores the thread's number, and notes the old one.
    Swap(usize),
    /// Notes who had the lock last.
    Lock,
    Unlock,
    /// Swaps one word and then loads the other, in one whole call.
    Whole(usize),
}

/// What each thread has noted.
type Notes = Vec<Vec<u32>>;

fn run(threads: &[Vec<Step>]) -> Notes {
    let (words, mutex) = ([0, 0].map(AtomicU32::new), Mutex::new(0));
    let run = |number: u32, steps: &[Step]| {
        let mut guard = None;
        let step = |step: &Step| match *step {
            Step::Load(word) => Some(words[word].load(SeqCst)),
            Step::Swap(word) => Some(words[word].swap(number, SeqCst)),
            Step::Lock => {
                Some(std::mem::replace(&mut **guard.insert(mutex.lock().unwrap()), number))
            }
            Step::Unlock => guard.take().and(None),
            Step::Whole(word) => {
                let _whole = WholeCall::begin();
                Some(10 * words[word].swap(number, SeqCst) + words[1 - word].load(SeqCst))
            }
        };
        steps.iter().filter_map(step).collect()
    };
    thread::scope(|scope| {
        let started = threads.iter().zip(1..).map(|(it, n)| scope.spawn(move || run(n, it)));
        Vec::from_iter(started).into_iter().map(|it| it.join().unwrap()).collect()
    })
}

/// The same program, as a machine that can be copied.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Machine {
    next: Vec<usize>,
    notes: Notes,
    /// Two atomics, and the mutex's data.
    words: [u32; 3],
    is_locked: bool,
    running: Option<usize>,
    preemptions: usize,
}

/// Tries every interleaving that leaves a thread unfinished at most `bound` times.
fn interleave(threads: &[Vec<Step>], bound: usize) -> BTreeSet<Notes> {
    let (next, notes) = (vec![0; threads.len()], vec![Vec::new(); threads.len()]);
    let mut stack = vec![Machine { next, notes, ..Machine::default() }];
    let (mut outcomes, mut visited) = (BTreeSet::new(), HashSet::new());
    while let Some(machine) = stack.pop() {
        let next_step = |thread: usize| {
            let step = threads[thread].get(machine.next[thread]);
            step.filter(|&&step| step != Step::Lock || !machine.is_locked)
        };
        if (0..threads.len()).all(|thread| next_step(thread).is_none()) {
            outcomes.insert(machine.notes.clone());
        }
        for (thread, number) in (0..threads.len()).zip(1..) {
            let Some(&step) = next_step(thread) else { continue };
            let mut after = Machine { running: Some(thread), ..machine.clone() };
            let has_ended = |last: usize| machine.next[last] == threads[last].len();
            let preempts = machine.running.is_some_and(|last| last != thread && !has_ended(last));
            after.preemptions += usize::from(preempts);
            after.next[thread] += 1;
            after.is_locked ^= matches!(step, Step::Lock | Step::Unlock);
            after.notes[thread].extend(match step {
                Step::Load(word) => Some(after.words[word]),
                Step::Swap(word) => Some(std::mem::replace(&mut after.words[word], number)),
                Step::Lock => Some(std::mem::replace(&mut after.words[2], number)),
                Step::Unlock => None,
                Step::Whole(word) => Some(
                    10 * std::mem::replace(&mut after.words[word], number) + after.words[1 - word],
                ),
            });
            if after.preemptions <= bound && visited.insert(after.clone()) {
                stack.push(after);
            }
        }
    }
    outcomes
}

#[test]
fn a_bounded_search_sees_all_that_its_preemptions_can_reach() {
    for mut random in Random::cases(60) {
        let mut thread = || {
            let mut step = || {
                random.pick(
                    &[0, 1].map(|it| [Step::Load(it), Step::Swap(it), Step::Whole(it)]).concat(),
                )
            };
            let mut steps = vec![step(), step(), step()];
            // A third load of one word would count as a polling loop.
            steps.dedup_by(|a, b| a == b && matches!(a, Step::Load(_)));
            if random.below(2) == 0 {
                let start = random.below(steps.len());
                steps.insert(start + random.below(steps.len() - start + 1), Step::Unlock);
                steps.insert(start, Step::Lock);
            }
            steps
        };
        let threads = [thread(), thread(), thread()];
        for bound in 0..=2 {
            let theirs = threads.clone();
            let seen = within(Some(bound)).outcomes(move || run(&theirs));
            let missed = &interleave(&threads, bound) - &seen;
            assert!(missed.is_empty(), "{threads:?} within {bound} never gave {missed:?}");
        }
    }
}

struct Objects {
    mutex: Mutex<u32>,
    changed: Condvar,
    lock: RwLock<u32>,
    cell: OnceLock<u32>,
    word: AtomicU32,
    first: thread::Thread,
}

/// One use of a type by thread `me`, which never blocks for good, and what that saw.
fn act(action: usize, me: u32, objects: &Objects, sender: &mpsc::SyncSender<u32>) -> Option<u32> {
    let Objects { mutex, changed, lock, cell, word, first } = objects;
    let patience = Duration::from_secs(me.into());
    match action {
        0 => Some(std::mem::replace(&mut mutex.lock().unwrap(), me)),
        1 => mutex.try_lock().ok().map(|it| *it),
        2 => mutex.lock().ok().map(|_held| word.swap(me, SeqCst)),
        3 => {
            let (guard, result) = changed.wait_timeout(mutex.lock().unwrap(), patience).unwrap();
            (!result.timed_out()).then_some(*guard)
        }
        4 => (changed.notify_one(), None).1,
        5 => Some(*lock.read().unwrap() + 10 * word.load(SeqCst)),
        6 => Some(std::mem::replace(&mut lock.write().unwrap(), me)),
        7 => lock.try_write().ok().map(|it| *it),
        8 => Some(*cell.get_or_init(|| word.swap(me, SeqCst) + 10 * me)),
        9 => cell.get().copied(),
        10 => Some(word.swap(me, SeqCst)),
        11 => sender.try_send(me).ok().and(Some(1)),
        _ => (first.unpark(), None).1,
    }
}

/// The first thread may also receive, park, or ask whether another has ended.
fn mingle(threads: &[[usize; 2]; 3], capacity: usize) -> Vec<[Option<u32>; 2]> {
    let (mutex, changed, lock, cell, word) = Default::default();
    let objects = &Objects { mutex, changed, lock, cell, word, first: thread::current() };
    let (sender, receiver) = mpsc::sync_channel(capacity);
    thread::scope(|scope| {
        let others = [1, 2].map(|me| {
            let sender = sender.clone();
            scope.spawn(move || threads[me].map(|it| act(it, me as u32 + 1, objects, &sender)))
        });
        let ours = threads[0].map(|action| match action {
            13 => receiver.try_recv().ok(),
            14 => receiver.recv_timeout(Duration::from_millis(1)).ok(),
            15 => Some(others[0].is_finished().into()),
            16 => (thread::park_timeout(Duration::from_millis(1)), None).1,
            _ => act(action, 1, objects, &sender),
        });
        [ours].into_iter().chain(others.map(|it| it.join().unwrap())).collect()
    })
}

#[test]
fn no_seed_finds_an_outcome_that_the_unbounded_search_misses() {
    let themes: [&[usize]; 5] =
        [&[0, 1, 2, 10], &[0, 3, 4, 10], &[5, 6, 7, 10], &[8, 9, 10, 0], &[10, 11, 11, 12]];
    for mut random in Random::cases(20) {
        let theme = random.pick(&themes);
        let mut threads = [(); 3].map(|()| [(); 2].map(|()| random.pick(theme)));
        if theme.contains(&11) {
            threads[0][random.below(2)] = 13 + random.below(4);
        }
        let (capacity, is_racing) = (random.below(3), random.below(2) == 0);
        let [all, sampled] = [ALL, seeds(200)].map(|search| {
            let search = if is_racing { search.racing() } else { search };
            search.outcomes(move || mingle(&threads, capacity))
        });
        let missed = &sampled - &all;
        assert!(missed.is_empty(), "{threads:?} {capacity} {is_racing} never gave {missed:?}");
    }
}

#[test]
fn no_thread_runs_inside_a_whole_call() {
    let between = |is_whole: bool| {
        ALL.outcomes(move || {
            let word = AtomicU32::new(0);
            let there_and_back = || {
                let _whole = is_whole.then(WholeCall::begin);
                [1, 2].map(|it| word.store(it, SeqCst))
            };
            beside(there_and_back, || word.swap(3, SeqCst)).1
        })
    };
    assert_eq!((between(false), between(true)), ([0, 1, 2].into(), [0, 2].into()));
}

/// How many more executions `body` takes than a scenario with one thread.
fn extra_executions(body: fn()) -> u64 {
    ALL.passes(body) - ALL.passes(|| ())
}

#[test]
fn what_a_join_a_message_or_a_lock_orders_is_not_searched_again() {
    let one_after_another = || {
        let word = AtomicU32::new(0);
        for _ in 0..3 {
            beside(|| word.fetch_add(1, SeqCst), || ());
            word.fetch_add(1, SeqCst);
        }
    };
    assert_eq!(extra_executions(one_after_another), 0);
    let after_all_have_ended = || {
        let words = [0, 0, 0].map(AtomicU32::new);
        thread::scope(|scope| words.iter().for_each(|it| drop(scope.spawn(|| it.swap(1, SeqCst)))));
        words.iter().for_each(|word| word.store(2, SeqCst));
    };
    assert_eq!(extra_executions(after_all_have_ended), 0);
    let handed_over = || {
        let (word, (sender, receiver)) = (AtomicU32::new(0), mpsc::channel());
        let bump = || (0..4).for_each(|_| _ = word.fetch_add(1, SeqCst));
        beside(|| (bump(), sender.send(()).unwrap()), || (receiver.recv().unwrap(), bump()));
    };
    assert_eq!(extra_executions(handed_over), 0);
    fn under_a_lock<const STEPS: usize>() {
        let (word, mutex) = (AtomicU32::new(0), Mutex::new(()));
        let bump = || {
            let _held = mutex.lock();
            (0..STEPS).for_each(|_| _ = word.fetch_add(1, SeqCst));
        };
        beside(bump, bump);
    }
    assert_eq!(extra_executions(under_a_lock::<5>), extra_executions(under_a_lock::<0>));
}
