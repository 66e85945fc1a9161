//! `doorbell instrument`: a build whose atomics, locks and memory accesses a search can see.
//!
//! The compilers' thread-sanitizer pass calls a hook for each of those. [`HOOKS`] defines the hooks,
//! [`rust`] makes cargo build with them, and [`rust_std`] adds them to the standard library.

mod rust;
mod rust_std;
mod tools;

use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use self::tools::{cached, cannot, output};
use crate::failure::{Failure, Outcome};

const HOOKS: &str = include_str!("instrument/hooks.c");

/// Build and test so that a model checker sees every atomic, lock and memory access
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  doorbell instrument -- cargo test")]
pub(crate) struct Options {
    /// The build or test command
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub(crate) fn run(options: &Options) -> Outcome {
    let hooks = cached("hooks", HOOKS, |folder| {
        fs::write(folder.join("hooks.c"), HOOKS).map_err(cannot("write the hooks"))?;
        let flags = ["-std=gnu11", "-O2", "-fPIC", "-fexceptions", "-fno-builtin", "-c", "hooks.c"];
        output(Command::new("cc").args(flags).current_dir(folder)).map(drop)
    })?;
    let mut command = Command::new(&options.command[0]);
    rust::set_up(command.args(&options.command[1..]), &hooks.join("hooks.o"))?;
    let error = command.exec();
    Err(Failure::new(format!("cannot run {}: {error}", options.command[0].display())))
}
