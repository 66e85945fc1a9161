//! Holds a wait or a callback back, so that a race between threads shows in this run.
//!
//! A thread that enqueues conflicting work meanwhile cannot have been told of the wait in any way, so
//! the race is certain. A hold ends once the device is idle and every other thread has blocked, ended,
//! or is held itself. A thread that sleeps or spins has not blocked, so holds need time limits. Those
//! decide only between an error and a warning, or for the host's own accesses a note of what was not checked.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use crate::base::lock;
use crate::process::milestones::Slot;
use crate::runtime::Runtime;

const LONGEST: Duration = Duration::from_millis(100);
/// A hold also lasts out one sleep of each thread, if that is no longer than this.
const LONGEST_SLEEP: Duration = Duration::from_secs(2);
/// The holds of one call stack may take this long in all.
const FOR_EACH_STACK: Duration = Duration::from_millis(250);
/// They may take this long until one has seen the others block, since threads are slow to start.
const UNTIL_CONFIRMED: Duration = Duration::from_millis(750);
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
        all: Spent::default(),
        by_stack: BTreeMap::new(),
    })
});

struct Allowance {
    since: Instant,
    all: Spent,
    by_stack: BTreeMap<u64, Spent>,
}

/// The time during which any of some holds was going on.
#[derive(Default)]
struct Spent {
    total: Duration,
    last_end: Option<Instant>,
    is_confirmed: bool,
}

impl Spent {
    fn end_hold(&mut self, start: Instant, is_confirmed: bool) {
        self.is_confirmed |= is_confirmed;
        let now = Instant::now();
        self.total += now - self.last_end.replace(now).map_or(start, |it| it.max(start));
    }
}

fn may_hold(stack: u64) -> bool {
    let Allowance { since, all, by_stack } = &*lock(&ALLOWANCE);
    by_stack
        .get(&stack)
        .is_none_or(|it| it.total < if it.is_confirmed { FOR_EACH_STACK } else { UNTIL_CONFIRMED })
        && all.total < AT_FIRST + since.elapsed() / 4
}

pub(crate) fn expect_callback() {
    CALLBACKS.fetch_add(1, Relaxed);
}

/// Runs a callback that was enqueued from `stack`, once the other threads have had their turn. It is told
/// whether they all came to block.
pub(crate) fn callback<T>(runtime: Option<&Runtime>, stack: u64, run: impl FnOnce(bool) -> T) -> T {
    IS_CALLING_BACK.store(true, SeqCst);
    let is_confirmed = match runtime.filter(|_| Slot::own().is_some() && may_hold(stack)) {
        Some(runtime) => {
            HAS_HELD_CALLBACK.store(true, SeqCst);
            hold(runtime, stack)
        }
        None => false,
    };
    let result = run(is_confirmed);
    HAS_HELD_CALLBACK.store(false, SeqCst);
    IS_CALLING_BACK.store(false, SeqCst);
    _ = CALLBACKS.fetch_update(Relaxed, Relaxed, |it| it.checked_sub(1));
    result
}

/// Holds the end of a wait that was made from `stack`, and says whether every other thread came to block, if
/// there is any. That also lets a callback end or block first, which shows whether it is a gate that this thread opens.
pub(crate) fn wait(runtime: &Runtime, stack: u64) -> Option<bool> {
    let is_alone = || Slot::others().next().is_none();
    let has_company = || CALLBACKS.load(Relaxed) > 0 || !is_alone();
    let is_wanted = HAS_HELD_CALLBACK.load(SeqCst) || has_company() && may_hold(stack);
    let Some(slot) = Slot::own().filter(|_| is_wanted) else {
        return (!is_alone()).then_some(false);
    };
    slot.is_held.store(true, Release);
    let is_confirmed = hold(runtime, stack);
    slot.is_held.store(false, Release);
    Some(is_confirmed)
}

fn hold(runtime: &Runtime, stack: u64) -> bool {
    let (start, waits) = (Instant::now(), &runtime.machine.waits);
    let is_quiet = || {
        (waits.is_device_idle() || waits.is_only_handler_busy())
            && (IS_CALLING_BACK.load(SeqCst) || !waits.has_handlers_to_run())
    };
    let are_blocked = || Slot::others().all(Slot::is_blocked);
    // A thread may be woken between two looks at the device.
    let is_over_by = |limit| loop {
        match is_quiet() && are_blocked() && is_quiet() {
            false if start.elapsed() < limit => std::thread::sleep(NAP),
            is_over => break is_over,
        }
    };
    let is_confirmed = is_over_by(LONGEST) || {
        let sleep = Slot::others().filter_map(Slot::sleep_to_wait_for).max().unwrap_or_default();
        is_over_by(LONGEST + sleep + sleep.min(LONGEST)) || are_blocked()
    };
    let mut allowance = lock(&ALLOWANCE);
    allowance.all.end_hold(start, is_confirmed);
    allowance.by_stack.entry(stack).or_default().end_hold(start, is_confirmed);
    is_confirmed
}

impl Slot {
    /// The number and arguments of the system call that the thread is in. Empty if it is running, and `None`
    /// if it has ended.
    fn system_call(&self) -> Option<Vec<u64>> {
        let path = format!("/proc/self/task/{}/syscall", self.id.load(Acquire));
        // The line is `running`, or starts with the call's number or -1, and goes on in hexadecimal.
        let parse = |word: &str| match word.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None => word.parse().ok(),
        };
        Some(std::fs::read_to_string(path).ok()?.split_whitespace().map_while(parse).collect())
    }

    /// Or has ended, or is held.
    fn is_blocked(&self) -> bool {
        let id = self.id.load(Acquire);
        if id == Self::STARTING || self.is_held.load(Acquire) {
            return id != Self::STARTING;
        }
        let sleeps =
            |call: u64| [libc::SYS_nanosleep, libc::SYS_clock_nanosleep].contains(&(call as _));
        self.system_call().is_none_or(|call| call.first().is_some_and(|&it| !sleeps(it)))
    }

    /// How long the thread has asked to sleep, unless that is too long or it has been waited for before.
    fn sleep_to_wait_for(&self) -> Option<Duration> {
        let (clock, address) = match *self.system_call()?.as_slice() {
            [call, address, ..] if call == libc::SYS_nanosleep as u64 => (None, address),
            [call, clock, flags, address, ..] if call == libc::SYS_clock_nanosleep as u64 => {
                ((flags == libc::TIMER_ABSTIME as u64).then_some(clock), address)
            }
            _ => return None,
        };
        // The thread may wake at any time, so its memory is read by a call that cannot fault.
        let mut bytes = [[0; 8]; 2];
        File::open("/proc/self/mem").ok()?.read_exact_at(bytes.as_flattened_mut(), address).ok()?;
        let span = |seconds, nanoseconds| {
            Duration::from_secs(seconds).saturating_add(Duration::from_nanos(nanoseconds))
        };
        let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: it writes only to `now`.
        clock.inspect(|&clock| _ = unsafe { libc::clock_gettime(clock as _, &mut now) });
        let sleep = span(u64::from_ne_bytes(bytes[0]), u64::from_ne_bytes(bytes[1]))
            .saturating_sub(span(now.tv_sec as u64, now.tv_nsec as u64));
        (sleep <= LONGEST_SLEEP
            && !self.is_held.load(Acquire)
            && !self.was_waited_for.swap(true, Relaxed))
        .then_some(sleep)
    }
}
