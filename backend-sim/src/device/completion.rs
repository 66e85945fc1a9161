//! What packets, copies and kernels do with signals: wait for them, and change them.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use doorbell::SignalHandle;

use super::link::Link;
use super::step::Ended;
use crate::base::{WorkId, timestamp};
use crate::event::{Completion, Event};
use crate::sink::Origin;

/// Whether work that waits on `handle` can go on. If so, it has acquired the signal.
pub(super) fn dependency_met(
    link: &Link,
    work: WorkId,
    handle: SignalHandle,
    holds: impl Fn(i64) -> bool,
) -> bool {
    let Some(signal) = link.state.signals.get(handle) else {
        return link.peek_signal(handle).is_some_and(holds);
    };
    signal.watch();
    if !holds(signal.peek()) {
        return false;
    }
    let mut batch = link.sink.begin(Origin::Device);
    let met = signal.word(&link.state.host).load_if(Acquire, |value| holds(value as i64));
    met.inspect(|&value| {
        batch.push(|| Event::DependencyMet { work, signal: signal.name(), value: value as i64 })
    })
    .is_some()
}

/// The completion phase. The signal is decremented, or set to -1 if the work `has_failed`.
pub(super) fn complete(
    link: &Link,
    work: WorkId,
    ended: Ended,
    handle: SignalHandle,
    started: Option<u64>,
    has_failed: bool,
) {
    link.headway.note_completion();
    let (moment, is_watched) = (link.sink.moment(), link.sink.is_watched());
    let mut batch = link.sink.begin(Origin::Device);
    let signal = link.state.signals.get(handle).filter(|signal| {
        // Release pairs with the acquire of whoever waits for this work.
        let (_, new) = signal.word(&link.state.host).update(Release, |old| {
            signal.is_live().then(|| {
                started.inspect(|&started| signal.set_times(started, timestamp()));
                signal.set_unacquired(is_watched);
                if has_failed { -1_i64 as u64 } else { old.wrapping_sub(1) }
            })
        });
        new.is_some()
    });
    if is_watched {
        let (touches, is_exposed) = (
            ended.footprint.seal(&link.state.memory.host_pages),
            signal.is_some_and(|it| it.is_exposed()),
        );
        let is_urgent = is_exposed || touches.iter().any(|it| !it.unprotected.is_empty());
        let completion = Completion {
            work,
            touches,
            kernel: ended.kernel,
            signal: signal.map(|it| it.name()),
            is_exposed,
        };
        batch.push_at(moment, Event::Completed(completion));
        if is_urgent {
            batch.hurry();
        }
    }
    drop(batch);
    signal.into_iter().for_each(|signal| link.signal_changed(signal));
    if let Some(firmware) = link.firmware().filter(|_| !handle.is_null()) {
        // The checks cannot wait for the host's next call, since its wait for this signal makes none.
        link.sink.flush();
        firmware.complete(handle, started.map(|it| [it, timestamp()]));
    }
}

/// Tells that a kernel has stored to `address`, in a signal or a queue. [`release_store`] must follow.
pub(crate) fn announce_store(link: &Link, work: WorkId, address: u64) {
    if let Some(signal) = link.state.signals.with_value_at(address) {
        link.sink.emit(Origin::Device, || {
            signal.set_unacquired(true);
            Event::KernelSignalled { work, signal: signal.name() }
        });
    }
}

/// Makes that store a release, and wakes whoever waits for it. Other threads may run first.
pub(crate) fn release_store(link: &Link, address: u64) {
    let Some(signal) = link.state.signals.with_value_at(address) else { return link.alarm.wake() };
    signal.word(&link.state.host).update(AcqRel, Some);
    link.signal_changed(signal);
}
