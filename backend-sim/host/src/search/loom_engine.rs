//! An execution on loom's own threads, for a scenario that uses loom's types.
//!
//! Only loom sees the switches and the ordering of those, so it is shown all of ours as well.
//!
//! | To get | Loom is given |
//! |---|---|
//! | An operation on one of our objects | An atomic for each object, changed with our orderings |
//! | A choice | A load of an atomic that two threads stored to with no order between them |

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, Relaxed};
use std::sync::{Arc, Mutex};

use corosensei::stack::DefaultStack;
use loom::MAX_THREADS;
use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU8;

use super::baton::STACK_BYTES;
use super::runner::succeeds;
use crate::lock;
use crate::scenario::{Choice, Engine, Execution, Parked, Point, Task};

/// A timed wait that must poll takes time to have passed after this many quiet turns.
const QUIET_TURNS: u32 = 8;
/// An operation takes one of loom's steps, and a few more to block or choose.
const MAX_STEPS: usize = 160_000;

/// What has to be fixed before an execution begins. When one turns out to need more, the search
/// starts that stage again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Setup {
    /// How many either-or choices an execution can make.
    pub(super) coins: usize,
    /// How many objects can tell loom their ordering.
    pub(super) atomics: usize,
    /// Timed waits poll, since a thread that blocks in loom's types gives no sign that it has.
    pub(super) polls_for_time_outs: bool,
    /// The program needs every thread that loom has.
    pub(super) is_short_of_threads: bool,
}

impl Setup {
    pub(super) const FIRST: Self =
        Self { coins: 0, atomics: 16, polls_for_time_outs: false, is_short_of_threads: false };
}

/// What the executions of one stage have found out.
#[derive(Clone, Copy, Debug)]
pub(super) struct Findings {
    pub(super) needed: Setup,
    /// The most choices that one execution was refused, for being past its bound.
    pub(super) choices_refused: usize,
    /// A thread is parked with a time-out.
    pub(super) has_timed_waits: bool,
}

struct Thread {
    handle: loom::thread::Thread,
    /// `Some` while it polls in place of parking: whether it has been woken.
    polling: Option<bool>,
    has_time_out: bool,
}

pub(super) struct LoomEngine {
    setup: Setup,
    findings: Arc<Mutex<Findings>>,
    threads: RefCell<Vec<Thread>>,
    has_optional_thread: Cell<bool>,
    /// The task of the thread that helped to make the coins, while it has none.
    idle_thread: RefCell<Option<Rc<RefCell<Option<Task>>>>>,
    /// Where each thread's stack began, in order of starting. Loom is slow to say which is running.
    stacks: RefCell<Vec<(usize, usize)>>,
    atomics: Vec<AtomicU8>,
    coins: Rc<[AtomicU8]>,
    coins_used: Cell<usize>,
    /// How many more unusual choices there may be.
    budget: Cell<usize>,
    /// How many more stale loads. They count apart, since one often shows only after preemptions.
    stale_budget: Cell<usize>,
    choices_refused: Cell<usize>,
    marks: RefCell<Vec<UnsafeCell<()>>>,
    operations: Cell<u64>,
}

thread_local!(static STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) });

/// Every field that `LOOM_*` variables could set is set here, since loom's limits pass silently.
pub(super) fn builder() -> loom::model::Builder {
    let mut loom = loom::model::Builder::new();
    (loom.preemption_bound, loom.max_branches) = (None, MAX_STEPS);
    (loom.max_permutations, loom.max_duration, loom.checkpoint_file) = (None, None, None);
    loom.expect_explicit_explore = true;
    loom
}

/// Runs `task` on a large stack that later executions use again. Loom's are small and always new.
pub(super) fn on_large_stack(task: impl FnOnce()) {
    let mut stack = STACKS.with_borrow_mut(Vec::pop).unwrap_or_else(|| {
        DefaultStack::new(STACK_BYTES).expect("there is memory for a thread's stack")
    });
    corosensei::on_stack(&mut stack, task);
    STACKS.with_borrow_mut(|stacks| stacks.push(stack));
}

fn stack_address() -> usize {
    let local = 0_u8;
    (&raw const local).addr()
}

impl LoomEngine {
    /// Starts an execution within `budget`. Loom must not be exploring.
    pub(super) fn begin(setup: Setup, budget: usize, findings: Arc<Mutex<Findings>>) -> Self {
        let coins = if budget == 0 { 0 } else { setup.coins };
        let engine = Self {
            setup,
            findings,
            threads: RefCell::default(),
            has_optional_thread: Cell::new(false),
            idle_thread: RefCell::default(),
            stacks: RefCell::default(),
            // Loom counts making an atomic as a write that its users must follow.
            atomics: (0..setup.atomics).map(|_| AtomicU8::new(0)).collect(),
            coins: (0..coins).map(|_| AtomicU8::new(0)).collect(),
            coins_used: Cell::new(0),
            budget: Cell::new(budget),
            stale_budget: Cell::new(budget),
            choices_refused: Cell::new(0),
            marks: RefCell::default(),
            operations: Cell::new(0),
        };
        engine.add_thread(loom::thread::current());
        if coins > 0 {
            engine.make_coins();
        }
        loom::explore();
        engine
    }

    fn make_coins(&self) {
        let (coins, first) = (self.coins.clone(), loom::thread::current());
        let task = Rc::<RefCell<Option<Task>>>::default();
        *self.idle_thread.borrow_mut() = Some(task.clone());
        let second = loom::thread::spawn(move || {
            coins.iter().for_each(|coin| coin.store(1, Relaxed));
            first.unpark();
            loom::thread::park();
            let task = task.take();
            task.into_iter().for_each(on_large_stack);
        });
        self.add_thread(second.thread().clone());
        self.coins.iter().for_each(|coin| coin.store(0, Relaxed));
        loom::thread::park();
    }

    /// Gives the thread that made the coins its task, or lets it end.
    fn employ_idle_thread(&self, task: &mut Option<Task>) -> bool {
        let Some(slot) = self.idle_thread.take() else { return false };
        *slot.borrow_mut() = task.take();
        self.threads.borrow()[1].handle.unpark();
        true
    }

    fn add_thread(&self, handle: loom::thread::Thread) -> usize {
        let mut threads = self.threads.borrow_mut();
        threads.push(Thread { handle, polling: None, has_time_out: false });
        threads.len() - 1
    }

    fn need(&self, change: impl FnOnce(&mut Setup)) {
        change(&mut lock(&self.findings).needed);
    }

    fn change_atomic(&self, object: usize, order: Ordering) {
        if object >= self.atomics.len() {
            self.need(|it| it.atomics = it.atomics.max(2 * object));
        }
        // Loom mishandles a plain load or store that races with a read-modify-write.
        self.atomics[object % self.atomics.len()].fetch_add(0, order);
    }

    fn set_time_out(&self, me: usize, has_time_out: bool) {
        let mut threads = self.threads.borrow_mut();
        if std::mem::replace(&mut threads[me].has_time_out, has_time_out) != has_time_out {
            lock(&self.findings).has_timed_waits = threads.iter().any(|it| it.has_time_out);
        }
    }

    fn poll(&self, me: usize) -> Parked {
        self.threads.borrow_mut()[me].polling = Some(false);
        let (mut quiet, mut seen) = (0, self.operations.get());
        while quiet < QUIET_TURNS && self.threads.borrow()[me].polling == Some(false) {
            loom::thread::yield_now();
            let now = self.operations.get();
            quiet = if std::mem::replace(&mut seen, now) == now { quiet + 1 } else { 0 };
        }
        match self.threads.borrow_mut()[me].polling.take() {
            Some(true) => Parked::Woken,
            _ => Parked::NothingElseCanRun,
        }
    }
}

impl Engine for LoomEngine {
    fn current(&self) -> usize {
        let here = stack_address();
        let is_ours = |it: &&(usize, usize)| it.0.wrapping_sub(here) < STACK_BYTES / 2;
        if let Some(&(_, thread)) = self.stacks.borrow().iter().rfind(is_ours) {
            return thread;
        }
        let current = loom::thread::current();
        let known = self.threads.borrow().iter().position(|it| it.handle.id() == current.id());
        known.unwrap_or_else(|| self.add_thread(current))
    }

    fn spawn(&self, task: Task, optional: bool) -> Option<usize> {
        let mut task: Option<Task> = Some(Box::new(|| Execution::run_thread(task)));
        if optional && self.setup.is_short_of_threads {
            return None;
        } else if self.employ_idle_thread(&mut task) {
            return Some(1);
        } else if self.threads.borrow().len() == MAX_THREADS {
            self.need(|it| it.is_short_of_threads |= self.has_optional_thread.get());
            return None;
        }
        self.has_optional_thread.set(self.has_optional_thread.get() | optional);
        let thread = loom::thread::spawn(move || task.into_iter().for_each(on_large_stack));
        Some(self.add_thread(thread.thread().clone()))
    }

    fn switch_point(&self, object: usize, order: Ordering) -> Point {
        self.operations.set(self.operations.get() + 1);
        self.change_atomic(object, order);
        Point::default()
    }

    fn begin_thread(&self) {
        // A thread that has ended may have had this stack.
        let here = stack_address();
        self.stacks.borrow_mut().retain(|it| it.0.abs_diff(here) >= STACK_BYTES / 2);
        let me = self.current();
        self.stacks.borrow_mut().push((here, me));
    }

    fn park(&self, has_time_out: bool) -> Parked {
        let me = self.current();
        if has_time_out && self.setup.polls_for_time_outs {
            return self.poll(me);
        }
        self.set_time_out(me, has_time_out);
        loom::thread::park();
        self.set_time_out(me, false);
        Parked::Woken
    }

    fn unpark(&self, thread: usize) {
        let thread = &mut self.threads.borrow_mut()[thread];
        match &mut thread.polling {
            Some(is_woken) => *is_woken = true,
            None => thread.handle.unpark(),
        }
    }

    fn choose(&self, kind: Choice, count: usize) -> usize {
        let budget = if kind == Choice::StaleLoad { &self.stale_budget } else { &self.budget };
        if budget.get() == 0 {
            self.choices_refused.set(self.choices_refused.get() + count - 1);
            return 0;
        }
        let toss = |_: &usize| {
            let index = self.coins_used.replace(self.coins_used.get() + 1);
            if index >= self.coins.len() {
                self.need(|it| it.coins = it.coins.max(2 * index + 8));
            }
            self.coins.get(index).is_some_and(|coin| coin.load(Relaxed) == 1)
        };
        let chosen = (1..count).find(toss).unwrap_or(0);
        budget.set(budget.get() - usize::from(chosen > 0));
        chosen
    }

    fn review(&self) {
        // After a deadlock loom has no current thread, and refuses every call.
        if !std::thread::panicking() {
            succeeds(|| _ = self.employ_idle_thread(&mut None));
        }
        let mut findings = lock(&self.findings);
        findings.choices_refused = findings.choices_refused.max(self.choices_refused.get());
    }

    fn fence(&self, order: Ordering) {
        loom::sync::atomic::fence(order);
    }

    fn order_through(&self, object: usize, order: Ordering) {
        loom::stop_exploring();
        self.change_atomic(object, order);
        loom::explore();
    }

    fn mark(&self) -> Option<u64> {
        let (cell, mut marks) = (UnsafeCell::new(()), self.marks.borrow_mut());
        cell.with_mut(|_| ());
        marks.push(cell);
        Some(marks.len() as u64 - 1)
    }

    // Loom refuses a read of a cell that is not ordered after its write.
    fn is_after(&self, _thread: usize, mark: u64) -> bool {
        succeeds(|| self.marks.borrow()[mark as usize].with(|_| ()))
    }

    fn knows_our_order(&self) -> bool {
        true
    }
}
