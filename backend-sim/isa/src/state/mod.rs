//! What a running dispatch consists of, and the ops that act on it.

pub(crate) mod context;
pub(crate) mod delivery;
pub(crate) mod gws;
pub(crate) mod launch;
pub(crate) mod layout;
pub(crate) mod op;
pub(crate) mod pattern;
pub(crate) mod pieces;
pub(crate) mod scratch;
pub(crate) mod span;
pub(crate) mod spin;
pub(crate) mod tuning;
pub(crate) mod wave;
