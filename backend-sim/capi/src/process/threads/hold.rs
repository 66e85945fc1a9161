//! Holds a wait or a callback back, so that a race between threads shows in this run.
//!
//! A thread that enqueues conflicting work meanwhile cannot have been told of the wait in any way, so
//! the race is certain. A hold ends once the device is idle and every other thread has blocked, ended,
//! or is held itself. A thread that sleeps or spins has not blocked, so holds need time limits. Those
//! decide only between an error and a warning.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use super::Slot;
use crate::base::lock;
use crate::runtime::Runtime;

const LONGEST: Duration = Duration::from_millis(100);
/// The holds of one call stack may take this long in all.
const FOR_EACH_STACK: Duration = Duration::from_millis(250);
/// Those of a process may take this long, and a quarter of its time.
const AT_FIRST: Duration = Duration::from_secs(1);
const NAP: Duration = Duration::from_micros(50);

/// How many callbacks have been enqueued and have not ended.
static CALLBACKS: AtomicU32 = AtomicU32::new(0);
static IS_CALLING_BACK: AtomicBool = AtomicBool::new(false);
/// Whether the callback that is due or running was held.
static HAS_HELD_CALLBACK: AtomicBool = AtomicBool::new(false);

static ALLOWANCE: LazyLock<Mutex<Allowance>> = LazyLock::new(|| {
    Mutex::new(Allowance {
        since: Instant::now(),
        spent: Duration::ZERO,
        by_stack: BTreeMap::new(),
    })
});

struct Allowance {
    since: Instant,
    spent: Duration,
    by_stack: BTreeMap<u32, Duration>,
}

fn may_hold(stack: u32) -> bool {
    let Allowance { since, spent, by_stack } = &*lock(&ALLOWANCE);
    by_stack.get(&stack).is_none_or(|&it| it < FOR_EACH_STACK)
        && *spent < AT_FIRST + since.elapsed() / 4
}

pub(crate) fn expect_callback() {
    CALLBACKS.fetch_add(1, Relaxed);
}

/// Runs a callback that was enqueued from `stack`, once the other threads have had their turn.
pub(crate) fn callback<T>(runtime: Option<&Runtime>, stack: u32, run: impl FnOnce() -> T) -> T {
    IS_CALLING_BACK.store(true, SeqCst);
    if let Some(runtime) = runtime.filter(|_| Slot::own().is_some() && may_hold(stack)) {
        HAS_HELD_CALLBACK.store(true, SeqCst);
        hold(runtime, stack);
    }
    let result = run();
    HAS_HELD_CALLBACK.store(false, SeqCst);
    IS_CALLING_BACK.store(false, SeqCst);
    _ = CALLBACKS.fetch_update(Relaxed, Relaxed, |it| it.checked_sub(1));
    result
}

/// Holds the end of a wait that was made from `stack`. That also lets a callback end or block first,
/// which shows whether it is a gate that this thread opens.
pub(crate) fn wait(runtime: &Runtime, stack: u32) {
    let has_company = || CALLBACKS.load(Relaxed) > 0 || Slot::others().next().is_some();
    let is_wanted = HAS_HELD_CALLBACK.load(SeqCst) || has_company() && may_hold(stack);
    if let Some(slot) = Slot::own().filter(|_| is_wanted) {
        slot.is_held.store(true, Release);
        hold(runtime, stack);
        slot.is_held.store(false, Release);
    }
}

fn hold(runtime: &Runtime, stack: u32) {
    let (start, waits) = (Instant::now(), &runtime.machine.waits);
    let is_quiet = || {
        (waits.is_device_idle() || waits.is_only_handler_busy())
            && (IS_CALLING_BACK.load(SeqCst) || !waits.has_handlers_to_run())
    };
    // A thread may be woken between two looks at the device.
    while !(is_quiet() && Slot::others().all(Slot::is_blocked) && is_quiet())
        && start.elapsed() < LONGEST
    {
        std::thread::sleep(NAP);
    }
    let (time, mut allowance) = (start.elapsed(), lock(&ALLOWANCE));
    allowance.spent += time;
    *allowance.by_stack.entry(stack).or_default() += time;
}

impl Slot {
    /// Or has ended, or is held.
    fn is_blocked(&self) -> bool {
        let id = self.id.load(Acquire);
        if id == Self::STARTING || self.is_held.load(Acquire) {
            return id != Self::STARTING;
        }
        // The line is `running`, or starts with the number of the call that the thread is in, or -1.
        let Ok(line) = std::fs::read_to_string(format!("/proc/self/task/{id}/syscall")) else {
            return true;
        };
        let call = line.split(' ').next().and_then(|it| it.parse().ok());
        call.is_some_and(|it| ![-1, libc::SYS_nanosleep, libc::SYS_clock_nanosleep].contains(&it))
    }
}
