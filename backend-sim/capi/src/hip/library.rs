//! The few functions of HIP's that this layer calls.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int};
use std::mem::transmute_copy;
use std::sync::OnceLock;

use doorbell::Address;

use crate::base::module::Module;
use crate::base::sites::Call;

/// The first words of a call's arguments. Those that it lacks are 0.
pub(super) type Arguments = [u64; 24];
type Name = unsafe extern "C" fn(u32) -> *const c_char;

pub(super) struct Hip {
    pub(super) module: Module,
    /// Its functions, by the numbers that it gives a tracer.
    functions: Vec<&'static str>,
    peek_at_last_error: unsafe extern "C" fn() -> c_int,
    error_name: Name,
    memset_async: unsafe extern "C" fn(u64, c_int, usize, Stream) -> c_int,
    stream_device: unsafe extern "C" fn(Stream) -> c_int,
    capture_info: unsafe extern "C" fn(Stream, *mut c_int, *mut u64) -> c_int,
    create_event: unsafe extern "C" fn(*mut u64, c_int) -> c_int,
    record_event: unsafe extern "C" fn(u64, Stream) -> c_int,
    wait_for_event: unsafe extern "C" fn(Stream, u64, c_int) -> c_int,
    destroy_event: unsafe extern "C" fn(u64) -> c_int,
}

/// A `hipStream_t` that the program has just given to HIP.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Stream(pub(super) u64);

/// No release has nearly so many functions.
const MAX_FUNCTIONS: u32 = 2048;
static HIP: OnceLock<Hip> = OnceLock::new();

thread_local!(static IS_OUR_CALL: Cell<bool> = const { Cell::new(false) });

impl Hip {
    pub(super) fn get() -> Option<&'static Self> {
        HIP.get()
    }

    /// `None` unless the caller is HIP. A second copy of HIP in one process is left alone.
    pub(super) fn find(call: Call) -> Option<&'static Self> {
        /// # Safety
        /// `F` must be the function's type.
        unsafe fn function<F>(call: Call, name: &CStr) -> Option<F> {
            // SAFETY: the caller's promise.
            call.callers_symbol(name).map(|it| unsafe { transmute_copy(&it) })
        }
        // SAFETY: these are the signatures that HIP's headers give.
        let (name, peek_at_last_error, error_name, memset_async, stream_device, capture_info) = unsafe {
            (
                function::<Name>(call, c"hipApiName")?,
                function(call, c"hipPeekAtLastError")?,
                function(call, c"hipGetErrorName")?,
                function(call, c"hipMemsetAsync")?,
                function(call, c"hipGetStreamDeviceId")?,
                function(call, c"hipStreamGetCaptureInfo")?,
            )
        };
        // SAFETY: as above.
        let (create_event, record_event, wait_for_event, destroy_event) = unsafe {
            (
                function(call, c"hipEventCreateWithFlags")?,
                function(call, c"hipEventRecord")?,
                function(call, c"hipStreamWaitEvent")?,
                function(call, c"hipEventDestroy")?,
            )
        };
        let module = Module::holding(name as usize as u64)?;
        let hip = HIP.get_or_init(|| {
            let mut functions: Vec<_> =
                (0..MAX_FUNCTIONS).map(|number| text(name, number)).collect();
            functions.truncate(
                functions.iter().rposition(|it| it != "unknown").map_or(0, |last| last + 1),
            );
            Self {
                module: module.clone(),
                functions: functions.into_iter().map(|it| &*it.leak()).collect(),
                peek_at_last_error,
                error_name,
                memset_async,
                stream_device,
                capture_info,
                create_event,
                record_event,
                wait_for_event,
                destroy_event,
            }
        });
        Some(hip).filter(|hip| hip.module == module)
    }

    /// Of the functions whose names start so, the last in alphabetical order.
    pub(super) fn newest(&self, prefix: &str) -> Option<&'static str> {
        self.functions.iter().copied().filter(|it| it.starts_with(prefix)).max()
    }

    pub(super) fn function_count(&self) -> u32 {
        self.functions.len() as u32
    }

    /// `None` for a call that this layer made itself.
    pub(super) fn function(&self, number: u32) -> Option<&'static str> {
        self.functions.get(number as usize).copied().filter(|_| !IS_OUR_CALL.get())
    }

    /// This thread's last error, which stays as it is.
    pub(super) fn last_error(&self) -> c_int {
        // SAFETY: it takes nothing, and HIP is loaded, since the thread is inside one of its calls.
        untraced(|| unsafe { (self.peek_at_last_error)() })
    }

    /// Has `stream` store to one byte of the GPU's.
    pub(super) fn store_byte(&self, address: Address, stream: Stream) {
        // SAFETY: HIP checks the address, and the stream as it would for the program.
        untraced(|| unsafe { (self.memset_async)(address.0, 0, 1, stream) });
    }

    /// An event for what `stream` has been given so far.
    pub(super) fn mark(&self, stream: Stream) -> Option<u64> {
        const NO_TIMING: c_int = 2;
        let mut event = 0;
        // SAFETY: the result has room, and HIP checks the stream as it would for the program.
        let is_recorded = untraced(|| unsafe {
            (self.create_event)(&mut event, NO_TIMING) == 0
                && (self.record_event)(event, stream) == 0
        });
        is_recorded.then_some(event)
    }

    /// Destroys an event, and first has `waiter` wait for it.
    ///
    /// # Safety
    /// The event must be a live one from [`mark`](Self::mark).
    pub(super) unsafe fn consume(&self, event: u64, waiter: Option<Stream>) {
        // SAFETY: the caller's promise, and HIP checks the stream.
        untraced(|| unsafe {
            waiter.inspect(|&stream| _ = (self.wait_for_event)(stream, event, 0));
            (self.destroy_event)(event);
        });
    }

    /// HIP's number for the GPU that `stream` is on.
    pub(super) fn device_of(&self, stream: Stream) -> Option<usize> {
        // SAFETY: HIP checks the stream as it would for the program.
        untraced(|| unsafe { (self.stream_device)(stream) }).try_into().ok()
    }

    /// The id of the capture that `stream` is in.
    pub(super) fn capture_of(&self, stream: Stream) -> Option<u64> {
        const ACTIVE: c_int = 1;
        let (mut status, mut id) = (0, 0);
        // Asking about the default stream during a capture is an error.
        // SAFETY: as above, and the results have room.
        let is_answered = stream.0 > 1
            && untraced(|| unsafe { (self.capture_info)(stream, &mut status, &mut id) }) == 0;
        (is_answered && status == ACTIVE).then_some(id)
    }

    pub(super) fn error_name(&self, error: c_int) -> String {
        text(self.error_name, error as u32)
    }
}

fn untraced<T>(call: impl FnOnce() -> T) -> T {
    IS_OUR_CALL.set(true);
    let result = call();
    IS_OUR_CALL.set(false);
    result
}

/// What a call has just stored through its first argument, such as a new handle.
///
/// # Safety
/// The call must be one that stores a word there.
pub(super) unsafe fn result(arguments: &[u64]) -> Option<u64> {
    let first = arguments[0];
    // SAFETY: the caller's promise.
    (first != 0).then(|| unsafe { (first as *const u64).read_unaligned() })
}

fn text(name: Name, number: u32) -> String {
    // SAFETY: both functions take any number, and give a C string.
    unsafe { CStr::from_ptr(name(number)) }.to_string_lossy().into_owned()
}
