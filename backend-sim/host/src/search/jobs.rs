//! Runs the executions that a search will ask for next, on other cores.
//!
//! An execution is a function of its request, and the search still takes the answers one by one, in
//! its own order. So the count of executions, the first failure and its replay string are the same for
//! any number of jobs. Once one execution has failed here, the search runs the rest itself.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;

use rustc_hash::FxHashMap;

use super::executor::{Courier, Executor, Job};
use super::runner::Runner;
use crate::scenario::{Failed, Record};
use crate::{IS_INSTRUMENTED, lock};

/// How many executions run at once unless the user says. Those of one process share its statics, so
/// only the user can know that they keep apart.
pub fn usual_jobs() -> usize {
    if IS_INSTRUMENTED { std::thread::available_parallelism().map_or(1, usize::from) } else { 1 }
}

pub(super) struct Jobs {
    own: Mutex<Executor>,
    board: Arc<Board>,
    workers: Mutex<Vec<JoinHandle<()>>>,
}

#[derive(Default)]
struct Board {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The most urgent first.
    waiting: VecDeque<Vec<u64>>,
    /// The requests that workers have taken, with their answers once those have come.
    taken: FxHashMap<Vec<u64>, Option<Vec<u64>>>,
    is_closed: bool,
    has_failed: bool,
    has_unconfirmed_race: bool,
}

impl Board {
    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.changed.notify_all();
    }

    /// Waits until `take` gives something, or the board is closed. The caller's `record` shows no thread
    /// meanwhile, or the wait would be taken for a scenario's.
    fn wait_for<T>(&self, record: &Record, take: impl Fn(&mut State) -> Option<T>) -> Option<T> {
        record.running.store(0, Relaxed);
        let mut state = lock(&self.state);
        while !state.is_closed {
            if let Some(taken) = take(&mut state) {
                return Some(taken);
            }
            state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        None
    }

    /// The life of the worker with this `number`.
    fn work(self: Arc<Self>, number: usize, mut executor: Executor) {
        let (runner, board) = (Runner::for_job(number), self.clone());
        let failed = runner.run(move |record| {
            let next = |state: &mut State| {
                state.waiting.pop_front().inspect(|it| _ = state.taken.insert(it.clone(), None))
            };
            while let Some(request) = board.wait_for(&record, next) {
                let answer = executor.execute(&request, &record);
                if record.needs_checkers_threads.load(Relaxed) {
                    return;
                }
                board.change(|state| _ = state.taken.insert(request, Some(answer)));
            }
        });
        let outcome = runner.conclude(failed, true, false);
        self.change(|state| {
            state.is_closed = true;
            state.has_failed |= outcome.failed.is_some();
            state.has_unconfirmed_race |= outcome.unseen.has_unconfirmed_race;
        });
    }
}

impl Jobs {
    /// No other thread of the search may have started.
    pub(super) fn new(job: &Job, courier: &Arc<dyn Courier>, count: usize) -> Arc<Self> {
        let workers = if count > 1 { count } else { 0 };
        let (mut executors, board) =
            (Executor::several(job, courier, 1 + workers), Arc::<Board>::default());
        let own = executors.pop().expect("one more than the workers was asked for").into();
        let start = |(number, executor)| {
            let (board, log) = (board.clone(), tracing::dispatcher::get_default(Clone::clone));
            std::thread::spawn(move || {
                tracing::dispatcher::with_default(&log, || board.work(number, executor))
            })
        };
        let workers = Mutex::new((1..).zip(executors).map(start).collect());
        Arc::new(Self { own, board, workers })
    }

    /// Gives the answer to `request`, and does not return if that execution fails. The search must be
    /// sure to make the `upcoming` requests too, unless it fails or stops before them.
    pub(super) fn execute(
        &self,
        request: &[u64],
        upcoming: impl Iterator<Item = Vec<u64>>,
        record: &Arc<Record>,
    ) -> Vec<u64> {
        let workers = lock(&self.workers).len();
        if workers > 0 {
            self.board.change(|State { waiting, taken, .. }| {
                let all = [request.to_vec()].into_iter().chain(upcoming);
                // Enough that no worker is idle while another finishes.
                *waiting = all.filter(|it| !taken.contains_key(it)).take(2 * workers).collect();
            });
            let answer = |state: &mut State| {
                let answer = state.taken.get_mut(request)?.take()?;
                state.taken.remove(request);
                Some(answer)
            };
            if let Some(answer) = self.board.wait_for(record, answer) {
                return answer;
            }
            self.close();
        }
        lock(&self.own).execute(request, record)
    }

    fn close(&self) {
        self.board.change(|state| state.is_closed = true);
        let workers = std::mem::take(&mut *lock(&self.workers));
        workers.into_iter().for_each(|worker| _ = worker.join());
    }

    /// Ends the workers. A search that `is_whole` has run every execution that failed there, so it must have `failed` too.
    pub(super) fn finish(
        &self,
        runner: &Runner,
        failed: Option<Failed>,
        is_whole: bool,
    ) -> Option<Failed> {
        self.close();
        let state = lock(&self.board.state);
        runner.record.has_unconfirmed_race.fetch_or(state.has_unconfirmed_race, Relaxed);
        let complaint = "an execution failed beside others, and passed alone. If executions share something, \
            such as a static or a file, call `jobs(1)`";
        failed
            .or_else(|| (is_whole && state.has_failed).then(|| runner.misuse(complaint.to_owned())))
    }
}
