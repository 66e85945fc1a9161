//! Runs scenarios on the simulator.

use std::process::Command;

use doorbell::Result;
use doorbell_sim::{Profile, Sim};

pub(crate) use test_support::setup::Setup;

pub(crate) type Backend = Sim;
pub(crate) const IS_SIMULATOR: bool = true;

pub(crate) fn is_on_rocr() -> bool {
    false
}

pub(crate) fn scenario(setup: Setup, body: impl FnOnce(&Sim) -> Result<()>) {
    let profile = Profile::load(setup.profile_file().path()).unwrap();
    let builder = Sim::builder().device(profile).gpus(setup.gpus);
    let builder =
        setup.inject.into_iter().fold(builder, |it, fault| it.inject(fault.parse().unwrap()));
    let sim = builder.build().unwrap();
    body(&sim).unwrap();
    setup.check_findings(&sim.finish().iter().map(|it| format!("{it}\n")).collect::<String>());
}

/// The timeline of `body`, which can read what there is so far.
pub(crate) fn traced(
    crashes: bool,
    body: impl FnOnce(&Sim, &dyn Fn() -> String) -> Result<()>,
) -> String {
    const FILE: &str = "TOOLBOX_TRACE";
    if let Some(path) = std::env::var_os(FILE) {
        let sim = Sim::builder().trace(&path).build().unwrap();
        body(&sim, &|| std::fs::read_to_string(&path).unwrap()).unwrap();
        std::process::exit(0);
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let output = this_test().env(FILE, file.path()).output().unwrap();
    assert_eq!(output.status.code(), (!crashes).then_some(0), "{output:?}");
    std::fs::read_to_string(file).unwrap()
}

/// The running test, in a process of its own.
pub(crate) fn this_test() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    command
}
