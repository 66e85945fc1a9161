//! doorbell's [`Runtime`](doorbell::Runtime) over ROCr, AMD's HSA runtime, 5.2 and later.
//!
//! ```no_run
//! let runtime = doorbell_real::Rocr::open()?;
//! let gpu = doorbell::Device::first(&runtime)?;
//! println!("{}", gpu.info().product_name);
//! # Ok::<(), doorbell::Error>(())
//! ```
//!
//! ROCr is loaded at run time, so building needs no ROCm. This crate owns finding that library,
//! translating calls and statuses, and turning ROCr's aborts into errors. It knows neither the
//! queue protocol, which is `doorbell`'s, nor the simulator, and never falls back to one.
//!
//! Start at [`Rocr`]; [`Library`] tells which file was loaded and why.

mod callback;
mod copy;
mod driver;
mod executable;
mod finalizer;
mod handles;
mod library;
mod lock;
mod logic;
mod memory;
#[cfg(test)]
mod model_tests;
mod ordering;
mod ring;
mod runtime;
mod session;
mod signal;
#[cfg(test)]
mod tests;
mod virtual_memory;

pub use executable::RocrExecutable;
pub use library::{Attempt, Library, Origin, Search};
pub use memory::RocrMemory;
pub use ring::RocrRing;
pub use runtime::Rocr;
pub use signal::RocrSignal;
pub use virtual_memory::{RocrBacking, RocrReservation};
