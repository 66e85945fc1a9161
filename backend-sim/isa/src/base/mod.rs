//! Values and types that know nothing of instructions.

pub(crate) mod blocks;
pub(crate) mod float;
pub(crate) mod lane;
pub(crate) mod lock;
pub(crate) mod maths;
pub(crate) mod memory;
pub(crate) mod racy;
pub(crate) mod report;
pub(crate) mod simd;
pub(crate) mod vector;
pub(crate) mod written;
