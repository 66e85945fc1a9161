//! What one simulator runs on.

use std::io;
use std::panic::Location;
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::{Hidden, Object, WaitList, as_program, border, family, os};
use crate::order::clock::{next_number, pause_numbers};
use crate::order::{Knowledge, Owner, TimelineState};
use crate::scenario::{Execution, Line, Record, Role, Task, Wait};
use crate::{Choice, Moment, ThreadNumber, lock};

thread_local! {
    static NUMBER: u32 = {
        static NEXT: AtomicU32 = AtomicU32::new(0);
        NEXT.fetch_add(1, Relaxed)
    };
    static IS_SIMULATORS: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// The threads and shared words of one simulator: the operating system's, or those of the
/// scenario in which it was made. Clones are the same host.
#[derive(Clone, Debug)]
pub struct Host(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    /// The execution that it belongs to, and its search.
    scenario: Option<(u64, Arc<Record>)>,
    /// That execution is a whole process, whose threads may use the host from outside it too.
    is_process: bool,
    /// Outside a scenario: the family of the first tracked thread to use it, or 0.
    family: AtomicU64,
    /// A thread outside that family has used it since, and may have ordered anything.
    has_strangers: AtomicBool,
    /// The words that have been used while tracking, by address.
    words: Mutex<FxHashMap<usize, Arc<Object>>>,
}

/// Waits for a thread to end.
pub struct Join(Box<dyn FnOnce(Option<Line>) + Send>);

/// What a queue or a copy knows of the past. One thread acts for many, and must not carry ordering
/// from one to another.
#[derive(Debug, Default)]
pub struct Timeline(Option<Box<TimelineState>>);

impl Host {
    /// The host that the caller runs on.
    pub fn current() -> Self {
        let scenario = Execution::current().map(|it| (it.id, it.record.clone()));
        let is_process = Execution::current().is_some_and(|it| it.is_process());
        Self(Arc::new(Shared { scenario, is_process, ..Shared::default() }))
    }

    /// Whether threads switch only at words and waits, so that any other steps are atomic.
    #[inline]
    pub fn is_scenario(&self) -> bool {
        self.0.scenario.is_some()
    }

    /// Whether its scenario is a [whole process](crate::process).
    #[inline]
    pub fn is_process(&self) -> bool {
        self.0.is_process
    }

    /// Whether it is a scenario in which all that orders threads is seen, or is promised to be.
    #[inline]
    pub fn sees_all_order(&self) -> bool {
        self.is_scenario() && self.execution().is_none_or(|it| it.sees_all_order())
    }

    /// Outside a scenario, keeps a thread from `doorbell::thread` at `place` until the others have had
    /// their turn and the device `is_quiet`. A race with what it has just done is then [certain](super::confirm).
    #[inline]
    pub fn hold_back(&self, place: &'static Location<'static>, is_quiet: impl Fn() -> bool) {
        if os::is_any_tracked() && !self.is_scenario() {
            family::hold(std::ptr::from_ref(place).addr() as u64, is_quiet);
        }
    }

    /// In a whole process, lets other threads run now, and then only where `step` blocks.
    #[inline]
    pub fn in_one_step<T>(&self, name: &'static str, step: impl FnOnce() -> T) -> T {
        let execution = self.is_process().then(|| self.execution()).flatten();
        execution.iter().for_each(|it| it.begin_step(name));
        let result = step();
        execution.iter().for_each(|it| it.end_whole_call());
        result
    }

    /// In a scenario, lets the other threads run for `span`.
    pub fn pause(&self, span: Duration) {
        self.execution().inspect(|it| it.pause_for(span));
    }

    /// In a whole process, a number that changes whenever the program may have stored with no call.
    pub fn program_runs(&self) -> u64 {
        border::program_runs()
    }

    /// Whether the caller is unwinding in a scenario, so that what it drops is no news.
    #[inline]
    pub fn is_unwinding(&self) -> bool {
        self.is_scenario() && std::thread::panicking()
    }

    /// # Panics
    /// If the host is a scenario's and the caller is not one of its threads.
    #[inline]
    fn execution(&self) -> Option<Rc<Execution>> {
        let (id, record) = self.0.scenario.as_ref()?;
        let execution = Execution::current();
        if execution.is_none() && !self.is_process() && !std::thread::panicking() {
            panic!("{}", record.blame_outsider("used the scenario's simulator"));
        }
        execution.filter(|it| it.id == *id)
    }

    /// Whether ordering is being kept. Outside a scenario that starts with the first tracked user.
    #[inline]
    pub(super) fn is_tracking(&self) -> bool {
        if self.is_scenario() { self.execution().is_some() } else { self.is_tracking_threads() }
    }

    #[inline]
    fn is_tracking_threads(&self) -> bool {
        if !os::is_any_tracked() {
            return false;
        }
        let Shared { family, has_strangers, .. } = &*self.0;
        if IS_SIMULATORS.get() {
            return family.load(Relaxed) != 0;
        }
        let ours = os::with_timeline(|it| it.map_or(0, |it| it.family()));
        let first =
            family.fetch_update(Relaxed, Relaxed, |it| (it == 0 && ours != 0).then_some(ours));
        if first.is_err_and(|first| first != ours) {
            has_strangers.store(true, Relaxed);
        }
        ours != 0
    }

    pub(super) fn object_at(&self, address: usize) -> Arc<Object> {
        lock(&self.0.words).entry(address).or_default().clone()
    }

    /// Forgets the words that were in this range, whose memory is being used anew.
    pub fn forget_words(&self, addresses: std::ops::Range<u64>) {
        if self.is_scenario() || self.0.family.load(Relaxed) != 0 {
            lock(&self.0.words).retain(|&address, _| !addresses.contains(&(address as u64)));
        }
    }

    /// The calling thread, unless it is the simulator's own.
    #[inline]
    pub fn thread(&self) -> Option<ThreadNumber> {
        if let Some(border) = border::own() {
            return border.number();
        }
        match self.execution() {
            Some(execution) => execution.thread_number(),
            None => (!IS_SIMULATORS.get()).then(|| ThreadNumber(NUMBER.with(|it| *it))),
        }
    }

    /// The caller's present, if ordering is being kept for it.
    #[inline]
    pub fn moment(&self) -> Option<Moment> {
        if let Some(execution) = self.execution() {
            return execution.sees_all_order().then(|| execution.moment());
        } else if !self.is_tracking() {
            return None;
        }
        os::with_timeline(|timeline| {
            let is_seen = |it: &&mut TimelineState| {
                it.family() != 0 && !(it.is_device() && self.0.has_strangers.load(Relaxed))
            };
            timeline.filter(is_seen).map(TimelineState::moment)
        })
    }

    /// The place of the present among a scenario's steps, or 0 outside one.
    pub fn step_time(&self) -> u64 {
        match self.is_scenario() {
            false => 0,
            // A thread that watches the process comes after all its steps.
            true if pause_numbers() == 0 => u64::MAX,
            true => next_number(),
        }
    }

    /// A timeline that starts after the caller's present.
    pub fn timeline(&self) -> Timeline {
        Timeline(self.moment().map(|now| Box::new(TimelineState::new(Owner::Device, now.known))))
    }

    /// Runs `action` on `timeline`, in place of the caller's own.
    #[inline]
    pub fn acting_for<T>(&self, timeline: &mut Timeline, action: impl FnOnce() -> T) -> T {
        if !self.is_tracking() {
            return action();
        }
        let fresh = || Box::new(TimelineState::new(Owner::Device, Knowledge::default()));
        let mut state = timeline.0.take().unwrap_or_else(fresh);
        let Some(execution) = self.execution() else {
            let own = os::swap_timeline(Some(state));
            let result = action();
            timeline.0 = os::swap_timeline(own);
            return result;
        };
        execution.swap_timeline(&mut state);
        let result = action();
        execution.swap_timeline(&mut state);
        timeline.0 = Some(state);
        result
    }

    /// A fence. `Relaxed` does nothing.
    #[track_caller]
    pub fn fence(&self, order: Ordering) {
        self.is_tracking();
        super::fence(order);
    }

    /// A number below `count` that the checker picks, 0 being the usual. `None` outside a scenario.
    pub fn choose(&self, kind: Choice, count: usize) -> Option<usize> {
        Some(self.execution()?.choose(kind, count))
    }

    /// In a scenario, the line whose [`Call`](super::Call) the caller is in.
    pub fn calling_line(&self) -> Option<Line> {
        self.execution()?.calling_line()
    }

    /// Whether a time-out may fire while other threads could still run, as on real threads.
    pub fn races_time_outs(&self) -> bool {
        self.execution().is_some_and(|it| it.races_time_outs())
    }

    /// Tells the watch on a scenario that its threads are busy, though they do no operation.
    pub fn note_work(&self) {
        if let Some((_, record)) = &self.0.scenario {
            record.progress.fetch_add(1, Relaxed);
        }
    }

    /// Blocks until `ready` (true) or for `span` (false). It orders nothing. `ready` must only
    /// read, since in a scenario other threads call it.
    pub fn block(&self, list: &WaitList, span: Option<Duration>, ready: &dyn Fn() -> bool) -> bool {
        let _hidden = Hidden::if_scheduled();
        match self.execution() {
            _ if span == Some(Duration::ZERO) => ready(),
            Some(execution) => execution.block(None, execution.clock.deadline(span), ready),
            None => {
                let block =
                    || list.block(span.and_then(|span| Instant::now().checked_add(span)), ready);
                // If a stranger started the simulator, the caller must be able to lose the baton.
                if border::is_scheduled() { as_program(block) } else { block() }
            }
        }
    }

    /// Has whoever blocks on `list` look again.
    #[inline]
    pub fn wake(&self, list: &WaitList) {
        match self.execution() {
            Some(execution) => execution.wake_others(),
            None => list.wake(),
        }
    }

    /// Wakes `list` only if that `is_worth` it. Sleepers also look by themselves now and then.
    #[inline]
    pub fn wake_if(&self, list: &WaitList, is_worth: impl FnOnce() -> bool) {
        if self.is_scenario() || list.has_sleepers() && is_worth() {
            self.wake(list);
        }
    }

    /// Starts a thread of the simulator's, called `doorbell-NAME`. If it `is_optional`, a checker
    /// that is short of threads refuses it.
    pub fn spawn(&self, name: &str, is_optional: bool, task: Task) -> io::Result<Join> {
        if let Some(execution) = self.execution() {
            let role = if is_optional { Role::Optional } else { Role::Simulator };
            let thread = execution.spawn(&role, task);
            return thread
                .map(Join::in_scenario)
                .ok_or_else(|| io::Error::other("no thread is left"));
        }
        super::wait_list::prepare_for_threads();
        let builder = std::thread::Builder::new().name(format!("doorbell-{name}"));
        let marked = move || {
            IS_SIMULATORS.set(true);
            task();
        };
        builder.spawn(marked).map(Join::on_threads)
    }

    /// Starts a thread of the program's, which may synchronise in ways that cannot be seen.
    pub fn spawn_for_program(&self, task: Task) -> io::Result<Join> {
        let Some(execution) = self.execution() else {
            let builder = std::thread::Builder::new().name("doorbell-producer".to_owned());
            return builder.spawn(task).map(Join::on_threads);
        };
        let thread = execution.spawn(&Role::Program(Owner::AnyThread, None), task);
        Ok(Join::in_scenario(thread.expect("only an optional thread is refused")))
    }
}

impl Join {
    fn in_scenario(thread: usize) -> Self {
        Self(Box::new(move |line| {
            let Some(execution) = Execution::current() else { return };
            let subject = execution.subject_of(thread);
            execution.join(thread, line.map(|line| Wait { verb: "waits to join", subject, line }));
        }))
    }

    fn on_threads(thread: std::thread::JoinHandle<()>) -> Self {
        Self(Box::new(move |_| {
            // A handler may drop the last handle, and a thread cannot join itself. A panic has
            // been printed already, and has no other place to go.
            if thread.thread().id() != std::thread::current().id() {
                let _ = thread.join();
            }
        }))
    }

    /// Waits for the thread. `line` is the program's, if it is the program that waits.
    pub fn join(self, line: Option<Line>) {
        (self.0)(line);
    }
}

impl std::fmt::Debug for Join {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Join").finish_non_exhaustive()
    }
}
