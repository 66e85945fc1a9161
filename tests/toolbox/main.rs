//! Virtual memory, capabilities, HSAIL and timelines on the simulator.
//!
//! `cli/tests/toolbox.rs` runs the same scenarios on the real backend, over the drop-in library.

mod capabilities;
mod hsail;
mod rocr_limits;
mod setup;
mod timeline;
mod virtual_memory;

use std::process::Command;

use doorbell::{Capability, Device, ErrorKind, Hsail};
use doorbell_sim::Sim;

mod backend {
    use doorbell::Result;
    use doorbell_sim::{Profile, Sim};

    pub(crate) use super::setup::Setup;

    pub(crate) type Backend = Sim;
    pub(crate) const IS_SIMULATOR: bool = true;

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
        let output = super::this_test().env(FILE, file.path()).output().unwrap();
        assert_eq!(output.status.code(), (!crashes).then_some(0), "{output:?}");
        std::fs::read_to_string(file).unwrap()
    }
}

/// The running test, in a process of its own.
fn this_test() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    command
}

#[test]
fn without_the_compiler_a_test_is_skipped_and_the_reason_names_the_packages() {
    if std::env::var_os("PATH").is_some_and(|path| path.is_empty()) {
        let gpu = Device::first(&Sim::new()).unwrap();
        let error = gpu.load_hsail(Hsail::Text("")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        doorbell::skip_unless!(gpu, Capability::Finalizer);
        unreachable!();
    }
    let output = this_test().env("PATH", "").output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    let parts = ["skipped without_the_compiler", "gccbrig-11", "libhsail-rt-11-dev", "hsail-tools"];
    assert!(output.status.success() && parts.iter().all(|part| said.contains(part)), "{said}");
}

#[test]
fn the_barrier_value_switch_is_named_when_it_is_off() {
    let setup = setup::Setup { profile: "barrier_value = false", ..Default::default() };
    backend::scenario(setup, |sim| {
        let error = Device::first(sim)?.require(Capability::BarrierValue).unwrap_err();
        assert!(error.message().contains("`barrier_value = false`"), "{error}");
        Ok(())
    });
}

#[test]
#[ignore = "needs hsail-tools"]
fn no_damage_to_a_module_makes_its_reader_panic() {
    let brig = Hsail::Text(include_str!("../hsail/caller.hsail")).to_brig().unwrap();
    let mut refused = 0;
    for (index, value) in (0..brig.len()).flat_map(|index| [0, 4, 0xff].map(|value| (index, value)))
    {
        let mut damaged = brig.to_vec();
        damaged[index] = value;
        // The module calls a function that it lacks, so most never reach the compiler.
        let Ok(module) = doorbell::code_object::brig::Module::parse(&damaged) else {
            refused += 1;
            continue;
        };
        let mut program = doorbell_sim::internal::hsail::Program::new(module.modes);
        refused += usize::from(program.add(module).and_then(|()| program.finalize()).is_err());
    }
    assert!(refused > brig.len() * 2);
}
