//! [`std::time`]'s monotonic clock, which under a model checker follows the scenario. See
//! [`sync`](crate::sync).

pub use std::time::Duration;
#[cfg(any(not(feature = "checked-sync"), doorbell_instrumented))]
pub use std::time::Instant;

#[cfg(all(feature = "checked-sync", not(doorbell_instrumented)))]
pub use doorbell_host::time::Instant;
