//! The tests of the command and of the drop-in library.

mod backend;
mod c_only;
mod clients;
mod commands;
mod hazards;
mod library;
mod manual;
mod programs;
mod run;
mod runners;
mod schedules;
mod support;

// These run here on the real backend, over the drop-in library.
#[path = "../../tests/device_start.rs"]
mod device_start;
#[path = "../../tests/owned/mod.rs"]
mod owned;
#[path = "../../tests/toolbox/mod.rs"]
mod toolbox;
