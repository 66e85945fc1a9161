//! Blocking, time and spin loops under a model checker.
//!
//! A checker runs all its threads as coroutines of the calling thread, so an execution's state is
//! thread-local. There is no clock: a time-out fires when no thread can run, shortest first.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use doorbell::Deadline;

use super::{Bell, Scheduler, Stamp, Task, lock, word};

/// Loads of one word, with nothing changed between them, that count as a spin loop.
const SPIN_LOADS: u32 = 3;
/// How often a spinner is let go while all else is blocked, in case its loop has a limit.
const SPIN_RETRIES: u32 = 100;
/// The bell of spinners. No real bell has this address.
const ANY_CHANGE: usize = 0;
/// Enough for unoptimised parsers and the emulator; it is committed only as it is used.
pub(crate) const STACK_BYTES: usize = 1 << 20;

/// The few operations in which loom and shuttle differ.
pub(crate) trait Checker: Sync + 'static {
    fn spawn(task: Task) -> Task;
    /// Names the calling thread within its execution.
    fn is_current() -> Box<dyn Fn() -> bool>;
    /// Returns what unparks the calling thread.
    fn unparker() -> Rc<dyn Fn()>;
    fn park();
    fn touch(word: usize, order: Ordering);
    fn fence(order: Ordering);
    fn stamp() -> Stamp {
        Stamp::default()
    }
    fn is_past(_stamp: Stamp) -> bool {
        true
    }
}

struct Thread {
    is_current: Box<dyn Fn() -> bool>,
    unpark: Rc<dyn Fn()>,
    /// The bell that it is parked on, and its time-out.
    parked: Option<(usize, Option<Duration>)>,
    timed_out: bool,
    /// Each word loaded since anything last changed, and how often.
    polls: Vec<(usize, u32)>,
}

#[derive(Default)]
struct Execution {
    threads: Vec<Thread>,
    /// Threads that are neither parked nor ended.
    running: i32,
}

thread_local!(static EXECUTION: RefCell<Execution> = RefCell::default());

/// Starts an execution, whose first thread is the caller.
pub(crate) fn begin() {
    EXECUTION.set(Execution { threads: Vec::new(), running: 1 });
}

impl Execution {
    fn release(&mut self, thread: usize) -> Rc<dyn Fn()> {
        self.threads[thread].parked = None;
        self.running += 1;
        self.threads[thread].unpark.clone()
    }

    /// Counts a thread out. If it was the last, time passes, and the returned thread times out.
    fn stop_running(&mut self) -> Option<usize> {
        self.running -= 1;
        if self.running > 0 {
            return None;
        }
        let timed = self.threads.iter().enumerate().filter_map(|(n, it)| Some((it.parked?.1?, n)));
        let (passed, first) = timed.min()?;
        for (_, left) in self.threads.iter_mut().filter_map(|thread| thread.parked.as_mut()) {
            *left = left.map(|left| left.saturating_sub(passed));
        }
        self.threads[first].timed_out = true;
        Some(first)
    }
}

/// The [`Scheduler`] of checker `C`. While a panic unwinds it stays away from the checker, which
/// would abort.
pub(crate) struct Model<C>(pub(crate) PhantomData<C>);

impl<C: Checker> Model<C> {
    fn me() -> usize {
        EXECUTION.with_borrow_mut(|execution| {
            let threads = &mut execution.threads;
            threads.iter().position(|thread| (thread.is_current)()).unwrap_or_else(|| {
                let (is_current, unpark, polls) = (C::is_current(), C::unparker(), Vec::new());
                threads.push(Thread { is_current, unpark, parked: None, timed_out: false, polls });
                threads.len() - 1
            })
        })
    }

    /// Parks until woken (true) or timed out (false).
    fn park(bell: usize, span: Option<Duration>) -> bool {
        let me = Self::me();
        let expired = EXECUTION.with_borrow_mut(|execution| {
            execution.threads[me].parked = Some((bell, span));
            execution.stop_running().map(|first| (first, execution.release(first)))
        });
        match expired {
            Some((first, unpark)) if first != me => unpark(),
            _ => {}
        }
        while EXECUTION.with_borrow(|execution| execution.threads[me].parked.is_some()) {
            C::park();
        }
        EXECUTION.with_borrow_mut(|it| !std::mem::take(&mut it.threads[me].timed_out))
    }

    fn unpark_all(bell: usize) {
        let woken: Vec<_> = EXECUTION.with_borrow_mut(|execution| {
            let on_bell = |n: &usize| execution.threads[*n].parked.is_some_and(|it| it.0 == bell);
            let threads: Vec<_> = (0..execution.threads.len()).filter(on_bell).collect();
            threads.into_iter().map(|thread| execution.release(thread)).collect()
        });
        woken.iter().for_each(|unpark| unpark());
    }
}

impl<C: Checker> Scheduler for Model<C> {
    fn is_model(&self) -> bool {
        true
    }

    fn thread(&self) -> u32 {
        if std::thread::panicking() { 0 } else { Self::me() as u32 }
    }

    fn spawn(&self, _name: &str, task: Task) -> std::io::Result<Task> {
        // Registering the parent first numbers it before its child.
        Self::me();
        let ended = Arc::new(AtomicBool::new(false));
        let flag = ended.clone();
        EXECUTION.with_borrow_mut(|execution| execution.running += 1);
        let join = Mutex::new(Some(C::spawn(Box::new(move || {
            Self::me();
            task();
            flag.store(true, Ordering::SeqCst);
            Self::unpark_all(word(&*flag));
            let expired = EXECUTION.with_borrow_mut(|it| it.stop_running().map(|n| it.release(n)));
            if let Some(unpark) = expired {
                unpark();
            }
        }))));
        Ok(Box::new(move || {
            if std::thread::panicking() {
                return;
            }
            // Parking first lets time pass while we wait. The checker's join gives the ordering.
            while !ended.load(Ordering::SeqCst) {
                Self::park(word(&*ended), None);
            }
            let join = lock(&join).take();
            join.into_iter().for_each(|join| join());
        }))
    }

    fn block(&self, bell: &Bell, deadline: Deadline, ready: &mut dyn FnMut() -> bool) -> bool {
        while !ready() {
            let span = deadline.span();
            if std::thread::panicking()
                || span == Some(Duration::ZERO)
                || !Self::park(word(bell), span)
            {
                return ready();
            }
        }
        true
    }

    fn wake(&self, bell: &Bell) {
        if !std::thread::panicking() {
            Self::unpark_all(word(bell));
        }
    }

    fn touch(&self, word: usize, order: Ordering) {
        if !std::thread::panicking() {
            C::touch(word, order);
        }
    }

    fn poll(&self, word: usize, order: Ordering) {
        if std::thread::panicking() {
            return;
        }
        let me = Self::me();
        let repeats = EXECUTION.with_borrow_mut(|execution| {
            let polls = &mut execution.threads[me].polls;
            let index = polls.iter().position(|poll| poll.0 == word).unwrap_or_else(|| {
                polls.push((word, 0));
                polls.len() - 1
            });
            polls[index].1 += 1;
            polls[index].1
        });
        // Another turn of the loop would see the same, and the search would never end.
        if repeats >= SPIN_LOADS {
            Self::park(ANY_CHANGE, (repeats < SPIN_RETRIES).then_some(Duration::from_nanos(1)));
        }
        C::touch(word, order);
    }

    fn changed(&self) {
        if !std::thread::panicking() {
            EXECUTION.with_borrow_mut(|it| it.threads.iter_mut().for_each(|it| it.polls.clear()));
            Self::unpark_all(ANY_CHANGE);
        }
    }

    fn fence(&self, order: Ordering) {
        if order != Ordering::Relaxed && !std::thread::panicking() {
            C::fence(order);
        }
    }

    fn stamp(&self) -> Stamp {
        if std::thread::panicking() { Stamp::default() } else { C::stamp() }
    }

    fn is_past(&self, stamp: Stamp) -> bool {
        std::thread::panicking() || C::is_past(stamp)
    }
}
