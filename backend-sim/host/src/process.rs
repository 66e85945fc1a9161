//! A whole process as one execution, which a seed schedules: `doorbell run --seed`.
//!
//! The caller stands in for libc's functions and passes them here, so the program needs no rebuild.
//! Each function but [`begin`] is for a thread that [`is_in_program`]. A thread that was not started
//! through [`start_thread`] is a *stranger*: it runs freely, and the schedule is then not exact.

use std::ffi::{c_int, c_void};
use std::hash::{BuildHasher, Hash};
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use rustc_hash::FxBuildHasher;

pub use crate::hooks::OnAccess;
use crate::order::Owner;
pub use crate::posix::{AT_ONCE, Action, Limit, NEVER, clock_of, is_shared_barrier};
use crate::posix::{Posix, wake_all_spuriously};
use crate::scenario::{
    Access, CallStack, Choice, Execution, Failed, Line, Record, Role, Rules, Step, Task, Wait,
};
pub use crate::shared::border::{is_in_program, is_scheduled};
use crate::shared::hold::LONGEST_SLEEP;
use crate::shared::{border, watch};
use crate::{Hidden, hooks, lock, search};

/// What becomes of what an execution finds.
#[derive(Clone, Copy)]
pub struct Listener {
    /// No thread can go on, or one did what cannot be followed. It runs on a thread of its own.
    pub failed: fn(Failed) -> !,
    /// The thread with the baton waits for a lock of another's, inside doorbell.
    pub stuck: fn() -> !,
    /// Instrumented code has made a race, and goes on.
    pub race: fn(search::Side, search::Side),
    /// Instrumented code reads these bytes, or writes them, from a stack whose addresses it can give.
    /// True if they are the listener's to check.
    pub access: OnAccess,
    /// It has made an atomic operation at this address, which has acquired, and which has released.
    pub atomic: fn(usize, bool, bool),
}

/// What each clock showed at the start, by its id.
static CLOCKS: Mutex<Vec<Option<Duration>>> = Mutex::new(Vec::new());
static RECORD: Mutex<Option<Arc<Record>>> = Mutex::new(None);
/// The threads that have not been joined: what libc calls each, and its index.
static THREADS: Mutex<Vec<(libc::pthread_t, usize)>> = Mutex::new(Vec::new());

/// Starts the execution, with the caller as its first thread.
pub fn begin(seed: u64, racing_time_outs: bool, listener: Listener) -> std::io::Result<()> {
    let (outcome, outcomes) = mpsc::channel();
    let record = Arc::new(Record::new(outcome));
    *lock(&RECORD) = Some(record.clone());
    // SAFETY: it has no preconditions.
    *lock(&THREADS) = vec![(unsafe { libc::pthread_self() }, 0)];
    *lock(&CLOCKS) = (0..=libc::CLOCK_TAI).map(next_second_of).collect();
    hooks::LISTENER.get_or_init(|| (listener.access, listener.atomic));
    let rules = Rules {
        racing_time_outs,
        splits_whole_calls: false,
        max_operations: u64::MAX,
        is_process: true,
    };
    border::set_scheduled(true);
    let mut watchdog = search::begin_process(seed, rules, &record);
    Execution::current().inspect(|it| {
        it.share_memory();
        it.process.on_race.set(Some(listener.race));
    });
    let started = start_unscheduled("doorbell-watchdog", move || {
        loop {
            match outcomes.recv_timeout(watchdog.interval()) {
                Ok(Some(failed)) => (listener.failed)(failed),
                Err(RecvTimeoutError::Timeout) if watchdog.look() => {}
                _ => (listener.stuck)(),
            }
        }
    });
    watch(true);
    started.map(drop)
}

/// Starts a thread of doorbell's that runs freely. It has its share of the heap before this returns, or the
/// addresses that the program's threads get would differ from run to run.
pub fn start_unscheduled(
    name: &str,
    task: impl FnOnce() + Send + 'static,
) -> std::io::Result<JoinHandle<()>> {
    let (has_started, start) = mpsc::channel();
    let thread = std::thread::Builder::new().name(name.to_owned()).spawn(move || {
        _ = has_started.send(Box::new(0));
        task();
    })?;
    if is_scheduled() {
        _ = start.recv();
    }
    Ok(thread)
}

/// A clock starts at a whole second, so that a program rounds its readings alike in each run.
fn next_second_of(clock: libc::clockid_t) -> Option<Duration> {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    let is_virtual =
        ![libc::CLOCK_PROCESS_CPUTIME_ID, libc::CLOCK_THREAD_CPUTIME_ID].contains(&clock);
    // SAFETY: it writes only to `now`.
    (is_virtual && unsafe { libc::clock_gettime(clock, &mut now) } == 0)
        .then(|| Duration::from_secs(now.tv_sec as u64 + 1))
}

/// For the child of a `fork`, which has none of the other threads. It may [`begin`] again.
pub fn forget() {
    border::set_scheduled(false);
    border::set_own(None);
    std::mem::forget(Execution::leave());
}

/// Whether the caller is a thread of the execution.
pub fn has_caller() -> bool {
    border::own().is_some()
}

/// A stranger has done something that may let a thread go on.
pub fn note_stranger() {
    wake_all_spuriously();
    lock(&RECORD).iter().for_each(|it| it.is_inexact.store(true, Relaxed));
}

/// A stranger is starting a simulator, so no wait can be known to be endless.
pub fn note_free_simulator() {
    lock(&RECORD).iter().for_each(|it| it.has_free_simulator.store(true, Relaxed));
    note_stranger();
}

/// Whether the seed alone has decided the schedule so far.
pub fn is_exact() -> bool {
    lock(&RECORD).as_ref().is_none_or(|it| !it.is_inexact.load(Relaxed))
}

/// The latest steps of the threads. Any thread may ask.
pub fn steps() -> Vec<Step> {
    lock(&RECORD).as_ref().map(|it| lock(&it.steps).clone()).unwrap_or_default()
}

/// The functions that `hooks.c` is to call.
pub fn hooks() -> *const c_void {
    std::ptr::from_ref(&hooks::HOOKS).cast()
}

fn inside<T>(action: impl FnOnce(Rc<Execution>) -> T) -> T {
    let _hidden = Hidden::now();
    action(Execution::current().expect("the caller is a thread of the execution"))
}

/// Inside a runtime, it is the line that called that.
fn line_of(execution: &Execution, callers: Stack<'_>) -> Line {
    let mut stack = CallStack::default();
    execution.calling_line().unwrap_or_else(|| {
        callers(&mut |all| {
            stack = all.iter().rfold(stack, |outer, &it| execution.call_stack(outer, it as usize))
        });
        Line::Code(stack)
    })
}

/// Gives the return addresses of the program's call to a closure, innermost first. It is asked only if
/// they are needed, and from doorbell's side.
pub type Stack<'a> = &'a dyn Fn(&mut dyn FnMut(&[u64]));

/// Says whether all that orders the program's threads is seen, as it is if all its code is instrumented.
pub fn set_sees_all_order(sees_all: bool) {
    inside(|execution| execution.process.sees_all_order.set(sees_all));
}

/// Lets waits end for no reason although not all order is seen.
pub fn wake_spuriously() {
    inside(|execution| execution.process.wakes_spuriously.set(true));
}

/// Makes one of POSIX's calls.
///
/// # Safety
/// `address` and `operand` must be as libc's function for that action needs them.
pub unsafe fn perform(
    action: Action,
    address: usize,
    operand: usize,
    limit: Limit,
    stack: Stack<'_>,
) -> c_int {
    inside(|execution| {
        let line = line_of(&execution, stack);
        // SAFETY: the caller's promise.
        unsafe { Posix { execution, line, limit }.perform(action, address, operand) }
    })
}

/// Begins a call into a runtime, before which other threads may run. Until [`end_call`] they then
/// run only where it blocks. The story tells of it if it has a `stack`.
pub fn begin_call(function: &'static str, stack: Option<Stack<'_>>) {
    inside(|execution| {
        let is_outermost = !execution.is_in_whole_call();
        let line = stack.filter(|_| is_outermost).map(|it| line_of(&execution, it));
        execution.begin_step(function);
        if let Some(line) = line {
            execution.set_calling_line(Some(line));
            execution.tell_of_call(function, line);
        }
    });
}

/// Ends the call that began last.
pub fn end_call() {
    inside(|execution| {
        execution.end_whole_call();
        if !execution.is_in_whole_call() {
            execution.set_calling_line(None);
        }
    });
}

/// Has other threads run only where `call` blocks, as they must while the caller has a lock that is not seen.
pub fn without_preemption<T>(call: impl FnOnce() -> T) -> T {
    inside(|execution| execution.continue_step());
    let result = call();
    end_call();
    result
}

/// What a new thread must [`enter`](Entrance::enter) before it runs any of the program's code.
pub struct Entrance(Task);

impl Entrance {
    /// Returns at the thread's first turn.
    pub fn enter(self) {
        (self.0)();
        Execution::current().inspect(|it| hooks::forget_stack(it));
        watch(true);
    }
}

/// Adds the thread that `create` starts. That gives libc's name for it, or an error's number.
pub fn start_thread(
    stack: Stack<'_>,
    create: impl FnOnce(Entrance) -> Result<libc::pthread_t, c_int>,
) -> c_int {
    inside(|execution| {
        let line = line_of(&execution, stack);
        let (index, entrance) = execution.adopt(&Role::Program(Owner::CheckedThread, None));
        let id = match create(Entrance(entrance)) {
            Ok(id) => id,
            Err(error) => {
                execution.disown(index);
                return error;
            }
        };
        // A detached thread's name is used again.
        lock(&THREADS).retain(|it| it.0 != id);
        lock(&THREADS).push((id, index));
        execution.tell("starts", execution.subject_of(index), (None, ""), line);
        execution.switch_point(&execution.object(u64::MAX), Access::Write, line);
        0
    })
}

fn index_of(thread: libc::pthread_t) -> Option<usize> {
    lock(&THREADS).iter().find(|it| it.0 == thread).map(|it| it.1)
}

/// Waits for a thread to end, and says whether it has. `None` if that is left to libc.
pub fn join(thread: libc::pthread_t, limit: Limit, stack: Stack<'_>) -> Option<bool> {
    inside(|execution| {
        let index = index_of(thread).filter(|&it| it != execution.me())?;
        let (line, subject) = (line_of(&execution, stack), execution.subject_of(index));
        let wait = Some(Wait { verb: "waits to join", subject, line });
        let deadline = Posix { execution: execution.clone(), line, limit }.deadline();
        if limit == AT_ONCE {
            execution.yield_now(line);
        }
        if !execution.block(wait, deadline, &|| execution.has_ended(index)) {
            return Some(false);
        }
        execution.join(index, wait);
        execution.tell("joins", subject, (None, ""), line);
        lock(&THREADS).retain(|it| it.0 != thread);
        Some(true)
    })
}

/// Ends the waits of a thread that has been cancelled, so that it can act on that.
pub fn interrupt(thread: libc::pthread_t) {
    inside(|execution| {
        index_of(thread).into_iter().for_each(|it| execution.set_cancelled(it, true))
    });
}

/// Sleeps in virtual time.
pub fn sleep(span: Duration, stack: Stack<'_>) {
    inside(|execution| execution.sleep(span, line_of(&execution, stack)));
}

/// Waits at most `span` for one of the `files` to be ready, and returns what is left of that.
pub fn wait_for_files(files: &[libc::pollfd], span: Duration, stack: Stack<'_>) -> Duration {
    inside(|execution| {
        let since_start = || execution.clock.read() - execution.clock.start();
        let end = since_start().saturating_add(span);
        Posix {
            execution: execution.clone(),
            line: line_of(&execution, stack),
            limit: limit_after(end),
        }
        .wait_for_files(files);
        end.saturating_sub(since_start())
    })
}

/// As `sched_yield`.
pub fn yield_now(stack: Stack<'_>) {
    inside(|execution| execution.yield_now(line_of(&execution, stack)));
}

/// Blocks for `span`, and leaves that out of the story.
pub fn pause(span: Duration) {
    inside(|execution| execution.pause_for(span));
}

/// These bytes are about to be used for something else.
pub fn forget_memory(bytes: Range<usize>) {
    inside(|execution| execution.forget_memory(bytes));
}

/// Lets every other thread run until it blocks, if it `must` or the seed so decides. A thread that sleeps has not blocked.
pub fn may_let_others_run(must: bool) {
    inside(|execution| {
        if must || execution.choose(Choice::Spurious, 2) == 1 {
            let end = execution.clock.deadline(Some(LONGEST_SLEEP));
            execution.pause_until_all_block(Duration::ZERO);
            while let Some(left) = execution.sleep_to_wait_for(end) {
                execution.pause_until_all_block(left);
            }
        }
    });
}

/// What a clock showed as the execution began. `None` for one that keeps real time, such as a processor's.
fn start_of(clock: libc::clockid_t) -> Option<Duration> {
    *lock(&CLOCKS).get(usize::try_from(clock).ok()?)?
}

/// Reads a clock, in virtual time.
pub fn time_of(clock: libc::clockid_t) -> Option<Duration> {
    inside(|execution| {
        let start = start_of(clock)?;
        execution.keep_pace();
        execution.record.note_progress();
        Some(start + (execution.clock.read() - execution.clock.start()))
    })
}

/// The limit of a wait until `clock` shows `time`.
pub fn limit_at(clock: libc::clockid_t, time: Duration) -> Option<Limit> {
    Some(limit_after(time.saturating_sub(start_of(clock)?)))
}

fn limit_after(since_start: Duration) -> Limit {
    let nanoseconds = since_start.as_nanos();
    if nanoseconds < NEVER as u128 / 2 { nanoseconds as Limit } else { NEVER }
}

/// The simulator's reading of `CLOCK_BOOTTIME`, from any side. It never switches threads, and takes a
/// microsecond so that a kernel which waits for the clock ends.
pub fn timestamp() -> Option<Duration> {
    let execution = is_scheduled().then(Execution::current).flatten()?;
    execution.clock.advance_to(execution.clock.deadline(Some(Duration::from_micros(1)))?);
    Some(start_of(libc::CLOCK_BOOTTIME)? + (execution.clock.read() - execution.clock.start()))
}

/// Orders the caller after all that was [released](release) into `channel`. It is for ordering that a
/// runtime promises, and makes by means that are not seen.
pub fn acquire(channel: impl Hash) {
    inside(|execution| execution.acquire(&execution.object(FxBuildHasher.hash_one(channel))));
}

/// See [`acquire`].
pub fn release(channel: impl Hash) {
    inside(|execution| execution.release(&execution.object(FxBuildHasher.hash_one(channel))));
}
