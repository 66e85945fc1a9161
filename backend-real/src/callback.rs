//! Code that ROCr calls.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

thread_local! {
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Whether ROCr called the code that is running.
pub(crate) fn in_callback() -> bool {
    IN_CALLBACK.get()
}

/// Runs the body of a C callback. A panic, which the panic hook has reported, becomes `None`.
pub(crate) fn callback<T>(body: impl FnOnce() -> T) -> Option<T> {
    let outer = IN_CALLBACK.replace(true);
    let result = catch_unwind(AssertUnwindSafe(body));
    IN_CALLBACK.set(outer);
    result.ok()
}
