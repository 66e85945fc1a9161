//! Asynchronous copies, as the host asks for them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use doorbell::{Address, AgentId, Error, ErrorKind, Result, SignalHandle, Transfer};

use super::signals::Signals;
use crate::base::{CPU, FaultPoint, PageFault, Site, WorkId, invalid};
use crate::device::{AcceptedCopy, CopyRequest, Link, Mail, Mailbox, Rows};
use crate::event::{Event, Submission};
use crate::sink::{Origin, describe_copy};

const OPERATION: &str = "copy";

/// Hands copies to the copy engines.
pub struct Copies {
    pub(super) link: Arc<Link>,
    pub(super) signals: Arc<Signals>,
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) count: Arc<AtomicU64>,
}

impl Copies {
    /// Starts a copy as `hsa_amd_memory_async_copy` does.
    ///
    /// # Safety
    /// If both agents are the CPU and the caller `allows_plain_memory`, an end that the runtime does
    /// not know must be valid host memory until the copy completes. No thread of the host may touch
    /// either end in a way that races with the copy.
    pub unsafe fn start(
        &self,
        request: CopyRequest,
        allows_plain_memory: bool,
        site: Site,
    ) -> Result<()> {
        let Transfer { source, source_agent, destination, destination_agent, size, .. } =
            request.transfer;
        let state = &*self.link.state;
        if source.is_null() || destination.is_null() || request.completion.is_null() {
            return Err(invalid(OPERATION, "an address or the completion signal is null"));
        }
        state.topology.check_alive(source_agent, OPERATION)?;
        state.topology.check_alive(destination_agent, OPERATION)?;
        self.check_signals(&request, site)?;
        if size == 0 || request.rows.is_some_and(|rows| rows.count.contains(&0)) {
            return Ok(());
        } else if state.faults.strikes(FaultPoint::Copy) {
            return Err(Error::new(
                ErrorKind::OutOfResources,
                OPERATION,
                "the copy engine refused (injected)",
            ));
        }
        self.send(request, allows_plain_memory, site);
        Ok(())
    }

    /// Migrates memory to `agent`. The simulator moves nothing, so this only passes the signals on.
    pub fn migrate(
        &self,
        agent: AgentId,
        dependencies: Vec<SignalHandle>,
        completion: SignalHandle,
        site: Site,
    ) -> Result<()> {
        self.link.state.topology.check_alive(agent, OPERATION)?;
        let transfer = Transfer::new((Address::NULL, agent), (Address::NULL, agent), 0);
        let request = CopyRequest {
            transfer,
            rows: None,
            further: Vec::new(),
            engine: None,
            dependencies,
            completion,
        };
        if !completion.is_null() {
            self.check_signals(&request, site)?;
            self.send(request, false, site);
        }
        Ok(())
    }

    /// Carries out the packet of a driver's copy ring, on the calling thread. Gives its page fault.
    pub fn run_now(
        &self,
        gpu: AgentId,
        transfer: Transfer,
        rows: Option<Rows>,
    ) -> Option<PageFault> {
        let (further, dependencies, completion) = (Vec::new(), Vec::new(), SignalHandle::NULL);
        let request =
            CopyRequest { transfer, rows, further, engine: None, dependencies, completion };
        let (work, site) = (WorkId::Copy(self.count.fetch_add(1, SeqCst) + 1), Site::Unknown);
        AcceptedCopy { work, agent: gpu, request, allows_plain_memory: false, site }
            .run_now(&self.link)
    }

    fn check_signals(&self, request: &CopyRequest, site: Site) -> Result<()> {
        let mut signals = request.dependencies.iter().chain([&request.completion]);
        signals.try_for_each(|&signal| self.signals.get(signal, site).map(drop))
    }

    fn send(&self, request: CopyRequest, allows_plain_memory: bool, site: Site) {
        let (state, Transfer { source_agent, destination_agent, size, .. }) =
            (&*self.link.state, request.transfer);
        state
            .excuse_unseen_locks(|| Some(state.signals.get(request.completion)?.word(&state.host)));
        let agent = if source_agent == CPU { destination_agent } else { source_agent };
        let work = WorkId::Copy(self.count.fetch_add(1, SeqCst) + 1);
        let mut needs_snapshots = false;
        self.link.sink.emit(Origin::Call(site), || {
            let (engine, ring) = (request.engine, request.ring());
            let mut copy = Submission { engine, ring, bytes: size, ..Submission::new(work, agent) };
            needs_snapshots = describe_copy(
                state,
                &mut copy,
                request.ends(),
                &request.dependencies,
                request.completion,
            );
            Event::Submitted(Arc::new(copy))
        });
        let allows_plain_memory = allows_plain_memory && agent == CPU;
        self.link.pending_copies.fetch_add(1, SeqCst);
        self.mailbox.send(
            &self.link,
            Mail::Copy(AcceptedCopy { work, agent, request, allows_plain_memory, site }),
        );
        if needs_snapshots {
            self.link.await_snapshots();
        }
    }
}
