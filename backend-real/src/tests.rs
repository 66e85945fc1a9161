//! The paths that only ROCr's callbacks reach, driven by a mock of the few calls that they need.

use std::cell::{Cell, RefCell};
use std::ffi::CStr;
use std::ptr;
use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, mpsc};
use std::thread::{self, ThreadId};
use std::time::Duration;

use doorbell::{
    Address, AgentId, Condition, Deadline, ErrorKind, QueueConfig, Ring, Runtime, Signal, Status,
    Transfer,
};
use hsa_sys::*;

use crate::lock::{Mutex, lock};
use crate::session::{Session, events};
use crate::{Library, Origin, Rocr, RocrRing};

const GPUS: [AgentId; 2] = [AgentId(0), AgentId(1)];
const PATIENCE: Duration = Duration::from_secs(60);
const OK: hsa_status_t = HSA_STATUS_SUCCESS;

/// Each destroyed queue, and the thread that destroyed it.
static DESTROYED: Mutex<Vec<(u64, ThreadId)>> = Mutex::new(Vec::new());

/// Two GPUs that run nothing. Its signals hold 1, and a watch fires once, within the call.
mod mock {
    #![allow(clippy::undocumented_unsafe_blocks, reason = "every pointer is the backend's own")]
    use super::*;

    pub(super) fn find(name: &CStr) -> *mut c_void {
        match name.to_str().unwrap() {
            "hsa_init" => init as _,
            "hsa_amd_register_system_event_handler" => register as _,
            "hsa_system_get_info" => system_info as _,
            "hsa_iterate_agents" => agents as _,
            "hsa_agent_get_info" => agent_info as _,
            "hsa_amd_agent_iterate_memory_pools" => pools as _,
            "hsa_queue_create" => queue_create as _,
            "hsa_queue_inactivate" => queue_inactivate as _,
            "hsa_queue_destroy" => queue_destroy as _,
            "hsa_queue_load_read_index_scacquire" => read_index as _,
            "hsa_signal_create" => signal_create as _,
            "hsa_signal_destroy" => signal_destroy as _,
            "hsa_signal_store_relaxed" => store as _,
            "hsa_signal_wait_scacquire" => wait as _,
            "hsa_amd_signal_async_handler" => watch as _,
            "hsa_amd_memory_async_copy" => copy as _,
            _ => unexpected as _,
        }
    }

    type Data = *mut c_void;

    thread_local! {
        /// The watches that asked to go on.
        pub(super) static WATCHES: RefCell<Vec<(hsa_amd_signal_handler, Data)>> = RefCell::default();
        pub(super) static STORED: Cell<i64> = const { Cell::new(1) };
        pub(super) static DESTROYED_SIGNALS: Cell<u32> = const { Cell::new(0) };
    }

    extern "C" fn unexpected() {
        panic!("the mock lacks this function");
    }
    extern "C" fn init() -> u32 {
        OK
    }
    extern "C" fn register(_: hsa_amd_system_event_callback_t, _: Data) -> u32 {
        OK
    }
    extern "C" fn system_info(_: u32, frequency: &mut u64) -> u32 {
        *frequency = 1_000_000;
        OK
    }
    extern "C" fn agents(visit: Visitor<hsa_agent_t>, data: Data) -> u32 {
        for handle in [10, 11] {
            unsafe { visit.unwrap()(hsa_agent_t { handle }, data) };
        }
        OK
    }
    extern "C" fn agent_info(_: hsa_agent_t, _: u32, device: &mut u32) -> u32 {
        *device = HSA_DEVICE_TYPE_GPU;
        OK
    }
    extern "C" fn pools(_: hsa_agent_t, _: Visitor<hsa_amd_memory_pool_t>, _: Data) -> u32 {
        OK
    }
    extern "C" fn queue_create(
        _: hsa_agent_t,
        size: u32,
        _: u32,
        _: QueueErrorCallback,
        _: Data,
        _: u32,
        _: u32,
        out: &mut *mut amd_queue_t,
    ) -> u32 {
        let hsa_queue = hsa_queue_t { size, ..Default::default() };
        *out = Box::leak(Box::new(amd_queue_t { hsa_queue, ..Default::default() }));
        OK
    }
    extern "C" fn queue_inactivate(_: Data) -> u32 {
        OK
    }
    extern "C" fn queue_destroy(queue: Data) -> u32 {
        lock(&DESTROYED).push((queue as u64, thread::current().id()));
        OK
    }
    extern "C" fn read_index(_: Data) -> u64 {
        0
    }
    extern "C" fn signal_create(_: i64, _: u32, _: Data, out: &mut hsa_signal_t) -> u32 {
        out.handle = Box::into_raw(Box::new(0_u8)) as u64;
        OK
    }
    extern "C" fn signal_destroy(_: hsa_signal_t) -> u32 {
        DESTROYED_SIGNALS.set(DESTROYED_SIGNALS.get() + 1);
        OK
    }
    extern "C" fn store(_: hsa_signal_t, value: i64) {
        STORED.set(value);
    }
    extern "C" fn wait(_: hsa_signal_t, _: u32, _: i64, microseconds: u64, _: u32) -> i64 {
        // Early, as HSA allows.
        thread::sleep(Duration::from_micros(microseconds / 2));
        1
    }
    extern "C" fn watch(
        _: hsa_signal_t,
        _: u32,
        _: i64,
        handler: hsa_amd_signal_handler,
        data: Data,
    ) -> u32 {
        if unsafe { handler.unwrap()(1, data) } {
            WATCHES.with_borrow_mut(|watches| watches.push((handler, data)));
        }
        OK
    }
    extern "C" fn copy(
        _: Data,
        _: hsa_agent_t,
        _: Data,
        _: hsa_agent_t,
        _: usize,
        _: u32,
        _: Data,
        _: hsa_signal_t,
    ) -> u32 {
        OK
    }
}

/// A runtime of this test's own.
fn start() -> (Rocr, *mut c_void) {
    // SAFETY: each function that these tests reach has HSA's signature.
    let functions = unsafe { Functions::load(mock::find) }.unwrap().into();
    let path = format!("{:?}", thread::current().id()).into();
    let library =
        Library { path, origin: Origin::Explicit, drop_in: false, blocks: None, functions };
    (Rocr::start(&library).unwrap(), Session::of(&library).unwrap().as_data())
}

fn page_fault(session: *mut c_void) -> hsa_status_t {
    let memory_fault = hsa_amd_gpu_memory_fault_info_t {
        agent: hsa_agent_t { handle: 10 },
        virtual_address: 0xbad000,
        fault_reason_mask: HSA_AMD_MEMORY_FAULT_READ_ONLY,
    };
    let event = hsa_amd_event_t {
        event_type: HSA_AMD_GPU_MEMORY_FAULT_EVENT,
        details: EventDetails { memory_fault },
    };
    // SAFETY: this is how ROCr calls it.
    unsafe { events::on_system_event(ptr::from_ref(&event), session) }
}

fn destroyer_of(queue: Address) -> ThreadId {
    let deadline = Deadline::after(PATIENCE);
    loop {
        if let Some(&(_, thread)) = lock(&DESTROYED).iter().find(|entry| entry.0 == queue.0) {
            return thread;
        }
        assert_ne!(deadline.remaining(), Some(Duration::ZERO), "the queue was never destroyed");
        thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_queue_error_reaches_a_handler_that_may_drop_the_ring() {
    let (runtime, session) = start();
    let home = Arc::new(Mutex::new(None::<RocrRing>));
    let (report, reports) = mpsc::channel();
    let config = QueueConfig::new(64).on_error({
        let home = home.clone();
        move |error| report.send((error, lock(&home).take().unwrap().status())).unwrap()
    });
    let ring = runtime.create_ring(GPUS[0], config).unwrap();
    let bystander = runtime.create_ring(GPUS[0], 64).unwrap();
    let address = ring.info().address;
    *lock(&home) = Some(ring);

    // SAFETY: this is how ROCr calls it.
    unsafe { events::on_queue_error(HSA_STATUS_ERROR_EXCEPTION, address.0 as _, session) };
    let (error, status) = reports.recv_timeout(PATIENCE).unwrap();
    assert_eq!((error.kind(), error.status()), (ErrorKind::KernelTrap, Status::EXCEPTION));
    assert_eq!(status.unwrap_err().kind(), ErrorKind::KernelTrap);
    assert_ne!(destroyer_of(address), thread::current().id());
    bystander.status().unwrap();
}

#[test]
fn a_page_fault_wakes_waiters_on_every_gpu() {
    let (runtime, session) = start();
    let [ring, other] = GPUS.map(|gpu| runtime.create_ring(gpu, 64).unwrap());
    let copied = runtime.create_signal(1).unwrap();
    let end = (Address(4096), GPUS[0]);
    // SAFETY: the mock copies nothing.
    unsafe { runtime.copy(Transfer::new(end, end, 8), &[], copied.handle()) }.unwrap();

    thread::scope(|scope| {
        let producer = scope.spawn(|| ring.wait_for_space(64, PATIENCE.into(), Acquire));
        let reader =
            scope.spawn(|| copied.wait(Condition::Less, 1, PATIENCE.into(), Acquire).map(drop));
        assert_eq!(page_fault(session), HSA_STATUS_SUCCESS, "ROCr would abort");
        for waiter in [producer, reader] {
            let error = waiter.join().unwrap().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::MemoryFault);
            assert_eq!(error.message(), "agent 0 faulted at 0xbad000: the page is read-only");
        }
    });
    // ROCr would not report a second fault, so nothing may go on that a fault could strand.
    assert_eq!(other.status().unwrap_err().kind(), ErrorKind::MemoryFault);
    for gpu in GPUS {
        assert_eq!(runtime.create_ring(gpu, 64).unwrap_err().kind(), ErrorKind::DeviceLost);
    }
}

#[test]
fn an_inactivated_queue_calls_no_handler() {
    let (runtime, session) = start();
    let (report, reports) = mpsc::channel();
    let config = QueueConfig::new(64).on_error(move |error| report.send(error).unwrap());
    let ring = runtime.create_ring(GPUS[0], config).unwrap();
    ring.inactivate();
    page_fault(session);
    assert_eq!(ring.status().unwrap_err().kind(), ErrorKind::QueueStopped);
    drop(ring);
    assert_eq!(reports.recv().unwrap_err(), mpsc::RecvError);
}

#[test]
fn a_ring_dropped_by_a_signal_handler_is_destroyed_on_another_thread() {
    let (runtime, _) = start();
    let ring = runtime.create_ring(GPUS[0], 64).unwrap();
    let (address, mut ring) = (ring.info().address, Some(ring));
    let signal = runtime.create_signal(1).unwrap();
    signal.watch(Condition::Equal, 1, Box::new(move |_| ring.take().is_none())).unwrap();
    assert_ne!(destroyer_of(address), thread::current().id());
}

#[test]
fn a_handler_is_freed_when_it_panics_or_its_signal_is_dropped() {
    let (runtime, _) = start();
    let signal = runtime.create_signal(1).unwrap();
    let token = Arc::new(());
    let (first, second) = (token.clone(), token.clone());
    signal.watch(Condition::Equal, 1, Box::new(move |_| panic!("holding {first:?}"))).unwrap();
    signal.watch(Condition::Equal, 1, Box::new(move |_| Arc::strong_count(&second) > 0)).unwrap();
    assert_eq!(Arc::strong_count(&token), 2);
    drop(signal);
    assert_eq!(Arc::strong_count(&token), 1);
}

#[test]
fn a_wait_outlasts_early_returns_and_blames_its_caller() {
    let (runtime, _) = start();
    let deadline = Deadline::after(Duration::from_millis(5));
    let error =
        runtime.create_signal(1).unwrap().wait(Condition::Equal, 0, deadline, Acquire).unwrap_err();
    assert_eq!((error.kind(), error.location().file()), (ErrorKind::TimedOut, file!()));
    assert_eq!(deadline.remaining(), Some(Duration::ZERO));
}

#[test]
fn a_dropped_signal_ends_each_watch_and_is_then_destroyed() {
    let (runtime, _) = start();
    let signal = runtime.create_signal(1).unwrap();
    let conditions = [(Condition::Equal, 7), (Condition::Less, -3), (Condition::NotEqual, 1)];
    for (condition, operand) in conditions {
        signal.watch(condition, operand, Box::new(|_| true)).unwrap();
    }
    drop(signal);
    for (condition, operand) in conditions {
        assert_eq!(mock::DESTROYED_SIGNALS.get(), 0);
        let (handler, data) = mock::WATCHES.with_borrow_mut(|watches| watches.remove(0));
        let value = mock::STORED.get();
        assert!(condition.holds(value, operand), "{value} does not end the watch");
        // SAFETY: this is how ROCr calls it.
        assert!(!unsafe { handler.unwrap()(value, data) });
    }
    assert_eq!(mock::DESTROYED_SIGNALS.get(), 1);
}

#[test]
fn a_ring_admits_only_live_signals_and_keeps_those_behind_other_types() {
    let (runtime, _) = start();
    let ring = runtime.create_ring(GPUS[0], 64).unwrap();
    let foreign = thread::spawn(|| start().0.create_signal(1).unwrap()).join().unwrap();
    ring.admit(&foreign, foreign.handle()).unwrap_err();
    ring.admit(&"an impostor", doorbell::SignalHandle(0xbad000)).unwrap_err();

    let signal = runtime.create_signal(1).unwrap();
    ring.admit(&"a wrapper", signal.handle()).unwrap();
    drop(signal);
    assert_eq!(mock::DESTROYED_SIGNALS.get(), 0);
    drop(ring);
    assert_eq!(mock::DESTROYED_SIGNALS.get(), 1);
}

#[test]
#[should_panic(expected = "may only advance")]
fn the_shared_cooperative_queue_cannot_be_wound_back() {
    let config = QueueConfig::new(64).queue_type(doorbell::info::QueueType::Cooperative);
    start().0.create_ring(GPUS[0], config).unwrap().add_write_index(u64::MAX, Acquire);
}
