//! Loading, `hsa_init`, `hsa_shut_down` and the end of the process.

use std::panic::PanicHookInfo;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hsa_sys::*;

use super::current::{self, NOT_INITIALIZED, Process};
use super::monitor::Monitor;
use super::{departure, driver_files, faults, heap, io, latest_call, schedule, threads};
use crate::base::abi::{Refusal, Result};
use crate::base::sites::Call;
use crate::base::{IS_BEHIND_DRIVER, OWN_FAILURE, exit_now, is_behind_driver, lock};
use crate::clients;
use crate::runtime::Runtime;
use crate::session::{current_test, reporter};

/// What the library does when it is loaded. Every process of a run pays for it, so it is little.
pub extern "C" fn on_load() {
    heap::on_load();
    faults::masks::on_load();
    io::find_libc();
    threads::intercept::on_load();
    join_run();
}

/// The same for the library that stands in for the kernel driver. It follows neither heap nor threads.
pub(crate) fn on_load_behind_driver() {
    IS_BEHIND_DRIVER.store(true, Relaxed);
    join_run();
}

fn join_run() {
    std::panic::set_hook(Box::new(report_panic));
    faults::actions::find_libc();
    driver_files::find_libc();
    departure::on_load();
    reporter::join_run();
    current_test::follow_environment(|| ());
    clients::show_rocminfo_a_driver();
}

/// What the library does when the process exits, after the libraries that use it have finished.
pub extern "C" fn on_exit() {
    let _hidden = doorbell_host::Hidden::if_scheduled();
    if let Some(runtime) = current::runtime() {
        heap::catch_up();
        departure::finish_kernels(&runtime);
        schedule::conclude(&runtime);
        runtime.conclude();
    }
    schedule::tell_story_of_error();
    departure::note_orderly_end();
}

pub(crate) fn init() -> Result {
    let process = Process::get_or_create();
    let mut users = lock(&process.users);
    if users.count == 0 {
        let (runtime, monitor) = start(process).map_err(|reason| {
            process.reporter.failed(&format!("cannot start: {reason}"));
            Refusal(HSA_STATUS_ERROR_OUT_OF_RESOURCES)
        })?;
        users.monitor = Some(monitor);
        process.replace(Some(runtime));
    }
    users.count = users.count.checked_add(1).ok_or(Refusal(HSA_STATUS_ERROR_REFCOUNT_OVERFLOW))?;
    Ok(())
}

fn start(process: &'static Process) -> std::result::Result<(Arc<Runtime>, Monitor), String> {
    departure::on_start();
    let runtime = Runtime::start(&process.reporter, current::epoch())?;
    if runtime.is_checking() && !is_behind_driver() {
        heap::on_start();
        if faults::masks::are_stood_in_for() {
            threads::waits::follow(&runtime);
        }
    }
    latest_call::note_init();
    let monitor = Monitor::start(runtime.clone(), departure::serve, schedule::give_up)
        .inspect_err(|_| runtime.machine.stop());
    let monitor = monitor.map_err(|error| error.to_string())?;
    faults::install(&runtime);
    Ok((runtime, monitor))
}

pub(crate) fn shut_down(call: Call) -> Result {
    let process = Process::get().ok_or(NOT_INITIALIZED)?;
    let mut users = lock(&process.users);
    if users.count == 0 {
        return Err(NOT_INITIALIZED);
    }
    users.count -= 1;
    let last = (users.count == 0).then(|| process.replace(None).zip(users.monitor.take()));
    // Stopping waits for handlers, which may themselves call in.
    drop(users);
    if let Some((runtime, monitor)) = last.flatten() {
        monitor.stop();
        schedule::conclude(&runtime);
        runtime.stop(call);
        current::refresh_cache();
    }
    Ok(())
}

/// A panic is a bug in doorbell. It fails the call that met it, or the process if it was on one
/// of the simulator's threads, for which the program would wait in vain.
fn report_panic(panic: &PanicHookInfo<'_>) {
    let place = panic.location().map(|place| format!(" at {place}")).unwrap_or_default();
    let text = panic.payload().downcast_ref::<String>().map(String::as_str);
    let message = text.or(panic.payload().downcast_ref().copied()).unwrap_or("no message");
    current::reporter().failed(&format!("a bug in doorbell{place}: {message}"));
    if std::thread::current().name().is_some_and(|name| name.starts_with("doorbell-")) {
        Process::vitals().inspect(|(_, vitals)| vitals.leave());
        exit_now(OWN_FAILURE);
    }
}
