//! The few functions of HIP's that this layer calls.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::transmute;
use std::sync::OnceLock;

use crate::base::sites::{Call, module_base};

/// The first words of a call's arguments. Those that it lacks are 0.
pub(super) type Arguments = [u64; 24];
type Name = unsafe extern "C" fn(u32) -> *const c_char;

pub(super) struct Hip {
    /// Where its library is loaded.
    pub(super) base: u64,
    /// Its functions, by the numbers that it gives a tracer.
    functions: Vec<&'static str>,
    peek_at_last_error: unsafe extern "C" fn() -> c_int,
    error_name: Name,
}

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
        let [name, peek, error_name] = [c"hipApiName", c"hipPeekAtLastError", c"hipGetErrorName"]
            .map(|it| call.callers_symbol(it));
        let base = module_base(name? as u64);
        // SAFETY: these are the signatures that HIP's headers give.
        let (name, peek_at_last_error, error_name) = unsafe {
            (
                transmute::<*mut c_void, Name>(name?),
                transmute::<*mut c_void, unsafe extern "C" fn() -> c_int>(peek?),
                transmute::<*mut c_void, Name>(error_name?),
            )
        };
        let hip = HIP.get_or_init(|| {
            let mut functions: Vec<_> =
                (0..MAX_FUNCTIONS).map(|number| text(name, number)).collect();
            functions.truncate(
                functions.iter().rposition(|it| it != "unknown").map_or(0, |last| last + 1),
            );
            Self {
                base,
                functions: functions.into_iter().map(|it| &*it.leak()).collect(),
                peek_at_last_error,
                error_name,
            }
        });
        Some(hip).filter(|hip| hip.base == base)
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
        IS_OUR_CALL.set(true);
        // SAFETY: it takes nothing, and HIP is loaded, since the thread is inside one of its calls.
        let error = unsafe { (self.peek_at_last_error)() };
        IS_OUR_CALL.set(false);
        error
    }

    pub(super) fn error_name(&self, error: c_int) -> String {
        text(self.error_name, error as u32)
    }
}

fn text(name: Name, number: u32) -> String {
    // SAFETY: both functions take any number, and give a C string.
    unsafe { CStr::from_ptr(name(number)) }.to_string_lossy().into_owned()
}
