//! The checks. They watch events, and change nothing that the program can see.
//!
//! One happens-before graph decides races and lifetimes, so a finding does not depend on what the
//! run happened to do first.
//!
//! | File | Decides |
//! |---|---|
//! | `ring` | whether producers follow the queue protocol |
//! | `order`, `clock` | what happens before what, and through which fences |
//! | `race`, `history` | whether accesses conflict |
//! | `lifetime` | whether something is destroyed or reused too soon |
//! | `dispatch`, `kernarg` | whether a packet fits its kernel |
//! | `stall` | why nothing can go on |
//! | `kernel`, `explain` | which hazard a fault is |

mod clock;
mod dispatch;
pub(crate) mod explain;
mod history;
mod kernarg;
pub(crate) mod kernel;
mod lifetime;
mod order;
mod race;
mod ring;
mod stall;

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use doorbell::{AgentId, SignalHandle};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::machine::{LoadedKernel, Machine, Site};
use crate::observe::{Event, WorkId};
use crate::{Finding, Hazard, Label, Severity};
use clock::{Clock, Epoch};

/// Who caused an event.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) machine: &'a Machine,
    pub(crate) site: Site,
    pub(crate) thread: u32,
}

impl Context<'_> {
    pub(crate) fn on_handler(&self) -> bool {
        self.machine.handlers.is_running_on(self.thread)
    }

    /// A finding whose first label is this call.
    fn finding(&self, hazard: Hazard, severity: Severity, message: String, here: &str) -> Finding {
        let mut finding = Finding::new(hazard, severity, message);
        if self.site != Site::Unknown {
            finding.labels.push(self.machine.label(here, self.site));
        }
        finding
    }
}

/// A packet, a copy or an access by the host, as findings name it.
#[derive(Clone)]
struct Act {
    /// `None` for the host.
    work: Option<WorkId>,
    /// Where it was submitted, or done.
    site: Site,
    kernel: Option<Arc<LoadedKernel>>,
    agent: AgentId,
    /// [`Act::UNSTARTED`] until it starts.
    epoch: Epoch,
}

impl Act {
    const UNSTARTED: Epoch = Epoch::Host(u64::MAX);

    fn submitted(&self, machine: &Machine) -> Label {
        machine.label(format!("{self} was submitted here"), self.site)
    }
}

impl fmt::Display for Act {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.work, &self.kernel) {
            (Some(work), Some(kernel)) => write!(f, "`{}` ({work})", kernel.name()),
            (Some(work), None) => work.fmt(f),
            (None, _) => f.write_str("the host"),
        }
    }
}

#[derive(Default)]
pub(crate) struct Checker {
    rings: FxHashMap<u64, Box<ring::Watch>>,
    /// Threads whose last step on a ring was a release fence.
    fenced: FxHashSet<u32>,

    chains: clock::Chains,
    /// What any host thread has seen complete, by a load of any ordering.
    seen: Clock,
    /// What it has acquired, and so may read.
    acquired: Clock,
    /// What only the handler thread has seen.
    handler: Clock,
    signals: FxHashMap<SignalHandle, Clock>,
    /// Signals that a C program's call left above 0, with no completion since.
    armed: FxHashSet<SignalHandle>,
    /// A doorbell was rung with no call, so signals and indices are likely read with none too.
    bypasses_calls: bool,
    lanes: FxHashMap<order::LaneId, order::Lane>,
    /// Published or submitted, and not yet complete.
    pending: FxHashMap<WorkId, Box<order::Pending>>,

    users: FxHashMap<lifetime::Resource, lifetime::Users>,
    history: history::History,
    /// The arguments of complete dispatches whose completion the host has yet to learn of.
    unverified: VecDeque<(Act, kernarg::Snapshot)>,
}

impl Checker {
    pub(crate) fn notice(&mut self, context: Context<'_>, event: &Event<'_>) {
        self.watch_ring(context, event);
        self.watch_lifetimes(context, event);
        self.watch_order(context, event);
    }
}

impl Machine {
    /// Adds to a finding about `work` where that was submitted.
    pub(crate) fn blame(&self, work: WorkId, mut finding: Finding) -> Finding {
        let act = self
            .with_observers(|it| Some(it.checker.as_ref()?.pending.get(&work)?.act.clone()))
            .flatten();
        if let Some(act) = act {
            finding.labels.push(act.submitted(self));
            finding.kernel = finding.kernel.or(act.kernel.map(|kernel| kernel.name()));
        }
        finding
    }

    /// Whether a finding has already said that the ring of `work` holds garbage.
    pub(crate) fn ring_is_broken(&self, work: WorkId) -> bool {
        let WorkId::Packet { queue, .. } = work else { return false };
        self.with_observers(|it| Some(it.checker.as_ref()?.rings.get(&queue)?.broken)).flatten()
            == Some(true)
    }
}
