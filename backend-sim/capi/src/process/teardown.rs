//! Keeps HIP from destroying what its own signal handlers still need.
//!
//! HIP 7.2 can finish a wait before the handler for that work has run, and then frees the stream or
//! the device under it. A GPU's handlers are seldom late enough to show that. Here they share the
//! processors with the simulated device, and a correct program would crash now and then.

use std::sync::Once;
use std::time::Duration;

use doorbell_host::Hidden;
use doorbell_host::time::Instant;

use super::{current, schedule};
use crate::runtime::Runtime;

/// A callback of the program's may be holding the handlers up until the caller goes on.
const PATIENCE: Duration = Duration::from_secs(1);

/// HIP is loaded by now, so this will run ahead of its destructors.
pub(crate) fn prepare_for_exit() {
    extern "C" fn before_destructors() {
        current::runtime().inspect(|runtime| let_handlers_finish(runtime));
    }
    static REGISTERED: Once = Once::new();
    // SAFETY: the library is never unmapped.
    REGISTERED.call_once(|| _ = unsafe { libc::atexit(before_destructors) });
}

/// The checks are not told, so this orders nothing.
pub(crate) fn let_handlers_finish(runtime: &Runtime) {
    let _hidden = Hidden::if_scheduled();
    let start = Instant::now();
    while runtime.machine.waits.has_handlers_to_run() && start.elapsed() < PATIENCE {
        schedule::nap(Duration::from_micros(50));
    }
}
