//! Raw types, constants and one table of functions for the HSA runtime, as of ROCr 7.2.
//!
//! This crate owns the C ABI: the core API and AMD's, the loader and the finalizer extensions,
//! under the names that the C headers use (a field called `type` is `type_`). It has no behaviour,
//! links nothing and needs no ROCm to build. It describes 64-bit little-endian hosts.
//!
//! Start at [`for_each_function!`], which lists each function once. [`Functions`] is made from it
//! for callers, and a library that stands in for ROCr can make its exports from it too.
#![cfg_attr(not(test), no_std)]
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

mod constants;
mod functions;
#[cfg(test)]
mod headers;
mod shared;
mod table;
mod types;

pub use core::ffi::{c_char, c_int, c_void};

pub use constants::*;
pub use functions::{Functions, MissingFunction};
pub use shared::*;
pub use types::*;
