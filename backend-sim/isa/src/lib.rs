//! Decodes and executes AMDGPU machine code for CDNA, RDNA and gfx906.
//!
//! This crate owns everything inside one kernel dispatch: waves, LDS, scratch, the scheduling of
//! work-groups and the in-kernel checks. It knows nothing of HSA, queues or ELF. Its caller hands
//! it a [`Program`], a [`Launch`] and a [`Memory`], and lends threads through [`Dispatch::work`].
//!
//! It serves `doorbell-sim`, which is released in step, so its items may change in any version.
//!
//! Guest code is untrusted. It cannot panic the host, outrun its budget or touch a byte that
//! [`Memory::region`] did not grant.
//!
//! # Layers
//!
//! Each module imports only from those listed after it.
//!
//! - `run` caches ops by basic block, and runs work-groups.
//! - `lower` turns an instruction into a few simple ops. Operand modifiers, floating-point modes
//!   and checks become ops of their own, so plain instructions pay nothing for them.
//! - `decode` turns machine code into typed instructions, with a decoder for each family.
//! - `table` gives each operation's meaning once, and maps each chip's opcodes to them.
//! - `exec` holds the ops' handlers. The hot ones are generic over the number of lanes.
//! - `check` holds the race, wait-count, barrier and uninitialised-value checks.
//! - `state` holds waves and ops. Only `state::span` touches host memory, through
//!   `base::racy`.
//! - `records` holds what the checks remember.
//! - `instruction` holds operands, and the shapes of transfers and matrices.
//! - `arch` says how the chips differ.
//! - `base` holds number formats, vectors, and the types shared with the caller.

mod arch;
mod base;
mod check;
mod decode;
mod exec;
mod instruction;
mod lower;
mod records;
mod run;
mod state;
mod table;

pub use arch::Target;
pub use base::blocks::HeapBlocks;
pub use base::memory::{GROUP_APERTURE, Memory, PRIVATE_APERTURE, Region};
pub use base::racy::racy_copy;
pub use base::report::{
    Access, Doubt, Fault, FaultKind, Finding, FindingKind, Heard, Hull, Level, Outcome, Release,
    Site, Touched,
};
pub use base::written::WrittenMap;
pub use decode::code::{CodeBytes, Landmarks};
pub use instruction::format::{Number, TexelFormat};
pub use instruction::image::{Edge, Image, Sampler, Shape};
pub use run::dispatch::{Device, Dispatch, Progress, Worker};
pub use run::opcodes::{
    Listed, OpcodeInfo, OpcodeSet, Scanner, UnsupportedOpcode, list, opcodes, vector_operands,
};
pub use run::program::{Program, Programs};
pub use run::wait_states::{MissingWait, missing_waits};
pub use state::launch::Launch;
pub use state::tuning::Tuning;
pub use table::operation::Accuracy;
