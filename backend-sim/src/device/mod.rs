//! What the device does: packet processors, copy engines, kernels and handlers.
//!
//! Each engine is a state machine with a `step`. One thread drives them all, since loom allows few
//! threads, and each acts on a timeline of its own. Handlers get a second thread, and a pool helps
//! with large kernels. Engines judge nothing but what hardware itself refuses.

mod active;
mod alarm;
mod atomicity;
mod attempt;
mod catch_up;
mod choices;
mod completion;
mod copy;
pub(crate) mod download;
mod engines;
mod expression;
mod fetch;
mod firmware;
mod footprint;
mod handlers;
mod headway;
mod job;
mod link;
mod overruns;
mod own_threads;
mod processor;
mod refusal;
mod run;
mod stand_in;
mod step;
mod verdicts;
mod workers;

pub(crate) use alarm::Alarm;
pub(crate) use catch_up::is_device_thread;
pub(crate) use completion::{announce_store, release_store};
pub(crate) use copy::AcceptedCopy;
pub use copy::{CopyRequest, Rows};
pub(crate) use engines::{Mail, Mailbox, run_engines};
pub use firmware::Firmware;
pub(crate) use handlers::Handlers;
pub(crate) use job::Jobs;
pub(crate) use link::{AroundNews, Link};
pub use refusal::PM4_FORMAT;
pub use stand_in::Invocation;
pub(crate) use stand_in::{HostKernel, StandIn};
