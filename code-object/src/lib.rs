//! Reads AMDGPU code objects: the ELF files that hold compiled kernels.
//!
//! This crate owns the file formats: ELF segments, symbols and relocations, kernel descriptors,
//! MessagePack metadata, target names, offload bundles and DWARF line tables. It knows nothing of
//! agents, queues or instructions, and accepts every AMDGPU target in code objects v3 to v6.
//!
//! Start at [`CodeObject::parse`], or at [`extract`] for a bundle or a host program. Input is
//! untrusted: a broken file is an [`Error`], and [`limits`] bounds the memory that one can claim.
//!
//! ```
//! use doorbell_code_object::CodeObject;
//!
//! # let bytes = include_bytes!("../../tests/kernels/basic.gfx90a.hsaco");
//! let object = CodeObject::parse(bytes)?;
//! assert!(object.target().runs_on(&"gfx90a:sramecc+:xnack-".parse()?));
//! assert_eq!(object.kernel("scale").map(|k| k.arguments.len()), Some(3));
//! # Ok::<(), doorbell_code_object::Error>(())
//! ```
#![forbid(unsafe_code)]

mod arrays;
#[doc(hidden)]
pub mod brig;
mod bundle;
mod code_object;
mod compression;
mod demangle;
mod descriptor;
mod elf;
mod error;
mod image;
mod kernel;
pub mod limits;
mod metadata;
mod places;
mod source;
mod symbol;
mod target;

#[doc(hidden)]
pub use arrays::Array;
#[doc(hidden)]
pub use bundle::visit;
pub use bundle::{extract, is_bundle};
pub use code_object::CodeObject;
pub use demangle::demangle;
pub use descriptor::Descriptor;
pub use error::Error;
pub use image::Segment;
pub use kernel::{Argument, ArgumentKind, Hidden, Kernel};
#[doc(hidden)]
pub use places::{Placed, Places};
pub use source::SourceLocation;
pub use symbol::{Function, Symbol, SymbolKind};
pub use target::Target;
