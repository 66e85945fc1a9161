//! The doorbell simulator behind the interface of Linux's AMD GPU driver, so that AMD's own ROCr runs on it.
//!
//! **The Rust interface of this crate is internal.** It may change in any version.
//!
//! The driver imitated is the mainline kernel's, with KFD interface 1.16.
//! This crate keeps handles and speaks ROCr's protocols. The packet processor, the moving of bytes and
//! the emulator belong to `doorbell-sim`. Each layer imports only those below it:
//!
//! | Layer | Owns |
//! |---|---|
//! | `driver` | Which ioctl goes where, and the device's calls back |
//! | `queues` | Queue ids and doorbells |
//! | `aql`, `sdma`, `render` | The firmware's part in an AQL queue, the copy rings, and the render node |
//! | `events` | KFD events |
//! | `code`, `memory`, `svm` | Loaded code objects, buffer handles, and shared virtual memory |
//! | `gpus` | The machine, under the driver's names for its GPUs |
//! | `abi`, `user` | The ioctls' arguments, and the caller's memory |

mod abi;
mod aql;
mod code;
mod driver;
mod events;
mod gpus;
mod memory;
mod queues;
mod render;
mod sdma;
mod svm;
#[cfg(test)]
mod tests;
mod user;

pub use driver::{Driver, Node};
pub use memory::HostMapping;
pub use rustix::io::Errno;

/// An ioctl's outcome, with the error that the real driver gives.
type Result<T = ()> = std::result::Result<T, Errno>;
