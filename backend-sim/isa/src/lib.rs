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

// Nothing reaches this build's own code if `build.rs` has made an optimised copy.
#![cfg_attr(has_optimised_copy, allow(dead_code, unreachable_pub, unused))]

#[cfg(has_optimised_copy)]
extern crate doorbell_isa_optimised as exports;

mod arch;
mod base;
mod check;
mod decode;
mod exec;
#[cfg(not(has_optimised_copy))]
mod exports;
mod instruction;
mod lower;
mod records;
mod run;
mod state;
mod table;

pub use exports::*;
