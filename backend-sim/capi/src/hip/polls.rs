//! HIP's own looks at signals, which must order nothing.
//!
//! HIP skips a dependency that it finds already met, so a missing wait would be found or not by
//! luck. Instead, until the program asks or HIP really blocks, HIP is shown the value from before
//! the completion. That is what a slow GPU would show it, so it spells out every dependency.

use std::cell::Cell;
use std::sync::atomic::Ordering::Acquire;

use doorbell::{Address, SignalHandle};
use doorbell_sim::internal::{SignalCell, Site};

use super::library::{Arguments, Hip};
use crate::base::handles::CPU;
use crate::base::hip_call::HipCall;
use crate::base::sites::Call;
use crate::runtime::Runtime;

/// A wait with a time-out of fewer nanoseconds than this is a poll too.
pub(crate) const LONGEST_POLL: u64 = 1_000_000;
/// A call that looks more often than this is spinning, and is told the truth.
const MAX_LOOKS: usize = 64;

thread_local! {
    /// The signals that this call has been shown as unfinished.
    static SHOWN: [Cell<SignalHandle>; MAX_LOOKS] = const { [const { Cell::new(SignalHandle::NULL) }; MAX_LOOKS] };
    static SHOWN_COUNT: Cell<usize> = const { Cell::new(0) };
    static HAS_LOOKED: Cell<bool> = const { Cell::new(false) };
    /// The signal whose handler is about to run a callback.
    static CALLING_BACK: Cell<SignalHandle> = const { Cell::new(SignalHandle::NULL) };
}

/// Whether HIP waits, in a call of the program's or on the thread that serves kernels' `printf`.
pub(crate) fn is_hips_wait(call: Call) -> bool {
    HipCall::current().is_some() || Hip::get().is_some_and(|hip| call.is_from(&hip.module))
}

/// The value to give for a poll of `signal`, if that is HIP's own.
#[inline]
pub(crate) fn stale_value(runtime: &Runtime, signal: SignalCell<'_>) -> Option<i64> {
    if CALLING_BACK.get() == signal.handle() {
        return Some(0);
    }
    let (call, count) = (HipCall::current()?, SHOWN_COUNT.get());
    HAS_LOOKED.set(true);
    if call.is_query() || count == MAX_LOOKS {
        return None;
    }
    let value = runtime.machine.signals.unfinished_value(signal)?;
    SHOWN.with(|shown| shown[count].set(signal.handle()));
    SHOWN_COUNT.set(count + 1);
    Some(value)
}

/// Runs the handler of a signal by which HIP holds a stream for a callback. While it is traced, HIP
/// 5.2 waits there for the signal to reach 0, which only that handler can bring about.
pub(crate) fn calling_back<T>(signal: SignalHandle, handler: impl FnOnce() -> T) -> T {
    CALLING_BACK.set(signal);
    let result = handler();
    CALLING_BACK.set(SignalHandle::NULL);
    result
}

/// Comes before HIP submits anything. It may have learned from its handler thread of what it was
/// not shown, and left out a dependency after all.
#[inline]
pub(crate) fn catch_up(runtime: &Runtime) {
    let signals = &runtime.machine.signals;
    for index in 0..SHOWN_COUNT.get() {
        let signal = signals.live(SHOWN.with(|shown| shown[index].get()));
        if let Some(signal) = signal.filter(|&it| signals.unfinished_value(it).is_none()) {
            signals.load(signal, Acquire, Site::Unknown);
        }
    }
}

/// HIP copies between two buffers of the host's itself, once it knows the stream to be idle. It may
/// know that from a handler, and look at no signal.
pub(super) fn enter(runtime: &Runtime, call: HipCall, &[to, from, ..]: &Arguments) {
    let is_hosts =
        |end| runtime.machine.state.memory.find(Address(end)).is_none_or(|it| it.owner == CPU);
    let is_plain_copy = ["hipMemcpy", "hipMemcpyAsync", "hipMemcpyWithStream"]
        .contains(&call.function.trim_end_matches("_spt"));
    if is_plain_copy && is_hosts(to) && is_hosts(from) {
        runtime.machine.signals.trust_handlers();
    }
}

pub(super) fn exit(runtime: &Runtime, call: HipCall) {
    catch_up(runtime);
    SHOWN_COUNT.set(0);
    // HIP answers from what its handlers have recorded, where it can.
    let has_looked = HAS_LOOKED.replace(false);
    if call.waits_for_device() || (call.is_wait() || call.is_query()) && !has_looked {
        runtime.machine.signals.trust_handlers();
    }
}
