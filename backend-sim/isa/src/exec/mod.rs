//! The handlers that ops run.

pub(crate) mod access;
pub(crate) mod buffer;
pub(crate) mod cross_lane;
pub(crate) mod deferred;
pub(crate) mod division;
pub(crate) mod gws;
pub(crate) mod image;
pub(crate) mod lanes;
pub(crate) mod matrix;
pub(crate) mod modifiers;
pub(crate) mod narrow;
mod overread;
pub(crate) mod plain_access;
pub(crate) mod scalar;
pub(crate) mod scalar_memory;
pub(crate) mod scratch;
pub(crate) mod spin;
pub(crate) mod texel;
pub(crate) mod wave_matrix;
