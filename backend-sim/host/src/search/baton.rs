//! An execution on the operating system's threads, of which one at a time holds a baton and runs.
//!
//! Each thread is new, so its thread-locals are its own and start afresh, and their destructors
//! run under the schedule. Only the holder of the baton touches the execution, and passing it
//! releases and acquires, so the execution's `Rc`s and `RefCell`s never race.

use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU32};
use std::sync::{Arc, LazyLock};
use std::thread::JoinHandle;

use rustix::thread::futex;
use smallvec::SmallVec;

use super::thread_state::has_other_threads;
use crate::order::clock::{pause_numbers, resume_numbers};
use crate::scenario::{Choice, Engine, Execution, Parked, Pause, Point, Record, Rules, Task};
use crate::shared::{border, watch};
use crate::{IS_INSTRUMENTED, lock};

/// Enough for unoptimised parsers and the emulator. It is committed only as it is used.
pub(super) const STACK_BYTES: usize = 1 << 20;
/// POSIX runs the destructors of thread-specific data at least this many times.
const DESTRUCTOR_ROUNDS: usize = 4;

/// Decides the schedule of one execution. `runnable` is sorted, and never empty.
pub(super) trait Picker {
    /// Who runs before an operation of `me` on `object`, and where that is if `me` does.
    fn at_operation(&mut self, me: usize, object: usize, runnable: &[usize]) -> (usize, Point);

    /// Who runs after a thread has blocked or ended.
    fn after_stop(&mut self, runnable: &[usize]) -> usize;

    /// Where the operation is that a preempted thread now makes.
    fn after_preemption(&mut self) -> Point {
        Point::default()
    }

    /// See [`Engine::note_effect`].
    fn note_effect(&mut self) {}

    /// See [`Engine::try_before`].
    fn try_before(&mut self, _point: Point, _thread: usize) {}

    /// See [`Engine::choose`].
    fn choose(&mut self, kind: Choice, count: usize) -> usize;

    /// See [`Engine::offer_pause`].
    fn offer_pause(&mut self) -> Pause;

    /// See [`Engine::try_pause`].
    fn try_pause(&mut self, place: u32);
}

/// Where a thread of a process is. Only one that is in the program can lose the baton unasked.
pub(super) mod place {
    pub(crate) const IN_DOORBELL: u32 = 0;
    pub(crate) const IN_PROGRAM: u32 = 1;
    /// In the program, while the watchdog looks at the execution.
    pub(crate) const INSPECTED: u32 = 2;
    pub(crate) const ABSENT: u32 = 3;
    /// No longer absent, and not yet known to be runnable.
    pub(crate) const BACK: u32 = 4;
}

/// Where a thread waits for the baton.
#[derive(Default)]
pub(super) struct Seat {
    pub(super) place: AtomicU32,
    has_baton: AtomicU32,
    /// The kernel's id of the thread, once it has started.
    pub(super) id: AtomicI32,
}

impl Seat {
    fn give(&self) {
        self.has_baton.store(1, Release);
        _ = futex::wake(&self.has_baton, futex::Flags::PRIVATE, 1);
    }

    pub(super) fn take(&self) {
        while self.has_baton.swap(0, Acquire) == 0 {
            _ = futex::wait(&self.has_baton, futex::Flags::PRIVATE, 0, None);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Runnable,
    /// It runs the program's code without the baton.
    Absent,
    Parked,
    Ended,
}

/// Lets a thread of a process, which has the baton, cross between the program and doorbell.
pub(super) type Admit = fn(&'static Relay, &'static Seat);

pub(super) struct Relay {
    picker: Rc<RefCell<dyn Picker>>,
    pub(super) record: Arc<Record>,
    threads: RefCell<Vec<(State, Arc<Seat>)>>,
    running: Cell<usize>,
    /// The count of [`next_number`](crate::order::clock::next_number), while the baton passes.
    pub(super) number: Cell<u64>,
    handles: RefCell<Vec<JoinHandle<()>>>,
    /// The search's own thread gets the baton last.
    end: Arc<Seat>,
    /// Set before any thread runs. [`run`] keeps it alive until all have exited.
    pub(super) execution: Cell<*const Execution>,
    /// Only in a process, whose relay, seats and execution are never freed.
    admit: Option<Admit>,
    /// The seat of the running thread.
    pub(super) holder: AtomicPtr<Seat>,
    /// How many threads are absent.
    pub(super) absent: Cell<usize>,
    /// The kernel's id of a thread that has ended, and may not have exited yet.
    exiting: Cell<i32>,
}

/// What a new thread needs to join its execution.
struct Entry {
    relay: *const Relay,
    seat: Arc<Seat>,
    record: Arc<Record>,
    is_scenarios: bool,
}

// SAFETY: the relay is touched only with the baton.
unsafe impl Send for Entry {}

thread_local!(static RELAY: Cell<*const Relay> = const { Cell::new(std::ptr::null()) });

/// Runs `task` and all the threads that it starts. It does not return if the execution fails.
pub(super) fn run(picker: Rc<RefCell<dyn Picker>>, rules: Rules, record: &Arc<Record>, task: Task) {
    lock(&record.own_threads).truncate(1);
    let (relay, execution) = Relay::new(picker, rules, record, None);
    relay.spawn(task, false).expect("a thread starts for the scenario");
    let (own, end) = (record.running.load(Relaxed), relay.end.clone());
    relay.hand_to(Some(0));
    end.take();
    record.running.store(own, Relaxed);
    relay.handles.take().into_iter().for_each(|thread| _ = thread.join());
    execution.check_outsiders();
    execution.end();
}

/// Starts an execution that lasts as long as the process, with the caller as its first thread.
pub(super) fn run_process(
    picker: impl Picker + 'static,
    rules: Rules,
    record: &Arc<Record>,
    admit: Admit,
) -> &'static Relay {
    let (relay, _) =
        Box::leak(Box::new(Relay::new(Rc::new(RefCell::new(picker)), rules, record, Some(admit))));
    let (first, enter) = relay.adopt().expect("a relay has room");
    relay.hand_to(Some(first));
    enter();
    relay
}

impl Entry {
    /// Returns with the baton. The thread then stays in the execution until it exits.
    fn enter(self) {
        static KEY: LazyLock<libc::pthread_key_t> = LazyLock::new(|| {
            let mut key = 0;
            // SAFETY: `key` is writable.
            let status = unsafe { libc::pthread_key_create(&mut key, Some(at_exit)) };
            assert_eq!(status, 0, "the process has no thread-specific key left");
            key
        });

        /// It asks for another round until the last, so that every other destructor comes first.
        extern "C" fn at_exit(round: *mut c_void) {
            if round.addr() < DESTRUCTOR_ROUNDS {
                // SAFETY: the key exists, and its value is never dereferenced.
                unsafe { libc::pthread_setspecific(*KEY, round.wrapping_byte_add(1)) };
                return;
            }
            watch(false);
            // A forked child has left its parent's execution.
            let Some(execution) = Execution::current() else { return };
            if execution.is_process()
                && execution.is_last_of_program()
                && !execution.has_strangers()
            {
                watch(true);
                // SAFETY: glibc would do this now, but for doorbell's own threads.
                unsafe { libc::exit(0) };
            }
            execution.end_thread();
            drop((execution, Execution::leave()));
            border::set_own(None);
            // SAFETY: the caller has the baton, and `run` waits for it to exit.
            unsafe { &*RELAY.get() }.end_thread();
        }

        let id = rustix::thread::gettid().as_raw_nonzero().get();
        self.seat.id.store(id, Relaxed);
        if self.is_scenarios {
            lock(&self.record.own_threads).push(id);
        }
        self.seat.take();
        self.record.running.store(id, Relaxed);
        RELAY.set(self.relay);
        // SAFETY: the caller has the baton, and `run` keeps both alive. The key is as above.
        unsafe {
            resume_numbers((*self.relay).number.get());
            Execution::enter((*self.relay).execution.get());
            libc::pthread_setspecific(*KEY, std::ptr::without_provenance(1));
            let relay = &*self.relay;
            relay.await_exit();
            relay.admit.inspect(|admit| admit(relay, &*Arc::as_ptr(&self.seat)));
        }
    }
}

/// Starts a thread that is never joined. Std's threads take a lock as they start, which a thread of
/// an instrumented program may be holding while it waits for the baton.
fn spawn_bare(task: Task) -> bool {
    extern "C" fn start(task: *mut c_void) -> *mut c_void {
        // SAFETY: it is the box that was leaked below.
        (unsafe { Box::from_raw(task.cast::<Task>()) })();
        std::ptr::null_mut()
    }
    let (mut id, task) = (0, Box::into_raw(Box::new(task)));
    // SAFETY: `id` is writable, and null asks for the usual attributes.
    unsafe { libc::pthread_create(&mut id, std::ptr::null(), start, task.cast()) == 0 }
}

impl Relay {
    fn new(
        picker: Rc<RefCell<dyn Picker>>,
        rules: Rules,
        record: &Arc<Record>,
        admit: Option<Admit>,
    ) -> (Rc<Self>, Rc<Execution>) {
        let (threads, running, handles, end, holder, absent, exiting) = Default::default();
        let (number, execution, record) =
            (Cell::new(0), Cell::new(std::ptr::null()), record.clone());
        let relay = Rc::new(Self {
            picker,
            record,
            threads,
            running,
            number,
            handles,
            end,
            execution,
            admit,
            holder,
            absent,
            exiting,
        });
        let execution = Execution::new(relay.clone(), rules, relay.record.clone());
        relay.execution.set(Rc::as_ptr(&execution));
        (relay, execution)
    }

    /// The caller must have the baton.
    pub(super) fn execution(&self) -> &Execution {
        // SAFETY: it lives for as long as any thread can have the baton.
        unsafe { &*self.execution.get() }
    }

    /// A thread gives its stack and its share of the heap back as it exits. If another ran meanwhile,
    /// addresses would differ from run to run.
    fn await_exit(&self) {
        let (process, thread) = (std::process::id(), self.exiting.take());
        // SAFETY: the signal 0 only asks whether the thread exists.
        let exists = || unsafe { libc::syscall(libc::SYS_tgkill, process, thread, 0) } == 0;
        // The first thread stays listed for good.
        while thread != 0 && thread as u32 != process && exists() {
            std::thread::yield_now();
        }
    }

    /// Makes the threads that have come back runnable.
    fn readmit(&self) {
        if self.absent.get() == 0 {
            return;
        }
        for (state, seat) in self.threads.borrow_mut().iter_mut() {
            if seat.place.compare_exchange(place::BACK, place::IN_DOORBELL, AcqRel, Relaxed).is_ok()
            {
                *state = State::Runnable;
                self.absent.set(self.absent.get() - 1);
            }
        }
    }

    fn in_state(&self, state: State) -> SmallVec<[usize; 8]> {
        self.readmit();
        let threads = self.threads.borrow();
        (0..threads.len()).filter(|&it| threads[it].0 == state).collect()
    }

    fn set_state(&self, thread: usize, state: State) -> State {
        std::mem::replace(&mut self.threads.borrow_mut()[thread].0, state)
    }

    /// With `None`, it goes to the search's own thread. The caller must then touch nothing shared.
    fn hand_to(&self, thread: Option<usize>) {
        let seat = thread.map_or(self.end.clone(), |it| self.threads.borrow()[it].1.clone());
        self.running.set(thread.unwrap_or(0));
        self.number.set(pause_numbers());
        self.record.running.store(seat.id.load(Relaxed), Relaxed);
        self.holder.store(Arc::as_ptr(&seat).cast_mut(), Release);
        seat.give();
    }

    /// Returns when the caller has the baton again.
    fn switch_to(&self, thread: usize) {
        let seat = self.threads.borrow()[self.running.get()].1.clone();
        self.hand_to(Some(thread));
        seat.take();
        resume_numbers(self.number.get());
        self.await_exit();
    }

    /// Who follows a thread that has stopped.
    fn successor(&self) -> Option<usize> {
        let runnable = self.in_state(State::Runnable);
        (!runnable.is_empty()).then(|| self.picker.borrow_mut().after_stop(&runnable))
    }

    fn end_thread(&self) {
        if self.admit.is_some() {
            self.exiting.set(rustix::thread::gettid().as_raw_pid());
        }
        self.pass_on(State::Ended);
    }

    /// Gives the baton away for the running thread, which is in this `state` from now on.
    pub(super) fn pass_on(&self, state: State) {
        self.set_state(self.running.get(), state);
        loop {
            // One that is still parked finds that nothing else can run.
            match self.successor().or_else(|| self.in_state(State::Parked).first().copied()) {
                None if self.absent.get() > 0 => {
                    self.record.note_progress();
                    std::thread::sleep(std::time::Duration::from_micros(200));
                }
                next => return self.hand_to(next),
            }
        }
    }
}

impl Engine for Relay {
    fn current(&self) -> usize {
        self.running.get()
    }

    fn spawn(&self, task: Task, _optional: bool) -> Option<usize> {
        let ((index, enter), log) = (self.adopt()?, tracing::dispatcher::get_default(Clone::clone));
        let body = move || {
            tracing::dispatcher::with_default(&log, || {
                enter();
                Execution::current().inspect(|it| it.run_task(task));
            });
            // The destructors of its thread-locals are the program's code.
            watch(true);
        };
        let has_started = if IS_INSTRUMENTED {
            spawn_bare(Box::new(body))
        } else if self.admit.is_some() {
            std::thread::Builder::new().name("doorbell-scheduled".to_owned()).spawn(body).is_ok()
        } else {
            let handle = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(body);
            handle.map(|it| self.handles.borrow_mut().push(it)).is_ok()
        };
        if !has_started {
            self.threads.borrow_mut().pop();
        }
        has_started.then_some(index)
    }

    fn adopt(&self) -> Option<(usize, Task)> {
        let (seat, mut threads) = (Arc::<Seat>::default(), self.threads.borrow_mut());
        let entry = Entry {
            relay: self,
            seat: seat.clone(),
            record: self.record.clone(),
            is_scenarios: self.admit.is_none(),
        };
        threads.push((State::Runnable, seat));
        Some((threads.len() - 1, Box::new(move || entry.enter())))
    }

    fn abandon(&self) {
        self.hand_to(None);
        loop {
            std::thread::sleep(std::time::Duration::MAX);
        }
    }

    fn has_own_threads(&self) -> bool {
        true
    }

    fn can_switch(&self) -> bool {
        self.in_state(State::Runnable).len() > 1
    }

    fn has_absent_threads(&self) -> bool {
        self.absent.get() > 0
    }

    fn has_strangers(&self) -> bool {
        let known = Vec::from_iter(self.threads.borrow().iter().map(|it| it.1.id.load(Relaxed)));
        has_other_threads(&known)
    }

    fn disown(&self, thread: usize) {
        self.set_state(thread, State::Ended);
    }

    fn switch_point(&self, object: usize, _order: Ordering) -> Point {
        let (me, runnable) = (self.running.get(), self.in_state(State::Runnable));
        let (next, mut point) = self.picker.borrow_mut().at_operation(me, object, &runnable);
        if next != me {
            self.switch_to(next);
            point = self.picker.borrow_mut().after_preemption();
        }
        self.note_effect();
        point
    }

    fn try_before(&self, point: Point) {
        self.picker.borrow_mut().try_before(point, self.running.get());
    }

    fn note_effect(&self) {
        self.picker.borrow_mut().note_effect();
    }

    fn park(&self, _has_time_out: bool) -> Parked {
        let me = self.running.get();
        self.set_state(me, State::Parked);
        self.successor().into_iter().for_each(|next| self.switch_to(next));
        match self.set_state(me, State::Runnable) {
            State::Parked => Parked::NothingElseCanRun,
            _ => Parked::Woken,
        }
    }

    fn unpark(&self, thread: usize) {
        self.set_state(thread, State::Runnable);
    }

    fn choose(&self, kind: Choice, count: usize) -> usize {
        self.picker.borrow_mut().choose(kind, count)
    }

    fn offer_pause(&self) -> Option<Pause> {
        Some(self.picker.borrow_mut().offer_pause())
    }

    fn try_pause(&self, place: u32) {
        self.picker.borrow_mut().try_pause(place);
    }
}

/// Keeps the calling thread, and those that it starts, on one core. A baton then passes with no
/// interrupt to another core, and a thread starts several times as fast.
pub(super) struct Core {
    allowed: Option<Box<rustix::thread::CpuSet>>,
    executions: u32,
}

impl Core {
    pub(super) fn new() -> Self {
        Self { allowed: rustix::thread::sched_getaffinity(None).ok().map(Box::new), executions: 0 }
    }

    /// Call it before each execution. Now and then it lets the kernel pick a core that is less busy.
    pub(super) fn settle(&mut self) {
        use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
        // Jobs that start together may start on one core.
        let is_due = self.executions.is_power_of_two() || self.executions.is_multiple_of(256);
        if let Some(allowed) = self.allowed.as_ref().filter(|_| is_due) {
            if self.executions > 0 {
                _ = sched_setaffinity(None, allowed);
                std::thread::sleep(std::time::Duration::from_micros(1));
            }
            let mut one = CpuSet::new();
            one.set(sched_getcpu());
            _ = sched_setaffinity(None, &one);
        }
        self.executions = self.executions.wrapping_add(1);
    }
}
