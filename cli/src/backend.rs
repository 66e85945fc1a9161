//! Runs a command on the backend that the user chose.

use std::io::{self, Write};
use std::process::ExitCode;

use doorbell::Runtime;
use doorbell_real::Rocr;
use doorbell_sim::{Finding, Sim};

use crate::failure::{Failure, Outcome};
use crate::options::DeviceOptions;

/// Which backend to use, and which GPUs if it is the simulator.
#[derive(clap::Args)]
pub(crate) struct BackendOptions {
    /// What to run on
    #[arg(long, value_enum, ignore_case = true, default_value_t = Choice::Sim)]
    backend: Choice,

    #[command(flatten)]
    device: DeviceOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Choice {
    /// The simulator
    Sim,
    /// The HSA library on this machine
    Real,
}

/// A command that is written once for every backend.
pub(crate) trait Task {
    /// `description` tells the user what stands behind `runtime`.
    fn run(&self, runtime: &impl Runtime, description: &str) -> Outcome;
}

impl BackendOptions {
    pub(crate) fn run(&self, task: &impl Task) -> Outcome {
        match self.backend {
            Choice::Sim => {
                let profile = self.device.profile()?;
                let description = format!("simulator (profile {})", profile.name);
                let sim = Sim::builder().device(profile).gpus(self.device.gpus()).build()?;
                let outcome = task.run(&sim, &description);
                // Left alone, the simulator would panic over its findings, as it does in a test.
                let findings = sim.finish();
                for finding in &findings {
                    // There is nowhere left to complain of a closed stderr.
                    let _ = writeln!(io::stderr(), "{finding}\n");
                }
                let is_clean = !findings.iter().any(Finding::is_error);
                outcome.map(|status| if is_clean { status } else { ExitCode::FAILURE })
            }
            Choice::Real if self.device.is_given() => Err(Failure::new(
                "--device and --gpus describe a simulated GPU, and do not go with --backend real",
            )),
            Choice::Real => {
                let rocr = Rocr::open()?;
                task.run(
                    &rocr,
                    &format!("{} ({})", rocr.backend(), rocr.library().path().display()),
                )
            }
        }
    }
}
