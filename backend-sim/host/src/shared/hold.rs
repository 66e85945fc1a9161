//! Holds a thread of the operating system's back until the others have blocked, so that a race shows in this run.
//!
//! A thread that sleeps or spins has not blocked, so holds need time limits. Those decide only between an
//! error and a warning.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::{Duration, Instant};

use crate::lock;

const LONGEST: Duration = Duration::from_millis(100);
/// A hold also lasts out one sleep of each thread, if that is no longer than this.
pub(crate) const LONGEST_SLEEP: Duration = Duration::from_secs(2);
/// The holds of one place in the program may take this long in all.
const FOR_EACH_PLACE: Duration = Duration::from_millis(250);
/// They may take this long until one has seen the others block, since threads are slow to start.
const UNTIL_CONFIRMED: Duration = Duration::from_millis(750);
/// All holds may take this long, and a quarter of the time since the first.
const AT_FIRST: Duration = Duration::from_secs(1);
const NAP: Duration = Duration::from_micros(50);

/// The holds of one set of threads.
#[derive(Default)]
pub struct Holds(Mutex<Allowance>);

#[derive(Default)]
struct Allowance {
    since: Option<Instant>,
    all: Spent,
    by_place: BTreeMap<u64, Spent>,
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

/// Another thread, as a hold looks at it.
#[derive(Clone, Copy)]
pub struct Peer<'a> {
    /// The kernel's id, unless the thread is still starting.
    pub id: Option<i32>,
    /// Whether it is being held itself.
    pub is_held: &'a AtomicBool,
    /// Whether a hold has lasted out a sleep of its.
    pub was_waited_for: &'a AtomicBool,
}

impl Holds {
    /// Whether there is time left for a hold at `place`.
    pub fn allow(&self, place: u64) -> bool {
        let Allowance { since, all, by_place } = &mut *lock(&self.0);
        let limit = |it: &Spent| if it.is_confirmed { FOR_EACH_PLACE } else { UNTIL_CONFIRMED };
        by_place.get(&place).is_none_or(|it| it.total < limit(it))
            && all.total < AT_FIRST + since.get_or_insert_with(Instant::now).elapsed() / 4
    }

    /// Waits until the device `is_quiet` and each of the `others` has blocked, ended or is held. Says whether they came to.
    pub fn hold(
        &self,
        place: u64,
        is_quiet: impl Fn() -> bool,
        others: impl Fn(&mut dyn FnMut(Peer<'_>)),
    ) -> bool {
        let start = Instant::now();
        let are_blocked = || {
            let mut are_all = true;
            others(&mut |it| are_all = are_all && it.is_blocked());
            are_all
        };
        // A thread may be woken between two looks at the device.
        let is_over_by = |limit| loop {
            match is_quiet() && are_blocked() && is_quiet() {
                false if start.elapsed() < limit => std::thread::sleep(NAP),
                is_over => break is_over,
            }
        };
        let is_confirmed = is_over_by(LONGEST) || {
            let mut sleep = Duration::ZERO;
            others(&mut |it| sleep = sleep.max(it.sleep_to_wait_for().unwrap_or_default()));
            is_over_by(LONGEST + sleep + sleep.min(LONGEST)) || are_blocked()
        };
        let mut allowance = lock(&self.0);
        allowance.all.end_hold(start, is_confirmed);
        allowance.by_place.entry(place).or_default().end_hold(start, is_confirmed);
        is_confirmed
    }
}

impl Peer<'_> {
    /// The number and arguments of the system call that the thread is in. Empty if it is running, and `None`
    /// if it has ended.
    fn system_call(self) -> Option<Vec<u64>> {
        let path = format!("/proc/self/task/{}/syscall", self.id?);
        // The line is `running`, or starts with the call's number or -1, and goes on in hexadecimal.
        let parse = |word: &str| match word.strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).ok(),
            None => word.parse().ok(),
        };
        Some(std::fs::read_to_string(path).ok()?.split_whitespace().map_while(parse).collect())
    }

    /// Or has ended, or is held.
    fn is_blocked(self) -> bool {
        if self.id.is_none() || self.is_held.load(Acquire) {
            return self.id.is_some();
        }
        let sleeps =
            |call: u64| [libc::SYS_nanosleep, libc::SYS_clock_nanosleep].contains(&(call as _));
        self.system_call().is_none_or(|call| call.first().is_some_and(|&it| !sleeps(it)))
    }

    /// How long the thread has asked to sleep, unless that is too long or it has been waited for before.
    fn sleep_to_wait_for(self) -> Option<Duration> {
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
