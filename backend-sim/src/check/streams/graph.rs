//! A graph's launch: an operation for each node, and which node a packet or copy is for.
//!
//! HIP does not say which node it is submitting. A dispatch is known by its kernel, grid and
//! arguments, and a copy or fill by the memory that it touched. Nodes that are alike in all that are
//! taken in the graph's own order. If they are ordered, that is the order they ran in. If not, they
//! touch the same memory, so it does not matter which is which.

use std::cell::Cell;
use std::sync::Arc;

use super::{Operation, Streams};
use crate::base::{Site, Stream};
use crate::check::chains::Chains;
use crate::check::clock::Clock;
use crate::event::{
    Action, AllocationKind, Graph, KernelLaunch, Pitched, Submission, Target, Touch, Transfer,
};

/// The work is for no node that is left.
pub(in crate::check) struct Unidentified;

pub(super) struct Launch {
    graph: Arc<Graph>,
    /// One for each node.
    operations: Vec<Arc<Operation>>,
    /// How much of each node has yet to run: bytes for a transfer, and 1 for a kernel.
    left: Vec<u64>,
    /// Every node below this index has run.
    first_left: usize,
    has_callbacks: bool,
    has_unidentified: bool,
    /// All that the launch comes after is known to have ended.
    is_due: Cell<bool>,
}

/// Whether the nodes are all in order and meet nothing outside, so that one operation can stand for them.
pub(super) fn is_one_sequence(graph: &Graph) -> bool {
    graph.nodes.iter().enumerate().all(|(index, node)| {
        (index == 0 || node.after.contains(&(index - 1)))
            && !matches!(node.action, Action::Callback | Action::Record(_) | Action::Wait(_))
    })
}

impl Streams {
    /// Enqueues each node after `clock`, and adds them all to it.
    pub(super) fn launch(
        &mut self,
        chains: &mut Chains,
        graph: &Arc<Graph>,
        clock: &mut Clock,
        site: Site,
        stream: Stream,
    ) -> Launch {
        let (start, mut operations) = (clock.clone(), Vec::<Arc<Operation>>::new());
        for node in &graph.nodes {
            let mut before = start.clone();
            node.after.iter().for_each(|&index| before.join(&operations[index].end()));
            match node.action {
                Action::Wait(event) => before.join(&self.awaited(Target::Event(event), site)),
                Action::Record(event) => self.record(event, before.clone(), site),
                _ => {}
            }
            let operation = self.operation(chains, before, site, stream);
            clock.join(&operation.end());
            operations.push(Arc::new(Operation { replays: graph.capture, ..operation }));
        }
        let left = graph.nodes.iter().map(|node| match &node.action {
            Action::Kernel(_) | Action::Opaque => 1,
            Action::Transfer(transfer) => transfer.bytes.max(1),
            _ => 0,
        });
        Launch {
            graph: graph.clone(),
            operations,
            left: left.collect(),
            first_left: 0,
            has_callbacks: graph.nodes.iter().any(|it| matches!(it.action, Action::Callback)),
            has_unidentified: false,
            is_due: false.into(),
        }
    }
}

impl Launch {
    fn nodes_left(&self) -> impl Iterator<Item = (usize, &Action)> {
        let nodes = self.graph.nodes.iter().map(|it| &it.action).enumerate();
        nodes.skip(self.first_left).filter(|&(index, _)| self.left[index] > 0)
    }

    /// `Ok(None)` for work that touched none of the program's memory.
    pub(super) fn identify(
        &mut self,
        work: &Submission,
        touches: &[Touch],
    ) -> Result<Option<Arc<Operation>>, Unidentified> {
        let found = if work.is_programs_kernel() {
            let is_its = |it: &(_, &Action)| matches!(it.1, Action::Kernel(node) if is_dispatch_of(work, node));
            self.nodes_left().find(is_its).map(|it| (it.0, 1))
        } else {
            let footprint = Footprint::of(work, touches);
            if footprint.bytes == 0 {
                return Ok(None);
            }
            let find = |is_exact| {
                self.nodes_left().find(
                    |it| matches!(it.1, Action::Transfer(node) if footprint.fits(node, is_exact)),
                )
            };
            find(true).or_else(|| find(false)).map(|it| (it.0, footprint.bytes))
        };
        self.has_unidentified |= found.is_none();
        let (index, done) = found.ok_or(Unidentified)?;
        self.left[index] = self.left[index].saturating_sub(done);
        self.first_left += self.left[self.first_left..].iter().take_while(|&&it| it == 0).count();
        Ok(Some(self.operations[index].clone()))
    }

    /// The host nodes that may be starting: those whose kernels have all run.
    pub(super) fn due_callbacks(&self, chains: &Chains) -> impl Iterator<Item = &Arc<Operation>> {
        let nodes = self.graph.nodes.iter().zip(&self.operations);
        let callbacks = nodes.filter(|it| matches!(it.0.action, Action::Callback)).map(|it| it.1);
        callbacks.filter(move |callback| {
            let holds_it_up = |(index, action): (usize, &Action)| {
                matches!(action, Action::Kernel(_))
                    && chains.knows(&callback.clock, self.operations[index].epoch)
            };
            self.has_unidentified || !self.nodes_left().any(holds_it_up)
        })
    }

    /// The operation of a node that has yet to run.
    pub(super) fn unfinished(&self, node: usize) -> Option<&Arc<Operation>> {
        self.operations.get(node).filter(|_| self.left[node] > 0)
    }

    /// Whether a node that comes before `node` has yet to run, or the launch `is_early`.
    pub(super) fn is_overtaking(
        &self,
        chains: &Chains,
        node: &Operation,
        is_early: impl FnOnce() -> bool,
    ) -> bool {
        self.is_due.set(self.is_due.get() || !is_early());
        !self.is_due.get()
            || self.nodes_left().any(|it| chains.knows(&node.clock, self.operations[it.0].epoch))
    }

    pub(super) fn is_over(&self) -> bool {
        self.first_left == self.left.len() && !self.has_callbacks
    }

    pub(super) fn is_settled(&self, chains: &Chains) -> bool {
        self.operations.iter().rev().all(|it| chains.is_settled(it.epoch))
    }
}

fn is_dispatch_of(work: &Submission, node: &KernelLaunch) -> bool {
    let (Some(kernel), Some(packet)) = (&work.kernel, work.dispatch()) else { return false };
    let bytes = work.kernargs.as_ref().map_or(&[][..], |it| &it.bytes);
    let groups =
        |axis: usize| packet.grid_size[axis].div_ceil(packet.workgroup_size[axis].max(1).into());
    kernel.symbol.name == node.name
        && [0, 1, 2].map(groups) == node.groups
        && node.arguments.iter().all(|(at, value)| bytes.get(*at..at + value.len()) == Some(value))
}

/// What a copy, or a kernel of HIP's, did to the program's memory.
struct Footprint<'a> {
    touches: Vec<&'a Touch>,
    bytes: u64,
}

impl<'a> Footprint<'a> {
    fn of(work: &Submission, touches: &'a [Touch]) -> Self {
        let own_code = work.kernel.as_ref().and_then(|it| Some(it.code.as_ref()?.1.number));
        let is_programs = |it: &&Touch| match it.region.kind {
            AllocationKind::Pool | AllocationKind::Locked => !it.region.is_hips(),
            _ => Some(it.region.number) != own_code,
        };
        let touches = Vec::from_iter(touches.iter().filter(is_programs));
        let size = |modifies| {
            let ranges =
                touches.iter().filter(|it| it.modifies == modifies).flat_map(|it| &it.ranges);
            ranges.map(|it| it.end - it.start).sum::<u64>()
        };
        Self { bytes: size(true).max(size(false)), touches }
    }

    /// Whether this is a part of the node's work or, if it must be `is_exact`, the whole.
    fn fits(&self, node: &Transfer, is_exact: bool) -> bool {
        let side = |modifies| self.touches.iter().filter(move |it| it.modifies == modifies);
        let is_inside = |modifies, end: &Option<Pitched>| {
            // A program may name registered memory by the host's address or by a GPU's.
            let holds = |end: &Pitched, touch: &Touch| {
                touch
                    .ranges
                    .iter()
                    .all(|it| end.contains(it) || end.contains(&touch.region.in_program(it)))
            };
            end.as_ref().is_none_or(|end| {
                side(modifies).count() > 0 && side(modifies).all(|it| holds(end, it))
            })
        };
        node.bytes >= self.bytes
            && (!is_exact || node.bytes == self.bytes)
            && (node.to.is_some() || node.from.is_some())
            && !(node.is_fill && side(false).count() > 0)
            && is_inside(true, &node.to)
            && is_inside(false, &node.from)
    }
}
