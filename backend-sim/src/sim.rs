//! The simulator as tests hold it.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use doorbell::Result;

use crate::host::{Host, JoinHandle, Threads, lock};
use crate::machine::{Machine, Site};
use crate::{Builder, Dispatched, Finding, Frame, Hazard, Invocation, Step};

/// A simulated machine with AMD GPUs, and a [`Runtime`](doorbell::Runtime). Clones share it.
///
/// # Findings fail the test
/// When the last clone is dropped, the simulator looks for leaks and unfinished work. It then
/// panics if an error finding remains, and prints any others. To handle findings yourself, call
/// [`Sim::take_findings`] or [`Sim::finish`].
pub struct Sim<H: Host = Threads> {
    owner: Arc<Owner>,
    host: PhantomData<H>,
}

struct Owner {
    machine: Arc<Machine>,
    finished: AtomicBool,
}

/// Something that the program created and has not dropped.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Resource {
    /// What sort of thing it is.
    pub kind: ResourceKind,
    /// What findings call it, such as `signal 3`.
    pub name: String,
    /// Where it was created.
    pub created: Vec<Frame>,
}

/// The sorts of [`Resource`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ResourceKind {
    /// A hardware or soft queue.
    Queue,
    /// A signal.
    Signal,
    /// An allocation, a lock, or a reservation, backing or mapping of virtual memory.
    Memory,
    /// Loaded code.
    Executable,
}

impl Sim {
    /// One small gfx90a, with all checks on.
    ///
    /// # Panics
    /// If the system has no thread or memory to give. [`Builder::build`] returns that as an error.
    pub fn new() -> Self {
        Self::builder().build().expect("the default simulator starts")
    }

    /// For any other set-up.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Default for Sim {
    fn default() -> Self {
        Self::new()
    }
}

impl<H: Host> Sim<H> {
    pub(crate) fn from_machine(machine: Arc<Machine>) -> Self {
        Self {
            owner: Arc::new(Owner { machine, finished: AtomicBool::new(false) }),
            host: PhantomData,
        }
    }

    pub(crate) fn machine(&self) -> &Arc<Machine> {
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
        self.machine().add_stand_in(name, Arc::new(kernel));
    }

    /// Starts a thread on this simulator's host, with a clone of the simulator. Under a model
    /// checker, threads must be started this way.
    pub fn spawn<T: Send + 'static>(
        &self,
        task: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let sim = self.clone();
        JoinHandle::spawn(self.machine().host, move || task(&sim))
    }

    /// The findings so far, with repeats folded.
    pub fn findings(&self) -> Vec<Finding> {
        self.machine().findings()
    }

    /// Removes and returns the findings so far, so that they do not fail the test.
    pub fn take_findings(&self) -> Vec<Finding> {
        self.machine().take_findings()
    }

    /// Ends the simulator for all its clones, looks for leaks and unfinished work, and returns the
    /// findings that remain. Nothing panics afterwards.
    #[must_use = "these findings are not reported in any other way"]
    pub fn finish(&self) -> Vec<Finding> {
        self.owner.finish()
    }

    /// The latest 1,024 dispatches, in order of launch. With checks off, none are kept.
    pub fn dispatches(&self) -> Vec<Dispatched> {
        let record =
            self.machine().with_observers(|it| Some(it.record.as_ref()?.dispatches.clone().into()));
        record.flatten().unwrap_or_default()
    }

    /// How often each kernel has been launched, by its demangled name.
    pub fn dispatch_counts(&self) -> BTreeMap<String, u64> {
        self.machine().summary().dispatches
    }

    /// What is alive now.
    pub fn live_resources(&self) -> Vec<Resource> {
        self.machine().live_resources()
    }

    /// The latest 100,000 steps of the run, under a model checker or with [`Builder::record_steps`].
    pub fn steps(&self) -> Vec<Step> {
        self.machine().steps()
    }
}

impl Machine {
    pub(crate) fn steps(&self) -> Vec<Step> {
        self.with_observers(|it| Some(it.journal.as_ref()?.steps.clone().into()))
            .flatten()
            .unwrap_or_default()
    }
}

impl Owner {
    fn finish(&self) -> Vec<Finding> {
        if !self.finished.swap(true, SeqCst) {
            self.machine.check_teardown(Site::Unknown);
            self.machine.stop();
            self.machine.check_leaks();
        }
        self.machine.take_findings()
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // A model checker ends its own simulators, and tells their findings.
        if self.machine.host.is_model() || self.finished.load(SeqCst) {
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
        let handler = lock(&self.machine.handlers.panic).take();
        if let Some(panic) = &handler {
            writeln!(text, "a handler panicked: {panic}").expect("a String accepts any text");
        }
        if !unwinding && (handler.is_some() || findings.iter().any(fails)) {
            panic!(
                "the simulator has findings (`Sim::take_findings` accepts expected ones)\n\n{text}"
            );
        }
        eprint!("{text}");
    }
}

/// Something unsupported fails a test too, since the code was not checked.
pub(crate) fn fails(finding: &Finding) -> bool {
    finding.is_error() || finding.hazard == Hazard::Unsupported
}

pub(crate) fn panic_text(panic: &(dyn Any + Send)) -> String {
    let text = panic
        .downcast_ref::<&str>()
        .copied()
        .or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    text.unwrap_or("a panic with no message").to_owned()
}

impl<H: Host> Clone for Sim<H> {
    fn clone(&self) -> Self {
        Self { owner: self.owner.clone(), host: PhantomData }
    }
}

impl<H: Host> fmt::Debug for Sim<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sim").field(self.machine()).finish()
    }
}
