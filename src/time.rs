//! [`std::time`]'s monotonic clock, which under a model checker follows the scenario. See
//! [`sync`](crate::sync).

pub use std::time::Duration;
#[cfg(not(feature = "checked-sync"))]
pub use std::time::Instant;

#[cfg(feature = "checked-sync")]
pub use doorbell_host::time::Instant;
