//! Signals. An operation that has no status to give does nothing to a bad handle, and gives 0.

use std::cell::Cell;
use std::sync::atomic::Ordering;
use std::time::Duration;

use doorbell::{Condition, Deadline, SignalHandle, SignalOp};
use doorbell_sim::internal::{SignalCell, SignalChange, Site};

use super::prelude::*;
use crate::base::hip_call::HipCall;
use crate::base::host_code::ignores_result;
use crate::base::sanitizer::Sanitizer;
use crate::hip;
use crate::process::current::with_runtime;
use crate::process::fork;
use crate::process::threads::{hold, waits};

/// A time-out of a century or more is how programs write "none".
const FOR_EVER: u64 = 100 * 365 * 24 * 3600 * 1_000_000_000;

impl Runtime {
    #[inline(always)]
    pub(super) fn signal(&self, call: Call, signal: hsa_signal_t) -> Result<SignalCell<'_>> {
        Ok(self.machine.signals.get(SignalHandle(signal.handle), call.caller())?)
    }
}

pub(crate) fn hsa_signal_create(
    call: Call,
    initial: i64,
    count: u32,
    consumers: In<hsa_agent_t>,
    signal: Out<hsa_signal_t>,
) -> Result {
    hsa_amd_signal_create(call, initial, count, consumers, 0, signal)
}

pub(crate) fn hsa_amd_signal_create(
    call: Call,
    initial: i64,
    count: u32,
    consumers: In<hsa_agent_t>,
    attributes: u64,
    signal: Out<hsa_signal_t>,
) -> Result {
    let runtime = started()?;
    signal.check()?;
    let consumers = consumers.slice(count as usize)?;
    require(
        consumers.iter().enumerate().all(|(index, agent)| !consumers[..index].contains(agent)),
    )?;
    let for_host = consumers.is_empty() || consumers.contains(&agent_handle(CPU));
    let interrupts =
        for_host && attributes & (HSA_AMD_SIGNAL_AMD_GPU_ONLY | HSA_AMD_SIGNAL_IPC) == 0;
    let SignalHandle(handle) =
        runtime.machine.signals.create(initial, interrupts, runtime.site(call))?;
    signal.set(hsa_signal_t { handle })
}

pub(crate) fn hsa_signal_destroy(call: Call, signal: hsa_signal_t) -> Result {
    let runtime = started()?;
    Ok(runtime.machine.signals.destroy(SignalHandle(signal.handle), runtime.site(call))?)
}

/// The result of a change or a wait that could not be made. Libraries make these calls as a forked
/// child exits, so only the program's own are reported.
#[cold]
fn failed(call: Call) -> i64 {
    if started().is_err() && !call.is_from_library() {
        fork::report_if_inherited(call);
    }
    0
}

#[inline]
fn load(call: Call, signal: hsa_signal_t, order: Ordering) -> i64 {
    with_runtime(|runtime| {
        let signal = runtime.signal(call, signal).ok()?;
        let value = runtime.machine.signals.load(signal, order, call.caller());
        Some(if hip::is_stuck(call) { 0 } else { value })
    })
    .unwrap_or(0)
}

#[inline]
fn change(call: Call, signal: hsa_signal_t, change: SignalChange, order: Ordering) -> i64 {
    let old = with_runtime(|runtime| {
        let signal = runtime.signal(call, signal).ok()?;
        // A ring is where a launch happens, so it is worth the user's own line.
        let site = if signal.is_live() {
            // Another thread may be waiting for it. HIP only re-arms its signals.
            Sanitizer::get().filter(|_| HipCall::current().is_none()).inspect(|it| it.publish());
            call.caller()
        } else {
            runtime.site(call)
        };
        Some(runtime.machine.signals.change(signal, change, order, site))
    });
    old.unwrap_or_else(|| failed(call))
}

fn store(call: Call, signal: hsa_signal_t, value: i64, order: Ordering) {
    change(call, signal, SignalChange::Store(value), order);
}

fn exchange(call: Call, signal: hsa_signal_t, value: i64, order: Ordering) -> i64 {
    change(call, signal, SignalChange::Exchange(value), order)
}

fn compare_exchange(
    call: Call,
    signal: hsa_signal_t,
    expected: i64,
    value: i64,
    order: Ordering,
) -> i64 {
    change(call, signal, SignalChange::CompareExchange(expected, value), order)
}

ordered!(load(signal: hsa_signal_t) -> i64 {
    Acquire: hsa_signal_load_scacquire, hsa_signal_load_acquire;
    Relaxed: hsa_signal_load_relaxed;
});

// ROCr's silent stores wake waiters too.
ordered!(store(signal: hsa_signal_t, value: i64) -> () {
    Release: hsa_signal_store_screlease, hsa_signal_store_release, hsa_signal_silent_store_screlease;
    Relaxed: hsa_signal_store_relaxed, hsa_signal_silent_store_relaxed;
});

ordered!(exchange(signal: hsa_signal_t, value: i64) -> i64 {
    AcqRel: hsa_signal_exchange_scacq_screl, hsa_signal_exchange_acq_rel;
    Acquire: hsa_signal_exchange_scacquire, hsa_signal_exchange_acquire;
    Release: hsa_signal_exchange_screlease, hsa_signal_exchange_release;
    Relaxed: hsa_signal_exchange_relaxed;
});

ordered!(compare_exchange(signal: hsa_signal_t, expected: i64, value: i64) -> i64 {
    AcqRel: hsa_signal_cas_scacq_screl, hsa_signal_cas_acq_rel;
    Acquire: hsa_signal_cas_scacquire, hsa_signal_cas_acquire;
    Release: hsa_signal_cas_screlease, hsa_signal_cas_release;
    Relaxed: hsa_signal_cas_relaxed;
});

macro_rules! updates {
    ($($generic:ident = $op:ident $names:tt)*) => {$(
        fn $generic(call: Call, signal: hsa_signal_t, operand: i64, order: Ordering) {
            change(call, signal, SignalChange::Update(SignalOp::$op, operand), order);
        }
        ordered!($generic(signal: hsa_signal_t, operand: i64) -> () $names);
    )*};
}

updates! {
    add = Add {
        AcqRel: hsa_signal_add_scacq_screl, hsa_signal_add_acq_rel;
        Acquire: hsa_signal_add_scacquire, hsa_signal_add_acquire;
        Release: hsa_signal_add_screlease, hsa_signal_add_release;
        Relaxed: hsa_signal_add_relaxed;
    }
    subtract = Subtract {
        AcqRel: hsa_signal_subtract_scacq_screl, hsa_signal_subtract_acq_rel;
        Acquire: hsa_signal_subtract_scacquire, hsa_signal_subtract_acquire;
        Release: hsa_signal_subtract_screlease, hsa_signal_subtract_release;
        Relaxed: hsa_signal_subtract_relaxed;
    }
    and = And {
        AcqRel: hsa_signal_and_scacq_screl, hsa_signal_and_acq_rel;
        Acquire: hsa_signal_and_scacquire, hsa_signal_and_acquire;
        Release: hsa_signal_and_screlease, hsa_signal_and_release;
        Relaxed: hsa_signal_and_relaxed;
    }
    or = Or {
        AcqRel: hsa_signal_or_scacq_screl, hsa_signal_or_acq_rel;
        Acquire: hsa_signal_or_scacquire, hsa_signal_or_acquire;
        Release: hsa_signal_or_screlease, hsa_signal_or_release;
        Relaxed: hsa_signal_or_relaxed;
    }
    xor = Xor {
        AcqRel: hsa_signal_xor_scacq_screl, hsa_signal_xor_acq_rel;
        Acquire: hsa_signal_xor_scacquire, hsa_signal_xor_acquire;
        Release: hsa_signal_xor_screlease, hsa_signal_xor_release;
        Relaxed: hsa_signal_xor_relaxed;
    }
}

/// Time-outs count timestamp ticks, which are nanoseconds.
fn deadline(timeout: u64) -> Deadline {
    (timeout < FOR_EVER).then(|| Duration::from_nanos(timeout)).into()
}

fn condition(raw: hsa_signal_condition_t) -> Result<Condition> {
    Condition::from_raw(raw).ok_or(INVALID_ARGUMENT)
}

thread_local!(static TIMED_OUT: Cell<Option<(Site, SignalHandle)>> = const { Cell::new(None) });

/// Whether HIP is starting the wait again that has just run out. It would do so for ever, and virtual
/// time would pass without end, so a scheduler could name no deadlock.
fn is_hips_retry(site: Site, signal: SignalHandle) -> bool {
    doorbell_host::process::is_scheduled()
        && matches!(site, Site::Hip(_))
        && TIMED_OUT.get() == Some((site, signal))
}

fn wait(
    call: Call,
    signal: hsa_signal_t,
    raw: hsa_signal_condition_t,
    operand: i64,
    timeout: u64,
    _: hsa_wait_state_t,
    order: Ordering,
) -> i64 {
    let seen = with_runtime(|runtime| {
        let (signal, condition) = (runtime.signal(call, signal).ok()?, condition(raw).ok()?);
        if hip::is_stuck(call) {
            return Some(0);
        }
        // Only the code after a wait can tell whether an early return would be noticed.
        if runtime.machine.signals.may_wake_early()
            && !call.is_from_library()
            && ignores_result(&call.return_addresses())
        {
            runtime.machine.signals.ignore_wait(signal, runtime.stack(call));
            return Some(0);
        }
        let value = runtime.machine.signals.load(signal, order, call.caller());
        if timeout == 0 || condition.holds(value, operand) {
            return Some(value);
        }
        let _counted = (timeout < FOR_EVER && matches!(call.caller(), Site::Hip(_)))
            .then(|| runtime.count_hip_waiter());
        let site = runtime.site(call);
        let timeout = if is_hips_retry(site, signal.handle()) { FOR_EVER } else { timeout };
        Some(
            runtime
                .machine
                .signals
                .wait(signal, condition, operand, deadline(timeout), order, site)
                .inspect(|it| TIMED_OUT.set(it.1.then_some((site, signal.handle()))))
                .map_or(value, |(value, _)| value),
        )
    });
    seen.unwrap_or_else(|| failed(call))
}

ordered!(wait(signal: hsa_signal_t, condition: hsa_signal_condition_t, operand: i64, timeout: u64, state: hsa_wait_state_t) -> i64 {
    Acquire: hsa_signal_wait_scacquire, hsa_signal_wait_acquire;
    Relaxed: hsa_signal_wait_relaxed;
});

/// The index and value of the first signal that meets its condition. Null signals are skipped.
fn wait_any(
    call: Call,
    signals: &[hsa_signal_t],
    conditions: &In<hsa_signal_condition_t>,
    operands: &In<i64>,
    timeout: u64,
    order: Ordering,
) -> Result<Option<(usize, i64)>> {
    let runtime = started()?;
    let (conditions, operands) = (conditions.slice(signals.len())?, operands.slice(signals.len())?);
    let indices: Vec<_> = (0..signals.len()).filter(|&index| signals[index].handle != 0).collect();
    let wait = |&index: &usize| {
        Ok((runtime.signal(call, signals[index])?, condition(conditions[index])?, operands[index]))
    };
    let waits = indices.iter().map(wait).collect::<Result<Vec<_>>>()?;
    let met =
        runtime.machine.signals.wait_any(&waits, deadline(timeout), order, runtime.site(call))?;
    Ok(met.map(|(index, value)| (indices[index], value)))
}

pub(crate) fn hsa_amd_signal_wait_any(
    call: Call,
    count: u32,
    signals: In<hsa_signal_t>,
    conditions: In<hsa_signal_condition_t>,
    operands: In<i64>,
    timeout: u64,
    _: hsa_wait_state_t,
    value: Out<i64>,
) -> u32 {
    let met = signals.slice(count as usize).and_then(|signals| {
        wait_any(call, signals, &conditions, &operands, timeout, Ordering::Acquire)
    });
    let Ok(Some((index, seen))) = met else { return u32::MAX };
    value.offer(seen);
    index as u32
}

/// Gives 0 once each signal has met its condition, though not all at one moment. Null signals are
/// skipped, and their values given as 0.
pub(crate) fn hsa_amd_signal_wait_all(
    call: Call,
    count: u32,
    signals: In<hsa_signal_t>,
    conditions: In<hsa_signal_condition_t>,
    operands: In<i64>,
    timeout: u64,
    _: hsa_wait_state_t,
    values: Out<i64>,
) -> u32 {
    let (count, deadline) = (count as usize, deadline(timeout));
    let wait_for_each = || -> Option<Vec<i64>> {
        let (runtime, signals) = (started().ok()?, signals.slice(count).ok()?);
        let (conditions, operands) = (conditions.slice(count).ok()?, operands.slice(count).ok()?);
        let mut seen = vec![0; count];
        for index in (0..count).filter(|&index| signals[index].handle != 0) {
            let signal = runtime.signal(call, signals[index]).ok()?;
            let wait = [(signal, condition(conditions[index]).ok()?, operands[index])];
            let met = runtime.machine.signals.wait_any(
                &wait,
                deadline,
                Ordering::Acquire,
                runtime.site(call),
            );
            (_, seen[index]) = met.ok()??;
        }
        Some(seen)
    };
    let Some(seen) = wait_for_each() else { return u32::MAX };
    // The caller need not ask for the values.
    let _ = values.set_all(&seen);
    0
}

pub(crate) fn hsa_signal_group_create(
    call: Call,
    count: u32,
    signals: In<hsa_signal_t>,
    consumer_count: u32,
    consumers: In<hsa_agent_t>,
    group: Out<hsa_signal_group_t>,
) -> Result {
    let runtime = started()?;
    group.check()?;
    require(count > 0 && consumer_count > 0)?;
    let signals = signals.slice(count as usize)?;
    signals.iter().try_for_each(|&signal| runtime.signal(call, signal).map(drop))?;
    runtime.agents(consumers.slice(consumer_count as usize)?)?;
    let number = runtime.tables().signal_groups.insert(signals.into());
    group.set(hsa_signal_group_t { handle: runtime.handles.handle(Kind::SignalGroup, number) })
}

pub(crate) fn hsa_signal_group_destroy(_: Call, group: hsa_signal_group_t) -> Result {
    let runtime = started()?;
    let number = runtime.handles.number(Kind::SignalGroup, group.handle)?;
    runtime.tables().signal_groups.remove(number).map(drop).ok_or(Kind::SignalGroup.invalid())
}

fn wait_for_group(
    call: Call,
    group: hsa_signal_group_t,
    conditions: In<hsa_signal_condition_t>,
    operands: In<i64>,
    _: hsa_wait_state_t,
    signal: Out<hsa_signal_t>,
    value: Out<i64>,
    order: Ordering,
) -> Result {
    let runtime = started()?;
    let number = runtime.handles.number(Kind::SignalGroup, group.handle)?;
    let signals = runtime.tables().signal_groups.get(number).ok_or(Kind::SignalGroup.invalid())?;
    signal.check().and(value.check())?;
    let met = wait_any(call, &signals, &conditions, &operands, u64::MAX, order)?;
    let (index, seen) = met.ok_or(INVALID_ARGUMENT)?;
    signal.set(signals[index]).and(value.set(seen))
}

ordered!(wait_for_group(group: hsa_signal_group_t, conditions: In<hsa_signal_condition_t>, operands: In<i64>, state: hsa_wait_state_t, signal: Out<hsa_signal_t>, value: Out<i64>) -> Result {
    Acquire: hsa_signal_group_wait_any_scacquire;
    Relaxed: hsa_signal_group_wait_any_relaxed;
});

pub(crate) fn hsa_amd_signal_value_pointer(
    call: Call,
    signal: hsa_signal_t,
    pointer: Out<*mut i64>,
) -> Result {
    let runtime = started()?;
    pointer.check()?;
    let signal = runtime.signal(call, signal)?;
    require(signal.is_live() && !signal.interrupts())?;
    let address = signal.expose_value();
    // What has completed already will be seen through the pointer too.
    runtime.machine.signals.load(signal, std::sync::atomic::Ordering::Acquire, runtime.site(call));
    pointer.set(address as *mut i64)
}

pub(crate) fn hsa_amd_signal_async_handler(
    call: Call,
    signal: hsa_signal_t,
    raw: hsa_signal_condition_t,
    operand: i64,
    handler: Callback<Fn2<i64, *mut c_void, bool>>,
    data: Data,
) -> Result {
    let (runtime, handler) = (started()?, handler.get()?);
    let site = call.caller();
    let calls_back = HipCall::current().is_some_and(|it| it.calls_back);
    if calls_back {
        hold::expect_callback();
        HipCall::current().inspect(|it| crate::process::schedule::expect_callback(it.traced));
    }
    let handler = Box::new(move |value| {
        let run = || handler.call(value, data.raw());
        match site {
            Site::Hip(traced) if calls_back => hip::run_handler(traced, run),
            Site::Hip(_) => run(),
            _ => waits::run_handler(site, || Sanitizer::calling_back(run)),
        }
    });
    Ok(runtime.machine.signals.watch(
        runtime.signal(call, signal)?,
        condition(raw)?,
        operand,
        handler,
        // HIP's handlers are its own business, and its tracer tells of the callbacks that they run.
        if matches!(site, Site::Hip(_)) { Site::Unknown } else { site },
    )?)
}

pub(crate) fn hsa_amd_profiling_get_dispatch_time(
    call: Call,
    agent: hsa_agent_t,
    signal: hsa_signal_t,
    time: Out<hsa_amd_profiling_dispatch_time_t>,
) -> Result {
    let runtime = started()?;
    runtime.gpu(agent)?;
    let (start, end) = runtime.signal(call, signal)?.times();
    time.set(hsa_amd_profiling_dispatch_time_t { start, end })
}

pub(crate) fn hsa_amd_profiling_get_async_copy_time(
    call: Call,
    signal: hsa_signal_t,
    time: Out<hsa_amd_profiling_async_copy_time_t>,
) -> Result {
    let (start, end) = started()?.signal(call, signal)?.times();
    time.set(hsa_amd_profiling_async_copy_time_t { start, end })
}

/// Simulated GPUs run on the system's clock.
pub(crate) fn hsa_amd_profiling_convert_tick_to_system_domain(
    _: Call,
    agent: hsa_agent_t,
    agent_tick: u64,
    system_tick: Out<u64>,
) -> Result {
    started()?.gpu(agent)?;
    system_tick.set(agent_tick)
}
