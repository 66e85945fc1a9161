//! Becomes HIP's tracer, through whichever of two interfaces its release has.

use std::cell::{Cell, UnsafeCell};
use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::ptr;

use doorbell_sim::Checks;
use doorbell_sim::internal::{Site, Traced, Unchecked};

use super::library::{Hip, Interface, is_our_call};
use super::meaning::Words;
use super::{calls, threads};
use crate::base::hip_call::HipCall;
use crate::base::sanitizer::Sanitizer;
use crate::base::sites::Call;
use crate::base::{hip_call, say};
use crate::process::teardown;
use crate::runtime::Runtime;

const API_DOMAIN: u32 = 3;

/// How HIP's record of a call starts.
#[repr(C)]
#[derive(Default)]
struct Record {
    correlation_id: u64,
    phase: u32,
    arguments: Words,
}

/// Attaches to the HIP that is calling, if it is HIP.
pub(crate) fn attach(call: Call, runtime: &Runtime) {
    if !call.caller_defines(c"hipGetLastError") {
        return;
    }
    teardown::prepare_for_exit();

    let attached = Hip::find(call).filter(|hip| match hip.release.interface {
        Interface::Tracer(_) => register_tracer(call).is_some(),
        Interface::Callbacks => register_callbacks(call, hip).is_some(),
    });
    if let Some(hip) = attached {
        runtime.traced_copies.get_or_init(Default::default);
        hip_call::note_attached(hip.module.addresses.clone());
    }
    if runtime.settings.checks == Checks::Off {
        // The tracer then only counts the program's work.
    } else if attached.is_some() {
        runtime.speak_of_hip();
    } else {
        say(
            "this release of HIP cannot be traced (5.2, 5.7, 6 and 7 can), so only its HSA calls are checked",
        );
        runtime.machine.state.findings.give_up(Unchecked::HipRelease);
    }
}

fn guarded(action: impl FnOnce()) {
    // The panic hook has reported it.
    let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(action));
}

/// What follows the record, for the tracer to fill in.
#[repr(C)]
struct Phases {
    for_the_tracer: [u64; 2],
    on_enter: extern "C" fn(u32, *mut Record),
    on_exit: extern "C" fn(u32, *mut Record),
}

fn register_tracer(call: Call) -> Option<()> {
    type Tracer = unsafe extern "C" fn(u32, u32, *mut Record) -> c_int;
    let register = call.callers_symbol(c"hipRegisterTracerCallback")?;
    // SAFETY: that is its signature, and the library is never unmapped.
    unsafe { transmute::<*mut c_void, unsafe extern "C" fn(Tracer)>(register)(on_call) };
    Some(())
}

/// Gives 0 for what it wants to hear more of.
unsafe extern "C" fn on_call(domain: u32, _: u32, record: *mut Record) -> c_int {
    extern "C" fn on_enter(function: u32, record: *mut Record) {
        // SAFETY: HIP gives back the record that `on_call` filled in.
        guarded(|| calls::enter(function, unsafe { &(*record).arguments }));
    }
    extern "C" fn on_exit(function: u32, _: *mut Record) {
        guarded(|| calls::exit(function));
    }
    let Some(Interface::Tracer(size)) = Hip::get().map(|it| it.release.interface) else {
        return -1;
    };
    if domain != API_DOMAIN || record.is_null() || is_our_call() {
        return -1;
    }
    // SAFETY: for this domain, HIP passes room for a record of its release's size, and the phases.
    unsafe {
        record.write(Record::default());
        record.byte_add(size).cast::<Phases>().write(Phases {
            for_the_tracer: [0; 2],
            on_enter,
            on_exit,
        });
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
    const RECORD_SIZE: usize = 832;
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
    unsafe { record.write(Record::default()) };
    record
}

unsafe extern "C" fn on_phase(_: u32, function: u32, record: *const Record, _: *mut c_void) {
    // SAFETY: HIP passes the record that `on_activity` gave it.
    let Record { phase, arguments, .. } = unsafe { &*record };
    guarded(|| match phase {
        _ if is_our_call() => {}
        0 => calls::enter(function, arguments),
        _ => calls::exit(function),
    });
}

fn register_callbacks(call: Call, hip: &Hip) -> Option<()> {
    type Register = unsafe extern "C" fn(u32, *const c_void, *mut c_void) -> c_int;
    let (for_api, for_activity) = (
        call.callers_symbol(c"hipRegisterApiCallback")?,
        call.callers_symbol(c"hipRegisterActivityCallback")?,
    );
    for number in 0..hip.functions.len() as u32 {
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

thread_local! {
    /// Whether this thread is in a handler of HIP 5.2's that runs a callback.
    static IS_CALLING_BACK: Cell<bool> = const { Cell::new(false) };
}

/// Runs the handler that HIP set during a call that has callbacks.
pub(crate) fn run_handler<T>(call: Traced, handler: impl FnOnce() -> T) -> T {
    threads::call_back(call, || {
        IS_CALLING_BACK
            .set(Hip::get().is_some_and(|it| it.release.interface == Interface::Callbacks));
        let result = Sanitizer::calling_back(handler);
        IS_CALLING_BACK.set(false);
        result
    })
}

/// Whether HIP 5.2 is looking at a signal only because it is traced, before it runs a callback. It
/// then waits for signals that only the callback's end can bring to 0, so it must be shown a 0.
#[inline]
pub(crate) fn is_stuck(call: Call) -> bool {
    IS_CALLING_BACK.get() && HipCall::current().is_none() && matches!(call.caller(), Site::Hip(_))
}
