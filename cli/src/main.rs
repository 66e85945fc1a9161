//! The `doorbell` command.
//!
//! This crate owns options, output and exit statuses, and nothing that a library user would want.
//! Each subcommand is a module with an `Options` type and a `run` function; start at [`Command`].

mod backend;
mod bandwidth;
mod completions;
mod doctor;
mod explain;
mod failure;
mod info;
mod inspect;
mod instrument;
mod options;
mod output;
mod run;
mod selftest;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::failure::Outcome;

/// Test AMD GPU programs on a simulated GPU that names their mistakes.
#[derive(Parser)]
#[command(name = "doorbell", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  doorbell run -- ./my_hip_test       Run a program on the simulated GPU
  doorbell explain lds-race           Describe a kind of finding
  doorbell inspect ./my_hip_test      List its kernels, and the --device that runs them
  doorbell info --device mi300x       Describe a simulated MI300X
  doorbell selftest --backend real    Check that a real GPU behaves as the simulator does";

#[derive(Subcommand)]
enum Command {
    Run(Box<run::Options>),
    Instrument(instrument::Options),
    Explain(explain::Options),
    Doctor(doctor::Options),
    Inspect(inspect::Options),
    Info(info::Options),
    Selftest(selftest::Options),
    Bandwidth(bandwidth::Options),
    Completions(completions::Options),
}

impl Command {
    fn run(self) -> Outcome {
        match self {
            Self::Run(options) => run::run(&options),
            Self::Instrument(options) => instrument::run(&options),
            Self::Explain(options) => explain::run(&options),
            Self::Doctor(options) => doctor::run(&options),
            Self::Inspect(options) => inspect::run(&options),
            Self::Info(options) => info::run(&options),
            Self::Selftest(options) => selftest::run(&options),
            Self::Bandwidth(options) => bandwidth::run(&options),
            Self::Completions(options) => completions::run(&options),
        }
    }
}

fn main() -> ExitCode {
    match Cli::try_parse() {
        Ok(cli) => cli.command.run().unwrap_or_else(failure::Failure::report),
        Err(error) => {
            // There is nowhere left to complain of a closed stream.
            let _ = error.print();
            if error.use_stderr() {
                ExitCode::from(failure::OWN_FAILURE)
            } else {
                ExitCode::SUCCESS
            }
        }
    }
}
