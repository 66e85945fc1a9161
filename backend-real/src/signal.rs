//! Signals, and the copies that complete them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering, fence};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{fmt, ptr};

use doorbell::{
    AgentId, Condition, Deadline, Error, ErrorKind, Result, Signal, SignalHandle, SignalHandler,
    SignalOp, Transfer,
};
use hsa_sys::*;

use crate::session::Session;
use crate::{failure, lock};

/// Picks the function for an ordering, from those for relaxed, acquire, release and both.
pub(crate) fn by_order<F>(order: Ordering, [relaxed, acquire, release, both]: [F; 4]) -> F {
    match order {
        Ordering::Relaxed => relaxed,
        Ordering::Acquire => acquire,
        Ordering::Release => release,
        _ => both,
    }
}

pub(crate) fn for_load<F: Copy>(order: Ordering, relaxed: F, acquire: F) -> F {
    by_order(order, [relaxed, acquire, relaxed, acquire])
}

pub(crate) fn for_store<F: Copy>(order: Ordering, relaxed: F, release: F) -> F {
    by_order(order, [relaxed, relaxed, release, release])
}

/// How often a wait for a copy looks for a fault.
const FAULT_POLL: Duration = Duration::from_millis(100);

/// Links a signal to the copy that will complete it. A copy that faults reports nothing through its
/// signal, and setting the value would tell callers that its memory is free to reuse.
#[derive(Default)]
pub(crate) struct CopyWatch {
    /// One more than the id of the GPU that copies; 0 once the host has set the signal again.
    agent: AtomicU32,
    fault: Mutex<Option<Error>>,
}

impl CopyWatch {
    pub(crate) fn agent_stopped(&self, agent: AgentId, error: &Error) {
        if self.agent.load(Ordering::Relaxed) == agent.0 + 1 {
            *lock(&self.fault) = Some(error.clone());
        }
    }
}

/// Handlers by the number that ROCr is given for them, with `None` while one runs. ROCr cannot
/// cancel a registration, so giving it the handler itself would leak those that never fire.
static HANDLERS: Mutex<BTreeMap<usize, Option<SignalHandler>>> = Mutex::new(BTreeMap::new());
static NEXT_HANDLER: AtomicUsize = AtomicUsize::new(1);

/// A [`Signal`] of ROCr's.
pub struct RocrSignal {
    pub(crate) session: &'static Session,
    pub(crate) raw: hsa_signal_t,
    copy: Arc<CopyWatch>,
    handlers: Mutex<Vec<usize>>,
}

impl RocrSignal {
    #[track_caller]
    pub(crate) fn new(session: &'static Session, value: i64) -> Result<Self> {
        let mut raw = hsa_signal_t::default();
        // SAFETY: an empty list of consumers means any, and `raw` is writable.
        let status = unsafe { (session.hsa.hsa_signal_create)(value, 0, ptr::null(), &mut raw) };
        session.check("create a signal", status)?;
        let copy = Arc::<CopyWatch>::default();
        lock(&session.failures.signals).insert(raw.handle, copy.clone());
        Ok(Self { session, raw, copy, handlers: Mutex::default() })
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
        // SAFETY: the signal lives until drop.
        unsafe {
            for_load(order, hsa.hsa_signal_load_relaxed, hsa.hsa_signal_load_scacquire)(self.raw)
        }
    }

    fn store(&self, value: i64, order: Ordering) {
        let hsa = &self.session.hsa;
        self.copy.agent.store(0, Ordering::Relaxed);
        // SAFETY: the signal lives until drop.
        unsafe {
            for_store(order, hsa.hsa_signal_store_relaxed, hsa.hsa_signal_store_screlease)(
                self.raw, value,
            )
        }
    }

    fn silent_store(&self, value: i64, order: Ordering) {
        let hsa = &self.session.hsa;
        self.copy.agent.store(0, Ordering::Relaxed);
        let store = for_store(
            order,
            hsa.hsa_signal_silent_store_relaxed,
            hsa.hsa_signal_silent_store_screlease,
        );
        // SAFETY: the signal lives until drop.
        unsafe { store(self.raw, value) }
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
        // SAFETY: the signal lives until drop.
        unsafe { by_order(order, functions)(self.raw, operand) }
    }

    fn exchange(&self, value: i64, order: Ordering) -> i64 {
        let hsa = &self.session.hsa;
        let functions = [
            hsa.hsa_signal_exchange_relaxed,
            hsa.hsa_signal_exchange_scacquire,
            hsa.hsa_signal_exchange_screlease,
            hsa.hsa_signal_exchange_scacq_screl,
        ];
        // SAFETY: the signal lives until drop.
        unsafe { by_order(order, functions)(self.raw, value) }
    }

    fn compare_exchange(&self, expected: i64, value: i64, order: Ordering) -> Result<i64, i64> {
        let hsa = &self.session.hsa;
        let functions = [
            hsa.hsa_signal_cas_relaxed,
            hsa.hsa_signal_cas_scacquire,
            hsa.hsa_signal_cas_screlease,
            hsa.hsa_signal_cas_scacq_screl,
        ];
        // SAFETY: the signal lives until drop.
        let old = unsafe { by_order(order, functions)(self.raw, expected, value) };
        if old == expected { Ok(old) } else { Err(old) }
    }

    fn wait(
        &self,
        condition: Condition,
        operand: i64,
        deadline: Deadline,
        order: Ordering,
    ) -> Result<i64> {
        let hsa = &self.session.hsa;
        let wait = for_load(order, hsa.hsa_signal_wait_relaxed, hsa.hsa_signal_wait_scacquire);
        // HSA lets a wait return early, with a value that fails the condition.
        loop {
            let copying = self.copy.agent.load(Ordering::Relaxed) != 0;
            let span = deadline.remaining().into_iter().chain(copying.then_some(FAULT_POLL)).min();
            let ticks = span.map_or(u64::MAX, |span| self.ticks(span));
            // SAFETY: the signal lives until drop, and conditions have HSA's numbers.
            let value =
                unsafe { wait(self.raw, condition as u32, operand, ticks, HSA_WAIT_STATE_BLOCKED) };
            if condition.holds(value, operand) {
                return Ok(value);
            }
            if copying && let Some(fault) = lock(&self.copy.fault).clone() {
                return Err(fault.here());
            }
            if deadline.remaining() == Some(Duration::ZERO) {
                let span = deadline.span().unwrap_or_default();
                let message = format!("its value is still {value} after {span:?}");
                return Err(Error::new(ErrorKind::TimedOut, "wait for a signal", message));
            }
        }
    }

    fn watch(&self, condition: Condition, operand: i64, handler: SignalHandler) -> Result<()> {
        let number = NEXT_HANDLER.fetch_add(1, Ordering::Relaxed);
        {
            let (mut ours, mut all) = (lock(&self.handlers), lock(&HANDLERS));
            ours.retain(|number| all.contains_key(number));
            ours.push(number);
            all.insert(number, Some(handler));
        }
        let data = ptr::without_provenance_mut(number);
        // SAFETY: the signal is alive, and the callback never dereferences its data.
        let status = unsafe {
            (self.session.hsa.hsa_amd_signal_async_handler)(
                self.raw,
                condition as u32,
                operand,
                Some(on_signal),
                data,
            )
        };
        if status != HSA_STATUS_SUCCESS {
            forget_handler(number);
        }
        self.session.check("watch a signal", status)
    }
}

extern "C" fn on_signal(value: i64, data: *mut c_void) -> bool {
    let number = data.addr();
    let keep = failure::callback(|| {
        let mut handler = lock(&HANDLERS).get_mut(&number)?.take()?;
        // ROCr loads the value relaxed; this pairs with the release that stored it.
        fence(Ordering::Acquire);
        handler(value).then_some(())?;
        // The entry is gone if the signal was dropped meanwhile.
        let mut all = lock(&HANDLERS);
        let place = all.get_mut(&number)?;
        *place = Some(handler);
        Some(())
    });
    let keep = keep.flatten().is_some();
    if !keep {
        forget_handler(number);
    }
    keep
}

fn forget_handler(number: usize) {
    // Dropped after the lock, since a handler may own signals.
    let handler = lock(&HANDLERS).remove(&number);
    drop(handler);
}

impl Drop for RocrSignal {
    fn drop(&mut self) {
        std::mem::take(&mut *lock(&self.handlers)).into_iter().for_each(forget_handler);
        lock(&self.session.failures.signals).remove(&self.raw.handle);
        // SAFETY: the signal is ours, and nothing borrows it any more.
        unsafe { (self.session.hsa.hsa_signal_destroy)(self.raw) };
    }
}

impl fmt::Debug for RocrSignal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RocrSignal").field(&self.handle()).finish()
    }
}

/// # Safety
/// As for [`Runtime::copy`](doorbell::Runtime::copy).
#[track_caller]
pub(crate) unsafe fn copy(
    session: &Session,
    transfer: Transfer,
    dependencies: &[SignalHandle],
    completion: SignalHandle,
) -> Result<()> {
    const COPY: &str = "copy";
    let from = session.agent(COPY, transfer.source_agent)?;
    let to = session.agent(COPY, transfer.destination_agent)?;
    let engine = if from.is_cpu() { transfer.destination_agent } else { transfer.source_agent };
    session.failures.check(COPY, engine)?;
    if let Some(watch) = lock(&session.failures.signals).get(&completion.0) {
        *lock(&watch.fault) = None;
        watch.agent.store(engine.0 + 1, Ordering::Relaxed);
    }
    // ROCr refuses a list that is empty and not null.
    let list = if dependencies.is_empty() { ptr::null() } else { dependencies.as_ptr().cast() };
    // SAFETY: a `SignalHandle` has the layout of an `hsa_signal_t`. The caller vouches for the rest.
    let status = unsafe {
        (session.hsa.hsa_amd_memory_async_copy)(
            transfer.destination.0 as *mut c_void,
            to.raw,
            transfer.source.0 as *const c_void,
            from.raw,
            transfer.size,
            dependencies.len() as u32,
            list,
            hsa_signal_t { handle: completion.0 },
        )
    };
    session.check(COPY, status)
}
