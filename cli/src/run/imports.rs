//! Names the HSA functions that a program needs and the library lacks.
//!
//! The loader ends such a program with 127 before the library can say anything.

use std::collections::BTreeSet;
use std::ffi::OsStr;

use doorbell_sim::{Finding, Hazard, Severity};

use super::evidence::Facts;
use super::sandbox::Sandbox;
use super::target::MAX_PROGRAMS;
use crate::doctor;

/// Looks at the command's own program, and at those that started the simulator.
pub(super) fn report_missing(sandbox: &Sandbox, command: &OsStr, facts: &mut Facts) {
    let programs = facts.programs.iter().map(OsStr::new).take(MAX_PROGRAMS).chain([command]);
    let names: BTreeSet<_> = programs.filter_map(|it| missing(sandbox, it)).flatten().collect();
    if !names.is_empty() {
        let names = Vec::from_iter(names).join("`, `");
        let message =
            format!("the program needs `{names}`, from a newer ROCr than the simulator's");
        facts.add(Finding::new(Hazard::Unsupported, Severity::Error, message));
    }
}

fn missing(sandbox: &Sandbox, program: &OsStr) -> Option<Vec<String>> {
    let mut ldd = sandbox.command("ldd".as_ref());
    let output = ldd.args(["-r", "--"]).arg(doctor::program::find(program)?).output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    let names = text.lines().filter_map(|line| {
        let name = line.strip_prefix("undefined symbol: ")?.split([',', '\t']).next()?;
        name.starts_with("hsa_").then(|| name.to_owned())
    });
    Some(names.collect())
}
