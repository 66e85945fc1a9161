//! POSIX's locks, conditions and semaphores, and Linux's futexes, for a thread of an execution.
//!
//! A lock or a semaphore keeps its real state, by way of libc's functions that never block. So its
//! attributes hold, and it still works after a `fork`, or for a thread that is not scheduled. Only the
//! waiting and the ordering are the execution's. Each call returns 0, or an error's number.

use std::cell::Cell;
use std::ffi::c_int;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::{Duration, Instant};

use libc::{EAGAIN, EBUSY, EDEADLK, EOWNERDEAD, ETIMEDOUT};

use crate::scenario::{Access, Choice, Execution, Hold, Line, ObjectState, Use, Wait};
use crate::sync::Operation;

/// How long a call may wait: nanoseconds since the execution began, or one of these two.
pub type Limit = i64;
/// It waits for as long as it takes.
pub const NEVER: Limit = i64::MAX;
/// It only tries.
pub const AT_ONCE: Limit = i64::MIN;

/// What a call does to the object at an address. `hooks.c` has the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
#[allow(missing_docs)]
pub enum Action {
    LockMutex,
    UnlockMutex,
    LockToRead,
    LockToWrite,
    UnlockShared,
    LockSpinning,
    UnlockSpinning,
    TakeUnit,
    GiveUnit,
    /// The operand is the mutex.
    WaitOnCondition,
    NotifyOne,
    NotifyAll,
    MeetAtBarrier,
    /// Keeps other threads out of a one-time initialisation, until `EndOnce`.
    BeginOnce,
    EndOnce,
    /// The initialisation is over already.
    PassOnce,
    /// The operand is the value that is expected.
    WaitOnFutex,
    /// The same, where another process may have the word.
    WaitOnSharedFutex,
    /// The operand is how many to wake at most. It returns how many it did.
    WakeFutex,
    /// glibc does this before it destroys a condition variable.
    AwaitNoWaiters,
}

// Where glibc keeps an object's attributes, in 32-bit words.
const MUTEX_OWNER: usize = 2;
const MUTEX_KIND: usize = 4;
const MUTEX_IS_SHARED: u32 = 128;
const CONDITION_FLAGS: usize = 9;
const SHARED_LOCK_IS_SHARED: usize = 7;
const SEMAPHORE_IS_SHARED: usize = 2;
const BARRIER_COUNT: usize = 2;
const BARRIER_IS_SHARED: usize = 3;

/// Counts the times that a thread outside the execution may have let a waiter go on.
static STRAY_WAKES: AtomicU64 = AtomicU64::new(0);

/// Has every waiter look again, which each of them must be ready to do for no reason.
pub(crate) fn wake_all_spuriously() {
    STRAY_WAKES.fetch_add(1, SeqCst);
}

/// # Safety
/// The object at `address` must have so many words, and outlive the result.
unsafe fn word<'a>(address: usize, index: usize) -> &'a AtomicU32 {
    // SAFETY: the caller's promise.
    unsafe { AtomicU32::from_ptr((address as *mut u32).add(index)) }
}

/// The flags of a condition variable: 1 if it is shared between processes, and 2 if its clock is monotonic.
unsafe fn condition_flags(condition: usize) -> u32 {
    // glibc 2.41 took two words out in front of them, and some distributions have that in older ones.
    static INDEX: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| {
        // SAFETY: both objects are initialised before they are used, and own nothing.
        unsafe {
            let (mut attributes, mut probe) = std::mem::zeroed();
            libc::pthread_condattr_init(&mut attributes);
            libc::pthread_condattr_setclock(&mut attributes, libc::CLOCK_MONOTONIC);
            libc::pthread_cond_init(&raw mut probe, &attributes);
            let is_set = |it: &usize| word(&raw mut probe as usize, *it).load(Relaxed) != 0;
            (0..size_of::<libc::pthread_cond_t>() / 4).find(is_set).unwrap_or(CONDITION_FLAGS)
        }
    });
    // SAFETY: the caller gives a condition variable.
    unsafe { word(condition, *INDEX) }.load(Relaxed)
}

/// The clock of a condition variable's deadlines.
///
/// # Safety
/// There must be one at that address.
pub unsafe fn clock_of(condition: usize) -> libc::clockid_t {
    // SAFETY: the caller's promise.
    if unsafe { condition_flags(condition) } & 2 == 0 {
        libc::CLOCK_REALTIME
    } else {
        libc::CLOCK_MONOTONIC
    }
}

/// Whether other processes meet at a barrier too, so that only libc can count the arrivals.
///
/// # Safety
/// There must be one at that address.
pub unsafe fn is_shared_barrier(barrier: usize) -> bool {
    // SAFETY: the caller's promise.
    unsafe { word(barrier, BARRIER_IS_SHARED) }.load(Relaxed) != 0
}

/// One call of the program's.
pub(crate) struct Posix {
    pub(crate) execution: Rc<Execution>,
    pub(crate) line: Line,
    pub(crate) limit: Limit,
}

/// Counts a wait for as long as it lives.
struct Counted<'a>(Option<&'a Cell<u32>>);

impl<'a> Counted<'a> {
    fn if_so(is_counted: bool, count: &'a Cell<u32>) -> Self {
        Self(is_counted.then_some(count).inspect(|it| it.set(it.get() + 1)))
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.inspect(|it| it.set(it.get() - 1));
    }
}

impl Posix {
    /// # Safety
    /// `address` and `operand` must be as libc's function for that action needs them.
    pub(crate) unsafe fn perform(&self, action: Action, address: usize, operand: usize) -> c_int {
        // SAFETY: the caller's promise.
        unsafe {
            match action {
                Action::LockMutex => self.lock_mutex(address),
                Action::UnlockMutex => self.unlock_mutex(address),
                Action::LockToRead => self.lock_shared(address, false),
                Action::LockToWrite => self.lock_shared(address, true),
                Action::UnlockShared => self.unlock_shared(address),
                Action::LockSpinning => {
                    let attempt = || libc::pthread_spin_trylock(address as _);
                    self.lock(&self.on("spin lock", address), "locks", false, &attempt)
                }
                Action::UnlockSpinning => self.unlock(
                    &self.on("spin lock", address),
                    libc::pthread_spin_unlock(address as _),
                ),
                Action::TakeUnit => self.take_unit(address),
                Action::GiveUnit => self.give_unit(address),
                Action::WaitOnCondition => self.wait_on_condition(address, operand),
                Action::NotifyOne | Action::NotifyAll => {
                    let most = if action == Action::NotifyOne { 1 } else { usize::MAX };
                    notify(&self.on("condition variable", address), most, || {
                        // A waiter that has seen its flag may destroy the variable before it is notified.
                        if let Line::Code(stack) = self.line {
                            self.execution.check_use(address..address + 1, Use::Read, || stack);
                        }
                    });
                    // For waiters that are not scheduled.
                    libc::pthread_cond_broadcast(address as _)
                }
                Action::MeetAtBarrier => {
                    self.meet(address, word(address, BARRIER_COUNT).load(Relaxed))
                }
                Action::BeginOnce | Action::EndOnce | Action::PassOnce => {
                    self.once(action, address)
                }
                Action::WaitOnFutex | Action::WaitOnSharedFutex => self.wait_on_futex(
                    word(address, 0),
                    operand as u32,
                    action != Action::WaitOnFutex,
                ),
                // The word may have been freed, so it is not touched.
                Action::WakeFutex => notify(&self.on_futex(address), operand, || ()) as c_int,
                Action::AwaitNoWaiters => {
                    let operation = self.on("condition variable", address);
                    operation.block("waits to destroy", None, &|| {
                        operation.state.waiting.borrow().is_empty()
                    });
                    0
                }
            }
        }
    }

    /// Memory is used again for objects of other kinds, so the kind is part of the key.
    fn state(&self, kind: &'static str, address: usize) -> Rc<ObjectState> {
        self.execution.object(
            1 << 63 | u64::from(kind.bytes().fold(0, u8::wrapping_add) >> 1) << 56 | address as u64,
        )
    }

    fn on(&self, kind: &'static str, address: usize) -> Operation {
        Operation::of(self.state(kind, address), self.execution.clone(), kind, self.line)
    }

    fn on_futex(&self, address: usize) -> Operation {
        let state = self.execution.atomic_at(address..address + 4);
        Operation::of(state, self.execution.clone(), "atomic", self.line)
    }

    /// Blocks until one of the `files` is ready, or the deadline.
    pub(crate) fn wait_for_files(&self, files: &[libc::pollfd]) {
        let is_ready = || {
            let mut files = files.to_vec();
            // SAFETY: the list is this long.
            unsafe { libc::poll(files.as_mut_ptr(), files.len() as _, 0) != 0 }
        };
        // Another process may be at the other end.
        let _counted = Counted::if_so(!files.is_empty(), &self.execution.process.shared_waits);
        let wait = Wait { verb: "waits for a file", subject: None, line: self.line };
        self.execution.keep_pace();
        self.execution.block(Some(wait), self.deadline(), &is_ready);
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        let since_start = Duration::from_nanos(self.limit.max(0) as u64);
        (self.limit != NEVER).then(|| self.execution.clock.start() + since_start)
    }

    /// Blocks until `ready`, or until something outside the execution may have changed the object.
    /// False at the deadline.
    fn block(
        &self,
        operation: &Operation,
        verb: &'static str,
        is_shared: bool,
        ready: &dyn Fn() -> bool,
    ) -> bool {
        let process = &self.execution.process;
        let outside = || STRAY_WAKES.load(SeqCst) + if is_shared { process.naps.get() } else { 0 };
        let (before, _counted) = (outside(), Counted::if_so(is_shared, &process.shared_waits));
        let (me, is_cancellable) = (self.execution.me(), verb == "waits on");
        let is_woken = operation.block(verb, self.deadline(), &|| {
            ready() || outside() != before || is_cancellable && self.execution.is_cancelled(me)
        });
        if !is_woken {
            operation.tell("times out on");
        }
        is_woken
    }

    /// Repeats `attempt` while it gives `EBUSY`.
    fn lock(
        &self,
        operation: &Operation,
        verb: &'static str,
        is_shared: bool,
        attempt: &dyn Fn() -> c_int,
    ) -> c_int {
        let Operation { execution, state, subject, line } = operation;
        loop {
            operation.switch_point(Access::Write);
            match attempt() {
                status @ (0 | EOWNERDEAD) => {
                    execution.acquire(state);
                    execution.note_lock();
                    execution.story.hold(Hold {
                        thread: execution.thread_number(),
                        subject: *subject,
                        line: *line,
                    });
                    operation.tell(verb);
                    return status;
                }
                EBUSY => execution.note_refusal(state),
                error => return error,
            }
            if self.limit == AT_ONCE {
                operation.tell("fails to lock");
                operation.pace_poll();
                return EBUSY;
            }
            // A thread that is not scheduled unlocks unseen as it waits on a condition.
            let news = || (state.changes(), execution.process.naps.get());
            let before = news();
            if !self.block(operation, "waits to lock", is_shared, &|| news() != before) {
                return ETIMEDOUT;
            }
        }
    }

    /// `status` is that of the real unlocking.
    fn unlock(&self, operation: &Operation, status: c_int) -> c_int {
        if status == 0 {
            self.execution.release(&operation.state);
            self.let_go(operation);
        }
        status
    }

    fn let_go(&self, Operation { execution, state, subject, .. }: &Operation) {
        if let Some(line) = execution.story.let_go(execution.thread_number(), *subject) {
            execution.tell("unlocks", Some(*subject), (None, ""), line);
        }
        execution.note_unlock(state);
    }

    unsafe fn lock_mutex(&self, mutex: usize) -> c_int {
        // SAFETY: the caller gives a mutex.
        let [owner, kind] =
            [MUTEX_OWNER, MUTEX_KIND].map(|it| unsafe { word(mutex, it) }.load(Relaxed));
        if self.limit != AT_ONCE
            && kind as c_int & 3 == libc::PTHREAD_MUTEX_ERRORCHECK
            && owner as c_int == rustix::thread::gettid().as_raw_pid()
        {
            return EDEADLK;
        }
        // SAFETY: as above.
        let attempt = || unsafe { libc::pthread_mutex_trylock(mutex as _) };
        self.lock(&self.on("mutex", mutex), "locks", kind & MUTEX_IS_SHARED != 0, &attempt)
    }

    unsafe fn unlock_mutex(&self, mutex: usize) -> c_int {
        // SAFETY: the caller gives a mutex.
        self.unlock(&self.on("mutex", mutex), unsafe { libc::pthread_mutex_unlock(mutex as _) })
    }

    /// Readers release into a state of their own, which only writers acquire.
    unsafe fn lock_shared(&self, lock: usize, writes: bool) -> c_int {
        let (verb, attempt) = match writes {
            true => ("write-locks", libc::pthread_rwlock_trywrlock as unsafe extern "C" fn(_) -> _),
            false => ("read-locks", libc::pthread_rwlock_tryrdlock as _),
        };
        let operation = self.on("read-write lock", lock);
        // SAFETY: the caller gives a read-write lock.
        let status = unsafe {
            let is_shared = word(lock, SHARED_LOCK_IS_SHARED).load(Relaxed) != 0;
            self.lock(&operation, verb, is_shared, &|| attempt(lock as _))
        };
        if status == 0 {
            operation.state.holders.set((0, writes));
            if writes {
                self.execution.acquire(&self.state("read-write lock", lock + 1));
            }
        }
        status
    }

    unsafe fn unlock_shared(&self, lock: usize) -> c_int {
        let operation = self.on("read-write lock", lock);
        let has_read = !operation.state.holders.get().1;
        self.execution.release(&self.state("read-write lock", lock + usize::from(has_read)));
        // SAFETY: the caller gives a read-write lock.
        let status = unsafe { libc::pthread_rwlock_unlock(lock as _) };
        self.let_go(&operation);
        status
    }

    /// glibc keeps the value in the first word.
    unsafe fn take_unit(&self, semaphore: usize) -> c_int {
        let operation = self.on("semaphore", semaphore);
        // SAFETY: the caller gives a semaphore.
        let [value, is_shared] = [0, SEMAPHORE_IS_SHARED].map(|it| unsafe { word(semaphore, it) });
        loop {
            operation.switch_point(Access::Write);
            // SAFETY: as above.
            if unsafe { libc::sem_trywait(semaphore as _) } == 0 {
                self.execution.acquire(&operation.state);
                self.execution.note_change();
                operation.tell("takes from");
                return 0;
            } else if self.limit == AT_ONCE {
                operation.pace_poll();
                return EAGAIN;
            }
            let _counted = self.count_as_interruptible();
            if !self.block(&operation, "waits on", is_shared.load(Relaxed) != 0, &|| {
                value.load(SeqCst) != 0
            }) {
                return ETIMEDOUT;
            } else if self.execution.is_cancelled(self.execution.me()) {
                self.execution.set_cancelled(self.execution.me(), false);
                return libc::EINTR;
            }
        }
    }

    /// A runtime's wait is taken not to be one that the program's handlers end.
    fn count_as_interruptible(&self) -> Counted<'_> {
        Counted::if_so(
            !self.execution.is_in_whole_call(),
            &self.execution.process.interruptible_waits,
        )
    }

    unsafe fn give_unit(&self, semaphore: usize) -> c_int {
        let operation = self.on("semaphore", semaphore);
        operation.switch_point(Access::Write);
        // SAFETY: the caller gives a semaphore.
        if unsafe { libc::sem_post(semaphore as _) } != 0 {
            return libc::EOVERFLOW;
        }
        self.execution.release(&operation.state);
        operation.tell("notifies");
        operation.announce_change();
        0
    }

    unsafe fn wait_on_condition(&self, condition: usize, mutex: usize) -> c_int {
        let operation = self.on("condition variable", condition);
        operation.switch_point(Access::Write);
        // SAFETY: the caller gives a condition variable and a mutex.
        unsafe {
            let status = self.unlock_mutex(mutex);
            if status != 0 {
                return status;
            }
            let status =
                self.await_notification(&operation, condition_flags(condition) & 1 != 0, &|| false);
            let again = Self { execution: self.execution.clone(), line: self.line, limit: NEVER };
            Some(again.lock_mutex(mutex)).filter(|&it| it != 0).unwrap_or(status)
        }
    }

    /// It orders nothing.
    fn wait_on_futex(&self, word: &AtomicU32, expected: u32, is_shared: bool) -> c_int {
        let operation = self.on_futex(word.as_ptr().addr());
        operation.switch_point(Access::Write);
        let value = word.load(SeqCst);
        self.execution.see_newest(&operation.state, value.into());
        if value != expected {
            return EAGAIN;
        }
        // A signal's handler wakes unseen, so after a wait for one, a new value is taken for a wake.
        let (naps, _counted) = (&self.execution.process.naps, self.count_as_interruptible());
        let before = naps.get();
        self.await_notification(&operation, is_shared, &|| {
            naps.get() != before && word.load(SeqCst) != expected
        })
    }

    fn await_notification(
        &self,
        operation: &Operation,
        is_shared: bool,
        or: &dyn Fn() -> bool,
    ) -> c_int {
        let Operation { execution, state, .. } = operation;
        if execution.is_spurious(state, 1) {
            operation.tell("wakes spuriously from");
            return 0;
        }
        let me = execution.me();
        state.waiting.borrow_mut().push(me);
        let is_woken = self.block(operation, "waits on", is_shared, &|| {
            !state.waiting.borrow().contains(&me) || or()
        });
        state.waiting.borrow_mut().retain(|&it| it != me);
        execution.set_cancelled(me, false);
        if is_woken { 0 } else { ETIMEDOUT }
    }

    /// A round's arrivals release into one of two states in turns, since a fast thread may arrive for the next.
    fn meet(&self, barrier: usize, count: u32) -> c_int {
        let operation = self.on("barrier", barrier);
        let Operation { execution, state, .. } = &operation;
        operation.switch_point(Access::Write);
        let (round, arrived) = (state.changes(), state.holders.get().0 + 1);
        let arrivals = self.state("barrier", barrier + 1 + (round % 2) as usize);
        execution.release(&arrivals);
        let is_last = arrived == count as usize;
        state.holders.set((if is_last { 0 } else { arrived }, false));
        if is_last {
            operation.tell("opens");
            operation.announce_change();
        }
        operation.block("waits at", None, &|| state.changes() != round);
        execution.acquire(&arrivals);
        if is_last { libc::PTHREAD_BARRIER_SERIAL_THREAD } else { 0 }
    }

    fn once(&self, action: Action, address: usize) -> c_int {
        if action == Action::PassOnce {
            self.execution.acquire(&self.state("once", address));
            return 0;
        }
        let operation = self.on("once", address);
        let holders = &operation.state.holders;
        if action == Action::EndOnce {
            holders.set((0, false));
            return self.unlock(&operation, 0);
        }
        self.lock(&operation, "locks", false, &|| {
            if holders.replace((1, true)).1 { EBUSY } else { 0 }
        })
    }
}

/// Wakes at `most` so many of the object's waiters, and returns how many.
fn notify(operation: &Operation, most: usize, touch: impl FnOnce()) -> usize {
    let Operation { execution, state, .. } = operation;
    operation.switch_point(Access::Write);
    touch();
    let waiting = state.waiting.borrow().len();
    let count = waiting.min(most);
    operation.tell_with("notifies", None, if count == 0 { "nobody is waiting" } else { "" });
    for woken in 0..count {
        let index =
            if count == waiting { 0 } else { execution.choose(Choice::Spurious, waiting - woken) };
        let thread = state.waiting.borrow_mut().remove(index);
        execution.let_go_on(thread);
        execution.show_newest_to(thread, state);
    }
    execution.wake_others();
    count
}
