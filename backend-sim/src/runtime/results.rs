//! What a run has come to: its findings, what ran, and what is still alive.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use doorbell_host::lock;
use doorbell_isa::{Accuracy, OpcodeSet};

use crate::base::report::Instructions;
use crate::base::{Finding, Frame, Hazard, Label, Severity, Site};
use crate::device::{Handlers, Jobs, Link};
use crate::event::{AllocationKind, Event};
use crate::sink::Origin;
use crate::trace::{Dispatched, Entry};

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

/// What has run so far.
#[derive(Clone, Debug)]
pub struct Summary {
    /// Dispatches by demangled kernel name.
    pub dispatches: BTreeMap<String, u64>,
    /// Asynchronous copies.
    pub copies: u64,
    /// The instructions that kernels executed.
    pub opcodes: OpcodeSet,
    /// Findings that a suppression matched.
    pub suppressed: u64,
    /// What could not be checked, and how often.
    pub unchecked: BTreeMap<String, u64>,
}

impl Summary {
    /// The executed instructions, as a report lists them.
    pub fn instructions(&self) -> Instructions {
        let mut instructions = Instructions::default();
        for opcode in self.opcodes.iter() {
            match opcode.accuracy {
                Accuracy::Approximate => instructions.approximate.insert(opcode.mnemonic.into()),
                _ => instructions.exact.insert(opcode.mnemonic.into()),
            };
        }
        instructions
    }
}

/// Answers questions about the run, once the checks have seen every event so far.
pub struct Results {
    pub(super) link: Arc<Link>,
    pub(super) handlers: Arc<Handlers>,
    pub(super) jobs: Arc<Jobs>,
    pub(super) copies: Arc<AtomicU64>,
}

impl Results {
    /// The findings so far, oldest first, with their exact counts.
    pub fn findings(&self) -> Vec<Finding> {
        self.link.sink.flush();
        self.link.state.findings.all()
    }

    /// Lets the device do what it can without the host, so that its findings come now and not later.
    pub fn settle(&self) {
        self.link.let_device_run();
    }

    /// As [`Results::settle`], unless the caller `has_given_up`. Says whether a kernel is left that
    /// may be waiting for the host.
    pub fn settle_until(&self, has_given_up: &dyn Fn() -> bool) -> bool {
        // The host may have answered a kernel with a plain store.
        self.link.alarm.wake();
        let is_endless = self.link.let_device_run_until(has_given_up);
        !has_given_up()
            && self.link.has_pending_kernel()
            && (!is_endless || self.jobs.may_be_waiting())
    }

    /// Stops the running kernels for good, since the process is ending, and reports what was found in
    /// them. Describes each kernel that is left unfinished.
    pub fn abandon_kernels(&self) -> Vec<String> {
        let mut unfinished = self.jobs.abandon(&self.link);
        if unfinished.is_empty() && self.link.has_pending_kernel() {
            unfinished.push("a kernel was still in its queue".into());
        }
        unfinished
    }

    /// Tells the client if no kernel is pending any more, as after a queue has stopped.
    pub fn review_pending_kernels(&self) {
        self.link.review_pending_kernels();
    }

    pub(crate) fn take_findings(&self) -> Vec<Finding> {
        self.link.sink.flush();
        self.link.state.findings.take()
    }

    /// The message of the first handler that panicked.
    pub(crate) fn take_handler_panic(&self) -> Option<String> {
        lock(&self.handlers.panic).take()
    }

    pub(crate) fn dispatches(&self) -> Vec<Dispatched> {
        self.link.sink.dispatches()
    }

    pub(crate) fn story(&self) -> Vec<Entry> {
        self.link.sink.steps()
    }

    /// What has run so far.
    pub fn summary(&self) -> Summary {
        self.link.sink.flush();
        let (dispatches, suppressed) =
            (self.link.state.code.dispatch_counts(), self.link.state.findings.suppressed());
        Summary {
            dispatches,
            copies: self.copies.load(SeqCst),
            opcodes: self.jobs.opcodes(),
            suppressed,
            unchecked: self.link.state.findings.unchecked(),
        }
    }

    pub(crate) fn live_resources(&self, counts: impl Fn(Site) -> bool) -> Vec<Resource> {
        let (state, mut live) = (&self.link.state, Vec::new());
        let mut add = |kind, name: String, site| {
            live.extend(counts(site).then(|| Resource {
                kind,
                name,
                created: state.findings.frames(site),
            }))
        };
        state
            .rings
            .live()
            .iter()
            .for_each(|it| add(ResourceKind::Queue, it.to_string(), it.made_at));
        state.signals.live().for_each(|it| add(ResourceKind::Signal, it.to_string(), it.made_at()));
        let is_users = |kind| !matches!(kind, AllocationKind::Runtime | AllocationKind::Code);
        for allocation in state.memory.live().iter().filter(|it| is_users(it.kind)) {
            add(ResourceKind::Memory, allocation.to_string(), allocation.made_at);
        }
        state
            .virtual_memory
            .live()
            .into_iter()
            .for_each(|(name, site)| add(ResourceKind::Memory, name, site));
        state
            .code
            .executables()
            .iter()
            .for_each(|it| add(ResourceKind::Executable, format!("{it:?}"), it.made_at));
        live
    }

    /// Reports work that is unfinished as the runtime shuts down.
    pub fn check_teardown(&self, site: Site) {
        self.link.sink.emit(Origin::Call(site), || Event::ShutDown);
    }

    /// Reports each queue, signal, allocation and executable that is still alive, if where it
    /// was made `counts`.
    pub fn check_leaks(&self, counts: impl Fn(Site) -> bool) {
        for resource in self.live_resources(counts) {
            self.link.state.findings.report_if_checking(|| {
                let mut finding = Finding::new(
                    Hazard::Leak,
                    Severity::Error,
                    format!("{} is still alive at the end", resource.name),
                );
                finding.labels.push(Label::new("created here".to_owned(), resource.created));
                finding
            });
        }
    }
}
