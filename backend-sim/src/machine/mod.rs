//! The simulated machine, addressed by handles as HSA's C API is.
//!
//! [`Sim`](crate::Sim) and the C library are both thin translations of this. It is public only for
//! `doorbell-capi`, which is released in step, and it may change in any version.

mod allocation;
mod arena;
mod copy;
mod glimpse;
mod loader;
mod memory;
mod queue;
pub(crate) mod raw;
mod ring;
mod signal;
mod signal_table;
pub(crate) mod topology;
mod verdict;
mod vmem;
mod wait;

use std::fmt;
use std::panic::Location;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};

use crossbeam_utils::CachePadded;
use doorbell::{Address, AgentId, Error, ErrorKind, Result};

pub use allocation::{Allocation, AllocationKind};
pub(crate) use copy::{Copy, Piece};
pub use copy::{CopyRequest, Rows};
pub(crate) use loader::{Body, LoadedKernel, unreadable};
pub use loader::{Executable, Image, Symbol};
pub(crate) use queue::WINDOW;
pub use queue::{Queue, QueueRequest};
pub use ring::RingStore;
pub use signal::SignalChange;
pub use signal_table::SignalCell;
pub use verdict::Summary;
pub use vmem::Backing;
pub(crate) use wait::{Awaited, Waiter};

use crate::builder::Config;
use crate::engine::{self, Handlers, Inbox};
use crate::fault::Injector;
use crate::host::{Bell, Dyn, Task, lock, lock_busy};
use crate::observe::{Event, Observers};
use crate::{Finding, Frame};

/// Where the program made a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Site {
    /// The device acted, or the caller is not known.
    #[default]
    Unknown,
    /// A line of Rust.
    Rust(&'static Location<'static>),
    /// A number that [`Hooks::frames`] understands.
    Native(u64),
}

impl Site {
    /// The Rust caller.
    #[track_caller]
    pub fn caller() -> Self {
        Self::Rust(Location::caller())
    }
}

/// A GPU's access to memory that it may not touch.
#[derive(Clone, Debug)]
pub struct PageFault {
    /// The GPU.
    pub agent: AgentId,
    /// The first bad byte.
    pub address: Address,
    /// It was mapped, but not for writing.
    pub read_only: bool,
    /// The whole story.
    pub error: Error,
}

/// What a program in another language needs. With hooks, the checks allow for what such a program
/// hides: its plain loads and stores, and its fences.
pub trait Hooks: Send + Sync {
    /// The call stack behind a [`Site::Native`], innermost first.
    fn frames(&self, site: u64) -> Vec<Frame>;

    /// A finding is new, or its count has doubled. It must not call the machine.
    fn finding(&self, finding: &Finding);

    /// A loaded kernel is launched for the first time. It must not call the machine.
    fn first_dispatch(&self, kernel: &str);

    /// A kernel or copy faulted. This runs on the handler thread, before the queue's own handler.
    fn page_fault(&self, fault: &PageFault);

    /// Whether clients get a read-only view of each ring, for [`Machine::ring_store`].
    fn trap_stores(&self) -> bool;
}

/// Agents, memory, signals, queues and the engines that serve them.
pub struct Machine {
    pub(crate) config: Config,
    pub(crate) host: Dyn,
    pub(crate) topology: topology::Topology,
    pub(crate) signals: signal_table::SignalTable,
    memory: RwLock<memory::AddressSpace>,
    virtual_memory: Mutex<vmem::VirtualMemory>,
    queues: RwLock<queue::Queues>,
    loader: RwLock<loader::Loader>,
    pub(crate) injector: Injector,
    pub(crate) inbox: Inbox,
    pub(crate) handlers: Handlers,
    /// `None` when nothing observes, so that an unchecked run takes no lock.
    observers: Option<CachePadded<Mutex<Observers>>>,
    verdict: Mutex<verdict::Verdict>,
    waiters: Mutex<Vec<Waiter>>,
    /// The length of `waiters`, for those who cannot afford the lock.
    waiting: AtomicU64,
    /// Rung when a signal changes that a handler or a wait for several signals watches.
    pub(crate) watched_bell: Bell,
    /// Counts the device's steps and the host's stores, for the watchdog.
    pub(crate) progress: CachePadded<AtomicU64>,
    pub(crate) stopping: AtomicBool,
    copies: AtomicU64,
    threads: Mutex<Vec<Task>>,
    running_threads: AtomicUsize,
}

impl Machine {
    pub(crate) fn start(config: Config, host: Dyn) -> Result<Arc<Self>> {
        let unavailable = |error| out_of_resources("start the simulator", &error);
        let topology = topology::Topology::new(&config)?;
        let machine = Arc::new(Self {
            signals: signal_table::SignalTable::new().map_err(unavailable)?,
            memory: RwLock::new(memory::AddressSpace::new(&config)),
            virtual_memory: Mutex::default(),
            queues: RwLock::default(),
            loader: RwLock::default(),
            injector: Injector::new(&config),
            inbox: Inbox::default(),
            handlers: Handlers::default(),
            observers: Observers::new(&config)?.map(|it| CachePadded::new(Mutex::new(it))),
            verdict: Mutex::default(),
            waiters: Mutex::default(),
            waiting: AtomicU64::new(0),
            watched_bell: Bell::default(),
            progress: CachePadded::default(),
            stopping: AtomicBool::new(false),
            copies: AtomicU64::new(0),
            threads: Mutex::default(),
            running_threads: AtomicUsize::new(0),
            topology,
            config,
            host,
        });
        machine.start_gpus();
        machine.map_runtime_memory(machine.signals.pages().clone());
        machine.spawn("device", engine::run_device).map_err(unavailable)?;
        Ok(machine)
    }

    /// Starts a thread that [`Machine::stop`] joins.
    pub(crate) fn spawn(
        self: &Arc<Self>,
        name: &str,
        task: impl FnOnce(Arc<Self>) + Send + 'static,
    ) -> std::io::Result<()> {
        let machine = self.clone();
        let counted = move || {
            machine.running_threads.fetch_add(1, SeqCst);
            task(machine.clone());
            machine.running_threads.fetch_sub(1, SeqCst);
        };
        let join = self.host.spawn(name, Box::new(counted))?;
        lock(&self.threads).push(join);
        Ok(())
    }

    /// How many threads of the process are the machine's. It never counts too many.
    pub fn own_threads(&self) -> usize {
        self.running_threads.load(SeqCst)
    }

    /// Abandons all work, ends every wait and joins the machine's threads, whose names all begin
    /// with `doorbell-`. They hold the machine, so it is freed only after this.
    pub fn stop(&self) {
        self.stopping.store(true, SeqCst);
        self.kick();
        self.host.wake(&self.watched_bell);
        loop {
            let Some(join) = lock(&self.threads).pop() else { break };
            join();
        }
        self.forget_handlers();
    }

    /// The value of `CLOCK_BOOTTIME` in nanoseconds, which is HSA's timestamp.
    pub fn timestamp() -> u64 {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
        now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
    }

    /// Whether the program's loads, stores and orderings are all seen, as in the Rust API.
    pub(crate) fn sees_everything(&self) -> bool {
        self.config.hooks.is_none()
    }

    /// Whether a model checker is unwinding from a failure, so that what is dropped is no news.
    pub(crate) fn is_wrecked(&self) -> bool {
        self.host.is_model() && std::thread::panicking()
    }

    pub(crate) fn is_observed(&self) -> bool {
        self.observers.is_some()
    }

    #[inline]
    pub(crate) fn emit(&self, site: Site, event: Event<'_>) {
        if let Some(observers) = &self.observers {
            lock_busy(observers).notice(self, site, &event);
        }
    }

    /// Runs `action`, whose events and effects observers then see as one step.
    #[inline]
    pub(crate) fn atomically<T>(
        &self,
        site: Site,
        action: impl FnOnce(&mut dyn FnMut(Event<'_>)) -> T,
    ) -> T {
        let mut observers = self.observers.as_deref().map(lock_busy);
        action(&mut |event| {
            if let Some(observers) = &mut observers {
                observers.notice(self, site, &event);
            }
        })
    }

    pub(crate) fn with_observers<T>(&self, look: impl FnOnce(&mut Observers) -> T) -> Option<T> {
        self.observers.as_deref().map(|observers| look(&mut lock(observers)))
    }

    /// Tells the watchdog that something happened. A lost increment does it no harm.
    pub(crate) fn note_progress(&self) {
        self.progress.store(self.progress.load(Relaxed).wrapping_add(1), Relaxed);
    }

    pub(crate) fn frames(&self, site: Site) -> Vec<Frame> {
        match (site, &self.config.hooks) {
            (Site::Rust(location), _) => vec![location.into()],
            (Site::Native(number), Some(hooks)) => hooks.frames(number),
            _ => Vec::new(),
        }
    }
}

impl fmt::Debug for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (device, gpus) = (&self.config.profile.name, &self.config.gpus);
        f.debug_struct("Machine")
            .field("device", device)
            .field("gpus", gpus)
            .finish_non_exhaustive()
    }
}

fn read<T>(lock: &RwLock<T>) -> RwLockReadGuard<'_, T> {
    lock.read().unwrap_or_else(std::sync::PoisonError::into_inner)
}

fn write<T>(lock: &RwLock<T>) -> RwLockWriteGuard<'_, T> {
    lock.write().unwrap_or_else(std::sync::PoisonError::into_inner)
}

fn invalid(operation: &'static str, message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidArgument, operation, message)
}

pub(crate) fn out_of_resources(operation: &'static str, cause: &dyn fmt::Display) -> Error {
    Error::new(ErrorKind::OutOfResources, operation, format!("the host refused: {cause}"))
}
