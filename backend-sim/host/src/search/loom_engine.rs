//! Loom as the engine of one execution.
//!
//! Loom tries another schedule wherever it sees two threads race for one of its objects. It knows
//! nothing of what our waits order, so it is shown only the races that we find, on stand-ins. These
//! are condition variables, since notifying one that nobody waits on orders nothing.
//!
//! | To get | Loom is given |
//! |---|---|
//! | A place to come back to | A stand-in for each other thread, which the running one notifies |
//! | Another thread to run there | A notification of that thread's stand-in |
//! | A choice | A load of an atomic that two threads stored to with no order between them |
//! | A scenario's use of loom's own types | An atomic for each object, changed with our orderings |
//!
//! Loom's own bound, once reached, also stops it choosing which thread follows one that blocks. So
//! preemptions are counted here, unless the scenario uses loom's types, whose switches only it sees.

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
use crate::scenario::{Choice, Engine, Parked, Point, Task};

/// A timed wait that must poll takes time to have passed after this many quiet turns.
const QUIET_TURNS: u32 = 8;
/// Loom counts each thread's steps in 16 bits.
const MAX_THREAD_STEPS: usize = 60_000;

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
    /// A race was left as it was, for being past the bound.
    pub(super) has_refused_race: bool,
    /// A thread is parked with a time-out.
    pub(super) has_timed_waits: bool,
}

struct Thread {
    handle: loom::thread::Thread,
    /// `Some` while it polls in place of parking: whether it has been woken.
    polling: Option<bool>,
    has_time_out: bool,
    steps: usize,
}

/// One thread's run, from one switch to the next.
#[derive(Clone, Copy, Default)]
struct Turn {
    thread: usize,
    /// The place where it began.
    start: Option<u32>,
    /// Until it has, to preempt it is no different from never having switched to it.
    has_had_effect: bool,
    /// If another thread runs now, that is a preemption.
    is_at_operation: bool,
}

pub(super) struct LoomEngine {
    setup: Setup,
    findings: Arc<Mutex<Findings>>,
    threads: RefCell<Vec<Thread>>,
    has_optional_thread: Cell<bool>,
    /// The task of the thread that helped to make the coins, while it has none.
    idle_thread: RefCell<Option<Rc<RefCell<Option<Task>>>>>,
    /// The stand-ins of each place.
    places: RefCell<Vec<Rc<[Condvar; MAX_THREADS]>>>,
    /// Where each thread's stack began, in order of starting. Loom is slow to say which is running.
    stacks: RefCell<Vec<(usize, usize)>>,
    turn: Cell<Turn>,
    is_full: Cell<bool>,
    /// The highest number of any of our objects.
    last_object: Cell<usize>,
    atomics: Vec<AtomicU8>,
    coins: Rc<[AtomicU8]>,
    coins_used: Cell<usize>,
    /// How many more preemptions and unusual choices there may be.
    budget: Cell<usize>,
    /// How many more stale loads. They count apart, since one often shows only after preemptions.
    stale_budget: Cell<usize>,
    is_bounded: bool,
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
            places: RefCell::default(),
            stacks: RefCell::default(),
            turn: Cell::default(),
            is_full: Cell::new(false),
            last_object: Cell::new(0),
            // Loom counts making an atomic as a write that its users must follow.
            atomics: (0..setup.atomics).map(|_| AtomicU8::new(0)).collect(),
            coins: (0..coins).map(|_| AtomicU8::new(0)).collect(),
            coins_used: Cell::new(0),
            budget: Cell::new(budget),
            stale_budget: Cell::new(budget),
            is_bounded: budget < usize::MAX,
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
        threads.push(Thread { handle, polling: None, has_time_out: false, steps: 0 });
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

    /// Notifies `stand_ins`, with no switch. Loom takes that to be at the last place that could have.
    fn notify<'a>(&self, me: usize, stand_ins: impl Iterator<Item = &'a Condvar>) {
        loom::stop_exploring();
        let steps = stand_ins.map(Condvar::notify_one).count();
        loom::explore();
        let thread = &mut self.threads.borrow_mut()[me];
        thread.steps += steps + 1;
        self.is_full.set(self.is_full.get() || thread.steps > MAX_THREAD_STEPS);
    }

    /// Makes the present a place to come back to. If it `may_switch`, other threads may run first.
    fn add_place(&self, me: usize, may_switch: bool) -> u32 {
        let stand_ins = Rc::new(std::array::from_fn(|_| Condvar::new()));
        self.count_objects(MAX_THREADS);
        self.places.borrow_mut().push(Rc::clone(&stand_ins));
        let place = self.places.borrow().len() as u32 - 1;
        let mut others = (0..MAX_THREADS).filter(|&it| it != me).map(|it| &stand_ins[it]);
        if may_switch {
            others.next().into_iter().for_each(Condvar::notify_one);
        }
        self.notify(me, others);
        place
    }

    /// The caller is running again, from `place`.
    fn begin_turn(&self, thread: usize, place: u32) {
        let last = self.turn.replace(Turn { thread, start: Some(place), ..Turn::default() });
        self.budget.set(self.budget.get().saturating_sub(last.is_at_operation.into()));
    }

    /// The caller has started or been woken.
    fn resume(&self, me: usize) {
        if !self.knows_our_order() && self.turn.get().thread != me {
            self.begin_turn(me, self.add_place(me, false));
        }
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

    fn switch_point(&self, object: usize, order: Ordering) -> Point {
        self.operations.set(self.operations.get() + 1);
        self.last_object.set(self.last_object.get().max(object));
        if self.knows_our_order() {
            self.change_atomic(object, order);
            return Point::default();
        }
        let (me, turn) = (self.current(), self.turn.get());
        let mut point = Point { turn: turn.start, ..Point::default() };
        if turn.has_had_effect && self.budget.get() == 0 {
            point.is_past_bound = true;
        } else if turn.has_had_effect {
            self.turn.set(Turn { is_at_operation: true, ..turn });
            let place = self.add_place(me, true);
            if self.turn.get().thread == me {
                self.turn.set(turn);
                point.operation = Some(place);
            } else {
                self.begin_turn(me, place);
                point.turn = Some(place);
            }
        }
        self.note_effect();
        point
    }

    fn try_before(&self, Point { operation, turn, is_past_bound }: Point) {
        if std::thread::panicking() {
            return;
        } else if is_past_bound {
            lock(&self.findings).has_refused_race = true;
        }
        // To run before the whole turn takes no preemption, which may leave one for later.
        let turn = turn.filter(|_| self.is_bounded || operation.is_none());
        let (me, places) = (self.current(), self.places.borrow());
        self.notify(me, turn.into_iter().chain(operation).map(|it| &places[it as usize][me]));
    }

    fn begin_thread(&self) {
        // A thread that has ended may have had this stack.
        let here = stack_address();
        self.stacks.borrow_mut().retain(|it| it.0.abs_diff(here) >= STACK_BYTES / 2);
        let me = self.current();
        self.stacks.borrow_mut().push((here, me));
        self.resume(me);
    }

    fn note_effect(&self) {
        self.turn.set(Turn { has_had_effect: true, ..self.turn.get() });
    }

    fn is_full(&self) -> bool {
        self.is_full.get()
    }

    fn park(&self, has_time_out: bool) -> Parked {
        let me = self.current();
        if has_time_out && self.setup.polls_for_time_outs {
            return self.poll(me);
        }
        self.set_time_out(me, has_time_out);
        loom::thread::park();
        self.set_time_out(me, false);
        self.resume(me);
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
            findings.needed.atomics = 2 * self.last_object.get() + 16;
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
