//! What is known of a HIP program's graphs.

use std::sync::Arc;

use doorbell_sim::internal::stream::{Action, CopyEnd, Graph, Node, Transfer};
use rustc_hash::FxHashMap;

use crate::base::host_memory::StackFrame;

#[derive(Default)]
pub(super) struct Graphs {
    /// The nodes that copy or fill, by handle. HIP cannot be asked what most of them do.
    pub(super) copies: FxHashMap<u64, Arc<NodeCopy>>,
    /// The id of the capture that each graph was made from.
    pub(super) captures: FxHashMap<u64, u64>,
    pub(super) executables: FxHashMap<u64, Executable>,
}

pub(super) struct NodeCopy {
    pub(super) transfer: Transfer,
    /// No end is a GPU's, so HIP may do it by itself as the graph is launched.
    pub(super) is_on_host: bool,
    pub(super) host_ends: Vec<HostEnd>,
}

/// An end of a copy that is in the program's ordinary memory, with its frame if that is a stack.
pub(super) type HostEnd = (CopyEnd, Option<StackFrame>);

/// A graph's nodes, each after its dependencies.
#[derive(Default)]
pub(super) struct Plan {
    pub(super) steps: Vec<Step>,
}

pub(super) struct Step {
    /// The handle by which the program updates it.
    pub(super) node: u64,
    /// The indices of its dependencies.
    pub(super) after: Vec<usize>,
    pub(super) body: Body,
    pub(super) is_enabled: bool,
}

pub(super) enum Body {
    Action(Action),
    Copy(Arc<NodeCopy>),
    Child(Plan),
    /// It may order work in a way that is not known.
    Unknown,
}

pub(super) struct Executable {
    plan: Plan,
    capture: Option<u64>,
    /// Made again after each update.
    launch: Option<Arc<Launch>>,
}

/// What a launch of an executable graph does.
#[derive(Default)]
pub(super) struct Launch {
    pub(super) graph: Arc<Graph>,
    pub(super) host_ends: Vec<HostEnd>,
    /// How many of its nodes copy.
    pub(super) copies: u64,
    /// The nodes whose transfers have no end on a GPU.
    pub(super) on_host: Vec<usize>,
    pub(super) calls_back: bool,
    pub(super) has_unknown: bool,
}

impl Executable {
    pub(super) fn new(plan: Plan, capture: Option<u64>) -> Self {
        Self { plan, capture, launch: None }
    }

    /// Takes over what the nodes of a graph of the same shape do.
    pub(super) fn update(&mut self, mut plan: Plan, capture: Option<u64>) {
        plan.take_handles(&self.plan);
        *self = Self::new(plan, capture);
    }

    /// Changes one node. If there is no such node, nothing is known of the graph any more.
    pub(super) fn change(&mut self, node: u64, change: impl FnOnce(&mut Step)) {
        self.launch = None;
        match self.plan.find(node) {
            Some(step) => change(step),
            None => self.plan.steps.push(Step {
                node: 0,
                after: Vec::new(),
                body: Body::Unknown,
                is_enabled: true,
            }),
        }
    }

    pub(super) fn launch(&mut self) -> Arc<Launch> {
        let made = self.launch.get_or_insert_with(|| {
            let (mut launch, mut nodes) = (Launch::default(), Vec::new());
            self.plan.flatten(&[], &mut nodes, &mut launch);
            Arc::new(Launch { graph: Arc::new(Graph { nodes, capture: self.capture }), ..launch })
        });
        made.clone()
    }
}

impl Plan {
    fn find(&mut self, node: u64) -> Option<&mut Step> {
        self.steps.iter_mut().find_map(|step| {
            if step.node == node {
                return Some(step);
            }
            if let Body::Child(child) = &mut step.body { child.find(node) } else { None }
        })
    }

    /// An update leaves each node with its old handle, and enabled or not as it was.
    pub(super) fn take_handles(&mut self, old: &Self) {
        for (step, old) in self.steps.iter_mut().zip(&old.steps) {
            (step.node, step.is_enabled) = (old.node, old.is_enabled);
            if let (Body::Child(child), Body::Child(old)) = (&mut step.body, &old.body) {
                child.take_handles(old);
            }
        }
    }

    /// Adds its nodes after those at `entry`, and gives their indices. A child graph ends in an empty node.
    fn flatten(&self, entry: &[usize], nodes: &mut Vec<Node>, launch: &mut Launch) -> Vec<usize> {
        let mut indices = Vec::<usize>::new();
        for step in &self.steps {
            let mut after = Vec::from_iter(step.after.iter().map(|&it| indices[it]));
            if after.is_empty() {
                after.extend(entry);
            }
            let action = match &step.body {
                _ if !step.is_enabled => Action::Empty,
                Body::Action(action) => action.clone(),
                Body::Copy(copy) => {
                    launch.host_ends.extend(&copy.host_ends);
                    launch.copies += u64::from(!copy.transfer.is_fill);
                    launch.on_host.extend(copy.is_on_host.then_some(nodes.len()));
                    Action::Transfer(copy.transfer.clone())
                }
                Body::Child(child) => {
                    let inner = child.flatten(&after, nodes, launch);
                    after.extend(inner);
                    Action::Empty
                }
                Body::Unknown => {
                    launch.has_unknown = true;
                    Action::Opaque
                }
            };
            launch.calls_back |= matches!(action, Action::Callback);
            indices.push(nodes.len());
            nodes.push(Node { after, action });
        }
        indices
    }
}
