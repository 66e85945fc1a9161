//! Signals, and the handlers that watch them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering, fence};
use std::time::Duration;
use std::{fmt, ptr};

use doorbell::{
    AgentId, Condition, Deadline, Result, Signal, SignalHandle, SignalHandler, SignalOp,
};
use hsa_sys::*;

use crate::callback::callback;
use crate::handles::OwnedSignal;
use crate::lock::lock;
use crate::logic::wait;
use crate::logic::watch::Watches;
use crate::ordering;
use crate::session::Session;

/// How often a wait looks for a fault.
const FAULT_POLL: Duration = Duration::from_millis(100);

/// A [`Signal`] of ROCr's.
pub struct RocrSignal {
    pub(crate) session: &'static Session,
    pub(crate) raw: hsa_signal_t,
    /// Shared with its watches, which must end before it is destroyed.
    owned: Arc<OwnedSignal>,
}

/// What ROCr is given for a watch, until the watch ends.
struct Registration {
    signal: Arc<OwnedSignal>,
    id: u64,
}

impl RocrSignal {
    #[track_caller]
    pub(crate) fn new(session: &'static Session, value: i64) -> Result<Self> {
        let mut raw = hsa_signal_t::default();
        // SAFETY: an empty list of consumers means any, and `raw` is writable.
        let status = unsafe { (session.hsa.hsa_signal_create)(value, 0, ptr::null(), &mut raw) };
        session.check("create a signal", status)?;
        let (hsa, awaits_copy) = (session.hsa.clone(), AtomicBool::new(false));
        let owned = Arc::new(OwnedSignal { hsa, raw, awaits_copy, watches: Watches::new() });
        lock(&session.signals).insert(SignalHandle(raw.handle), owned.clone());
        Ok(Self { session, raw, owned })
    }

    fn ticks(&self, span: Duration) -> u64 {
        let ticks = span.as_nanos().saturating_mul(self.session.ticks_per_second.into());
        ticks.div_ceil(1_000_000_000).try_into().unwrap_or(u64::MAX)
    }
}

impl Signal for RocrSignal {
    fn handle(&self) -> SignalHandle {
        SignalHandle(self.raw.handle)
    }

    fn load(&self, order: Ordering) -> i64 {
        let hsa = &self.session.hsa;
        let functions = [hsa.hsa_signal_load_relaxed, hsa.hsa_signal_load_scacquire];
        let (load, _fences) = ordering::load(order, functions);
        // SAFETY: the signal lives until drop.
        unsafe { load(self.raw) }
    }

    fn store(&self, value: i64, order: Ordering) {
        let hsa = &self.session.hsa;
        self.owned.awaits_copy.store(false, Ordering::Relaxed);
        let functions = [hsa.hsa_signal_store_relaxed, hsa.hsa_signal_store_screlease];
        let (store, _fences) = ordering::store(order, functions);
        // SAFETY: the signal lives until drop.
        unsafe { store(self.raw, value) };
    }

    fn silent_store(&self, value: i64, order: Ordering) {
        let hsa = &self.session.hsa;
        self.owned.awaits_copy.store(false, Ordering::Relaxed);
        let functions =
            [hsa.hsa_signal_silent_store_relaxed, hsa.hsa_signal_silent_store_screlease];
        let (store, _fences) = ordering::store(order, functions);
        // SAFETY: the signal lives until drop.
        unsafe { store(self.raw, value) };
    }

    fn update(&self, op: SignalOp, operand: i64, order: Ordering) {
        let hsa = &self.session.hsa;
        let functions = match op {
            SignalOp::Add => [
                hsa.hsa_signal_add_relaxed,
                hsa.hsa_signal_add_scacquire,
                hsa.hsa_signal_add_screlease,
                hsa.hsa_signal_add_scacq_screl,
            ],
            SignalOp::Subtract => [
                hsa.hsa_signal_subtract_relaxed,
                hsa.hsa_signal_subtract_scacquire,
                hsa.hsa_signal_subtract_screlease,
                hsa.hsa_signal_subtract_scacq_screl,
            ],
            SignalOp::And => [
                hsa.hsa_signal_and_relaxed,
                hsa.hsa_signal_and_scacquire,
                hsa.hsa_signal_and_screlease,
                hsa.hsa_signal_and_scacq_screl,
            ],
            SignalOp::Or => [
                hsa.hsa_signal_or_relaxed,
                hsa.hsa_signal_or_scacquire,
                hsa.hsa_signal_or_screlease,
                hsa.hsa_signal_or_scacq_screl,
            ],
            SignalOp::Xor => [
                hsa.hsa_signal_xor_relaxed,
                hsa.hsa_signal_xor_scacquire,
                hsa.hsa_signal_xor_screlease,
                hsa.hsa_signal_xor_scacq_screl,
            ],
            _ => unreachable!("HSA has no signal operation {op:?}"),
        };
        let (update, _fences) = ordering::update(order, functions);
        // SAFETY: the signal lives until drop.
        unsafe { update(self.raw, operand) };
    }

    fn exchange(&self, value: i64, order: Ordering) -> i64 {
        let hsa = &self.session.hsa;
        let functions = [
            hsa.hsa_signal_exchange_relaxed,
            hsa.hsa_signal_exchange_scacquire,
            hsa.hsa_signal_exchange_screlease,
            hsa.hsa_signal_exchange_scacq_screl,
        ];
        let (exchange, _fences) = ordering::update(order, functions);
        // SAFETY: the signal lives until drop.
        unsafe { exchange(self.raw, value) }
    }

    fn compare_exchange(&self, expected: i64, value: i64, order: Ordering) -> Result<i64, i64> {
        let hsa = &self.session.hsa;
        let functions = [
            hsa.hsa_signal_cas_relaxed,
            hsa.hsa_signal_cas_scacquire,
            hsa.hsa_signal_cas_screlease,
            hsa.hsa_signal_cas_scacq_screl,
        ];
        let (cas, _fences) = ordering::update(order, functions);
        // SAFETY: the signal lives until drop.
        let old = unsafe { cas(self.raw, expected, value) };
        if old == expected { Ok(old) } else { Err(old) }
    }

    fn wait(
        &self,
        condition: Condition,
        operand: i64,
        deadline: Deadline,
        order: Ordering,
    ) -> Result<i64> {
        let session = self.session;
        let functions =
            [session.hsa.hsa_signal_wait_relaxed, session.hsa.hsa_signal_wait_scacquire];
        let sleep = |span: Option<Duration>| {
            let ticks = span.map_or(u64::MAX, |span| self.ticks(span));
            let (wait, _fences) = ordering::load(order, functions);
            // SAFETY: the signal lives until drop, and conditions have HSA's numbers.
            unsafe { wait(self.raw, condition as u32, operand, ticks, HSA_WAIT_STATE_BLOCKED) }
        };
        let awaits_copy = || self.owned.awaits_copy.load(Ordering::Relaxed);
        let fault = || awaits_copy().then(|| session.queues.lost())?;
        // The copy may start after this wait does. The simulator fails a copy through its signal,
        // and can explain a hang only in a wait that has no time-out.
        let period = (!session.library.is_drop_in()).then_some(FAULT_POLL);
        wait::for_value(|value| condition.holds(value, operand), deadline, period, sleep, fault)
    }

    fn watch(&self, condition: Condition, operand: i64, handler: SignalHandler) -> Result<()> {
        let Some(id) = self.owned.watches.add(condition, operand, handler) else { return Ok(()) };
        let data = Box::into_raw(Box::new(Registration { signal: self.owned.clone(), id }));
        let watch = self.session.hsa.hsa_amd_signal_async_handler;
        // SAFETY: the registration keeps the signal alive, and is what the callback expects.
        let status =
            unsafe { watch(self.raw, condition as u32, operand, Some(on_signal), data.cast()) };
        if status != HSA_STATUS_SUCCESS {
            // SAFETY: this is the box from above, and ROCr has not kept it.
            drop(unsafe { Box::from_raw(data) });
            self.owned.watches.fire(id, |_| false, setter(&self.owned));
        }
        self.session.check("watch a signal", status)
    }

    fn times(&self, gpu: AgentId) -> Result<Range<Duration>> {
        const TIME: &str = "time a packet";
        let session = self.session;
        let (gpu, mut time) = (session.gpu(TIME, gpu)?, Default::default());
        // SAFETY: the signal lives until drop, and `time` is writable.
        session.check(TIME, unsafe {
            (session.hsa.hsa_amd_profiling_get_dispatch_time)(gpu, self.raw, &mut time)
        })?;
        let span = |ticks: u64| {
            let nanoseconds =
                u128::from(ticks) * 1_000_000_000 / u128::from(session.ticks_per_second.max(1));
            Duration::from_nanos(nanoseconds as u64)
        };
        Ok(span(time.start)..span(time.end))
    }
}

fn setter(signal: &OwnedSignal) -> impl Fn(i64) {
    // SAFETY: the signal lives for as long as it is borrowed.
    |value| unsafe { (signal.hsa.hsa_signal_store_relaxed)(signal.raw, value) }
}

/// # Safety
/// `data` must be a boxed [`Registration`] for which this has not yet returned `false`.
unsafe extern "C" fn on_signal(value: i64, data: *mut c_void) -> bool {
    let data = data.cast::<Registration>();
    let keep = callback(|| {
        // SAFETY: the caller's promise.
        let Registration { signal, id } = unsafe { &*data };
        // ROCr loads the value relaxed; this pairs with the release that stored it.
        fence(Ordering::Acquire);
        let run = |handler: &mut SignalHandler| callback(|| handler(value)).unwrap_or(false);
        signal.watches.fire(*id, run, setter(signal))
    });
    if keep != Some(true) {
        // SAFETY: the watch ends here, so ROCr does not use this again.
        drop(unsafe { Box::from_raw(data) });
    }
    keep == Some(true)
}

impl Drop for RocrSignal {
    fn drop(&mut self) {
        lock(&self.session.signals).remove(&self.handle());
        self.owned.watches.close(setter(&self.owned));
    }
}

impl fmt::Debug for RocrSignal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RocrSignal").field(&self.handle()).finish()
    }
}
