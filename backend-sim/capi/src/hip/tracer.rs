//! Becomes HIP's tracer, through whichever of two interfaces its release has.

use std::cell::{Cell, UnsafeCell};
use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use doorbell_sim::Checks;

use super::library::{Arguments, Hip};
use super::{calls, teardown, work};
use crate::base::say;
use crate::base::sites::Call;
use crate::runtime::Runtime;

const API_DOMAIN: u32 = 3;
/// In HIP 6 and 7. That of HIP 5.2 is smaller.
const RECORD_SIZE: usize = 1520;

/// How HIP's record of a call starts. The arguments are laid out as in a struct, except that each
/// pointer to a known type is followed by room for what it points to.
#[repr(C)]
struct Record {
    correlation_id: u64,
    phase: u32,
    arguments: Arguments,
}

/// Attaches to the HIP that is calling, if it is HIP.
pub(crate) fn attach(call: Call, runtime: &Runtime) {
    if !call.caller_defines(c"hipGetLastError") {
        return;
    }
    teardown::prepare_for_exit();
    let is_checking = runtime.settings.checks != Checks::Off;
    IS_CHECKING.store(is_checking, Relaxed);
    let trace = |hip| {
        let newer = attach_to_6_or_7(call, hip).map(|()| work::OF_HIP_6_AND_7);
        let types = newer.or_else(|| attach_to_5_2(call, hip).map(|()| work::OF_HIP_5_2))?;
        work::attach(call, hip, runtime, types)
    };
    match Hip::find(call).and_then(trace) {
        _ if !is_checking => {}
        Some(()) => runtime.speak_of_hip(),
        None => say(
            "this release of HIP cannot be traced (5.2, 6 and 7 can), so only its HSA calls are checked",
        ),
    }
}

/// With checks off, the program's work is still counted.
static IS_CHECKING: AtomicBool = AtomicBool::new(false);

fn enter(function: u32, arguments: &Arguments) {
    work::enter(function);
    if IS_CHECKING.load(Relaxed) {
        calls::enter(function, arguments);
    }
}

fn exit(function: u32, arguments: &Arguments) {
    work::exit(function, arguments);
    if IS_CHECKING.load(Relaxed) {
        calls::exit(function, arguments);
    }
}

fn guarded(action: impl FnOnce()) {
    // The panic hook has reported it.
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(action));
}

/// What HIP 6 and 7 give their tracer to fill in, for each call.
#[repr(C)]
struct Trace {
    record: Record,
    /// The largest arguments hold a `hipDeviceProp_tR0600`, and that fixes the size of a record.
    rest_of_record: [u8; RECORD_SIZE - size_of::<Record>()],
    for_the_tracer: [u64; 2],
    on_enter: Phase,
    on_exit: Phase,
}

type Phase = extern "C" fn(u32, *mut Trace);

fn attach_to_6_or_7(call: Call, hip: &Hip) -> Option<()> {
    type Tracer = unsafe extern "C" fn(u32, u32, *mut Trace) -> c_int;
    // A new layout of a device's properties gets a new name, and may make the record larger.
    if hip.newest("hipGetDeviceProperties")? != "hipGetDevicePropertiesR0600" {
        return None;
    }
    let register = call.callers_symbol(c"hipRegisterTracerCallback")?;
    // SAFETY: that is its signature, and the library is never unmapped.
    unsafe { transmute::<*mut c_void, unsafe extern "C" fn(Tracer)>(register)(on_call) };
    Some(())
}

/// Gives 0 for what it wants to hear more of.
unsafe extern "C" fn on_call(domain: u32, _: u32, trace: *mut Trace) -> c_int {
    extern "C" fn on_enter(function: u32, trace: *mut Trace) {
        // SAFETY: HIP gives back the trace that `on_call` filled in.
        guarded(|| enter(function, unsafe { &(*trace).record.arguments }));
    }
    extern "C" fn on_exit(function: u32, trace: *mut Trace) {
        // SAFETY: as above.
        guarded(|| exit(function, unsafe { &(*trace).record.arguments }));
    }
    if domain != API_DOMAIN || trace.is_null() {
        return -1;
    }
    // SAFETY: for this domain, HIP passes room for a `Trace`.
    unsafe {
        (&raw mut (*trace).record).write(Record {
            correlation_id: 0,
            phase: 0,
            arguments: Arguments::default(),
        });
        (&raw mut (*trace).on_enter).write(on_enter);
        (&raw mut (*trace).on_exit).write(on_exit);
    }
    0
}

/// HIP 5.2 asks for a record as each call begins, and gives it up with `is_end` set.
extern "C" fn on_activity(
    _: u32,
    _: *mut c_void,
    _: *mut c_void,
    is_end: *mut c_void,
) -> *mut Record {
    /// One for each call that HIP may nest in another. Deeper ones are not traced.
    type Records = [UnsafeCell<[u64; RECORD_SIZE / 8]>; 4];
    thread_local! {
        static RECORDS: Records = const { [const { UnsafeCell::new([0; RECORD_SIZE / 8]) }; 4] };
        static DEPTH: Cell<usize> = const { Cell::new(0) };
    }
    if !is_end.is_null() {
        DEPTH.set(DEPTH.get().saturating_sub(1));
        return ptr::null_mut();
    }
    let Some(record) = RECORDS.with(|all| Some(all.get(DEPTH.get())?.get().cast::<Record>()))
    else {
        return ptr::null_mut();
    };
    DEPTH.set(DEPTH.get() + 1);
    // SAFETY: the room is this thread's, is large enough, and is in no other call's use.
    unsafe {
        record.write(Record { correlation_id: 0, phase: 0, arguments: Arguments::default() })
    };
    record
}

unsafe extern "C" fn on_phase(_: u32, function: u32, record: *const Record, _: *mut c_void) {
    // SAFETY: HIP passes the record that `on_activity` gave it.
    let Record { phase, arguments, .. } = unsafe { &*record };
    guarded(|| if *phase == 0 { enter(function, arguments) } else { exit(function, arguments) });
}

fn attach_to_5_2(call: Call, hip: &Hip) -> Option<()> {
    type Register = unsafe extern "C" fn(u32, *const c_void, *mut c_void) -> c_int;
    let (for_api, for_activity) = (
        call.callers_symbol(c"hipRegisterApiCallback")?,
        call.callers_symbol(c"hipRegisterActivityCallback")?,
    );
    for number in 0..hip.function_count() {
        // SAFETY: these are the signatures of HIP's tracing interface. It refuses a number that it lacks.
        unsafe {
            transmute::<*mut c_void, Register>(for_api)(
                number,
                on_phase as *const c_void,
                ptr::null_mut(),
            );
            transmute::<*mut c_void, Register>(for_activity)(
                number,
                on_activity as *const c_void,
                ptr::dangling_mut(),
            );
        }
    }
    Some(())
}
