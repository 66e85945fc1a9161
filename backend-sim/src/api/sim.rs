//! The simulator as tests hold it.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use doorbell::Result;
use doorbell_host::Hidden;

use super::host::{Host, JoinHandle, Threads};
use crate::base::{Finding, Site};
use crate::device::Invocation;
use crate::runtime::{Machine, Resource};
use crate::trace::{Dispatched, Step};

/// A simulated machine with AMD GPUs, and a [`Runtime`](doorbell::Runtime). Clones share it.
///
/// # Findings fail the test
/// When the last clone is dropped, the simulator looks for leaks and unfinished work. It then
/// panics if an error finding remains, and prints any others. To handle findings yourself, call
/// [`Sim::take_findings`] or [`Sim::finish`].
pub struct Sim<H: Host = Threads> {
    owner: Arc<Owner>,
    host: PhantomData<H>,
    dropping: Hidden,
}

struct Owner {
    machine: Arc<Machine>,
    finished: AtomicBool,
}

impl<H: Host> Sim<H> {
    pub(super) fn from_machine(machine: Arc<Machine>) -> Self {
        Self {
            owner: Arc::new(Owner { machine, finished: AtomicBool::new(false) }),
            host: PhantomData,
            dropping: Hidden::default(),
        }
    }

    pub(super) fn machine(&self) -> &Arc<Machine> {
        &self.owner.machine
    }

    /// Has `kernel` run, once for each dispatch, in place of the kernel `name` in code loaded
    /// from now on. Loading an empty code object gives the stand-ins alone, so a test needs no
    /// compiler. The closure must not block, and an error or panic in it is a trap.
    ///
    /// ```
    /// use doorbell::{Address, Device, Grid};
    ///
    /// let sim = doorbell_sim::Sim::new();
    /// sim.stand_in("double", |call| {
    ///     let x: Address = call.argument()?;
    ///     (0..call.items()).try_for_each(|i| {
    ///         let value: u32 = call.load(x, i)?;
    ///         call.store(x, i, value * 2)
    ///     })
    /// });
    ///
    /// let gpu = Device::first(&sim)?;
    /// let (double, mut x) = (gpu.load(&[])?.kernel("double")?, gpu.upload(&[1_u32, 2])?);
    /// // SAFETY: the kernel touches one element for each work-item.
    /// unsafe { gpu.queue(64)?.dispatch(&double, Grid::linear(2), (&mut x,))? };
    /// assert_eq!(x.to_vec()?, [2, 4]);
    /// # Ok::<(), doorbell::Error>(())
    /// ```
    pub fn stand_in(
        &self,
        name: &str,
        kernel: impl Fn(&mut Invocation<'_>) -> Result<()> + Send + Sync + 'static,
    ) {
        let _hidden = Hidden::now();
        self.machine().loader.add_stand_in(name, Arc::new(kernel));
    }

    /// Starts a thread on this simulator's host, with a clone of the simulator.
    /// Code that starts its own threads uses [`doorbell::thread`].
    pub fn spawn<T: Send + 'static>(
        &self,
        task: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let _hidden = Hidden::now();
        let sim = self.clone();
        JoinHandle::spawn(&self.machine().state.host, move || task(&sim))
    }

    /// The findings so far, with repeats folded.
    pub fn findings(&self) -> Vec<Finding> {
        let _hidden = Hidden::now();
        self.machine().results.findings()
    }

    /// Removes and returns the findings so far, so that they do not fail the test.
    pub fn take_findings(&self) -> Vec<Finding> {
        let _hidden = Hidden::now();
        self.machine().results.take_findings()
    }

    /// Ends the simulator for all its clones, looks for leaks and unfinished work, and returns the
    /// findings that remain. Nothing panics afterwards.
    #[must_use = "these findings are not reported in any other way"]
    pub fn finish(&self) -> Vec<Finding> {
        let _hidden = Hidden::now();
        self.owner.finish()
    }

    /// The latest 1,024 dispatches, in order of launch. With checks off, none are kept.
    pub fn dispatches(&self) -> Vec<Dispatched> {
        let _hidden = Hidden::now();
        self.machine().results.dispatches()
    }

    /// How often each kernel has been launched, by its demangled name.
    pub fn dispatch_counts(&self) -> BTreeMap<String, u64> {
        let _hidden = Hidden::now();
        self.machine().results.summary().dispatches
    }

    /// What could not be checked so far, in words, and how often: each bound that was passed.
    pub fn unchecked(&self) -> BTreeMap<String, u64> {
        let _hidden = Hidden::now();
        self.machine().results.summary().unchecked
    }

    /// What is alive now.
    pub fn live_resources(&self) -> Vec<Resource> {
        let _hidden = Hidden::now();
        self.machine().results.live_resources(|_| true)
    }

    /// The latest 100,000 steps of the run, under a model checker or with [`Builder::record_steps`](crate::Builder::record_steps).
    pub fn steps(&self) -> Vec<Step> {
        let _hidden = Hidden::now();
        self.machine().results.story().into_iter().map(|it| it.step).collect()
    }
}

impl Owner {
    fn finish(&self) -> Vec<Finding> {
        if !self.finished.swap(true, SeqCst) {
            self.machine.results.check_teardown(Site::Unknown);
            self.machine.stop();
            self.machine.results.check_leaks(|_| true);
        }
        self.machine.results.take_findings()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // A model checker ends its own simulators, and tells their findings.
        if self.machine.state.host.is_scenario() || self.finished.load(SeqCst) {
            return;
        }
        let unwinding = std::thread::panicking();
        if unwinding {
            // What a failing test leaves behind is no news, but what was found before may explain it.
            self.finished.store(true, SeqCst);
            self.machine.stop();
        }
        let findings = self.finish();
        let mut text =
            findings.iter().fold(String::new(), |text, finding| format!("{text}{finding}\n"));
        let handler = self.machine.results.take_handler_panic();
        if let Some(panic) = &handler {
            writeln!(text, "a handler panicked: {panic}").expect("a String accepts any text");
        }
        if !unwinding && (handler.is_some() || findings.iter().any(Finding::fails)) {
            panic!(
                "the simulator has findings (`Sim::take_findings` accepts expected ones)\n\n{text}"
            );
        }
        eprint!("{text}");
    }
}

impl<H: Host> Drop for Sim<H> {
    fn drop(&mut self) {
        self.dropping.begin();
    }
}

impl<H: Host> Clone for Sim<H> {
    fn clone(&self) -> Self {
        let _hidden = Hidden::now();
        Self { owner: self.owner.clone(), host: PhantomData, dropping: Hidden::default() }
    }
}

impl<H: Host> fmt::Debug for Sim<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sim").field(self.machine()).finish()
    }
}
