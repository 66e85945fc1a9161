//! Tells the checks how the program's threads and callbacks come after each other's waits.

use std::cell::Cell;

use doorbell_sim::Checks;
use doorbell_sim::internal::stream::{Outcome, StreamEvent};
use doorbell_sim::internal::{Site, Traced, Unchecked};

use super::context::Context;
use crate::process::current;
use crate::process::threads::{self, hold};
use crate::runtime::Runtime;

/// Tells what the calling thread has come after since its last call.
#[inline]
pub(super) fn catch_up(runtime: &Runtime, site: Site) {
    thread_local!(static IS_COUNTED: Cell<bool> = const { Cell::new(false) });
    if threads::is_stranger() && !IS_COUNTED.replace(true) {
        runtime.machine.state.findings.give_up(Unchecked::UnseenThread);
    }
    threads::take_news(|it| runtime.machine.streams.tell(site, [StreamEvent::Acquired(it)]));
}

/// Tells of an event after which the calling thread knows some work to be over.
fn learn(runtime: &Runtime, site: Site, event: StreamEvent) {
    if threads::reach(|it| runtime.machine.streams.tell(site, [event, StreamEvent::Reached(it)])) {
        runtime.machine.state.findings.give_up(Unchecked::UnorderedThreads);
    }
}

/// Ends the call's wait or query.
pub(super) fn resume(context: Context<'_>, outcome: Outcome) {
    let (runtime, event) = (context.runtime, StreamEvent::HostResumed(outcome));
    if outcome == Outcome::Promised && runtime.settings.checks != Checks::Off {
        hold::wait(runtime, context.call.traced.stack);
        learn(runtime, context.site(), event);
    } else {
        context.tell([event]);
    }
}

/// Runs a callback of `call`.
pub(super) fn call_back<T>(call: Traced, run: impl FnOnce() -> T) -> T {
    let runtime = current::runtime().filter(|it| it.settings.checks != Checks::Off);
    let (runtime, site) = (runtime.as_deref(), Site::Hip(call));
    threads::as_programs_thread(|| {
        runtime.inspect(|it| it.machine.streams.tell(site, [StreamEvent::CallbackDue(call.call)]));
        hold::callback(runtime, call.stack, || {
            if let Some(runtime) = runtime {
                catch_up(runtime, site);
                learn(runtime, site, StreamEvent::Callback(call.call));
            }
            run()
        })
    })
}
