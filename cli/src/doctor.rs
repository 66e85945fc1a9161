//! `doorbell doctor`: which HSA library would be loaded, and why.

pub(crate) mod program;

use std::ffi::OsString;
use std::process::ExitCode;

use doorbell::discovery;
use doorbell::info::AgentKind;
use doorbell_real::{Library, Rocr};
use doorbell_sim::internal::printable;

use crate::failure::{Failure, Outcome, print};
use crate::run::{NOT_FOUND, sandbox};

/// Explain which HSA library would be loaded, and why
#[derive(clap::Args)]
#[command(after_help = "\
The program is examined, and never run.

Examples:
  doorbell doctor
  doorbell doctor ./my_hip_test")]
pub(crate) struct Options {
    /// A program to examine; any arguments are ignored
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub(crate) fn run(options: &Options) -> Outcome {
    let simulator = sandbox::Rocr::DropIn.library();
    let mut text = String::new();
    if let Some(name) = options.command.first() {
        let Some(program) = program::find(name) else {
            Failure::new(format!("there is no program `{}`", name.display())).report();
            return Ok(ExitCode::from(NOT_FOUND));
        };
        let simulator = simulator.as_deref().ok();
        text += &section(&program.display().to_string(), program::examine(&program, simulator)?);
    }
    text += &section("The real backend, from Rust", real_backend());
    let line =
        simulator.as_ref().map_or("is missing".into(), |path| format!("is {}", path.display()));
    text += &section("doorbell run", vec![format!("the simulator's library {line}")]);
    print(&text)?;
    simulator.map(|_| ExitCode::SUCCESS)
}

fn section(title: &str, lines: Vec<String>) -> String {
    let lines: String = lines.iter().map(|line| format!("  {}\n", printable(line))).collect();
    format!("{}\n{lines}", printable(title))
}

fn real_backend() -> Vec<String> {
    let search = Library::search();
    let mut lines: Vec<_> =
        search.failed.iter().map(|attempt| format!("tried {attempt}")).collect();
    let Some(library) = search.found else {
        lines.push("finds no HSA library; install ROCr, or use `doorbell run`".into());
        return lines;
    };
    let what = if library.is_drop_in() { "doorbell's simulator" } else { "ROCr" };
    lines.push(format!(
        "loads {} ({}), which is {what}",
        library.path().display(),
        library.origin()
    ));
    lines.push(match Rocr::start(&library) {
        Ok(runtime) => match discovery::agents_of_kind(&runtime, AgentKind::Gpu).len() {
            1 => "it starts, and finds 1 GPU".into(),
            count => format!("it starts, and finds {count} GPUs"),
        },
        Err(error) => format!("it does not start: {}", error.message()),
    });
    lines
}
