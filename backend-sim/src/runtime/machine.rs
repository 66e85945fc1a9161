//! The parts of one simulator, put together.

use std::fmt;
use std::sync::Arc;

use doorbell::Result;
use doorbell_host::Host;

use super::allocations::Allocations;
use super::blocks::Blocks;
use super::buffers::Buffers;
use super::copies::Copies;
use super::host_access::HostAccess;
use super::host_faults::HostFaults;
use super::loader::Loader;
use super::queues::Queues;
use super::results::Results;
use super::rings::Rings;
use super::signals::Signals;
use super::streams::Streams;
use super::virtual_memory::Mappings;
use super::waits::Waits;
use crate::base::{Config, out_of_resources};
use crate::device::{Handlers, Jobs, Link, Mailbox, run_engines};
use crate::state::State;

/// One simulator. It only starts and stops its parts, and none of them knows of it.
pub struct Machine {
    /// What exists, for looking things up.
    pub state: Arc<State>,
    /// Allocating, pinning and granting memory.
    pub allocations: Allocations,
    /// The blocks of sub-allocators.
    pub blocks: Blocks,
    /// Memory as a kernel driver has it.
    pub buffers: Buffers,
    /// What a HIP program asks of its streams.
    pub streams: Streams,
    /// Virtual memory.
    pub mappings: Arc<Mappings>,
    /// The host's own reads, writes, fills and blocking copies.
    pub host_access: HostAccess,
    /// A C program's plain loads and stores.
    pub host_faults: HostFaults,
    /// Asynchronous copies.
    pub copies: Copies,
    /// Signals and their handlers.
    pub signals: Arc<Signals>,
    /// Creating and destroying queues.
    pub queues: Queues,
    /// The steps of producers and consumers.
    pub rings: Rings,
    /// Loading and unloading code.
    pub loader: Loader,
    /// Who is blocked, and why.
    pub waits: Arc<Waits>,
    /// What the run has come to.
    pub results: Results,
    link: Arc<Link>,
    handlers: Arc<Handlers>,
}

impl Machine {
    pub(crate) fn start(config: Config) -> Result<Arc<Self>> {
        let state = Arc::new(State::new(config, Host::current())?);
        let link = Arc::new(Link::new(state.clone())?);
        let (handlers, mailbox, jobs) =
            (Handlers::new(&link), Arc::<Mailbox>::default(), Arc::<Jobs>::default());
        let device = (link.clone(), mailbox.clone(), handlers.clone(), jobs.clone());
        let started = link
            .threads
            .spawn("device", false, move || run_engines(&device.0, &device.1, device.2, device.3));
        started.map_err(|error| out_of_resources("start the simulator", &error))?;

        let waits = Arc::new(Waits::new(&link, &handlers, &jobs));
        let signals = Arc::new(Signals {
            link: link.clone(),
            waits: waits.clone(),
            handlers: handlers.clone(),
        });
        let (mappings, copied) = (Arc::new(Mappings { link: link.clone() }), Arc::default());
        Ok(Arc::new(Self {
            allocations: Allocations { link: link.clone(), mappings: mappings.clone() },
            blocks: Blocks { link: link.clone() },
            buffers: Buffers { link: link.clone(), changing: Default::default() },
            streams: Streams { link: link.clone() },
            host_access: HostAccess { link: link.clone() },
            host_faults: HostFaults::new(&link),
            copies: Copies {
                link: link.clone(),
                signals: signals.clone(),
                mailbox: mailbox.clone(),
                count: Arc::clone(&copied),
            },
            queues: Queues { link: link.clone(), mailbox, handlers: handlers.clone() },
            rings: Rings { link: link.clone(), signals: signals.clone(), waits: waits.clone() },
            loader: Loader { link: link.clone(), stand_ins: Default::default() },
            results: Results {
                link: link.clone(),
                handlers: handlers.clone(),
                jobs,
                copies: copied,
            },
            state,
            mappings,
            signals,
            waits,
            link,
            handlers,
        }))
    }

    /// How many threads of the process are the machine's. It never counts too many.
    pub fn own_threads(&self) -> usize {
        self.link.threads.running()
    }

    /// Abandons all work, ends every wait and joins the machine's threads, whose names all begin
    /// with `doorbell-`. They hold its state, so that is freed only after this.
    pub fn stop(&self) {
        self.link.alarm.stop();
        self.state.host.wake(&self.link.watchers);
        self.link.threads.join_all();
        self.handlers.forget();
        // Memory that is still locked is the program's, which goes on using it.
        self.state.memory.host_pages.stop();
    }
}

impl fmt::Debug for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Config { profile, gpus, .. } = &self.state.config;
        f.debug_struct("Machine")
            .field("device", &profile.name)
            .field("gpus", gpus)
            .finish_non_exhaustive()
    }
}
