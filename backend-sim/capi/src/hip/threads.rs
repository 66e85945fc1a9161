//! Ends HIP's waits and starts its callbacks, each as a step of its own thread.

use doorbell_sim::internal::stream::{Outcome, StreamEvent, ThreadEvent};
use doorbell_sim::internal::{Site, Traced};

use super::context::Context;
use crate::process::threads::{self, hold, waits};
use crate::process::{current, schedule};
use crate::runtime::Runtime;

/// Tells of an event after which the calling thread knows some work to be over.
fn learn(runtime: &Runtime, site: Site, event: StreamEvent, is_confirmed: Option<bool>) {
    if is_confirmed.is_some() {
        runtime.machine.streams.tell_thread(site, ThreadEvent::Waited { is_confirmed });
    }
    runtime.machine.streams.tell(site, [event]);
    waits::reach_milestone(runtime, site);
}

/// Ends the call's wait or query.
pub(super) fn resume(context: Context<'_>, outcome: Outcome) {
    let (runtime, site, event) =
        (context.runtime, context.site(), StreamEvent::HostResumed(outcome));
    if outcome != Outcome::Failed {
        schedule::end_hips_wait();
    }
    if outcome == Outcome::Promised && runtime.is_checking() {
        learn(runtime, site, event, hold::wait(runtime, site.stack()));
    } else {
        context.tell([event]);
    }
}

/// Runs a callback of `call`.
pub(super) fn call_back<T>(call: Traced, run: impl FnOnce() -> T) -> T {
    let runtime = current::runtime().filter(|it| it.is_checking());
    let (runtime, site) = (runtime.as_deref(), Site::Hip(call));
    threads::as_programs_thread(|| {
        runtime.inspect(|it| it.machine.streams.tell(site, [StreamEvent::CallbackDue(call.call)]));
        hold::callback(runtime, site.stack(), |is_confirmed| {
            if let Some(runtime) = runtime {
                waits::catch_up(runtime, site);
                learn(runtime, site, StreamEvent::Callback(call.call), Some(is_confirmed));
            }
            let result = schedule::call_back(call, run);
            runtime.inspect(|it| it.machine.streams.tell(site, [StreamEvent::CallbackEnded]));
            result
        })
    })
}
