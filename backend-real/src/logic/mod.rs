//! The backend's own waiting and failure logic. Nothing here calls ROCr, and its locks and threads
//! are `doorbell`'s, so that `model_tests.rs` can run it under every interleaving.

pub(crate) mod failure;
pub(crate) mod wait;
pub(crate) mod watch;
