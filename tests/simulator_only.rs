//! What only the simulator can show of capabilities and HSAIL.

use crate::backend::{self, Setup, this_test};
use doorbell::{Capability, Device, ErrorKind, Hsail};
use doorbell_sim::Sim;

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
    let parts = [
        "skipped simulator_only::without_the_compiler",
        "gccbrig-11",
        "libhsail-rt-11-dev",
        "hsail-tools",
    ];
    assert!(output.status.success() && parts.iter().all(|part| said.contains(part)), "{said}");
}

#[test]
fn the_barrier_value_switch_is_named_when_it_is_off() {
    let setup = Setup { profile: "barrier_value = false", ..Default::default() };
    backend::scenario(setup, |sim| {
        let error = Device::first(sim)?.require(Capability::BarrierValue).unwrap_err();
        assert!(error.message().contains("`barrier_value = false`"), "{error}");
        Ok(())
    });
}

#[test]
#[ignore = "needs hsail-tools"]
fn no_damage_to_a_module_makes_its_reader_panic() {
    let brig = Hsail::Text(include_str!("hsail/caller.hsail")).to_brig().unwrap();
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
