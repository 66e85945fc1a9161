//! `doorbell instrument`: a build whose atomics, locks and memory accesses a search can see.
//!
//! The compilers' thread-sanitizer pass calls a hook for each of those. [`c`] builds the hooks and
//! sets up C and C++, [`rust`] sets up cargo, and [`rust_std`] adds them to Rust's standard library.

mod c;
mod rust;
mod rust_std;
mod tools;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::failure::{Failure, Outcome};

/// Build and test so that a model checker sees every atomic, lock and memory access
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  doorbell instrument -- cargo test
  doorbell instrument -- cmake -B build    Its libraries can then be linked into such tests")]
pub(crate) struct Options {
    /// The build or test command
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub(crate) fn run(options: &Options) -> Outcome {
    let (hooks, mut command) = (c::build_hooks()?, Command::new(&options.command[0]));
    c::set_up(command.args(&options.command[1..]), &hooks)?;
    rust::set_up(&mut command, &hooks.join("hooks.o"))?;
    let error = command.exec();
    Err(Failure::new(format!("cannot run {}: {error}", options.command[0].display())))
}
