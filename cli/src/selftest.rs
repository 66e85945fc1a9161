//! `doorbell selftest`: one suite of behaviour that every backend must show.
//!
//! Entries make only legal calls and put a deadline on every wait, so none can hang a GPU. Each is
//! also a test of the simulator.

mod attributes;
mod fixture;
mod kernels;
mod memory;
mod owned;
mod queues;
mod signals;

use std::process::ExitCode;

use doorbell::{Device, Runtime};

use self::fixture::{Fixture, Stop, Verdict};
use crate::backend::{BackendOptions, Task};
use crate::failure::{Failure, Outcome};
use crate::output::{list, print_lines};

/// Check that a backend behaves as HSA and the simulator say it should
///
/// It makes only legal calls, and skips what the device lacks. Exits 1 if an entry fails; the
/// output is then ready to paste into a bug report.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  doorbell selftest --backend real
  doorbell selftest --gpus 2 copies 'virtual memory'
  doorbell run -- doorbell selftest --backend real")]
pub(crate) struct Options {
    #[command(flatten)]
    backend: BackendOptions,

    /// Run only the entries whose names contain one of these
    #[arg(value_name = "NAME")]
    filters: Vec<String>,
}

struct Entry<R: Runtime> {
    name: &'static str,
    check: fn(&Fixture<R>) -> Verdict,
}

macro_rules! suite {
    ($($(#[$attribute:meta])* $module:ident::$check:ident: $name:literal,)*) => {
        fn suite<R: Runtime>() -> Vec<Entry<R>> {
            vec![$(Entry { name: $name, check: $module::$check }),*]
        }

        #[cfg(test)]
        mod tests {$(
            #[test]
            $(#[$attribute])*
            fn $check() {
                super::fixture::passes_on_the_simulator(super::$module::$check);
            }
        )*}
    };
}

suite! {
    attributes::agent_attributes: "agent attributes",
    attributes::pool_attributes: "pool attributes",
    signals::signal_operations: "signal operations",
    signals::signal_conditions: "signal conditions and time-outs",
    signals::signals_between_threads: "signals between threads",
    signals::signal_handlers: "signal handlers",
    memory::host_memory: "host memory",
    memory::copies: "copies",
    memory::copy_dependencies: "copies with dependencies",
    memory::peer_copies: "copies between peers",
    memory::locked_memory: "locked memory",
    memory::large_bar: "host access to device memory",
    memory::virtual_memory: "virtual memory",
    queues::new_queue: "a new queue",
    queues::batches: "batches around the ring",
    queues::many_producers: "many producers",
    queues::full_ring: "a full ring",
    queues::barrier_and: "barrier-AND packets",
    queues::barrier_or: "barrier-OR packets",
    queues::barrier_value: "barrier-value packets",
    queues::cooperative_queue: "a cooperative queue",
    queues::soft_queue: "a soft queue",
    queues::inactivation: "queue inactivation",
    kernels::dispatch: "kernel with a partial work-group",
    kernels::arguments: "kernel arguments",
    kernels::hidden_arguments: "kernel hidden arguments",
    kernels::group_memory: "kernel group memory",
    kernels::scratch: "kernel scratch memory",
    kernels::atomics: "kernel atomics",
    kernels::global_variable: "kernel global variables",
    kernels::chain: "kernels chained across queues",
    owned::views: "views on two queues",
    owned::fills_and_rows: "fills and rows with a pitch",
    owned::pool: "a buffer pool",
    owned::free_memory: "free memory",
    owned::command_list: "a command list",
    owned::events: "timed and awaited events",
    owned::globals: "typed globals and argument lists",
    owned::printing: "printf in a kernel",
    owned::buffered_printing: "buffered printf in a kernel",
    owned::device_malloc: "memory for malloc in a kernel",
    owned::cooperative_launch: "a cooperative launch",
    #[ignore = "needs HSAILasm and gccbrig"]
    kernels::hsail: "HSAIL kernel",
}

pub(crate) fn run(options: &Options) -> Outcome {
    options.backend.run(options)
}

impl Task for Options {
    fn run(&self, runtime: &impl Runtime, description: &str) -> Outcome {
        let entries = self.entries()?;
        let fixture = Fixture::new(&Device::first(runtime)?)?;
        print_lines(heading(&fixture.gpu, description)?)?;
        let (mut passed, mut skipped, mut failed) = (0, 0, 0);
        for Entry { name, check } in entries {
            let (count, line) = match check(&fixture) {
                Ok(()) => (&mut passed, format!("ok    {name}")),
                Err(Stop::Skipped(reason)) => (&mut skipped, format!("skip  {name}: {reason}")),
                Err(Stop::Failed(reason)) => (&mut failed, format!("FAIL  {name}: {reason}")),
            };
            *count += 1;
            print_lines([line])?;
        }
        print_lines(["", &format!("{passed} passed, {skipped} skipped, {failed} failed")])?;
        Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

impl Options {
    fn entries<R: Runtime>(&self) -> Result<Vec<Entry<R>>, Failure> {
        let mut entries = suite();
        let picks =
            |filter: &str, it: &Entry<R>| it.name.to_lowercase().contains(&filter.to_lowercase());
        if let Some(filter) = self.filters.iter().find(|f| !entries.iter().any(|it| picks(f, it))) {
            let names = list(entries.iter().map(|entry| entry.name));
            return Err(Failure::new(format!(
                "no entry's name contains `{filter}`; there are: {names}"
            )));
        }
        entries.retain(|it| self.filters.is_empty() || self.filters.iter().any(|f| picks(f, it)));
        Ok(entries)
    }
}

/// What the reader of a bug report needs to know of the machine.
fn heading(gpu: &Device<impl Runtime>, backend: &str) -> doorbell::Result<Vec<String>> {
    let (major, minor) = gpu.runtime().system_info()?.version;
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let it = gpu.info();
    Ok(vec![
        format!("doorbell {} selftest", env!("CARGO_PKG_VERSION")),
        format!("host:     {} {} {}", std::env::consts::ARCH, std::env::consts::OS, kernel.trim()),
        format!("backend:  {backend}"),
        format!("runtime:  HSA {major}.{minor}"),
        format!(
            "device:   {} (chip {:#06x}, {} compute units)",
            it.product_name, it.chip_id, it.compute_units
        ),
        format!("isa:      {}", list(&it.isas)),
        String::new(),
    ])
}
