//! Tells the checks of the threads' waits, and of how each thread comes after the others'.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use doorbell_sim::internal::stream::ThreadEvent;
use doorbell_sim::internal::{Site, Unchecked};

use super::{as_programs_thread, hold, intercept};
use crate::base::sites::Call;
use crate::clients;
use crate::process::current;
use crate::process::milestones::{CHAINS_USED, Slot, is_stranger, reach, take_news};
use crate::runtime::Runtime;

/// Tells apart the threads that use HSA itself. The program's calls of libc must reach this library.
pub(crate) fn follow(runtime: &Runtime) {
    intercept::turn_on();
    runtime.machine.signals.follow_threads(around_news);
}

/// Tells what the calling thread has come after since its last call.
#[inline]
pub(crate) fn catch_up(runtime: &Runtime, site: Site) {
    thread_local!(static IS_COUNTED: Cell<bool> = const { Cell::new(false) });
    if is_stranger() && !IS_COUNTED.replace(true) {
        runtime.machine.state.findings.give_up(Unchecked::UnseenThread);
    }
    take_news(|it| runtime.machine.streams.tell_thread(site, ThreadEvent::Acquired(it)));
}

/// The same before a call of HSA's. HIP's calls have caught up already, and a handler knows of every wait.
#[inline]
pub(crate) fn before_call(call: Call) {
    if CHAINS_USED.load(Relaxed) > 0 && !matches!(call.caller(), Site::Hip(_)) {
        current::with_runtime(|runtime| {
            runtime.machine.waits.is_programs_thread().then(|| catch_up(runtime, Site::Unknown))
        });
    }
}

/// Names all that the calling thread has waited for, so that it can hand that over.
pub(crate) fn reach_milestone(runtime: &Runtime, site: Site) {
    if reach(|it| runtime.machine.streams.tell_thread(site, ThreadEvent::Reached(it))) {
        runtime.machine.state.findings.give_up(Unchecked::UnorderedThreads);
    }
}

/// Makes a load of a signal that is news to the calling thread, and to all if it `is_first`. `load` is told
/// whether it counts for this thread alone.
fn around_news(site: Site, is_first: bool, load: &mut dyn FnMut(bool)) {
    let has_company = site != Site::Unknown && Slot::others().next().is_some();
    let Some(runtime) = has_company.then(current::runtime).flatten() else { return load(false) };
    let (key, is_followed) = (site.stack(), !clients::hands_over_by_atomics(site));
    let mut load_alone = |is_confirmed| {
        runtime.machine.streams.tell_thread(site, ThreadEvent::Waited { is_confirmed });
        load(true);
    };
    match runtime.machine.waits.is_programs_thread() {
        true if is_followed => {
            load_alone(is_first.then(|| hold::wait(&runtime, key)).flatten());
            reach_milestone(&runtime, site);
        }
        true => {
            is_first.then(|| hold::wait(&runtime, key));
            load(false)
        }
        // The handler reaches its milestone in `run_handler`.
        false if is_followed => as_programs_thread(|| {
            hold::expect_callback();
            hold::callback(Some(&runtime), key, |it| load_alone(Some(it)))
        }),
        false => load(false),
    }
}

/// Runs a signal's handler that was set at `site`, as one of the program's threads.
pub(crate) fn run_handler<T>(site: Site, run: impl FnOnce() -> T) -> T {
    let runtime = current::runtime().filter(|it| it.is_checking() && intercept::is_on());
    let Some(runtime) = runtime.filter(|_| !clients::hands_over_by_atomics(site)) else {
        return run();
    };
    as_programs_thread(|| {
        reach_milestone(&runtime, site);
        drop(runtime);
        run()
    })
}
