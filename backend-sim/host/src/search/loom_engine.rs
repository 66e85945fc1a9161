//! Loom as the engine of one execution.
//!
//! Loom picks schedules from the conflicts that it sees, so each of our objects has stand-ins that
//! conflict as it does. They are condition variables, since notifying one that nobody waits on
//! orders nothing, and since any thread may make one at any time.
//!
//! | To get | Loom is given |
//! |---|---|
//! | Reads that commute | One stand-in for each thread. A read uses its own, and a write all. |
//! | A choice | A load of an atomic that two threads stored to with no order between them |
//! | A scenario's use of loom's own types | An atomic for each object, changed with our orderings |

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::Ordering::{self, Relaxed};
use std::sync::{Arc, Mutex};

use corosensei::stack::DefaultStack;
use loom::MAX_THREADS;
use loom::cell::UnsafeCell;
use loom::sync::Condvar;
use loom::sync::atomic::AtomicU8;

use super::loom_text::count_objects;
use super::runner::{STACK_BYTES, succeeds};
use crate::lock;
use crate::scenario::{Access, Choice, Engine, Parked, Task};

/// A timed wait that must poll takes time to have passed after this many quiet turns.
const QUIET_TURNS: u32 = 8;

/// What has to be fixed before an execution begins. When one turns out to need more, the search
/// starts that stage again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Setup {
    /// How many either-or choices an execution can make.
    pub(super) coins: usize,
    /// How many objects can tell loom their ordering. It is 0 unless the scenario uses loom's types.
    pub(super) atomics: usize,
    /// Timed waits poll, since a thread that blocks in loom's types gives no sign that it has.
    pub(super) polls_for_time_outs: bool,
    /// The program needs every thread that loom has.
    pub(super) is_short_of_threads: bool,
}

/// What the executions of one stage have found out.
#[derive(Clone, Copy, Debug, Default)]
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
    stand_ins: RefCell<Vec<Rc<[Condvar]>>>,
    atomics: Vec<AtomicU8>,
    coins: Rc<[AtomicU8]>,
    coins_used: Cell<usize>,
    choices_left: Cell<usize>,
    choices_refused: Cell<usize>,
    marks: RefCell<Vec<UnsafeCell<()>>>,
    /// How many of loom's objects are ours.
    objects: Cell<usize>,
    operations: Cell<u64>,
}

thread_local!(static STACKS: RefCell<Vec<DefaultStack>> = const { RefCell::new(Vec::new()) });

/// Runs `task` on a large stack that later executions use again. Loom's are small and always new.
pub(super) fn on_large_stack(task: impl FnOnce()) {
    let mut stack = STACKS.with_borrow_mut(Vec::pop).unwrap_or_else(|| {
        DefaultStack::new(STACK_BYTES).expect("there is memory for a thread's stack")
    });
    corosensei::on_stack(&mut stack, task);
    STACKS.with_borrow_mut(|stacks| stacks.push(stack));
}

impl LoomEngine {
    /// Starts an execution that may make `choices` unusual choices. Loom must not be exploring.
    pub(super) fn begin(setup: Setup, choices: usize, findings: Arc<Mutex<Findings>>) -> Self {
        let coins = if choices == 0 { 0 } else { setup.coins };
        let engine = Self {
            setup,
            findings,
            threads: RefCell::default(),
            has_optional_thread: Cell::new(false),
            idle_thread: RefCell::default(),
            stand_ins: RefCell::default(),
            // Loom counts making an atomic as a write that its users must follow.
            atomics: (0..setup.atomics).map(|_| AtomicU8::new(0)).collect(),
            coins: (0..coins).map(|_| AtomicU8::new(0)).collect(),
            coins_used: Cell::new(0),
            choices_left: Cell::new(choices),
            choices_refused: Cell::new(0),
            marks: RefCell::default(),
            objects: Cell::new(setup.atomics + coins),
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
        self.count_objects(1);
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

    fn count_objects(&self, count: usize) {
        self.objects.set(self.objects.get() + count);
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
        let current = loom::thread::current();
        let known = self.threads.borrow().iter().position(|it| it.handle.id() == current.id());
        known.unwrap_or_else(|| self.add_thread(current))
    }

    fn spawn(&self, task: Task, optional: bool) -> Option<usize> {
        let mut task = Some(task);
        if optional && self.setup.is_short_of_threads {
            return None;
        } else if self.employ_idle_thread(&mut task) {
            return Some(1);
        } else if self.threads.borrow().len() == MAX_THREADS {
            self.need(|it| it.is_short_of_threads |= self.has_optional_thread.get());
            return None;
        }
        self.has_optional_thread.set(self.has_optional_thread.get() | optional);
        self.count_objects(1);
        let thread = loom::thread::spawn(move || task.into_iter().for_each(on_large_stack));
        Some(self.add_thread(thread.thread().clone()))
    }

    fn switch_point(&self, object: usize, access: Access, order: Ordering) {
        self.operations.set(self.operations.get() + 1);
        if self.knows_our_order() {
            return self.change_atomic(object, order);
        }
        let mut all = self.stand_ins.borrow_mut();
        if all.len() <= object {
            all.resize_with(object + 1, Rc::default);
        }
        if all[object].is_empty() {
            let count = if access == Access::Exclusive { 1 } else { MAX_THREADS };
            all[object] = (0..count).map(|_| Condvar::new()).collect();
            self.count_objects(count);
        }
        let stand_ins = all[object].clone();
        drop(all);
        let own = if stand_ins.len() == 1 { 0 } else { self.current() };
        stand_ins[own].notify_one();
        if access != Access::Read && stand_ins.len() > 1 {
            // Loom moves a switch that it wants among these to just before the first.
            loom::stop_exploring();
            (0..MAX_THREADS).filter(|&it| it != own).for_each(|it| stand_ins[it].notify_one());
            loom::explore();
        }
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

    fn choose(&self, _kind: Choice, count: usize) -> usize {
        if self.choices_left.get() == 0 {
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
        self.choices_left.set(self.choices_left.get() - usize::from(chosen > 0));
        chosen
    }

    fn review(&self) {
        let is_all_ours = || count_objects() == Some(self.objects.replace(self.objects.get() + 1));
        let mut is_mixed = false;
        // After a deadlock loom has no current thread, and refuses every call.
        if !std::thread::panicking() {
            succeeds(|| {
                self.employ_idle_thread(&mut None);
                is_mixed = !self.knows_our_order() && !is_all_ours();
            });
        }
        let mut findings = lock(&self.findings);
        findings.choices_refused = findings.choices_refused.max(self.choices_refused.get());
        if is_mixed {
            findings.needed.atomics = 2 * self.stand_ins.borrow().len() + 16;
        }
    }

    fn fence(&self, order: Ordering) {
        if self.knows_our_order() {
            loom::sync::atomic::fence(order);
        }
    }

    fn order_through(&self, object: usize, order: Ordering) {
        loom::stop_exploring();
        self.change_atomic(object, order);
        loom::explore();
    }

    fn mark(&self) -> Option<u64> {
        self.knows_our_order().then(|| {
            let (cell, mut marks) = (UnsafeCell::new(()), self.marks.borrow_mut());
            cell.with_mut(|_| ());
            marks.push(cell);
            marks.len() as u64 - 1
        })
    }

    // Loom refuses a read of a cell that is not ordered after its write.
    fn is_after(&self, _thread: usize, mark: u64) -> bool {
        succeeds(|| self.marks.borrow()[mark as usize].with(|_| ()))
    }

    fn knows_our_order(&self) -> bool {
        !self.atomics.is_empty()
    }
}
