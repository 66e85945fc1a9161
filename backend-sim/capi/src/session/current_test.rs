//! Which pytest test is running. Other runners' tests are known by their frames, in `doorbell run`.

use std::ffi::CStr;
use std::sync::Mutex;

use crate::base::lock;

/// pytest keeps it up to date, and a test's child processes inherit it.
const VARIABLE: &CStr = c"PYTEST_CURRENT_TEST";

static CURRENT: Mutex<Current> = Mutex::new(Current { name: None, is_from_plug_in: false });

struct Current {
    name: Option<String>,
    is_from_plug_in: bool,
}

pub(crate) fn name() -> Option<String> {
    lock(&CURRENT).name.clone()
}

/// The plug-in knows best, so the environment no longer counts.
pub(crate) fn set(name: Option<String>) {
    *lock(&CURRENT) = Current { name, is_from_plug_in: true };
}

/// Takes the name from the environment. If it has changed, `finish` first ends the last test's work.
///
/// Only the main thread may call this, since that is where pytest changes the environment.
pub(crate) fn follow_environment(finish: impl FnOnce()) {
    // Every call of HIP's comes here, and the value seldom changes.
    static LAST: Mutex<Vec<u8>> = Mutex::new(Vec::new());
    // SAFETY: the name is a C string, and so is a value, which only this thread changes.
    let value = unsafe { libc::getenv(VARIABLE.as_ptr()).as_ref().map(|it| CStr::from_ptr(it)) };
    let (bytes, mut last) = (value.map_or(&[][..], CStr::to_bytes), lock(&LAST));
    // `memcmp` is slow on the dangling pointer of an empty slice.
    if last.is_empty() && bytes.is_empty() || *last == bytes {
        return;
    }
    *last = bytes.to_vec();
    drop(last);
    let value = value.and_then(|it| it.to_str().ok()).map(str::to_owned);
    // The phase follows the name, as in `test_a.py::test_b (call)`.
    let name = value.as_deref().map(|it| it.rsplit_once(" (").map_or(it, |(name, _)| name));
    let is_news = |current: &Current| !current.is_from_plug_in && current.name.as_deref() != name;
    if is_news(&lock(&CURRENT)) {
        finish();
        lock(&CURRENT).name = name.map(Into::into);
    }
}
