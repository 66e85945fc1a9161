//! The doorbell simulator behind the HSA C ABI: the code of the drop-in `libhsa-runtime64.so.1`.
//!
//! **The Rust interface of this crate is internal.** It serves `doorbell-cli`, which links the
//! library, and may change in any version. The stable interface is the C one.
//!
//! This crate translates handles, attributes, statuses and callbacks, and gives a foreign process
//! what it needs around one simulator. What HSA operations do belongs to `doorbell-sim`, and facts
//! about a GPU belong to its profile. Each layer imports only those below it:
//!
//! | Layer | Owns |
//! |---|---|
//! | `exports` | The C symbols, made from the table in `hsa-sys` |
//! | `driver` | Stand-ins for the calls by which a real ROCr reaches `doorbell-kfd` |
//! | `pytest` | What the pytest plug-in calls |
//! | `calls` | Each HSA function, under its C name, and nothing else |
//! | `hip` | What a HIP program asked for, as HIP tells its tracer |
//! | `openmp` | What an OpenMP program asked for |
//! | `process` | What a process has once: the current runtime, the monitor, fault handlers, and its threads |
//! | `runtime` | One simulator, from `hsa_init` to `hsa_shut_down`, and what C keeps beside it |
//! | `session` | How findings reach `doorbell run` |
//! | `report` | Advice in HIP's and OpenMP's terms, and ROCm's known faults |
//! | `clients` | Each allowance for one client's habits, with its reason |
//! | `base` | C's pointers, handles and call sites, as types that safe code can use |

mod base;
mod calls;
mod clients;
pub mod driver;
mod exports;
mod hip;
mod openmp;
mod process;
mod pytest;
mod report;
mod runtime;
pub mod session;

pub use openmp::tool::{Opening, before_dlopen};
pub use process::departure::before_departure;
pub use process::driver_files;
pub use process::faults::actions::{sigaction, signal, signal_once};
pub use process::faults::masks::{pthread_sigmask, sigprocmask, sigsuspend};
pub use process::heap::stand_ins::{OwnAllocator, routes as heap_routes};
pub use process::io;
pub use process::lifecycle::{on_exit, on_load};
pub use process::threads::functions::Function as ThreadFunction;
pub use process::threads::intercept::intercept;
