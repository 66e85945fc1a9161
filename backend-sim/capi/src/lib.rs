//! The doorbell simulator behind the HSA C ABI: the code of the drop-in `libhsa-runtime64.so.1`.
//!
//! This crate owns translation (handles, attributes, statuses and callbacks) and what a foreign
//! process needs around one global simulator: call sites, fault handlers, and a way out for
//! findings. Behaviour belongs to `doorbell-sim`'s machine. `doorbell-cli` links the library, and
//! the Rust items here serve it alone, so they may change in any version.
//!
//! Start at `exports.rs`, which makes the exports from the table in `hsa-sys`, then `runtime.rs`.
//! Each function is in `calls/`, under its C name.

mod abi;
mod calls;
mod exports;
mod faults;
mod finalizer;
mod handles;
mod monitor;
mod outlet;
mod process;
mod rocminfo;
mod runtime;
pub mod session;
mod sites;
mod visible;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// What the library does when it is loaded. Every process of a run pays for it, so it is little.
pub extern "C" fn on_load() {
    std::panic::set_hook(Box::new(process::report_panic));
    rocminfo::pretend_there_is_a_driver();
}

/// What the library does when the process exits, after the libraries that use it have finished.
pub extern "C" fn on_exit() {
    if let Some(runtime) = process::runtime() {
        runtime.conclude();
    }
}

/// A panic has been reported by the time a lock is poisoned, and the data is still sound.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
