//! Finishes a process's kernels before it ends, however it ends, so that none of their findings is lost.
//!
//! | The process | Is held up by |
//! |---|---|
//! | Returns from `main`, or calls `exit` or `quick_exit` | Exit handlers |
//! | Calls `_exit`, or replaces itself with `exec` | Exports in place of libc's functions |
//! | Aborts or faults | A handler, in place of the signal's default action |
//! | Is killed, or makes the system call itself | Nothing. Its vitals show that, and whether a kernel was pending. |
//!
//! The caller may be a signal handler, or hold any lock. So it only asks, and sleeps while the
//! monitor does the work.

use std::ffi::{c_int, c_void};
use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use corosensei::stack::DefaultStack;
use doorbell_host::{Hidden as InDoorbell, process as scheduler};

use super::current::{self, Process};
use super::monitor::threads;
use super::{latest_call, schedule};
use crate::base::hidden::Hidden;
use crate::runtime::Runtime;
use crate::session::Record;

/// With no progress for so long, the monitor is taken to need a lock that the leaving thread holds.
/// The vitals then still show a kernel that is pending.
const PATIENCE: Duration = Duration::from_secs(5);
/// A thread that keeps busy may never answer a kernel. It is less than [`PATIENCE`], so that the
/// monitor has time to report.
const PATIENCE_WITH_HOST: Duration = Duration::from_secs(4);
/// Enough stack to read debug information.
const ROOM_FOR_STORY: usize = 2 << 20;
const NAP: Duration = Duration::from_millis(1);

/// The process that last started a runtime. A child of `vfork` shares this memory, and not its kernels.
static OWNER: AtomicU32 = AtomicU32::new(0);
static REQUESTS: AtomicU64 = AtomicU64::new(0);
static SERVED: AtomicU64 = AtomicU64::new(0);
static IS_CRASHING: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn __cxa_at_quick_exit(function: extern "C" fn(), library: *mut c_void) -> c_int;
}

/// Has `$each!` declare the functions of libc that end a process's program with no exit handler.
#[macro_export]
macro_rules! for_each_departure {
    ($each:ident) => {
        $each! {
            0: _exit, 1: _Exit, 2: execve, 3: execv, 4: execvp, 5: execvpe, 6: execl, 7: execlp,
            8: execle, 9: fexecve, 10: execveat
        }
    };
}

macro_rules! hide {
    ($($index:literal: $name:ident),*) => {
        static IN_LIBC: [Hidden; [$($index),*].len()] = [$(Hidden::new(
            match std::ffi::CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                Ok(name) => name,
                Err(_) => unreachable!(),
            }
        )),*];
    };
}
for_each_departure!(hide);

/// Looks libc's functions up now, since their callers must not run `dlsym`.
pub(super) fn on_load() {
    IN_LIBC.iter().for_each(|function| _ = function.find_anywhere());
    // The first to be registered runs last, after any handler that waits for a kernel.
    // SAFETY: the library is never unmapped.
    unsafe { __cxa_at_quick_exit(leave, ptr::null_mut()) };
}

/// A runtime has started in this process.
pub(super) fn on_start() {
    /// The destructors that follow may unload the kernels' code. They may also tell a kernel to end,
    /// so none is given up yet.
    extern "C" fn before_destructors() {
        current::runtime().inspect(|runtime| let_kernels_end(runtime));
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the library is never unmapped.
    REGISTERED.call_once(|| _ = unsafe { libc::atexit(before_destructors) });
    if OWNER.swap(std::process::id(), SeqCst) != std::process::id() {
        // A forked child may have inherited these from another thread.
        SERVED.store(REQUESTS.load(SeqCst), SeqCst);
        IS_CRASHING.store(false, SeqCst);
    }
}

pub(super) fn is_owner() -> bool {
    OWNER.load(SeqCst) == std::process::id()
}

/// Prepares for the function with this index in [`for_each_departure`], and gives its address in libc.
pub extern "C" fn before_departure(index: usize) -> *mut c_void {
    leave();
    IN_LIBC[index].find_anywhere()
}

extern "C" fn leave() {
    let has_pending_kernel = || Process::vitals().is_some_and(|(_, it)| it.has_pending_kernel());
    if is_owner() && (wait_for_monitor() || !has_pending_kernel()) {
        note_orderly_end();
    }
}

/// Runs the kernels for as long as they, or the host on their behalf, can do something.
///
/// A kernel waits for a thread of HIP's in `printf`, `assert` and `malloc`, and its stream may wait
/// for a callback. So it is stuck only if it does not move after the host was seen to be at rest.
fn let_kernels_end(runtime: &Runtime) {
    let (waits, _inside) = (&runtime.machine.waits, InDoorbell::if_scheduled());
    let mut is_waiting = runtime.let_kernels_run();
    let (began, mut still_looks) = (doorbell_host::time::Instant::now(), 0);
    // Threads are read one by one, so a single look can miss one that wakes another.
    while is_waiting && still_looks < 2 && began.elapsed() < PATIENCE_WITH_HOST {
        let activity = waits.activity();
        schedule::nap(NAP);
        // A scheduled nap lasts until every other thread is at rest.
        let is_host_active =
            waits.has_handlers_to_run() || !scheduler::has_caller() && threads::is_another_awake();
        is_waiting = runtime.let_kernels_run();
        let is_still = !is_host_active && waits.activity() == activity;
        still_looks = if is_still { still_looks + 1 } else { 0 };
    }
}

/// Lets the kernels end, and stops those that do not.
pub(super) fn finish_kernels(runtime: &Runtime) {
    let_kernels_end(runtime);
    runtime.abandon_kernels();
}

/// Tells `doorbell run` that the end of this process is no crash.
pub(super) fn note_orderly_end() {
    if !is_owner() {
        return;
    }
    // Another thread's crash has only been put off, and must still be what ends the process.
    while IS_CRASHING.load(SeqCst) {
        schedule::nap(NAP);
    }
    Process::vitals().inspect(|(_, vitals)| vitals.leave());
}

/// For the handler of a signal that is about to end the process.
pub(super) fn before_crash(signal: c_int) {
    if !is_owner() {
        return;
    }
    IS_CRASHING.store(true, SeqCst);
    Process::vitals().inspect(|(_, vitals)| vitals.crash(signal));
    wait_for_monitor();
    if let (Some(mark), Some((_, vitals))) = (latest_call::of_this_thread(), Process::vitals()) {
        vitals.set_call(mark);
    }
}

/// For a handler of SIGABRT that has returned. `abort` then ends the process, unseen by any handler.
/// A program that only raised the signal goes on, and its orderly end takes this back.
pub(super) fn expect_abort() {
    if is_owner() {
        Process::vitals().inspect(|(_, vitals)| vitals.crash(libc::SIGABRT));
    }
}

/// Says whether the monitor has dealt with the kernels.
fn wait_for_monitor() -> bool {
    if scheduler::has_caller() {
        return leave_on_schedule();
    }
    let Some(runtime) = current::runtime() else { return true };
    let request = REQUESTS.fetch_add(1, SeqCst) + 1;
    let mut last = (runtime.machine.waits.progress(), Instant::now());
    while SERVED.load(SeqCst) < request && last.1.elapsed() < PATIENCE {
        thread::sleep(NAP);
        let progress = runtime.machine.waits.progress();
        if progress != last.0 {
            last = (progress, Instant::now());
        }
    }
    SERVED.load(SeqCst) >= request
}

/// The kernels of a scheduled process run only while the caller blocks, so it does the monitor's part.
fn leave_on_schedule() -> bool {
    let _inside = InDoorbell::now();
    let finish = || {
        if IS_CRASHING.load(SeqCst) {
            schedule::tell_story();
        }
        current::runtime().inspect(|runtime| wind_up(runtime));
        schedule::tell_story_of_error();
    };
    // A signal's handler may be on a small stack.
    DefaultStack::new(ROOM_FOR_STORY).map(|stack| corosensei::on_stack(stack, finish)).is_ok()
}

fn wind_up(runtime: &Runtime) {
    if !IS_CRASHING.load(SeqCst) {
        runtime.report_unread_errors();
    }
    schedule::conclude(runtime);
    finish_kernels(runtime);
    runtime.reporter.record(&Record::Stopped);
}

/// The monitor's part.
pub(super) fn serve(runtime: &Runtime) {
    let requests = REQUESTS.load(SeqCst);
    if SERVED.load(SeqCst) < requests {
        wind_up(runtime);
        SERVED.store(requests, SeqCst);
    }
}
