//! The handlers that ops run.

pub(crate) mod access;
pub(crate) mod atomic;
pub(crate) mod buffer;
pub(crate) mod cross_lane;
pub(crate) mod gws;
pub(crate) mod lanes;
pub(crate) mod maths;
pub(crate) mod matrix;
pub(crate) mod modifiers;
pub(crate) mod scalar;
pub(crate) mod scalar_memory;
pub(crate) mod scratch;
pub(crate) mod span;
pub(crate) mod texel;
