//! Explains a program that was built for another GPU.
//!
//! HIP and OpenMP choose among a program's code objects themselves, so the simulator never sees
//! the ones that do not fit: the program just crashes, gets an error or computes on the host.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use doorbell::code_object::Target;
use doorbell_capi::session::target_under_xnack;
use doorbell_sim::Profile;

use crate::{doctor, inspect};

/// Reading more programs than this would hold up the end of a large test suite.
pub(super) const MAX_PROGRAMS: usize = 64;

/// The built-in profiles that run code for `target`, the small ones first.
pub(crate) fn built_in_for(target: &Target) -> impl Iterator<Item = &'static str> {
    let agent = |name: &str| target_under_xnack(&Profile::built_in(name)?.target).parse().ok();
    let names = Profile::BUILT_IN.iter().copied();
    names.filter(move |name| agent(name).is_some_and(|agent| target.runs_on(&agent)))
}

/// What to do, if `program` has GPU code and none of it runs on `simulated`.
pub(super) fn advice(program: &str, simulated: &str) -> Option<String> {
    let (simulated, mut targets): (Target, _) =
        (target_under_xnack(simulated).parse().ok()?, Vec::new());
    inspect::read(&doctor::program::find(program.as_ref())?, |object| {
        targets.push(object.target().clone());
        if object.target().runs_on(&simulated) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    })
    .ok()?;
    if targets.last()?.runs_on(&simulated) {
        return None;
    }
    let device = targets.iter().find_map(|target| built_in_for(target).next());
    let device = device.map(|name| format!("run it with `--device {name}`, or "));
    let needs_xnack =
        |it: &Target| it.processor() == simulated.processor() && it.xnack() == Some(true);
    let device = device.or(targets.iter().any(needs_xnack).then(|| "set HSA_XNACK=1, or ".into()));
    let targets: BTreeSet<_> = targets.iter().map(Target::to_string).collect();
    Some(format!(
        "`{program}` was built for {}, and the GPU is {simulated}: {}rebuild it with `--offload-arch={}`",
        Vec::from_iter(targets).join(" and "),
        device.unwrap_or_default(),
        simulated.processor()
    ))
}
