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
//!   and checks become ops of their own, so plain instructions pay nothing for them. The
//!   arithmetic that makes an address mostly needs no op.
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

// `build.rs` may have made an optimised copy of the crate, which then takes the place of all of it.
#[cfg(all(has_optimised_copy, not(doc)))]
extern crate doorbell_isa_optimised as exports;

#[cfg(any(doc, not(has_optimised_copy)))]
mod arch;
#[cfg(any(doc, not(has_optimised_copy)))]
mod base;
#[cfg(any(doc, not(has_optimised_copy)))]
mod check;
#[cfg(any(doc, not(has_optimised_copy)))]
mod decode;
#[cfg(any(doc, not(has_optimised_copy)))]
mod exec;
#[cfg(any(doc, not(has_optimised_copy)))]
mod exports;
#[cfg(any(doc, not(has_optimised_copy)))]
mod instruction;
#[cfg(any(doc, not(has_optimised_copy)))]
mod lower;
#[cfg(any(doc, not(has_optimised_copy)))]
mod records;
#[cfg(any(doc, not(has_optimised_copy)))]
mod run;
#[cfg(any(doc, not(has_optimised_copy)))]
mod state;
#[cfg(any(doc, not(has_optimised_copy)))]
mod table;

pub use exports::*;
