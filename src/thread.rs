//! [`std::thread`], in a form that the simulator can check. See [`sync`](crate::sync).
//!
//! Threads that are started here must synchronise through [`sync`](crate::sync) or through HSA. The
//! simulator then sees all that orders them, and reports a race between two of them as an error.

#[cfg(any(not(feature = "checked-sync"), doorbell_instrumented))]
use std::thread as chosen;

pub use chosen::{
    Builder, JoinHandle, Result, Scope, ScopedJoinHandle, Thread, ThreadId, available_parallelism,
    current, panicking, park, park_timeout, scope, sleep, spawn, yield_now,
};
#[cfg(all(feature = "checked-sync", not(doorbell_instrumented)))]
use doorbell_host::thread as chosen;
