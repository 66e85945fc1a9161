//! The backend's own waiting and failure logic. Nothing here calls ROCr, so that it can be
//! model-checked.

pub(crate) mod failure;
pub(crate) mod wait;
pub(crate) mod watch;
