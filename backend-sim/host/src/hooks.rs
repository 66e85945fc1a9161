//! What instrumented code calls under a search, by way of `hooks.c` in the `doorbell` command.
//!
//! A lock, channel or `Arc` of Rust's is only atomics and a futex, and C's locks are in `posix`.
//! They go through the same operations as the stand-ins, and so the same memory model.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};
use std::ops::Range;
use std::rc::Rc;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};
use std::time::Duration;

use crate::Hidden;
use crate::order::{Owner, acquires, releases};
use crate::posix::{Action, Limit, NEVER, Posix};
use crate::scenario::{
    CallStack, Caller, Cause, Execution, Failure, Frame, Goal, Line, Request, Role, Task, Use, Wait,
};
use crate::shared::border;
use crate::sync::Operation;
use crate::sync::atomic::operations::{name, remark};

const FRAMES: usize = 256;
/// In a process, so many plain accesses count as one operation, so that a loop on them lets others run.
const ACCESSES_PER_OPERATION: u32 = 64;

/// See [`Listener::access`](crate::process::Listener::access).
pub type OnAccess = fn(Range<usize>, bool, &dyn Fn() -> Vec<u64>) -> bool;
/// The `access` and `atomic` of a process's [`Listener`](crate::process::Listener).
type Listener = (OnAccess, fn(usize, bool, bool));
pub(crate) static LISTENER: OnceLock<Listener> = OnceLock::new();

// These three, and the numbers that they hold, are as `hooks.c` declares them.

#[repr(C)]
struct Stack {
    depth: usize,
    numbered: usize,
    callers: [usize; FRAMES],
    numbers: [CallStack; FRAMES],
}

#[repr(C)]
struct Atomic {
    address: *mut u8,
    operand: u64,
    expected: u64,
    size: c_int,
    operation: c_int,
    order: c_int,
    failure_order: c_int,
}

#[repr(C)]
pub(crate) struct Hooks {
    is_followed: extern "C" fn() -> bool,
    access: extern "C" fn(*mut Stack, usize, usize, c_int),
    atomic: extern "C" fn(*mut Stack, &Atomic) -> u64,
    fence: extern "C" fn(*mut Stack, c_int),
    posix: extern "C" fn(*mut Stack, Action, usize, usize, Limit) -> c_int,
    clock_of: extern "C" fn(usize) -> libc::clockid_t,
    spawn: extern "C" fn(*mut Stack, &mut usize) -> Box<Task>,
    enter: extern "C" fn(Box<Task>),
    join: extern "C" fn(*mut Stack, usize),
    sleep: extern "C" fn(*mut Stack, i64),
    yield_now: extern "C" fn(*mut Stack),
    now: extern "C" fn() -> i64,
    refuse: extern "C" fn(*mut Stack, *const c_char),
}

pub(crate) static HOOKS: Hooks = Hooks {
    is_followed,
    access,
    atomic,
    fence,
    posix,
    clock_of,
    spawn,
    enter,
    join,
    sleep,
    yield_now,
    now,
    refuse,
};

/// Makes this process one whose children run executions. False if it cannot be.
pub(crate) fn begin_search() -> bool {
    #[cfg(doorbell_instrumented)]
    #[allow(improper_ctypes, reason = "C only passes the box on")]
    unsafe extern "C" {
        safe fn doorbell_begin_search_v2(hooks: &'static Hooks) -> bool;
    }
    #[cfg(not(doorbell_instrumented))]
    fn doorbell_begin_search_v2(_: &'static Hooks) -> bool {
        false
    }
    doorbell_begin_search_v2(&HOOKS)
}

fn execution() -> Rc<Execution> {
    Execution::current().expect("only the threads of an execution are watched")
}

/// Numbers the frames that have changed since the last time.
///
/// The hook's own calls of instrumented code change the stack, so it is reached only by a pointer.
fn number(stack: *mut Stack, execution: &Execution) -> CallStack {
    // SAFETY: it is the calling thread's own, and no reference to it is made.
    unsafe {
        let depth = (*stack).depth.min(FRAMES);
        let at = move |depth: usize| {
            depth.checked_sub(1).map_or(CallStack::default(), |it| (*stack).numbers[it])
        };
        for index in (*stack).numbered..depth {
            (*stack).numbers[index] = execution.call_stack(at(index), (*stack).callers[index]);
            (*stack).numbered = index + 1;
        }
        at(depth)
    }
}

fn begin(stack: *mut Stack) -> (Rc<Execution>, Line) {
    let execution = execution();
    let line = Line::Code(number(stack, &execution));
    (execution, line)
}

fn operation_on(bytes: Range<usize>, stack: *mut Stack) -> Operation {
    let (execution, line) = begin(stack);
    Operation::of(execution.atomic_at(bytes), execution, "atomic", line)
}

/// C's `memory_order`, of which `consume` is taken as `acquire`. GCC keeps hints in the high bits.
fn ordering(order: c_int) -> Ordering {
    [Relaxed, Acquire, Acquire, Release, AcqRel, SeqCst][(order as usize & 0xff).min(5)]
}

extern "C" fn access(stack: *mut Stack, address: usize, size: usize, kind: c_int) {
    thread_local!(static ACCESSES: Cell<u32> = const { Cell::new(0) });
    let _hidden = Hidden::if_scheduled();
    const UNMAP: c_int = 3;
    if kind == UNMAP {
        return execution().forget_memory(address..address + size);
    }
    let (execution, kind) = (execution(), [Use::Read, Use::Write, Use::Free][kind as usize]);
    let (bytes, stack) = (address..address + size, || number(stack, &execution));
    let Some((listener, _)) = LISTENER.get().filter(|_| execution.is_process()) else {
        return execution.check_use(bytes, kind, stack);
    };
    let addresses = || stack().return_addresses().map(|it| it as u64).collect();
    if kind == Use::Free {
        execution.check_use(bytes.clone(), kind, stack);
        return execution.forget_memory(bytes);
    } else if !listener(bytes.clone(), kind == Use::Write, &addresses) {
        execution.check_use(bytes, kind, stack);
    }
    if ACCESSES.replace(ACCESSES.get().wrapping_add(1)).is_multiple_of(ACCESSES_PER_OPERATION) {
        execution.record.note_progress();
        execution.keep_pace();
    }
}

/// A new thread of a process may have the stack and the thread-locals of one that has ended.
pub(crate) fn forget_stack(execution: &Execution) {
    let (mut start, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: the attributes are read only if they were filled in, and are then destroyed.
    unsafe {
        let mut attributes = std::mem::zeroed();
        if libc::pthread_getattr_np(libc::pthread_self(), &mut attributes) == 0 {
            libc::pthread_attr_getstack(&attributes, &mut start, &mut size);
            libc::pthread_attr_destroy(&mut attributes);
        }
    }
    execution.forget_memory(start.addr()..start.addr() + size);
}

extern "C" fn is_followed() -> bool {
    border::is_in_program()
}

impl Atomic {
    const LOAD: c_int = 0;
    const STORE: c_int = 1;
    const COMPARE_EXCHANGE: c_int = 9;

    fn bytes(&self) -> Range<usize> {
        self.address.addr()..self.address.addr() + self.size as usize
    }

    /// Stores any `new` value, and returns what the word then holds.
    fn touch(&self, new: Option<u64>) -> u64 {
        macro_rules! touch {
            ($atomic:ty) => {{
                // SAFETY: the program is making an atomic access of this size there.
                let word = unsafe { <$atomic>::from_ptr(self.address.cast()) };
                new.inspect(|&new| word.store(new as _, SeqCst));
                word.load(SeqCst).into()
            }};
        }
        match self.size {
            1 => touch!(AtomicU8),
            2 => touch!(AtomicU16),
            4 => touch!(AtomicU32),
            _ => touch!(AtomicU64),
        }
    }

    /// What it stores over `old`.
    fn result(&self, old: u64) -> Option<u64> {
        let operand = self.operand;
        match self.operation {
            3 => Some(old.wrapping_add(operand)),
            4 => Some(old.wrapping_sub(operand)),
            5 => Some(old & operand),
            6 => Some(old | operand),
            7 => Some(old ^ operand),
            8 => Some(!(old & operand)),
            Self::COMPARE_EXCHANGE => (old == self.expected).then_some(operand),
            _ => Some(operand),
        }
    }
}

extern "C" fn atomic(stack: *mut Stack, atomic: &Atomic) -> u64 {
    let _hidden = Hidden::if_scheduled();
    let operation = operation_on(atomic.bytes(), stack);
    let Operation { execution, state, subject, line } = &operation;
    follow_panic(execution, *line);
    let (order, on_failure) = (ordering(atomic.order), ordering(atomic.failure_order));
    let caller = Caller { line: *line, subject: Some(*subject) };
    let (request, peek) = (Request { order, is_flag: true, caller }, &|| atomic.touch(None));
    let (found, new) = if atomic.operation == Atomic::LOAD {
        (execution.load(state, request, Goal::Any, peek).expect("any value will do"), None)
    } else {
        let failure =
            Failure { order: on_failure, is_caused_by: &|it| atomic.result(it).is_none() };
        let how = (request, (atomic.operation != Atomic::STORE).then_some(failure));
        let idle = Cell::default();
        let (found, new) = execution.change(state, how, peek, || {
            idle.set(execution.idle_counts());
            let old = peek();
            (old, atomic.result(old).map(|new| atomic.touch(Some(new))))
        });
        new.inspect(|&new| {
            execution.note_replacement(atomic.address.addr(), (found.value, new), idle.get())
        });
        (found, new)
    };
    if let Some((_, listener)) =
        LISTENER.get().filter(|_| execution.is_process() && !execution.is_in_whole_call())
    {
        let order =
            if new.is_none() && atomic.operation != Atomic::LOAD { on_failure } else { order };
        let has_acquired = atomic.operation != Atomic::STORE && acquires(order);
        listener(atomic.address.addr(), has_acquired, new.is_some() && releases(order));
    }
    let (verb, remark) = match (atomic.operation, new) {
        (Atomic::LOAD, _) => ("loads", remark(found, order)),
        (Atomic::STORE, _) => ("stores to", name(order)),
        (_, Some(_)) => ("updates", name(order)),
        (_, None) => ("fails to update", remark(found, on_failure)),
    };
    // A larger value may be an address, which would differ from run to run.
    let shown = u32::try_from(new.unwrap_or(found.value)).ok();
    operation.tell_with(verb, shown.map(Into::into), remark);
    if let Line::Code(stack) = *line {
        let kind = if new.is_some() { Use::AtomicWrite } else { Use::AtomicRead };
        execution.check_use(atomic.bytes(), kind, || stack);
    }
    // A spin lock polls by a read-modify-write that changes nothing.
    if atomic.operation > Atomic::STORE && new.is_none_or(|new| new == found.value) {
        operation.pace_poll();
    }
    found.value
}

/// Fails the execution if a panic has ended a thread, since an ignored `join` would hide that.
///
/// The last atomic of an unwinding is where it is caught, and std counts one panic less. If the
/// program has no frame there, the catcher is the start of the thread.
fn follow_panic(execution: &Execution, line: Line) {
    thread_local!(static UNWOUND_TO: Cell<Option<Line>> = const { Cell::new(None) });
    let caught_at = UNWOUND_TO.replace(std::thread::panicking().then_some(line));
    if caught_at
        .is_some_and(|it| !std::thread::panicking() && !it.frames().iter().any(Frame::is_programs))
    {
        execution.fail_by_panic("a thread panicked".to_owned());
    }
}

extern "C" fn fence(stack: *mut Stack, order: c_int) {
    let _hidden = Hidden::if_scheduled();
    let ((execution, line), order) = (begin(stack), ordering(order));
    execution.fence(order, line);
    execution.tell("fences", None, (None, name(order)), line);
}

extern "C" fn posix(
    stack: *mut Stack,
    action: Action,
    address: usize,
    operand: usize,
    limit: Limit,
) -> c_int {
    let _hidden = Hidden::if_scheduled();
    let (execution, line) = begin(stack);
    // SAFETY: `hooks.c` passes on the arguments of the program's call.
    unsafe { Posix { execution, line, limit }.perform(action, address, operand) }
}

extern "C" fn clock_of(condition: usize) -> libc::clockid_t {
    // SAFETY: `hooks.c` passes on the program's condition variable.
    unsafe { crate::posix::clock_of(condition) }
}

/// Returns what the new thread must give to [`enter`].
extern "C" fn spawn(stack: *mut Stack, thread: &mut usize) -> Box<Task> {
    let (execution, line) = begin(stack);
    let (index, entrance) = execution.adopt(&Role::Program(Owner::CheckedThread, None));
    *thread = index;
    execution.tell("starts", execution.subject_of(*thread), (None, ""), line);
    Box::new(entrance)
}

extern "C" fn enter(entrance: Box<Task>) {
    entrance();
}

extern "C" fn join(stack: *mut Stack, thread: usize) {
    let (execution, line) = begin(stack);
    let subject = execution.subject_of(thread);
    execution.join(thread, Some(Wait { verb: "waits to join", subject, line }));
    execution.tell("joins", subject, (None, ""), line);
}

extern "C" fn sleep(stack: *mut Stack, nanoseconds: i64) {
    let (execution, line) = begin(stack);
    execution.sleep(Duration::from_nanos(nanoseconds.max(0) as u64), line);
}

extern "C" fn yield_now(stack: *mut Stack) {
    let (execution, line) = begin(stack);
    execution.yield_now(line);
}

extern "C" fn now() -> i64 {
    let clock = &execution().clock;
    (clock.read() - clock.start()).as_nanos().min(NEVER as u128 / 2) as i64
}

extern "C" fn refuse(stack: *mut Stack, what: *const c_char) {
    let _hidden = Hidden::if_scheduled();
    // SAFETY: `hooks.c` passes a literal.
    let ((execution, line), what) =
        (begin(stack), unsafe { CStr::from_ptr(what) }.to_string_lossy());
    execution
        .fail(Cause::Misuse(format!("the search cannot follow {what}, which is used at {line}")));
}
