//! `doorbell explain`.

use std::process::ExitCode;

use doorbell_sim::Hazard;

use crate::failure::Outcome;
use crate::output::print_lines;

/// For each kind: `### NAME`, the wrong code, `--`, and the right code.
const EXAMPLES: &str = include_str!("explain/examples.txt");

/// Describe a kind of finding, with a wrong and a right example
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  doorbell explain missing-dependency
  doorbell explain")]
pub(crate) struct Options {
    /// The name in a finding's brackets; without one, every kind is listed
    kind: Option<String>,
}

pub(crate) fn run(options: &Options) -> Outcome {
    let lines = match &options.kind {
        Some(kind) => entry(bare_name(kind).parse()?),
        None => Hazard::ALL.iter().map(|it| format!("{it}: {}", it.description())).collect(),
    };
    print_lines(lines)?;
    Ok(ExitCode::SUCCESS)
}

/// People paste `error[lds-race]:` whole.
fn bare_name(text: &str) -> &str {
    text.split(['[', ']']).nth(1).unwrap_or(text).trim()
}

fn entry(hazard: Hazard) -> Vec<String> {
    let mut lines = vec![
        format!("{hazard}: {}", hazard.description()),
        String::new(),
        format!("On hardware: {}", hazard.on_hardware()),
        format!("Fix: {}", hazard.fix()),
    ];
    let heading = format!("{hazard}\n");
    let example = EXAMPLES.split("### ").find_map(|it| it.strip_prefix(&heading));
    let sides = example.into_iter().flat_map(|example| example.split("\n--\n"));
    for (title, code) in ["Wrong:", "Right:"].into_iter().zip(sides) {
        lines.extend([String::new(), title.into()]);
        lines.extend(code.trim_end().lines().map(|line| format!("    {line}")));
    }
    lines
}
