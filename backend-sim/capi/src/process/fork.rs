//! Reports a forked child that gives work to its parent's runtime, which it cannot reach.
//!
//! Only work is reported. A child that exits runs its libraries' destructors, which release
//! inherited signals and memory, and that does no harm.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use doorbell_sim::Hazard;

use super::current;
use crate::base::abi::Result;
use crate::base::sites::Call;
use crate::runtime::Runtime;

/// The runtime, for a call that makes a queue or submits work.
pub(crate) fn started_for_work(call: Call) -> Result<Arc<Runtime>> {
    current::started().inspect_err(|_| report_if_inherited(call))
}

/// For a call that was given a queue or a signal which this process's runtime, if any, never made.
#[cold]
pub(crate) fn report_if_inherited(call: Call) {
    /// The process that has reported already. One mistake is followed by many more calls.
    static REPORTED_BY: AtomicU32 = AtomicU32::new(0);
    let pid = std::process::id();
    if !current::has_inherited_a_runtime() || REPORTED_BY.swap(pid, Relaxed) == pid {
        return;
    }
    let message = format!(
        "a forked child called `{}` on the runtime of its parent, so the call did nothing",
        call.function
    );
    current::reporter().found_with_no_simulator(&call.finding(Hazard::UseAfterFork, message));
}
