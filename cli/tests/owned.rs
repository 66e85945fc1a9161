//! The scenarios of `tests/owned` on the real backend, over the drop-in library.

#[path = "support/real.rs"]
mod backend;
#[path = "../../tests/owned/scenarios.rs"]
mod scenarios;
#[path = "../../tests/toolbox/setup.rs"]
mod setup;
#[path = "support/run.rs"]
mod support;
