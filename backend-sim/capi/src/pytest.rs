//! What the pytest plug-in calls. It is internal, since `doorbell run` supplies the plug-in.

use std::ffi::{CStr, CString, c_char};
use std::sync::{LazyLock, Mutex};

use crate::base::lock;
use crate::process::current;
use crate::session::current_test;
use crate::session::test_errors::TestErrors;

/// Ends a phase of the current test, and makes `next` the current one, or none if that is null.
/// Returns the text of that phase's errors, which stays valid until the next call.
///
/// # Safety
/// `next` must be null or a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn hsa_doorbell_turn_to_test(next: *const c_char) -> *const c_char {
    static STATE: LazyLock<Mutex<(TestErrors, CString)>> = LazyLock::new(Mutex::default);
    // SAFETY: the caller's promise.
    let next = (!next.is_null()).then(|| unsafe { CStr::from_ptr(next) }.to_string_lossy().into());
    let turn = || {
        current::runtime().inspect(|runtime| runtime.end_test());
        let (reader, text) = &mut *lock(&STATE);
        let (session, test) = (current::reporter().session(), current_test::name());
        let errors = session.map(|it| reader.take(it, test.as_deref())).unwrap_or_default();
        current_test::set(next);
        let errors = Vec::from_iter(errors.iter().map(ToString::to_string));
        *text = CString::new(errors.join("\n\n")).unwrap_or_else(|_| c"an error finding".into());
        text.as_ptr()
    };
    std::panic::catch_unwind(turn).unwrap_or(c"doorbell itself failed".as_ptr())
}
