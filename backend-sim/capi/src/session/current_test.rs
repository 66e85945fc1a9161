//! Which pytest test is running. Other runners' tests are known by their frames, in `doorbell run`.

use std::sync::Mutex;

use crate::base::lock;

/// pytest keeps it up to date, and a test's child processes inherit it.
const VARIABLE: &str = "PYTEST_CURRENT_TEST";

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
    let value = std::env::var(VARIABLE).ok();
    // The phase follows the name, as in `test_a.py::test_b (call)`.
    let name = value.as_deref().map(|it| it.rsplit_once(" (").map_or(it, |(name, _)| name));
    let is_news = |current: &Current| !current.is_from_plug_in && current.name.as_deref() != name;
    if is_news(&lock(&CURRENT)) {
        finish();
        lock(&CURRENT).name = name.map(Into::into);
    }
}
