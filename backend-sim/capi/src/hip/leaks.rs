//! What the program makes and releases through HIP, for `--leaks`.

use super::errors;
use super::library::{Arguments, Hip, result};
use crate::base::hip_call::HipCall;
use crate::base::sites::Call;
use crate::runtime::Runtime;
use crate::runtime::hip_tables::Made;

/// How the names start of the calls that store something new through their first argument.
const MAKERS: [(&str, &[&str]); 6] = [
    ("memory", &["hipMalloc", "hipExtMalloc", "hipMemAlloc", "hipHostMalloc", "hipHostAlloc"]),
    ("a stream", &["hipStreamCreate", "hipExtStreamCreate"]),
    ("an event", &["hipEventCreate"]),
    ("an executable graph", &["hipGraphInstantiate"]),
    ("a module", &["hipModuleLoad"]),
    ("a pool", &["hipMemPoolCreate"]),
];

/// Something is forgotten before HIP can give its address to another thread.
pub(super) fn enter(runtime: &Runtime, HipCall { function, .. }: HipCall, arguments: &Arguments) {
    if function == "hipDeviceReset" {
        runtime.hip_tables().alive.clear();
    } else if function.starts_with("hipFree")
        || ["Free", "Destroy", "Unload"].iter().any(|it| function.ends_with(it))
    {
        runtime.hip_tables().alive.remove(&arguments[0]);
    }
}

pub(super) fn exit(
    runtime: &Runtime,
    hip: &Hip,
    HipCall { function, .. }: HipCall,
    arguments: &Arguments,
) {
    let maker = MAKERS.iter().find(|it| it.1.iter().any(|start| function.starts_with(start)));
    // A block that is captured belongs to its graph.
    let is_captured = || function.ends_with("Async") && runtime.hip_tables().graphs.capturing > 0;
    let Some(&(what, _)) = maker.filter(|_| errors::new_error(hip).is_none() && !is_captured())
    else {
        return;
    };
    // SAFETY: that is what `MAKERS` lists.
    let Some(handle) = unsafe { result(arguments) }.filter(|&it| it != 0) else { return };
    let (site, mut tables) = (Call::from_outside(function).stack(), runtime.hip_tables());
    tables.made += 1;
    let number = tables.made;
    tables.alive.insert(handle, Made { number, what, function, site });
}
