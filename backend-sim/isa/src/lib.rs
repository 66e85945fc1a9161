//! Decodes and executes AMDGPU machine code for gfx90a and gfx942.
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
//! # Where to start reading
//!
//! - `table` lists every opcode once, with its meaning.
//! - `decode` finds an instruction's row, and `lower` turns it into a few simple `Op`s. Operand
//!   modifiers, floating-point modes and checks become ops of their own, so plain instructions pay
//!   nothing for them.
//! - `program` caches the ops by basic block; `group` and `dispatch` run them.
//! - `exec` holds the ops' handlers. Only `exec::span` touches host memory.
//! - `check` holds the race, wait-count, barrier and uninitialised-value checks.

mod check;
mod context;
mod decode;
mod dispatch;
mod exec;
mod float;
mod group;
mod launch;
mod lower;
mod memory;
mod op;
mod opcodes;
mod program;
mod report;
mod spin;
mod table;
mod target;
mod vector;
mod wave;
mod written;

pub use dispatch::{Dispatch, Progress, Worker};
pub use launch::Launch;
pub use memory::{GROUP_APERTURE, Memory, PRIVATE_APERTURE, Region};
pub use opcodes::{
    Accuracy, Listed, OpcodeInfo, OpcodeSet, UnsupportedOpcode, list, opcodes, unsupported_opcodes,
};
pub use program::Program;
pub use report::{Access, Fault, FaultKind, Finding, FindingKind, Outcome, Site, Touched};
pub use target::Target;
pub use written::WrittenMap;
