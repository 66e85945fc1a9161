//! What is done as each of the program's calls to HIP begins and ends.

use std::cell::Cell;

use super::library::{Arguments, Hip};
use super::{errors, frees, graphs, leaks, polls, pools, streams, teardown};
use crate::base::hip_call::HipCall;
use crate::base::pauses;
use crate::base::sanitizer::Sanitizer;
use crate::process::current::with_runtime;
use crate::process::heap;
use crate::session::current_test;

thread_local! {
    /// HIP calls some of its own functions, and only the outermost is the program's.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    static IS_MAIN: bool = rustix::thread::gettid() == rustix::process::getpid();
}

fn function(number: u32) -> Option<(&'static Hip, &'static str)> {
    Hip::get().and_then(|hip| Some((hip, hip.function(number)?)))
}

pub(super) fn enter(number: u32, arguments: &Arguments) {
    let Some((hip, function)) = function(number).filter(|_| DEPTH.replace(DEPTH.get() + 1) == 0)
    else {
        return;
    };
    pauses::before_call();
    heap::catch_up();
    Sanitizer::get().inspect(|it| it.begin_call());
    with_runtime(|runtime| {
        if IS_MAIN.with(|&it| it) {
            current_test::follow_environment(|| runtime.end_test());
        }
        let call = HipCall { function, stream: streams::among(runtime, arguments) };
        HipCall::set_current(Some(call));
        teardown::enter(runtime, call);
        errors::enter(runtime, hip, call);
        polls::enter(runtime, call, arguments);
        pools::enter(runtime, hip, call, arguments);
        frees::enter(runtime, call, arguments);
        graphs::enter(runtime, hip, call, arguments);
        if runtime.settings.leaks {
            leaks::enter(runtime, call, arguments);
        }
        Some(())
    });
}

pub(super) fn exit(number: u32, arguments: &Arguments) {
    let Some((hip, _)) =
        function(number).filter(|_| DEPTH.replace(DEPTH.get().saturating_sub(1)) == 1)
    else {
        return;
    };
    with_runtime(|runtime| {
        let call = HipCall::current()?;
        polls::exit(runtime, call);
        streams::exit(runtime, call, arguments);
        pools::exit(runtime, hip, call, arguments);
        frees::exit(runtime, hip, call, arguments);
        graphs::exit(runtime, call, arguments);
        if runtime.settings.leaks {
            leaks::exit(runtime, hip, call, arguments);
        }
        errors::exit(runtime, hip, call);
        Some(())
    });
    HipCall::set_current(None);
    Sanitizer::get().inspect(|it| it.end_call());
}
